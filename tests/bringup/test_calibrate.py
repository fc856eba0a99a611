import shlex
import subprocess
import sys
import time
from pathlib import Path

import msgspec
import numpy as np
import pytest
from scrambled import saved, scrambled, table_of

from rtcontrol.maths.dh import make_pose
from rtcontrol.robot.calibration import calibration_path
from rtcontrol.robot.file import load_robot
from rtcontrol_tools.bringup.imu_mounting import roll_pitch_yaw
from rtcontrol_tools.bringup.words import Directions

EXAMPLE_BIPED = Path(__file__).parents[2] / "docs" / "examples" / "feetech-biped.xml"


def assert_wired_alike(found, truth):
    for name, joint in truth.joints.items():
        own = found.joints[name]
        assert (own.address, own.sign) == (joint.address, joint.sign)
        assert own.zero_rad == pytest.approx(joint.zero_rad, abs=0.003)
    mountings = [make_pose(rpy_rad=robot.imu.mounting_rpy_rad) for robot in (found, truth)]
    np.testing.assert_allclose(*mountings, atol=0.01)


@pytest.mark.parametrize("name", ["khr3hv", "laikago"])
def test_actuators_are_followed_across_uarts_and_buses(cli, tmp_path, name):
    truth = scrambled(name, np.random.default_rng(1))
    truth["imu"]["mounting_rpy_rad"] = [0.3, -0.2, 2.2]
    robot = saved(tmp_path / "robot.toml", table_of(name))
    truth = saved(tmp_path / "truth.toml", truth)
    assert cli("calibrate", robot, "--emulate", "--truth", truth).status == 0
    assert_wired_alike(load_robot(robot, emulated=True), load_robot(truth))
    assert {joint.zero_rad for joint in load_robot(robot).joints.values()} == {0}  # Practice leaves the real one alone.


def test_a_board_on_its_edge_keeps_its_yaw():
    matrix = make_pose(rpy_rad=(0.4, np.pi / 2, 1.0))[:3, :3].round(12)
    np.testing.assert_allclose(make_pose(rpy_rad=roll_pitch_yaw(matrix))[:3, :3], matrix, atol=1e-3)


def calibration(**changes):
    joints = table_of("mx64quad")["joints"]
    own = {name: {"actuator": f"servos/{joint['id']}", "sign": 1, "zero_rad": 0.1} for name, joint in joints.items()}
    own["left_front_hip"] |= changes.pop("hip", {})
    return {"format": 1, "robot": "mx64quad", "imu_mounting_rpy_rad": [0, 0, 0], "joints": own} | changes


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"robot": "rex"}, "another robot: 'rex'"),
        ({"joints": {}}, "its joints and the robot file's differ"),
        ({"hip": {"actuator": "servos/9"}}, "differ in servos/1, servos/9"),
        ({"hip": {"actuator": "servos/2"}}, "differ in servos/1"),
        ({"hip": {"zero_rad": 90.0}}, "looks like degrees"),
        ({"format": 2}, "Upgrade"),
    ],
)
def test_a_calibration_that_does_not_fit_is_refused(cli, tmp_path, changes, said):
    robot = saved(tmp_path / "robot.toml", table_of("mx64quad"))
    saved(calibration_path(robot), calibration(**changes))
    result = cli("run", robot, "--fast")
    assert result.status == 2 and said in result.err and "robot.calibration.toml" in result.err


def test_a_folder_that_is_read_only_is_refused_before_the_first_joint(cli, tmp_path, monkeypatch):
    cli("init", "mx64quad", "-o", tmp_path / "rex.toml")
    monkeypatch.setattr("os.access", lambda *_: False)  # Root may write anywhere.
    result = cli("calibrate", tmp_path / "rex.toml", "--emulate")
    assert result.status == 2 and "read-only" in result.err and "Joint 1" not in result.err + result.out


def test_a_bundled_robot_must_be_copied_first(cli):
    result = cli("calibrate", "mx64quad")
    assert result.status == 2 and "rtcontrol init mx64quad" in result.err


def test_in_a_real_terminal_an_interruption_keeps_the_old_file_and_a_whole_run_replaces_it(tmp_path):
    robot = saved(tmp_path / "robot.toml", table_of("mx64quad"))
    truth = saved(tmp_path / "truth.toml", scrambled("mx64quad", np.random.default_rng(2)))
    path = saved(calibration_path(robot, emulated=True), calibration())
    old = path.read_bytes()
    arguments = ["calibrate", str(robot), "--emulate", "--truth", str(truth)]
    twice = f"from rtcontrol_tools.cli import main\nfor _ in 1, 2: print('status', main({arguments}))\ninput()"

    def tmux(*words):
        command = ["tmux", "-f", "/dev/null", "-S", "socket", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    def wait_for(text, count=1):
        end = time.monotonic() + 200
        while (screen := tmux("capture-pane", "-p", "-J", "-S", "-")).count(text) < count:
            assert time.monotonic() < end, screen
            time.sleep(0.05)
        return screen

    tmux("new-session", "-d", "-x", "150", "exec " + shlex.join([sys.executable, "-c", twice]))
    try:
        for prompt, key in enumerate(["Enter", "Enter", "C-c", *["Enter"] * 19], 1):
            wait_for("\n>", prompt)
            assert path.read_bytes() == old
            tmux("send-keys", key)
        screen = wait_for("status 0")
    finally:
        tmux("kill-server")
    assert "Nothing was saved" in screen and "status 1" in screen
    assert "Hold left_front_knee at exactly -90 degrees: clockwise, seen from the robot's left" in screen
    assert_wired_alike(load_robot(robot, emulated=True), load_robot(truth))


def test_a_robot_file_that_was_copied_without_its_model_gets_directions_from_its_legs(cli, tmp_path):
    assert cli("init", EXAMPLE_BIPED, "-o", tmp_path / "rex.toml").status == 0
    robot = load_robot(tmp_path / "rex.toml")
    with_model = Directions(robot)
    without = Directions(msgspec.structs.replace(robot, model="gone.xml"))
    in_legs = [name for name in robot.joints if not name.startswith("head")]
    assert [without(name, 1) for name in in_legs] == [with_model(name, 1) for name in in_legs]
    assert without("left_knee", 1) == "anticlockwise, seen from the robot's left"
    assert without("head_yaw", 1) == "towards larger angles"
    assert "head_pitch, head_yaw" in without.notice() and with_model.notice() is None
    assert without.zero("left_knee").startswith("left_ankle is then straight below it")
