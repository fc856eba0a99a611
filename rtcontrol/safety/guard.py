"""The guard, which every actuator command passes through. It limits the joint targets, or commands a stop."""

import math

import numpy as np

from rtcontrol.jit import bind, kernel
from rtcontrol.maths.filters import clip, low_pass, slew
from rtcontrol.policy.goals import POSITION, TORQUE, VELOCITY
from rtcontrol.records import Record, RecordGrid, Records
from rtcontrol.robot.joint_specs import PASSIVE, SERVO, TORQUE_ONLY, JointSpec, joint_specs
from rtcontrol.robot.schema import Robot
from rtcontrol.safety.coupled import CoupledGuard
from rtcontrol.safety.limits import (
    FREEZE_WITHIN_RAD,
    FRESH_PERIODS,
    GuardSettings,
    blend_share,
    cancelled_spring,
    clamped_off_torque,
    limit_torque,
    limit_velocity_target,
    torque_range,
)
from rtcontrol.signals import Signals
from rtcontrol.state import Drive, JointCommand, JointState, Mask, Reading, Table, Tick


class JointPlan(Record):
    """How one joint is to follow its target."""

    mode: int  # What the target means: POSITION, VELOCITY or TORQUE.
    kp: float
    kd: float
    aims_past_limits: int  # See `Goal`.
    previous_position: float  # The position command of the tick before, in rad.
    origin: JointCommand  # The command from which the present blend starts.
    # The differences origin - target on the blend's first tick. They are used only with `moving`: see `Guard.aim`.
    position_offset: float
    velocity_offset: float
    torque_offset: float


@kernel
def _write_output(spec: JointSpec, joint: JointState, command: JointCommand, fresh: bool, out: JointCommand) -> None:
    """Apply the actuator's sign, zero and gear to a command. For a torque-only actuator, run the PD law here."""
    out.position = command.position * spec.ratio + spec.zero
    if spec.drive == TORQUE_ONLY:
        position_error = command.position - joint.position
        velocity_error = command.velocity - joint.velocity
        low, high = torque_range(spec, joint.velocity)
        torque = clip(command.kp * position_error + command.kd * velocity_error + command.torque, low, high)
        out.velocity = 0.0
        out.kp = 0.0
        out.kd = 0.0
        out.torque = torque * spec.inverse_ratio if fresh else 0.0
    else:
        cancelled = cancelled_spring(spec, command.kp * (command.position - joint.position), command.torque)
        if cancelled:
            out.position -= cancelled / command.kp * spec.ratio
        out.velocity = command.velocity * spec.ratio
        out.torque = (command.torque + cancelled) * spec.inverse_ratio
        out.kp = command.kp * spec.inverse_ratio**2
        out.kd = command.kd * spec.inverse_ratio**2


@kernel
def _move_origin(
    spec: JointSpec, plan: JointPlan, position: float, velocity: float, torque: float, first_tick: bool
) -> None:
    """Move a blend's origin along with the targets: origin = target + (first origin - first target)."""
    origin = plan.origin
    if first_tick:
        plan.position_offset = origin.position - position
        plan.velocity_offset = origin.velocity - velocity
        plan.torque_offset = origin.torque - torque
    else:
        low = min(spec.low, origin.position)
        high = max(spec.high, origin.position)
        origin.position = clip(position + plan.position_offset, low, high)
        origin.velocity = clip(velocity + plan.velocity_offset, -spec.max_speed, spec.max_speed)
        origin.torque = torque + plan.torque_offset


@kernel
def _clamped_targets(spec: JointSpec, plan: JointPlan, joint: JointState) -> tuple[float, float, float]:
    """Return the position, velocity and torque that a joint's target asks for, within its angle and speed limits."""
    if plan.mode == POSITION:
        return clip(joint.target, spec.low, spec.high), 0.0, 0.0
    pushes_past_limit = joint.position >= spec.high if joint.target > 0 else joint.position <= spec.low
    if pushes_past_limit:
        return joint.position, 0.0, 0.0
    if plan.mode == TORQUE:
        return joint.position, 0.0, joint.target
    return joint.position, clip(joint.target, -spec.max_speed, spec.max_speed), 0.0


