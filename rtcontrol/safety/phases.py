"""The state machine as data: its phases, and the table of transitions between them. `safety.modes` runs it.

The operator sees six modes: off -> rising -> holding -> running -> lowering -> off, and a latched fault. Each mode
is divided into phases. A phase determines what the actuators are told, and whether a controller is running.

To halt is to stop walking and stay upright. To park is to halt, lower the robot and go limp. A stop is the safe stop,
which takes effect at once and latches a fault.
"""

from enum import Enum, IntEnum, auto
from typing import NamedTuple

from rtcontrol.state import Drive, Mode


class Phase(IntEnum):
    """The state of the state machine. Logs store these numbers, so add new phases at the end."""

    OFF = 0
    RISING = 1  # Moving from the measured pose to the standing pose.
    HOLDING = 2  # Holding the standing pose.
    RUNNING = 3  # The controller follows the operator's command.

    # Halting.
    SLOWING = 4  # The controller runs at zero command. A robot that froze in mid-stride would topple.
    STANDING = 5  # Moving from the controller's last targets to the standing pose.
    BALANCING = 6  # Halted, but the controller keeps running at zero command, as the robot may not stand otherwise.

    # Parking.
    PARK_SLOWING = 7
    PARK_STANDING = 8
    PARK_HOLDING = 9  # Holding the standing pose until the operator supports the robot.
    PARK_BALANCING = 10  # Balancing until the operator supports the robot.
    LOWERING = 11  # Moving to the rest pose.
    SETTLING = 12  # Damped until still, before going limp.

    # Faults.
    STOPPING = 13  # The safe stop: position servos hold their last target, and other joints are damped until still.
    FROZEN = 14  # After the safe stop: position servos go on holding.
    DAMPING = 15  # After a fall: position servos are limp, and other joints are damped until still.
    LIMP = 16  # The fault is still latched, and every actuator is off.

    # Motion clips. A clip's policy may also be in charge outside these phases. Its clip then stays on one frame.
    CLIP_SLOWING = 17  # The walking controller comes to a halt, before the clip starts.
    CLIP_PLAYING = 18
    CLIP_LEAVING = 19  # The clip plays on to its next exit, where the robot is halted.
    PARK_CLIP_LEAVING = 20  # The clip plays on to its next exit, and the robot is then parked.

    MANUAL = 21  # The robot hangs, and its joints follow the operator's targets.

    PARK_EASING = 22  # The policy goes on balancing while it is drawn from its own stance into the standing pose.


class Behaviour(NamedTuple):
    """What the loop does in one phase."""

    mode: Mode  # What the operator sees.
    drive: Drive  # What the devices are told to do with their actuators.
    controller_runs: bool = False
    parking: bool = False


BEHAVIOURS = {
    Phase.OFF: Behaviour(Mode.OFF, Drive.OFF),
    Phase.RISING: Behaviour(Mode.RISING, Drive.ON),
    Phase.HOLDING: Behaviour(Mode.HOLDING, Drive.ON),
    Phase.RUNNING: Behaviour(Mode.RUNNING, Drive.ON, controller_runs=True),
    Phase.SLOWING: Behaviour(Mode.RUNNING, Drive.ON, controller_runs=True),
    Phase.STANDING: Behaviour(Mode.HOLDING, Drive.ON),
    Phase.BALANCING: Behaviour(Mode.HOLDING, Drive.ON, controller_runs=True),
    Phase.PARK_SLOWING: Behaviour(Mode.RUNNING, Drive.ON, controller_runs=True, parking=True),
    Phase.PARK_EASING: Behaviour(Mode.HOLDING, Drive.ON, controller_runs=True, parking=True),
    Phase.PARK_STANDING: Behaviour(Mode.HOLDING, Drive.ON, parking=True),
    Phase.PARK_HOLDING: Behaviour(Mode.HOLDING, Drive.ON, parking=True),
    Phase.PARK_BALANCING: Behaviour(Mode.HOLDING, Drive.ON, controller_runs=True, parking=True),
    Phase.LOWERING: Behaviour(Mode.LOWERING, Drive.ON, parking=True),
    Phase.SETTLING: Behaviour(Mode.LOWERING, Drive.DAMP),
    Phase.STOPPING: Behaviour(Mode.FAULT, Drive.STOP),
    Phase.FROZEN: Behaviour(Mode.FAULT, Drive.STOP),
    Phase.DAMPING: Behaviour(Mode.FAULT, Drive.DAMP),
    Phase.LIMP: Behaviour(Mode.FAULT, Drive.OFF),
    Phase.MANUAL: Behaviour(Mode.HOLDING, Drive.ON),
    Phase.CLIP_SLOWING: Behaviour(Mode.RUNNING, Drive.ON, controller_runs=True),
    Phase.CLIP_PLAYING: Behaviour(Mode.RUNNING, Drive.ON, controller_runs=True),
    Phase.CLIP_LEAVING: Behaviour(Mode.RUNNING, Drive.ON, controller_runs=True),
    Phase.PARK_CLIP_LEAVING: Behaviour(Mode.RUNNING, Drive.ON, controller_runs=True, parking=True),
}

