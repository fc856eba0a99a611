"""Checks of the IMU alone: whether it updates, whether it measures gravity, and whether its two sensors agree."""

import itertools
import math

import numpy as np

from rtcontrol.robot.schema import Robot
from rtcontrol.state import GRAVITY_M_S2, NEVER_NS, Floats, Table
from rtcontrol_tools.report.checks.finding import Finding
from rtcontrol_tools.report.checks.sampling import block_means, imu_in_body_axes, integrate_gyro, ticks_per_sample

PARTS = ("the IMU",)  # The `parts` of every finding about the IMU.

FROZEN_S = 0.5  # An IMU that repeats all six values for this long is frozen.
MOVING_RAD = 0.05  # When a joint moves this far, the IMU must sense something.
FROZEN_FIX = "Power it off and on, and check its cable."

GRAVITY_TOLERANCE = 0.3  # At rest, the accelerometer must read gravity to within this fraction.
LYING_DEG = 60  # Nobody arms a robot that is tilted further than this.

STRETCH_S = 1.0  # The gyro is integrated for this long at a time, which is too short for its bias to matter.
SHORTEST_STRETCH_S = 0.15  # With fewer records than this, the gyro is not checked.
MAX_STRETCHES = 8  # Other units and axis orders for the gyro are tried on at most this many suspect stretches.
SUSPECT_RESIDUAL_M_S = 0.3  # Twice the largest velocity residual of a healthy walk.
SUSPECT_TILT_RAD = 0.3  # The accelerometer can contradict the gyro only if the gyro reports at least this tilt.
IMPOSSIBLE_RAD_S = 50.0  # Even a falling robot does not turn this fast for a fifth of a second.
HIGH_RANGE_RAD_S = 20.0  # If a gyro's range is wider than this, even a fall does not keep the gyro saturated.
SMALLEST_RANGE_RAD_S = 4.0  # Just under 250 degrees/s, the smallest range in common use.
# The gyro's axes are reported as wrong only if reordering them makes the residual this many times smaller.
AXES_MARGIN = 3.0
# The gyro is reported as being in degrees/s only if converting it makes the residual this many times smaller.
# This factor is larger, because a robot that swings on a strap also tilts while
# its accelerometer shows little change.
DEGREES_MARGIN = 12.0


def check_frozen(records: Table, robot: Robot, silent_at_rest: bool = False) -> list[Finding]:
    """Find an IMU that repeats itself, or that stops sending while the joints go on.

    The noise of a real IMU never lets all six values repeat. A simulated IMU has no noise, so pass `silent_at_rest`
    to accept repeats while the joints are still.
    """
    imu = records["imu"]
    values = np.hstack([imu["gyro"], imu["accelerometer"]])
    changed = (np.diff(values, axis=0) != 0).any(axis=1)
    edges = np.flatnonzero(np.concatenate([[True], changed, [True]]))
    for span in np.flatnonzero(np.diff(edges) > FROZEN_S * robot.rate_hz):
        repeats = records[edges[span] : edges[span + 1]]
        moved_rad = np.ptp(repeats["joint"]["position"], axis=0).max()
        stamps_are_fresh = repeats["tick"]["now_ns"][-1] - repeats["imu"]["stamp_ns"][-1] <= robot.timeout_ns
        if stamps_are_fresh and (moved_rad > MOVING_RAD or not silent_at_rest):
            text = f"The IMU is frozen: it gave the same six values for {len(repeats) / robot.rate_hz:.1f} s"
            text += f", while joints moved by {moved_rad:.2f} rad." if moved_rad > MOVING_RAD else "."
            return [Finding("frozen_imu", "problem", text, FROZEN_FIX, PARTS)]

    # Some drivers notice repeats themselves and stop passing them on. Then only the IMU's stamp falls behind.
    behind_joints_ns = records["reading"]["stamp_ns"].min(axis=1) - imu["stamp_ns"]
    if (behind_joints_ns[imu["stamp_ns"] != NEVER_NS] > robot.timeout_ns).any():
        text = "The IMU froze or fell silent: it gave no new sample, while the joints went on answering."
        return [Finding("frozen_imu", "problem", text, FROZEN_FIX, PARTS)]
    return []


def check_gravity(records: Table, robot: Robot) -> list[Finding]:
    """Check the size and direction of gravity, in records of a robot that should be upright and at rest."""
    _, accelerometer = imu_in_body_axes(records, robot)
    up = np.median(accelerometer, axis=0)
    size_m_s2 = float(np.linalg.norm(up))
    if robot.true_state or not size_m_s2 > 0:
        return []

    if abs(size_m_s2 / GRAVITY_M_S2 - 1) >= GRAVITY_TOLERANCE:
        text = f"The accelerometer reads {size_m_s2:.2f} m/s^2 at rest, not 9.81."
        if abs(size_m_s2 - 1) < GRAVITY_TOLERANCE:
            text += " It seems to be in g."
        fix = "If the robot was really at rest, the range or the unit in the IMU's driver is wrong."
        return [Finding("accelerometer_scale", "problem", text, fix, PARTS)]

    tilt_deg = math.degrees(math.acos(up[2] / size_m_s2))
    if tilt_deg > LYING_DEG:
        axis = int(abs(up).argmax())
        direction = f"{'-' if up[axis] < 0 else '+'}{'xyz'[axis]}"
        text = f"The IMU reports that the robot's {direction} axis points up, {tilt_deg:.0f} degrees from +z."
        fix = (
            "Either the robot was not upright, or imu.mounting_rpy_rad is wrong. If it was upright, measure the "
            "mounting with `rtcontrol calibrate`."
        )
        return [Finding("imu_orientation", "problem", text, fix, PARTS)]
    return []


