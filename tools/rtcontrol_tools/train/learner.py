"""Stable-Baselines3's PPO, configured from a recipe, with a faster update."""

import math
from typing import Any

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.type_aliases import RolloutBufferSamples
from stable_baselines3.common.utils import explained_variance
from stable_baselines3.common.vec_env import VecNormalize

from rtcontrol.errors import RunError
from rtcontrol_tools.train.env import WalkEnv
from rtcontrol_tools.train.gaussian import WalkPolicy
from rtcontrol_tools.train.gradient import Fit, PpoGradient
from rtcontrol_tools.train.schema import Ppo

MAX_NORMALISED = 10.0  # A normalised observation is clipped to this many standard deviations.
MIN_VARIANCE = 1e-4  # Added to each variance, so that an input which never varied in training is not magnified.
ESTIMATOR_LEARNING_RATE = 1e-3  # For the velocity estimator, at the start of the run.
ESTIMATOR_BATCH = 512  # Samples in each of the velocity estimator's gradient steps.


def learning_rate(settings: Ppo, progress: float) -> float:
    """Return the learning rate at `progress`, which runs from 0 to 1 over the run.

    rate = initial + (final - initial) x min(1, slope x progress)
    """
    final = settings.learning_rate if settings.final_learning_rate is None else settings.final_learning_rate
    return settings.learning_rate + (final - settings.learning_rate) * min(1.0, settings.slope * progress)


def clip_range(settings: Ppo, progress: float) -> float:
    """Return PPO's clip range at `progress`, which runs from 0 to 1 over the run.

    clip = final + (initial - final) x exp(-5 x slope x progress)
    """
    final = settings.final_clip or settings.clip
    return final + (settings.clip - final) * math.exp(-5 * settings.slope * progress)


class _UncopiedRolloutBuffer(RolloutBuffer):
    """A rollout buffer that hands its batches to torch without copying them."""

    def to_torch(self, array: Any, copy: bool = False) -> torch.Tensor:
        """Wrap `array` as a tensor. A batch is selected by an array of indexes, so it is already a copy."""
        return torch.from_numpy(array).to(self.device)


