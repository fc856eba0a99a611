"""Measures frames in a robot's MuJoCo model: the joints that lead from the base to a body or a site."""

import math
from typing import Any

import mujoco
import numpy as np
from msgspec.structs import replace

from rtcontrol.errors import InputError, unknown
from rtcontrol.files import Vector
from rtcontrol.robot.feet import find_base, lineage, outline
from rtcontrol.robot.geometry import Axis, Frame
from rtcontrol.robot.mjcf import SIMPLE_JOINTS, home_qpos, read_mjcf
from rtcontrol.robot.schema import Robot
from rtcontrol.state import Floats

DECIMALS = 6  # A micrometre, or a microradian.


def imu_carrier(model: Any, robot: Robot) -> int:
    """Return the body that carries the IMU: that of `imu.site`, or else `imu.frame`, or else the root body."""
    if site := robot.imu.site:
        if site not in (sites := _names(model.site, model.nsite)):
            raise unknown(f"{robot.source}, imu.site", "site", site, sites)
        return int(model.site(site).bodyid[0])
    if frame := robot.imu.frame:
        if frame not in (bodies := _names(model.body, model.nbody)):
            raise unknown(f"{robot.source}, imu.frame", "body", frame, bodies)
        return int(model.body(frame).id)
    return find_base(model, [name for name in _names(model.joint, model.njnt) if name in robot.joints])


def base_below(model: Any, robot: Robot, body: int) -> int:
    """Return the last body before the first driven joint on the way from the world to `body`.

    With no driven joint on the way, that is `body` itself. If the model drives no joint at all, every joint counts.
    """
    driven = {name for name, joint in robot.joints.items() if joint.drive != "passive"} or set(robot.joints)
    for joint in _joints_to(model, body):
        parent = int(model.body_parentid[model.jnt_bodyid[joint]])
        if parent and model.joint(joint).name in driven:
            return parent
    return body


def with_measured_frames(robot: Robot, names: list[str]) -> Robot:
    """Return the robot with a frame for each of the model's named bodies or sites, and with the IMU's position."""
    _, model = read_mjcf(robot.beside(robot.model or ""))
    data = mujoco.MjData(model)
    data.qpos[model.jnt_qposadr[[kind in SIMPLE_JOINTS for kind in model.jnt_type]]] = 0
    mujoco.mj_kinematics(model, data)
    carrier = imu_carrier(model, robot)
    base = base_below(model, robot, carrier) if robot.imu.frame else carrier
    frames = robot.frames | {name: _measure(model, data, robot, base, name) for name in names}
    imu = robot.imu
    if imu.site and not imu.position_m:
        imu = replace(imu, position_m=_rounded(model.site(imu.site).pos))
    return replace(robot, frames=frames, imu=imu)


def standing_height_m(robot: Robot) -> float:
    """Return how far the robot's lowest point is below its first driven joint, with every joint at `stand_rad`."""
    _, model = read_mjcf(robot.beside(robot.model or ""))
    data = mujoco.MjData(model)
    data.qpos[:] = home_qpos(model)
    names = [name for name in _names(model.joint, model.njnt) if name in robot.joints]
    if not names:
        return 0.0
    for name in names:
        data.joint(name).qpos = robot.joints[name].stand_rad
    mujoco.mj_kinematics(model, data)
    bodies = np.flatnonzero(model.body_rootid == find_base(model, names))
    balls = np.concatenate([outline(model, data, int(body)) for body in bodies])
    if not len(balls):
        return 0.0
    lowest_m = (balls[:, 2] - balls[:, 3]).min()
    # The joint nearest the root is a hip or a waist. The base's origin is not used, as it may be at the soles.
    driven = [name for name in names if robot.joints[name].drive != "passive"] or names
    return max(0.0, float(data.joint(driven[0]).xanchor[2] - lowest_m))


def _measure(model: Any, data: Any, robot: Robot, base: int, name: str) -> Frame:
    """Return the frame of a body or a site. `data` has every joint at zero."""
    bodies = _names(model.body, model.nbody)
    sites = _names(model.site, model.nsite)
    if name not in bodies + sites:
        raise unknown(f"{robot.model}, for a frame", "body or site", name, bodies + sites)
    body = model.body(name).id if name in bodies else int(model.site(name).bodyid[0])
    placed = data.body(name) if name in bodies else data.site(name)
    base_axes = data.xmat[base].reshape(3, 3)

    to_base = _joints_to(model, base)
    to_frame = _joints_to(model, body)
    # Where the path crosses a joint towards the root, that joint turns the frame the opposite way.
    path = [(joint, -1) for joint in reversed(to_base) if joint not in to_frame]
    path += [(joint, 1) for joint in to_frame if joint not in to_base]
    axes = []
    for joint, sign in path:
        joint_name = model.joint(joint).name
        if joint_name not in robot.joints:
            raise InputError(
                f"{robot.model}: the chain from the base to {name} has a joint that is not in the robot file "
                f"({joint_name or 'one with no name'}). Add it to the robot file as a hinge or a slide."
            )
        at_m = _rounded((data.xanchor[joint] - data.xpos[base]) @ base_axes)
        direction = _rounded(sign * data.xaxis[joint] @ base_axes)
        axes.append(Axis(joint_name, at_m, direction, bool(model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_SLIDE)))
    position_m = _rounded((placed.xpos - data.xpos[base]) @ base_axes)
    return Frame(axes, position_m, _rounded(_roll_pitch_yaw(base_axes.T @ placed.xmat.reshape(3, 3))))


def _roll_pitch_yaw(matrix: Floats) -> Floats:
    """Return the angles for which matrix = Rz(yaw) Ry(pitch) Rx(roll). At a pitch of 90 degrees, the yaw is 0."""
    cos_pitch = math.hypot(matrix[0, 0], matrix[1, 0])
    pitch = math.atan2(-matrix[2, 0], cos_pitch)
    if cos_pitch < 1e-7:
        return np.array([math.atan2(-matrix[1, 2], matrix[1, 1]), pitch, 0.0])
    return np.array([math.atan2(matrix[2, 1], matrix[2, 2]), pitch, math.atan2(matrix[1, 0], matrix[0, 0])])


def _joints_to(model: Any, body: int) -> list[int]:
    """Return the joints on the way from the world to a body."""
    return [int(joint) for link in lineage(model, body) for joint in np.flatnonzero(model.jnt_bodyid == link)]


def _names(element: Any, count: int) -> list[str]:
    return [element(index).name for index in range(count) if element(index).name]


def _rounded(vector: Floats) -> Vector:
    x, y, z = (vector.round(DECIMALS) + 0.0).tolist()  # Adding 0.0 turns -0.0 into 0.0.
    return x, y, z
