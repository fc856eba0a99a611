"""ONNX sources, fusing, the spec, the trace and the output file."""

import re
import subprocess
import sys

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

from rtcontrol.policy.file import load_policy
from rtcontrol.policy.network import INPUT, OUTPUT
from rtcontrol.robot.file import load_robot
from rtcontrol.runtime.session import Session
from rtcontrol.settings import Settings
from rtcontrol.state import Request


def write_onnx(desk, text, opset=13):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> {text}')
    onnx.save(model, desk.folder / "net.onnx")


def test_external_weights_and_a_new_opset_become_one_file_with_an_older_opset_without_torch(desk, observations):
    weight = desk.linear("net.onnx")
    model = onnx.load(desk.folder / "net.onnx")
    model.ir_version = onnx.IR_VERSION
    model.opset_import[0].version = 20
    onnx.save(model, desk.folder / "net.onnx", save_as_external_data=True, location="net.data", size_threshold=0)
    (desk.folder / "spec.toml").write_text(desk.spec())
    arguments = ["export", "net.onnx", "-o", "out/policy.onnx", "--spec", "spec.toml"]
    script = f"import sys, rtcontrol_tools.cli as c; assert c.main({arguments}) == 0; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], cwd=desk.folder, check=True)

    (desk.folder / "net.data").unlink()
    written = onnx.load(desk.output)
    onnx.checker.check_model(written, full_check=True)
    assert (written.ir_version, written.opset_import[0].version) == (7, 13)
    found = onnxruntime.InferenceSession(desk.output).run([OUTPUT], {INPUT: observations[:1]})[0]
    np.testing.assert_allclose(found, observations[:1] @ weight.T, atol=1e-6)
    desk.output.unlink()
    assert "net.data, which is not beside it" in desk.refusal("net.onnx", desk.spec())


def test_several_inputs_and_outputs_must_be_named(desk, observations):
    write_onnx(
        desk,
        """net (double[N, 3] second, float[3] first, float[1, 1] gain, float[3] sum) => (float[3] y, float[3] total) {
            narrow = Cast <to = 1> (second)
            flat = ReduceSum <keepdims = 0, axes = [0]> (narrow)
            scalar = ReduceSum <keepdims = 0> (gain)
            total = Add (sum, first)
            scaled = Mul (flat, scalar)
            y = Sub (total, scaled)
        }""",
        opset=11,
    )
    assert re.search("network.inputs.*network.output", desk.refusal("net.onnx", desk.spec()), re.DOTALL)
    network = 'normalizer = "none"\ninputs = ["first", "second", "gain"]\nstate = { total = "sum" }'
    expected = observations[:, :3].cumsum(axis=0) - observations[:, 3:6] * observations[:, 6:]
    np.testing.assert_allclose(
        desk.actions(desk.policy("net.onnx", desk.spec(network)), observations), expected, 0, 1e-4
    )


@pytest.mark.parametrize("fill", ["zeros", "repeat"])
def test_an_estimate_enters_the_actors_history(desk, observations, fill):
    estimator = desk.linear("front.onnx", 4, 2)
    actor = desk.linear("net.onnx", 10, 3)
    spec = desk.spec(width=4) + 'feeds = "front"\n'
    spec += f"""[[observation]]
        lags = [3, 0]
        by = "frame"
        fill = "{fill}"
        terms = [{{ source = "network", name = "front", offset = 1, scale = 2, clip = 3 }}, {{ source = "gyro" }}]
        [networks.front]
        file = "front.onnx"
        normalizer = {{ mean = [1, 1, 1, 1], std = [2, 2, 2, 2], clip = 1.5 }}"""
    rows = np.hstack([observations, observations[:, :3] * 2])
    now = np.clip((np.clip((rows[:, :4] - 1) / 2, -1.5, 1.5) @ estimator.T - 1) * 2, -3, 3)
    before = np.vstack([np.tile(now[0] * (fill == "repeat"), (3, 1)), now[:-3]])
    expected = np.hstack([before, rows[:, 4:7], now, rows[:, 7:]]) @ actor.T
    np.testing.assert_allclose(desk.actions(desk.policy("net.onnx", spec), rows), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("net (float[1, 7] x) => (float[1, 7] y) { y = RandomNormalLike (x) }", "random numbers"),
        ("net (float[1, 7] obs, float[1, 1] time_step) => (float[1, 7] y) { y = Add (obs, time_step) }", "tracking"),
        ("net (float[1, 7] x) => (float[1, 7] y) <float[1] w = {nan}> { y = Add (x, w) }", "w holds NaN"),
    ],
)
def test_bad_graphs(desk, graph, message):
    write_onnx(desk, graph)
    assert message in desk.refusal("net.onnx", desk.spec())


