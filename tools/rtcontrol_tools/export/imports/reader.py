"""The base class of the importers. Each importer turns one kind of file into keys of a spec.

The rule for all of them: every setting of an observation term, action, actuator or agent is either used, or listed as
making no difference on the robot, or it stops the export. `Reader.require_known` applies that rule to one table.

To read a new kind of file, subclass `Reader` and add the class to `discovery.py`.
"""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NoReturn

from rtcontrol_tools.export.imports.actions import MODES, JointAction, action_keys
from rtcontrol_tools.export.imports.findings import HELD_POSITION, Findings, Keys, Lacking, Unknown
from rtcontrol_tools.export.imports.terms import source_of
from rtcontrol_tools.export.sources import Source

# The packages of Isaac Lab, under its present and former names, and of mjlab.
STOCK_MODULE = re.compile(r"(isaaclab\w*|omni\.isaac\.(lab|orbit)\w*|mjlab)[.:]")


class Reader:
    """One imported file. Each public method returns some keys of a spec, or none if the file does not give them.

    The methods are called in the order of `combine.PARTS`, so `found` holds the results of the earlier ones.
    """

    # The settings that this kind of file does not record, so the reader assumes their values. An assumption is never
    # reported as a conflict with another file. Entries are keys of a spec, or "terms", "term.joints" and the like.
    assumed: frozenset[str] = frozenset()

    def __init__(self, name: str, data: Any, found: Findings, source: Source) -> None:
        """`name` is the file's name for messages, `data` its content, and `source` the network being exported."""
        self.name = name
        self.data = data
        self.found = found
        self.source = source
        self.is_graph = source.is_graph

    @staticmethod
    def recognizes(data: dict[Any, Any]) -> bool:
        """Return whether `data` is the content of this kind of file."""
        return False

    def network(self) -> Keys:
        """Return the keys of [network], and `action.clip`. Settings that belong to no other part are checked here."""
        return {}

    def rate_hz(self) -> Keys:
        """Return `rate_hz`."""
        return {}

    def motors(self) -> Keys:
        """Return `motors`: the joints in the order of the maker's SDK."""
        return {}

    def joint_order(self) -> Keys:
        """Return `joint_order`: all joints in the order of the simulator."""
        return {}

    def joints(self) -> Keys:
        """Return `joints`: the joints that the network drives, in the order of its output."""
        actions = self.actions()
        return {"joints": [action.joint for action in actions]} if actions else {}

    def default(self) -> Keys:
        """Return `default`, in radians, as a table over all joints, including those that no action drives."""
        return {}

    def held_position(self) -> Keys:
        """Return the target, in radians, that each joint had in training if no action drove it.

        Isaac Lab and mjlab leave such a target at zero, but many tasks set it to the default pose. Unless a subclass
        knows which applies, the target is certain only for a joint whose default angle is zero.
        """
        targets: dict[str, float | Unknown] = {}
        for joint, angle in self.default().get("default", {}).items():
            advice = f"{self.name} does not say whether training held it at 0 or at its default of {angle:g}."
            targets[joint] = Unknown(advice) if angle else 0.0
        return {HELD_POSITION: targets} if targets else {}

    def kp(self) -> Keys:
        """Return `kp`, in N m/rad, as a table over all actuated joints. A doubtful gain is an `Unknown`."""
        return {}

    def kd(self) -> Keys:
        """Return `kd`, in N m s/rad, in the same form as `kp`."""
        return {}

    def armature(self) -> Keys:
        """Return `armature`, in kg m^2, as a table by joint."""
        return {}

    def action(self) -> Keys:
        """Return `mode` and the keys of [action]."""
        actions = self.actions()
        if len({action.relative for action in actions if action.mode == "position"}) > 1:
            self.ask_for_action(f"{self.name} mixes relative and absolute targets. Write [action] yourself.")
        return action_keys(actions, self.default().get("default", {})) if actions else {}

    def clip(self) -> Keys:
        """Return the keys of [clip], for a policy that follows a motion clip."""
        return {}

    def observation(self) -> Keys:
        """Return `observation`, and the keys of [clock] if a term reads a clock."""
        return {}

    def command(self) -> Keys:
        """Return `command.range`."""
        return {}

    def actions(self) -> list[JointAction]:
        """Return what each of the network's outputs does. `joints` and `action` are built from this list."""
        return []

    def require_known(self, table: Any, path: str, known: Iterable[str], replaced_by: str | None = None) -> None:
        """Stop the export at each setting of `table` that matches none of the patterns in `known`.

        `known` lists the settings that the reader uses and those that make no difference on the robot. `path` is
        where the table lies in the file. A setting that is null or empty counts as disabled, and is accepted.
        """
        patterns = list(known)
        for key, value in (table or {}).items():
            if value in (None, {}, []) or any(fnmatchcase(str(key), pattern) for pattern in patterns):
                continue
            setting = f"{path}.{key}" if path else str(key)
            self.stop_at(setting, value, "and export does not know what that does.", replaced_by)

    def stop_at(self, setting: str, value: Any, reason: str, replaced_by: str | None = None) -> None:
        """Stop the export at one setting. `reason` completes the sentence "FILE sets this to VALUE, ..."."""
        self.found.stop_at(setting, f"{self.name} sets this to {value!s:.120}, {reason}", replaced_by)

    def require_stock(self, setting: str, path: str, replaced_by: str | None = None) -> None:
        """Stop the export at a function or class that has a familiar name, but comes from the user's own module."""
        if not STOCK_MODULE.match(path):
            self.stop_at(
                setting, path, "which may differ from the training framework's own code of that name.", replaced_by
            )

    def require_source(self, setting: str) -> None:
        """Stop the export if the file's `setting` names another network, unless the user has listed this file."""
        named = self.data.get(setting)
        if named and Path(named).stem != self.source.path.stem and "imports" not in self.found.given:
            self.stop_at(setting, named, f"so it may not describe {self.source.path.name}.")

    def mode_of(self, action_class: str) -> str:
        """Return the joint mode of an action term, given the name of its class."""
        if action_class not in MODES:
            self.ask_for_action(f"{self.name} has an action of its own, {action_class}. Write `joints` and [action].")
        return MODES[action_class]

    def ask_for_action(self, advice: str) -> NoReturn:
        """Require [action] from the spec, unless an earlier and more exact file has described the action."""
        if self.found.origin.get("joints") in (None, self.name):
            self.found.ask("action.scale", advice)
        raise Lacking("action.scale", advice)

    def term(self, function: str, joints: list[str] | None = None) -> Keys:
        """Return the term for an observation function. `joints` are the joints that it reads, if it reads any."""
        term = source_of(function)
        if term["source"].startswith(("joint_", "clip_joint_")) and joints != self.found.values.get("joints"):
            term["joints"] = joints
        return term

    def nonzero_gains(self, key: str, stiffness: dict[str, float], damping: dict[str, float]) -> Keys:
        """Return `kp` or `kd` from a file that shows zeros when the PD law ran outside the physics engine."""
        gains = stiffness if key == "kp" else damping
        if not any(gains.values()):
            advice = f"Every {key} in {self.name} is zero. Give the gains of training's actuator model."
            return {key: dict.fromkeys(gains, Unknown(advice))}
        driven = self.found.get("joints") or []
        table: dict[str, float | Unknown] = {}
        for joint, gain in gains.items():
            if stiffness[joint] or damping[joint]:
                table[joint] = gain
            elif joint in driven:
                table[joint] = Unknown(f"Both gains are zero in {self.name}. Give those of training's actuator model.")
        return {key: table}
