"""Joints that share motors: converting angles, gains and limits from the joints to their motors.

    motor angles = matrix @ joint angles, and the same for speeds
    joint torques = matrix.T @ motor torques

Each motor is listed under one joint. That joint's sign, zero and gear relate the motor's angle to the actuator's
reading, just as they do for a joint with a motor of its own.
"""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np
from msgspec.structs import replace

from rtcontrol.errors import InputError
from rtcontrol.robot.coupling import Coupling
from rtcontrol.robot.schema import Joint, Robot
from rtcontrol.robot.sizes import MAX_ANGLE_RAD
from rtcontrol.state import Floats, Table

# A target beyond a motor's limit is moved back towards the standing pose. So the standing pose must lie at least this
# far inside the motor's limits.
STAND_CLEAR_RAD = 0.05
Limit = float | Literal["none"]


def motor_matrix(robot: Robot) -> Floats:
    """Return the matrix from joint angles to motor angles for all the joints, with shape (joints, joints)."""
    matrix = np.eye(len(robot.joints))
    for name, coupling in robot.couplings.items():
        indexes = robot.indexes(coupling.joints, name)
        matrix[np.ix_(indexes, indexes)] = coupling.matrix
    return matrix


def motor_side(robot: Robot) -> Robot:
    """Return a robot with no couplings, in which each coupled joint is replaced by its motor. Drivers get this one."""
    if not robot.couplings:
        return robot
    joints = dict(robot.joints)
    for name, coupling in robot.couplings.items():
        coupled_joints = [robot.joints[joint] for joint in coupling.joints]
        for motor, joint in enumerate(coupling.joints):
            try:
                joints[joint] = _motor_as_joint(coupling, coupled_joints, motor)
            except ValueError as error:
                raise InputError(f"{robot.source}, couplings.{name}, for the motor of {joint}: {error}") from None
    return replace(robot, joints=joints, couplings={})


def motor_goals(robot: Robot, goals: Table) -> Table:
    """Return a copy of these `policy.goals.Goal` records, with the motors' poses and gains in place of the joints'."""
    goals = goals.copy()
    goals["default"] = goals["default"] @ motor_matrix(robot).T
    for name, coupling in robot.couplings.items():
        indexes = robot.indexes(coupling.joints, name)
        actuator_type = robot.joints[coupling.joints[0]].drive
        for row in goals.reshape(-1, len(robot.joints)):
            for key in ("kp", "kd"):
                row[key][indexes] = _motor_gains(coupling, actuator_type, row[key][indexes])
    return goals


def limited_angles(robot: Robot, joints_rad: Floats) -> Iterator[tuple[str, float, tuple[float, float]]]:
    """Yield the name, the angle and the limits of each joint in this pose, and then those of each coupled motor."""
    angles = dict(zip(robot.joints, joints_rad.tolist(), strict=True))
    yield from ((name, angles[name], joint.range_rad) for name, joint in robot.joints.items())
    for coupling in robot.couplings.values():
        coupled_angles = [angles[name] for name in coupling.joints]
        for name, row, limits in zip(coupling.joints, coupling.matrix, coupling.ranges_rad, strict=True):
            yield f"the motor of {name}", float(np.dot(row, coupled_angles)), limits


def own_gain(inverse: Floats, gains: Floats, size: int, motor: int) -> float:
    """Return the gain that a motor applies to its own error. Kernels compile this function too.

    Joint gains K become the motor gain matrix G = inverse.T @ diag(K) @ inverse, where `inverse` is the inverse of the
    coupling's matrix, of `size` rows. A motor can apply only its diagonal term. The host adds the other terms, one
    tick late. The result is that diagonal term, raised if necessary so that the delayed terms cannot outweigh it.
    """
    diagonal = 0.0
    row_sum = 0.0
    for other in range(size):
        term = 0.0
        for joint in range(size):
            term += inverse[joint, motor] * gains[joint] * inverse[joint, other]
        row_sum += abs(term)
        if other == motor:
            diagonal = term
    return max(diagonal, row_sum / 2)


