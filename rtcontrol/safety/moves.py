"""The moves between poses and controllers that the state machine asks of the guard, and how long each takes."""

import numpy as np

from rtcontrol.controller import Controller
from rtcontrol.policy.goals import VELOCITY
from rtcontrol.safety.guard import Guard
from rtcontrol.safety.poses import Poses
from rtcontrol.safety.situation import Situation
from rtcontrol.state import Floats

RISE_S = 2.0
RISE_RAD_S = 1.0  # Rising and lowering take longer if a joint's mean speed would otherwise exceed this.
START_S = 0.2  # The blend from the standing pose and gains to the controller's.
SWITCH_S = 0.25  # The shortest blend between two controllers. With 0.5 s, a point-foot biped sometimes falls.
STAND_S = 1.0


def switch_blend_s(old: Controller, new: Controller) -> float:
    """Return the length of the blend from one controller to another. Default poses that are far apart take longer."""
    return max(SWITCH_S, float(abs(new.goals["default"] - old.goals["default"]).max()) / RISE_RAD_S)


class Moves:
    """Each method begins a move for the controller in charge. A move to a fixed pose returns its length in seconds."""

    def __init__(self, situation: Situation, guard: Guard) -> None:
        self._situation = situation
        self._guard = guard
        self._signals = situation.controller.signals
        self._switch_end_ns = 0  # When the blend of the last switch ends.

    def rise(self) -> float:
        """Move slowly to the standing pose."""
        return self._ramp_to(self._poses.stand, RISE_S)

    def hold_measured_pose(self) -> float:
        """Keep the joints where they are, and brake the wheels."""
        wheels = self._poses.goals["mode"] == VELOCITY
        return self._move_to(np.where(wheels, 0, self._signals.joint["position"][0]), RISE_S)

    def stand(self) -> float:
        """Move from the controller's last targets to the standing pose."""
        return self._move_to(self._poses.stand, STAND_S)

    def lower(self) -> float:
        """Move slowly to the rest pose."""
        return self._ramp_to(self._poses.rest, self._situation.robot.lower_s)

    def start_controller(self, blend: bool) -> None:
        """Reset the controller, and pass its targets to the joints: at once, or through a blend."""
        controller = self._situation.controller
        controller.reset()
        blend_s = self._blend_s(START_S) if blend else 0.0
        self._guard.aim(controller.goals, blend_s, controller.contract.action.motor_lag_s)

    def switch_standing(self, old: Controller) -> float:
        """Move from the standing pose of the controller `old` to that of the one in charge."""
        return self._move_to(self._poses.stand, max(STAND_S, self._begin_switch(old)))

    def switch_running(self, old: Controller) -> None:
        """Let the controller in charge take over from the running controller `old`."""
        new = self._situation.controller
        blend_s = self._begin_switch(old)
        if not new.take_over(old):
            self._guard.aim(new.goals, blend_s, new.contract.action.motor_lag_s, moving=True)

    @property
    def _poses(self) -> Poses:
        return self._situation.poses_of(self._situation.controller)

    def _begin_switch(self, old: Controller) -> float:
        blend_s = self._blend_s(switch_blend_s(old, self._situation.controller))
        self._switch_end_ns = self._situation.now_ns + round(blend_s * 1e9)
        return blend_s

    def _blend_s(self, shortest_s: float) -> float:
        """Return the length of a new blend. One that interrupts a switch lasts at least until that switch's end."""
        return max(shortest_s, (self._switch_end_ns - self._situation.now_ns) / 1e9)

    def _ramp_to(self, pose: Floats, shortest_s: float) -> float:
        """Move to a pose in `shortest_s`, or more slowly if it is far away."""
        positioned = self._poses.goals["kp"] > 0
        distance_rad = float(abs(pose - self._signals.joint_command["position"][0])[positioned].max(initial=0))
        return self._move_to(pose, max(shortest_s, distance_rad / RISE_RAD_S))

    def _move_to(self, pose: Floats, seconds: float) -> float:
        self._signals.joint["target"] = pose
        self._guard.aim(self._poses.goals, seconds)
        return seconds
