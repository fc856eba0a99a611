"""The grid of a height scan, as a policy file declares it. docs/guides/height-scans.md describes each key.

At each point of the grid, a scan measures h = the height of a body's origin above the ground, in metres. The grid is
level, is centred on that origin, and turns with the body's heading. The body is the base, or the term's `frame`.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec
import numpy as np

from rtcontrol.errors import InputError
from rtcontrol.files import Section
from rtcontrol.state import Floats

SCAN = "height_scan"  # The name of the term's source, of the signal that holds h, and of the array in a trace.
MAX_POINTS = 8192
MAX_EXTENT_M = 20.0  # A coordinate beyond this was probably given in centimetres.
Coordinates = Annotated[list[float], msgspec.Meta(min_length=1, max_length=MAX_POINTS)]
Count = Annotated[int, msgspec.Meta(ge=1, le=MAX_POINTS)]


class Grid(Section, frozen=True):
    """Where a scan's points lie, and in which order the network takes them."""

    x_m: Coordinates  # Forward. With `points`, the first and the last coordinate. Without it, every coordinate.
    y_m: Coordinates  # To the left, in the same form.
    fastest: Literal["x", "y"]  # The coordinate that changes from one value of the scan to the next.
    points: tuple[Count, Count] | None = None  # How many evenly spaced points lie along x, and along y.
    # The least and the greatest h that a ray can measure. Any other h counts as a missed ray.
    reach_m: tuple[float, float] = (-20.0, 1e6)

    def __post_init__(self) -> None:
        if self.points and not len(self.x_m) == len(self.y_m) == 2:
            raise ValueError("with `points`, x_m and y_m each need two values: the first and the last coordinate.")
        if self.size > MAX_POINTS:
            raise ValueError(f"the grid has {self.size:,} points, over the limit of {MAX_POINTS:,}.")
        for coordinate in (*self.x_m, *self.y_m):
            if not abs(coordinate) <= MAX_EXTENT_M:
                raise ValueError(f"the grid reaches {coordinate:g}. Expected metres, up to {MAX_EXTENT_M:g} each way.")
        if not -math.inf < self.reach_m[0] < self.reach_m[1]:
            raise ValueError(
                f"reach_m is {list(self.reach_m)}. Expected the lowest height first, and then the highest."
            )

    @property
    def size(self) -> int:
        """The number of points."""
        return math.prod(self.points or (len(self.x_m), len(self.y_m)))

    @property
    def points_m(self) -> Floats:
        """The x and y of each point, with the shape (size, 2), in the order of the scan's values."""
        x_m = np.array(self.x_m)
        y_m = np.array(self.y_m)
        if self.points:
            x_m = np.linspace(x_m[0], x_m[1], self.points[0])
            y_m = np.linspace(y_m[0], y_m[1], self.points[1])
        mesh = np.meshgrid(x_m, y_m, indexing="xy" if self.fastest == "x" else "ij")
        return np.stack(mesh, axis=-1).reshape(-1, 2)


@dataclass(frozen=True)
class Scan:
    """What must be measured for a run's policies: a grid, and the body that it follows."""

    grid: Grid
    frame: str | None  # A body or a site. None means the base.

    @property
    def points_m(self) -> Floats:
        """Each point's distance ahead of the body and to its left, with the shape (points, 2), in the scan's order."""
        return self.grid.points_m

    def in_world(self, x_m: float, y_m: float, yaw_rad: float) -> Floats:
        """Return the points in the axes of a map, in which the body is at (x_m, y_m) and has the heading yaw_rad."""
        return np.add(turned(self.points_m, yaw_rad), (x_m, y_m))


def turned(points_m: Floats, yaw_rad: float) -> Floats:
    """Return points of the shape (points, 2), turned about the vertical axis."""
    cos = math.cos(yaw_rad)
    sin = math.sin(yaw_rad)
    return np.asarray(points_m @ np.array([[cos, sin], [-sin, cos]]))


def shared_scan(scans: Iterable[Scan | None]) -> Scan | None:
    """Return the one scan that several terms or policies observe, or None if none of them observes any."""
    observed = [scan for scan in scans if scan]
    if any(scan != observed[0] for scan in observed):
        raise InputError("Two height scans differ in their grid or frame. All terms and policies of a run share one.")
    return observed[0] if observed else None
