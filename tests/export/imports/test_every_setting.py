"""Every setting of a term, action, actuator or agent is applied, or is harmless, or stops the export by name."""

import re

import msgspec
import numpy as np
import onnx
import pytest
from imported import by_joint, observation
from training_runs import (
    DEPLOY,
    IMPLICIT,
    ISAAC,
    ISAAC_MDP,
    JOINTS,
    METADATA,
    MJLAB,
    MOTORS,
    ORDER,
    POSE,
    RL_GAMES,
    RSL_RL,
    SKRL,
    SOURCE,
    changed,
    write_run,
)

GROUP = "observations/policy"
ANGLES = f"{GROUP}/angles"
LEGS = "scene/robot/actuators/legs"
MJLAB_LEGS = "scene/entities/robot/articulation/actuators/0"
ACCELEROMETER = {f"{GROUP}/gyro": {"func": f"{ISAAC_MDP}imu_lin_acc", "params": {"asset_cfg": {"name": "imu"}}}}
GAIN_EVENT = {
    "func": "isaaclab.envs.mdp.events:randomize_actuator_gains",
    "params": {"stiffness_distribution_params": [50, 70], "operation": "abs"},
}
RUNS = {
    "isaac": ("env", ISAAC),
    "mjlab": ("env", MJLAB),
    "deploy": ("deploy", DEPLOY),
    "rsl_rl": ("agent", RSL_RL),
    "rl_games": ("agent", RL_GAMES),
    "skrl": ("agent", SKRL),
}


def write_changed(desk, stack, changes, inputs=11):
    name, data = RUNS[stack]
    others = {"env": ISAAC} if name == "agent" else {}
    return write_run(desk, inputs, **others, **{name: changed(data, changes)})


@pytest.mark.parametrize(
    ("stack", "changes", "setting"),
    [
        ("isaac", ACCELEROMETER | {"scene/imu/gravity_bias": [0, 0, 0]}, "scene.imu.gravity_bias"),
        ("isaac", ACCELEROMETER | {"scene/imu/update_period": 0.1}, "scene.imu.update_period"),
        ("isaac", ACCELEROMETER | {"scene/imu/prim_path": "/Robot/torso_link"}, "scene.imu.prim_path"),
        ("isaac", ACCELEROMETER | {"scene/imu/low_pass": 0.2}, "scene.imu.low_pass"),
        ("isaac", {f"{ANGLES}/params/wrap": False}, "angles.params.wrap"),
        ("isaac", {f"{ANGLES}/smoothing": 0.5}, "angles.smoothing"),
        ("isaac", {f"{ANGLES}/func": "my_task.mdp:joint_pos_rel"}, "angles.func"),
        ("isaac", {f"{ANGLES}/params/asset_cfg/name": "ball"}, "angles.params.asset_cfg.name"),
        ("isaac", {f"{ANGLES}/noise": {"bias": 0.1, "operation": "add"}}, "angles.noise"),
        ("isaac", {f"{ANGLES}/noise": {"n_min": 2, "n_max": 3, "operation": "scale"}}, "angles.noise"),
        ("isaac", {f"{GROUP}/concatenate_terms": False}, "policy.concatenate_terms"),
        ("isaac", {f"{GROUP}/newest_first": True}, "policy.newest_first"),
        ("isaac", {f"{GROUP}/history_order": "reversed"}, "policy.history_order"),
        ("isaac", {"actions/joint_pos/alpha": 0.3}, "actions.joint_pos.alpha"),
        ("isaac", {"actions/joint_pos/class_type": "my_task:JointPositionAction"}, "joint_pos.class_type"),
        ("isaac", {f"{LEGS}/gear_ratio": 9}, "actuators.legs.gear_ratio"),
        ("isaac", {f"{LEGS}/class_type": "my_task:CurrentControlled"}, "actuators.legs.class_type"),
        ("isaac", {"events/gains": GAIN_EVENT}, "events.gains"),
        ("isaac", {"curriculum/wider/params/address": "actions.joint_pos.scale"}, "curriculum.wider.params.address"),
        ("mjlab", {f"{MJLAB_LEGS}/gear": 2.0}, "actuators.0.gear"),
        ("mjlab", {f"{MJLAB_LEGS}/transmission_type": ["tendon"]}, "actuators.0.transmission_type"),
        ("mjlab", {"actions/joint_pos/lowpass_hz": 5}, "actions.joint_pos.lowpass_hz"),
        ("mjlab", {"observations/actor/terms/gyro/params/frame": "world"}, "gyro.params.frame"),
        ("deploy", {"actions/JointPositionAction/alpha": 0.3}, "actions.JointPositionAction.alpha"),
        ("deploy", {"observations/base_ang_vel/offset": 1}, "observations.base_ang_vel.offset"),
        ("deploy", {"observations/last_action/params/action_name": "legs"}, "last_action.params.action_name"),
        ("deploy", {"action_filter": 0.8}, "action_filter"),
        ("rsl_rl", {"clip_observations": 18}, "clip_observations"),
        ("rl_games", {"params/env/frame_stack": 3}, "params.env.frame_stack"),
        ("rl_games", {"params/config/action_repeat": 2}, "params.config.action_repeat"),
        ("skrl", {"models/policy/clip_actions": True}, "models.policy.clip_actions"),
        ("skrl", {"agent/action_scale": 2}, "agent.action_scale"),
    ],
)
def test_a_setting_that_cannot_be_applied_stops_the_export_until_it_is_dismissed(desk, stack, changes, setting):
    write_changed(desk, stack, changes)
    spec = MOTORS if stack == "deploy" else ORDER
    assert setting in desk.refusal(SOURCE, spec)
    assert desk.policy(SOURCE, f'{spec}dismiss = ["*{setting}"]').contract.inputs == 11


