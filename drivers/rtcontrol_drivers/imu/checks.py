"""The check of an IMU that computes its own attitude."""

import math

import numpy as np

from rtcontrol.errors import RunError
from rtcontrol.loop.device import Wiring
from rtcontrol.maths.rotations import inverse, rotate

MAX_DISAGREEMENT_DEG = 30  # Noise and handling cause a much smaller disagreement, and swapped axes a much larger one.


def require_consistent_attitude(wiring: Wiring, fix: str) -> None:
    """Refuse an IMU whose attitude and accelerometer disagree about the upward direction.

    This catches a device that is set to another axis convention, such as NED. `fix` tells the user what to try.
    """
    imu = wiring.signals.imu[0]
    attitude_up = np.array(rotate(inverse(tuple(imu["attitude"].tolist())), (0.0, 0.0, 1.0)))
    measured_up = imu["accelerometer"]
    angle_deg = math.degrees(math.atan2(np.linalg.norm(np.cross(attitude_up, measured_up)), attitude_up @ measured_up))
    if wiring.robot.imu.attitude == "device" and angle_deg > MAX_DISAGREEMENT_DEG:
        raise RunError(
            f"{wiring.name}: the IMU's attitude and its accelerometer disagree by {angle_deg:.0f} degrees on where up "
            f"is. Hold the robot still, and arm again. If they still disagree, {fix}, or set imu.attitude = "
            '"estimated".'
        )
