import enum
import gc
import math
import os
import pty
import subprocess
import sys
import weakref
from typing import NamedTuple

import numpy as np
import pytest
from numba import TypingError

from rtcontrol.jit import bind, kernel

HEAD = "from rtcontrol.jit import kernel\n"


@pytest.fixture
def answer(tmp_path):
    """Runs, in a new process, a kernel whose callee is in another file. Gives its result, and 1 if it was cached."""
    package = tmp_path / "mine"
    package.mkdir()
    (package / "outer.py").write_text(f"{HEAD}from .inner import inner\n@kernel\ndef outer(): return inner()")

    def run(value, cache=tmp_path / "cache", obey_permissions=False, **streams):
        (package / "inner.py").write_text(f"{HEAD}@kernel\ndef inner(): return {value}")
        code = "import sys; from mine.outer import outer; print(outer(), int('numba' not in sys.modules))"
        environment = {**os.environ, "XDG_CACHE_HOME": str(cache), "TERM": "xterm"}
        program = [sys.executable, "-Bc", code]
        if obey_permissions and os.geteuid() == 0:  # Root may write anywhere, unless it gives that right up.
            program = ["setpriv", "--bounding-set=-dac_override", *program]
        return subprocess.check_output(program, cwd=tmp_path, env=environment, text=True, **streams).split()

    return run


def test_the_cache_notices_a_changed_callee_and_survives_damage(answer, tmp_path):
    assert answer(1) == ["1", "0"]
    assert answer(1) == ["1", "1"]
    assert answer(2) == ["2", "0"]
    for cached in tmp_path.rglob("*.kernel"):
        cached.write_bytes(b"")
    assert answer(2) == ["2", "0"]


def test_machine_code_with_one_changed_bit_is_compiled_again(answer, tmp_path):
    value = 0x1234_5678_1234_5678  # A constant that is easy to find in the machine code.
    assert answer(value) == [str(value), "0"]
    low_half = (value & 0xFFFF_FFFF).to_bytes(4, "little")
    changed = (value & 0xFFFF_FFFF ^ 1).to_bytes(4, "little")
    files = [path for path in (tmp_path / "cache").rglob("*") if path.is_file() and low_half in path.read_bytes()]
    assert files
    for path in files:
        path.write_bytes(path.read_bytes().replace(low_half, changed, 1))
    assert answer(value) == [str(value), "0"]
    assert answer(value) == [str(value), "1"]