def test_another_files_gains_do_not_hide_an_unknown_actuator(desk):
    write_run(desk, metadata=METADATA, env=changed(MJLAB, {f"{MJLAB_LEGS}/gear": 2.0}))
    assert "actuators.0.gear" in desk.refusal(SOURCE, None)


def test_an_agent_file_of_an_unknown_trainer_is_not_passed_over(desk):
    write_run(desk, env=ISAAC, agent={"trainer": "mine", "clip": 1})
    spec = ORDER + 'network.normalizer = "none"\n'
    assert "../params/agent.yaml: This file is in the run's folder" in desk.refusal(SOURCE, spec)
    desk.policy(SOURCE, spec + 'dismiss = ["../params/agent.yaml"]')


def test_a_draft_does_not_settle_what_is_in_doubt(desk):
    write_run(desk, metadata=METADATA, env=changed(ISAAC, {f"{ANGLES}/smoothing": 0.5}))
    desk.refusal(SOURCE, None)
    draft = desk.output.with_suffix(".spec.toml").read_text()
    assert "angles.smoothing" in desk.refusal(SOURCE, draft)
    desk.policy(SOURCE, draft.replace("# dismiss =", "dismiss ="))


def test_the_specs_own_observation_replaces_a_term_that_cannot_be_applied(desk):
    write_changed(desk, "isaac", {f"{ANGLES}/smoothing": 0.5}, inputs=3)
    desk.policy(SOURCE, ORDER + '[[observation]]\nterms = [{ source = "gyro" }]')


def test_noise_limits_and_latency_of_the_simulation_are_harmless(desk):
    changes = {
        f"{ANGLES}/noise": {"func": "uniform_noise", "n_min": -0.01, "n_max": 0.01, "operation": "add"},
        f"{ANGLES}/modifiers": None,
        f"{ANGLES}/delay_max_lag": 2,
        f"{LEGS}/effort_limit_sim": 20,
        f"{LEGS}/max_delay": 4,
        "events/gains": changed(GAIN_EVENT, {"params/stiffness_distribution_params": [0.8, 1.2]}),
        "events/gains/params/operation": "scale",
    }
    write_changed(desk, "isaac", changes)
    terms = [{"source": "gyro"}, {"source": "joint_position"}, {"source": "last_action"}]
    assert observation(desk.policy(SOURCE, ORDER).contract) == [{"terms": terms, "lags": [0]}]


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ([0, 2, 1, 3], ["hip_l", "knee_l", "hip_r", "knee_r"]),
        ([3, 0, 1], ["knee_r", "hip_l", "hip_r"]),
        (slice(3, 0, -1), ["knee_r", "knee_l", "hip_r"]),
        ("slice(2, None, None)", ["knee_l", "knee_r"]),
    ],
)
@pytest.mark.parametrize("stack", ["isaac", "deploy"])
def test_joints_chosen_by_number(desk, stack, ids, expected):
    path = ANGLES if stack == "isaac" else "observations/joint_pos_rel"
    asset = {"name": "robot", "joint_names": None, "joint_ids": ids, "preserve_order": False}
    write_changed(desk, stack, {f"{path}/params/asset_cfg": asset}, inputs=7 + len(expected))
    assert desk.policy(SOURCE, ORDER).contract.terms[1].joints == expected


