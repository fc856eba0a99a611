"""What the buttons and sticks do, on a gamepad and on a robot's own remote."""

import math
from collections.abc import Callable

from rtcontrol.loop.remote import Pad
from rtcontrol.runtime.controls import ClipStarter, Controls
from rtcontrol.state import Mode, Request

# If several of these buttons are pressed at once, the first one in this table wins, because it is the safest.
REQUESTS = {"b": Request.STOP, "back": Request.PARK, "x": Request.HOLD, "a": Request.RUN}
HELD_START = {Mode.OFF: Request.ARM, Mode.FAULT: Request.ACKNOWLEDGE}
HOLD_S = 1.0  # How long Start, Y or RB must be held, with no other button.
DEAD_ZONE = 0.15  # A stick's deflection below this counts as none.
# A failed radio link looks like a stick that is held perfectly still. After this long, the pad counts as silent.
FROZEN_S = 3.0
POLL_S = 0.02


class Gamepad:
    """Turns a pad's state into requests and commands. Inputs held when a pad connects are ignored until released."""

    def __init__(self, controls: Controls, read: Callable[[], Pad | None]) -> None:
        self._controls = controls
        self._read = read
        self._clips = ClipStarter(controls)
        self._last: Pad | None = None
        self._poll_at = self._changed_at = -math.inf
        self._held_since = math.inf  # Since when Start, Y or RB has been held.
        self._mode_at_press = Mode.OFF
        self._centred = False  # Whether the sticks have been seen at rest since the pad appeared.
        self._steering = False

    def poll(self, now_s: float) -> None:
        """Read the pad and act on it, unless that was done less than POLL_S ago."""
        if now_s < self._poll_at:
            return
        self._poll_at = now_s + POLL_S
        last = self._last
        pad = self._read()
        self._last = pad
        if pad != last:
            self._changed_at = now_s
        if pad and last:
            self._press(pad.buttons - last.buttons, pad.buttons, now_s)
            self._steer(pad, now_s)
            self._clips.attend()
            self._controls.hold_extra_values()
        elif pad or last:
            self._clips.lose()
            self._held_since = math.inf
            self._centred = False
            self._stop_steering()
            self._controls.say(f"Found {pad.name}." if pad else "The gamepad has disconnected. The command is zero.")

    def _press(self, pressed: frozenset[str], held: frozenset[str], now_s: float) -> None:
        controls = self._controls
        supervisor = self._controls.supervisor
        if held not in ({"start"}, {"y"}, {"rb"}):  # Several held buttons may mean an object lying on the pad.
            self._held_since = math.inf
        elif pressed:
            self._held_since = now_s
            self._mode_at_press = supervisor.mode
        elif now_s - self._held_since >= HOLD_S:
            self._held_since = math.inf
            if "y" in held:
                controls.confirm()
            elif "rb" in held:
                self._clips.start()
            elif supervisor.mode == self._mode_at_press and supervisor.mode in HELD_START:
                supervisor.ask(HELD_START[supervisor.mode])
        if requests := [request for button, request in REQUESTS.items() if button in pressed]:
            supervisor.ask(requests[0])
        elif "r3" in pressed:
            controls.knobs.reset()
        elif "lb" in held:
            if steps := ("right" in pressed) - ("left" in pressed):
                controls.knobs.select(steps)
            elif steps := ("up" in pressed) - ("down" in pressed):
                controls.knobs.turn(steps)
        elif steps := ("right" in pressed) - ("left" in pressed):
            controls.choose_next(steps)
        elif steps := ("up" in pressed) - ("down" in pressed):
            controls.change_speed(steps)

    def _steer(self, pad: Pad, now_s: float) -> None:
        deflections = [-_past_dead_zone(axis) for axis in pad.axes[:3]]
        self._centred |= not any(deflections)
        frozen = now_s - self._changed_at > FROZEN_S
        if any(deflections) and self._centred and not frozen:
            self._steering = True
            self._controls.steer(deflections)
            return
        if frozen and self._steering:
            self._controls.say(f"Nothing new from the gamepad for {FROZEN_S:g} s. Move a stick or a trigger to go on.")
        self._stop_steering()

    def _stop_steering(self) -> None:
        """Send a zero command, but only once.

        A controller that takes no command walks for as long as commands arrive, so repeated zeros would not halt it.
        """
        if self._steering:
            self._controls.steer((0, 0, 0))
        self._steering = False


def _past_dead_zone(axis: float) -> float:
    """Rescale a stick's axis, so that it is 0 within the dead zone and still reaches -1 and 1."""
    return math.copysign(max(abs(axis) - DEAD_ZONE, 0), axis) / (1 - DEAD_ZONE)
