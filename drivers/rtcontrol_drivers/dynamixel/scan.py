"""Finding the servos on a port, and changing a servo's id or baud rate. Nothing here enables a servo's torque."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator

from rtcontrol.errors import InputError, RunError
from rtcontrol.loop.device import Clock, Wiring
from rtcontrol_drivers.dynamixel import protocol
from rtcontrol_drivers.dynamixel.bus import EEPROM_WRITE_NS, REPLY_TIMEOUT_NS, Bus
from rtcontrol_drivers.dynamixel.emulator import Chain
from rtcontrol_drivers.dynamixel.models import AX, FEETECH, MODELS, PROTOCOL_1, PROTOCOL_2, Family
from rtcontrol_drivers.dynamixel.servo import Servo
from rtcontrol_drivers.dynamixel.settings import read_settings
from rtcontrol_drivers.emulate import MemoryLink
from rtcontrol_drivers.found import Actuator, Found, Search
from rtcontrol_drivers.link import READ_BYTES, Line, Link, SerialLink

BAUDS = (1_000_000, 57_600, 115_200, 500_000, 2_000_000, 3_000_000, 4_000_000)  # The most common rates first.
IDS = range(protocol.MAX_ID + 1)
# For each family, the value of the Baud Rate register that selects each rate.
BAUD_CODES = {
    PROTOCOL_2: {9600: 0, 57_600: 1, 115_200: 2, 1_000_000: 3, 2_000_000: 4, 3_000_000: 5, 4_000_000: 6},
    PROTOCOL_1: {9600: 207, 57_600: 34, 115_200: 16, 500_000: 3, 1_000_000: 1, 2_000_000: 0},
    AX: {9600: 207, 57_600: 34, 115_200: 16, 250_000: 7, 500_000: 3, 1_000_000: 1},
    FEETECH: {38_400: 7, 57_600: 6, 115_200: 4, 250_000: 2, 500_000: 1, 1_000_000: 0},
}
PING_WAIT_NS = 2_000_000  # A servo starts to answer within 0.5 ms, and USB adds 1 ms.
PING_REPLY_BYTES = 14
MAX_GARBLED_IDS = 8  # Noise on the line can garble every id, and checking each of them is slow.
Opener = Callable[[Line], Link]  # Opens a real or an emulated link.


def scan(search: Search) -> list[Found]:
    """Ping every id at every common baud rate. Returns one device for each rate and protocol that answers."""
    reached = reach(search)
    if not reached:
        return []
    port, open_link = reached
    rates = bauds(search.baud)
    found = []
    for k, baud in enumerate(rates):
        search.progress(k / len(rates))
        found += scan_at(port, baud, open_link, search.clock)
    if len(found) > 1:
        found[-1].notes.append(
            "All servos on a port need the same protocol and baud rate. Move these servos to another port, or use "
            "--new-baud."
        )
    return found


def bauds(only: int | None) -> tuple[int, ...]:
    """Return the baud rates to try: `only` if it is given, and otherwise all the common rates."""
    return (only,) if only else BAUDS


def reach(search: Search) -> tuple[str, Opener] | None:
    """Return the port's path and a function that opens it, or None if servos cannot be on this kind of port."""
    if search.wiring:
        return _emulate(search.wiring)
    if search.kind != "serial":
        return None
    return search.port, functools.partial(SerialLink, clock=search.clock, where="scan")


def scan_at(port: str, baud: int, open_link: Opener, clock: Clock) -> list[Found]:
    """Return one device for each protocol in which servos answer at this baud rate."""
    line = Line(port, baud)
    found = []
    with contextlib.closing(open_link(line)) as link:
        for family in (PROTOCOL_2, PROTOCOL_1):
            actuators, notes = identify(Bus(link, line, clock, family), IDS)
            if actuators or notes:
                names = [name for name, model in MODELS.items() if model.family is FEETECH]
                is_feetech = actuators and all(actuator.settings.get("model") in names for actuator in actuators)
                driver = "feetech" if is_feetech else "dynamixel"
                found.append(Found("servos", {"driver": driver, "port": port, "baud": baud}, actuators, notes))
    return found


def identify(bus: Bus, ids: Iterable[int]) -> tuple[list[Actuator], list[str]]:
    """Return the usable servos among `ids`, and a note about each id that answers but cannot be used."""
    answering, garbled = _sweep(bus, ids)
    models = {servo_id: bus.identify(servo_id) for servo_id in answering}
    unknown_ids = [servo_id for servo_id, model in models.items() if not model]
    notes = [
        f"id {servo_id} is not a supported model. Expected one of {', '.join(MODELS)}." for servo_id in unknown_ids
    ]
    for servo_id in garbled:
        if not bus.ping(servo_id, tries=2) and bus.heard_noise:
            notes.append(f"id {servo_id} gives a garbled answer. Two servos may share it: connect one at a time.")
    return [Actuator(servo_id, {"model": model}) for servo_id, model in models.items() if model], notes


