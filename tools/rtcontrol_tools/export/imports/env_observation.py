"""The observation in an env.yaml of Isaac Lab or mjlab."""

import re
from typing import Any

import numpy as np

from rtcontrol.policy.scan_grid import SCAN
from rtcontrol_tools.export.imports.env_scan import SCAN_PARAMETERS, scan_term
from rtcontrol_tools.export.imports.env_scene import Scene
from rtcontrol_tools.export.imports.findings import Keys
from rtcontrol_tools.export.imports.tables import compact, last_name
from rtcontrol_tools.export.imports.terms import SOURCES, group, history, scale_and_clip, sine_clock
from rtcontrol_tools.export.imports.tracking import CLIP_TERMS

GROUP_USED = (
    *("terms", "concatenate_terms", "concatenate_dim", "enable_corruption"),
    *("history_length", "flatten_history_dim", "history_order"),
)
GROUP_HARMLESS = ("nan_policy", "nan_check_per_term")
TERM_USED = (
    *("func", "params", "noise", "clip", "scale", "history_length", "flatten_history_dim"),
    *("delay_min_lag", "delay_max_lag"),
)
# These settings only control how often a random delay is resampled.
TERM_HARMLESS = ("delay_per_env", "delay_per_env_phase", "delay_hold_prob", "delay_update_period")
# The parameters of each function, where they are not just `asset_cfg`. `biased` imitates a real encoder's error.
PARAMETERS = {
    **dict.fromkeys(("generated_commands", *CLIP_TERMS), ("command_name",)),
    "last_action": ("action_name",),
    "joint_pos_rel": ("asset_cfg", "biased"),
    "builtin_sensor": ("sensor_name",),
    SCAN: SCAN_PARAMETERS,
    "gait_phase": ("period",),
    "phase": ("period", "command_name"),
}
# An `asset_cfg` can also select bodies, sites and so on, which none of the known functions reads.
ASSET_KNOWN = ("name", "preserve_order", "*_names", "*_ids")
IMU_KNOWN = ("class_type", "prim_path", "offset", "gravity_bias", "update_period", "history_length", "*vis*")
STANDARD_GRAVITY = 9.81  # In m/s^2: what a real accelerometer reads upwards at rest.
STANDING_CLOCK = (
    "The term `phase` is taken for unitree_rl_mjlab's: a clock that reads 0 while the command is below 0.1."
)


