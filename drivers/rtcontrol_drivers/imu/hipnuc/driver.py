"""The `hipnuc` driver. It decodes the stream of frames, checks them, and stores them in `signals.imu`."""

import itertools
import math
import statistics
from typing import Annotated, Literal

import msgspec

from rtcontrol.errors import RunError
from rtcontrol.files import Section, convert
from rtcontrol.loop.device import Wiring
from rtcontrol_drivers.counters import CORRUPT, LOST
from rtcontrol_drivers.faults import Faults, require_effective
from rtcontrol_drivers.found import Found, Search
from rtcontrol_drivers.imu.checks import require_consistent_attitude
from rtcontrol_drivers.imu.hipnuc import protocol
from rtcontrol_drivers.imu.hipnuc.emulator import EmulatedHipnuc
from rtcontrol_drivers.imu.hipnuc.protocol import DEGREE_RAD, FRAME_BYTES, G_M_S2, Decoder, Frame
from rtcontrol_drivers.imu.serial_stream import StreamingImu, drain, find_line, listen
from rtcontrol_drivers.link import Line, Link

MAX_LINE_LOAD = 0.9  # The share of the serial line's capacity that the frames may use.
# A frame with a larger acceleration or angular rate than these is corrupt. Both are far past any model's range.
MAX_G = 100.0
MAX_DEG_S = 10_000.0
FROZEN_MS = 50  # The sensor counts as frozen if its values stay the same this long. Noise normally changes them.
CLOCK_ERROR = 0.02  # The share by which the device's clock may run slower than the host's.
START_TRIES = 10  # How often to listen for a first frame. A module that was just switched on needs a moment.
SLOW_BAUD_NOTE = (
    "At this baud rate a frame arrives 7 ms late. Send the IMU `SERIALCONFIG 921600` and `SAVECONFIG`, and scan again."
)


class Settings(Section, frozen=True):
    """The device's table in the robot file."""

    port: str = "/dev/ttyUSB0"
    baud: Annotated[int, msgspec.Meta(ge=57_600, le=4_000_000)] = protocol.FACTORY_BAUD
    rate_hz: Literal[50, 100, 200, 250, 500, 1000] | None = None
    faults: Faults = Faults()

    def __post_init__(self) -> None:
        if self.rate_hz and self.rate_hz > self._most_hz:
            raise ValueError(
                f"{self.baud} baud carries {self._most_hz:.0f} frames a second, too few for rate_hz = {self.rate_hz}. "
                "Lower rate_hz, or send the IMU `SERIALCONFIG 921600` and `SAVECONFIG`, and set baud = 921600."
            )

    @property
    def frames_hz(self) -> int:
        """The frame rate to ask for: `rate_hz` or, by default, the highest up to 500 Hz that the line carries."""
        return self.rate_hz or next(rate for rate in (500, 200, 100, 50) if rate <= self._most_hz)

    @property
    def _most_hz(self) -> float:
        return MAX_LINE_LOAD * 1e9 / (FRAME_BYTES * Line(self.port, self.baud).byte_ns)


