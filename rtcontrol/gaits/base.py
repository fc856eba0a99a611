"""The interfaces that a gait implements."""

from collections.abc import Mapping
from typing import Any, Protocol, Self, runtime_checkable

from rtcontrol.robot.schema import Robot
from rtcontrol.signals import Signals
from rtcontrol.state import Mask


class Gait(Protocol):
    """A programmed motion, registered in the entry-point group `rtcontrol.gaits`. One object serves a whole batch.

    A gait moves `signals.joint["reference"]`, which starts at the default pose. It reads the operator's velocity from
    `signals.blocks["command"]`. It may add signals of its own with `signals.add`. Those signals are logged, and a
    policy can observe them (`source = "gait"`) or write them (`action.gait`). If it ignores some of the command's
    values, it may list their indexes in an attribute `ignored_values`. The live page then has no slider for them.

    After missed ticks, a gait is stepped in quick succession until it has caught up with real time. A gait that
    compares the joints' readings with its last step should set an attribute `needs_whole_steps` to True. Its steps
    are then never closer together than `dt_s`, and it falls behind real time instead.
    """

    takes_command: bool  # Whether the operator's velocity changes what the gait does.

    def __init__(self, robot: Robot, parameters: Mapping[str, Any], dt_s: float, signals: Signals) -> None:
        """Check `parameters` with `files.convert`, and compile the kernels with `jit.bind`. A step lasts `dt_s`."""

    def reset(self, which: Mask) -> None:
        """Restart the robots that `which` selects, at the default pose."""

    def step(self) -> None:
        """Write this step's outputs, and then advance by `dt_s`. This runs in the loop, so it must not allocate."""


@runtime_checkable
class BlendingGait(Protocol):
    """A gait that can change to other parameters in the middle of a stride."""

    def continue_from(self, other: Self) -> None:
        """Copy the state of another gait of this class. Later steps move smoothly to this gait's own parameters."""
