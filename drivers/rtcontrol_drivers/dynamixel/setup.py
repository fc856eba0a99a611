"""Checking that the servos are the ones in the robot file, and configuring them. Nothing here enables the torque."""

from collections.abc import Sequence
from typing import NamedTuple

from rtcontrol.errors import RunError
from rtcontrol_drivers.dynamixel import models
from rtcontrol_drivers.dynamixel.bus import Bus
from rtcontrol_drivers.dynamixel.models import FEETECH, PROTOCOL_2
from rtcontrol_drivers.dynamixel.settings import Member

# Bits of a Protocol 2.0 servo's Drive Mode register.
TIMED_PROFILE = 4  # The motion profile is given as times instead of limits.
GOAL_ENABLES = 8  # Writing a goal enables the torque.
FIRST_WATCHDOG_FIRMWARE = 38  # Older Protocol 2.0 firmware has no Bus Watchdog.
FIRST_RELIABLE_FEETECH_FIRMWARE = (3, 10)  # Users report bad replies from 3.9.


class Configured(NamedTuple):
    """What the loop needs to know about a servo after set-up."""

    firmware: int
    low: int  # The lowest goal that the servo accepts, in counts of position or of current.
    high: int  # The highest such goal.
    fatal_errors: int  # The error bits that must stop the robot.
    warning: str | None  # A warning for the operator, worded to follow the servo's name.


def set_up(
    bus: Bus, members: Sequence[Member], timeout_ns: int, where: str, may_let_go: bool = True
) -> list[Configured]:
    """Check and configure the servos, and leave their torque off.

    Nothing is written until every servo has answered with the right model number. Unless `may_let_go` is true, a
    servo that is holding its position is refused too. `where` names the device in error messages.
    """
    _require_answers(bus, members, where)
    configured = []
    try:
        for member in members:
            _require_model(bus, member)
            _require_no_homing_offset(bus, member)
            if not may_let_go:
                require_limp(bus, member)
        for member in members:
            configured.append(_configure(bus, member, timeout_ns))
    except RunError as error:
        raise RunError(f"{where}: {member.name} (id {member.id}) {error}") from None
    return configured


def require_limp(bus: Bus, member: Member) -> None:
    """Refuse a position servo whose torque is on, because it may be holding the robot up."""
    if member.joint.drive == "position" and bus.get(member.id, "torque_enable"):
        raise RunError(
            "is still holding, and starting would drop the robot. Support it, and switch the servos off and on. If "
            "they are meant to power up holding, set let_go_at_start = true."
        )


def _require_answers(bus: Bus, members: Sequence[Member], where: str) -> None:
    """Ping every servo. If any does not answer, raise an error that names the most likely cause."""
    missing = []
    garbled = []
    for member in members:
        if not bus.ping(member.id):
            missing.append(member)
            if bus.heard_noise:
                garbled.append(f"id {member.id}")
    if not missing:
        return
    first = missing[0]
    names = ", ".join(f"{member.name} (id {member.id})" for member in missing)
    other = bus.identify(first.id)  # The servo may speak another protocol.
    if other and other != first.model.name:
        raise RunError(f"{where}: {first.name} (id {first.id}) {_describe_wrong_model(first, other)}")
    if len(missing) == len(members):
        raise RunError(
            f"{where}: no servo answers on {bus.line.port} at {bus.line.baud} baud. Check their power, and that "
            "`baud` is their rate: a new Dynamixel talks at 57600, and a new Feetech at 1000000."
        )
    if garbled:
        raise RunError(
            f"{where}: no clean answer from {names}. Two servos may share {' and '.join(garbled)}: connect them one "
            "at a time, and give each its own id."
        )
    raise RunError(f"{where}: no answer from {names}. Check each one's cable, id and baud rate.")


def _require_model(bus: Bus, member: Member) -> None:
    number = bus.get(member.id, "model")
    if number != member.model.number:
        raise RunError(_describe_wrong_model(member, bus.identify(member.id) or f"number {number}"))


