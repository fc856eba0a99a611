"""The params/env.yaml of an Isaac Lab or mjlab run. It names joints by patterns, and does not give their order."""

import re
from functools import cached_property
from typing import Any

from rtcontrol.errors import InputError
from rtcontrol_tools.export.imports import env_actuators
from rtcontrol_tools.export.imports.actions import MODES, JointAction, joint_actions
from rtcontrol_tools.export.imports.env_observation import Observation, is_motion_command, is_velocity_command
from rtcontrol_tools.export.imports.env_scene import Scene
from rtcontrol_tools.export.imports.findings import HELD_POSITION, Keys
from rtcontrol_tools.export.imports.reader import Reader
from rtcontrol_tools.export.imports.tables import last_name, listed, matching
from rtcontrol_tools.export.imports.terms import velocity_range

# mjlab does not save the class of an action, but its tasks name their actions like this.
MJLAB_ACTIONS = {"joint_pos": "JointPositionAction", "joint_vel": "JointVelocityAction"}
RELATIVE = "RelativeJointPositionAction"
ACTION_USED = (
    *("class_type", "asset_name", "entity_name", "transmission_type", "joint_names", "actuator_names"),
    *("preserve_order", "scale", "offset", "clip", "use_default_offset", "use_zero_offset", "chunk_length"),
)
ACTION_HARMLESS = ("debug_vis",)
MEASURED_ONCE = (
    "A relative target is added to the joint's position at each policy step, whereas training read that position at "
    "every physics step."
)


