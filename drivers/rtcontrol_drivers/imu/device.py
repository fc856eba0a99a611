"""The base class of the IMU drivers."""

from typing import ClassVar

from rtcontrol.errors import InputError
from rtcontrol.loop.device import Device, Wiring
from rtcontrol_drivers.counters import error_counters


class ImuDevice(Device):
    """A device that is the robot's IMU and nothing else. It keeps a view of each field of `signals.imu`."""

    part: ClassVar[str]  # The IMU's name in messages, with its article.

    def __init__(self, wiring: Wiring) -> None:
        """Refuse a robot file that gives this device joints, or does not use it as the IMU."""
        if wiring.joints or wiring.robot.imu.device != wiring.name:
            raise InputError(f'{wiring.where}: {self.part} serves only the IMU. Put device = "{wiring.name}" in [imu].')
        self._wiring = wiring
        imu = wiring.signals.imu
        self._gyro = imu["gyro"][0]
        self._accelerometer = imu["accelerometer"][0]
        self._attitude = imu["attitude"][0]
        self._stamp_ns = imu["stamp_ns"]
        self._status = imu["status"]
        self._errors = error_counters(wiring)
