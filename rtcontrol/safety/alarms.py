"""The alarms that the monitor raises, and the kernels that look for them in every tick."""

import math
from enum import IntEnum
from typing import Annotated

from rtcontrol.estimation.estimator import imu_is_finite, reading_is_finite
from rtcontrol.jit import kernel
from rtcontrol.records import Record, RecordGrid, Records
from rtcontrol.robot.joint_specs import JointSpec
from rtcontrol.state import BodyState, Floats, ImuReading, Ints, Mode, Reading, Tick

# These conditions raise an alarm only once they have lasted this long.
FALL_NS = 50_000_000
HOT_NS = 500_000_000  # Some servos report a wrong temperature for a few samples.
LOW_BATTERY_NS = 1_000_000_000  # The voltage dip from the current drawn in a footstep is shorter than this.

# The loop is overrun when it misses over this share of its ticks in each of several windows in a row.
OVERRUN_SHARE = 0.25
OVERRUN_WINDOW_NS = 1_000_000_000
OVERRUN_WINDOWS = 3


class Alarm(IntEnum):
    """Each alarm's bit number in a tick's `troubles` field. If several are active, the lowest is reported."""

    NOT_FINITE = 0  # A measured value is NaN or infinite.
    LATE = 1  # The loop has stalled. This comes before DEVICE and STALE because a stall also trips devices' watchdogs.
    DEVICE = 2  # A device reports a fault.
    STALE = 3  # A measured value is older than its timeout.
    FALL = 4
    HOT = 5
    BATTERY = 6
    FUTURE = 7  # A time stamp lies in the future, so the value's age is unknown.
    OVERRUN = 8

    @property
    def bit(self) -> int:
        """The mask of this alarm."""
        return 1 << self


PARKING = Alarm.HOT.bit | Alarm.BATTERY.bit | Alarm.OVERRUN.bit  # These park the robot. All others stop it.
RELEASING = Alarm.HOT.bit | Alarm.FALL.bit  # After a safe stop, these alarms make position servos go limp.
BLINDING = Alarm.NOT_FINITE.bit | Alarm.STALE.bit | Alarm.FUTURE.bit  # These make the joint speeds unreliable.
# This bit of `troubles` is no alarm. It marks a tick that stalled before a safe stop could use its readings.
FREEZE_POSTPONED = 1 << 16


class MonitorState(Record):
    """The monitor's limits, and what it remembers from one tick to the next."""

    period_ns: int
    timeout_ns: int
    min_upright: float  # The cosine of the largest tilt.
    min_battery_v: float
    last_tick_ns: int
    gap_ns: int  # The time between the last two ticks.
    upright_ns: int  # When the robot was last upright.
    cool_ns: int  # The last time at which every joint was below its temperature limit.
    charged_ns: int  # When the battery was last above its limit.
    window_start_ns: int  # When the present overrun window began.
    missed_before_window: int
    overrun_windows: int  # How many windows in a row have been overrun.
    # For each alarm, the first source that raised it. The joints are numbered first, then the IMU, then the inputs.
    sources: Annotated[Ints, len(Alarm)]


class WatchedInput(Record):
    """A stamped signal other than the joints' readings and the IMU."""

    first_column: int
    width: int
    stamp_column: int
    timeout_ns: int
    only_while_running: int
    source: int  # Its number in `MonitorState.sources`.


@kernel
def _raise(state: MonitorState, alarms: int, alarm: int, source: int) -> int:
    """Return `alarms` with this one added, and remember the first source that raised it."""
    if not alarms >> alarm & 1:
        state.sources[alarm] = source
    return alarms | 1 << alarm


@kernel
def _check_age(state: MonitorState, alarms: int, age_ns: int, timeout_ns: int, source: int) -> int:
    if age_ns > timeout_ns:
        return _raise(state, alarms, Alarm.STALE.value, source)
    if age_ns < -state.period_ns:
        return _raise(state, alarms, Alarm.FUTURE.value, source)
    return alarms


