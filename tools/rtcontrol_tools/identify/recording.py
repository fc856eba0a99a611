"""Recordings of a robot whose limbs move freely in the air, and reading them from logs and `.npz` files."""

import io
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rtcontrol.errors import InputError, require_distinct
from rtcontrol.files import starts_with, write_bytes
from rtcontrol.log.reader import Log
from rtcontrol.robot.motors import motor_matrix
from rtcontrol.robot.schema import Robot
from rtcontrol.robot.servos import stated_p_register
from rtcontrol.state import Drive, Floats, JointCommand, Table
from rtcontrol_tools.archive import read_arrays

MIN_SECONDS = 1.0
MAX_SECONDS = 600.0
PERIOD_RANGE_S = (1e-4, 0.1)  # Rows that are further apart are probably stamped in milliseconds.
MAX_GAP_S = 0.5  # The longest time between two rows.
MAX_ANGLE_RAD = 4 * np.pi  # A limited joint that reads more than this is probably recorded in degrees.
# The arrays of an `.npz` file that hold each field of `JointCommand`.
COMMAND_ARRAYS = {
    "position": "joint_target",
    "velocity": "joint_target_vel",
    "torque": "joint_target_torque",
    "kp": "kp",
    "kd": "kd",
}


@dataclass(frozen=True)
class Recording:
    """One stretch of motion. Each row's command was sent just after that row's readings were taken."""

    name: str
    joints: list[str]  # The columns of the arrays below.
    time_s: Floats  # (rows,)
    position: Floats  # (rows, joints), in rad.
    command: Table  # (rows, joints) of `JointCommand`. A limp joint has no gains.
    velocity: Floats | None = None  # (rows, joints), in rad/s, as reported.
    torque: Floats | None = None  # (rows, joints), in N m, as reported.
    gyro: Floats | None = None  # (rows, 3), in rad/s, in the base's axes. None if the base was fixed.
    accelerometer: Floats | None = None  # (rows, 3), in m/s^2, likewise.
    # The position servos' P register during the recording. The kp in `command` refers to the robot file's P register.
    p_register: float | None = None
    simulated: bool = False  # Whether the robot was simulated or emulated.
    lead_in_rows: int = 0  # When a fit is scored on this recording, this many first rows are simulated but not scored.

    @property
    def seconds(self) -> float:
        """The time from the first row to the last."""
        return float(self.time_s[-1] - self.time_s[0])

    def rows(self, chosen: slice) -> "Recording":
        """Return a part of the recording."""
        arrays: dict[str, Any] = {
            key: value[chosen] for key, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(self, **arrays)


def read_recording(path: Path, robot: Robot) -> Recording:
    """Read and check a log of `rtcontrol run`, or an `.npz` file. docs/guides/identify.md lists the arrays."""
    is_npz = path.suffix.lower() == ".npz" or starts_with(path, b"PK")
    recording = _read_npz(path, robot) if is_npz else _read_log(path, robot)
    robot.indexes(recording.joints, str(path))
    _check_times(recording, path)
    largest_rad = np.maximum(abs(recording.position), abs(recording.command["position"])).max(axis=0)
    for name, angle_rad in zip(recording.joints, largest_rad, strict=True):
        if angle_rad > MAX_ANGLE_RAD and robot.joints[name].limits_rad != "none":
            raise InputError(f"{path}: {name} reaches {angle_rad:.0f}. Expected radians. Are the angles in degrees?")
    return recording


def from_records(name: str, records: Table, robot: Robot, simulated: bool) -> Recording:
    """Make a recording from consecutive records of the loop."""
    ticks = records["tick"]
    time_s = (ticks["index"] + ticks["missed"]) / robot.rate_hz
    command = np.zeros(records["joint"].shape, JointCommand.dtype)
    for field in COMMAND_ARRAYS:
        command[field] = records["joint_command"][field]
    for key in ("kp", "kd"):
        gains = command[key]
        is_servo = np.array([joint.drive == "position" for joint in robot.joints.values()])
        gains[:, is_servo] = robot_file_gains(robot, key)[is_servo]  # A servo ignores the gains that it is sent.
    has_imu = bool(records["body"]["accelerometer"].any())
    return Recording(
        name,
        list(robot.joints),
        time_s - time_s[0],
        records["joint"]["position"].astype(float),
        command,
        velocity=records["joint"]["velocity"].astype(float),
        torque=records["joint"]["torque"].astype(float),
        gyro=records["body"]["gyro"].astype(float) if has_imu else None,
        accelerometer=records["body"]["accelerometer"].astype(float) if has_imu else None,
        simulated=simulated,
    )


def robot_file_gains(robot: Robot, key: str) -> Floats:
    """Return the robot file's "kp" or "kd" for each joint. A coupled joint's gain is summed over its servos."""
    gains = np.array([getattr(joint, key) for joint in robot.joints.values()], float)
    is_servo = [joint.drive == "position" for joint in robot.joints.values()]
    return np.where(is_servo, gains @ motor_matrix(robot) ** 2, gains)


def write_recording(path: Path, recording: Recording) -> None:
    """Save a recording as an `.npz` file that `read_recording` accepts."""
    arrays: dict[str, Any] = {
        "time": recording.time_s,
        "joint_names": recording.joints,
        "joint_pos": recording.position,
        "joint_vel": recording.velocity,
        "joint_torque": recording.torque,
        "gyro": recording.gyro,
        "accelerometer": recording.accelerometer,
        "simulated": recording.simulated,
    }
    arrays |= {key: recording.command[field] for field, key in COMMAND_ARRAYS.items()}
    content = io.BytesIO()
    np.savez_compressed(content, **{key: value for key, value in arrays.items() if value is not None})
    write_bytes(path, content.getvalue())


def _read_log(path: Path, robot: Robot) -> Recording:
    """Return the longest stretch of a log in which the actuators followed their commands."""
    log = Log(path)
    settings = log.header.settings
    simulated = settings.backend != "hardware"
    if simulated and not settings.hang:
        raise InputError(f"{path}: this simulated robot was on the ground. Expected one that hangs: run with --hang.")
    records = log.ticks()
    is_on = records["tick"]["drive"] == Drive.ON
    edges = np.flatnonzero(np.diff(is_on, prepend=False, append=False)).reshape(-1, 2)
    if not len(edges):
        raise InputError(f"{path}: the actuators were never on in this run. Give a log in which the robot moves.")
    start, stop = edges[np.diff(edges).argmax()]
    logged = log.header.robot
    recording = from_records(path.name, records[start:stop], logged, simulated)
    indexes = robot.indexes(recording.joints, str(path))
    for column, name in enumerate(recording.joints):
        # Take a servo's gains from the current robot file, and scale kp to the P register that the logged run used.
        if robot.joints[name].drive == "position":
            p_then = stated_p_register(logged, name)
            p_now = stated_p_register(robot, name)
            factor = p_then / p_now if p_then and p_now else 1.0
            recording.command["kp"][:, column] = factor * robot_file_gains(robot, "kp")[indexes[column]]
            recording.command["kd"][:, column] = robot_file_gains(robot, "kd")[indexes[column]]
    return recording


def _read_npz(path: Path, robot: Robot) -> Recording:
    arrays = {name.lower(): array for name, array in read_arrays(path).items()}
    for key in ("time", "joint_pos", "joint_target"):
        if key not in arrays:
            raise InputError(f"{path}: the array `{key}` is missing. Found {', '.join(arrays)}.")
    joints = list(robot.joints)
    if "joint_names" in arrays:
        joints = arrays["joint_names"].astype(str).ravel().tolist()
    elif len(joints) > 1:
        raise InputError(f"{path}: the array `joint_names` is missing. Add the name of each column of `joint_pos`.")
    require_distinct(f"{path}, joint_names", joints)
    columns = robot.indexes(joints, str(path))
    rows = arrays["time"].size

    def table(key: str, width: int = len(joints), may_be_constant: bool = False) -> Any:
        """Return the array `key` with the shape (rows, width), or None if the file lacks it."""
        if key not in arrays:
            return None
        values = arrays[key]
        if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
            raise InputError(f"{path}: `{key}` holds NaN, infinity or text. Expected finite numbers.")
        if values.shape == (rows,) and (width == 1 or key == "torque_enabled"):
            values = values[:, None]
        elif values.shape != (rows, width) and not (may_be_constant and values.shape in ((), (1,), (width,))):
            raise InputError(f"{path}: `{key}` has the shape {values.shape}. Expected ({rows}, {width}).")
        return np.broadcast_to(values, (rows, width)).astype(float)

    command = np.zeros((rows, len(joints)), JointCommand.dtype)
    for field, key in COMMAND_ARRAYS.items():
        is_gain = field in ("kp", "kd")
        if key in arrays:
            command[field] = table(key, may_be_constant=is_gain)
        elif is_gain:
            command[field] = robot_file_gains(robot, key)[columns]
    if (command["kp"] < 0).any() or (command["kd"] < 0).any():
        raise InputError(f"{path}: `kp` or `kd` is negative. Expected the gains that the actuators were given.")
    if "kp" not in arrays and not robot_file_gains(robot, "kp")[columns].any():
        raise InputError(
            f"{path}: the array `kp` is missing, and {robot.source} has no gains either. Add `kp` and `kd` to the "
            'recording, or give each joint of the model an actuator such as <position kp="1" kv="0.05">.'
        )
    if "torque_enabled" in arrays:
        command[table("torque_enabled", may_be_constant=True) == 0] = 0
    p_register = None
    if "p_gain" in arrays and "kp" not in arrays:
        registers = np.unique(table("p_gain", may_be_constant=True))
        if len(registers) != 1 or registers[0] <= 0:
            raise InputError(f"{path}: `p_gain` is {registers.tolist()}. Expected one number above 0, for all servos.")
        p_register = float(registers[0])
    if ("gyro" in arrays) != ("accelerometer" in arrays):
        raise InputError(f"{path}: found only one of `gyro` and `accelerometer`. Give both, or neither.")
    return Recording(
        path.name,
        joints,
        table("time", 1)[:, 0],
        table("joint_pos"),
        command,
        velocity=table("joint_vel"),
        torque=table("joint_torque"),
        gyro=table("gyro", 3),
        accelerometer=table("accelerometer", 3),
        p_register=p_register,
        simulated=bool(np.any(arrays.get("simulated", False))),
    )


def _check_times(recording: Recording, path: Path) -> None:
    steps_s = np.diff(recording.time_s)
    if not len(steps_s):
        raise InputError(f"{path}: found {len(recording.time_s)} rows. Expected at least {MIN_SECONDS:g} s of motion.")
    if steps_s.min() < 0:
        raise InputError(f"{path}: `time` goes backwards after row {steps_s.argmin()}. Give each run its own file.")
    period_s = np.median(steps_s)
    if not PERIOD_RANGE_S[0] <= period_s <= PERIOD_RANGE_S[1]:
        raise InputError(
            f"{path}: its rows are {period_s:g} apart. Expected `time` in seconds, with rows "
            f"{PERIOD_RANGE_S[0]:g} to {PERIOD_RANGE_S[1]:g} s apart."
        )
    if steps_s.max() > MAX_GAP_S:
        raise InputError(f"{path}: {steps_s.max():g} s are missing after row {steps_s.argmax()}. Split the file there.")
    if not MIN_SECONDS <= recording.seconds <= MAX_SECONDS:
        raise InputError(
            f"{path}: found {recording.seconds:.1f} s of motion. Expected {MIN_SECONDS:g} to {MAX_SECONDS:g} s."
        )
