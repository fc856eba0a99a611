"""Adapting a policy: rounds of simulating and fitting, and then a comparison with the original on fresh seeds."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from rtcontrol.conditions import Conditions
from rtcontrol.controller import Choice
from rtcontrol.errors import InputError
from rtcontrol.policy.contract import AdaptedTo, Contract, Statistics
from rtcontrol.policy.file import Policy
from rtcontrol.robot.actuators import Actuator
from rtcontrol.robot.schema import Robot
from rtcontrol.sim.conditions import with_actuator_conditions
from rtcontrol_tools.adapt.collect import DELAY_SPREAD, SECONDS, collect
from rtcontrol_tools.adapt.predictor import Predictor
from rtcontrol_tools.adapt.shortfall import with_restored_gains
from rtcontrol_tools.adapt.wrapper import Layout, Shares, Weights, with_clip_lead, wrap
from rtcontrol_tools.export.package import package
from rtcontrol_tools.jobs import usable_cores
from rtcontrol_tools.margins.fleet import Result, Trial, seconds_for
from rtcontrol_tools.margins.subject import ideal

ROUNDS = 6
ROBOTS = 64  # The number of simulated robots in each round.
FIT_STEPS = 1200  # The number of optimizer steps in each round.
# Candidate factors for the predicted change and for the target offset. The best are chosen after the last round.
CHANGE_SHARES = (1.0, 0.85, 0.7)
OFFSET_SHARES = (1.0, 0.5, 0.0)
COMPARISON = Trial(runs=20, seconds=10.0)
# The "milder" robot has half the delay and full strength. On it, the adapted policy may fall in this many more runs
# than the original policy does on the ideal robot.
SPARE_FALLS = 1
MIN_IMPROVEMENT = 0.1  # If equally many runs stay up, the adapted policy must lower `badness` by this much.
MILDER_WEIGHT = 0.25  # In choosing the factors, the weight of the milder robot's `badness`. This robot's weight is 1.
SPEED_WEIGHT = 3.0  # In `badness`, losing 15% of the speed weighs about as much as shaking 1.5 times as hard.


class Comparison(msgspec.Struct, frozen=True):
    """The original and the adapted policy, on seeds that were used neither to train nor to choose the factors."""

    ideal: Result  # The original, with ideal actuators.
    original: Result  # The original, on this robot.
    adapted: Result  # The adapted policy, on this robot.
    adapted_milder: Result  # The adapted policy, with half the delay and full strength.

    @property
    def objection(self) -> str | None:
        """Why the adapted policy is not to be used, or None if it is better than the original."""
        if self.adapted.up < self.original.up or not self.adapted.up:
            return "it does not stay up more often than the original"
        improvement = badness(self.original, self.ideal) - badness(self.adapted, self.ideal)
        if self.adapted.up == self.original.up and improvement < MIN_IMPROVEMENT:
            return "it neither shakes less than the original nor comes nearer to the ideal robot's speed"
        if self.adapted_milder.up < self.ideal.up - SPARE_FALLS:
            return "it falls if the actuators turn out to have half the delay and full strength"
        return None


def badness(result: Result, ideal_result: Result) -> float:
    """Return the weighted sum of a trial's extra shake, speed error and clip error, relative to the ideal trial."""
    if result.shake_rad_s is None:
        return np.inf
    total = max(result.shake_rad_s / max(ideal_result.shake_rad_s or 0, 0.01) - 1, 0)
    if ideal_result.speed_m_s is not None:
        error_m_s = abs((result.speed_m_s or 0) - ideal_result.speed_m_s)
        total += SPEED_WEIGHT * error_m_s / max(abs(ideal_result.speed_m_s), 0.1)
    if result.clip_error_rad and ideal_result.clip_error_rad:
        total += max(result.clip_error_rad / ideal_result.clip_error_rad - 1, 0)
    return total