def _sweep(bus: Bus, ids: Iterable[int]) -> tuple[list[int], list[int]]:
    """Ping each id once. Returns the ids that answered, and the ids whose ping was followed by invalid bytes.

    The wait after each ping is short. A late reply still counts, because every reply carries its servo's id.
    """
    link = bus.link
    version = bus.family.version
    received = {}
    pings = {servo_id: protocol.pack(version, servo_id, protocol.PING) for servo_id in ids}

    def listen(wait_ns: float) -> bytes:
        data = b""
        deadline_ns = bus.clock.now_ns() + round(wait_ns)
        while len(data) < READ_BYTES and (more := link.read(deadline_ns)):
            data += more
        return data

    for servo_id, ping in pings.items():
        link.write(ping)
        received[servo_id] = listen(PING_WAIT_NS + (len(ping) + PING_REPLY_BYTES) * bus.line.byte_ns)
    stream = b"".join(received.values()) + listen(REPLY_TIMEOUT_NS)
    # Some adapters echo what the host sends, and in Protocol 1.0 that echo would look like a reply.
    if sum(ping in stream for ping in pings.values()) > len(pings) / 2:
        for servo_id, ping in pings.items():
            stream = stream.replace(ping, b"", 1)
            received[servo_id] = received[servo_id].removeprefix(ping)
    answering = sorted({packet.servo_id for packet in protocol.Decoder(version, 8).feed(stream)} & pings.keys())
    garbled = [servo_id for servo_id, data in received.items() if data and servo_id not in answering]
    return answering, garbled[:MAX_GARBLED_IDS]


def readdress(line: Line, old_id: int, new_id: int, new_baud: int, open_link: Opener, clock: Clock) -> None:
    """Give a servo a new id and baud rate, and check that it answers with them."""
    new_line = Line(line.port, new_baud)
    where = f"{line.port}: id {old_id}"

    @contextlib.contextmanager
    def bus_on(bus_line: Line, family: Family) -> Iterator[Bus]:
        with contextlib.closing(open_link(bus_line)) as link:
            yield Bus(link, bus_line, clock, family)

    def write(bus: Bus, servo_id: int, name: str, value: int) -> None:
        address = bus.family.registers[name].address
        bus.link.write(protocol.pack_sync_write(bus.family.version, address, {servo_id: bytes([value])}))
        clock.wait_until(clock.now_ns() + 5 * EEPROM_WRITE_NS)

    with bus_on(line, PROTOCOL_2) as bus:
        model = bus.identify(old_id)
    if not model:
        raise RunError(f"{where} does not answer at {line.baud} baud.")
    family = MODELS[model].family
    if new_baud != line.baud and new_baud not in BAUD_CODES[family]:
        raise InputError(f"--new-baud: found {new_baud}. The {model} takes {', '.join(map(str, BAUD_CODES[family]))}.")
    # The id changes first, so a new id must be free at both baud rates.
    lines_to_check = {line, new_line} if new_id != old_id else {new_line} - {line}
    for checked in lines_to_check:
        with bus_on(checked, family) as bus:
            if bus.ping(new_id, tries=2) or bus.heard_noise:
                raise InputError(f"{line.port}: another servo has id {new_id} at {checked.baud} baud. Choose another.")
    with bus_on(line, family) as bus:
        if bus.get(old_id, "torque_enable"):
            raise RunError(f"{where} is holding. Support the robot, and switch the servos off and on.")
        if family is FEETECH:
            bus.ensure(old_id, "lock", 0)
        if new_id != old_id:
            write(bus, old_id, "id", new_id)
        if new_baud != line.baud:
            write(bus, new_id, "baud", BAUD_CODES[family][new_baud])
    with bus_on(new_line, family) as bus:
        if not bus.ping(new_id):
            raise RunError(
                f"{where} does not answer as id {new_id} at {new_baud} baud. Cycle its power, and scan again."
            )
        if family is FEETECH:
            bus.ensure(new_id, "lock", 1)


@functools.lru_cache(maxsize=8)  # The cache keeps a change made by `readdress` for the next scan.
def _emulate(wiring: Wiring) -> tuple[str, Opener]:
    """Emulate a robot file's servos, and return their port and its opener. Each answers only at its own baud rate."""
    settings, members = read_settings(wiring)
    servos = [Servo(member.id, member.model) for member in members]
    codes = {settings.baud: 0xFF} | BAUD_CODES[servos[0].family]  # 0xFF marks a rate that is not in the table.
    for servo in servos:
        servo["baud"] = codes[settings.baud]

    def open_link(line: Line) -> Link:
        chain = Chain(servos)
        chain.servos = [servo for servo in servos if servo["baud"] == codes.get(line.baud)]
        return MemoryLink(chain, line, wiring.clock)

    return settings.port, open_link
