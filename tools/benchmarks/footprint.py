"""Start-up time and memory of `rtcontrol run --hardware`, at 1 kHz with the large network and a mock bus.

The peer is a script on onnxruntime alone, with no guard, log or second process. `floor` is the time that importing the
loop's libraries takes. Times are in s, and memory in MB.
"""

import contextlib
import os
import pty
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import harness
import wide_peers
from tick_rig import make_policy

from rtcontrol.policy.contract import Contract, Group, Term

# Memory is sampled after this much running, and again after ten times as much.
SHORT_S = harness.usual_or_brief(2.0, 0.1)
LIBRARIES = "llvmlite.binding, onnxruntime, mcap.writer"  # A run whose kernels are cached does not import numba.
ENVIRONMENT = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}  # Cache bytecode, as pip does.
JOINTS = [f"j{k}" for k in range(12)]
ROBOT = """
rate_hz = 1000
timeout_s = 0.5
policy = "policy.onnx"
imu.device = "bus"
devices.bus.driver = "mock_bus"
[every_joint]
device = "bus"
drive = "pd"
limits_rad = [-3, 3]
max_speed_rad_s = 30
max_torque_nm = 200
kp = 20
kd = 0.5
[joints]
""" + "".join(f"{name} = {{}}\n" for name in JOINTS)
DRIVER = """
from rtcontrol.loop.device import Device

class MockBus(Device):
    def __init__(self, wiring):
        self.signals, self.clock = wiring.signals, wiring.clock
        self.signals.imu["accelerometer"] = 0, 0, 9.81

    def collect(self, deadline_ns):
        self.signals.reading["stamp_ns"] = self.signals.imu["stamp_ns"] = self.clock.now_ns()
"""


@contextlib.contextmanager
def robot_folder() -> Iterator[Path]:
    """Yield a temporary folder with a robot file, a policy, and a mock driver that is registered as a plugin."""
    terms = [Term("command"), Term("gyro"), Term("gravity"), Term("joint_position"), Term("joint_velocity")]
    contract = Contract(rate_hz=100, joints=JOINTS, observation=[Group([*terms, Term("last_action")])])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "robot.toml").write_text(ROBOT)
        (folder / "policy.onnx").write_bytes(make_policy(contract, (512, 256, 128)).content)
        (folder / "mock_bus.py").write_text(DRIVER)
        (info := folder / "mock_bus-1.dist-info").mkdir()
        (info / "METADATA").write_text("Name: mock_bus\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[rtcontrol.drivers]\nmock_bus = mock_bus:MockBus\n")
        yield folder


@contextlib.contextmanager
def started(folder: Path) -> Iterator[tuple[int, Callable[[str], None]]]:
    """Start `rtcontrol run` on a pseudo-terminal, and wait until it is ready to arm.

    Yields the process id, and a function that presses Enter and then waits until the command prints a given word.
    """
    keyboard, terminal = pty.openpty()
    main = "import fcntl, termios, rtcontrol_tools.cli as cli; fcntl.ioctl(0, termios.TIOCSCTTY, 0); cli.main()"
    command = [sys.executable, "-c", main, "run", str(folder / "robot.toml"), "--hardware"]
    environment = {**ENVIRONMENT, "PYTHONPATH": str(folder), "XDG_STATE_HOME": str(folder)}
    pipes = {"stdin": terminal, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, start_new_session=True, text=True, **pipes) as parent:  # type: ignore[call-overload]

        def wait_for(word: str) -> None:
            if not any(word in line for line in parent.stderr):
                raise RuntimeError(f"The run ended before it said {word!r}.")

        def enter(word: str) -> None:
            time.sleep(1)
            os.write(keyboard, b"\n")
            wait_for(word)

        try:
            wait_for("Enter")
            yield parent.pid, enter
        finally:
            # Press Space for the safe stop. Otherwise the standing robot would wait a minute to be supported.
            os.write(keyboard, b" ")
            parent.send_signal(signal.SIGTERM)
            parent.communicate()
            os.close(keyboard)
            os.close(terminal)


@contextlib.contextmanager
def peer_started(folder: Path) -> Iterator[int]:
    """Start the peer's script, wait until it is ready, and yield its process id."""
    command = [sys.executable, wide_peers.__file__, "stand_by", str(folder / "policy.onnx"), str(len(JOINTS))]
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True) as script:
        try:
            assert script.stdout and script.stdout.readline() == "ready\n"
            yield script.pid
        finally:
            script.kill()


def start() -> harness.Result:
    """Time the command from its start until it is ready to arm."""
    ours = []
    peer = []
    imports = []
    with robot_folder() as folder:
        for _ in range(1 + harness.usual_or_brief(7, 1)):  # The first start fills the caches, and is not counted.
            before = time.monotonic()
            with started(folder):
                ours.append(time.monotonic() - before)
            before = time.monotonic()
            with peer_started(folder):
                peer.append(time.monotonic() - before)
            before = time.monotonic()
            subprocess.run([sys.executable, "-c", f"import os, {LIBRARIES}; os._exit(0)"], env=ENVIRONMENT, check=True)
            imports.append(time.monotonic() - before)
    total, script, floor = (statistics.median(times[1:]) for times in (ours, peer, imports))
    return harness.compare(total, script, floor=floor, times_floor=total / floor)


def megabytes(processes: Sequence[int], field: str) -> float:
    """Return one field of /proc/PID/smaps_rollup, such as "Rss", summed over the processes, in MB."""
    reports = "".join(Path(f"/proc/{process}/smaps_rollup").read_text() for process in processes)
    return sum(map(int, re.findall(rf"^{field}: +(\d+)", reports, re.MULTILINE))) * 1024 / 1e6


def memory() -> harness.Result:
    """Measure the memory of a run's two processes, and how it grows.

    `ours` is the proportional set size (PSS). That charges a part of the libraries' pages to this benchmark's own
    process, so the resident set size `rss` is given as an upper bound.
    """
    with robot_folder() as folder, started(folder) as (parent, enter):
        enter("Holding")
        enter("Running")
        both = [parent, *map(int, Path(f"/proc/{parent}/task/{parent}/children").read_text().split())]
        time.sleep(SHORT_S)
        early = megabytes(both, "Anonymous")  # Unlike PSS, this does not depend on what else is running.
        time.sleep(9 * SHORT_S)
        shared, resident, locked, late = (megabytes(both, field) for field in ("Pss", "Rss", "Locked", "Anonymous"))
    with robot_folder() as folder, peer_started(folder) as script:
        peer = megabytes([script], "Pss")
    return harness.compare(shared, peer, growth=late - early, rss=resident, locked=locked)


if __name__ == "__main__":
    harness.main(__doc__, {"start": start, "memory": memory})
