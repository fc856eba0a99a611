"""Finding and reading recipes, and loading the training algorithm that a recipe names."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol, TypeVar, cast

import msgspec

from rtcontrol.errors import InputError, require_distinct, require_extra, unknown
from rtcontrol.files import Section, check_format, convert, read_toml
from rtcontrol.policy.file import Policy
from rtcontrol.robot.file import find

FORMAT = 1
BUNDLED = Path(__file__).parent / "recipes"
MAX_BASES = 16  # The most base recipes that one recipe may inherit from, counting the bases of its bases.
# The module that implements each algorithm. Each one follows the protocol `Algorithm`.
ALGORITHMS = {
    "ppo": "rtcontrol_tools.train.ppo",
    "ars": "rtcontrol_tools.train.ars",
    "ddpg": "rtcontrol_tools.train.ddpg",
}

# A callback that receives the number of steps done so far, and a short description of how training is going.
Progress = Callable[[int, str], None]
Table = TypeVar("Table", bound=Section)


class BaseRecipe(Section, frozen=True, kw_only=True, omit_defaults=False):
    """The keys that the recipes of all algorithms have."""

    format: Literal[1] = 1
    name: str  # By default, the name of the recipe's file.
    algorithm: str = "ppo"
    robot: str  # A bundled robot's name, or a robot file or MJCF model relative to the recipe.
    steps: Annotated[int, msgspec.Meta(ge=1, le=10**12)]  # Policy steps, summed over the robots.
    seed: Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)] = 0


class Algorithm(Protocol):
    """What a module must provide to be a training algorithm."""

    Recipe: type[BaseRecipe]

    def check(self, recipe: Any) -> None:
        """Raise InputError if the recipe does not fit its robot. This is called before anything is written."""

    def learn(self, recipe: Any, folder: Path, device: str, progress: Progress) -> dict[str, Any]:
        """Train, resuming from the checkpoint in `folder` if there is one. Return the figures for the run's result."""

    def export(self, recipe: Any, folder: Path) -> Policy:
        """Return the policy that is in the checkpoint in `folder`."""


def optional_table(value: Table | bool, kind: type[Table]) -> Table | None:
    """Resolve a key that holds a table or a boolean: true gives `kind` with its defaults, and false gives None."""
    if value is True:
        return kind()
    return value or None


def load_algorithm(name: str, where: str = "the recipe") -> Algorithm:
    """Import and return the algorithm called `name`. Raise InputError if it is unknown or its libraries are missing."""
    if name.lower() not in ALGORITHMS:
        raise unknown(where, "algorithm", name, ALGORITHMS)
    for module in ("mujoco", "onnx", "stable_baselines3", "optuna", "tensorboard", "scipy"):
        require_extra("train", module)
    return cast(Algorithm, import_module(ALGORITHMS[name.lower()]))


def load_recipe(name_or_path: str | Path, **overrides: Any) -> BaseRecipe:
    """Read a recipe file, or a bundled recipe by name. Each of the `overrides` that is not None is merged into it."""
    path = find(name_or_path, "recipe", BUNDLED, ".toml")
    set_overrides = {key: value for key, value in overrides.items() if value is not None}
    if Path(set_overrides.get("robot", "")).suffix:
        set_overrides["robot"] = str(Path(set_overrides["robot"]).resolve())
    data = _merge({"name": path.stem, **_read_with_bases(path, (), [])}, set_overrides)
    if "joints" in data:
        raise InputError(f"{path}: expected a recipe, found a robot file. Give it to `rtcontrol train walk --robot`.")
    if "robot" not in data:
        raise InputError(f"The recipe {path.stem} names no robot. Add --robot, with an MJCF model or a robot file.")
    if convert(data.pop("fit", False), bool, f"{path}, fit"):
        load_algorithm("ppo")  # If the `train` extra is missing, this says so before the imports below fail.
        from rtcontrol.runtime.loading import robot_or_model
        from rtcontrol_tools.train.fit import fit_to_robot

        robot = robot_or_model(convert(data["robot"], str, f"{path}, robot"))
        data = _merge(fit_to_robot(robot), data)
    recipe = parse_recipe(data, str(path))
    if not recipe.name or "/" in recipe.name or not recipe.name.isprintable():
        raise InputError(f"{path}, name: found {recipe.name!r:.80}. Expected a name for the run's folder, with no /.")
    suffix = f"-{Path(set_overrides['robot']).stem}" if "robot" in set_overrides else ""
    return msgspec.structs.replace(recipe, name=recipe.name + suffix)


def parse_recipe(data: dict[str, Any], where: str) -> BaseRecipe:
    """Validate a recipe's tables against the algorithm that they name. Error messages begin with `where`."""
    check_format(data, FORMAT, where)
    name = convert(data.get("algorithm", "ppo"), str, f"{where}, algorithm")
    return convert(data, load_algorithm(name, where).Recipe, where)


def _read_with_bases(path: Path, ancestors: tuple[Path, ...], files_read: list[Path]) -> dict[str, Any]:
    """Return a recipe's tables, merged over those of each recipe in its `base`.

    `ancestors` are the recipes whose `base` led to this one, and are used to detect a cycle. Each file that is opened
    is added to `files_read`.
    """
    if path.resolve() in ancestors:
        raise InputError(f"{path}: the recipes that `base` names lead back to this one. Remove one of them.")
    if len(files_read) > MAX_BASES:
        raise InputError(
            f"{files_read[0]}: over the limit of {MAX_BASES} bases, counting the bases of its bases. Merge some of "
            "those recipes."
        )
    files_read.append(path)
    as_written = read_toml(path)
    if not as_written:
        raise InputError(f'{path} is empty. Start it with a line such as base = "khr3hv-steer".')
    require_distinct(str(path), map(str.lower, as_written))
    data = {key.lower(): value for key, value in as_written.items()}
    check_format(data, FORMAT, str(path))
    if isinstance(data.get("robot"), str) and Path(data["robot"]).suffix:
        data["robot"] = str((path.parent / data["robot"]).resolve())
    bases = data.pop("base", [])
    merged: dict[str, Any] = {}
    for base in convert([bases] if isinstance(bases, str) else bases, list[str], f"{path}, base"):
        base_path = _find_base(base, path.parent)
        merged = _merge(merged, _read_with_bases(base_path, (*ancestors, path.resolve()), files_read))
    merged.pop("name", None)  # The name is not inherited, or a recipe and its base would share a run's folder.
    return _merge(merged, data)


def _find_base(base: str, folder: Path) -> Path:
    """Return the file that a `base` entry names: a file relative to `folder`, a preset, or a bundled recipe."""
    if Path(base).suffix:
        return find(folder / base, "recipe", BUNDLED, ".toml")
    preset = BUNDLED / "presets" / f"{base.lower()}.toml"
    return preset if preset.is_file() else find(base, "recipe", BUNDLED, ".toml")


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Return `base` updated with `changes`. Tables are merged recursively, and keys match in any letter case."""
    spelling = {key.lower(): key for key in base}
    merged = dict(base)
    for key, value in changes.items():
        base_key = spelling.get(key.lower(), key)
        if base_key not in changes:  # If `changes` has both spellings, keep both, so that `convert` reports them.
            key = base_key
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            value = _merge(base[key], value)
        merged[key] = value
    return merged
