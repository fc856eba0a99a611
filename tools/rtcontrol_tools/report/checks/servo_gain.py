"""How stiff a position servo is, given the P register that the robot file sets."""

from rtcontrol.robot.schema import Robot
from rtcontrol.robot.servos import stated_p_register
from rtcontrol_drivers.dynamixel.models import MODELS


def stiffness_factor(robot: Robot, name: str) -> float:
    """Return a joint's stiffness as a multiple of its `kp`: the stated P register / the factory's P register.

    It is 1 unless the joint is a position servo of a known model, and the robot file sets its P register.
    """
    if robot.joints[name].drive != "position":
        return 1.0
    p_register = stated_p_register(robot, name)
    joint = robot.joints[name]
    settings = robot.devices.get(joint.device or "", {}) | joint.settings
    model_name = {key.lower(): value for key, value in settings.items()}.get("model")
    model = MODELS.get(str(model_name).upper())
    return p_register / model.factory_p if p_register and model and model.factory_p else 1.0
