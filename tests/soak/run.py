"""One seeded run: a real session with its log, a busy operator, and mishaps. Times are the devices' seconds."""

import heapq
import itertools
import random
from unittest import mock

import numpy as np
from soak.mishaps import Killed, Mishaps

from rtcontrol.events import Event
from rtcontrol.log.writer import Recorder
from rtcontrol.loop.tuner import declare_tuning
from rtcontrol.policy.tuning import PARAMETERS, Tuning
from rtcontrol.runtime.session import Session
from rtcontrol.safety.phases import AWAITING_SUPPORT, Phase
from rtcontrol.settings import Settings
from rtcontrol.state import Mode, Request
from rtcontrol_drivers.faults import FaultInjector

RUNNING_BY_S = 2.4
LONGEST_S = 60  # A run that has not ended by then never will.
# The judge counts the last manual command before a park as part of lowering, so sweeps keep to lowering's speed.
SWEEP_RAD_S = 1.4
CHOOSE_CLIP = "CHOOSE_CLIP"  # A request to switch to the last controller.
# From a walk, and from a halt. Each request comes with its delay in seconds.
WAYS_TO_PARK = [[(0.3, Request.PARK)], [(0.3, Request.HOLD), (1.52, Request.PARK)]]
NEXT_REQUEST = {Mode.OFF: Request.ARM, Mode.HOLDING: Request.RUN, Mode.FAULT: Request.ACKNOWLEDGE}


