"""Missed ticks and memory at 1 kHz on a busy machine, for 5 s, or with `--full` for an hour.

rtcontrol makes a supervised run with the large network, the guard and the log, on the mock bus of `footprint.py`. The
peer is a loop that only sleeps, so its stalls are the machine's. It runs at the same time, on the same core and at the
same priority, half a period later.

The case `hog` keeps every core busy. The case `as_is` adds no load, and is for a machine that is busy already.
"""

import contextlib
import gc
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import harness
import numpy as np
from footprint import megabytes, robot_folder
from timer import PERIOD_NS, sleep_only

from rtcontrol.api import Pilot, start
from rtcontrol.errors import RunError
from rtcontrol.log.reader import Log
from rtcontrol.loop.timer import Timer, first_deadline, next_deadline
from rtcontrol.realtime import claim_realtime
from rtcontrol.state import Floats, Ints

SECONDS = harness.usual_or_brief(5, 1)
# A program that keeps one core busy, and ends when its parent process does.
HOG = "import os, sys\nwhile os.getppid() == int(sys.argv[1]): sum(range(10**6))"
# The default timeouts of a robot file. Stalls at least this long are counted. The mock robot's timeout is longer,
# so that such a stall does not stop the run.
TIMEOUTS_MS = (20, 100)


def bare_loop(start_ns: int, end_ns: int) -> Ints:
    """Run the peer's loop. Return a row for each stall: the last deadline before it, and its missed ticks."""
    gc.disable()
    claim_realtime()
    deadline_ns = first_deadline(start_ns, PERIOD_NS, Timer(PERIOD_NS)) + PERIOD_NS // 2
    stalls = []
    while deadline_ns < end_ns:
        sleep_only(deadline_ns)
        next_ns, missed = next_deadline(deadline_ns, time.monotonic_ns(), PERIOD_NS)
        if missed:
            stalls.append((deadline_ns, missed))
        deadline_ns = next_ns
    return np.array(stalls, int).reshape(-1, 2)


def our_stalls(log: Path, start_ns: int, end_ns: int) -> Ints:
    """Return the stalls in the log between these two times, in the same form as `bare_loop`."""
    columns = [
        np.stack([batch["tick"]["deadline_ns"], batch["tick"]["missed"]], axis=1) for batch in Log(log).batches()
    ]
    deadlines_ns, totals = np.concatenate(columns).T
    stalls = np.stack([deadlines_ns[:-1], np.diff(totals)], axis=1)
    return np.array(stalls[(stalls[:, 1] > 0) & (start_ns <= stalls[:, 0]) & (stalls[:, 0] < end_ns)])


@contextlib.contextmanager
def hogs(count: int) -> Iterator[None]:
    """Keep `count` cores busy during a `with` block."""
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            hog = stack.enter_context(subprocess.Popen([sys.executable, "-c", HOG, str(os.getpid())]))
            stack.callback(hog.kill)
        yield


def cpu_times() -> Floats:
    """Return the machine's total, idle and stolen CPU time since it booted, in the kernel's clock ticks."""
    # The columns are user, nice, system, idle, iowait, irq, softirq and steal.
    times = np.array(Path("/proc/stat").read_text().split()[1:9], float)
    return np.array([times.sum(), times[3:5].sum(), times[7]])


def drive(robot: Pilot, end_ns: int) -> int:
    """Steer the robot until `end_ns`, and arm it again after each safe stop. Return the number of safe stops."""
    stops = 0
    while time.monotonic_ns() < end_ns:
        try:
            robot.steer(0.3)
        except RunError as error:
            print(error, file=sys.stderr)
            stops += 1
            robot.clear_fault()
            robot.arm()
            robot.run()
        time.sleep(0.2)
    return stops


def measure(hog_count: int) -> harness.Result:
    """Run both loops beside `hog_count` busy processes, and compare their missed ticks."""
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with robot_folder() as folder, pool:
        pool.submit(bare_loop, 0, 0).result()  # The peer's process does its imports before any timing.
        os.environ["PYTHONPATH"] = os.pathsep.join([str(folder), *sys.path])
        log = folder / "run.mcap"
        with start(folder / "robot.toml", backend="hardware", log=log) as robot, hogs(hog_count):
            robot.arm()
            robot.run()
            processes = [robot._supervisor.process.pid, os.getpid()]
            start_ns = time.monotonic_ns() + 100 * PERIOD_NS
            cpu = cpu_times()
            tenth_ns = SECONDS * 10**9 // 10  # Memory and load are sampled after each tenth of the run.
            ends_ns = [start_ns + tenth_ns * tenth for tenth in range(1, 11)]
            bare = pool.submit(bare_loop, start_ns, ends_ns[-1])
            stops = 0
            memory = []
            loads = []
            for end_ns in ends_ns:
                stops += drive(robot, end_ns)
                memory.append([megabytes([process], "Anonymous") for process in processes])
                loads.append(os.getloadavg()[0])
            total, idle, stolen = cpu_times() - cpu
            robot.stop()  # Parking instead would wait a minute for someone to support the robot.
        assert robot.outcome
        stalls = {"ours": our_stalls(log, start_ns, ends_ns[-1]), "peer": bare.result()}
        result = {side: float(rows[:, 1].sum()) for side, rows in stalls.items()}
        result["ratio"] = (result["peer"] + 1) / (result["ours"] + 1)  # The 1 avoids a division by zero.
        for side, rows in stalls.items():
            result[f"{side}_longest_ms"] = rows[:, 1].max(initial=0) + 1
            result |= {f"{side}_over_{ms}_ms": (rows[:, 1] >= ms).sum() for ms in TIMEOUTS_MS}
        loop_mb, parent_mb = np.subtract(memory[-1], memory[0])
        result |= {"safe_stops": stops, "loop_growth_mb": loop_mb, "parent_growth_mb": parent_mb}
        result |= {"log_mb": log.stat().st_size / 1e6, "lost_records": robot.outcome.lost_records}
        return result | {"busy_share": 1 - idle / total, "stolen_share": stolen / total, "load": sum(loads) / 10}


def lengthen() -> None:
    """Make each case last an hour, for `--full`."""
    global SECONDS
    SECONDS = 3600


if __name__ == "__main__":
    harness.main(__doc__, {"hog": lambda: measure(os.cpu_count() or 1), "as_is": lambda: measure(0)}, lengthen)
