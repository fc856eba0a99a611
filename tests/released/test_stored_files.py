"""Robot files, calibrations, specs, policies, recipes and training runs of release 0.1.0 still work."""

import json
import shutil
import tomllib
from pathlib import Path

import msgspec
import numpy as np
import pytest

from rtcontrol.policy.file import load_policy
from rtcontrol.policy.network import run_sequence
from rtcontrol.robot.file import load_robot
from rtcontrol.robot.objections import objections_to_arming
from rtcontrol_tools.train import checkpoint, export_run, load_recipe, runs


def assert_holds(loaded, stored):
    """Every stored value is among the loaded ones, which may have further keys."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_holds(loaded[key], value)
    elif isinstance(stored, list):
        for loaded_item, stored_item in zip(loaded, stored, strict=True):
            assert_holds(loaded_item, stored_item)
    else:
        assert loaded == stored


def assert_same_actions(policy, stored):
    observations = np.random.default_rng(0).normal(size=(5, stored.contract.inputs)).astype(np.float32)
    outputs = len(stored.contract.action_names)
    actions, stored_actions = (run_sequence(each.session, {}, observations, outputs) for each in (policy, stored))
    assert abs(stored_actions).max() > 1e-3
    np.testing.assert_allclose(actions, stored_actions, atol=1e-5)


@pytest.mark.parametrize("name", ["dog.toml", "biped.toml"])
def test_a_robot_file_keeps_its_values_and_runs(cli, name):
    stored = tomllib.loads(Path(name).read_text())
    every_joint = stored.pop("every_joint")
    stored["joints"] = {joint: every_joint | keys for joint, keys in stored["joints"].items()}
    assert_holds(msgspec.to_builtins(load_robot(name)), stored)
    result = cli("run", name, "--fast", "--seconds", 0.5, "--json")
    assert (result.status, result.json["fell"]) == (0, False), result.err


def test_a_calibration_is_applied_and_the_robot_arms(cli):
    result = cli("run", "dog.toml", "--emulate", "--truth", "truth.toml", "--fast", "--seconds", 2, "--json")
    assert result.status == 0 and result.json["forward_m"] > 0.05, result.err

    shutil.copy("dog.emulated-calibration.toml", "dog.calibration.toml")  # On hardware, it had this name.
    robot = load_robot("dog.toml")
    knee = robot.joints["left_front_knee"]
    assert (knee.sign, knee.zero_rad, objections_to_arming(robot)) == (-1, 0.1994, [])


@pytest.mark.parametrize("name", ["walk.onnx", "unfinished.onnx"])
def test_a_policy_keeps_its_contract_and_runs(cli, name):
    policy = load_policy(name)
    stored = json.loads(policy.session.get_modelmeta().custom_metadata_map["rtcontrol"])
    assert_holds(msgspec.to_builtins(policy.contract), stored)
    assert cli("inspect", name).status == 0
    assert cli("run", "dog.toml", "--policy", name, "--fast", "--seconds", 0.5).status == 0


def test_a_spec_exports_the_same_policy(cli):
    result = cli("export", "model_1500.pt", "-o", "again.onnx", "--spec", "walk.spec.toml")
    assert result.status == 0, result.err
    again = load_policy("again.onnx")
    stored = load_policy("walk.onnx")
    assert_same_actions(again, stored)
    for key in ("rate_hz", "joints", "default", "kp", "kd", "observation"):
        assert getattr(again.contract, key) == getattr(stored.contract, key)
    # A new export has the new default, and the stored file keeps its clamped targets.
    assert not stored.contract.action.past_limits
    assert again.contract.action == msgspec.structs.replace(stored.contract.action, past_limits=True)


def test_a_recipe_means_what_it_did_and_a_run_exports_the_same_policy():
    assert_holds(
        msgspec.to_builtins(load_recipe("recipe.toml")), json.loads(Path("unfinished/recipe.json").read_text())
    )
    assert_same_actions(export_run("unfinished"), load_policy("unfinished.onnx"))


@pytest.mark.parametrize("arguments", [("recipe.toml", "-o", "unfinished"), ("unfinished",)])
def test_an_unfinished_run_resumes(cli, monkeypatch, arguments):
    monkeypatch.setattr(runs, "TRIAL_SECONDS", 0.2)
    assert checkpoint.load(Path("unfinished"))["steps"] == 256
    result = cli("train", *arguments, "--json")
    assert (result.status, result.json["steps"]) == (0, 512), result.err
    assert "384 of 512 steps" in result.err and "128 of 512" not in result.err
    assert checkpoint.load(Path("unfinished"))["optimizers"][0]["state"][0]["step"] == 512 / 64


@pytest.mark.parametrize("name", ["unfinished-ars", "unfinished-ddpg"])
def test_a_run_of_ars_or_ddpg_exports_the_same_policy(name):
    assert_same_actions(export_run(name), load_policy(f"{name}.onnx"))


def test_an_unfinished_run_of_ars_resumes(cli, monkeypatch):
    monkeypatch.setattr(runs, "TRIAL_SECONDS", 0.2)
    path = Path("unfinished-ars/checkpoint.json")
    before = json.loads(path.read_text())
    result = cli("train", "unfinished-ars", "--json")
    assert (result.status, result.json["updates"]) == (0, 4), result.err
    after = json.loads(path.read_text())
    assert len(before["returns"]) == 2 and after["returns"][:2] == before["returns"]
    assert after["weights"] != before["weights"] and "checksum" in after


def test_an_unfinished_run_of_ddpg_resumes(cli, monkeypatch):
    monkeypatch.setattr(runs, "TRIAL_SECONDS", 0.2)
    folder = Path("unfinished-ddpg")
    before = checkpoint.load(folder)
    result = cli("train", folder, "--json")
    assert (result.status, before["steps"], result.json["steps"]) == (0, 240, 480), result.err
    after = checkpoint.load(folder)
    assert before["curve"][0] and after["curve"][0][: len(before["curve"][0])] == before["curve"][0]
    assert any((after["networks"][name] != weights).any() for name, weights in before["networks"].items())


def test_a_run_whose_recipe_has_changed_names_the_command_that_resumes_it(cli):
    result = cli("train", "recipe.toml", "--steps", 1024, "-o", "unfinished")
    assert result.status == 2 and "rtcontrol train unfinished" in result.err
    result = cli("train", "unfinished", "--steps", 1024)
    assert result.status == 2 and "Leave out" in result.err
