"""What shortens the wait for a run: helpers that compile on idle cores, and starting the loop's process early."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from rtcontrol.runtime.launch import early_start
from rtcontrol.runtime.supervisor import Supervisor
from rtcontrol.settings import Settings

KERNELS = """
from rtcontrol.jit import bind, kernel

@kernel
def first(x): return x + 1

@kernel
def second(x): return x + 2
"""
# While the run holds its first kernel, it waits for the helper to end. So the helper must pass that kernel by.
RUN = """
import os, sys
from rtcontrol.kernels import compiler, team
from mine import *

def compile_after_the_helper(function, *arguments, compile_kernel=compiler.compile_kernel):
    if function.__name__ == "first":
        team.team._helpers[0].wait()
    print(function.__name__, end=" ")
    return compile_kernel(function, *arguments)

compiler.compile_kernel = compile_after_the_helper
team.helper_count = lambda: 1
with team.team.helped_by([sys.executable, "-Bc", sys.argv[1]]):
    print(bind(first, 1)() + bind(second, 1)())
"""
JOIN = "import sys; from mine import *; from rtcontrol.kernels.team import team; team.join(*sys.argv[1:]); "


def children():
    return {*Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()}


@pytest.mark.parametrize(
    ("helper", "printed"),
    [
        ("bind(first, 1); bind(second, 1)", "first 5"),
        ("import os; from rtcontrol.kernels import cache; cache.write = lambda *_: os._exit(1); bind(second, 1)", None),
    ],
    ids=["works", "dies with a kernel locked"],
)
def test_the_run_compiles_only_what_its_helper_has_not(tmp_path, helper, printed):
    (tmp_path / "mine.py").write_text(KERNELS)
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path / "cache")}
    program = [sys.executable, "-Bc", RUN, JOIN + helper]
    found = subprocess.check_output(program, cwd=tmp_path, env=environment, text=True, timeout=300)
    assert found.strip() == (printed or "first second 5")


def test_a_run_whose_kernels_are_cached_imports_no_numba_and_starts_no_helper():
    code = (
        "import sys; from rtcontrol.kernels import team; from rtcontrol_tools.cli import main\n"
        "asked = []; team.helper_count = lambda: asked.append(1)\n"
        "main(['run', 'khr3hv', '--fast', '--seconds', '0.1']); print('numba' in sys.modules, bool(asked))"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("False False\n")


def test_a_process_that_was_started_early_is_used_by_the_run_or_else_ended():
    before = children()
    with early_start():
        assert len(children() - before) == 1
    assert children() <= before
    with early_start():
        (early,) = children() - before
        with Supervisor(Settings("khr3hv", seconds=0.1)) as supervisor:
            assert supervisor.process.pid == int(early)
            assert supervisor.wait().ticks
