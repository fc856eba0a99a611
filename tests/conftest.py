import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

os.environ.update(ORT_DISABLE_TELEMETRY="1", WANDB_MODE="offline", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


@pytest.fixture(autouse=True, scope="session")
def _logs_in_a_scratch_folder(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capfd):
    """Runs the command line in this process, which saves starting numba for each test."""
    from rtcontrol_tools.cli import main

    def call(*arguments):
        capfd.readouterr()
        status = main([str(argument) for argument in arguments])
        return Result(status, *capfd.readouterr())

    return call


def _folder_named_by(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def policy_cases():
    """A folder of public policies with their models and traces. They have licences of their own."""
    return _folder_named_by("RTCONTROL_POLICY_CASES")


@pytest.fixture(scope="session")
def recordings():
    """A folder of recordings of real hardware. They have licences of their own."""
    return _folder_named_by("RTCONTROL_RECORDINGS")


@pytest.fixture(scope="module")
def browser(request):
    """A Chromium that reaches for no network by itself. The test module's BROWSER_OPTIONS are added to its options."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on the PATH")
    offline = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
    options = [*request.module.BROWSER_OPTIONS, *offline]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=options)