def adapt_policy(
    robot: Robot,
    choice: Choice,
    delay_s: float | None = None,
    seed: int = 0,
    rounds: int = ROUNDS,
    progress: Callable[[float], None] = lambda share: None,
) -> tuple[Policy, Comparison]:
    """Return the adapted policy, and how it compares. `delay_s` replaces the delay of the robot's actuator file."""
    policy = _require_adaptable(robot, choice, delay_s)
    file = robot.actuators
    robot = with_actuator_conditions(robot, Conditions(delay_s=delay_s))
    assert robot.actuators
    target = AdaptedTo(robot.name, round(robot.actuators.delay_s, 6))
    if file:
        target = msgspec.structs.replace(target, actuators=file.fingerprint, actuator_file=Path(file.source).name)
    threads = usable_cores()
    seeds = iter(np.random.SeedSequence(seed).generate_state(rounds + 2).tolist())
    longest_s = max(each.ranges.get("delay_s", (0, each.delay_s))[1] for each in robot.actuators.joints.values())
    inner = with_clip_lead(with_restored_gains(robot, choice.contract), target.delay_s)
    layout = Layout(robot, inner, longest_s * (1 + DELAY_SPREAD))
    robots = max(round(ROBOTS * SECONDS / seconds_for(inner, SECONDS)), ROBOTS // 4)  # Fewer for a long clip.

    def adapted(weights: Weights, shares: Shares) -> Choice:
        model, contract = wrap(policy, layout, weights, shares)
        statistics = _statistics(policy.contract, weights)
        # The file keeps the original's command range, and not the default range that a run uses if there is none.
        contract = msgspec.structs.replace(
            contract, command=policy.contract.command, statistics=statistics, adapted_to=target
        )
        packaged = package(model, contract, policy.name, policy.clip_table)
        return Choice(policy.name, msgspec.structs.replace(contract, command=choice.contract.command), packaged)

    weights = Weights.idle(layout)
    predictor = None
    for done in range(rounds):
        progress(done / (rounds + 1))
        examples = collect(robot, adapted(weights, Shares()), layout, robots, next(seeds), threads)
        predictor = predictor or Predictor(examples, seed)
        weights = predictor.fit(examples, FIT_STEPS)
    progress(rounds / (rounds + 1))

    choosing = replace(COMPARISON, seed=next(seeds))
    reference = choosing.run(ideal(robot), choice, threads)

    @functools.cache
    def rank(shares: Shares) -> tuple[int, float]:
        candidate = adapted(weights, shares)
        result = choosing.run(robot, candidate, threads)
        milder = choosing.run(_milder(robot), candidate, threads)
        return -result.up - milder.up, badness(result, reference) + MILDER_WEIGHT * badness(milder, reference)

    shares = min((Shares(change=share) for share in CHANGE_SHARES), key=rank)
    if examples.offsets.any():
        shares = min((shares._replace(offset=share) for share in OFFSET_SHARES), key=rank)
    best = adapted(weights, shares)
    fresh = replace(COMPARISON, seed=next(seeds))
    pairs = ((ideal(robot), choice), (robot, choice), (robot, best), (_milder(robot), best))
    assert best.policy
    return best.policy, Comparison(*(fresh.run(*pair, threads) for pair in pairs))


def _require_adaptable(robot: Robot, choice: Choice, delay_s: float | None) -> Policy:
    if choice.policy is None:
        raise InputError(f"{robot.name} has no policy to adapt. Name one with --policy.")
    if choice.contract.adapted_to:
        raise InputError(f"{choice.name} has been adapted already. Give --policy the original that it was made from.")
    if delay_s is None and not (robot.actuators and robot.actuators.joints):
        raise InputError(
            f"Nothing is known about the actuators of {robot.name}. "
            "Measure them with `rtcontrol identify`, or state their delay with --delay SECONDS."
        )
    if not choice.contract.joints:
        raise InputError(f"{choice.name} only tunes a gait, and drives no joint itself. Train it again instead.")
    return choice.policy


def _milder(robot: Robot) -> Robot:
    """Return the robot with half the delay and full strength: no lost gain or torque, and the model's friction."""
    assert robot.actuators
    joints = {
        name: Actuator(
            delay_s=actuator.delay_s / 2,
            gain=max(actuator.gain, 1.0),
            armature_kg_m2=actuator.armature_kg_m2,
            p_register=actuator.p_register,
        )
        for name, actuator in robot.actuators.joints.items()
    }
    return msgspec.structs.replace(robot, actuators=msgspec.structs.replace(robot.actuators, joints=joints))


def _statistics(original: Contract, weights: Weights) -> Statistics | None:
    """Return the original's statistics of its inputs, if it has any, followed by those of the predictor's inputs."""
    if original.statistics is None:
        return None
    std = 1 / np.where(weights.inverse_std > 0, weights.inverse_std, 1)
    return Statistics(original.statistics.mean + weights.mean.tolist(), original.statistics.std + std.tolist())
