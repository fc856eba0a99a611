"""Finds the mistake that would explain a difference between the controller and a trace recorded in training.

Each candidate mistake, or "guess", is tested over the whole trace.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rtcontrol.policy.contract import Contract
from rtcontrol.policy.values import numbers
from rtcontrol.state import Floats, Mask
from rtcontrol_tools.export.trace import Trace
from rtcontrol_tools.export.wiring import Value, Wiring

SLACK = 10  # A guess fits if it explains the trace to within this many tolerances.
MAX_ENCODER_BIAS_RAD = 0.1  # Training frameworks simulate random encoder biases of a few hundredths of a radian.
RECORDER = "record_trace (see docs/guides/export-check.md)"
ADVICE_BY_SOURCE = {
    "gravity": "Is base_quat in the order w, x, y, z?",
    "quaternion": "Compare the term's `order` and `positive_w`. Is base_quat in the order w, x, y, z?",
    "rpy": "Is base_quat in the order w, x, y, z? The term's angles lie between -pi and pi.",
    "clock": "Compare the [clock]: its frequency, offsets, lead, output and standstill.",
    "height_scan": "Compare the term's offset, scale, clip and `missed`, and its grid's reach_m. Is noise off?",
    "last_action": "Compare action.clip: last_action is taken after it.",
    "command": "Compare the [command]: its range and rate limit.",
    "clip_joint_velocity": "Compare clip.sampling, which says how the velocities are derived from the clip's rows.",
    "clip_position_error": "Compare clip.anchor. The trace's anchor_pos must be that body's position in the world.",
}


@dataclass(frozen=True)
class Pair:
    """The controller's values and the trace's, which should agree. Both have the shape (ticks, values)."""

    computed: Floats
    traced: Floats
    names: list[str]  # A name for each column.
    tolerance: float
    rounding: Floats | float = 0.0  # A further allowance, for values that were imported with few decimals.

    @cached_property
    def wrong(self) -> Mask:
        """Where the two differ by more than is allowed, or either is NaN."""
        return ~(abs(self.computed - self.traced) <= self.tolerance + self.rounding)

    @cached_property
    def first(self) -> tuple[int, int]:
        """The tick and the column of the first difference."""
        tick, column = np.argwhere(self.wrong)[0]
        return int(tick), int(column)

    @property
    def fit_tolerance(self) -> float:
        """How far a guess may be from the trace and still fit."""
        return SLACK * self.tolerance

    def same(self, a: Floats, b: Floats | float) -> bool:
        """Return whether two arrays agree within `fit_tolerance`. Empty arrays do not count as agreeing."""
        return bool(a.size and (abs(a - b) <= self.fit_tolerance).all())

    def fit(self, y: Floats, *xs: Floats) -> Floats | None:
        """Return c such that y = c[0] xs[0] + c[1] xs[1] + ... + c[-1] within `fit_tolerance`, or else None."""
        matrix = np.column_stack([*xs, np.ones(len(y))])
        if len(y) < 2 * matrix.shape[1] or not np.isfinite(matrix).all():
            return None
        factors: Floats = np.linalg.lstsq(matrix, y)[0]
        if not self.same(matrix @ factors, y):
            return None
        return factors.round(5) + 0.0  # Adding 0.0 turns -0.0 into 0.0.


def told_apart(a: float, b: float) -> tuple[str, str]:
    """Return two numbers as text, with six digits, or with more if six would make them look equal."""
    digits = next((digits for digits in range(6, 17) if f"{a:.{digits}g}" != f"{b:.{digits}g}"), 6)
    return f"{a:.{digits}g}", f"{b:.{digits}g}"


def episode_reset(trace: Trace, tick: int) -> str | None:
    """Explain a difference at `tick` if the environment reset itself there, which zeroes that tick's targets."""
    if tick == 0 or "joint_target" not in trace:
        return None
    targets = trace.rows("joint_target")
    if targets[tick].any() or not targets[tick - 1].any():
        return None
    return (
        "All targets in the trace are zero at this tick, so the episode ended there, probably by a fall, and the "
        f"environment reset itself. Keep only the first {tick} ticks, or use {RECORDER}, which stops in time."
    )


