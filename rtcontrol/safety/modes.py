"""The state machine. It follows the table in `safety.phases`, and is the only code that changes the phase.

It runs only when there is a request or an alarm, or when a phase's time is up. It reads no clock but the tick's, so
a replay takes exactly the same path.
"""

from collections.abc import Callable, Sequence

from rtcontrol.controller import Controller
from rtcontrol.events import Code, Event, event
from rtcontrol.robot.schema import Robot
from rtcontrol.safety.alarms import BLINDING, PARKING, RELEASING, Alarm
from rtcontrol.safety.clips import Clips
from rtcontrol.safety.guard import Guard
from rtcontrol.safety.monitor import Monitor
from rtcontrol.safety.moves import Moves
from rtcontrol.safety.phases import (
    AT_REST,
    AWAITING_SUPPORT,
    BEHAVIOURS,
    CLIP_MOVES,
    CLIP_NEEDS_OPERATOR,
    DAMPED_UNTIL_STILL,
    SLOWING_DOWN,
    Condition,
    Phase,
    Trigger,
)
from rtcontrol.safety.refusals import Refusals
from rtcontrol.safety.situation import Situation
from rtcontrol.state import COMMAND_LIFE_NS, FOREVER_NS, Drive, Mode, Request

SLOW_S = 1.5  # How long the robot walks at zero command before it stands.
ZERO_COMMAND_S = 0.6  # Slowing lasts at least this long after a rate-limited command has reached zero.
SUPPORT_S = 60.0  # How long parking waits for the operator to support the robot.
# The wait for support after a fault such as overheating, for a robot that cannot halt, and for a rig that has no feet.
SHORT_SUPPORT_S = 10.0
DAMP_S = 3.0  # The longest that damping lasts. It ends sooner once the robot is still.
STILL_RAD_S = 0.05  # The robot is still when every joint has been slower than this for STILL_S.
STILL_S = 0.2

# The trigger of each request that may be refused.
TRIGGERS = {
    Request.ARM: Trigger.ARM,
    Request.START: Trigger.START,
    Request.RUN: Trigger.RUN,
    Request.HOLD: Trigger.HALT,
    Request.SWITCH: Trigger.SWITCH,
    Request.PLAY: Trigger.PLAY,
    Request.ACKNOWLEDGE: Trigger.CLEAR,
    Request.CONFIRM_SUPPORT: Trigger.SUPPORTED,
}


