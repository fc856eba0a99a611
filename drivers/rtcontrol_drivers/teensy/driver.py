"""The driver `teensy`.

The firmware runs the servo buses by itself. Each tick asks the firmware for its state, and then sends it new goals.
"""

import math

import numpy as np

from rtcontrol.errors import RunError
from rtcontrol.jit import bind
from rtcontrol.loop.device import Device, Wiring
from rtcontrol.state import Drive, Ints, Table
from rtcontrol_drivers.counters import CORRUPT, LOST, error_counters
from rtcontrol_drivers.dynamixel.models import PROTOCOL_2
from rtcontrol_drivers.dynamixel.protocol import compile_codec
from rtcontrol_drivers.emulate import open_link
from rtcontrol_drivers.found import RECOGNISES
from rtcontrol_drivers.link import Line, Link
from rtcontrol_drivers.teensy import cycle, scan
from rtcontrol_drivers.teensy.connection import USB_BITS_S, Connection
from rtcontrol_drivers.teensy.emulator import Teensy
from rtcontrol_drivers.teensy.holding import HoldMarker, require_nothing_held
from rtcontrol_drivers.teensy.protocol import C, new, wire_size
from rtcontrol_drivers.teensy.relay import require_limp_dynamixels, set_up_dynamixels
from rtcontrol_drivers.teensy.settings import SUPPLY_V, BoardConfig
from rtcontrol_drivers.teensy.usb import find_board

# A reading's status is either the servo's own flags, which fit one byte, or one of these faults of the board.
ESTOP = 1 << 8
HOST_SILENT = 1 << 9
RESTARTED = 1 << 10
HUNG = 1 << 11
EXPLANATIONS = {
    ESTOP: "the e-stop is open, and every servo is limp. Release it; with no switch, tie pin 2 to ground.",
    HOST_SILENT: "the Teensy got no command in time, and froze the servos. Check its cable and the host's load.",
    RESTARTED: "the Teensy has restarted. Check its power.",
    HUNG: "the Teensy's firmware hung, and its watchdog restarted it. Check its power, and flash it again.",
    C.SERVO_DROPPED: (
        "the servo stopped answering, turned its torque off or is out of its range. Check its power and cable."
    ),
}
LATCH_STATUSES = {C.LATCH_ESTOP: ESTOP, C.LATCH_HOST_SILENT: HOST_SILENT}
ORDERS = {Drive.OFF: C.ORDER_LIMP, Drive.ON: C.ORDER_FOLLOW, Drive.STOP: C.ORDER_HOLD, Drive.DAMP: C.ORDER_LIMP}
# Module constants are faster to look up than cffi's, and each tick needs these.
POLL = C.PACKET_POLL
STATE = C.PACKET_STATE
COMMAND = C.PACKET_COMMAND
FOLLOW = C.ORDER_FOLLOW
HOLD = C.ORDER_HOLD
UNCONFIGURED = C.PHASE_UNCONFIGURED
# During set-up, the driver polls this many times, at this interval, for the servos' first readings. The total time
# must exceed the 0.6 s for which a Kondo (ICS) bus is silent after the e-stop closes.
SET_UP_POLLS = 150
SET_UP_POLL_NS = 10_000_000


