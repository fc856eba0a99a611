"""Builds the network's input.

At load, any contract's observation is turned into two tables: one says how to compute each value, and the other how
to lay out the history. One kernel then serves every policy.
"""

from collections.abc import Callable

import numpy as np

from rtcontrol.errors import InputError, unknown
from rtcontrol.jit import bind, kernel
from rtcontrol.maths.filters import clip
from rtcontrol.policy.clip import CLIP_SOURCES
from rtcontrol.policy.clip_player import ClipPlayer
from rtcontrol.policy.contract import IMU_SOURCES, JOINT_SOURCES, ORIENTATION_SOURCES, Contract, Term
from rtcontrol.policy.orientation import Orientation
from rtcontrol.policy.scan import MissedRays, scan_columns
from rtcontrol.policy.tuning import Tuning, trim_offsets
from rtcontrol.policy.values import bounds, numbers
from rtcontrol.records import Record, Records
from rtcontrol.robot.frames import frame_state
from rtcontrol.robot.inputs import how_to_supply
from rtcontrol.robot.legs import require_feet
from rtcontrol.robot.schema import Robot
from rtcontrol.signals import Signals
from rtcontrol.state import Floats, Floats32, Ints, Mask, Table


class ObservedValue(Record):
    """How to compute one value of one term: clip((signals[column] - offset) * scale, low, high)."""

    column: np.uint64  # Unsigned, so that the compiled code need not test for a negative index.
    offset: float
    scale: float
    low: float
    high: float
    repeats: int  # 1 if the history starts filled with the first value, and 0 if it starts with zeros.


class HistorySlice(Record):
    """A part of the observation: `width` consecutive values from index `first`, as they were `lag` steps ago."""

    first: int
    width: int
    lag: int


@kernel
def observe(
    signals: Floats,
    values: Records[ObservedValue],
    slices: Records[HistorySlice],
    history: Floats32,
    steps: Ints,
    observation: Floats32,
) -> None:
    """Add this step's values to the ring buffer `history[robots, depth, values]`, and gather the observation."""
    depth = history.shape[1]
    for i in range(len(signals)):
        newest = steps[i] % depth
        for k in range(len(values)):
            value = values[k]
            scaled = (signals[i, value.column] - value.offset) * value.scale
            history[i, newest, k] = clip(scaled, value.low, value.high)
        if steps[i] == 0:
            for slot in range(1, depth):
                for k in range(len(values)):
                    history[i, slot, k] = history[i, 0, k] if values[k].repeats else 0.0
        steps[i] += 1

        filled = 0
        for index in range(len(slices)):
            part = slices[index]
            # A negative slot wraps round to the end of the ring buffer.
            past = history[i, newest - part.lag, part.first :]
            out = observation[i, filled:]
            for k in range(part.width):
                out[k] = past[k]
            filled += part.width


