"""Zips made by the real Stable-Baselines3, against its own deterministic actions."""

import os
import pickle
import zipfile

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO, SAC, TD3
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from rtcontrol_tools import archive


class Box(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (7,))
    action_space = gymnasium.spaces.Box(np.float32([-1, -0.1234567, 0]), np.float32([3, 0.4, 0.5]))


def save(desk, kind=PPO, policy=None, normalize=None, **settings):
    """A model with random weights. Returns its `predict`."""
    env = VecNormalize(DummyVecEnv([Box]), **{"clip_obs": 3.0, **(normalize or {})})
    if env.norm_obs:
        env.obs_rms.update(np.random.default_rng(0).normal(1, np.linspace(0.5, 2, 7), (50, 7)))
    settings |= {} if kind is PPO else {"buffer_size": 1}
    model = kind("MlpPolicy", env, seed=0, policy_kwargs={"net_arch": [16, 8], **(policy or {})}, **settings)
    with torch.no_grad():
        for weight in model.policy.parameters():
            weight += 0.3 * torch.randn_like(weight)
    model.save(desk.folder / "model.zip")
    env.save(desk.folder / "stats.pkl")
    return lambda observations: model.predict(env.normalize_obs(observations), deterministic=True)[0]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (PPO, {}),
        (PPO, {"policy": {"activation_fn": torch.nn.LeakyReLU, "net_arch": {"pi": [8] * 6, "vf": [4]}}}),
        (PPO, {"policy": {"net_arch": []}, "normalize": {"norm_obs": False}}),
        (PPO, {"policy": {"squash_output": True}, "use_sde": True}),
        (SAC, {}),
        (SAC, {"policy": {"clip_mean": 0.7, "activation_fn": torch.nn.SiLU}, "use_sde": True}),
        (SAC, {"use_sde": True, "normalize": {"clip_obs": np.inf, "epsilon": 0.1}}),
        (TD3, {}),
    ],
)
def test_it_matches_predict(desk, observations, kind, settings):
    expected = save(desk, kind, **settings)(observations)
    np.savez(desk.folder / "trace.npz", x=observations, action=expected, joint_target=expected, joint_names=list("abc"))
    check = ("--check", desk.folder / "trace.npz", "--tolerance", 1e-5)
    policy = desk.policy("model.zip", desk.spec('normalizer = "stats.pkl"'), *check)
    found = np.clip(desk.actions(policy, observations), *policy.contract.action.clip or (-9, 9))
    np.testing.assert_allclose(found, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_statistics_in_each_pickle_protocol(desk, protocol):
    save(desk)
    wrapper = pickle.loads((desk.folder / "stats.pkl").read_bytes())
    wrapper.venv = wrapper.class_attributes = wrapper.returns = None
    (desk.folder / "stats.pkl").write_bytes(pickle.dumps(wrapper, protocol))
    statistics = desk.policy("model.zip", desk.spec('normalizer = "stats.pkl"')).contract.statistics
    assert statistics.mean == wrapper.obs_rms.mean.tolist()


class Payload:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


def test_bad_statistics(desk):
    save(desk)
    spec = desk.spec('normalizer = "stats.pkl"')
    path = desk.folder / "stats.pkl"
    assert 'perhaps "stats.pkl"' in desk.refusal("model.zip", desk.spec(""))
    assert "cannot be read" in desk.refusal("model.zip", desk.spec('normalizer = "other.pkl"'))
    whole = path.read_bytes()
    for size in range(0, len(whole), 401):
        path.write_bytes(whole[:size])
        assert "not a VecNormalize file" in desk.refusal("model.zip", spec)

    marker = str(desk.folder / "ran")
    for call, message in ((os.mkdir, (marker,)), "tries to call posix.mkdir"), ((np.savetxt, (marker, [1])), "not a"):
        path.write_bytes(pickle.dumps(Payload(*call)))
        assert message in desk.refusal("model.zip", spec)
        assert not os.path.exists(marker)


def test_bad_zips(desk, monkeypatch):
    save(desk, policy={"activation_fn": lambda: torch.nn.ELU(0.5)})
    assert "network.activation" in desk.refusal("model.zip", desk.spec())
    unread = desk.spec('normalizer = "none"\nactivation = "elu"\noutput_activation = "tanh"')
    assert "`output_activation` would change nothing" in desk.refusal("model.zip", unread)
    with zipfile.ZipFile(desk.folder / "photos.zip", "w") as file:
        file.writestr("cat.jpg", "")
    assert "cat.jpg, but no network" in desk.refusal("photos.zip", desk.spec())

    monkeypatch.setattr(archive, "MAX_BYTES", 1 << 20)
    with zipfile.ZipFile(desk.folder / "model.zip", "a", zipfile.ZIP_DEFLATED) as file:
        file.writestr("zeros", bytes(1 << 20))
    assert "over the limit" in desk.refusal("model.zip", desk.spec())
