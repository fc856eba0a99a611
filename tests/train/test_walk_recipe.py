"""`rtcontrol train walk`: what it makes of a stranger's model, and what it refuses."""

import math
from pathlib import Path

import numpy as np
import pytest

from rtcontrol.policy.file import load_policy
from rtcontrol.robot.file import BUNDLED
from rtcontrol_tools.train import load_recipe, runs, terms
from rtcontrol_tools.train.env import WalkEnv

SMALL = 'base = "walk"\n[ppo]\nrobots = 8\nrollout = 128\nbatch = 64\nepochs = 2\n'
# Each leg's joints turn about its own axes, so mirror images differ in sign, and no name tells the side.
LEG = """
<body euler="0 0 {turn}"><body name="hip{k}" pos="{near} 0 0">
  <joint name="swing{k}" axis="0 0 1"/><geom size="{radius}" contype="0" conaffinity="0"/>
  <body name="leg{k}"><joint name="lift{k}" axis="0 1 0"/>
    <geom type="capsule" size="{radius}" fromto="0 0 0 {out} 0 {down}"/>
  </body>
</body></body>"""


def bug(folder, legs=6, size=1.0, edit=lambda text: text):
    """Straight legs around a ball, with no floor, no keyframe and no actuators."""
    lengths = {"near": 0.15 * size, "radius": 0.015 * size, "out": 0.12 * size, "down": -0.16 * size}
    limbs = "".join(LEG.format(k=k, turn=(k + 0.5) * 360 / legs, **lengths) for k in range(legs))
    tail = f'<body pos="0 0 {0.1 * size}"><joint name="tail"/><geom size="{0.02 * size}" contype="0"/></body>'
    path = folder / f"bug{legs}-{size}.xml"
    text = f"""<mujoco><option timestep="0.005" integrator="implicitfast"/>
    <default><joint range="-60 60" armature="{0.005 * size**5}"/><geom conaffinity="0"/></default>
    <worldbody><body name="ball" pos="0 0 1"><freejoint/><geom size="{0.08 * size}"/>{limbs}{tail}</body></worldbody>
    </mujoco>"""
    path.write_text(edit(text))
    return path


def test_a_bare_model_trains_and_its_policy_runs_on_it(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "TRIAL_SECONDS", 0.5)
    monkeypatch.chdir(tmp_path)
    Path("small.toml").write_text(SMALL)
    model = bug(tmp_path).name
    trained = cli("train", "small.toml", "--robot", model, "--steps", 384, "--json")
    assert (trained.status, trained.json["steps"], trained.json["diverged"]) == (0, 384, 0), trained.err
    assert trained.json["folder"] == "runs/small-bug6-1.0-seed0"
    assert cli("export", trained.json["folder"], "-o", "walk.onnx").status == 0
    contract = load_policy("walk.onnx").contract
    sensed = {"gravity", "gyro", "joint_position", "joint_velocity"}
    assert {term.source for term in contract.terms} == sensed | {"command", "last_action", "clock"}
    assert (len(contract.joints), list(contract.held)) == (12, ["tail"])
    ran = cli("run", model, "--policy", "walk.onnx", "--fast", "--seconds", 1, "--json").json
    assert (ran["fault"], ran["fell"], ran["seconds"]) == (None, False, 1)


def test_a_tail_is_no_leg_though_the_trunk_is_welded_below_the_root(tmp_path):
    def weld(text):
        return text.replace("<freejoint/>", "<freejoint/><body>").replace("</worldbody>", "</body></worldbody>")

    policy = load_recipe("walk", robot=str(bug(tmp_path, edit=weld))).policy
    assert (len(policy.joints), list(policy.held)) == (12, ["tail"])


def test_a_robot_four_times_as_large_walks_twice_as_fast_and_steps_half_as_often(tmp_path):
    small, large = (load_recipe("walk", robot=str(bug(tmp_path, size=size))) for size in (1, 4))
    leg_m = math.hypot(0.12, 0.16 + 0.015)
    assert small.policy.command.range[1][0] == pytest.approx(0.5 * math.sqrt(9.81 * leg_m), rel=0.02)
    for pick, ratio in (
        (lambda recipe: recipe.policy.command.range[1][0], 2),
        (lambda recipe: recipe.policy.clock.frequency_hz, 0.5),
        (lambda recipe: recipe.reward["stepping"].target, 4),
        (lambda recipe: recipe.kicks.most_m_s, 2),
        (lambda recipe: recipe.randomize.force_n, 4**3),
        (lambda recipe: recipe.policy.kp[0], 4**4),
    ):
        assert pick(large) / pick(small) == pytest.approx(ratio, rel=0.08)


