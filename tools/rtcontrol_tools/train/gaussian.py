"""A recipe's networks as a Stable-Baselines3 policy, which draws actions from a Gaussian around the actor's output."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from stable_baselines3.common.policies import BasePolicy
from torch import Tensor, nn

from rtcontrol_tools.train.networks import ActorCritic
from rtcontrol_tools.train.schema import Recipe

LOG_SQRT_2PI = math.log(2 * math.pi) / 2


class WalkPolicy(BasePolicy):
    """The policy that PPO trains: action = mean(observation) + exp(log_std) x standard normal noise.

    Every weight that PPO trains is a view into the one vector `weights`, and its gradient is a view into
    `weights.grad`. So the optimiser and the gradient clipping handle one tensor, and checkpoints store Adam's state for
    that one tensor.
    """

    def __init__(
        self, observations: Any, actions: Any, schedule: Any, recipe: Recipe, device: str, use_sde: bool = False
    ) -> None:
        """Stable-Baselines3 passes the observation and action spaces, the learning rate's schedule and `use_sde`."""
        super().__init__(observations, actions)
        self.networks = ActorCritic(recipe, observations.shape[0]).to(device)
        parts = [self.networks.log_std]
        for network in (self.networks.critic, self.networks.actor, self.networks.gait):
            if network:
                parts += network.parameters()
        self.weights = nn.Parameter(nn.utils.parameters_to_vector(parts).detach())
        nn.utils.vector_to_parameters(self.weights.data, parts)
        self.weights.grad = torch.zeros_like(self.weights)
        gradients = self.weights.grad.split([part.numel() for part in parts])  # type: ignore[no-untyped-call]
        for part, gradient in zip(parts, gradients, strict=True):
            part.grad = gradient.view_as(part)
        self.optimizer = torch.optim.Adam([self.weights], schedule(1.0), eps=1e-5, fused=True)

    def parameters(self, recurse: bool = True) -> Iterator[nn.Parameter]:
        """Yield what PPO trains. The velocity estimator is left out, because it learns by regression."""
        yield self.weights

    @property
    def log_std(self) -> Tensor:
        """The logarithm of the standard deviation of each output that is being trained."""
        return self.networks.log_std[: self.networks.trained_outputs]

    @property
    def entropy(self) -> float:
        """The entropy of the Gaussian from which those outputs are drawn."""
        return self.log_std.sum().item() + len(self.log_std) * (0.5 + LOG_SQRT_2PI)

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Draw actions. Return them with the critic's values and the actions' log probability densities."""
        values, means = self._values_and_means(observations)
        log_std = self.log_std
        noise = torch.randn_like(means)
        untrained_outputs = len(self.networks.log_std) - len(log_std)  # These are zero in the first stage of training.
        actions = nn.functional.pad(means + noise * log_std.exp(), (0, untrained_outputs))
        return actions, values, log_density(noise, log_std)

    def predict_values(self, observations: Tensor) -> Tensor:
        """Return the critic's values, of shape (robots, 1)."""
        return self._values_and_means(observations)[0]

    def _predict(self, observation: Any, deterministic: bool = False) -> Tensor:
        if deterministic:
            return self._values_and_means(observation)[1]
        return self.forward(observation)[0]

    def _values_and_means(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Return the critic's values (robots, 1) and the mean actions (robots, outputs being trained)."""
        values, *means = (network(inputs) for network, inputs in self.networks.with_inputs(observations))
        return values, torch.cat(means, dim=1)


def log_density(noise: Tensor, log_std: Tensor) -> Tensor:
    """Return each row's log probability density under a diagonal Gaussian, where noise = (action - mean) / std."""
    return -0.5 * noise.square().sum(dim=1) - (log_std.sum() + noise.shape[1] * LOG_SQRT_2PI)
