"""Ready robots: complete robot files for existing robots. The models are not included: their makers supply them.

To add one, put NAME.toml in the folder `ready/`. It is an ordinary robot file with an `[imu]` table and no `model`.
`rtcontrol init NAME` copies it, and `--model` adds what only a model can tell: its path, the feet, the IMU's site and
the legs.
"""

import re
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from rtcontrol.errors import InputError, unknown
from rtcontrol.files import read_text
from rtcontrol.robot.file import load_robot
from rtcontrol.robot.schema import Robot
from rtcontrol_tools.bringup.robot_text import leg_tables, toml_value

READY = Path(__file__).parent / "ready"


def with_drafted_legs(robot: Robot) -> tuple[Robot, list[str]]:
    """Return the robot with the legs that its model gives, and a note if the model gives none."""
    from rtcontrol.robot.survey import surveyed

    try:
        return surveyed(robot), []
    except InputError as error:
        return robot, [f"No legs were drafted, so a policy cannot observe linear velocity. {error}"]


def ready_robot_text(ready_file: Path, model_path: Path, model_name: str) -> tuple[str, list[str]]:
    """Return the text of a ready robot's file for this MJCF model, and notes. `model_name` is the path to write."""
    from rtcontrol.robot.feet import find_base
    from rtcontrol.robot.mjcf import joint_actuators, read_mjcf, simple_joints
    from rtcontrol.robot.survey import require_attached

    ready = load_robot(ready_file)
    _, model = read_mjcf(model_path)
    joints = [joint.name for joint in simple_joints(model)]
    bodies = [model.body(body).name for body in range(1, model.nbody)]
    simulated = [name for name, joint in ready.joints.items() if joint.simulated]
    misfit = f"{model_path} does not seem to be a model of {ready_file.stem}"
    for kind, needed, offered in (("joint", simulated, joints), ("body", ready.feet, bodies)):
        for name in needed:
            if name not in offered:
                raise unknown(misfit, kind, name, offered)
    require_attached(model, simulated, misfit)

    has_imu_site = any(model.site(site).name == "imu" for site in range(model.nsite))
    site = ready.imu.site or ("imu" if has_imu_site else None)
    robot = replace(ready, model=str(model_path.resolve()), imu=replace(ready.imu, site=site))
    robot, notes = with_drafted_legs(robot)
    base = find_base(model, simulated)
    further = [name for name in joint_actuators(model) if name not in ready.joints and find_base(model, [name]) == base]
    if further:
        notes.append(
            f"The model has motors that {ready_file.stem} lacks: {', '.join(further)}. Nothing will drive them. "
            "If this is the model of another variant, delete the new file, and run `init` with the right name or model."
        )

    top_level = {"model": model_name, "feet": None if ready.feet else robot.feet}
    imu = {key: getattr(robot.imu, key) for key in ("site", "position_m") if getattr(ready.imu, key) is None}
    text = _insert_after(read_text(ready_file), r"rate_hz = .*", top_level)
    text = _insert_after(text, r"\[imu\].*", imu)
    return text + leg_tables({foot: leg for foot, leg in robot.legs.items() if foot not in ready.legs}), notes


def _insert_after(text: str, line_pattern: str, values: Mapping[str, object]) -> str:
    """Add a `key = value` line for each value that is set, after the first line that matches the pattern."""
    lines = "".join(f"\n{key} = {toml_value(value)}" for key, value in values.items() if value)
    return re.sub(f"(?m)^{line_pattern}", lambda line: line[0] + lines, text, count=1)
