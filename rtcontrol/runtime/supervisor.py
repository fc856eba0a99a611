"""The supervisor: the loop's parent. It starts the loop, watches it, records it, and passes on the operator's input."""

import itertools
import math
import select
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from types import TracebackType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rtcontrol.errors import InputError, RunError
from rtcontrol.events import Ack, Code, Event, event, message
from rtcontrol.log.header import Header
from rtcontrol.log.writer import Recorder, check_log_path
from rtcontrol.loop.device import error_for
from rtcontrol.loop.rescue import RESCUE_S, Rescuer
from rtcontrol.policy.tuning import NEUTRAL, changed, tunable
from rtcontrol.realtime import move_off_core
from rtcontrol.runtime.child import LoopProcess
from rtcontrol.runtime.pipes import MANUAL_TARGETS, Done, Message, Order, Ready, Refused
from rtcontrol.runtime.snapshot import Snapshot, take_snapshot
from rtcontrol.safety.phases import TIMED_PHASES, Phase
from rtcontrol.settings import MAX_PUSH_M_S, Outcome, Settings
from rtcontrol.state import TICK, Drive, Floats, Mode, Request, Table

POLL_S = 0.005  # Polling the pipe saves the loop the cost of waking this process for every record.
HEARTBEAT_S = 0.5
LIMP_SILENCE_S = 60.0  # While nothing is driven, the loop may be silent for this long, as setting devices up is slow.
# A loop that is driving the robot is killed if it is silent for this many times the robot's timeout. The damping
# command from this process then reaches the motors within twice that timeout.
FROZEN_TIMEOUTS = 1.5
KEPT_ACKS = 100
ROWS_PER_ITEM = 100  # Manual targets are sent in pieces of this size, so that no tick has much to unpack.

# Indexes into a record that is viewed as a list of integers.
PHASE = (TICK.names or ()).index("phase")
MISSED = (TICK.names or ()).index("missed")


