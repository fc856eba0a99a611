"""`rtcontrol train`, from the recipe to the policy file."""

import json
import math
import pickle
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rtcontrol.errors import InputError, RunError
from rtcontrol.policy.file import load_policy
from rtcontrol.policy.network import run_sequence
from rtcontrol.robot.file import BUNDLED as ROBOTS
from rtcontrol_tools.cli.train import _Countdown
from rtcontrol_tools.train import checkpoint, export_run, load_recipe, ppo, runs, train
from rtcontrol_tools.train.env import WalkEnv
from rtcontrol_tools.train.learner import Learner
from rtcontrol_tools.train.recipe import BUNDLED
from rtcontrol_tools.train.status import SpeedMeter

RECIPES = sorted(path.stem for path in BUNDLED.glob("*.toml") if path.stem.startswith(("khr3hv", "biteno")))
WALK_WITH_SWITCHES = str(Path(__file__).parents[2] / "docs" / "examples" / "feetech-biped-recipe.toml")
SMALL = {"robots": 8, "rollout": 128, "batch": 64, "epochs": 2}
SMALL_TOML = "[ppo]\n" + "".join(f"{key} = {value}\n" for key, value in SMALL.items())


@pytest.fixture(autouse=True)
def _short_trial(monkeypatch):
    monkeypatch.setattr(runs, "TRIAL_SECONDS", 0.5)


def write(folder, text, name="mine.toml"):
    (folder / name).write_text(text)
    return folder / name


def curve(folder, tag):
    return {event.step: event.value for event in EventAccumulator(str(folder / "curves")).Reload().Scalars(tag)}


@pytest.mark.parametrize("name", [*RECIPES, WALK_WITH_SWITCHES], ids=lambda name: Path(name).stem)
def test_every_recipe_trains_exports_and_runs(cli, tmp_path, name):
    mine = write(tmp_path, f'base = "{name}"\ncommands.turn_boost_rad_s = 0\n{SMALL_TOML}')
    folder = tmp_path / "run"
    result = cli("train", mine, "--steps", 384, "--seed", 3, "-o", folder, "--json")
    assert (result.status, result.json["steps"], result.json["trial"]["seconds"] > 0) == (0, 384, True), result.err
    assert json.loads((folder / "recipe.json").read_text())["seed"] == 3
    assert len(curve(folder, "train/loss")) == 2

    # The file must answer as the network that was trained: through its normalisation and its mirror.
    policy = load_policy(folder / "policy.onnx")
    recipe = runs.read_run(folder)
    assert policy.content == export_run(folder).content
    env = WalkEnv(recipe, steps_done=384)
    learner = Learner(env)
    checkpoint.restore(learner, checkpoint.load(folder))
    seen = env.reset()
    halves = set()
    for _ in range(40):
        actions = learner.policy.predict(learner.normaliser.normalize_obs(seen), deterministic=True)[0]
        found = run_sequence(policy.session, {}, env.robot_batch.controller.observation.copy(), actions.shape[1])
        halves |= set(env.mirror.second_half(env.robot_batch.controller.observation)) if env.mirror else {False, True}
        seen = env.step(actions)[0]
        np.testing.assert_allclose(env.robot_batch.controller.action, found, atol=1e-5)
    assert halves == {False, True}
    assert abs(found).max() > 1e-3
    assert len(policy.contract.statistics.std) == policy.contract.inputs


def test_learning_raises_the_return(tmp_path):
    """Actions begin wild, and it pays to calm them."""
    settings = {"robots": 32, "rollout": 512, "batch": 128, "epochs": 5, "horizon_s": 0.05}
    settings |= {"learning_rate": 5e-3, "log_std": -0.7}
    changes = {"episode": {"seconds": 0.6}, "reward": {"action_size": {"weight": -1.0}}, "ppo": settings}
    train(load_recipe("khr3hv-no-search", steps=12 * 512, **changes), tmp_path)
    returns = list(curve(tmp_path, "rollout/ep_rew_mean").values())
    assert returns[-1] > max(returns[1:4]) + 3