DRIVEN = tuple(phase for phase, behaviour in BEHAVIOURS.items() if behaviour.drive == Drive.ON)
DAMPED_UNTIL_STILL = (Phase.SETTLING, Phase.STOPPING, Phase.DAMPING)
SLOWING_DOWN = (Phase.SLOWING, Phase.PARK_SLOWING, Phase.CLIP_SLOWING)  # The controller runs at zero command.
AWAITING_SUPPORT = (Phase.PARK_HOLDING, Phase.PARK_BALANCING)
AT_REST = (Phase.OFF, Phase.FROZEN, Phase.LIMP)  # Nothing changes by itself in these, so a run may end.
# The phases that count as running time, for `--seconds` and for the measures of a simulated walk.
TIMED_PHASES = (Phase.RUNNING, Phase.SLOWING, Phase.CLIP_SLOWING, Phase.CLIP_PLAYING, Phase.CLIP_LEAVING)
CLIP_MOVES = (Phase.CLIP_PLAYING, Phase.CLIP_LEAVING, Phase.PARK_CLIP_LEAVING)  # The clip's frames advance.
# In these, the operator must keep sending commands. Otherwise the loop assumes that they are gone, and leaves the clip.
CLIP_NEEDS_OPERATOR = (Phase.CLIP_SLOWING, Phase.CLIP_PLAYING)


class Trigger(Enum):
    """What can cause a transition."""

    ARM = auto()
    START = auto()  # Run at once, with no rising. Only for a simulated robot.
    RUN = auto()
    HALT = auto()
    SWITCH = auto()  # Another controller is to take charge.
    PARK = auto()  # On request, or for heat, a low battery or a loop that cannot keep up.
    SUPPORTED = auto()  # The operator has confirmed that the robot is supported.
    CLEAR = auto()  # The operator has asked to clear the fault.
    STOP = auto()  # On request, or for a fault.
    FALL = auto()
    RELEASE = auto()  # A servo that is holding has got hot, or the robot has fallen.
    COMMAND_EXPIRED = auto()  # A controller that takes no command has lost its operator.
    SCAN_LOST = auto()  # The height scan that the controller observes is too old.
    PLAY = auto()  # The chosen clip is to start.
    CLIP_EXIT = auto()  # The clip has ended or, if it is being left, has reached an exit.
    TIME_UP = auto()  # Phases end by time and never by contact with the ground, since the robot may be hanging.


class Condition(Enum):
    """A fact about the robot on which a transition may depend."""

    ALWAYS = auto()
    MUST_BALANCE = auto()  # The robot is not known to stay up when it holds its standing pose.
    CAN_HALT = auto()  # The controller can keep the robot on the spot.
    # The policy can keep the robot on the spot, and a blend from its stance to the standing pose might topple the
    # robot: the policy observes a height scan, or it stands far from that pose.
    NEEDS_EASING = auto()
    # For a run with a height scan. Ground counts as uneven unless a fresh scan shows that it is level.
    ON_UNEVEN_GROUND = auto()  # The ground is uneven, and the controller can keep the robot on the spot.
    CAN_BE_LOWERED = auto()  # The robot has a rest pose, or is supported.
    IS_SUPPORTED = auto()
    HAS_SERVOS = auto()  # The robot has position servos, which can hold a pose by themselves.
    HAS_FAULT = auto()
    IS_MANUAL = auto()  # The operator gives the joints' targets.


