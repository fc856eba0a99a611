"""An emulated WitMotion module: it streams packets by its own clock, and obeys the commands that configure it."""

import math
from collections.abc import Sequence

from rtcontrol.maths.rotations import Quaternion, Vector, to_rpy
from rtcontrol_drivers.imu.emulated_stream import EmulatedStream
from rtcontrol_drivers.imu.fusion import SensorSpecs
from rtcontrol_drivers.imu.witmotion import protocol

# The ranges are the maker's. The noise figures are typical for a module of this class.
SPECS = SensorSpecs(math.radians(0.07), 0.02, math.radians(2000), 16 * 9.8)
REST_RAD_S = math.radians(0.3)  # A real module reports exactly zero at rest. The threshold for rest is a guess.
UNLOCKED_NS = 10_000_000_000  # How long the registers stay writable after the unlock command.
RATES_HZ = {code: rate_hz for rate_hz, code in protocol.RATE_CODES.items()}

FACTORY_RATE_HZ = 10
FACTORY_TYPES = (protocol.ACCELERATION, protocol.ANGULAR_RATE, protocol.ANGLES, protocol.MAGNETIC_FIELD)
FACTORY_REGISTERS = {
    protocol.CONTENT: protocol.content_bits(FACTORY_TYPES),
    protocol.RATE: protocol.RATE_CODES[FACTORY_RATE_HZ],
}


class EmulatedWitmotion(EmulatedStream):
    """An emulated WT901. Its settings are registers, which can be written after the unlock command."""

    specs = SPECS

    def _restore_factory_settings(self) -> None:
        self.registers = dict(FACTORY_REGISTERS)
        self._locked_from_ns = 0

    def _period_ns(self) -> int:
        return 10**9 // RATES_HZ.get(self.registers[protocol.RATE], FACTORY_RATE_HZ)

    def _obey(self, now_ns: int) -> list[bytes]:
        while len(self._received) >= protocol.COMMAND.size:
            start, register, value = protocol.COMMAND.unpack_from(self._received)
            if start != protocol.COMMAND_START:
                self._received = self._received[1:]
                continue
            self._received = self._received[protocol.COMMAND.size :]
            if register == protocol.KEY and value == protocol.UNLOCK:
                self._locked_from_ns = now_ns + UNLOCKED_NS
            elif now_ns < self._locked_from_ns:
                self.registers[register] = value
        return []  # The module answers no command.

    def _pack_sample(self, uptime_ns: int, gyro: Vector, accelerometer: Vector, attitude: Quaternion) -> bytes:
        if math.hypot(*gyro) < REST_RAD_S:
            gyro = (0.0, 0.0, 0.0)
        # The fourth value of most packets is the temperature or a version number, which is left at zero here.
        packets = {
            protocol.ACCELERATION: _counts((*accelerometer, 0), protocol.ACCELERATION_UNIT_M_S2),
            protocol.ANGULAR_RATE: _counts((*gyro, 0), protocol.RATE_UNIT_RAD_S),
            protocol.ANGLES: _counts((*to_rpy(attitude), 0), protocol.ANGLE_UNIT_RAD),
            protocol.MAGNETIC_FIELD: [0, 0, 0, 0],
            protocol.QUATERNION: _counts(attitude, protocol.QUATERNION_UNIT),
        }
        enabled = [each for each in packets if self.registers[protocol.CONTENT] & protocol.content_bits([each])]
        return b"".join(protocol.pack(packet_type, packets[packet_type]) for packet_type in enabled)


def _counts(values: Sequence[float], unit: float) -> list[int]:
    return [min(max(round(value / unit), -32768), 32767) for value in values]
