"""The slowest tick of each quadruped gait, including the ticks in which the gait replans.

No library has these gaits. So the peer is a tuned script around our own compiled gait, just as the other cases' peer is
a tuned script around our onnxruntime session. It has no guard and no log. The floor is the gait's step alone.
"""

import time
from collections.abc import Callable

import harness
import numpy as np
from msgspec.structs import replace
from tick_rig import PeerBus, Rig, make_samples

from rtcontrol.gaits.base import Gait
from rtcontrol.plugins import load_plugin
from rtcontrol.policy.contract import Contract
from rtcontrol.policy.goals import gait_contract
from rtcontrol.robot.file import load_robot
from rtcontrol.robot.schema import Robot
from rtcontrol.signals import Signals
from rtcontrol.state import Floats

CYCLES = harness.usual_or_brief(100, 1)


class GaitLoop:
    """Copies the bus's state into the gait's inputs through views that it keeps, and steps the gait."""

    def __init__(self, robot: Robot, contract: Contract, bus: PeerBus, pose: list[float]) -> None:
        assert contract.gait
        joints = len(robot.joints)
        signals = Signals(joints, room=64)
        self._command = signals.add("command", 3)[0]
        self._targets = signals.joint["reference"][0]
        self._targets[:] = pose
        gait_class: type[Gait] = load_plugin("gait", contract.gait.name, "the benchmark")
        self.step_gait = gait_class(robot, contract.gait.parameters, 1 / contract.rate_hz, signals).step
        self._read = bus.read
        self._attitude, self._gyro, self._gravity = (
            signals.body[field][0] for field in ("attitude", "gyro", "gravity")
        )
        self._positions = signals.joint["position"][0]
        parts = np.split(bus.state, np.cumsum([4, 3, joints, joints]))
        self._bus_attitude, self._bus_gyro, self._bus_positions, _, self._bus_command = parts

    def tick(self) -> Floats:
        """Read the bus, step the gait, and return the joints' targets."""
        self._read()
        self._attitude[:] = self._bus_attitude
        self._gyro[:] = self._bus_gyro
        self._positions[:] = self._bus_positions
        self._command[:] = self._bus_command
        w, x, y, z = self._bus_attitude.tolist()
        self._gravity[:] = (2 * (w * y - x * z), -2 * (y * z + w * x), 2 * (x * x + y * y) - 1)
        self.step_gait()
        return self._targets  # type: ignore[no-any-return]


def slowest(name: str) -> harness.Result:
    """Take each tick's median time over many gait cycles, and compare the two sides' highest."""
    robot = load_robot(name)
    contract = gait_contract(robot)
    assert contract.gait
    parameters = contract.gait.parameters
    # A crawl has no `period_s`. Its cycle is two shifts of the body and four swings.
    cycle_s = parameters.get("period_s") or 2 * parameters["shift_s"] + 4 * parameters["swing_s"]
    ticks = round(contract.rate_hz * cycle_s)
    # The gait runs on every tick, and the attitude comes from the IMU, as it does in the other cases.
    robot = replace(robot, rate_hz=contract.rate_hz, timeout_s=1.0, imu=replace(robot.imu, attitude="device"))
    pose = [joint.stand_rad for joint in robot.joints.values()]
    samples = make_samples(len(robot.joints), pose)
    command = (robot.forward_m_s, 0.0, 0.05)
    ours = Rig(robot, contract, None, samples, command)
    peer = GaitLoop(robot, contract, PeerBus(samples, command), pose)
    for _ in range(2 * ticks):
        ours.tick()
        ours.drain()
        np.testing.assert_allclose(ours.loop.signals.joint["target"][0], peer.tick(), atol=1e-4)
    assert abs(peer.tick() - pose).max() > 0.05
    sides = (ours.tick, peer.tick, peer.step_gait)
    cycles = [[_times_us(side, ticks, ours.drain) for side in sides] for _ in range(CYCLES)]
    ours_us, peer_us, floor_us = np.median(cycles, axis=0)
    medians = {"ours_median": float(np.median(ours_us)), "peer_median": float(np.median(peer_us))}
    return harness.compare(ours_us.max(), peer_us.max(), floor=floor_us.max(), **medians)


def _times_us(tick: Callable[[], object], ticks: int, drain: Callable[[], None]) -> list[float]:
    """Return the time of each tick of one cycle, in us. An untimed cycle comes first, to warm the caches."""
    times = []
    for _ in range(2):
        stamps = [time.perf_counter_ns()]
        for _ in range(ticks):
            tick()
            stamps.append(time.perf_counter_ns())
        times = list(np.diff(stamps) / 1e3)
        drain()
    return times
