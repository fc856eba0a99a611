"""How each joint responds to its commands: its delay, its dead time and its gain."""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from rtcontrol.robot.schema import Joint, Robot
from rtcontrol.state import Drive, Floats, Ints, Table
from rtcontrol_tools.report.checks.finding import Finding, listed
from rtcontrol_tools.report.checks.sampling import parabola_offset
from rtcontrol_tools.report.checks.servo_gain import stiffness_factor

LONGEST_DELAY_S = 0.2  # The search for a delay goes no further back than this.
SHORTEST_FIT_S = 0.15  # A fit needs at least this much time with the motors on.
FEWEST_ROWS = 40  # A fit also needs at least this many records.
MAX_ROWS = 1000  # More records than this would not improve a fit, so a random subset is used.
STALE_NS = 2_000_000  # A reading that is older than one period by more than this is left out.
MOVING_RAD = 0.005  # A command with a smaller standard deviation than this says nothing about its joint.
MIN_FIT_FOR_TIME = 0.3  # A fit must explain this fraction of the variance for its dead time to be reported.
MIN_FIT_FOR_GAIN = 0.85  # A fit must explain this fraction of the variance for its gain to be reported.
# A dead time is reported only if its residual variance is under this fraction of the residual variance with no dead
# time.
CLEAR_DELAY = 0.75
MIN_INDEPENDENT = 0.1  # If `_Fit.independent` is smaller than this, only a gross error of the gain is reported.
GROSS_GAIN_ERROR = 1.67  # An error of the gain is gross if it is more than this factor.

LATE_S = 0.022  # A longer dead time is a problem. A healthy joint on a 50 Hz loop can show one period, 20 ms.
LOW_GAIN = 0.72  # Gains outside LOW_GAIN to HIGH_GAIN are problems. Each limit is about a factor of sqrt(2) from 1.
HIGH_GAIN = 1.4
LOW_LAG_RATIO = 0.62  # A lower ratio gets a warning: the joint lags over 1.6 times as much as its gains predict.


class Response(msgspec.Struct, frozen=True):
    """One joint's response. A field is None if the records cannot tell."""

    delay_s: float | None = None  # How far the position lags the command, for whatever reason.
    dead_time_s: float | None = None  # How long a command has no effect, beyond the one tick that it always takes.
    gain: float | None = None  # The measured torque divided by the commanded torque.
    follows: bool | None = None  # False if the joint stays still while its command moves.
    # For a joint with no torque reading: the predicted lag, kd / kp, divided by the measured lag.
    lag_ratio: float | None = msgspec.field(default=None, name="briskness")


class _Fit(NamedTuple):
    """The result of `_best_fit`."""

    column: int
    slope: float
    explained: float  # The fraction of the effect's remaining variance that this column explains.
    explained_by_first: float  # The same for the first column.
    independent: float  # The fraction of this column's standard deviation left after removing the covariates.


def responses(records: Table, robot: Robot) -> dict[str, Response]:
    """Measure each joint's response from the ticks that drove the joints.

    The records must be consecutive. A second or two of motion is enough.
    """
    history = math.ceil(LONGEST_DELAY_S * robot.rate_hz) + 1
    ticks = records["tick"]
    # Use only the rows that were driven throughout their history.
    undriven_so_far = np.cumsum(ticks["drive"] != Drive.ON)
    rows = history + np.flatnonzero(undriven_so_far[history:] == undriven_so_far[: max(len(records) - history, 0)])
    # A lost reply leaves the previous reading in place, which would look like a slow joint.
    ages_ns = ticks["now_ns"][:, None] - records["reading"]["stamp_ns"]
    stale = (ages_ns > robot.period_ns + STALE_NS).any(axis=1)
    rows = rows[~(stale[rows] | stale[rows - 1])]
    if len(rows) < max(SHORTEST_FIT_S * robot.rate_hz, FEWEST_ROWS):
        return dict.fromkeys(robot.joints, Response())
    if len(rows) > MAX_ROWS:
        # Evenly spaced rows could all fall on the same phase of the controller's step.
        rows = np.sort(np.random.default_rng(0).choice(rows, MAX_ROWS, replace=False))

    past = rows[:, None] - np.arange(1, history + 1)
    states = _in_servo_coordinates(records["joint"], robot)
    commands = _in_servo_coordinates(records["joint_command"], robot)
    found = {}
    for index, (name, joint) in enumerate(robot.joints.items()):
        # A servo's kp may describe it with the factory's P register, or with the one that the robot file sets. The
        # response is judged against whichever fits better.
        candidates = []
        for factor in dict.fromkeys([stiffness_factor(robot, name), 1.0]):
            command = commands[:, index].copy()
            command["kp"] *= factor
            as_set = msgspec.structs.replace(joint, kp=joint.kp * factor)
            candidates.append(_response(states[:, index], command, rows, past, as_set, 1 / robot.rate_hz))
        found[name] = min(candidates, key=_gain_error)
    return found


