"""Reward terms. Each returns one value for each robot, which is multiplied by the term's weight in the recipe.

Below, "a Gaussian of" some errors means exp(-sum(error^2) / width^2), which is 1 for no error and falls towards 0.
A recipe may set a term's `width` and `target`. Equation numbers are the KHR-3HV paper's.
docs/reference/recipes.md lists the terms for users.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from rtcontrol.state import GRAVITY_M_S2, Floats, Ints
from rtcontrol_tools.train.mirror import partner_of, turns_sideways
from rtcontrol_tools.train.truth import GroundTruth

Function = Callable[..., Floats]
TERMS: dict[str, Function] = {}  # Every term, by the name that recipes use.
NEEDS: dict[Function, tuple[str, ...]] = {}  # What a term requires: TWO_FEET, CLOCK, or the names of gait signals.
TWO_FEET = "two feet"
CLOCK = "clock"
SERVO_LAG_RAD = 0.6  # The phase by which hobby servos lag the sines gait: about a tenth of a cycle.


def term(function: Function) -> Function:
    """Register a function as a reward term, under its own name."""
    TERMS[function.__name__] = function
    return function


def needs(*needed: str) -> Callable[[Function], Function]:
    """Record what a reward term requires of the robot and the policy, so that a recipe can be checked."""

    def mark(function: Function) -> Function:
        NEEDS[function] = needed
        return function

    return mark


def _sum_of_squares(values: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", values, values))


def _complex_xy(vectors: Floats) -> Any:
    """Return the horizontal part of each vector as x + iy, so that multiplying by exp(i yaw) rotates it."""
    return vectors[..., 0] + 1j * vectors[..., 1]


def _gaussian(errors: Floats, width: float) -> Floats:
    """Return exp(-sum(error^2) / width^2) for each row of `errors`."""
    return np.exp(-_sum_of_squares(errors) / width**2)


@term
def alive(truth: GroundTruth) -> Floats:
    """1 while the robot is up, and 0 at the step in which it falls."""
    return 1.0 - truth.fell


@term
def tilt(truth: GroundTruth) -> Floats:
    """roll^2 + pitch^2, in rad^2."""
    return np.asarray(truth.base["roll"] ** 2 + truth.base["pitch"] ** 2)


@term
def orientation(truth: GroundTruth, width: float = 75**-0.5) -> Floats:
    """A Gaussian of roll and pitch (Eq. 8). `width` is in rad."""
    return np.exp(-tilt(truth) / width**2)


@term
def forward(truth: GroundTruth, target: float = 0.15) -> Floats:
    """Rewards walking straight ahead at `target` m/s, along both the world's x axis and the torso's (Eq. 9).

    The value is zero unless the robot is moving forward and is nearly upright.
    """
    world = truth.world.base_velocity
    body = truth.base["body_velocity"]
    loss = 15 * ((target - world[:, 0]) ** 2 + (target - body[:, 0]) ** 2)
    loss += 50 * (world[:, 1] ** 2 + body[:, 1] ** 2)
    loss += 25 * truth.base["heading_velocity"][:, 2] ** 2
    moving_forward = body[:, 0] > 0
    upright = orientation(truth) > 0.8
    return np.asarray(np.exp(-loss) * (moving_forward & upright))


@term
def symmetry(truth: GroundTruth, width: float = 0.1) -> Floats:
    """A Gaussian of the differences between the left and right roll and yaw joints, so that both legs lean alike."""
    angles = truth.angles
    left, right = _sideways_pairs(tuple(truth.joints))
    return _gaussian(angles[:, left] - angles[:, right], width)


@functools.cache
def _sideways_pairs(names: tuple[str, ...]) -> Ints:
    """Return the indexes (2, pairs) of the left and right joints that roll or yaw."""
    pairs = []
    for index, name in enumerate(names):
        partner = names.index(partner_of(name, list(names)))
        if turns_sideways(name) and index < partner:
            pairs.append((index, partner))
    return np.array(pairs, int).reshape(-1, 2).T


@term
def torque(truth: GroundTruth) -> Floats:
    """The sum of the joints' absolute torques, in N m."""
    return np.asarray(abs(truth.torques).sum(axis=1))


@term
@needs("soles_m", TWO_FEET)
def imitate_soles(truth: GroundTruth, width: float = 0.015) -> Floats:
    """(G - 0.4) / 0.6, where G is a Gaussian of the feet's height errors against the sines gait (Eqs. 15 and 16)."""
    return (_gaussian(truth.blocks["soles_m"][:, 1:] - truth.world.foot_heights_m, width) - 0.4) / 0.6


