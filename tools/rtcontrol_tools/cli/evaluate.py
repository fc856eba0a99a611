"""The command `rtcontrol evaluate`."""

import json as json_module
import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter


def evaluate(
    experiment: str,
    /,
    *,
    policy: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    runs: int | None = None,
    plot: Path | None = None,
    json: bool = False,
) -> int:
    """Measure policies by their paper's protocol, through the real controller, on seeds that training never saw.

    Parameters
    ----------
    experiment
        The experiment's name, such as khr3hv-distance, khr3hv-commands or biteno-push.
    policy
        Shipped names or policy files, in place of the experiment's own.
    runs
        How many runs for each condition, in place of the paper's number.
    plot
        Where to save the plot: a .png, .svg or .pdf. By default, in ~/.local/state/rtcontrol/plots.
    json
        Print the result as one JSON object.
    """
    import time

    from rtcontrol import files
    from rtcontrol_tools import evaluate as experiments
    from rtcontrol_tools.evaluate.report import check_plot_path
    from rtcontrol_tools.progress import open_bar
    from rtcontrol_tools.text import aligned

    state = files.user_folder("XDG_STATE_HOME", "~/.local/state")
    plot = plot or state / "plots" / f"{Path(experiment).name}-{time.time_ns() // 10**6}.png"
    check_plot_path(plot)
    with open_bar() as bar:
        task = bar.add_task("Running", total=None)
        report = experiments.evaluate(
            experiment, policy or (), runs, lambda done, total: bar.update(task, completed=done, total=total)
        )
    if json:
        print(json_module.dumps({**report.as_dict(), "plot": str(plot)}), flush=True)
    else:
        for title, rows in {report.title: report.rows, **report.more}.items():
            titles = [key.replace("_", " ") for key in rows[0]]
            print(title, "", aligned([titles, *([*map(_cell, row.values())] for row in rows)]), "", sep="\n")
        print("A figure with ± is a median, with the standard deviation over runs.")
        print(f"The paper: {report.paper}. Our simulator and model are not the paper's.", flush=True)
    report.save_plot(plot)
    print(f"Plot: {plot}", file=sys.stderr)
    return 0


def _cell(value: Any) -> str:
    """Format one value of a result's table."""
    if isinstance(value, dict):
        return f"{_cell(value['median'])} ± {_cell(value['std'])}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.{1 if abs(value) >= 10 else 2}f}"
    return "-" if value is None else str(value)
