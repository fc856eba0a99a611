"""The two controllers that `unitree.py` measures, each as a program: `unitree_sides.py ours|peer FOLDER`.

Each holds a pose and prints "holding PID", then runs its policy and prints "running". It stays in each of the two
states until it reads a line from its standard input.
"""

import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import harness
import numpy as np

import rtcontrol
from rtcontrol_drivers.namespace import has_only_loopback

JOINTS = 29
FRAMES = 5
SOURCES: tuple[Any, ...] = ("gyro", "gravity", "command", "joint_position", "joint_velocity", "last_action")
SETTLE_S = harness.usual_or_brief(0.4, 0.1)
SDK_PERIOD_S = 0.002  # The bindings' own thread sends the latest command this often.
POLICY_PERIOD_S = 0.020037  # Slightly over 20 ms, so that the policy runs at every phase of the sending thread.


def ours(folder: str) -> None:
    """Run the shipped loop, with its parent and its log."""
    files = {"policy": f"{folder}/policy.onnx", "log": f"{folder}/{os.getpid()}.mcap"}
    with rtcontrol.start(f"{folder}/robot.toml", backend="hardware", policy=files["policy"], log=files["log"]) as robot:
        robot.arm()
        print(f"holding {robot._supervisor.process.pid}", flush=True)
        sys.stdin.readline()
        robot.run()
        time.sleep(SETTLE_S)
        print("running", flush=True)
        sys.stdin.readline()
        robot.stop()


def peer(folder: str) -> None:
    """Run Unitree's SDK. What it prints is discarded."""
    import unitree_interface as sdk

    lines = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    first = sdk.UnitreeInterface.create_g1("lo")
    first_started_s = time.monotonic()
    command = first.create_zero_command()
    while not first.read_low_state().motor.temperature[0]:
        time.sleep(0.01)

    def settle() -> None:
        time.sleep(SETTLE_S)

    def exchange() -> None:
        state = first.read_low_state()
        _ = (state.motor.dq, state.imu.quat, state.imu.omega)
        command.q_target = state.motor.q
        first.write_low_command(command)

    _repeat(exchange, SDK_PERIOD_S, settle)
    print("holding", os.getpid(), file=lines)
    _repeat(exchange, SDK_PERIOD_S, sys.stdin.readline)

    # The bindings send at 500 Hz. A second instance whose thread is half a period behind makes that 1 kHz.
    while True:
        second = sdk.UnitreeInterface.create_g1("lo")
        if harness.BRIEF or 0.42 < (time.monotonic() - first_started_s) / SDK_PERIOD_S % 1 < 0.58:
            break
        del second
    policy = PeerPolicy(f"{folder}/policy.onnx")

    def step() -> None:
        command.q_target = policy.step(first.read_low_state())
        first.write_low_command(command)
        second.write_low_command(command)

    _repeat(step, POLICY_PERIOD_S, settle)
    print("running", file=lines)
    _repeat(step, POLICY_PERIOD_S, sys.stdin.readline)
    os._exit(0)  # The SDK can crash while it shuts down.


class PeerPolicy:
    """The policy's step, tuned: its arrays are bound once, and it keeps a view of each term's history."""

    def __init__(self, path: str) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(path, options)
        widths = (3, 3, 3, JOINTS, JOINTS, JOINTS)
        observation = np.zeros((1, FRAMES * sum(widths)), np.float32)
        parts = np.split(observation[0], FRAMES * np.cumsum(widths)[:-1])
        self._histories = [part.reshape(FRAMES, -1) for part in parts]
        self._action = np.zeros((1, JOINTS), np.float32)
        self._binding = self._session.io_binding()
        wrap = onnxruntime.OrtValue.ortvalue_from_numpy
        self._binding.bind_ortvalue_input(self._session.get_inputs()[0].name, wrap(observation))
        self._binding.bind_ortvalue_output(self._session.get_outputs()[0].name, wrap(self._action))

    def step(self, state: Any) -> Any:
        """Return the joints' targets for one of the SDK's states."""
        w, x, y, z = state.imu.quat
        gravity = (2 * (w * y - x * z), -2 * (y * z + w * x), 2 * (x * x + y * y) - 1)
        newest = (state.imu.omega, gravity, 0.0, state.motor.q, state.motor.dq, self._action[0])
        for history, values in zip(self._histories, newest, strict=True):
            history[:-1] = history[1:]
            history[-1] = values
        self._session.run_with_iobinding(self._binding)
        return self._action[0].tolist()


def _repeat(action: Callable[[], object], period_s: float, wait: Callable[[], object]) -> None:
    """Call `action` once in each period, until `wait` has returned in another thread."""
    ended = threading.Event()

    def end_after_waiting() -> None:
        wait()
        ended.set()

    threading.Thread(target=end_after_waiting).start()
    due_s = time.monotonic()
    while not ended.is_set():
        action()
        due_s += period_s
        time.sleep(max(due_s - time.monotonic(), 0))


if __name__ == "__main__":
    if not has_only_loopback():
        sys.exit("This sends commands, so it runs only in a network namespace that has nothing but loopback.")
    {"ours": ours, "peer": peer}[sys.argv[1]](sys.argv[2])
