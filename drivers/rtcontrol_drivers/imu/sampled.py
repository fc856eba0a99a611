"""The base class of the drivers for I2C IMUs. It locks the chip, starts and restarts the sampler, and serves `scan`."""

import contextlib
from collections.abc import Callable
from typing import ClassVar

from rtcontrol.loop.device import Wiring
from rtcontrol_drivers.faults import require_effective
from rtcontrol_drivers.found import Found, Search
from rtcontrol_drivers.helper_process import HelperProcess
from rtcontrol_drivers.imu.device import ImuDevice
from rtcontrol_drivers.imu.emulated_chip import EmulatedChip, EmulatedSampler
from rtcontrol_drivers.imu.i2c import Bus, ChipSettings
from rtcontrol_drivers.imu.sampler import open_bus, start_sampler
from rtcontrol_drivers.locks import lock_chip

ReadId = Callable[[int], int | None]  # Returns the ID of the chip at an I2C address, or None if none answers.


class SampledImu(ImuDevice):
    """An IMU that a helper process samples. A subclass's `collect` turns the sampler's records into `signals.imu`."""

    id_register: ClassVar[int]  # The register that identifies the chip.
    _sampler: HelperProcess | EmulatedSampler

    def __init__(self, wiring: Wiring, settings: ChipSettings, address: int) -> None:
        super().__init__(wiring)
        self._settings = settings
        # A tick averages only the samples that are at most this much older than the newest one.
        self._window_ns = 2 * max(wiring.robot.period_ns, settings.period_ns)
        self.emulator = self._emulate(wiring) if wiring.world else None
        with contextlib.ExitStack() as opened:
            if not self.emulator:
                opened.enter_context(lock_chip(settings.bus, address, wiring.where))
            self._start()
            self._opened = opened.pop_all()

    @classmethod
    def scan(cls, search: Search) -> list[Found]:
        """Look for the chip by reading its ID register at each address that it can have. Nothing is written."""

        def search_bus(bus: Bus, path: str) -> list[Found]:
            def read_id(address: int) -> int | None:
                try:
                    return bus.read_i2c_block_data(address, cls.id_register, 1)[0]
                except OSError:
                    return None

            return cls._find(read_id, path)

        if search.wiring:
            emulator = cls._emulate(search.wiring)
            return search_bus(emulator, emulator.settings.bus)
        if search.kind != "i2c":
            return []
        with open_bus(search.port) as bus:
            return search_bus(bus, search.port)

    def prepare(self) -> None:
        """Restart the sampler, and so configure the chip again, if the chip has been reset or has fallen silent."""
        if self.emulator:  # An I2C transfer is never split.
            require_effective(self._wiring, self.emulator.injector.faults, unsupported=["split_one_in"])
        self.collect(0)
        if self._status[0] or not self._is_fresh():
            self._sampler.close()
            self._start()

    def close(self) -> None:
        """End the sampler, and unlock the chip."""
        self._sampler.close()
        self._opened.close()

    def _is_fresh(self) -> bool:
        return bool(self._wiring.clock.now_ns() - self._stamp_ns[0] <= self._wiring.robot.timeout_ns)

    def _start(self) -> None:
        if self.emulator:
            self._sampler = EmulatedSampler(self.emulator, self._wiring.clock)
        else:
            self._sampler = start_sampler(self._settings)
        self._settle()

    def _collect_until(self, done: Callable[[], bool], seconds: float) -> bool:
        """Collect samples at least once, until `done()` is true or the time is up. Returns the last `done()`."""
        clock = self._wiring.clock
        end_ns = clock.now_ns() + round(seconds * 1e9)
        while True:
            clock.wait_until(clock.now_ns() + self._window_ns // 2)
            self.collect(0)
            if done() or clock.now_ns() >= end_ns:
                return done()

    def _settle(self) -> None:
        """Wait until a chip that has just been started gives usable readings."""
        raise NotImplementedError

    @staticmethod
    def _emulate(wiring: Wiring) -> EmulatedChip:
        """Build the emulated chip for `--emulate`."""
        raise NotImplementedError

    @staticmethod
    def _find(read_id: ReadId, bus: str) -> list[Found]:
        """Return the chips of this kind on the bus whose path is `bus`."""
        raise NotImplementedError
