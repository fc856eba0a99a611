"""Whether the IMU is late, or turned about the vertical. The IMU alone shows neither, so it is compared with the legs.

A foot that carries weight does not accelerate. The joint angles give each foot's acceleration relative to the IMU, and
the IMU measures its own acceleration. The sum of the two must be near zero for the feet on the ground:

    foot acceleration(t) = d^2/dt^2 [R(t + delay) Y' p(t)] + R(t + delay) a(t + delay)

Here p is the foot's position from the IMU, R is the integrated gyro, a is the acceleration without gravity, and Y is a
rotation about the vertical (Y' is its transpose).

Every delay is tried with each of the four quarter turns, because in a periodic gait a late IMU can look much like a
turned one. A cause is named only if it fits clearly better than the other. Time stamps play no part, so the check also
finds a delay inside the IMU, which its driver cannot know of.
"""

import math
from dataclasses import dataclass

import numpy as np

from rtcontrol.maths.dh import make_pose
from rtcontrol.robot.schema import Robot
from rtcontrol.state import GRAVITY_M_S2, Floats, Table
from rtcontrol_tools.report.checks.feet import Feet
from rtcontrol_tools.report.checks.finding import Finding, Severity
from rtcontrol_tools.report.checks.imu import PARTS
from rtcontrol_tools.report.checks.sampling import block_means, imu_in_body_axes, integrate_gyro, parabola_offset

TURNS_DEG = (0, 90, 180, -90)
EARLIEST_S = -0.06  # The search covers delays from here to LATEST_S. A negative delay means that the joints are late.
LATEST_S = 0.12
# The time steps of the second finite difference. The short one resolves impacts, and the long one tolerates noisy
# encoders.
DIFFERENCE_STEPS_S = (0.02, 0.04)
UPRIGHT_RAD = 0.5  # A robot that is tilted further is no longer on its feet.
DRIFT_WINDOW_S = 1.5  # The mean acceleration over this long is taken to be an error of tilt or bias, and removed.
NOISE_M_S2 = 0.05  # Added to each error before its logarithm is taken, so that tiny errors do not dominate.
MOVING_M_S2 = 0.15  # Samples with less acceleration than this say nothing about the IMU.
MOVING_FRACTION = 0.05  # Samples under this fraction of the 90th percentile of the acceleration are also left out.
BLOCK_S = 0.04  # Errors are averaged over blocks of this length, which count as independent.
FEWEST_BLOCKS = 4
CLEAR_STANDARD_ERRORS = 2.5  # One fit is clearly better than another if it wins by this many standard errors.
CLEAR_LOG_RATIO = 0.1  # The clearly better fit must also have an error that is at least 10% smaller.
# A disagreement of unknown cause is reported only with at least this many blocks, or if the best fit more than halves
# the error.
OPEN_CAUSE_BLOCKS = 25

LATE_S = 0.017  # A healthy IMU's own filter and sampling add up to about 13 ms.
VERY_LATE_S = 0.03  # A delay this long is a problem: most of the tested policies shake or fall.
LATE_FIX = (
    "Look for a low-pass filter or a low output rate in the IMU, and for buffering in its adapter or driver. "
    "If the delay cannot be removed, train with it."
)


@dataclass(frozen=True)
class ImuFit:
    """How well the IMU agrees with the legs, for each turn and each delay that was tried."""

    delays_s: Floats
    log_errors: Floats  # [turn, delay, block]: the mean logarithm of the stance feet's acceleration in m/s^2.

    def best(self, turn: int) -> Floats:
        """The log errors [block] of one turn, at the delay that suits that turn best."""
        return np.asarray(self.log_errors[turn, self.log_errors[turn].mean(axis=1).argmin()])

    def best_delay_s(self, turn: int) -> float | None:
        """The delay that suits one turn best, interpolated by a parabola. None if it is at an end of the search."""
        errors = self.log_errors[turn].mean(axis=1)
        index = int(errors.argmin())
        if index in (0, len(errors) - 1):
            return None
        offset = parabola_offset(errors, index)
        return float(self.delays_s[index] + offset * (self.delays_s[1] - self.delays_s[0]))

    @property
    def as_configured(self) -> Floats:
        """The log errors [block] with no turn and no delay."""
        return np.asarray(self.log_errors[0, abs(self.delays_s).argmin()])

    @property
    def best_other_turn(self) -> int:
        """The index in TURNS_DEG of the turn that fits best, apart from no turn."""
        return min(range(1, len(TURNS_DEG)), key=lambda turn: self.best(turn).mean())

    @property
    def delay_s(self) -> float | None:
        """How far the IMU lags the joints' readings. None unless it clearly faces the way that the robot file says."""
        faces_forward = _clearly_better(self.best(0), self.best(self.best_other_turn))
        return self.best_delay_s(0) if faces_forward else None