def test_truncated_and_foreign_files(desk):
    desk.linear("net.onnx")
    whole = (desk.folder / "net.onnx").read_bytes()
    foreign = [b"<html>", np.random.default_rng(0).bytes(500), b"version https://git-lfs.github.com/spec/v1"]
    for content in [whole[:size] for size in range(0, len(whole), 29)] + foreign:
        (desk.folder / "bad.onnx").write_bytes(content)
        assert re.search("bad.onnx: (not a complete|a Git LFS pointer)", desk.refusal("bad.onnx", desk.spec()))


INPUT_TERM = '{ source = "input", name = "x", width = 7 }'


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rate_hz", "rate_hx", "Did you mean 'rate_hz'"),
        ("scale", "scales", "Did you mean 'scale'"),
        ("kp = 20", "kp = [20, 0, 20]", "kp of b is 0"),
        ("kd = 1", "kd = 0", "kd of a is 0"),
        ("kp = 20", "", "must still say:\n  kp"),
        ("kp = 20", "kp = { a = 1, b = 1, see = 1 }", "unknown joint 'see'"),
        ("default = 0", "default = 45", "degrees"),
        ("default = 0", "default = nan", "finite"),
        ('"c"]', '"a"]', "a found more than once"),
        (', "c"]', "]", "2 joints are driven, but the network gives 3"),
        ('normalizer = "none"', "", "network.normalizer"),
        ('normalizer = "none"', "normalizer = { mean = [0], std = [1] }", "its normaliser has 1"),
        ('normalizer = "none"', 'normalizer = "none"\nactivation = "elu"', "would change nothing"),
        (INPUT_TERM, '{ source = "gyro" }, { source = "joint_velocity" }', "gyro 3 \\+ joint_velocity 3 = 6"),
        (INPUT_TERM, '{ source = "gyroscope" }', "Did you mean 'gyro'"),
        (INPUT_TERM, '{ source = "network", name = "encoder" }', "unknown network"),
        (INPUT_TERM, '{ source = "height_scan" }', "needs `grid`"),
        (INPUT_TERM, '{ source = "motion_anchor_ori_b" }', "clip_orientation_error"),
        ("terms =", "lags = [1, 0]\nterms =", "needs fill"),
        ("[[observation]]", "[observation]", r"write \[\[observation\]\]"),
    ],
)
def test_bad_specs(desk, old, new, message):
    desk.linear("net.onnx")
    assert old in desk.spec()
    assert re.search(message, desk.refusal("net.onnx", desk.spec().replace(old, new)))


def test_nothing_is_overwritten_unasked(desk):
    desk.linear("net.onnx")
    first = desk.policy("net.onnx", desk.spec()).content
    other = desk.spec().replace("kp = 20", "kp = 21")
    assert desk.export("net.onnx", desk.spec()).status == 0  # The same bytes again.
    assert "--force" in desk.export("net.onnx", other).err
    assert desk.export("net.onnx", desk.spec(width=8), "--force").status == 2
    assert desk.export(desk.output, other, "--force").status == 2
    assert desk.output.read_bytes() == first
    assert desk.policy("net.onnx", other).contract.kp == 21


def test_a_policy_file_as_the_source_keeps_all_but_what_the_spec_changes(desk, observations):
    desk.linear("net.onnx")
    first = desk.policy(
        "net.onnx", desk.spec(more="held = { d = { position = 0.5 } }").replace("kd = 1", 'kd = "robot"')
    )
    desk.output.rename(desk.folder / "first.onnx")
    second = desk.policy("first.onnx", "kp = { b = 30 }")
    assert second.contract.kp == {"a": 20, "b": 30, "c": 20}
    for key in ("rate_hz", "joints", "default", "kd", "held", "observation", "action"):
        assert getattr(second.contract, key) == getattr(first.contract, key)
    assert (desk.actions(second, observations) == desk.actions(first, observations)).all()


