"""The metadata that holosoma attaches to an ONNX file. Each value is JSON.

Every file has the joints, their gains and the command's ranges. Recent files also have `experiment_config`, the whole
configuration of the run, which gives the rest.
"""

import json
import math
from functools import cached_property
from typing import Any

from rtcontrol_tools.export.imports.actions import JointAction, joint_actions
from rtcontrol_tools.export.imports.findings import Keys
from rtcontrol_tools.export.imports.reader import Reader
from rtcontrol_tools.export.imports.tables import floats, last_name
from rtcontrol_tools.export.imports.terms import group, history, scale_and_clip, velocity_range
from rtcontrol_tools.export.imports.tracking import clip_file_keys

USED = ("dof_names", "kp", "kd", "command_ranges", "experiment_config")
# These keys make no difference on the robot.
HARMLESS = ("robot_urdf", "robot_urdf_path", "wandb_run_path", "iteration")
# For each of holosoma's observation functions: Isaac Lab's function of the same meaning, and the elements to pick.
# The clock gives the cosines of the left and right phase, then their sines.
FUNCTIONS = {
    "base_lin_vel": ("base_lin_vel", None),
    "base_ang_vel": ("base_ang_vel", None),
    "projected_gravity": ("projected_gravity", None),
    "dof_pos": ("joint_pos_rel", None),
    "dof_vel": ("joint_vel", None),
    "actions": ("last_action", None),
    "command_lin_vel": ("generated_commands", [0, 1]),
    "command_ang_vel": ("generated_commands", [2]),
    "cos_phase": ("gait_phase", [0, 1]),
    "sin_phase": ("gait_phase", [2, 3]),
    **{name: (name, None) for name in ("motion_command", "motion_ref_ori_b", "motion_ref_pos_b")},
}
STOCK_TERMS = ("holosoma.managers.observation.terms.locomotion:", "holosoma.managers.observation.terms.wbt:")
STOCK_ACTION = "holosoma.managers.action.terms.joint_control:JointPositionActionTerm"
CONTROL_KNOWN = (
    *("control_type", "stiffness", "damping", "action_scale", "action_clip_value", "clip_actions", "clip_torques"),
    "action_scales_by_effort_limit_over_p_gain",
)
GAIT_KNOWN = ("gait_period", "stand_phase_value", "gait_period_randomization_width", "randomize_phase")
STANDSTILL_COMMAND = 0.01  # Below this command, holosoma holds both legs at the standing phase.


