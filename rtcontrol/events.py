"""Events: what happens in a run, as a code and values.

Programs decide by an event's `code`. `str(event)` puts it into words, which is done only for a person: on the
terminal, in an exception, and beside the code in the log.
"""

from enum import IntEnum, StrEnum, auto
from typing import Any

import msgspec


class Kind(IntEnum):
    """The broad class of an event. The log's `/notes` topic stores it."""

    PLAIN = 0
    FAULT = 1  # A fault has latched.
    OFF = 2  # The robot has returned to `off`, with no fault.
    REFUSAL = 3  # Something is wrong that keeps the robot from being armed or from running.
    DECLINED = 4  # A request was not carried out, because it is not valid in the current phase.


class Code(StrEnum):
    """What happened. `TEXTS` shows which values each code carries."""

    MESSAGE = auto()  # Free text for the operator, on which no program acts.

    # The progress of a run.
    MODE = auto()
    OFF = auto()
    SWITCHED = auto()
    BALANCING = auto()
    BALANCING_ON_SCAN = auto()
    BALANCING_IN_OWN_STANCE = auto()
    UNEVEN_GROUND = auto()
    SCAN_LOST = auto()
    COMMAND_EXPIRED = auto()
    LOWERING_SOON = auto()
    PARKING = auto()
    AWAITING_SUPPORT = auto()
    SUPPORTED = auto()
    NO_SUPPORT = auto()
    POSE_CONFIRMED = auto()
    TAKEN_OVER = auto()
    SERVOS_RELEASED = auto()
    DRIVES_WILL_RELEASE = auto()
    SERVOS_MAY_HOLD = auto()
    NO_ANSWER_TO_RELEASE = auto()
    CLIP_CHOSEN = auto()
    CLIP_STARTED = auto()
    LEAVING_CLIP = auto()  # The countdown to the clip's next exit.
    CLIP_HELD = auto()
    NO_REALTIME = auto()
    TUNED = auto()
    PUSH = auto()
    FELL = auto()  # The simulator has seen a fall.

    # The recording.
    GAP = auto()
    LOG_THINNED = auto()
    LOW_DISK = auto()

    # Outcomes. Each of these has a cause.
    FAULT = auto()
    NOT_READY = auto()
    NOT_ARMED = auto()
    NOT_RUNNING = auto()
    FAULT_STAYS = auto()
    DECLINED = auto()

    # Causes.
    ERROR = auto()  # An exception, such as a driver raises.
    SLOW_BUS = auto()
    OPERATOR_STOP = auto()
    BAD_TARGET = auto()
    NOT_FINITE = auto()
    DEVICE_FAULT = auto()
    NEVER_ANSWERED = auto()
    STALE = auto()
    INPUT_NOT_FINITE = auto()
    INPUT_MISSING = auto()
    INPUT_STALE = auto()
    SCAN_MISSING = auto()
    SCAN_STALE = auto()
    FUTURE_STAMP = auto()
    STALL = auto()
    OVERRUN = auto()
    FALL = auto()
    HOT = auto()
    LOW_BATTERY = auto()
    NO_GRAVITY = auto()
    TILTED = auto()
    OUTSIDE_LIMITS = auto()
    WRONG_SETUP = auto()
    POSE_UNKNOWN = auto()
    CONTROLLER_ACTIVE = auto()
    ARMING_SKIPPED = auto()
    CALLED_OFF = auto()
    STILL_DAMPING = auto()
    CANNOT_HALT = auto()
    POSE_MAY_FALL = auto()
    NO_CLIP_CHOSEN = auto()
    WALKER_CANNOT_HALT = auto()
    CLIP_STARTS_TILTED = auto()
    WRONG_PHASE = auto()
    SIGNAL = auto()
    PARENT_LOST = auto()
    PARENT_SILENT = auto()
    LOOP_FROZE = auto()
    LOOP_DIED = auto()


_MAY_HOLD = "The servos may still hold their last targets. Support the robot and cut their power to release them."
_CONFIRM = "press Y, or hold Y on a gamepad"

