"""The gait `crawl`: its parameters, and one step from sensors to joint references. See docs/papers/laikago.md."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from rtcontrol.errors import InputError
from rtcontrol.files import Positive, Section, Vector, convert
from rtcontrol.gaits.crawl.footholds import pendulum_rad_s, plan_half_cycle
from rtcontrol.gaits.crawl.ground import fit_gradient, measure_feet, slope_angles, track_ground
from rtcontrol.gaits.crawl.state import (
    HEIGHT,
    NO_LEG,
    PITCH,
    ROLL,
    SECOND_SWING,
    SHAPE_LIMITS,
    SHIFT,
    YAW,
    CrawlSettings,
    CrawlShape,
    CrawlState,
)
from rtcontrol.gaits.crawl.swing import begin_swing, check_swing, planned_foot
from rtcontrol.gaits.crawl.trunk import margin_m, move_com, move_pose, share_weight
from rtcontrol.gaits.legs import Leg, leg_tables, place_foot, velocity_command
from rtcontrol.jit import bind, kernel
from rtcontrol.maths.filters import clip
from rtcontrol.maths.ik import SolverSettings
from rtcontrol.maths.rotations import add, dot, from_rpy, inverse, rotate, store, to_rpy
from rtcontrol.maths.zmp import dot_2d, unit_vector, wrap_angle
from rtcontrol.records import RecordGrid, Records
from rtcontrol.robot.schema import Robot
from rtcontrol.signals import Signals
from rtcontrol.state import GRAVITY_M_S2, BodyState, Floats, JointState, Mask, Table

SLOPE_FILTER_S = 0.2  # The time constant of the slope estimate.
# The signals that the gait writes, with their widths. They occupy adjacent columns, in this order.
OUTPUTS = {"slope_rad": 2, "attitude_error_rad": 2, "zmp_m": 2, "zmp_margin_m": 1, "crawl_stage": 1, "crawl_halt": 1}


class Parameters(Section, frozen=True, omit_defaults=False):
    """The keys of a `crawl` gait."""

    mass_kg: Positive  # The mass of the whole robot.
    stride_m: float  # The longest stride. The top speed is stride_m / (2 shift_s + 4 swing_s).
    lift_m: float  # The height of a swing.
    shift_s: float  # The time for a shift of the trunk on four feet.
    swing_s: float  # The time for one leg's swing.
    crouch_m: float = 0.0  # How much lower the trunk is than in the default pose.
    spread_m: float = 0.0  # How much farther out each foot stands than in the default pose.
    lean_m: float = 0.0  # How much farther forward the trunk is than in the default pose.
    pitch_rad: float = 0.0  # The trunk's pitch relative to the slope.
    roll_rad: float = 0.0  # The trunk's roll relative to the slope.
    com_m: Vector = (0.0, 0.0, 0.0)  # The standing robot's centre of mass, in the trunk's axes.
    order: Literal["hind_first", "front_first"] = "hind_first"  # Which leg of a side swings first.
    max_slope_rad: Annotated[float, msgspec.Meta(gt=0, le=1.2)] = 0.5  # The robot stops on steeper ground.
    min_margin_m: Positive = 0.02  # The smallest radius that the support triangle's incircle may have.

    def __post_init__(self) -> None:
        for key, (low, high) in SHAPE_LIMITS.items():
            if not low <= getattr(self, key) <= high:
                raise ValueError(f"{key} is {getattr(self, key):g}. Expected {low:g} to {high:g}.")


@kernel
def _com_in_trunk(settings: CrawlSettings, shape: CrawlShape) -> Vector:
    """Return the point of the trunk that follows the cart-table model's path, in the trunk's axes."""
    return settings.com_m[0] - shape.lean_m, settings.com_m[1], 0.0


@kernel
def _advance_stage(
    settings: CrawlSettings,
    legs: Records[Leg],
    shape: CrawlShape,
    command: Floats,
    heading_error: float,
    state: CrawlState,
) -> None:
    """Update the ground and the slope from the measured feet, and begin the next stage if this one is over."""
    trunk_z = track_ground(settings, legs, state)
    state.time_s += settings.dt_s
    if state.lifted != NO_LEG:
        check_swing(settings, legs, shape, trunk_z, state)
    state.gradient = fit_gradient(state.feet, state.feet_z, state.gradient)
    state.smooth_gradient += (state.gradient - state.smooth_gradient) * min(settings.dt_s / SLOPE_FILTER_S, 1.0)
    duration_s = state.shift_s if state.stage == SHIFT else state.swing_s
    if state.time_s / duration_s >= 1 - 1e-9:
        state.time_s = max(state.time_s - duration_s, 0.0)
        if state.stage == SECOND_SWING or not state.stepping or state.blocked:
            plan_half_cycle(settings, legs, shape, command, heading_error, state)
        else:
            state.stage += 1
            begin_swing(state)


@kernel
def _write_references(
    settings: CrawlSettings,
    legs: Records[Leg],
    solver: SolverSettings,
    shape: CrawlShape,
    omega: float,
    state: CrawlState,
    joints: Records[JointState],
) -> None:
    """Set each joint's reference to its planned angle plus torque / kp, so that the PD law carries the planned load."""
    plan_to_trunk = inverse(from_rpy(state.pose[ROLL], state.pose[PITCH], state.pose[YAW]))
    com = _com_in_trunk(settings, shape)
    acceleration_g = (state.com - state.zmp) * (omega * omega / GRAVITY_M_S2)
    vertical_g = 1 + dot_2d(state.gradient, acceleration_g)
    force_per_weight = rotate(plan_to_trunk, (acceleration_g.real, acceleration_g.imag, vertical_g))
    for k in range(4):
        leg = legs[k]
        q = state.q[k]
        foot, foot_z = planned_foot(state, shape, k, leg.lag_s + settings.dt_s / 2)
        offset = foot - state.com
        com_to_foot = rotate(plan_to_trunk, (offset.real, offset.imag, foot_z - state.pose[HEIGHT]))
        place_foot(leg, solver, add(com_to_foot, com, 1.0), q)
        for j in range(leg.joint_count):
            torque = -dot(leg.work[j], force_per_weight) * state.planned_shares[k] * settings.weight_n
            joints[leg.joint_indexes[j]].reference = q[j] + torque * leg.compliance[j]


