"""Tuning: the few values of a controller that the operator may change while the robot walks.

A tuning is a vector with one number for each of `PARAMETERS`. It never touches a limit, the safe stop's damping, the
standing gains or the rate of a clip, and the monitor goes on seeing the true attitude.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rtcontrol.errors import InputError, unknown
from rtcontrol.policy.contract import Contract, Term
from rtcontrol.robot.schema import Robot
from rtcontrol.state import Floats

ASKED = "tuning_asked"  # The signal with the tuning that the operator has asked for.
APPLIED = "tuning"  # The signal with the tuning that is applied, which ramps towards the one asked for.


class Parameter(NamedTuple):
    """One value that can be tuned."""

    neutral: float  # The value that changes nothing.
    low: float
    high: float
    step: float  # The change for one key press.


PARAMETERS = {
    "stiffness": Parameter(1.0, 0.5, 1.5, 0.05),  # Multiplies kp.
    "damping": Parameter(1.0, 0.5, 2.0, 0.05),  # Multiplies kd.
    "action_scale": Parameter(1.0, 0.5, 1.2, 0.05),  # Multiplies the scale of the joints' actions.
    "action_filter": Parameter(0.0, 0.0, 0.8, 0.05),  # The action's `low_pass` is multiplied by 1 minus this.
    "clock_rate": Parameter(1.0, 0.7, 1.3, 0.02),  # Multiplies the frequency of the policy's clock.
    "pitch_trim_rad": Parameter(0.0, -0.15, 0.15, 0.01),  # The policy sees this pitch (nose down) as level.
    "roll_trim_rad": Parameter(0.0, -0.15, 0.15, 0.01),  # The policy sees this roll (to the right) as level.
}


class Tuning(NamedTuple):
    """A value for each of `PARAMETERS`, in their order."""

    stiffness: float
    damping: float
    action_scale: float
    action_filter: float
    clock_rate: float
    pitch_trim_rad: float
    roll_trim_rad: float


NEUTRAL = Tuning(*(parameter.neutral for parameter in PARAMETERS.values()))


def tunable(robot: Robot, contracts: Sequence[Contract]) -> list[str]:
    """Return the parameters that have an effect on this robot under at least one of these controllers."""
    takes_gains = any(joint.drive in ("pd", "torque") for joint in robot.joints.values())
    has_actions = any(contract.joints for contract in contracts)
    sees_tilt = any(term.source in ("gravity", "rpy") for contract in contracts for term in contract.terms)
    has_effect = {
        "stiffness": takes_gains,
        "damping": takes_gains,
        "action_scale": has_actions,
        "action_filter": has_actions,
        "clock_rate": any(contract.clock for contract in contracts),
        "pitch_trim_rad": sees_tilt,
        "roll_trim_rad": sees_tilt,
    }
    return [name for name in PARAMETERS if has_effect[name]]


def changed(tuning: Tuning, changes: Mapping[str, float], offered: Sequence[str]) -> Tuning:
    """Return `tuning` with these values. Refuse a parameter that is not `offered`, and a value outside its bounds."""
    for name, value in changes.items():
        if name in PARAMETERS and name not in offered:
            raise InputError(
                f"tune: {name} has no effect on this robot and controller. You can tune: {', '.join(offered)}."
            )
        if name not in PARAMETERS:
            raise unknown("tune", "parameter", name, offered)
        _, low, high, _ = PARAMETERS[name]
        if not (isinstance(value, int | float | np.number) and low <= value <= high):
            raise InputError(f"tune: found {name} = {value!r}. Expected a number from {low:g} to {high:g}.")
    return tuning._replace(**{name: float(value) for name, value in changes.items()})


def describe(tuning: Tuning) -> str:
    """Return the values that differ from neutral, in words."""
    pairs = [(name, value) for name, value in tuning._asdict().items() if value != PARAMETERS[name].neutral]
    return ", ".join(f"{name} {value:.3g}" for name, value in pairs) or "as in the policy file"


def trim_offsets(term: Term, tuning: Tuning) -> Floats | None:
    """Return what the trims add to a term's `offset`, or None if they do not act on that term.

    At a roll r and a pitch p, gravity in the robot's axes is about (sin p, -sin r, -1).
    """
    if term.source == "gravity":
        offsets = np.array([math.sin(tuning.pitch_trim_rad), -math.sin(tuning.roll_trim_rad), 0.0])
    elif term.source == "rpy":
        offsets = np.array([tuning.roll_trim_rad, tuning.pitch_trim_rad, 0.0])
    else:
        return None
    return offsets[term.pick] if term.pick else offsets
