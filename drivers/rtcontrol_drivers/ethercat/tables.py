"""The records in which the EtherCAT kernels keep the state of each drive."""

import math

import numpy as np

from rtcontrol.records import Record
from rtcontrol.state import Table
from rtcontrol_drivers.encoder_turns import EncoderTurn
from rtcontrol_drivers.ethercat.config import Axis, pdo_bytes
from rtcontrol_drivers.ethercat.image import Image
from rtcontrol_drivers.ethercat.objects import INPUTS, OUTPUTS

# The CiA 402 states, as a drive reports them.
NOT_READY = 0
DISABLED = 1
READY = 2
SWITCHED_ON = 3
ENABLED = 4
QUICK_STOP = 5
FAULT = 6
STATE_NAMES = ("not ready", "switch on disabled", "ready to switch on", "switched on", "enabled", "quick stop", "fault")

# The stages: what the driver is doing with a drive.
OFF = 0
STARTING = 1  # The driver is stepping the drive towards ENABLED.
ON = 2  # The drive has been enabled, and gets the loop's commands.
STOPPING = 3  # The drive has been told to disable operation. It stays enabled until its brake, if any, has closed.

# How long a drive may take to be enabled or disabled, not counting the time that its brake needs.
ENABLE_TIMEOUT_NS = 500_000_000

MAX_TORQUE_COUNTS = 0x7FFF  # Torques are 16-bit numbers, in thousandths of the rated torque.


class ImageOffsets(Record):
    """The byte offset of each of a drive's objects in the process image, or -1 if the object is not mapped."""

    controlword: int
    target_position: int
    target_torque: int
    torque_limit: int
    mode: int
    statusword: int
    position: int
    velocity: int
    torque: int
    error_code: int
    mode_display: int
    voltage: int
    temperature: int


class AxisState(Record):
    """One drive's constants, what it last reported, and what it was last sent."""

    joint_index: int
    mode: int  # The CiA 402 mode, or 0 for a passive joint.
    rad_per_count: float
    velocity_unit: float  # rad/s for each count.
    torque_unit: float  # N m for each count.
    temperature_unit: float  # Degrees Celsius for each count.
    torque_limit: int  # In counts of `torque_unit`.
    enable_timeout_ns: int  # How long the drive may take to be enabled or disabled, including its brake's time.
    offsets: ImageOffsets
    turn: EncoderTurn
    answered: int  # 1 if the process image holds fresh inputs from this drive.
    state: int  # The CiA 402 state.
    reported_mode: int  # The mode that the drive reports. It equals `mode` if that object is not mapped.
    position_counts: int
    stage: int  # OFF, STARTING, ON or STOPPING.
    stage_since_ns: int
    start_counts: int  # The target with which the drive was enabled.
    fade_in_ns: int  # The time after enabling over which the command fades in.
    controlword: int  # The last controlword that was sent.
    enabling_cycles: int  # For how many cycles in a row the controlword has been "enable operation".
    target_counts: int  # The last target position that was sent.


def axis_table(axes: list[Axis], image: Image, rated_torques_nm: list[float]) -> Table:
    """Return an AxisState for each axis."""
    table = np.zeros(len(axes), AxisState.dtype)
    table["offsets"] = -1
    for row, axis, rated_nm in zip(table, axes, rated_torques_nm, strict=True):
        temperature = axis.settings.temperature
        row["joint_index"] = axis.joint_index
        row["mode"] = axis.mode
        row["rad_per_count"] = axis.rad_per_count
        row["velocity_unit"] = axis.velocity_unit_rad_s
        row["torque_unit"] = rated_nm / 1000
        row["temperature_unit"] = temperature.unit_c if temperature else 0
        row["torque_limit"] = torque_limit_counts(axis, rated_nm)
        row["enable_timeout_ns"] = ENABLE_TIMEOUT_NS + round(axis.settings.brake_s * 1e9)
        inputs = INPUTS | ({"temperature": temperature.entry} if temperature else {})
        for entries, starts, objects in ((axis.outputs, image.outputs, OUTPUTS), (axis.inputs, image.inputs, inputs)):
            for name, entry in objects.items():
                if entry in entries:
                    entries_before = entries[: entries.index(entry)]
                    row["offsets"][name] = starts[axis.id - 1] + pdo_bytes(entries_before)
    return table


def torque_limit_counts(axis: Axis, rated_nm: float) -> int:
    """Return the joint's torque limit at the motor, in thousandths of the rated torque."""
    joint = axis.joint
    limit_nm = math.inf if joint.max_torque_nm == "none" else joint.max_torque_nm / joint.gear
    return int(min(limit_nm / rated_nm * 1000, MAX_TORQUE_COUNTS))
