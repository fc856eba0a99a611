"""The metadata that mjlab and BeyondMimic attach to an ONNX file: comma-separated lists, with three decimals."""

from itertools import groupby
from typing import Any

from rtcontrol_tools.export.imports.actions import JointAction, joint_actions
from rtcontrol_tools.export.imports.findings import Findings, Keys, Lacking, Unknown
from rtcontrol_tools.export.imports.reader import Reader
from rtcontrol_tools.export.imports.tables import floats
from rtcontrol_tools.export.imports.terms import group, history, scale_and_clip
from rtcontrol_tools.export.imports.tracking import clip_file_keys
from rtcontrol_tools.export.sources import Source

# The metadata holds the labels that mjlab's own tasks give their terms. This maps a label to its function.
FUNCTIONS = {"joint_pos": "joint_pos_rel", "actions": "last_action", "command": "generated_commands"}
USED = (
    *("joint_names", "joint_stiffness", "joint_damping", "default_joint_pos", "action_scale", "command_names"),
    *("observation_names", "observation_terms_scale", "observation_terms_clip", "observation_history_lengths"),
    *("observation_terms_history_length", "observation_terms_flatten_history_dim", "anchor_body_name", "body_names"),
)
HARMLESS = ("run_path", "onnx.*", "pkg.*")  # ONNX tools add the last two kinds of entry.
ASSUMED = ("joints", "mode", "action.base", "action.offset", "action.target_clip", "term.joints", "term.absolute")
ASSUMED_IF_OLD = ("term.scale", "term.clip", "term.history_length", "term.by")
# Descriptions of the settings that the metadata does not record, by their spec key.
NOT_RECORDED = {"action.clip": "an action clip", "armature": "the armature", "command.range": "the command range"}


