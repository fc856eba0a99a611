"""The experiments of `rtcontrol evaluate`.

Each experiment runs policies in the real control loop, and shows its results beside the figures of a paper.
"""

from collections.abc import Sequence
from importlib import import_module

from rtcontrol.errors import InputError, require_extra, unknown
from rtcontrol_tools.evaluate.report import Progress, Report

MAX_RUNS = 10_000
# Each experiment's "module:function". The function takes (policies, runs, progress) and returns a Report. An empty
# list of policies, or None for the runs, selects the experiment's own default.
EXPERIMENTS = {
    "khr3hv-distance": "khr3hv:distance",
    "khr3hv-commands": "khr3hv:commands",
    "biteno-push": "biteno:push",
    "laikago-slopes": "laikago:slopes",
    "laikago-learning": "laikago:learning",
    "mx64-gaits": "mx64:gaits",
    "laikago-grid": "laikago_grid:grid",
}


def evaluate(
    experiment: str,
    policies: Sequence[str] = (),
    runs: int | None = None,
    progress: Progress = lambda done, total: None,
) -> Report:
    """Run an experiment on `policies`, or by default on its shipped policies, with `runs` seeds for each condition."""
    if experiment.lower() not in EXPERIMENTS:
        raise InputError(
            f"{unknown('evaluate', 'experiment', experiment, EXPERIMENTS)} These repeat the papers' experiments. To "
            "measure a policy on your own robot, use `rtcontrol margins ROBOT --policy FILE`."
        )
    if runs is not None and not 1 <= runs <= MAX_RUNS:
        raise InputError(f"--runs: found {runs}. Expected 1 to {MAX_RUNS:,}.")
    require_extra("sim", "mujoco")
    module_name, _, function_name = EXPERIMENTS[experiment.lower()].partition(":")
    run = getattr(import_module(f"{__name__}.{module_name}"), function_name)
    report: Report = run(list(policies), runs, progress)
    return report
