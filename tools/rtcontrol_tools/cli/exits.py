"""The command `rtcontrol exits`."""

import json as json_module
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from rtcontrol.errors import require_extra
from rtcontrol.settings import ALLOWED_WAIT_S


def exits(
    policy: Path,
    /,
    *,
    robot: str,
    walker: str,
    output: Annotated[Path, Parameter(name=("--output", "-o"))],
    force: bool = False,
    json: bool = False,
) -> None:
    """Find, in simulation, the frames at which a walking policy can take over from a motion clip.

    Parameters
    ----------
    policy
        The policy file that follows a clip.
    robot
        A bundled robot's name, a robot file, or an MJCF file.
    walker
        The walking policy file, shipped policy or gait that is to take over.
    output
        The policy file to write, with the exits in it. It may be POLICY itself.
    force
        Replace the output if it is another file that exists.
    json
        Print the result as one JSON object.
    """
    require_extra("sim", "mujoco")
    require_extra("export", "onnx")
    from rtcontrol_tools.export.clips.exits import find_exits
    from rtcontrol_tools.progress import open_bar

    with open_bar() as progress:
        task = progress.add_task("Finding exits", total=1.0)
        found = find_exits(policy, robot, walker, output, force, lambda done: progress.update(task, completed=done))
    frames = found.exits.frames
    if json:
        result = {"output": str(output), "exits": frames, "frames": found.frames, "trials": found.trials}
        print(json_module.dumps(result | {"longest_wait_s": found.longest_wait_s}))
        return
    print(f"Found {len(frames)} exits to {found.exits.walker} among {found.frames} frames, in {found.trials} trials.")
    consent = (
        " To arm with so long a wait, give `run` the option --allow-wait."
        if found.longest_wait_s > ALLOWED_WAIT_S
        else ""
    )
    print(f"A halt waits for at most {found.longest_wait_s:.2f} s.{consent}")
    if found.frames not in frames:
        print(
            "The walking policy cannot take over at the clip's end, so there the clip's own policy will keep the "
            "robot up."
        )
    print(f"Wrote {output}.")
