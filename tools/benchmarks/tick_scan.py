"""A tick that takes a new height scan: against the tuned script, and against the network alone."""

import time

import harness
import numpy as np
from tick_peer import ACTION_CLIP, ACTION_SCALE, TunedLoop
from tick_rig import PeerBus, Rig, make_policy, make_robot, make_samples

from rtcontrol.policy.contract import Action, Contract, Group, Source, Term
from rtcontrol.policy.file import Policy
from rtcontrol.policy.scan_grid import SCAN, Grid
from rtcontrol.state import Floats, Floats32

JOINTS = 12
COMMAND = (0.5, 0.0, 0.1)
SOURCES: tuple[Source, ...] = ("gyro", "gravity", "command", "joint_position", "joint_velocity", "last_action")
GRID = Grid([-0.8, 0.8], [-0.5, 0.5], "x", (17, 11))
OFFSET_M = 0.5  # The policy observes each height less this offset,
CLIP_M = 1.0  # clipped to this size. A missed ray gives the lower limit.


class ScanLoop(TunedLoop):
    """The tuned script, with a height scan at the end of its observation."""

    def __init__(self, policy: Policy, bus: PeerBus, heights_m: Floats) -> None:
        scales: dict[str, float] = dict.fromkeys(SOURCES, 1)
        super().__init__(policy.session, bus, scales, np.zeros(JOINTS), range(JOINTS), frames=1, tail=GRID.size)
        self._heights_m = heights_m
        self._offset_m, self._lowest_m, self._highest_m = (
            np.full(GRID.size, each, np.float32) for each in (OFFSET_M, -CLIP_M, CLIP_M)
        )

    def tick(self) -> Floats32:
        """Take the scan, and then tick as the tuned script does."""
        scan = self._tail
        scan[:] = self._heights_m
        np.subtract(scan, self._offset_m, scan)
        np.fmax(scan, self._lowest_m, scan)  # This also replaces NaN, which is a missed ray.
        np.fmin(scan, self._highest_m, scan)
        return TunedLoop.tick(self)


def scanning() -> harness.Result:
    """Time Isaac Lab's rough-terrain scan of 187 points. Our side also logs each scan, and watches its age."""
    terms = [*map(Term, SOURCES), Term("height_scan", grid=GRID, offset=OFFSET_M, clip=CLIP_M, missed=-CLIP_M)]
    robot = make_robot(JOINTS)
    action = Action(clip=ACTION_CLIP, scale=ACTION_SCALE)
    contract = Contract(
        rate_hz=robot.rate_hz, joints=list(robot.joints), default=0.0, observation=[Group(terms)], action=action
    )
    policy = make_policy(contract, (512, 256, 128))
    samples = make_samples(JOINTS)
    heights_m = np.random.default_rng(2).uniform(0.3, 0.5, GRID.size)
    heights_m[:3] = (np.nan, -1.0, 2.0)  # A missed ray, and two heights that are clipped.
    ours = Rig(robot, contract, policy, samples, COMMAND)
    peer = ScanLoop(policy, PeerBus(samples, COMMAND), heights_m)

    def our_tick() -> None:
        ours.loop.supply(SCAN, heights_m, time.monotonic_ns())
        ours.tick()

    ours.loop.supply(SCAN, heights_m, time.monotonic_ns())
    ours.require_same_targets(peer.tick)
    times = harness.interleaved(our_tick, peer.tick, ours.network_alone, calls=10, seconds=1.5, between=ours.drain)
    return harness.compare(times[0], times[1], floor=times[2])
