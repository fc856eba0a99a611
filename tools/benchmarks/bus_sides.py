"""What the bus benchmarks share: twelve joints behind the guard, a stepped clock, and the timing of a cycle."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from harness import rounds

from rtcontrol.estimation.estimator import Estimator
from rtcontrol.files import convert
from rtcontrol.policy.goals import gait_contract, joint_goals
from rtcontrol.robot.schema import Robot
from rtcontrol.safety.guard import Guard
from rtcontrol.signals import Signals
from rtcontrol.state import Floats

IDS = list(range(1, 13))
KP = 20.0
KD = 1.0
MAX_TORQUE_NM = 17.0
SIGNS = [1, -1] * 6
ZEROS = np.linspace(-0.2, 0.2, 12).tolist()
TARGETS = np.linspace(-0.3, 0.3, 12).tolist()
# The true position, velocity and torque at the actuators, and the same values at the joints.
TRUTH = np.array([np.linspace(0.1, -0.1, 12), np.linspace(-2, 2, 12), np.linspace(5, -5, 12)])
STATE = (TRUTH - [ZEROS, [0] * 12, [0] * 12]) * SIGNS
SECONDS = 5.0
BURST = 20  # How many cycles one side runs before the next side has its turn.


class SteppedClock:
    """A clock that moves only when told to, so that a driver's timers do not depend on the machine's load."""

    time_ns = 0

    def now_ns(self) -> int:
        """Return the time."""
        return self.time_ns

    def wait_until(self, deadline_ns: int) -> None:
        """Jump to the deadline."""
        self.time_ns = deadline_ns


class Side(NamedTuple):
    """One of the clients that are compared. Only `send` and `receive` are timed.

    `run_devices` lets the emulated devices answer between those two calls, and `settle` runs after them.
    """

    send: Callable[[], object]
    run_devices: Callable[[], object]
    receive: Callable[[], Sequence[Sequence[float] | Floats]]  # Returns position, velocity and torque.
    settle: Callable[[], object] = lambda: None
    close: Callable[[], object] = lambda: None

    def cycle(self) -> Floats:
        """Run one cycle without timing it, and return the joint states."""
        self.send()
        self.run_devices()
        state = np.array(self.receive())
        self.settle()
        return state


class Joints:
    """The parts of the loop between the joints' targets and a device: the guard and the estimator."""

    def __init__(self, device: dict[str, Any], drive: str, rate_hz: float) -> None:
        shared = {"drive": drive, "limits_rad": [-2, 2], "max_speed_rad_s": 30, "max_torque_nm": MAX_TORQUE_NM}
        joints = {
            f"joint{k}": {**shared, "kp": KP, "kd": KD, "device": "bus", "id": k, "sign": sign, "zero_rad": zero}
            for k, sign, zero in zip(IDS, SIGNS, ZEROS, strict=True)
        }
        table = {"name": "bench", "rate_hz": rate_hz, "joints": joints, "devices": {"bus": device}}
        robot = convert(table, Robot, "bench")
        signals = Signals(len(IDS))
        self.robot = robot
        self.signals = signals
        guard = Guard(robot, signals)
        guard.aim(joint_goals(robot, gait_contract(robot)))
        signals.joint["target"] = TARGETS
        self.follow = guard.follow
        self.estimate = Estimator(robot, signals).step
        self.state = [signals.joint[key][0] for key in ("position", "velocity", "torque")]


def cpu_us(*sides: Side) -> list[Floats]:
    """Run the sides in turn. For each side, return the mean CPU time of a cycle in each of its bursts, in us."""
    clock = time.thread_time_ns
    bursts: list[list[float]] = [[] for _ in sides]
    for _ in rounds(SECONDS):
        for (send, run_devices, receive, settle, _), means in zip(sides, bursts, strict=True):
            total_ns = 0
            for _ in range(BURST):
                started_ns = clock()
                send()
                total_ns += clock() - started_ns
                run_devices()
                started_ns = clock()
                receive()
                total_ns += clock() - started_ns
                settle()
            means.append(total_ns / BURST / 1e3)
    return [np.array(means) for means in bursts]