def test_a_killed_run_goes_on_with_its_schedules_and_its_search(tmp_path, monkeypatch):
    monkeypatch.setattr(ppo, "CHECKPOINT_EVERY_S", 0)
    schedules = {"learning_rate": 1e-3, "final_learning_rate": 1e-4, "clip": 0.55, "final_clip": 0.1, "slope": 1.25}
    changes = {"ppo": {**SMALL, **schedules}, "episode": {"seconds": 0.4}, "search": {"until": 0.6, "episodes": 4}}
    recipe = load_recipe("khr3hv-paper", steps=1280, **changes)
    heard = []

    def kill(steps, note):
        if steps > 512:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(recipe, tmp_path, progress=kill)
    before = checkpoint.load(tmp_path)
    assert before["steps"] == 512
    assert not (tmp_path / "policy.onnx").exists()
    train(recipe, tmp_path, progress=lambda steps, note: heard.append(steps))
    assert heard == list(range(640, 1281, 128))

    # An update is logged with the next rollout.
    rates = curve(tmp_path, "train/learning_rate")
    clips = curve(tmp_path, "train/clip_range")
    for steps in (128, 384, 640, 1024, 1152):
        assert rates[steps + 128] == pytest.approx(max(1e-4, 1e-3 - 9e-4 * 1.25 * steps / 1280))
        assert clips[steps + 128] == pytest.approx(0.1 + 0.45 * math.exp(-5 * 1.25 * steps / 1280))
    after = checkpoint.load(tmp_path)
    assert after["optimizers"][0]["state"][0]["step"] == 10 * 4
    assert after["observations"]["count"] > 1280
    assert after["search"][: len(before["search"])] == before["search"] != []
    assert len(before["search"]) < len(after["search"]) <= 0.6 * 1280 / 10 / 4 + 2
    best = max(after["search"], key=lambda trial: trial[-1])
    stored = load_policy(tmp_path / "policy.onnx").contract.gait.parameters
    assert [1000 * stored[key] for key in ("sway_m", "sway_boost_m", "lift_m", "lift_cut_m")] == pytest.approx(best[:4])


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(ppo, "CHECKPOINT_EVERY_S", 0)
    step = WalkEnv.step_wait

    def spoiled(env):
        seen, rewards, ended, infos = step(env)
        return seen, rewards * (np.nan if env.steps_done > 300 else 1), ended, infos

    monkeypatch.setattr(WalkEnv, "step_wait", spoiled)
    with pytest.raises(RunError, match="not finite at step 384"):
        train(load_recipe("khr3hv-no-search", steps=1280, ppo=SMALL), tmp_path)
    assert checkpoint.load(tmp_path)["steps"] == 256
    assert export_run(tmp_path).contract.inputs == 82


def test_no_earlier_work_is_overwritten(cli, tmp_path):
    mine = write(tmp_path, f'base = "khr3hv-no-search"\nsteps = 128\n{SMALL_TOML}')
    folder = tmp_path / "run"
    assert cli("train", mine, "-o", folder).status == 0
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for arguments, words in [
        ((mine, "-o", folder), "a finished run"),
        ((mine, "-o", folder, "--seed", 1), "seed differ"),
        (("khr3hv-paper", "-o", folder), "another recipe (mine)"),
        ((mine, "-o", tmp_path), "not a run's folder"),
        ((mine, "-o", mine), "not a run's folder"),
    ]:
        result = cli("train", *arguments)
        assert (result.status, words in result.err) == (2, True), result.err
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_a_turn_boost_changes_only_the_turning_command_that_the_network_sees(tmp_path):
    plain, boosted = (
        load_recipe("khr3hv-steer", steps=128, ppo=SMALL, commands={"turn_boost_rad_s": boost}) for boost in (0, 0.05)
    )
    train(plain, tmp_path)
    seen = np.random.default_rng(0).normal(0, 0.05, (20, plain.policy.inputs)).astype(np.float32)
    found = run_sequence(ppo.export(boosted, tmp_path).session, {}, seen, 10)
    u = seen[:, 50] / 0.15  # Three frames of 16 values come before VX, VY and YAW.
    seen[:, 50] += 0.05 * u * np.exp((1 - u**2) / 2)
    np.testing.assert_allclose(found, run_sequence(ppo.export(plain, tmp_path).session, {}, seen, 10), atol=1e-6)
    with pytest.raises(InputError, match="needs a policy that observes VX, VY and YAW"):
        load_recipe("khr3hv-paper", commands={"turn_boost_rad_s": 0.05})


