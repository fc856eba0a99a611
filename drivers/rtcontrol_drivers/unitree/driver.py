"""The driver `unitree`: all the motors, the IMU, the battery and the remote of one Unitree robot.

The robot streams its state, and follows the last command that it got from anyone. So the driver sends nothing until
the robot has been taken over and armed, and it times the loop so that each tick begins just before a state arrives.
"""

import contextlib
import dataclasses
import socket

from rtcontrol.errors import InputError, RunError
from rtcontrol.loop.device import Device, Wiring
from rtcontrol.loop.rescue import Rescue
from rtcontrol.signals import Signals
from rtcontrol.state import Drive
from rtcontrol_drivers.counters import CORRUPT, LOST, UNSENT, error_counters
from rtcontrol_drivers.dds import Participant
from rtcontrol_drivers.dds.library import load_library
from rtcontrol_drivers.faults import require_effective
from rtcontrol_drivers.found import LISTENS
from rtcontrol_drivers.locks import lock_bus
from rtcontrol_drivers.unitree import protocol, scan, status
from rtcontrol_drivers.unitree.emulator.cable import emulated_network
from rtcontrol_drivers.unitree.exchange import Exchange
from rtcontrol_drivers.unitree.framing import unpack
from rtcontrol_drivers.unitree.settings import MODELS, MS_NS, read_settings, require_interface
from rtcontrol_drivers.unitree.side_topics import SideTopics
from rtcontrol_drivers.unitree.survey import StateListener, Survey, require_match
from rtcontrol_drivers.unitree.take_over import OtherControllers
from rtcontrol_drivers.unitree.topics import COMMANDS, Network

LEAD_NS = 300_000  # A tick begins this long before its state is due, which leaves room for the state's jitter.
SHIFT_GAIN = 0.25  # The share of a tick's timing error that is corrected at once.
# The largest shift of one tick, as a share of the period. The larger limit applies if the loop ticks once for each
# state, because the states then set the loop's rate. Otherwise the smaller limit keeps the rate close to `rate_hz`.
MAX_SHIFT_SHARE = 0.02
MAX_SHIFT_SHARE_IN_STEP = 0.15
JUST_READ_SHARE = 0.1  # Within this share of a period after a state, `collect` does not wait for the next one.
LATE_PERIODS = 2  # A state gets the time at which it is read, unless it is older than this many periods by then.
# During a safe stop, the driver resumes its damping commands once another controller has been silent for this long.
RESUME_NS = 100_000_000
CATCH_UP_STATES = 3  # How many states are read after a blocking step, to refresh the readings.
PITCH_ROLL_NS = 1_000_000_000  # How long a robot may take to switch from ankle motor angles to pitch and roll.

# A module constant is faster to look up than an enum member.
ON = Drive.ON
OFF = Drive.OFF