class Holosoma(Reader):
    """Reads the joints, gains and command range, and everything else if the file has `experiment_config`."""

    @staticmethod
    def recognizes(data: dict[Any, Any]) -> bool:
        """Recognize the metadata by its key `dof_names`."""
        return "dof_names" in data

    @cached_property
    def config(self) -> Keys:
        """The configuration of the run, or an empty table if the file has none."""
        return dict(json.loads(self.data.get("experiment_config", "{}")))

    def network(self) -> Keys:
        """Return the action's bounds if training clipped actions, and record the observation's bound."""
        self.require_known(self.data, "", [*USED, *HARMLESS])
        self.found.training.graph_is_complete = True
        if not self.config:
            return {}
        control = self.config["robot"]["control"]
        self.require_known(control, "robot.control", CONTROL_KNOWN)
        self.found.training.observation_clip = self.config["observation"].get("clip_observations")
        return {"action.clip": control["action_clip_value"]} if control["clip_actions"] else {}

    def rate_hz(self) -> Keys:
        """Return the rate, `fps` / `control_decimation`."""
        if not self.config:
            return {}
        sim = self.config["simulator"]["config"]["sim"]
        return {"rate_hz": sim["fps"] / sim["control_decimation"]}

    def joints(self) -> Keys:
        """Return `dof_names`, since the network drives every joint."""
        return {"joints": self._names()}

    def default(self) -> Keys:
        """Return the default pose, from `default_joint_angles`."""
        if not self.config:
            return {}
        angles = self.config["robot"]["init_state"]["default_joint_angles"]
        return {"default": {joint: float(angles[joint]) for joint in self._names()}}

    def kp(self) -> Keys:
        """Return the stiffness, from `kp`."""
        return {"kp": floats(json.loads(self.data["kp"]), self._names())}

    def kd(self) -> Keys:
        """Return the damping, from `kd`."""
        return {"kd": floats(json.loads(self.data["kd"]), self._names())}

    def actions(self) -> list[JointAction]:
        """Return a position action for each joint. Some runs multiply the scale by effort limit / kp."""
        if not self.config:
            return []
        control = self.config["robot"]["control"]
        terms = self.config["action"]["terms"]
        if [term["func"] for term in terms.values()] != [STOCK_ACTION] or control["control_type"] != "P":
            self.ask_for_action(f"{self.name} has an action other than holosoma's joint positions. Write [action].")
        for name, term in terms.items():
            changes = {key: value for key, value in term.items() if (key, value) != ("scale", 1)}
            self.require_known(changes, f"action.terms.{name}", ["func"])

        joints = self._names()
        scales = floats(control["action_scale"], joints)
        if control.get("action_scales_by_effort_limit_over_p_gain"):
            efforts = floats(self.config["robot"]["dof_effort_limit_list"], joints)
            stiffness = self.kp()["kp"]
            scales = {joint: scales[joint] * efforts[joint] / stiffness[joint] for joint in joints}
        return joint_actions(joints, "position", list(scales.values()), list(self.default()["default"].values()))

    def clip(self) -> Keys:
        """Return the motion clip's file and its anchor body, where they are known."""
        keys = clip_file_keys(self.source.path.parent, self.name)
        command = self.config.get("command", {}).get("setup_terms", {}).get("motion_command") or {}
        if anchors := command.get("params", {}).get("motion_config", {}).get("body_name_ref"):
            keys["clip.anchor"] = anchors[0]
        return keys

    def observation(self) -> Keys:
        """Return the group `actor_obs`, and the clock if a term reads it."""
        if not self.config:
            return {}
        path = "observation.groups.actor_obs"
        settings = self.config["observation"]["groups"]["actor_obs"]
        self.require_known(settings, path, ["terms", "concatenate", "enable_noise", "history_length"], "observation")
        if settings.get("concatenate") is False:
            self.stop_at(f"{path}.concatenate", False, "so the input is not a flat vector.", "observation")
        lags = history(settings.get("history_length"))
        names = sorted(settings["terms"])  # holosoma puts the terms in alphabetical order.
        terms = [self._term(f"{path}.terms.{name}", settings["terms"][name]) | lags for name in names]
        keys = {"observation": [group(terms, "term", fill="zeros")]}
        return keys | self._clock() if any(term["source"] == "clock" for term in terms) else keys

    def command(self) -> Keys:
        """Return the range of the velocity command, from `command_ranges`."""
        ranges = json.loads(self.data.get("command_ranges", "null"))
        return velocity_range(ranges, yaw_key="ang_vel_yaw") if ranges else {}

    def _term(self, path: str, entry: Keys) -> Keys:
        name = last_name(entry["func"])
        if name not in FUNCTIONS or not entry["func"].startswith(STOCK_TERMS):
            return self.term(entry["func"])
        self.require_known(entry, path, ["func", "scale", "clip", "noise"], "observation")
        function, elements = FUNCTIONS[name]
        term = self.term(function, self._names())
        if elements:
            term["pick"] = elements
        return term | scale_and_clip(entry.get("scale"), entry.get("clip"), scale_first=True)

    def _clock(self) -> Keys:
        params = self.config["command"]["setup_terms"]["locomotion_gait"].get("params") or {}
        self.require_known(params, "command.setup_terms.locomotion_gait.params", GAIT_KNOWN, "clock.frequency_hz")
        standing = float(params.get("stand_phase_value", math.pi))
        values = [round(math.cos(standing), 9)] * 2 + [round(math.sin(standing), 9)] * 2
        return {
            "clock.frequency_hz": 1 / float(params.get("gait_period", 1.0)),
            "clock.offsets": [0.0, 0.5],
            "clock.output": "cos_sin",
            "clock.lead": 1,
            "clock.standstill": {"below": STANDSTILL_COMMAND, "values": values},
        }

    def _names(self) -> list[str]:
        return [str(name) for name in json.loads(self.data["dof_names"])]