class Env(Reader):
    """Reads the rate, pose, gains, action, observation and command range from the environment's settings."""

    @staticmethod
    def recognizes(data: dict[Any, Any]) -> bool:
        """Recognize the file by its key `decimation`."""
        return "decimation" in data

    @cached_property
    def scene(self) -> Scene:
        """The robot and its joints."""
        return Scene(self)

    def network(self) -> Keys:
        """Return no keys, but stop the export if a curriculum changes an action, an observation or an actuator."""
        # A curriculum of Isaac Lab can rewrite any setting during training, and the file holds only the first value.
        for name, term in self.scene.terms_of("curriculum").items():
            address = str((term.get("params") or {}).get("address"))
            if re.search(r"\b(action|observation|actuator)", address) and "noise" not in address:
                self.stop_at(f"curriculum.{name}.params.address", address, "so training changed that setting later.")
        return {}

    def rate_hz(self) -> Keys:
        """Return the rate of the environment's steps."""
        return {"rate_hz": 1 / self.scene.step_s}

    def motors(self) -> Keys:
        """Return the robot's `joint_sdk_names`, if it has them."""
        names = self.scene.robot.get("joint_sdk_names")
        return {"motors": list(names)} if names else {}

    def default(self) -> Keys:
        """Return the default pose, from the robot's initial `joint_pos`."""
        return {"default": self.scene.initial("joint_pos", self.scene.known_joints())}

    def held_position(self) -> Keys:
        """Return the target that each undriven joint had in training, in radians."""
        if not self.scene.terms_of("actions"):  # Isaac Lab's direct workflow sets its targets in code.
            return super().held_position()
        return {HELD_POSITION: env_actuators.held_positions(self.scene, self.default()["default"])}

    def kp(self) -> Keys:
        """Return the actuators' `stiffness`."""
        return {"kp": env_actuators.gains(self.scene, "stiffness")}

    def kd(self) -> Keys:
        """Return the actuators' `damping`."""
        return {"kd": env_actuators.gains(self.scene, "damping")}

    def armature(self) -> Keys:
        """Return the actuators' armature."""
        return {"armature": env_actuators.armatures(self.scene)}

    def actions(self) -> list[JointAction]:
        """Return the joint actions of all action terms, in the file's order."""
        terms = self.scene.terms_of("actions")
        # Check all terms first. A custom action class raises below, which would hide the later terms' problems.
        for name, term in terms.items():
            if _action_class(name, term) in (*MODES, RELATIVE):
                self._check_action(name, term)
        return [action for name, term in terms.items() for action in self._actions_of(name, term)]

    def clip(self) -> Keys:
        """Return the anchor and, if needed, the clip's file, for a task that has a motion command."""
        command = next(filter(is_motion_command, self.scene.terms_of("commands").values()), None)
        if command is None:
            return {}
        keys = {"clip.anchor": command["anchor_body_name"]}
        file = self.found.given.get("clip.file")
        # The run's ONNX file holds the clip with the names of its bodies, so the NPZ file is only the second choice.
        has_onnx = self.source.kind == "onnx" or any(name.endswith(".onnx") for name in self.found.files)
        if not (file or has_onnx) and (self.source.path.parent / command["motion_file"]).is_file():
            file = keys["clip.file"] = command["motion_file"]
        return keys | {"clip.joints": "joint_order"} if str(file).endswith(".npz") else keys

    def observation(self) -> Keys:
        """Return the actor's observation, and its clock if it has one."""
        return Observation(self.scene).read()

    def command(self) -> Keys:
        """Return the velocity command's range after the curriculum, if there is exactly one such command."""
        commands = {name: term for name, term in self.scene.terms_of("commands").items() if is_velocity_command(term)}
        if len(commands) != 1:
            return {}
        ((name, command),) = commands.items()
        # unitree_rl_lab widens `ranges` during training, up to `limit_ranges`.
        ranges = command.get("limit_ranges") or command["ranges"]
        return velocity_range(ranges | self._curriculum_ranges(name))

    def _curriculum_ranges(self, command_name: str) -> Keys:
        """Return the ranges that mjlab's curriculum had set for the command when this network was saved."""
        training = self.found.training
        steps = (training.iterations or 0) * (training.steps_per_iteration or 0)
        ranges: Keys = {}
        for term in self.scene.terms_of("curriculum").values():
            params = term.get("params") or {}
            stages = params.get("velocity_stages") if params.get("command_name") == command_name else None
            for stage in stages or []:
                if float(stage["step"]) <= steps:
                    ranges |= {axis: bounds for axis, bounds in stage.items() if bounds is not None}
                elif "command.range" not in self.found.given:
                    self.found.note(
                        f"The command range is that of the curriculum in {self.name} after {steps:,} steps, which is "
                        "as far as this network is known to have trained. The spec's `command.range` overrides it."
                    )
        return ranges

    def _check_action(self, name: str, term: Keys) -> None:
        path = f"actions.{name}"
        if term.get("chunk_length", 1) != 1:
            raise InputError(
                f"{self.name}: {name} has a chunk_length of {term['chunk_length']}, but a policy here gives one "
                "target for each step. Train with 1."
            )
        # With chunks of one step, there is nothing to interpolate between.
        unused = ("interpolate",) if "chunk_length" in term else ()
        self.require_known(term, path, [*ACTION_USED, *ACTION_HARMLESS, *unused])
        if term.get("class_type"):
            self.require_stock(f"{path}.class_type", term["class_type"])
        for key in ("asset_name", "entity_name"):
            if term.get(key) not in (None, self.scene.robot_name):
                self.stop_at(f"{path}.{key}", term[key], "which is not the robot.")
        if not env_actuators.acts_on_joints(term):
            self.stop_at(f"{path}.transmission_type", term["transmission_type"], "but a policy here drives joints.")

    def _actions_of(self, name: str, term: Keys) -> list[JointAction]:
        action_class = _action_class(name, term)
        relative = action_class == RELATIVE
        mode = "position" if relative else self.mode_of(action_class)
        if relative and term.get("clip"):
            self.ask_for_action(f"{self.name} clips a relative action. Write that as action.clip.")
        if relative:
            self.found.note(MEASURED_ONCE)

        joints = self._driven_joints(term)
        offset = term.get("offset")
        if term.get("use_default_offset"):
            offset = list(self.scene.initial("joint_pos" if mode == "position" else "joint_vel", joints).values())
        if term.get("use_zero_offset"):
            offset = 0
        return joint_actions(joints, mode, term["scale"], offset, term.get("clip"), relative)

    def _driven_joints(self, term: Keys) -> list[str]:
        if "joint_names" in term:
            return self.scene.select(term)
        # mjlab takes the actuated joints in the model's order, whatever `preserve_order` says.
        patterns = [pattern for _, _, patterns in self.scene.actuators() for pattern in patterns]
        return matching(listed(term["actuator_names"]), matching(patterns, self.scene.order()))


def _action_class(name: str, term: Keys) -> str:
    """Return the name of an action's class, or the action's own name if the class is unknown."""
    if term.get("class_type"):
        return last_name(term["class_type"])
    return MJLAB_ACTIONS.get(name, name) if "use_default_offset" in term else name
