"""Describing angles and directions in words that a person can check on the robot."""

import importlib.util
import math
from collections import Counter

import numpy as np

from rtcontrol.errors import InputError
from rtcontrol.robot.geometry import Axis
from rtcontrol.robot.schema import Joint, Robot
from rtcontrol.state import Floats

SIDES = ("the front", "the robot's left", "above")  # Where x, y and z point.
WAYS = (
    ("ahead of", "behind"),
    ("to the left of", "to the right of"),
    ("above", "below"),
)  # Along x, y and z.
STRAIGHT_RAD = math.radians(1)  # A link counts as lying along one of the robot's axes if it is within this angle of it.
SHORTEST_LINK_M = 0.03  # A shorter link is too short to line up by eye.


def degrees(angle_rad: float) -> str:
    """Return an angle as text, in whole degrees."""
    return f"{round(math.degrees(angle_rad))} degrees"


def reference_rad(joint: Joint) -> float:
    """Return the angle at which to measure a joint's zero.

    It is zero or a right angle, which a straightedge or a square can check. If the limits allow neither, it is the
    standing angle.
    """
    low, high = joint.range_rad
    right_angles = (quarters * math.pi / 2 for quarters in (0, 1, -1, 2, -2))
    return next((angle for angle in right_angles if low <= angle <= high), joint.stand_rad)


def roomier_way(joint: Joint, angle_rad: float) -> int:
    """Return the direction in which the joint can turn further from this angle: +1 for larger angles, or -1."""
    low, high = joint.range_rad
    return 1 if high - angle_rad >= angle_rad - low else -1


class Directions:
    """Describes the way that a joint turns, as in "clockwise, seen from above", and where its zero is.

    The words come from the joint's axis in the standing pose. The axes are the model's. A robot's own computer often
    has no model or no MuJoCo, and then they come from the robot file's legs. For any other joint, the words give only
    the sign of the angle.
    """

    def __init__(self, robot: Robot) -> None:
        self._robot = robot
        self._axes = _axes_from_legs(robot) | _axes_from_model(robot)

    def __call__(self, name: str, direction: int) -> str:
        """Describe how the part beyond the joint turns as the angle grows (`direction` = 1) or shrinks (-1)."""
        if name not in self._axes:
            return f"towards {'larger' if direction > 0 else 'smaller'} angles"
        axis = self._axes[name]
        nearest = int(abs(axis).argmax())
        return f"{'anticlockwise' if direction * axis[nearest] > 0 else 'clockwise'}, seen from {SIDES[nearest]}"

    def zero(self, name: str) -> str:
        """Describe the joint's zero by where the next joint or the foot is then, if that is straight along an axis."""
        for leg, hinges in zip(self._robot.legs.values(), _own_hinges(self._robot), strict=True):
            points_m = {hinge.joint: np.array(hinge.at_m) for hinge in hinges}
            points_m["the foot"] = np.mean([ball.at_m for ball in leg.sole], axis=0)
            for hinge, following in zip(hinges, list(points_m)[1:], strict=False):
                if hinge.joint != name:
                    continue
                link_m = points_m[following] - hinge.at_m
                link_m -= (link_m @ hinge.direction) * np.array(hinge.direction)  # Only this part turns with the joint.
                nearest = int(abs(link_m).argmax())
                length_m = np.linalg.norm(link_m)
                if length_m > SHORTEST_LINK_M and abs(link_m[nearest]) > length_m * math.cos(STRAIGHT_RAD):
                    way = WAYS[nearest][int(link_m[nearest] < 0)]
                    return f"{following} is then straight {way} it, if the joints nearer the trunk are at 0 too"
        return "its angle in the robot's model when no joint is turned"

    def notice(self) -> str | None:
        """Return a sentence about the joints whose directions cannot be put in words, if there are any."""
        names = [name for name in self._robot.joints if name not in self._axes]
        if not names:
            return None
        return (
            f'For {", ".join(names)}, you are told only "larger angles" or "smaller angles". To be told which way that '
            "is, this computer needs the robot file's `model`, and MuJoCo: the `sim` extra."
        )


def _own_hinges(robot: Robot) -> list[list[Axis]]:
    """Return each leg's hinges from the hip outwards, without those that legs share, such as a waist."""
    uses = Counter(axis.joint for leg in robot.legs.values() for axis in leg.axes)
    return [[axis for axis in leg.axes if uses[axis.joint] == 1 and not axis.slides] for leg in robot.legs.values()]


def _axes_from_legs(robot: Robot) -> dict[str, Floats]:
    """Return the direction of each leg joint's axis in the standing pose, in the robot's axes."""
    axes = {}
    for hinges in _own_hinges(robot):
        rotation = np.eye(3)
        for hinge in hinges:
            axes[hinge.joint] = rotation @ hinge.direction
            # Rodrigues' formula: R = I + sin(angle) K + (1 - cos(angle)) K^2, where K v = direction x v.
            skew = np.cross(np.eye(3), hinge.direction)
            angle_rad = robot.joints[hinge.joint].stand_rad
            rotation = rotation @ (np.eye(3) + math.sin(angle_rad) * skew + (1 - math.cos(angle_rad)) * skew @ skew)
    return axes


def _axes_from_model(robot: Robot) -> dict[str, Floats]:
    """Return the direction of each hinge's axis in the model's standing pose, or nothing if no model can be read."""
    if robot.model is None or importlib.util.find_spec("mujoco") is None:
        return {}
    import mujoco

    from rtcontrol.robot.mjcf import read_mjcf

    try:
        _, model = read_mjcf(robot.beside(robot.model))
    except InputError:  # The robot file was copied to the robot without the model or its meshes.
        return {}
    data = mujoco.MjData(model)
    hinges = [model.joint(k).name for k in range(model.njnt) if model.jnt_type[k] == mujoco.mjtJoint.mjJNT_HINGE]
    names = robot.joints.keys() & hinges
    for name in names:
        data.joint(name).qpos = robot.joints[name].stand_rad
    mujoco.mj_kinematics(model, data)
    return {name: data.joint(name).xaxis.copy() for name in names}