def test_history_that_is_not_flattened_goes_frame_by_frame(desk):
    write_changed(desk, "isaac", {f"{GROUP}/history_length": 3, f"{GROUP}/flatten_history_dim": False}, inputs=33)
    (group,) = desk.policy(SOURCE, ORDER).contract.observation
    assert (group.by, group.lags) == ("frame", [2, 1, 0])


def test_metadata_of_history_that_is_not_flattened(desk):
    history = {"observation_terms_history_length": "3.000,3.000,3.000"}
    write_run(desk, 33, METADATA | history | {"observation_terms_flatten_history_dim": "0.000,0.000,0.000"})
    assert desk.policy(SOURCE, "rate_hz = 50").contract.observation[0].by == "frame"


@pytest.mark.parametrize(
    ("group", "inputs", "layout"),
    [
        ({}, 11, [("gyro", 2), ("joint_position", 0), ("last_action", 0)]),
        (
            {"observations/actor/history_length": 2},
            22,
            [
                ("gyro", 3),
                ("gyro", 2),
                *[(source, lag) for source in ("joint_position", "last_action") for lag in (1, 0)],
            ],
        ),
        (
            {"observations/actor/history_length": 2, "observations/actor/flatten_history_dim": False},
            22,
            [
                ("gyro", 3),
                ("joint_position", 1),
                ("last_action", 1),
                ("gyro", 2),
                ("joint_position", 0),
                ("last_action", 0),
            ],
        ),
    ],
)
def test_a_fixed_delay_becomes_the_terms_lag(desk, group, inputs, layout):
    delay = {f"observations/actor/terms/gyro/delay_{end}_lag": 2 for end in ("min", "max")}
    write_changed(desk, "mjlab", delay | group, inputs)
    contract = desk.policy(SOURCE, ORDER).contract
    assert [(contract.terms[index].source, lag) for index, lag in contract.layout()] == layout
    assert contract.observation[0].fill == "repeat"


ELBOW = {
    "scene/robot/init_state/joint_pos/elbow": 0.9,
    "scene/robot/actuators/arm": {"class_type": IMPLICIT, "joint_names_expr": ["elbow"], "stiffness": 20, "damping": 1},
}
ARM_ORDER = f"joint_order = {[*JOINTS, 'elbow']}\n"


@pytest.mark.parametrize(
    "terms", ["", f'[[observation]]\nterms = [{{ source = "joint_position", joints = {[*JOINTS, "elbow"]} }}]']
)
def test_a_joint_with_no_action_is_held_at_zero_and_observed_from_its_default(desk, terms):
    write_changed(desk, "isaac", ELBOW, inputs=5 if terms else 12)
    contract = desk.policy(SOURCE, ARM_ORDER + terms).contract
    assert msgspec.to_builtins(contract.held) == {"elbow": {"position": 0, "kp": 20, "kd": 1}}
    (term,) = (term for term in contract.terms if term.source == "joint_position")
    assert (term.absolute, term.offset) == (True, [*POSE, 0.9])


def test_an_event_can_hold_a_joint_at_its_default(desk):
    event = {"func": "isaaclab.envs.mdp.events:reset_scene_to_default", "params": {"reset_joint_targets": True}}
    write_changed(desk, "isaac", ELBOW | {"events/reset": event}, inputs=12)
    assert desk.policy(SOURCE, ARM_ORDER).contract.held["elbow"].position == 0.9

    write_changed(desk, "isaac", ELBOW | {"events/reset": {"func": "my_task.mdp:pose_arms"}}, inputs=12)
    desk.output.unlink()
    assert re.search("held: The position of elbow.*event reset", desk.refusal(SOURCE, ARM_ORDER))
    held = desk.policy(SOURCE, ARM_ORDER + "held.elbow.position = 0.5").contract.held["elbow"]
    assert (held.position, held.kp) == (0.5, 20)


