"""The kernels that turn commands into frames and frames into readings, for all the motors of a bus at once.

The data of a frame is a big-endian bit string. The numbers in brackets are the fields' widths in bits:

    MIT format, command:  position (16), velocity (12), kp (12), kd (12), torque (12)
    MIT format, reply:    id (8), position (16), velocity (12), torque (12), two bytes that depend on the maker
    RobStride, command:   position (16), velocity (16), kp (16), kd (16); the torque is in the identifier
    RobStride, reply:     position (16), velocity (16), torque (16), temperature (16)
"""

import math

import numpy as np

from rtcontrol.jit import kernel
from rtcontrol.records import Records
from rtcontrol.state import Drive, Floats, Ints, JointCommand, Reading
from rtcontrol_drivers.can import frames as wire
from rtcontrol_drivers.can import lateness, status
from rtcontrol_drivers.can.frames import CanFrame
from rtcontrol_drivers.can.models import CUBEMARS, DAMIAO, ROBSTRIDE
from rtcontrol_drivers.can.tables import ANY_IDENTIFIER, DISABLED, ENABLING, LIMP, RUNNING, BusState, MotorState
from rtcontrol_drivers.counters import CORRUPT, LOST
from rtcontrol_drivers.encoder_turns import awaits_pose_confirmation, correct_position
from rtcontrol_drivers.latch import latch

VERSION_REPLY = int.from_bytes(wire.RS_VERSION_REPLY, "little")  # How a RobStride's version reply begins.


@kernel
def _quantize(value: float, low: float, high: float, steps: int) -> int:
    """Map `low` to 0 and `high` to `steps`, rounding down. A value outside that range saturates."""
    if value >= high:
        return steps
    return int((max(value, low) - low) * steps / (high - low))


@kernel
def _dequantize(count: int, limit: float, steps: int) -> float:
    """Map 0 to `-limit` and `steps` to `+limit`."""
    return count * 2 * limit / steps - limit


@kernel
def _swap_bytes(word: int) -> int:
    """Reverse the order of eight bytes, which converts between a big-endian bit string and `CanFrame.data`."""
    swapped = 0
    for byte in range(8):
        swapped = swapped << 8 | word >> 8 * byte & 0xFF
    return swapped


@kernel
def _write_frame(frame: CanFrame, identifier: int, bit_string: int) -> None:
    frame.id = np.uint32(identifier)
    frame.length = np.uint8(8)
    frame.data = _swap_bytes(bit_string)


@kernel
def _write_command(
    frame: CanFrame, motor: MotorState, position: float, velocity: float, torque: float, kp: float, kd: float
) -> None:
    """Write a command frame. If any value is not finite, the command becomes pure damping."""
    if not math.isfinite(position + velocity + torque + kp + kd):
        position = 0.0
        velocity = 0.0
        torque = 0.0
        kp = 0.0
        kd = kd if math.isfinite(kd) else 0.0
    steps = 0xFFFF if motor.family == ROBSTRIDE else 0xFFF
    position_bits = _quantize(position, -motor.position_range, motor.position_range, 0xFFFF)
    velocity_bits = _quantize(velocity, -motor.velocity_range, motor.velocity_range, steps)
    torque_bits = _quantize(torque, -motor.torque_range, motor.torque_range, steps)
    kp_bits = _quantize(kp, 0.0, motor.kp_range, steps)
    kd_bits = _quantize(kd, 0.0, motor.kd_range, steps)
    if motor.family == ROBSTRIDE:
        identifier = wire.EXTENDED | wire.RS_COMMAND << 24 | torque_bits << 8 | motor.id
        _write_frame(frame, identifier, position_bits << 48 | velocity_bits << 32 | kp_bits << 16 | kd_bits)
    else:
        # With every field at its maximum, the frame would be a special command such as "enable" or "set zero".
        position_bits = min(position_bits, 0xFFFE)
        bit_string = position_bits << 48 | velocity_bits << 36 | kp_bits << 24 | kd_bits << 12 | torque_bits
        _write_frame(frame, motor.id, bit_string)


@kernel
def _write_joint_command(frame: CanFrame, motor: MotorState, command: JointCommand) -> None:
    """Write the loop's command, with its position converted to the motor's own count of turns."""
    turn = motor.turn
    position = command.position - turn.offset_rad
    if turn.wrap_rad and max(abs(position), abs(turn.raw_rad)) > motor.position_range:
        # A wheel has rolled beyond the positions that a frame can hold, so the host computes the position term.
        torque = command.torque + command.kp * (position - turn.raw_rad)
        _write_command(frame, motor, 0.0, command.velocity, torque, 0.0, command.kd)
    else:
        _write_command(frame, motor, position, command.velocity, command.torque, command.kp, command.kd)


