"""The files of rl_sar, Berkeley Humanoid Lite and holosoma, written here in the form that those stacks publish."""

import json

import msgspec
import pytest
import yaml
from imported import by_joint, observation
from training_runs import changed

BASE = {"dt": 0.005, "decimation": 4, "joint_names": ["wheel", "hip", "knee"], "joint_mapping": [0, 1, 2]}
CONFIG = {
    "model_name": "policy.onnx",
    "num_observations": 9,
    "observations": ["commands", "dof_pos", "actions"],
    "observations_history": [0, 2],
    "observations_history_priority": "time",
    "clip_obs": 18.0,
    "clip_actions_lower": [-1, -2, -3],
    "clip_actions_upper": [4, 4, 4],
    "rl_kp": [20, 30, 0],
    "rl_kd": [1, 2, 0.5],
    "fixed_kp": [80, 80, 0],
    "action_scale": [0.125, 0.25, 5],
    "wheel_indices": [2],
    "dof_pos_scale": 1.5,
    "commands_scale": [2, 2, 0.25],
    "default_dof_pos": [0.1, -1.5, 0],
    "joint_mapping": [1, 2, 0],
}
RL_SAR = "cart/lab/policy.onnx"


def write_rl_sar(desk, **changes):
    (desk.folder / "cart").mkdir()
    desk.linear(RL_SAR, 18, 3)
    (desk.folder / "cart/base.yaml").write_text(yaml.dump({"cart": BASE}))
    (desk.folder / "cart/lab/config.yaml").write_text(yaml.dump({"cart/lab": CONFIG | changes}))


def test_rl_sar_needs_no_spec(desk):
    write_rl_sar(desk)
    contract = desk.policy(RL_SAR, None).contract
    assert by_joint(contract, "default", "kp", "kd", "scale") == [
        ("hip", (0.1, 20, 1, 0.125)),
        ("knee", (-1.5, 30, 2, 0.25)),
        ("wheel", (0, 0, 0.5, 5)),
    ]
    assert (contract.rate_hz, contract.modes) == (50, ["position", "position", "velocity"])
    assert (contract.action.base, contract.action.clip) == ("default", ([-1, -2, -3], 4))
    terms = [
        {"source": "command", "scale": [2, 2, 0.25], "clip": 18},
        {"source": "joint_position", "scale": [1.5, 1.5, 0], "clip": 18},
        {"source": "last_action", "clip": 18},
    ]
    assert observation(contract) == [{"terms": terms, "lags": [0, 2], "by": "frame", "fill": "zeros"}]
    assert desk.policy(RL_SAR, 'motors = ["w", "h", "k"]').contract.joints == ["h", "k", "w"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hip_scale_reduction": 0.5}, "hip_scale_reduction: config.yaml with base.yaml sets this to 0.5"),
        ({"observations_history_priority": None}, "observations_history_priority"),
        ({"observations": ["commands", "phase"]}, "not known, rl_sar's phase"),
        ({"observations": ["whole_body_tracking/motion_command"]}, "clip.file"),
        ({"model_name": "other.pt"}, "may not describe policy.onnx"),
        ({"joint_mapping": [1, 2, 3]}, "3 names, but the joint_mapping"),
    ],
)
def test_what_rl_sars_files_cannot_give(desk, changes, message):
    write_rl_sar(desk, **changes)
    assert message in desk.refusal(RL_SAR, None)


def test_rl_sars_config_without_its_base(desk):
    write_rl_sar(desk)
    (desk.folder / "cart/base.yaml").unlink()
    assert desk.refusal(RL_SAR, None).count("base.yaml, which is not in the folder above") == 2


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("cart/lab/config.yaml", "cart/lab:\n\trl_kp: 20\n", "config.yaml: not valid YAML"),
        ("cart/lab/config.yaml", "", "config.yaml: not a file that export reads"),
        ("cart/base.yaml", "cart:\n\tdt: 0.005\n", "base.yaml: not valid YAML"),
        ("cart/base.yaml", "", "base.yaml: expected one table"),
    ],
)
def test_a_broken_file_of_rl_sar_is_named_when_its_settings_are_missing(desk, name, text, cause):
    write_rl_sar(desk)
    (desk.folder / name).write_text(text)
    assert cause in desk.refusal(RL_SAR, None)


@pytest.mark.parametrize("text", ["learning_rate: 0.001", "not: [valid"])
def test_another_programs_config_yaml_is_left_alone(desk, text):
    desk.linear("net.onnx")
    (desk.folder / "config.yaml").write_text(text)
    assert desk.policy("net.onnx", desk.spec()).contract.inputs == 7