def observation(wiring: Wiring, values: list[Value], pair: Pair) -> str:
    """Explain a difference in a network's input. `values` says what each of its columns holds."""
    term_index = values[pair.first[1]].term
    term = wiring.whole.terms[term_index]
    columns = [column for column, value in enumerate(values) if value.term == term_index]
    full_from = max(value.lag for value in values)  # The first tick at which every history is full.
    if explanation := _history_mistake(pair, values, columns, full_from):
        return explanation
    if term.source == "joint_position" and (explanation := _encoder_bias(pair, columns, full_from)):
        return explanation
    if explanation := _plain_mistake(pair, columns, full_from, f"the {term.name or term.source} term"):
        return explanation
    return ADVICE_BY_SOURCE.get(term.source, "Compare that term with training, and record with observation noise off.")


def network(pair: Pair) -> str:
    """Explain a difference in a network's output."""
    return _plain_mistake(pair, list(range(len(pair.names))), 0, "the output") or (
        "If the trace has the network's input, and that input agrees, then the network itself differs. Compare the "
        "activation, the normaliser and the checkpoint, and record the deterministic action from a fresh state."
    )


def targets(contract: Contract, actions: Floats, pair: Pair) -> str:
    """Explain a difference in the joint targets, by fitting the first wrong joint to each form of action step.

    `actions` are the network's outputs after `action.clip`.
    """
    column = pair.first[1]
    action = actions[:, column]
    computed = pair.computed[:, column]
    target = pair.traced[:, column]
    if explanation := _delay(pair, list(range(len(pair.names))), 0) or _swap(pair, 0):
        return explanation
    # Test for clipping first: a target that is clipped most of the time would also fit the linear forms below.
    if _is_clipped(pair, computed, target):
        return f"The values fit action.clip or action.target_clip: they stay in {target.min():g} to {target.max():g}."
    if (fit := pair.fit(target, action)) is not None:
        scale, offset = fit
        our_scale = numbers(contract.action.scale, contract.joints, "action.scale")[column]
        if abs(scale - our_scale) * abs(action).max() > pair.tolerance and abs(scale - our_scale) > 1e-5:
            return (
                f"The values fit a missing scale: action.scale should be {scale:g} for this joint, not {our_scale:g}."
            )
        if (our_fit := pair.fit(computed, action)) is not None:
            return f"The values fit an offset: `default` plus action.offset should be {offset:g}, not {our_fit[1]:g}."
        return (
            f"The trace's target is simply {offset:g} + {scale:g} x action, with no blend, filter, rate limit or "
            "target_clip."
        )
    if (fit := pair.fit(target[1:], action[1:], action[:-1])) is not None and (scale := fit[0] + fit[1]):
        return f"The values fit action.blend = {fit[0] / scale:.4g}, with action.scale = {scale:.4g}."
    if (fit := pair.fit(target[1:], action[1:], target[:-1])) is not None:
        step = 'base = "previous"' if abs(fit[1] - 1) < 1e-3 else f"low_pass = {1 - fit[1]:.4g}"
        return f"The values fit action.{step}."
    return "The action agrees, so compare the steps under [action]: clip, base, target_clip and max_change_per_s."


def _is_clipped(pair: Pair, computed: Floats, traced: Floats) -> bool:
    """Return whether the trace's values are the computed ones, clipped by more than `fit_tolerance`."""
    if not len(computed) or pair.same(computed, traced):
        return False
    return pair.same(computed.clip(traced.min(), traced.max()), traced)


