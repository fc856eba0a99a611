"""The kernels that run the CiA 402 state machine and convert units, for all the drives of a chain at once."""

import math

from rtcontrol.jit import kernel
from rtcontrol.records import Records
from rtcontrol.state import Drive, Floats, JointCommand, Reading
from rtcontrol_drivers.encoder_turns import awaits_pose_confirmation, correct_position
from rtcontrol_drivers.ethercat import status
from rtcontrol_drivers.ethercat.image import Bytes
from rtcontrol_drivers.ethercat.objects import POSITION_MODE
from rtcontrol_drivers.ethercat.tables import (
    DISABLED,
    ENABLED,
    FAULT,
    MAX_TORQUE_COUNTS,
    NOT_READY,
    OFF,
    ON,
    QUICK_STOP,
    READY,
    STARTING,
    STOPPING,
    SWITCHED_ON,
    AxisState,
)
from rtcontrol_drivers.latch import latch

# The loop's ramp to the standing pose begins before a drive is enabled, so the full command would make the joint jump.
# The command therefore fades in. The fade lasts as long as enabling the drive took, but at least this long.
MIN_FADE_IN_NS = 100_000_000
ENDLESS_FADE_NS = 1 << 62  # A fade this long keeps the target at its starting value.

# A frame brings back the state from before its own controlword. So in the second cycle of "enable operation", a drive
# may be on without having said so. Its target is kept in that cycle, or the drive would chase a joint that is pushed.
UNCONFIRMED_CYCLE = 2

# The controlwords.
DISABLE_VOLTAGE = 0x00
SHUTDOWN = 0x06
SWITCH_ON = 0x07
DISABLE_OPERATION = 0x07  # The same value as SWITCH_ON. It has this meaning when it is sent to an enabled drive.
ENABLE_OPERATION = 0x0F
FAULT_RESET = 0x80

RESET_FAULTS = -1  # Given to `encode` in place of a `Drive`: stay limp, and reset each drive that has a fault.


@kernel
def _read_int(image: Bytes, offset: int, size: int) -> int:
    """Return the signed little-endian integer of `size` bytes at `offset`, or 0 if the object is not mapped."""
    value = 0
    if offset >= 0:
        for byte in range(size):
            value |= int(image[offset + byte]) << 8 * byte
    sign_bit = value >> 8 * size - 1
    return value - (sign_bit << 8 * size)


@kernel
def _write_int(image: Bytes, offset: int, size: int, value: int) -> None:
    """Write a little-endian integer of `size` bytes at `offset`, unless the object is not mapped."""
    if offset >= 0:
        for byte in range(size):
            image[offset + byte] = value >> 8 * byte & 0xFF


@kernel
def _saturate(value: float, limit: int, fallback: int) -> int:
    """Round `value` and clip it to plus or minus `limit`. Return `fallback` if it is not finite."""
    return round(min(max(value, -limit), limit)) if math.isfinite(value) else fallback


@kernel
def state_of(statusword: int) -> int:
    """Return the CiA 402 state that a statusword reports."""
    if statusword & 0x08:  # This bit is also set while the drive is still reacting to the fault.
        return FAULT
    if statusword & 0x4F == 0x40:
        return DISABLED
    bits = statusword & 0x6F
    if bits == 0x27:
        return ENABLED
    if bits == 0x23:
        return SWITCHED_ON
    if bits == 0x21:
        return READY
    if bits == 0x07:
        return QUICK_STOP
    return NOT_READY


@kernel
def _is_in_another_mode(axis: AxisState) -> bool:
    """Return whether a drive reports a wrong mode. Some report no mode (0) until their brake has been released."""
    return axis.reported_mode != 0 and axis.reported_mode != axis.mode


@kernel
def decode(
    image: Bytes, axes: Records[AxisState], readings: Records[Reading], battery_v: Floats, stamp_ns: int
) -> None:
    """Store the inputs of each drive that answered, and latch a status for each drive that is in a wrong state."""
    for index in range(len(axes)):
        axis = axes[index]
        if not axis.answered:
            axis.turn.missed_replies += 1
            continue
        offsets = axis.offsets
        reading = readings[axis.joint_index]
        axis.state = state_of(_read_int(image, offsets.statusword, 2))
        axis.position_counts = _read_int(image, offsets.position, 4)
        axis.reported_mode = axis.mode if offsets.mode_display < 0 else _read_int(image, offsets.mode_display, 1)
        reading.position = correct_position(axis.turn, axis.position_counts * axis.rad_per_count, stamp_ns)
        reading.velocity = _read_int(image, offsets.velocity, 4) * axis.velocity_unit
        reading.torque = _read_int(image, offsets.torque, 2) * axis.torque_unit
        reading.temperature_c = _read_int(image, offsets.temperature, 2) * axis.temperature_unit
        reading.stamp_ns = stamp_ns
        if offsets.voltage >= 0:
            battery_v[0] = _read_int(image, offsets.voltage, 4) / 1000
        if axis.state == FAULT:
            latch(reading, status.DRIVE_FAULT, _read_int(image, offsets.error_code, 2) & 0xFFFF)
        elif axis.stage == ON and axis.state != ENABLED:
            latch(reading, status.SWITCHED_OFF, axis.state)
        elif (axis.stage == STARTING or axis.stage == ON) and awaits_pose_confirmation(axis.turn):
            latch(reading, status.POSE_LOST, 0)
        elif axis.stage == STARTING and stamp_ns - axis.stage_since_ns > axis.enable_timeout_ns:
            if _is_in_another_mode(axis) or (axis.state == ENABLED and axis.reported_mode != axis.mode):
                latch(reading, status.WRONG_MODE, axis.mode)
            else:
                latch(reading, status.NOT_ENABLED, axis.state)


