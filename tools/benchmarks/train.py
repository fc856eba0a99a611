"""PPO steps a second, learning included: our trainer against a batched environment under stock Stable-Baselines3.

Both sides learn the KHR-3HV paper's task, with its Table 2 or with our default settings, on the same model, physics
step, number of robots and cores. The peer does less than our trainer: it has no attitude filter, no guard, no
sensor delay, and no search for the reference gait's parameters.
"""

import functools
import os
import resource
import time
from typing import Any

import gymnasium
import harness
import numpy as np
from mujoco import MjModel
from mujoco.batch import Batch
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from rtcontrol.robot.file import BUNDLED
from rtcontrol.state import Floats, Ints

TICKS = 4  # Physics steps in one step of the policy.
PERIOD = 50  # Steps of the policy in one cycle of the gait.
EPISODE = 500  # Steps of the policy in one episode.
FRAMES = 5  # Sensor frames in one observation.
ACTION_FILTER = 0.2  # The share of the way that the filtered action moves towards each new action.
ACTION_SCALE_RAD = 0.1496
FALLEN_HEIGHT_M = 0.17
JOINTS = 10
NOISE = np.array([0.0025] * JOINTS + [0.08, 0.08, 0.12] + [0.005] * 3)  # Joints, accelerometer and gyro.
SENSORS = '<sensor><accelerometer site="imu"/><gyro site="imu"/></sensor>'
LONGEST_S = 10.0
RECIPES = {"khr3hv": "khr3hv-table-2", "khr3hv_default": "khr3hv-paper"}


class BatchedWalk(VecEnv):
    """The paper's task on `mujoco.batch` and NumPy, with the reference looked up in a table."""

    def __init__(self, references: Floats, start_qpos: Floats, robots: int, threads: int) -> None:
        xml = (BUNDLED / "khr3hv.xml").read_text().replace("</mujoco>", SENSORS + "</mujoco>")
        self.batch = Batch(MjModel.from_xml_string(xml), robots, threads)
        fields = ("qpos", "qvel", "ctrl", "act", "xmat", "xfrc_applied", "sensordata", "actuator_force")
        self.data = {field: self.batch.bind(field) for field in fields}
        self.references = references
        self.start_qpos = start_qpos
        self.random = np.random.default_rng(0)
        self.steps = np.zeros(robots, int)
        self.filtered = np.zeros((robots, JOINTS))
        self.history = np.zeros((robots, FRAMES, len(NOISE)), np.float32)
        observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (FRAMES * len(NOISE) + 2,), np.float32)
        super().__init__(robots, observation_space, gymnasium.spaces.Box(-1, 1, (JOINTS,), np.float32))

    def reset(self) -> Any:
        self._restart(np.arange(self.num_envs))
        return self._observations()

    def step_async(self, actions: Any) -> None:
        self.filtered += ACTION_FILTER * (actions - self.filtered)
        self.data["ctrl"][:] = self.references[self.steps % PERIOD] + ACTION_SCALE_RAD * self.filtered
        self.data["xfrc_applied"][:, 1, :2] = self.random.uniform(-1, 1, (self.num_envs, 2))

    def step_wait(self) -> Any:
        self.batch.step(None, TICKS)
        self.steps += 1
        self.history[:, 1:] = self.history[:, :-1]
        self.history[:, 0] = self._frames()
        fell = self.data["qpos"][:, 2] < FALLEN_HEIGHT_M
        rewards = self._rewards(fell)
        ended = fell | (self.steps >= EPISODE)
        if ended.any():
            self._restart(np.flatnonzero(ended))
        return self._observations(), rewards, ended, [{} for _ in ended]

    def _restart(self, robots: Ints) -> None:
        self.batch.reset(robots)
        self.data["qpos"][robots] = self.start_qpos
        self.data["ctrl"][robots] = self.start_qpos[7:]
        self.data["act"][robots] = self.start_qpos[7:]
        self.batch.forward(robots)
        self.steps[robots] = 0
        self.filtered[robots] = 0
        self.history[robots] = self._frames()[robots, None]

    def _rewards(self, fell: Any) -> Floats:
        """Return each robot's reward for walking upright and symmetrically at 0.15 m/s, with little torque."""
        rotation = self.data["xmat"][:, 1].reshape(-1, 3, 3)
        q = self.data["qpos"][:, 7:]
        in_world = self.data["qvel"][:, :3]
        in_body = np.einsum("ri,rij->rj", in_world, rotation)
        yaw_rate = np.einsum("ri,ri->r", rotation[:, 2], self.data["qvel"][:, 3:6])
        roll = np.arctan2(rotation[:, 2, 1], rotation[:, 2, 2])
        pitch = np.arcsin(rotation[:, 2, 0].clip(-1, 1))
        upright = np.exp(-75 * (roll**2 + pitch**2))
        forward_error = (0.15 - in_world[:, 0]) ** 2 + (0.15 - in_body[:, 0]) ** 2
        sideways_error = in_world[:, 1] ** 2 + in_body[:, 1] ** 2
        tracking = np.exp(-15 * forward_error - 50 * sideways_error - 25 * yaw_rate**2)
        tracking *= (in_body[:, 0] > 0) & (upright > 0.8)
        symmetry = np.exp(-((q[:, 0] - q[:, 5]) ** 2 + (q[:, 4] - q[:, 9]) ** 2) / 0.01)
        effort = abs(self.data["actuator_force"]).sum(axis=1)
        return np.asarray(0.1 * upright + 0.75 * tracking + 0.05 * ~fell + 0.1 * symmetry - 0.01 * effort)

    def _frames(self) -> Floats:
        readings = np.hstack([self.data["qpos"][:, 7:], self.data["sensordata"]])
        return np.asarray(readings + NOISE * self.random.standard_normal(readings.shape))

    def _observations(self) -> Any:
        phase = 2 * np.pi * self.steps[:, None] / PERIOD
        return np.hstack([self.history.reshape(self.num_envs, -1), np.sin(phase), np.cos(phase)], dtype=np.float32)

    # The base class requires the remaining methods. They address individual environments, which a batch does not have.

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [None] * self.num_envs

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        raise NotImplementedError

    def env_method(self, method_name: str, *arguments: Any, indices: Any = None, **options: Any) -> list[Any]:
        raise NotImplementedError

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs

    def close(self) -> None:
        pass


