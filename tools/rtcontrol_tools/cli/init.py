"""The command `rtcontrol init`."""

import json as json_module
import shlex
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter


def init(
    source: str,
    /,
    *,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    model: Path | None = None,
    json: bool = False,
) -> None:
    """Draft a robot file from a model, or write a known robot's file. Nothing is overwritten.

    Parameters
    ----------
    source
        An MJCF or URDF file, or the name of a bundled robot, or of a ready robot such as open-duck-mini.
    output
        The robot file to write. By default, NAME.toml in the current folder.
    model
        With a ready robot: its maker's MJCF or URDF file, which simulation and emulation need.
    json
        Print the result as one JSON object.
    """
    from rtcontrol.robot.file import read_robot_file
    from rtcontrol_tools.bringup.draft import init
    from rtcontrol_tools.text import plain

    written, notes = init(source, output, model)
    if json:
        print(json_module.dumps({"written": list(map(str, written)), "notes": notes}))
        return
    print(*map(plain, notes), f"Wrote {' and '.join(map(str, written))}.", sep="\n")
    robot, _ = read_robot_file(written[-1])
    robot_file = shlex.quote(str(written[-1]))
    if robot.model:
        option = "" if robot.can_stand or robot.policy else " --policy POLICY.onnx"
        print(f"Try it in simulation with `rtcontrol run {robot_file}{option}`.")
    if robot.model and robot.feet and not (robot.policy or robot.gait):
        print(
            "To walk, it needs a policy. Convert yours with `rtcontrol export`, or run `rtcontrol train walk --robot "
            f"{robot_file}`."
        )
    if not robot.devices:
        print("On the real robot, `rtcontrol scan` prints the device lines to add.")
    elif robot.calibration is None:
        print(f"On the real robot, run `rtcontrol calibrate {robot_file}`, and then `rtcontrol doctor {robot_file}`.")
    else:
        print(f"On the real robot, begin with `rtcontrol doctor {robot_file}`.")