def test_a_policy_with_a_gait_is_checked_on_its_robot(desk):
    shipped = load_policy("khr3hv-paper")
    (desk.folder / "walk.onnx").write_bytes(shipped.content)
    with Session(Settings("khr3hv", policy="khr3hv-paper", fast=True)) as session:
        signals = session.signals
        rows = []
        session.loop.steer([0.0] * 3)
        session.loop.ask(Request.START)
        for tick in range(20 * session.controller.ticks_per_step):
            session.clock.wait_until(tick * session.robot.period_ns)
            session.loop.tick(session.clock.now_ns())
            body = signals.body[0].copy()
            joints = signals.joint[0].copy()
            row = {name: body[name] for name in ("gyro", "accelerometer", "gravity")}
            row |= {"joint_pos": joints["position"], "joint_vel": joints["velocity"], "joint_target": joints["target"]}
            rows.append(row | {"command": np.zeros(3), "observation": session.controller.observation[0].copy()})
        arrays = {key: [row[key] for row in rows[:: session.controller.ticks_per_step]] for key in rows[0]}
        np.savez(desk.folder / "trace.npz", joint_names=list(session.robot.joints), **arrays)
    check = ("--check", desk.folder / "trace.npz")
    assert "add --robot" in desk.refusal("walk.onnx", None, *check)
    assert desk.policy("walk.onnx", None, *check, "--robot", "khr3hv").contract.gait == shipped.contract.gait


def test_a_default_pose_outside_the_robots_limits_is_refused(desk):
    joints = list(load_robot("khr3hv").joints)[:3]
    desk.linear("net.onnx")
    spec = desk.spec().replace('["a", "b", "c"]', str(joints)).replace("default = 0", "default = [0, 3.1, 0]")
    message = desk.refusal("net.onnx", spec.replace("rate_hz = 50", "rate_hz = 1"), "--robot", "khr3hv")
    assert re.search(f"{joints[1]}.*limits", message)


def test_a_policy_for_another_robot_is_refused(desk):
    desk.linear("net.onnx")
    assert "khr3hv lacks a, b, c" in desk.refusal("net.onnx", desk.spec(), "--robot", "khr3hv")


@pytest.fixture
def check(desk, observations):
    """Checks against a true trace, with the joints in another order, after some arrays have been replaced."""
    actions = observations @ desk.linear("net.onnx").T

    def call(**changes):
        arrays = {"x": observations, "observation": observations[:, None], "action": actions, "kp": [20, 20, 20]}
        arrays |= {"joint_names": ["c", "a", "b"], "joint_target": actions[:, [2, 0, 1]]}
        arrays |= {name: change(arrays[name]) for name, change in changes.items()}
        np.savez(desk.folder / "trace.npz", **{name: array for name, array in arrays.items() if array is not None})
        return desk.export("net.onnx", desk.spec(), "--check", desk.folder / "trace.npz")

    return call


def smooth(rows):
    for k in range(1, len(rows)):
        rows[k] = 0.25 * rows[k] + 0.75 * rows[k - 1]
    return rows


@pytest.mark.parametrize(
    ("changes", "status", "message"),
    [
        ({}, 0, ""),
        ({"kp": lambda kp: [20, 25, 20]}, 1, "kp of a is 20 here, and 25"),
        ({"observation": lambda rows: np.roll(rows, 1, axis=0)}, 1, "delay of one tick: the trace is"),
        ({"observation": lambda rows: rows.clip(-5, 5)}, 1, r"tick 8\d.*missing clip"),
        ({"observation": lambda rows: rows + 2e-4 * (np.arange(100) == 99)[:, None, None]}, 1, "tick 99"),
        ({"joint_names": lambda names: ["a", "b", "c"]}, 1, "swapped order.*target of a.*target of c"),
        ({"joint_target": lambda rows: rows + 0.1}, 1, "offset should be 0.1"),
        ({"joint_target": lambda rows: rows.clip(-1, 1)}, 1, "target_clip"),
        ({"joint_target": lambda rows: rows.cumsum(axis=0)}, 1, 'base = "previous"'),
        ({"joint_target": smooth}, 1, "low_pass = 0.25"),
        ({"x": lambda rows: None}, 2, "has no `x`"),
        ({"x": lambda rows: rows[:50]}, 2, r"shape \[50, 7\]"),
        ({"observation": lambda rows: rows * np.nan}, 2, "not finite"),
        ({"x": lambda rows: np.array([{}])}, 2, "not a plain array"),
        ({"joint_names": lambda names: ["c", "a", "B"]}, 2, "has no kp of b"),
        ({"action": lambda rows: None, "joint_target": lambda rows: None}, 2, "nothing to compare"),
    ],
)
def test_traces(desk, check, changes, status, message):
    result = check(**changes)
    assert (result.status, desk.output.exists()) == (status, status == 0)
    assert re.search(message, result.err, re.DOTALL), result.err
