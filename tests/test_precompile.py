"""`rtcontrol compile`."""

import subprocess
import sys

import pytest
from drivers.bench import every_rig, robot_file

from rtcontrol.errors import RunError
from rtcontrol.runtime.precompile import precompile
from rtcontrol.settings import Settings

RIGS = {rig.name: rig for rig in every_rig()}
# Says which kernels a run needs, from the cache or not, that the command had not asked for.
MISSED = """
import sys, traceback
from rtcontrol.jit import Kernel
from rtcontrol.runtime.session import Session
from rtcontrol.settings import Settings
from rtcontrol_tools.cli import main

assert main(["compile", sys.argv[1]]) == 0 and "mujoco" not in sys.modules
load = Kernel._load_or_compile

def tell(kernel, *arguments):
    callers = " ".join(frame.filename.rpartition("rtcontrol")[2] for frame in traceback.extract_stack())
    simulated = "/sim/" in callers or "emulator" in callers
    print("simulated" if simulated and "protocol" not in kernel.__module__ else f"missed:{kernel.function}")
    return load(kernel, *arguments)

Kernel._load_or_compile = tell
with Session(Settings(sys.argv[1], "emulate", fast=True, seconds=0.1)) as session:
    assert session.run().ticks
"""


@pytest.mark.parametrize(
    ("rig", "imu"),
    [
        ("can-RS02", "hipnuc"),
        ("dynamixel-2", "bno055"),
        ("teensy-dynamixel", "bmi088"),
        ("ethercat-position", "bmi088"),
    ],
)
def test_a_run_needs_no_kernel_that_was_not_compiled_ahead(tmp_path, rig, imu):
    """None of these ports exists, so to open one would be an error."""
    path = robot_file(tmp_path, RIGS[rig])
    path.write_text(path.read_text().replace("bmi088", imu))
    result = subprocess.run([sys.executable, "-c", MISSED, path], capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert "simulated" in result.stdout and "missed" not in result.stdout, result.stdout


@pytest.mark.parametrize("arguments", [("biteno", "--sim"), ("mx64quad", "--emulate"), ("khr3hv",)])
def test_the_second_time_there_is_nothing_to_do(cli, arguments):
    assert cli("compile", *arguments).status == 0
    assert cli("compile", *arguments, "--json").json["kernels"] == 0


def test_a_cache_that_would_keep_nothing_is_refused(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "/dev/null/cache")
    with pytest.raises(RunError, match="XDG_CACHE_HOME"):
        precompile(Settings("khr3hv"))
