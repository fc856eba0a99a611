"""The calibration file that `rtcontrol calibrate` saves beside a robot file, and the rules for finding it.

A calibration replaces the robot file's ids, signs, zeros and IMU mounting. Using the wrong one, or none by accident,
makes a robot thrash. So whenever the choice is in doubt, the robot file still loads, but with an objection: a message
that explains the doubt, and that prevents the hardware from being armed.
"""

import os
from pathlib import Path
from typing import Literal

import numpy as np
from msgspec.structs import replace

from rtcontrol.errors import InputError
from rtcontrol.files import Section, Vector, check_format, convert, read_toml
from rtcontrol.robot.schema import CalibrationStatus, Robot

FORMAT = 1
SUFFIX = ".calibration.toml"
EMULATED_SUFFIX = ".emulated-calibration.toml"
SAME_ANGLE_RAD = 0.02  # Two hand-held measurements of one zero agree to about a degree.
MOUNTING_KEY = "imu.mounting_rpy_rad"
RECALIBRATE = "Remove it, and run `rtcontrol calibrate`."

# The ids, signs, zeros and IMU mounting as written in a robot file, under keys such as "joints.knee.sign".
StatedValues = dict[str, float | str | list[float]]


class JointCalibration(Section, frozen=True):
    """The measured wiring of one joint: joint angle = sign * (actuator angle - zero_rad) / gear."""

    actuator: str  # The `Joint.address` of the actuator that moves this joint.
    sign: Literal[1, -1]
    zero_rad: float


class Calibration(Section, frozen=True, kw_only=True, omit_defaults=False):
    """The contents of a calibration file."""

    format: Literal[1] = 1
    robot: str
    imu_mounting_rpy_rad: Vector
    joints: dict[str, JointCalibration]
    replaced: StatedValues = {}  # What the robot file said when it was calibrated. This reveals later edits.


def calibration_path(robot_file: Path, emulated: bool = False) -> Path:
    """Return the default path of a robot file's calibration.

    An emulated robot has a separate file, so that calibrating it never changes how the real robot moves.
    """
    return robot_file.with_suffix(EMULATED_SUFFIX if emulated else SUFFIX)


def calibration_places(robot: Robot, opened_as: Path, emulated: bool) -> list[Path]:
    """Return the paths at which this robot's calibration may be, with the preferred one first.

    `opened_as` is the robot file's path as the user gave it, which differs from `robot.source` for a symbolic link.
    """
    if robot.calibration is None:
        robot_files = [Path(robot.source), opened_as.parent.resolve() / opened_as.name]
        return [calibration_path(path, emulated) for path in dict.fromkeys(robot_files)]
    if robot.calibration.lower() == "none":
        return []
    named = robot.beside(robot.calibration)
    if emulated:
        return [named.with_name(named.name.removesuffix(SUFFIX) + EMULATED_SUFFIX)]
    return [named]


def read_calibration(path: Path) -> Calibration:
    """Read and check a calibration file."""
    data = read_toml(path)
    if not data:
        raise InputError(f"{path} is empty. {RECALIBRATE}")
    check_format(data, FORMAT, str(path))
    return convert(data, Calibration, str(path))


def with_saved_calibration(robot: Robot, opened_as: Path, stated: StatedValues, emulated: bool) -> Robot:
    """Return the robot with its calibration applied, if it has one, and with `calibration_status` filled in.

    Under emulation, the emulated calibration is preferred, and the real one is used if there is no other.
    """
    objections = []
    for kind in dict.fromkeys([emulated, False]):
        places = calibration_places(robot, opened_as, kind)
        found = [path for path in places if path.exists()]
        for path in places:
            if path.is_symlink() and path not in found:
                objections.append(
                    f"The calibration {path} is a link to {os.readlink(path)}, which does not exist. "
                    "Repair the link, or remove it and run `rtcontrol calibrate`."
                )
        if not found:
            continue
        calibration = read_calibration(found[0])
        if len(found) > 1 and read_calibration(found[1]) != calibration:
            objections.append(
                f"{opened_as} is a link, and it has two different calibrations: {found[0]} and {found[1]}. "
                "Remove the wrong one."
            )
        result = calibrated(robot, calibration, str(found[0]))
        objections += _overridden_edits(robot, stated, calibration, found[0])
        return replace(result, calibration_status=CalibrationStatus(str(found[0]), objections))
    objections = objections or _missing_calibration(robot, opened_as, emulated)
    return replace(robot, calibration_status=CalibrationStatus(None, objections))


