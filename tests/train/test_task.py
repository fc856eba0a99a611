"""The environment, its rewards, the mirror and the networks, against independent answers."""

import math

import mujoco
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger

from rtcontrol_tools.train import load_recipe
from rtcontrol_tools.train.env import WalkEnv
from rtcontrol_tools.train.learner import Learner
from rtcontrol_tools.train.mirror import partner_of
from rtcontrol_tools.train.terms import TERMS


def test_the_papers_reward_is_its_equations_7_to_9():
    env = WalkEnv(load_recipe("khr3hv-no-search", episode={"max_sag_m": 0}), robots=1)
    env.reset()
    random = np.random.default_rng(0)
    gates = set()
    for _ in range(60):
        reward = env.step(random.uniform(-0.5, 0.5, (1, 10)).astype(np.float32))[1][0]
        world = env.robot_batch.world
        data = mujoco.MjData(world.model)
        data.qpos[:] = world.qpos[0]
        data.qvel[:] = world.qvel[0]
        turn = Rotation.from_quat(data.qpos[3:7], scalar_first=True)
        roll, pitch, _ = turn.as_euler("xyz")
        v = data.qvel[:3]
        own = turn.inv().apply(data.qvel[:3])
        spin = turn.apply(data.qvel[3:6])[2]
        upright = math.exp(-75 * (roll**2 + pitch**2))
        loss = 15 * ((0.15 - v[0]) ** 2 + (0.15 - own[0]) ** 2) + 50 * (v[1] ** 2 + own[1] ** 2) + 25 * spin**2
        gates.add(gate := bool(own[0] > 0 and upright > 0.8))
        leans = [data.joint(f"left_{j}_roll").qpos[0] - data.joint(f"right_{j}_roll").qpos[0] for j in ("hip", "ankle")]
        expected = 0.1 * upright + 0.75 * gate * math.exp(-loss) + 0.1 * math.exp(-np.sum(np.square(leans)) / 0.01)
        torques = world.batch.bind("actuator_force")[0]
        assert reward == pytest.approx(expected + 0.05 - 0.01 * abs(torques).sum(), abs=1e-6)
    assert gates == {False, True}


def test_a_command_of_one_value_asks_for_no_sidestep_and_no_turn():
    command = {"width": 1, "range": [0.3, 0.3], "max_change_per_s": 100}
    env = WalkEnv(load_recipe("biteno-fixed", policy={"command": command}, commands={"still_share": 0}), robots=2)
    env.reset()
    env.step(np.zeros((2, 6), np.float32))
    env.truth.base["heading_velocity"] = (0.3, 0, 0), (0.3, 0.45, 0.5)
    np.testing.assert_allclose([TERMS[name](env.truth) for name in ("velocity", "turning")], [[1, 1 / math.e]] * 2)


def test_the_mean_velocity_is_the_distance_and_the_turn_that_were_really_made():
    env = WalkEnv(load_recipe("khr3hv-steer", commands={"still_share": 0}), robots=4)
    env.reset()
    world = env.robot_batch.world
    start = world.base_position[:, :2].copy()
    for _ in range(16):  # One `average_s`.
        env.step(np.zeros((4, 10), np.float32))
    yaw = Rotation.from_quat(world.base_attitude, scalar_first=True).as_euler("xyz")[:, 2]
    np.testing.assert_allclose(env.truth.mean_velocity[:, 2] * 0.64, yaw, atol=1e-9)
    np.testing.assert_allclose(env.truth.mean_velocity[:, :2] * 0.64, world.base_position[:, :2] - start, atol=2e-3)


