"""What a base install must do. Run it with that install's Python, in a scratch folder.

probe.py walk        Runs the KHR-3HV's policy in real time on a mock device, and then checks its log as below.
probe.py LOG         Loads each driver, self-tests each shipped policy, and replays the log.
"""

import importlib.util
import os
import platform
import re
import resource
import sys
import time
from importlib.metadata import entry_points
from importlib.resources import files
from pathlib import Path

import numpy as np
import tomli_w

import rtcontrol
from rtcontrol.files import read_toml
from rtcontrol.loop.device import Device, Wiring
from rtcontrol.robot.file import BUNDLED
from rtcontrol.state import Drive

AT_REST = ((0, 0, 0), (0, 0, 9.81))  # The gyro's and the accelerometer's readings on a level robot at rest.
MAX_MEMORY_MB = 300


class MockRobot(Device):
    """A level robot whose joints reach each target at once."""

    def __init__(self, wiring: Wiring) -> None:
        self._signals = wiring.signals
        self._clock = wiring.clock
        self._random = np.random.default_rng(0)
        self._signals.reading["position"] = [joint.stand_rad for joint in wiring.robot.joints.values()]
        self._targets = self._signals.reading["position"].copy()

    def collect(self, deadline_ns: int) -> None:
        """Report the last targets as the joints' positions."""
        self._signals.reading["position"] = self._targets
        # With no noise, the monitor would report the IMU as frozen.
        self._signals.imu["gyro"], self._signals.imu["accelerometer"] = self._random.normal(AT_REST, 0.002)
        self._signals.reading["stamp_ns"] = self._signals.imu["stamp_ns"] = self._clock.now_ns()

    def send(self, drive: Drive) -> None:
        """Keep the commanded positions for the next reading."""
        if drive == Drive.ON:
            self._targets[:] = self._signals.output["position"]


def memory_mb() -> float:
    """Return the memory of this process and its children. A shared page is divided among them (PSS)."""
    children = [pid for listing in Path("/proc/self/task").glob("*/children") for pid in listing.read_text().split()]
    reports = "".join(Path("/proc", pid, "smaps_rollup").read_text() for pid in ("self", *children))
    return sum(map(int, re.findall(r"^Pss: +(\d+)", reports, re.MULTILINE))) * 1024 / 1e6


def walk() -> Path:
    """Run the policy for 3 s on the mock robot, check a knee's motion and the memory, and return the log's path."""
    info = Path("mock_robot-1.dist-info")  # This registers the mock driver, as pip would.
    info.mkdir(exist_ok=True)
    (info / "METADATA").write_text("Name: mock-robot\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[rtcontrol.drivers]\nmock_robot = probe:MockRobot\n")
    os.environ["PYTHONPATH"] = f"{Path.cwd()}:{Path(__file__).resolve().parent}"
    robot = read_toml(BUNDLED / "khr3hv.toml")
    robot["imu"]["device"] = robot["every_joint"]["device"] = "all"
    robot |= {"devices": {"all": {"driver": "mock_robot"}}, "timeout_s": 1.0, "min_battery_v": 0}
    robot["calibration"] = "none"
    Path("robot.toml").write_text(tomli_w.dumps(robot))

    with rtcontrol.start("robot.toml", backend="hardware") as pilot:
        pilot.arm()
        pilot.run()
        knee_rad = []
        for _ in range(30):
            pilot.steer(0.1)
            knee_rad.append(pilot.state.joints["left_knee"].position)
            time.sleep(0.1)
        used_mb = memory_mb()
    assert pilot.outcome and pilot.outcome.log and max(knee_rad) - min(knee_rad) > 0.1
    print(f"{pilot.controllers[0]} swung a knee through {max(knee_rad) - min(knee_rad):.2f} rad, in {used_mb:.0f} MB.")
    assert used_mb < MAX_MEMORY_MB
    if not resource.getrlimit(resource.RLIMIT_RTPRIO)[0]:
        (advice,) = [note for note in pilot.notes if "real-time priority" in note]
        print(advice)
    return Path(pilot.outcome.log)


def check(log: Path) -> None:
    """Check that torch and MuJoCo are absent, that every driver and shipped policy loads, and that `log` replays."""
    from rtcontrol.policy.file import load_policy
    from rtcontrol.runtime.replay import replay

    assert not any(map(importlib.util.find_spec, ("torch", "mujoco")))
    drivers = [entry.load() for entry in entry_points(group="rtcontrol.drivers")]
    policies = [load_policy(path).name for path in sorted(Path(str(files("rtcontrol_policies"))).glob("*.onnx"))]
    replayed = replay(log)
    assert drivers and policies and replayed.ticks and not (replayed.first_difference or replayed.gap), replayed
    print(f"On {platform.machine()}: {len(drivers)} drivers load, and {', '.join(policies)} pass their self-tests.")
    print(f"{replayed.ticks} ticks replay", "bit for bit." if replayed.exact else f"within {replayed.tolerance:g}.")


if __name__ == "__main__":
    check(walk() if sys.argv[1] == "walk" else Path(sys.argv[1]))
