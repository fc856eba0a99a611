"""The command `rtcontrol train`."""

import json as json_module
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter, validators

from rtcontrol.errors import InputError

if TYPE_CHECKING:
    from rtcontrol_tools.train.recipe import BaseRecipe

LINE_EVERY_S = 15.0  # When standard error is not a terminal, a line of progress is printed this often.


def train(
    recipe: str,
    /,
    *,
    robot: str | None = None,
    out: Annotated[Path | None, Parameter(alias="-o")] = None,
    steps: Annotated[int | None, Parameter(validator=validators.Number(gte=1, lte=10**12))] = None,
    seed: Annotated[int | None, Parameter(validator=validators.Number(gte=0, lt=1 << 32))] = None,
    seeds: Annotated[int | None, Parameter(validator=validators.Number(gte=1, lte=1000))] = None,
    cluster: str | None = None,
    device: Literal["cpu", "cuda"] = "cpu",
    wandb: bool = False,
    json: bool = False,
) -> int:
    """Train a policy, export it and try it. To resume an interrupted run, give the same command again.

    Parameters
    ----------
    recipe
        A bundled recipe's name, such as walk or khr3hv-paper, or a recipe file. Or an unfinished run's folder, to
        resume it.
    robot
        An MJCF model, a robot file or a bundled robot, to replace the recipe's robot. The recipe walk needs one.
    out
        The run's folder. By default runs/RECIPE-seedN.
    steps
        How many steps to train for. By default, the recipe's number.
    seed
        The random seed. By default, the recipe's.
    seeds
        Train this many seeds, counting up from the first, one on each core. Each gets a folder inside --out or runs.
    cluster
        HOST:PORT of a Ray cluster to train the seeds on.
    device
        Where the networks learn. The physics always runs on the CPU.
    wandb
        Also send the curves to Weights & Biases.
    json
        Print the result as one JSON object.
    """
    from rich.progress import BarColumn

    from rtcontrol_tools.progress import open_bar
    from rtcontrol_tools.train import load_recipe, runs

    if Path(recipe, runs.RECIPE).is_file():
        if any(option is not None for option in (robot, out, steps, seed, seeds, cluster)):
            raise InputError(
                f"{recipe} is a run's folder, which is resumed with the recipe that it holds. Leave out --robot, "
                "--out, --steps, --seed, --seeds and --cluster."
            )
        out = Path(recipe)
        chosen = runs.read_run(out)
    else:
        chosen = load_recipe(recipe, robot=robot, steps=steps, seed=seed)
    _warn_of_missing_limits(chosen.robot)
    if seeds or cluster:
        return _train_seeds(chosen, seeds or 1, out or Path("runs"), device, wandb, cluster, json)
    folder = out or runs.default_folder(chosen)
    with open_bar(BarColumn(bar_width=15), "{task.percentage:3.0f}%", "{task.description}") as bar:
        task = bar.add_task("Starting", total=chosen.steps)
        countdown = _Countdown(chosen.steps)
        next_line_s = 0.0

        def show(done: int, status: str) -> None:
            nonlocal next_line_s
            if time_left := countdown.time_left(done):
                status = f"{status}, {time_left} left"
            bar.update(task, completed=done, description=status)
            if bar.disable and time.monotonic() >= next_line_s:
                next_line_s = time.monotonic() + LINE_EVERY_S
                print(f"{done:,} of {chosen.steps:,} steps: {status}", file=sys.stderr, flush=True)

        try:
            result = runs.train(chosen, folder, device, wandb, show)
        except KeyboardInterrupt:
            print(f"Stopped. The same command resumes from the last checkpoint in {folder}.", file=sys.stderr)
            return 1
    print(json_module.dumps(result) if json else f"Policy: {result['policy']}\n{_describe_trial(result['trial'])}")
    return 0


def _warn_of_missing_limits(robot_name: str) -> None:
    """Say before a long run that a robot file's actuators have no limits, which the policy would learn to rely on."""
    from rtcontrol.robot.file import load_robot
    from rtcontrol_tools.report.checks.finding import listed
    from rtcontrol_tools.text import plain

    if Path(robot_name).suffix.lower() != ".toml":
        return
    driven = {name: joint for name, joint in load_robot(robot_name).joints.items() if joint.drive != "passive"}
    for key in ("max_torque_nm", "max_speed_rad_s"):
        if names := [name for name, joint in driven.items() if getattr(joint, key) == "none"]:
            warning = (
                f'warning: {key} is "none" at {listed(names)}, so the policy may learn to ask more than the real '
                "actuators can give. Put their limit in the robot file before you train for the real robot."
            )
            print(plain(warning), file=sys.stderr)


def _train_seeds(
    recipe: "BaseRecipe", count: int, parent: Path, device: str, wandb: bool, cluster: str | None, json: bool
) -> int:
    from rtcontrol_tools.progress import progress_bar
    from rtcontrol_tools.train.seeds import train_seeds

    print(f"Training {count} seeds in {parent}.", file=sys.stderr)
    try:
        with progress_bar("Seeds finished") as progress:
            progress(0)
            results = train_seeds(recipe, count, parent, device, wandb, cluster, progress)
    except KeyboardInterrupt:
        print(f"Stopped. The same command goes on from what is saved in {parent}.", file=sys.stderr)
        return 1
    lines = [f"Policy: {result['policy']}\n{_describe_trial(result['trial'])}" for result in results]
    print(json_module.dumps({"runs": results}) if json else "\n".join(lines))
    return 0


class _Countdown:
    """Estimates the time left from the rate of steps since the first report.

    Steps from before a run was resumed, and the time taken to start up, therefore do not distort the estimate.
    """

    def __init__(self, total_steps: int) -> None:
        self._total_steps = total_steps
        self._first_report: tuple[int, float] | None = None  # The steps done by then, and the time.

    def time_left(self, steps: int) -> str | None:
        """Return text such as "40 s" or "12 min", given the `steps` done by now. The first call returns None."""
        if self._first_report is None or steps <= self._first_report[0]:
            self._first_report = (steps, time.monotonic())
            return None
        first_steps, first_s = self._first_report
        seconds_per_step = (time.monotonic() - first_s) / (steps - first_steps)
        seconds = max(0, self._total_steps - steps) * seconds_per_step
        if seconds < 120:
            return f"{seconds:.0f} s"
        if seconds < 2 * 3600:
            return f"{seconds / 60:.0f} min"
        return f"{seconds / 3600:.1f} h"


def _describe_trial(trial: dict[str, Any]) -> str:
    """Describe the trial run of the finished policy in a sentence."""
    if trial["fell"]:
        ending = "fell"
    elif trial["fault"]:
        ending = "was stopped"
    else:
        ending = "stayed up"
    words = f"In a trial it {ending}, and went {trial['forward_m']:.3f} m forward in {trial['seconds']:.1f} s."
    return f"{words} Fault: {trial['fault']}" if trial["fault"] else words
