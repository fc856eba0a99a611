"""Reading from an IMU that streams its data over a serial port without being asked."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

from rtcontrol.files import convert
from rtcontrol.loop.device import Clock, Wiring
from rtcontrol_drivers.emulate import Emulator, MemoryLink, open_link
from rtcontrol_drivers.faults import FaultInjector, Faults
from rtcontrol_drivers.found import LISTENS, Search
from rtcontrol_drivers.imu.device import ImuDevice
from rtcontrol_drivers.imu.emulated_stream import EmulatedStream
from rtcontrol_drivers.link import Line, Link, SerialLink

DRAIN_PERIOD_NS = 10_000_000  # While listening, the port is emptied this often so that its buffer cannot overflow.
MAX_READS = 64  # The most reads in one call of `drain`, so that a continuous stream cannot hold up the loop.

Opener = Callable[[Line], Link]  # Opens a real or an emulated link.


class StreamingImu(ImuDevice):
    """The base class of the drivers for such IMUs. It opens and closes the port."""

    gives_attitude = True
    scan_order = LISTENS  # `rtcontrol scan` tries these drivers before those that write to the port.
    _just_prepared = False

    def __init__(self, wiring: Wiring, line: Line, faults: Faults, emulator: type[EmulatedStream]) -> None:
        """Open the port, and call `_start`."""
        super().__init__(wiring)
        self._now_ns = wiring.clock.now_ns
        self.link = open_link(wiring, line, faults, functools.partial(emulator.of, wiring))
        with contextlib.ExitStack() as opened:
            opened.callback(self.close)
            self._start()
            opened.pop_all()

    def close(self) -> None:
        """Release the port."""
        self.link.close()

    def _start(self) -> None:
        """Configure the module, and store its first sample."""
        raise NotImplementedError


def drain(link: Link) -> bytes:
    """Return all the bytes that have arrived. Never waits."""
    data = b""
    for _ in range(MAX_READS):
        more = link.read(0)
        if not more:
            break
        data += more
    return data


def listen(link: Link, clock: Clock, duration_ns: int = 100_000_000) -> bytes:
    """Return the bytes that arrive within this time, with any that were already waiting."""
    data = b""
    for _ in range(duration_ns // DRAIN_PERIOD_NS):
        clock.wait_until(clock.now_ns() + DRAIN_PERIOD_NS)
        data += drain(link)
    return data


def find_line(
    search: Search,
    settings_class: type[Any],
    emulator: type[EmulatedStream],
    bauds: Sequence[int],
    hears_imu: Callable[[Link], bool],
) -> Line | None:
    """For `scan`: open the port at each baud rate in turn, and return the first line on which `hears_imu` is true.

    Under `--emulate`, the port and the module's baud rate are those of the device's table, a `settings_class`.
    """
    if search.wiring:
        settings = convert(search.wiring.settings, settings_class, search.wiring.where)
        port = settings.port
        opener = _emulated_opener(functools.partial(emulator.of, search.wiring), settings.baud, search.clock)
    elif search.kind == "serial":
        port = search.port
        opener = functools.partial(SerialLink, clock=search.clock, where="scan")
    else:
        return None
    for baud in bauds:
        line = Line(port, baud)
        with contextlib.closing(opener(line)) as link:
            if hears_imu(link):
                return line
    return None


def _emulated_opener(build_emulator: Callable[[], Emulator], baud: int, clock: Clock) -> Opener:
    """Return an opener whose links deliver nothing at any other rate than `baud`."""

    def open_emulated(line: Line) -> Link:
        faults = Faults() if line.baud == baud else Faults(drop_one_in=1)
        return MemoryLink(build_emulator(), line, clock, FaultInjector(faults))

    return open_emulated
