"""Why the state machine refuses an operator's request. Nothing here changes the phase."""

from rtcontrol.events import Code, Event, event
from rtcontrol.safety.clips import Clips
from rtcontrol.safety.monitor import Monitor
from rtcontrol.safety.phases import AT_REST, Condition, Phase, Trigger
from rtcontrol.safety.situation import Situation
from rtcontrol.state import Mode

# The word for each trigger in a refusal, as in "Not switched".
OUTCOMES = {
    Trigger.ARM: "armed",
    Trigger.START: "started",
    Trigger.RUN: "running",
    Trigger.HALT: "halted",
    Trigger.SWITCH: "switched",
    Trigger.PLAY: "played",
    Trigger.CLEAR: "cleared",
    Trigger.SUPPORTED: "confirmed",
}


class Refusals:
    """Judges requests against the present situation."""

    def __init__(self, situation: Situation, monitor: Monitor, clips: Clips) -> None:
        self._situation = situation
        self._monitor = monitor
        self._clips = clips

    def refusal(self, trigger: Trigger, alarms: int) -> Event | None:
        """Return why a request for this trigger is not valid in the present phase or is not safe, if it is either."""
        now = self._situation
        if trigger == Trigger.SUPPORTED:
            can_use_support = now.parking or now.mode == Mode.HOLDING or now.phase == Phase.FROZEN
            return None if can_use_support else self._wrong_phase(trigger)
        if trigger == Trigger.CLEAR and now.cause and now.phase not in AT_REST:
            return event(Code.FAULT_STAYS, event(Code.STILL_DAMPING))
        if now.quitting or now.next_phase(trigger) is None:
            return self._wrong_phase(trigger)
        return self.objection(trigger, alarms)

    def objection(self, trigger: Trigger, alarms: int) -> Event | None:
        """Return why a transition that the table allows would not be safe at this moment, if there is a reason."""
        now = self._situation
        monitor = self._monitor
        if objection := self._objection_to_lost_scan(trigger):
            return objection
        if trigger in (Trigger.ARM, Trigger.START):
            cause = monitor.explain(alarms) if alarms else monitor.objection_to_arming()
            return cause and event(Code.NOT_ARMED, cause)
        if trigger == Trigger.RUN:
            cause = monitor.objection_to_running()
            return cause and event(Code.NOT_RUNNING, cause)
        if trigger == Trigger.PLAY:
            cause = self._clips.objection_to_playing(now.controller, now.now_ns)
            return cause and _declined(trigger, cause)
        if trigger == Trigger.HALT and now.holds(Condition.MUST_BALANCE) and not now.controller.can_halt:
            return _declined(trigger, event(Code.CANNOT_HALT))
        if trigger == Trigger.SWITCH and now.phase == Phase.BALANCING and not now.chosen.can_halt:
            return self._wrong_phase(trigger)  # That controller would walk off, although the robot is halted.
        if trigger == Trigger.SWITCH and self._switch_risks_a_fall():
            return _declined(trigger, event(Code.POSE_MAY_FALL, controller=now.chosen.name))
        if trigger == Trigger.CLEAR:
            lasting = monitor.not_cleared_by_setup(alarms) if now.phase == Phase.FROZEN else alarms
            return event(Code.FAULT_STAYS, monitor.explain(lasting)) if lasting else None
        return None

    def _wrong_phase(self, trigger: Trigger) -> Event:
        now = self._situation
        phase = "parking" if now.parking else "in a fault" if now.cause else now.phase.name.lower()
        if now.phase in (Phase.CLIP_SLOWING, Phase.CLIP_PLAYING, Phase.CLIP_LEAVING):
            phase = "busy with a clip"
        return _declined(trigger, event(Code.WRONG_PHASE, phase=phase))

    def _switch_risks_a_fall(self) -> bool:
        """Return whether a switch would move a robot that stands by itself to a pose that may not keep it up."""
        now = self._situation
        stands_alone = now.has_run and not (now.controller_runs or now.supported)
        return stands_alone and not now.chosen.player and now.poses_of(now.chosen).must_balance

    def _objection_to_lost_scan(self, trigger: Trigger) -> Event | None:
        """Refuse to start a controller whose height scan is missing or too old."""
        now = self._situation
        if now.scan and trigger in (Trigger.RUN, Trigger.START):
            cause = now.scan.why_lost(now.controller, now.now_ns)
            return cause and event(Code.NOT_RUNNING, cause)
        if now.scan and trigger in (Trigger.SWITCH, Trigger.PLAY) and now.controller_runs:
            cause = now.scan.why_lost(now.chosen, now.now_ns)
            return cause and _declined(trigger, cause)
        return None


def _declined(trigger: Trigger, cause: Event) -> Event:
    return event(Code.DECLINED, cause, outcome=OUTCOMES[trigger])