class Hipnuc(StreamingImu):
    """A HiPNUC module. Each tick gets the newest attitude, and the mean gyro and accelerometer for that tick."""

    part = "a HiPNUC"
    _last: Frame  # The frame that arrived most recently.
    _offset_ns: int  # The host's time minus the device's time.

    def __init__(self, wiring: Wiring) -> None:
        settings = convert(wiring.settings, Settings, wiring.where)
        self._settings = settings
        line = Line(settings.port, settings.baud)
        self._wire_ns = round(FRAME_BYTES * line.byte_ns)
        self._window_ms = 2 * wiring.robot.period_ns / 1e6  # A tick averages no frames that are older than this.
        super().__init__(wiring, line, settings.faults, EmulatedHipnuc)

    @staticmethod
    def scan(search: Search) -> list[Found]:
        """Listen for frames at each of the usual baud rates. Nothing is written to the port."""

        def hears_imu(link: Link) -> bool:
            return protocol.has_frame(listen(link, search.clock))

        line = find_line(search, Settings, EmulatedHipnuc, protocol.BAUDS, hears_imu)
        if line is None:
            return []
        notes = [SLOW_BAUD_NOTE] if line.baud == protocol.FACTORY_BAUD else []
        return [Found("imu", {"driver": "hipnuc", "port": line.port, "baud": line.baud}, notes=notes)]

    def prepare(self) -> None:
        """Set the frame rate again, in case the module has restarted, and check its attitude."""
        require_effective(self._wiring, self._settings.faults)
        self._start()
        require_consistent_attitude(self._wiring, "set its axes to ENU with the maker's tool")
        self._just_prepared = True

    def collect(self, deadline_ns: int) -> None:
        """Store the frames that have arrived. This waits only in the first tick after `prepare`."""
        if data := drain(self.link):
            self._decode(data)
        if self._just_prepared:
            self._just_prepared = False
            self._catch_up()

    def _catch_up(self) -> None:
        """Wait for a fresh frame. While other devices were set up, the port's buffer may have overflowed."""
        wait_ns = self._wiring.robot.timeout_ns // 2  # Longer than a frame's period, but too short to time out.
        end_ns = self._now_ns() + wait_ns
        while (now_ns := self._now_ns()) < end_ns and now_ns - self._stamp_ns[0] > wait_ns:
            self._decode(self.link.read(end_ns))

    def _decode(self, data: bytes) -> None:
        frames, corrupt = self._decoder.feed(data)
        if corrupt:
            self._errors[CORRUPT] += corrupt
        if frames:
            self._store(frames)

    def _store(self, frames: list[Frame]) -> None:
        before_ms = self._last.time_ms
        usable = [frame for frame in frames if self._accept(frame)]
        # Frames are stamped from the device's clock, so that a frame that waited in a queue counts as old. The offset
        # between the two clocks is taken from the frame that arrived with the least delay so far.
        newest_ms = frames[-1].time_ms
        offset_ns = self._now_ns() - self._wire_ns - newest_ms * 1_000_000
        if newest_ms >= before_ms:  # Otherwise the device's clock has wrapped around, or was set.
            most_drift_ns = round((newest_ms - before_ms) * CLOCK_ERROR * 1e6)
            offset_ns = min(offset_ns, self._offset_ns + most_drift_ns)
        self._offset_ns = offset_ns
        recent = [frame for frame in usable if 0 <= newest_ms - frame.time_ms <= self._window_ms]
        if not recent:
            return
        motions = [frame.motion for frame in recent]
        accel_x, accel_y, accel_z, gyro_x, gyro_y, gyro_z = map(sum, zip(*motions, strict=True))
        accel_scale = G_M_S2 / len(recent)
        gyro_scale = DEGREE_RAD / len(recent)
        self._accelerometer[:] = accel_x * accel_scale, accel_y * accel_scale, accel_z * accel_scale
        self._gyro[:] = gyro_x * gyro_scale, gyro_y * gyro_scale, gyro_z * gyro_scale
        self._attitude[:] = recent[-1].attitude
        self._stamp_ns[0] = recent[-1].time_ms * 1_000_000 + offset_ns

    def _accept(self, frame: Frame) -> bool:
        """Count the frames lost before this one, and return whether it is new and plausible.

        A value that is not finite is accepted, so that the loop stops the robot and reports that value.
        """
        last = self._last
        self._last = frame
        gap_ms = frame.time_ms - last.time_ms
        if 1.5 * self._period_ms < gap_ms < 1000:  # A longer gap means that the device's clock has jumped.
            self._errors[LOST] += round(gap_ms / self._period_ms) - 1
        if frame.motion != last.motion:
            self._changed_ms = frame.time_ms
        acceleration_g = math.hypot(*frame.motion[:3])
        rate_deg_s = math.hypot(*frame.motion[3:])
        quaternion_norm = math.hypot(*frame.attitude)
        is_plausible = 0 < acceleration_g < MAX_G and rate_deg_s < MAX_DEG_S and 0.9 < quaternion_norm < 1.1
        if not is_plausible and math.isfinite(acceleration_g + rate_deg_s + quaternion_norm):
            self._errors[[LOST, CORRUPT]] += 1
            return False
        return gap_ms != 0 and abs(frame.time_ms - self._changed_ms) < FROZEN_MS

    def _start(self) -> None:
        """Set the frame rate, and measure it. Nothing is written to the port until a HiPNUC frame has come from it."""
        wiring = self._wiring
        settings = self._settings
        link = self.link
        link.reset()
        if not any(protocol.has_frame(listen(link, wiring.clock)) for _ in range(START_TRIES)):
            raise RunError(
                f"{wiring.where}: the IMU sends no frames on {settings.port} at {settings.baud} baud. Check its power "
                "and cable; `rtcontrol scan` finds its port and baud."
            )
        link.write(protocol.rate_command(settings.frames_hz))
        listen(link, wiring.clock)  # Discard the frames that were sent at the old rate.
        self._decoder = Decoder()
        frames, _ = self._decoder.feed(listen(link, wiring.clock))
        gaps_ms = [after.time_ms - before.time_ms for before, after in itertools.pairwise(frames)]
        period_ms = statistics.median_low(gaps_ms or [0])
        timeout_ms = wiring.robot.timeout_ns / 1e6
        if not 0 < 2 * period_ms + self._wire_ns / 1e6 <= timeout_ms:  # One lost frame must not stop the robot.
            found = f"an HI91 frame every {period_ms} ms" if period_ms > 0 else "no HI91 frames whose time advances"
            raise RunError(
                f"{wiring.where}: the IMU sends {found}, and the robot's timeout is {timeout_ms:g} ms. Send it "
                "`SERIALCONFIG 921600`, `LOG HI91 ONTIME 0.002` and `SAVECONFIG`, and set baud = 921600."
            )
        self._period_ms = period_ms
        self._last = frames[-2]
        self._changed_ms = frames[-2].time_ms
        self._offset_ns = self._now_ns() - self._last.time_ms * 1_000_000
        self._store(frames[-1:])