class Metadata(Reader):
    """Reads the joints, pose, gains, action scale and observation."""

    def __init__(self, name: str, data: Any, found: Findings, source: Source) -> None:
        super().__init__(name, data, found, source)
        self.is_recent = "observation_terms_scale" in data  # Older exporters wrote fewer keys.
        self.assumed = frozenset(ASSUMED if self.is_recent else ASSUMED + ASSUMED_IF_OLD)

    @staticmethod
    def recognizes(data: dict[Any, Any]) -> bool:
        """Recognize the metadata by its key `observation_names`."""
        return "observation_names" in data

    def network(self) -> Keys:
        """Return no keys, but stop the export if the metadata has an unknown entry."""
        self.require_known(self.data, "", [*USED, *HARMLESS])
        self.found.training.graph_is_complete = self.source.kind == "onnx"
        return {}

    def joint_order(self) -> Keys:
        """Return `joint_names`."""
        return {"joint_order": self._list("joint_names")}

    def default(self) -> Keys:
        """Return the default pose, from `default_joint_pos`."""
        return {"default": floats(self._list("default_joint_pos"), self._list("joint_names"))}

    def kp(self) -> Keys:
        """Return the stiffness, from `joint_stiffness`."""
        return self._gains("kp", "joint_stiffness")

    def kd(self) -> Keys:
        """Return the damping, from `joint_damping`."""
        return self._gains("kd", "joint_damping")

    def actions(self) -> list[JointAction]:
        """Return position actions about the default pose, with the scales in `action_scale`."""
        scales = self._list("action_scale")
        joints = self._actuated()
        # The scales cover only the position action. Another file or the spec may say which joints that action drives.
        modes = self.found.values.get("mode", {})
        driven = [joint for joint in self.found.get("joints") or [] if modes.get(joint, "position") == "position"]
        if driven and set(driven) < set(joints) and len(scales) in (1, len(driven)):
            joints = [joint for joint in joints if joint in driven]
        if len(scales) not in (1, len(joints)):
            raise Lacking("action.scale", f"{self.name} has {len(scales)} scales, and does not say of which joints.")
        pose = self.default()["default"]
        offsets = [pose[joint] for joint in joints]
        return joint_actions(joints, "position", scales if len(scales) > 1 else scales[0], offsets)

    def clip(self) -> Keys:
        """Return the motion clip's file and its anchor body, for a tracking policy."""
        if not self._follows_clip():
            return {}
        keys = {"clip.anchor": self.data["anchor_body_name"]} if "anchor_body_name" in self.data else {}
        return keys | clip_file_keys(self.source.path.parent, self.name)

    def observation(self) -> Keys:
        """Return one group with the terms in `observation_names`, and their scales, clips and history."""
        names = self._list("observation_names")

        def per_term(key: str) -> list[Any]:
            values = self._list(key) or [None] * len(names)
            if len(values) != len(names):
                raise ValueError(f"{key} has {len(values)} values for {len(names)} terms")
            return values

        scales = per_term("observation_terms_scale")
        clips = per_term("observation_terms_clip")
        lengths = per_term("observation_terms_history_length" if self.is_recent else "observation_history_lengths")
        flattened = per_term("observation_terms_flatten_history_dim")
        functions = FUNCTIONS | {"command": "motion_command"} if self._follows_clip() else FUNCTIONS
        terms = []
        unflattened = []
        for k, name in enumerate(names):
            term = self.term(functions.get(name, name), self._list("joint_names"))
            term |= scale_and_clip(scales[k] and scales[k].split(";"), clips[k] and clips[k].split(";"))
            terms.append(term | history(lengths[k]))
            unflattened.append("lags" in terms[-1] and flattened[k] in ("0", "0.000", "False"))
        if any(unflattened) and not all(unflattened):
            self.stop_at("observation_terms_flatten_history_dim", flattened, "which differs by term.", "observation")
        if not self.is_recent and not self.found.get("observation"):
            self.found.note(
                f"{self.name} has no observation scales or clips, so none is applied, as in mjlab's own tasks. "
                "If yours has any, import its env.yaml."
            )
        return {"observation": [group(terms, "frame" if all(unflattened) else "term")]}

    def command(self) -> Keys:
        """Return no keys. If the metadata is the only source, add a note that lists the settings that it omits."""
        absent = [text for key, text in NOT_RECORDED.items() if self.found.get(key) is None]
        if self._follows_clip():
            absent = [text for text in absent if text != NOT_RECORDED["command.range"]]
        if absent and self.found.origin.get("observation") == self.name:
            self.found.note(
                f"{self.name} does not record {', '.join(absent)}, or a term's delay, so the policy has none. "
                "Export from the run's folder to get them, or give those that training had in the spec."
            )
        return {}

    def _follows_clip(self) -> bool:
        return "anchor_body_name" in self.data or "motion" in self._list("command_names")

    def _gains(self, key: str, field: str) -> Keys:
        values = self._list(field)
        if not self.is_recent and len(set(values)) > 1 and not self._gains_are_in_joint_order():
            advice = (
                f"{self.name} has {', '.join(values)}, but older exporters, such as this file's, do not agree on the "
                "order of the joints."
            )
            raise Lacking(key, f"{advice} Give them by name, or import the run's env.yaml.")
        joints = self._actuated()
        stiffness = floats(self._list("joint_stiffness"), joints)
        damping = floats(self._list("joint_damping"), joints)
        gains: dict[str, float | Unknown] = dict(floats(values, joints))
        for joint in joints:
            # mjlab copies two of MuJoCo's actuator parameters, which are gains only for a position actuator. For a
            # plain or DC motor the damping is not positive, and for a velocity actuator it equals the stiffness.
            if damping[joint] <= 0 or damping[joint] == stiffness[joint]:
                gains[joint] = Unknown(
                    f"{self.name} has a stiffness of {stiffness[joint]:g} and a damping of {abs(damping[joint]):g}, "
                    "which are placeholders for another type of actuator. Give the gains that training used."
                )
        return {key: gains}

    def _gains_are_in_joint_order(self) -> bool:
        """Return whether the stiffness values appear to be in joint order, rather than ordered by actuator group.

        In joint order, each left joint has the same value as its right counterpart, and equal values are not all
        adjacent.
        """
        names = self._list("joint_names")
        values = self._list("joint_stiffness")
        if len(values) != len(names):
            return False
        by_name = dict(zip(names, values, strict=True))
        twins = [(name, name.replace("left", "right")) for name in names if "left" in name]
        is_symmetric = len(twins) > 1 and all(by_name[left] == by_name.get(right) for left, right in twins)
        return is_symmetric and len(list(groupby(values))) > len(set(values))

    def _actuated(self) -> list[str]:
        """Return the joints that the gains refer to. `joint_names` also lists joints that have no actuator."""
        names = self._list("joint_names")
        count = len(self._list("joint_stiffness"))
        driven = self.found.get("joints") or []
        if count == len(names):
            return names
        if count != len(driven):
            raise Lacking("joints", f"The {count} of the {len(names)} joints in {self.name} that have actuators.")
        return [name for name in names if name in driven]

    def _list(self, key: str) -> list[Any]:
        return [item.strip() for item in self.data[key].split(",")] if self.data.get(key) else []
