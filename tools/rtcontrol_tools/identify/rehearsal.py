"""Simulates the identification motion with the robot hanging from a rope, and shrinks the motion until it is safe."""

import copy
import math
from dataclasses import dataclass, replace

import mujoco
import numpy as np

from rtcontrol.errors import RunError
from rtcontrol.robot.joint_specs import joint_specs
from rtcontrol.robot.mjcf import kinematics
from rtcontrol.robot.schema import Robot
from rtcontrol.sim.rope import hang_from_rope
from rtcontrol.sim.world import World
from rtcontrol.state import Floats, JointCommand, Mask
from rtcontrol_tools.identify.motion import Plan, Stage, first_plan
from rtcontrol_tools.identify.playback import joint_space_world, send, torque_only_joints
from rtcontrol_tools.identify.recording import robot_file_gains
from rtcontrol_tools.identify.watch import MAX_SWAY_RAD, beyond_recent_targets, sway_rad

AMPLITUDE_RAD = 0.3
NEAR_STANDING_RAD = 0.15  # The amplitude if the model cannot show self-collision.
MIN_AMPLITUDE_RAD = 0.02  # A joint whose amplitude would be smaller than this is held still.
RATE_HZ = 50.0  # The rate of the rehearsal's commands, unless the PD law runs on the computer.
CHECK_HZ = 25.0  # How often a pose is checked for collisions.
CLEARANCE_SHARE = 0.02  # Links must keep this share of the standing height apart.
# A joint counts as a cause of a near collision if its effect on the gap is at least this share of the largest effect.
BLAME_SHARE = 0.3
SWAY_SHARE = 0.5  # The share of the permitted sway that the rehearsal may reach.
TORQUE_SHARE = 0.6  # The share of its torque limit that a PD actuator may reach.
SHRINK = 0.5  # If a joint swings too far to one side, its travel to that side is multiplied by this.
ATTEMPTS = 8
SETTLE_S = 1.0


@dataclass(frozen=True)
class Rehearsal:
    """A motion that was safe in simulation."""

    plan: Plan
    sees_self_collision: bool
    sway_rad: float
    lag_rad: Floats  # For each joint: its largest distance outside the range of its recent targets.


def rehearse(robot: Robot) -> Rehearsal:
    """Return the largest motion that passes in simulation. Raise RunError if even a small one fails."""
    has_host_pd = any(joint.drive == "torque" for joint in robot.joints.values())
    world = joint_space_world(robot, None, robot.rate_hz if has_host_pd else RATE_HZ, rope=True)
    # The Euler integrator makes a light, well-damped limb chatter.
    if world.model.opt.integrator == mujoco.mjtIntegrator.mjINT_EULER:
        world.batch.expand("opt.integrator")[:] = mujoco.mjtIntegrator.mjINT_IMPLICITFAST.value
    collisions = _Collisions(world)
    amplitude_rad = AMPLITUDE_RAD if collisions.links_have_shapes else NEAR_STANDING_RAD
    plan = first_plan(robot, world.model, kinematics(world.model, world.built.start_qpos), amplitude_rad)
    columns = robot.indexes(list(world.robot.joints), robot.source)
    names = np.array(list(world.robot.joints))
    is_servo = np.array([joint.drive == "position" for joint in world.robot.joints.values()])
    torque_limits = np.where(is_servo, math.inf, TORQUE_SHARE * joint_specs(world.robot)["max_torque"])
    objection = "no joint has both a kp and room to move"
    for _ in range(ATTEMPTS):
        if not plan.amplitude_rad.any():
            break
        stages = plan.stages(robot, world.robot.rate_hz)
        targets = np.concatenate([stage.targets for stage in stages])[:, columns]
        positions, torques, gravity = _simulate(world, robot, targets)
        sways = sway_rad(gravity, gravity[0])
        sway = float(sways.max())
        every = max(1, round(world.robot.rate_hz / CHECK_HZ))
        blamed, touching = collisions.joints_to_blame(np.concatenate([positions[::every], targets[::every]]))
        strained = abs(torques).max(axis=0) > torque_limits
        if touching:
            objection = f"{touching} come too close"
        elif strained.any():
            objection = f"{', '.join(names[strained])} would need over {TORQUE_SHARE:.0%} of the torque limit"
        elif not sway <= SWAY_SHARE * MAX_SWAY_RAD:
            objection = f"the robot sways by {math.degrees(sway):.0f} degrees on a rope"
            plan = _with_less_sway(plan, stages, sways)
        else:
            lag_rad = np.zeros(len(robot.joints))
            lag_rad[columns] = beyond_recent_targets(positions, targets, world.robot.rate_hz).max(axis=0)
            return Rehearsal(plan, collisions.links_have_shapes, sway, lag_rad)
        too_far = np.zeros((2, len(robot.joints)), bool)
        too_far[:, columns] = blamed | strained
        plan = _shrunk(plan, too_far)
    raise RunError(
        f"found no safe motion in simulation, so nothing was moved: {objection}. Check the model, and the robot file's "
        "stand_rad, gains and limits."
    )


def _with_less_sway(plan: Plan, stages: list[Stage], sways_rad: Floats) -> Plan:
    """Return the plan with smaller motions in those stages in which it sways too much."""
    sizes = dict(plan.sizes)
    stage_ends = np.cumsum([len(stage.targets) for stage in stages])
    for stage, sways in zip(stages, np.split(sways_rad, stage_ends[:-1]), strict=True):
        excess = sways.max() / (SWAY_SHARE * MAX_SWAY_RAD)
        if excess > 1:
            sizes[stage.name] = sizes.get(stage.name, 1.0) * max(0.85 / excess, 0.5)
    return replace(plan, sizes=sizes)