class Supervisor:
    """A run in real time. Leaving its `with` block parks the robot, and so does the death of this process."""

    def __init__(
        self,
        settings: Settings,
        say: Callable[[str], None] = lambda text: None,
        on_event: Callable[[Event], None] = lambda event: None,
        paused: bool = False,
    ) -> None:
        """Start the loop, and return once it is ready.

        `on_event` gets each event, and `say` gets it in words. Both are called from other threads, and must not block.
        If `paused`, the loop makes its first tick only after `begin` or a request.
        """
        if settings.fast:
            raise InputError("A Supervisor runs in real time. For fast=True, use `rtcontrol.run.run_fast`.")
        check_log_path(settings.log)
        self._say = say
        self._on_event = on_event
        self.cause: Event | None = None  # The cause of the fault, until the fault is cleared.
        self.awaits_take_over = False  # Whether arming was last refused because a built-in controller is running.
        # Whether a balancing robot balances only because of its policy's stance, and so can park with no support.
        self.balances_in_own_stance = False
        self._recorder: Recorder | None = None
        self._early_events: list[Event] = []  # Events that came before the log was opened.
        self._recent: deque[bytes] = deque(maxlen=1)
        self._acks: deque[Ack] = deque(maxlen=KEPT_ACKS)
        self._request_ids = itertools.count(1)
        self._ready: Ready | None = None
        self._end: Done | Refused | None = None
        self._outcome = Outcome()  # Counted from the records, in case the loop dies before it can send its own.
        self._missed = 0
        self._paused = paused
        # Each is called with the bytes of every record, on the watching thread, and must not block.
        self.record_listeners: list[Callable[[bytes], None]] = []
        # Each listener is called with the operator's request just before it is sent, or with NONE before a command.
        # This tells a remote client that the operator has overridden it. The client's own orders do not call the
        # listeners, because the client sends them with `by_operator=False`.
        self.operator_listeners: list[Callable[[Request], None]] = []

        self._child = LoopProcess(settings)
        self.process = self._child.process
        ready = self._await_ready()
        self.header: Header = ready.header
        self.core = ready.core  # The processor core that the loop has taken, if it has taken one.
        self.steered_values = ready.steered_values  # For each controller, the command's values that it acts on.
        self._dtype = self.header.record
        self.tuning = NEUTRAL  # The tuning that was last asked for.
        contracts = [controller.contract for controller in self.header.controllers]
        self.tunable = tunable(self.header.robot, contracts) if settings.may_tune else []
        self.command_width: int = self._dtype["asked"].shape[0]
        self._recent = deque(self._recent, math.ceil(self.header.robot.rate_hz))
        self._rescuer = Rescuer(ready.rescues, 1 / self.header.robot.rate_hz, lambda text: self.announce(message(text)))
        self._ended = threading.Event()  # Not `Thread.join`, which marks a live thread as ended if it is interrupted.
        threading.Thread(target=self._watch_until_the_end, name="watch", daemon=True).start()

    def __enter__(self) -> "Supervisor":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.ask(Request.QUIT)
        try:
            self._ended.wait()
        except KeyboardInterrupt:  # As in `rtcontrol run`, a Ctrl-C during the park is the safe stop.
            self.ask(Request.STOP)
            self._ended.wait()
            raise

    @property
    def alive(self) -> bool:
        """Whether the run is still going on."""
        return not self._ended.is_set()

    @property
    def latest(self) -> Any:
        """The newest record, with a field for each signal. It is None before the first tick."""
        return np.frombuffer(self._recent[-1], self._dtype)[0] if self._recent else None

    @property
    def mode(self) -> Mode:
        """The mode of the newest record."""
        return Mode(self.latest["tick"]["mode"]) if self._recent else Mode.OFF

    @property
    def phase(self) -> Phase:
        """The phase of the newest record."""
        return Phase(self.latest["tick"]["phase"]) if self._recent else Phase.OFF

    @property
    def fault(self) -> str | None:
        """The cause of the latched fault, in words."""
        cause = self.cause
        return None if cause is None else str(cause)

    def snapshot(self) -> Snapshot:
        """Return the newest record, with its values by name. There must have been a tick."""
        return take_snapshot(self.header, self.latest, self.fault)

    def last_second(self) -> Table:
        """Return the records of the last second."""
        return np.frombuffer(b"".join(self._recent.copy()), self._dtype)

    def begin(self) -> None:
        """Let a loop that was started `paused` make its first tick."""
        self._paused = False

    def ask(self, request: Request, by_operator: bool = True) -> int:
        """Send a request. Returns its id, for `answer`."""
        if by_operator:
            self._tell_operator_listeners(request)
        request_id = next(self._request_ids)
        self._child.send(Order(request, request_id))
        return request_id

    def switch(self, name: str, by_operator: bool = True) -> int:
        """Ask for another of the loaded controllers to take charge. Returns the request's id, for `answer`."""
        if by_operator:
            self._tell_operator_listeners(Request.SWITCH)
        request_id = next(self._request_ids)
        self._child.send(Order(switch=self.header.index_of(name), request_id=request_id))
        return request_id

    def answer(self, request_id: int) -> Ack | None:
        """Return the loop's answer to a request, or None if it has not answered yet."""
        return next((ack for ack in self._acks.copy() if ack.request_id == request_id), None)

    def steer(self, command: Sequence[float], at_ns: int | None = None, by_operator: bool = True) -> None:
        """Set the command for the 0.5 s from `at_ns`, or from now. Values that are left out are zero."""
        try:
            values = [float(value) for value in command]
        except (TypeError, ValueError):
            values = [math.nan]
        if len(values) > self.command_width or not all(map(math.isfinite, values)):
            raise InputError(
                f"steer: found {list(command)!s:.200}. Expected up to {self.command_width} finite numbers."
            )
        if by_operator:
            self._tell_operator_listeners(Request.NONE)
        self._child.send_command(Order(command=values, at_ns=time.monotonic_ns() if at_ns is None else at_ns))

    def push(self, x_m_s: float, y_m_s: float) -> None:
        """Add this velocity, in the world's axes, to the base of a simulated robot."""
        if self.header.settings.backend == "hardware":
            raise InputError("push: only a simulated robot can be pushed.")
        if not math.hypot(x_m_s, y_m_s) <= MAX_PUSH_M_S:
            raise InputError(f"push: found {x_m_s:g} and {y_m_s:g} m/s. Expected a speed of up to {MAX_PUSH_M_S} m/s.")
        self._child.send(Order(push=(float(x_m_s), float(y_m_s))))

    def tune(self, changes: Mapping[str, float]) -> None:
        """Ask for new values of these parameters, which must be among `tunable`. The loop ramps to them."""
        if not self.header.settings.may_tune:
            raise InputError("tune: on hardware, tuning needs --tune, or tune=True in `rtcontrol.start`.")
        self.tuning = changed(self.tuning, changes, self.tunable)
        self._child.send(Order(tuning=self.tuning))

    def untune(self) -> None:
        """Ramp every parameter back to its neutral value."""
        self.tuning = NEUTRAL
        self._child.send(Order(tuning=NEUTRAL))

    def supply(self, name: str, values: ArrayLike, at_ns: int | None = None) -> None:
        """Give one of `Settings.inputs` the values that were measured at `at_ns`, or just now.

        This blocks while the loop is too far behind to take them, so call it from a thread of its own.
        """
        index = self.header.settings.inputs.index(name)
        self._child.send_input(index, time.monotonic_ns() if at_ns is None else at_ns, values)

    def send_targets(self, rows: Floats) -> None:
        """Under manual control: queue joint targets, of shape (ticks, joints). Each tick takes one row."""
        for first in range(0, len(rows), ROWS_PER_ITEM):
            item = rows[first : first + ROWS_PER_ITEM]
            self._child.send_input(MANUAL_TARGETS, len(item), item)

    def announce(self, happened: Event) -> None:
        """Pass an event on to the listeners and to the log."""
        if happened.code in (Code.FAULT, Code.OFF):
            self.cause = happened.cause
        if happened.code in (Code.NOT_ARMED, Code.TAKEN_OVER, Code.MODE):
            self.awaits_take_over = happened.cause is not None and happened.cause.code == Code.CONTROLLER_ACTIVE
        if happened.code in (Code.BALANCING, Code.BALANCING_ON_SCAN, Code.BALANCING_IN_OWN_STANCE, Code.SWITCHED):
            self.balances_in_own_stance = happened.code == Code.BALANCING_IN_OWN_STANCE
        self._on_event(happened)
        self._say(str(happened))
        if self._recorder:
            self._recorder.add(happened)
        else:
            self._early_events.append(happened)

    def wait(self) -> Outcome:
        """Wait for the run to end, and return its outcome."""
        self._ended.wait()
        if isinstance(self._end, Refused):
            raise self._failure()
        return self._outcome

    def _tell_operator_listeners(self, request: Request) -> None:
        for listener in self.operator_listeners:
            listener(request)

    def _await_ready(self) -> Ready:
        try:
            while self._ready is None and self._receive():
                pass
        finally:
            if self._ready is None:  # Nothing has been armed, so it is safe to kill the loop.
                self.process.kill()
                self._child.close()
        if self._ready is None:
            raise self._failure()
        return self._ready

    def _receive(self) -> bool:
        """Handle what the loop has sent. Returns False once it has closed the pipe."""
        items = self._child.receive()
        for item in items or ():
            if isinstance(item, bytes):
                self._handle_record(item)
            else:
                self._handle_message(item)
        return items is not None

    def _handle_record(self, record: bytes) -> None:
        assert self._recorder
        self._recent.append(record)
        self._recorder.add(record)
        tick = memoryview(record).cast("q")
        if tick[PHASE] in TIMED_PHASES:
            self._outcome.ticks += 1
            self._outcome.missed_ticks += tick[MISSED] - self._missed
        self._missed = tick[MISSED]
        for listener in self.record_listeners:
            listener(record)

    def _handle_message(self, item: Message) -> None:
        if isinstance(item, Ready):
            self._ready = item
            self._recorder = Recorder(item.header, self._say, item.core)
            for early in self._early_events:
                self._recorder.add(early)
        elif isinstance(item, Done | Refused):
            self._end = item
            if isinstance(item, Refused) and self._recorder:
                self._recorder.add(event(Code.NOT_READY, item.cause))
        elif isinstance(item, Event):
            self.announce(item)
        elif isinstance(item, Ack):
            self._acks.append(item)
        elif self._recorder:
            self._recorder.add(item)

    def _watch_until_the_end(self) -> None:
        try:
            move_off_core(self.core)
            killed_for = self._watch()
            self._child.close()
            self._conclude(killed_for)
        finally:
            self._rescuer.close()
            self._ended.set()

    def _watch(self) -> Event | None:
        """Follow the loop until it ends. Returns why it was killed, if it was. This touches no disk or terminal."""
        heard_at = heartbeat_at = time.monotonic()
        frozen_s = FROZEN_TIMEOUTS * self.header.robot.timeout_ns / 1e9
        killed_for = None
        while True:
            time.sleep(POLL_S)
            # Read the time before checking the pipe. If this thread was delayed and the loop was not, the pipe then has
            # data, so a healthy loop is not killed.
            now = time.monotonic()
            if select.select([self._child], [], [], 0)[0]:
                if not self._receive():
                    return killed_for
                heard_at = time.monotonic()
            elif self._paused and not self._recent:
                heard_at = now  # The loop is silent because it is waiting for its first order.
            elif killed_for is None and now - heard_at > (frozen_s if self._driving() else LIMP_SILENCE_S):
                self.process.kill()  # Otherwise it could wake and resume, long after the watchdogs have tripped.
                killed_for = event(Code.LOOP_FROZE, silent_ms=(now - heard_at) * 1e3)
            # Linux can take 50 ms to clean up a dead process, and only then does its pipe close.
            if killed_for or (now > heard_at and self._driving() and self._child.is_dying()):
                self._rescuer.send_on_open_buses(self.latest)
            self._child.send_command()
            if now >= heartbeat_at and (self._recent or not self._paused):
                heartbeat_at = now + HEARTBEAT_S
                self._child.send(Order())

    def _driving(self) -> bool:
        return self._end is None and bool(self._recent) and self.latest["tick"]["drive"] != Drive.OFF

    def _conclude(self, killed_for: Event | None) -> None:
        assert self._recorder
        records = 0
        if isinstance(self._end, Done):
            self._outcome = self._end.outcome
            records = self._end.records
        elif self._end is None:
            self._take_over(killed_for or event(Code.LOOP_DIED, status=self.process.returncode))
        self._outcome.log, self._outcome.lost_records = self._recorder.close(records)

    def _take_over(self, cause: Event) -> None:
        """After the loop has died: damp the motors that this process can reach, and tell the operator what to do."""
        robot = self.header.robot
        damped = self._rescuer.run(self.latest)
        outcome = self._outcome
        outcome.fault = str(cause)
        outcome.seconds = round((outcome.ticks + outcome.missed_ticks) * robot.period_ns / 1e9, 9)
        self.announce(event(Code.FAULT, cause))
        damping = f"Damping was sent for {RESCUE_S:g} s. " if damped else ""
        self.announce(message(f"{damping}Only the devices' watchdogs can stop the robot now."))
        has_servos = any(joint.drive == "position" for joint in robot.joints.values())
        if has_servos and self._driving() and not self.header.settings.read_only:
            self.announce(event(Code.SERVOS_MAY_HOLD))

    def _failure(self) -> Exception:
        if isinstance(self._end, Refused):
            return InputError(str(self._end.cause)) if self._end.bad_input else error_for(self._end.cause)
        return RunError(f"The loop ended with status {self.process.returncode} before it was ready.")
