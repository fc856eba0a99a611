"""The robot file's settings for a bus of servos, and the checks that need no open port."""

from dataclasses import dataclass
from typing import Annotated

import msgspec

from rtcontrol.errors import InputError, RunError, unknown
from rtcontrol.files import Section, convert
from rtcontrol.loop.device import Wiring
from rtcontrol.robot.schema import Joint
from rtcontrol_drivers.dynamixel.models import (
    PROTOCOL_2,
    WATCHDOG_STEP_NS,
    Model,
    find_model,
)
from rtcontrol_drivers.dynamixel.protocol import MAX_ID
from rtcontrol_drivers.dynamixel.records import MAX_SERVOS
from rtcontrol_drivers.faults import Faults

SLACK_COUNTS = 2  # Limits may be this far out of range, so that a limit of pi passes however it was rounded.


class ServoSettings(Section, frozen=True, kw_only=True):
    """A joint's `settings` table. The same keys in the device's table give the defaults."""

    model: str | None = None
    registers: dict[str, int] = {}


class BusSettings(ServoSettings, frozen=True, kw_only=True):
    """The device's table in the robot file."""

    port: str
    baud: Annotated[int, msgspec.Meta(ge=9600, le=4_500_000)] = 1_000_000
    fast_read: bool = True  # Whether to use Fast Sync Read, if every servo's firmware has it.
    on_battery: bool = True  # Whether to report the servos' supply voltage as the battery voltage.
    let_go_at_start: bool = False  # Whether servos whose torque is on at start-up may be made limp.
    faults: Faults = Faults()


@dataclass(frozen=True)
class Member:
    """One servo of the bus, as the robot file describes it."""

    joint_index: int  # In the robot's list of joints.
    name: str  # The joint's name.
    joint: Joint
    id: int
    model: Model
    registers: dict[str, int]  # The raw values to write at set-up, by register name.

    def fits_between(self, low: int, high: int) -> bool:
        """Return whether the joint's limits lie between these position counts. Always true for a joint that is not
        position-controlled.
        """
        if self.joint.drive != "position":
            return True
        family = self.model.family
        lower, upper = (family.centre + angle / family.rad_per_count for angle in self.range_rad)
        return low - SLACK_COUNTS <= lower and upper <= high + SLACK_COUNTS

    @property
    def range_rad(self) -> list[float]:
        """The joint's lower and upper limits, converted to actuator angles."""
        joint = self.joint
        return sorted(angle * joint.sign * joint.gear + joint.zero_rad for angle in joint.range_rad)


def read_settings(wiring: Wiring) -> tuple[BusSettings, list[Member]]:
    """Check the device's table and its joints, and return the settings and the servos."""
    settings = convert(wiring.settings, BusSettings, wiring.where)
    where = wiring.where
    if wiring.robot.imu.device == wiring.name:
        raise InputError(f"{where}: imu.device names this bus, which has only servos. Name the IMU's own device.")
    if not 0 < len(wiring.joints) <= MAX_SERVOS:
        raise InputError(f"{where}: {len(wiring.joints)} joints name this device. Expected 1 to {MAX_SERVOS}.")
    members = [_read_member(wiring, settings, index) for index in wiring.joints]
    first = members[0]
    by_id = {member.id: member for member in members}
    for member in members:
        if by_id[member.id] is not member:
            raise InputError(
                f"{where}: {member.name} and {by_id[member.id].name} both have id {member.id}. Give each its own id."
            )
        if member.model.family is not first.model.family:
            raise InputError(
                f"{where}: {first.name} speaks {first.model.family.title} and {member.name} "
                f"{member.model.family.title}. Put each kind on a port of its own."
            )
    if first.model.family is PROTOCOL_2 and wiring.robot.timeout_ns < WATCHDOG_STEP_NS:
        raise InputError(f"{where}: the servos' watchdog counts in steps of 20 ms. Raise timeout_s to 0.02 or more.")
    return settings, members


def require_effective_registers(wiring: Wiring) -> None:
    """Refuse to arm if a joint sets `registers` of its own, but does not use the servo's position controller."""
    for name, joint in wiring.joints.values():
        where = f"{wiring.robot.source}, joints.{name}.settings"
        if joint.drive != "position" and convert(joint.settings, ServoSettings, where).registers:
            raise RunError(f'{where}: `registers` has no effect with drive = "{joint.drive}". Remove it.')


def _read_member(wiring: Wiring, bus: BusSettings, index: int) -> Member:
    name, joint = wiring.joints[index]
    where = f"{wiring.robot.source}, joints.{name}"
    own = convert(joint.settings, ServoSettings, f"{where}.settings")
    if joint.id is None or joint.id > MAX_ID:
        raise InputError(f"{where}: found {'no id' if joint.id is None else joint.id}. Give its id, 0 to {MAX_ID}.")
    model_name = own.model or bus.model
    if not model_name:
        raise InputError(f'{where}: no model is given. Add one to devices.{wiring.name}, such as model = "XM430-W350".')
    model = find_model(model_name, where if own.model else wiring.where)

    actuator_types = ["position", "passive"]
    if model.family is PROTOCOL_2 and model.effort == "current":
        actuator_types.append("torque")
    if joint.drive not in actuator_types:
        choices = " or ".join(actuator_types)
        raise InputError(f"{where}: drive is {joint.drive!r}. On the {model.name}, set it to {choices}.")

    # By default, clear any speed and acceleration limits that another program left. They would make the servo lag.
    # A Feetech leaves the factory with such a limit in `max_acceleration`.
    registers = {name: 0 for name in ("max_acceleration", "acceleration", "speed") if name in model.family.tunable}
    registers |= {key.lower(): value for key, value in (*bus.registers.items(), *own.registers.items())}
    for key, value in registers.items():
        if key not in model.family.tunable:
            raise unknown(where, "register", key, model.family.tunable)
        valid = model.family.tunable[key]
        if value not in valid:
            raise InputError(f"{where}: {key} is {value}. On the {model.name}, set it from {valid[0]} to {valid[-1]}.")

    member = Member(index, name, joint, joint.id, model, registers)
    if not member.fits_between(0, model.family.max_position):
        reach_rad = -model.family.angle_rad(0)
        low, high = member.range_rad
        raise InputError(
            f"{where}: its limits take the servo from {low:.2f} to {high:.2f} rad, but it turns only from "
            f"-{reach_rad:.2f} to {reach_rad:.2f}. Narrow limits_rad, or refit the horn to bring zero_rad nearer 0."
        )
    return member
