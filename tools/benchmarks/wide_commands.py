"""The benchmarks of wide.py that time whole processes, including their start-up, in CPU seconds."""

import functools
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness
import numpy as np
import wide_peers as peers
from wide_robot import RATE_HZ, Size

from rtcontrol.log.reader import Log

# The arguments to Python that start our command line, and those that start the peer's script.
OURS = ("-c", "from rtcontrol_tools.cli import main; raise SystemExit(main())")
PEER = (peers.__file__,)
START = "import sys, rtcontrol\nwith rtcontrol.start(sys.argv[1], policy=sys.argv[2]) as robot: robot.state"
PLAIN_NUMBA = """
import functools, numba, rtcontrol.jit as jit
jit.kernel = numba.njit(cache=True, error_model="numpy")
def bind(kernel, *fixed, then=()):
    return functools.partial(kernel.compile(tuple(map(numba.typeof, (*fixed, *then)))), *fixed)
jit.bind = bind
"""
RUN_LIBRARIES = "llvmlite.binding, onnxruntime"  # A run whose kernels are cached does not import numba.
WALKER = Size(24, (200, 100))


class Commands:
    """The cases, which share their files in `folder`. Unless a case says otherwise, its `floor` is the time to import
    the libraries.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._repeat_within_s = harness.usual_or_brief(0.2, 0.0)
        self._logs: dict[int, tuple[Path, float]] = {}
        self._environment = {**os.environ, "XDG_STATE_HOME": str(folder), "OPENBLAS_NUM_THREADS": "1"}
        self._environment |= {"OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": ""}  # Cache bytecode, as pip does.
        self._environment["MUJOCO_GL"] = "disable"  # Our commands skip OpenGL, so the peers and the floors do too.
        self._floor = functools.cache(lambda libraries: self._time("-c", f"import os, {libraries}; os._exit(0)")[0])

    def lengthen(self) -> None:
        """Repeat longer commands too, for `--full`."""
        self._repeat_within_s = 4.0

    def help(self) -> harness.Result:
        """Time `rtcontrol run --help`."""
        self._once(*OURS, "--help")
        ours = self._time(*OURS, "run", "--help")
        peer = self._time(*PEER, "usage")
        return harness.compare(ours[0], peer[0], floor=self._floor("cyclopts, rich.console"))

    def inspect(self, size: Size) -> harness.Result:
        """Time `rtcontrol inspect`, and check that both sides report the same sizes."""
        policy = size.write(self.folder) / "policy.onnx"
        (ours, found) = self._time(*OURS, "inspect", policy, "--json")
        (peer, expected) = self._time(*PEER, "inspect", policy)
        assert json.loads(expected).items() <= json.loads(found).items()
        return harness.compare(ours, peer, floor=self._floor("onnxruntime"))

    def export(self, size: Size) -> harness.Result:
        """Time `rtcontrol export`, and check that both sides' networks give the same output."""
        folder = size.write(self.folder)
        source = folder / "model_1.pt"
        outputs = [folder / "ours.onnx", folder / "peer.onnx"]
        ours, _ = self._time(*OURS, "export", source, "--spec", folder / "spec.toml", "-o", outputs[0])
        peer, _ = self._time(*PEER, "export", source, outputs[1])
        row = np.ones((1, size.widths[0]), np.float32)
        np.testing.assert_allclose(*(peers.load_network(str(path))(row) for path in outputs), atol=1e-5)  # type: ignore[call-overload]
        return harness.compare(ours, peer, floor=self._floor("torch"))

    def start(self) -> harness.Result:
        """Time `rtcontrol.start` up to its first tick and its exit, against a script that simulates one tick."""
        model, policy = self._walker
        return self._against_script(self._time("-c", START, model, policy)[0], 1)[0]

    def run(self, seconds: int) -> harness.Result:
        """Time a simulated run of this length, and check that both sides end at the same joint angles."""
        log = self.log(seconds)
        result, angles = self._against_script(self._logs[seconds][1], seconds * RATE_HZ)
        *_, last = (records["joint"]["position"][-1].copy() for records in Log(log).batches())
        assert abs(last).max() > 0.02
        np.testing.assert_allclose(last, angles, atol=2e-3)
        return result

    def replay(self, seconds: int) -> harness.Result:
        """Time `rtcontrol replay`. Each side fails if its commands differ from those in the log."""
        log = self.log(seconds)
        policy = self._walker[1]
        ours, _ = self._time(*OURS, "replay", log)
        peer, _ = self._time(*PEER, "replay", log, policy)
        return harness.compare(ours, peer, floor=self._floor(RUN_LIBRARIES))

    def report(self, seconds: int) -> harness.Result:
        """Time `rtcontrol report`, and check that both sides find the same tracking errors."""
        log = self.log(seconds)
        ours, found = self._time(*OURS, "report", log, "--json")
        peer, errors = self._time(*PEER, "plot", log, self.folder / "peer.html")
        joints = json.loads(found)["logs"][0]["joints"].values()
        np.testing.assert_allclose([joint["rms_error_rad"] for joint in joints], json.loads(errors), atol=1e-6)
        return harness.compare(ours, peer, floor=self._floor("numpy, plotly.offline"))

    def first_run(self) -> harness.Result:
        """Time a run with an empty cache, against the same run with `numba.njit`. The floor is a cached run.

        The times are by the clock, because our side also compiles on idle cores. `cpu_ratio` compares CPU times.
        """
        waits = []
        times = []
        walks = []
        for prefix in ("", PLAIN_NUMBA):
            cache = tempfile.mkdtemp(dir=self.folder)
            empty = {"XDG_CACHE_HOME": cache, "NUMBA_CACHE_DIR": cache}
            arguments = self._run_arguments(1)
            started = time.monotonic()
            seconds, output = self._once("-c", prefix + OURS[1], *arguments, **empty)
            waits.append(time.monotonic() - started)
            times.append(seconds)
            walks.append(json.loads(output)["forward_m"])
        assert abs(walks[0] - walks[1]) < 1e-9
        floor, _ = self._time(*OURS, *self._run_arguments(1))
        return harness.compare(waits[0], waits[1], floor=floor, cpu_ratio=times[1] / times[0])

    def log(self, seconds: int) -> Path:
        """Return the log of a run of this length. The first call makes the run, and keeps its CPU time."""
        if seconds not in self._logs:
            cpu_s, output = self._time(*OURS, *self._run_arguments(seconds))
            log = Path(json.loads(output)["log"])
            np.save(f"{log}.npy", np.zeros(0, Log(log).header.record))
            self._logs[seconds] = log, cpu_s
        return self._logs[seconds][0]

    @functools.cached_property
    def _walker(self) -> tuple[Path, Path]:
        """The paths of the `WALKER` robot's model and policy. The first use also compiles their kernels."""
        model, policy = (WALKER.write(self.folder) / name for name in ("model.xml", "policy.onnx"))
        self._once(*OURS, "compile", model, "--policy", policy, "--sim")
        return model, policy

    def _run_arguments(self, seconds: int) -> list[object]:
        model, policy = self._walker
        return ["run", model, "--policy", policy, "--fast", "--json", "--seconds", seconds, "--command", *peers.COMMAND]

    def _against_script(self, ours: float, ticks: int) -> tuple[harness.Result, list[float]]:
        """Time the peer's simulation. Returns the comparison, and the joint angles at which the peer ended."""
        peer, angles = self._time(*PEER, "simulate", *self._walker, ticks)
        return harness.compare(ours, peer, floor=self._floor(f"{RUN_LIBRARIES}, mujoco")), json.loads(angles)

    def _time(self, *arguments: object) -> tuple[float, str]:
        """As `_once`, but return the quickest of up to three tries. A slow command is tried only once."""
        tries = [self._once(*arguments)]
        while len(tries) < 3 and sum(seconds for seconds, _ in tries) < self._repeat_within_s:
            tries.append(self._once(*arguments))
        return min(tries)

    def _once(self, *arguments: object, **environment: str) -> tuple[float, str]:
        """Run Python with these arguments. Return its CPU time in seconds, and its standard output."""
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        program = [sys.executable, *map(str, arguments)]
        done = subprocess.run(program, env=self._environment | environment, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"{' '.join(program)} failed:\n{done.stdout}{done.stderr}")
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, done.stdout
