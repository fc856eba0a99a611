"""`rtcontrol run --view`: the browser page of a live run. This code runs in the parent process of the loop."""

import contextlib
import math
import threading
from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from rtcontrol.errors import InputError
from rtcontrol.events import Event
from rtcontrol.log.header import Loaded
from rtcontrol.policy.tuning import PARAMETERS, tunable
from rtcontrol.policy.values import bounds, numbered
from rtcontrol.runtime.controls import TURN_RAD_S
from rtcontrol.runtime.supervisor import Supervisor
from rtcontrol.state import GRAVITY_M_S2, Mode, Request
from rtcontrol_tools.view.history import PLOT_S, Moment, Note, compact, start_of_running_s
from rtcontrol_tools.view.messages import (
    Action,
    Button,
    Controls,
    Drawn,
    Press,
    Push,
    Steer,
    Switch,
    Timeline,
    Tune,
    Untune,
)
from rtcontrol_tools.view.page import SHOWN_NOTES, Page
from rtcontrol_tools.view.scene import Scene
from rtcontrol_tools.view.server import open_in_browser, serve_page

# What each button asks of the loop, and the modes in which it can be pressed.
BUTTONS: dict[Button, tuple[Request, tuple[Mode, ...]]] = {
    "arm": (Request.ARM, (Mode.OFF,)),
    "run": (Request.RUN, (Mode.HOLDING,)),
    "halt": (Request.HOLD, (Mode.RUNNING,)),
    "clear": (Request.ACKNOWLEDGE, (Mode.FAULT,)),
    "stop": (Request.STOP, tuple(Mode)),
}
HARDWARE_BUTTONS: tuple[Button, ...] = ("halt", "stop")  # Nothing on the page can make a real robot start to move.
# The default push is this share of sqrt(g * the robot's radius). This scaling makes a push about equally hard for
# robots of any size.
PUSH_SHARE = 0.15


class LiveRun:
    """Keeps the last seconds of a run for its pages. Give `on_event` to the supervisor, and then call `show`."""

    timeline: Timeline | None = None

    def __init__(self) -> None:
        self._notes: deque[Note] = deque(maxlen=SHOWN_NOTES)
        self._lock = threading.Lock()
        self._zero_s: float | None = None
        self._newest_record = b""

    def on_event(self, happened: Event) -> None:
        """Keep an event for the pages. As in a log, it belongs to the tick whose record comes next."""
        stamp_s = -math.inf
        if self._newest_record:
            newest_ns = np.frombuffer(self._newest_record, self._record_type)["tick"]["now_ns"][0]
            stamp_s = (int(newest_ns) + self.header.robot.period_ns) / 1e9
        self._notes.append(Note(stamp_s, str(happened)))

    @contextlib.contextmanager
    def show(self, supervisor: Supervisor, say: Callable[[str], None]) -> Iterator[str]:
        """Serve the page during a `with` block, and yield its address. A paused run begins once a page is drawn."""
        self._supervisor = supervisor
        self.header = header = supervisor.header
        self._kept_ticks = math.ceil(PLOT_S * header.robot.rate_hz)
        self._new_records: deque[bytes] = deque(maxlen=self._kept_ticks)
        self._record_type = header.record
        self._ticks = compact(header, np.zeros(0, header.record))
        supervisor.record_listeners.append(self._on_record)
        page = Page(self)
        with serve_page(page.attend) as address:
            if page.problem:
                say(page.problem)
            waiting = "" if header.settings.attended else " The run starts when the page is open. Ctrl-C ends it."
            say(f"The page is at {address} .{waiting}")
            open_in_browser(address)
            yield address

    def moment(self, time_s: float) -> Moment:
        """Return the newest state of the run."""
        with self._lock:
            records = [self._new_records.popleft() for _ in range(len(self._new_records))]
            new_ticks = compact(self.header, np.frombuffer(b"".join(records), self._record_type))
            self._ticks = np.concatenate([self._ticks, new_ticks])[-self._kept_ticks :]
            return Moment(self._ticks, list(self._notes.copy()), self._supervisor.fault, self._zero_s)

    def controls(self, scene: Scene | None) -> Controls:
        """Return the controls that would have an effect in this run."""
        settings = self.header.settings
        if settings.backend == "hardware":
            return Controls(_describe_buttons(HARDWARE_BUTTONS))
        # With no operator, the robot arms and starts automatically, so it would start again right after a halt.
        buttons = _describe_buttons(tuple(BUTTONS) if settings.attended else ("stop",))
        forward_m_s = self.header.robot.forward_m_s
        push_m_s = 0.0
        if scene and scene.has_free_base and not settings.hanging:
            push_m_s = PUSH_SHARE * math.sqrt(GRAVITY_M_S2 * scene.radius_m)
        return Controls(
            buttons=buttons,
            key_speeds=[forward_m_s, forward_m_s / 2, TURN_RAD_S],
            command_ranges=list(map(_command_ranges, self.header.controllers, self._supervisor.steered_values)),
            push_m_s=push_m_s,
            switch=bool(self.header.others),
            tuning_ranges=[self._tuning_ranges(each) for each in self.header.controllers if settings.may_tune],
        )

    def new_operator(self, controls: Controls) -> "PageOperator":
        """Return the operator for a page that has just connected."""
        return PageOperator(self._supervisor, controls)

    def _tuning_ranges(self, controller: Loaded) -> dict[str, tuple[float, float]]:
        names = tunable(self.header.robot, [controller.contract])
        return {name: (PARAMETERS[name].low, PARAMETERS[name].high) for name in names}

    def _on_record(self, record: bytes) -> None:
        """Queue a record. This runs on the supervisor's thread, so the pages' own threads do the processing."""
        self._new_records.append(record)
        self._newest_record = record
        if self._zero_s is None and self._supervisor.mode == Mode.RUNNING:
            self._zero_s = start_of_running_s(compact(self.header, np.frombuffer(record, self._record_type)))