class Observation:
    """Reads the actor's observation groups. A setting that a spec's terms cannot express stops the export."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.reader = scene.reader
        self.found = scene.found
        self.clock: Keys = {}

    def read(self) -> Keys:
        """Return `observation` and the keys of [clock]. Isaac Lab's direct-workflow tasks give no such keys."""
        groups = self.scene.data.get("observations")
        if not groups:
            return {}
        names = self.found.training.groups or [name for name in ("policy", "actor") if groups.get(name)][:1]
        observation = [self._group(f"observations.{name}", groups[name]) for name in names]
        return {"observation": observation, **self.clock} if observation else {}

    def _group(self, path: str, settings: Keys) -> Keys:
        # mjlab keeps a group's terms in a table of their own. Isaac Lab mixes them with the group's settings.
        terms_path = f"{path}.terms" if settings.get("terms") else path
        candidates = settings.get("terms") or settings
        entries = {name: entry for name, entry in candidates.items() if isinstance(entry, dict) and "func" in entry}
        self.reader.require_known(settings, path, [*GROUP_USED, *GROUP_HARMLESS, *entries], "observation")
        if settings.get("history_length") is not None:
            shared = {key: settings.get(key) for key in ("history_length", "flatten_history_dim")}
            entries = {name: entry | shared for name, entry in entries.items()}

        terms = []
        for name, entry in entries.items():
            terms.append(self._term(f"{terms_path}.{name}", name, entry))
            if settings.get("enable_corruption") is not False:
                self._check_noise(f"{terms_path}.{name}.noise", entry.get("noise"))
        return group(terms, self._history_layout(path, settings, list(entries.values())))

    def _history_layout(self, path: str, settings: Keys, entries: list[Keys]) -> str:
        """Return "term" or "frame": how the group lays out its history."""
        if settings.get("concatenate_terms") is False:
            self._stop(f"{path}.concatenate_terms", False, "so the network itself decides the order of the terms.")
        lengths = [int(entry.get("history_length") or 0) for entry in entries]
        unflattened = [
            entry.get("flatten_history_dim") is False and length > 0
            for entry, length in zip(entries, lengths, strict=True)
        ]
        # Unflattened terms have the shape [frames, values]. Joined on the last axis, they give frame after frame.
        last_axes = (None, -1, 1) if any(unflattened) else (None, -1, 0)
        if settings.get("concatenate_dim") not in last_axes:
            self._stop(f"{path}.concatenate_dim", settings["concatenate_dim"], "which is not the terms' last axis.")
        if any(unflattened):
            if all(unflattened) and len(set(lengths)) == 1:
                return "frame"
            self._stop(f"{path}.flatten_history_dim", False, "but the terms' histories differ in shape.")
        order = settings.get("history_order") or "term"
        if order not in ("term", "time"):
            self._stop(f"{path}.history_order", order, "where export knows only term and time.")
        return "frame" if order == "time" and settings.get("history_length") else "term"

    def _term(self, path: str, name: str, entry: Keys) -> Keys:
        params = entry.get("params") or {}
        written = last_name(entry["func"])
        function = self._function(written, params)
        if function not in (*SOURCES, SCAN):
            return self.reader.term(function)

        self.reader.require_known(entry, path, [*TERM_USED, *TERM_HARMLESS], "observation")
        self.reader.require_known(params, f"{path}.params", PARAMETERS.get(written, ["asset_cfg"]), "observation")
        if function == "gait_phase":  # Neither Isaac Lab nor mjlab has this function, so the task defines it.
            self.clock |= sine_clock(params["period"], lead=0)
        elif written not in CLIP_TERMS:  # Clip terms come from BeyondMimic or a fork, and never from Isaac Lab.
            self.reader.require_stock(f"{path}.func", entry["func"], "observation")
        self._check_parameters(f"{path}.params", function if function in CLIP_TERMS else written, params)

        joints = self.scene.select(params.get("asset_cfg") or {}) if function.startswith("joint_") else None
        if function in CLIP_TERMS:
            joints = self.scene.select({})
        term = scan_term(self.scene, path, entry) if function == SCAN else self.reader.term(function, joints)
        if function == "joint_vel_rel" and joints:
            default_speeds = self.scene.initial("joint_vel", joints)
            if any(default_speeds.values()):
                term["offset"] = compact(default_speeds.values())
        term |= scale_and_clip(entry.get("scale"), entry.get("clip"))
        return term | history(entry.get("history_length"), self._delay(name, entry))

    def _function(self, written: str, params: Keys) -> str:
        """Return the name under which `SOURCES` lists a function, if it lists the function at all."""
        if written == "builtin_sensor":
            sensor = str(params["sensor_name"]).rpartition("/")[2]
            return sensor if sensor.startswith("imu_") else f"{written} {sensor}"
        if written == "generated_commands" and is_motion_command(
            self.scene.terms_of("commands").get(params["command_name"])
        ):
            return "motion_command"
        if written == "phase" and {"period", "command_name"} <= set(params):
            self.clock["clock.standstill"] = {"below": 0.1, "values": [0.0, 0.0]}
            self.found.note(STANDING_CLOCK)
            return "gait_phase"
        return written

    def _delay(self, name: str, entry: Keys) -> int:
        """Return the term's lag in policy steps: the delay that training always applied."""
        shortest = int(entry.get("delay_min_lag") or 0)
        longest = int(entry.get("delay_max_lag") or 0)
        if 0 < shortest < longest:
            self.found.note(
                f"Training delayed the term {name} by {shortest} to {longest} steps. It gets a lag of {shortest}, "
                "and the robot's own latency adds to that."
            )
        return min(shortest, longest)

    def _check_parameters(self, path: str, function: str, params: Keys) -> None:
        """Stop the export if the function is set to read anything other than the robot or its velocity command."""
        asset = params.get("asset_cfg") or {}
        self.reader.require_known(asset, f"{path}.asset_cfg", ASSET_KNOWN, "observation")
        if function.startswith("imu_"):
            self._check_imu(function, asset.get("name", "imu"))
        elif asset.get("name") not in (None, self.scene.robot_name):
            self._stop(f"{path}.asset_cfg.name", asset["name"], "which is not the robot.")
        if function == "generated_commands":
            command = self.scene.terms_of("commands").get(params["command_name"])
            if not is_velocity_command(command):
                self._stop(f"{path}.command_name", params["command_name"], "which is not a velocity command.")
        if params.get("action_name") and len(self.scene.terms_of("actions")) > 1:
            self._stop(f"{path}.action_name", params["action_name"], "so the term sees only part of the action.")

    def _check_imu(self, function: str, name: str) -> None:
        """Stop if Isaac Lab's simulated IMU reads differently from a real one that is aligned with the base."""
        path = f"scene.{name}"
        sensor = self.scene.data["scene"].get(name) or {}
        self.reader.require_known(sensor, path, IMU_KNOWN, "observation")
        if re.search("torso|waist", str(sensor.get("prim_path"))):
            reason = "so the IMU may sit beyond a moving joint. Its terms then need that body as their `frame`."
            self._stop(f"{path}.prim_path", sensor["prim_path"], reason)

        # Isaac Lab 3 puts w last, and earlier versions put it first. The robot's starting attitude shows which.
        start = self.scene.robot["init_state"].get("rot") or [1, 0, 0, 0]
        no_rotation = [1, 0, 0, 0] if abs(start[0]) >= abs(start[3]) else [0, 0, 0, 1]
        rotation = (sensor.get("offset") or {}).get("rot")
        if rotation not in (None, no_rotation):
            self._stop(f"{path}.offset.rot", rotation, "so the IMU's axes are not those of the base.")

        bias = sensor.get("gravity_bias")
        if function == "imu_lin_acc" and bias and not np.allclose(bias, [0, 0, STANDARD_GRAVITY], atol=0.02):
            reason = f"but a real accelerometer reads {STANDARD_GRAVITY} m/s^2 upwards at rest."
            self._stop(f"{path}.gravity_bias", bias, reason)
        if float(sensor.get("update_period") or 0) > self.scene.step_s * 1.001:
            self._stop(f"{path}.update_period", sensor["update_period"], "so the policy saw each reading repeated.")

    def _check_noise(self, path: str, noise: Any) -> None:
        """Stop the export if the noise shifts or replaces the value. Noise centred on the true value is accepted."""
        if not isinstance(noise, dict):
            return
        self._check_noise(f"{path}.noise_cfg", noise.get("noise_cfg"))
        if "n_min" in noise:
            low = np.array(noise["n_min"], float)
            high = np.array(noise["n_max"], float)
        elif "mean" in noise or "bias" in noise:
            centre = np.array(noise.get("mean", noise.get("bias")), float)
            spread = np.array(noise.get("std", 0), float)
            low = centre - spread
            high = centre + spread
        else:
            return
        unchanged = {"add": 0.0, "scale": 1.0}.get(noise.get("operation", "add"))
        if unchanged is None or (low > unchanged).any() or (high < unchanged).any():
            shown = {key: value for key, value in noise.items() if key != "func"}
            self._stop(path, shown, "so the policy never saw the true value.")

    def _stop(self, setting: str, value: Any, reason: str) -> None:
        self.reader.stop_at(setting, value, reason, "observation")


def is_motion_command(command: Any) -> bool:
    """Return whether a command term plays a motion clip, as BeyondMimic's does."""
    return isinstance(command, dict) and "motion_file" in command and "anchor_body_name" in command


def is_velocity_command(command: Any) -> bool:
    """Return whether a command term gives the forward, sideways and turning velocity."""
    return isinstance(command, dict) and "lin_vel_x" in (command.get("ranges") or {})
