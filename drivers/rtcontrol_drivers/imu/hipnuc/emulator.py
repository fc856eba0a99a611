"""An emulated HiPNUC module: it streams frames by its own clock, and obeys the command that sets its rate."""

from rtcontrol.maths.rotations import Quaternion, Vector
from rtcontrol_drivers.imu.emulated_stream import EmulatedStream
from rtcontrol_drivers.imu.fusion import SensorSpecs
from rtcontrol_drivers.imu.hipnuc import protocol
from rtcontrol_drivers.imu.hipnuc.protocol import DEGREE_RAD, G_M_S2

# Typical figures for a module of this class. They are not from the maker.
SPECS = SensorSpecs(0.1 * DEGREE_RAD, 0.015, 2000 * DEGREE_RAD, 12 * G_M_S2)
MAX_COMMAND_BYTES = 64


class EmulatedHipnuc(EmulatedStream):
    """An emulated module. Its only setting is the frame rate."""

    specs = SPECS

    def _restore_factory_settings(self) -> None:
        self._frame_period_ns = 10**9 // protocol.FACTORY_RATE_HZ

    def _period_ns(self) -> int:
        return self._frame_period_ns

    def _pack_sample(self, uptime_ns: int, gyro: Vector, accelerometer: Vector, attitude: Quaternion) -> bytes:
        motion = [value / G_M_S2 for value in accelerometer] + [value / DEGREE_RAD for value in gyro]
        return protocol.pack(uptime_ns // 1_000_000 % 2**32, motion, attitude)

    def _obey(self, now_ns: int) -> list[bytes]:
        self._received = self._received[-MAX_COMMAND_BYTES:]
        command = protocol.RATE_COMMAND.search(self._received)
        if not command:
            return []
        self._frame_period_ns = round(float(command[1]) * 1e9)
        self._received = b""
        return [b"OK\r\n"]
