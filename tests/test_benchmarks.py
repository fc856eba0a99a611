"""Every benchmark still works, and both of its sides agree. No figure is judged, because this machine may be busy."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent.parent / "tools" / "benchmarks"
BENCHMARKS = [path.stem for path in sorted(FOLDER.glob("*.py")) if "main(__doc__" in path.read_text()]
# The other benchmarks run all their cases.
CHOSEN_CASES = {
    # One case of each kind. `first_run` is left out, because it compiles every kernel twice.
    "wide": "tick_100_frames bus_6_servos ik_1 help inspect_5k export_5k start run_10s read_10s replay_10s report_10s",
    "recordings": "attitude_time",  # estimation/test_recordings.py runs the others.
}


def test_the_manual_names_every_benchmark(request):
    page = (request.config.rootpath / "docs" / "reference" / "benchmarks.md").read_text()
    assert len(BENCHMARKS) >= 12 and [name for name in BENCHMARKS if f"`{name}`" not in page] == []


@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_benchmark_runs_and_prints_both_sides(name, request):
    if name == "recordings":
        request.getfixturevalue("recordings")
    if name == "unitree" and not importlib.util.find_spec("unitree_interface"):
        pytest.skip("the SDK needs Python <3.13")
    cases = CHOSEN_CASES.get(name, "").split()
    command = [sys.executable, FOLDER / f"{name}.py", "--brief", "--json", *(f"--case={case}" for case in cases)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)
    assert results and list(results) == (cases or list(results))
    for case, result in results.items():
        ours, peer = result["ours"], result["peer"]
        # Each ratio is above 1 when we are ahead. `train` gives rates, and `endurance` counts that may be zero.
        ahead, behind = {"train": (ours, peer), "endurance": (peer + 1, ours + 1)}.get(name, (peer, ours))
        assert result["ratio"] == pytest.approx(ahead / behind, rel=0.01), case
