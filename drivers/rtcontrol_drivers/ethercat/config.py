"""Reads an EtherCAT chain's settings from the robot file, and makes every check that needs no drive."""

import math
import struct
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

import msgspec

from rtcontrol.errors import InputError, unknown
from rtcontrol.files import Positive, Section, convert
from rtcontrol.loop.device import COLLECT_SHARE, Wiring
from rtcontrol.robot.schema import Joint
from rtcontrol_drivers.encoder_turns import INCREMENTAL, MULTI_TURN
from rtcontrol_drivers.ethercat.objects import ELMO, INPUTS, OUTPUTS, PADDING, POSITION_MODE, TORQUE_MODE
from rtcontrol_drivers.faults import Faults

MAX_DEVICES = 46  # With more devices, one frame could not both set and read every device's state.
MAX_ENTRIES = 16  # The most objects in one PDO.
MAX_BRAKE_S = 5.0
# The parts of a frame's round trip.
BYTE_NS = 80  # At 100 Mbit/s.
FRAME_OVERHEAD_BYTES = 72
DEVICE_DELAY_NS = 1000
HOST_DELAY_NS = 60_000  # An allowance for Linux and the network card.

STRUCT_FORMATS = {"u8": "<B", "i8": "<b", "u16": "<H", "i16": "<h", "u32": "<I", "i32": "<i", "f32": "<f"}
MODES = {"torque": TORQUE_MODE, "position": POSITION_MODE, "passive": 0}  # The CiA 402 mode of each actuator type.
# One turn of each kind of encoder, as an angle of the shaft that `counts_per_turn` describes.
TURNS_RAD = {"single-turn": math.tau, "multi-turn": MULTI_TURN, "incremental": INCREMENTAL}

Index = Annotated[int, msgspec.Meta(ge=0x1000, le=0xFFFF)]
Entries = Annotated[list[str | int], msgspec.Meta(max_length=MAX_ENTRIES)]


class Sdo(Section, frozen=True):
    """A value that the robot file asks to have written to a drive's object during set-up."""

    index: Index
    type: Literal["u8", "i8", "u16", "i16", "u32", "i32", "f32"]
    value: int | float
    subindex: Annotated[int, msgspec.Meta(ge=0, le=255)] = 0

    def __post_init__(self) -> None:
        try:
            self.data()
        except (struct.error, OverflowError):
            raise ValueError(
                f"value is {self.value}, which {self.type} cannot hold. Correct `value` or `type`."
            ) from None

    def data(self) -> bytes:
        """Return the value as the bytes that are sent."""
        return struct.pack(STRUCT_FORMATS[self.type], self.value)


class Temperature(Section, frozen=True):
    """Where a drive reports its temperature. CiA 402 defines no object for this, so each maker has its own."""

    entry: int  # The PDO entry: index << 16 | subindex << 8 | bits.
    unit_c: Positive = 1.0  # Degrees Celsius for each count.

    def __post_init__(self) -> None:
        if self.entry & 0xFF != 16:
            raise ValueError(f"entry is 0x{self.entry:08X}. Expected a PDO entry of 16 bits, such as 0x22A20010.")


class DriveSettings(Section, frozen=True, kw_only=True):
    """A joint's `settings` in the robot file. A key that is missing here is taken from the device's table."""

    counts_per_turn: Positive | None = None
    velocity_unit: Literal["counts/s", "rpm", "0.1 rpm", "0.01 rpm", "0.001 rpm"] | None = None
    encoder: Literal["single-turn", "multi-turn", "incremental"] = "single-turn"  # See `encoder_turns`.
    rated_torque_nm: Positive | None = None  # By default, this is read from the drive.
    vendor_id: int | None = None
    product_code: int | None = None
    outputs: Entries | None = None
    inputs: Entries | None = None
    output_pdo: Index | None = None  # See `pdo_indexes` for the defaults.
    input_pdo: Index | None = None
    fixed_pdos: bool = False  # True for a drive whose PDOs cannot be changed. They are then only checked.
    temperature: Temperature | None = None
    sdo: list[Sdo] = []
    # How long the drive takes to release or to close its holding brake, or 0 if it has none.
    brake_s: Annotated[float, msgspec.Meta(ge=0, le=MAX_BRAKE_S)] = 0.0

    def pdo_indexes(self, vendor_id: int) -> tuple[int, int]:
        """Return the output PDO and the input PDO to use on a drive from this maker."""
        # On an Elmo drive, the first PDOs are fixed and only these two can be mapped.
        output_pdo, input_pdo = (0x1607, 0x1A07) if vendor_id == ELMO and not self.fixed_pdos else (0x1600, 0x1A00)
        return self.output_pdo or output_pdo, self.input_pdo or input_pdo