def _history_mistake(pair: Pair, values: list[Value], columns: list[int], full_from: int) -> str | None:
    """Test for a history with the wrong fill, direction or grouping. `columns` are those of the wrong term."""
    computed = pair.computed[full_from:]
    traced = pair.traced[full_from:]
    if full_from and len(computed) and not pair.wrong[full_from:].any():
        return (
            f"Only the first {full_from} ticks differ: the history's `fill` is wrong, or the trace does not start at "
            "a reset."
        )
    lags = list(dict.fromkeys(values[column].lag for column in columns))
    if len(lags) < 2:
        return None
    column_of = {(values[column].lag, values[column].element): column for column in columns}
    opposite_lag = dict(zip(lags, reversed(lags), strict=True))
    reversed_columns = [column_of[opposite_lag[values[column].lag], values[column].element] for column in columns]
    if pair.same(computed[:, reversed_columns], traced[:, columns]):
        return f"The values fit reversed history: try lags = {lags[::-1]}."
    rank_of_lag = {lag: rank for rank, lag in enumerate(lags)}
    by_term = sorted(range(len(values)), key=lambda column: values[column].term)
    by_frame = sorted(range(len(values)), key=lambda column: rank_of_lag.get(values[column].lag, -1))
    for grouping, order in (("term", by_term), ("frame", by_frame)):
        if pair.same(computed[:, order], traced):
            return f'The values fit another grouping of the history: try by = "{grouping}".'
    return None


def _encoder_bias(pair: Pair, columns: list[int], start: int) -> str | None:
    """Test for a small constant offset that differs from joint to joint, as a simulated encoder bias gives."""
    differences = pair.traced[start:, columns] - pair.computed[start:, columns]
    if not len(differences) or not pair.same(differences, differences[0]):
        return None
    sizes = abs(differences[0])
    if sizes.max() > MAX_ENCODER_BIAS_RAD or np.median(sizes) <= pair.tolerance or np.ptp(sizes) <= pair.fit_tolerance:
        return None
    return (
        f"Each joint is off by a constant of its own, of up to {sizes.max():.2g}. That fits a random encoder bias, "
        f"which mjlab keeps even in play mode: remove the event `encoder_bias`, or use {RECORDER}. "
        "Otherwise compare `default`."
    )


def _plain_mistake(pair: Pair, columns: list[int], start: int, subject: str) -> str | None:
    """Test the first wrong column, from tick `start`, for a delay, a swap, a mask, clipping, an offset or a scale."""
    column = pair.first[1]
    computed = pair.computed[start:, column]
    traced = pair.traced[start:, column]
    if not len(computed):
        return None
    if explanation := _delay(pair, columns, start) or _swap(pair, start):
        return explanation
    if pair.same(traced, 0):
        return f"The trace has only zeros there: {subject} was masked, or not recorded."
    shift = float(np.mean(traced - computed))
    if pair.same(traced - computed, shift):
        return f"The values fit an offset: the trace is {shift:+.4g} throughout. Compare {subject}'s offset or values."
    if (fit := pair.fit(traced, computed)) is not None and fit[0]:
        plus = f", plus {fit[1]:g}" if abs(fit[1]) > pair.fit_tolerance else ""
        return f"The values fit a missing scale in {subject}: the trace has {fit[0]:g} times as much{plus}."
    if _is_clipped(pair, computed, traced):
        return f"The values fit a missing clip of {subject}: the trace stays in {traced.min():g} to {traced.max():g}."
    return None


def _delay(pair: Pair, columns: list[int], start: int) -> str | None:
    """Test whether the trace's values equal ours delayed by one tick, or the reverse."""
    computed = pair.computed[start:, columns]
    traced = pair.traced[start:, columns]
    for late, early, late_side in ((traced, computed, "the trace"), (computed, traced, "the policy")):
        is_constant = pair.same(early[1:], early[:-1])
        if pair.same(late[1:], early[:-1]) and not is_constant:
            return f"The values fit a delay of one tick: {late_side} is one tick late."
    return None


def _swap(pair: Pair, start: int) -> str | None:
    """Test for swapped columns: whether the trace's first wrong column matches another computed column."""
    column = pair.first[1]
    if len(pair.computed) < start + 3:
        return None
    # Means are subtracted, because swapped joints also have different default angles.
    computed = pair.computed[start:] - pair.computed[start:].mean(axis=0)
    traced = pair.traced[start:, column] - pair.traced[start:, column].mean()
    if pair.same(traced, 0) or pair.same(traced, computed[:, column]):
        return None
    nearest = int(abs(computed - traced[:, None]).max(axis=0).argmin())
    if not pair.same(computed[:, nearest], traced):
        return None
    return (
        f"The values fit a swapped order: where the policy has {pair.names[column]}, "
        f"the trace has {pair.names[nearest]}."
    )