def test_mirrored_actions_give_the_mirrored_motion(tmp_path):
    env = WalkEnv(load_recipe("walk", robot=str(bug(tmp_path)), randomize=False), robots=2)
    env.reset()
    for action in np.random.default_rng(0).normal(0, 0.7, (10, 1, 12)).astype(np.float32):
        env.robot_batch.advance(env.mirror.action.apply(np.repeat(action, 2, axis=0), np.array([False, True])))
    one, other = env.robot_batch.world.base_velocity
    assert abs(one).min() > 1e-3
    np.testing.assert_allclose(other, one * [1, -1, 1, -1, 1, -1], atol=1e-4)


@pytest.mark.parametrize(("legs", "mirrored"), [(3, False), (4, True), (8, True)])
def test_neighbouring_legs_take_turns(tmp_path, legs, mirrored):
    env = WalkEnv(load_recipe("walk", robot=str(bug(tmp_path, legs))), robots=1)
    assert (list(env.truth.sides), bool(env.mirror)) == ([(-1) ** k for k in range(legs)], mirrored)
    env.truth.blocks["clock"][:] = 1, 0
    env.robot_batch.world.foot_heights_m = 0.05 * (env.truth.sides[None] > 0)
    assert terms.stepping(env.truth, target=0.05) == pytest.approx(1)
    env.truth.blocks["clock"][:] = -1, 0
    assert terms.stepping(env.truth, target=0.05) == pytest.approx(-1)


def test_the_swing_lifts_each_foot_straight_up():
    recipe = load_recipe("walk", robot="khr3hv", randomize=False)
    env = WalkEnv(recipe, robots=2)
    world = env.robot_batch.world
    places = env.robot_batch.world.places[env.truth.indexes]["qpos"]
    env.robot_batch.gait_meter.sample()
    before = env.robot_batch.gait_meter.feet_m.copy()
    world.qpos[:, places] += [recipe.swing.first_rad, recipe.swing.second_rad]
    world.batch.forward()
    env.robot_batch.gait_meter.sample()
    lifted = np.eye(2)[:, :, None] * [0, 0, recipe.reward["stepping"].target]
    np.testing.assert_allclose(env.robot_batch.gait_meter.feet_m - before, lifted, atol=1e-3)


def test_a_lopsided_robot_is_not_mirrored(tmp_path):
    model = bug(tmp_path, edit=lambda text: text.replace('"hip0" pos="0.15', '"hip0" pos="0.2'))
    assert load_recipe("walk", robot=str(model)).mirror is False


def test_only_a_robot_that_can_stand_rests_its_clock_and_the_recipe_has_the_last_word():
    assert load_recipe("walk", robot="khr3hv").policy.clock.standstill
    clock = load_recipe("walk", robot=str(BUNDLED / "biteno.xml"), policy={"clock": {"frequency_hz": 3}}).policy.clock
    assert (clock.standstill, clock.frequency_hz) == (None, 3)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda text: text.replace("<freejoint/>", ""), "Put <freejoint/>"),
        (lambda text: text.replace('type="capsule"', 'type="capsule" contype="0"'), "found no feet"),
        (lambda text: text.replace("0.08", "0.3"), "no feet"),
        (lambda text: text.replace('pos="0 0 1"', 'pos="0 0 1" euler="90 0 0"'), "90 degrees from upright"),
        (lambda text: text[:200], "MuJoCo cannot load"),
    ],
    ids=["fixed", "no-collision", "on-its-belly", "on-its-side", "cut-short"],
)
def test_a_model_that_cannot_walk_is_refused_before_training(cli, tmp_path, edit, words):
    result = cli("train", "walk", "--robot", bug(tmp_path, edit=edit), "--steps", 1, "-o", tmp_path / "run")
    assert (result.status, words in " ".join(result.err.split())) == (2, True), result.err
    assert not (tmp_path / "run").exists()


def test_it_asks_for_a_robot(cli):
    result = cli("train", "walk")
    assert (result.status, "Add --robot" in result.err) == (2, True)


def test_train_warns_first_of_a_robot_file_with_no_torque_limit(cli, tmp_path):
    example = Path(__file__).parents[2] / "docs" / "examples" / "feetech-biped.toml"
    text = example.read_text().replace('"feetech-biped.', f'"{example.parent}/feetech-biped.')
    (tmp_path / "robot.toml").write_text(text.replace("max_torque_nm = 1.9", 'max_torque_nm = "none"'))
    result = cli("train", "walk", "--robot", tmp_path / "robot.toml", "-o", tmp_path)  # The folder is refused.
    assert result.status == 2 and 'max_torque_nm is "none"' in result.err and "max_speed" not in result.err