class Transition(NamedTuple):
    """On `trigger`, go from any of the `sources` to `target`, if the condition holds."""

    trigger: Trigger
    sources: tuple[Phase, ...]
    target: Phase
    condition: Condition = Condition.ALWAYS


# The first row that fits is taken. If none does, the trigger has no effect.
TRANSITIONS = (
    # Under manual control the signs and zeros may be wrong, so the robot is never moved to a stored pose.
    Transition(Trigger.TIME_UP, (Phase.RISING,), Phase.MANUAL, Condition.IS_MANUAL),
    Transition(Trigger.PARK, (Phase.RISING, Phase.MANUAL), Phase.SETTLING, Condition.IS_MANUAL),
    # Starting.
    Transition(Trigger.ARM, (Phase.OFF,), Phase.RISING),
    Transition(Trigger.START, (Phase.OFF,), Phase.RUNNING),
    Transition(Trigger.TIME_UP, (Phase.RISING, Phase.STANDING), Phase.HOLDING),
    Transition(Trigger.RUN, (Phase.HOLDING, Phase.STANDING, Phase.BALANCING), Phase.RUNNING),
    # Switching.
    Transition(Trigger.SWITCH, (Phase.OFF,), Phase.OFF),
    Transition(Trigger.SWITCH, (Phase.HOLDING, Phase.STANDING), Phase.STANDING),
    Transition(Trigger.SWITCH, (Phase.RUNNING,), Phase.RUNNING),
    Transition(Trigger.SWITCH, (Phase.BALANCING,), Phase.BALANCING),
    # Halting.
    Transition(Trigger.HALT, (Phase.RUNNING,), Phase.SLOWING),
    Transition(Trigger.TIME_UP, (Phase.SLOWING,), Phase.BALANCING, Condition.MUST_BALANCE),
    Transition(Trigger.TIME_UP, (Phase.SLOWING,), Phase.BALANCING, Condition.ON_UNEVEN_GROUND),
    Transition(Trigger.TIME_UP, (Phase.SLOWING,), Phase.BALANCING, Condition.NEEDS_EASING),
    Transition(Trigger.TIME_UP, (Phase.SLOWING,), Phase.STANDING),
    Transition(Trigger.COMMAND_EXPIRED, (Phase.RUNNING,), Phase.LOWERING, Condition.MUST_BALANCE),
    Transition(Trigger.COMMAND_EXPIRED, (Phase.RUNNING,), Phase.STANDING),
    # Losing the height scan. The controller goes on with the last one.
    Transition(Trigger.SCAN_LOST, (Phase.RUNNING, Phase.SLOWING), Phase.BALANCING, Condition.CAN_HALT),
    Transition(Trigger.SCAN_LOST, (Phase.RUNNING,), Phase.SLOWING),
    Transition(Trigger.SCAN_LOST, (Phase.CLIP_SLOWING,), Phase.BALANCING),
    Transition(Trigger.SCAN_LOST, (Phase.CLIP_PLAYING,), Phase.CLIP_LEAVING),
    # Motion clips.
    Transition(Trigger.PLAY, (Phase.RUNNING, Phase.BALANCING), Phase.CLIP_SLOWING),
    Transition(Trigger.TIME_UP, (Phase.CLIP_SLOWING,), Phase.CLIP_PLAYING),
    Transition(Trigger.HALT, (Phase.CLIP_SLOWING,), Phase.SLOWING),
    Transition(Trigger.COMMAND_EXPIRED, (Phase.CLIP_SLOWING,), Phase.SLOWING),
    Transition(Trigger.HALT, (Phase.CLIP_PLAYING,), Phase.CLIP_LEAVING),
    Transition(Trigger.COMMAND_EXPIRED, (Phase.CLIP_PLAYING,), Phase.CLIP_LEAVING),
    Transition(Trigger.PARK, (Phase.CLIP_PLAYING, Phase.CLIP_LEAVING), Phase.PARK_CLIP_LEAVING),
    Transition(Trigger.CLIP_EXIT, (Phase.CLIP_PLAYING,), Phase.RUNNING),
    Transition(Trigger.CLIP_EXIT, (Phase.CLIP_LEAVING,), Phase.SLOWING),
    Transition(Trigger.CLIP_EXIT, (Phase.PARK_CLIP_LEAVING,), Phase.PARK_SLOWING),
    # Parking.
    Transition(Trigger.PARK, (Phase.RUNNING, Phase.SLOWING, Phase.CLIP_SLOWING), Phase.PARK_SLOWING),
    Transition(Trigger.PARK, (Phase.BALANCING,), Phase.LOWERING, Condition.IS_SUPPORTED),
    Transition(Trigger.PARK, (Phase.BALANCING,), Phase.PARK_BALANCING, Condition.MUST_BALANCE),
    Transition(Trigger.PARK, (Phase.BALANCING,), Phase.PARK_BALANCING, Condition.ON_UNEVEN_GROUND),
    Transition(Trigger.PARK, (Phase.BALANCING,), Phase.PARK_EASING, Condition.NEEDS_EASING),
    Transition(Trigger.PARK, (Phase.BALANCING,), Phase.PARK_STANDING),
    Transition(Trigger.PARK, (Phase.RISING, Phase.HOLDING), Phase.LOWERING, Condition.CAN_BE_LOWERED),
    Transition(Trigger.PARK, (Phase.RISING, Phase.STANDING), Phase.PARK_STANDING),
    Transition(Trigger.PARK, (Phase.HOLDING,), Phase.PARK_HOLDING),
    Transition(Trigger.TIME_UP, (Phase.PARK_SLOWING,), Phase.PARK_BALANCING, Condition.MUST_BALANCE),
    Transition(Trigger.TIME_UP, (Phase.PARK_SLOWING,), Phase.PARK_BALANCING, Condition.ON_UNEVEN_GROUND),
    Transition(Trigger.TIME_UP, (Phase.PARK_SLOWING,), Phase.PARK_EASING, Condition.NEEDS_EASING),
    Transition(Trigger.TIME_UP, (Phase.PARK_SLOWING, Phase.PARK_EASING), Phase.PARK_STANDING),
    Transition(Trigger.TIME_UP, (Phase.PARK_STANDING,), Phase.LOWERING, Condition.CAN_BE_LOWERED),
    Transition(Trigger.TIME_UP, (Phase.PARK_STANDING,), Phase.PARK_HOLDING),
    Transition(Trigger.SUPPORTED, AWAITING_SUPPORT, Phase.LOWERING),
    Transition(Trigger.TIME_UP, AWAITING_SUPPORT, Phase.LOWERING),
    Transition(Trigger.TIME_UP, (Phase.LOWERING,), Phase.SETTLING),
    Transition(Trigger.TIME_UP, (Phase.SETTLING,), Phase.LIMP, Condition.HAS_FAULT),
    Transition(Trigger.TIME_UP, (Phase.SETTLING,), Phase.OFF),
    # Faults. A stop never turns on an actuator that is already limp.
    Transition(Trigger.STOP, DRIVEN, Phase.STOPPING),
    Transition(Trigger.STOP, (Phase.SETTLING,), Phase.DAMPING),
    Transition(Trigger.STOP, (Phase.OFF,), Phase.LIMP),
    Transition(Trigger.FALL, DRIVEN, Phase.DAMPING),
    Transition(Trigger.RELEASE, (Phase.STOPPING, Phase.FROZEN), Phase.DAMPING),
    Transition(Trigger.TIME_UP, (Phase.STOPPING,), Phase.FROZEN, Condition.HAS_SERVOS),
    Transition(Trigger.TIME_UP, (Phase.STOPPING, Phase.DAMPING), Phase.LIMP),
    Transition(Trigger.SUPPORTED, (Phase.FROZEN,), Phase.LIMP),
    # Devices can be set up again only while they are limp, so clearing a fault with held servos takes two steps.
    Transition(Trigger.CLEAR, (Phase.FROZEN,), Phase.LIMP),
    Transition(Trigger.CLEAR, (Phase.LIMP,), Phase.OFF),
)