@kernel
def _check_source(state: MonitorState, alarms: int, finite: bool, status: int, age_ns: int, source: int) -> int:
    if not finite:
        alarms = _raise(state, alarms, Alarm.NOT_FINITE.value, source)
    if status:
        alarms = _raise(state, alarms, Alarm.DEVICE.value, source)
    return _check_age(state, alarms, age_ns, state.timeout_ns, source)


@kernel
def _check_timing(state: MonitorState, tick: Tick, now_ns: int) -> int:
    """Return the alarms for a stall and for a lasting overrun. Neither matters while the robot is off or stopped."""
    active = Mode.OFF < tick.mode < Mode.FAULT
    state.gap_ns = now_ns - state.last_tick_ns
    state.last_tick_ns = now_ns
    window_ns = now_ns - state.window_start_ns
    if window_ns >= OVERRUN_WINDOW_NS or not active:
        missed_ns = (tick.missed - state.missed_before_window) * state.period_ns
        overrun = active and missed_ns > OVERRUN_SHARE * window_ns
        state.overrun_windows = state.overrun_windows + 1 if overrun else 0
        state.window_start_ns = now_ns
        state.missed_before_window = tick.missed

    alarms = 0
    if active and state.gap_ns > state.timeout_ns:
        alarms |= 1 << Alarm.LATE.value
    if state.overrun_windows >= OVERRUN_WINDOWS:
        alarms |= 1 << Alarm.OVERRUN.value
    return alarms


@kernel
def check_robot(
    readings: RecordGrid[Reading],
    imus: Records[ImuReading],
    specs: Records[JointSpec],
    bodies: Records[BodyState],
    battery_v: Floats,
    states: Records[MonitorState],
    ticks: Records[Tick],
    now_ns: int,
) -> int:
    """Count and stamp the tick, and return a bit for each alarm of the joints, the IMU, the battery and the timing."""
    tick = ticks[0]
    state = states[0]
    first_tick = tick.index < 0
    alarms = _check_timing(state, tick, now_ns)

    hot_joint = -1
    for j in range(len(specs)):
        reading = readings[0, j]
        alarms = _check_source(state, alarms, reading_is_finite(reading), reading.status, now_ns - reading.stamp_ns, j)
        if hot_joint < 0 and reading.temperature_c > specs[j].max_temperature_c:
            hot_joint = j
    if hot_joint < 0 or first_tick:
        state.cool_ns = now_ns
    if now_ns - state.cool_ns > HOT_NS:
        alarms = _raise(state, alarms, Alarm.HOT.value, hot_joint)

    imu = imus[0]
    upright = -bodies[0].gravity[2]
    finite = imu_is_finite(imu) and math.isfinite(upright)
    alarms = _check_source(state, alarms, finite, imu.status, now_ns - imu.stamp_ns, len(specs))
    if upright >= state.min_upright or first_tick:
        state.upright_ns = now_ns
    if now_ns - state.upright_ns > FALL_NS:
        alarms |= 1 << Alarm.FALL.value

    if not 0 < battery_v[0] < state.min_battery_v or first_tick:
        state.charged_ns = now_ns
    if now_ns - state.charged_ns > LOW_BATTERY_NS:
        alarms |= 1 << Alarm.BATTERY.value

    tick.index += 1
    tick.now_ns = now_ns
    tick.troubles = alarms
    return alarms


@kernel
def check_inputs(
    inputs: Records[WatchedInput],
    values: Floats,
    stamps_ns: Ints,
    states: Records[MonitorState],
    ticks: Records[Tick],
    controller_runs: bool,
) -> int:
    """After `check_robot`: add the inputs' alarms, and return all. `stamps_ns` is `values`, viewed as integers."""
    tick = ticks[0]
    state = states[0]
    for k in range(len(inputs)):
        watched = inputs[k]
        stamp_ns = stamps_ns[watched.stamp_column]
        for column in range(watched.first_column, watched.first_column + watched.width):
            if not math.isfinite(values[column]):
                tick.troubles = _raise(state, tick.troubles, Alarm.NOT_FINITE.value, watched.source)
        if controller_runs or not watched.only_while_running:
            tick.troubles = _check_age(state, tick.troubles, tick.now_ns - stamp_ns, watched.timeout_ns, watched.source)
    return tick.troubles
