"""Sharing the work of compiling between a run and helper processes on the idle cores.

A helper builds the same loop as the run, but with no devices, only in order to fill the cache. A process locks a kernel
while it compiles that kernel. The run waits for a locked kernel, and then finds it in the cache. A helper goes on to
the next one. The run compiles whatever is still missing, so it does not depend on its helpers.
"""

import contextlib
import fcntl
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

MAX_HELPERS = 3  # With more, the largest kernel alone decides the time.
MEMORY_PER_PROCESS = 600e6  # In bytes. Compiling takes half as much, which leaves room for other programs.


class Team:
    """This process's part in the sharing."""

    def __init__(self) -> None:
        self.is_helper = False
        self._program: Sequence[str] | None = None  # The command line of a helper, until the helpers are started.
        self._helpers: list[subprocess.Popen[bytes]] = []
        self._locks: IO[bytes] | None = None  # An empty file, in which each kernel has one byte position to lock.
        self._leader = 0  # In a helper, the process id of the run.

    @contextlib.contextmanager
    def helped_by(self, program: Sequence[str]) -> Iterator[None]:
        """Within this block, the first kernel that has to be compiled starts helpers. They end with the block.

        A helper runs `program` with two further arguments, which it must pass to `join`.
        """
        self._program = program
        try:
            yield
        finally:
            self._program = None
            while self._helpers:
                with self._helpers.pop() as helper:
                    helper.kill()
            if self._locks:
                self._locks.close()
                self._locks = None

    def join(self, locks_descriptor: str, leader: str) -> None:
        """Make this process a helper."""
        self.is_helper = True
        self._locks = os.fdopen(int(locks_descriptor), "r+b")
        self._leader = int(leader)

    def start_helpers(self) -> None:
        """Start a helper for each idle core, unless that has been done or no helpers are wanted."""
        program = self._program
        self._program = None
        if program and (count := helper_count()):
            with contextlib.suppress(OSError):  # The run can do without helpers.
                self._locks = tempfile.TemporaryFile()  # noqa: SIM115
                descriptor = self._locks.fileno()
                for _ in range(count):
                    helper = subprocess.Popen(
                        [*program, str(descriptor), str(os.getpid())],
                        stdin=subprocess.DEVNULL,
                        stdout=subprocess.DEVNULL,
                        stderr=subprocess.DEVNULL,
                        pass_fds=[descriptor],
                        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
                    )
                    self._helpers.append(helper)

    @contextlib.contextmanager
    def lock(self, key: str, wait: bool) -> Iterator[None]:
        """Lock the kernel with this key. Unless `wait` is set, raise TakenError if another process has locked it."""
        locks = self._locks
        if locks is None:
            yield
            return
        if self.is_helper and os.getppid() != self._leader:
            raise SystemExit  # The run was killed.
        position = int(key[:7], 16)
        try:
            fcntl.lockf(locks, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB, 1, position)
        except (BlockingIOError, PermissionError):
            raise TakenError from None
        try:
            yield
        finally:
            fcntl.lockf(locks, fcntl.LOCK_UN, 1, position)


class TakenError(Exception):
    """Another process is compiling the kernel."""


def helper_count() -> int:
    """Return how many helpers this computer has idle cores and memory for. Only Linux tells which cores are idle."""
    if sys.platform != "linux":
        return 0
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError, ValueError):  # A container may have a lower limit.
        memory_bytes = min(memory_bytes, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    try:
        running = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0])  # This counts our own thread.
    except OSError:
        return 0
    idle_cores = min((os.cpu_count() or 1) - running, len(os.sched_getaffinity(0)) - 1)
    return max(0, min(MAX_HELPERS, idle_cores, int(memory_bytes / MEMORY_PER_PROCESS) - 1))


team = Team()
