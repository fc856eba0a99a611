"""Simulated trials of fixed poses: whether a robot stays up in one, and whether it can be lowered to another.

No policy runs. The joints follow their targets with the robot file's gains, as they do while the loop holds or parks.
"""

import math
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from rtcontrol.conditions import Randomization
from rtcontrol.policy.contract import Contract
from rtcontrol.robot.joint_specs import PASSIVE, SERVO, actuator_angles, joint_specs
from rtcontrol.robot.motors import motor_side
from rtcontrol.robot.schema import Robot
from rtcontrol.signals import Signals
from rtcontrol.sim.randomize import Randomizer
from rtcontrol.sim.world import World
from rtcontrol.state import GRAVITY_M_S2, Floats

COPIES = 8  # Each copy of the robot has its own errors, and is pushed in its own direction.
MODEL_ERRORS = Randomization(force_n=0, mass_spread=0.15, friction_spread=0.2, gain_spread=0.1)
ZERO_ERROR_RAD = math.radians(1)  # The most that a joint's zero is off after a good calibration.
SETTLE_S = 0.7
RECOVER_S = 1.5
# A velocity change of PUSH_SHARE x sqrt(g h) moves the capture point by PUSH_SHARE x h, where h is the trunk's height.
# A robot that stops
# in mid-step is disturbed by about this much.
PUSH_SHARE = 0.1
MAX_TILT_RAD = 0.35
LEAST_HEIGHT_SHARE = 0.6  # A robot that sags below this share of its height is not standing.
# As when the loop parks, the ramp to the rest pose is followed by damping, and then the motors are limp.
DAMP_S = 1.0
LIMP_S = 1.0
MAX_DROP_M_S = 0.2  # The fastest that the trunk may come down once the motors are limp.


class Landing(NamedTuple):
    """The outcome of lowering one copy of the robot."""

    drop_m_s: float  # The trunk's greatest downward speed after the motors go limp.
    tilt_rad: float  # The greatest tilt at any time.
    lowering_m_s: float  # The trunk's greatest downward speed while the motors lower it.

    @property
    def is_gentle(self) -> bool:
        """Whether the robot came to rest without dropping or toppling."""
        return self.drop_m_s < MAX_DROP_M_S and self.tilt_rad < MAX_TILT_RAD


def standing_pose(robot: Robot) -> Floats:
    """Return each joint's `stand_rad`."""
    return np.array([joint.stand_rad for joint in robot.joints.values()])


def rest_pose(robot: Robot) -> Floats:
    """Return each joint's `rest_rad`, or its `stand_rad` if it has none."""
    return np.array([joint.stand_rad if joint.rest_rad is None else joint.rest_rad for joint in robot.joints.values()])


def with_standing_pose(robot: Robot, pose_rad: Floats) -> Robot:
    """Return the robot with this pose, clipped to the joints' limits, as its `stand_rad`."""
    joints = {
        name: replace(joint, stand_rad=float(np.clip(angle, *joint.range_rad)))
        for (name, joint), angle in zip(robot.joints.items(), pose_rad, strict=True)
    }
    return replace(robot, joints=joints)


def stays_up(robot: Robot) -> bool:
    """Return whether the robot stands on `stand_rad` with errors of mass, gain and zero, and when it is pushed."""
    trial = _Trial(robot, COPIES, with_errors=True)
    world = trial.world
    height_m = world.built.standing_height_m
    push_m_s = PUSH_SHARE * math.sqrt(GRAVITY_M_S2 * max(height_m, 0))
    directions_rad = 2 * np.pi * np.arange(COPIES) / COPIES
    trial.hold(trial.start_rad)
    push_tick = trial.ticks(SETTLE_S)
    for tick in range(push_tick + trial.ticks(RECOVER_S)):
        if tick == push_tick:
            world.base_velocity[:, 0] += push_m_s * np.cos(directions_rad)
            world.base_velocity[:, 1] += push_m_s * np.sin(directions_rad)
        world.step()
        if trial.tilts_rad().max() > MAX_TILT_RAD or world.trunk_heights_m().min() < LEAST_HEIGHT_SHARE * height_m:
            return False
    return not world.diverged().any()


