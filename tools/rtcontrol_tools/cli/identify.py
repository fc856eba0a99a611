"""`rtcontrol identify`."""

from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import Parameter

from rtcontrol.errors import InputError, require_extra
from rtcontrol_tools.cli.run import chosen_backend


def identify(
    robot: str,
    /,
    *,
    sources: Annotated[list[Path] | None, Parameter(name="--from", consume_multiple=True)] = None,
    test: Annotated[list[Path] | None, Parameter(consume_multiple=True)] = None,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    emulate: bool = False,
    hardware: bool = False,
    truth: str | None = None,
    json: bool = False,
) -> int:
    """Measure the actuators' delay, gain, friction and inertia, so that the simulator behaves like the robot.

    Parameters
    ----------
    robot
        A bundled robot's name or a robot file. The robot must hang in the air. With --from, this may also be a bare
        MJCF model.
    sources
        Fit these recordings of a hanging robot, and move nothing: logs of `rtcontrol run`, or .npz files.
    test
        With --from: score the fit on these recordings. By default, on the last quarter of each, which is not fitted.
    output
        The actuator file to write. By default, the one beside the robot, which the simulator uses.
    emulate
        Practise on emulated devices. The file that this saves is used only under --emulate.
    hardware
        Move the real robot. This is the default without --from.
    truth
        With --emulate: a robot file whose actuator file has the true values.
    json
        Print the result as one JSON object.
    """
    chosen_backend(False, emulate, hardware)
    if sources == [] or test == []:
        raise InputError(f"{'--from' if sources == [] else '--test'}: found no file after it. Name the recordings.")
    if sources and (emulate or hardware or truth):
        raise InputError("--from moves no robot. Drop it, or drop --emulate, --hardware and --truth.")
    if test and not sources:
        raise InputError("--test scores a fit to recordings. Add --from FILE, or drop --test.")
    for module in ("mujoco", "scipy", "matplotlib"):
        require_extra("sim", module)
    from rtcontrol_tools.bringup.operator import interruptible
    from rtcontrol_tools.identify.procedure import identify_by_moving, identify_from_files
    from rtcontrol_tools.identify.summary import summary_lines
    from rtcontrol_tools.text import plain

    if sources:
        result = identify_from_files(robot, sources, test or [], output)
    else:
        with interruptible("The motors are limp, and any earlier actuator file is as it was."):
            result = identify_by_moving(robot, emulate, truth, output)
    if json:
        print(msgspec.json.encode(result).decode())
    else:
        print("\n".join(map(plain, summary_lines(result, robot))))
    return 0 if result.good else 1
