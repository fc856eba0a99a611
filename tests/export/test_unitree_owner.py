"""The path of a G1's owner, with the files laid out as Unitree publishes them, and with the usual mistakes."""

import shutil

import mujoco
import numpy as np
import pytest
from bench import MOTOR, Bench, echo_policy

from rtcontrol.state import Mode

G1 = "unitree_lab_g1"
ONLY_ON_THE_LARGER_G1 = ("left_wrist_yaw_joint", "right_wrist_yaw_joint")


@pytest.fixture
def owner(cli, policy_cases, tmp_path, monkeypatch):
    """The current folder, with the G1's model and with its walking policy exported by the shipped spec."""
    monkeypatch.chdir(tmp_path)
    for name, folder in (("policy.onnx", "v0/exported"), ("deploy.yaml", "v0/params"), ("model.xml", ".")):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(policy_cases / G1 / name, tmp_path / folder / name)
    trace = policy_cases / G1 / "trace.npz"
    result = cli("export", "v0/exported/policy.onnx", "-o", "walk.onnx", "--spec", G1, "--check", trace)
    assert result.status == 0, result.err
    return tmp_path


def test_a_model_whose_missing_joints_are_loose_dummies_is_refused(cli, owner):
    model = mujoco.MjSpec.from_file("model.xml")
    for key in list(model.keys):
        model.delete(key)
    for name in ONLY_ON_THE_LARGER_G1:
        model.joint(name).name = f"unused_{name}"
        dummy = model.worldbody.add_body(pos=(0, 0, 20))
        dummy.add_geom(size=(0.01, 0, 0))
        dummy.add_joint(name=name)
    (owner / "smaller.xml").write_text(model.to_xml())
    for command in (
        ("init", "unitree-g1", "--model", "smaller.xml"),
        ("run", "smaller.xml", "--policy", "walk.onnx", "--fast"),
    ):
        result = cli(*command)
        assert result.status == 2 and "not attached to the model's robot: left_wrist_yaw_joint" in result.err


def test_the_smaller_g1_with_the_larger_model_is_told_so(cli, owner):
    assert (
        "motors that unitree-g1-23 lacks: waist_roll_joint" in cli("init", "unitree-g1-23", "--model", "model.xml").out
    )
    assert "lacks" not in cli("init", "unitree-g1", "--model", "model.xml").out


def test_a_name_in_place_of_a_file_leads_to_the_fix(cli, owner):
    assert "write its robot file with `rtcontrol init`" in cli("run", "unitree-g1", "--policy", "walk.onnx").err
    assert "To use the file walk.onnx" in cli("run", "model.xml", "--policy", "walk").err


def test_a_switch_takes_the_name_of_a_loaded_policy(cli, owner):
    shutil.copyfile("walk.onnx", "other.onnx")
    options = ("--also", "other.onnx", "--switch", 0.1, "other", "--fast", "--seconds", 0.3)
    result = cli("run", "model.xml", "--policy", "walk.onnx", *options)
    assert result.status == 0 and "Switched to other" in result.out + result.err


def test_an_export_keeps_the_torque_of_targets_past_a_limit_unless_the_spec_declines(desk):
    desk.linear("net.onnx")
    spec = desk.spec()
    assert desk.policy("net.onnx", spec).contract.action.past_limits
    assert not desk.policy(
        "net.onnx", spec.replace("[action]", "[action]\npast_limits = false")
    ).contract.action.past_limits
    shutil.copyfile(desk.output, desk.folder / "clamped.onnx")
    assert not desk.policy("clamped.onnx", None).contract.action.past_limits


@pytest.mark.parametrize(("position_rad", "torque_nm"), [(1.0, 25.0), (2.0, 0.0)])
def test_a_target_past_a_limit_gives_the_torque_of_training_but_none_at_the_limit(position_rad, torque_nm):
    """The target is 3.5 rad, the limit 2 rad and kp 10, so the plain PD law gives 25 N m at 1 rad."""
    bench = Bench(echo_policy(action={"past_limits": True})).reach(Mode.RUNNING, (3, 3, 3))
    bench.obeys = False
    bench.reading["position"] = position_rad
    bench.reading["velocity"] = 0
    command = bench.wait(0.1)[-1]["joint_command"][MOTOR]
    assert command["position"] == 2
    assert np.isclose(command["kp"] * (2 - position_rad) + command["torque"], torque_nm)
