"""Torch checkpoints. This reads those of rsl_rl 1.x to 6.x, and any state dict that is a chain of linear layers."""

from pathlib import Path
from typing import NamedTuple

import torch

from rtcontrol.errors import InputError, unknown
from rtcontrol.files import convert
from rtcontrol_tools.export.sources.layers import Layers
from rtcontrol_tools.export.sources.net import ACTIVATION_ADVICE, Net, Normalizer, Options
from rtcontrol_tools.export.sources.rl_games import is_rl_games, read_rl_games
from rtcontrol_tools.export.sources.skrl import is_skrl, read_skrl
from rtcontrol_tools.export.sources.weights import Weights


class Layout(NamedTuple):
    """The prefixes under which one generation of rsl_rl keeps the parts of its actor."""

    layers: str
    rnn: str
    normalizer: str


# The entries of a checkpoint that may hold the actor, in order of preference.
ROOTS = ("student_state_dict.", "actor_state_dict.", "model_state_dict.", "state_dict.", "")
LAYOUTS = (
    Layout("student.", "memory_s.rnn.", "student_obs_normalizer."),  # A distilled student, up to 3.x.
    Layout("actor.", "memory_a.rnn.", "actor_obs_normalizer."),  # 1.x to 3.x.
    Layout("mlp.", "rnn.rnn.", "obs_normalizer."),  # From 4.x on.
)
EPSILON = 0.01  # By default, rsl_rl normalises as (input - mean) / (std + EPSILON).
EXPLORATION_NOISE = ("std", "log_std", "distribution.std_param", "distribution.log_std_param")
TRAINING_ONLY = (
    *EXPLORATION_NOISE,
    *("*optimizer*", "*critic*", "teacher*", "memory_c", "memory_t", "privileged_obs_norm*", "rnd_state_dict"),
    *("discriminator*", "return_normalizer*", "log_alpha", "infos", "iter", "count", "_var", "num_batches_tracked"),
)


def read_checkpoint(content: bytes, path: Path, options: Options, outputs: int | None) -> Net:
    """Read a checkpoint of rsl_rl, rl_games or skrl, or a plain state dict. `outputs` is the spec's action count."""
    weights = Weights(content, str(path))
    if options.layers is None and is_rl_games(weights):
        return read_rl_games(weights, options)
    if options.layers is None and is_skrl(weights):
        return read_skrl(weights, options)
    return _read_rsl_rl_or_chain(weights, options, outputs)


def _read_rsl_rl_or_chain(weights: Weights, options: Options, outputs: int | None) -> Net:
    root = weights.first(*ROOTS) or ""
    if options.layers is None:
        layout = next((layout for layout in LAYOUTS if weights.under(root + layout.layers)), None)
        prefix = root + layout.layers if layout else root
    else:
        layout = None
        prefix = _prefix_of_part(weights, root, options.layers)
    keys = weights.linears(prefix)
    if not keys:
        raise InputError(
            f"{weights.where}: a torch file with no linear layers. Expected a checkpoint such as model_1000.pt."
        )
    rnn = weights.first(root + layout.rnn) if layout else None
    is_residual = f"{prefix}input_norm.weight" in weights

    missing = {}
    if options.activation is None and len(keys) > 1 and not is_residual:
        missing["activation"] = ACTIVATION_ADVICE
    layers = Layers(weights, f"{rnn}weight_ih_l0" if rnn else f"{keys[0]}.weight")
    description = ["rsl_rl" if layout else "state dict"]
    if rnn:
        description.append(layers.recurrent(rnn))
    if is_residual:
        layers.residual_mlp(prefix)
        description.append("residual")
    else:
        layers.mlp(keys, options.activation or "identity")
        description.append(options.activation or "activation unknown")
    layers.activate(options.output_activation or "identity")
    has_own_noise = any(root + key in weights for key in EXPLORATION_NOISE)
    if (layout or options.distribution) and not has_own_noise:
        missing |= _add_distribution_mean(layers, root, options, outputs)

    net = layers.finish(", ".join(description))
    net.missing = missing
    if layout and (statistics := weights.first(root + layout.normalizer, "obs_norm_state_dict.")):
        net.normalizer = _normalizer(weights, statistics, options)
    ignored = [*TRAINING_ONLY, *options.ignore]
    if options.layers and options.file:  # An encoder uses only its named layers. The rest belong to other networks.
        ignored += [key for key in weights.under("") if not key.startswith(prefix)]
    weights.require_all_used(ignored)
    return net


def _normalizer(weights: Weights, prefix: str, options: Options) -> Normalizer:
    table = {
        "mean": weights.take(f"{prefix}_mean").flatten().tolist(),
        "std": weights.take(f"{prefix}_std").flatten().tolist(),
        "epsilon": EPSILON if options.normalizer_epsilon is None else options.normalizer_epsilon,
        "clip": options.normalizer_clip,
    }
    return convert(table, Normalizer, f"{weights.where}, {prefix.rstrip('.')}")


def _prefix_of_part(weights: Weights, root: str, name: str) -> str:
    """Return the prefix of the part that the option `layers` names."""
    if prefix := weights.first(f"{root}{name}.", f"{name}."):
        return prefix
    parts = dict.fromkeys(key.removeprefix(root).rpartition(".")[0] for key in weights.linears(""))
    raise unknown(f"{weights.where}, layers", "part", name, filter(None, parts))


def _add_distribution_mean(layers: Layers, root: str, options: Options, outputs: int | None) -> dict[str, str]:
    """Add the step from a distribution's parameters to its mean. Return the options that must still be given.

    If a checkpoint has no weights for exploration noise, its last layer may give two parameters for each action.
    """
    weights = layers.weights
    if f"{root}distribution.range_scale" in weights:  # A squashed Gaussian.
        layers.first_half()
        layers.activate("tanh")
        layers.affine(weights.take(f"{root}distribution.range_scale"), weights.take(f"{root}distribution.range_offset"))
    elif options.distribution == "gaussian":
        layers.first_half()
    elif options.distribution == "beta":
        layers.beta_mean()
        action_range = options.action_bounds(layers.width)
        if action_range is None:
            return {"action_range": "[low, high] of the Beta distribution, which the checkpoint does not hold."}
        low, high = (torch.tensor(bound).float() for bound in action_range)
        layers.affine(high - low, low)
    elif options.distribution is None and layers.width != outputs and layers.width % 2 == 0:
        return {
            "distribution": (
                f'The last layer gives {layers.width} values: "gaussian" for means and deviations, "beta" for a Beta '
                'distribution, or "none" if they are the actions. The weights do not show which it is.'
            )
        }
    return {}
