"""The `witmotion` driver. It configures the module, decodes its stream, and stores the samples in `signals.imu`."""

import math
from typing import Annotated, Literal

import msgspec

from rtcontrol.errors import RunError
from rtcontrol.files import Section, convert
from rtcontrol.loop.device import Wiring
from rtcontrol.maths.rotations import from_rpy
from rtcontrol_drivers.counters import CORRUPT, LOST
from rtcontrol_drivers.faults import Faults, require_effective
from rtcontrol_drivers.found import Found, Search
from rtcontrol_drivers.imu.checks import require_consistent_attitude
from rtcontrol_drivers.imu.serial_stream import StreamingImu, drain, find_line, listen
from rtcontrol_drivers.imu.witmotion import protocol
from rtcontrol_drivers.imu.witmotion.emulator import EmulatedWitmotion
from rtcontrol_drivers.imu.witmotion.protocol import Decoder, Sample
from rtcontrol_drivers.link import Line, Link

MIN_BAUD = 115_200  # This carries 200 samples a second, each with 2.9 ms on the wire.
LISTEN_NS = 250_000_000  # Long enough for two samples at the factory's rate of 10 Hz.
START_TRIES = 4  # How often to listen for the first packets. A module that was just switched on needs a moment.
CONFIGURE_TRIES = 3  # Commands get no reply, so they are sent again if the rate has not changed.
MIN_RATE_SHARE = 0.7  # The module has accepted the new rate if at least this share of the expected samples arrives.
SPARE_SAMPLES = 2  # This many samples may be lost or late before the others count as older than their read.
# The sensor counts as frozen if its samples stay the same for this long. The time is long because, at rest, a real
# module repeats some samples and zeroes its gyro.
FROZEN_NS = 1_000_000_000
# The bandwidth to set for each sample rate in Hz. If the bandwidth is below the sample rate, a module repeats samples.
BANDWIDTHS_HZ = {50: 94, 100: 184, 200: 256}
RAISE_BAUD = f"Set the module to {MIN_BAUD} baud, as docs/hardware/witmotion.md shows"


class Settings(Section, frozen=True):
    """The device's table in the robot file."""

    port: str = "/dev/ttyUSB0"
    baud: Annotated[int, msgspec.Meta(ge=4800, le=921_600)] = MIN_BAUD
    rate_hz: Literal[50, 100, 200] | None = None  # By default 200, or the module's own rate if that is fixed.
    faults: Faults = Faults()