class PageOperator:
    """Passes one page's actions to the loop, if they are among the controls that the page was given."""

    def __init__(self, supervisor: Supervisor, controls: Controls) -> None:
        self._supervisor = supervisor
        self._controls = controls
        self._command: list[float] | None = None

    def act(self, action: Action, heading_rad: float) -> None:
        """Carry out an action, or raise InputError. A push is rotated into the world's axes by `heading_rad`."""
        supervisor = self._supervisor
        controls = self._controls
        match action:
            case Drawn():
                supervisor.begin()
            case Press(button) if button in controls.buttons:
                supervisor.ask(BUTTONS[button][0])
            case Steer(command) if controls.key_speeds:
                supervisor.steer(command)
                # A page that asks for no motion leaves the steering to the operator's keys and gamepad.
                leaves_steering = supervisor.header.settings.attended and not any(command)
                self._command = None if leaves_steering else command
            case Push(forward_m_s, left_m_s) if controls.push_m_s:
                cosine = math.cos(heading_rad)
                sine = math.sin(heading_rad)
                x_m_s = cosine * forward_m_s - sine * left_m_s
                y_m_s = sine * forward_m_s + cosine * left_m_s
                supervisor.push(round(x_m_s, 3), round(y_m_s, 3))
            case Switch(name) if controls.switch:
                supervisor.switch(name)
            case Tune(name, value) if controls.tuning_ranges:
                supervisor.tune({name: value})
            case Untune() if controls.tuning_ranges:
                supervisor.untune()
            case _:
                raise InputError("This run does not accept that request from the page.")

    def keep_steering(self) -> None:
        """Repeat the page's command, which would otherwise expire."""
        if self._command is not None:
            self._supervisor.steer(self._command)


def _command_ranges(controller: Loaded, steered_values: list[int]) -> list[tuple[float, float]]:
    command = controller.contract.command
    low, high = bounds(command.range, numbered("command", command.width), "command.range")
    is_steered = np.isin(np.arange(command.width), steered_values)
    return list(zip(np.where(is_steered, low, 0).tolist(), np.where(is_steered, high, 0).tolist(), strict=True))


def _describe_buttons(buttons: tuple[Button, ...]) -> dict[Button, list[str]]:
    return {button: [mode.name.lower() for mode in BUTTONS[button][1]] for button in buttons}
