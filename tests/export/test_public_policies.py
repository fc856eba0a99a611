"""Five public policies: each exports, matches its trace and walks, and each likely mistake is caught."""

import re
import tomllib
from importlib.resources import files
from pathlib import Path

import numpy as np
import onnx
import pytest

from rtcontrol.policy.file import load_policy
from rtcontrol.policy.values import numbers
from rtcontrol_tools.export.shipped_specs import find_spec
from rtcontrol_tools.export.spec import read_spec

GO1 = "playground_go1"
G1 = "unitree_lab_g1"
GO2 = "dls_go2_rsl_checkpoint"
TRON = "limx_tron1_pointfoot"
CHEETAH = "sb3_ppo_halfcheetah"
# The source, and the metres that it covers in 10 s in a plain MuJoCo loop.
CASES = {
    GO1: ("go1_policy.onnx", 4.93),
    G1: ("policy.onnx", 4.68),
    GO2: ("model_7950.pt", 4.48),
    TRON: ("policy.onnx", 5.42),
    CHEETAH: ("HalfCheetah-v3.zip", 56.25),
}


def spec_text(case):
    return (files("rtcontrol_policies") / "specs" / f"{case}.toml").read_text()


@pytest.fixture
def export(cli, policy_cases, tmp_path):
    def call(case, text=None, source=None, **arrays):
        folder = policy_cases / case
        spec = tmp_path / "spec.toml"
        trace = tmp_path / "trace.npz"
        spec.write_text(text or spec_text(case))
        recorded = dict(np.load(folder / "trace.npz"))
        np.savez(trace, **recorded | {name: change(recorded) for name, change in arrays.items()})
        source = folder / (source or CASES[case][0])
        return cli("export", source, "-o", tmp_path / "out.onnx", "--spec", spec, "--check", trace, "--json")

    return call


@pytest.mark.parametrize("case", CASES)
def test_it_matches_its_trace_and_walks(cli, export, policy_cases, tmp_path, case):
    errors = export(case).json["check"]["errors"]
    assert {"observation", "action", "joint_target"} <= set(errors)
    assert ("encoder_output" in errors) == (case in (GO2, TRON))
    assert max(errors.values()) < 1e-4
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)

    model = policy_cases / case / "model.xml"
    policy = tmp_path / "out.onnx"
    walk = cli("run", model, "--policy", policy, "--fast", "--command", 0.5, 0, 0, "--json").json
    assert (walk["fault"], walk["fell"]) == (None, False)
    assert walk["forward_m"] == pytest.approx(CASES[case][1], rel=0.15 if case == CHEETAH else 0.09)


def test_the_authors_own_onnx_file_matches_too(export):
    assert export(GO2, source="policy.onnx").status == 0


def test_gains_are_by_joint_name(export, policy_cases, tmp_path):
    assert export(G1).status == 0
    contract = load_policy(tmp_path / "out.onnx").contract
    rows = re.findall(r"\| `(\w+)` \| (\S+) \| (\S+) \| (\S+) \|", (policy_cases / G1 / "case.md").read_text())
    found = (numbers(getattr(contract, key), contract.joints, key) for key in ("default", "kp", "kd"))
    assert list(zip(contract.joints, *found, strict=True)) == [(name, *map(float, row)) for name, *row in rows]
    assert set(tomllib.loads(spec_text(G1))) == {"description", "motors", "network"}


def g1_observation(history):
    terms = ('"gyro", scale = 0.2', '"gravity"', '"command"', '"joint_position"', '"joint_velocity", scale = 0.05')
    listed = ", ".join(f"{{ source = {term} }}" for term in (*terms, '"last_action"'))
    return "[network]", f"[[observation]]\n{history}\nterms = [{listed}]\n[network]"


SDK_ORDER = read_spec(find_spec(Path(G1)))["motors"]
ESTIMATOR = '{ source = "network", name = "estimator"'
ENCODER = '{ source = "network", name = "encoder"'
CLAMP = ("[action]", "[action]\ntarget_clip = [-2.0, 0.95]")