@kernel
def follow(
    ticks: Records[Tick],
    readings: RecordGrid[Reading],
    joints: RecordGrid[JointState],
    specs: Records[JointSpec],
    plans: Records[JointPlan],
    settings_row: Records[GuardSettings],
    commands: RecordGrid[JointCommand],
    outputs: RecordGrid[JointCommand],
) -> int:
    """Clamp, blend and filter each joint's target, limit its torque, and write its command and its output.

    Returns 0, or else 1 + the index of a joint whose target is not finite. That robot's commands are left unchanged.
    """
    settings = settings_row[0]
    result = 0
    for i in range(len(joints)):
        finite = True
        for j in range(len(specs) - 1, -1, -1):
            if not math.isfinite(joints[i, j].target + plans[j].kp + plans[j].kd):
                finite = False
                result = 1 + j
        if not finite:
            continue
        now_ns = ticks[i].now_ns
        share = blend_share(settings, now_ns)
        for j in range(len(specs)):
            spec = specs[j]
            plan = plans[j]
            joint = joints[i, j]
            command = commands[i, j]
            plan.previous_position = command.position
            if spec.drive == PASSIVE:
                continue
            position, velocity, torque = _clamped_targets(spec, plan, joint)
            fresh = now_ns - readings[i, j].stamp_ns < settings.fresh_ns
            if plan.aims_past_limits and plan.mode == POSITION and spec.drive != SERVO and fresh:
                torque = clamped_off_torque(spec, joint, plan.kp)
            kp = plan.kp
            kd = plan.kd
            if share < 1:
                if settings.moving:
                    _move_origin(spec, plan, position, velocity, torque, now_ns == settings.blend_start_ns)
                position = low_pass(plan.origin.position, position, share)
                velocity = low_pass(plan.origin.velocity, velocity, share)
                torque = low_pass(plan.origin.torque, torque, share)
                kp = low_pass(plan.origin.kp, kp, share)
                kd = low_pass(plan.origin.kd, kd, share)
            position = low_pass(command.position, position, settings.low_pass)
            if spec.drive == SERVO:
                position = slew(command.position, position, spec.max_speed * settings.dt_s)
            command.position = position
            command.velocity = velocity
            command.torque = torque
            command.kp = kp
            command.kd = kd
            if spec.drive != SERVO:
                if plan.mode == VELOCITY or velocity != 0:
                    limit_velocity_target(spec, joint, command)
                limit_torque(spec, joint, command)
            _write_output(spec, joint, command, fresh, outputs[i, j])
    return result


@kernel
def halt(
    ticks: Records[Tick],
    readings: RecordGrid[Reading],
    joints: RecordGrid[JointState],
    specs: Records[JointSpec],
    settings_row: Records[GuardSettings],
    commands: RecordGrid[JointCommand],
    outputs: RecordGrid[JointCommand],
    drive: int,
    freeze: bool,
) -> None:
    """Write the commands for a drive state other than ON. `freeze` is set on the first tick of a safe stop."""
    for j in range(len(specs)):
        spec = specs[j]
        joint = joints[0, j]
        command = commands[0, j]
        reading = readings[0, j]
        age_ns = ticks[0].now_ns - reading.stamp_ns
        fresh = abs(age_ns) < settings_row[0].fresh_ns and math.isfinite(reading.position + reading.velocity)
        command.velocity = 0.0
        command.torque = 0.0
        if spec.drive == SERVO and drive == Drive.STOP:
            # This is done only once, because a target that followed the reading would let a loaded joint sink.
            if freeze and fresh:
                command.position = slew(joint.position, command.position, FREEZE_WITHIN_RAD)
        else:
            damped = drive != Drive.OFF and spec.drive != SERVO and spec.drive != PASSIVE
            command.position = joint.position
            command.kp = 0.0
            command.kd = spec.stop_kd if damped else 0.0
        _write_output(spec, joint, command, fresh, outputs[0, j])


