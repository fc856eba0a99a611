"""The metadata that mjlab attaches to an ONNX file."""

from imported import by_joint, observation

METADATA = {
    "joint_names": "hip,knee",
    "joint_stiffness": "40.179,99.098",
    "joint_damping": "2.558,6.309",
    "default_joint_pos": "-0.312,0.669",
    "command_names": "twist",
    "observation_names": "projected_gravity,joint_pos,actions,command",
    "observation_terms_scale": "1.000,2.000;3.000,1.000,1.000",
    "observation_terms_clip": "-inf;inf,-1.000;1.000,-inf;inf,-inf;inf",
    "observation_terms_history_length": "0.000,0.000,2.000,1.000",
    "action_scale": "0.5",
}


def test_a_runs_folder_stands_for_its_last_network(desk):
    folder = desk.folder / "walk"
    desk.linear("walk/other.onnx")
    assert f"such as {folder / 'other.onnx'}" in desk.refusal("walk", None)
    for step in (50, 999, 1000):
        (folder / f"model_{step}.pt").write_text("version https://git-lfs")
    assert "model_1000.pt: a Git LFS pointer" in desk.refusal("walk", None)
    desk.linear("walk/walk.onnx", 12, 2, **METADATA)
    assert desk.policy("walk", "rate_hz = 50").contract.joints == ["hip", "knee"]


def test_mjlabs_metadata(desk):
    desk.linear("policy.onnx", 12, 2, **METADATA)
    assert desk.refusal("policy.onnx", None).count("\n  ") == 1
    contract = desk.policy("policy.onnx", "rate_hz = 50").contract
    assert by_joint(contract, "default", "kp", "kd", "scale")[1] == ("knee", (0.669, 99.098, 6.309, 0.5))
    assert observation(contract)[0]["terms"] == [
        {"source": "gravity"},
        {"source": "joint_position", "scale": [2, 3], "clip": [[-2, -3], [2, 3]]},
        {"source": "last_action", "lags": [1, 0]},
        {"source": "command"},
    ]


def test_metadata_that_leaves_doubt(desk):
    desk.linear("old.onnx", 10, 2, **{key: text for key, text in METADATA.items() if "terms" not in key})
    assert "do not agree on the order" in desk.refusal("old.onnx", "rate_hz = 50")
    desk.linear("dance.onnx", 12, 2, anchor_body_name="torso_link", **METADATA)
    assert "clip.file" in desk.refusal("dance.onnx", "rate_hz = 50")
    desk.linear("linkage.onnx", 12, 2, **METADATA | {"joint_names": "hip,rod,knee", "default_joint_pos": "0,0,0"})
    assert "The 2 of the 3 joints" in desk.refusal("linkage.onnx", "rate_hz = 50")


def test_a_joint_with_no_actuator_is_observed_from_its_own_default(desk):
    linkage = {"joint_names": "hip,rod,knee", "default_joint_pos": "0.1,0.2,0.3", "observation_terms_scale": "1,1,1,1"}
    desk.linear("policy.onnx", 13, 2, **METADATA | linkage)
    contract = desk.policy("policy.onnx", 'rate_hz = 50\njoints = ["hip", "knee"]').contract
    assert by_joint(contract, "default", "kp") == [("hip", (0.1, 40.179)), ("knee", (0.3, 99.098))]
    assert (contract.terms[1].absolute, contract.terms[1].offset, contract.held) == (True, [0.1, 0.2, 0.3], {})