def _require_no_homing_offset(bus: Bus, member: Member) -> None:
    """Refuse a Homing Offset. A servo applies or ignores it, depending on its size and on the operating mode."""
    offset = bus.get(member.id, "homing_offset") if bus.family is PROTOCOL_2 else 0
    if offset:
        raise RunError(
            f"has a Homing Offset of {offset}, expected 0. Set it to 0 with Dynamixel Wizard, and run "
            "`rtcontrol calibrate` to find the joint's zero_rad again."
        )


def _describe_wrong_model(member: Member, name: str) -> str:
    return f"is of the model {name}, but the file says {member.model.name}. Correct its `model`, or its `id`."


def _configure(bus: Bus, member: Member, timeout_ns: int) -> Configured:
    """Put one servo into the state that the loop expects, whatever another program has left in it."""
    servo_id = member.id
    family = bus.family
    bus.ensure(servo_id, "torque_enable", 0)
    fatal_errors = _fatal_errors(bus, servo_id)
    if family is PROTOCOL_2 and _needs_reboot(bus, servo_id, fatal_errors):
        bus.reboot(servo_id)
        bus.ensure(servo_id, "torque_enable", 0)
    bus.ensure(servo_id, "return_delay", 0)
    _change_bits(bus, servo_id, "shutdown", on=models.OVERLOAD | models.OVERHEAT)
    if family is PROTOCOL_2:
        _configure_protocol_2(bus, member, timeout_ns)
    else:
        if "mode" in family.registers:
            bus.ensure(servo_id, "mode", 0)
        # Restore the torque limit of power-up. A shutdown sets it to zero, and another program may have lowered it.
        bus.ensure(servo_id, "torque_limit", bus.get(servo_id, "max_torque"))
    registers = dict(member.registers)
    if family is FEETECH:
        _configure_feetech(bus, member)
        _set_feetech_acceleration(bus, servo_id, registers.pop("max_acceleration"), registers.pop("acceleration"))
    for name, value in registers.items():
        bus.ensure(servo_id, name, value)

    firmware = bus.get(servo_id, "firmware")
    if family is PROTOCOL_2 and firmware < FIRST_WATCHDOG_FIRMWARE:
        raise RunError(f"has firmware {firmware}, and so no watchdog. Update it with Dynamixel Wizard.")
    low, high = _goal_range(bus, member)
    warning = _check_feetech_firmware(bus, servo_id, firmware) if family is FEETECH else None
    return Configured(firmware, low, high, fatal_errors, warning)


def _fatal_errors(bus: Bus, servo_id: int) -> int:
    """Return the error bits that must stop the robot.

    The voltage bit counts only if the servo is set to shut down on it. Most servos keep working, and a full battery
    can be above the highest limit that their registers allow.
    """
    errors = sum(bus.family.errors)
    shuts_down_on_voltage = bus.get(servo_id, "shutdown") & models.VOLTAGE
    return errors if shuts_down_on_voltage else errors & ~models.VOLTAGE


