"""Compiling a run's kernels on several cores. `rtcontrol.kernels.team` explains how the work is shared."""

import sys
from contextlib import AbstractContextManager

import msgspec

from rtcontrol.kernels.team import team
from rtcontrol.settings import Settings

PROGRAM = "import gc; gc.set_threshold(100_000); from rtcontrol.runtime.precompile import help_run; help_run()"


def parallel_compile(settings: Settings) -> AbstractContextManager[None]:
    """Return a context in which to build this run's loop. If its kernels are not cached, idle cores help compile."""
    return team.helped_by([sys.executable, "-P", "-c", PROGRAM, msgspec.json.encode(settings).decode()])
