"""`rtcontrol adapt`."""

import sys
from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import Parameter, validators

from rtcontrol.conditions import Conditions
from rtcontrol.errors import InputError, require_extra
from rtcontrol.files import refuse_to_overwrite, write_bytes
from rtcontrol_tools.cli.margins import Seed, require_page_path


def adapt(
    robot: str,
    /,
    *,
    out: Annotated[Path, Parameter(alias="-o")],
    policy: str | None = None,
    delay: float | None = None,
    emulate: bool = False,
    rounds: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=50))] = 6,
    seed: Seed = 0,
    force: bool = False,
    json: bool = False,
) -> int:
    """Adapt a policy to actuators with more delay, less torque or more friction. It needs none of the training code.

    Parameters
    ----------
    robot
        A robot file, an MJCF file or a bundled robot's name. Its actuators come from `rtcontrol identify`, or from
        --delay.
    out
        The new policy file. It is written only if it beats the original. A page of the same name compares the two.
    policy
        A shipped policy's name or a policy file. By default, the robot's own.
    delay
        The robot's command delay in seconds, in place of the identified one.
    emulate
        Use the actuators that `identify --emulate` measured, even if the real ones have been measured too.
    rounds
        How many rounds of simulating and fitting to make. More take longer, and may do better.
    seed
        The random seed.
    force
        Replace the output file if it exists.
    json
        Print the result as one JSON object.
    """
    Conditions(delay_s=delay).require_sensible()
    if out.suffix.lower() != ".onnx":
        raise InputError(f"-o {out}: expected a file that ends in .onnx.")
    if not force:
        refuse_to_overwrite(out, "Choose another name, or add --force.")
    require_extra("sim", "mujoco")
    for module in ("onnx", "torch"):
        require_extra("export", module)
    page = out.with_suffix(".html")
    require_page_path(page)

    from rtcontrol_tools.adapt.show import comparison_page, comparison_table, outcome
    from rtcontrol_tools.adapt.train import adapt_policy
    from rtcontrol_tools.margins.subject import describe_actuators, load_subject
    from rtcontrol_tools.progress import progress_bar
    from rtcontrol_tools.text import aligned, plain

    loaded, choice = load_subject(robot, policy, emulate)
    if choice.policy and out.is_file() and out.read_bytes() == choice.policy.content:
        raise InputError(f"-o {out} is the original policy, which you will need again. Choose another name.")
    if loaded.actuators:
        print(plain(describe_actuators(loaded)), file=sys.stderr)
    with progress_bar("Adapting") as progress:
        adapted, comparison = adapt_policy(loaded, choice, delay, seed, rounds, progress)
    written = comparison.objection is None
    if written:
        write_bytes(out, adapted.content)
    write_bytes(page, comparison_page(comparison, choice.name, loaded.name, out).encode())
    if json:
        summary = {"policy": str(out) if written else None, "objection": comparison.objection, "page": str(page)}
        print(msgspec.json.encode(summary | msgspec.structs.asdict(comparison)).decode())
    else:
        print(aligned(comparison_table(comparison)), "", outcome(comparison, out), f"Page: {page}", sep="\n")
    return 0 if written else 1
