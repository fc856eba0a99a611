"""Reading, reporting and replaying a log of BITeno at 1 kHz: two minutes of it or, with --full, an hour.

The log repeats one "lap" of readings: ten simulated seconds of the hanging robot under a random network.
`read` is in CPU microseconds for a tick. `report` and `replay` are whole commands with their start-up, in CPU seconds.
The peer of `read` is the MCAP library. The commands' peers are scripts on that library that do much less: one plots
each joint with Plotly, and one reruns the network. They hold the whole log in memory, so `--full` leaves them out.
"""

import itertools
import os
import re
import subprocess
import sys
import tempfile
import time
from functools import cached_property
from pathlib import Path

import harness
import logs_peer
import msgspec
import numpy as np
import wide_peers
from mcap.records import Message
from mcap.stream_reader import StreamReader
from tick_rig import make_policy

from rtcontrol.log.reader import Log
from rtcontrol.log.writer import Recorder
from rtcontrol.policy.contract import Action, Clock, Contract, Group, Statistics, Term
from rtcontrol.robot.file import load_robot
from rtcontrol.run import run
from rtcontrol.runtime.loading import logged_choices
from rtcontrol.runtime.rerun import Rerun
from rtcontrol.settings import Settings
from rtcontrol.state import Request

LAP_S = harness.usual_or_brief(10, 1)
HOUR_S = 3600
POLICY_HZ = 100
SPIKE_NS = 777_000  # One tick wakes this late, and the report's plots must show it.
READ_TICKS = 50_000  # The peer reads only this many ticks.
# Runs a command, and then prints its peak memory in kB. The peak from `wait4` would include this process's memory.
COMMAND = """
import sys
from rtcontrol_tools.cli import main
status = main(sys.argv[1:])
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
sys.exit(status)
"""


class Logs:
    """The cases, which share one long log in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.seconds = harness.usual_or_brief(120, 2)

    def lengthen(self) -> None:
        """Make the log an hour long, for `--full`."""
        self.seconds = HOUR_S

    @cached_property
    def path(self) -> Path:
        """The long log. It is written on first use, by playing the lap's readings through the loop again and again."""
        lap = self._lap()
        records = lap.ticks()
        path = self.folder / "long.mcap"
        header = msgspec.structs.replace(
            lap.header, settings=msgspec.structs.replace(lap.header.settings, log=str(path))
        )
        loop = Rerun(header, logged_choices(header, ""))
        recorder = Recorder(header, print)
        random = np.random.default_rng(0)
        laps = self.seconds // LAP_S
        for k in range(laps):
            records["tick"]["late_ns"] = random.exponential(2000, len(records))
            records["tick"]["compute_ns"] = random.normal(20_000, 1000, len(records))
            records["tick"]["deadline_ns"] = records["tick"]["now_ns"] - records["tick"]["late_ns"] - 100_000
            records["tick"]["late_ns"][123] = SPIKE_NS if k == laps // 2 else 0
            for record in loop.play(records).view(f"V{records.itemsize}").tolist():
                recorder.add(record)
            records["tick"]["request"] = Request.NONE
            for times in (records["tick"]["now_ns"], records["reading"]["stamp_ns"], records["imu"]["stamp_ns"]):
                times += LAP_S * 10**9
        recorder.close()
        np.save(f"{path}.npy", records[:0])  # This gives the peers the records' layout.
        return path

    def _lap(self) -> Log:
        """Simulate one lap, and return its log."""
        terms = [Term(source) for source in ("command", "gyro", "gravity", "joint_position", "joint_velocity")]
        contract = Contract(
            rate_hz=POLICY_HZ,
            joints=list(load_robot("biteno").joints),
            observation=[Group([*terms, Term("last_action"), Term("clock")])],
            clock=Clock(2.0, "sin_cos"),
            action=Action(scale=0.1),
        )
        trained = Statistics([0.0] * contract.inputs, [1.0] * contract.inputs)
        policy = self.folder / "policy.onnx"
        policy.write_bytes(make_policy(msgspec.structs.replace(contract, statistics=trained), (128, 128)).content)
        path = self.folder / "lap.mcap"
        run(Settings("biteno", policy=str(policy), fast=True, hang=True, randomize=True, seconds=LAP_S, log=str(path)))
        return Log(path)

    def read(self) -> harness.Result:
        """Time reading the ticks, against the MCAP library's stream reader."""
        path = self.path
        started = time.process_time()
        with path.open("rb") as file:
            messages = (r.data for r in StreamReader(file, validate_crcs=True).records if isinstance(r, Message))
            b"".join(itertools.islice(messages, READ_TICKS))
        between = time.process_time()
        ticks = sum(map(len, Log(path).batches()))
        ours_us = (time.process_time() - between) / ticks * 1e6
        peer_us = (between - started) / min(ticks, READ_TICKS) * 1e6
        return harness.compare(ours_us, peer_us, file_mb=path.stat().st_size / 1e6)

    def report(self) -> harness.Result:
        """Time `rtcontrol report`, and check that its plots still show the one late tick."""
        cpu_s, more = self._command("report")
        page = self.path.with_suffix(".html")
        if not re.search(rf"[\[,]{SPIKE_NS / 1e3:g}(\.0)?[],]", page.read_text()):
            raise SystemExit("The plots have lost the spike.")
        peer = self._against(cpu_s, wide_peers.__file__, "plot", self.path, self.folder / "peer.html")
        return peer | more | {"page_mb": page.stat().st_size / 1e6}

    def replay(self) -> harness.Result:
        """Time `rtcontrol replay`."""
        cpu_s, more = self._command("replay")
        ticks_per_step = round(load_robot("biteno").rate_hz / POLICY_HZ)
        peer = self._against(cpu_s, logs_peer.__file__, self.path, self.folder / "policy.onnx", ticks_per_step)
        return peer | more | {"times_real_time": self.seconds / cpu_s}

    def _against(self, our_cpu_s: float, *script: object) -> harness.Result:
        """Time a peer's script with its arguments, and compare it with our time."""
        if self.seconds == HOUR_S:
            return {"ours": our_cpu_s}
        return harness.compare(our_cpu_s, _run_python(*script)[0])

    def _command(self, name: str) -> tuple[float, harness.Result]:
        """Run a command on the log. Return its CPU time in seconds, and further figures for the result."""
        started = time.monotonic()
        cpu_s, output = _run_python("-c", COMMAND, name, self.path, "--json")
        peak_kb = int(output.split()[-1])
        return cpu_s, {"log_s": self.seconds, "wall_s": time.monotonic() - started, "memory_mb": peak_kb * 1024 / 1e6}


def _run_python(*arguments: object) -> tuple[float, bytes]:
    """Run Python with these arguments. Return its CPU time in seconds, and its standard output."""
    before = os.times()
    done = subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.PIPE)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system, done.stdout


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        logs = Logs(Path(scratch))
        harness.main(__doc__, {"read": logs.read, "report": logs.report, "replay": logs.replay}, logs.lengthen)