def calibrated(robot: Robot, calibration: Calibration, where: str) -> Robot:
    """Return the robot with the calibration's ids, signs, zeros and IMU mounting.

    An actuator keeps its `settings`, such as its model, whichever joint it turns out to move.
    """
    if calibration.robot != robot.name and robot.calibration is None:
        raise InputError(f"{where} is for another robot: {calibration.robot!r}, not {robot.name!r}. {RECALIBRATE}")
    joint_by_address = {joint.address: joint for joint in robot.joints.values()}
    for kind, found, expected in (
        ("joints", calibration.joints.keys(), robot.joints.keys()),
        ("actuators", {measured.actuator for measured in calibration.joints.values()}, joint_by_address.keys()),
    ):
        if differing := sorted(found ^ expected):
            raise InputError(
                f"{where} is for another robot, or other wiring: its {kind} and the robot file's differ in "
                f"{', '.join(differing)}. {RECALIBRATE}"
            )
    if len(joint_by_address) < len(robot.joints):
        raise InputError(f"{robot.source}: two joints have the same device and id. Give each its own.")
    try:
        joints = {}
        for name, joint in robot.joints.items():
            measured = calibration.joints[name]
            wiring = {key: getattr(joint_by_address[measured.actuator], key) for key in ("device", "id", "settings")}
            joints[name] = replace(joint, sign=measured.sign, zero_rad=measured.zero_rad, **wiring)
        return replace(robot, joints=joints, imu=replace(robot.imu, mounting_rpy_rad=calibration.imu_mounting_rpy_rad))
    except ValueError as error:
        raise InputError(f"{where}: {error}") from None


def _overridden_edits(robot: Robot, stated: StatedValues, calibration: Calibration, path: Path) -> list[str]:
    """Return an objection if the robot file was edited after calibration, in values that the calibration replaces."""
    in_use: StatedValues = {MOUNTING_KEY: list(calibration.imu_mounting_rpy_rad)}
    for name, measured in calibration.joints.items():
        in_use[f"joints.{name}.sign"] = measured.sign
        in_use[f"joints.{name}.zero_rad"] = measured.zero_rad
        in_use[f"joints.{name}.actuator"] = measured.actuator
    edits = []
    for key, value in stated.items():
        if isinstance(value, str):
            # A robot file's ids may differ from the calibrated ids without any edit. So an id counts as edited only if
            # it also differs from the id that the robot file had when it was calibrated.
            is_edit = value not in (in_use[key], calibration.replaced.get(key, value))
        else:
            agrees = np.allclose(value, np.asarray(in_use[key]), rtol=0, atol=SAME_ANGLE_RAD)
            is_edit = not agrees and value != calibration.replaced.get(key)
        if is_edit:
            edits.append(f"{key} is {value} in the robot file and {in_use[key]} in the calibration")
    if not edits:
        return []
    return [
        f"{robot.source} has values that have no effect, because {path.name} replaces them: {'; '.join(edits)}. "
        "Make the two files agree, or run `rtcontrol calibrate` again."
    ]


def _missing_calibration(robot: Robot, opened_as: Path, emulated: bool) -> list[str]:
    """Return an objection if a robot with no calibration should probably have one, as after a copy or a rename."""
    if robot.calibration is not None:
        if robot.calibration.lower() == "none":
            return []
        return [
            f"{robot.source} names the calibration {robot.calibration}, which does not exist. "
            "Put that file back, or run `rtcontrol calibrate`."
        ]
    folder = Path(robot.source).parent
    suffixes = (SUFFIX, EMULATED_SUFFIX) if emulated else (SUFFIX,)
    for searched in dict.fromkeys([folder, opened_as.parent.resolve()]):
        for path in sorted(path for suffix in suffixes for path in searched.glob(f"*{suffix}")):
            if _would_change(robot, path):
                name = os.path.relpath(path, folder).replace(EMULATED_SUFFIX, SUFFIX)
                return [
                    f"{opened_as} has no calibration, but {path.name} beside it is for the same joints and actuators. "
                    f'If this is the same robot, add calibration = "{name}" at the top of the robot file. If not, run '
                    '`rtcontrol calibrate`, or add calibration = "none" to use the robot file\'s own signs and zeros.'
                ]
    return []


def _would_change(robot: Robot, path: Path) -> bool:
    """Return whether the calibration at `path` fits this robot's wiring and differs from the robot file."""
    try:
        result = calibrated(robot, replace(read_calibration(path), robot=robot.name), str(path))
    except InputError:
        return False
    return result != robot
