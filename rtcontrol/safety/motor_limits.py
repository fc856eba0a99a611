"""Applying the limits of shared motors to the commands of the joints that they move.

When a motor's limit is exceeded, the commands of all joints in its group are scaled back by the same factor, towards a
command that is within the joints' limits. So the joints' limits still hold.
"""

from typing import Annotated

from rtcontrol.estimation.groups import CoupledGroup, motor_torque, motor_value
from rtcontrol.jit import kernel
from rtcontrol.records import Record, RecordGrid, Records
from rtcontrol.robot.coupling import MAX_COUPLED
from rtcontrol.robot.joint_specs import JointSpec
from rtcontrol.safety.limits import limit_torque, push_range
from rtcontrol.state import Floats, JointCommand, JointState

JOINTS, MOTORS = range(2)  # The rows of `specs`: the limits of the joints, and those of their motors.

GroupValues = Annotated[Floats, MAX_COUPLED]


class GroupWork(Record):
    """Scratch space with the state and the command of one group's joints, in the group's order."""

    position: GroupValues  # rad
    velocity: GroupValues  # rad/s
    target: GroupValues  # rad
    active_torque: GroupValues  # kp (target - position) + feed_forward, in N m.
    feed_forward: GroupValues  # N m
    damping_torque: GroupValues  # kd (velocity target - velocity), in N m.
    kp: GroupValues
    kd: GroupValues
    spare: GroupValues  # For a kernel's own intermediate values.


@kernel
def share_within(value: float, low: float, high: float) -> float:
    """Return the largest factor, up to 1, that brings `value` within a range that contains zero."""
    if value < low:
        return low / value
    if value > high:
        return high / value
    return 1.0


@kernel
def load_group(
    group: CoupledGroup, joints: Records[JointState], commands: Records[JointCommand], work: GroupWork
) -> None:
    """Fill `work` from the group's joints and their present commands."""
    for j in range(group.size):
        joint = joints[group.indexes[j]]
        command = commands[group.indexes[j]]
        work.position[j] = joint.position
        work.velocity[j] = joint.velocity
        work.target[j] = command.position
        work.active_torque[j] = command.kp * (command.position - joint.position) + command.torque
        work.damping_torque[j] = command.kd * (command.velocity - joint.velocity)
        work.feed_forward[j] = command.torque
        work.kp[j] = command.kp
        work.kd[j] = command.kd


@kernel
def limit_angles(
    group: CoupledGroup, specs: RecordGrid[JointSpec], commands: Records[JointCommand], work: GroupWork, blended: float
) -> None:
    """Move the targets towards the standing pose, until every motor's target is within its limits.

    `blended` is the progress of the guard's blend to new targets, from 0 to 1. If the blend starts outside a motor's
    limits, the limits are widened to include the starting angle, and shrink back as `blended` goes to 1.
    """
    share = 1.0
    for k in range(group.size):
        spec = specs[MOTORS, group.indexes[k]]
        origin = group.blend_origin[k]
        stand = motor_value(group, k, group.stand)
        low = spec.low + (1 - blended) * min(origin - spec.low, 0.0)
        high = spec.high + (1 - blended) * max(origin - spec.high, 0.0)
        share = min(share, share_within(motor_value(group, k, work.target) - stand, low - stand, high - stand))
    if share < 1:
        for j in range(group.size):
            commands[group.indexes[j]].position = group.stand[j] + share * (work.target[j] - group.stand[j])


@kernel
def limit_servo_step(
    group: CoupledGroup,
    specs: RecordGrid[JointSpec],
    commands: Records[JointCommand],
    last_targets: Floats,
    work: GroupWork,
    dt_s: float,
) -> None:
    """Shorten the change of position servos' targets, so that no joint and no motor exceeds its speed limit."""
    step = work.spare
    for j in range(group.size):
        step[j] = commands[group.indexes[j]].position - last_targets[group.indexes[j]]
    share = 1.0
    for k in range(group.size):
        max_joint_step = specs[JOINTS, group.indexes[k]].max_speed * dt_s
        max_motor_step = specs[MOTORS, group.indexes[k]].max_speed * dt_s
        share = min(share, share_within(step[k], -max_joint_step, max_joint_step))
        share = min(share, share_within(motor_value(group, k, step), -max_motor_step, max_motor_step))
    for j in range(group.size):
        commands[group.indexes[j]].position = last_targets[group.indexes[j]] + share * step[j]


