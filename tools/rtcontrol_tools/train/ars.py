"""The algorithm `ars`: Augmented Random Search (V1-t) for a linear policy that adjusts the crawl's parameters."""

import time
import zlib
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import msgspec
import numpy as np
from stable_baselines3.common.logger import configure

from rtcontrol.errors import InputError, unknown
from rtcontrol.files import Positive, convert, write_bytes
from rtcontrol.gaits.crawl.gait import Parameters
from rtcontrol.gaits.crawl.state import SHAPE_LIMITS
from rtcontrol.policy.contract import Action, Contract, GaitOutput, Group, Term
from rtcontrol.policy.file import Policy
from rtcontrol.policy.goals import gait_contract
from rtcontrol.policy.network import INPUT
from rtcontrol.robot.file import load_robot
from rtcontrol.robot.schema import Robot
from rtcontrol.state import Floats, Floats32
from rtcontrol_tools.export.graph import Graph
from rtcontrol_tools.export.package import package
from rtcontrol_tools.train.curve import Curve
from rtcontrol_tools.train.recipe import Progress
from rtcontrol_tools.train.runs import read_json
from rtcontrol_tools.train.slopes import SlopeRecipe
from rtcontrol_tools.train.status import describe_status

CHECKPOINT = "checkpoint.json"
SMOOTH_S = 0.2  # The time constant of the low-pass filter on the policy's outputs.
Count = Annotated[int, msgspec.Meta(ge=1, le=4096)]


class Recipe(SlopeRecipe, frozen=True, kw_only=True):
    """A whole recipe for the algorithm `ars`."""

    gait: str = "crawl"
    # For each of the crawl's parameters, how far the policy may change it in either direction.
    ranges: Annotated[dict[str, Positive], msgspec.Meta(min_length=1)]
    directions: Count = 16  # How many random perturbations of the weights are tried in each update.
    kept: Count = 8  # How many of the best directions are used (the paper's b).
    step_size: Positive = 0.1  # The learning rate (the paper's alpha).
    noise: Positive = 0.15  # The size of a perturbation (the paper's nu).
    witnesses: Count = 4  # How many robots run the unperturbed policy, to measure the learning curve.

    def __post_init__(self) -> None:
        if self.kept > self.directions:
            raise ValueError(
                f"kept is {self.kept}, but directions is {self.directions}. Expected kept to be no larger than "
                "directions."
            )
        for name in self.ranges.keys() - SHAPE_LIMITS.keys():
            raise unknown("ranges", "parameter", name, SHAPE_LIMITS)


class Checkpoint(msgspec.Struct):
    """The state of a run. `weights` is the policy's matrix, of shape (outputs, inputs)."""

    weights: list[list[float]]
    returns: list[float] = []  # The unperturbed policy's mean return at each update.
    cpu_seconds: float = 0.0
    checksum: int | None = None  # The result of `crc32` when the file was written. Release 0.1.0 stored none.

    def crc32(self) -> int:
        """Return the CRC-32 of the other fields' numbers, as little-endian doubles."""
        numbers = np.concatenate([*self.weights, self.returns, [self.cpu_seconds]])
        return zlib.crc32(numbers.astype("<f8").tobytes())


def update(weights: Floats, directions: Floats, plus: Floats, minus: Floats, kept: int, step_size: float) -> Floats:
    """Return the weights after one step of ARS (the Laikago paper's Eq. 18).

    `plus` and `minus` are the returns with each of the `directions` added to the weights and subtracted from them. Over
    the `kept` directions with the highest return on either side, whose returns have the standard deviation sigma:

        weights + step_size / (kept x sigma) x sum((plus - minus) x direction)
    """
    best = np.argsort(-np.maximum(plus, minus), kind="stable")[:kept]
    deviation = np.std([plus[best], minus[best]])
    if not deviation > 0:
        return weights
    return np.asarray(
        weights + step_size / (kept * deviation) * np.tensordot((plus - minus)[best], directions[best], 1)
    )


def contract_of(recipe: Recipe, robot: Robot) -> Contract:
    """Return the contract of the linear policy.

    The policy observes the forward command, the slope and the trunk's attitude error. When the weights or all those
    inputs are zero, the robot walks with the crawl from its robot file, unchanged.
    """
    gait_only = gait_contract(robot, recipe.gait)
    if gait_only.gait is None or gait_only.gait.name != "crawl":
        raise InputError(
            f"gait: {recipe.gait} is not a crawl, and ARS can tune only a crawl. Name one of the robot's crawls."
        )
    parameters = convert(gait_only.gait.parameters, Parameters, f"{robot.source}, gaits.{recipe.gait}")
    top_m_s = parameters.stride_m / (2 * parameters.shift_s + 4 * parameters.swing_s)
    terms = [
        Term("command", scale=[1 / top_m_s, 0.0, 0.0], clip=(0.0, 1.0)),
        Term("gait", name="slope_rad", width=2, scale=2.5),
        Term("gait", name="attitude_error_rad", width=2, scale=5.0),
    ]
    scale = [recipe.ranges.get(key, 0.0) for key in SHAPE_LIMITS]
    offset = [getattr(parameters, k) for k in SHAPE_LIMITS]
    shape = GaitOutput("crawl_shape", len(SHAPE_LIMITS), scale, offset)
    return msgspec.structs.replace(
        gait_only,
        description=f"{recipe.name}: a linear map from the slope and the trunk's attitude to the crawl's parameters.",
        observation=[Group(terms)],
        action=Action(clip=1.0, low_pass=min(1.0, 1 / (SMOOTH_S * gait_only.rate_hz)), gait=[shape]),
    )


