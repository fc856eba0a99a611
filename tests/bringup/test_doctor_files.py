"""What `doctor` finds in the robot file, in the policy and in its own simulation, with the motors limp."""

import json
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
from bench import linear_policy
from scrambled import saved, table_of

from rtcontrol.robot.file import load_robot

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "damiao-quadruped.toml"


@pytest.fixture
def dog():
    table = tomllib.loads(EXAMPLE.read_text())
    return table | {"model": str(EXAMPLE.with_suffix(".xml")), "policy": "none"}


@pytest.fixture
def doctor(cli, tmp_path):
    def call(table, weight=None, **contract):
        """With `weight`, the robot gets a policy whose action is weight @ (gravity, joint positions)."""
        options = []
        if weight is not None:
            terms = [{"source": "gravity"}, {"source": "joint_position"}]
            stand = [joint.get("stand_rad", 0) for joint in table["joints"].values()]
            contract = {
                "joints": list(table["joints"]),
                "default": stand,
                "observation": [{"terms": terms}],
                **contract,
            }
            (tmp_path / "policy.onnx").write_bytes(linear_policy(contract, weight).content)
            options = ["--policy", tmp_path / "policy.onnx"]
        result = cli("doctor", saved(tmp_path / "robot.toml", table), "--emulate", "--json", *options)
        found = json.loads(result.out, parse_constant=pytest.fail)  # NaN is not JSON.
        found["causes"] = {(f["cause"], f["severity"]) for f in found["findings"] if f["severity"] != "note"}
        assert result.status == (not found["safe"])
        return found

    return call


STILL = np.zeros((12, 15))


def test_a_policy_that_falls_in_simulation_is_a_problem_and_its_numbers_are_not_quoted(doctor, dog):
    folds_its_left_legs = STILL.copy()
    folds_its_left_legs[[2, 5], 2] = 1  # Gravity's z is -1.
    folds_its_left_legs[[8, 11], 2] = -1
    folds_its_left_legs[[0, 3, 6, 9], 2] = -0.7
    found = doctor(dog, folds_its_left_legs)
    assert found["causes"] == {("fails_in_simulation", "problem")} and found["observations"] == []


def test_a_policy_with_no_statistics_is_compared_with_simulation_and_a_robot_at_rest_passes(doctor, dog):
    crouches = STILL.copy()
    crouches[[2, 5, 8, 11], 2] = 0.3
    found = doctor(dog, crouches)
    assert (found["causes"], found["compared_with"]) == (set(), "simulation")
    assert "stayed up" in found["simulation"] and found["observations"]


@pytest.mark.parametrize(
    ("contract", "cause"),
    [
        ({"default": [0, 0.8, 1.5] * 4}, "policy_pose"),
        ({"kp": 0.5, "kd": 4.0}, "absurd_gain"),
        ({"kp": 490.0, "kd": 1.0}, "absurd_gain"),
    ],
)
def test_a_policy_with_a_wrong_pose_or_gains_is_a_problem(doctor, dog, contract, cause):
    assert (cause, "problem") in doctor(dog, STILL, **contract)["causes"]


@pytest.mark.parametrize(
    ("every_joint", "expected"),
    [
        ({}, None),
        ({"max_torque_nm": "none"}, ("missing_limit", "problem")),
        ({"max_speed_rad_s": "none"}, ("missing_limit", "warning")),
        ({"max_torque_nm": 1000}, ("placeholder_limit", "problem")),
        ({"max_speed_rad_s": 1000}, ("placeholder_limit", "warning")),
        ({"kp": 0}, ("set_up", "problem")),
        ({"kp": 1.0, "kd": 0.1}, ("cannot_stand", "problem")),
    ],
)
def test_limits_and_gains_that_no_robot_has_are_named(doctor, dog, every_joint, expected):
    dog["every_joint"] |= every_joint
    causes = doctor(dog)["causes"]
    assert expected in causes if expected else not causes


def test_a_rest_pose_that_drops_the_robot_and_a_speed_that_it_cannot_reach_are_named(doctor, dog):
    for joint in dog["joints"].values():
        joint["rest_rad"] = joint.get("stand_rad", 0)
    assert doctor(dog | {"forward_m_s": 50})["causes"] == {("hard_landing", "warning"), ("absurd_speed", "problem")}


def test_a_battery_that_is_reported_but_has_no_limit_is_named(doctor):
    assert doctor(table_of("mx64quad") | {"min_battery_v": 0})["causes"] == {("no_battery_limit", "warning")}


def test_a_copy_of_a_calibrated_robot_is_named_and_does_not_arm(cli, tmp_path):
    robot = saved(tmp_path / "dog.toml", table_of("mx64quad"))
    truth = table_of("mx64quad")
    truth["joints"]["left_front_hip"]["sign"] = -1
    (tmp_path / "elsewhere").mkdir()
    built = ("--emulate", "--truth", saved(tmp_path / "elsewhere" / "truth.toml", truth))
    assert cli("calibrate", robot, *built).status == 0
    assert "dog.emulated-calibration.toml" in cli("doctor", robot, *built).out
    assert "dog.emulated-calibration.toml" in cli("run", robot, *built, "--fast", "--seconds", 0.1).err
    copy = saved(tmp_path / "soft.toml", table_of("mx64quad"))
    for command in (("doctor",), ("run", "--fast", "--seconds", 0.1)):
        result = cli(*command, copy, *built)
        assert result.status != 0 and 'calibration = "dog.calibration.toml"' in result.out + result.err
        assert "Rising" not in result.err


def test_a_draft_with_no_devices_still_has_its_file_checked_and_simulated(cli, tmp_path):
    model = Path(__file__).parents[2] / "docs" / "examples" / "feetech-biped.xml"
    assert cli("init", model, "-o", tmp_path / "rex.toml").status == 0
    result = cli("doctor", tmp_path / "rex.toml", "--json")
    assert result.status == 1 and result.json["checked"] == ["controller", "robot file", "simulation"]
    assert {"device", "missing_limit", "no_policy"} <= {finding["cause"] for finding in result.json["findings"]}
    assert "only holds its standing pose" in cli("run", tmp_path / "rex.toml", "--fast", "--seconds", 0.1).err


def test_a_truth_files_gain_that_cannot_act_is_named_with_the_way_to_weaken_an_actuator(cli, tmp_path):
    assert cli("init", "laikago", "-o", tmp_path / "dog.toml").status == 0
    truth = tmp_path / "truth.toml"
    text = (tmp_path / "dog.toml").read_text()
    arguments = ["run", tmp_path / "dog.toml", "--emulate", "--fast", "--seconds", 0.05, "--truth", truth]
    truth.write_text(text)
    assert "no effect" not in cli(*arguments).err
    truth.write_text(re.sub(r"\bkp = [\d.]+", "kp = 7", text))
    assert "every_joint.gain = 0.5 in truth.actuators.toml" in cli(*arguments).err
    (tmp_path / "truth.actuators.toml").write_text("every_joint.gain = 0.5")
    assert load_robot(truth).actuators.joints.popitem()[1].gain == 0.5
