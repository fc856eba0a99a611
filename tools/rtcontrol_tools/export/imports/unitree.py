"""The deploy.yaml of unitree_rl_lab and unitree_rl_mjlab.

The gains are in the order of the motors in Unitree's SDK. Everything else is in the policy's order, in which joint
`k` is motor `joint_ids_map[k]`.
"""

from typing import Any

from rtcontrol.errors import require_distinct
from rtcontrol_tools.export.imports.actions import JointAction, joint_actions
from rtcontrol_tools.export.imports.findings import MISSING, Keys, Lacking
from rtcontrol_tools.export.imports.reader import Reader
from rtcontrol_tools.export.imports.tables import floats, pick
from rtcontrol_tools.export.imports.terms import SOURCES, group, history, scale_and_clip, sine_clock, velocity_range
from rtcontrol_tools.export.imports.tracking import CLIP_TERMS, unitree_clip_keys

# The keys that are accepted at each level of the file. Any other key that is set stops the export. A `_USED` list has
# keys that this reader uses, a `_HARMLESS` list has keys that make no difference on the robot, and `_KNOWN` has both.
FILE_USED = (
    *("joint_ids_map", "step_dt", "stiffness", "damping", "default_joint_pos"),
    *("commands", "actions", "observations"),
)
# Unitree's runtime ignores the joints' names. It reads `joint_ids`, the indexes that those names had in training.
ACTION_KNOWN = ("joint_ids", "scale", "offset", "clip", "joint_names", "actuator_names")
TERM_USED = ("params", "scale", "clip", "history_length", "delay_min_lag", "delay_max_lag")
TERM_HARMLESS = ("delay_hold_prob",)
# The `params` that each observation term accepts. A term that is not listed here accepts only `asset_cfg`.
PARAMETERS = {**dict.fromkeys(("velocity_commands", *CLIP_TERMS), ("command_name",)), "gait_phase": ("period",)}
ASSET_KNOWN = ("name", "preserve_order", "*_names", "*_ids")
SWITCHES = ("scale_first", "use_gym_history")  # Settings that are listed alongside an observation's terms.
NO_NAMES = (
    'The robot: "unitree-g1", "unitree-g1-23", "unitree-go2", "unitree-h1" or "unitree-h1-2". For another robot, '
    "list its joints in the order of the motor numbers in joint_ids_map. In unitree_rl_lab: "
    "print(env.unwrapped.cfg.scene.robot.joint_sdk_names)"
)
STANDSTILL = (
    "What gait_phase reads with no command, which deploy.yaml does not say: { below = 0.1, values = [0, 0] } in "
    'unitree_rl_mjlab, unless its training code lets the clock run on; "none" in unitree_rl_lab.'
)


