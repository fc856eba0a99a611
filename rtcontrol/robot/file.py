"""Finding and reading robot files."""

import os
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rtcontrol.errors import InputError, unknown
from rtcontrol.files import check_format, convert, known_keys, read_toml
from rtcontrol.plugins import load_plugin
from rtcontrol.robot.actuators import saved_actuators
from rtcontrol.robot.calibration import MOUNTING_KEY, StatedValues, with_saved_calibration
from rtcontrol.robot.motors import motor_side
from rtcontrol.robot.schema import FORMAT, Joint, Robot

BUNDLED = Path(__file__).parent / "bundled"
OFTEN_ADDED_KEYS = ("policy", "calibration", "min_battery_v", "forward_m_s", "stands")  # All are top-level keys.


def find(name_or_path: str | Path, kind: str, folder: Path, suffix: str) -> Path:
    """Return the path of a user's file, or of the file in `folder` that has this name and `suffix`.

    `kind` says what is sought, such as "robot", for the error message.
    """
    bundled = {path.stem: path for path in sorted(folder.glob(f"*{suffix}"))}
    name = str(name_or_path)
    path = Path(name_or_path)
    if name.lower() in bundled:
        return bundled[name.lower()]
    if path.suffix or path.name != name or os.path.isfile(path):
        return path
    if os.path.isfile(name + suffix):
        raise InputError(f"No {kind} is called {name}. To use the file {name}{suffix}, give its whole name.")
    where = f"{name} is a folder, not a {suffix} file" if os.path.isdir(path) else f"No file is called {name}"
    error = unknown(where, kind, name, bundled)
    if kind == "robot":
        raise InputError(f"{error} For any other robot, first write its robot file with `rtcontrol init`.")
    raise error


def load_robot(name_or_path: str | Path, emulated: bool = False) -> Robot:
    """Read a robot file, or a bundled robot by name, with its calibration and its actuator file if it has them."""
    path = find(name_or_path, "robot", BUNDLED, ".toml")
    robot, stated = read_robot_file(path)
    robot = replace(robot, actuators=saved_actuators(robot.source, robot.joints, emulated))
    return with_saved_calibration(robot, path, stated, emulated)


def read_robot_file(path: Path) -> tuple[Robot, StatedValues]:
    """Return the robot without any calibration, and the values in its file that a calibration would replace."""
    if path.suffix.lower() in (".urdf", ".xacro", ".xml", ".mjcf"):
        raise InputError(f"{path}: expected a robot file, found a model. Draft one from it with `rtcontrol init`.")
    if path.suffix.lower() == ".onnx":
        raise InputError(
            f"{path}: expected a robot file, found a policy. Name the robot first, and give this file to --policy."
        )
    data = read_toml(path)
    if not data:
        raise InputError(f"{path} is empty. Draft a robot file with `rtcontrol init`.")
    check_format(data, FORMAT, str(path))
    top_level_keys = [key for key in Robot.__struct_fields__ if key not in ("calibration_status", "actuators")]
    data = known_keys(data, [*top_level_keys, "every_joint"], str(path))
    for name in ("every_joint", "joints", "imu", "inputs", "legs", "frames"):
        _refuse_misplaced_keys(data.get(name), path, name)
    shared = data.pop("every_joint", {})
    joints = data.get("joints")
    if not isinstance(joints, dict) or not all(isinstance(table, dict) for table in (shared, *joints.values())):
        raise InputError(f"{path}: expected a table for each joint, such as [joints.left_knee].")
    shared = known_keys(shared, Joint.__struct_fields__, f"{path}, every_joint")
    data["joints"] = {
        name: shared | known_keys(joint, Joint.__struct_fields__, f"{path}, joints.{name}")
        for name, joint in joints.items()
    }
    robot = convert({"name": path.stem, **data, "source": str(path.resolve())}, Robot, str(path))
    imu_keys = [key.lower() for key in data.get("imu", ())]
    if robot.imu.device and "attitude" not in imu_keys and _gives_attitude(robot, robot.imu.device):
        robot = replace(robot, imu=replace(robot.imu, attitude="device"))
    motor_side(robot)  # Called only to refuse limits that no coupled motor could have.
    return robot, _stated_values(robot, data["joints"], imu_keys)


def _refuse_misplaced_keys(table: object, path: Path, name: str) -> None:
    """Explain a top-level key that was added at the end of the file, where TOML counts it as part of the last table."""
    if not isinstance(table, dict):
        return
    for key, value in table.items():
        if key.lower() in OFTEN_ADDED_KEYS and not isinstance(value, dict):
            raise InputError(f"{path}: {key} is inside the table [{name}]. Move that line above the first table.")
        _refuse_misplaced_keys(value, path, f"{name}.{key}")


def _stated_values(robot: Robot, joint_tables: dict[str, dict[str, Any]], imu_keys: list[str]) -> StatedValues:
    """Collect the ids, signs, zeros and IMU mounting that the file states, leaving out defaults."""
    stated: StatedValues = {}
    for name, joint in robot.joints.items():
        stated[f"joints.{name}.actuator"] = joint.address
        for key in ("sign", "zero_rad"):
            if key in joint_tables[name]:
                stated[f"joints.{name}.{key}"] = getattr(joint, key)
    if "mounting_rpy_rad" in imu_keys:
        stated[MOUNTING_KEY] = list(robot.imu.mounting_rpy_rad)
    return stated


def _gives_attitude(robot: Robot, device: str) -> bool:
    """Return whether a device estimates its own attitude. A missing driver is no error, as simulation needs none."""
    try:
        driver = load_plugin("driver", robot.devices[device]["driver"].lower(), device)
    except InputError:
        return False
    return bool(getattr(driver, "gives_attitude", False))
