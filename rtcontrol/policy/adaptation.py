"""The check that a policy from `rtcontrol adapt` runs on the robot that it was adapted to."""

from rtcontrol.policy.contract import Contract
from rtcontrol.robot.schema import Robot


def objections_to_adaptation(robot: Robot, name: str, contract: Contract) -> list[str]:
    """Return why the policy called `name` must not be armed on this robot, if it was adapted to another."""
    target = contract.adapted_to
    advice = "Use the original policy, or adapt the original to this robot with `rtcontrol adapt`."
    if target is None:
        return []
    if target.robot != robot.name:
        return [f"The policy {name} was adapted to the robot {target.robot!r}, and this is {robot.name!r}. {advice}"]
    if target.actuators is None or (robot.actuators and robot.actuators.fingerprint == target.actuators):
        return []
    found = f"{robot.actuators.source} has other values" if robot.actuators else f"{robot.source} has no actuator file"
    return [f"The policy {name} was adapted to the actuators in {target.actuator_file}, but {found}. {advice}"]