def _motor_gains(coupling: Coupling, actuator_type: str, joint_gains: Floats) -> list[float]:
    if actuator_type == "position":  # A position servo's gains in the robot file already describe the servo itself.
        return list(map(float, joint_gains))
    inverse = np.linalg.inv(coupling.matrix).astype(float)
    return [float(own_gain(inverse, joint_gains, len(inverse), motor)) for motor in range(len(inverse))]


def _motor_as_joint(coupling: Coupling, joints: list[Joint], motor: int) -> Joint:
    """Describe one motor of a coupling. Its limits follow from the joints' limits, unless its own are tighter."""
    row = coupling.matrix[motor]
    torque_shares = np.linalg.inv(coupling.matrix)[:, motor].tolist()
    stand_rad = float(np.dot(row, [joint.stand_rad for joint in joints]))
    rest_rad = float(np.dot(row, [joint.stand_rad if joint.rest_rad is None else joint.rest_rad for joint in joints]))

    def gain(key: str) -> float:
        return _motor_gains(coupling, joints[motor].drive, np.array([getattr(joint, key) for joint in joints]))[motor]

    own_speed = coupling.max_speed_rad_s[motor] if coupling.max_speed_rad_s else math.inf
    own_torque = coupling.max_torque_nm[motor] if coupling.max_torque_nm else math.inf
    return replace(
        joints[motor],
        limits_rad=_motor_angle_limits(coupling, joints, motor, stand_rad, rest_rad),
        max_speed_rad_s=_combined_limit(row, [joint.max_speed_rad_s for joint in joints], own_speed),
        max_torque_nm=_combined_limit(torque_shares, [joint.max_torque_nm for joint in joints], own_torque),
        kp=gain("kp"),
        kd=gain("kd"),
        stop_kd=gain("safe_stop_kd") or None,
        stand_rad=stand_rad,
        rest_rad=rest_rad,
        power_up_rad=float(np.dot(row, [joint.power_up_angle_rad for joint in joints])),
    )


def _motor_angle_limits(
    coupling: Coupling, joints: list[Joint], motor: int, stand_rad: float, rest_rad: float
) -> tuple[float, float] | Literal["none"]:
    low = 0.0
    high = 0.0
    for weight, joint in zip(coupling.matrix[motor], joints, strict=True):
        if weight:
            ends = [weight * end for end in joint.range_rad]
            low += min(ends)
            high += max(ends)
    # Rounding must not leave a pose that is on the joints' limits just outside the motor's.
    low = min(low, stand_rad, rest_rad)
    high = max(high, stand_rad, rest_rad)
    if coupling.limits_rad:
        own_low, own_high = coupling.limits_rad[motor]
        if not own_low + STAND_CLEAR_RAD <= stand_rad <= own_high - STAND_CLEAR_RAD:
            raise ValueError(
                f"it is at {stand_rad:.3g} rad in the standing pose. Expected limits_rad to reach {STAND_CLEAR_RAD} "
                f"rad past that on each side, found {own_low:g} to {own_high:g}. Correct limits_rad, or the joints' "
                "stand_rad."
            )
        low = max(low, own_low)
        high = min(high, own_high)
    reach_rad = max(-low, high)
    if reach_rad == math.inf:
        return "none"
    if reach_rad > MAX_ANGLE_RAD:
        raise ValueError(
            f"the joints' limits turn it {reach_rad:.1f} rad, over a whole turn. Divide its row of the matrix by a "
            "common ratio, and give that as `gear`."
        )
    return low, high


def _combined_limit(weights: list[float], joint_limits: list[Limit], own_limit: float) -> Limit:
    """Return the sum of |weight| x limit over the joints, or the motor's own limit if that is lower."""
    total = 0.0
    for weight, limit in zip(weights, joint_limits, strict=True):
        if weight:
            total += abs(weight) * (math.inf if limit == "none" else limit)
    lowest = min(total, own_limit)
    return lowest if lowest < math.inf else "none"