def check_gyro(records: Table, robot: Robot) -> list[Finding]:
    """Check that gravity, as the accelerometer sees it, turns as the gyro says that it should.

    Where the two disagree, the gyro's values are reinterpreted: as degrees/s, and with the axes in every other order
    and direction. The gyro is reported as wrong only if one of those interpretations removes the disagreement.
    """
    rates = abs(records["imu"]["gyro"])
    all_axes_clipped = rates.min(axis=1) > max(0.999 * rates.max(), SMALLEST_RANGE_RAD_S)
    if all_axes_clipped.any():
        return [_gyro_in_degrees(f"all three axes reach the end of its range at once, {rates.max():.1f} rad/s")]

    gyro, accelerometer, dt_s = _stretches(records, robot)
    if not gyro.size:
        return []
    rotations = integrate_gyro(gyro, dt_s)
    residual = _velocity_residual(rotations, accelerometer, dt_s)
    sustained_rate, peak_rate = np.percentile(np.linalg.norm(gyro, axis=-1), (80, 100), axis=1)
    clipped = (sustained_rate > HIGH_RANGE_RAD_S) & (sustained_rate > 0.98 * peak_rate)
    impossible = (sustained_rate > IMPOSSIBLE_RAD_S) | clipped
    tilted = rotations[..., 2, 2].min(axis=1) < math.cos(SUSPECT_TILT_RAD)
    contradicted = tilted & (residual > SUSPECT_RESIDUAL_M_S)
    suspect = np.flatnonzero(impossible | contradicted)[:MAX_STRETCHES]
    if not len(suspect):
        return []

    def residual_of(other_reading: Floats) -> Floats:
        return _velocity_residual(integrate_gyro(other_reading[suspect], dt_s), accelerometer[suspect], dt_s)

    in_degrees = residual_of(np.radians(gyro))
    axis_maps = _axis_maps()
    remapped = [residual_of(gyro @ axis_map.T).sum() for axis_map in axis_maps]
    if min(remapped) * AXES_MARGIN < min(residual[suspect].sum(), in_degrees.sum()):
        best_map = axis_maps[int(np.argmin(remapped))]
        axes = ", ".join(f"{'-' if row.sum() < 0 else ''}{'xyz'[abs(row).argmax()]}" for row in best_map)
        text = f"The gyro's axes are not the accelerometer's: the two agree if its x, y, z are taken as {axes}."
        return [Finding("gyro_axes", "problem", text, "Correct the axes in its driver.", PARTS)]
    if impossible.any() or (in_degrees * DEGREES_MARGIN < residual[suspect]).any():
        return [_gyro_in_degrees(f"it reports up to {rates.max():.1f} rad/s, which the accelerometer contradicts")]
    return []


def _gyro_in_degrees(evidence: str) -> Finding:
    text = f"The gyro seems to be in degrees: {evidence}."
    return Finding("gyro_scale", "problem", text, "Have its driver give rad/s, and check its range.", PARTS)


def _axis_maps() -> list[Floats]:
    """The 48 matrices that reorder three axes and reverse any of them."""
    maps = []
    for signs in itertools.product((1.0, -1.0), repeat=3):
        for order in itertools.permutations(range(3)):
            maps.append(np.diag(signs)[list(order)])
    return maps


def _stretches(records: Table, robot: Robot) -> tuple[Floats, Floats, float]:
    """The gyro and the accelerometer as [stretch, sample, axis], and the time between samples in seconds."""
    ticks = ticks_per_sample(robot)
    dt_s = ticks / robot.rate_hz
    gyro, accelerometer = imu_in_body_axes(records, robot)
    samples = len(records) // ticks
    if samples * dt_s < SHORTEST_STRETCH_S:
        return gyro[:0], accelerometer[:0], dt_s
    length = min(round(STRETCH_S / dt_s), samples)
    used = samples // length * length * ticks
    gyro = block_means(gyro[:used], ticks).reshape(-1, length, 3)
    accelerometer = block_means(accelerometer[:used], ticks).reshape(-1, length, 3)
    return gyro, accelerometer, dt_s


def _velocity_residual(rotations: Floats, accelerometer: Floats, dt_s: float) -> Floats:
    """For each stretch, how far the integrated acceleration strays from a straight line (root mean square, m/s).

    With a correct gyro, gravity keeps one direction in the stretch's starting axes, and integrates to a straight
    line. With a wrong gyro, gravity seems to turn, and the line bends.
    """
    velocity = np.cumsum(np.einsum("stij,stj->sti", rotations, accelerometer), axis=1) * dt_s
    line = np.vander(np.linspace(-1, 1, velocity.shape[1]), 2)
    residual = velocity - line @ (np.linalg.pinv(line) @ velocity)
    return np.asarray(np.sqrt(np.square(residual).sum(axis=2).mean(axis=1)))