@kernel
def _step(
    all_settings: Records[CrawlSettings],
    legs: Records[Leg],
    solver: Records[SolverSettings],
    shapes: Records[CrawlShape],
    commands: Floats,
    bodies: Records[BodyState],
    states: Records[CrawlState],
    outputs: Floats,
    joints: RecordGrid[JointState],
) -> None:
    """Advance every robot by one step. `outputs` starts at the first column of the signals in OUTPUTS."""
    settings = all_settings[0]
    for i in range(len(states)):
        state = states[i]
        shape = shapes[i]
        roll, pitch, yaw = to_rpy(bodies[i].attitude)
        if not state.started:
            state.started = True
            state.heading = yaw
        # Slipping feet turn the robot. The error is the yaw that the IMU will read after this step, minus `heading`.
        heading_error = wrap_angle(yaw + state.stance_yaw - state.pose[YAW] - state.heading)
        measure_feet(legs, joints[i], bodies[i].gravity, _com_in_trunk(settings, shape), state)
        _advance_stage(settings, legs, shape, commands[i], heading_error, state)
        omega = pendulum_rad_s(settings, legs, shape)
        move_com(state, omega, settings.dt_s)
        move_pose(legs, shape, state, settings.dt_s)
        share_weight(state)
        _write_references(settings, legs, solver[0], shape, omega, state, joints[i])

        ground_roll, ground_pitch = slope_angles(state.smooth_gradient, state.pose[YAW])
        zmp = (state.zmp - state.com) * unit_vector(-state.pose[YAW])
        first_stage_of_side = 3 * state.side // 2
        stage = float(first_stage_of_side + state.stage if state.stepping else 0)
        store(outputs[i], (ground_roll, ground_pitch, roll - ground_roll, pitch - ground_pitch))
        store(outputs[i, 4:], (zmp.real, zmp.imag, margin_m(state, state.zmp), stage, float(state.halt)))


@kernel
def _limit_shapes(limits: Floats, asked: Floats, shapes: Floats) -> None:
    """Copy the signal `crawl_shape` into `shapes`, within the limits. A value that is not finite is ignored."""
    for i in range(len(asked)):
        for k in range(len(limits)):
            if math.isfinite(asked[i, k]):
                shapes[i, k] = clip(asked[i, k], limits[k, 0], limits[k, 1])