@kernel
def _step_towards_enabled(axis: AxisState, now_ns: int) -> int:
    """Return the controlword that takes a drive one state nearer to ENABLED. This never resets a fault."""
    if axis.stage == OFF:
        axis.stage = STARTING
        axis.stage_since_ns = now_ns
    if axis.state == ENABLED and axis.controlword == ENABLE_OPERATION:
        if _is_in_another_mode(axis):
            return DISABLE_OPERATION
        if axis.reported_mode == axis.mode:
            axis.stage = ON
            axis.fade_in_ns = max(MIN_FADE_IN_NS, now_ns - axis.stage_since_ns)
            axis.stage_since_ns = now_ns
            axis.start_counts = axis.target_counts
        return ENABLE_OPERATION
    if axis.state == SWITCHED_ON and not _is_in_another_mode(axis):
        return ENABLE_OPERATION
    if axis.state == READY or axis.state == SWITCHED_ON:
        return SWITCH_ON
    return SHUTDOWN if axis.state == DISABLED else DISABLE_VOLTAGE


@kernel
def _next_controlword(axis: AxisState, drive_state: int, now_ns: int) -> int:
    """Return the controlword for what the loop asks of all actuators (`drive_state`), and update the axis's stage."""
    stays_on = drive_state == Drive.STOP or (drive_state == Drive.DAMP and axis.mode != POSITION_MODE)
    if axis.stage == ON and (drive_state == Drive.ON or stays_on) and axis.state == ENABLED:
        return ENABLE_OPERATION
    # An enabled drive is stopped with "disable operation". It then closes its brake before it turns the motor off,
    # whereas "disable voltage" would drop the load until the brake has closed.
    if drive_state != Drive.ON and axis.state == ENABLED and (axis.stage == ON or axis.stage == STARTING):
        axis.stage = STOPPING
        axis.stage_since_ns = now_ns
    if axis.stage == STOPPING:
        if axis.state == ENABLED and now_ns - axis.stage_since_ns < axis.enable_timeout_ns:
            return DISABLE_OPERATION
        axis.stage = OFF
    if axis.stage != ON and drive_state == Drive.ON and axis.mode:
        return _step_towards_enabled(axis, now_ns)
    if drive_state != Drive.ON:
        axis.stage = OFF
        # A drive resets on the rising edge of the bit, so the bit is set only in every other cycle.
        if drive_state == RESET_FAULTS and axis.state == FAULT and axis.controlword != FAULT_RESET:
            return FAULT_RESET
    return DISABLE_VOLTAGE


@kernel
def encode(
    image: Bytes, axes: Records[AxisState], commands: Records[JointCommand], drive_state: int, now_ns: int
) -> None:
    """Write every drive's outputs into the process image. `drive_state` is a `Drive`, or RESET_FAULTS."""
    for index in range(len(axes)):
        axis = axes[index]
        offsets = axis.offsets
        command = commands[axis.joint_index]
        axis.controlword = _next_controlword(axis, drive_state, now_ns)
        axis.enabling_cycles = axis.enabling_cycles + 1 if axis.controlword == ENABLE_OPERATION else 0
        torque_counts = 0
        if axis.stage == ON:
            is_fading_in = now_ns - axis.stage_since_ns < axis.fade_in_ns
            if is_fading_in and drive_state == Drive.STOP and axis.mode == POSITION_MODE:
                # A stop freezes the target where it is. If the fade went on, the joint would go on moving.
                axis.start_counts = axis.target_counts
                axis.fade_in_ns = ENDLESS_FADE_NS
            fade = min((now_ns - axis.stage_since_ns) / axis.fade_in_ns, 1.0)
            if axis.mode == POSITION_MODE:
                commanded_counts = (command.position - axis.turn.offset_rad) / axis.rad_per_count
                target = axis.start_counts + fade * (commanded_counts - axis.start_counts)
                axis.target_counts = _saturate(target, 0x7FFFFFFF, axis.position_counts)
            else:
                torque_counts = _saturate(fade * command.torque / axis.torque_unit, MAX_TORQUE_COUNTS, 0)
                axis.target_counts = axis.position_counts
        elif axis.stage != STOPPING and axis.enabling_cycles != UNCONFIRMED_CYCLE:
            # The target follows a limp joint. A stopping drive keeps its last target, so that its joint does not sag.
            axis.target_counts = axis.position_counts
        _write_int(image, offsets.controlword, 2, axis.controlword)
        _write_int(image, offsets.target_position, 4, axis.target_counts)
        _write_int(image, offsets.target_torque, 2, torque_counts)
        _write_int(image, offsets.torque_limit, 2, axis.torque_limit)
        _write_int(image, offsets.mode, 1, axis.mode)
