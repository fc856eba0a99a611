"""The guard's second stage, for joints that share motors. See docs/reference/couplings.md.

The first stage has limited each command to its joint's limits. This stage also applies the motors' limits to it
(`safety.motor_limits`), and converts it to the motors' commands (`safety.motor_commands`).
"""

from collections.abc import Callable

import numpy as np

from rtcontrol.estimation.groups import CoupledGroup, coupled_groups
from rtcontrol.jit import bind, kernel
from rtcontrol.records import RecordGrid, Records
from rtcontrol.robot import motors
from rtcontrol.robot.joint_specs import PASSIVE, SERVO, JointSpec, joint_specs
from rtcontrol.robot.schema import Robot
from rtcontrol.safety.limits import GuardSettings, blend_share
from rtcontrol.safety.motor_commands import freeze_servos, write_motor_commands
from rtcontrol.safety.motor_limits import (
    JOINTS,
    MOTORS,
    GroupWork,
    limit_active_torque,
    limit_angles,
    limit_servo_step,
    limit_velocity_and_feed_forward,
    limit_velocity_errors,
    load_group,
)
from rtcontrol.signals import Signals
from rtcontrol.state import Drive, Floats, JointCommand, JointState, Reading, Table, Tick

ON = int(Drive.ON)


@kernel
def couple(
    ticks: Records[Tick],
    readings: RecordGrid[Reading],
    joints: RecordGrid[JointState],
    groups: Records[CoupledGroup],
    specs: RecordGrid[JointSpec],
    all_settings: Records[GuardSettings],
    last_targets: Floats,
    all_work: Records[GroupWork],
    commands: RecordGrid[JointCommand],
    outputs: RecordGrid[JointCommand],
    drive_state: int,
    stop_begins: bool,
) -> None:
    """Limit every group's joint commands, and write its motors' commands. `last_targets` is from the tick before."""
    settings = all_settings[0]
    work = all_work[0]
    on = drive_state == Drive.ON
    for i in range(len(joints)):
        since_ns = ticks[i].now_ns - settings.fresh_ns
        for g in range(len(groups)):
            group = groups[g]
            actuator_type = specs[JOINTS, group.indexes[0]].drive
            if on and actuator_type == PASSIVE:  # Passive motors stay limp, as the first stage has left them.
                continue
            load_group(group, joints[i], commands[i], work)
            if on:
                limit_angles(group, specs, commands[i], work, blend_share(settings, ticks[i].now_ns))
                if actuator_type == SERVO:
                    limit_servo_step(group, specs, commands[i], last_targets[i], work, settings.dt_s)
                else:
                    limit_velocity_and_feed_forward(group, specs, commands[i], work)
                    limit_velocity_errors(group, specs, commands[i], work)
                    limit_active_torque(group, specs, joints[i], commands[i], work)
            elif stop_begins and drive_state == Drive.STOP and actuator_type == SERVO:
                freeze_servos(group, readings[i], commands[i], last_targets[i], work, since_ns)
            load_group(group, joints[i], commands[i], work)
            write_motor_commands(group, specs, readings[i], commands[i], work, since_ns, on, outputs[i])


class CoupledGuard:
    """Applies the joints' limits and then the motors'. The arguments `follow` and `halt` apply the joints' limits."""

    def __init__(
        self, robot: Robot, signals: Signals, settings: Table, follow: Callable[[], int], halt: Callable[..., None]
    ) -> None:
        self._follow = follow
        self._halt = halt
        self._groups = coupled_groups(robot)
        self._targets = signals.joint_command["position"]
        self._last_targets = np.zeros(signals.output.shape)
        specs = np.stack([joint_specs(robot), joint_specs(motors.motor_side(robot))])
        # The first stage applies the joints' angle limits, so a motor needs only those that its coupling gives.
        for name, coupling in robot.couplings.items():
            for index, (low, high) in zip(robot.indexes(coupling.joints, name), coupling.ranges_rad, strict=True):
                specs["low"][MOTORS, index] = low
                specs["high"][MOTORS, index] = high
        inputs = (signals.tick, signals.reading, signals.joint, self._groups, specs, settings, self._last_targets)
        work = np.zeros(1, GroupWork.dtype)
        self._couple = bind(couple, *inputs, work, signals.joint_command, signals.output, then=(0, False))

    def follow(self) -> int:
        """Follow the controller's targets within all limits, and return what the first stage returns."""
        np.copyto(self._last_targets, self._targets)
        result = self._follow()
        self._couple(ON, False)
        return result

    def halt(self, drive_state: int, stop_begins: bool) -> None:
        """Command this `Drive` state in place of the controller's targets. `stop_begins` is true on its first tick."""
        np.copyto(self._last_targets, self._targets)
        self._halt(drive_state, stop_begins)
        self._couple(drive_state, stop_begins)

    def start_blend(self) -> None:
        """Record the motors' present targets as the origin of a new blend."""
        groups = self._groups
        joint_targets = self._targets[0, groups["indexes"]]
        groups["blend_origin"] = np.einsum("gkj,gj->gk", groups["to_motors"], joint_targets)
