"""Measuring how much later the IMU's readings arrive than those of the joints.

When the joints of a hanging robot twitch, the reaction turns its body at the same instant. So the gyro must begin to
respond no later than the joints' own speeds do, whatever the gains, the strap or the actuators' delay. Any gap between
the two onsets is a delay in the IMU or its link. Many twitches are averaged to reduce the noise.
A twitch is a small step of every joint's target.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rtcontrol.state import Floats, Table
from rtcontrol_tools.bringup.bench import Bench
from rtcontrol_tools.report.checks.finding import Finding

TWITCH_RAD = 0.04  # Each joint steps between this far above and this far below its angle.
PATTERNS = 3  # The joints' reactions may cancel, so several combinations of directions are tried.
TWITCHES = 10  # The number of twitches in each pattern.
BEFORE_S = 0.03  # The time before a twitch that gives the baseline.
AFTER_S = 0.15  # The time after a twitch that is searched for the onset.
# The longest pause between twitches. Its length is random, so that the swinging left by earlier twitches averages out.
MAX_PAUSE_S = 0.15
ONSET_SHARE = 0.3  # A response has begun when it reaches this share of its peak.
# The onset must also be this many standard errors high, so that noise is not mistaken for the onset.
ONSET_OVER_NOISE = 3.5
PEAK_OVER_NOISE = 7.0  # A response whose peak is lower than this many standard errors is too faint to time.
SMOOTHING_S = 0.005
LATE_S = 0.012  # A longer delay gets a warning. A good IMU's delay is under 8 ms, mostly from its own filter.
VERY_LATE_S = 0.03  # A longer delay is a problem and not only a warning.


class Twitches(NamedTuple):
    """The records around each twitch."""

    records: Table  # Shape (patterns, twitches, ticks). The twitches of a pattern alternate in direction.
    first_tick: int  # The index, along the last axis, of the tick that sent the step.


def twitch(bench: Bench) -> Twitches:
    """Make all the joints step back and forth a little, and end where they began."""
    random = np.random.default_rng(0)
    centre = bench.targets.copy()
    ticks_before = bench.ticks_in(BEFORE_S)
    patterns = []
    for _ in range(PATTERNS):
        offset_rad = TWITCH_RAD * random.choice([-1, 1], len(centre))
        bench.glide(centre - offset_rad, AFTER_S)
        twitches = []
        for count in range(TWITCHES):
            bench.play(random.uniform(0, MAX_PAUSE_S))
            before = [bench.targets] * ticks_before
            after = [centre + (-1) ** count * offset_rad] * bench.ticks_in(AFTER_S)
            twitches.append(bench.follow(np.array(before + after)))
        patterns.append(twitches)
    bench.glide(centre, AFTER_S)
    return Twitches(np.array(patterns), ticks_before)


def imu_delay_s(twitches: Twitches, rate_hz: float) -> float | None:
    """Return how long after the joints the gyro began to respond, or None if either response was too faint."""
    joints = _onset_tick(twitches.records["joint"]["velocity"], twitches.first_tick, rate_hz)
    gyro = _onset_tick(twitches.records["imu"]["gyro"], twitches.first_tick, rate_hz)
    if joints is None or gyro is None:
        return None
    return max(0.0, (gyro - joints) / rate_hz)


def check_imu_delay(delay_s: float | None) -> list[Finding]:
    """Return a finding if the IMU is late, or if its delay could not be measured."""
    if delay_s is None:
        text = "The IMU's delay was not measured: the body hardly turned when the joints twitched."
        return [Finding("imu_delay_unknown", "note", text, "Hang the robot so that it can swing freely.", ("the IMU",))]
    if delay_s < LATE_S:
        return []
    text = f"The IMU is late: its gyro responds {delay_s * 1e3:.0f} ms after the joints' readings do."
    fix = "Raise its output rate, and look for a filter in it or a queue in its connection. Or train with that delay."
    return [Finding("imu_delay", "problem" if delay_s > VERY_LATE_S else "warning", text, fix, ("the IMU",))]


def _onset_tick(values: Floats, first_tick: int, rate_hz: float) -> float | None:
    """Return when the averaged response begins, in ticks. `values` has shape (patterns, twitches, ticks, channels)."""
    twitches = values.shape[1]
    changes = values - values[:, :, :first_tick].mean(axis=2, keepdims=True)
    changes *= ((-1) ** np.arange(twitches))[:, None, None]
    # Each pair of a pattern and a channel becomes a column: (twitches, ticks, columns).
    changes = changes.transpose(1, 2, 0, 3).reshape(twitches, values.shape[2], -1)
    # Keep only the combination of columns that responds most, which leaves out most of the noise.
    strongest = np.linalg.svd(changes.mean(axis=0)[first_tick:], full_matrices=False)[2][0]
    width = max(1, round(SMOOTHING_S * rate_hz))
    signals = sliding_window_view(changes @ strongest, width, axis=1).mean(axis=2)[:, first_tick - width + 1 :]
    response = abs(signals.mean(axis=0))
    noise = np.sqrt(signals.var(axis=0, ddof=1).mean() / twitches)
    if not response.max() > PEAK_OVER_NOISE * noise:
        return None
    threshold = max(ONSET_SHARE * response.max(), ONSET_OVER_NOISE * noise)
    tick = int((response >= threshold).argmax())
    previous = response[tick - 1] if tick else 0.0
    return tick - float((response[tick] - threshold) / (response[tick] - previous))