def test_a_runs_folder_can_be_exported(cli, tmp_path):
    folder = tmp_path / "run"
    out = tmp_path / "out.onnx"
    train(load_recipe("biteno-adaptive", steps=128, ppo=SMALL), folder)
    assert cli("export", folder, "-o", out).status == 0
    assert out.read_bytes() == (folder / "policy.onnx").read_bytes()
    assert "exists already" in cli("export", folder, "-o", out).err
    result = cli("export", tmp_path, "-o", tmp_path / "other.onnx")
    assert (result.status, "no recipe.json" in result.err) == (2, True)


def test_a_checkpoint_with_one_changed_weight_is_neither_exported_nor_resumed(cli, tmp_path):
    mine = write(tmp_path, f'base = "khr3hv-no-search"\nsteps = 128\n{SMALL_TOML}')
    folder = tmp_path / "run"
    assert cli("train", mine, "-o", folder).status == 0
    (folder / "result.json").unlink()
    content = bytearray((folder / "checkpoint.pt").read_bytes())
    content[content.index(checkpoint.load(folder)["networks"]["actor.0.weight"].numpy().tobytes())] ^= 1
    (folder / "checkpoint.pt").write_bytes(content)
    for arguments in (("export", folder, "-o", tmp_path / "out.onnx"), ("train", mine, "-o", folder)):
        result = cli(*arguments)
        assert (result.status, "it is damaged" in result.err) == (2, True), result.err
    assert not (tmp_path / "out.onnx").exists()
    assert (folder / "checkpoint.pt").read_bytes() == content


@pytest.mark.parametrize(("min_height_share", "falls"), [(0.1, "0%"), (1.0, "100%")])
def test_progress_shows_the_speed_the_falls_and_the_time_left(cli, tmp_path, monkeypatch, min_height_share, falls):
    """Episodes are too short for a real fall, but at the full standing height the least sag counts as one."""
    monkeypatch.setattr("rtcontrol_tools.cli.train.LINE_EVERY_S", 0)
    episode = f"[episode]\nseconds = 0.1\nmax_sag_m = 0\nmin_height_share = {min_height_share}\n"
    mine = write(tmp_path, f'base = "khr3hv-steer"\nsteps = 384\n{episode}{SMALL_TOML}')
    last_line = cli("train", mine, "-o", tmp_path / "run").err.splitlines()[2]
    speed = r"(-?\d\.\d\d of \d\.\d\d m/s, )" + ("" if falls == "0%" else "?")
    assert re.fullmatch(rf"384 of 384 steps: {speed}{falls} fell, reward \S+, 0 s left", last_line), last_line


def test_speed_is_measured_along_the_command_for_the_robots_that_are_asked_to_move():
    meter = SpeedMeter()
    meter.add(np.array([[-0.3, 0.1], [0.0, 0.5], [9.0, 9.0]]), np.array([[-0.5, 0.0], [0.6, 0.8], [0.0, 0.0]]))
    assert meter.take() == pytest.approx(((0.3 + 0.4) / 2, (0.5 + 1.0) / 2))
    assert meter.take() == (None, None)


