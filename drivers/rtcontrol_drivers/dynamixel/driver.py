"""The `dynamixel` driver, also called `feetech`. At each tick, it reads the servos and sends them one Sync Write."""

import numpy as np

from rtcontrol.errors import InputError
from rtcontrol.loop.device import COLLECT_SHARE, Device, Wiring
from rtcontrol.robot.joint_specs import SERVO
from rtcontrol.state import Drive
from rtcontrol_drivers.counters import UNSENT
from rtcontrol_drivers.dynamixel import cycle, protocol, scan
from rtcontrol_drivers.dynamixel.bus import Bus
from rtcontrol_drivers.dynamixel.codec import Codec
from rtcontrol_drivers.dynamixel.emulator import Chain
from rtcontrol_drivers.dynamixel.group_reader import GroupReader
from rtcontrol_drivers.dynamixel.models import PROTOCOL_2
from rtcontrol_drivers.dynamixel.records import DRIVEN, FAILED, LIMP
from rtcontrol_drivers.dynamixel.sequential_reader import SequentialReader
from rtcontrol_drivers.dynamixel.settings import read_settings, require_effective_registers
from rtcontrol_drivers.dynamixel.setup import set_up
from rtcontrol_drivers.emulate import open_link
from rtcontrol_drivers.faults import FaultInjector, require_effective
from rtcontrol_drivers.found import SWEEPS
from rtcontrol_drivers.link import Line

# The messages for the faults that the driver detects. `Family.errors` has those for the servo's own error bits.
DRIVER_ERRORS = {
    cycle.TIMED_OUT: "its watchdog has stopped it, because no commands came: check the cable and the host's load",
    cycle.WENT_LIMP: "its torque is off, but should be on: check its power and cable",
    cycle.RESTARTED: "it has restarted: check the battery and the power cable",
}


