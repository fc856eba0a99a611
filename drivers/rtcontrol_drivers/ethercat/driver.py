"""The driver `ethercat`: one chain of CiA 402 drives.

Each tick begins by sending one frame. That frame carries the previous tick's commands, and brings back the readings.
"""

import contextlib
import math
import struct
from collections.abc import Callable, Iterator

import numpy as np

from rtcontrol.errors import RunError
from rtcontrol.jit import bind
from rtcontrol.loop.device import COLLECT_SHARE, Device, Wiring
from rtcontrol.signals import Signals
from rtcontrol.state import Drive, Floats, Table
from rtcontrol_drivers import encoder_turns
from rtcontrol_drivers.counters import CORRUPT, LOST, error_counters
from rtcontrol_drivers.ethercat import protocol, scan, status, tables, wire
from rtcontrol_drivers.ethercat.bringup import OVERLAP_ADVICE, Bringup
from rtcontrol_drivers.ethercat.clock import ClockFollower
from rtcontrol_drivers.ethercat.config import TURNS_RAD, Axis, read_chain
from rtcontrol_drivers.ethercat.emulator.bridge import emulated_port
from rtcontrol_drivers.ethercat.image import Bytes
from rtcontrol_drivers.ethercat.objects import POSITION_MODE
from rtcontrol_drivers.ethercat.port import Port
from rtcontrol_drivers.ethercat.states import SILENT, StateMonitor
from rtcontrol_drivers.locks import lock_bus

OP_TIMEOUT_NS = 10_000_000_000  # How long the devices may take to reach OP. Locking on to SYNC0 can take seconds.
FAULT_RESET_NS = 500_000_000  # How long `prepare` keeps trying to reset a drive's fault.


