"""A G1's exchange over DDS, against Unitree's C++ SDK through the bindings of `far-unitree-sdk`.

A robot that does not move publishes its state at 500 Hz, and times the commands that come back. Each side runs as a
process of its own, in turn, in a network namespace that has only loopback. Our side is `rtcontrol.start`, as shipped.

- cpu: the CPU time of all the controller's threads for each state, in us, while it holds a pose. Ours includes the
  estimator, the monitor, the guard and the log's record. `with_parent` adds the process that writes the log.
- latency: from a state's publication to the arrival of the first command that a 50 Hz policy computed from it, in us.
  The peer is in the style of unitree_rl_lab: a policy thread, and a sender at 1 kHz.
"""

import functools
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import harness
import numpy as np
import unitree_sides as sides

from rtcontrol.policy.contract import Action, Contract, Group, Term
from rtcontrol.policy.network import INPUT
from rtcontrol.robot.file import load_robot
from rtcontrol_drivers.dds import Participant
from rtcontrol_drivers.namespace import isolated
from rtcontrol_drivers.unitree import messages, topics
from rtcontrol_drivers.unitree.framing import Frame, pack, unpack
from rtcontrol_tools.bringup.ready_robots import READY
from rtcontrol_tools.export.graph import Graph
from rtcontrol_tools.export.package import package

ROUNDS = harness.usual_or_brief(2, 1)
SLICES = harness.usual_or_brief(10, 1)  # Each figure is measured for this many slices of time in each round.
SLICE_S = 0.2
MIN_LATENCIES = 5 * SLICES  # Half of what a 50 Hz policy gives in that time.
PATIENCE_S = 30  # On a busy machine, a measurement goes on for up to this long to get enough commands.
BRIEF_OPTION = ["--brief"] if harness.BRIEF else []
STATE_PERIOD_NS = 2_002_000  # Slightly over 2 ms, so that the states arrive at every phase of a controller's cycle.
# Each state's number, modulo LABELS, is written into the first joint's angle. The policy copies that to its target.
LABELS = 1000
FIRST_LABEL_RAD = 0.1
LABEL_STEP_RAD = 1e-4
Figures = dict[str, list[float]]


