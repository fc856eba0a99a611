"""Reads a Teensy's settings from the robot file, checks them, and builds the firmware's Configure packet."""

import dataclasses
import math
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace

from rtcontrol.errors import InputError, RunError, unknown
from rtcontrol.files import Positive, Section, convert
from rtcontrol.loop.device import Wiring
from rtcontrol.robot.schema import Joint
from rtcontrol.state import Table
from rtcontrol_drivers.dynamixel import models as dynamixel
from rtcontrol_drivers.dynamixel.settings import Member, ServoSettings, read_settings
from rtcontrol_drivers.faults import Faults
from rtcontrol_drivers.kondo import protocol as ics
from rtcontrol_drivers.teensy.protocol import C, new

SUPPLY_V = 3.3  # The voltage at which an analog pin reads full scale.
# For each active level of a switch: the `per_volt` and `zero_v` that make the switch read 1 when it is active.
SWITCHES = {"low": (-1 / SUPPLY_V, SUPPLY_V), "high": (1 / SUPPLY_V, 0.0)}
TEENSY_41_PINS = range(38, 42)  # The analog pins that a Teensy 4.0 lacks.
ANALOG_PINS = (*range(14, 28), *TEENSY_41_PINS)
UART_PINS = {3: (14, 15), 4: (16, 17), 5: (20, 21), 6: (24, 25)}  # The UARTs whose pins are also analog pins.
DYNAMIXEL_BAUDS = (57_600, 115_200, 1_000_000, 2_000_000, 3_000_000, 4_000_000)  # A Teensy does not support 4.5 Mbaud.
DEFAULT_RATE_HZ = 500.0  # How often each bus commands and reads its servos.
Uart = Annotated[int, msgspec.Meta(ge=1, le=8)]


class BusSettings(ServoSettings, frozen=True, kw_only=True):
    """One entry of the device's `buses`."""

    uart: Uart
    protocol: Literal["ics", "dynamixel"]
    baud: int
    echo: bool = False  # True if the UART receives what it sends.

    def __post_init__(self) -> None:
        bauds = ics.BAUDS if self.protocol == "ics" else DYNAMIXEL_BAUDS
        if self.baud not in bauds:
            raise ValueError(f"baud is {self.baud}. Expected the servos' rate, one of {', '.join(map(str, bauds))}.")


class JointSettings(ServoSettings, frozen=True, kw_only=True):
    """A joint's `settings` in the robot file."""

    uart: Uart


class Analog(Section, frozen=True):
    """An analog input, whose value is (the pin's voltage - zero_v) x per_volt."""

    pin: int
    per_volt: Positive
    zero_v: float = 0.0


class BoardFaults(Faults, frozen=True):
    """The faults of an emulated Teensy."""

    estop: bool = False  # The e-stop's pin is open.


class Settings(Section, frozen=True, kw_only=True):
    """The device's table in the robot file."""

    buses: list[BusSettings]
    serial: int | str | None = None
    port: str | None = None
    rate_hz: Annotated[float, msgspec.Meta(ge=50, le=2000)] | None = None  # By default, DEFAULT_RATE_HZ.
    battery: Analog | None = None
    foot_loads: dict[str, Analog] = {}
    let_go_at_start: bool = False  # Start even if servos may be holding, and make them limp.
    faults: BoardFaults = BoardFaults()


@dataclasses.dataclass(frozen=True)
class Servo:
    """One servo behind the Teensy, and the joint that it moves."""

    joint_index: int  # The joint's index in the robot's order.
    name: str  # The joint's name.
    joint: Joint
    id: int
    bus: BusSettings
    dynamixel: Member | None  # None for a Kondo.

    @property
    def scale(self) -> tuple[int, float]:
        """The count at an actuator angle of zero, and the radians for each count."""
        return (dynamixel.CENTRE, dynamixel.RAD_PER_COUNT) if self.dynamixel else (ics.CENTRE, ics.RAD_PER_COUNT)

    def counts(self, joint_rad: float) -> float:
        """Return the servo's position, in counts, at this joint angle."""
        centre, rad_per_count = self.scale
        return centre + (joint_rad * self.joint.sign * self.joint.gear + self.joint.zero_rad) / rad_per_count


