"""Unitree's deploy.yaml, written here in the form that its stacks save."""

import re

import msgspec
import pytest
from imported import NONE, by_joint, observation

DEPLOY = """
joint_ids_map: [1, 2, 0]
step_dt: 0.02
stiffness: [10, 20, 30]
damping: [1, 2, 3]
default_joint_pos: [0.1, 0.2, 0.3]
commands: {base_velocity: {ranges: {lin_vel_x: [-0.5, 1.0], lin_vel_y: [-0.3, 0.3], ang_vel_z: [-0.2, 0.2]}}}
actions:
  JointPositionAction: {clip: [[-1, 1], [-2, 2]], scale: [0.25, 0.5], offset: [0.3, 0.0], joint_ids: [2, 0]}
observations:
  use_gym_history: true
  base_ang_vel: {params: {}, clip: [-4, 4], scale: [0.5, 0.5, 0.25], history_length: 2}
  scale_first: true
  joint_pos: {params: {asset_cfg: {joint_ids: [1]}}, clip: [-4, 4], scale: [0.5], history_length: 2}
  gait_phase: {params: {period: 0.8}, clip: null, scale: null, history_length: 2}
"""
MOTORS = 'motors = ["a", "b", "c"]\nclock.standstill = "none"\nheld.c.position = 0.2\n'


def test_unitrees_deploy_yaml(desk, run):
    contract = desk.policy(run("deploy.yaml", DEPLOY, 12, 2), MOTORS + NONE).contract
    assert by_joint(contract, "default", "kp", "kd", "scale") == [("a", (0.3, 10, 1, 0.25)), ("b", (0.1, 20, 2, 0.5))]
    assert msgspec.to_builtins(contract.held) == {"c": {"position": 0.2, "kp": 30, "kd": 3}}
    assert (contract.action.base, contract.action.offset) == ("zero", {"a": 0.3, "b": 0})
    assert contract.action.target_clip == ({"a": -1, "b": -2}, {"a": 1, "b": 2})
    assert (contract.clock.frequency_hz, contract.clock.lead, contract.clock.output) == (1.25, 1, "sin_cos")
    terms = [
        {"source": "gyro", "scale": [0.5, 0.5, 0.25], "clip": [[-2, -2, -1], [2, 2, 1]]},
        {"source": "joint_position", "scale": 0.5, "clip": [-4, 4], "joints": ["c"], "absolute": True},
        {"source": "clock"},
    ]
    assert observation(contract) == [{"terms": terms, "lags": [1, 0], "by": "frame", "fill": "repeat"}]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[10, 20, 30]", "[0, 0, 0]", "Every kp in deploy.yaml is zero"),
        ("[10, 20, 30]", "[0, 20, 30]", "kp of a is 0"),
        ("[1, 2, 0]", "[1, 1, 0]", "1 found more than once"),
        ("[1, 2, 0]", "[1, 3, 0]", "counts up to motor 3"),
        ("[0.1, 0.2, 0.3]", "[0.1, 0.2]", "2 values for 3 joints"),
        ("gait_phase", "motion_command", "clip.file"),
        ("[10, 20, 30]", "[10,5, 20, 30]", "stiffness has 4 values and damping 3"),
        ("history_length: 2", "history_length: 2000000000", "over the limit of 1,001"),
    ],
)
def test_a_bad_deploy_yaml(desk, run, old, new, message):
    assert message in desk.refusal(run("deploy.yaml", DEPLOY.replace(old, new), 12, 2), MOTORS + NONE)


def test_a_filled_in_draft_does_not_carry_old_values_into_the_next_run(desk, run):
    desk.refusal(run("deploy.yaml", DEPLOY, 12, 2), None)
    draft = desk.output.with_suffix(".spec.toml").read_text()
    filled = re.sub("# motors = .*", MOTORS.splitlines()[0], draft)
    filled = re.sub("# held = .*", MOTORS.splitlines()[2], filled)
    filled = re.sub("# (normalizer|standstill) = .*", r'\1 = "none"', filled)
    retrained = DEPLOY.replace("[10, 20, 30]", "[15, 25, 35]").replace("[0.5, 0.5, 0.25]", "[0.5, 0.5, 0.5]")
    contract = desk.policy(run("deploy.yaml", retrained, 12, 2), filled).contract
    assert by_joint(contract, "kp") == [("a", (15,)), ("b", (25,))]
    assert contract.observation[0].terms[0].scale == 0.5


@pytest.mark.parametrize(
    ("robot", "joints"),
    [
        ("unitree-go2", ["FR_thigh_joint", "FR_hip_joint"]),
        ("Unitree_G1", ["left_hip_roll_joint", "left_hip_pitch_joint"]),
    ],
)
def test_motors_may_name_a_unitree_robot(desk, run, robot, joints):
    deploy = DEPLOY.replace("joint_ids: [2, 0]", "joint_ids: [0, 2]")
    spec = f'motors = "{robot}"\nclock.standstill = "none"\n' + NONE
    source = run("deploy.yaml", deploy.replace("[0.1, 0.2, 0.3]", "[0.1, 0.0, 0.3]"), 12, 2)
    assert desk.policy(source, spec).contract.joints == joints


def test_a_listed_import_is_found_in_the_runs_params_folder(desk, run):
    spec = 'imports = ["deploy.yaml"]\n' + MOTORS + NONE
    assert desk.policy(run("deploy.yaml", DEPLOY, 12, 2), spec).contract.rate_hz == 50


def test_an_owners_first_mistakes_are_named(desk, run):
    source = run("deploy.yaml", DEPLOY, 12, 2)
    assert "This graph shows no normaliser" in desk.refusal(source, None)
    assert "Expected one of: unitree-g1" in desk.refusal(source, 'motors = "g1"')
    assert "is a settings file. Name the network's file" in desk.refusal("params/deploy.yaml", None)


def test_a_draft_has_all_that_was_found_and_works_once_filled_in(desk, run):
    source = run("deploy.yaml", DEPLOY, 12, 2)
    path = desk.output.with_suffix(".spec.toml")
    assert re.search(f"motors: .*joint_sdk_names.*normalizer: .*{path}", desk.refusal(source, None), re.DOTALL)
    text = path.read_text()
    assert "# rate_hz = 50.0  # From deploy.yaml." in text and "# kp = [10.0, 20.0]" in text
    assert "must still say" in desk.refusal(source, text)
    assert text.count("# MISSING") == 4

    filled = re.sub("# motors = .*", MOTORS.splitlines()[0], text)
    filled = re.sub("# held = .*", MOTORS.splitlines()[2], filled)
    path.write_text(filled := re.sub("# (normalizer|standstill) = .*", r'\1 = "none"', filled))
    assert "no draft was written" in desk.refusal(source, None)
    assert path.read_text() == filled
    drafted = desk.policy(source, filled).contract
    direct = desk.policy(source, MOTORS + NONE).contract
    assert by_joint(drafted, "default", "kp", "kd", "scale") == by_joint(direct, "default", "kp", "kd", "scale")
    assert (drafted.observation, drafted.held, drafted.clock) == (direct.observation, direct.held, direct.clock)
