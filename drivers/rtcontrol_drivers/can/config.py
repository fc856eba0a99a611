"""Reads a CAN bus's settings from the robot file, and makes every check that needs no motor."""

from typing import Annotated, Any, NamedTuple

import can
import msgspec

from rtcontrol.errors import InputError, unknown
from rtcontrol.files import Positive, Section, convert
from rtcontrol.loop.device import COLLECT_SHARE, Wiring
from rtcontrol.robot.schema import Joint
from rtcontrol_drivers.can.frames import RS_HOST
from rtcontrol_drivers.can.models import DAMIAO, MODELS, Model
from rtcontrol_drivers.faults import Faults

GAIN_TOLERANCE = 0.1  # The largest fraction of a gain that may be lost when it is rounded down to fit a frame.


class Ranges(Section, frozen=True):
    """Overrides of a model's ranges, for a motor whose firmware uses other values. See `Model` for their meaning."""

    position_rad: Positive | None = None
    velocity_rad_s: Positive | None = None
    torque_nm: Positive | None = None
    kp: Positive | None = None
    kd: Positive | None = None


class MotorSettings(Section, frozen=True):
    """A joint's `settings` in the robot file."""

    model: str | None = None
    ranges: Ranges | None = None
    second_encoder: bool | None = None  # True for a variant that also has an encoder on its output shaft.
    # The firmware version of a RobStride that is too old to report it.
    firmware: Annotated[str, msgspec.Meta(pattern=r"^\d{1,3}(\.\d{1,3}){3}$")] | None = None


class BusSettings(MotorSettings, frozen=True, kw_only=True):
    """The device's table in the robot file. Its MotorSettings keys are defaults for joints that name no model."""

    channel: str | int
    interface: str = "socketcan"
    bitrate: Annotated[int, msgspec.Meta(ge=10_000, le=1_000_000)] = 1_000_000
    options: dict[str, Any] = {}  # Further arguments for python-can's `Bus`.
    accept_no_watchdog: list[str] = []  # The names of models that may be armed although they have no watchdog.
    faults: Faults = Faults()


class Motor(NamedTuple):
    """One motor on the bus, and the joint that it moves."""

    name: str  # The joint's name.
    joint_index: int  # The joint's index in the robot's order.
    id: int  # The motor's CAN id.
    model: Model
    joint: Joint
    stated_firmware: tuple[int, ...] | None = None  # The version that the robot file gives.

    @property
    def driven_without_watchdog(self) -> bool:
        """Whether the motor gets commands, and may keep following the last one if the computer dies."""
        return not self.model.has_watchdog and self.joint.drive != "passive"


def read_bus(wiring: Wiring) -> tuple[BusSettings, list[Motor]]:
    """Return the bus's settings and its motors, in the robot's joint order. Raise InputError if they cannot work."""
    bus = convert(wiring.settings, BusSettings, wiring.where)
    bus = msgspec.structs.replace(bus, interface=bus.interface.lower())
    if bus.interface not in can.VALID_INTERFACES:
        raise unknown(wiring.where, "interface", bus.interface, sorted(can.VALID_INTERFACES))
    if not wiring.joints or wiring.robot.imu.device == wiring.name:
        raise InputError(
            f'{wiring.where}: a CAN bus serves joints, and no IMU. Set device = "{wiring.name}" on its joints, and '
            "not in [imu]."
        )
    motors_by_id: dict[int, Motor] = {}
    for joint_index, (name, joint) in wiring.joints.items():
        where = f"{wiring.robot.source}, joints.{name}"
        if joint.id is None or not 0 < joint.id < RS_HOST:
            found = "it has no id" if joint.id is None else f"id is {joint.id}"
            raise InputError(f"{where}: {found}. Give the motor's CAN id, from 1 to {RS_HOST - 1}.")
        if joint.id in motors_by_id:
            other = motors_by_id[joint.id].name
            raise InputError(f"{where}: id {joint.id} is also that of {other}. Give each motor on a bus its own id.")
        settings = _motor_settings(bus, joint, where)
        firmware = tuple(map(int, settings.firmware.split("."))) if settings.firmware else None
        motor = Motor(name, joint_index, joint.id, _find_model(settings, where), joint, firmware)
        _check_joint_fits_model(motor, where)
        if joint.drive == "pd":
            _check_gains(motor.model, wiring.gains(joint_index), where)
        motors_by_id[joint.id] = motor
    motors = list(motors_by_id.values())
    _check_bus_load(bus, motors, wiring)
    return bus, motors