class UnitreeRobot(Device):
    """One Unitree robot. See `Device` for when the loop calls each method."""

    sets_pace = True
    gives_attitude = True
    explain = staticmethod(status.explain)
    scan = staticmethod(scan.scan)
    scan_order = LISTENS  # Before EtherCAT, which needs special rights and sends frames.

    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        self._settings, self._slots = read_settings(wiring)
        self._now_ns = wiring.clock.now_ns
        self._period_ns = wiring.robot.period_ns
        self._period_ms = self._period_ns // MS_NS
        self._just_read_ns = round(self._period_ns * JUST_READ_SHARE)
        self._late_ns = LATE_PERIODS * self._period_ns
        self._errors = error_counters(wiring)
        self._commanding_signal = wiring.signals.add(f"{wiring.name}_commanding", 1)[0]
        self._has_taken_over = False
        self._commanding = False
        self._interrupted = False  # Whether another controller has made us stop sending while the motors were on.
        self._state_ns = 0  # When the last new state was read.
        self._due_state_ns: int | None = None  # When this tick's state arrived, if it was waited for.
        self._state_was_waiting = False
        self._slept_until_state = False

        with contextlib.ExitStack() as self._opened:
            self.network = network = self._open_network()
            self._listener = StateListener(network, wiring.clock)
            found = self._survey()
            self._family = found.family
            self._exchange = exchange = Exchange(wiring, self._settings, self._slots, found.family)
            self._follow(found)
            states = self._listener.readers[found.family]
            self._take_state = states.taker(exchange.state.wire)
            self._state_bytes = len(exchange.state.wire)
            self._await_state = network.wait_set(states).wait
            self._others = OtherControllers(network, found.family, wiring)
            self._side_topics = SideTopics(network, found.family, self._settings, wiring, exchange.stream)
            self._send_command = network.writer(COMMANDS[found.family]).sender(exchange.command.wire)
            self._opened = self._opened.pop_all()

    @classmethod
    def compile(cls, wiring: Wiring) -> None:
        """Compile the kernels, without joining the network."""
        settings, slots = read_settings(wiring)
        for family in MODELS[settings.model].families:
            scratch = dataclasses.replace(wiring, signals=Signals(len(wiring.robot.joints)))
            exchange = Exchange(scratch, settings, slots, family)
            exchange.damping_command()
            unpack(*exchange.state.arguments)

    @classmethod
    def without_watchdog(cls, wiring: Wiring) -> list[str]:
        """Return every driven joint, since Unitree documents no timeout for commands."""
        return [name for name, joint in wiring.joints.values() if joint.drive != "passive"]

    @classmethod
    def host_problems(cls, wiring: Wiring) -> dict[str, str]:
        """Check that the DDS library is installed, and that the network interface is named and exists."""
        settings, _ = read_settings(wiring)
        problems = {}
        try:
            load_library()
        except InputError as error:
            problems["dds_library"] = str(error)
        try:
            socket.if_nametoindex(require_interface(settings, wiring))
        except InputError as error:
            problems["interface"] = str(error)
        except OSError:
            names = ", ".join(name for _, name in socket.if_nameindex())
            problems["interface"] = f"There is no network interface {settings.interface}. Choose one of: {names}."
        return problems

    def prepare(self) -> None:
        """Check the robot against the file again, and clear the latched faults. This sends nothing."""
        require_effective(self._wiring, self._settings.faults, unsupported=["split_one_in"])
        self._follow(self._survey())
        self._wiring.signals.reading["status"][0, list(self._slots)] = 0
        self._catch_up()

    def take_over(self, supported: bool) -> None:
        """Become the robot's only controller."""
        if self._others.take_command():
            self._give_way()
        if not self._commanding:
            self._others.clear_the_way(supported)
        if self._reports_linkages:
            self._ask_for_pitch_and_roll()
        self._has_taken_over = True
        self._exchange.stream["passes_remote"] = True
        self._catch_up()

    def collect(self, deadline_ns: int) -> None:
        """Store the newest state. If the one that is due in this tick has not arrived yet, wait for it."""
        now_ns = self._now_ns()
        advance_ms = self._read_state(now_ns)
        self._state_was_waiting = False
        self._due_state_ns = None
        if advance_ms and self._slept_until_state:
            self._due_state_ns = now_ns
        elif advance_ms >= self._period_ms:
            self._state_was_waiting = True
        elif advance_ms or now_ns - self._state_ns > self._just_read_ns:
            self._wait_for_state(now_ns, deadline_ns)
        self._slept_until_state = False
        if self._others.take_command():
            self._give_way()
        if now_ns >= self._side_topics.due_ns:
            self._side_topics.read(now_ns)

    def send(self, drive: Drive) -> None:
        """Publish the command, if we are the robot's controller."""
        if self._commanding:
            self._exchange.write_command(drive is not OFF)
            if not self._send_command():
                self._errors[UNSENT] += 1
        elif drive is OFF:
            self._interrupted = False
        elif self._has_taken_over if drive is ON else self._may_resume():
            # The first command is sent in the next tick. By then the parent process knows that it must send damping
            # commands if the loop dies.
            self._set_commanding(True)

    def shift_ns(self, deadline_ns: int) -> int:
        """Move the ticks so that each begins LEAD_NS before its state arrives. With no state, the shift is 0."""
        if self._state_was_waiting:
            return -self._max_shift_ns
        if self._due_state_ns is None:
            return 0
        shift_ns = round(SHIFT_GAIN * (self._due_state_ns - deadline_ns - LEAD_NS))
        return min(max(shift_ns, -self._max_shift_ns), self._max_shift_ns)

    def sleep_until_readings(self, deadline_ns: int) -> bool:
        """Sleep until the next state arrives, if the loop ticks once for each state."""
        now_ns = self._now_ns()
        if not self._ticks_for_each_state or now_ns >= deadline_ns:
            return False
        arrived = self._await_state(deadline_ns + self._period_ns // 2 - now_ns)
        if self._now_ns() < deadline_ns - self._period_ns // 2:  # The state is early, and the loop must not run ahead.
            return False
        self._slept_until_state = arrived
        return True

    def rescue(self) -> Rescue | None:
        """Return the damping command that the parent process repeats if the loop dies while it commands the robot."""
        if self._wiring.world:  # An emulated robot lives in the loop's process, and ends with it.
            return None
        arguments = {
            "interface": self._settings.interface,
            "domain": self._settings.domain,
            "family": self._family,
            "command": self._exchange.damping_command(),
        }
        opener = "rtcontrol_drivers.unitree.rescue:repeater"
        return Rescue(opener, arguments, opens_early=True, only_while=f"{self._wiring.name}_commanding")

    def close(self) -> None:
        """Leave the network. This does not restart the built-in controller."""
        self._opened.close()

    def _open_network(self) -> Network:
        wiring = self._wiring
        settings = self._settings
        if wiring.world:
            return self._opened.enter_context(emulated_network(wiring, settings))
        interface = require_interface(settings, wiring)
        self._opened.enter_context(lock_bus(f"{interface} (DDS domain {settings.domain})", wiring.where))
        return self._opened.enter_context(Participant(settings.domain, interface, wiring.where, real_time=True))

    def _survey(self) -> Survey:
        """Listen to the robot, and raise RunError unless it is the one that the file describes."""
        found = self._listener.survey()
        if found is None:
            raise RunError(f"{self._wiring.where}: {self._listener.problem}")
        require_match(found, self._settings, self._wiring)
        return found

    def _follow(self, found: Survey) -> None:
        self._exchange.follow(found.tick_ms, found.mode_machine)
        self._state_ns = self._now_ns()
        self._reports_linkages = found.reports_linkages
        self._ticks_for_each_state = found.usual_interval_ms == self._period_ms
        share = MAX_SHIFT_SHARE_IN_STEP if self._ticks_for_each_state else MAX_SHIFT_SHARE
        self._max_shift_ns = round(self._period_ns * share)

    def _catch_up(self) -> None:
        """Read a few states after a wait. It takes consecutive states to tell that a motor or the IMU is working."""
        deadline_ns = self._now_ns() + self._wiring.robot.timeout_ns
        for _ in range(CATCH_UP_STATES):
            self._wait_for_state(self._now_ns(), deadline_ns)

    def _read_state(self, now_ns: int) -> int:
        """Store the state that has arrived, if any. Returns how far the robot's clock has advanced, in ms, or 0."""
        size = self._take_state()
        if not size:
            return 0
        advance_ms = self._exchange.read_state(now_ns) if size == self._state_bytes else protocol.CORRUPT
        if advance_ms == protocol.CORRUPT:
            self._errors[CORRUPT] += 1
            return 0
        if advance_ms:
            # Only a change in its values shows that the IMU works, and that may have come at the very start of a gap.
            # A gap past the timeout needs no such care, because it stops an armed robot anyway.
            if self._late_ns < advance_ms * MS_NS and now_ns - self._state_ns < self._wiring.robot.timeout_ns:
                self._exchange.backdate_imu(now_ns, min(self._state_ns + MS_NS, now_ns))
            # A state may have waited while the loop stalled. The robot's clock tells by when it was measured.
            measured_ns = self._state_ns + advance_ms * MS_NS
            if now_ns - measured_ns > self._late_ns:
                self._exchange.backdate(now_ns, measured_ns)
            self._state_ns = now_ns
        return advance_ms

    def _wait_for_state(self, now_ns: int, deadline_ns: int) -> None:
        while now_ns < deadline_ns and self._await_state(deadline_ns - now_ns):
            now_ns = self._now_ns()
            if self._read_state(now_ns):
                self._due_state_ns = now_ns
                return
        self._errors[LOST] += 1
        if now_ns - self._state_ns > self._wiring.robot.timeout_ns:
            self._exchange.remote[:] = 0  # A button must not seem to be held for ever.

    def _give_way(self) -> None:
        """Another controller has sent a command. Stop sending at once and, if we were in control, raise the fault."""
        self._others.heard_ns = self._now_ns()
        if self._commanding or self._has_taken_over:
            statuses = self._wiring.signals.reading["status"][0]
            for index in self._slots:
                statuses[index] = statuses[index] or status.OTHER_CONTROLLER << 32
            self._interrupted = self._commanding
            self._has_taken_over = False
            self._exchange.stream["passes_remote"] = False
            self._set_commanding(False)

    def _may_resume(self) -> bool:
        """Return whether the controller that interrupted ours has stopped sending, so that our damping may resume."""
        return self._interrupted and self._now_ns() - self._others.heard_ns > RESUME_NS

    def _set_commanding(self, commanding: bool) -> None:
        self._commanding = commanding
        self._commanding_signal[0] = commanding

    def _ask_for_pitch_and_roll(self) -> None:
        """Send limp commands until the robot reports its ankles' pitch and roll (`mode_pr` 0).

        An earlier controller may have left it reporting the ankle motors' angles. The ramp to the standing pose would
        then start from wrong angles.
        """
        deadline_ns = self._now_ns() + PITCH_ROLL_NS
        while self._reports_linkages:
            if self._now_ns() > deadline_ns:
                raise RunError(
                    f"{self._wiring.where}: the robot stays in mode_pr 1, in which it reports the ankle motors' "
                    "angles and not pitch and roll. Restart it."
                )
            self._exchange.write_command(False)
            self._send_command()
            self._follow(self._survey())