def _configure_protocol_2(bus: Bus, member: Member, timeout_ns: int) -> None:
    servo_id = member.id
    controls_current = member.joint.drive == "torque"
    _change_bits(bus, servo_id, "drive_mode", off=TIMED_PROFILE | GOAL_ENABLES)
    # Changing the mode resets the gains, so the mode must be set before the robot file's registers.
    bus.ensure(servo_id, "mode", models.CURRENT_MODE if controls_current else models.POSITION_MODE)
    if bus.get(servo_id, "watchdog") == models.WATCHDOG_TRIPPED:
        bus.ensure(servo_id, "watchdog", 0)
    bus.ensure(servo_id, "watchdog", timeout_ns // models.WATCHDOG_STEP_NS)
    if controls_current:
        # Changing the mode sets Goal Current to its limit. The servo would use that if the first goal were lost.
        bus.ensure(servo_id, "goal_current", 0)
    _gather_polled_registers(bus, servo_id)


def _configure_feetech(bus: Bus, member: Member) -> None:
    servo_id = member.id
    _change_bits(bus, servo_id, "phase", on=models.FINE_SPEED | models.ZERO_IS_FASTEST, off=models.MANY_TURNS)
    bus.ensure(servo_id, "resolution", 1)  # The number of encoder steps in one position count.
    bus.ensure(servo_id, "goal_time", 0)


def _set_feetech_acceleration(bus: Bus, servo_id: int, cap: int, acceleration: int) -> None:
    """Store the acceleration cap, and make the servo apply it. A cap and an acceleration of 0 mean no limit."""
    try:
        bus.ensure(servo_id, "max_acceleration", cap)
    except RunError:
        stuck = bus.get(servo_id, "max_acceleration")
        raise RunError(
            f"keeps its acceleration cap of {stuck} (address 85), which makes it lag. Update its firmware or, to "
            f"accept the cap, add max_acceleration = {stuck} to `registers`."
        ) from None
    if cap:
        acceleration = min(acceleration, cap)  # The servo does the same.
    # The servo applies the cap only when Acceleration is written. Writing another value first forces that write,
    # and lets the read-back prove that it arrived.
    bus.ensure(servo_id, "acceleration", 0 if acceleration else 1)
    bus.ensure(servo_id, "acceleration", acceleration)


def _check_feetech_firmware(bus: Bus, servo_id: int, major: int) -> str | None:
    """Return a warning if the firmware is older than the first version that users find reliable."""
    minor = bus.get(servo_id, "firmware_minor")
    if (major, minor) >= FIRST_RELIABLE_FEETECH_FIRMWARE:
        return None
    return (
        f"has firmware {major}.{minor}, which is reported to send bad replies. If readings are lost, update it to "
        "3.10 or later with Feetech's FD program."
    )


def _goal_range(bus: Bus, member: Member) -> tuple[int, int]:
    """Return the lowest and the highest goal that the servo accepts. Refuse a joint whose limits exceed that range."""
    if member.joint.drive == "torque":
        max_current = bus.get(member.id, "max_current")
        return -max_current, max_current
    low = bus.get(member.id, "min_position")
    high = bus.get(member.id, "max_position")
    if not member.fits_between(low, high):
        low_rad = bus.family.angle_rad(low)
        high_rad = bus.family.angle_rad(high)
        raise RunError(
            f"has position limits of its own, {low} to {high} ({low_rad:.2f} to {high_rad:.2f} rad), which the "
            "joint's limits_rad go past. Narrow limits_rad, or widen the servo's limits."
        )
    return low, high


def _change_bits(bus: Bus, servo_id: int, name: str, on: int = 0, off: int = 0) -> None:
    """Set the bits `on` and clear the bits `off` in a register, and keep its other bits."""
    bus.ensure(servo_id, name, bus.get(servo_id, name) & ~off | on)


def _needs_reboot(bus: Bus, servo_id: int, fatal_errors: int) -> bool:
    """Return whether a Protocol 2.0 servo has shut down, or has had its Goal PWM lowered.

    Only a reboot ends a shutdown. A reboot also restores Goal PWM, which cannot be written through a Teensy.
    """
    has_shut_down = bool(bus.get(servo_id, "error") & fatal_errors)
    return has_shut_down or bus.get(servo_id, "goal_pwm") != bus.get(servo_id, "max_pwm")


def _gather_polled_registers(bus: Bus, servo_id: int) -> None:
    """Point a Protocol 2.0 servo's indirect addresses at the polled registers, so that one short read gets them all."""
    registers = bus.family.registers
    addresses = b""
    for name in bus.family.polled:
        for byte in range(registers[name].size):
            addresses += (registers[name].address + byte).to_bytes(2, "little")
    bus.ensure_bytes(servo_id, "its indirect addresses", registers["indirect_address"].address, addresses)
