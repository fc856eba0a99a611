import json

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from rtcontrol.policy.file import load_policy
from rtcontrol.policy.network import run_sequence
from rtcontrol_tools.evaluate import laikago_grid
from rtcontrol_tools.train import ars, checkpoint, ddpg, load_recipe, train

SMALL = {"seconds": 0.5, "slopes_deg": [11, 0]}


def test_the_update_is_the_papers_equation():
    directions = np.eye(3)[:, None]
    plus = np.array([1.0, 9.0, 2.0])
    minus = np.array([0.0, 3.0, 8.0])
    found = ars.update(np.ones((1, 3)), directions, plus, minus, kept=2, step_size=0.5)
    np.testing.assert_allclose(found, 1 + 0.5 / (2 * np.std([9, 3, 2, 8])) * np.array([[0, 6, -6]]))
    assert (ars.update(found, directions, 0 * plus, 0 * minus, 2, 0.5) == found).all()


def test_ars_goes_on_after_a_stop_with_the_same_result(tmp_path):
    recipe = load_recipe("laikago-ars", steps=2000, directions=4, kept=2, witnesses=2, **SMALL)
    whole = train(recipe, tmp_path / "whole")

    def stop(steps, note):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(recipe, tmp_path / "cut", progress=stop)
    cut = train(recipe, tmp_path / "cut")
    assert whole["updates"] == 4 and not whole["trial"]["fell"] and whole["trial"] == cut["trial"]
    weights = np.array(json.loads((tmp_path / "cut" / "checkpoint.json").read_text())["weights"])
    policy = load_policy(cut["policy"])
    assert weights.any() and not policy.contract.joints
    np.testing.assert_allclose(run_sequence(policy.session, {}, np.eye(7, dtype=np.float32), 9), weights.T, atol=1e-6)


def test_an_ars_checkpoint_with_one_changed_digit_is_refused(cli, tmp_path):
    def stop(steps, note):
        raise KeyboardInterrupt

    folder = tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        train(load_recipe("laikago-ars", steps=2000, directions=2, kept=2, witnesses=1, **SMALL), folder, progress=stop)
    path = folder / "checkpoint.json"
    text = path.read_text()
    path.write_text(json.dumps(json.loads(text), indent=2))  # The layout of the text does not matter.
    assert cli("export", folder, "-o", tmp_path / "intact.onnx").status == 0

    for key in ("weights", "returns"):
        digit = text.index(".", text.index(key)) + 1
        damaged = text[:digit] + str((int(text[digit]) + 1) % 10) + text[digit + 1 :]
        path.write_text(damaged)
        for command in (("train", folder), ("export", folder, "-o", tmp_path / "damaged.onnx")):
            result = cli(*command)
            assert result.status == 2 and "do not match its checksum" in result.err
        assert path.read_text() == damaged


def test_ddpg_exports_its_own_actor_and_its_curve_can_be_shown(cli, tmp_path):
    recipe = load_recipe("laikago-ddpg", steps=480, robots=2, random_steps=100, batch=16, buffer=1000, **SMALL)
    policy = load_policy(train(recipe, tmp_path)["policy"])
    agent = ddpg._agent(recipe, ddpg.SlopeEnv(recipe), "cpu")
    untrained = torch.cat([weights.flatten() for weights in agent.actor.parameters()])
    agent.policy.load_state_dict(checkpoint.load(tmp_path)["networks"])
    assert not torch.equal(untrained, torch.cat([weights.flatten() for weights in agent.actor.parameters()]))
    seen = np.random.default_rng(0).normal(size=(5, policy.contract.inputs)).astype(np.float32)
    expected = agent.predict(seen, deterministic=True)[0]
    np.testing.assert_allclose(run_sequence(policy.session, {}, seen, 12), expected, atol=1e-5)

    (row,) = cli("evaluate", "laikago-learning", "--policy", tmp_path, "--json").json["rows"]
    assert row["algorithm"] == "ddpg" and 400 <= row["steps"] <= 480


def test_a_misspelt_range_is_refused(cli, tmp_path):
    (tmp_path / "mine.toml").write_text('base = "laikago-ars"\nranges.strid_m = 0.1\n')
    result = cli("train", tmp_path / "mine.toml", "-o", tmp_path / "run")
    assert result.status == 2 and "Did you mean 'stride_m'" in result.err and not (tmp_path / "run").exists()


def test_the_shipped_policy_beats_the_paper_and_the_constant_gait(cli):
    report = cli("evaluate", "laikago-slopes", "--runs", 1, "--json").json
    speeds = {(row["policy"], row["slope_deg"]): row["speed_cm_s"]["median"] for row in report["rows"]}
    assert len(speeds) == 8 and speeds["laikago-ars", 11] > speeds["none", 11] > 15
    (flat,) = report["more"].values()
    for row in flat:
        if "trunk" in row["angle"]:
            assert row["largest_mrad"] <= row["paper_largest_mrad"], row
        else:
            assert row["largest_mrad"] <= 3.7, row


def test_the_grid_puts_the_faster_gait_first(cli, monkeypatch):
    monkeypatch.setattr(laikago_grid, "GRID", {"stride_m": (0.1, 0.3), "shift_s": (0.3,), "swing_s": (0.25,)})
    monkeypatch.setattr(laikago_grid, "TASK", replace(laikago_grid.TASK, seconds=3.0))
    rows = cli("evaluate", "laikago-grid", "--runs", 1, "--json").json["rows"]
    assert [row["stride_m"] for row in rows] == [0.3, 0.1] and rows[0]["return"] > 2 * rows[1]["return"]
    assert [(row["runs"], row["falls"]) for row in rows] == [(66, 0), (6, 0)]
