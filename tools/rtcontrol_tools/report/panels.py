"""Which quantities are plotted, with their names and units, and how each is read from the records."""

import math
from typing import Literal, NamedTuple

import numpy as np

from rtcontrol.log.header import Header
from rtcontrol.state import NEVER_NS, Floats, Ints, Mode, Table
from rtcontrol_tools.report.checks import buses, falls, motion


class Panel(NamedTuple):
    """One plot, with its own vertical axis."""

    section: str  # The heading of the page that it goes under.
    title: str
    unit: str = ""
    steps: bool = False  # The value jumps from tick to tick, so it is drawn as steps.
    limit: float | None = None  # Drawn as a dashed line.
    labels: tuple[str, ...] = ()  # Names for the values 0, 1, 2 and so on, in place of numbers.


Role = Literal["measured", "command", "contact"]
Line = tuple[Panel, Role]
MODE = Panel("Motion", "Mode", steps=True, labels=tuple(mode.name.lower() for mode in Mode))


def state_lines(records: Table, header: Header) -> dict[Line, Floats]:
    """The motion of the body and of each joint, with the commands. A value is NaN where the log has none."""
    robot = header.robot
    ticks = records["tick"]
    gravity = records["body"]["gravity"]
    gyro = records["body"]["gyro"]
    no_attitude = np.where(gravity.any(axis=1), 0, np.nan)  # NaN until the IMU's first sample has arrived.
    statuses = falls.clip_statuses(records)
    tilt = Panel(
        "Motion",
        "Tilt" if statuses is None else "Tilt (during a clip, relative to the clip)",
        "degrees",
        limit=math.degrees(robot.max_tilt_rad),
    )
    roll_rad = np.arctan2(-gravity[:, 1], 0.0 - gravity[:, 2])
    roll_rad[1:][abs(np.diff(roll_rad)) > math.pi] = np.nan  # Draw no line where the angle wraps around.
    pitch_rad = np.arcsin(np.clip(gravity[:, 0], -1, 1))
    lines: dict[Line, Floats] = {
        (MODE, "measured"): ticks["mode"],
        (tilt, "measured"): np.degrees(falls.tilt_rad(records)) + no_attitude,
        (Panel("Motion", "Roll", "degrees"), "measured"): np.degrees(roll_rad) + no_attitude,
        (Panel("Motion", "Pitch", "degrees"), "measured"): np.degrees(pitch_rad) + no_attitude,
        (Panel("Motion", "Roll rate", "rad/s"), "measured"): gyro[:, 0] + no_attitude,
        (Panel("Motion", "Pitch rate", "rad/s"), "measured"): gyro[:, 1] + no_attitude,
    }

    if statuses is not None:
        in_clip = np.where(statuses["frame"] >= 0, 0, np.nan)
        lines[Panel("Motion", "Clip frame"), "measured"] = statuses["frame"] + in_clip
        has_joints = np.array([bool(each.contract.clip and each.contract.clip.joints) for each in header.controllers])
        error_rad = np.where(has_joints[ticks["controller"]], statuses["error_rad"] + in_clip, np.nan)
        lines[Panel("Motion", "Mean joint error against the clip", "rad"), "measured"] = error_rad

    steered = np.array([motion.takes_command(loaded.contract) for loaded in header.controllers])
    has_command = (ticks["mode"] == Mode.RUNNING) & steered[ticks["controller"]]
    command = np.where(has_command[:, None], motion.velocity_command(records), np.nan)
    measured = motion.logged_velocity(records)
    measured[:, motion.TURNING] += no_attitude
    for axis, (name, unit) in enumerate(zip(motion.AXES, motion.UNITS, strict=True)):
        panel = Panel("Motion", name.capitalize(), unit)
        lines[panel, "measured"] = measured[:, axis]
        lines[panel, "command"] = command[:, axis]

    joint_command = records["joint_command"]
    targets = np.where(joint_command["kp"] > 0, joint_command["position"], np.nan)
    positions = np.where(records["reading"]["stamp_ns"] != NEVER_NS, records["joint"]["position"], np.nan)
    for index, name in enumerate(robot.joints):
        panel = Panel("Joints", name, "rad")
        lines[panel, "measured"] = positions[:, index]
        lines[panel, "command"] = targets[:, index]
    return lines


def health_lines(records: Table, header: Header, missed_ticks: Ints) -> dict[Line, Floats]:
    """The loop's timing, the buses' errors, the temperature and the battery. `missed_ticks` is a running total."""
    ticks = records["tick"]
    values = {}
    for stage, times_ns in list(buses.stage_times_ns(ticks).items())[:3]:
        values[Panel("Timing", stage.capitalize(), "µs")] = np.where(buses.has_deadline(ticks), times_ns / 1e3, np.nan)
    values[Panel("Timing", "Missed so far", "ticks", steps=True)] = missed_ticks
    for name, totals in buses.error_totals(records, header.robot).items():
        values[Panel("Buses", f"Errors of {name} so far", "packets", steps=True)] = totals.sum(axis=1)
    # The temperature and the battery voltage stay at zero until a device reports them.
    hottest_c = records["reading"]["temperature_c"].max(axis=1)
    battery_v = records["battery_v"][:, 0]
    values[Panel("Heat and battery", "Hottest joint", "°C")] = np.where(hottest_c != 0, hottest_c, np.nan)
    values[Panel("Heat and battery", "Battery", "V")] = np.where(battery_v != 0, battery_v, np.nan)
    return {(panel, "measured"): own for panel, own in values.items()}


def with_breaks(
    records: Table, times_s: Floats, lines: dict[Line, Floats], previous_index: int | None = None
) -> tuple[Floats, dict[Line, Floats]]:
    """Insert a NaN wherever records were lost, so that no line is drawn across the gap.

    `previous_index` is the index of the tick before these records, if there was one.
    """
    ticks = records["tick"]
    before = ticks["index"][0] - 1 if previous_index is None else previous_index
    # A limp robot may be logged at a lower rate on purpose, so ticks that are skipped in that mode are not gaps.
    after_gaps = np.flatnonzero((np.diff(ticks["index"], prepend=before) > 1) & (ticks["mode"] != Mode.OFF))
    if not len(after_gaps):
        return times_s, lines
    broken = {line: np.insert(values.astype(float), after_gaps, np.nan) for line, values in lines.items()}
    return np.insert(times_s, after_gaps, times_s[after_gaps]), broken