@pytest.mark.parametrize(
    ("case", "edit", "expected"),
    [
        (GO1, ('"linear_velocity"', '"linear_velocity", scale = 0'), r"tick 1, .*linear_velocity\[0\]"),
        (GO1, ('"linear_velocity"', '"constant", values = [0, 0, 0]'), r"observation\[0\]"),
        (GO1, ('"FR_hip_joint", "FR_thigh_joint"', '"FR_thigh_joint", "FR_hip_joint"'), "swapped order"),
        (GO1, ("scale = 0.5", "scale = 0.25"), "tick 0, .*action.scale should be 0.5"),
        (GO1, ("rate_hz = 50", "rate_hz = 100"), "every 0.02 s"),
        (GO1, CLAMP, "joint_target.*no blend, filter, rate limit or target_clip"),
        (GO2, ("[action]", '[network]\nactivation = "relu"\n[action]'), "tick 0, in action.*activation"),
        (GO2, ("[action]", '[network]\nactivation = "tanh"\n[action]'), "tick 0, in action.*activation"),
        (GO2, ("blend = 0.8", ""), "blend = 0.8, with action.scale = 0.5"),
        (GO2, (ESTIMATOR, f"{ESTIMATOR}, scale = 0"), r"tick 0, .*estimator\[0\]"),
        (GO2, ('"zeros"', '"repeat"'), "`fill`"),
        (GO2, ('"accelerometer"', '"accelerometer", offset = [0, 0, 9.81]'), r"accelerometer\[2\].*offset.*9.81"),
        (GO2, ("lead = 1", "lead = 0"), r"clock\[0\].*lead"),
        (TRON, (ENCODER, f"{ENCODER}, scale = 0"), r"tick 0, .*encoder\[0\]"),
        (TRON, ("[9, 8, 7, 6, 5, 4, 3, 2, 1, 0]", str(list(range(10)))), "encoder_input.*reversed history"),
        (TRON, ('"repeat"', '"zeros"'), "`fill`"),
        (TRON, ("[2.0, 0.5, 0.5, 0.1]", "[0, 0, 0, 0]"), r"constant\[0\].*\+2 "),
        (TRON, (", scale = [1.5, 1.0, 0.5]", ""), "missing scale in the command term.* 1.5 times"),
        (TRON, ("sin_cos", "cos_sin"), "swapped order.*clock"),
        (G1, g1_observation('lags = [4, 3, 2, 1, 0]\nby = "frame"\nfill = "repeat"'), 'by = "term"'),
        (G1, g1_observation('lags = [0, 1, 2, 3, 4]\nby = "term"\nfill = "repeat"'), "reversed history"),
        (G1, g1_observation('lags = [4, 3, 2, 1, 0]\nby = "term"\nfill = "zeros"'), "`fill`"),
        (G1, ("[network]", f"joints = {SDK_ORDER}\n[network]"), "tick 0, .*swapped order"),
        (CHEETAH, ('"vecnormalize.pkl"', '"none"'), "tick 0, in action.*normaliser"),
        (CHEETAH, ("[network]", '[network]\nactivation = "tanh"'), "tick 0, in action.*activation"),
    ],
)
def test_the_check_names_a_mistake_in_the_spec(export, tmp_path, case, edit, expected):
    assert edit[0] in spec_text(case)
    result = export(case, spec_text(case).replace(*edit))
    assert result.status == 1
    assert re.search(expected, result.err, re.DOTALL), result.err
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize("case", CASES)
def test_the_check_names_an_action_that_is_one_tick_late(export, case):
    result = export(case, joint_target=lambda trace: np.roll(trace["joint_target"], 1, axis=0))
    assert result.status == 1
    assert "delay of one tick" in result.err


def test_the_check_tells_the_velocity_of_the_base_from_that_of_the_imu(export):
    site = (-0.01592, -0.06659, -0.00617)
    result = export(GO1, base_lin_vel=lambda trace: trace["base_lin_vel"] - np.cross(trace["gyro"], site))
    assert result.status == 1
    assert "linear_velocity" in result.err


def test_the_g1_walks_as_well_with_its_imu_in_the_torso(cli, export, policy_cases, tmp_path):
    assert export(G1).status == 0
    model = (policy_cases / G1 / "model.xml").read_text()
    (tmp_path / "g1.xml").write_text(model.replace('"imu"', '"pelvis_imu"').replace('"secondary_imu"', '"imu"'))
    options = ("--policy", tmp_path / "out.onnx", "--fast", "--seconds", 2, "--command", 0.5, 0, 0.2, "--json")
    pelvis, torso = (cli("run", path, *options).json for path in (policy_cases / G1 / "model.xml", tmp_path / "g1.xml"))
    assert torso["forward_m"] == pytest.approx(pelvis["forward_m"], abs=1e-3)
