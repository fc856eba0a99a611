"""Finding the ground in a MuJoCo model, and standing a robot on it."""

from typing import Any

import mujoco
import numpy as np

from rtcontrol.robot.feet import find_trunk, outline, solid_geoms
from rtcontrol.state import Floats

UNBOUNDED_SHAPES = (mujoco.mjtGeom.mjGEOM_PLANE, mujoco.mjtGeom.mjGEOM_HFIELD)
# The attributes of a geom that decide how it collides and how it is drawn.
SURFACE_ATTRIBUTES = (
    *("contype", "conaffinity", "condim", "priority", "friction", "solref", "solimp", "margin", "gap"),
    *("material", "rgba", "group"),
)
FAR_M = 100.0  # The cutoff for `mj_geomDistance`, which measures no larger distance.


def find_ground(model: Any, data: Any, base: int) -> int | None:
    """Return the geom to stand on: the nearest fixed box below the trunk, or else a plane or a height field."""
    is_fixed = (model.body_weldid[model.geom_bodyid] == 0) & (model.body_rootid[model.geom_bodyid] != base)
    is_solid = (model.geom_contype | model.geom_conaffinity) > 0
    box = mujoco.mjtGeom.mjGEOM_BOX.value
    trunk_m = data.xipos[find_trunk(model, base)]
    down = np.array([0.0, 0.0, -1.0])
    boxes_below = []
    for geom in np.flatnonzero(is_fixed & is_solid & (model.geom_type == box)).tolist():
        pose = (data.geom_xpos[geom], data.geom_xmat[geom])
        distance_m = mujoco.mju_rayGeom(*pose, model.geom_size[geom], trunk_m, down, box)
        if distance_m >= 0:
            boxes_below.append((distance_m, geom))
    if boxes_below:
        return int(min(boxes_below)[1])
    return next((geom for geom in range(model.ngeom) if int(model.geom_type[geom]) in UNBOUNDED_SHAPES), None)


def put_ground_in_world(spec: Any, model: Any, data: Any, base: int) -> None:
    """Make sure that the ground is a geom of the world body, which foot heights are measured from.

    A model with no ground gets a plane. A ground that is inside another body is replaced by a copy in the world.
    `model` is `spec` as compiled, and `data` holds its kinematics.
    """
    ground = find_ground(model, data, base)
    if ground is None:
        plane = mujoco.mjtGeom.mjGEOM_PLANE
        floor = spec.worldbody.add_geom(type=plane, size=(0, 0, 0.05), contype=0xFFFF, conaffinity=0xFFFF, condim=3)
        floor.fromto[0] = np.nan  # This unsets it. The model's default geom may have one, which a plane must not.
        return
    body = int(model.geom_bodyid[ground])
    if body == 0:
        return
    original = spec.bodies[body].geoms[ground - model.body_geomadr[body]]
    attitude = np.zeros(4)
    mujoco.mju_mat2Quat(attitude, data.geom_xmat[ground])
    attributes = {key: getattr(original, key) for key in (*SURFACE_ATTRIBUTES, "type", "hfieldname", "name")}
    original.name = ""  # Contact pairs and sensors refer to a geom by name, so they now refer to the copy.
    spec.worldbody.add_geom(pos=data.geom_xpos[ground], quat=attitude, size=model.geom_size[ground], **attributes)
    original.contype = 0
    original.conaffinity = 0
    original.material = ""
    original.rgba[3] = 0


def clearance_m(model: Any, data: Any, base: int) -> float:
    """Return the gap between the ground and the robot's lowest solid geom. It is negative if they overlap."""
    ground = find_ground(model, data, base)
    gaps_m = (mujoco.mj_geomDistance(model, data, geom, ground, FAR_M, None) for geom in solid_geoms(model, base))
    return float(min(gaps_m, default=0.0))


def ground_level_m(model: Any, data: Any, base: int) -> float:
    """Return the z coordinate of the ground under the robot."""
    ground = find_ground(model, data, base)
    bodies = sorted(set(model.geom_bodyid[solid_geoms(model, base)].tolist()))
    if model.geom_type[ground] == mujoco.mjtGeom.mjGEOM_PLANE or not bodies:
        return float(data.geom_xpos[ground, 2])
    spheres: Floats = np.concatenate([outline(model, data, body) for body in bodies])
    return float((spheres[:, 2] - spheres[:, 3]).min()) - clearance_m(model, data, base)