class Witmotion(StreamingImu):
    """A WitMotion module. Each tick gets the newest attitude, and the mean gyro and accelerometer for that tick.

    The stream has no usable time stamps, so a sample gets the time at which it is read, minus its time on the wire.
    If too few samples have come since the last read, the stream may have stopped in between. They then get the time by
    which that many would have arrived.
    """

    part = "a WitMotion module"

    def __init__(self, wiring: Wiring) -> None:
        settings = convert(wiring.settings, Settings, wiring.where)
        self._settings = settings
        line = Line(settings.port, settings.baud)
        self._wire_ns = round(protocol.SAMPLE_BYTES * line.byte_ns)
        self._last: Sample | None = None
        self._changed_ns = 0  # When a sample last differed from the one before it.
        self._read_ns = 0  # When samples were last read, or the port was emptied.
        super().__init__(wiring, line, settings.faults, EmulatedWitmotion)

    @classmethod
    def compile(cls, wiring: Wiring) -> None:
        """Compile the kernel that converts a module's Euler angles."""
        from_rpy(0.0, 0.0, 0.0)

    @staticmethod
    def scan(search: Search) -> list[Found]:
        """Listen for packets at each of the usual baud rates. Nothing is written to the port."""

        def hears_imu(link: Link) -> bool:
            return protocol.has_packets(listen(link, search.clock, LISTEN_NS))

        line = find_line(search, Settings, EmulatedWitmotion, protocol.BAUDS, hears_imu)
        if line is None:
            return []
        notes = [f"This baud rate is too slow. {RAISE_BAUD}, and scan again."] if line.baud < MIN_BAUD else []
        return [Found("imu", {"driver": "witmotion", "port": line.port, "baud": line.baud}, notes=notes)]

    def prepare(self) -> None:
        """Configure the module again, in case it has restarted, and check its attitude."""
        require_effective(self._wiring, self._settings.faults)
        self._start()
        require_consistent_attitude(self._wiring, "reset its angle reference and mounting with the maker's tool")
        self._just_prepared = True

    def collect(self, deadline_ns: int) -> None:
        """Store the samples that have arrived. This waits only in the first tick after `prepare`."""
        if self._just_prepared:
            self._just_prepared = False
            self._catch_up()
        elif data := drain(self.link):
            self._decode(data)

    def _catch_up(self) -> None:
        """Wait for a fresh sample. While other devices were set up, the port's buffer may have overflowed."""
        self.link.reset()
        self._decoder.restart()
        self._read_ns = self._now_ns()
        end_ns = self._now_ns() + self._wiring.robot.timeout_ns // 2  # Longer than a sample's period.
        old_stamp_ns = int(self._stamp_ns[0])
        while self._stamp_ns[0] == old_stamp_ns and self._now_ns() < end_ns:
            self._decode(self.link.read(end_ns))

    def _decode(self, data: bytes) -> None:
        decoder = self._decoder
        samples = decoder.feed(data)
        if decoder.lost or decoder.corrupt:
            self._errors[LOST] += decoder.lost
            self._errors[CORRUPT] += decoder.corrupt
            decoder.lost = 0
            decoder.corrupt = 0
        if samples:
            self._store(samples)

    def _store(self, samples: list[Sample]) -> None:
        now_ns = self._now_ns()
        arrived_ns = min(now_ns, self._read_ns + (len(samples) + SPARE_SAMPLES) * self._sample_period_ns)
        self._read_ns = now_ns
        samples = samples[-self._window_samples :]
        if samples[-1] != self._last:
            self._last = samples[-1]
            self._changed_ns = now_ns
        if now_ns - self._changed_ns > FROZEN_NS:
            return
        accelerometers, gyros, attitudes = zip(*samples, strict=True)
        self._accelerometer[:] = [sum(axis) / len(samples) for axis in zip(*accelerometers, strict=True)]
        self._gyro[:] = [sum(axis) / len(samples) for axis in zip(*gyros, strict=True)]
        self._attitude[:] = attitudes[-1]
        self._stamp_ns[0] = arrived_ns - self._wire_ns

    def _start(self) -> None:
        """Configure the module, and measure its rate. Nothing is written until its packets have come from the port."""
        wiring = self._wiring
        settings = self._settings
        if settings.baud < MIN_BAUD:
            raise RunError(f"{wiring.where}: {settings.baud} baud is too slow. {RAISE_BAUD}, and set baud to that.")
        self.link.reset()
        if not any(protocol.has_packets(listen(self.link, wiring.clock, LISTEN_NS)) for _ in range(START_TRIES)):
            raise RunError(
                f"{wiring.where}: the IMU sends no packets on {settings.port} at {settings.baud} baud. Check its power "
                "and cable; `rtcontrol scan` finds its port and baud. Most new modules use 9600 baud."
            )
        wanted_hz = settings.rate_hz or max(BANDWIDTHS_HZ)
        for _ in range(CONFIGURE_TRIES):
            self._configure(wanted_hz)
            self._decoder = Decoder()
            started_ns = self._now_ns()
            samples = self._decoder.feed(listen(self.link, wiring.clock, LISTEN_NS))
            rate_hz = len(samples) * 1e9 / (self._now_ns() - started_ns)
            if MIN_RATE_SHARE * wanted_hz <= rate_hz <= wanted_hz / MIN_RATE_SHARE:
                break
        else:
            if settings.rate_hz:
                raise RunError(
                    f"{wiring.where}: the IMU sends {rate_hz:.0f} samples a second, and does not accept rate_hz = "
                    f"{wanted_hz}. Remove rate_hz, or save that rate in the module with the maker's tool."
                )
        self._require_rate(rate_hz)
        self._window_samples = math.ceil(2 * rate_hz / wiring.robot.rate_hz)  # The most samples that one tick averages.
        self._decoder.lost = 0
        self._decoder.corrupt = 0
        self._sample_period_ns = round(1e9 / rate_hz)
        self._read_ns = self._now_ns()
        self._store(samples[-1:])

    def _configure(self, rate_hz: int) -> None:
        """Send the settings, and discard what the module sends until they have taken effect. Nothing is saved."""
        clock = self._wiring.clock
        registers = {
            protocol.CONTENT: protocol.content_bits(protocol.WANTED_TYPES),
            protocol.RATE: protocol.RATE_CODES[rate_hz],
            protocol.BANDWIDTH: protocol.BANDWIDTH_CODES[BANDWIDTHS_HZ[rate_hz]],
            protocol.ALGORITHM: protocol.SIX_AXIS,
        }
        for register, value in registers.items():
            for command in (protocol.command(protocol.KEY, protocol.UNLOCK), protocol.command(register, value)):
                self.link.write(command)
                listen(self.link, clock, protocol.COMMAND_GAP_NS)
        listen(self.link, clock)

    def _require_rate(self, rate_hz: float) -> None:
        """Refuse a rate at which one lost sample would stop the robot."""
        timeout_s = self._wiring.robot.timeout_ns / 1e9
        if rate_hz == 0 or 2 / rate_hz + self._wire_ns / 1e9 > timeout_s:
            raise RunError(
                f"{self._wiring.where}: the IMU sends {rate_hz:.0f} complete samples a second, too few for a timeout "
                f"of {timeout_s * 1e3:g} ms. With the maker's tool, save a rate of 200 Hz in it, and turn on "
                "acceleration, angular velocity and quaternion. If it is at 200 Hz already, raise timeout_s to 0.02."
            )
