"""The controller: a gait, a policy, or both. It turns the estimated state into joint targets, for a batch of robots."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from rtcontrol.errors import InputError
from rtcontrol.gaits.base import BlendingGait, Gait
from rtcontrol.plugins import load_plugin
from rtcontrol.policy.act import Actor
from rtcontrol.policy.clip_player import ClipPlayer
from rtcontrol.policy.command_range import takes_command
from rtcontrol.policy.contract import Contract
from rtcontrol.policy.easing import Easing
from rtcontrol.policy.file import Policy
from rtcontrol.policy.goals import joint_goals, ticks_per_step
from rtcontrol.policy.network import Network
from rtcontrol.policy.observe import Observer
from rtcontrol.policy.steer import PolicyClock, Steering
from rtcontrol.policy.tuning import Tuning
from rtcontrol.robot.schema import FEET_TO_STAND, Robot
from rtcontrol.signals import ControllerSignals, Signals
from rtcontrol.state import Mask

# A command begins with three velocities: forward, left and turning. Each controller defines any further values itself.
VELOCITY_VALUES = 3


class Choice(NamedTuple):
    """A controller that a run has loaded, before it is built."""

    name: str
    contract: Contract
    policy: Policy | None = None

    @property
    def fingerprint(self) -> str:
        """A hash of the policy file, or of the gait. A clip uses this hash to name the controller that follows it."""
        content = self.policy.content if self.policy else msgspec.json.encode(self.contract.gait)
        return hashlib.sha256(content).hexdigest()[:16]


class Controller:
    """Reads `signals.joint`, `signals.body` and the operator's command, and writes `signals.joint["target"]`.

    A step has these stages, in order: command, clock, gait, clip, observation, network, action. The loop calls `tick`.
    Training has a network of its own: it calls `observe`, fills `action` from `observation`, and calls `act`.
    """

    def __init__(
        self,
        robot: Robot,
        contract: Contract,
        signals: Signals,
        policy: Policy | None = None,
        index: int = 0,
        name: str = "",
    ) -> None:
        """`policy` supplies the network and the clip. `index` distinguishes the controllers that share `signals`."""
        self.contract = contract
        self.signals = signals
        self.index = index
        self.name = name
        self.choice = Choice(name, contract, policy)
        self.ticks_per_step = ticks_per_step(robot, contract)
        self._ticks_until_step = 0
        self.goals = joint_goals(robot, contract)
        self._untuned_goals = self.goals.copy()
        # Tuning changes the gains of a policy's own joints or, if there is no policy, those of all joints.
        self._tuned_joints = robot.indexes(contract.joints or list(robot.joints), "the policy's joints")
        default_pose = self.goals["default"]
        dt_s = 1 / contract.rate_hz

        signals = ControllerSignals(signals, index)
        signals.joint["reference"] = default_pose
        self.steering = Steering(contract, signals)
        self.asked = self.steering.asked
        self.observation = signals.add("observation", contract.inputs, np.float32)
        self.action = signals.add("action", len(contract.action_names), np.float32)
        signals.add("last_action", len(contract.action_names))

        # The stages that advance with time, whatever the robot does.
        self._clocked: list[Steering | PolicyClock | Gait | ClipPlayer] = [self.steering]
        self.gait: Gait | None = None
        self._clock = PolicyClock(contract.clock, dt_s, signals) if contract.clock else None
        if self._clock:
            self._clocked.append(self._clock)
        if contract.gait:
            gait_class: type[Gait] = load_plugin("gait", contract.gait.name, "the controller")
            self.gait = gait_class(robot, contract.gait.parameters, dt_s, signals)
            self._clocked.append(self.gait)
        self.player: ClipPlayer | None = None
        if contract.clip:
            self.player = ClipPlayer(robot, contract, policy.clip_table if policy else None, signals)
            self._clocked.append(self.player)
        self.observer = Observer(robot, contract, signals, default_pose, self.player) if contract.observation else None
        self._actor = Actor(robot, contract, signals, default_pose)
        self.act = self._actor.step
        observes_command = any(term.source == "command" for term in contract.terms)
        self.takes_command = observes_command or bool(self.gait and self.gait.takes_command)

        self.network: Network | None = None
        if policy is not None and policy.session is not None:  # A batch takes only the clip from a policy file.
            if signals.robots != 1:
                raise InputError(
                    f"A policy file runs one robot, not {signals.robots}. For a batch, call `observe`, your own "
                    "network, and then `act`."
                )
            self.network = Network(policy.session, contract.state, self.observation, self.action)
        self._observe_stages: list[Callable[[], object]] = [stage.step for stage in self._clocked]
        if self.observer:
            self._observe_stages.append(self.observer.step)
        network_stages = [self.network.step] if self.network else []
        self._stages = (*self._observe_stages, *network_stages, self.act)
        may_ease = self.network and not self.player and (contract.scan or len(robot.feet) >= FEET_TO_STAND)
        self.easing = Easing(signals, self.goals, dt_s) if may_ease else None
        self.reset()

    @property
    def step_is_due(self) -> bool:
        """Whether the next call of `tick` will run a step."""
        return self._ticks_until_step <= 0

    @property
    def steered_values(self) -> list[int]:
        """The indexes of the command's values that can change what this controller does."""
        every_value = range(self.contract.command.width)
        if takes_command(replace(self.contract, gait=None)):
            return list(every_value)
        if self.gait and self.gait.takes_command:
            return [index for index in every_value if index not in getattr(self.gait, "ignored_values", ())]
        return []

    @property
    def can_halt(self) -> bool:
        """Whether the controller can keep the robot on the spot: at zero command, or on one frame of its clip."""
        return self.takes_command or self.player is not None

    @property
    def seconds_to_zero_command(self) -> float:
        """How long the command's rate limit would take to bring the first robot's command to zero."""
        steps = abs(self.steering.command[0]) / self.steering.limits["max_step"]
        return float(steps.max()) / self.contract.rate_hz

    def make_step_due(self) -> None:
        """Make the next call of `tick` run a step."""
        self._ticks_until_step = 0

    def tick(self) -> None:
        """Count one tick of the loop, and run a step if one is due. A step is due every `ticks_per_step` ticks."""
        if self._ticks_until_step <= 0:
            self._ticks_until_step += self.ticks_per_step
            for stage in self._stages:
                stage()
        self._ticks_until_step -= 1

    def skip(self, ticks: int) -> int:
        """Count ticks that the loop has missed. For each whole step among them, advance the clock and the gait.

        A gait that `needs_whole_steps` does not catch up, and just steps at the next tick. Returns how many ticks the
        controller has thereby fallen behind real time.
        """
        self._ticks_until_step -= ticks
        if self._ticks_until_step < 0 and getattr(self.gait, "needs_whole_steps", False):
            lost_ticks = -self._ticks_until_step
            self.make_step_due()
            return lost_ticks
        while self._ticks_until_step <= -self.ticks_per_step:
            self._ticks_until_step += self.ticks_per_step
            for stage in self._clocked:
                stage.step()
        return 0

    def observe(self) -> None:
        """Run the stages before the network, which fill `observation`."""
        for stage in self._observe_stages:
            stage()

    def step(self) -> None:
        """Run every stage once."""
        for stage in self._stages:
            stage()

    def reset(self, which: Mask | None = None) -> None:
        """Forget the history, filters, clocks and recurrent state of all robots, or of those selected by `which`."""
        if which is None:
            which = np.ones(self.signals.robots, bool)
        joint = self.signals.joint
        joint["reference"][which] = self.goals["default"]
        joint["target"][which] = self.goals["default"]
        for stage in self._clocked:
            stage.reset(which)
        if self.observer:
            self.observer.reset(which)
        self._actor.reset(which)
        if self.easing:
            self._stages = tuple(stage for stage in self._stages if stage is not self.easing.step)
        if self.network:
            self.network.reset()
        self.make_step_due()

    def start_easing(self) -> float:
        """Draw the policy into its default pose, from now until the next reset. Returns how many seconds that takes."""
        assert self.easing
        self._stages += (self.easing.step,)
        return self.easing.start()

    def retune(self, tuning: Tuning) -> None:
        """Apply a tuning in place of the last one. The new gains are written to `goals`, for the guard to read."""
        joints = self._tuned_joints
        self.goals["kp"][joints] = self._untuned_goals["kp"][joints] * tuning.stiffness
        self.goals["kd"][joints] = self._untuned_goals["kd"][joints] * tuning.damping
        self._actor.retune(tuning.action_scale, tuning.action_filter)
        if self._clock:
            self._clock.retune(tuning.clock_rate)
        if self.observer:
            self.observer.retune(tuning)

    def take_over(self, other: "Controller") -> bool:
        """Reset this controller so that it replaces the running controller `other`, and keep the velocity command.

        Returns True if the targets stay continuous, as between two gaits of the same kind. No blend is then needed.
        """
        command = self.steering.command
        limits = self.steering.limits
        kept = min(VELOCITY_VALUES, len(limits), len(other.steering.limits))
        velocity = np.clip(command[:, :kept], limits["low"][:kept], limits["high"][:kept])
        self.reset()
        self.signals.blocks["command"][:] = 0
        command[:, :kept] = velocity
        if not (isinstance(self.gait, BlendingGait) and isinstance(other.gait, type(self.gait))):
            return False
        self.gait.continue_from(other.gait)
        return not (self.network or other.network)