def check(recipe: Recipe) -> None:
    """Raise InputError if the recipe does not fit its robot."""
    robot = load_robot(recipe.robot)
    recipe.task(robot, contract_of(recipe, robot), 1, recipe.slopes_deg[0], 0)


def learn(recipe: Recipe, folder: Path, device: str, progress: Progress) -> dict[str, Any]:
    """Train, resuming from the checkpoint in `folder` if there is one. Return the figures for the run's result.

    Each update simulates one batch on the next slope in turn. The batch has two robots for each direction, one for each
    sign, and `recipe.witnesses` further robots with unchanged weights.
    """
    robot = load_robot(recipe.robot)
    contract = contract_of(recipe, robot)
    count = recipe.directions
    slopes = recipe.slopes_deg
    robots = 2 * count + recipe.witnesses
    steps_per_update = robots * round(recipe.seconds * contract.rate_hz)
    state = _load(folder, contract) if (folder / CHECKPOINT).exists() else Checkpoint(_zero_weights(contract).tolist())
    logger = configure(str(folder / "curves"), ["tensorboard"])
    updates = len(state.returns)
    while updates * steps_per_update < recipe.steps:
        started_s = time.process_time()
        weights = np.array(state.weights)
        directions = np.random.default_rng([recipe.seed, updates]).standard_normal((count, *weights.shape))
        no_change = np.zeros((recipe.witnesses, *weights.shape))
        candidates = weights + recipe.noise * np.concatenate([directions, -directions, no_change])
        task = recipe.task(robot, contract, robots, slopes[updates % len(slopes)], updates)
        returns, fell = task.play(partial(_linear, candidates.astype(np.float32)), recipe.seconds)
        plus, minus, unperturbed = np.split(returns, [count, 2 * count])
        state.weights = update(weights, directions, plus, minus, recipe.kept, recipe.step_size).tolist()
        state.returns.append(float(unperturbed.mean()))
        state.cpu_seconds += time.process_time() - started_s
        state.checksum = state.crc32()
        write_bytes(folder / CHECKPOINT, msgspec.json.encode(state))
        updates += 1
        recent = fmean(state.returns[-len(slopes) :])
        logger.record("rollout/ep_rew_mean", recent)
        logger.dump(updates * steps_per_update)
        unperturbed_fell = fell[2 * count :]
        distances_m = task.forward_m[2 * count :][~unperturbed_fell]
        speed_m_s = float(distances_m.mean()) / recipe.seconds if len(distances_m) else None
        score = f"update {updates}, return {recent:.0f}"
        progress(updates * steps_per_update, describe_status(speed_m_s, None, float(unperturbed_fell.mean()), score))
    logger.close()

    # The curve has one point for each pass through all the slopes.
    curve = Curve("ars")
    for end in range(min(len(slopes), updates), updates + 1, len(slopes)):
        curve.steps.append(end * steps_per_update)
        curve.returns.append(fmean(state.returns[:end][-len(slopes) :]))
    curve.save(folder)
    return {
        "steps": updates * steps_per_update,
        "cpu_seconds": round(state.cpu_seconds, 1),
        "return": curve.returns[-1],
        "updates": updates,
        "settled_after_updates": curve.settled_steps and curve.settled_steps // steps_per_update,
    }


def export(recipe: Recipe, folder: Path) -> Policy:
    """Return the policy that is in the checkpoint in `folder`."""
    contract = contract_of(recipe, load_robot(recipe.robot))
    weights = _load(folder, contract).weights
    graph = Graph(contract.inputs)
    action = graph.linear(INPUT, weights, np.zeros(len(weights)))
    return package(graph.finish(action, len(weights)), contract, str(folder))


def _linear(weights: Floats32, observations: Floats32) -> Floats32:
    """Apply each robot's own matrix (robots, outputs, inputs) to its observation (robots, inputs)."""
    return np.asarray((weights @ observations[:, :, None])[:, :, 0])


def _zero_weights(contract: Contract) -> Floats:
    return np.zeros((len(contract.action_names), contract.inputs))


def _load(folder: Path, contract: Contract) -> Checkpoint:
    state = read_json(folder / CHECKPOINT, Checkpoint)
    if state.checksum not in (None, state.crc32()):
        raise InputError(
            f"{folder / CHECKPOINT}: it is damaged, because its numbers do not match its checksum. "
            "Restore it from a copy, or remove it to start the run again."
        )
    if list(map(len, state.weights)) != list(map(len, _zero_weights(contract))):
        raise InputError(f"{folder / CHECKPOINT}: its weights do not fit the recipe. Remove it to start afresh.")
    return state