def _shrunk(plan: Plan, too_far: Mask) -> Plan:
    """Return the plan with less travel where `too_far` is set. Its shape is (2, joints): lower side, upper side."""
    lower, upper = too_far * plan.amplitude_rad * (1 - SHRINK)
    amplitude = plan.amplitude_rad - (lower + upper) / 2
    amplitude[amplitude < MIN_AMPLITUDE_RAD] = 0
    return replace(plan, centre_rad=plan.centre_rad + (lower - upper) / 2, amplitude_rad=amplitude)


def _simulate(world: World, robot: Robot, targets: Floats) -> tuple[Floats, Floats, Floats]:
    """Follow the targets on a rope. Return the positions, the torques, and the direction of gravity in the base."""
    commands = np.zeros(targets.shape, JointCommand.dtype)
    commands["position"] = targets
    for key in ("kp", "kd"):
        commands[key] = robot_file_gains(robot, key)[robot.indexes(list(world.robot.joints), robot.source)]
    torque_only = torque_only_joints(world)
    world.reset(np.ones(1, bool))
    world.qpos[0, world.places["qpos"]] = targets[0]
    world.lift()
    world.hold(True)
    world.read()
    for _ in range(round(SETTLE_S * world.robot.rate_hz)):
        send(world, commands[0], torque_only)
        world.step()
    hang_from_rope(world)
    readings = np.zeros(targets.shape, world.signals.reading.dtype)
    attitudes = np.zeros((len(targets), 4))
    for tick, command in enumerate(commands):
        readings[tick] = world.signals.reading[0]
        attitudes[tick] = world.base_attitude[0]
        send(world, command, torque_only)
        world.step()
    if world.diverged()[0]:
        raise RunError("the simulation diverged, so nothing was moved. Give the model's joints armature.")
    w, x, y, z = attitudes.T
    up = np.column_stack([2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)])
    return readings["position"], readings["torque"], -up


class _Collisions:
    """Finds links that come close to each other, whether or not the model lets them collide."""

    def __init__(self, world: World) -> None:
        self._model = model = copy.copy(world.model)
        self._data = mujoco.MjData(model)
        self._data.qpos = world.built.start_qpos
        self._angles = world.places["qpos"]
        self._standing = world.built.start_qpos[self._angles]
        is_solid = (model.geom_contype | model.geom_conaffinity) != 0
        is_solid[[*model.pair_geom1, *model.pair_geom2]] = True
        is_solid &= model.body_rootid[model.geom_bodyid] == world.built.base
        model.geom_contype[:] = is_solid
        model.geom_conaffinity[:] = is_solid
        model.body_contype[:] = model.body_conaffinity[:] = np.isin(range(model.nbody), model.geom_bodyid[is_solid])
        clearance_m = CLEARANCE_SHARE * world.built.standing_height_m
        model.geom_margin[:] = clearance_m
        model.body_margin[:] = clearance_m
        # The mid-phase's bounding boxes omit some of the geoms that were made solid above.
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)
        # Links that are already close in the standing pose are allowed to come closer by half of the clearance.
        standing = self._distances(self._standing)
        self._least_m = {pair: min(distance - clearance_m / 2, clearance_m) for pair, distance in standing.items()}
        self._clearance_m = clearance_m

        solid_links = set(model.body_weldid[model.geom_bodyid[is_solid]])
        links = set(model.dof_bodyid[world.places["dof"]])
        tips = links - set(model.body_weldid[model.body_parentid[list(links)]])
        # The short links inside a hip or a wrist often have no shape, and need none.
        self.links_have_shapes = {world.built.base, *tips} <= solid_links and 2 * len(links & solid_links) > len(links)

    def joints_to_blame(self, poses: Floats) -> tuple[Mask, str]:
        """Find the joints whose motion brings two links too close in these poses, and name one such pair of links.

        The mask has a row for the joints that go too far down, and one for those that go too far up.
        """
        closest: dict[tuple[int, int], tuple[float, Floats]] = {}
        for pose in poses:
            for pair, distance in self._distances(pose).items():
                if distance < (closest[pair][0] if pair in closest else self._least_m.get(pair, self._clearance_m)):
                    closest[pair] = (distance, pose)
        blamed = np.zeros((2, len(self._standing)), bool)
        for pair, (distance, pose) in closest.items():
            # Each row of `undone` is the pose with one joint taken a little of the way back to standing.
            undone = pose + np.diag(self._standing - pose) / 10
            gaps = np.array([self._distances(each).get(pair, 2 * self._clearance_m) for each in undone])
            widening = gaps - distance
            is_cause = widening >= BLAME_SHARE * widening.max()
            blamed |= is_cause & np.array([pose <= self._standing, pose >= self._standing])
        names = " and ".join(self._model.body(body).name or "a link" for body in min(closest, default=()))
        return blamed, names

    def _distances(self, pose: Floats) -> dict[tuple[int, int], float]:
        """Return the distance between each two of the robot's bodies that are near each other."""
        model = self._model
        self._data.qpos[self._angles] = pose
        mujoco.mj_kinematics(model, self._data)
        mujoco.mj_collision(model, self._data)
        contacts = self._data.contact
        distances: dict[tuple[int, int], float] = {}
        for (first, second), distance in zip(model.geom_bodyid[contacts.geom].tolist(), contacts.dist, strict=True):
            if model.body_rootid[first] == model.body_rootid[second]:
                pair = (min(first, second), max(first, second))
                distances[pair] = min(distance, distances.get(pair, math.inf))
        return distances
