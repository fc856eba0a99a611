"""One tick of the loop: read, estimate, check, change mode, control, limit, send, record."""

from collections.abc import Callable, Mapping, Sequence
from itertools import compress

from rtcontrol.controller import Controller
from rtcontrol.events import Code, Event, Notice, event
from rtcontrol.loop.arming import ArmingGate
from rtcontrol.loop.device import COLLECT_SHARE, Clock, Device, cause_of
from rtcontrol.loop.mailbox import Mailbox, Pending
from rtcontrol.loop.manual import TARGET, ManualTargets
from rtcontrol.loop.samples import Samples
from rtcontrol.loop.stamps import stamp_unstamped
from rtcontrol.loop.tuner import Tuner
from rtcontrol.pipeline import Pipeline
from rtcontrol.policy.tuning import ASKED
from rtcontrol.safety.alarms import FREEZE_POSTPONED, Alarm
from rtcontrol.safety.limits import FRESH_PERIODS
from rtcontrol.safety.modes import Modes
from rtcontrol.safety.monitor import Monitor
from rtcontrol.safety.phases import Phase
from rtcontrol.state import TICK, Drive, Floats, Request

# Indexes into `Loop.header`. Writing a field that way is ten times as fast as writing it by name.
FIELDS = TICK.names or ()
DEADLINE = FIELDS.index("deadline_ns")
LATE = FIELDS.index("late_ns")
COMPUTE = FIELDS.index("compute_ns")
MISSED = FIELDS.index("missed")
REQUEST = FIELDS.index("request")

# Looking up a member of an enum costs as much as a kernel's whole work, so the tick uses these constants.
ON = Drive.ON
NO_REQUEST = Request.NONE


def ignore(item: object) -> None:
    """Drop a record or a notice that nobody wants."""


