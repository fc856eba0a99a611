"""A cautious command range for a controller that states none: a gait, or a policy that was exported without one.

The range is put into the contract when a run is loaded, so the log records it. Older logs, which have no such range,
and traces under `export --check` use the contract unchanged.
"""

import importlib.util
import math

import numpy as np
from msgspec.structs import replace

from rtcontrol.policy.contract import Contract
from rtcontrol.policy.values import bounds, numbered
from rtcontrol.robot.schema import Robot
from rtcontrol.state import GRAVITY_M_S2, Floats

# The speed limit stays between these multiples of sqrt(g * leg length). Animals break into a run at about 0.7.
SLOWEST_WALK = 0.2
FASTEST_WALK = 0.6
TIMES_FORWARD_SPEED = 2.0  # The keyboard's and the gamepad's fastest pace is twice `forward_m_s`.
MAX_YAW_RATE_RAD_S = 1.0
MAX_OTHER_VALUE = 1.0  # For the values after vx, vy and the yaw rate, whose meaning only the policy knows.
ASSUMED_LEG_M = 0.3  # For a robot file with no legs, no chains and no readable model.
NO_RANGE_NOTE = (
    "The policy states no command range, so each run will limit its commands to a walking pace for the robot's size. "
    "To allow the whole range that it was trained on, give [command] range = [LOW, HIGH] in the spec."
)


def lacks_range(contract: Contract) -> bool:
    """Return whether the controller acts on a command, and leaves any of its values unbounded."""
    return takes_command(contract) and not np.isfinite(_stated_range(contract)).all()


def takes_command(contract: Contract) -> bool:
    """Return whether the command can reach the controller's network, clock, gait or joint targets."""
    observes_it = any(term.source == "command" for term in contract.terms)
    clock_follows_it = contract.clock and (contract.clock.standstill or contract.clock.hz_per_speed)
    return bool(observes_it or clock_follows_it or contract.gait or contract.action.add_command)


def with_command_range(robot: Robot, contract: Contract) -> Contract:
    """Return the contract with a cautious value for each missing command bound. Stated bounds are kept."""
    if not lacks_range(contract):
        return contract
    forward_m_s = cautious_speed_m_s(robot)
    width = contract.command.width
    limits = np.array([forward_m_s, forward_m_s / 2, MAX_YAW_RATE_RAD_S, *[MAX_OTHER_VALUE] * width][:width])
    low, high = _stated_range(contract)
    filled_low = np.where(np.isfinite(low), low, np.minimum(-limits, high))
    filled_high = np.where(np.isfinite(high), high, np.maximum(limits, low))
    command = replace(contract.command, range=(filled_low.tolist(), filled_high.tolist()), cautious=True)
    return replace(contract, command=command)


def describe_cautious_range(name: str, contract: Contract) -> str:
    """Return the sentence that tells the operator which range `with_command_range` gave the controller `name`."""
    low, high = _stated_range(contract)
    labels = ["vx {:g} to {:g} m/s", "vy {:g} to {:g} m/s", "yaw rate {:g} to {:g} rad/s"]
    labels += [f"value {index + 1} {{:g}} to {{:g}}" for index in range(len(labels), len(low))]
    ranges = [label.format(*pair) for label, *pair in zip(labels, low, high, strict=False)]
    return (
        f"{name} states no command range, so commands are limited to {', '.join(ranges)}. These limits follow from "
        "the robot's size and its forward_m_s."
    )


def cautious_speed_m_s(robot: Robot) -> float:
    """Return twice the robot's `forward_m_s`, kept within the walking speeds for its leg length."""
    speed_scale_m_s = math.sqrt(GRAVITY_M_S2 * leg_length_m(robot))
    wanted_m_s = TIMES_FORWARD_SPEED * abs(robot.forward_m_s)
    return round(min(max(wanted_m_s, SLOWEST_WALK * speed_scale_m_s), FASTEST_WALK * speed_scale_m_s), 2)


def leg_length_m(robot: Robot) -> float:
    """Return the length of the robot's longest leg, from its `[legs]`, or else its `[chains]`, or else its model."""
    lengths = []
    for leg in robot.legs.values():
        lengths += [math.dist(leg.axes[0].at_m, point.at_m) + point.radius_m for point in leg.sole]
    if not lengths:
        lengths = [sum(math.hypot(link.a_m, link.d_m) for link in chain.links) for chain in robot.chains.values()]
    if not lengths and robot.model and robot.beside(robot.model).is_file() and importlib.util.find_spec("mujoco"):
        from rtcontrol.robot.frame_survey import standing_height_m

        lengths = [standing_height_m(robot)]
    return max(lengths, default=0.0) or ASSUMED_LEG_M


def _stated_range(contract: Contract) -> tuple[Floats, Floats]:
    return bounds(contract.command.range, numbered("command", contract.command.width), "command.range")
