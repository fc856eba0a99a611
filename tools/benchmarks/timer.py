"""Wake-up error at 1 kHz, in microseconds, against a Python loop that sleeps and then spins, as ours does.

A loop that only sleeps is timed too. All three loops run with the garbage collector off. Where the system allows it,
they have real-time priority and a core of their own.
"""

import gc
import sys
import time
from collections.abc import Callable

import harness
import numpy as np

from rtcontrol.loop.timer import Timer, next_deadline
from rtcontrol.realtime import claim_realtime

PERIOD_NS = 1_000_000
BURST = harness.usual_or_brief(1000, 100)  # How many ticks one loop runs before the next loop has its turn.
BURSTS = harness.usual_or_brief(6, 1)


def burst(wait: Callable[[int], None], errors: list[int]) -> int:
    """Wait for `BURST` deadlines. Add each wake-up's error in ns to `errors`, and return the number of missed ticks."""
    now_ns = time.monotonic_ns
    missed = 0
    deadline_ns = now_ns() + PERIOD_NS
    for _ in range(BURST):
        wait(deadline_ns)
        errors.append(now_ns() - deadline_ns)
        deadline_ns, skipped = next_deadline(deadline_ns, now_ns(), PERIOD_NS)
        missed += skipped
    return missed


def sleep_and_spin(deadline_ns: int) -> None:
    """The peer: sleep until 100 us before the deadline, and spin for the rest."""
    sleep_only(deadline_ns - 100_000)
    while time.monotonic_ns() < deadline_ns:
        pass


def sleep_only(deadline_ns: int) -> None:
    """Sleep until an absolute deadline."""
    remaining_ns = deadline_ns - time.monotonic_ns()
    if remaining_ns > 0:
        time.sleep(remaining_ns / 1e9)


def median() -> harness.Result:
    """Compare the loops' median wake-up errors, and give their 99th percentiles and our drift too."""
    gc.disable()
    if advice := claim_realtime()[1]:
        print(advice, file=sys.stderr)
    timer = Timer(PERIOD_NS)
    ours = list[int]()
    peer = list[int]()
    sleeper = list[int]()
    missed = 0
    busy_s = 0.0
    for _ in range(BURSTS):
        busy_s -= time.thread_time()
        missed += burst(timer.wait_until, ours)
        busy_s += time.thread_time()
        burst(sleep_and_spin, peer)
        burst(sleep_only, sleeper)
    (our_median, our_p99), (peer_median, peer_p99) = (np.percentile(e, [50, 99]) / 1e3 for e in (ours, peer))
    # A burst's deadlines lie on a fixed grid, so a drifting timer would have larger errors at the burst's end.
    by_tick = np.reshape(ours, (BURSTS, BURST)) / 1e3
    drift = float(np.median(by_tick[:, -100:]) - np.median(by_tick[:, :100]))
    more = {"ours_p99": our_p99, "peer_p99": peer_p99, "ours_drift": drift, "ours_missed": missed}
    more["sleep_only"] = float(np.median(sleeper)) / 1e3
    return harness.compare(our_median, peer_median, **more, ours_core_share=busy_s * 1e9 / (len(ours) * PERIOD_NS))


if __name__ == "__main__":
    harness.main(__doc__, {"median": median})