def check_responses(found: dict[str, Response]) -> list[Finding]:
    """Name the joints that are stuck or late, or whose gain is not the commanded one."""
    findings = []
    stuck = [name for name, response in found.items() if response.follows is False]
    if stuck:
        text = f"{listed(stuck)} stayed still while the command moved."
        fix = "Look for a jam, a cut motor supply, an actuator whose torque is off, or a dead encoder."
        findings.append(Finding("stuck_joint", "problem", text, fix, tuple(stuck)))

    dead_times_s = {name: response.dead_time_s or 0.0 for name, response in found.items()}
    late = {name: seconds for name, seconds in dead_times_s.items() if seconds > LATE_S}
    if late:
        text = f"Commands take {_median(late) * 1e3:.0f} ms to show in the readings of {listed(list(late))}."
        fix = (
            "Either the commands or the readings are late. Look for a filter, a motion profile or a queue in the "
            "actuator or its bus. If the delay cannot be removed, `rtcontrol identify` measures it, and "
            "`rtcontrol adapt` fits the policy to it."
        )
        findings.append(Finding("delay", "problem", text, fix, tuple(late)))

    gains = {name: response.gain for name, response in found.items() if response.gain is not None}
    weak = {name: gain for name, gain in gains.items() if gain < LOW_GAIN}
    strong = {name: gain for name, gain in gains.items() if gain > HIGH_GAIN}
    for cause, wrong in (("low_gain", weak), ("high_gain", strong)):
        if wrong:
            text = f"The torque at {listed(list(wrong))} is {_median(wrong):.2f} times what kp and kd call for."
            fix = (
                "Either the torque or its reading is wrong. Check the actuator's own gain, its model and gear in the "
                "robot file, and its supply."
            )
            findings.append(Finding(cause, "problem", text, fix, tuple(wrong)))

    lag_ratios = {name: response.lag_ratio for name, response in found.items() if response.lag_ratio}
    slow = {name: ratio for name, ratio in lag_ratios.items() if ratio < LOW_LAG_RATIO}
    if slow:
        text = f"The lag at {listed(list(slow))} is {1 / _median(slow):.1f} times what kp and kd predict."
        fix = "Check the servo's own gain and speed settings, its supply, and its load."
        findings.append(Finding("low_gain", "warning", text, fix, tuple(slow)))
    return findings


def _gain_error(response: Response) -> float:
    """Return |log| of the measured gain, or of the lag ratio if there is no gain. It is 0 if neither is known."""
    return abs(math.log(max(response.gain or response.lag_ratio or 1.0, 1e-9)))


def _median(by_joint: dict[str, float]) -> float:
    return float(np.median(list(by_joint.values())))


def _in_servo_coordinates(block: Table, robot: Robot) -> Table:
    """Convert coupled position servos from joint to motor coordinates, in which each servo runs its PD law."""
    if not robot.couplings:
        return block
    block = block.copy()
    for name, coupling in robot.couplings.items():
        if robot.joints[coupling.joints[0]].drive == "position":
            indexes = robot.indexes(coupling.joints, name)
            matrix = np.array(coupling.matrix)
            for field, mixing in (("position", matrix.T), ("velocity", matrix.T), ("torque", np.linalg.inv(matrix))):
                block[field][:, indexes] = block[field][:, indexes] @ mixing
    return block