class TeensyDevice(Device):
    """A Teensy with its servos and analog inputs. See `Device` for when the loop calls each method."""

    # After a restart, the firmware cannot tell whether servos are holding.
    start_warning = "Starting makes the Teensy's servos limp"
    scan = staticmethod(scan.scan)
    scan_order = RECOGNISES

    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        self._now_ns = wiring.clock.now_ns
        self._errors = error_counters(wiring)
        self._config = BoardConfig(wiring)
        self._bind()
        self._requested_ns = 0
        self._board_errors = [0, 0]  # The firmware's totals of lost and corrupt replies, when last read.
        self._hold_marker: HoldMarker | None = None  # Only a real board with Kondo servos has one.
        self._connection = Connection(self._open(), wiring.clock, wiring.where, self._errors)
        try:
            require_nothing_held(self._connection)
            if not self._config.settings.let_go_at_start:
                self._require_limp()
            self._set_up()
        except BaseException:
            self.close()
            raise

    @classmethod
    def compile(cls, wiring: Wiring) -> None:
        """Compile the kernels, without opening the board."""
        device = cls.__new__(cls)
        device._wiring = wiring
        device._config = BoardConfig(wiring)
        device._bind()
        if any(servo.dynamixel for servo in device._config.servos):
            compile_codec()

    @property
    def link(self) -> Link:
        """The USB serial link to the board."""
        return self._connection.link

    def prepare(self) -> None:
        """Configure the firmware again. This clears its latched faults, and is needed before each arming."""
        try:
            self.link.reset()
        except RunError:
            if self._wiring.world:
                raise
            self._connection.link = self._open()  # A board that was plugged in again may have another port.
        self._config.check_settings_have_effect()
        self._set_up()
        if self._hold_marker:
            self._hold_marker.write()

    def request(self) -> None:
        """Ask the firmware for its State packet."""
        self._requested_ns = self._now_ns()
        self._connection.post(POLL)

    def collect(self, deadline_ns: int) -> None:
        """Store the servos' readings and the analog inputs from the State packet."""
        packet = self._connection.answer(STATE, deadline_ns)
        if packet is None:
            self._errors[LOST] += 1
            return
        self._state_bytes[: len(packet)] = packet
        time_us, phase, latch, hung, *board_errors = self._summary.item()
        if phase == UNCONFIGURED:
            self._state["servos"] = 0
            self._read_servos(time_us, self._requested_ns, HUNG if hung else RESTARTED)
            return
        self._read_servos(time_us, self._requested_ns, LATCH_STATUSES.get(latch, 0))
        self._read_analogs()
        for stamp_ns in self._input_stamps_ns:
            stamp_ns[0] = self._requested_ns
        self._state_us[0] = time_us
        if board_errors != self._board_errors:
            for counter, new_total, old_total in zip((LOST, CORRUPT), board_errors, self._board_errors, strict=True):
                self._errors[counter] += max(new_total - old_total, 0)
            self._board_errors = board_errors

    def send(self, drive: Drive) -> None:
        """Send a Command packet. If a goal is not finite, tell the firmware to hold, and raise RunError."""
        order = ORDERS[drive]
        bad_servo = order == FOLLOW and self._write_goals()
        self._order[0] = HOLD if bad_servo else order
        self._connection.post(COMMAND, self._command_bytes)
        if bad_servo:
            raise RunError(f"{self._config.servos[bad_servo - 1].name} was given a position that is not finite.")

    def explain(self, status: int) -> str:
        """Return what a status means and what to do about it."""
        errors = "; ".join(text for bit, text in PROTOCOL_2.errors.items() if status & bit)
        return f"{errors}." if errors else EXPLANATIONS.get(status, super().explain(status))

    def close(self) -> None:
        """Close the link. The firmware keeps doing what it was last told."""
        limp = self._order[0] == C.ORDER_LIMP and self._state["phase"][0] in (C.PHASE_READY, C.PHASE_LIMP)
        if self._hold_marker and limp:
            self._hold_marker.remove()
        self.link.close()

    def _open(self) -> Link:
        wiring = self._wiring
        settings = self._config.settings
        port = settings.port or "the Teensy"
        name = port
        if not (wiring.world or settings.port):
            serial = None if settings.serial is None else str(settings.serial)
            board = find_board(serial, wiring.where, "`serial`")
            if not board.port:
                raise RunError(f"{wiring.where}: Teensy {board} does not run the firmware. Run `rtcontrol flash`.")
            port = board.port
            name = board.serial
        if not wiring.world and not all(servo.dynamixel for servo in self._config.servos):
            self._hold_marker = HoldMarker(name)
        line = Line(port, USB_BITS_S)
        return open_link(
            wiring, line, settings.faults, lambda injector: Teensy.in_world(wiring, self._config, injector)
        )

    def _require_limp(self) -> None:
        """Refuse to start if servos are still holding their positions. After a restart, the firmware cannot tell."""
        if self._hold_marker:
            self._hold_marker.require_limp(self._connection)
        if any(servo.dynamixel for servo in self._config.servos):
            self._configure(quiet=True)
            require_limp_dynamixels(self._connection, self._config.servos)

    def _set_up(self) -> None:
        config = self._config
        config.check_board(int(self._connection.identify()["board"]))
        self._servos["measured_us"] = -1
        self._configure()
        if any(servo.dynamixel for servo in config.servos):
            try:
                set_up_dynamixels(self._connection, config.servos, config.configure, self._wiring.robot.timeout_ns)
            except RunError:
                self._require_estop_closed()  # If the e-stop has cut the servos' power, report that instead.
                raise
            self._configure()
        self._wait_for_servos()

    def _configure(self, quiet: bool = False) -> None:
        """Send the Configure packet. The firmware then makes every servo limp, unless `quiet` keeps the buses idle."""
        configure = self._config.configure.copy()
        if quiet:
            configure["cycle_us"] = 0
        packet = configure.tobytes()[: wire_size(configure, len(self._servos))]
        for _ in range(3):
            result = self._connection.ask(C.PACKET_CONFIGURE, packet, C.PACKET_ANSWER, "Answer")["result"]
            if result != C.RESULT_BUSY:
                break
            self.send(Drive.OFF)  # The firmware is still holding, so the loop's command to go limp was lost.
        if result != C.RESULT_DONE:
            raise RunError(f"{self._wiring.where}: the Teensy refuses these buses. Only a Teensy 4.1 has UART 8.")

    def _poll(self) -> None:
        clock = self._wiring.clock
        clock.wait_until(clock.now_ns() + SET_UP_POLL_NS)
        self._state[:] = self._connection.state()

    def _require_estop_closed(self) -> None:
        self._poll()
        if self._state["latch"] == C.LATCH_ESTOP:
            raise RunError(f"{self._wiring.where}: {EXPLANATIONS[ESTOP]}")

    def _wait_for_servos(self) -> None:
        """Wait for every servo's position and temperature, and refuse a bus that is too slow."""
        servos = self._config.servos
        state = self._state[0]
        where = self._wiring.where
        states = state["servos"][: len(servos)]
        rounds_us = state["pass_us"]
        for _ in range(SET_UP_POLLS):
            self._require_estop_closed()
            if all(rounds_us[servo.bus.uart - 1] for servo in servos) and states["temperature_c"].all():
                break
        self._board_errors = [int(state["lost"]), int(state["corrupt"])]
        if missing := [servo for servo, flags in zip(servos, states["flags"], strict=True) if flags < C.SERVO_FRESH]:
            names = ", ".join(f"{servo.name} (UART {servo.bus.uart}, id {servo.id})" for servo in missing)
            raise RunError(f"{where}: no valid answer from {names}. Check power, cables, ids, `baud` and `echo`.")
        slowest_us = int(rounds_us.max())
        if slowest_us * 1000 > self._wiring.robot.period_ns:
            raise RunError(
                f"{where}: UART {rounds_us.argmax() + 1} takes {slowest_us / 1e3:.1f} ms for its servos, too long for "
                f"rate_hz = {self._wiring.robot.rate_hz:g}. Raise its baud rate, share them among more UARTs, or "
                f"lower rate_hz to {1e6 // slowest_us:.0f}."
            )

    def _bind(self) -> None:
        """Allocate the State and Command packets, and compile the kernels that read and write them in place."""
        signals = self._wiring.signals
        self._servos = _servo_units(self._config)
        self._state = new("State")
        self._state_bytes = self._state.view(np.uint8).data
        self._summary = self._state[["time_us", "phase", "latch", "watchdog_reset", "lost", "corrupt"]]
        command = new("Command")
        self._command_bytes = command.view(np.uint8).data[: wire_size(command, len(self._servos))]
        self._order = command["order"]
        self._state_us = command["state_us"]
        analogs, self._input_stamps_ns = _analog_units(self._config, self._wiring)

        states = self._state["servos"][0]
        readings = signals.reading[0]
        self._read_servos = bind(cycle.read_servos, self._servos, states, readings, C.SERVO_FRESH, then=(0, 0, 0))
        self._read_analogs = bind(cycle.read_analogs, analogs, self._state["analogs"][0], signals.values[0])
        self._write_goals = bind(cycle.write_goals, self._servos, signals.output[0], command["goals"][0])


