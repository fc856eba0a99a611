"""What a robot file says about a position servo's own controller."""

from rtcontrol.robot.schema import Robot


def stated_p_register(robot: Robot, name: str) -> float | None:
    """Return the P register that the robot file sets for a position servo, if it sets one."""
    joint = robot.joints[name]
    p_register = None
    for table in (robot.devices.get(joint.device or "", {}), joint.settings):
        registers = {key.lower(): value for key, value in table.items()}.get("registers", {})
        p_register = {key.lower(): value for key, value in registers.items()}.get("p", p_register)
    return p_register