@kernel
def _write_enable(frame: CanFrame, motor: MotorState, enable: bool) -> None:
    """Write the frame that enables the motor, or the one that disables it."""
    if motor.family == ROBSTRIDE:
        frame_type = wire.RS_ENABLE if enable else wire.RS_STOP
        _write_frame(frame, wire.EXTENDED | frame_type << 24 | wire.RS_HOST << 8 | motor.id, 0)
    else:
        _write_frame(frame, motor.id, -1 << 8 | (wire.ENABLE if enable else wire.DISABLE))


@kernel
def _advance_enabling(motor: MotorState, timeout_ns: int, now_ns: int) -> None:
    """Go to the next stage of enabling, if the motor has confirmed the current one."""
    if motor.stage == DISABLED:
        motor.stage = LIMP
        motor.enable_by_ns = now_ns + 2 * timeout_ns
    elif not motor.awaiting_reply and (motor.stage == LIMP or motor.enabled):
        motor.stage += 1
    motor.enable_overdue = motor.stage != RUNNING and now_ns > motor.enable_by_ns


@kernel
def encode(
    commands: Records[JointCommand],
    motors: Records[MotorState],
    buses: Records[BusState],
    errors: Ints,
    frames: Records[CanFrame],
    drive_state: int,
    now_ns: int,
    may_probe: bool,
) -> int:
    """Write one frame for each motor, and a probe if one is due. Return the number of frames.

    `commands` has a record for each of the robot's joints, `buses` has one record, and `drive_state` is a `Drive`.
    """
    bus = buses[0]
    count = 0
    bus.sent_ns = now_ns
    watched = motors[bus.watched_motor]
    has_registers = watched.family >= DAMIAO
    pausing = not has_registers and lateness.update_pause(watched, bus, drive_state == Drive.ON)
    for offset in range(len(motors)):
        motor = motors[(bus.first_motor + offset) % len(motors)]
        frame = frames[count]
        errors[LOST] += motor.awaiting_reply
        motor.turn.missed_replies += motor.awaiting_reply
        if pausing and motor.id == watched.id:
            motor.awaiting_reply = 0
            continue
        if drive_state == Drive.OFF or motor.passive:
            motor.stage = DISABLED
            motor.enable_overdue = False
        elif drive_state == Drive.ON and motor.stage != RUNNING:
            _advance_enabling(motor, bus.timeout_ns, now_ns)
        if motor.stage == DISABLED:
            _write_enable(frame, motor, False)  # A limp motor reports its state in the reply to this frame.
        elif motor.stage == LIMP:
            _write_command(frame, motor, 0.0, 0.0, 0.0, 0.0, 0.0)
        elif motor.stage == ENABLING and drive_state == Drive.ON:
            _write_enable(frame, motor, True)
        else:
            _write_joint_command(frame, motor, commands[motor.joint_index])
        motor.awaiting_reply = 1
        motor.missing_replies += 1
        motor.outbox_index = count
        count += 1
    if may_probe and has_registers and lateness.write_probe(frames[count], watched, bus):
        count += 1
    return count


@kernel
def _is_from(motor: MotorState, identifier: int, first_byte: int) -> bool:
    """Return whether this motor sent the frame that has this identifier and first data byte."""
    if motor.family == ROBSTRIDE:
        return identifier & (wire.EXTENDED | 0xFFFF) == wire.EXTENDED | motor.id << 8 | wire.RS_HOST
    if motor.reply_id == ANY_IDENTIFIER:
        identifier_fits = identifier < wire.DM_REGISTERS
    else:
        identifier_fits = identifier == motor.reply_id
    id_mask = 0x0F if motor.family == DAMIAO else 0xFF
    return identifier_fits and (first_byte ^ motor.id) & id_mask == 0


@kernel
def _read_mit_state(motor: MotorState, reading: Reading, bit_string: int, length: int) -> None:
    reading.position = _dequantize(bit_string >> 40 & 0xFFFF, motor.position_range, 0xFFFF)
    reading.velocity = _dequantize(bit_string >> 28 & 0xFFF, motor.velocity_range, 0xFFF)
    reading.torque = _dequantize(bit_string >> 16 & 0xFFF, motor.torque_range, 0xFFF)
    damiao_state = bit_string >> 60 & 0x0F
    byte_6 = bit_string >> 8 & 0xFF
    byte_7 = bit_string & 0xFF
    motor.enabled = motor.family != DAMIAO or damiao_state == wire.DM_ENABLED
    if motor.family == DAMIAO:  # The last two bytes are the temperatures of the MOSFETs and of the winding.
        reading.temperature_c = max(byte_6, byte_7)
        if damiao_state > wire.DM_ENABLED:
            latch(reading, status.DAMIAO_CODE, damiao_state)
    elif motor.family == CUBEMARS and length == 8:  # The last two bytes are the temperature plus 40, and a fault code.
        reading.temperature_c = byte_6 - 40
        if byte_7:
            latch(reading, status.CUBEMARS_CODE, byte_7)


