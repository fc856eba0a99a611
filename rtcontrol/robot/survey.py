"""Measuring a robot's legs in its MuJoCo model, so that odometry can run without the model."""

from typing import Any

import mujoco
import numpy as np
from msgspec.structs import replace

from rtcontrol.errors import InputError, unknown
from rtcontrol.files import Vector
from rtcontrol.robot.feet import find_base, find_feet, lineage, outline
from rtcontrol.robot.frame_survey import imu_carrier
from rtcontrol.robot.geometry import Axis, Ball, Leg
from rtcontrol.robot.mjcf import home_qpos, kinematics, read_mjcf, simple_joints
from rtcontrol.robot.schema import Robot
from rtcontrol.state import Floats

# A sole consists of the points that would touch ground with one of these slopes, given as (dz/dx, dz/dy).
SLOPES = np.array([(0, 0), (0.4, 0.3), (0.4, -0.3), (-0.4, 0.3), (-0.4, -0.3)])
DECIMALS = 5  # Lengths are rounded to 0.01 mm.


def surveyed(robot: Robot) -> Robot:
    """Return the robot with `feet`, a leg for each foot and the IMU's position. Existing values are kept."""
    survey = _Survey(robot)
    feet = robot.feet or survey.feet()
    try:
        legs = {foot: robot.legs.get(foot) or survey.leg(foot) for foot in feet}
        imu = replace(robot.imu, position_m=robot.imu.position_m or survey.imu_position_m)
    except InputError:
        raise
    except ValueError as error:  # A length in the model is implausibly large.
        raise InputError(f"{robot.beside(robot.model or '')}: {error}") from None
    return replace(robot, feet=feet, legs=legs, imu=imu)


class _Survey:
    """Measures one model. Positions and directions are in the axes of the body that carries the IMU."""

    def __init__(self, robot: Robot) -> None:
        self._robot = robot
        self._path = robot.beside(robot.model or "")
        self._model = model = read_mjcf(self._path)[1]
        self._joint_names = [joint.name for joint in simple_joints(model) if joint.name in robot.joints]
        if not self._joint_names:
            raise InputError(f"{self._path} has none of the joints of {robot.source}. Is it the right model?")
        self._standing = self._kinematics(stand_share=1.0)
        self._at_zero = self._kinematics(stand_share=0.0)
        self._base = find_base(model, self._joint_names)
        self._imu_body = imu_carrier(model, robot)
        self._imu_body_axes = self._at_zero.xmat[self._imu_body].reshape(3, 3)
        self.imu_position_m = _rounded(model.site(robot.imu.site).pos if robot.imu.site else np.zeros(3))

    def feet(self) -> list[str]:
        """Return the bodies that the robot stands on."""
        return find_feet(self._model, self._standing.qpos, self._base)

    def leg(self, foot: str) -> Leg:
        """Return the joints from the IMU to this foot, and its sole."""
        model = self._model
        bodies = [model.body(body).name for body in range(1, model.nbody)]
        if foot not in bodies:
            raise unknown(f"{self._robot.source}, feet", "body", foot, bodies)
        foot_body = model.body(foot).id
        to_imu = self._joints_to(self._imu_body)
        to_foot = self._joints_to(foot_body)
        # From an IMU above a waist, the path leads backwards through the waist, which then turns the opposite way.
        path = [(joint, -1) for joint in reversed(to_imu) if joint not in to_foot]
        path += [(joint, 1) for joint in to_foot if joint not in to_imu]
        names = [model.joint(joint).name for joint, _ in path]
        if unread := [name or "one with no name" for name in names if name not in self._joint_names]:
            raise InputError(
                f"{self._path}: the chain from the IMU to {foot} has a joint that is not in the robot file "
                f"({', '.join(unread)}). Odometry needs each as a hinge or a slide in the robot file."
            )
        if not path:
            raise InputError(f"{self._path}: no joint lies between the IMU and {foot}. Name a leg's end in `feet`.")
        axes = [
            Axis(
                joint=name,
                at_m=self._relative_position(self._at_zero.xanchor[joint]),
                direction=_rounded(sign * self._at_zero.xaxis[joint] @ self._imu_body_axes),
                slides=bool(model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_SLIDE),
            )
            for name, (joint, sign) in zip(names, path, strict=True)
        ]
        return Leg(axes, self._sole(foot_body))

    def _sole(self, body: int) -> list[Ball]:
        """Choose the sole's points in the standing pose, and give their positions with every joint at zero."""
        balls = outline(self._model, self._standing, body)
        if not len(balls):  # The body only marks where the foot is.
            return [Ball(self._relative_position(self._at_zero.xpos[body]))]
        normal_lengths = np.sqrt(1 + (SLOPES**2).sum(axis=1))[:, None]
        heights_m = balls[:, 2] + SLOPES @ balls[:, :2].T - normal_lengths * balls[:, 3]  # (slopes, balls)
        touching = outline(self._model, self._at_zero, body)[np.unique(heights_m.argmin(axis=1))]
        return [Ball(self._relative_position(ball[:3]), round(float(ball[3]), DECIMALS)) for ball in touching]

    def _joints_to(self, body: int) -> list[int]:
        """Return every joint from the world to this body."""
        links = lineage(self._model, body)
        return [int(joint) for link in links for joint in np.flatnonzero(self._model.jnt_bodyid == link)]

    def _kinematics(self, stand_share: float) -> Any:
        """Return an MjData with each joint at this share of its standing angle."""
        qpos = home_qpos(self._model)
        for name in self._joint_names:
            qpos[self._model.joint(name).qposadr] = stand_share * self._robot.joints[name].stand_rad
        return kinematics(self._model, qpos)

    def _relative_position(self, world_m: Floats) -> Vector:
        return _rounded((world_m - self._at_zero.xpos[self._imu_body]) @ self._imu_body_axes)


def _rounded(vector: Floats) -> Vector:
    x, y, z = (vector.round(DECIMALS) + 0.0).tolist()  # Adding 0.0 turns -0.0 into 0.0.
    return x, y, z


def require_attached(model: Any, joints: list[str], where: str) -> None:
    """Refuse a model in which some of these joints are not part of the free-moving robot.

    Unitree's model of the G1 with 23 joints has the six missing joints too, on loose bodies far above the robot.
    """
    base = find_base(model, joints)
    is_free = model.body_dofnum[base] == 6
    if is_free and (loose := [name for name in joints if find_base(model, [name]) != base]):
        raise InputError(
            f"{where}: these joints are not attached to the model's robot: {', '.join(loose)}. "
            "Is it the model of a variant with fewer joints?"
        )