class Modes(Situation):
    """Decides the phase, and tells the guard and the controller what each new phase needs of them."""

    def __init__(
        self,
        robot: Robot,
        controllers: Sequence[Controller],
        guard: Guard,
        monitor: Monitor,
        post: Callable[[Event], None],
        hanging: bool = False,
        manual: bool = False,
    ) -> None:
        """`post` is given each event. With `hanging`, the robot counts as supported throughout.

        With `manual`, arming holds the measured pose, and the operator then gives the joints' targets.
        """
        super().__init__(robot, controllers, hanging, manual)
        self._guard = guard
        self._monitor = monitor
        self._post = post
        self._hanging = hanging
        self._clips = Clips(robot, controllers, post)
        self._moves = Moves(self, guard)
        self._refusals = Refusals(self, monitor, self._clips)

        self.due_ns = FOREVER_NS  # When `update` is next needed, if there is no request or alarm before then.
        self._entered_ns = 0  # When the present phase began.
        self._phase_end_ns = FOREVER_NS
        self._lowering_ns: int | None = None  # When a robot that cannot halt is lowered, unless a command comes.
        self._moved_ns = 0  # When a damped robot was last seen to move.
        self.put_in_charge(0)

    @property
    def fault(self) -> str | None:
        """The cause of the latched fault, in words."""
        return None if self.cause is None else str(self.cause)

    @property
    def finished(self) -> bool:
        """Whether the run is over."""
        return self.quitting and self.phase in AT_REST

    def put_in_charge(self, index: int) -> None:
        """Choose the controller, with no blend. To change it while the robot moves, use `Request.SWITCH`."""
        self.controller = self._controllers[index]
        self._signals.tick["controller"] = index

    def update(self, request: Request, alarms: int) -> Event | None:
        """React to this tick's alarms and request, and to the time. Returns why the request was refused, if it was."""
        if alarms:
            self._react(alarms)
        refusal = self._obey(request, alarms) if request else None
        if refusal:
            self._post(refusal)

        now_ns = self.now_ns
        if now_ns >= self._phase_end_ns or (self.phase in DAMPED_UNTIL_STILL and self._is_still(alarms)):
            if self.phase in AWAITING_SUPPORT:
                self._post(event(Code.NO_SUPPORT))
            self._fire(Trigger.TIME_UP)
        if self.supported and self.phase in AWAITING_SUPPORT:
            self._fire(Trigger.SUPPORTED)
        self._watch_operator()
        if self.phase in CLIP_MOVES and self._clips.is_at_exit(leaving=self.phase != Phase.CLIP_PLAYING):
            self._fire(Trigger.CLIP_EXIT)
        # Check the scan after the clip's exit, because the exit may hand over to a controller whose scan is stale.
        if self.scan and self.controller_runs and (cause := self.scan.why_lost(self.controller, now_ns)):
            if self.scan.is_new_loss():
                self._post(event(Code.SCAN_LOST, cause))
            self._fire(Trigger.SCAN_LOST)
        operator_due_ns = self._watch_operator()  # A clip's exit may have put another controller in charge.
        self.due_ns = now_ns if self.phase in DAMPED_UNTIL_STILL else min(self._phase_end_ns, operator_due_ns)
        if self.phase in CLIP_MOVES:
            self.due_ns = min(self.due_ns, self._clips.due_ns(self.phase != Phase.CLIP_PLAYING, now_ns))
        if self.scan and self.controller_runs:
            self.due_ns = min(self.due_ns, self.scan.due_ns(self.controller, now_ns))
        return refusal

    def command_changed(self) -> None:
        """Make the next tick call `update`, which must learn when the operator's new command expires."""
        self.due_ns = 0

    def allow_for_lost_time(self, lost_ns: int) -> None:
        """Extend a halt by the time that the gait lost to missed ticks, so that it can finish its last stride."""
        if self.phase in SLOWING_DOWN:
            self._phase_end_ns += lost_ns

    def stop(self, cause: Event) -> None:
        """Make the safe stop, and latch the fault."""
        self._latch(cause)
        self._fire(Trigger.STOP)

    def force_off(self) -> None:
        """Go to OFF from any phase. Only a replay may do this, to follow a log that was made under other rules."""
        self._enter(Phase.OFF, Trigger.CLEAR)

    def _react(self, alarms: int) -> None:
        if self.drive == Drive.STOP and alarms & RELEASING:
            self._post(event(Code.SERVOS_RELEASED, self._monitor.explain(alarms & RELEASING)))
            self._fire(Trigger.RELEASE)
        elif self.drive == Drive.ON and alarms & ~PARKING:
            self._latch(self._monitor.explain(alarms & ~PARKING))
            self._fire(Trigger.FALL if alarms & Alarm.FALL.bit else Trigger.STOP)
        elif self.drive == Drive.ON and self.cause is None:
            self._latch(self._monitor.explain(alarms))
            if self.phase in AWAITING_SUPPORT:
                self._await_support()
            self._fire(Trigger.PARK)

    def _obey(self, request: Request, alarms: int) -> Event | None:
        """Carry out a request, or return the reason not to."""
        if request == Request.STOP:
            self.stop(event(Code.OPERATOR_STOP))
        elif request in (Request.PARK, Request.QUIT):
            self.quitting |= request == Request.QUIT
            self._fire(Trigger.PARK)
        elif request == Request.CHECK:
            return self._refusals.objection(Trigger.ARM, alarms)
        elif trigger := TRIGGERS.get(request):
            if refusal := self._refusals.refusal(trigger, alarms):
                return refusal
            if trigger == Trigger.SUPPORTED:
                self.supported = True
                self._post(event(Code.SUPPORTED))
            if trigger == Trigger.SWITCH and self._clips.choose(self.chosen, self.now_ns):
                return None  # A clip takes charge only when it is started.
            if trigger != Trigger.SWITCH or self.chosen is not self.controller:
                self._fire(trigger)
        return None

    def _fire(self, trigger: Trigger) -> None:
        """Take the table's transition for this trigger, if it has one."""
        target = self.next_phase(trigger)
        if target is not None:
            self._enter(target, trigger)

    def _enter(self, target: Phase, trigger: Trigger) -> None:
        previous = self.phase
        self.phase = target
        self.mode, self.drive, self.controller_runs, self.parking = BEHAVIOURS[target]
        tick = self._signals.tick
        tick["phase"] = target
        tick["mode"] = self.mode
        tick["drive"] = self.drive
        if trigger == Trigger.SWITCH:
            self._switch(self.chosen)
            return
        if trigger == Trigger.CLIP_EXIT and (walker := self._clips.successor()):
            self._switch(walker)
        if not self.controller_runs:
            self._clips.clear_status()
        if self.mode not in (BEHAVIOURS[previous].mode, Mode.FAULT):
            self._post(event(Code.OFF) if target == Phase.OFF else event(Code.MODE, mode=self.mode.name.capitalize()))
        self._entered_ns = self.now_ns
        self._begin(previous)

    def _begin(self, previous: Phase) -> None:
        """Do what the new phase needs at its start, and set its end time."""
        if previous == Phase.OFF and self.drive == Drive.ON:
            self._guard.start_from_state(self.poses_of(self.controller).goals)
        match self.phase:
            case Phase.OFF:
                self.cause = None
                self.has_run = False
                self.supported = self._hanging
                self._end_in(None)
            case Phase.RISING:
                self._end_in(self._moves.hold_measured_pose() if self._manual else self._moves.rise())
            case Phase.RUNNING:
                self.has_run = True
                self.supported = self._hanging
                if not BEHAVIOURS[previous].controller_runs:
                    self._moves.start_controller(blend=previous != Phase.OFF)
                self._end_in(None)
            case Phase.SLOWING | Phase.PARK_SLOWING:
                self._signals.tick["command_until_ns"] = -1
                slow_s = max(SLOW_S, self.controller.seconds_to_zero_command + ZERO_COMMAND_S)
                self._end_in(slow_s if self.controller.takes_command else 0.0)
            case Phase.CLIP_SLOWING:
                self.supported = self._hanging
                self._clips.prepare(self.controller)
                self._signals.blocks["asked"][:] = 0
                self._end_in(SLOW_S + self.controller.seconds_to_zero_command if self.controller.takes_command else 0.0)
            case Phase.CLIP_PLAYING:
                self._switch(self._clips.clip)
                self._clips.start()
                self._end_in(None)
            case Phase.PARK_EASING:
                self._end_in(self.controller.start_easing())
            case Phase.PARK_STANDING if previous in (Phase.RISING, Phase.STANDING):
                pass  # The move to the standing pose is already under way, and keeps its end time.
            case Phase.STANDING | Phase.PARK_STANDING:
                self._end_in(self._moves.stand())
            case Phase.BALANCING:
                self._signals.tick["command_until_ns"] = -1
                self._post(event(self._reason_to_balance()))
                self._end_in(None)
            case Phase.PARK_HOLDING | Phase.PARK_BALANCING:
                if self.controller_runs and self.holds(Condition.ON_UNEVEN_GROUND):
                    self._post(event(Code.UNEVEN_GROUND))
                self._end_in(None)
                self._await_support()
            case Phase.LOWERING:
                self._end_in(self._moves.lower())
            case Phase.DAMPING if previous == Phase.SETTLING:
                pass  # The damping is already under way, and keeps its end time.
            case Phase.SETTLING | Phase.STOPPING | Phase.DAMPING:
                if self.phase == Phase.STOPPING:
                    self._guard.freeze_servos()
                self._moved_ns = self.due_ns = self.now_ns
                self._end_in(DAMP_S)
            case _:
                self._end_in(None)
        if self.parking:
            self._signals.tick["command_until_ns"] = -1

    def _switch(self, new: Controller) -> None:
        old = self.controller
        self.put_in_charge(new.index)
        self._clips.clear_status()
        if not new.player:
            self._post(event(Code.SWITCHED, controller=new.name))
        if self.controller_runs:
            self._moves.switch_running(old)
        elif self.phase != Phase.OFF:
            self._end_in(self._moves.switch_standing(old))

    def _reason_to_balance(self) -> Code:
        if self.holds(Condition.MUST_BALANCE):
            return Code.BALANCING
        on_scan = self.controller.contract.scan or self.holds(Condition.ON_UNEVEN_GROUND)
        return Code.BALANCING_ON_SCAN if on_scan else Code.BALANCING_IN_OWN_STANCE

    def _await_support(self) -> None:
        """Ask for support, and set the time at which the robot is lowered without it. This never extends a wait."""
        on_its_feet = self.robot.feet or self.holds(Condition.MUST_BALANCE)
        walks_on = self.controller_runs and not self.controller.can_halt
        seconds = SUPPORT_S if on_its_feet and not (self.cause or walks_on) else SHORT_SUPPORT_S
        if not self.supported and self.now_ns + seconds * 1e9 < self._phase_end_ns:
            self._post(event(Code.AWAITING_SUPPORT, seconds=seconds))
            self._end_in(seconds)

    def _end_in(self, seconds: float | None) -> None:
        self._phase_end_ns = FOREVER_NS if seconds is None else self.now_ns + round(seconds * 1e9)

    def _watch_operator(self) -> int:
        """Stop a clip, or a controller that takes no command, once its operator is silent. Returns when to look again.

        A robot that can neither halt nor stand has to be lowered. It runs on for a while first, so that the operator
        can steer again or support it.
        """
        now_ns = self.now_ns
        expiry_ns = self._command_expiry_ns()
        if now_ns <= expiry_ns:
            self._lowering_ns = None
            return expiry_ns
        if self.next_phase(Trigger.COMMAND_EXPIRED) == Phase.LOWERING:
            if self._lowering_ns is None:
                self._lowering_ns = now_ns + round(SHORT_SUPPORT_S * 1e9)
                self._post(event(Code.LOWERING_SOON, seconds=SHORT_SUPPORT_S))
            if now_ns < self._lowering_ns:
                return self._lowering_ns
        self._post(event(Code.COMMAND_EXPIRED))
        self._fire(Trigger.COMMAND_EXPIRED)
        return FOREVER_NS

    def _command_expiry_ns(self) -> int:
        """Return when the operator counts as silent, if the present phase and controller depend on the operator."""
        if self.phase not in CLIP_NEEDS_OPERATOR and (self.phase != Phase.RUNNING or self.controller.can_halt):
            return FOREVER_NS
        return max(int(self._signals.tick["command_until_ns"][0]), self._entered_ns + COMMAND_LIFE_NS)

    def _is_still(self, alarms: int) -> bool:
        if alarms & BLINDING or abs(self._signals.joint["velocity"]).max() > STILL_RAD_S:
            self._moved_ns = self.now_ns
        return self.now_ns - self._moved_ns >= STILL_S * 1e9

    def _latch(self, cause: Event) -> None:
        if self.cause is None:
            self.cause = cause
            self._post(event(Code.FAULT, cause))