TEXTS = {
    Code.MESSAGE: "{text}",
    Code.MODE: "{mode}.",
    Code.OFF: "Off.",
    Code.SWITCHED: "Switched to {controller}.",
    Code.BALANCING: "This robot may fall in a fixed pose, so its controller keeps balancing it.",
    Code.BALANCING_ON_SCAN: "In a fixed pose the robot may fall on rough ground, so the controller keeps balancing it.",
    Code.BALANCING_IN_OWN_STANCE: "The policy stands far from its default pose, so it goes on balancing the robot.",
    Code.UNEVEN_GROUND: "The height scan does not show level ground under the feet.",
    Code.SCAN_LOST: "Halting, with the last height scan: {cause} Once scans arrive again, tell the robot to run.",
    Code.COMMAND_EXPIRED: "No fresh command has arrived.",
    Code.LOWERING_SOON: (
        "No fresh command, and this robot can neither halt nor stand. Steer to go on, or support it: "
        "it is lowered in {seconds:g} s."
    ),
    Code.PARKING: "Parking: {cause}",
    Code.AWAITING_SUPPORT: (
        f"This robot cannot be lowered safely. Support it, then {_CONFIRM}. "
        "With no answer, it is lowered in {seconds:g} s."
    ),
    Code.SUPPORTED: "The robot is supported.",
    Code.NO_SUPPORT: "Nobody confirmed that the robot is supported. It is being lowered anyway.",
    Code.POSE_CONFIRMED: "The power-up pose is confirmed.",
    Code.TAKEN_OVER: "The robot is supported, and no other controller commands it. It can be armed.",
    Code.SERVOS_RELEASED: "The servos have gone limp: {cause}",
    Code.DRIVES_WILL_RELEASE: "These drives go limp when the run ends. Support the robot within {seconds:g} s.",
    Code.SERVOS_MAY_HOLD: _MAY_HOLD,
    Code.NO_ANSWER_TO_RELEASE: f"When told to go limp, {{joints}} gave no answer. {_MAY_HOLD}",
    Code.CLIP_CHOSEN: "Chose the clip {clip}. To start it, press P or hold RB on a gamepad, within {seconds:g} s.",
    Code.CLIP_STARTED: "Playing {clip}, for {seconds:.1f} s.",
    Code.LEAVING_CLIP: "Leaving {clip} in {seconds:.2f} s, at its next exit.",
    Code.CLIP_HELD: "The clip {clip} has ended. Its policy goes on balancing the robot on the last frame.",
    Code.NO_REALTIME: "{text}",
    Code.TUNED: "Tuning: {text}.",
    Code.PUSH: "Pushed: {x_m_s:g} m/s along x and {y_m_s:g} m/s along y.",
    Code.FELL: "The simulated robot has fallen: {reason}.",
    Code.GAP: "Gap in the log: {records} records were lost, from tick {tick} on.",
    Code.LOG_THINNED: "The robot is idle, so the log keeps one tick in every {seconds:g} s until the next request.",
    Code.LOW_DISK: (
        "Only {free_mb:.0f} MB are free for the log {path}, which may fill the disk in {minutes:.1f} minutes."
    ),
    Code.FAULT: "Fault: {cause}",
    Code.NOT_READY: "Not ready: {cause}",
    Code.NOT_ARMED: "Not armed: {cause}",
    Code.NOT_RUNNING: "Not running: {cause}",
    Code.FAULT_STAYS: "The fault is not cleared: {cause}",
    Code.DECLINED: "Not {outcome}: {cause}",
    Code.ERROR: "{text}",
    Code.SLOW_BUS: "{text}",
    Code.OPERATOR_STOP: "stopped by the operator.",
    Code.BAD_TARGET: (
        "the controller gave {part} a target that is not finite. Check its observations with `rtcontrol report`."
    ),
    Code.NOT_FINITE: "{source} gave a reading that is not a finite number. Check that device.",
    Code.DEVICE_FAULT: "{source}: {text}",
    Code.NEVER_ANSWERED: "{source} has never answered. Check its power, cable and address.",
    Code.STALE: (
        "{source} gave no fresh reading for {age_ms:.0f} ms; the timeout is {timeout_ms:g} ms. "
        "Check its power and cable."
    ),
    Code.INPUT_NOT_FINITE: "{source} has a value that is not a finite number. Check {supplier}.",
    Code.INPUT_MISSING: "{source} has never had a value. Check {supplier}.",
    Code.INPUT_STALE: (
        "{source} had no fresh value for {age_ms:.0f} ms; its timeout is {timeout_ms:g} ms. Check {supplier}."
    ),
    Code.SCAN_MISSING: "no height scan has arrived yet. Check the function that supplies it.",
    Code.SCAN_STALE: (
        "the newest height scan was measured {age_ms:.0f} ms ago; its timeout is {timeout_ms:g} ms. "
        "Check the function that supplies it."
    ),
    Code.FUTURE_STAMP: (
        "{source} has a time stamp that lies {ahead_s:.3g} s in the future, so its age is unknown. "
        "Stamp it with the loop's monotonic clock, and not with the time of day."
    ),
    Code.STALL: (
        "the loop stalled for {gap_ms:.0f} ms; the timeout is {timeout_ms:g} ms. Allow it real-time scheduling: see "
        "docs/guides/safety.md."
    ),
    Code.OVERRUN: (
        "the loop has missed over {percent:.0f}% of its ticks for {seconds:g} s. "
        "Lower rate_hz, close other programs, or use a smaller network."
    ),
    Code.FALL: "fell: the robot tilted {tilt_deg:.0f} degrees, past its limit of {limit_deg:.0f}.",
    Code.HOT: "{source} is at {temperature_c:.0f} C, over its max_temperature_c. Let it cool.",
    Code.LOW_BATTERY: "the battery is at {battery_v:.1f} V, under {limit_v:g} V. Charge it.",
    Code.NO_GRAVITY: (
        "the accelerometer reads {acceleration_m_s2:.1f} m/s^2, not about 9.8. Hold the robot still, or check the IMU."
    ),
    Code.TILTED: (
        "the robot is tilted {tilt_deg:.0f} degrees, over the limit of {limit_deg:.0f}. Set it upright. If it is "
        "upright already, correct imu.mounting_rpy_rad."
    ),
    Code.OUTSIDE_LIMITS: (
        "{part} reads {angle_rad:.2f} rad, outside its limits of {low_rad:g} to {high_rad:g}. Its encoder may be "
        "wrong by a whole turn: move the joint near zero, and switch its power off and on. Otherwise correct its sign "
        "and zero_rad."
    ),
    Code.WRONG_SETUP: "{text}",
    Code.POSE_UNKNOWN: (
        "the encoders of {joints} are on the rotor, so those joints' angles are unknown after a power-up. "
        f"Put them in the power-up pose ({{pose}}), then {_CONFIRM}."
    ),
    Code.CONTROLLER_ACTIVE: (
        "the robot's built-in controller, {name!r}, is running. Releasing it makes the robot GO LIMP. Hang the robot "
        "up or lay it down, then press Y. In a program, call confirm_support()."
    ),
    Code.ARMING_SKIPPED: "only a simulated robot can start without arming. Arm it, and then run it.",
    Code.CALLED_OFF: "cancelled by the operator.",
    Code.STILL_DAMPING: "the robot is still being brought to rest. Wait until it is still.",
    Code.CANNOT_HALT: (
        "this robot may fall in a fixed pose, and its controller takes no command to stop walking. Support the robot, "
        "and lower it."
    ),
    Code.POSE_MAY_FALL: (
        "the robot may fall if it stands in the default pose of {controller}. Switch while it is running."
    ),
    Code.NO_CLIP_CHOSEN: "no clip is chosen. Choose one first, by switching to it.",
    Code.WALKER_CANNOT_HALT: (
        "{controller} takes no command, so it cannot come to a halt before the clip. Switch to a controller that does."
    ),
    Code.CLIP_STARTS_TILTED: (
        "the clip {clip} starts tilted by {tilt_deg:.0f} degrees, which would count as a fall. Check its quaternion "
        "order, or export it with clip.start_s set to a time at which the robot stands upright."
    ),
    Code.WRONG_PHASE: "the robot is {phase}.",
    Code.SIGNAL: "the loop got the signal {name}.",
    Code.PARENT_LOST: "the program that started the loop has ended.",
    Code.PARENT_SILENT: "the program that started the loop has been silent for {seconds:g} s.",
    Code.LOOP_FROZE: "the loop froze for {silent_ms:.0f} ms and was killed.",
    Code.LOOP_DIED: "the loop died with exit status {status}.",
}

