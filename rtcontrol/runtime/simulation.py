"""A run's simulated robot: the clock that steps the simulator, the virtual strap that holds it up, and pushes."""

import time
from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from rtcontrol.errors import InputError, RunError
from rtcontrol.events import Code, Event, event
from rtcontrol.loop.timer import Timer, first_deadline
from rtcontrol.policy.contract import Contract
from rtcontrol.policy.scan_grid import Scan
from rtcontrol.robot.joint_specs import actuator_angles, joint_angles
from rtcontrol.robot.schema import Robot
from rtcontrol.safety.phases import BEHAVIOURS, TIMED_PHASES, Phase
from rtcontrol.settings import Settings
from rtcontrol.signals import Signals
from rtcontrol.sim.conditions import impose_body_conditions, with_actuator_conditions
from rtcontrol.sim.measures import Measures
from rtcontrol.sim.randomize import Randomizer, fitted_randomization
from rtcontrol.sim.rays import SimulatedScan
from rtcontrol.sim.truth import as_built
from rtcontrol.sim.world import World
from rtcontrol.state import Floats, Mode

FALL_CHECK_NS = 50_000_000  # How often to check whether the robot has fallen.


class Simulation:
    """A world of one robot, which also serves as the loop's `Clock`. With no timer, only waiting advances time."""

    def __init__(
        self,
        robot: Robot,
        contract: Contract,
        settings: Settings,
        signals: Signals,
        timer: Timer | None,
        post: Callable[[Event], None] = lambda event: None,
    ) -> None:
        # Under emulation, the world has signals of its own, which only the emulated devices see.
        room = sum(input_spec.size + 1 for input_spec in robot.inputs.values())
        world_signals = signals if settings.backend == "sim" else Signals(len(robot.joints), room=room)
        robot = as_built(robot, settings.truth) if settings.truth else robot
        from_program = [name for name in settings.inputs if name in robot.inputs and robot.inputs[name].api]
        simulated_inputs = {name: input_spec for name, input_spec in robot.inputs.items() if name not in from_program}
        robot = replace(robot, inputs=simulated_inputs)
        robot = with_actuator_conditions(robot, settings.conditions)
        self.world = World(
            robot,
            contract,
            world_signals,
            settings.seed,
            slope_deg=settings.slope_deg,
            stairs_m=settings.stairs_m,
            scans=False,
            rope=settings.hang,
        )
        impose_body_conditions(self.world, settings.conditions)
        if settings.randomize:
            conditions = fitted_randomization(self.world) if settings.randomize is True else settings.randomize
            Randomizer(self.world, conditions)
        self.measures = Measures(self.world)
        if settings.pushes and not self.world.base_velocity.size:
            raise InputError(f"--push: the base of {robot.name} has no free joint, so it cannot be pushed.")
        self._pushes = sorted(settings.pushes)
        self._qpos = signals.add("true_qpos", self.world.model.nq)
        self._scan: SimulatedScan | None = None
        self._timer = timer
        self._post = post
        self._time_ns = 0
        self._running_ns = 0
        self._fall_check_ns: float = 0
        self._phase = Phase.OFF
        self._on_strap = True
        self._hanging = settings.hanging
        if self._hanging:
            self.world.lift()
        self.world.hold(True)
        self.skip_to_now()

    def supply_scan(self, scan: Scan, rate_hz: float, signals: Signals, timeout_s: float) -> None:
        """Cast a height scan's rays at the terrain, and write the heights into the loop's `signals`."""
        self._scan = SimulatedScan(self.world, scan, rate_hz, signals, timeout_s)

    def now_ns(self) -> int:
        """Return the real time in a paced run, and the simulated time in a fast one."""
        return time.monotonic_ns() if self._timer else self._time_ns

    def wait_until(self, deadline_ns: int) -> None:
        """Move the world on to this time and, in a paced run, wait for it."""
        self._advance(deadline_ns)
        if self._timer:
            self._timer.wait_until(deadline_ns)

    def true_pose(self, robot: Robot) -> Floats:
        """Return what the actuators should read in the simulated pose, by the signs and zeros of `robot`."""
        built = self.world.robot  # With `--truth`, this has other signs and zeros, and its joints in another order.
        angles_rad = dict(
            zip(built.joints, joint_angles(built, self.world.signals.reading["position"][0]), strict=True)
        )
        return actuator_angles(robot, np.array([angles_rad[name] for name in robot.joints]))

    def skip_to_now(self) -> None:
        """Skip the real time that setting up has taken, without simulating it."""
        if self._timer:
            self.world.time_ns = first_deadline(self.now_ns(), self.world.robot.period_ns, self._timer)
        self.world.read()

    def play_until(self, deadline_ns: int, phase: Phase, supported: bool = False) -> None:
        """Move the world on to the next tick, with the loop in this phase.

        A strap holds the robot until its controller first runs. After that it is held again only when it is off, or
        when the operator has said that it is `supported`. Nothing else catches it, so a fall is never hidden.
        """
        if phase != self._phase or supported != self._on_strap:
            starting = self._on_strap and not BEHAVIOURS[phase].controller_runs
            on_strap = self._hanging or supported or starting or phase in (Phase.OFF, Phase.RISING)
            if on_strap != self._on_strap:
                self._on_strap = on_strap
                self.world.hold(on_strap)
            if phase in TIMED_PHASES and self._phase not in TIMED_PHASES:
                self.measures.start()
            self._phase = phase
        if self._scan is None:
            self._advance(deadline_ns)
            return
        # Emulated devices move the world on within a tick too. A scan from then would be logged in place of the one
        # that the controller saw. So scans arrive only between ticks, as they do on hardware.
        self._scan.is_paused = False
        self._advance(deadline_ns)
        self._scan.is_paused = True

    def push(self, x_m_s: float, y_m_s: float) -> None:
        """Add this velocity to the base, in the world's axes."""
        self.world.pushes.apply(0, (x_m_s, y_m_s))
        self._post(event(Code.PUSH, x_m_s=x_m_s, y_m_s=y_m_s))

    def _advance(self, until_ns: int) -> None:
        world = self.world
        period_ns = world.robot.period_ns
        counted = self._phase in TIMED_PHASES
        while world.time_ns + period_ns <= until_ns:
            while counted and self._pushes and self._running_ns >= round(self._pushes[0][0] * 1e9):
                self.push(*self._pushes.pop(0)[1:])
            world.step()
            if any(world.batch.warning.tobytes()) and world.diverged()[0]:  # Do the cheap test first.
                raise RunError("the simulation diverged. Give the model's joints armature, or shorten its timestep.")
            if counted:
                self._running_ns += period_ns
                self.measures.sample()
            elif not self._on_strap:
                self.measures.watch_for_fall(lowered=BEHAVIOURS[self._phase].mode in (Mode.LOWERING, Mode.FAULT))
        if world.time_ns >= self._fall_check_ns:
            self._fall_check_ns = world.time_ns + FALL_CHECK_NS
            if reason := self.measures.fall():
                self._post(event(Code.FELL, reason=reason))
                self._fall_check_ns = float("inf")
        self._qpos[:] = world.qpos
        self._time_ns = max(self._time_ns, until_ns)
