"""`rtcontrol init`: a robot file that is drafted from a model, or copied from one that ships with the package."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from rtcontrol.errors import InputError, require_extra, unknown
from rtcontrol.files import read_bytes, read_text, refuse_to_overwrite, write_bytes
from rtcontrol.robot.file import BUNDLED, load_robot
from rtcontrol.robot.schema import Robot
from rtcontrol.robot.sizes import MAX_LENGTH_M
from rtcontrol.runtime.loading import MJCF_SUFFIXES
from rtcontrol_tools.bringup import plausible
from rtcontrol_tools.bringup.ready_robots import READY, ready_robot_text, with_drafted_legs
from rtcontrol_tools.bringup.robot_text import robot_file_text, toml_value

RATE_HZ = 200.0
# For a model with no gains: kp = the joint's torque limit / FULL_TORQUE_AT_RAD, and kd = DAMPING_S x kp.
FULL_TORQUE_AT_RAD = 0.4
DAMPING_S = 0.03


class Draft(NamedTuple):
    """What `init` did."""

    written: list[Path]  # The robot file comes last.
    notes: list[str]  # What the user has to know or to check.


class PreparedModel(NamedTuple):
    """An MJCF model that the robot file can name. It is the user's own file, or one that was converted from URDF."""

    path: Path
    is_converted: bool
    speeds_rad_s: dict[str, float]  # The URDF's speed limits, which MJCF has no place for.
    notes: list[str]


def init(source: str, output: Path | None = None, model: Path | None = None) -> Draft:
    """Write a robot file: `output`, or by default NAME.toml in the current folder. Nothing is overwritten.

    A "bundled" robot ships with its model. A "ready" robot ships as a robot file alone: see `ready_robots.py`.
    `source` is an MJCF or URDF file, or the name of a bundled or ready robot. `model` is the maker's model of a ready
    robot. A bundled robot's model, or one that is converted from URDF, is written beside the robot file.
    """
    named = {path.stem: path for folder in (BUNDLED, READY) for path in sorted(folder.glob("*.toml"))}
    path = named.get(source.lower(), Path(source))
    if not path.suffix and path.name == source and not os.path.isfile(path):
        problem = f"{source} is a folder, not a model" if os.path.isdir(path) else f"No file is called {source}"
        raise unknown(problem, "robot", source, named)
    if model and path.parent != READY:
        ready = ", ".join(name for name, each in named.items() if each.parent == READY)
        raise InputError(f"--model goes only with a ready robot ({ready}). Drop --model, or name one of those robots.")
    output = output or Path(f"{path.stem}.toml")
    if output.suffix.lower() != ".toml":
        raise InputError(f"--output {output}: expected the name of a robot file, which ends in .toml.")
    refuse_to_overwrite(output)
    if source.lower() in named and path.parent == BUNDLED:
        return _copy_bundled(path, output)
    if path.parent == READY and model is None:
        write_bytes(output, read_text(path).encode())
        return Draft([output], ["With no --model, this file serves for hardware, but not for --sim or --emulate."])
    with _prepared_model(model or path, output) as prepared:
        model_name = os.path.relpath(prepared.path.resolve(), output.resolve().parent)
        if model:
            text, notes = ready_robot_text(path, prepared.path, model_name)
        else:
            robot, notes = _drafted_robot(prepared, path)
            text = robot_file_text(robot, output.stem, model_name)
        write_bytes(output, text.encode())
    return Draft([prepared.path, output] if prepared.is_converted else [output], prepared.notes + notes)


def _copy_bundled(source: Path, output: Path) -> Draft:
    model_copy = output.with_suffix(".xml")
    refuse_to_overwrite(model_copy)
    model = load_robot(source).model or ""
    text = read_text(source).replace(f"model = {toml_value(model)}", f"model = {toml_value(model_copy.name)}", 1)
    write_bytes(model_copy, (BUNDLED / model).read_bytes())
    write_bytes(output, text.encode())
    return Draft([model_copy, output], [])


@contextlib.contextmanager
def _prepared_model(source: Path, output: Path) -> Iterator[PreparedModel]:
    """Yield an MJCF model for `source`. A model converted from URDF is deleted again if the block fails."""
    suffix = source.suffix.lower()
    if suffix not in (*MJCF_SUFFIXES, ".urdf"):
        advice = " Expand its macros with xacro first." if suffix == ".xacro" else ""
        raise InputError(f"{source}: expected an MJCF model (.xml) or a URDF model (.urdf).{advice}")
    require_extra("sim", "mujoco")
    from rtcontrol.robot.mjcf import MAX_MODEL_BYTES, URDF_OPENING
    from rtcontrol_tools.bringup.urdf import convert_urdf

    if suffix != ".urdf" and not URDF_OPENING.match(read_bytes(source, MAX_MODEL_BYTES)):
        yield PreparedModel(source, False, {}, [])
        return
    path = output.with_suffix(".xml")
    refuse_to_overwrite(path, "The model is written there: choose another name with -o.")
    converted = convert_urdf(source, output.parent)
    write_bytes(path, converted.xml.encode())
    try:
        yield PreparedModel(path, True, converted.speeds_rad_s, converted.notes)
    except BaseException:
        path.unlink()
        raise


