"""The time of one tick, in microseconds: against a tuned Python script, and against the network alone."""

import functools
import time
from collections.abc import Callable

import harness
import numpy as np
import tick_clip
import tick_gaits
import tick_humanoid
import tick_odometry
import tick_scan
from tick_peer import ACTION_CLIP, ACTION_SCALE, TunedLoop
from tick_rig import PeerBus, Rig, make_policy, make_robot, make_samples

from rtcontrol.policy.contract import Action, Contract, Group, Term

JOINTS = 12
COMMAND = (0.5, 0.0, 0.1)
LARGE = (512, 256, 128)  # The sizes of the hidden layers.
SMALL = (64, 64)
RATE_HZ = 50
PERIOD_NS = 1_000_000_000 // RATE_HZ
DEFAULT = np.linspace(-0.5, 0.5, JOINTS, dtype=np.float32)
TERMS = [
    Term("command"),
    Term("gyro"),
    Term("gravity"),
    Term("joint_position"),
    Term("joint_velocity"),
    Term("last_action"),
]
BURSTS = harness.usual_or_brief(8, 1)  # The number of bursts of ticks that each side runs in a real-time case.
BURST_TICKS = harness.usual_or_brief(20, 3)  # The number of ticks in one burst.


def both_sides(hidden: tuple[int, ...]) -> tuple[Rig, TunedLoop]:
    """Build our loop and the tuned script around one network, and check that they give the same targets."""
    robot = make_robot(JOINTS, RATE_HZ)
    samples = make_samples(JOINTS, DEFAULT)
    contract = Contract(
        rate_hz=robot.rate_hz,
        joints=list(robot.joints),
        default=DEFAULT.tolist(),
        observation=[Group(TERMS)],
        action=Action(clip=ACTION_CLIP, scale=ACTION_SCALE),
    )
    policy = make_policy(contract, hidden)
    ours = Rig(robot, contract, policy, samples, COMMAND)
    scales: dict[str, float] = {term.source: 1 for term in TERMS}
    peer = TunedLoop(policy.session, PeerBus(samples, COMMAND), scales, DEFAULT, range(JOINTS), frames=1)
    ours.require_same_targets(peer.tick)
    return ours, peer


@functools.cache
def back_to_back(hidden: tuple[int, ...]) -> harness.Result:
    """One tick straight after another, so that the processor's caches stay warm on both sides."""
    ours, peer = both_sides(hidden)
    times = harness.interleaved(ours.tick, peer.tick, ours.network_alone, calls=20, seconds=2, between=ours.drain)
    return harness.compare(times[0], times[1], floor=times[2])


def overhead() -> harness.Result:
    """What each side's back-to-back tick costs beyond the network."""
    large = back_to_back(LARGE)
    return harness.compare(large["ours"] - large["floor"], large["peer"] - large["floor"])


def at_a_real_pace(ours: Rig, *peers: Callable[[], object]) -> list[harness.Result]:
    """Time each side from asking for the reading to having sent the command, at 50 Hz. Each peer gets a result."""
    our_times: list[float] = []
    peer_times: list[list[float]] = [[] for _ in peers]
    busy_s = 0.0
    ours.paced_burst(BURST_TICKS)  # The timer first has to learn how long a step takes.
    for _ in range(BURSTS):
        started_s = time.thread_time()
        our_times += ours.paced_burst(BURST_TICKS)
        busy_s += time.thread_time() - started_s
        for peer, times in zip(peers, peer_times, strict=True):
            times += _sleeping_burst(peer)
    our_median, our_p99 = np.percentile(our_times, [50, 99])
    core_share = busy_s * RATE_HZ / len(our_times)
    results = []
    for times in peer_times:
        median, p99 = np.percentile(times, [50, 99])
        results.append(harness.compare(our_median, median, ours_p99=our_p99, peer_p99=p99, ours_core_share=core_share))
    return results


def _sleeping_burst(tick: Callable[[], object]) -> list[float]:
    first_ns = time.monotonic_ns() + PERIOD_NS
    times_us = []
    for count in range(BURST_TICKS):
        time.sleep(max(0, first_ns + count * PERIOD_NS - time.monotonic_ns()) / 1e9)
        started_ns = time.monotonic_ns()
        tick()
        times_us.append((time.monotonic_ns() - started_ns) / 1e3)
    return times_us


@functools.cache
def paced_large() -> list[harness.Result]:
    """Time the large network in real time at 50 Hz: against the tuned script, and against onnxruntime alone after a
    sleep.
    """
    ours, peer = both_sides(LARGE)
    return at_a_real_pace(ours, peer.tick, ours.network_alone)


def paced_history() -> harness.Result:
    """Time the G1 policy with observation history in real time at 50 Hz, against onnxruntime alone after a sleep."""
    ours, _ = tick_humanoid.history_sides()
    return at_a_real_pace(ours, ours.network_alone)[0]


CASES = {
    "paced": lambda: paced_large()[0],
    "paced_floor": lambda: paced_large()[1],
    "paced_floor_history": paced_history,
    "large": lambda: back_to_back(LARGE),
    "small": lambda: back_to_back(SMALL),
    "overhead": overhead,
    "history": tick_humanoid.history,
    "recurrent": tick_humanoid.recurrent,
    "tracking": tick_clip.tracking,
    "odometry": tick_odometry.added,
    "scan": tick_scan.scanning,
    "crawl": lambda: tick_gaits.slowest("laikago"),
    "ellipse": lambda: tick_gaits.slowest("mx64quad"),
}

if __name__ == "__main__":
    harness.main(__doc__, CASES)
