"""The Python API, judged from a mock device's side."""

import os
import signal
import time
from pathlib import Path

import mock_robot
import numpy as np
import pytest
from bench import linear_policy
from mock_robot import PARKED, RISING

import rtcontrol
from rtcontrol.errors import InputError, RunError
from rtcontrol.state import Mode, Request


def test_a_program_arms_steers_switches_stops_and_is_parked_when_it_raises(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), os.pathsep)
    contract = {"joints": ["knee"], "observation": [{"terms": [{"source": "command"}]}]}
    for name, axis in (("forward", 0), ("sideways", 1)):
        (tmp_path / f"{name}.onnx").write_bytes(linear_policy(contract, np.eye(1, 3, axis)).content)
    policies = {"policy": tmp_path / "forward.onnx", "also": tmp_path / "sideways.onnx"}

    def reaches(target, *command):
        end = time.monotonic() + 60
        while robot.state.joints["knee"].target != pytest.approx(target) and time.monotonic() < end:
            if command:
                robot.steer(*command)
            time.sleep(0.02)
        return time.monotonic() < end

    with (
        pytest.raises(ZeroDivisionError),
        rtcontrol.start(mock_robot.install(tmp_path), backend="hardware", **policies) as robot,
    ):
        assert (robot.state.mode, robot.controllers) == (Mode.OFF, ["forward", "sideways"])
        with pytest.raises(RunError, match="must be holding"):
            robot.run()
        with pytest.raises(InputError, match="Did you mean 'sideways'"):
            robot.switch("sidewise")
        with pytest.raises(InputError, match="finite"):
            robot.steer(np.nan)
        with pytest.raises(InputError, match="finite"):
            robot.steer("fast")
        robot.steer(np.array([0.1, 0, 0]))
        robot.steer([0.1])
        robot.stop()
        with pytest.raises(RunError, match="stopped by the operator"):
            robot.steer(0.1)
        robot.clear_fault()
        assert (robot.state.mode, robot.state.fault) == (Mode.OFF, None)

        robot.arm()
        robot.run()
        assert robot.state.mode == Mode.RUNNING and reaches(0.2, 0.2, -0.1)
        robot.switch("sideways")
        assert robot.state.controller == "sideways" and reaches(-0.1, 0.2, -0.1)
        assert reaches(0) and robot.state.command == (0, 0, 0)  # The program has fallen silent.
        robot.steer(1 / 0)
    assert (tmp_path / "trace").read_text().split()[-4:] == PARKED
    assert robot.outcome.fault is None


def test_the_robot_parks_when_the_program_is_killed(tmp_path):
    program = (
        "import sys, rtcontrol\nwith rtcontrol.start(sys.argv[2], backend='hardware') as robot: robot.arm(); input()"
    )
    with mock_robot.running(tmp_path, program=program) as run:
        run.see(RISING)
        run.parent.kill()
        run.see("closed")
    assert run.trace[-4:] == PARKED


def test_a_refusal_to_arm_and_an_unnoticed_fault_are_raised(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), os.pathsep)
    path = mock_robot.install(tmp_path)
    path.write_text(path.read_text() + "zero_rad = 3\n")
    with pytest.raises(RunError, match="the loop died"), rtcontrol.start(path, backend="hardware") as robot:
        with pytest.raises(RunError, match="Not armed: knee"):
            robot.arm()
        os.kill(int((tmp_path / "trace").read_text().split()[0]), 9)


@pytest.mark.parametrize(
    "options",
    [{"backend": "real"}, {"command": (1.0,)}, {"fast": True}, {"slope": 3}, {"seed": 1.5}, {"pushes": [(1, 2)]}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(InputError):
        rtcontrol.start("mx64quad", **options)


def test_options_may_be_paths_lists_and_numpys_numbers(monkeypatch):
    monkeypatch.setattr("rtcontrol.api.Pilot", lambda settings, inputs, height_scan: settings)
    options = {"truth": Path("a.toml"), "pushes": np.ones((1, 3)), "seed": np.int64(3), "also": Path("b.onnx")}
    settings = rtcontrol.start("mx64quad", backend="emulate", **options)
    assert (settings.truth, settings.pushes, settings.seed, settings.also) == ("a.toml", ((1, 1, 1),), 3, ("b.onnx",))


def test_a_flood_of_commands_crowds_out_neither_the_last_one_nor_a_stop(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), os.pathsep)
    with rtcontrol.start(mock_robot.install(tmp_path), backend="hardware") as robot:
        supervisor = robot._supervisor
        supervisor.process.send_signal(signal.SIGSTOP)  # It reads nothing, as between two ticks.
        for _ in range(20_000):
            robot.steer(0.1)
        robot.steer(0.2)
        for _ in range(10):  # Each is shorter than a command, and may find room where that does not.
            supervisor.ask(Request.RUN)
        supervisor.ask(Request.STOP)
        supervisor.process.send_signal(signal.SIGCONT)
        end = time.monotonic() + 60
        while not (robot.state.fault and supervisor.latest["asked"][0] == 0.2) and time.monotonic() < end:
            time.sleep(0.02)
        assert (robot.state.fault, supervisor.latest["asked"][0]) == ("stopped by the operator.", 0.2)


def test_real_actuators_with_no_calibration_are_not_armed(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), os.pathsep)
    path = mock_robot.install(tmp_path)
    path.write_text(path.read_text() + "id = 1\n")
    with rtcontrol.start(path, backend="hardware") as robot, pytest.raises(RunError, match="has no calibration"):
        robot.arm()
    assert ":ON" not in (tmp_path / "trace").read_text()
