"""`[couplings.NAME]` of a robot file: joints that share motors. See docs/reference/couplings.md."""

import math
from typing import Annotated

import msgspec
import numpy as np

from rtcontrol.files import Positive, Section
from rtcontrol.robot.sizes import require_radians

MAX_COUPLED = 6  # The most joints in one coupling.
MAX_CONDITION = 20  # A coupling multiplies errors of angle and torque by up to its condition number.


class Coupling(Section, frozen=True):
    """A group of joints whose motors are related to them by: motor angles = matrix @ joint angles.

    The limits are the motors' own. Each list is empty, or has one entry for each row of the matrix.
    """

    joints: Annotated[list[str], msgspec.Meta(min_length=2, max_length=MAX_COUPLED)]
    matrix: list[list[Annotated[float, msgspec.Meta(ge=-100, le=100)]]]
    limits_rad: list[tuple[float, float]] = []
    max_speed_rad_s: list[Positive] = []
    max_torque_nm: list[Positive] = []

    def __post_init__(self) -> None:
        size = len(self.joints)
        if len(self.matrix) != size or any(len(row) != size for row in self.matrix):
            raise ValueError(
                f"matrix is {self.matrix}. Expected {size} rows of {size}: a row for each motor, and a column for "
                "each joint. There must be as many motors as joints, and the ratios must be constant."
            )
        for key in ("limits_rad", "max_speed_rad_s", "max_torque_nm"):
            if (count := len(getattr(self, key))) not in (0, size):
                raise ValueError(f"{key} has {count} entries. Give one for each of the {size} motors.")
        require_radians("limits_rad", *(end for ends in self.limits_rad for end in ends))
        row_lengths = np.linalg.norm(self.matrix, axis=1, keepdims=True)
        condition = np.linalg.cond(self.matrix / row_lengths) if row_lengths.min() > 0.01 else math.inf
        if condition > MAX_CONDITION:
            found = "singular" if condition > 1e9 else f"nearly singular (its condition number is {condition:.0f})"
            raise ValueError(
                f"matrix is {found}: some motion of the joints would hardly turn any motor. Expected a condition "
                f"number up to {MAX_CONDITION}. Check its signs: row k is how far motor k turns for a radian of each "
                "joint, as in [[1, 1], [1, -1]] for a differential."
            )

    @property
    def ranges_rad(self) -> list[tuple[float, float]]:
        """Each motor's lower and upper angle limits, which are infinite if none are given."""
        return self.limits_rad or [(-math.inf, math.inf)] * len(self.joints)
