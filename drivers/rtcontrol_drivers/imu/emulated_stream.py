"""The base class of the emulated IMUs that stream their samples over a serial port."""

from typing import ClassVar, Self

from rtcontrol.loop.device import Wiring
from rtcontrol.maths.rotations import Quaternion, Vector
from rtcontrol_drivers.emulate import Emulator
from rtcontrol_drivers.faults import FaultInjector
from rtcontrol_drivers.imu.fusion import Fusion, SensorSpecs

BOOT_NS = 500_000_000  # The time from a restart to the first sample.
UPTIME_NS = 60_000_000_000  # How long the module has been on when the run starts.
MAX_BACKLOG_SAMPLES = 64  # After a long pause of the loop, only this many of the newest samples are emulated.


class EmulatedStream(Emulator):
    """A module that sends samples by its own clock, and obeys commands.

    When `tripped`, it restarts with its factory settings, as after a dip in its supply.
    """

    specs: ClassVar[SensorSpecs]

    def __init__(self, fusion: Fusion, now_ns: int, injector: FaultInjector | None = None) -> None:
        self._fusion = fusion
        self._injector = injector or FaultInjector()
        self._tripped = False
        self._received = b""  # The host's bytes that are not yet part of a whole command.
        self._boot(now_ns - UPTIME_NS, now_ns + 1)

    @classmethod
    def of(cls, wiring: Wiring, injector: FaultInjector | None = None) -> Self:
        """Build a module that senses the simulated robot."""
        return cls(Fusion.of(wiring, cls.specs), wiring.clock.now_ns(), injector)

    def feed(self, data: bytes, now_ns: int) -> bytes:
        """Receive the host's bytes, and return all that the module has sent since the last call."""
        return b"".join(reply for _, reply in self.replies(data, now_ns))

    def replies(self, data: bytes, now_ns: int) -> list[tuple[int, bytes]]:
        """Like `feed`, but return each sample, and each answer to a command, separately."""
        was_tripped = self._tripped
        self._tripped = self._injector.tripped("imu", now_ns)
        if self._tripped and not was_tripped:
            self._boot(now_ns, now_ns + BOOT_NS)
        period_ns = self._period_ns()
        sent = []
        self.due_ns = max(self.due_ns, now_ns - MAX_BACKLOG_SAMPLES * period_ns)
        while self.due_ns <= now_ns:
            sent.append(self._pack_sample(self.due_ns - self._booted_ns, *self._fusion.sample(self.due_ns)))
            self.due_ns += period_ns
        if self._injector.silent("imu", now_ns):
            return []
        self._received += data
        return [(0, reply) for reply in (*sent, *self._obey(now_ns))]

    def _boot(self, booted_ns: int, ready_ns: int) -> None:
        self._booted_ns = booted_ns
        self.due_ns = ready_ns
        self._restore_factory_settings()

    def _restore_factory_settings(self) -> None:
        """Return to the settings that the module has after a restart."""
        raise NotImplementedError

    def _period_ns(self) -> int:
        """Return the time between two samples, with the present settings."""
        raise NotImplementedError

    def _pack_sample(self, uptime_ns: int, gyro: Vector, accelerometer: Vector, attitude: Quaternion) -> bytes:
        """Return the bytes of one sample. The gyro is in rad/s, and the accelerometer in m/s^2."""
        raise NotImplementedError

    def _obey(self, now_ns: int) -> list[bytes]:
        """Remove the whole commands from `_received`, carry them out, and return the module's answers."""
        raise NotImplementedError