@kernel
def limit_velocity_and_feed_forward(
    group: CoupledGroup, specs: RecordGrid[JointSpec], commands: Records[JointCommand], work: GroupWork
) -> None:
    """Limit velocity targets by motor speed. Zero them and the feed-forward if either drives a motor out of range."""
    velocity_targets = work.spare
    for j in range(group.size):
        velocity_targets[j] = commands[group.indexes[j]].velocity
    share = 1.0
    blocked = False
    for k in range(group.size):
        spec = specs[MOTORS, group.indexes[k]]
        position = motor_value(group, k, work.position)
        velocity_target = motor_value(group, k, velocity_targets)
        feed_forward = motor_torque(group, k, work.feed_forward)
        share = min(share, share_within(velocity_target, -spec.max_speed, spec.max_speed))
        if position >= spec.high:
            blocked |= velocity_target > 0 or feed_forward > 0
        elif position <= spec.low:
            blocked |= velocity_target < 0 or feed_forward < 0
    for j in range(group.size):
        commands[group.indexes[j]].velocity *= 0.0 if blocked else share
        commands[group.indexes[j]].torque *= 0.0 if blocked else 1.0


@kernel
def limit_velocity_errors(
    group: CoupledGroup,
    specs: RecordGrid[JointSpec],
    commands: Records[JointCommand],
    work: GroupWork,
) -> None:
    """Scale back the velocity errors of joints that follow a velocity, until every motor is within its torque limit."""
    torques = work.spare
    for j in range(group.size):
        command = commands[group.indexes[j]]
        follows_velocity = command.kp == 0 and command.torque == 0
        torques[j] = command.kd * (command.velocity - work.velocity[j]) if follows_velocity else 0.0
    share = 1.0
    for k in range(group.size):
        limit = specs[MOTORS, group.indexes[k]].max_torque
        share = min(share, share_within(motor_torque(group, k, torques), -limit, limit))
    for j in range(group.size):
        if share < 1 and torques[j] != 0:
            command = commands[group.indexes[j]]
            command.velocity = work.velocity[j] + share * (command.velocity - work.velocity[j])


@kernel
def limit_active_torque(
    group: CoupledGroup,
    specs: RecordGrid[JointSpec],
    joints: Records[JointState],
    commands: Records[JointCommand],
    work: GroupWork,
) -> None:
    """Scale back the position errors and the feed-forward torques, until every motor is within its torque limit."""
    # `limit_angles` may have moved the targets, so the joints' own torque limits are applied again first.
    earlier_targets = work.spare
    for j in range(group.size):
        index = group.indexes[j]
        earlier_targets[j] = commands[index].position
        limit_torque(specs[JOINTS, index], joints[index], commands[index])
    load_group(group, joints, commands, work)
    share = 1.0
    for k in range(group.size):
        spec = specs[MOTORS, group.indexes[k]]
        velocity = motor_value(group, k, work.velocity)
        low, high = push_range(spec, velocity, motor_torque(group, k, work.damping_torque))
        share = min(share, share_within(motor_torque(group, k, work.active_torque), low, high))
        # `limit_torque` moves each joint's target by itself, which can put a motor's target past its angle limit again.
        position = motor_value(group, k, work.position)
        earlier_target = motor_value(group, k, earlier_targets)
        low = min(spec.low, earlier_target, position) - position
        high = max(spec.high, earlier_target, position) - position
        share = min(share, share_within(motor_value(group, k, work.target) - position, low, high))
    if share < 1:
        for j in range(group.size):
            command = commands[group.indexes[j]]
            command.position = work.position[j] + share * (command.position - work.position[j])
            command.torque *= share