class Deploy(Reader):
    """Reads everything but the joints' names, which the spec's `motors` or another file must give."""

    # Unitree's runtime advances the clock before the first observation, while training starts it at zero.
    assumed = frozenset({"clock.lead"})

    @staticmethod
    def recognizes(data: dict[Any, Any]) -> bool:
        """Recognize the file by its key `joint_ids_map`."""
        return "joint_ids_map" in data

    def network(self) -> Keys:
        """Return the names of the network's inputs, if there are several observation groups."""
        self.require_known(self.data, "", FILE_USED)
        groups = self._groups()
        return {"network.inputs": list(groups)} if len(groups) > 1 else {}

    def rate_hz(self) -> Keys:
        """Return the rate, 1 / `step_dt`."""
        return {"rate_hz": 1 / float(self.data["step_dt"])}

    def joint_order(self) -> Keys:
        """Return the simulator's order of the joints, if `motors` is known and can name them."""
        return {"joint_order": self._names()} if self.found.get("motors") else {}

    def default(self) -> Keys:
        """Return the default pose, from `default_joint_pos`."""
        return {"default": floats(self.data["default_joint_pos"], self._names())}

    def kp(self) -> Keys:
        """Return the stiffness, from `stiffness`."""
        return self.nonzero_gains("kp", self._gains("stiffness"), self._gains("damping"))

    def kd(self) -> Keys:
        """Return the damping, from `damping`."""
        return self.nonzero_gains("kd", self._gains("stiffness"), self._gains("damping"))

    def actions(self) -> list[JointAction]:
        """Return the joint actions of all action terms, in the file's order."""
        actions = []
        for action_class, term in self.data["actions"].items():
            mode = self.mode_of(action_class)
            self.require_known(term, f"actions.{action_class}", ACTION_KNOWN)
            actions += joint_actions(self._selected(term), mode, term["scale"], term["offset"], term["clip"])
        return actions

    def clip(self) -> Keys:
        """Return the keys of the motion clip, if any observation term reads one."""
        follows_clip = any(name in CLIP_TERMS for entries in self._groups().values() for name in entries)
        return unitree_clip_keys(self.found, self.source.path.parent) if follows_clip else {}

    def observation(self) -> Keys:
        """Return the groups in `observations`, with their terms' scales, clips and history."""
        keys: Keys = {"observation": []}
        groups = self._groups()
        by_frame = any(entries.get("use_gym_history") for entries in [self.data["observations"], *groups.values()])
        for group_name, entries in groups.items():
            path = "observations" if entries is self.data["observations"] else f"observations.{group_name}"
            terms = []
            scale_first = False
            for name, entry in entries.items():
                if name == "scale_first":  # It applies to the terms below its own line.
                    scale_first = entry
                elif name not in SWITCHES:
                    terms.append(self._term(f"{path}.{name}", name, entry, scale_first))
                if name == "gait_phase":
                    keys |= sine_clock(entry["params"]["period"], lead=1)
            keys["observation"].append(group(terms, "frame" if by_frame else "term"))
        if "clock.output" in keys and "observation" not in self.found.values:
            self.found.ask("clock.standstill", STANDSTILL)
        return keys

    def command(self) -> Keys:
        """Return the range of the command `base_velocity`, if the file has one."""
        command = (self.data.get("commands") or {}).get("base_velocity")
        return velocity_range(command["ranges"]) if command else {}

    def _term(self, path: str, name: str, entry: Keys, scale_first: bool) -> Keys:
        params = entry["params"] or {}
        asset = params.get("asset_cfg") or {}
        function = "generated_commands" if name == "velocity_commands" else name
        term = self.term(function, self._selected(asset))
        if function in SOURCES:
            self.require_known(entry, path, [*TERM_USED, *TERM_HARMLESS], "observation")
            self.require_known(params, f"{path}.params", PARAMETERS.get(name, ["asset_cfg"]), "observation")
            self.require_known(asset, f"{path}.params.asset_cfg", ASSET_KNOWN, "observation")
            if asset.get("joint_names") not in (None, ".*", [".*"]) and "joint_ids" not in asset:
                setting = f"{path}.params.asset_cfg.joint_names"
                self.stop_at(setting, asset["joint_names"], "but gives no joint_ids for them.", "observation")
        delay = min(int(entry.get("delay_min_lag") or 0), int(entry.get("delay_max_lag") or 0))
        term |= scale_and_clip(entry["scale"], entry["clip"], scale_first)
        return term | history(entry.get("history_length"), delay)

    def _groups(self) -> dict[str, Keys]:
        """Return the terms of each of the network's inputs. A file for one input lists the terms directly."""
        observations = self.data["observations"]
        entries = {name: entry for name, entry in observations.items() if name not in SWITCHES}
        if any("params" in entry for entry in entries.values()):
            return {"obs": observations}
        return entries

    def _gains(self, key: str) -> dict[str, float]:
        """Return the "stiffness" or the "damping" by joint."""
        motors = self._motor_numbers()
        stiffness_count = len(self.data["stiffness"])
        damping_count = len(self.data["damping"])
        # A gain typed with a decimal comma reads as two values, and would shift the gains of all later motors.
        if stiffness_count != damping_count or stiffness_count <= max(motors):
            raise ValueError(
                f"stiffness has {stiffness_count} values and damping {damping_count}, expected one for each motor"
            )
        return floats([self.data[key][motor] for motor in motors], self._names())

    def _motor_numbers(self) -> list[int]:
        numbers = [int(number) for number in self.data["joint_ids_map"]]
        require_distinct(f"{self.name}, joint_ids_map", map(str, numbers))
        if min(numbers) < 0:
            raise ValueError("joint_ids_map has a number below zero")
        return numbers

    def _names(self) -> list[str]:
        """Return all joints in the policy's order. If their names are unknown, placeholders let a draft show values."""
        numbers = self._motor_numbers()
        if motors := self.found.get("motors"):
            if max(numbers) >= len(motors):
                raise Lacking("motors", f"{len(motors)} names, but {self.name} counts up to motor {max(numbers)}.")
            names = [motors[number] for number in numbers]
            require_distinct("motors", names)
            return names
        placeholders = [f"{MISSING} {number}" for number in numbers]
        order = self.found.get("joint_order")
        drives_all = all(pick(term.get("joint_ids"), placeholders) is None for term in self.data["actions"].values())
        if not order and drives_all:
            order = self.found.given.get("joints")
        if order and len(order) == len(numbers):
            return list(order)
        self.found.missing["motors"] = NO_NAMES
        return placeholders

    def _selected(self, settings: Keys) -> list[str]:
        """Return the joints that the `joint_ids` of an action or an `asset_cfg` selects."""
        names = self._names()
        return pick(settings.get("joint_ids"), names) or names