def test_gains_in_volts_are_not_taken(desk):
    motor = {"nominal_voltage": 24.0, "stall_torque": 6.0, "no_load_speed": 20.0}
    write_changed(desk, "mjlab", {f"{MJLAB_LEGS}/motor_params": motor, f"{MJLAB_LEGS}/voltage_limit": 24.0})
    assert re.search(r"kp: .*in volts.*\n  kd: .*in volts", desk.refusal(SOURCE, ORDER))
    assert "kp: For knee_l, knee_r:" in desk.refusal(SOURCE, ORDER + 'kd = 0.5\nkp = { "hip_.*" = 7.5 }')
    assert desk.policy(SOURCE, ORDER + "kp = 7.5\nkd = 0.5").contract.kp == 7.5


@pytest.mark.parametrize(("stiffness", "damping"), [("1.000", "-0.000"), ("2.500", "2.500")])
def test_placeholder_gains_in_metadata_are_not_taken(desk, stiffness, damping):
    gains = {"joint_stiffness": ",".join([stiffness] * 4), "joint_damping": ",".join([damping] * 4)}
    write_run(desk, metadata=METADATA | gains, agent=None)
    assert re.search("kp: .*placeholders", desk.refusal(SOURCE, "rate_hz = 50\nkd = 1.0"))
    write_run(desk, metadata=METADATA | gains, env=MJLAB)
    assert desk.policy(SOURCE, None).contract.kp == 30


def test_a_wheel_that_training_also_pulled_to_an_angle(desk):
    wheels = {"actions/joint_pos/class_type": "isaaclab.envs.mdp.actions.joint_actions:JointVelocityAction"}
    write_changed(desk, "isaac", wheels)
    assert "stiffness of 30 to a joint that is driven by velocity" in desk.refusal(SOURCE, ORDER)
    assert by_joint(desk.policy(SOURCE, ORDER + "kp = 0").contract, "kd")[0] == ("hip_l", (1,))


@pytest.mark.parametrize(("limit", "rescales"), [(1, True), (100, True), (2, False)])
def test_the_clips_of_rl_games(desk, limit, rescales):
    changes = {"params/env/clip_actions": limit, "params/config/clip_actions": rescales}
    weight = write_changed(desk, "rl_games", changes)
    policy = desk.policy(SOURCE, ORDER)
    assert [term.clip for term in policy.contract.terms] == [5, 5, 5]
    inputs = np.random.default_rng(0).normal(0, 2, (20, 11))
    outputs = inputs @ weight.T
    expected = limit * outputs.clip(-1, 1) if rescales else outputs.clip(-limit, limit)
    clip = policy.contract.action.clip
    np.testing.assert_allclose(desk.actions(policy, inputs).clip(-clip, clip), expected, atol=1e-3)


def add_normalizer(path, mean):
    model = onnx.load(path)
    graph = model.graph
    graph.node[0].input[0] = "normalised"
    graph.node.insert(0, onnx.helper.make_node("Div", ["centred", "std"], ["normalised"]))
    graph.node.insert(0, onnx.helper.make_node("Sub", [graph.input[0].name, "mean"], ["centred"]))
    for name, value in (("mean", mean), ("std", 2)):
        graph.initializer.append(onnx.numpy_helper.from_array(np.full(11, value, np.float32), name))
    onnx.save(model, path)


@pytest.mark.parametrize(
    ("stack", "changes"),
    [
        ("rsl_rl", {"empirical_normalization": True}),
        ("rsl_rl", {"policy/actor_obs_normalization": True}),
        ("rl_games", {"params/config/normalize_input": True}),
        ("skrl", {"agent/state_preprocessor": "RunningStandardScaler"}),
    ],
)
def test_a_graph_that_is_said_to_hold_a_normaliser_must_show_one(desk, stack, changes):
    write_changed(desk, stack, changes)
    assert re.search("shows no normaliser.*agent.yaml.*checkpoint", desk.refusal(SOURCE, ORDER))
    assert "the spec says" in desk.refusal(SOURCE, ORDER + 'network.normalizer = "inside"')
    add_normalizer(desk.folder / SOURCE, mean=0)
    assert "shows no normaliser" in desk.refusal(SOURCE, ORDER)

    write_changed(desk, stack, changes)
    add_normalizer(desk.folder / SOURCE, mean=5)
    statistics = f"network.normalizer = {{ mean = {[5] * 11}, std = {[2] * 11} }}"
    assert "a second time" in desk.refusal(SOURCE, ORDER + statistics)
    desk.policy(SOURCE, ORDER)
