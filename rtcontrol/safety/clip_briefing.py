"""What the operator is told about each loaded motion clip before arming.

The messages say which joint limits the clip reaches, and how long a halt may have to wait for an exit. An exit is a
frame of the clip at which a walking controller can take over.
"""

from collections.abc import Sequence

import numpy as np

from rtcontrol.controller import Choice
from rtcontrol.policy.clip import JOINT_POSITIONS, Clip, exits_for, longest_wait_s
from rtcontrol.policy.command_range import takes_command
from rtcontrol.robot.schema import Robot
from rtcontrol.state import Floats32

ANGLE_MARGIN_RAD = 0.02  # Retargeted clips often lie on a joint's limit, and rounding may put them just past it.
SATURATED = 0.99  # A simulated torque counts as saturated at this fraction of its limit.
MOVING_START_RAD_S = 3.0  # A clip starts in motion if a joint is faster than this in its first frame.
LISTED_JOINTS = 6  # A message names at most this many.


def briefing(robot: Robot, choices: Sequence[Choice], allowed_wait_s: float) -> tuple[list[str], list[str]]:
    """Return the sentences for the operator about a run's clips, and the objections to arming."""
    notes = []
    objections = []
    walkers: list[Choice | None] = [each for each in choices if takes_command(each.contract) and not each.contract.clip]
    if choices[0].contract.clip or not walkers:
        walkers.append(None)  # None stands for playing a clip with no walking controller to return to.
    for choice in choices:
        clip = choice.contract.clip
        if clip is None or choice.policy is None:
            continue
        rate_hz = choice.contract.rate_hz
        notes += [_describe_wait(choice.name, clip, rate_hz, walker) for walker in walkers]
        if choice.policy.clip_table is not None:
            notes += _describe_motion(robot, choice.name, clip, choice.policy.clip_table, rate_hz)
        notes += _describe_torques(robot, choice.name, clip)
        wait_s = max(longest_wait_s(clip, rate_hz, walker.fingerprint if walker else None) for walker in walkers)
        if wait_s > allowed_wait_s:
            objections.append(
                f"a halt may have to wait {wait_s:.2f} s for the clip {choice.name}, over the {allowed_wait_s:g} s "
                f"that are allowed. To accept that wait, add --allow-wait {np.ceil(wait_s):g}."
            )
    return notes, objections


def _describe_wait(name: str, clip: Clip, rate_hz: float, walker: Choice | None) -> str:
    wait = f"{longest_wait_s(clip, rate_hz, walker.fingerprint if walker else None):.2f} s"
    if walker is None:
        return f"With no walking policy to return to, a halt waits for the end of the clip {name}: up to {wait}."
    exits = exits_for(clip, walker.fingerprint)
    if exits is None:
        return (
            f"The clip {name} has no exits to {walker.name}, so a halt waits for its end: up to {wait}. `rtcontrol "
            "exits` finds the frames at which the clip can be left."
        )
    at_end = "" if clip.frames in exits.frames else " At its end, the clip's own policy keeps the robot up."
    return f"A halt switches from the clip {name} to {walker.name} within {wait}.{at_end}"


def _describe_motion(robot: Robot, name: str, clip: Clip, table: Floats32, rate_hz: float) -> list[str]:
    """Return a warning if the clip exceeds angle limits, if it exceeds speed limits, and if it starts in motion."""
    positions, velocities = np.split(table[:, JOINT_POSITIONS:], 2, axis=1)
    angles = []
    speeds = []
    for column, joint_name in enumerate(clip.joints):
        joint = robot.joints[joint_name]
        low, high = joint.range_rad
        beyond = np.maximum(low - positions[:, column], positions[:, column] - high)
        frame = int(beyond.argmax())
        if beyond[frame] > ANGLE_MARGIN_RAD:
            angles.append(f"{joint_name} by {beyond[frame]:.2f} rad at {frame / rate_hz:.2f} s")
        frame = int(abs(velocities[:, column]).argmax())
        speed = abs(velocities[frame, column])
        if joint.max_speed_rad_s != "none" and speed > joint.max_speed_rad_s:
            speeds.append(f"{joint_name} {speed:.1f} of {joint.max_speed_rad_s:g} rad/s at {frame / rate_hz:.2f} s")
    notes = []
    if angles:
        notes.append(f"The clip {name} passes limits_rad, so the targets will be clamped there: {_listed(angles)}.")
    if speeds:
        notes.append(f"The clip {name} passes max_speed_rad_s, so the targets will be slowed there: {_listed(speeds)}.")
    fastest = int(abs(velocities[0]).argmax())
    if abs(velocities[0, fastest]) > MOVING_START_RAD_S:
        notes.append(
            f"The clip {name} starts in motion, with {clip.joints[fastest]} at {abs(velocities[0, fastest]):.1f} "
            "rad/s, but the robot enters it from rest. Export it with clip.start_s set to a time at which the robot "
            "stands still."
        )
    return notes


def _describe_torques(robot: Robot, name: str, clip: Clip) -> list[str]:
    """Return a sentence that lists the torque limits reached when `rtcontrol exits` simulated the clip."""
    reached = []
    for joint_name, joint in robot.joints.items():
        peak_nm = max((exits.peak_torque_nm.get(joint_name, 0.0) for exits in clip.exits), default=0.0)
        if joint.max_torque_nm != "none" and peak_nm >= SATURATED * joint.max_torque_nm:
            reached.append(f"{joint_name} {peak_nm:.0f} of {joint.max_torque_nm:g} N m")
    return [f"In simulation, the clip {name} reached max_torque_nm: {_listed(reached)}."] if reached else []


def _listed(items: list[str]) -> str:
    more = f"; and {len(items) - LISTED_JOINTS} more" if len(items) > LISTED_JOINTS else ""
    return "; ".join(items[:LISTED_JOINTS]) + more
