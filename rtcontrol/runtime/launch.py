"""Starting the interpreter of the loop's process, which imports its libraries and then waits for a run's settings.

This module imports no large library. So a command can start that process first, and both then import at the same time.
"""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator

from rtcontrol.realtime import enlarge_pipe

# Searching the libraries' new objects for garbage would slow down both importing and compiling.
PROGRAM = "import gc; gc.set_threshold(100_000); from rtcontrol.runtime.process import main; main()"


class WaitingProcess:
    """The loop's process before it has its settings, and the parent's ends of its three pipes. No device is open."""

    def __init__(self) -> None:
        orders, self.orders = os.pipe()
        inputs, self.inputs = os.pipe()
        self.records, records = os.pipe()
        enlarge_pipe(records)
        os.set_blocking(self.orders, False)
        loops_ends = (orders, inputs, records)
        self.process = subprocess.Popen(
            # With -P, files in the current folder cannot be imported in place of real modules.
            [sys.executable, "-P", "-c", PROGRAM, *map(str, loops_ends)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=loops_ends,
            start_new_session=True,  # The terminal's signals then reach only the parent.
            # The loop draws nothing, and loading OpenGL takes half of MuJoCo's import time.
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1", "MUJOCO_GL": "disable"},
        )
        for descriptor in loops_ends:
            os.close(descriptor)

    def begin(self, settings_json: bytes) -> None:
        """Send the settings, with which the process opens the devices and builds the loop."""
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError), self.process.stdin as pipe:  # The parent finds out if it has died.
            pipe.write(settings_json + b"\n")

    def discard(self) -> None:
        """End a process that has not been given settings."""
        with self.process:
            self.process.kill()
        for descriptor in (self.orders, self.inputs, self.records):
            os.close(descriptor)


_started_early: list[WaitingProcess] = []


@contextlib.contextmanager
def early_start() -> Iterator[None]:
    """Start the loop's process now, for the run that this block will make. If there is no run, the process is ended."""
    _started_early.append(WaitingProcess())
    try:
        yield
    finally:
        while _started_early:
            _started_early.pop().discard()


def take_process() -> WaitingProcess:
    """Return the process that `early_start` has started, or else a new one."""
    return _started_early.pop() if _started_early else WaitingProcess()