def fit_imu(records: Table, robot: Robot, feet: Feet) -> ImuFit | None:
    """Compare the IMU with the legs, over consecutive records of a robot that steps on the ground.

    A few seconds give a reliable answer, and half a second of violent motion often does. Returns None if the robot
    moves too little.
    """
    dt_s = feet.ticks_per_sample / robot.rate_hz
    steps = sorted({max(1, round(seconds / dt_s)) for seconds in DIFFERENCE_STEPS_S})
    shifts = np.arange(round(EARLIEST_S / dt_s), round(LATEST_S / dt_s) + 1)
    samples = np.arange(steps[-1], len(feet.position_m) - shifts[-1] - steps[-1])
    block = max(1, round(BLOCK_S / dt_s))
    if len(samples) < FEWEST_BLOCKS * block:
        return None

    rotations, acceleration = _imu_motion(records, robot, feet)
    position_m = feet.position_m if feet.imu_axes is None else feet.position_m @ feet.imu_axes
    # A second difference over some samples averages the acceleration with a triangular window, so the IMU's
    # acceleration is smoothed with the same window.
    accelerations = {step: _smoothed(acceleration, np.bartlett(2 * step + 1)) for step in steps}
    log_errors = np.zeros((len(samples), len(TURNS_DEG), len(shifts)))
    for turn, degrees in enumerate(TURNS_DEG):
        in_imu_axes = position_m @ make_pose(rpy_rad=(0, 0, math.radians(degrees)))[:3, :3]
        for index, shift in enumerate(shifts):
            shifted = np.clip(np.arange(len(rotations)) + shift, 0, len(rotations) - 1)
            from_imu = in_imu_axes @ rotations[shifted].swapaxes(1, 2)
            for step in steps:
                difference = from_imu[samples + step] - 2 * from_imu[samples] + from_imu[samples - step]
                foot_acceleration = difference / (step * dt_s) ** 2 + accelerations[step][shifted[samples], None]
                log_errors[:, turn, index] += _stance_log_error(foot_acceleration) / len(steps)

    log_errors = block_means(log_errors, block)
    activity = np.exp(np.median(log_errors, axis=(1, 2)))
    moving = activity > max(MOVING_M_S2, MOVING_FRACTION * np.percentile(activity, 90))
    gravity = block_means(records["body"]["gravity"], feet.ticks_per_sample)
    upright = -block_means(gravity[samples, 2], block) > math.cos(UPRIGHT_RAD)
    if (moving & upright).sum() < FEWEST_BLOCKS:
        return None
    return ImuFit(shifts.astype(float) * dt_s, np.moveaxis(log_errors[moving & upright], 0, 2))


