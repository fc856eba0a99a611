"""Vertical rays at a model's terrain: for a simulated height scan, and for a robot's height above uneven ground."""

from __future__ import annotations

import copy
import math
from typing import TYPE_CHECKING, Any

import mujoco
import numpy as np

from rtcontrol.errors import unknown
from rtcontrol.policy.scan import declare_scan
from rtcontrol.policy.scan_grid import Scan, turned
from rtcontrol.settings import SCAN_TIMEOUT_S
from rtcontrol.signals import Signals
from rtcontrol.state import Floats

if TYPE_CHECKING:
    from rtcontrol.sim.world import World

DOWN = np.array([0.0, 0.0, -1.0])
ONLY_GROUP_0 = np.array([1, 0, 0, 0, 0, 0], np.uint8)


def terrain_geoms(model: Any, base: int) -> list[int]:
    """Return the geoms that the robot can stand on: all that collide and are no part of it."""
    collides = (model.geom_contype | model.geom_conaffinity) > 0
    collides[model.pair_geom1] = True
    collides[model.pair_geom2] = True
    is_robot = model.body_rootid[model.geom_bodyid] == model.body_rootid[base]
    return [int(geom) for geom in np.flatnonzero(collides & ~is_robot)]


def is_one_plane(model: Any, base: int) -> bool:
    """Return whether the terrain is nothing but a plane."""
    return all(model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_PLANE for geom in terrain_geoms(model, base))


class TerrainRays:
    """Casts rays straight down, at the terrain's collision geometry."""

    def __init__(self, model: Any, base: int, only_fixed: bool = False) -> None:
        """With `only_fixed`, rays pass through terrain that can move, so there is no need to call `move_to`."""
        # MuJoCo's rays hit only visible geoms. So they are cast in a copy of the model that shows only solid terrain.
        self.model = drawn = copy.copy(model)
        drawn.geom_group[:] = 1
        drawn.geom_group[terrain_geoms(model, base)] = 0
        if only_fixed:
            drawn.geom_group[model.body_weldid[model.geom_bodyid] != 0] = 1
        drawn.geom_matid[:] = -1
        drawn.geom_rgba[:, 3] = 1
        drawn.geom_size[drawn.geom_type == mujoco.mjtGeom.mjGEOM_PLANE.value, :2] = 0  # Size 0 makes a plane infinite.
        self.data = mujoco.MjData(drawn)
        mujoco.mj_kinematics(drawn, self.data)

    def move_to(self, qpos: Floats) -> None:
        """Put the robot, and any terrain that can move, into this state."""
        self.data.qpos[:] = qpos
        mujoco.mj_kinematics(self.model, self.data)

    def drop_m(self, start_m: Floats) -> float:
        """Return the distance from a point down to the terrain, or -1 if there is none below it."""
        distance_m: float = mujoco.mj_ray(self.model, self.data, start_m, DOWN, ONLY_GROUP_0, True, -1, None)
        return distance_m


class SimulatedScan:
    """Measures the scan of each robot of a world at `rate_hz`, and writes it into `signals`."""

    def __init__(
        self, world: World, scan: Scan, rate_hz: float, signals: Signals, timeout_s: float = SCAN_TIMEOUT_S
    ) -> None:
        self._world = world
        self._rays = rays = TerrainRays(world.model, world.built.base)
        self._body = _find_frame(rays, scan.frame, world)
        self._points_m = scan.points_m
        self._start_above_m = -scan.grid.reach_m[0]  # How far above the body each ray starts.
        self._period_ns = round(min(1 / rate_hz, timeout_s / 2) * 1e9)
        self._heights_m, self._stamps_ns = declare_scan(signals, scan, "the simulator", timeout_s)
        self.is_paused = False  # While this is true, the world moves on and the last scan stays.
        world.after_read.append(self._measure_if_due)
        self._measure_if_due()

    def _measure_if_due(self) -> None:
        if self.is_paused:
            return
        world = self._world
        is_due = world.time_ns - self._stamps_ns >= self._period_ns
        for index in np.flatnonzero(is_due | world.just_reset).tolist():
            self._heights_m[index] = self._measure(world.qpos[index])
            self._stamps_ns[index] = world.time_ns

    def _measure(self, qpos: Floats) -> Floats:
        """Return the body's height above the ground at each point, in metres. A ray that misses gives NaN."""
        self._rays.move_to(qpos)
        rotation = self._body.xmat
        starts_m = np.tile(self._body.xpos, (len(self._points_m), 1))
        starts_m[:, :2] += turned(self._points_m, math.atan2(rotation[3], rotation[0]))
        starts_m[:, 2] += self._start_above_m
        drops_m = np.fromiter(map(self._rays.drop_m, starts_m), float, len(starts_m))
        return np.where(drops_m < 0, np.nan, drops_m - self._start_above_m)


def _find_frame(rays: TerrainRays, name: str | None, world: World) -> Any:
    """Return MuJoCo's view of the named body or site, or of the base."""
    model = rays.model
    bodies = [model.body(index).name for index in range(model.nbody)]
    sites = [model.site(index).name for index in range(model.nsite)]
    if name is None or name in bodies:
        return rays.data.body(name or world.built.base)
    if name in sites:
        return rays.data.site(name)
    raise unknown(
        f"{world.robot.model}, for the height scan's frame", "body or site", name, filter(None, bodies + sites)
    )