class ChainSettings(DriveSettings, frozen=True, kw_only=True):
    """The device's table in the robot file."""

    interface: Annotated[str, msgspec.Meta(pattern=r"^[!-.0-~]{1,15}$")]  # A longer name overruns a buffer in SOEM.
    distributed_clocks: bool = True
    overlapped_image: bool = False  # True to let each device's inputs replace its outputs in the frame.
    faults: Faults = Faults()


class Axis(NamedTuple):
    """One drive on the chain, and the joint that it moves."""

    name: str  # The joint's name.
    joint_index: int  # The joint's index in the robot's order.
    id: int  # The drive's position on the chain, counted from 1.
    joint: Joint
    settings: DriveSettings
    mode: int  # The CiA 402 mode, or 0 for a passive joint.
    rad_per_count: float
    velocity_unit_rad_s: float
    outputs: list[int]  # The entries of the PDO that the drive receives.
    inputs: list[int]  # The entries of the PDO that the drive sends.


def pdo_bytes(entries: list[int]) -> int:
    """Return the size of a PDO that has these entries."""
    return sum(entry & 0xFF for entry in entries) // 8


def read_chain(wiring: Wiring) -> tuple[ChainSettings, list[Axis]]:
    """Return the chain's settings and its axes, in the order of the chain. Raise InputError if they cannot work."""
    chain = convert(wiring.settings, ChainSettings, wiring.where)
    if not wiring.joints or wiring.robot.imu.device == wiring.name:
        raise InputError(
            f'{wiring.where}: a chain serves joints, and no IMU. Set device = "{wiring.name}" on its joints, and not '
            "in [imu]."
        )
    drive_keys = DriveSettings.__struct_fields__
    defaults = {key.lower(): value for key, value in wiring.settings.items() if key.lower() in drive_keys}
    axes_by_id: dict[int, Axis] = {}
    for joint_index, (name, joint) in wiring.joints.items():
        where = f"{wiring.robot.source}, joints.{name}"
        if joint.id is None or not 0 < joint.id <= MAX_DEVICES:
            raise InputError(
                f"{where}: id is {joint.id}. Give the drive's position on the chain, from 1 (next to the computer) "
                f"to {MAX_DEVICES}."
            )
        if joint.id in axes_by_id:
            other = axes_by_id[joint.id].name
            raise InputError(f"{where}: id {joint.id} is also that of {other}. Give each its own drive.")
        overrides = {key.lower(): value for key, value in joint.settings.items()}
        settings = convert(defaults | overrides, DriveSettings, f"{where}.settings")
        axes_by_id[joint.id] = _make_axis(name, joint_index, joint, settings, where)
    axes = [axes_by_id[position] for position in sorted(axes_by_id)]
    _check_round_trip(axes, wiring)
    cycle_time(wiring)  # This refuses a period that a drive cannot be given.
    return chain, axes


def cycle_time(wiring: Wiring) -> tuple[int, int]:
    """Return the loop's period as (value, exponent), meaning value x 10^exponent seconds. The value fits one byte."""
    for exponent in (-3, -4, -5, -6):
        value, remainder = divmod(wiring.robot.period_ns, 10 ** (9 + exponent))
        if not remainder and value < 256:
            return value, exponent
    raise InputError(
        f"{wiring.where}: a drive cannot be given a period of {wiring.robot.period_ns / 1e6:g} ms. "
        "Choose a rate_hz with a round period, such as 250, 400, 500, 1000 or 2000."
    )