class Servos(Device):
    """A chain of Dynamixel or Feetech servos on one serial port."""

    scan = staticmethod(scan.scan)
    scan_order = SWEEPS
    _reader: GroupReader | SequentialReader

    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        self._settings, self._members = read_settings(wiring)
        self._warned: set[str] = set()
        self._has_warned_of_voltage = False
        self._line = Line(self._settings.port, self._settings.baud)
        self._codec = Codec(wiring, self._settings, self._members)
        # The firmware versions are not known yet, so this first check assumes the best case.
        self._require_wire_time(self._settings.fast_read and all(member.model.fast_from for member in self._members))
        self.link = open_link(wiring, self._line, self._settings.faults, self._emulate)
        try:
            self._set_up(may_let_go=self._settings.let_go_at_start)
        except BaseException:
            self.close()
            raise

    @classmethod
    def compile(cls, wiring: Wiring) -> None:
        """Compile the kernels without opening the port."""
        Codec(wiring, *read_settings(wiring))
        protocol.compile_codec()

    @classmethod
    def without_watchdog(cls, wiring: Wiring) -> list[str]:
        """Return the driven joints whose servos have no watchdog. Only Protocol 2.0 servos have one."""
        _, members = read_settings(wiring)
        driven = [member for member in members if member.joint.drive != "passive"]
        return [member.name for member in driven if member.model.family is not PROTOCOL_2]

    def prepare(self) -> None:
        """Check and configure every servo, leaving its torque off."""
        require_effective(self._wiring, self._settings.faults)
        require_effective_registers(self._wiring)
        self._set_up(may_let_go=True)

    def request(self) -> None:
        """Ask the servos for their readings."""
        self._reader.request()

    def collect(self, deadline_ns: int) -> None:
        """Store the readings that arrive before the deadline."""
        self._reader.collect(deadline_ns)
        if self._codec.voltage_flag_row[0] >= 0 and not self._has_warned_of_voltage:
            self._warn_of_voltage(self._codec.voltage_flag_row[0])

    def send(self, drive: Drive) -> None:
        """Send the goals, and enable or disable the torque as the drive state requires."""
        codec = self._codec
        if drive == Drive.STOP:
            self._give_up_on_unheard_servos()
        size = codec.build_commands(drive)
        if not self.link.write(codec.outbox[:size]):
            codec.errors[UNSENT] += 1

    def explain(self, status: int) -> str:
        """Return the message of every fault in a reading's status."""
        messages = {**self._codec.family.errors, **DRIVER_ERRORS}
        return "; ".join(text for bit, text in messages.items() if status & bit) + "."

    def close(self) -> None:
        """Release the port. The servos keep their last command."""
        self.link.close()

    def _give_up_on_unheard_servos(self) -> None:
        """Stop sending goals to each position servo whose silence exceeded the timeout, even during a loop stall.

        Such a servo may have missed the safe stop's goal and stopped elsewhere. The goal would now make it jump.
        """
        wiring = self._wiring
        servos = self._codec.servos
        stamps_ns = wiring.signals.reading["stamp_ns"][0, servos["joint_index"]]
        heard_ns = np.where(servos["silent_since_ns"], servos["silent_since_ns"], stamps_ns)
        unheard = wiring.clock.now_ns() - heard_ns > wiring.robot.timeout_ns
        servos["state"][unheard & (servos["actuator_type"] == SERVO) & (servos["state"] == DRIVEN)] = FAILED

    def _set_up(self, may_let_go: bool) -> None:
        wiring = self._wiring
        codec = self._codec
        bus = Bus(self.link, self._line, wiring.clock, codec.family, before_retry=self._release_packet())
        self.link.reset()
        configured = set_up(bus, self._members, wiring.robot.timeout_ns, wiring.where, may_let_go)
        for key in ("low", "high", "fatal_errors"):
            codec.servos[key] = [getattr(servo, key) for servo in configured]
        codec.servos["state"] = LIMP
        for member, servo in zip(self._members, configured, strict=True):
            if servo.warning:
                self._warn_once(f"{member.name} (id {member.id}) {servo.warning}")

        if codec.family.group_read is None:
            self._reader = SequentialReader(codec, bus, wiring)
            if self._reader.ticks_per_round > 1:
                self._warn_once(
                    f"these servos must be read one by one, so each gets a new reading only every "
                    f"{self._reader.ticks_per_round} ticks. All of them still get a goal at every tick."
                )
            return
        firmwares = [servo.firmware for servo in configured]
        fast_read = self._settings.fast_read
        for member, firmware in zip(self._members, firmwares, strict=True):
            fast_read &= member.model.has_fast_read(firmware)
        self._require_wire_time(fast_read)
        self._reader = GroupReader(codec, self.link, wiring.clock, firmwares, fast_read)

    def _release_packet(self) -> bytes:
        """Return the packet that makes limp every servo that this run has driven. It is empty if there is none.

        A silent servo may have missed its release, and no tick repeats that while a set-up waits for the servo.
        """
        family = self._codec.family
        servos = self._codec.servos
        limp = dict.fromkeys(servos["id"][servos["driven_ns"] > 0].tolist(), bytes(1))
        address = family.registers["torque_enable"].address
        return protocol.pack_sync_write(family.version, address, limp) if limp else b""

    def _warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._wiring.warn(f"{self._wiring.name}: {text}")

    def _warn_of_voltage(self, row: int) -> None:
        self._has_warned_of_voltage = True
        self._warn_once(
            f"{self._members[row].name} reports {self._codec.supply[row]['volts']:.1f} V, and warns that its supply "
            "is or was outside its voltage limits. It keeps working. Check that the battery suits the servos."
        )

    def _require_wire_time(self, fast_read: bool) -> None:
        """Refuse a `rate_hz` at which one tick's packets do not fit on the wire."""
        family = self._codec.family
        version = family.version
        count = len(self._members)
        size = self._codec.data_size
        ids = range(count)
        written_bytes = 0
        for name in ("goal", "torque_enable"):
            values = dict.fromkeys(ids, bytes(family.registers[name].size))
            written_bytes += len(protocol.pack_sync_write(version, 0, values))
        status_bytes = len(protocol.pack_status(version, 0, 0, bytes(size)))
        if family.group_read is None:
            # Reading the servos one by one may take COLLECT_SHARE of the period, so the writes must fit into the rest.
            read_bytes = len(protocol.pack(version, 0, protocol.READ, protocol.span(version, 0, size))) + status_bytes
            period_bytes = max(read_bytes / COLLECT_SHARE, written_bytes / (1 - COLLECT_SHARE))
        else:
            read_bytes = len(protocol.pack_group_read(version, family.group_read, dict.fromkeys(ids, 0), size))
            if fast_read:
                read_bytes += cycle.FAST_HEADER_BYTES + count * (size + cycle.FAST_PART_OVERHEAD_BYTES)
            else:
                read_bytes += count * status_bytes
            # The read must fit into its share of the period, and the read and the writes into the whole period.
            period_bytes = max(read_bytes / COLLECT_SHARE, read_bytes + written_bytes)
        most_hz = 1e9 / (period_bytes * self._line.byte_ns)
        rate_hz = self._wiring.robot.rate_hz
        if rate_hz > most_hz:
            raise InputError(
                f"{self._wiring.where}: at {self._line.baud} baud the wire carries these {count} servos at "
                f"{int(most_hz)} Hz at most, but rate_hz is {rate_hz:g}. {self._wiring.rate_advice(most_hz)} "
                f"Or raise the servos' baud rate to {int(self._line.baud * rate_hz / most_hz) + 1} or more, or share "
                "them among more ports."
            )

    def _emulate(self, injector: FaultInjector) -> Chain:
        servos = {member.joint_index: (member.id, member.model) for member in self._members}
        return Chain.in_world(self._wiring, servos, injector)
