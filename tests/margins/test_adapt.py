"""`adapt`: the graph around the original policy, what is made up for, and the whole command."""

from dataclasses import replace

import numpy as np
import pytest

from rtcontrol.files import convert
from rtcontrol.policy.contract import Contract
from rtcontrol.policy.network import run_sequence
from rtcontrol.robot.file import load_robot
from rtcontrol_tools.adapt import train
from rtcontrol_tools.adapt.shortfall import with_restored_gains
from rtcontrol_tools.adapt.wrapper import MAX_OFFSET_RAD, Layout, Shares, Weights, with_clip_lead, wrap
from rtcontrol_tools.export.graph import Graph
from rtcontrol_tools.export.package import package
from rtcontrol_tools.margins.fleet import Result, Trial


def test_a_recurrent_policy_with_a_history_sees_the_corrections_and_its_own_actions(dog):
    robot = load_robot(dog)
    random = np.random.default_rng(0)
    graph = Graph(8)
    hidden = graph.recurrent("observation", *(random.normal(size=shape) for shape in ((12, 8), (12, 4), 12, 12)))
    model = graph.finish(graph.linear(hidden, random.normal(size=(1, 4)), [0]), 1)
    terms = [{"source": "gyro"}, {"source": "last_action", "scale": 2}]
    table = {"rate_hz": 50, "joints": ["left_front_knee"], "action": {"scale": 0.5}, "state": graph.state}
    table["observation"] = [{"terms": terms, "lags": [2, 0], "by": "frame", "fill": "zeros"}]
    policy = package(model, convert(table, Contract, "test"), "original")

    layout = Layout(robot, policy.contract, 0.02)
    idle = Weights.idle(layout)
    wanted = np.array([0.1, -0.2, 9, 9], np.float32)  # The last change and the offset are beyond their bounds.
    weights = replace(idle, layers=[(idle.shortcut, wanted)], max_change=np.full(3, 0.3))
    adapted = package(*wrap(policy, layout, weights, Shares()), "adapted")

    observations = random.normal(size=(6, layout.contract.inputs)).astype(np.float32)
    added = MAX_OFFSET_RAD / 0.5
    seen = observations[:, :8].copy()
    seen[:, 4:7] += [0.1, -0.2, 0.3]
    seen[1:, 7] -= 2 * added
    seen[2:, :3] += [0.1, -0.2, 0.3]
    seen[3:, 3] -= 2 * added
    expected = run_sequence(policy.session, policy.contract.state, seen, 1) + added
    assert run_sequence(adapted.session, adapted.contract.state, observations, 1) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("ends", "kp"), [([0.7, 0.7], 20 / 0.7**0.5), ([0.6, 0.8], 20 / 0.8**0.5), ([0.6, 1.1], 20)])
def test_only_a_certain_weakness_is_made_up_for(dog, ends, kp):
    dog.with_suffix(".actuators.toml").write_text(f"[every_joint]\ngain = 0.7\nranges.gain = {ends}")
    contract = with_restored_gains(load_robot(dog), Contract(rate_hz=50, joints=["left_front_knee"], kp=20))
    assert np.ravel(contract.kp) == pytest.approx([kp])


@pytest.mark.parametrize(
    ("original", "adapted", "milder_up", "objection"),
    [
        ((10, 2.0), (20, 0.3), 19, None),
        ((20, 2.0), (20, 0.3), 20, None),
        ((20, 2.0), (19, 0.3), 20, "more often"),
        ((20, 0.3), (20, 0.3), 20, "neither shakes less"),
        ((10, 2.0), (20, 0.3), 18, "half the delay"),
    ],
)
def test_only_a_better_policy_is_accepted(original, adapted, milder_up, objection):
    results = [Result(20, up, shake, 0.5) for up, shake in ((20, 0.2), original, adapted, (milder_up, 0.3))]
    found = train.Comparison(*results).objection
    assert objection in found if objection else found is None


def test_a_shaking_robot_is_calmed_and_no_other_can_be_armed(cli, dog, monkeypatch):
    for name, value in {"ROBOTS": 16, "FIT_STEPS": 400, "COMPARISON": Trial(runs=4, seconds=3)}.items():
        monkeypatch.setattr(train, name, value)
    actuators = dog.with_suffix(".actuators.toml")
    actuators.write_text("[every_joint]\ndelay_s = 0.06")
    result = cli("adapt", dog, "-o", "calm.onnx", "--rounds", 2, "--json")
    shakes = {key: result.json[key]["shake_rad_s"] for key in ("ideal", "original", "adapted")}
    assert (result.status, result.json["adapted"]["up"]) == (0, 4)
    assert shakes["adapted"] < 2 * shakes["ideal"] < shakes["original"]
    assert "Adapted, this robot" in (dog.parent / "calm.html").read_text()

    options = ("--policy", "calm.onnx", "--emulate", "--fast", "--seconds", 0.5)
    assert cli("run", dog, *options).status == 0
    actuators.write_text("[every_joint]\ndelay_s = 0.01")
    assert "has other values" in "".join(vars(cli("run", dog, *options))[key] for key in ("out", "err"))
    other = dog.rename(dog.with_name("other.toml"))
    refused = cli("run", other, *options)
    assert (refused.status, "and this is 'other'" in refused.out + refused.err) == (1, True)


def test_a_clip_is_read_one_delay_ahead_but_its_errors_are_not():
    terms = [{"source": "clip_joint_position", "ahead": [0, 5]}, {"source": "clip_orientation_error"}]
    table = {"format": 2, "rate_hz": 50, "joints": ["knee"], "observation": [{"terms": terms}]}
    table["clip"] = {"frames": 100, "duration_s": 2, "joints": ["knee"]}
    led = with_clip_lead(convert(table, Contract, "test"), delay_s=0.06)
    assert [term.ahead for term in led.terms] == [[3], [8], None]
