"""Takes a chain from INIT to SAFE-OP: checks its devices, and sets up their PDOs, clocks and watchdogs."""

import math
import struct

import pysoem

from rtcontrol.errors import RunError
from rtcontrol.loop.device import Wiring
from rtcontrol_drivers.ethercat import wire
from rtcontrol_drivers.ethercat.config import MAX_DEVICES, Axis, ChainSettings, cycle_time, pdo_bytes
from rtcontrol_drivers.ethercat.drive_setup import set_up_drive
from rtcontrol_drivers.ethercat.image import Image, find_image
from rtcontrol_drivers.ethercat.mailbox import Mailbox, reason
from rtcontrol_drivers.ethercat.port import Port
from rtcontrol_drivers.ethercat.status import describe_ethercat_state
from rtcontrol_drivers.ethercat.wire import Datagram

STATE_TIMEOUT_NS = 10_000_000_000  # How long a device may take to change its EtherCAT state.
POLL_NS = 10_000_000
WATCHDOG_DIVIDER = 2498  # The watchdog counts in units of 40 ns x (divider + 2).
WATCHDOG_UNIT_NS = 100_000
FEATURES = 0x0008  # The register that lists a controller's features, with these two bits:
HAS_CLOCK = 0x04
HAS_64_BIT_CLOCK = 0x08
OVERLAP_ADVICE = "Devices with a Texas Instruments controller need overlapped_image = true."