def _response(state: Table, command: Table, rows: Ints, past: Ints, joint: Joint, dt_s: float) -> Response:
    """One joint's response at the records `rows`. `past[row, k]` is the index of the record k + 1 ticks earlier."""
    position = np.array(state["position"])  # Contiguous copies make the indexing below much faster.
    target = np.array(command["position"])
    command_spread_rad = target[rows].std()
    if joint.drive == "passive" or not command_spread_rad > MOVING_RAD:
        return Response()
    if command_spread_rad > 10 * MOVING_RAD and position[rows].std() < MOVING_RAD / 5:
        return Response(follows=False)

    past_targets = target[past]
    errors = past_targets - position[rows, None]
    delay_s = _delay_s(position[rows], errors, dt_s)
    torque = state["torque"][rows]
    if not torque.any():
        return _response_without_torque(position, past_targets, rows, delay_s, joint, dt_s)

    velocity = np.array(state["velocity"])
    feed_forward = np.array(command["torque"])
    max_torque_nm = math.inf if joint.max_torque_nm == "none" else joint.max_torque_nm
    if joint.drive == "torque":
        # The PD law runs on the host, so the whole torque is commanded.
        pd_law = command["kp"] * (target - position) + command["kd"] * (command["velocity"] - velocity) + feed_forward
        commanded = np.clip(pd_law, -max_torque_nm, max_torque_nm)[past]
        damping_terms = np.zeros((len(rows), 0))
    else:
        commanded = command["kp"][rows, None] * errors + feed_forward[past]
        # The actuator may have sampled the velocity for its damping at any time during the tick.
        damping_terms = np.column_stack([velocity[rows], velocity[rows - 1], position[rows] - position[rows - 1]])

    unsaturated = abs(torque) < 0.95 * max_torque_nm
    if unsaturated.sum() < len(rows) / 4:
        return Response(delay_s, follows=True)
    fit = _best_fit(torque[unsaturated], commanded[unsaturated], damping_terms[unsaturated])
    # On a light link, spring and damper nearly cancel. The torque is then their small difference, so the timing of
    # its sample can distort the gain, and only a gross error can be believed.
    distorted = fit.independent < MIN_INDEPENDENT and 1 / GROSS_GAIN_ERROR < fit.slope < GROSS_GAIN_ERROR
    # A slow, smooth motion fits every delay about equally well, so the best one would be a matter of chance.
    beats_no_delay = fit.column == 0 or 1 - fit.explained < CLEAR_DELAY * (1 - fit.explained_by_first)
    # A servo trails its command by its dead time plus about kd / kp, so a longer dead time is a fit to noise.
    damping_lag_s = joint.kd / (joint.kp or math.inf)
    too_long = joint.drive == "position" and delay_s and (fit.column - 1) * dt_s > max(delay_s - damping_lag_s, 0)
    dead_time_is_clear = fit.explained > MIN_FIT_FOR_TIME and beats_no_delay and not too_long
    # Noise in the position biases the slope low, so the true gain lies between slope and slope / explained. Take the
    # value in that range that is nearest to 1.
    gain = min(max(1.0, fit.slope), fit.slope / max(fit.explained, MIN_FIT_FOR_GAIN))
    return Response(
        delay_s,
        dead_time_s=fit.column * dt_s if dead_time_is_clear else None,
        gain=gain if fit.explained > MIN_FIT_FOR_GAIN and not distorted else None,
        follows=True,
    )


def _response_without_torque(
    position: Floats, past_targets: Floats, rows: Ints, delay_s: float | None, joint: Joint, dt_s: float
) -> Response:
    """With no torque reading, a command's effect is the motion that the last three positions do not predict."""
    fit = _best_fit(position[rows], past_targets, position[rows[:, None] - np.arange(1, 4)])
    damping_lag_s = joint.kd / (joint.kp or math.inf)
    # A late neighbouring joint also shows in that fit. Only a joint that is late itself lags by more than kd / kp.
    if (
        delay_s is None
        or fit.explained < MIN_FIT_FOR_TIME
        or (fit.column - 1) * dt_s >= max(delay_s - damping_lag_s, 0)
    ):
        return Response(delay_s, follows=True)
    dead_time_s = fit.column * dt_s
    lag_ratio = damping_lag_s / max(delay_s - dead_time_s, dt_s) if damping_lag_s > 2 * dt_s else None
    return Response(delay_s, dead_time_s, follows=True, lag_ratio=lag_ratio)


def _delay_s(position: Floats, errors: Floats, dt_s: float) -> float | None:
    """The time shift that best aligns the command with the position. `errors[row, k]` is for a shift of k + 1 ticks."""
    variances = errors.var(axis=0)
    best = int(variances.argmin())
    if best == len(variances) - 1 or not variances[best] < position.var() / 2:
        return None
    if best == 0:
        return dt_s
    return (best + 1 + parabola_offset(variances, best)) * dt_s


def _best_fit(effect: Floats, candidates: Floats, covariates: Floats) -> _Fit:
    """Find the column of `candidates` that best explains `effect`, after regressing out `covariates` and a constant."""
    covariates = np.column_stack([np.ones(len(covariates)), covariates])
    least_squares = np.linalg.pinv(covariates)
    effect = effect - covariates @ (least_squares @ effect)
    remainders = candidates - covariates @ (least_squares @ candidates)
    products = effect @ remainders
    squares = np.einsum("ij,ij->j", remainders, remainders) + 1e-30
    explained = np.maximum(products, 0) ** 2 / (squares * (effect @ effect + 1e-30))
    best = int(explained.argmax())
    independent = remainders[:, best].std() / (candidates[:, best].std() + 1e-30)
    return _Fit(
        best, float(products[best] / squares[best]), float(explained[best]), float(explained[0]), float(independent)
    )