def landings(robot: Robot, rest_poses_rad: Floats, with_errors: bool) -> list[Landing]:
    """Lower one copy of the robot from `stand_rad` to each of these poses, and let the motors go limp."""
    trial = _Trial(robot, len(rest_poses_rad), with_errors)
    world = trial.world
    rest_rad = np.array([actuator_angles(robot, pose) for pose in rest_poses_rad])
    tilts_rad = np.zeros(len(rest_rad))
    drops_m_s = np.zeros(len(rest_rad))
    lowering_m_s = np.zeros(len(rest_rad))

    def step(descents_m_s: Floats) -> None:
        before_m = world.trunk_heights_m()
        world.step()
        np.maximum(descents_m_s, (before_m - world.trunk_heights_m()) * robot.rate_hz, out=descents_m_s)
        np.maximum(tilts_rad, trial.tilts_rad(), out=tilts_rad)

    trial.hold(trial.start_rad)
    for _ in range(trial.ticks(SETTLE_S)):
        world.step()
    for share in np.linspace(0, 1, trial.ticks(robot.lower_s)):
        trial.hold(trial.start_rad + (rest_rad - trial.start_rad) * share**2 * (3 - 2 * share))
        step(lowering_m_s)
    for damped, seconds in ((True, DAMP_S), (False, LIMP_S)):
        trial.let_go(damped)
        for _ in range(trial.ticks(seconds)):
            step(drops_m_s)
    diverged = world.diverged()
    drops_m_s[diverged] = math.inf
    lowering_m_s[diverged] = 0
    return [Landing(*values) for values in np.column_stack([drops_m_s, tilts_rad, lowering_m_s]).tolist()]


def worst_landing(robot: Robot, rest_pose_rad: Floats) -> Landing:
    """Return the worst of each measure among copies of the robot with errors of mass, gain and zero."""
    outcomes = landings(robot, np.tile(rest_pose_rad, (COPIES, 1)), with_errors=True)
    return Landing(*np.max(outcomes, axis=0).tolist())


class _Trial:
    """Copies of a robot in a world, with commands written straight to their actuators."""

    def __init__(self, robot: Robot, copies: int, with_errors: bool) -> None:
        self._rate_hz = robot.rate_hz
        signals = Signals(len(robot.joints), copies)
        self.world = World(replace(robot, inputs={}), Contract(rate_hz=robot.rate_hz), signals)
        self.start_rad = actuator_angles(robot, standing_pose(robot))
        self._outputs = signals.output
        motors = motor_side(robot)
        specs = joint_specs(motors)
        # This factor converts a gain from the joint's side of a gear to the actuator's side.
        gain_scale = (specs["drive"] != PASSIVE) * specs["inverse_ratio"] ** 2
        self._kp = gain_scale * [joint.kp for joint in motors.joints.values()]
        self._kd = gain_scale * [joint.kd for joint in motors.joints.values()]
        self._stop_kd = gain_scale * (specs["drive"] != SERVO) * specs["stop_kd"]
        self._zero_errors_rad = np.zeros(signals.output.shape)
        if with_errors:
            Randomizer(self.world, MODEL_ERRORS)
            draws = self.world.random.uniform(-1, 1, signals.output.shape)
            self._zero_errors_rad = ZERO_ERROR_RAD * draws * specs["ratio"]

    def ticks(self, seconds: float) -> int:
        return max(1, round(seconds * self._rate_hz))

    def hold(self, actuators_rad: Floats) -> None:
        self._outputs["position"] = actuators_rad + self._zero_errors_rad
        self._outputs["kp"] = self._kp
        self._outputs["kd"] = self._kd

    def let_go(self, damped: bool) -> None:
        self._outputs["kp"] = 0
        self._outputs["kd"] = self._stop_kd if damped else 0

    def tilts_rad(self) -> Floats:
        """Return the angle between each base's z axis and the vertical."""
        _, x, y, _ = self.world.base_attitude.T
        return np.asarray(np.arccos(np.clip(1 - 2 * (x * x + y * y), -1, 1)))