def test_a_diverged_robot_is_counted_and_starts_afresh_alone():
    env = WalkEnv(load_recipe("khr3hv-no-search", randomize=False), robots=3)
    first = env.reset()
    rest = np.zeros((3, 10), np.float32)
    for _ in range(5):
        env.step(rest)
    env.robot_batch.world.qvel[1] = np.nan
    seen, rewards, ended, infos = env.step(rest)
    assert (env.diverged, ended.tolist(), rewards[1], infos[1]["TimeLimit.truncated"]) == (1, [0, 1, 0], 0, False)
    np.testing.assert_allclose(seen[1], first[1], atol=1e-6)
    np.testing.assert_array_equal(seen[0], seen[2])
    assert np.isfinite(env.step(rest)[0]).all()
    assert env.diverged == 1


def test_the_search_holds_each_candidate_for_its_episodes_and_then_freezes():
    recipe = load_recipe("khr3hv-paper", steps=1600, episode={"seconds": 0.2}, search={"until": 0.5})
    env = WalkEnv(recipe, robots=16)
    env.reset()
    shapes = env.robot_batch.signals.blocks["shape_m"]
    assert (shapes[:8] == shapes[0]).all()
    assert (shapes[8:] == shapes[8]).all()
    assert (shapes[0] != shapes[8]).any()
    for _ in range(60):
        env.step(np.zeros((16, 10), np.float32))
    trials = np.array(env.search.history)
    low, high = np.array(list(recipe.search.ranges.values())).T
    assert len(trials) > 10
    assert ((low <= trials[:, :4]) & (trials[:, :4] <= high)).all()
    np.testing.assert_allclose(1000 * shapes, [trials[trials[:, 4].argmax(), :4]] * 16)


@pytest.mark.parametrize("name", ["khr3hv-paper", "khr3hv-steer", "biteno-adaptive"])
def test_the_mirror_image_of_an_action_gives_the_mirror_image_of_a_motion(name):
    """Physics is the judge: with the gait's reference still, one robot is given the other's actions reflected."""
    still = {"parameters": {"sway_m": 0.0, "sway_boost_m": 0.0, "lift_m": 0.0}} if "khr3hv" in name else {}
    recipe = load_recipe(name, randomize=False, search=False, policy={"gait": still})
    env = WalkEnv(recipe, robots=2)
    robot_batch = env.robot_batch
    mirror = env.mirror
    second = np.array([False, True])
    actions = np.random.default_rng(1).uniform(-1, 1, (6, 1, len(recipe.policy.action_names))).astype(np.float32)
    for action in actions:
        robot_batch.controller.observe()
        robot_batch.advance(mirror.action.apply(action.repeat(2, axis=0), second))
    robot_batch.controller.observe()
    env.truth.update()
    seen = np.hstack([robot_batch.controller.observation, env.truth.summary()])
    image = env._reflection.apply(seen, second)
    clock = np.flatnonzero(mirror.side)
    assert abs(seen[0] - seen[1]).max() > 0.1
    np.testing.assert_allclose(np.delete(image[1], clock), np.delete(seen[0], clock), atol=2e-3)
    np.testing.assert_array_equal(image[1, clock], -seen[1, clock])


@pytest.mark.parametrize(
    "names", [("left_knee", "right_knee"), ("LeftKnee", "RightKnee"), ("leg_l_1", "leg_r_1"), ("R_HAA", "L_HAA")]
)
def test_partners_are_found_by_name(names):
    joints = [*names, "waist_roll"]
    assert [partner_of(name, joints) for name in joints] == [names[1], names[0], "waist_roll"]


def test_bitenos_networks_have_the_papers_sizes_and_its_first_stage_keeps_the_clock_fixed():
    env = WalkEnv(load_recipe("biteno-adaptive", steps=1000), robots=4)
    networks = Learner(env).networks
    sizes = [
        [layer.in_features for layer in net[::2]] + [net[-1].out_features] for net in (networks.actor, networks.gait)
    ]
    assert sizes == [[32, 512, 256, 128, 6], [30, 128, 64, 2]]
    env.reset()
    actions = np.array([[0] * 6 + [4, -4]] * 4, np.float32)
    for env.steps_done, expected in ((0, [3.03, 3.03]), (700, [3.8, 2.6])):
        env.step(actions)
        np.testing.assert_allclose(env.robot_batch.signals.blocks["frequency_rad_s"][0] / math.pi, expected, atol=1e-4)