class Guard:
    """Reads `signals.joint["target"]`, and writes `signals.joint_command` and `signals.output`.

    In each tick, call `follow()` if the drive state is ON, and `halt` if it is not.
    """

    def __init__(self, robot: Robot, signals: Signals) -> None:
        self._signals = signals
        self._dt_s = 1 / robot.rate_hz
        self.freeze_is_due = False  # Whether a safe stop has yet to choose the targets that position servos hold.
        specs = joint_specs(robot)
        self._plans = np.zeros(len(specs), JointPlan.dtype)
        self._settings = np.zeros(1, GuardSettings.dtype)
        self._settings["dt_s"] = self._dt_s
        self._settings["fresh_ns"] = FRESH_PERIODS * robot.period_ns
        self._settings["low_pass"] = 1.0
        inputs = (signals.tick, signals.reading, signals.joint, specs)
        outputs = (signals.joint_command, signals.output)
        self.follow = bind(follow, *inputs, self._plans, self._settings, *outputs)
        self._halt = bind(halt, *inputs, self._settings, *outputs, then=(0, False))
        self._coupled = None
        if robot.couplings:
            self._coupled = CoupledGuard(robot, signals, self._settings, self.follow, self._halt)
            self.follow = self._coupled.follow
            self._halt = self._coupled.halt

    def halt(self, drive: Drive, postpone_freeze: bool = False) -> None:
        """Command the safe stop, damping, or nothing at all, as the drive state says.

        With `postpone_freeze`, position servos keep their last targets, and a later call chooses those to hold.
        """
        self._halt(drive, self.freeze_is_due and not postpone_freeze)
        self.freeze_is_due &= postpone_freeze

    def freeze_servos(self) -> None:
        """Make the next `halt` choose the targets that position servos hold during a safe stop."""
        self.freeze_is_due = True

    def restore_positions(self) -> None:
        """Put the position commands back to what they were before the last `follow()`."""
        self._signals.joint_command["position"][0] = self._plans["previous_position"]

    def aim(self, goals: Table, blend_s: float = 0.0, lag_s: float = 0.0, moving: bool = False) -> None:
        """Apply the joint modes and gains in `goals`, and blend to them from the last command over `blend_s`.

        `lag_s` is the time constant of a low-pass filter on the position targets. With `moving`, only the jump at the
        start is faded out, and every later change of a target passes in full. A walking robot needs that, because a
        blend from a frozen pose would make it lose its balance.
        """
        for key in ("mode", "kp", "kd", "aims_past_limits"):
            self._plans[key] = goals[key]
        self._plans["origin"] = self._signals.joint_command[0]
        self._settings["moving"] = moving
        self._settings["blend_start_ns"] = self._signals.tick["now_ns"][0]
        self._settings["blend_ns"] = blend_s * 1e9
        self._settings["low_pass"] = -math.expm1(-self._dt_s / lag_s) if lag_s else 1.0
        if self._coupled:
            self._coupled.start_blend()

    def set_gains(self, goals: Table) -> None:
        """Apply the gains in `goals`, and leave any blend as it is. The caller must change them gradually."""
        self._plans["kp"] = goals["kp"]
        self._plans["kd"] = goals["kd"]

    def start_from_state(self, goals: Table, which: Mask | None = None) -> None:
        """Set the last command to the measured pose, so that nothing jumps. `which` selects robots of a batch."""
        rows = slice(None) if which is None else which
        command = self._signals.joint_command
        command["position"][rows] = self._signals.joint["position"][rows]
        command["velocity"][rows] = 0
        command["torque"][rows] = 0
        command["kp"][rows] = goals["kp"]
        command["kd"][rows] = goals["kd"]