KINDS = {
    Code.FAULT: Kind.FAULT,
    Code.OFF: Kind.OFF,
    Code.NOT_READY: Kind.REFUSAL,
    Code.NOT_ARMED: Kind.REFUSAL,
    Code.NOT_RUNNING: Kind.REFUSAL,
    Code.FAULT_STAYS: Kind.DECLINED,
    Code.DECLINED: Kind.DECLINED,
}


class Event(msgspec.Struct, frozen=True, tag=True, omit_defaults=True):
    """One thing that happened. `values` holds plain numbers and strings, with the unit in the key."""

    code: Code
    values: dict[str, Any] = {}
    cause: "Event | None" = None  # Why it happened.

    @property
    def kind(self) -> Kind:
        """The broad class of this event."""
        return KINDS.get(self.code, Kind.PLAIN)

    def __str__(self) -> str:
        return TEXTS[self.code].format(cause=self.cause, **self.values)


class Ack(msgspec.Struct, frozen=True, tag=True):
    """The loop's answer to one request."""

    request_id: int
    tick: int  # The index of a tick whose record shows the request's effect.
    refusal: Event | None = None  # None if the request was accepted.


class Sample(msgspec.Struct, frozen=True, tag=True):
    """Values that are logged when they change, and not in every tick's record."""

    name: str  # A signal's name, or CHECKPOINT.
    tick: int  # The index of the first tick that sees these values.
    content: bytes


# The name of the sample that holds the loop's whole state, from which a replay resumes after omitted idle ticks.
CHECKPOINT = "_checkpoint"

Notice = Event | Ack | Sample  # Everything that the loop reports besides its records.


def event(code: Code, cause: Event | None = None, **values: Any) -> Event:
    """Make an event from its code, its cause if it has one, and its values."""
    return Event(code, values, cause)


def message(text: str) -> Event:
    """Make an event that only carries text for the operator."""
    return event(Code.MESSAGE, text=text)