def normal_and_values(policy, seen):
    values, *means = (network(inputs) for network, inputs in policy.networks.with_inputs(seen))
    return torch.distributions.Normal(torch.cat(means, dim=1), policy.log_std.exp()), values


@pytest.mark.parametrize(
    ("activation", "clip_values", "gait_start"), [("tanh", True, 0.0), ("relu", False, 0.0), ("elu", True, 0.9)]
)
def test_an_update_is_that_of_stable_baselines3_on_torchs_normal_distribution(activation, clip_values, gait_start):
    networks = {"activation": activation, "actor": [16, 8], "critic": [16], "gait": [8], "gait_start": gait_start}
    ppo = {"robots": 4, "rollout": 64, "batch": 16, "epochs": 3, "learning_rate": 0.01, "entropy": 0.02}
    recipe = load_recipe("biteno-adaptive", networks=networks, ppo={**ppo, "clip_values": clip_values})

    def updated(stock):
        learner = Learner(WalkEnv(recipe))
        policy = learner.policy
        policy.weights.data.normal_(0, 0.2)
        before = policy.weights.detach().clone()

        def evaluate_actions(seen, actions):
            normal, values = normal_and_values(policy, seen)
            densities = normal.log_prob(actions[:, : len(policy.log_std)])
            return values, densities.sum(dim=1), normal.entropy().sum(dim=1)

        if stock:
            policy.evaluate_actions = evaluate_actions
            policy.optimizer.zero_grad = policy.weights.grad.zero_
            learner.train = lambda: PPO.train(learner)
        learner.set_logger(Logger(None, []))
        learner.learn(64)
        return policy.weights.detach() - before, learner.logger.name_to_value

    (change, curves), (expected_change, expected_curves) = updated(stock=False), updated(stock=True)
    assert expected_change.abs().max() > 0.05 and 0.1 < expected_curves["train/clip_fraction"] < 0.9
    torch.testing.assert_close(change, expected_change, rtol=0, atol=1e-4)
    for name in ("policy_gradient_loss", "value_loss", "approx_kl", "clip_fraction", "explained_variance", "std"):
        assert curves[f"train/{name}"] == pytest.approx(expected_curves[f"train/{name}"], abs=1e-3)


def test_a_drawn_action_has_the_density_of_torchs_normal_distribution():
    policy = Learner(WalkEnv(load_recipe("biteno-adaptive"), robots=1)).policy
    seen = torch.randn(7, policy.observation_space.shape[0])
    with torch.no_grad():
        drawn, _, density = policy(seen)
        normal, _ = normal_and_values(policy, seen)
        torch.testing.assert_close(density, normal.log_prob(drawn).sum(dim=1), rtol=1e-4, atol=1e-4)
        assert policy.entropy == pytest.approx(normal.entropy()[0].sum().item())


def test_robots_that_share_mujocos_data_move_exactly_as_with_their_own(monkeypatch):
    recipe = load_recipe("khr3hv-no-search", episode={"seconds": 0.4}, randomize={"mass_spread": 0.1})
    results = []
    for fewest in (1, 100):
        monkeypatch.setattr("rtcontrol.sim.world.MIN_SHARING_ROBOTS", fewest)
        env = WalkEnv(recipe, robots=6)
        assert env.robot_batch.world.batch.persistent == (fewest > 6)
        env.reset()
        actions = np.random.default_rng(0).uniform(-1, 1, (30, 6, 10)).astype(np.float32)
        results.append([np.column_stack(env.step(action)[:3]) for action in actions])
    np.testing.assert_array_equal(*results)


def test_every_reward_term_is_documented(request):
    page = (request.config.rootpath / "docs" / "reference" / "recipes.md").read_text()
    assert [name for name in TERMS if f"`{name}`" not in page] == []