def _check_round_trip(axes: list[Axis], wiring: Wiring) -> None:
    """Refuse a chain whose frame takes longer than the loop waits for its devices."""
    image_bytes = sum(pdo_bytes(axis.outputs) + pdo_bytes(axis.inputs) for axis in axes)
    round_trip_ns = (image_bytes + FRAME_OVERHEAD_BYTES) * BYTE_NS + axes[-1].id * DEVICE_DELAY_NS + HOST_DELAY_NS
    if round_trip_ns > COLLECT_SHARE * wiring.robot.period_ns:
        raise InputError(
            f"{wiring.where}: a frame's round trip takes {round_trip_ns / 1e3:.0f} us or more. Map fewer objects, or "
            f"lower rate_hz to {int(COLLECT_SHARE * 1e9 / round_trip_ns)}."
        )


def _make_axis(name: str, joint_index: int, joint: Joint, settings: DriveSettings, where: str) -> Axis:
    if joint.drive not in MODES:
        raise InputError(
            f'{where}: drive is "pd", but a CiA 402 drive takes no gains. Use "torque", which runs the PD law on '
            'the host, or "position".'
        )
    if settings.counts_per_turn is None or settings.velocity_unit is None:
        raise InputError(
            f"{where}: each model of drive has its own units. Give counts_per_turn and velocity_unit from its "
            "manual, in the device's table or in this joint's settings."
        )
    mode = MODES[joint.drive]
    rad_per_count = math.tau / settings.counts_per_turn
    if settings.velocity_unit == "counts/s":
        velocity_unit_rad_s = rad_per_count
    else:
        rpm = float(settings.velocity_unit.removesuffix("rpm") or 1)
        velocity_unit_rad_s = rpm * math.tau / 60
    farthest_rad = max(map(abs, joint.range_rad)) * joint.gear + abs(joint.zero_rad)
    if joint.limits_rad != "none" and farthest_rad / rad_per_count >= 1 << 31:
        raise InputError(
            f"{where}: its limits, in encoder counts, do not fit in 32 bits. Check gear and counts_per_turn."
        )

    target = {TORQUE_MODE: ["target_torque"], POSITION_MODE: ["target_position"]}.get(mode, [])
    needed_outputs = ["controlword", *target]
    needed_inputs = ["statusword", "position", "velocity"]
    temperature = [settings.temperature.entry] if settings.temperature else []
    outputs = settings.outputs or needed_outputs
    inputs = settings.inputs or [*needed_inputs, "torque", "error_code", "mode_display", PADDING, *temperature]
    return Axis(
        name=name,
        joint_index=joint_index,
        id=joint.id or 0,
        joint=joint,
        settings=settings,
        mode=mode,
        rad_per_count=rad_per_count,
        velocity_unit_rad_s=velocity_unit_rad_s,
        outputs=_pdo_entries(outputs, OUTPUTS, needed_outputs, f"{where}, outputs"),
        inputs=_pdo_entries(inputs, INPUTS, [*needed_inputs, *temperature], f"{where}, inputs"),
    )


def _pdo_entries(
    given: Sequence[str | int], names: dict[str, int], needed: Sequence[str | int], where: str
) -> list[int]:
    """Turn a list of object names and numbers into PDO entries, and check that each needed one is there once."""

    def as_entry(item: str | int) -> int:
        if isinstance(item, str):
            if item.lower() not in names:
                raise unknown(where, "object", item, names)
            return names[item.lower()]
        if not 0 < item < 1 << 32 or item & 0xFF not in (8, 16, 24, 32):
            raise InputError(
                f"{where}: found 0x{item:X}. Expected an object's name, or its index, subindex and size (8 to 32 "
                "bits) as one number, such as 0x60400010."
            )
        return item

    entries = [as_entry(item) for item in given]
    for item in needed:
        count = entries.count(as_entry(item))
        if count != 1:
            name = item if isinstance(item, str) else f"0x{item:08X}"
            raise InputError(f"{where}: {name} is listed {count} times. This joint needs it listed once.")
    return entries
