"""Inverse kinematics for a robot's legs in its MuJoCo model: the joint angles that put its feet in chosen places.

The base stays where the model's home pose has it, so raising the feet is the same as lowering the trunk.
"""

import itertools
from typing import Any

import mujoco
import numpy as np

from rtcontrol.robot.feet import find_base, leg_joints, outline, solid_geoms
from rtcontrol.robot.mjcf import home_qpos, kinematics
from rtcontrol.robot.schema import FEET_TO_STAND, Robot
from rtcontrol.state import Floats

LIMIT_MARGIN_RAD = 0.03  # A pose that is found keeps this far from each angle limit.
ITERATIONS = 30
MAX_STEP_RAD = 0.3
DAMPING_SHARE = 0.03  # The damping of the least squares, as a share of the leg's length.
KNEE_BEND_RAD = 0.4  # A straight knee gives no gradient, so the search starts with this much bend.
ANKLE_SHARE = 0.3  # A joint that is nearer to the sole than this share of the leg's length is an ankle.
SOLE_THICKNESS_SHARE = 0.01  # Points of a foot this close to its lowest, as a share of the leg's length, are its sole.


class Stance:
    """The legs of a robot with at least one foot. A pose is an angle for each of the robot file's joints, in order."""

    def __init__(self, robot: Robot, model: Any) -> None:
        self._model = model
        self._data = kinematics(model, home_qpos(model))
        self._names = list(robot.joints)
        self._qpos_indexes = [int(model.joint(name).qposadr[0]) for name in robot.joints]
        self._base = find_base(model, robot.joints)
        self._feet = [model.body(foot).id for foot in robot.feet]
        limits = np.array([joint.range_rad for joint in robot.joints.values()])
        margins = np.minimum(LIMIT_MARGIN_RAD, (limits[:, 1] - limits[:, 0]) / 4)
        self._low = limits[:, 0] + margins
        self._high = limits[:, 1] - margins
        self.pose = np.array([joint.stand_rad for joint in robot.joints.values()])  # The pose to start from.
        self._set_pose(self.pose)

        chains = [leg_joints(model, foot) for foot in self._feet]
        wheels = [self._is_wheel(robot, chain) for chain in chains]
        self.legs = [self._movable_joints(robot, chain, chains) for chain in chains]  # Indexes into a pose.
        self.legs = [leg[:-1] if is_wheel else leg for leg, is_wheel in zip(self.legs, wheels, strict=True)]
        self.hips_m = self._data.xanchor[[chain[0] for chain in chains]].copy()
        self.length_m = float(np.mean([self._leg_length_m(foot) for foot in self._feet]))
        # The point of each foot that is placed, in the foot's own axes. For a wheel, it is on the axle.
        self._points_m = [
            model.jnt_pos[chain[-1]] if is_wheel else self._sole_centre_m(foot)
            for foot, chain, is_wheel in zip(self._feet, chains, wheels, strict=True)
        ]
        # A robot with one or two feet balances on its soles, so they have to stay flat. A point foot has no ankle to
        # do that with.
        last_joints_m = self._data.xanchor[[chain[-1] for chain in chains]]
        to_soles_m = np.linalg.norm(self.feet_m(self.pose) - last_joints_m, axis=1)
        has_ankles = bool(to_soles_m.max() < ANKLE_SHARE * self.length_m)
        self._keeps_soles_flat = len(self._feet) < FEET_TO_STAND and has_ankles
        self._foot_attitudes = self._data.xquat[self._feet].copy()

    def feet_m(self, pose: Floats) -> Floats:
        """Return the world position of each foot in this pose, with shape (feet, 3)."""
        self._set_pose(pose)
        return np.array([self._foot_m(leg) for leg in range(len(self._feet))])

    def centre_of_mass_m(self, pose: Floats) -> Floats:
        """Return the world position of the whole robot's centre of mass in this pose."""
        self._set_pose(pose)
        return np.array(self._data.subtree_com[self._base])

    def ground_clearance_m(self, pose: Floats) -> float:
        """Return how far above the soles the lowest solid part is, apart from the feet and the links that carry them.

        Without any such part, it is the height of the lowest hip.
        """
        model = self._model
        self._set_pose(pose)
        leg_ends = {int(model.body_weldid[foot]) for foot in self._feet}
        if self._keeps_soles_flat:  # An ankle's own shapes are always near the ground.
            leg_ends |= {int(model.body_weldid[model.body_parentid[end]]) for end in leg_ends} - {self._base}
        bodies = np.unique(model.geom_bodyid[solid_geoms(model, self._base)]).tolist()
        bottoms_m = [self._bottom_m(body) for body in bodies if model.body_weldid[body] not in leg_ends]
        ground_m = min(self._bottom_m(foot) for foot in self._feet)
        return float(min([*bottoms_m, self.hips_m[:, 2].min()]) - ground_m)

    def has_straight_knees(self, pose: Floats) -> bool:
        """Return whether a leg is straight at a knee, which is a joint near the middle of the leg."""
        bent = self.with_bent_knees(pose, straight_rad=KNEE_BEND_RAD) != pose
        feet_m = self.feet_m(pose)
        for leg, joints in enumerate(self.legs):
            for joint in itertools.compress(joints, bent[joints]):
                to_foot_m = np.linalg.norm(feet_m[leg] - self._data.joint(self._names[joint]).xanchor)
                if ANKLE_SHARE < to_foot_m / self.length_m < 1 - ANKLE_SHARE:
                    return True
        return False

    def with_bent_knees(self, pose: Floats, straight_rad: float = KNEE_BEND_RAD / 2) -> Floats:
        """Return the pose with each straight knee bent a little, towards the side where it has more room.

        A knee counts as straight if the lines from it to the hip and to the foot are within `straight_rad` of one line.
        """
        bent = pose.copy()
        feet_m = self.feet_m(pose)
        for leg, joints in enumerate(self.legs):
            if len(joints) < 2:
                continue
            anchors_m = np.array([self._data.joint(self._names[joint]).xanchor for joint in joints])
            middle_m = (self.hips_m[leg] + feet_m[leg]) / 2
            nearest = int(np.linalg.norm(anchors_m - middle_m, axis=1).argmin())
            thigh_m = anchors_m[nearest] - self.hips_m[leg]
            shank_m = feet_m[leg] - anchors_m[nearest]
            knee = joints[nearest]
            axis = self._data.joint(self._names[knee]).xaxis
            bend_sine = np.cross(thigh_m, shank_m) @ axis / (np.linalg.norm(thigh_m) * np.linalg.norm(shank_m) + 1e-12)
            if abs(bend_sine) > straight_rad:
                continue
            # An unlimited joint has infinite room on both sides. The cap of 10 rad keeps the difference from being NaN.
            room = min(self._high[knee] - pose[knee], 10) - min(pose[knee] - self._low[knee], 10)
            if abs(room) < KNEE_BEND_RAD:  # With equal room on both sides, move the foot forward or down.
                room = np.cross(axis, shank_m) @ (1, 0, -1)
            bent[knee] += np.copysign(KNEE_BEND_RAD, room)
        return bent

    def solve(self, start: Floats, targets_m: Floats) -> Floats:
        """Return the pose near `start` that brings the feet as close to `targets_m` as the joints' limits allow."""
        pose = start.copy()
        for _ in range(ITERATIONS):
            self._set_pose(pose)
            largest_step_rad = 0.0
            for leg, joints in enumerate(self.legs):
                step_rad = self._step_rad(leg, pose[joints], targets_m[leg])
                moved = np.clip(pose[joints] + step_rad, self._low[joints], self._high[joints])
                largest_step_rad = max(largest_step_rad, abs(moved - pose[joints]).max(initial=0))
                pose[joints] = moved
            if largest_step_rad < 1e-3:
                break
        return pose

    def _step_rad(self, leg: int, angles_rad: Floats, target_m: Floats) -> Floats:
        """Return one damped least-squares step: J^T (J J^T + damping^2 I)^-1 error."""
        model = self._model
        foot = self._feet[leg]
        joints = self.legs[leg]
        dofs = [model.joint(self._names[joint]).dofadr[0] for joint in joints]
        jacobian = np.zeros((6, model.nv))
        mujoco.mj_jac(model, self._data, jacobian[:3], jacobian[3:], self._foot_m(leg), foot)
        turn_rad = np.zeros(3)
        mujoco.mju_subQuat(turn_rad, self._foot_attitudes[leg], self._data.xquat[foot])
        error = np.concatenate([target_m - self._foot_m(leg), self._data.xmat[foot].reshape(3, 3) @ turn_rad])
        weights = np.repeat([1.0, self.length_m * self._keeps_soles_flat], 3)
        matrix = weights[:, None] * jacobian[:, dofs]
        damping = (DAMPING_SHARE * self.length_m) ** 2 * np.eye(6)
        step_rad = matrix.T @ np.linalg.solve(matrix @ matrix.T + damping, weights * error)
        # A joint that is pressed against its limit cannot help, so solve again without it.
        blocked = np.where(step_rad > 0, angles_rad >= self._high[joints], angles_rad <= self._low[joints])
        matrix[:, blocked] = 0
        step_rad = matrix.T @ np.linalg.solve(matrix @ matrix.T + damping, weights * error)
        return np.asarray(step_rad * MAX_STEP_RAD / max(abs(step_rad).max(initial=0), MAX_STEP_RAD))

    def _set_pose(self, pose: Floats) -> None:
        self._data.qpos[self._qpos_indexes] = pose
        mujoco.mj_kinematics(self._model, self._data)
        mujoco.mj_comPos(self._model, self._data)

    def _foot_m(self, leg: int) -> Floats:
        foot = self._feet[leg]
        return np.asarray(self._data.xpos[foot] + self._data.xmat[foot].reshape(3, 3) @ self._points_m[leg])

    def _bottom_m(self, body: int) -> float:
        spheres = outline(self._model, self._data, body)
        return float((spheres[:, 2] - spheres[:, 3]).min())

    def _sole_centre_m(self, foot: int) -> Floats:
        """Return the centre of the foot's lowest points or, if the shank serves as the foot, of the shank's far end."""
        spheres = outline(self._model, self._data, foot)
        if len(self._feet) < FEET_TO_STAND:
            depths_m = spheres[:, 3] - spheres[:, 2]
        else:
            knee_m = self._data.xanchor[leg_joints(self._model, foot)[-1]]
            depths_m = np.linalg.norm(spheres[:, :3] - knee_m, axis=1) + spheres[:, 3]
        sole_m = spheres[depths_m >= depths_m.max() - SOLE_THICKNESS_SHARE * self.length_m, :3]
        centre_m = (sole_m.min(axis=0) + sole_m.max(axis=0)) / 2
        return np.asarray((centre_m - self._data.xpos[foot]) @ self._data.xmat[foot].reshape(3, 3))

    def _leg_length_m(self, foot: int) -> float:
        """Return the distance along the leg, from joint to joint and on to the far end of the foot."""
        anchors_m = self._data.xanchor[leg_joints(self._model, foot)]
        spheres = outline(self._model, self._data, foot)
        end_m = (np.linalg.norm(spheres[:, :3] - anchors_m[-1], axis=1) + spheres[:, 3]).max()
        return float(np.linalg.norm(np.diff(anchors_m, axis=0), axis=1).sum() + end_m)

    def _movable_joints(self, robot: Robot, chain: list[int], chains: list[list[int]]) -> list[int]:
        """Return the driven joints that belong to this leg alone, which leaves out a waist or a spine."""
        names = [self._model.joint(joint).name for joint in chain if sum(joint in other for other in chains) == 1]
        return [
            self._names.index(name) for name in names if name in self._names and robot.joints[name].drive != "passive"
        ]

    def _is_wheel(self, robot: Robot, chain: list[int]) -> bool:
        """Return whether a leg ends in a driven joint that has no angle limits, and that its foot is centred on."""
        joint = robot.joints.get(self._model.joint(chain[-1]).name)
        if joint is None or joint.drive == "passive" or joint.limits_rad != "none":
            return False
        spheres = outline(self._model, self._data, int(self._model.jnt_bodyid[chain[-1]]))
        if not len(spheres):
            return False
        low_m = (spheres[:, :3] - spheres[:, 3:]).min(axis=0)
        high_m = (spheres[:, :3] + spheres[:, 3:]).max(axis=0)
        off_axis_m = np.cross((low_m + high_m) / 2 - self._data.xanchor[chain[-1]], self._data.xaxis[chain[-1]])
        return bool(np.linalg.norm(off_axis_m) < 0.1 * (high_m - low_m).max())