class Crawl:
    """The gait `crawl`. It reads the signal `crawl_shape`, which a policy may write, and writes those in OUTPUTS."""

    takes_command = True
    # A leg that has not had a whole step to follow its target would seem to have landed, or to have hit an obstacle.
    needs_whole_steps = True

    def __init__(self, robot: Robot, parameters: Mapping[str, Any], dt_s: float, signals: Signals) -> None:
        where = "the gait crawl"
        gait_settings = convert(dict(parameters), Parameters, where)
        legs, solver = leg_tables(robot, signals.joint["reference"][0], where)
        command = velocity_command(signals, where)
        _require_suitable_legs(legs, gait_settings, where)

        self._default_shape = np.array([getattr(gait_settings, key) for key in SHAPE_LIMITS])
        self._asked_shapes = signals.add("crawl_shape", len(SHAPE_LIMITS))
        self._asked_shapes[:] = self._default_shape
        blocks = [signals.add(name, width) for name, width in OUTPUTS.items()]
        outputs = signals.values[:, signals.columns(blocks[0])[0] :]
        self._start = _standing_state(legs, gait_settings)
        self.states = np.full(signals.robots, self._start)

        settings = np.zeros(1, CrawlSettings.dtype)
        settings["dt_s"] = dt_s
        settings["weight_n"] = gait_settings.mass_kg * GRAVITY_M_S2
        settings["com_m"] = gait_settings.com_m
        settings["hind_first"] = gait_settings.order == "hind_first"
        settings["max_gradient"] = math.tan(gait_settings.max_slope_rad)
        settings["min_margin_m"] = gait_settings.min_margin_m
        shapes = np.array(self._asked_shapes)
        self._limit_shapes = bind(_limit_shapes, np.array(list(SHAPE_LIMITS.values())), self._asked_shapes, shapes)
        tables = (settings, legs, solver, shapes.view(CrawlShape.dtype)[:, 0])
        self._step = bind(_step, *tables, command, signals.body, self.states, outputs, signals.joint)

    def reset(self, which: Mask) -> None:
        """Restart these robots standing on level ground, with the robot file's parameters."""
        self.states[which] = self._start
        self._asked_shapes[which] = self._default_shape

    def continue_from(self, other: "Crawl") -> None:
        """Take over another crawl's motion in the middle of a stride."""
        self.states[:] = other.states

    def step(self) -> None:
        """Measure the ground, advance the plan, and write the joint references and the signals."""
        self._limit_shapes()
        self._step()


def _standing_state(legs: Table, gait_settings: Parameters) -> Table:
    """Return the `CrawlState` of a robot that stands in its default pose."""
    state = np.zeros((), CrawlState.dtype)
    feet = legs["default_foot"]
    state["feet"] = feet[:, 0] + 1j * feet[:, 1]
    state["feet_z"] = feet[:, 2]
    for field in ("com", "zmp", "zmp_start", "incentre", "end_capture"):
        state[field] = complex(gait_settings.com_m[0] - gait_settings.lean_m, gait_settings.com_m[1])
    state["q"] = legs["default"]
    state["lifted"] = NO_LEG
    state["shift_s"] = 0.1
    # At the start, the encoders' offsets make the feet seem to sink. The negative value keeps that from
    # being detected as sliding.
    state["sunk_m"] = -1.0
    return state


def _require_suitable_legs(legs: Table, gait_settings: Parameters, where: str) -> None:
    """Refuse legs that cannot crawl, and a centre of mass that is implausibly far from the trunk's origin."""
    if (legs["joint_count"] < 3).any():
        raise InputError(f"{where}: legs of two joints cannot shift the trunk sideways. Use the gait ellipse.")
    height = -legs["default_foot"][:, 2].max()
    if not abs(np.array(gait_settings.com_m)).max() < height / 4:
        raise InputError(
            f"{where}: com_m is {list(gait_settings.com_m)}, and the trunk stands {height:.3f} m above the feet. "
            "Expected the feet below the trunk, and the centre of mass within a quarter of that height."
        )