def _drafted_robot(prepared: PreparedModel, source: Path) -> tuple[Robot, list[str]]:
    """Return a robot whose joints, gains, poses and legs are derived from the model, and notes for the user."""
    from rtcontrol.robot.mjcf import read_mjcf, simple_joints
    from rtcontrol.sim.bare_model import robot_from_mjcf
    from rtcontrol_tools.bringup.poses import with_measured_poses

    _, model = read_mjcf(prepared.path)
    names = [joint.name for joint in simple_joints(model) if joint.name]
    size = plausible.model_size(model, names) if names else plausible.Size(0, 0)
    if size.extent_m > 2 * MAX_LENGTH_M:
        raise InputError(
            f"{source}: the robot measures {size.extent_m:,.0f} across. Expected metres, not millimetres. "
            "Export it again in metres, or divide its lengths by 1000."
        )
    robot = replace(robot_from_mjcf(prepared.path), rate_hz=RATE_HZ, true_state=False, stands=None)
    driven = {name: joint for name, joint in robot.joints.items() if joint.drive != "passive"}
    if not driven:  # The model has no actuators, so every joint is taken to be driven.
        robot = replace(robot, joints={name: replace(joint, drive="pd") for name, joint in robot.joints.items()})
    # Drop the passive joints. In a converted URDF these are mimic joints, which nothing reads.
    elif prepared.is_converted:
        robot = replace(robot, joints=driven)
    robot, notes = _with_limits(robot, prepared.speeds_rad_s, size)
    robot = _with_gains(robot, model, size)
    robot, pose_notes = with_measured_poses(robot, model)
    if not robot.feet:
        return robot, [*notes, "No feet were found. If it has any, list their bodies as `feet`.", *pose_notes]
    robot, leg_notes = with_drafted_legs(robot)
    return robot, notes + leg_notes + pose_notes


def _with_limits(robot: Robot, speeds_rad_s: dict[str, float], size: plausible.Size) -> tuple[Robot, list[str]]:
    """Add the speed limits, replace each placeholder limit by "none", and name the limits that are then missing."""
    joints = {}
    placeholders: dict[str, list[str]] = {}
    for name, original in robot.joints.items():
        joint = replace(original, max_speed_rad_s=speeds_rad_s.get(name, "none"))
        if plausible.is_placeholder_torque(joint, size):
            placeholders.setdefault(f"torque limit of {joint.max_torque_nm:g} N m", []).append(name)
            joint = replace(joint, max_torque_nm="none")
        if plausible.is_placeholder_speed(joint):
            placeholders.setdefault(f"speed limit of {joint.max_speed_rad_s:g} rad/s", []).append(name)
            joint = replace(joint, max_speed_rad_s="none")
        joints[name] = joint

    def named(names: list[str]) -> str:
        return "every joint" if len(names) == len(joints) > 1 else ", ".join(names)

    notes = [
        f"The model's {limit} at {named(names)} looks like a placeholder for a robot of {size.mass_kg:.3g} kg. "
        'It was drafted as "none": replace that with the actuator\'s real limit.'
        for limit, names in placeholders.items()
    ]
    if unlimited := [name for name, joint in joints.items() if joint.limits_rad == "none"]:
        notes.append(
            f"The angle is unlimited at {named(unlimited)}: the model's range is missing, reversed, or past a "
            "turn, as if in degrees. Give each its limits_rad, unless it is a wheel."
        )
    if placeholders:
        notes.append(
            "The gains and poses depend on those limits, so it is best to correct the model and run `init` again."
        )
    return replace(robot, joints=joints), notes


def _with_gains(robot: Robot, model: Any, size: plausible.Size) -> Robot:
    """Guess the gains that the model lacks, from each joint's torque limit or else from the robot's size."""
    joints = {}
    for name, joint in robot.joints.items():
        kp = joint.kp
        if not kp and joint.max_torque_nm != "none":
            kp = joint.max_torque_nm / FULL_TORQUE_AT_RAD
        elif not kp:
            # A light link is only stable up to kd = inertia / time step, which bounds kp too.
            max_kd = 1 / (model.joint(name).invweight0[0] * model.opt.timestep)
            kp = float(min(size.torque_nm, max_kd / DAMPING_S))
        joints[name] = replace(joint, kp=kp, kd=joint.kd or DAMPING_S * kp)
    return replace(robot, joints=joints)