class EthercatChain(Device):
    """The drives on one EtherCAT chain. See `Device` for when the loop calls each method."""

    needs_traffic = True
    explain = staticmethod(status.explain)
    scan = staticmethod(scan.scan)

    def __init__(self, wiring: Wiring) -> None:
        chain, self._axes = read_chain(wiring)
        self.sets_pace = chain.distributed_clocks
        self.lets_go_at_close = any(axis.mode == POSITION_MODE and not axis.settings.brake_s for axis in self._axes)
        self._faults = chain.faults
        self._wiring = wiring
        self._now_ns = wiring.clock.now_ns
        self._timeout_ns = wiring.robot.timeout_ns
        self._errors = error_counters(wiring)
        self._readings = wiring.signals.reading[0]
        self._drive_state: int = Drive.OFF
        self._sent_ns = 0  # When the last process image was sent.
        self._last_deadline_ns = 0  # The last tick's deadline, after its shift towards the drives' clock.
        self._read_states_at_ns = 0  # When the devices' EtherCAT states are next read.
        self._expected_counter = 0  # The full working counter, or 0 while the chain is not set up.
        self._all_answered = False  # Whether the last process image came back with the full working counter.
        self._needs_drain = False  # Whether the socket may hold a late process image, or a reply with the states.
        with contextlib.ExitStack() as opened:
            if wiring.world:
                self._port: Port = opened.enter_context(emulated_port(wiring, chain, self._axes))
            else:
                opened.enter_context(lock_bus(chain.interface, wiring.where))
                self._port = opened.enter_context(contextlib.closing(Port(chain.interface, wiring.clock, wiring.where)))
            self._bringup = Bringup(wiring, self._port, chain, self._axes)
            self._bring_up()
            self._opened = opened.pop_all()

    @classmethod
    def compile(cls, wiring: Wiring) -> None:
        """Compile the kernels, without opening the interface."""
        _bind_kernels(wiring.signals, np.zeros(2, np.uint8), np.zeros(2, tables.AxisState.dtype))

    @classmethod
    def encoder_turns_rad(cls, wiring: Wiring) -> dict[str, float]:
        """Return the actuator angle of one encoder turn, for each joint that has a single-turn encoder."""
        _, axes = read_chain(wiring)
        return {axis.name: math.tau for axis in axes if axis.settings.encoder == "single-turn"}

    def prepare(self) -> None:
        """Exchange frames at the loop's rate until every device is in OP and the drives' faults have been reset."""
        if self._wiring.world and self._faults.split_one_in:
            raise RunError(
                f"{self._wiring.where}.faults: split_one_in has no effect, because a frame arrives whole. Remove it."
            )
        if self._expected_counter and self._is_stopping():
            # The last tick's disable command is still in the process image. Send it before making the checks below.
            self._exchange(self._now_ns())
            self._disable_drives()
        if not self._expected_counter or not self._monitor.all_configured():
            self._bring_up()  # A device has lost its power, and so its configuration.
        monitor = self._monitor
        started_ns = self._now_ns()
        for deadline_ns in self._cycles(OP_TIMEOUT_NS):
            self._readings["status"][self._axis_states["joint_index"]] = 0
            self._exchange(deadline_ns)
            # A fault that outlasts the resets stays in the drive's status, and the loop then refuses to arm.
            has_fault = (self._axis_states["state"] == tables.FAULT).any()
            resetting = has_fault and deadline_ns < started_ns + FAULT_RESET_NS
            if monitor.all_in_op and self._all_answered and not resetting and not self._is_stopping():
                self.send(Drive.OFF)
                return
            self.send(protocol.RESET_FAULTS)
        for position, (state, code) in enumerate(zip(monitor.states, monitor.codes, strict=True), 1):
            if state != wire.OP:
                raise self._bringup.state_error(position, wire.OP, state, code)
        raise self._low_counter_error()

    @property
    def needs_known_pose(self) -> list[str]:
        """The joints whose encoders have lost count of their turns, until the operator confirms the pose."""
        return encoder_turns.joints_lacking_pose(self._axis_states["turn"], [axis.name for axis in self._axes])

    def take_known_pose(self, actuator_angles_rad: Floats) -> None:
        """Find each encoder's turn from the pose that the operator has confirmed."""
        states = self._axis_states
        max_raw_rad = (states["rad_per_count"] * (1 << 31)).tolist()
        joint_indexes = states["joint_index"].tolist()
        encoder_turns.take_known_pose(states["turn"], joint_indexes, self._wiring, actuator_angles_rad, max_raw_rad)

    def request(self) -> None:
        """Send the process image, with the outputs that the last `send` wrote."""
        if self._needs_drain:
            self._needs_drain = False
            if frame := self._port.drain():
                self._update_states(frame)
        self._sent_ns = self._now_ns()
        if self._expected_counter:
            self._port.send_image()

    def collect(self, deadline_ns: int) -> None:
        """Wait for the process image to come back, and store the readings of the drives that answered."""
        counter = self._port.receive_image(deadline_ns)
        if counter != self._expected_counter or not self._all_answered:
            self._find_who_answered(counter)
        self._decode(self._sent_ns)

    def send(self, drive: int) -> None:
        """Write the commands into the process image, which the next `request` sends."""
        if not self._expected_counter:
            return
        self._encode(drive, self._sent_ns)
        self._drive_state = drive
        # Some devices keep the working counter full after they leave OP, so the states are also read periodically, at
        # an interval equal to the robot's timeout.
        if self._sent_ns >= self._read_states_at_ns:
            self._read_states_at_ns = self._sent_ns + self._timeout_ns if self._monitor.all_in_op else 0
            self._needs_drain = True
            self._monitor.request(step_to_op=drive <= Drive.OFF)

    def shift_ns(self, deadline_ns: int) -> int:
        """Return how much later the loop's ticks should be due, to stay in phase with the drives' clock."""
        if not self._all_answered:
            return 0
        shift_ns = self._follower.shift_ns(deadline_ns, self._port.master.dc_time - self._sent_ns)
        self._last_deadline_ns = deadline_ns + shift_ns
        return shift_ns

    def close(self) -> None:
        """Disable the drives in the order that a brake needs, and then put every device into INIT.

        The drives cannot be left enabled, because their watchdogs would trip as soon as the frames stop.
        """
        with self._opened, contextlib.suppress(RunError):
            try:
                self._disable_drives()
            finally:
                self._port.send(wire.build([wire.Datagram(wire.BWR, 0, wire.AL_CONTROL, struct.pack("<H", wire.INIT))]))

    def _disable_drives(self) -> None:
        """Keep exchanging frames until each drive that answers has closed its brake and turned its motor off."""
        if not self._expected_counter:
            return
        self.send(Drive.OFF)
        if not self._is_stopping():
            return
        last_answer_ns = self._now_ns()
        for deadline_ns in self._cycles(int(self._axis_states["enable_timeout_ns"].max()) + self._timeout_ns):
            self._exchange(deadline_ns)
            self.send(Drive.OFF)
            if self._axis_states["answered"].any():
                last_answer_ns = deadline_ns
            if not self._is_stopping() or deadline_ns - last_answer_ns > self._timeout_ns:
                return

    def _is_stopping(self) -> bool:
        """Return whether any drive has been told to disable operation, and has not finished doing so."""
        return bool((self._axis_states["stage"] == tables.STOPPING).any())

    def _bring_up(self) -> None:
        self._expected_counter = 0  # If the set-up fails half way, this keeps the ticks from sending or reading.
        self._all_answered = False
        image, rated_torques_nm = self._bringup.run()
        self._axis_states = tables.axis_table(self._axes, image, rated_torques_nm)
        for turn, axis in zip(self._axis_states["turn"], self._axes, strict=True):  # Any earlier turn is forgotten.
            wrap_rad = 0 if axis.mode == POSITION_MODE else axis.rad_per_count * (1 << 32)
            encoder_turns.set_up_turn(turn, self._wiring, axis.joint_index, TURNS_RAD[axis.settings.encoder], wrap_rad)
        self._encode, self._decode = _bind_kernels(self._wiring.signals, image.data, self._axis_states)
        self._monitor = StateMonitor(self._port)
        self._follower = ClockFollower(self._wiring.robot.period_ns)
        self._expected_counter = self._port.master.expected_wkc
        self._read_states_at_ns = 0
        self._encode(Drive.OFF, 0)

    def _cycles(self, duration_ns: int) -> Iterator[int]:
        """While the loop is not ticking, wait for each of its deadlines and yield it, for up to `duration_ns`."""
        period_ns = self._wiring.robot.period_ns
        end_ns = self._now_ns() + duration_ns
        deadline_ns = self._last_deadline_ns
        while deadline_ns < end_ns:
            periods_passed = max(self._now_ns() - deadline_ns, 0) // period_ns
            deadline_ns += (periods_passed + 1) * period_ns
            self._wiring.clock.wait_until(deadline_ns)
            yield deadline_ns
            if self.sets_pace:
                deadline_ns += self.shift_ns(deadline_ns)

    def _exchange(self, deadline_ns: int) -> None:
        """Send the process image and read it back, as the tick that is due at `deadline_ns` would."""
        self.request()
        self.collect(deadline_ns + round(COLLECT_SHARE * self._wiring.robot.period_ns))

    def _update_states(self, frame: bytes) -> None:
        """Store a reply with the EtherCAT states. While the drives are on, latch a fault for any that has left OP."""
        monitor = self._monitor
        monitor.update(frame)
        if monitor.all_in_op:
            return
        self._read_states_at_ns = 0
        if self._drive_state > Drive.OFF:
            for axis in self._axes:
                state = monitor.states[axis.id - 1]
                if state not in (wire.OP, SILENT):
                    self._latch(axis, status.LEFT_OP, state << 16 | monitor.codes[axis.id - 1])

    def _find_who_answered(self, counter: int) -> None:
        """Mark the drives whose inputs are fresh, given the working counter, which is -1 for a lost frame.

        A low counter does not say which drives failed to answer. From the next tick on, the EtherCAT states show which.
        """
        monitor = self._monitor
        is_first_failure = self._all_answered
        is_set_up = self._expected_counter > 0
        self._all_answered = is_set_up and counter == self._expected_counter
        if self._all_answered:
            self._axis_states["answered"] = True
            return
        states_explain = is_set_up and counter > 0 and monitor.explains(counter)
        answered = [states_explain and monitor.sends_inputs(axis.id - 1) for axis in self._axes]
        self._axis_states["answered"] = answered
        self._needs_drain = True
        self._read_states_at_ns = 0
        self._errors[LOST] += answered.count(False)
        self._errors[CORRUPT] += counter >= 0
        # One failed frame is not blamed on a drive, because after a stall both the readings and the states are old.
        if self._drive_state > Drive.OFF and not is_first_failure and not all(answered):
            first_silent = self._axes[answered.index(False)]
            if self._now_ns() - self._readings[first_silent.joint_index]["stamp_ns"] > self._timeout_ns:
                if counter >= 0 and monitor.all_in_op:
                    raise self._low_counter_error()
                self._latch(first_silent, status.UNREACHABLE, 0)

    def _latch(self, axis: Axis, kind: int, detail: int) -> None:
        """Set a drive's status, unless it already has one."""
        reading = self._readings[axis.joint_index]
        reading["status"] = reading["status"] or kind << 32 | detail

    def _low_counter_error(self) -> RunError:
        return RunError(
            f"{self._wiring.where}: the working counter stays under {self._expected_counter}, though every device is "
            "in OP. Check the cables, and that no other program uses the interface. "
            f"{OVERLAP_ADVICE}"
        )


def _bind_kernels(
    signals: Signals, image: Bytes, axis_states: Table
) -> tuple[Callable[[int, int], None], Callable[[int], None]]:
    """Return `encode(drive_state, now_ns)` and `decode(stamp_ns)`, compiled for these arrays."""
    encode = bind(protocol.encode, image, axis_states, signals.output[0], then=(0, 0))
    decode = bind(protocol.decode, image, axis_states, signals.reading[0], signals.battery_v, then=(0,))
    return encode, decode