class Observer:
    """`step` fills the signal `observation` from the other signals, as the contract describes."""

    def __init__(
        self, robot: Robot, contract: Contract, signals: Signals, default: Floats, player: ClipPlayer | None = None
    ) -> None:
        """`default` is the default pose in radians, in the robot's joint order."""
        self._robot = robot
        self._contract = contract
        self._signals = signals
        self._default = default
        self._player = player
        frames = dict.fromkeys(term.frame for term in contract.terms if term.source in ORIENTATION_SOURCES)
        self.orientations = {frame: Orientation(signals, frame) for frame in frames}
        # The steps that compute sources from other signals, before the observation is gathered.
        self._preparations: list[Callable[[], object]] = [each.step for each in self.orientations.values()]

        tables = []
        for group in contract.observation:
            tables += [self._value_table(term, group.fill == "repeat") for term in group.terms]
        values = np.concatenate(tables)
        self._values = values
        self._untuned_offsets = values["offset"].copy()
        self._term_starts = np.cumsum([0, *map(len, tables)])
        slices = _history_slices(contract, [len(table) for table in tables])
        history = np.zeros((signals.robots, 1 + slices["lag"].max(), len(values)), np.float32)
        self._steps = np.zeros(signals.robots, np.int64)
        self._gather = bind(
            observe, signals.values, values, slices, history, self._steps, signals.blocks["observation"]
        )
        self.step: Callable[[], None] = self._prepare_and_gather if self._preparations else self._gather

    def reset(self, which: Mask) -> None:
        """Forget the history and the starting heading of the robots in `which`."""
        self._steps[which] = 0
        for orientation in self.orientations.values():
            orientation.reset(which)

    def retune(self, tuning: Tuning) -> None:
        """Add the tuning's trims of pitch and roll to the offsets of the terms that show the tilt."""
        for term, first in zip(self._contract.terms, self._term_starts, strict=False):
            if (trim := trim_offsets(term, tuning)) is not None:
                rows = slice(first, first + len(trim))
                self._values["offset"][rows] = self._untuned_offsets[rows] + trim

    def _prepare_and_gather(self) -> None:
        for prepare in self._preparations:
            prepare()
        self._gather()

    def _value_table(self, term: Term, repeats: bool) -> Table:
        """Return an `ObservedValue` for each value that the term gives at one step."""
        names = self._contract.names(term)
        columns, source_offsets = self._source(term)
        picked = term.pick or slice(None)
        table = np.zeros(len(names), ObservedValue.dtype)
        table["column"] = columns[picked]
        table["offset"] = numbers(term.offset, names, term.source) + source_offsets[picked]
        table["scale"] = numbers(term.scale, names, term.source)
        table["low"], table["high"] = bounds(term.clip, names, term.source)
        table["repeats"] = repeats
        if term.scan and term.missed is not None:
            self._preparations.append(MissedRays(self._signals, term.scan, term.missed, table).step)
        return table

    def _source(self, term: Term) -> tuple[Ints, Floats]:
        """Return the columns of the signals that hold the term's source, and what to subtract from each."""
        signals = self._signals
        names = self._contract.source_names(term)
        zeros = np.zeros(len(names))
        where = f"the policy's {term.source} term"
        if term.source in JOINT_SOURCES:
            indexes = self._robot.indexes(names, where)
            field = {"joint_position": "position", "joint_velocity": "velocity", "last_target": "target"}[term.source]
            absolute = term.source == "last_target" if term.absolute is None else term.absolute
            offsets = zeros if absolute or field == "velocity" else self._default[indexes]
            return signals.columns(signals.joint[field])[indexes], offsets
        if self._player and term.source in CLIP_SOURCES:
            offsets = self._default[self._robot.indexes(names, where)] if term.absolute is False else zeros
            return self._player.columns(term), offsets
        if term.values is not None:  # A constant c is computed as 0 - (-c).
            return np.full(len(names), signals.zero_column), np.negative(term.values)
        if term.scan:
            return scan_columns(signals, term.scan), zeros
        if term.source in IMU_SOURCES:
            return self._imu_columns(term), zeros
        if term.name is None:  # The command, the last action or the clock.
            return signals.columns(signals.blocks[term.source]), zeros
        if term.source == "input":
            return _input_columns(self._robot, signals, term.name, len(names)), zeros
        return signal_columns(signals, term.name, len(names), where), zeros

    def _imu_columns(self, term: Term) -> Ints:
        robot = self._robot
        signals = self._signals
        if term.frame and term.frame not in robot.frames:
            raise unknown(f"{robot.source}, frames", "frame", term.frame, robot.frames)
        if term.source in ORIENTATION_SOURCES:
            return self.orientations[term.frame].columns(term)
        if term.source == "linear_velocity" and not robot.true_state:
            require_feet(robot)
        return signals.columns(frame_state(signals, term.frame)[term.source])


def _history_slices(contract: Contract, widths: list[int]) -> Table:
    """Return the `HistorySlice` rows of the observation, given each term's width. Adjacent slices are merged."""
    firsts = np.cumsum([0, *widths])
    rows: list[tuple[int, int, int]] = []
    for index, lag in contract.layout():
        first = int(firsts[index])
        width = widths[index]
        if rows:
            last_first, last_width, last_lag = rows[-1]
            if last_lag == lag and last_first + last_width == first:
                rows[-1] = (last_first, last_width + width, lag)
                continue
        rows.append((first, width, lag))
    return np.array(rows, HistorySlice.dtype)


def _input_columns(robot: Robot, signals: Signals, name: str, width: int) -> Ints:
    """Return the columns of a named input, or explain how to supply it."""
    input_spec = robot.inputs.get(name)
    if input_spec and input_spec.size != width:
        raise InputError(
            f"{robot.source}, inputs.{name}: found {input_spec.size} values, but the policy observes {width}. Make "
            "the two agree."
        )
    try:
        return signal_columns(signals, name, width, "the policy's input term")
    except InputError as error:
        if name in signals.blocks:
            raise
        problem = (
            f"The policy observes the input {name!r}, which nothing supplies in this run." if input_spec else error
        )
        raise InputError(f"{problem} {how_to_supply(name, width, input_spec)}") from None


def signal_columns(signals: Signals, name: str, width: int, where: str) -> Ints:
    """Return the columns of a signal that a gait or a device has added. Error messages begin with `where`."""
    return signals.columns(signals.read(name, width, where))
