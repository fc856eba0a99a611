"""Training one recipe with several seeds, on every core or on a cluster."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from rtcontrol.errors import InputError
from rtcontrol.files import write_bytes
from rtcontrol.runtime.loading import robot_or_model
from rtcontrol_tools.jobs import RobotFiles, run_jobs
from rtcontrol_tools.train import runs
from rtcontrol_tools.train.recipe import BaseRecipe, load_algorithm

SEED_LIMIT = 1 << 32


@dataclass(frozen=True)
class LocalRun:
    """One seed's run on this computer, in its own folder. It can be interrupted and resumed."""

    recipe: BaseRecipe
    folder: Path
    device: str
    wandb: bool

    def __call__(self) -> None:
        """Train on one thread, so that the result does not depend on how many cores there are."""
        import torch

        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            runs.train(self.recipe, self.folder, self.device, self.wandb)
        finally:
            torch.set_num_threads(threads)


@dataclass(frozen=True)
class RemoteRun:
    """One seed's run on a machine that may share no files with this one."""

    run: LocalRun
    files: RobotFiles

    def __call__(self) -> dict[str, bytes]:
        """Train in a temporary folder, and return its files by their relative paths."""
        with self.files.unpacked() as (source, _), tempfile.TemporaryDirectory(prefix="rtcontrol-") as temporary:
            recipe = self.run.recipe
            folder = Path(temporary, self.run.folder.name)
            moved = replace(recipe, robot=source) if Path(recipe.robot).suffix else recipe
            LocalRun(moved, folder, self.run.device, self.run.wandb)()
            return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def train_seeds(
    recipe: BaseRecipe,
    count: int,
    parent: Path,
    device: str = "cpu",
    wandb: bool = False,
    cluster: str | None = None,
    progress: Callable[[float], None] = lambda share: None,
) -> list[dict[str, Any]]:
    """Train `count` consecutive seeds, starting at the recipe's, in folders under `parent`. Return their results.

    A seed that has finished is not trained again.
    """
    if recipe.seed + count > SEED_LIMIT:
        raise InputError(
            f"--seeds {count} from the seed {recipe.seed} would pass {SEED_LIMIT - 1}, the largest seed. Lower --seed."
        )
    load_algorithm(recipe.algorithm).check(recipe)
    recipes = [replace(recipe, seed=recipe.seed + index) for index in range(count)]
    every_run = [LocalRun(each, parent / runs.default_folder(each).name, device, wandb) for each in recipes]
    for run in every_run:
        runs.require_own_folder(run.recipe, run.folder, may_be_finished=True)
    waiting = [run for run in every_run if not (run.folder / runs.RESULT).exists()]
    if cluster is None:
        run_jobs(waiting, None, progress)
    elif waiting:
        if started := [run.folder for run in waiting if (run.folder / runs.RECIPE).exists()]:
            raise InputError(f"{started[0]} holds an unfinished run. Finish it without --cluster, or remove it.")
        files = RobotFiles.of(robot_or_model(recipe.robot))
        jobs = [RemoteRun(run, files) for run in waiting]
        run_jobs(jobs, cluster, progress, on_result=lambda index, contents: _save(waiting[index], contents))
    results = [runs.read_json(run.folder / runs.RESULT, dict[str, Any]) for run in every_run]
    return [{"seed": run.recipe.seed, **result} for run, result in zip(every_run, results, strict=True)]


def _save(run: LocalRun, contents: dict[str, bytes]) -> None:
    """Write a remote run's folder as if it had been trained here. The result file, written last, marks it finished."""
    result = json.loads(contents.pop(runs.RESULT)) | {
        "folder": str(run.folder),
        "policy": str(run.folder / runs.POLICY),
    }
    contents[runs.RECIPE] = msgspec.json.format(msgspec.json.encode(run.recipe))
    contents[runs.RESULT] = json.dumps(result, indent=2).encode()
    for name, content in contents.items():
        write_bytes(run.folder / name, content)
