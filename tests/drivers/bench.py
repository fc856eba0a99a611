"""The bench of the fault suite: three arms on a fixed base, behind one emulated driver, ticked by hand.

A driver joins the suite with a file in `rigs/` that has a list `RIGS`.
"""

import json
import runpy
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from rtcontrol.loop.timer import next_deadline
from rtcontrol.runtime.session import Session
from rtcontrol.safety.phases import AT_REST
from rtcontrol.settings import Settings
from rtcontrol.state import Drive, Mode, Request

STRIKE_S = 1.5  # When faults begin. By then the bench is armed, and its arms are on their way up.
# Neither ids nor names are in order, and no two joints have the same sign, zero and gear.
JOINTS = {
    "knee": {"id": 2, "stand_rad": 0.6, "sign": -1, "zero_rad": 0.3},
    "hip": {"id": 3, "stand_rad": -0.5, "gear": 1.5},
    "ankle": {"id": 1, "stand_rad": 0.4, "zero_rad": -0.2},
}
EVERY_JOINT = {"limits_rad": [-1.4, 1.4], "max_speed_rad_s": 6, "max_torque_nm": 1.2, "kp": 8, "kd": 0.4}
# The arms turn about the vertical, so a limp one stays where it is.
ARM = """<body pos="0 {} 0.5"><joint name="{}" axis="0 0 1" armature="0.01" damping="0.05"/>
<geom type="capsule" fromto="0 0 0 0.1 0 0" size="0.01" mass="0.1"/></body>"""
MODEL = f"""<mujoco><option timestep="0.002" integrator="implicitfast"/><worldbody><body name="base">
<geom size="0.05" pos="0 0 0.1"/>{"".join(ARM.format(0.3 * k, name) for k, name in enumerate(JOINTS))}
</body></worldbody></mujoco>"""


@dataclass
class Rig:
    name: str
    device: dict  # The table `devices.bus`, which takes `faults`.
    drive: str  # Of every joint.
    rate_hz: float
    # What the actuators do once the loop has been silent for its timeout: "hold", "damp" or "go limp".
    orphans: str
    # A context manager that takes a real or stand-in bus as a first controller would, and gives the settings
    # with which a second would open it.
    occupy: Callable
    joints: dict = field(default_factory=dict)  # By name, further keys of that joint, or others than JOINTS has.
    imu: dict | None = None  # The table `imu`, if the device serves it. By default a BMI088 is beside the device.
    # The words in which it reports `faults.tripped`, or None if its actuators have no way to say.
    trip_words: str | None = "overload"
    detects_corruption: bool = True
    reports_temperature: bool = True
    too_fast_hz: float = 10_000  # A rate that its wire cannot carry.
    torque_nm: float = 1.2  # Of every joint, at most.
    ramp_s: float = 0.0  # How long a device with a speed limit of its own takes to cross a joint's range.


def every_rig():
    return [
        rig for path in sorted(Path(__file__).with_name("rigs").glob("*.py")) for rig in runpy.run_path(path)["RIGS"]
    ]


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {toml(v)}" for k, v in value.items() if v is not None) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


def write_robot(path, robot):
    path.write_text("\n".join(f"{key} = {toml(value)}" for key, value in robot.items()))
    return path


def robot_file(folder, rig, faults=None, device=None, joints=None, **more):
    """The rig's robot, with these changes. Faults start at STRIKE_S, unless they say otherwise."""
    (folder / "bench.xml").write_text(MODEL)
    bus = {**rig.device, "faults": faults and {"from_s": STRIKE_S, **faults}, **(device or {})}
    robot = {
        "model": "bench.xml",
        "rate_hz": rig.rate_hz,
        "devices": {"bus": bus, "imu": None if rig.imu else {"driver": "bmi088"}},
        "imu": rig.imu or {"device": "imu"},
        "every_joint": {**EVERY_JOINT, "device": "bus", "drive": rig.drive, "max_torque_nm": rig.torque_nm},
        "joints": {n: {**keys, **rig.joints.get(n, {}), **(joints or {}).get(n, {})} for n, keys in JOINTS.items()},
    }
    return write_robot(folder / "bench.toml", robot | more)


class Bench:
    def __init__(self, path, **settings):
        self.notes = []
        self.session = session = Session(Settings(str(path), "emulate", fast=True, **settings), say=self.notes.append)
        self.robot = session.robot
        self.loop = session.loop
        self.signals = session.signals
        self.clock = session.clock
        self.modes = self.loop.modes
        self.world = session.simulation.world
        self.device = self.loop.devices[0]
        self.timeout_s = self.robot.timeout_ns / 1e9
        self.period_s = self.robot.period_ns / 1e9
        self.far_end = self.world.signals.output[0]  # What the actuators are doing.
        self.angles = self.world.qpos[0]
        self._deadline_ns = 0

    def close(self):
        self.session.__exit__(None, None, None)

    @property
    def now_s(self):
        return self.clock.now_ns() / 1e9

    @property
    def refusal(self):
        return str(self.loop.refusal.cause)

    def tick(self):
        self._deadline_ns, _ = next_deadline(self._deadline_ns, self.clock.now_ns(), self.robot.period_ns)
        self.clock.wait_until(self._deadline_ns)
        self.loop.tick(self._deadline_ns)
        self._deadline_ns += sum(device.shift_ns(self._deadline_ns) for device in self.loop.devices if device.sets_pace)

    def run(self, seconds, until=lambda: False):
        end_s = self.now_s + seconds
        while self.now_s < end_s and not until():
            self.tick()

    def stall(self, seconds):
        """Time passes, and the loop does nothing."""
        self.clock.wait_until(self.clock.now_ns() + round(seconds * 1e9))

    def ask(self, request, seconds=0.0):
        if request == Request.ACKNOWLEDGE:  # A fault can be cleared only once the robot is at rest.
            self.run(5, until=lambda: self.modes.phase in AT_REST)
        self.loop.ask(request)
        while self.loop.mailbox.pending:
            self.tick()
        self.run(seconds)

    def release(self):
        """After a stop: wait until it has finished, and confirm that the robot is supported, so servos go limp."""
        self.run(5, until=lambda: self.modes.phase in AT_REST)
        if self.modes.drive != Drive.OFF:
            self.ask(Request.CONFIRM_SUPPORT)

    def arm(self):
        self.run(0.05)
        if any(device.needs_known_pose for device in self.loop.devices):
            self.ask(Request.CONFIRM_POSE)
        self.ask(Request.ARM)
        assert (self.modes.mode, self.modes.drive) == (Mode.RISING, Drive.ON), self.notes
        return self

    def strike(self):
        """Arm, and run until the faults begin."""
        self.arm().run(STRIKE_S - self.now_s - self.period_s)
        assert self.modes.fault is None
        return self

    def kick(self, pass_time):
        """Knock every arm, and tell from what follows what each actuator does. `pass_time` is `run` or `stall`."""
        before = self.angles.copy()
        self.world.qvel[0] = 3.0  # A free arm goes 0.4 rad in the time below, and a damped one under 0.1.
        pass_time(0.2)
        return [_behaviour(out, way) for out, way in zip(self.far_end, self.angles - before, strict=True)]


def _behaviour(output, way_rad):
    if output["kp"] > 0 or abs(way_rad) < 0.03:
        return "hold"
    if 0 < way_rad < 0.2:
        return "damp"
    return "go limp" if output["kd"] == output["torque"] == 0 else "run away"
