"""The params/agent.yaml of an Isaac Lab run that rl_games trained."""

import math
from typing import Any

from rtcontrol_tools.export.imports.findings import Keys
from rtcontrol_tools.export.imports.reader import Reader

ACTIVATIONS = {"swish": "silu", "none": "identity"}  # rl_games' names, where a spec's differ.
PLAIN_MODELS = ("continuous_a2c_logstd", "continuous_a2c")  # Their deterministic action is the network's output.
PARAMS_KNOWN = ("seed", "env", "algo", "model", "network", "config", "load_checkpoint", "load_path", "torch_threads")
ENV_USED = ("clip_observations", "clip_actions", "obs_groups", "concate_obs_groups")
CONFIG_USED = ("normalize_input", "clip_actions")
# These settings affect only the learning, the logging or the critic.
CONFIG_HARMLESS = (
    *("name", "env_name", "device*", "multi_gpu", "ppo", "mixed_precision", "torch_compile", "num_actors", "player"),
    *("normalize_value", "normalize_advantage", "normalize_rms_advantage", "adv_rms_momentum", "value_bootstrap"),
    *("reward_shaper", "gamma", "tau", "learning_rate", "lr_*", "*_lr", "schedule_*", "kl_threshold", "weight_decay"),
    *("score_to_win", "max_epochs", "max_frames", "max_steps", "save_*", "print_stats", "games_to_track", "*_dir"),
    *("grad_norm", "truncate_grads", "e_clip", "clip_value", "*_coef", "bound_loss_type", "use_smooth_clamp"),
    *("horizon_length", "minibatch_size*", "mini_epochs", "seq_len*", "bptt_length", "zero_rnn_on_done"),
    *("central_value_config", "use_experimental_cv", "freeze_critic", "use_diagnostics", "full_experiment_name"),
    *("log_path", "defer_summaries_sec", "summaries_*", "population_based_training", "epochs_between_resets"),
)
NETWORK_KNOWN = ("name", "separate", "space", "mlp", "rnn", "value_activation")
MLP_KNOWN = ("units", "activation", "d2rl", "initializer", "regularizer")
RNN_KNOWN = ("name", "units", "layers", "layer_norm", "before_mlp", "concat_input", "concat_output")
HEAD_KNOWN = ("mu_activation", "mu_init", "sigma_*", "fixed_sigma")


class RlGames(Reader):
    """Reads rl_games' clipping outside the network, the activations, and whether there is a normaliser."""

    @staticmethod
    def recognizes(data: dict[Any, Any]) -> bool:
        """Recognize the file by its key `params.algo`."""
        params = data.get("params")
        return isinstance(params, dict) and "algo" in params

    def network(self) -> Keys:
        """Return the action's bounds and the normaliser and, for bare weights, the activations."""
        params = self.data["params"]
        env = params.get("env") or {}
        config = params.get("config") or {}
        self.require_known(self.data, "", ["params", "pbt"])
        self.require_known(params, "params", PARAMS_KNOWN)
        self.require_known(env, "params.env", ENV_USED)
        self.require_known(config, "params.config", [*CONFIG_USED, *CONFIG_HARMLESS])
        if params["algo"]["name"] != "a2c_continuous":
            self.stop_at("params.algo.name", params["algo"]["name"], "but export knows only a2c_continuous.")
        model = (params.get("model") or {}).get("name", PLAIN_MODELS[0])
        if model not in PLAIN_MODELS:
            self.stop_at("params.model.name", model, "and export does not know how that model gets its action.")
        if env.get("concate_obs_groups") is False:
            self.stop_at("params.env.concate_obs_groups", False, "so the input is not a flat vector.", "observation")

        training = self.found.training
        training.groups = (env.get("obs_groups") or {}).get("obs") or []
        if not self.found.is_dismissed("params.env.clip_observations"):
            training.observation_clip = _finite(env.get("clip_observations"))
        keys = self._action_clip(_finite(env.get("clip_actions")), config.get("clip_actions", True))
        keys["network.normalizer"] = "inside" if config.get("normalize_input") else "none"
        if not self.is_graph:  # A graph has its layers inside it, whatever these settings say.
            keys |= self._layers(params["network"])
        return keys

    def _action_clip(self, limit: float | None, rescales: bool) -> Keys:
        """Return the keys that bound the action. `limit` is the bound of the action space in Isaac Lab's wrapper.

        By default rl_games clips the network's output to [-1, 1] and rescales the result to the action space:
        action = limit * clip(output, -1, 1). With `config.clip_actions` off, only the wrapper clips, at `limit`.
        """
        keys: Keys = {} if limit is None else {"action.clip": limit}
        if not rescales:
            keys["network.action_range"] = "none"
        elif limit is not None and self.is_graph:
            self.found.training.output_gain = limit
        elif limit is not None:
            keys["network.action_range"] = [-limit, limit]
        elif self.is_graph:  # For a checkpoint, `sources.rl_games` asks the user for the range instead.
            advice = (
                f"rl_games clips the output to [-1, 1] and stretches it over the action space, but {self.name} "
                "has no env.clip_actions. Give 1 here, and multiply action.scale by the space's bound."
            )
            self.found.ask("action.clip", advice)
        return keys

    def _layers(self, network: Keys) -> Keys:
        """Return what is needed to rebuild the network from a checkpoint's bare weights."""
        path = "params.network"
        mlp = network["mlp"]
        head = network["space"]["continuous"]
        rnn = network.get("rnn") or {}
        self.require_known(network, path, NETWORK_KNOWN)
        self.require_known(mlp, f"{path}.mlp", MLP_KNOWN)
        self.require_known(rnn, f"{path}.rnn", RNN_KNOWN)
        self.require_known(head, f"{path}.space.continuous", HEAD_KNOWN)
        cannot_rebuild = (
            "which export cannot rebuild from the weights. Export the network to ONNX where it was trained."
        )
        if network.get("name", "actor_critic") != "actor_critic":
            self.stop_at(f"{path}.name", network["name"], cannot_rebuild)
        if mlp.get("d2rl"):
            self.stop_at(f"{path}.mlp.d2rl", True, cannot_rebuild)
        for key in ("concat_input", "concat_output"):
            if rnn.get(key):
                self.stop_at(f"{path}.rnn.{key}", True, cannot_rebuild)
        keys: Keys = {
            "network.activation": _activation(mlp["activation"]),
            "network.output_activation": _activation(head.get("mu_activation")),
        }
        if rnn:
            keys["network.rnn_before_mlp"] = bool(rnn.get("before_mlp"))
        return keys


def _activation(name: Any) -> str:
    return ACTIVATIONS.get(str(name).lower(), str(name).lower())


def _finite(limit: Any) -> float | None:
    """Return a clipping limit, or None if the setting is absent or infinite."""
    return None if limit is None or math.isinf(float(limit)) else float(limit)
