"""A session: one whole run within one process. It opens the devices, builds the loop, and ticks it to the end."""

import contextlib
import statistics
from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, cast

from rtcontrol.errors import InputError, require_extra
from rtcontrol.events import Code, Event, Notice, event, message
from rtcontrol.log.header import Header
from rtcontrol.loop.device import (
    COLLECT_SHARE,
    Clock,
    Device,
    SlowBusError,
    device_class,
    find_driver,
    rate_advice,
    require_devices,
)
from rtcontrol.loop.manual import declare_manual_signals
from rtcontrol.loop.pacer import Pacer
from rtcontrol.loop.read_only import ReadOnly
from rtcontrol.loop.tick import Loop, ignore
from rtcontrol.loop.timer import Timer
from rtcontrol.loop.tuner import declare_tuning
from rtcontrol.pipeline import build_pipeline, goals_for
from rtcontrol.policy.adaptation import objections_to_adaptation
from rtcontrol.policy.command_range import describe_cautious_range
from rtcontrol.policy.scan import declare_scan
from rtcontrol.policy.scan_grid import SCAN, shared_scan
from rtcontrol.robot.inputs import declare_program_inputs, require_device_inputs
from rtcontrol.robot.objections import calibration_notice, objections_to_arming, unused_gains_notice
from rtcontrol.runtime.loading import command_for_whole_run, header_of, load_choices
from rtcontrol.runtime.scripted import ScriptedOperator
from rtcontrol.safety.clip_briefing import briefing
from rtcontrol.safety.modes import SHORT_SUPPORT_S
from rtcontrol.safety.phases import TIMED_PHASES
from rtcontrol.settings import Outcome, Settings
from rtcontrol.signals import Role, Signals
from rtcontrol.state import Drive, Request

if TYPE_CHECKING:
    from rtcontrol.runtime.simulation import Simulation

TRIAL_TICKS = 15  # How many round trips to the devices are timed before a run.

ONLY_STANDS = (
    'No policy is given, so the robot only holds its standing pose. To walk, add --policy, or policy = "FILE.onnx" at '
    "the top of the robot file."
)