@term
def imitate_joints(truth: GroundTruth, width: float = 3**-0.5) -> Floats:
    """A Gaussian of the differences between the joints' angles and the gait's reference angles."""
    return _gaussian(truth.robot_batch.signals.joint["reference"][:, truth.indexes] - truth.angles, width)


@term
def velocity(truth: GroundTruth, width: float = 0.45) -> Floats:
    """A Gaussian of the error between the horizontal velocity and the command. `width` is in m/s."""
    return _gaussian(truth.base["heading_velocity"][:, :2] - truth.command[:, :2], width)


@term
def turning(truth: GroundTruth, width: float = 0.5) -> Floats:
    """A Gaussian of the error between the yaw rate and the command. `width` is in rad/s."""
    return _gaussian(truth.base["heading_velocity"][:, 2:] - truth.command[:, 2:], width)


@term
def mean_forward(truth: GroundTruth, width: float = 0.2) -> Floats:
    """A Gaussian of the error in the forward velocity, averaged over `episode.average_s`. `width` is in m/s."""
    return _gaussian(truth.mean_velocity[:, :1] - truth.command[:, :1], width)


@term
def mean_sideways(truth: GroundTruth, width: float = 0.2) -> Floats:
    """A Gaussian of the error in the sideways velocity, averaged over `episode.average_s`. `width` is in m/s."""
    return _gaussian(truth.mean_velocity[:, 1:2] - truth.command[:, 1:2], width)


@term
def mean_turning(truth: GroundTruth, width: float = 0.3) -> Floats:
    """A Gaussian of the error in the yaw rate, averaged over `episode.average_s`. `width` is in rad/s."""
    return _gaussian(truth.mean_velocity[:, 2:] - truth.command[:, 2:], width)


@term
def speed_error(truth: GroundTruth) -> Floats:
    """The size of the horizontal velocity's error, in m/s.

    A Gaussian is nearly flat when the error is large, as it is after a push. This term still guides the robot there.
    """
    return np.sqrt(_sum_of_squares(truth.base["heading_velocity"][:, :2] - truth.command[:, :2]))


@term
@needs("leg_phase", TWO_FEET)
def foot_lift(truth: GroundTruth, target: float = 0.07) -> Floats:
    """1 - sum(|height / target - max(0, sin(2 pi phase))|) over the feet, with each leg's phase in cycles.

    This rewards a foot for following half a sine wave, `target` metres high, during its swing.
    """
    wanted = np.maximum(0, np.sin(2 * np.pi * truth.blocks["leg_phase"]))
    return np.asarray(1 - abs(truth.world.foot_heights_m / target - wanted).sum(axis=1))


@term
@needs("leg_phase", "frequency_rad_s", TWO_FEET)
def foot_placement(truth: GroundTruth, target: float = 0.2) -> Floats:
    """The distance in metres from the swinging foot to the point at which it should land.

    That point is where a linear inverted pendulum must step to follow the command with its feet `target` metres apart.
    The distance is weighted from 0 at the start of the swing to 1 at its end.
    """
    pendulum_rad_s = np.sqrt(GRAVITY_M_S2 / truth.standing_m)
    step_s = np.pi / truth.blocks["frequency_rad_s"]
    phases = truth.blocks["leg_phase"]  # In cycles. A leg swings while its phase is under 0.5.
    growth = np.exp(pendulum_rad_s * step_s)
    # Horizontal positions are complex numbers, x + iy, with a column for each foot.
    capture_point = _complex_xy(truth.world.base_position + truth.world.base_velocity[:, :3] / pendulum_rad_s)[:, None]
    width_offset = np.array([1j, -1j]) * target / (growth + 1)
    stride_offset = _complex_xy(truth.command)[:, None] * step_s / (growth - 1)
    wanted = capture_point + (width_offset - stride_offset) * np.exp(1j * truth.base["yaw"])[:, None]
    distances = abs(_complex_xy(truth.robot_batch.gait_meter.feet_m) - wanted)
    return np.asarray((distances * 2 * phases * (phases < 0.5)).sum(axis=1))


@term
@needs("soles_m", "phase", TWO_FEET)
def lift_soles(truth: GroundTruth, target: float = 0.015, width: float = 0.01) -> Floats:
    """A Gaussian of the feet's height errors against half a sine wave, `target` m high, that lags the sines gait."""
    sin, cos = truth.blocks["phase"].T
    wave = sin * np.cos(SERVO_LAG_RAD) - cos * np.sin(SERVO_LAG_RAD)
    return _gaussian(truth.world.foot_heights_m - target * np.maximum(0, np.column_stack([wave, -wave])), width)