def check_imu_fit(fit: ImuFit) -> list[Finding]:
    """Name a late or turned IMU. Where the fit cannot tell the two apart, say so."""
    turn = fit.best_other_turn
    turned = fit.best(turn)
    unturned = fit.best(0)
    delay_s = fit.delay_s

    if delay_s is not None:
        if abs(delay_s) < LATE_S or not _clearly_better(unturned, fit.as_configured):
            return []
        evidence = _evidence(fit, unturned, "that shift in time")
        if delay_s < 0:
            text = f"The joints' readings arrive {-delay_s * 1e3:.0f} ms later than the IMU's. {evidence}"
            fix = "Look for a filter in the actuators, and for buffering in their bus or its adapter."
            return [Finding("joint_reading_delay", "warning", text, fix)]
        severity: Severity = "problem" if delay_s >= VERY_LATE_S else "warning"
        text = f"The IMU is late: its readings lag those of the joints by {delay_s * 1e3:.0f} ms. {evidence}"
        return [Finding("imu_delay", severity, text, LATE_FIX, PARTS)]

    # A turn that fits only with an implausible delay may be a coincidence of the gait's period.
    turned_delay_s = fit.best_delay_s(turn)
    plausible = turned_delay_s is not None and abs(turned_delay_s) < VERY_LATE_S
    if plausible and _clearly_better(turned, unturned):
        evidence = _evidence(fit, turned, "that turn")
        text = f"The IMU seems turned {TURNS_DEG[turn]} degrees about the vertical. {evidence} No delay explains this."
        fix = "Run `rtcontrol calibrate`, which measures imu.mounting_rpy_rad and also checks the joints' ids."
        return [Finding("imu_orientation", "problem", text, fix, PARTS)]

    best_turn = turn if turned.mean() < unturned.mean() else 0
    best = fit.best(best_turn)
    is_well_founded = len(best) >= OPEN_CAUSE_BLOCKS and fit.best_delay_s(best_turn) is not None
    is_gross = (fit.as_configured - best).mean() > math.log(2)
    if (is_well_founded or is_gross) and _clearly_better(best, fit.as_configured):
        text = (
            "The IMU and the legs disagree on how the body moved. The IMU may be late or turned, or the feet may have "
            "slipped or been off the ground: this log does not tell which."
        )
        fix = "`rtcontrol doctor --move` checks the IMU's mounting. A few seconds of steady walking would show a delay."
        return [Finding("imu_disagrees", "warning", text, fix, PARTS)]
    return []


def _imu_motion(records: Table, robot: Robot, feet: Feet) -> tuple[Floats, Floats]:
    """The IMU's rotation [sample, 3, 3], and its acceleration [sample, axis] in m/s^2 in its starting axes."""
    ticks = feet.ticks_per_sample
    dt_s = ticks / robot.rate_hz
    gyro, accelerometer = imu_in_body_axes(records, robot)
    rotations = integrate_gyro(block_means(gyro, ticks)[None], dt_s)[0]
    down = block_means(records["body"]["gravity"], ticks)
    if feet.imu_axes is not None:
        down = np.einsum("ti,tij->tj", down, feet.imu_axes)
    without_gravity = block_means(accelerometer, ticks) + GRAVITY_M_S2 * down
    acceleration = np.einsum("tij,tj->ti", rotations, without_gravity)
    if len(acceleration) * dt_s > DRIFT_WINDOW_S:
        acceleration -= _smoothed(acceleration, np.hanning(2 * round(DRIFT_WINDOW_S / dt_s / 2) + 1))
    return rotations, acceleration


def _smoothed(values: Floats, window: Floats) -> Floats:
    """The centred moving average of each column, weighted by a window of odd length."""
    half = len(window) // 2
    centred = slice(half, half + len(values))
    weights = np.convolve(np.ones(len(values)), window)[centred]
    return np.column_stack([np.convolve(column, window)[centred] / weights for column in values.T])


def _stance_log_error(foot_acceleration: Floats) -> Floats:
    """Return the mean log error [sample] of the half of the feet that accelerate least.

    `foot_acceleration` is [sample, foot, axis], in m/s^2.

    A foot's error is the geometric mean of its horizontal and vertical accelerations. A foot that slips has a large
    horizontal error under every hypothesis, and this way its vertical error still counts.
    """
    horizontal = np.hypot(foot_acceleration[..., 0], foot_acceleration[..., 1]) + NOISE_M_S2
    vertical = abs(foot_acceleration[..., 2]) + NOISE_M_S2
    log_errors = np.sort(np.log(horizontal * vertical) / 2, axis=1)
    return np.asarray(log_errors[:, : log_errors.shape[1] // 2].mean(axis=1))


def _clearly_better(log_errors: Floats, other: Floats) -> bool:
    """A paired t-test over the blocks: whether `log_errors` are smaller than `other` by more than chance."""
    improvement = other - log_errors
    standard_error = improvement.std(ddof=1) / math.sqrt(len(improvement))
    critical_t = CLEAR_STANDARD_ERRORS * (1 + 2 / len(improvement))  # Approximates Student's correction for few blocks.
    return bool(improvement.mean() > max(CLEAR_LOG_RATIO, critical_t * standard_error))


def _evidence(fit: ImuFit, log_errors: Floats, correction: str) -> str:
    return (
        "A foot on the ground should not accelerate, but the readings give it "
        f"{math.exp(fit.as_configured.mean()):.2g} m/s^2. With {correction}, this falls to "
        f"{math.exp(log_errors.mean()):.2g} m/s^2."
    )
