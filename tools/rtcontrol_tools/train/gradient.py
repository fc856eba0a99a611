"""The gradient of PPO's loss, in closed form.

For networks of this size, torch's automatic differentiation spends more time on bookkeeping than on arithmetic.
The loss is that of Stable-Baselines3's PPO. With each mean taken over one minibatch,

    loss = -mean(min(A r, A clamp(r, 1 - clip, 1 + clip))) + value_weight mean((V - R)^2) - entropy_weight H

where A is the normalised advantage, r the ratio of an action's density now to its density when it was drawn, V the
critic's value, R the return, and H the entropy of the actions' Gaussian.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from stable_baselines3.common.type_aliases import RolloutBufferSamples
from torch import Tensor, nn

from rtcontrol_tools.train.gaussian import WalkPolicy, log_density

aten = torch.ops.aten


def _tanh_in_place(values: Tensor) -> Tensor:
    """Apply tanh. On a CPU, NumPy's can be ten times as fast as torch's."""
    if not values.is_cpu:
        return values.tanh_()
    array = values.numpy()
    np.tanh(array, out=array)
    return values


# For each activation: the function that applies it in place, and the function from (the gradient by its output, that
# output) to the gradient by its input.
ACTIVATION_STEPS: dict[type, tuple[Any, Any]] = {
    nn.Tanh: (_tanh_in_place, aten.tanh_backward.default),
    nn.ReLU: (torch.relu_, lambda gradient, output: aten.threshold_backward.default(gradient, output, 0)),
    nn.ELU: (nn.functional.elu_, lambda gradient, output: aten.elu_backward.default(gradient, 1, 1, 1, True, output)),
}


class Fit(NamedTuple):
    """How the policy fitted one minibatch, with a value for each sample. The training curves are made from these."""

    surrogate: Tensor  # min(A r, A clamp(r))
    value_error: Tensor  # V - R
    log_ratio: Tensor  # log(r)


class _Perceptron:
    """The forward and the backward pass of one network, which alternates linear layers and one kind of activation."""

    def __init__(self, network: nn.Sequential) -> None:
        layers = list(network)
        self._weights: list[Any] = [layer.weight for layer in layers[::2]]
        self._biases: list[Any] = [layer.bias for layer in layers[::2]]
        self._steps = [ACTIVATION_STEPS[type(layer)] for layer in layers[1::2]]
        self._inputs: list[Tensor] = []  # Each linear layer's input in the last forward pass.

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the network's outputs (samples, outputs)."""
        self._inputs = [inputs]
        for weight, bias, (activate, _) in zip(self._weights, self._biases, self._steps, strict=False):
            self._inputs.append(activate(nn.functional.linear(self._inputs[-1], weight, bias)))
        return nn.functional.linear(self._inputs[-1], self._weights[-1], self._biases[-1])

    def backward(self, gradient: Tensor) -> None:
        """Overwrite each parameter's `grad`, given the loss's gradient by the outputs of the last forward pass."""
        for k in reversed(range(len(self._weights))):
            torch.mm(gradient.T, self._inputs[k], out=self._weights[k].grad)
            torch.sum(gradient, dim=0, out=self._biases[k].grad)
            if k:
                gradient = self._steps[k - 1][1](gradient @ self._weights[k], self._inputs[k])


class PpoGradient:
    """Computes the gradient into `policy.weights.grad`. Call it with torch's own gradients turned off."""

    def __init__(self, policy: WalkPolicy, value_weight: float, entropy_weight: float) -> None:
        self._policy = policy
        self._value_weight = value_weight
        self._entropy_weight = entropy_weight
        networks = policy.networks
        self._passes = {each: _Perceptron(each) for each in (networks.critic, networks.actor, networks.gait) if each}

    def __call__(self, batch: RolloutBufferSamples, clip: float, value_clip: float | None) -> Fit:
        """With `value_clip`, V is kept that close to the value that the critic gave when the sample was drawn."""
        networks = self._policy.networks
        pairs = networks.with_inputs(batch.observations)
        critic, *actors = (self._passes[network] for network, _ in pairs)
        values, *parts = (self._passes[network].forward(inputs) for network, inputs in pairs)
        value_error = self._differentiate_value_loss(critic, values.flatten(), batch, value_clip)

        samples = len(values)
        advantages = batch.advantages
        if samples > 1:
            deviation, mean = torch.std_mean(advantages)
            advantages = (advantages - mean) / (deviation + 1e-8)
        log_std = self._policy.log_std
        std = log_std.exp()
        noise = (batch.actions[:, : len(std)] - torch.cat(parts, dim=1)) / std
        log_ratio = log_density(noise, log_std) - batch.old_log_prob
        ratio = log_ratio.exp()
        unclipped = advantages * ratio
        clipped = advantages * ratio.clamp(1 - clip, 1 + clip)

        # A sample whose clipped term is the smaller one has no gradient. Otherwise d(A r) = A r d(log density), and
        # the log density's derivatives are noise / std by the mean, and noise^2 - 1 by log_std.
        by_density = unclipped * (unclipped <= clipped) / -samples
        by_means = by_density[:, None] * noise / std
        for actor, gradient in zip(actors, by_means.split([part.shape[1] for part in parts], dim=1), strict=True):  # type: ignore[no-untyped-call]
            actor.backward(gradient)
        assert networks.log_std.grad is not None
        networks.log_std.grad[: len(std)] = by_density @ (noise * noise - 1) - self._entropy_weight
        return Fit(torch.minimum(unclipped, clipped), value_error, log_ratio)

    def _differentiate_value_loss(
        self, critic: _Perceptron, values: Tensor, batch: RolloutBufferSamples, value_clip: float | None
    ) -> Tensor:
        """Write the critic's gradient, and return V - R."""
        factor: Tensor | float = 2 * self._value_weight / len(values)
        if value_clip is not None:
            change = values - batch.old_values
            values = batch.old_values + change.clamp(-value_clip, value_clip)
            factor = factor * (change.abs() <= value_clip)
        error = values - batch.returns
        critic.backward((error * factor)[:, None])
        return error