class Learner(PPO):
    """PPO with three additions.

    - Training can have two stages: the actor learns alone at first, and the gait network joins at
      `networks.gait_start`.
    - After each update, the velocity estimator is fitted to the true velocity.
    - Training stops at the first loss or weight that is not finite.
    """

    def __init__(self, task: WalkEnv, device: str = "cpu") -> None:
        recipe = task.recipe
        settings = task.recipe.ppo
        self.task = task
        self.normaliser = VecNormalize(task, clip_obs=MAX_NORMALISED, gamma=recipe.discount, epsilon=MIN_VARIANCE)

        # Stable-Baselines3 passes `remaining`, the share of training that is left, but resets it when a run is resumed.
        # So the schedules of the clip range and the learning rate use `task.progress` instead.
        def clip(remaining: float) -> float:
            return clip_range(settings, task.progress)

        policy: Any = WalkPolicy
        super().__init__(
            policy,
            self.normaliser,
            learning_rate=lambda remaining: learning_rate(settings, task.progress),
            n_steps=settings.rollout // task.num_envs,
            batch_size=settings.batch,
            n_epochs=settings.epochs,
            gamma=recipe.discount,
            gae_lambda=settings.gae_lambda,
            clip_range=clip,
            clip_range_vf=clip if settings.clip_values else None,
            ent_coef=settings.entropy,
            rollout_buffer_class=_UncopiedRolloutBuffer,
            policy_kwargs={"recipe": recipe, "device": device},
            seed=(recipe.seed + task.steps_done) % 2**32,
            device=device,
        )
        self.num_timesteps = task.steps_done
        built: Any = self.policy
        self.networks = built.networks
        self._gradient = PpoGradient(built, self.vf_coef, self.ent_coef)
        self.optimizers = [self.policy.optimizer]
        if self.networks.estimator:
            self.optimizers.append(
                torch.optim.Adam(self.networks.estimator.parameters(), ESTIMATOR_LEARNING_RATE, fused=True)
            )

    def collect_rollouts(self, *arguments: Any, **options: Any) -> bool:
        """Choose which outputs are trained at this stage, and then collect one rollout."""
        contract = self.task.recipe.policy
        second_stage = self.task.progress >= self.task.recipe.networks.gait_start
        self.networks.trained_outputs = len(contract.action_names if second_stage else contract.joints)
        return super().collect_rollouts(*arguments, **options)

    def train(self) -> None:
        """Update the networks from the last rollout. Raise RunError if the result is not finite."""
        loss = self._fit_policy()
        if self.networks.estimator:
            self._fit_estimator()
        if not math.isfinite(loss) or not all(weights.isfinite().all() for weights in self.networks.parameters()):
            raise RunError(
                f"The loss is not finite at step {self.num_timesteps:,}. The last good checkpoint is kept. "
                "Lower the learning rate or the reward's weights, and train in another folder."
            )

    @torch.no_grad()
    def _fit_policy(self) -> float:
        """Update as Stable-Baselines3's `PPO.train` does, with the gradient in closed form. Return the mean loss."""
        policy: Any = self.policy
        self._update_learning_rate(policy.optimizer)
        clip = clip_range(self.task.recipe.ppo, self.task.progress)
        value_clip = clip if self.task.recipe.ppo.clip_values else None
        gradient = policy.weights.grad
        fits = []
        for _ in range(self.n_epochs):
            (shuffled,) = self.rollout_buffer.get()
            for columns in zip(*(column.split(self.batch_size) for column in shuffled), strict=True):  # type: ignore[no-untyped-call]
                fits.append(self._gradient(RolloutBufferSamples(*columns), clip, value_clip))
                gradient *= (self.max_grad_norm / (torch.linalg.vector_norm(gradient) + 1e-6)).clamp(max=1)
                policy.optimizer.step()
        return self._record_update(Fit(*map(torch.cat, zip(*fits, strict=True))), clip)

    def _record_update(self, fit: Fit, clip: float) -> float:
        """Record the curves of an update, under Stable-Baselines3's names. Return the mean loss."""
        policy: Any = self.policy
        buffer = self.rollout_buffer
        ratio_change = fit.log_ratio.expm1()
        policy_loss = -fit.surrogate.mean().item()
        value_loss = fit.value_error.square().mean().item()
        loss: float = policy_loss + self.vf_coef * value_loss - self.ent_coef * policy.entropy
        curves = {
            "loss": loss,
            "policy_gradient_loss": policy_loss,
            "value_loss": value_loss,
            "entropy_loss": -policy.entropy,
            "approx_kl": (ratio_change - fit.log_ratio)[-buffer.values.size :].mean().item(),  # In the last epoch.
            "clip_fraction": (ratio_change.abs() > clip).float().mean().item(),
            "explained_variance": explained_variance(buffer.values.flatten(), buffer.returns.flatten()),
            "std": policy.log_std.exp().mean().item(),
            "clip_range": clip,
        }
        for name, value in curves.items():
            self.logger.record(f"train/{name}", value)
        return loss

    def _fit_estimator(self) -> None:
        """Make one pass over the last rollout, minimising the mean squared error of the estimated velocity."""
        optimizer = self.optimizers[1]
        losses = []
        optimizer.param_groups[0]["lr"] = ESTIMATOR_LEARNING_RATE * max(0.1, 1 - self.task.progress)
        for batch in self.rollout_buffer.get(ESTIMATOR_BATCH):
            estimated = self.networks.velocity(batch.observations)
            loss = (estimated - self.networks.true_velocity(batch.observations)).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        self.logger.record("train/estimator_loss", sum(losses) / len(losses))