class Loop:
    """A pipeline with its devices, its monitor and its state machine. A `Pacer` calls `tick` at each deadline."""

    def __init__(
        self,
        pipeline: Pipeline,
        devices: Mapping[str, Device],
        clock: Clock,
        record: Callable[[memoryview], object] = ignore,
        post: Callable[[Notice], None] = ignore,
        *,
        simulated: bool = False,
        hanging: bool = False,
        objections: Sequence[str] = (),
    ) -> None:
        """`record` is called with each tick's bytes, which the next tick overwrites.

        `post` is called with each event, acknowledgement and sample. Neither function may block.

        Only a `simulated` robot may skip arming, and a `hanging` one is parked without asking for support.
        `objections` are mistakes in the set-up, any of which keeps the robot from being armed.
        """
        self.pipeline = pipeline
        self.robot = robot = pipeline.robot
        self.signals = signals = pipeline.signals
        self.controllers = pipeline.controllers
        self.guard = pipeline.guard
        self.devices = tuple(devices.values())
        self._write_stamps = stamp_unstamped(signals, devices)
        self.monitor = Monitor(robot, signals, {name: device.explain for name, device in devices.items()})
        self._manual = ManualTargets(signals) if TARGET in signals.declared else None
        self.modes = Modes(
            robot, self.controllers, self.guard, self.monitor, post, hanging, manual=self._manual is not None
        )
        self._tuner = Tuner(pipeline, self.modes) if ASKED in signals.declared else None
        self.mailbox = Mailbox(signals, self.modes, post)
        self.ask = self.mailbox.ask
        self.switch = self.mailbox.switch
        self.steer = self.mailbox.steer
        self.supply = self.mailbox.supply
        self.gate = ArmingGate(robot, self.devices, self.modes, self.mailbox, self._read_afresh, simulated, objections)
        self.samples = Samples(pipeline, self.monitor, post)
        self.refusal: Event | None = None  # Why the last request was refused, if it was.

        self.estimate = pipeline.estimator.step
        self._now_ns = clock.now_ns
        self._record = record
        self._post = post
        self._bytes = signals.record()
        self.header = self._bytes[: TICK.itemsize].cast("q")  # The record's `tick` block, as a list of integers.
        self._collect_ns = round(robot.period_ns * COLLECT_SHARE)
        self._period_ns = robot.period_ns
        self._timeout_ns = robot.timeout_ns
        self._request = NO_REQUEST  # The request that is currently written in the record.
        self._released_ns: int | None = None  # When actuators that had been on were told to go limp.
        self._holding = False  # Whether the actuators have been on since they were last told to go limp.

    @property
    def controller(self) -> Controller:
        """The controller that is in charge."""
        return self.modes.controller

    def tick(self, deadline_ns: int = 0) -> None:
        """Run the tick that was due at `deadline_ns`. With the default, devices are not waited for.

        Whatever goes wrong within the tick ends in the safe stop.
        """
        modes = self.modes
        header = self.header
        read_clock = self._now_ns

        # 1. Take one of the operator's requests. Before arming, this sets the devices up.
        pending = None
        request = self._request
        if request or self.mailbox.pending:
            pending = self._take_request()
            request = header[REQUEST] = self._request = pending.request if pending else NO_REQUEST
            deadline_ns = max(deadline_ns, read_clock())  # Setting the devices up may have outlasted the deadline.

        # 2. Read the devices, into `signals.reading` and `signals.imu`.
        self.read_devices(deadline_ns + self._collect_ns)
        now_ns = read_clock()
        try:
            # 3. Estimate the state, into `signals.joint` and `signals.body`.
            self.estimate()

            # 4. Check the measurements for alarms.
            alarms = self.monitor.check_robot(now_ns)
            if self.monitor.check_inputs:
                alarms = self.monitor.check_inputs(modes.controller_runs)

            # 5. Change the mode, if anything calls for that.
            if alarms or request or now_ns >= modes.due_ns:
                refusal = modes.update(request, alarms)
                if pending:
                    self._answer(pending, refusal)

            # 6. Run the controller, at its own rate. It writes `signals.joint["target"]`.
            if self._tuner and modes.drive is ON:
                self._tuner.step()
            if modes.controller_runs:
                modes.controller.tick()
            elif self._manual and modes.phase == Phase.MANUAL:
                self._manual.step()

            # 7. Limit the targets, into `signals.joint_command` and `signals.output`.
            if modes.drive is ON and (bad_joint := self.guard.follow()):
                modes.stop(event(Code.BAD_TARGET, part=list(self.robot.joints)[bad_joint - 1]))
        except Exception as error:
            modes.stop(cause_of(error))
        devices = self.devices
        if modes.drive is not ON:
            self._halt()
        elif read_clock() - now_ns > self._period_ns and self.monitor.has_expired(read_clock(), modes.controller_runs):
            # The loop stalled within this tick, and its readings have gone stale. Send nothing, so that the actuators'
            # watchdogs keep running. The next tick reads afresh, and decides whether to stop.
            self.withhold_command()
            devices = ()

        # 8. Send the commands, and only then record the tick.
        for device in devices:
            try:
                device.send(modes.drive)
            except Exception as error:
                self.fail_sending(error)
        header[COMPUTE] = read_clock() - now_ns
        if self.samples.on_change:
            self.samples.post_changes()
        self._record(self._bytes)

    def read_devices(self, deadline_ns: int) -> None:
        """Ask every device for its readings, and only then wait for each, until the deadline."""
        if self._write_stamps:
            self._write_stamps.mark()
        for device in self.devices:
            try:
                device.request()
            except Exception as error:
                self.fail(error)
        for device in self.devices:
            try:
                device.collect(deadline_ns)
            except Exception as error:
                self.fail(error)
        if self._write_stamps:
            self._write_stamps.stamp_written(self._now_ns())

    def queue_targets(self, rows: Floats) -> None:
        """Under manual control: queue joint targets, of shape (ticks, joints). Each tick takes one row."""
        if self._manual and self.modes.phase == Phase.MANUAL:
            self._manual.queue.extend(rows)

    def skip(self, ticks: int) -> None:
        """Count ticks that were missed, and let the controller catch up with real time if it can."""
        self.header[MISSED] += ticks
        # After a longer stall the robot stops, so the controller has no need to catch up.
        if self.modes.controller_runs and ticks * self._period_ns <= self._timeout_ns:
            lost_ticks = self.modes.controller.skip(ticks)
            self.modes.allow_for_lost_time(lost_ticks * self._period_ns)

    def fail(self, error: Exception) -> None:
        """Make the safe stop, for an exception that came before this tick's readings were in."""
        self.signals.tick["read_failures"] += 1
        self.modes.stop(cause_of(error))

    def fail_sending(self, error: Exception) -> None:
        """Make the safe stop, for an exception from a device's `send`. The devices after it get the stop at once."""
        self.signals.tick["send_failures"] += 1
        self.modes.stop(cause_of(error))
        self._halt()

    def withhold_command(self) -> None:
        """Take back a command that is not sent, so that the stop holds each servo at the target that it really has.

        A replay recognizes such a tick by the alarm LATE while the drive state is still ON.
        """
        self.signals.tick["troubles"] |= Alarm.LATE.bit
        self.guard.restore_positions()

    def unanswered_joints(self) -> list[str]:
        """Return the joints that have not answered since they were told to go limp."""
        if self._released_ns is None or self.modes.drive in (Drive.ON, Drive.STOP):
            return []
        return list(compress(self.robot.joints, self.signals.reading["stamp_ns"][0] <= self._released_ns))

    def has_stalled(self) -> bool:
        """Return whether this tick has lasted so long that its readings no longer tell where the joints are."""
        return self._now_ns() - int(self.signals.tick["now_ns"][0]) >= FRESH_PERIODS * self._period_ns

    def _halt(self) -> None:
        drive = self.modes.drive
        # A servo that was frozen near a reading from before a stall would be sent back to where it was then.
        postpone_freeze = self.guard.freeze_is_due and self.has_stalled()
        if postpone_freeze:
            self.signals.tick["troubles"] |= FREEZE_POSTPONED
        self.guard.halt(drive, postpone_freeze)
        if self._manual:
            self._manual.queue.clear()  # Targets from before a stop must not act after the next arming.
        if self._holding and drive != Drive.STOP:
            self._released_ns = int(self.signals.tick["now_ns"][0])
            self._holding = False

    def _take_request(self) -> Pending | None:
        """Return the next request, unless there is none or the arming gate refuses it."""
        if not self.mailbox.pending:
            return None
        if self.modes.drive == Drive.OFF:
            self.samples.post_checkpoint()
        pending = self.mailbox.pending.popleft()
        if pending.request == Request.CONFIRM_SUPPORT and self.modes.phase == Phase.OFF and not self.modes.quitting:
            refusal = self.gate.take_over_supported_robot()  # This changes no phase, so the state machine is not told.
            self._post(refusal or event(Code.TAKEN_OVER))
            self._answer(pending, refusal)
            return None
        if refusal := self.gate.admit(pending.request):
            self._post(refusal)
            self._answer(pending, refusal)
            return None
        if pending.request == Request.CONFIRM_POSE:
            self._post(event(Code.POSE_CONFIRMED))
        return pending

    def _answer(self, pending: Pending, refusal: Event | None) -> None:
        self.refusal = refusal
        self._holding |= self.modes.drive is ON
        if pending.request == Request.ACKNOWLEDGE and not refusal and self.modes.phase == Phase.LIMP:
            # This tick makes the servos go limp. The next tick sets the devices up, and clears the fault.
            self.mailbox.pending.appendleft(pending)
        else:
            self.mailbox.answer(pending, refusal)

    def _read_afresh(self) -> None:
        self.read_devices(self._now_ns() + self._collect_ns)
