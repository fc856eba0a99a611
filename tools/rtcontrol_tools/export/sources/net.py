"""`Net`, the common form of a network from any source file, and `Options`, a spec's settings for a network."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np
import onnx

from rtcontrol.files import NotNegative, Positive, Section
from rtcontrol.policy.contract import Width
from rtcontrol.policy.values import bounds, numbered
from rtcontrol.state import Floats32

Step = Callable[[Floats32], Floats32]  # From one observation to its action.
Activation = Literal[
    "elu", "relu", "tanh", "selu", "celu", "leaky_relu", "sigmoid", "softplus", "gelu", "silu", "mish", "identity"
]
ACTIVATION_ADVICE = (
    f"The activation that training used, which a checkpoint does not store. One of: {', '.join(get_args(Activation))}."
)


class Normalizer(Section, frozen=True):
    """An input normaliser: clip((input - mean) / (std + epsilon), -clip, clip)."""

    mean: list[float]
    std: list[float]
    epsilon: NotNegative = 0.0
    clip: Positive | None = None

    def __post_init__(self) -> None:
        if len(self.mean) != len(self.std):
            raise ValueError(f"{len(self.mean)} means and {len(self.std)} deviations. Expected one of each per input.")
        fits_float32 = (np.abs([self.mean, self.std]) < 1e30).all()
        if not (fits_float32 and (self.divisor > 0).all()):
            raise ValueError("the statistics are NaN, infinite or have no spread. Use those of an earlier checkpoint.")

    @property
    def divisor(self) -> Floats32:
        """std + epsilon, for each input."""
        return np.array(self.std, np.float32) + np.float32(self.epsilon)


class Options(Section, frozen=True):
    """A spec's [network], or one of its [networks.NAME]. docs/reference/export-spec.md describes each key."""

    file: str | None = None
    normalizer: str | Normalizer | None = None  # "none", "inside", a VecNormalize file, or the numbers.

    # For checkpoints, which hold weights but not how they are used.
    activation: Activation | None = None
    output_activation: Activation | None = None
    distribution: Literal["gaussian", "beta", "none"] | None = None
    action_range: tuple[float | list[float], float | list[float]] | Literal["none"] | None = None
    normalizer_epsilon: NotNegative | None = None  # These two default to the trainer's own values.
    normalizer_clip: Positive | None = None
    rnn_before_mlp: bool | None = None
    layers: str | None = None
    ignore: list[str] = []

    # For TorchScript: the number of inputs, needed only if no weight's shape gives it.
    width: Width | None = None

    # For ONNX files.
    inputs: list[str] | None = None
    output: str | None = None
    state: dict[str, str] | None = None

    def action_bounds(self, outputs: int) -> tuple[list[float], list[float]] | None:
        """Return `action_range` as a lower and an upper bound for each output, or None if there is no range."""
        if not isinstance(self.action_range, tuple):
            return None
        low, high = bounds(self.action_range, numbered("action", outputs), "action_range")
        return low.tolist(), high.tolist()


Kind = Literal["onnx", "torchscript", "checkpoint", "sb3"]
# The options that each kind of source reads, besides `file` and `normalizer`.
READS: dict[Kind, tuple[str, ...]] = {
    "checkpoint": (
        *("activation", "output_activation", "distribution", "action_range"),
        *("normalizer_epsilon", "normalizer_clip", "rnn_before_mlp", "layers", "ignore"),
    ),
    "sb3": ("activation", "ignore"),
    "torchscript": ("width",),
    "onnx": ("inputs", "output", "state"),
}


@dataclass
class Net:
    """One source network in two forms: an ONNX graph to export, and a reference computation to verify that graph."""

    model: onnx.ModelProto
    inputs: list[str]  # The graph's input tensors, in the order in which the observation fills them.
    output: str  # The tensor that holds the action.
    outputs: int  # The number of values in the action.
    state: dict[str, str]  # Maps each recurrent output to the input that receives it at the next step.
    start: Callable[[], Step]  # Returns a function that runs the source from a fresh state, without `model`.
    description: str
    normalizer: Normalizer | None = None  # It is applied to the input of both `model` and `start`'s function.
    shows_no_normalizer: bool = False  # True if the file proves that training used no normaliser.
    action_clip: tuple[list[float], list[float]] | None = None  # The bounds that the trainer puts on actions.
    missing: dict[str, str] = field(default_factory=dict)  # The options that must still be given, with advice.

    @property
    def width(self) -> int:
        """The number of inputs that the network takes from the observation."""
        ports = {port.name: port for port in self.model.graph.input}
        return sum(math.prod(shape_of(ports[name])) for name in self.inputs)


def shape_of(port: onnx.ValueInfoProto) -> list[int]:
    """Return the shape of a graph's input or output. A dimension with no fixed size is the batch, and counts as 1."""
    return [max(size.dim_value, 1) for size in port.type.tensor_type.shape.dim]
