"""What the state machine knows: its phase, the controller in charge, and the conditions that its table tests."""

from collections.abc import Sequence

from rtcontrol.controller import Controller
from rtcontrol.events import Event
from rtcontrol.robot.schema import Robot
from rtcontrol.safety.phases import BEHAVIOURS, TRANSITIONS, Condition, Phase, Trigger
from rtcontrol.safety.poses import Poses, poses_for
from rtcontrol.safety.scans import ScanWatch


class Situation:
    """The state of the state machine. `Modes` extends this class, and is the only code that changes the state."""

    def __init__(self, robot: Robot, controllers: Sequence[Controller], hanging: bool, manual: bool) -> None:
        self.robot = robot
        self.scan = ScanWatch(controllers) if any(each.contract.scan for each in controllers) else None
        self._controllers = controllers
        self._poses = [poses_for(robot, controller) for controller in controllers]
        self._signals = controllers[0].signals
        self._manual = manual

        self.phase = Phase.OFF
        # These four follow from the phase. They are kept as attributes because the tick reads them.
        self.mode, self.drive, self.controller_runs, self.parking = BEHAVIOURS[self.phase]
        self.controller = controllers[0]  # The controller that is in charge.
        self.cause: Event | None = None  # The first cause of the fault, until the fault is cleared.
        self.quitting = False  # Whether the run is to end as soon as the robot is at rest.
        self.supported = hanging  # Whether the operator has confirmed support since the controller last ran.
        self.has_run = False  # Whether the robot has run since arming. Until then, the operator may be holding it.

    @property
    def chosen(self) -> Controller:
        """The controller that the operator last asked for."""
        return self._controllers[int(self._signals.tick["chosen"][0])]

    @property
    def now_ns(self) -> int:
        """The time of the present tick."""
        return int(self._signals.tick["now_ns"][0])

    def poses_of(self, controller: Controller) -> Poses:
        """Return the poses from which this controller starts, and to which it returns."""
        return self._poses[controller.index]

    def next_phase(self, trigger: Trigger) -> Phase | None:
        """Return the phase to which this trigger would lead now, or None if the table has no transition for it."""
        for row in TRANSITIONS:
            if row.trigger == trigger and self.phase in row.sources and self.holds(row.condition):
                return row.target
        return None

    def holds(self, condition: Condition) -> bool:
        """Return whether a condition of the table is true now."""
        controller = self.controller
        match condition:
            case Condition.ALWAYS:
                return True
            case Condition.MUST_BALANCE:
                return self.poses_of(controller).must_balance
            case Condition.CAN_HALT:
                return controller.can_halt
            case Condition.NEEDS_EASING:
                easing = controller.easing if controller.can_halt else None
                return easing is not None and (controller.contract.scan is not None or easing.stance_is_far())
            case Condition.ON_UNEVEN_GROUND:
                return bool(self.scan and controller.can_halt and not self.scan.shows_level_ground(self.now_ns))
            case Condition.CAN_BE_LOWERED:
                return self.supported or self.robot.has_rest_pose
            case Condition.IS_SUPPORTED:
                return self.supported
            case Condition.HAS_SERVOS:
                return any(joint.drive == "position" for joint in self.robot.joints.values())
            case Condition.IS_MANUAL:
                return self._manual
            case Condition.HAS_FAULT:
                return self.cause is not None
