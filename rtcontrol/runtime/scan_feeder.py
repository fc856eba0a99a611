"""Passing a program's height scans to the loop. docs/guides/height-scans.md has an example."""

import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rtcontrol.errors import InputError
from rtcontrol.events import message
from rtcontrol.policy.scan_grid import SCAN, Scan
from rtcontrol.runtime.supervisor import Supervisor
from rtcontrol.state import NEVER_NS, Floats

# Returns the heights in metres and when they were measured, on the clock of `time.monotonic`. None means nothing new.
ScanSource = Callable[[Scan], tuple[ArrayLike, float] | None]
MAX_RATE_HZ = 100  # The source is called no more often than this.
MAX_MISSED_SHARE = 0.5  # A scan with more missed rays than this probably comes from an empty elevation map.
MAX_AGE_S = 60.0  # A time of measurement that is older than this must come from a different clock.
# How long to wait for the source's first answer. A timeout is not an error: some maps exist only once the robot stands.
FIRST_CALL_S = 1.0
NOTE_EVERY_S = 5.0  # While the source keeps failing, the operator is told this often.


class EmptyMapError(InputError):
    """Most of a scan's rays missed. That is normal while a map is still being made."""


class ScanFeeder(threading.Thread):
    """Calls the source until the run ends. An invalid scan is dropped, so the last valid scan becomes stale."""

    def __init__(self, source: ScanSource, scan: Scan, supervisor: Supervisor) -> None:
        super().__init__(name=SCAN, daemon=True)
        self._source = source
        self._scan = scan
        self._supervisor = supervisor
        self._last_stamp_ns = NEVER_NS
        self._first_call_done = threading.Event()
        self._error: Exception | None = None  # What the latest call raised, if it did.
        self.start()

    def run(self) -> None:
        """The thread's work."""
        next_note_s = 0.0
        while self._supervisor.alive:
            try:
                if (given := self._source(self._scan)) is not None:
                    self._feed(given)
                self._error = None
            except Exception as error:
                self._error = error
                if time.monotonic() >= next_note_s:
                    next_note_s = time.monotonic() + NOTE_EVERY_S
                    reason = str(error) if isinstance(error, InputError) else repr(error)
                    self._supervisor.announce(message(f"A height scan was rejected: {reason}"))
            self._first_call_done.set()
            time.sleep(1 / MAX_RATE_HZ)

    def await_first_call(self) -> None:
        """Wait a little for the source's first answer. If that is an exception or a wrong scan, raise it here."""
        self._first_call_done.wait(FIRST_CALL_S)
        if (error := self._error) and not isinstance(error, EmptyMapError):
            raise error

    def _feed(self, given: Any) -> None:
        if not isinstance(given, tuple) or len(given) != 2:
            raise InputError("height_scan: expected the pair (heights, time of measurement), or None.")
        heights_m = checked_heights(given[0], self._scan)
        stamp_ns = checked_stamp_ns(float(given[1]), time.monotonic())
        if stamp_ns > self._last_stamp_ns:
            self._last_stamp_ns = stamp_ns
            self._supervisor.supply(SCAN, heights_m, stamp_ns)


def checked_heights(given: ArrayLike, scan: Scan) -> Floats:
    """Return the heights as an array, or raise InputError if they cannot be a scan of the ground."""
    heights_m = np.asarray(given, float)
    size = scan.grid.size
    if heights_m.shape != (size,):  # A table is not flattened, because its rows could run along either axis.
        raise InputError(f"height_scan: found the shape {heights_m.shape}. Expected ({size},), in the points' order.")
    least_m, greatest_m = scan.grid.reach_m
    seen_m = heights_m[np.isfinite(heights_m)]
    if len(seen_m) and seen_m.max() <= 0:
        raise InputError(
            "height_scan: no height is above zero. Give the body's height minus the ground's, which is positive on "
            "level ground. Zeros are not flat ground."
        )
    hits = np.count_nonzero((least_m <= seen_m) & (seen_m <= greatest_m))
    if hits < (1 - MAX_MISSED_SHARE) * size:
        raise EmptyMapError(f"height_scan: {size - hits} of {size} rays missed. Is the map empty around the robot?")
    return heights_m


def checked_stamp_ns(measured_s: float, now_s: float) -> int:
    """Return the time of a measurement in ns, or raise InputError if it is not on the loop's clock."""
    if not 0 <= now_s - measured_s <= MAX_AGE_S:
        raise InputError(
            f"height_scan: measured at {measured_s:.3f} s, but time.monotonic() is {now_s:.3f} s. Give the time of "
            "measurement on that clock, and not the time of day."
        )
    return round(measured_s * 1e9)
