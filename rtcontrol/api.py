"""Steering a robot from a Python program. docs/reference/python-api.md has examples."""

import os
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from types import TracebackType
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from rtcontrol.errors import InputError, RunError
from rtcontrol.events import Ack
from rtcontrol.files import convert
from rtcontrol.policy.scan_grid import SCAN, shared_scan
from rtcontrol.runtime.controls import ATTEND_S, Controls
from rtcontrol.runtime.feeder import Feeder, Source
from rtcontrol.runtime.remote import attend_remote
from rtcontrol.runtime.scan_feeder import ScanFeeder, ScanSource
from rtcontrol.runtime.snapshot import Snapshot
from rtcontrol.runtime.supervisor import POLL_S, Supervisor
from rtcontrol.safety.phases import AT_REST, CLIP_MOVES, Phase
from rtcontrol.settings import Backend, Outcome, Settings
from rtcontrol.state import Mode, Request

PathOrName = str | os.PathLike[str]
ANSWER_S = 120.0  # The longest that a call waits. This is longer than any device set-up or change of mode.
KEPT_NOTES = 1000  # `Pilot.notes` keeps this many of the latest lines.


def start(
    robot: PathOrName,
    *,
    backend: Backend = "sim",
    policy: PathOrName | None = None,
    gait: str | None = None,
    also: PathOrName | Sequence[PathOrName] = (),
    log: PathOrName | None = None,
    inputs: Mapping[str, Source] | None = None,
    height_scan: ScanSource | None = None,
    **more: Any,
) -> "Pilot":
    """Start a robot's loop, with the robot off. Use the result in a `with` block.

    `inputs` has a function for each named input that has `api = true`, and `height_scan` is the function that
    measures a policy's height scan. `more` takes further fields of `Settings`.
    """
    if "command" in more:
        raise InputError(
            "start: a fixed `command` would keep the robot walking if this program hung. Call `steer` instead."
        )
    if not all(map(callable, (inputs or {}).values())):
        raise InputError("start: values in `inputs` would never change. Give a function that returns them.")
    if not (height_scan is None or callable(height_scan)):
        raise InputError("start: heights in `height_scan` would never change. Give a function that returns them.")
    supplied = [*(inputs or ()), *([SCAN] if height_scan else [])]
    if isinstance(also, str | os.PathLike):
        also = [also]
    options = dict(robot=robot, backend=backend, policy=policy, gait=gait, also=list(also), log=log, **more)
    fields = msgspec.to_builtins(dict(**options, operator=True, inputs=supplied), enc_hook=_to_builtin)
    return Pilot(convert(fields, Settings, "start"), inputs, height_scan)


def _to_builtin(value: Any) -> Any:
    """Convert a NumPy value to a number or a list, and a path to a string."""
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value)


