"""Easing a running policy into its default pose.

A quadruped's policy may stand with its feet close together, and stay up only by balancing. If it is switched off
in that stance, the robot topples on the way to any fixed pose. So the policy keeps running, and its targets change:

    d(offset)/dt = GAIN_PER_S * (the default pose - the measured pose), clipped to +-MAX_SPEED_RAD_S
    target = (1 - share) * (the policy's target + offset) + share * the default pose

The offset draws the legs towards the default pose, and the policy steps to keep its balance. The offset's speed is
faded in over ONSET_S. Meanwhile `share` rises evenly to LEAD_SHARE over LEAD_S, and then evenly to 1 over FADE_S.
"""

import numpy as np

from rtcontrol.jit import bind, kernel
from rtcontrol.maths.filters import clip, low_pass
from rtcontrol.policy.goals import POSITION, Goal
from rtcontrol.records import RecordGrid, Records
from rtcontrol.signals import Signals
from rtcontrol.state import Floats, Ints, JointState, Table, Tick

# These values suit Isaac Lab's Go2 policy, which sometimes topples under the fade alone, with no offset.
GAIN_PER_S = 2.0
MAX_SPEED_RAD_S = 0.1  # A faster offset makes the policy stumble, and the base then drops.
ONSET_S = 2.0
LEAD_S = 4.0
LEAD_SHARE = 0.4
FADE_S = 4.0
# A hip that is this far from its default angle has moved its foot about a third of the way to the robot's centre line.
FAR_RAD = 0.15


@kernel
def ease(
    ticks: Records[Tick],
    start_ns: Ints,
    goals: Records[Goal],
    dt_s: float,
    offsets: Floats,
    joints: RecordGrid[JointState],
) -> None:
    """Apply one step of the easing to the first robot's position targets."""
    elapsed_s = (ticks[0].now_ns - start_ns[0]) / 1e9
    onset = min(elapsed_s / ONSET_S, 1.0)
    share = LEAD_SHARE * min(elapsed_s / LEAD_S, 1.0) + (1 - LEAD_SHARE) * clip((elapsed_s - LEAD_S) / FADE_S, 0.0, 1.0)
    for j in range(len(goals)):
        joint = joints[0, j]
        if goals[j].mode == POSITION:
            speed_rad_s = clip(GAIN_PER_S * (goals[j].default - joint.position), -MAX_SPEED_RAD_S, MAX_SPEED_RAD_S)
            offsets[j] += onset * speed_rad_s * dt_s
            joint.target = low_pass(joint.target + offsets[j], goals[j].default, share)


class Easing:
    """`step` is the last stage of a controller's step, from the time that `start` is called."""

    def __init__(self, signals: Signals, goals: Table, dt_s: float) -> None:
        self._ticks = signals.tick
        self._joints = signals.joint[0]
        self._is_positioned = goals["mode"] == POSITION
        self._start_ns = np.zeros(1, int)
        self._offsets_rad = np.zeros(len(goals))
        self.step = bind(ease, signals.tick, self._start_ns, goals, dt_s, self._offsets_rad, signals.joint)

    def stance_is_far(self) -> bool:
        """Return whether any joint is now over FAR_RAD from its default angle, with a gait's motion left out."""
        errors_rad = self._joints["position"] - self._joints["reference"]
        return bool((abs(errors_rad[self._is_positioned]) > FAR_RAD).any())

    def start(self) -> float:
        """Begin at the present tick, and return how many seconds the easing takes."""
        self._start_ns[:] = self._ticks["now_ns"][0]
        self._offsets_rad[:] = 0
        return LEAD_S + FADE_S
