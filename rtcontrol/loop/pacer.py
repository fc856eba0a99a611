"""The pacer: waits for each deadline, and then runs the tick."""

from collections.abc import Callable

from rtcontrol.loop.device import Clock
from rtcontrol.loop.tick import COMPUTE, DEADLINE, LATE, Loop
from rtcontrol.loop.timer import Timer, first_deadline, next_deadline
from rtcontrol.loop.warm_up import WarmUpLoop


class Pacer:
    """Deadlines lie on a fixed grid of the loop's period. A tick whose deadline has passed is skipped and counted."""

    def __init__(
        self, loop: Loop, clock: Clock, timer: Timer | None, advance: Callable[[int], None] | None = None
    ) -> None:
        """With no `timer`, nothing waits for real time. `advance` moves a simulator on to the time that it is given."""
        self._loop = loop
        self._clock = clock
        self._timer = timer
        self._advance = advance
        self._period_ns = loop.robot.period_ns
        self._pace_setter = next((device for device in loop.devices if device.sets_pace), None)
        self._warm_up = WarmUpLoop(loop) if timer else None
        self._woken_by_device = False
        self.deadline_ns = 0  # When the next tick is due.

    def start(self) -> None:
        """Set the deadline to the next one on the grid. Earlier ticks are not counted as missed."""
        self.deadline_ns = first_deadline(self._clock.now_ns(), self._period_ns, self._timer)

    def sleep(self) -> None:
        """Wait until shortly before the deadline. Enough time is left to pass on the operator's input."""
        if self._advance:
            self._advance(self.deadline_ns)
        if self._timer:
            warming = self._controller_steps_next()  # Warming the caches needs the timer, to wake ahead of the tick.
            device = None if warming else self._pace_setter
            self._woken_by_device = device is not None and device.sleep_until_readings(self.deadline_ns)
            if not self._woken_by_device:
                self._timer.sleep_towards(self.deadline_ns, warming)

    def tick(self) -> int:
        """After `sleep`: wait out the rest of the time and run the tick. Returns how many ticks were then missed."""
        loop = self._loop
        deadline_ns = self.deadline_ns
        loop.header[DEADLINE] = deadline_ns
        runs_cold = False
        woken_by_device = self._woken_by_device
        self._woken_by_device = False
        if self._timer and not woken_by_device:
            warm = self._warm_up.warm if self._warm_up and self._controller_steps_next() else None
            runs_cold = not self._timer.spin_until(deadline_ns, warm) and warm is not None
        # If a device woke the loop, the time since the deadline was spent waiting for its readings.
        loop.header[LATE] = 0 if woken_by_device else self._clock.now_ns() - deadline_ns
        loop.tick(deadline_ns)

        if runs_cold and self._timer:
            self._timer.note_cold_step(loop.header[COMPUTE])
        if self._pace_setter:
            deadline_ns += self._pace_setter.shift_ns(deadline_ns)
        self.deadline_ns, missed = next_deadline(deadline_ns, self._clock.now_ns(), self._period_ns)
        if missed:
            loop.skip(missed)
        return missed

    def run_free(self) -> None:
        """Stop following a device's clock. After an error, this lets the safe stop finish without that device."""
        self._pace_setter = None

    def _controller_steps_next(self) -> bool:
        modes = self._loop.modes
        return modes.controller_runs and modes.controller.step_is_due