def test_the_time_left_of_a_resumed_run_counts_only_its_new_steps(monkeypatch):
    clock = iter([50.0, 60.0])
    monkeypatch.setattr("rtcontrol_tools.cli.train.time", SimpleNamespace(monotonic=lambda: next(clock)))
    countdown = _Countdown(total_steps=10_000)
    assert [countdown.time_left(6900), countdown.time_left(7000)] == [None, "5 min"]


def test_a_checkpoint_never_runs_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"steps": Trap()}, tmp_path / "checkpoint.pt", pickle_module=pickle)
    with pytest.raises(InputError, match="not a whole checkpoint"):
        checkpoint.load(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[reward]\norientaton = { weight = 1 }", "Did you mean 'orientation'"),
        ("[reward]\nalive = { width = 1 }", "takes no `width`"),
        ("[reward]\nfoot_lift = { weight = 1 }", "needs a gait with the signal leg_phase"),
        ("[reward]\nlift_soles = { weight = 1, target = 0 }", "lift_soles.target"),
        ("[reward]\ntilt = { weight = -1 }\nTilt = { weight = -2 }", "tilt found more than once"),
        ("name = '../mine'", "a name for the run's folder"),
        ("[mirror.partners]\nleft_knee = 'right_hip_pitch'", "not its own inverse"),
        ("[mirror]\nnegated = ['left_hip_roll']", "not its own inverse"),
        ("[mirror]\nnegated = ['left_hip_rol']", "Did you mean 'left_hip_roll'"),
        ("[ppo]\nbatch = 100", "does not divide by batch = 100"),
        ("[ppo]\nepoch = 4", "Did you mean 'epochs'"),
        ("[ppo]\nlearning_rate = nan", "expected a finite number"),
        ("[ppo]\nhorizon_s = 0.01", "more than a step"),
        ("[policy]\nrate_hz = 30", "must be a whole multiple"),
        ("[search]\nlift_mm = [30, 20]", "lower bound first"),
        ("robot = 'biteno'", "biteno lacks"),
        ("algorithm = 'pop'", "Did you mean 'ppo'"),
        ("format = 2", "Upgrade rtcontrol"),
    ],
)
def test_a_bad_recipe_is_refused_before_anything_is_written(cli, tmp_path, text, words):
    result = cli("train", write(tmp_path, f'base = "khr3hv-paper"\n{text}'), "-o", tmp_path / "run")
    assert (result.status, words in result.err, result.out) == (2, True, ""), result.err
    assert not (tmp_path / "run").exists()


def test_bad_options_and_bases_are_refused(cli, tmp_path):
    assert "Did you mean 'khr3hv-paper'" in cli("train", "khr3hv-papr").err
    assert "steps" in cli("train", "khr3hv-paper", "--steps", 0).err
    assert "lead back" in cli("train", write(tmp_path, 'base = "mine.toml"')).err


def test_a_recipe_keeps_its_own_name_and_not_its_bases(tmp_path):
    named = write(tmp_path, 'base = "biteno-fixed"\nName = "calm"\nkicks = false', "first.toml")
    assert runs.default_folder(load_recipe(named, robot="biteno")) == Path("runs/calm-biteno-seed0")
    derived = load_recipe(write(tmp_path, 'base = "first.toml"'))
    assert (derived.name, derived.kicks) == ("mine", False)


def test_a_users_robot_is_found_beside_the_recipe(tmp_path):
    for suffix in (".toml", ".xml"):
        write(tmp_path, (ROBOTS / f"biteno{suffix}").read_text(), f"biteno{suffix}")
    recipe = load_recipe(write(tmp_path, 'base = ["biteno-fixed", "drloco"]\nrobot = "biteno.toml"'))
    assert WalkEnv(recipe, robots=1).robot_batch.robot.source == str(tmp_path / "biteno.toml")
    assert (recipe.discount, recipe.ppo.entropy, recipe.networks.estimator) == (0.99, -0.0075, [128, 64])
