"""Writing the tuning with which a run ended into a new policy file."""

from pathlib import Path

import numpy as np
import onnx
from msgspec.structs import replace

from rtcontrol.errors import InputError
from rtcontrol.files import refuse_to_overwrite, write_bytes
from rtcontrol.log.reader import Log
from rtcontrol.policy.contract import Contract, Term
from rtcontrol.policy.file import Policy, parse_policy
from rtcontrol.policy.goals import joint_goals
from rtcontrol.policy.tuning import APPLIED, NEUTRAL, Tuning, describe, trim_offsets
from rtcontrol.policy.values import numbers
from rtcontrol.robot.schema import Robot
from rtcontrol_tools.export.package import package


def export_tuned(log_path: Path, output: Path, force: bool = False) -> tuple[Policy, Tuning]:
    """Write the policy that was active at the end of a log, with the log's final tuning built in. Returns both."""
    if not force:
        refuse_to_overwrite(output, "Choose another name, or add --force.")
    log = Log(log_path)
    last = None
    for batch in log.batches():
        last = batch[-1]
    was_tunable = last is not None and APPLIED in (log.header.record.names or ())
    tuning = Tuning(*last[APPLIED].tolist()) if last is not None and was_tunable else NEUTRAL
    if last is None or tuning == NEUTRAL:
        raise InputError(f"{log_path}: this run ended with no tuning, so its policy file is already the one to use.")
    loaded = log.header.controllers[last["tick"]["controller"]]
    if not loaded.policy:
        raise InputError(
            f"{log_path}: the gait {loaded.name} was running at the end, and it has no policy file. Its tuning was "
            f"{describe(tuning)}: multiply kp and kd in the robot file by those factors."
        )
    original = parse_policy(loaded.policy, f"the policy in {log_path}")
    contract = tuned_contract(log.header.robot, original.contract, tuning)
    policy = package(onnx.load_model_from_string(original.content), contract, str(output), original.clip_table)
    write_bytes(output, policy.content)
    return policy, tuning


def tuned_contract(robot: Robot, contract: Contract, tuning: Tuning) -> Contract:
    """Return a contract that, with no tuning, acts as this one does under `tuning`."""
    goals = joint_goals(robot, contract)[robot.indexes(contract.joints, "the policy's joints")]
    scales = numbers(contract.action.scale, contract.joints, "action.scale") * tuning.action_scale
    low_pass = contract.action.low_pass * (1 - tuning.action_filter)
    clock = contract.clock
    if clock:
        rates_hz = (clock.frequency_hz * tuning.clock_rate, clock.hz_per_speed * tuning.clock_rate)
        clock = replace(clock, frequency_hz=rates_hz[0], hz_per_speed=rates_hz[1])
    groups = [
        replace(group, terms=[_trimmed(contract, term, tuning) for term in group.terms])
        for group in contract.observation
    ]
    return replace(
        contract,
        kp=contract.kp if tuning.stiffness == 1 else (goals["kp"] * tuning.stiffness).tolist(),
        kd=contract.kd if tuning.damping == 1 else (goals["kd"] * tuning.damping).tolist(),
        action=replace(contract.action, scale=scales.tolist(), low_pass=low_pass),
        clock=clock,
        observation=groups,
        origin={**contract.origin, "tuning": describe(tuning)},
    )


def _trimmed(contract: Contract, term: Term, tuning: Tuning) -> Term:
    trim = trim_offsets(term, tuning)
    if trim is None or not np.any(trim):
        return term
    return replace(term, offset=(numbers(term.offset, contract.names(term), term.source) + trim).tolist())
