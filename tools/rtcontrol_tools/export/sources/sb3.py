"""Stable-Baselines3 zips. Their `data` entry has each setting as a pickle and as text, and only the text is read."""

import json
import re
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch

from rtcontrol.errors import InputError
from rtcontrol.state import Floats
from rtcontrol_tools.archive import open_zip
from rtcontrol_tools.export.sources.layers import Layers
from rtcontrol_tools.export.sources.net import Activation, Net, Options
from rtcontrol_tools.export.sources.weights import Weights

TRAINING_ONLY = ("log_std", "value_net", "critic", "critic_target", "actor_target", "lstm_critic")
# Our name for each activation, by the lower-case name of its torch class.
ACTIVATIONS: dict[str, Activation] = {name.replace("_", ""): name for name in get_args(Activation)}


def read_sb3(content: bytes, path: Path, options: Options) -> Net:
    """Build the deterministic policy of a PPO, A2C, SAC, TD3 or DDPG model, as its `predict` computes it."""
    with open_zip(content, str(path)) as archive:
        text = archive.read("data")
        weights = Weights(archive.read("policy.pth"), f"{path}, policy.pth")
    try:
        data = json.loads(text)
        settings = dict(data.get("policy_kwargs") or {})
        use_sde = data.get("use_sde")
        low, high = _action_box(data, path)
        clip_mean = float(settings.get("clip_mean", 2.0))
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path}: its `data` is damaged ({error!r}). Save the model again.") from None
    if "FlattenExtractor" not in str(settings.get("features_extractor_class", "FlattenExtractor")):
        raise InputError(f"{path} has a features extractor of its own. Export it to ONNX where it was trained.")

    on_policy = "action_net.weight" in weights
    if on_policy:  # Before version 2, the first layers could be shared with the critic.
        family = "PPO"
        prefixes = ["mlp_extractor.shared_net.", "mlp_extractor.policy_net.", "action_net."]
    else:
        family = "SAC" if weights.under("actor.log_std") else "TD3"
        prefixes = ["actor.latent_pi.", "actor.mu."]
    keys = [key for prefix in prefixes for key in weights.linears(prefix)]
    if not keys:
        raise InputError(f"{path}: no actor among its weights. Expected a model of PPO, A2C, SAC, TD3 or DDPG.")
    activation = options.activation or _saved_activation(settings, on_policy)

    recurrent = weights.first("lstm_actor.")  # sb3-contrib's RecurrentPPO.
    layers = Layers(weights, f"{recurrent}weight_ih_l0" if recurrent else f"{keys[0]}.weight")
    if recurrent:
        layers.recurrent(recurrent)
    layers.mlp(keys, activation or "identity")
    if layers.width != len(low):
        raise InputError(f"{path}: its actor gives {layers.width} values for {len(low)} actions. Save it again.")
    if family == "SAC" and use_sde and clip_mean > 0:
        layers.clip(clip_mean)
    squashed = not on_policy or bool(settings.get("squash_output"))
    if squashed:
        layers.activate("tanh")
        layers.affine(torch.tensor((high - low) / 2).float(), torch.tensor((high + low) / 2).float())
    weights.require_all_used([*TRAINING_ONLY, *options.ignore])

    net = layers.finish(f"Stable-Baselines3 {family}, {activation or 'activation unknown'}")
    net.action_clip = None if squashed else (low.tolist(), high.tolist())
    if activation is None:
        net.missing["activation"] = f"The zip names {settings['activation_fn']!s:.80}, which is not one of torch's own."
    return net


def _saved_activation(settings: dict[str, Any], on_policy: bool) -> Activation | None:
    """Return the activation that `policy_kwargs` names, or the algorithm's default, or None if it is not torch's."""
    if "activation_fn" not in settings:
        return "tanh" if on_policy else "relu"
    class_name = re.search(r"torch\.nn\.modules\.\w+\.(\w+)'>", str(settings["activation_fn"]))
    return ACTIVATIONS.get(class_name[1].lower()) if class_name else None


def _action_box(data: dict[str, Any], path: Path) -> tuple[Floats, Floats]:
    """Return the lower and upper bounds of the action space, which are stored as NumPy prints them."""
    for key in ("observation_space", "action_space"):
        if "Box" not in (kind := data[key][":type:"]):
            raise InputError(f"{path}: its {key} is {kind}. Expected a Box: one flat vector of numbers.")
    low, high = (np.array(re.sub(r"[\[\],]", " ", data["action_space"][key]).split(), float) for key in ("low", "high"))
    return low, high