def against_stock(name: str) -> harness.Result:
    """Train both sides in turn with the PPO settings of the recipe `name`, and return their steps per second."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.logger import Logger

    from rtcontrol_tools.train import load_recipe
    from rtcontrol_tools.train.env import WalkEnv
    from rtcontrol_tools.train.learner import Learner
    from rtcontrol_tools.train.networks import ACTIVATIONS

    cores = len(os.sched_getaffinity(0))
    torch.set_num_threads(1)  # With batches this small, one thread is the fastest for both sides.
    recipe: Any = load_recipe(name)
    plain_recipe: Any = load_recipe("khr3hv-no-search")
    robot_batch = WalkEnv(plain_recipe, robots=1).robot_batch
    references = []
    for _ in range(PERIOD):
        robot_batch.controller.observe()
        references.append(robot_batch.signals.joint["reference"][0, :JOINTS].copy())
    ours = Learner(WalkEnv(recipe, threads=cores))
    envs = BatchedWalk(np.array(references), robot_batch.world.built.start_qpos, ours.n_envs, cores)
    settings = {"n_steps": ours.n_steps, "batch_size": recipe.ppo.batch, "n_epochs": recipe.ppo.epochs}
    layers = {"pi": recipe.networks.actor, "vf": recipe.networks.critic}
    settings["policy_kwargs"] = {"net_arch": layers, "activation_fn": ACTIVATIONS[recipe.networks.activation]}
    # The peer gets the two settings that a user would tune: a fused Adam, and no checks in torch's distributions.
    settings["policy_kwargs"]["optimizer_kwargs"] = {"eps": 1e-5, "fused": True}
    torch.distributions.Distribution.set_default_validate_args(False)
    peer = PPO("MlpPolicy", VecNormalize(envs), recipe.ppo.learning_rate, seed=0, device="cpu", **settings)

    def rate(side: PPO) -> tuple[float, float]:
        """Make one update, and return its steps for each second of real time and of CPU time."""
        side.set_logger(Logger(None, []))
        before = side.num_timesteps
        started_s = time.perf_counter()
        started_cpu_s = time.process_time()
        side.learn(side.n_steps * side.n_envs, reset_num_timesteps=False)
        steps = side.num_timesteps - before
        return steps / (time.perf_counter() - started_s), steps / (time.process_time() - started_cpu_s)

    if not harness.BRIEF:
        for side in (ours, peer):
            rate(side)  # The first update builds torch's optimiser, and starts every episode.
    rates = [(rate(ours), rate(peer)) for _ in harness.rounds(LONGEST_S)]
    (ours_hz, ours_cpu_hz), (peer_hz, peer_cpu_hz) = np.median(rates, axis=0)
    memory_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    more = {"cpu_ratio": ours_cpu_hz / peer_cpu_hz, "cores": cores, "peak_mb": memory_mb}
    return {"ours": ours_hz, "peer": peer_hz, "ratio": ours_hz / peer_hz, **more}


if __name__ == "__main__":
    harness.main(__doc__, {case: functools.partial(against_stock, name) for case, name in RECIPES.items()})
