"""Blocking reads and writes of one servo's registers. Only set-up and scanning use them, never the control loop."""

from rtcontrol.errors import RunError
from rtcontrol.loop.device import Clock
from rtcontrol_drivers.dynamixel import protocol
from rtcontrol_drivers.dynamixel.models import FAMILIES, FEETECH, MODELS, Family
from rtcontrol_drivers.dynamixel.protocol import Decoder, pack, pack_sync_write, span
from rtcontrol_drivers.link import READ_BYTES, Line, Link

TRIES = 5  # How often a request or a write is attempted.
REPLY_TIMEOUT_NS = 30_000_000  # In addition to the time on the wire. It is longer than a USB latency timer of 16 ms.
EEPROM_WRITE_NS = 20_000_000  # The time that a servo is given to store a value.
BOOT_NS = 2_000_000_000  # The time that a servo is given to restart.
STATUS_OVERHEAD_BYTES = 11  # The size of a 2.0 status packet with no data. A 1.0 packet is shorter.


class Bus:
    """The servos of one family on a link. Registers are named as in `Family.registers`.

    The message of a RunError from this class starts with a verb. The caller puts the servo's name in front of it.
    """

    def __init__(self, link: Link, line: Line, clock: Clock, family: Family, before_retry: bytes = b"") -> None:
        """`before_retry` is a packet that gets no reply. It is sent ahead of each request that has to be repeated."""
        self._before_retry = before_retry
        self.link = link
        self.line = line
        self.clock = clock
        self.family = family
        self.heard_noise = False  # Whether the last request received bytes that were not a valid reply.
        self._heard_request = False  # Whether the last request received a copy of itself.

    def ping(self, servo_id: int, tries: int = TRIES) -> bool:
        """Return whether a servo with this id answers."""
        reply_size = 3 if self.family.version == 2 else 0
        if self._ask(servo_id, protocol.PING, b"", reply_size, tries) is not None:
            return True
        if self.family.version == 1 and self._heard_request:
            # With only the voltage error bit set, the reply to a ping has the same bytes as the ping. That cannot be
            # told from an adapter's echo, so try a read instead. No other read has this size.
            request = pack(1, servo_id, protocol.READ, span(1, 0, 3))
            return any(self._ask_once(servo_id, request, 3) is not None for _ in range(tries))
        return False

    def identify(self, servo_id: int) -> str | None:
        """Return the model name of the servo with this id, or None. Every family is tried, this bus's own first."""
        for family in sorted(FAMILIES, key=lambda family: family is not self.family):
            register = family.registers["model"]
            bus = self if family is self.family else Bus(self.link, self.line, self.clock, family, self._before_retry)
            parameters = span(family.version, register.address, register.size)
            data = bus._ask(servo_id, protocol.READ, parameters, register.size, tries=2)
            for model in MODELS.values():
                if data and model.family is family and model.number == register.decode(data):
                    return model.name
        return None

    def get(self, servo_id: int, name: str) -> int:
        """Read a register, and return its value."""
        register = self.family.registers[name]
        return register.decode(self.read(servo_id, register.address, register.size))

    def ensure(self, servo_id: int, name: str, value: int) -> None:
        """Write a register unless it already holds this value, and read it back. See `ensure_bytes`."""
        register = self.family.registers[name]
        self.ensure_bytes(servo_id, name, register.address, register.encode(value))

    def ensure_bytes(self, servo_id: int, name: str, address: int, data: bytes) -> None:
        """Write `data` and read it back. Nothing is written if the servo already has it, because EEPROM wears out."""
        is_eeprom = self.family.is_eeprom(address)
        needs_unlocking = is_eeprom and self.family is FEETECH
        for _ in range(TRIES):
            if self.read(servo_id, address, len(data)) == data:
                return
            if needs_unlocking:
                self.ensure(servo_id, "lock", 0)
            # A sync write never gets a reply, so it works the same at every Status Return Level.
            self.link.write(pack_sync_write(self.family.version, address, {servo_id: data}))
            if is_eeprom:
                self.clock.wait_until(self.clock.now_ns() + EEPROM_WRITE_NS)
            if needs_unlocking:
                self.ensure(servo_id, "lock", 1)
        raise RunError(f"does not accept a new value for {name} (address {address}). Cycle its power.")

    def read(self, servo_id: int, address: int, size: int) -> bytes:
        """Return `size` bytes of the servo's control table."""
        data = self._ask(servo_id, protocol.READ, span(self.family.version, address, size), size)
        if data is None:
            raise RunError(
                f"does not answer a read of address {address}. Check its cable, and that its Status Return Level is 2."
            )
        return data

    def reboot(self, servo_id: int) -> None:
        """Restart a Protocol 2.0 servo, and wait until it answers again."""
        self._ask(servo_id, protocol.REBOOT, b"", 0, tries=1)
        self.clock.wait_until(self.clock.now_ns() + REPLY_TIMEOUT_NS)
        self.ping(servo_id, tries=BOOT_NS // REPLY_TIMEOUT_NS)

    def _ask(self, servo_id: int, instruction: int, parameters: bytes, size: int, tries: int = TRIES) -> bytes | None:
        """Send an instruction, and return the `size` bytes of data in the reply. Returns None if no reply comes."""
        request = pack(self.family.version, servo_id, instruction, parameters)
        self.heard_noise = False
        self._heard_request = False
        for attempt in range(tries):
            data = self._ask_once(servo_id, self._before_retry + request if attempt else request, size)
            if data is None:
                continue
            # After a retry, more replies to this read may be on their way, and could be mistaken for the next read's.
            # Replies keep their order, so they have all arrived once a ping has been answered.
            if attempt > 0 and instruction == protocol.READ and not self.ping(servo_id):
                return None
            return data
        return None

    def _ask_once(self, servo_id: int, request: bytes, size: int) -> bytes | None:
        self.link.reset()
        self.link.write(request)
        wire_ns = round((len(request) + size + STATUS_OVERHEAD_BYTES) * self.line.byte_ns)
        deadline_ns = self.clock.now_ns() + REPLY_TIMEOUT_NS + wire_ns
        received = b""
        while len(received) < READ_BYTES and (data := self.link.read(deadline_ns)):
            received += data
            # Some adapters echo what the host sends, and in Protocol 1.0 that echo would look like a reply.
            body = find_status(self.family.version, received.removeprefix(request), servo_id, size)
            if body is not None:
                return body[self.family.version :]
        self._heard_request |= received.startswith(request)
        self.heard_noise |= bool(received.removeprefix(request))
        return None


def find_status(version: int, received: bytes, servo_id: int, size: int) -> bytes | None:
    """Return the body of the first status packet from this servo that has `size` bytes of data, or None."""
    for packet in Decoder(version, 2 * size + 4).feed(received):
        is_status = version == 1 or packet.body[0] == protocol.STATUS
        if packet.servo_id == servo_id and is_status and len(packet.body) == version + size:
            return packet.body
    return None
