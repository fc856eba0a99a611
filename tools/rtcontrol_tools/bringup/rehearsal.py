"""What `doctor` tries in simulation before it opens a bus: a walk under the policy, a halt, and a park."""

import math
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from rtcontrol.errors import InputError, RunError
from rtcontrol.policy.contract import Contract, Statistics
from rtcontrol.policy.goals import POSITION, joint_goals
from rtcontrol.robot.schema import Robot
from rtcontrol.runtime.session import Session
from rtcontrol.settings import Settings
from rtcontrol.state import Floats32, Mode
from rtcontrol_tools.report.checks.finding import Finding

WALK_S = 4.0
HARD_LANDING_M_S = 0.3


class Rehearsal(NamedTuple):
    """The outcome of the simulated walk."""

    findings: list[Finding]
    summary: str | None = None  # What happened, in a sentence. None if no simulation could run.
    statistics: Statistics | None = None  # The statistics of the policy's observations, if the robot stayed up.


class _Walk(NamedTuple):
    failure: str | None  # Why the run ended badly, if it did.
    forward_m: float
    observations: Floats32  # One row for each tick that the policy ran.


def rehearse_walk(robot_file: str, policy: str | None) -> Rehearsal:
    """Walk forward as `rtcontrol run --fast --randomize` would. If that fails, try again with no randomisation."""
    settings = Settings(robot_file, policy=policy, fast=True, seconds=WALK_S, randomize=True)
    try:
        walk = _walk(settings)
        randomized_failure = walk.failure
        if randomized_failure:
            walk = _walk(replace(settings, randomize=False))
    except InputError as error:
        return Rehearsal([Finding("not_simulated", "note", "The policy was not tried in simulation.", str(error))])
    if walk.failure:
        text = f"The policy fails in simulation, with this robot file and its model: {walk.failure}"
        fix = "Compare the policy's spec with training by `rtcontrol export --check`, and the model with the robot."
        return Rehearsal([Finding("fails_in_simulation", "problem", text, fix)], "The policy failed.")
    findings = []
    if randomized_failure:
        text = f"The policy walks in a clean simulation, but fails under --randomize: {randomized_failure}"
        findings.append(Finding("fragile_policy", "warning", text, "Train it with more randomisation."))
    summary = f"The policy stayed up for {WALK_S:g} s, and went {walk.forward_m:.2f} m forward."
    return Rehearsal(findings, summary, _statistics(walk.observations))


def check_stopping(robot: Robot, contract: Contract) -> list[Finding]:
    """Try the fixed pose that a halt would hold, and the motion from there to the rest pose."""
    from rtcontrol.sim.model import build_model, free_joint
    from rtcontrol_tools.bringup import trials

    goals = joint_goals(robot, contract)
    if not robot.can_stand_in(goals["default"]):
        return []
    # Outside `running`, the loop holds the policy's default pose with the robot file's gains.
    halted = trials.with_standing_pose(robot, np.where(goals["mode"] == POSITION, goals["default"], 0))
    try:
        built = build_model(halted, Contract(rate_hz=robot.rate_hz))
    except InputError as error:
        return [Finding("not_simulated", "note", "Standing and parking were not tried in simulation.", str(error))]
    if free_joint(built.model, built.base) is None:
        return []
    if not trials.stays_up(halted):
        text = "A halt would hold a fixed pose, but in simulation the robot topples or sags in it when pushed."
        fix = "Set stands = false, so that it balances under its policy instead. Or correct stand_rad and kp."
        return [Finding("cannot_stand", "problem", text, fix)]
    if not robot.has_rest_pose:
        return []
    landing = trials.worst_landing(halted, trials.rest_pose(halted))
    if landing.tilt_rad > trials.MAX_TILT_RAD:
        text = f"In simulation the robot tilts by {math.degrees(landing.tilt_rad):.0f} degrees as it parks."
    elif landing.drop_m_s > HARD_LANDING_M_S:
        text = f"In simulation the robot drops at {landing.drop_m_s:.2f} m/s when it goes limp in its rest pose."
    elif landing.lowering_m_s > HARD_LANDING_M_S:
        text = f"In simulation, parking lowers the robot at {landing.lowering_m_s:.2f} m/s."
        return [Finding("hard_landing", "warning", text, "Raise lower_s.")]
    else:
        return []
    fix = "Choose a lower or steadier rest_rad. Or remove every rest_rad, so that parking waits until you support it."
    return [Finding("hard_landing", "warning", text, fix)]


def _walk(settings: Settings) -> _Walk:
    kept: list[bytes] = []
    try:
        with Session(settings, lambda record: kept.append(bytes(record))) as session:
            outcome = session.run()
    except RunError as error:
        return _Walk(str(error), 0.0, np.zeros((0, 0), np.float32))
    records = np.frombuffer(b"".join(kept), session.signals.record_dtype())
    fall = session.simulation.measures.fall() if session.simulation else None
    failure = str(outcome.fault) if outcome.fault else None
    if fall and not failure:
        failure = f"the robot fell: {fall}."
    observations = records["observation"][records["tick"]["mode"] == Mode.RUNNING]
    return _Walk(failure, outcome.measures.get("forward_m", 0.0), observations)


def _statistics(observations: Floats32) -> Statistics:
    """Return the observations' mean and spread. The spread is widened to cover the first observation, taken at rest.

    `doctor` compares these with a robot that keeps still, which may be far from the average of a walk.
    """
    mean = observations.mean(axis=0, dtype=float)
    spread = np.hypot(observations.std(axis=0, dtype=float), observations[0] - mean)
    return Statistics(mean.tolist(), spread.tolist())