class StillRobot:
    """Publishes states, and measures the controller between the lines that it prints: see `unitree_sides`."""

    def __init__(self, participant: Participant) -> None:
        self._state = Frame(messages.HgState.dtype)
        self._state.struct["mode_machine"] = 5
        self._state.struct["imu"]["quaternion"] = (1, 0, 0, 0)
        self._state.struct["imu"]["accelerometer"] = (0, 0, 9.81)
        self._state.motors["temperature_c"][: sides.JOINTS] = 30
        self._command = Frame(messages.HgCommand.dtype)
        self._send = participant.writer(topics.STATES["hg"]).sender(self._state.wire)
        commands = participant.reader(topics.COMMANDS["hg"])
        self._take = commands.taker(self._command.wire)
        self._wait = participant.wait_set(commands).wait
        self._published_ns = [0] * LABELS
        self._count = 0
        self._due_ns = 0
        self._label = -1
        self._commands = 0
        self._latencies_us: list[float] = []

    def measure(self, side: str, folder: str, attempts: int = 4) -> Figures:
        """Run one side to its end, and return its figures."""
        program = [sys.executable, sides.__file__, side, folder, *BRIEF_OPTION]
        figures: Figures = {}
        self._due_ns = time.monotonic_ns()
        with subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
            assert process.stdin and process.stdout
            os.set_blocking(process.stdout.fileno(), False)
            try:
                while process.poll() is None:
                    self._serve(0.05)
                    match (process.stdout.read(100) or b"").split():
                        case [b"holding", loop_pid]:
                            figures |= self._measure_cpu(int(loop_pid), process.pid)
                        case [b"running"]:
                            figures |= self._measure_latency()
                        case _:
                            continue
                    process.stdin.write(b"\n")
            finally:
                process.kill()
        if side == "peer" and process.returncode == -signal.SIGABRT and attempts > 1:
            return self.measure(side, folder, attempts - 1)  # The SDK sometimes aborts when an instance is deleted.
        if process.returncode:
            raise RuntimeError(f"The side {side!r} failed.")
        return figures

    def _measure_cpu(self, loop_pid: int, parent_pid: int) -> Figures:
        figures: Figures = {"cpu": [], "cpu_with_parent": []}
        for _ in range(SLICES):
            count = self._count
            self._commands = 0
            before_ns = {pid: _cpu_ns(pid) for pid in (loop_pid, parent_pid)}
            self._serve_until(SLICE_S, lambda: self._commands > 0)
            used_us = {pid: (_cpu_ns(pid) - ns) / 1e3 for pid, ns in before_ns.items()}
            exchanges = min(self._count - count, self._commands)
            figures["cpu"].append(used_us[loop_pid] / exchanges)
            figures["cpu_with_parent"].append(sum(used_us.values()) / exchanges)
        return figures

    def _measure_latency(self) -> Figures:
        self._latencies_us = []
        self._commands = 0
        started_s = time.monotonic()
        self._serve_until(SLICES * SLICE_S, lambda: len(self._latencies_us) >= MIN_LATENCIES)
        return {"latency": self._latencies_us.copy(), "commands_hz": [self._commands / (time.monotonic() - started_s)]}

    def _serve_until(self, seconds: float, has_enough: Callable[[], bool]) -> None:
        """Serve for this long, and then on until enough commands have arrived."""
        self._serve(seconds)
        end_s = time.monotonic() + PATIENCE_S
        while not has_enough():
            if time.monotonic() > end_s:
                raise RuntimeError("The controller's commands do not follow the states.")
            self._serve(SLICE_S)

    def _serve(self, seconds: float) -> None:
        end_ns = time.monotonic_ns() + seconds * 1e9
        while self._due_ns < end_ns:
            label = self._count % LABELS
            self._state.struct["tick_ms"] = 2 * self._count
            self._state.struct["imu"]["gyro"] = 1e-7 * label
            self._state.motors["position"][0] = FIRST_LABEL_RAD + label * LABEL_STEP_RAD
            pack(*self._state.arguments)
            while self._wait(self._due_ns - time.monotonic_ns()):
                self._receive(time.monotonic_ns())
            self._published_ns[label] = time.monotonic_ns()
            self._send()
            self._count += 1
            self._due_ns = max(self._due_ns + STATE_PERIOD_NS, self._published_ns[label] + STATE_PERIOD_NS // 2)

    def _receive(self, now_ns: int) -> None:
        if not (self._take() and unpack(*self._command.arguments)):
            return
        self._commands += 1
        label = round((float(self._command.motors["position"][0]) - FIRST_LABEL_RAD) / LABEL_STEP_RAD)
        if label != self._label and 0 <= label < LABELS:
            self._latencies_us.append((now_ns - self._published_ns[label]) / 1e3)
        self._label = label


def _cpu_ns(pid: int) -> int:
    """Return the CPU time of all of a process's threads."""
    return time.clock_gettime_ns(~pid << 3 | 2)  # This is how Linux numbers a process's CPU clock.


def _write_files(folder: Path) -> None:
    """Write the ready G1's robot file, and a policy of the size of unitree_rl_lab's that passes the label through."""
    robot_file = folder / "robot.toml"
    ready = (READY / "unitree-g1.toml").read_text().replace('interface = ""', 'interface = "lo"')
    robot_file.write_text(f"timeout_s = 1.0\n{ready}")  # So that a stall of a busy machine does not stop the robot.
    terms = [Term(source) for source in sides.SOURCES]
    history = Group(terms, lags=list(reversed(range(sides.FRAMES))), by="term", fill="repeat")
    joints = list(load_robot(robot_file).joints)
    contract = Contract(rate_hz=50, joints=joints, default=0.0, observation=[history], action=Action(scale=1.0))

    random = np.random.default_rng(0)
    sizes = [contract.inputs, 512, 256, 128, sides.JOINTS]
    layers = [(random.normal(0, 0.3 * a**-0.5, (b, a)), np.zeros(b)) for a, b in pairwise(sizes)]
    newest_first_angle = 9 * sides.FRAMES + (sides.FRAMES - 1) * sides.JOINTS
    for (weights, _), source in zip(layers, (newest_first_angle, 0, 0, 0), strict=True):
        weights[0] = 0
        weights[0, source] = 1  # ELU leaves a positive value as it is.
    graph = Graph(contract.inputs)
    policy = package(graph.finish(graph.mlp(INPUT, layers, "Elu"), sides.JOINTS), contract, "bench")
    (folder / "policy.onnx").write_bytes(policy.content)


def _measure_in_namespace(folder: str) -> None:
    _write_files(Path(folder))
    results: dict[str, Figures] = {"ours": {}, "peer": {}}
    with Participant(0) as participant:
        robot = StillRobot(participant)
        for _ in range(ROUNDS):
            for side, figures in results.items():
                for name, values in robot.measure(side, folder).items():
                    figures.setdefault(name, []).extend(values)
    print(json.dumps(results))


@functools.cache
def _measurements() -> tuple[Figures, Figures]:
    with tempfile.TemporaryDirectory() as folder:
        program = isolated([sys.executable, __file__, "--in-namespace", folder, *BRIEF_OPTION])
        results = json.loads(subprocess.run(program, stdout=subprocess.PIPE, check=True).stdout)
    return results["ours"], results["peer"]


def cpu() -> harness.Result:
    """The median CPU time of one exchange."""
    ours, peer = _measurements()
    with_parent = statistics.median(ours["cpu_with_parent"])
    return harness.compare(statistics.median(ours["cpu"]), statistics.median(peer["cpu"]), with_parent=with_parent)


def latency() -> harness.Result:
    """The median latency, each side's 99th percentile, and the rate that the peer's sender reached."""
    ours, peer = _measurements()
    return harness.compare(
        statistics.median(ours["latency"]),
        statistics.median(peer["latency"]),
        ours_p99=float(np.percentile(ours["latency"], 99)),
        peer_p99=float(np.percentile(peer["latency"], 99)),
        peer_commands_hz=statistics.mean(peer["commands_hz"]),
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--in-namespace"]:
        _measure_in_namespace(sys.argv[2])
    else:
        harness.main(__doc__, {"cpu": cpu, "latency": latency})