@kernel
def _read_robstride_state(motor: MotorState, reading: Reading, bit_string: int, identifier: int) -> None:
    reading.position = _dequantize(bit_string >> 48 & 0xFFFF, motor.position_range, 0xFFFF)
    reading.velocity = _dequantize(bit_string >> 32 & 0xFFFF, motor.velocity_range, 0xFFFF)
    reading.torque = _dequantize(bit_string >> 16 & 0xFFFF, motor.torque_range, 0xFFFF)
    reading.temperature_c = float(np.int16(bit_string & 0xFFFF) / 10)
    motor.enabled = identifier >> 22 & 3 == wire.RS_RUNNING
    fault_flags = identifier >> 16 & 0x3F
    if fault_flags:
        latch(reading, status.ROBSTRIDE_FLAGS, fault_flags)


@kernel
def _read_voltage(battery_v: Floats, data: int) -> None:
    volts = np.uint32(data >> 32).view(np.float32)
    if 0 < volts < 1000:
        battery_v[0] = volts


@kernel
def _read_reply(
    frame: CanFrame, motor: MotorState, reading: Reading, battery_v: Floats, errors: Ints, bus: BusState
) -> None:
    """Store one frame from a motor: its state, its reply to a probe, or a RobStride's fault report."""
    identifier = int(frame.id)
    data = frame.data
    frame_type = identifier >> 24 & 0x1F  # Only a RobStride's frames have a type.
    probe = lateness.answered_probe(motor, frame_type, data)
    shortest_length = 8 if motor.family >= DAMIAO else 6
    if frame.length < shortest_length:
        errors[CORRUPT] += 1
    elif probe >= 0:
        delay_ns = bus.sent_ns - bus.probe_sent_ns[probe]
        bus.late_ns = delay_ns if delay_ns > bus.allowed_delay_ns else 0
        if motor.family == ROBSTRIDE and data & 0xFFFF == wire.RS_VOLTAGE:
            _read_voltage(battery_v, data)
    elif motor.family == ROBSTRIDE and frame_type == wire.RS_STATE and data & 0xFFFFFF == VERSION_REPLY:
        pass  # A late reply to the set-up's version request. Its frame type is RS_STATE, but it holds no state.
    elif motor.family != ROBSTRIDE or frame_type == wire.RS_STATE:
        if motor.family == ROBSTRIDE:
            _read_robstride_state(motor, reading, _swap_bytes(data), identifier)
        else:
            _read_mit_state(motor, reading, _swap_bytes(data), int(frame.length))
        reading.position = correct_position(motor.turn, reading.position, bus.sent_ns)
        motor.awaiting_reply = 0
        motor.missing_replies = max(motor.missing_replies - 1, 0)
        if not bus.late_ns:  # While the bus is late, no reading counts as fresh.
            reading.stamp_ns = bus.sent_ns  # A motor reports the state that it has when the command arrives.
        if bus.late_pauses >= lateness.LATE_PAUSES_FOR_FAULT:
            latch(reading, status.LATE, 0)
        if motor.stage == RUNNING and not motor.enabled:
            latch(reading, status.SWITCHED_OFF, 0)
        if motor.stage != DISABLED and awaits_pose_confirmation(motor.turn):
            latch(reading, status.POSE_LOST, 0)
    elif frame_type == wire.RS_FAULTS and data & 0xFFFFFFFF:
        latch(reading, status.ROBSTRIDE_REPORT, data & 0xFFFFFFFF)


@kernel
def decode(
    readings: Records[Reading],
    battery_v: Floats,
    motors: Records[MotorState],
    buses: Records[BusState],
    errors: Ints,
    frames: Records[CanFrame],
    count: int,
) -> int:
    """Store the first `count` frames in the readings, oldest first. Return how many motors have yet to reply."""
    for frame_index in range(count):
        frame = frames[frame_index]
        identifier = int(frame.id)
        if identifier & wire.ERROR:
            errors[CORRUPT] += 1
            if identifier & wire.ERROR_BUS_OFF:
                for index in range(len(motors)):
                    latch(readings[motors[index].joint_index], status.BUS_OFF, 0)
        elif not identifier & wire.REMOTE:
            for index in range(len(motors)):
                motor = motors[index]
                if _is_from(motor, identifier, frame.data & 0xFF):
                    _read_reply(frame, motor, readings[motor.joint_index], battery_v, errors, buses[0])
                    break
    unanswered = 0
    for index in range(len(motors)):
        motor = motors[index]
        unanswered += motor.awaiting_reply
        if motor.enable_overdue:
            latch(readings[motor.joint_index], status.NOT_ENABLED, 0)
    return unanswered
