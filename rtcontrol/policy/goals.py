"""Fits a contract to a robot: its rate, and each joint's control mode, default angle and gains."""

import numpy as np

from rtcontrol.errors import InputError, unknown
from rtcontrol.files import Positive, convert
from rtcontrol.policy.contract import Contract, GaitChoice
from rtcontrol.policy.values import numbers
from rtcontrol.records import Record
from rtcontrol.robot.schema import Robot
from rtcontrol.state import Table

JOINT_MODES = ("position", "velocity", "torque")
POSITION, VELOCITY, TORQUE = range(len(JOINT_MODES))
# A pose may lie this far past a limit, in radians. Limits are rounded, and a straight knee often stands on its limit.
POSE_MARGIN_RAD = 0.02


class Goal(Record):
    """What a joint's target means, and the gains with which the joint follows it."""

    mode: int  # POSITION, VELOCITY or TORQUE.
    default: float  # The joint's angle in the default pose, in radians.
    kp: float  # N m/rad
    kd: float  # N m s/rad
    aims_past_limits: int  # 1 if targets may lie past a joint limit to produce torque. See `Action.past_limits`.


GOAL = Goal.dtype


def gait_contract(robot: Robot, name: str | None = None) -> Contract:
    """Return the contract of a controller with no policy: one of the robot's gaits, or else standing still."""
    name = name or robot.gait
    if name is None:
        return Contract(rate_hz=robot.rate_hz)
    if name not in robot.gaits:
        raise unknown(robot.source, "gait", name, robot.gaits)
    parameters = dict(robot.gaits[name])
    where = f"{robot.source}, gaits.{name}"
    kind = convert(parameters.pop("kind", name), str, f"{where}.kind")
    rate_hz: float = convert(parameters.pop("rate_hz", robot.rate_hz), Positive, f"{where}.rate_hz")
    return Contract(rate_hz=rate_hz, gait=GaitChoice(kind, parameters))


def ticks_per_step(robot: Robot, contract: Contract) -> int:
    """Return how many ticks of the robot's loop make one step of the controller. It must be a whole number."""
    ratio = robot.rate_hz / contract.rate_hz
    if round(ratio) < 1 or abs(ratio - round(ratio)) > 1e-4 * ratio:
        # If the policy is for another robot, say that first: changing the rate would not help.
        robot.indexes(contract.joints, "the policy's joints")
        raise InputError(
            f"The controller runs at {contract.rate_hz:g} Hz, so the loop's rate must be a whole multiple of that, "
            f"but the loop of {robot.name} runs at {robot.rate_hz:g} Hz. "
            f"Set rate_hz = {np.ceil(ratio) * contract.rate_hz:g} in the robot file."
        )
    return round(ratio)


def joint_goals(robot: Robot, contract: Contract) -> Table:
    """Return a `Goal` for each of the robot's joints: the policy's values where it has them, else the robot file's."""
    goals = np.array([(POSITION, joint.stand_rad, joint.kp, joint.kd, 0) for joint in robot.joints.values()], GOAL)
    driven = robot.indexes(contract.joints, "the policy's joints")
    goals["aims_past_limits"][driven] = contract.action.past_limits or contract.clip is not None
    goals["mode"][driven] = [JOINT_MODES.index(mode) for mode in contract.modes]
    for key in ("default", "kp", "kd"):
        if (policy_values := getattr(contract, key)) is not None:
            goals[key][driven] = numbers(policy_values, contract.joints, key)
    held_indexes = robot.indexes(list(contract.held), "the policy's held joints")
    for index, held in zip(held_indexes, contract.held.values(), strict=True):
        goals["default"][index] = held.position
        if held.kp is not None:
            goals["kp"][index] = held.kp
        if held.kd is not None:
            goals["kd"][index] = held.kd
    goals["kp"][goals["mode"] != POSITION] = 0
    if contract.kd is None:
        goals["kd"][goals["mode"] == TORQUE] = 0

    for name, index, mode in zip(contract.joints, driven, contract.modes, strict=True):
        actuator_type = robot.joints[name].drive
        if actuator_type == "passive" or (actuator_type == "position" and mode != "position"):
            raise InputError(
                f"The policy drives {name} by {mode}, but that joint has drive = {actuator_type!r} in the robot file. "
                "Is the policy for another robot?"
            )
        gain = {"position": "kp", "velocity": "kd"}.get(mode)
        if gain and goals[gain][index] == 0:
            raise InputError(f"{name} has no {gain}, in the policy or the robot. Give the gain that training used.")
    return goals


def require_pose_within_limits(robot: Robot, contract: Contract) -> None:
    """Refuse a policy whose default pose, or the angle of a held joint, lies outside the robot's joint limits.

    Such a pose comes from a wrong sign, unit or joint order, and the robot would fall. This is checked before a run
    and at export. A replay does not check it, so that the log of such a fall can still be replayed.
    """
    goals = joint_goals(robot, contract)
    problems = []
    for (name, joint), goal in zip(robot.joints.items(), goals, strict=True):
        low, high = joint.range_rad
        if goal["mode"] == POSITION and not low - POSE_MARGIN_RAD <= goal["default"] <= high + POSE_MARGIN_RAD:
            key = "held position" if name in contract.held else "default"
            problems.append(f"the {key} of {name} is {goal['default']:g} rad, and its limits are {low:g} to {high:g}")
    if problems:
        raise InputError(
            f"The policy's pose lies outside the joint limits of {robot.name}: {'; '.join(problems)}. Compare the "
            "signs, units and joint order of the policy's spec with training, and export it again. If the pose is "
            "right, correct limits_rad in the robot file."
        )
