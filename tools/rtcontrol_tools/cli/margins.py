"""`rtcontrol margins`."""

import sys
from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import Parameter, validators

from rtcontrol.conditions import Conditions
from rtcontrol.errors import InputError
from rtcontrol.files import require_writable, starts_with, write_bytes

Seed = Annotated[int, Parameter(validator=validators.Number(gte=0, lt=1 << 32))]


def margins(
    robot: str,
    /,
    *,
    policy: str | None = None,
    delay: float | None = None,
    emulate: bool = False,
    runs: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=1000))] = 16,
    seed: Seed = 0,
    cluster: str | None = None,
    out: Annotated[Path | None, Parameter(alias="-o")] = None,
    json: bool = False,
) -> int:
    """Find in simulation how much delay, gain error, friction, mass, IMU tilt and push a policy tolerates.

    Parameters
    ----------
    robot
        A bundled robot's name, a robot file, or an MJCF file.
    policy
        A shipped policy's name or a policy file. By default, the robot's own.
    delay
        The robot's command delay in seconds, in place of the identified one.
    emulate
        Use the actuators that `identify --emulate` measured, even if the real ones have been measured too.
    runs
        How many runs to make at each value of each condition.
    seed
        The random seed.
    cluster
        HOST:PORT of a Ray cluster to run on. By default, every core of this computer is used.
    out
        The page with the plots. By default POLICY-margins.html.
    json
        Print the result as one JSON object.
    """
    Conditions(delay_s=delay).require_sensible()
    from rtcontrol_tools.margins.subject import describe_actuators, load_subject

    loaded, choice = load_subject(robot, policy, emulate)
    out = out or Path(f"{choice.name}-margins.html")
    require_page_path(out)

    from rtcontrol_tools.margins.fleet import Trial
    from rtcontrol_tools.margins.measure import measure_margins
    from rtcontrol_tools.margins.show import margins_page, margins_table, verdict
    from rtcontrol_tools.progress import progress_bar
    from rtcontrol_tools.text import aligned, plain

    print(plain(describe_actuators(loaded)), file=sys.stderr)
    with progress_bar("Measuring") as progress:
        found, sweeps = measure_margins(loaded, choice, Trial(runs, seed=seed), delay, None, cluster, progress)
    write_bytes(out, margins_page(found, sweeps).encode())
    if json:
        print(msgspec.json.encode({**msgspec.structs.asdict(found), "page": str(out)}).decode())
    else:
        print(aligned(margins_table(found, sweeps)), "", *verdict(found), f"Plots: {out}", sep="\n")
    return 0


def require_page_path(path: Path) -> None:
    """Raise InputError unless a page can be written to `path`. It may replace only an earlier page of this kind."""
    from rtcontrol_tools.margins.show import PAGE_OPENING

    if path.suffix.lower() != ".html":
        raise InputError(f"-o {path}: expected a file that ends in .html.")
    if path.exists() and not starts_with(path, PAGE_OPENING.encode()):
        raise InputError(f"{path} exists already, and is no page of `margins` or `adapt`. Choose another name.")
    require_writable(path)