class SoakRun(Session):
    def __init__(self, seed, log, **settings):
        self.random = random.Random(seed)
        self.killed = False
        self.ended_s = 0.0
        self.notes = []  # What the run said.
        self.history = []  # All that happened, for a person to read.
        self.events = []
        self.requests = []  # The operator's next requests.
        self.armings = []  # When the operator asked to arm, and when that tick had ended.
        self.reported = []  # Each tick's time, mode and drive.
        self.frames = []  # Each step of the world: its time, the actuators' commands, their state, the base's attitude.
        self.phases = set()  # Those that the run has been in.
        self._recorder = None
        self._agenda = []
        self._order = itertools.count()
        self._seen = None
        self._next_request_s = 0.0
        self._steer_s = 0.0
        self._sweep_end_s = 0.0
        self._calm_s = 0.0
        injectors = {}
        make = FaultInjector.of
        with mock.patch.object(
            FaultInjector, "of", lambda wiring, faults: injectors.setdefault(wiring.name, make(wiring, faults))
        ):
            settings = Settings(backend="emulate", fast=True, seed=seed, log=str(log), **settings)
            super().__init__(settings, self._keep_record, post=self._keep_notice)
        self.operator = self
        self.world = self.simulation.world
        self.timeout_s = self.robot.timeout_ns / 1e9
        self.mishaps = Mishaps(self, injectors)
        self.world.after_read.append(self._watch)

    @property
    def now_s(self):
        return self.clock.now_ns() / 1e9

    def play(self):
        """Run, and then watch the actuators for a while after the program has gone."""
        draw = self.random
        # Mishaps begin only after a calm time. Without that, few runs would get as far as running, a clip or lowering.
        self._calm_s = self.now_s + draw.choice([0, RUNNING_BY_S, RUNNING_BY_S])
        if self.loop.controllers[-1].player:
            self._calm_s = self.now_s + RUNNING_BY_S + draw.uniform(1, 2.5)
        if self.settings.manual:
            self._calm_s += draw.uniform(0, 1.5)
        if self._parks_by_easing():
            for delay_s, request in draw.choice(WAYS_TO_PARK):
                self._calm_s = max(self._calm_s, self.now_s + RUNNING_BY_S) + delay_s
                self.at(self._calm_s, lambda request=request: self.requests.append(request))
            self._calm_s += draw.choice([0.1, 1.5, 1.5, 2.5, 9.0])
        elif draw.random() < 0.35:
            request = draw.choice([Request.PARK, Request.PARK, Request.HOLD])
            self.at(self._calm_s + 0.3, lambda: self.requests.append(request))
            self._calm_s += draw.uniform(0.3, 2.3)
        end_s = self._calm_s + draw.uniform(0.5, 2.0)
        for _ in range(draw.randint(1, 4)):
            self.at(draw.uniform(self._calm_s, end_s), self.mishaps.strike)
        self.at(end_s, self._end)
        self._recorder = Recorder(self.header(), self.notes.append)
        with self:
            try:
                self.run()
            except Killed:
                self.killed = True
                self.mishaps.pass_time(4 * self.timeout_s)  # A dead process does not close its devices.
            finally:
                self._recorder.close()
                self._recorder = None  # The simulated world goes on after the program, but the log does not.
            self.ended_s = self.now_s
        self.mishaps.pass_time(0 if self.killed else 3 * self.timeout_s)
        return self

    def _parks_by_easing(self):
        contract = self.controller.contract
        return bool(self.controller.easing and (contract.scan or contract.action.offset))

    def _connect(self, signals):
        super()._connect(signals)
        declare_tuning(signals)  # A fast run has no tuning otherwise.

    def at(self, time_s, action):
        heapq.heappush(self._agenda, (time_s, next(self._order), action))

    def tell(self, text):
        self.history.append(f"{self.now_s:8.3f} s  {text}")

    def _keep_record(self, record):
        self._recorder.add(bytes(record))
        self.reported.append((self.now_s, self.loop.modes.mode, self.loop.modes.drive))

    def _keep_notice(self, notice):
        if isinstance(notice, Event):
            self._keep_event(notice)
        elif self._recorder:
            self._recorder.add(notice)

    def _keep_event(self, happened):
        self.tell(f"it says: {happened}")
        if self._recorder:
            self.events.append(happened)
            self.notes.append(str(happened))
            self._recorder.add(happened)

    def _watch(self):
        world = self.world
        now_s = self.world.time_ns / 1e9
        tables = (world.signals.output, world.signals.reading, world.base_attitude)
        self.phases.add(self.loop.modes.phase)
        self.frames.append((now_s, *(table.tobytes() for table in tables)))
        while self._agenda and self._agenda[0][0] <= now_s:  # So mishaps also begin while devices are being set up.
            heapq.heappop(self._agenda)[2]()

    def act(self, now_ns):
        """The operator, who steers and tunes at random, and always goes on to clear a fault, arm and run."""
        draw = self.random
        loop = self.loop
        now_s = self.now_s
        assert now_s < LONGEST_S, "the run does not end"
        if self.armings and self.armings[-1][1] is None:
            self.armings[-1][1] = now_s
        if loop.modes.mode != self._seen:
            self._seen = loop.modes.mode
            if self._seen == Mode.RUNNING and loop.controllers[-1].player:
                self.requests += [CHOOSE_CLIP, Request.PLAY]
            self._next_request_s = now_s + draw.uniform(0, 0.8 if self._seen == Mode.FAULT else 0.15)
        if now_s >= self._next_request_s and self._seen in NEXT_REQUEST:
            self._next_request_s = now_s + 0.4
            if self._seen == Mode.OFF and any(device.needs_known_pose for device in loop.devices):
                self.requests.append(Request.CONFIRM_POSE)
            self.requests.append(NEXT_REQUEST[self._seen])
        if loop.modes.phase in AWAITING_SUPPORT and draw.random() < 0.02 and not self.requests:
            self.requests.append(Request.CONFIRM_SUPPORT)
        if now_s >= self._steer_s:
            self._steer_s = now_s + draw.uniform(0.1, 0.6)
            loop.steer([draw.uniform(-1, 1) * self.robot.forward_m_s for _ in range(3)], now_ns)
            if draw.random() < 0.2:
                loop.mailbox.tune(Tuning(*(draw.choice([each.low, each.high]) for each in PARAMETERS.values())))
        if loop.modes.phase == Phase.MANUAL and now_s >= self._sweep_end_s:
            self._sweep()
        if loop.modes.phase == Phase.CLIP_SLOWING and now_s < self._calm_s:
            loop.steer([], now_ns)  # A pause in the commands would call the clip off.
        if self.requests and not loop.mailbox.pending:
            self._ask(self.requests.pop(0))
        return True

    def _sweep(self):
        """Under manual control, move the targets to a pose that may lie past the limits."""
        start = self.signals.joint["target"][0]
        end = np.array([self.random.uniform(-2, 2) for _ in start])
        seconds = abs(end - start).max() / SWEEP_RAD_S
        self.loop.queue_targets(np.linspace(start, end, 2 + int(seconds * self.robot.rate_hz)))
        self._sweep_end_s = self.now_s + seconds + 0.3

    def _ask(self, request):
        draw = self.random
        loop = self.loop
        self.tell(f"the operator asks: {getattr(request, 'name', request)}")
        if request == CHOOSE_CLIP:
            loop.switch(len(loop.controllers) - 1)
        elif request == Request.SWITCH:
            loop.switch(draw.randrange(len(loop.controllers)))
        else:
            loop.ask(request)
        if request in (Request.ARM, Request.CONFIRM_POSE) and loop.modes.mode == Mode.OFF and not loop.modes.quitting:
            self.armings.append([self.now_s, None])
        if request == Request.STOP:
            self.mishaps.must_stop()
        if self.now_s >= self._calm_s and draw.random() < 0.4:  # A change of mode is where a gap is likeliest.
            self.at(self.now_s + draw.choice([0.02, 0.2]) * draw.random(), self.mishaps.strike)

    def _end(self):
        ending = self.random.choice(["park", "stop", "stop", "kill", "kill"])
        if ending == "kill":
            self.mishaps.strike("kill")
        else:
            self.requests += [Request.STOP] * (ending == "stop") + [Request.QUIT]
            self.at(self.now_s + self.random.uniform(0, 6), self.mishaps.strike)