@term
@needs(CLOCK)
def stepping(truth: GroundTruth, target: float = 0.05) -> Floats:
    """Like `foot_lift`, but for any number of feet and timed by the policy's clock.

    While the clock is paused at zero, the feet are rewarded for staying on the ground.
    """
    wanted = np.maximum(0, truth.blocks["clock"][:, :1] * truth.sides)
    return np.asarray(1 - 2 * abs(np.maximum(0, truth.world.foot_heights_m) / target - wanted).mean(axis=1))


@term
@needs(CLOCK)
def footholds(truth: GroundTruth, width: float = 0.1) -> Floats:
    """A Gaussian of the feet's horizontal distances from where they should be. `width` is in metres.

    Each foot should move forwards and backwards about its standing position, in time with the policy's clock, with the
    stride length that the command requires.
    """
    clock = truth.contract.clock
    home = _complex_xy(truth.robot_batch.gait_meter.home_m)
    assert clock
    stride = (_complex_xy(truth.command)[:, None] + 1j * truth.command[:, 2:] * home) / (2 * clock.frequency_hz)
    wanted = home - stride / 2 * truth.blocks["clock"][:, 1:] * truth.sides
    feet = _complex_xy(truth.robot_batch.gait_meter.feet_m - truth.world.base_position[:, None])
    errors = abs(feet * np.exp(-1j * truth.base["yaw"])[:, None] - wanted)
    return _gaussian(errors, width * len(home) ** 0.5)


@term
def posture(truth: GroundTruth) -> Floats:
    """The mean squared difference between the joints' angles and the default pose, in rad^2."""
    return _sum_of_squares(truth.angles - truth.default) / len(truth.joints)


@term
def at_stop(truth: GroundTruth, width: float = 0.05) -> Floats:
    """The number of joints that are within `width` radians of an end of their range."""
    angles = truth.angles
    return np.asarray((np.minimum(angles - truth.lowest, truth.highest - angles) < width).sum(axis=1), float)


@term
@needs("frequency_rad_s")
def frequency(truth: GroundTruth, target: float = 3.03 * np.pi) -> Floats:
    """The sum over the legs of (clock frequency / target - 1)^2. `target` is in rad/s."""
    return _sum_of_squares(truth.blocks["frequency_rad_s"] / target - 1)


@term
def height(truth: GroundTruth) -> Floats:
    """(height / standing height - 1)^2, for the base."""
    return (truth.height_m / truth.standing_m - 1) ** 2


@term
def wobble(truth: GroundTruth) -> Floats:
    """The sum of the squared roll and pitch rates, in (rad/s)^2."""
    return _sum_of_squares(truth.world.base_velocity[:, 3:5])


@term
@needs(TWO_FEET)
def feet_close(truth: GroundTruth, target: float = 0.1) -> Floats:
    """1 - gap / target, limited to 0 to 2, where gap is how far the left foot is to the left of the right one."""
    left, right = _complex_xy(truth.robot_batch.gait_meter.feet_m).T
    gap_m = ((left - right) * np.exp(-1j * truth.base["yaw"])).imag
    return np.asarray(np.clip(1 - gap_m / target, 0, 2))


@term
def slip(truth: GroundTruth) -> Floats:
    """The speed at which the feet on the ground slide, in m/s."""
    return np.asarray(truth.robot_batch.gait_meter.slip_m / truth.dt_s)


@term
def at_limit(truth: GroundTruth) -> Floats:
    """The share of this step's ticks in which any joint was at its torque or speed limit."""
    return np.asarray(truth.robot_batch.gait_meter.limit_ticks / truth.robot_batch.controller.ticks_per_step)


@term
def effort(truth: GroundTruth) -> Floats:
    """The sum of the joints' squared torques, in (N m)^2."""
    return _sum_of_squares(truth.torques)


@term
def action_size(truth: GroundTruth) -> Floats:
    """The sum of the action's squared values."""
    return _sum_of_squares(truth.blocks["last_action"])


@term
def action_change(truth: GroundTruth) -> Floats:
    """The sum of the squared changes in the action since the previous step."""
    return _sum_of_squares(truth.action_change)


@term
def fidget(truth: GroundTruth) -> Floats:
    """The sum of the joints' squared velocities while the command is zero, and 0 under any other command."""
    return np.asarray(_sum_of_squares(truth.speeds) * ~truth.command.any(axis=1))
