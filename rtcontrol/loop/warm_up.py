"""The warm-up loop: a copy of the real loop that has no devices.

It runs the same code and the same network weights, so its ticks load them into the processor's caches. It has
signals of its own, so it cannot change anything that reaches the robot.
"""

import msgspec

from rtcontrol.loop.tick import Loop
from rtcontrol.loop.timer import SteppedClock
from rtcontrol.loop.working_set import WorkingSet
from rtcontrol.maths.rotations import from_rpy, inverse, rotate
from rtcontrol.pipeline import build_pipeline
from rtcontrol.robot.joint_specs import actuator_angles
from rtcontrol.signals import Role, Signals
from rtcontrol.state import GRAVITY_M_S2, Request

# These requests lead through every mode and the safe stop, and end with the controller running.
REHEARSAL = (
    Request.ARM,
    Request.RUN,
    Request.HOLD,
    Request.PARK,
    Request.ARM,
    Request.STOP,
    Request.ACKNOWLEDGE,
    Request.START,
)
TICKS_PER_REQUEST = 6
TICK_NS = 100_000_000_000  # The clock's step in the rehearsal. It is longer than any phase lasts.


class WarmUpLoop:
    """The constructor runs every mode and the safe stop once, so that none is slow when the robot first needs it."""

    def __init__(self, real: Loop) -> None:
        self._real = real
        self._clock = SteppedClock()
        # The timeout is made longer than the clock's step, so that skipping a whole phase does not count as a stall.
        robot = msgspec.structs.replace(real.robot, timeout_s=2 * TICK_NS / 1e9)
        pipeline = build_pipeline(robot, real.pipeline.choices, self._copy_measured, room=real.signals.values.shape[1])
        self.loop = Loop(pipeline, {}, self._clock, simulated=True)

        signals = pipeline.signals
        mounting = from_rpy(*robot.imu.mounting_rpy_rad)
        signals.reading["position"] = actuator_angles(robot, pipeline.controllers[0].goals["default"])
        signals.imu["attitude"] = mounting
        signals.imu["accelerometer"] = rotate(inverse(mounting), (0.0, 0.0, GRAVITY_M_S2))
        for request in REHEARSAL:
            self.loop.mailbox.ask(request)
            self._rehearse()
        for controller in pipeline.controllers[1:]:
            self.loop.mailbox.switch(controller.index)
            self._rehearse()
        self._real_working_set = WorkingSet([real, *real.devices])

    def warm(self, earlier_passes: int = 0) -> None:
        """Run one step of the controller that is in charge of the real loop, and read the real loop's working set.

        The first pass after a sleep only runs the step, since the timer expects it to take as long as a cold step.
        """
        modes = self.loop.modes
        if modes.controller.index != self._real.controller.index:
            modes.put_in_charge(self._real.controller.index)
        modes.controller.make_step_due()
        self.loop.tick(self._clock.time_ns)
        if earlier_passes:
            self._real_working_set.read()

    def _copy_measured(self, signals: Signals) -> None:
        for name, signal in self._real.signals.declared.items():
            if signal.role == Role.MEASURED and name not in signals.declared:
                signals.declare(signal, self._real.signals.blocks[name].dtype)

    def _rehearse(self) -> None:
        signals = self.loop.signals
        self.loop.mailbox.steer([])
        for _ in range(TICKS_PER_REQUEST):
            self._clock.time_ns += TICK_NS
            signals.reading["stamp_ns"] = self._clock.time_ns
            signals.imu["stamp_ns"] = self._clock.time_ns
            for signal in signals.declared.values():
                if signal.stamp:
                    signals.blocks[signal.stamp][:] = self._clock.time_ns
            self.loop.tick(self._clock.time_ns)