def bus_load(bus: BusSettings, motors: list[Motor], wiring: Wiring) -> float:
    """Return the fraction of a loop period that one command and one reply for each motor take, at worst."""
    return sum(motor.model.exchange_bits for motor in motors) * wiring.robot.rate_hz / bus.bitrate


def _motor_settings(bus: BusSettings, joint: Joint, where: str) -> MotorSettings:
    """Return a joint's settings, with the missing keys taken from the bus."""
    own = convert(joint.settings, MotorSettings, f"{where}.settings")
    if own.model:  # The bus's settings describe the bus's model, so a joint with its own model inherits none.
        return own
    missing = [key for key in MotorSettings.__struct_fields__ if getattr(own, key) is None]
    return msgspec.structs.replace(own, **{key: getattr(bus, key) for key in missing})


def _find_model(settings: MotorSettings, where: str) -> Model:
    """Return a joint's model, with any overrides from the robot file applied."""
    name = settings.model
    if name is None:
        raise InputError(
            f"{where}: no model is given. In the device's table or this joint's settings, set `model` to one of: "
            f"{', '.join(MODELS)}."
        )
    ranges = settings.ranges or Ranges()
    for model in MODELS.values():
        if model.name.lower() == name.lower():
            encoder_ratio = 1.0 if settings.second_encoder else model.encoder_ratio
            return model._replace(encoder_ratio=encoder_ratio, **msgspec.to_builtins(ranges))
    raise unknown(where, "model", name, MODELS)


def _check_joint_fits_model(motor: Motor, where: str) -> None:
    """Refuse an actuator type that the motor does not support, and limits that its frames cannot express."""
    joint = motor.joint
    model = motor.model
    if joint.drive == "position":
        raise InputError(f'{where}: drive is "position", but a {model.name} gets its gains in each command. Use "pd".')
    farthest_rad = max(abs(angle * joint.sign * joint.gear + joint.zero_rad) for angle in joint.range_rad)
    if joint.limits_rad != "none" and farthest_rad > model.position_rad:
        raise InputError(
            f"{where}: its limits turn the motor {farthest_rad:.1f} rad from zero, and a {model.name} counts only to "
            f"{model.position_rad:.1f}. `gear` must leave out the actuator's own gearbox. Correct `gear` or "
            "limits_rad."
        )
    if joint.drive == "torque" and joint.max_torque_nm != "none" and joint.max_torque_nm / joint.gear > model.torque_nm:
        raise InputError(
            f"{where}: max_torque_nm is {joint.max_torque_nm:g}, more than a command to a {model.name} can hold. "
            f"Lower it to {model.torque_nm * joint.gear:g}."
        )


def _check_gains(model: Model, gains: list[tuple[float, float]], where: str) -> None:
    """Refuse gains that the motor cannot take. `gains` has the robot file's (kp, kd), and then each policy's."""
    for index, (kp, kd) in enumerate(gains):
        source = "the policy's" if index else "the robot file's"
        for key, gain, largest in (("kp", kp, model.kp), ("kd", kd, model.kd)):
            step = largest / model.gain_steps
            if gain > largest or gain % step > GAIN_TOLERANCE * gain:
                raise InputError(
                    f"{where}: {source} {key} is {gain:g} at the motor, and a {model.name} takes 0 to {largest:g} in "
                    f'steps of {step:.2g}. Change the gain, or run the PD law on the host with drive = "torque".'
                )
        if model.family == DAMIAO and kp > 0 and kd == 0:
            raise InputError(
                f"{where}: {source} kd is 0, and without damping a {model.name} can run away. Set kd above 0."
            )


def _check_bus_load(bus: BusSettings, motors: list[Motor], wiring: Wiring) -> None:
    """Refuse a bus on which a tick's frames take longer than the loop waits for its devices."""
    load = bus_load(bus, motors, wiring)
    if load > COLLECT_SHARE:
        raise InputError(
            f"{wiring.where}: {len(motors)} motors at {wiring.robot.rate_hz:g} Hz would load a bus of {bus.bitrate} "
            f"bit/s to {load:.0%}, over {COLLECT_SHARE:.0%}. Spread them over more buses, or lower rate_hz to "
            f"{int(wiring.robot.rate_hz * COLLECT_SHARE / load)}."
        )
