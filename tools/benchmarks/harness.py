"""What the benchmarks share: timing several implementations in turn, and printing the result.

Each implementation is a "side". In every result, `ours` is rtcontrol's figure, and `peer` is that of the implementation
that it is compared with. `floor`, where it is given, is the cost of the work that no implementation can avoid.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TypeVar

import rtcontrol  # noqa: F401  (It turns onnxruntime's telemetry off.)

Result = dict[str, float]
Number = TypeVar("Number", int, float)
# A brief run checks that both sides work and agree, and its figures mean nothing. The option is read at import,
# because the benchmarks' constants depend on it.
BRIEF = "--brief" in sys.argv


def usual_or_brief(usual: Number, brief: Number) -> Number:
    """Return the duration of a measurement, or its number of repeats: `brief` with `--brief`, and otherwise `usual`."""
    return brief if BRIEF else usual


def rounds(seconds: float, at_least: int = 1) -> Iterator[int]:
    """Count from 0 until `seconds` have passed and `at_least` rounds are done. A brief run has one round."""
    end = time.monotonic() + usual_or_brief(seconds, 0)
    count = 0
    while count < usual_or_brief(at_least, 1) or time.monotonic() < end:
        yield count
        count += 1


def interleaved(
    *sides: Callable[[], object],
    calls: int = 200,
    seconds: float = 2.0,
    between: Callable[[], object] = lambda: None,
    clock: Callable[[], int] = time.perf_counter_ns,
) -> list[float]:
    """Return each side's median time for one call, in microseconds.

    The sides take turns, with a burst of `calls` calls each. `between` runs after each burst, and is not timed.
    """
    bursts: list[list[float]] = [[] for _ in sides]
    for _ in rounds(seconds, at_least=5):
        for side, times in zip(sides, bursts, strict=True):
            started_ns = clock()
            for _ in range(calls):
                side()
            times.append((clock() - started_ns) / calls / 1e3)
            between()
    return [statistics.median(times) for times in bursts]


def compare(ours: float, peer: float, **more: float) -> Result:
    """Return a result for two costs, such as times. Its `ratio` is peer / ours, so above 1 rtcontrol is ahead."""
    return {"ours": ours, "peer": peer, "ratio": peer / ours, **more}


def main(
    description: str | None,
    cases: Mapping[str, Callable[[], Result]],
    full: Callable[[], None] | None = None,
    long: Collection[str] = (),
) -> None:
    """Run the cases that the command line chooses, and print their results.

    With `--full`, `full` is called first to lengthen the measurements, and the cases named in `long` are run too.
    """
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--case", action="append", choices=list(cases), help="run only this case")
    parser.add_argument("--brief", action="store_true", help="only check that each case works; ignore the figures")
    if full:
        parser.add_argument("--full", action="store_true", help="measure at full length")
    arguments = parser.parse_args()
    if full and arguments.full:
        full()
    results = {}
    for name in arguments.case or [name for name in cases if name not in long or arguments.full]:
        results[name] = {key: float(f"{value:.4g}") for key, value in cases[name]().items()}
        if not arguments.json:
            print(
                f"{name:{max(map(len, cases))}}",
                "  ".join(f"{key} {value:g}" for key, value in results[name].items()),
                flush=True,
            )
    if arguments.json:
        print(json.dumps(results))
