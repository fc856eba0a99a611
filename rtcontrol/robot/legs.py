"""Making sure that a robot has what leg odometry needs: named feet, and a `[legs]` table for each."""

import importlib.util

from rtcontrol.errors import InputError
from rtcontrol.robot.schema import Robot

FOOT_WEIGHT = "foot_weight"  # The signal with each foot's share in the estimate. Adding it turns odometry on.
DRAFT = (
    "`rtcontrol init MODEL -o new.toml` drafts `feet`, `imu.position_m` and the [legs] tables, which you can copy "
    "into the robot file"
)


def require_feet(robot: Robot) -> None:
    """Refuse a robot that names no feet, since its legs could not measure its velocity."""
    if not robot.feet:
        raise InputError(
            f"The policy observes linear_velocity, which no sensor of {robot.name} measures. With zeros in its place, "
            "the robot would fall. Name the robot's `feet`, so that the velocity can be estimated from the legs: "
            f"{DRAFT}. Or retrain without that term."
        )


def with_legs(robot: Robot) -> Robot:
    """Return the robot with a leg for each foot. Legs missing from the robot file are derived from its model."""
    require_feet(robot)
    missing = [foot for foot in robot.feet if foot not in robot.legs]
    if not missing:
        return robot
    if robot.model is None or importlib.util.find_spec("mujoco") is None:
        raise InputError(
            f"{robot.source}: the policy observes linear_velocity, which needs a [legs] table for "
            f"{', '.join(missing)}, or else the model and MuJoCo. On any computer with those, {DRAFT}."
        )
    from rtcontrol.robot.survey import surveyed

    return surveyed(robot)
