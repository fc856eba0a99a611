"""Waking on time: sleep until just before the deadline, warm the processor's caches, and spin for the rest."""

import math
import time
from collections.abc import Callable

SPIN_NS = 100_000  # A sleep may overrun by about this much, so the timer wakes this early.
WARMING_MARGIN_NS = 400_000  # A long sleep now and then overruns by far more, and would leave no time for warming.
IDLE_SHARE = 0.14  # Busy-waiting and warming the caches may together take this fraction of a period.
# A warming pass is one run of the tick's code that only loads the processor's caches. A pass begins only if the time
# left before the deadline exceeds SAFETY_FACTOR x its usual duration + MARGIN_NS.
SAFETY_FACTOR = 1.5
MARGIN_NS = 5_000
SMOOTHING = 1 / 8  # The weight of a new duration in the running mean.
# Linux's own timer interrupt comes at whole milliseconds of the monotonic clock, and a tick that is due at the same
# moment has to wait for it. So the deadlines lie this long after the multiples of the period, or a quarter of a period.
GRID_OFFSET_NS = 250_000


class Timer:
    """The real clock. It is monotonic, so setting the time of day does not disturb it."""

    now_ns = staticmethod(time.monotonic_ns)

    def __init__(self, period_ns: int) -> None:
        self.grid_offset_ns = min(GRID_OFFSET_NS, period_ns // 4)
        self._spin_ns = min(SPIN_NS, round(period_ns * 0.1))
        self._max_lead_ns = period_ns * IDLE_SHARE
        # The usual durations of the first, the second and any later warming pass. Each comes only from measurements,
        # and is infinite until there has been one, so a slow computer never begins a pass that it cannot finish.
        self._pass_ns = [math.inf, math.inf, math.inf]

    def wait_until(self, deadline_ns: int) -> None:
        """Return at the deadline, or at once if it has passed."""
        self.sleep_towards(deadline_ns)
        self.spin_until(deadline_ns)

    def sleep_towards(self, deadline_ns: int, warming: bool = False) -> None:
        """Sleep until it is time to spin or, with `warming`, until it is time to warm the caches."""
        lead_ns: float = self._spin_ns
        if warming and self._pass_ns[0] < self._max_lead_ns:
            lead_ns = min(lead_ns + WARMING_MARGIN_NS + 2 * sum(self._pass_ns), self._max_lead_ns)
        # Sleep a little even when late. A real-time process that never sleeps starves its core, and is killed for it.
        time.sleep(max(deadline_ns - lead_ns - self.now_ns(), 1000) / 1e9)

    def spin_until(self, deadline_ns: int, warm: Callable[[int], object] | None = None) -> bool:
        """Busy-wait until the deadline, calling `warm` as often as time allows. Returns whether it was called.

        A sleep leaves the caches cold, which makes a tick several times slower. `warm` must run the tick's code and
        change nothing. It is repeated because a cache does not keep everything that has passed through it only once.
        Its argument is the number of passes that came before.
        """
        now_ns = self.now_ns
        passes = 0
        while warm:
            which = min(passes, len(self._pass_ns) - 1)
            started_ns = now_ns()
            if started_ns + SAFETY_FACTOR * self._pass_ns[which] + MARGIN_NS >= deadline_ns:
                break
            warm(passes)
            self._learn(which, now_ns() - started_ns)
            passes += 1
        while now_ns() < deadline_ns:
            pass
        return passes > 0

    def note_cold_step(self, duration_ns: int) -> None:
        """Use the duration of a controller step with cold caches to estimate that of the first warming pass."""
        self._learn(0, duration_ns)

    def _learn(self, which: int, duration_ns: int) -> None:
        usual_ns = self._pass_ns[which]
        if math.isinf(usual_ns):
            usual_ns = duration_ns
        # Cap the new duration, so that one interrupted pass does not distort the running mean.
        self._pass_ns[which] = usual_ns + SMOOTHING * (min(duration_ns, 2 * usual_ns + SPIN_NS) - usual_ns)
        # The second pass also reads the real loop's working set, which takes at most as long as another cold step.
        self._pass_ns[1] = min(self._pass_ns[1], 2 * self._pass_ns[0])
        self._pass_ns[2] = min(self._pass_ns[2], self._pass_ns[1])  # Later passes find everything in the caches.


def first_deadline(now_ns: int, period_ns: int, timer: Timer | None) -> int:
    """Return the first deadline that is not before `now_ns`. With no timer, deadlines are multiples of the period."""
    offset_ns = timer.grid_offset_ns if timer else 0
    return now_ns + (offset_ns - now_ns) % period_ns


def next_deadline(deadline_ns: int, now_ns: int, period_ns: int) -> tuple[int, int]:
    """Return the first deadline after this one that has not yet passed, and how many were missed on the way to it."""
    missed = max(0, (now_ns - deadline_ns - 1) // period_ns)
    return deadline_ns + (missed + 1) * period_ns, missed


class SteppedClock:
    """A clock that moves only when it is set or waited for."""

    def __init__(self) -> None:
        self.time_ns = 0

    def now_ns(self) -> int:
        """Return the time that was last set."""
        return self.time_ns

    def wait_until(self, deadline_ns: int) -> None:
        """Jump to the deadline."""
        self.time_ns = deadline_ns