def _servo_units(config: BoardConfig) -> Table:
    """Return a ServoUnits for each servo."""
    table = np.zeros(len(config.servos), cycle.ServoUnits.dtype)
    for row, servo in zip(table, config.servos, strict=True):
        row["joint_index"] = servo.joint_index
        row["centre"], row["rad_per_count"] = servo.scale
        row["measured_us"] = -1
        if servo.dynamixel:
            row["rad_s_per_count"] = PROTOCOL_2.rad_s_per_count
            row["nm_per_count"] = servo.dynamixel.model.nm_per_count
    return table


def _analog_units(config: BoardConfig, wiring: Wiring) -> tuple[Table, list[Ints]]:
    """Return an AnalogUnits for each analog input, and the time stamp of each named input."""
    signals = wiring.signals
    feet = len(config.settings.foot_loads)
    columns = [*signals.columns(signals.add("foot_load_n", feet))] if feet else []
    switch_columns = []
    stamps_ns = []
    for name, named_input in wiring.inputs.items():
        values, stamp_ns = named_input.blocks(name, signals)
        columns += [*signals.columns(values)]
        if not named_input.per_volt:
            switch_columns += [*signals.columns(values)]
        stamps_ns.append(stamp_ns)
    (battery_column,) = signals.columns(signals.blocks["battery_v"])
    if config.settings.battery:
        columns.append(battery_column)

    table = np.zeros(len(columns), cycle.AnalogUnits.dtype)
    for row, column, analog in zip(table, columns, config.analogs, strict=True):
        row["column"] = column
        row["per_count"] = analog.per_volt * SUPPLY_V / C.ANALOG_FULL_SCALE
        row["offset"] = -analog.zero_v * analog.per_volt
        row["minimum"] = 1e-3 if column == battery_column else -math.inf  # A battery at 0 V would mean "not measured".
        row["is_switch"] = column in switch_columns
    return table, stamps_ns
