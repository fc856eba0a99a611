"""Finding the base, the trunk, the feet and the soles in a MuJoCo model."""

import itertools
import statistics
from collections.abc import Iterable
from typing import Any

import mujoco
import numpy as np

from rtcontrol.robot.mjcf import kinematics
from rtcontrol.state import Floats, Ints

# The end of a limb counts as a foot if its height above the lowest limb end is at most this fraction of the lowest
# limb's length.
FOOT_WITHIN_SHARE = 0.25
RIM_POINTS = 16  # The number of points that approximate the rim of a cylinder.
Shape = mujoco.mjtGeom


def find_base(model: Any, joints: Iterable[str]) -> int:
    """Return the root body of the tree that has most of these joints. Scenery, such as a door, can have joints too."""
    return statistics.mode(int(model.body_rootid[model.joint(name).bodyid[0]]) for name in joints)


def find_trunk(model: Any, base: int) -> int:
    """Return the heaviest body that is rigidly fixed to the base. The base itself may be only a frame with no mass."""
    rigid = (model.body_weldid == model.body_weldid[base]) & (model.body_rootid == base)
    return int(np.where(rigid, model.body_mass, -1).argmax())


def find_feet(model: Any, qpos: Floats, base: int) -> list[str]:
    """Return the named bodies that a robot in this pose would stand on, in the model's order.

    A foot is the last body of a limb that can collide, and it reaches nearly as low as any limb does. The result does
    not depend on the model's floor or origin.
    """
    data = kinematics(model, qpos)
    bottoms_m = {}
    for body in sorted(set(model.geom_bodyid[solid_geoms(model, base)].tolist())):
        if model.body_weldid[body] != model.body_weldid[base]:
            balls = outline(model, data, body)
            bottoms_m[body] = float((balls[:, 2] - balls[:, 3]).min())
    if not bottoms_m:
        return []
    lowest_first = sorted(bottoms_m, key=bottoms_m.__getitem__)
    lowest = lowest_first[0]
    balls = outline(model, data, lowest)
    hip_m = data.xanchor[leg_joints(model, lowest)[0]]
    limb_length_m = (np.linalg.norm(balls[:, :3] - hip_m, axis=1) + balls[:, 3]).max()
    highest_foot_m = bottoms_m[lowest] + FOOT_WITHIN_SHARE * limb_length_m
    inner_bodies = {ancestor for body in bottoms_m for ancestor in lineage(model, body)[:-1]}
    feet: dict[int, int] = {}  # The lowest body of each group of bodies that are welded together.
    for body in lowest_first:
        if bottoms_m[body] <= highest_foot_m and body not in inner_bodies and model.body(body).name:
            feet.setdefault(int(model.body_weldid[body]), body)
    return [model.body(body).name for body in sorted(feet.values())]


def lineage(model: Any, body: int) -> list[int]:
    """Return the bodies from the root down to `body`, with both of those included."""
    bodies = []
    while body:
        bodies.append(body)
        body = int(model.body_parentid[body])
    return bodies[::-1]


def leg_joints(model: Any, foot: int) -> list[int]:
    """Return the joints between the root body and `foot`, from the root outwards."""
    return [int(joint) for body in lineage(model, foot)[1:] for joint in np.flatnonzero(model.jnt_bodyid == body)]


def solid_geoms(model: Any, base: int) -> Ints:
    """Return the robot's geoms that can collide, either by their masks or through a contact pair."""
    solid = (model.geom_contype | model.geom_conaffinity) > 0
    solid[model.pair_geom1] = True
    solid[model.pair_geom2] = True
    return np.flatnonzero(solid & (model.body_rootid[model.geom_bodyid] == base))


def outline(model: Any, data: Any, body: int) -> Floats:
    """Return balls whose convex hull is that of a body's solid geoms. Each row is a world position and a radius."""
    geoms = solid_geoms(model, model.body_rootid[body])
    rows = [np.zeros((0, 4))]
    for geom in geoms[model.geom_bodyid[geoms] == body]:
        centres_m, radius_m = geom_balls(model, geom)
        placed_m = data.geom_xpos[geom] + centres_m @ data.geom_xmat[geom].reshape(3, 3).T
        rows.append(np.column_stack([placed_m, np.full(len(centres_m), radius_m)]))
    return np.concatenate(rows)


def geom_balls(model: Any, geom: int) -> tuple[Floats, float]:
    """Return the centres, in the geom's own axes, and the radius of equal balls whose convex hull is the geom."""
    size = model.geom_size[geom]
    shape = Shape(int(model.geom_type[geom]))
    if shape == Shape.mjGEOM_SPHERE:
        return np.zeros((1, 3)), size[0]
    if shape == Shape.mjGEOM_CAPSULE:
        return np.array([[0, 0, -size[1]], [0, 0, size[1]]]), size[0]
    if shape == Shape.mjGEOM_ELLIPSOID:
        return np.concatenate([np.eye(3), -np.eye(3)]) * (size - size.min()), size.min()
    if shape == Shape.mjGEOM_CYLINDER:
        rim = size[0] * np.exp(2j * np.pi * np.arange(RIM_POINTS) / RIM_POINTS)
        return np.array([(point.real, point.imag, z) for point in rim for z in (-size[1], size[1])]), 0.0
    if shape == Shape.mjGEOM_MESH:
        first = model.mesh_vertadr[model.geom_dataid[geom]]
        count = model.mesh_vertnum[model.geom_dataid[geom]]
        return model.mesh_vert[first : first + count].astype(float), 0.0
    return np.array([*itertools.product((-1, 1), repeat=3)]) * size, 0.0