class Bringup:
    """The set-up of one chain. Every method may block."""

    def __init__(self, wiring: Wiring, port: Port, chain: ChainSettings, axes: list[Axis]) -> None:
        self._wiring = wiring
        self._port = port
        self._master = port.master
        self._chain = chain
        self._axes = axes

    def run(self) -> tuple[Image, list[float]]:
        """Set up every device and leave it in SAFE-OP. Return the process image, and each rated torque in N m."""
        master = self._master
        with self._port.blocking():
            master.manual_state_change = False
            self._check_devices(master.config_init())
            for slave in master.slaves:
                # Ignore emergency messages, because the statusword reports the same faults.
                slave.add_emergency_callback(lambda emergency: None)
            self._wait_for_state(wire.PRE_OP)
            rated_torques_nm = []
            for axis in self._axes:
                mailbox = Mailbox(master.slaves[axis.id - 1], self.label(axis.id))
                rated_torques_nm.append(set_up_drive(mailbox, axis, cycle_time(self._wiring)))
            master.manual_state_change = True  # Some drives refuse SAFE-OP until their clocks are set.
            image = self._map_image()
            if self._chain.distributed_clocks:
                master.config_dc()
                for axis in self._axes:
                    master.slaves[axis.id - 1].dc_sync(True, self._wiring.robot.period_ns)
        for axis in self._axes:
            self._set_watchdog(axis)
        if self._chain.distributed_clocks:
            self._check_clocks()
        with self._port.blocking():
            master.state = wire.SAFE_OP
            master.write_state()
            self._wait_for_state(wire.SAFE_OP)
        return image, rated_torques_nm

    def label(self, position: int) -> str:
        """Return the name, for messages, of the device at a position on the chain."""
        name = next((axis.name for axis in self._axes if axis.id == position), "a device")
        return f"{name} (id {position} on {self._wiring.name})"

    def state_error(self, position: int, wanted: int, state: int, code: int) -> RunError:
        """Return the error for a device that stays in `state`, with this AL status code, instead of `wanted`."""
        return RunError(
            f"{self.label(position)} does not reach {wire.STATE_NAMES[wanted]}, and stays in "
            f"{describe_ethercat_state(state, code)}. Check outputs, inputs, rate_hz and distributed_clocks. "
            f"{OVERLAP_ADVICE}"
        )

    def _check_devices(self, count: int) -> None:
        """Refuse a chain of `count` devices if a joint's drive is missing or is not the model in the robot file."""
        if count > MAX_DEVICES:
            raise RunError(f"{self._wiring.where}: the chain has {count} devices, over the limit of {MAX_DEVICES}.")
        if missing := [axis.name for axis in self._axes if axis.id > count]:
            raise RunError(
                f"{self._wiring.where}: {max(count, 0)} devices answer on {self._chain.interface}, so there is no "
                f"drive for {', '.join(missing)}. Check that the interface is up, and the power and cable of each "
                "drive: a drive that is off also cuts off all the drives after it."
            )
        for axis in self._axes:
            slave = self._master.slaves[axis.id - 1]
            settings = axis.settings
            if settings.vendor_id not in (None, slave.man) or settings.product_code not in (None, slave.id):
                raise RunError(
                    f"{self.label(axis.id)} has vendor_id = 0x{slave.man:X} and product_code = 0x{slave.id:X}, which "
                    "differ from the robot file's. Correct those keys, or the order of the cables."
                )

    def _wait_for_state(self, state: int) -> None:
        clock = self._wiring.clock
        end_ns = clock.now_ns() + STATE_TIMEOUT_NS
        while True:
            self._master.read_state()
            behind = {position: slave for position, slave in enumerate(self._master.slaves, 1) if slave.state != state}
            if not behind:
                return
            for position, slave in behind.items():
                if slave.state & wire.ERROR or clock.now_ns() > end_ns:
                    raise self.state_error(position, state, slave.state, slave.al_status)
            clock.wait_until(clock.now_ns() + POLL_NS)

    def _map_image(self) -> Image:
        """Let SOEM lay out the process image, and check the size of each drive's part."""
        overlapped = self._chain.overlapped_image
        self._port.use_overlapped_image(overlapped)
        try:
            image_bytes = self._master.config_overlap_map() if overlapped else self._master.config_map()
        except pysoem.ConfigMapError as error:
            first = error.error_list[0]
            label = self.label(first.slave_pos) if hasattr(first, "slave_pos") else self._wiring.where
            raise RunError(f"{label} does not report its PDO map: {reason(first)}") from None
        for axis in self._axes:
            slave = self._master.slaves[axis.id - 1]
            found = (len(slave.output), len(slave.input))
            expected = (pdo_bytes(axis.outputs), pdo_bytes(axis.inputs))
            if found != expected:
                raise RunError(
                    f"{self.label(axis.id)} has {found} bytes of outputs and inputs, expected {expected}. "
                    "Check that no value in `sdo` changes its PDOs."
                )
        return find_image(self._master, image_bytes)

    def _set_watchdog(self, axis: Axis) -> None:
        """Set a drive's watchdog to the robot's timeout, and read it back.

        This uses our own frame, because pysoem's call for the watchdog is experimental and gives up after 2 ms.
        """
        station = wire.FIRST_STATION + axis.id - 1
        units = math.ceil(self._wiring.robot.timeout_ns / WATCHDOG_UNIT_NS)
        values = {wire.WATCHDOG_DIVIDER: WATCHDOG_DIVIDER, wire.WATCHDOG_TIME: units}
        writes = [Datagram(wire.FPWR, station, register, struct.pack("<H", values[register])) for register in values]
        reads = [Datagram(wire.FPRD, station, register, bytes(2)) for register in values]
        replies = self._port.ask(writes + reads)
        found = [int.from_bytes(reply.data, "little") for reply in replies[len(writes) :]]
        if found != list(values.values()):
            raise RunError(f"{self.label(axis.id)} does not keep the watchdog time that it is given. Check its cable.")

    def _check_clocks(self) -> None:
        """Refuse a 32-bit clock. It wraps every 4.3 s, after which SYNC0 is no longer on a multiple of the period."""
        stations = range(wire.FIRST_STATION, wire.FIRST_STATION + self._axes[-1].id)
        replies = self._port.ask([Datagram(wire.FPRD, station, FEATURES, bytes(1)) for station in stations])
        features = {position: reply.data[0] for position, reply in enumerate(replies, 1)}
        with_clock = [position for position, bits in features.items() if bits & HAS_CLOCK]
        reference = with_clock[:1]  # All clocks follow the first one on the chain, even if that is not a drive's.
        for position in (*reference, *(axis.id for axis in self._axes)):
            if ~features[position] & (HAS_CLOCK | HAS_64_BIT_CLOCK):
                label = self.label(position)
                raise RunError(f"{label} has no 64-bit distributed clock. Set distributed_clocks = false.")