BERKELEY = {
    "policy_checkpoint_path": "checkpoints/legs.onnx",
    "ip_robot_addr": "127.0.0.1",
    "policy_dt": 0.04,
    "joints": ["arm", "hip", "knee"],
    "joint_kp": [10, 20, 30],
    "joint_kd": [1, 2, 3],
    "effort_limits": [4, 6, 6],
    "default_joint_positions": [0, -0.2, 0.4],
    "history_length": 1,
    "action_scale": 0.25,
    "action_indices": [2, 1],
    "action_limit_lower": -10,
    "action_limit_upper": 20,
}


def test_berkeley_humanoid_lite_needs_no_spec(desk):
    desk.linear("checkpoints/legs.onnx", 30, 2)
    (desk.folder / "configs").mkdir()
    (desk.folder / "configs/legs.yaml").write_text(yaml.dump(BERKELEY))
    contract = desk.policy("checkpoints/legs.onnx", None).contract
    assert by_joint(contract, "default", "kp", "kd") == [("knee", (0.4, 30, 3)), ("hip", (-0.2, 20, 2))]
    assert msgspec.to_builtins(contract.held) == {"arm": {"position": 0, "kp": 10, "kd": 1}}
    assert (contract.rate_hz, contract.action.clip, contract.action.scale) == (25, (-10, 20), 0.25)
    sources = ["command", "gyro", "gravity", "joint_position", "joint_velocity", "last_action"]
    terms = [{"source": source} for source in sources]
    assert observation(contract) == [{"terms": terms, "lags": [1, 0], "by": "frame", "fill": "zeros"}]


HOLOSOMA = {
    "dof_names": '["hip", "knee"]',
    "kp": "[200.0, 50.0]",
    "kd": "[5.0, 3.0]",
    "command_ranges": '{"lin_vel_x": [-1, 2], "lin_vel_y": [-1, 1], "ang_vel_yaw": [-0.5, 0.5], "heading": [-3, 3]}',
}
HOLOSOMA_TERMS = {
    name: {"func": f"holosoma.managers.observation.terms.locomotion:{name}", "params": {}, "scale": 1.0, "clip": None}
    for name in ("sin_phase", "dof_vel", "command_lin_vel", "command_ang_vel", "cos_phase")
}
EXPERIMENT = {
    "simulator": {"config": {"sim": {"fps": 200, "control_decimation": 4}}},
    "robot": {
        "init_state": {"default_joint_angles": {"knee": 0.4, "hip": -0.2}},
        "control": {"control_type": "P", "action_scale": 0.25, "action_clip_value": 100.0, "clip_actions": True},
    },
    "action": {"terms": {"all": {"func": "holosoma.managers.action.terms.joint_control:JointPositionActionTerm"}}},
    "observation": {"groups": {"actor_obs": {"terms": HOLOSOMA_TERMS, "history_length": 1}}},
    "command": {"setup_terms": {"locomotion_gait": {"params": {"gait_period": 0.5}}}},
}


def test_holosomas_published_files_lack_four_keys(desk):
    desk.linear("t1.onnx", 3, 2, **HOLOSOMA)
    asked = [line.split(":")[0].strip() for line in desk.refusal("t1.onnx", None).splitlines() if line[0] == " "]
    assert asked == ["rate_hz", "default", "action.scale", "observation"]
    spec = 'rate_hz = 50\ndefault = 0\naction.scale = 0.25\n[[observation]]\nterms = [{ source = "command" }]'
    contract = desk.policy("t1.onnx", spec).contract
    assert by_joint(contract, "kp", "kd") == [("hip", (200, 5)), ("knee", (50, 3))]
    assert contract.command.range == ([-1, -1, -0.5], [2, 1, 0.5])


def test_holosomas_experiment_config_needs_no_spec(desk):
    config = changed(EXPERIMENT, {"observation/groups/actor_obs/terms/dof_vel/scale": 0.1})
    desk.linear("t1.onnx", 9, 2, **HOLOSOMA, experiment_config=json.dumps(config))
    contract = desk.policy("t1.onnx", None).contract
    assert by_joint(contract, "default", "scale") == [("hip", (-0.2, 0.25)), ("knee", (0.4, 0.25))]
    assert observation(contract)[0]["terms"] == [
        {"source": "command", "pick": [2]},
        {"source": "command", "pick": [0, 1]},
        {"source": "clock", "pick": [0, 1]},
        {"source": "joint_velocity", "scale": 0.1},
        {"source": "clock", "pick": [2, 3]},
    ]
    clock = contract.clock
    assert (clock.frequency_hz, clock.output, clock.standstill.values) == (2, "cos_sin", [-1, -1, 0, 0])
    assert (contract.rate_hz, contract.action.clip) == (50, 100)