def test_a_cached_kernel_raises_its_exception_and_can_be_called_by_a_new_one(tmp_path):
    source = "@kernel\ndef check(x):\n    if x < 0: raise ValueError('negative')\n    return x\n"
    (tmp_path / "mine.py").write_text(f"{HEAD}{source}@kernel\ndef twice(x): return 2 * check(x)")
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path / "cache")}
    for code, printed in (("check(-1)", ""), ("print(check(1), twice(2)); check(-1)", "1 4\n")):
        program = [sys.executable, "-Bc", f"from mine import *; {code}"]
        result = subprocess.run(program, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert (result.stdout, result.stderr.splitlines()[-1]) == (printed, "ValueError: negative")


@pytest.mark.parametrize("arguments", ["", "1.0, 2.0", "None"])
def test_a_wrong_call_of_a_cached_kernel_raises_without_numba(tmp_path, arguments):
    (tmp_path / "mine.py").write_text(f"{HEAD}@kernel\ndef twice(x): return 2 * x")
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path / "cache")}
    code = (
        "import sys, mine; from rtcontrol.jit import bind; call = bind(mine.twice, then=(0.0,)); "
        f"print('numba' in sys.modules); call({arguments})"
    )
    for imports_numba in (True, False):
        program = [sys.executable, "-Bc", code]
        result = subprocess.run(program, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert (result.returncode, result.stdout.strip()) == (1, str(imports_numba))
        assert result.stderr.splitlines()[-1].startswith("TypeError")


def test_a_read_only_cache_is_read(answer, tmp_path):
    assert answer(4) == ["4", "0"]
    for path in (tmp_path / "cache").rglob("*"):
        path.chmod(0o555)
    assert answer(4, obey_permissions=True) == ["4", "1"]


def test_a_terminal_sees_the_first_compilation_and_later_starts_load_no_compiler(answer):
    screen, terminal = pty.openpty()
    assert answer(1, stderr=terminal) == ["1", "0"]
    assert answer(1, stderr=terminal) == ["1", "1"]
    os.write(terminal, b"end\n")
    with open(screen, "rb") as shown, open(terminal):
        lines = shown.readline().decode().split("\r\x1b[K")
    assert [line.partition(": ")[2] for line in lines[:-1]] == ["", "kernel 1, outer", "kernel 2, inner"]
    assert lines[-1].strip() == "end"


def test_kernels_run_with_nowhere_to_cache(answer, tmp_path):
    assert answer(3, cache="/dev/null/cache") == ["3", "0"]
    assert not list(tmp_path.rglob("*.kernel"))


def test_numba_is_imported_only_for_a_kernel_that_is_used():
    code = "import sys, rtcontrol.runtime.session; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_kernel_cannot_allocate():
    @kernel
    def wasteful():
        return np.zeros(3).sum()

    with pytest.raises(TypingError, match="zeros"):
        wasteful()


class Span(NamedTuple):
    low: float
    high: float


class Side(enum.IntEnum):
    LEFT = 1
    RIGHT = 2


@kernel
def weighted_sum(grid, offset):
    total = offset
    for row in range(grid.shape[0]):
        for column in range(grid.shape[1]):
            total += (row + 1) * (column + 3) * grid[row, column]
    return total


@kernel
def mix(record, pair, span, side, flag, count):
    record["total"] += pair[0][1] * pair[1] + span.high
    return record["total"], side == Side.RIGHT, not flag, count + 1


@kernel
def widen(low, margin=1.0):
    return Span(low - margin, low + margin) if math.isfinite(low) else None


GRID = np.random.default_rng(0).normal(size=(6, 5))


@pytest.mark.parametrize("grid", [GRID, GRID.T, GRID[::-2, 1:], GRID.astype(np.float32), np.broadcast_to(2.0, (2, 3))])
def test_arrays_of_every_layout_are_read_as_numpy_reads_them(grid):
    rows, columns = np.indices(grid.shape)
    expected = pytest.approx(0.5 + ((rows + 1) * (columns + 3) * grid).sum())
    assert weighted_sum(grid, 0.5) == expected
    assert bind(weighted_sum, grid, then=(0.0,))(0.5) == expected


@pytest.mark.parametrize("fixed", [0, 6])
def test_records_tuples_and_scalars_are_passed_and_returned(fixed):
    table = np.zeros(3, [("mark", "u1"), ("total", "f8")])
    arguments = (table[1], (np.array([2.0, 3.0]), np.float32(4)), Span(0.0, 0.5), Side.RIGHT, False, 2**40)
    assert (bind(mix, *arguments)() if fixed else mix(*arguments)) == (12.5, True, True, 2**40 + 1)
    assert table["total"].tolist() == [0, 12.5, 0]


def test_defaults_keywords_and_a_result_that_needs_numba_to_be_built():
    assert widen(3.0) == Span(2, 4)
    assert widen(margin=2.0, low=3.0).high == 5
    assert widen(math.nan) is None


def test_a_bound_call_sees_later_values_and_keeps_its_arrays_alive():
    grid = np.zeros((1, 1))
    call = bind(weighted_sum, grid, then=(0.0,))
    grid[0, 0] = 2
    alive = weakref.ref(grid)
    del grid
    gc.collect()
    assert call(1) == 7
    del call
    assert alive() is None


@pytest.mark.parametrize("arguments", [(), (1.0, 2.0), (None,)])
def test_a_bound_call_refuses_wrong_arguments(arguments):
    with pytest.raises(TypeError):
        bind(weighted_sum, GRID, then=(0.0,))(*arguments)


def test_kernels_that_differ_only_in_their_closures_do_not_share_code():
    def scaled(inner, factor):
        @kernel
        def outer():
            return factor * inner()

        return outer

    def constant(value):
        return kernel(lambda: value)

    assert [scaled(constant(a), b)() for a, b in ((2, 3), (2, 5), (7, 3))] == [6, 10, 21]


def test_cached_code_that_calls_numbas_c_functions_runs_in_a_new_process(tmp_path):
    source = "import collections\nPair = collections.namedtuple('Pair', 'a b')\n@kernel\ndef pair(): return Pair(1, 2)"
    (tmp_path / "mine.py").write_text(HEAD + source)
    program = [sys.executable, "-Bc", "from mine import pair; print(pair(), pair.missed)"]
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path / "cache")}
    for compiled in (1, 0):
        printed = subprocess.check_output(program, cwd=tmp_path, env=environment, text=True)
        assert printed == f"Pair(a=1, b=2) {compiled}\n"