class BoardConfig:
    """A Teensy's checked settings.

    `servos` and `analogs` are in the firmware's order: for `analogs`, that is the foot loads, the named inputs and
    then the battery. `configure` is the Configure packet.
    """

    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        settings = convert(wiring.settings, Settings, wiring.where)
        self.settings = settings
        if wiring.robot.imu.device == wiring.name:
            raise InputError(f"{wiring.where}: imu.device names the Teensy, which reads no IMU. Name the IMU's device.")
        if not 0 < len(wiring.joints) <= C.MAX_SERVOS:
            raise InputError(
                f"{wiring.where}: {len(wiring.joints)} joints name this device. Expected 1 to {C.MAX_SERVOS}."
            )
        if settings.serial is not None and settings.port:
            raise InputError(f"{wiring.where}: found both serial and port. Keep one.")
        self.servos = self._servos()
        self.analogs = self._analogs()
        self.configure = self._configure()

    def check_board(self, board: int) -> None:
        """Refuse analog pins that the board does not have, which would read 0 V. `board` is 40 for a Teensy 4.0, or 41
        for a 4.1.
        """
        missing = [analog.pin for analog in self.analogs if analog.pin in TEENSY_41_PINS]
        if board == 40 and missing:
            raise RunError(
                f"{self._wiring.where}: pin {missing[0]} is an analog input only on a Teensy 4.1, and this board is a "
                "4.0. Use a free pin from 14 to 27."
            )

    def check_settings_have_effect(self) -> None:
        """Refuse to arm with a setting that would be ignored."""
        wiring = self._wiring
        if self.settings.rate_hz is not None and self.settings.rate_hz < wiring.robot.rate_hz:
            raise RunError(
                f"{wiring.where}: rate_hz = {self.settings.rate_hz:g} has no effect, because the buses never run "
                f"slower than the loop, at {wiring.robot.rate_hz:g} Hz. Remove it."
            )
        for servo in self.servos:
            own = convert(servo.joint.settings, JointSettings, wiring.where)
            for key in ServoSettings.__struct_fields__:
                if not servo.dynamixel and (getattr(own, key) or getattr(servo.bus, key)):
                    raise RunError(
                        f"{wiring.where}: `{key}` has no effect on {servo.name}, which is a Kondo. Remove it from "
                        f"the joint's settings and from the bus of UART {servo.bus.uart}."
                    )

    def _servos(self) -> list[Servo]:
        wiring = self._wiring
        buses = {bus.uart: bus for bus in self.settings.buses}
        if len(buses) < len(self.settings.buses):
            raise InputError(f"{wiring.where}.buses: a UART is listed twice. Give each once.")
        uarts = {}
        for name, joint in wiring.joints.values():
            where = f"{wiring.robot.source}, joints.{name}"
            uart = convert(joint.settings, JointSettings, f"{where}.settings").uart
            uarts[name] = uart
            if uart not in buses:
                raise InputError(f"{where}: UART {uart} is not among devices.{wiring.name}.buses. Add it there.")
            if joint.drive != "position":
                raise InputError(f'{where}: drive is {joint.drive!r}. Behind a Teensy, set it to "position".')
            if buses[uart].protocol == "ics" and (joint.id is None or joint.id > ics.MAX_ID):
                raise InputError(f"{where}: its id is {joint.id}. Give the servo's id, from 0 to {ics.MAX_ID}.")
        dynamixels: dict[str, Member] = {}
        for uart, bus in buses.items():
            names = [name for name in uarts if uarts[name] == uart]
            if bus.protocol == "dynamixel" and names:
                dynamixels |= {member.name: member for member in self._dynamixels(bus, names)}
        servos: dict[tuple[int, int], Servo] = {}
        for joint_index, (name, joint) in wiring.joints.items():
            servo = Servo(joint_index, name, joint, joint.id or 0, buses[uarts[name]], dynamixels.get(name))
            first = servos.setdefault((servo.bus.uart, servo.id), servo)
            if first is not servo:
                raise InputError(
                    f"{wiring.where}: {first.name} and {name} both have id {servo.id} on UART {servo.bus.uart}. Give "
                    "each its own id."
                )
        return list(servos.values())

    def _dynamixels(self, bus: BusSettings, names: list[str]) -> list[Member]:
        """Return the named joints' servos, as the Dynamixel driver reads them when this bus is its device."""
        wiring = self._wiring
        joints = {}
        for name, joint in wiring.robot.joints.items():
            if name in names:
                without_uart = {key: value for key, value in joint.settings.items() if key.lower() != "uart"}
                joints[name] = replace(joint, settings=without_uart)
            else:
                joints[name] = replace(joint, device=None)
        table = {"port": f"UART {bus.uart}", "baud": bus.baud, "model": bus.model, "registers": bus.registers}
        _, members = read_settings(
            dataclasses.replace(wiring, settings=table, robot=replace(wiring.robot, joints=joints))
        )
        model = members[0].model
        if model.family is not dynamixel.PROTOCOL_2:
            raise InputError(
                f"{wiring.where}: the {model.name} speaks {model.family.title}, and the firmware only Protocol 2.0. "
                'Use a USB adapter, with driver = "dynamixel".'
            )
        return members

    def _analogs(self) -> list[Analog]:
        settings = self.settings
        robot = self._wiring.robot
        where = self._wiring.where
        for foot in settings.foot_loads:
            if foot not in robot.feet:
                raise unknown(f"{where}.foot_loads", "foot", foot, robot.feet)
        feet = robot.feet if settings.foot_loads else []
        if missing := [foot for foot in feet if foot not in settings.foot_loads]:
            raise InputError(f"{where}.foot_loads: no pin for {', '.join(missing)}. Give one for every foot.")
        if feet and not robot.foot_sensors:
            raise InputError(
                f"{where}.foot_loads: the robot has no foot sensors. Add foot_sensors = true at the top of the robot "
                "file."
            )
        analogs = [settings.foot_loads[foot] for foot in feet]
        for name, input_spec in self._wiring.inputs.items():
            per_volt, zero_v = (
                (input_spec.per_volt, input_spec.zero_v) if input_spec.per_volt else SWITCHES[input_spec.active]
            )
            where_given = f"{robot.source}, inputs.{name}.pins"
            analogs += [Analog(pin, per_volt, zero_v) for pin in convert(input_spec.pins, list[int], where_given)]
        analogs += [settings.battery] if settings.battery else []
        if len(analogs) > C.MAX_ANALOGS:
            raise InputError(f"{where}: {len(analogs)} analog inputs. Expected {C.MAX_ANALOGS} at most.")
        taken = {pin for bus in settings.buses for pin in UART_PINS.get(bus.uart, ())}
        for analog in analogs:
            free = [pin for pin in ANALOG_PINS if pin not in taken]
            if analog.pin not in free:
                raise InputError(f"{where}: pin {analog.pin} is not a free analog pin. Use one of {str(free)[1:-1]}.")
            taken.add(analog.pin)
        return analogs

    def _configure(self) -> Table:
        robot = self._wiring.robot
        packet = new("Configure")
        config = packet[0]
        config["protocol"] = C.PROTOCOL_VERSION
        config["timeout_us"] = robot.timeout_ns // 1000
        rate_hz = self.settings.rate_hz or DEFAULT_RATE_HZ
        # A bus runs at least as often as the loop, and the firmware requires five bus cycles within the timeout.
        config["cycle_us"] = min(1e6 / rate_hz, robot.period_ns // 1000, config["timeout_us"] // 5)
        config["servo_count"] = len(self.servos)
        config["analog_count"] = len(self.analogs)
        config["analog_pins"][: len(self.analogs)] = [analog.pin for analog in self.analogs]
        for index, servo in enumerate(self.servos):
            bus = servo.bus
            joint = servo.joint
            bus_kind = C.BUS_DYNAMIXEL if servo.dynamixel else C.BUS_ICS
            config["buses"][bus.uart - 1] = (bus.baud, bus_kind, bus.echo)
            lowest, highest = (0, dynamixel.COUNTS - 1) if servo.dynamixel else (ics.LOW, ics.HIGH)
            if not lowest <= servo.counts(joint.stand_rad) <= highest:
                raise InputError(
                    f"{robot.source}, joints.{servo.name}: stand_rad is at {servo.counts(joint.stand_rad):.0f} counts, "
                    f"but the servo turns only from {lowest} to {highest}. Correct zero_rad, or refit the horn."
                )
            limits = [round(min(max(servo.counts(end), lowest), highest)) for end in joint.range_rad]
            _, rad_per_count = servo.scale
            speed = math.inf if joint.max_speed_rad_s == "none" else joint.max_speed_rad_s * joint.gear / rad_per_count
            entry = config["servos"][index]
            entry["uart"] = bus.uart - 1
            entry["id"] = servo.id
            entry["max_temperature_c"] = min(joint.max_temperature_c, 255)
            entry["low"] = min(limits)
            entry["high"] = max(limits)
            entry["max_speed"] = math.ceil(min(speed, C.MAX_SPEED))
        return packet