class Session:
    """One run of the control loop, with its devices. Use it in a `with` block, which closes the devices at its end."""

    def __init__(
        self,
        settings: Settings,
        record: Callable[[memoryview], object] = ignore,
        say: Callable[[str], None] | None = None,
        post: Callable[[Notice], None] = ignore,
    ) -> None:
        """`record` gets each tick's bytes, `post` gets every notice, and `say` gets each event in words."""
        self.settings = settings
        self._say = say
        self._post = post
        self.robot, self._choices = load_choices(settings)
        self.policy = self._choices[0].policy
        self.timer = None if settings.fast else Timer(self.robot.period_ns)
        self.simulation: Simulation | None = None
        self._devices: dict[str, Device] = {}
        self._without_watchdog: list[str] = []
        self._release_ns: int | None = None
        self.outcome = Outcome()

        with contextlib.ExitStack() as self._opened:
            pipeline = build_pipeline(self.robot, self._choices, self._connect)
            self.signals = pipeline.signals
            self.controller = pipeline.controllers[0]
            has_devices = settings.backend != "sim"
            self._players = [controller.player for controller in pipeline.controllers if controller.player]
            if self._players and self.simulation:
                self.simulation.measures.judge_against_clip(self._players[0].status)
            self._clip_notes, objections = briefing(self.robot, self._choices, settings.allow_wait_s)
            if has_devices:
                objections = [*objections_to_arming(self.robot, settings.backend == "hardware"), *objections]
                for choice in self._choices:
                    objections += objections_to_adaptation(self.robot, choice.name, choice.contract)
            self.loop = Loop(
                pipeline,
                self._devices,
                self.clock,
                record,
                self.post,
                simulated=not has_devices,
                hanging=settings.hanging,
                objections=() if settings.read_only else objections,
            )
            if simulation := self.simulation:  # An emulated robot cannot be posed by hand: use its simulated pose.
                self.loop.gate.known_pose = lambda: simulation.true_pose(self.robot)
            self.pacer = Pacer(self.loop, self.clock, self.timer, self._advance if self.simulation else None)
            command = command_for_whole_run(settings, self.robot, self.controller)
            self.operator = ScriptedOperator(settings, self.loop, self.header(), command, self.outcome)
            self._announce_assumptions()
            self._opened = self._opened.pop_all()

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._opened.close()

    def post(self, notice: Notice) -> None:
        """Pass a notice on to whoever listens to this session."""
        self._post(notice)
        if self._say and isinstance(notice, Event):
            self._say(str(notice))

    def header(self) -> Header:
        """Return the description of this run that its log begins with."""
        return header_of(self.settings, self.loop.pipeline, self.settings.hanging)

    def require_fast_enough_bus(self) -> None:
        """Time the round trip to the devices, and refuse a rate that they cannot keep up with. Nothing is driven."""
        robot = self.robot
        trips_ns = []
        for _ in range(TRIAL_TICKS):
            started_ns = self.clock.now_ns()
            self.loop.read_devices(started_ns + robot.timeout_ns)
            trips_ns.append(self.clock.now_ns() - started_ns)
        trip_ns = statistics.median(trips_ns)
        # A device that does not answer at all takes the whole timeout. Arming will fail and name that device.
        if COLLECT_SHARE * robot.period_ns < trip_ns < robot.timeout_ns:
            advice = rate_advice(robot, self._controller_rates_hz(), COLLECT_SHARE * 1e9 / trip_ns)
            raise SlowBusError(
                f"A round trip to the devices takes {trip_ns / 1e6:.2f} ms, too long for a period of "
                f"{robot.period_ns / 1e6:g} ms. Set a USB adapter's latency timer to 1 ms, or raise the baud rate. "
                f"Otherwise: {advice}"
            )

    def run(self, before_tick: Callable[[], None] = lambda: None) -> Outcome:
        """Tick until the run ends. `before_tick` may pass the operator's input on to the loop's mailbox."""
        modes = self.loop.modes
        pacer = self.pacer
        outcome = self.outcome
        if self.settings.backend != "sim":
            self.require_fast_enough_bus()
        if self.simulation:
            self.simulation.skip_to_now()
        pacer.start()
        try:
            while not (modes.finished and self._may_end()):
                pacer.sleep()
                if not self.operator.act(pacer.deadline_ns):
                    break
                before_tick()
                missed = pacer.tick()
                if modes.phase in TIMED_PHASES:
                    outcome.ticks += 1
                    outcome.missed_ticks += missed
        except Exception as error:  # Raised between two ticks, by the simulator or by the operator's input.
            self.loop.fail(error)
            self._finish_stop()
        self._warn_of_held_joints()
        outcome.fault = modes.fault or outcome.fault
        outcome.seconds = round((outcome.ticks + outcome.missed_ticks) * self.robot.period_ns / 1e9, 9)
        tracked = [player.playbacks[0] for player in self._players if player.clip.joints]
        if frames := sum(playback["frames_played"] for playback in tracked):
            outcome.clip_error_rad = float(sum(playback["error_sum_rad"] for playback in tracked) / frames)
        if self.simulation:
            outcome.measures = self.simulation.measures.summary()
            outcome.measures["fell"] |= bool(modes.cause and modes.cause.code == Code.FALL)
        return outcome

    def _connect(self, signals: Signals) -> None:
        """Open all that supplies measured signals: the simulator, the devices, and the program's inputs."""
        robot = self.robot
        settings = self.settings
        if settings.backend != "sim":
            require_devices(robot)
        if settings.backend != "hardware":
            require_extra("sim", "mujoco")
            from rtcontrol.runtime.simulation import Simulation

            with signals.declaring("the simulator", Role.MEASURED):
                self.simulation = Simulation(robot, self._choices[0].contract, settings, signals, self.timer, self.post)
        # Only a `--fast` run has no timer, and such a run always has a simulation.
        self.clock = cast(Clock, self.simulation or self.timer)
        if settings.backend != "sim":  # With --sim, the simulator works on the loop's own signals, with no devices.
            self._open_devices(signals)
            require_device_inputs(robot.inputs, robot.source, signals)
        scan = shared_scan(choice.contract.scan for choice in self._choices)
        if scan and SCAN in settings.inputs:
            declare_scan(signals, scan, "the program", settings.scan_timeout_s)
        elif scan and self.simulation:
            self.simulation.supply_scan(scan, max(self._controller_rates_hz()), signals, settings.scan_timeout_s)
        elif SCAN in settings.inputs and SCAN not in robot.inputs:
            raise InputError(
                "height_scan: no policy of this run observes a height scan. Drop it, or change the policy."
            )
        named_inputs = [name for name in settings.inputs if not (scan and name == SCAN)]
        declare_program_inputs(robot.inputs, robot.source, named_inputs, signals)
        if settings.may_tune:
            declare_tuning(signals)
        if settings.manual:
            declare_manual_signals(signals)
        if settings.read_only:
            devices = self._devices or {"simulator": Device()}
            self._devices = {name: cast(Device, ReadOnly(device, signals)) for name, device in devices.items()}

    def _open_devices(self, signals: Signals) -> None:
        robot = self.robot
        world = self.simulation.world if self.simulation else None
        goals = goals_for(robot, self._choices)
        paced = not self.settings.fast
        for name in robot.devices:
            driver, wiring = find_driver(
                name, robot, signals, self.clock, world, paced, goals, self._controller_rates_hz(), self.post
            )
            with signals.declaring(name, Role.MEASURED):
                self._devices[name] = driver(wiring)
            self._opened.callback(self._devices[name].close)
            self._without_watchdog += device_class(driver).without_watchdog(wiring)
        pace_setters = [name for name, device in self._devices.items() if device.sets_pace]
        if len(pace_setters) > 1:
            raise InputError(
                f"{robot.source}: {' and '.join(pace_setters)} each have a clock, and the loop can follow only one. "
                "Join them into one bus, or set distributed_clocks = false on each EtherCAT chain that the loop is "
                "not to follow."
            )

    def _controller_rates_hz(self) -> tuple[float, ...]:
        """Return the rates of the controllers that have one of their own, and do not simply follow the loop's."""
        contracts = [choice.contract for choice in self._choices]
        return tuple(each.rate_hz for each in contracts if each.observation or each.rate_hz != self.robot.rate_hz)

    def _announce_assumptions(self) -> None:
        """Tell the operator what this run assumes."""
        settings = self.settings
        if settings.backend != "sim":
            self.post(message(calibration_notice(self.robot)))
        if self.simulation and (notice := unused_gains_notice(self.robot, self.simulation.world.robot)):
            self.post(message(notice))
        if settings.policy is None and not any(each.policy or each.contract.gait for each in self._choices):
            self.post(message(ONLY_STANDS))
        if settings.command and any(settings.command) and not self.controller.takes_command:
            self.post(message("This controller takes no command: it cannot be steered."))
        for note in self._clip_notes:
            self.post(message(note))
        for controller in self.loop.controllers:
            if controller.contract.command.cautious and controller.takes_command:
                self.post(message(describe_cautious_range(controller.name, controller.contract)))

    def _advance(self, deadline_ns: int) -> None:
        assert self.simulation
        self.simulation.play_until(deadline_ns, self.loop.modes.phase, self.loop.modes.supported)

    def _servos(self, released_on_close: bool) -> list[str]:
        """Return the position servos that go limp (True) or keep holding (False) when their device is closed."""
        return [
            name
            for name, joint in self.robot.joints.items()
            if joint.drive == "position"
            and self._devices.get(joint.device or "", Device).lets_go_at_close == released_on_close
        ]

    def _may_end(self) -> bool:
        """Return whether the devices may be closed. If closing would drop the robot, first allow time to support it."""
        settings = self.settings
        if self.loop.modes.drive != Drive.STOP or not settings.attended or settings.read_only:
            return True
        if self._release_ns is None:
            if not self._servos(released_on_close=True):
                return True
            self._release_ns = self.pacer.deadline_ns + round(SHORT_SUPPORT_S * 1e9)
            self.post(event(Code.DRIVES_WILL_RELEASE, seconds=SHORT_SUPPORT_S))
        return self.pacer.deadline_ns >= self._release_ns

    def _finish_stop(self) -> None:
        """Tick until a safe stop is complete. A simulator that has failed cannot go on, so it gets just one tick."""
        self.loop.ask(Request.QUIT)
        self.pacer.run_free()
        self.pacer.tick()
        while not (self.simulation or self.loop.modes.finished):
            self.pacer.sleep()
            self.pacer.tick()

    def _warn_of_held_joints(self) -> None:
        """At the end of a run, name the actuators that may keep their last command now that the loop has gone."""
        keep_holding = {*self._without_watchdog, *self._servos(released_on_close=False)}
        if not keep_holding or self.settings.starts_running or self.settings.read_only:
            return
        if self.loop.modes.drive == Drive.STOP:
            self.post(event(Code.SERVOS_MAY_HOLD))
        elif unanswered := [name for name in self.loop.unanswered_joints() if name in keep_holding]:
            self.post(event(Code.NO_ANSWER_TO_RELEASE, joints=", ".join(unanswered)))
