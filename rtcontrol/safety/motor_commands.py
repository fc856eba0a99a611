"""Converting the commands of joints that share motors into the commands of those motors."""

import math

from rtcontrol.estimation.groups import CoupledGroup, motor_torque, motor_value
from rtcontrol.jit import kernel
from rtcontrol.maths.filters import clip, slew
from rtcontrol.records import RecordGrid, Records
from rtcontrol.robot import motors
from rtcontrol.robot.joint_specs import PD, SERVO, TORQUE_ONLY, JointSpec
from rtcontrol.safety.limits import FREEZE_WITHIN_RAD, cancelled_spring
from rtcontrol.safety.motor_limits import JOINTS, MOTORS, GroupWork, share_within
from rtcontrol.state import Floats, JointCommand, Reading

_own_gain = kernel(motors.own_gain)


@kernel
def _is_fresh(reading: Reading, since_ns: int) -> bool:
    """Return whether a reading is finite and was measured after `since_ns`."""
    return bool(reading.stamp_ns > since_ns) and math.isfinite(reading.position + reading.velocity)


@kernel
def _allowed_torque_share(group: CoupledGroup, specs: RecordGrid[JointSpec], motor_torques: Floats) -> float:
    """Return the largest share of these motor torques that is within every motor's and every joint's limit."""
    share = 1.0
    for j in range(group.size):
        joint_torque = 0.0
        for k in range(group.size):
            joint_torque += group.to_motors[k, j] * motor_torques[k]
        joint_limit = specs[JOINTS, group.indexes[j]].max_torque
        motor_limit = specs[MOTORS, group.indexes[j]].max_torque
        share = min(share, share_within(joint_torque, -joint_limit, joint_limit))
        share = min(share, share_within(motor_torques[j], -motor_limit, motor_limit))
    return share


@kernel
def write_motor_commands(
    group: CoupledGroup,
    specs: RecordGrid[JointSpec],
    readings: Records[Reading],
    commands: Records[JointCommand],
    work: GroupWork,
    since_ns: int,
    on: bool,
    outputs: Records[JointCommand],
) -> None:
    """Write the motors' commands so that, at the last readings, each joint gets the torque of its own PD law.

    That law makes a motor's damping depend on the other motors' speeds. This cross term is sent only while all of the
    group's readings are fresh, and is never sent to a `pd` motor during a stop.
    """
    actuator_type = specs[JOINTS, group.indexes[0]].drive
    all_fresh = True
    for k in range(group.size):
        all_fresh &= _is_fresh(readings[group.indexes[k]], since_ns)
    torques = work.spare
    for k in range(group.size):
        index = group.indexes[k]
        spec = specs[MOTORS, index]
        velocity = motor_value(group, k, work.velocity)
        target = motor_value(group, k, work.target)
        velocity_target = 0.0
        for j in range(group.size):
            velocity_target += group.to_motors[k, j] * commands[group.indexes[j]].velocity
        kp = work.kp[k]
        kd = work.kd[k]
        if actuator_type != SERVO:
            kp = _own_gain(group.to_joints, work.kp, group.size, k)
            kd = _own_gain(group.to_joints, work.kd, group.size, k)
        active_torque = motor_torque(group, k, work.active_torque)
        damping_torque = motor_torque(group, k, work.damping_torque)
        torques[k] = motor_torque(group, k, work.feed_forward)
        if actuator_type == TORQUE_ONLY:
            if all_fresh:
                torques[k] = active_torque + damping_torque
            else:
                torques[k] = -kd * velocity if _is_fresh(readings[index], since_ns) else 0.0
            velocity_target = 0.0
            kp = 0.0
            kd = 0.0
        elif actuator_type == PD:
            if kp > 0:
                torques[k] += cancelled_spring(spec, active_torque - torques[k], torques[k])
                # The torque that the other motors' errors call for is added by moving this motor's target. As
                # feed-forward, that torque could exceed the range that the motor's protocol has for it.
                moved_target = motor_value(group, k, work.position) + (active_torque - torques[k]) / kp
                # The moved target may lie past the motor's limit. That is safe only while fresh readings update it.
                target = (
                    moved_target if all_fresh else clip(moved_target, min(spec.low, target), max(spec.high, target))
                )
            if all_fresh and on:
                torques[k] += damping_torque - kd * (velocity_target - velocity)
        output = outputs[index]
        output.position = target * spec.ratio + spec.zero
        output.velocity = velocity_target * spec.ratio
        output.kp = kp * spec.inverse_ratio**2
        output.kd = kd * spec.inverse_ratio**2
    share = _allowed_torque_share(group, specs, torques) if actuator_type == TORQUE_ONLY else 1.0
    for k in range(group.size):
        outputs[group.indexes[k]].torque = share * torques[k] * specs[MOTORS, group.indexes[k]].inverse_ratio


@kernel
def freeze_servos(
    group: CoupledGroup,
    readings: Records[Reading],
    commands: Records[JointCommand],
    last_targets: Floats,
    work: GroupWork,
    since_ns: int,
) -> None:
    """Hold each servo at its last target, brought to within FREEZE_WITHIN_RAD of its reading if that is fresh.

    This is done for each motor by itself, so that one silent servo does not keep the others from stopping.
    """
    frozen = work.spare
    for j in range(group.size):
        work.target[j] = last_targets[group.indexes[j]]
    for k in range(group.size):
        frozen[k] = motor_value(group, k, work.target)
        if _is_fresh(readings[group.indexes[k]], since_ns):
            frozen[k] = slew(motor_value(group, k, work.position), frozen[k], FREEZE_WITHIN_RAD)
    for j in range(group.size):
        commands[group.indexes[j]].position = 0.0
        for k in range(group.size):
            commands[group.indexes[j]].position += group.to_joints[j, k] * frozen[k]