class Pilot:
    """A robot whose loop runs in a process of its own. It is parked when the `with` block or this program ends.

    A call that changes the mode returns once the change is complete.
    It raises RunError if the loop refuses, faults or ends.
    """

    def __init__(
        self, settings: Settings, inputs: Mapping[str, Source] | None = None, height_scan: ScanSource | None = None
    ) -> None:
        self.notes: deque[str] = deque(maxlen=KEPT_NOTES)  # The lines that `rtcontrol run` would have printed.
        self.outcome: Outcome | None = None  # Set when the block is left.
        self._known_fault: str | None = None  # A fault that the program has seen. `__exit__` does not raise it.
        self._supervisor = supervisor = Supervisor(settings, self.notes.append)
        self.controllers = [controller.name for controller in supervisor.header.controllers]
        # The grid of the height scan that the run's policies observe, or None.
        self.scan = shared_scan(controller.contract.scan for controller in supervisor.header.controllers)
        try:
            if self.scan and SCAN in (inputs or ()):
                raise InputError("start: a height scan needs its time of measurement. Give it as height_scan=FUNCTION.")
            self._wait_until(lambda: supervisor.latest is not None)
            feeders = [Feeder(name, source, supervisor) for name, source in (inputs or {}).items()]
            for feeder in feeders:
                feeder.require_values()
            if height_scan and self.scan:
                ScanFeeder(height_scan, self.scan, supervisor).await_first_call()
            attend_remote(Controls(supervisor, self.notes.append))
        except BaseException:
            supervisor.ask(Request.QUIT)
            raise

    def __enter__(self) -> "Pilot":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            self._supervisor.__exit__(kind, error, traceback)
        finally:
            self.outcome = self._supervisor.wait()
        if error is None and self.outcome.fault not in (None, self._known_fault):
            raise RunError(f"Fault: {self.outcome.fault}")

    @property
    def state(self) -> Snapshot:
        """The robot's state at the latest tick."""
        state = self._supervisor.snapshot()
        self._known_fault = state.fault
        return state

    def confirm_pose(self) -> None:
        """Confirm that the robot is in its power-up pose. Motors with rotor encoders need this before `arm`."""
        self._require_no_fault()
        self._await_answer(self._supervisor.ask(Request.CONFIRM_POSE))

    def arm(self) -> None:
        """Turn the actuators on, and rise to the standing pose."""
        self._change_mode(Request.ARM, Mode.OFF, Mode.HOLDING)

    def run(self) -> None:
        """Hand the standing robot over to the controller."""
        self._change_mode(Request.RUN, Mode.HOLDING, Mode.RUNNING)

    def steer(self, *command: float | ArrayLike) -> None:
        """Set the command for the next 0.5 s: VX and VY in m/s, YAW in rad/s, and any further values.

        Give them one by one, or as one list or array. Values that are left out are zero.
        """
        self._require_no_fault()
        is_one_sequence = len(command) == 1 and (isinstance(command[0], list | tuple) or np.ndim(command[0]) > 0)
        values: Any = command[0] if is_one_sequence else command
        self._supervisor.steer(values)

    def switch(self, name: PathOrName) -> None:
        """Change to another of `controllers`. This returns as the blend begins. A clip is only chosen: see `play`."""
        self._await_answer(self._supervisor.switch(os.fspath(name)))

    def play(self, wait: bool = True) -> None:
        """Bring the robot to a halt, and play the clip that `switch` has just chosen.

        This returns when the clip has ended or has been left. Without `wait` it returns at once, and the program must
        then call `steer` at least every 0.5 s. Otherwise the loop assumes that the operator is gone, and leaves the
        clip at its next exit, which is a frame at which the walking controller can take over.
        """
        supervisor = self._supervisor
        self.steer()
        self._await_answer(supervisor.ask(Request.PLAY))
        while wait and supervisor.phase in (Phase.CLIP_SLOWING, *CLIP_MOVES):
            self.steer()
            time.sleep(ATTEND_S)
        self._require_no_fault()

    def tune(self, **values: float) -> None:
        """Change parameters of the controller, such as `stiffness=0.9`. This returns at once, and each value ramps."""
        self._require_no_fault()
        self._supervisor.tune(values)

    def untune(self) -> None:
        """Ramp every parameter back to the policy file's own value."""
        self._supervisor.untune()

    def stand(self) -> None:
        """Come to a halt. The robot then holds its standing pose or, if it might fall in that, goes on balancing."""
        self._change_mode(Request.HOLD, Mode.RUNNING, Mode.HOLDING)

    def confirm_support(self) -> None:
        """Confirm that the robot is supported. Any thread may call this.

        A halted or parking robot may then be lowered. If the robot is off and has a built-in controller, that
        controller is released, and the robot goes limp.
        """
        self._await_answer(self._supervisor.ask(Request.CONFIRM_SUPPORT), despite_fault=True)

    def lower(self) -> None:
        """Park: come to a halt, lower and go limp. A robot that needs support first waits for `confirm_support`."""
        self._require_no_fault()
        self._await_answer(self._supervisor.ask(Request.PARK))
        self._wait_until(lambda: self._supervisor.mode == Mode.OFF)

    def stop(self) -> None:
        """Make the safe stop, on the next tick. It latches as a fault. Any thread may call this."""
        supervisor = self._supervisor
        supervisor.ask(Request.STOP)
        while supervisor.alive and supervisor.mode != Mode.FAULT:
            time.sleep(POLL_S)
        self._known_fault = supervisor.fault

    def clear_fault(self) -> None:
        """Wait until the robot is at rest, and clear the fault. Servos that still hold go limp: support the robot."""
        supervisor = self._supervisor
        if supervisor.fault:
            self._known_fault = supervisor.fault
            self._wait_until(lambda: supervisor.phase in AT_REST and supervisor.phase != Phase.OFF, despite_fault=True)
            self._await_answer(supervisor.ask(Request.ACKNOWLEDGE), despite_fault=True)
            self._known_fault = None

    def _change_mode(self, request: Request, start_mode: Mode, end_mode: Mode) -> None:
        supervisor = self._supervisor
        self._require_no_fault()
        mode = supervisor.mode
        if mode == end_mode:
            return
        if mode != start_mode:
            raise RunError(
                f"The robot is {mode.name.lower()}, and must be {start_mode.name.lower()} for that. "
                "The order is arm, run, stand, lower."
            )
        self._await_answer(supervisor.ask(request))
        if request != Request.RUN:  # Do not wait for RUNNING: with no command, it may already have ended.
            self._wait_until(lambda: supervisor.mode == end_mode)

    def _await_answer(self, request_id: int, despite_fault: bool = False) -> None:
        """Wait until `state` shows the tick that handled a request. Raises RunError if the loop refused it."""
        supervisor = self._supervisor
        self._wait_until(lambda: supervisor.answer(request_id) is not None, despite_fault)
        ack: Ack | None = supervisor.answer(request_id)
        assert ack
        if ack.refusal:
            self._require_no_fault(despite_fault)
            raise RunError(str(ack.refusal))
        self._wait_until(lambda: supervisor.latest["tick"]["index"] >= ack.tick, despite_fault)

    def _wait_until(self, done: Callable[[], bool], despite_fault: bool = False) -> None:
        end = time.monotonic() + ANSWER_S
        while not done():
            self._require_no_fault(despite_fault)
            if time.monotonic() > end:
                raise RunError(f"The robot is still {self._supervisor.mode.name.lower()} after {ANSWER_S:g} s.")
            time.sleep(POLL_S)

    def _require_no_fault(self, despite_fault: bool = False) -> None:
        """Raise RunError if the run has ended or, unless `despite_fault` is set, if a fault is latched."""
        supervisor = self._supervisor
        if (fault := supervisor.fault) and not despite_fault:
            self._known_fault = fault
            raise RunError(f"Fault: {fault}")
        if not supervisor.alive:
            supervisor.wait()  # If the loop refused to start, this raises the reason.
            raise RunError("The run has ended. Start another.")
