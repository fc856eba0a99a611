"""Finding a standing pose that a robot stays up in, and a rest pose that it can be lowered to.

Inverse kinematics proposes candidates, and only a simulated trial accepts one.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec.structs import replace

from rtcontrol.robot.feet import find_base
from rtcontrol.robot.schema import FEET_TO_STAND, Robot
from rtcontrol.sim.model import free_joint
from rtcontrol.state import Floats
from rtcontrol_tools.bringup import trials
from rtcontrol_tools.bringup.stance import LIMIT_MARGIN_RAD, Stance

# The lengths below are shares of the leg's length.
STANDING_DEPTHS = (0.65, 0.8, 0.5)  # From the hips down to the feet, in the order that they are tried.
BIPED_STANDING_DEPTH = 0.95  # Unlike the others, this is a share of the hip-to-foot height in the model's own pose.
SPRAWL = 0.6  # For legs that stick out sideways: the share of their reach that is left when they stand.
LEAST_CLEARANCE = 0.05  # A robot whose belly or knees are lower than this is lying, not standing.
FOLD_STEP = 0.03  # How far the feet rise in each step of folding the legs.
MAX_SLIP = 0.05  # Folding ends when the joints' limits keep a foot this far from its target.
REST_SHIFTS = (0.0, 0.06, -0.06)  # How far the feet move forward on the way down.
REST_SPREADS = (0.0, 0.15, 0.25, 0.35)  # How far the feet move outward on the way down.
LOWERING_M_S = 0.22  # `lower_s` is chosen so that the trunk comes down no faster than about this.
DECIMALS = 3
MUST_BE_SUPPORTED = "It must be supported before its motors go limp, and parking waits for you to confirm that it is."
POSE_WAS_FOUND = "The model's own pose does not suit standing, so stand_rad is a pose that was found in simulation."
BENT_KNEES = "The model's legs are straight, so stand_rad bends the knees. Check that they bend the way that yours do."


def with_measured_poses(robot: Robot, model: Any) -> tuple[Robot, list[str]]:
    """Return the robot with `stands`, `stand_rad`, `rest_rad` and `lower_s` from simulated trials, and notes."""
    base = find_base(model, robot.joints)
    if model.body_jntnum[base] == 0:
        return replace(robot, stands=True), []
    if free_joint(model, base) is None or not robot.feet:
        return robot, [f"Standing was not tried, as that needs feet and a free base. {MUST_BE_SUPPORTED}"]
    robot, notes = _with_standing_pose(robot, model)
    if not robot.stands:
        return robot, [
            *notes,
            "In simulation this robot does not stay up on a fixed pose, so stands = false: it halts by balancing under "
            f"its policy. {MUST_BE_SUPPORTED}",
        ]
    stance = Stance(robot, model)
    names = list(robot.joints)
    if any(robot.joints[names[index]].limits_rad == "none" for index in itertools.chain(*stance.legs)):
        return robot, [
            *notes,
            f"The legs lack angle limits, so the search for a rest pose was skipped. {MUST_BE_SUPPORTED}",
        ]
    found = _find_rest_pose(robot, stance)
    if found is None:
        return robot, [
            *notes,
            f"No rest pose was found in which this robot stays still once it is limp. {MUST_BE_SUPPORTED}",
        ]
    rest, lower_s = found
    joints = {}
    for (name, joint), angle in zip(robot.joints.items(), rest.tolist(), strict=True):
        joints[name] = (
            joint if joint.drive == "passive" or joint.limits_rad == "none" else replace(joint, rest_rad=angle)
        )
    return replace(robot, joints=joints, lower_s=lower_s), notes


def _with_standing_pose(robot: Robot, model: Any) -> tuple[Robot, list[str]]:
    """Keep the model's own pose if it is fit for standing. Otherwise search for one."""
    stance = Stance(robot, model)
    on_limits = _joints_on_limits(robot, stance)
    is_lying = stance.ground_clearance_m(stance.pose) < LEAST_CLEARANCE * stance.length_m
    has_keyframe = model.nkey > 0
    is_usable = not is_lying and (has_keyframe or not on_limits)
    # Most URDFs are drawn with straight legs. Those stand well, but are a poor pose to learn walking from.
    is_straight = not has_keyframe and stance.has_straight_knees(stance.pose)
    stands_as_drawn = is_usable and trials.stays_up(robot)
    if stands_as_drawn and not is_straight:
        return replace(robot, stands=True), []
    # Keep a biped's keyframe, because policies are trained around it.
    if is_usable and has_keyframe and len(robot.feet) < FEET_TO_STAND:
        return replace(robot, stands=False), []
    found_note = BENT_KNEES if is_straight else POSE_WAS_FOUND
    candidates = [
        trials.with_standing_pose(robot, pose.round(DECIMALS))
        for pose in _standing_candidates(stance)
        if stance.ground_clearance_m(pose) >= LEAST_CLEARANCE * stance.length_m
    ]
    for candidate in candidates:
        if trials.stays_up(candidate):
            return replace(candidate, stands=True), [found_note]
    if stands_as_drawn:
        return replace(robot, stands=True), ["stand_rad has straight knees. Bend them before you train a policy."]
    if is_straight and candidates:
        return replace(candidates[0], stands=False), [BENT_KNEES]
    if on_limits:
        return replace(robot, stands=False), [f"stand_rad is on a limit at {', '.join(on_limits)}. Set it by hand."]
    return replace(robot, stands=False), []


def _joints_on_limits(robot: Robot, stance: Stance) -> list[str]:
    """Return the leg joints whose standing angle is at one of their limits."""
    in_legs = set(itertools.chain(*stance.legs))
    return [
        name
        for index, (name, joint) in enumerate(robot.joints.items())
        if index in in_legs and min(abs(joint.stand_rad - end) for end in joint.range_rad) < LIMIT_MARGIN_RAD / 2
    ]


def _standing_candidates(stance: Stance) -> Iterator[Floats]:
    """Yield poses with level feet whose middle is under the centre of mass, the most usual first."""
    start = stance.with_bent_knees(stance.pose)
    feet_m = stance.feet_m(stance.pose)
    hips_m = stance.hips_m
    hip_height_m = hips_m[:, 2].mean()
    under_hips_m = np.column_stack([hips_m[:, 0], feet_m[:, 1]])
    drawn_in_m = hips_m[:, :2] + SPRAWL * (feet_m - hips_m)[:, :2]
    is_sprawled = np.abs(feet_m - hips_m)[:, 1].mean() > stance.length_m / 2
    if len(feet_m) < FEET_TO_STAND:
        layouts = [(feet_m[:, :2], BIPED_STANDING_DEPTH * (hip_height_m - feet_m[:, 2].mean()))]
    else:
        footprints_m = [drawn_in_m, feet_m[:, :2]] if is_sprawled else [under_hips_m, drawn_in_m]
        layouts = list(itertools.product(footprints_m, [depth * stance.length_m for depth in STANDING_DEPTHS]))
    for footprint_m, depth_m in layouts:
        targets_m = np.column_stack([footprint_m, np.full(len(feet_m), hip_height_m - depth_m)])
        pose = start
        for _ in range(3):  # Moving the legs moves the centre of mass, so this takes a few rounds.
            targets_m[:, :2] += stance.centre_of_mass_m(pose)[:2] - targets_m[:, :2].mean(axis=0)
            pose = stance.solve(pose, targets_m)
        yield pose


def _find_rest_pose(robot: Robot, stance: Stance) -> tuple[Floats, float] | None:
    """Return the first rest pose that lands gently despite errors of mass, gain and joint zero, and its `lower_s`."""
    distinct = dict.fromkeys(tuple(pose.round(DECIMALS)) for pose in _rest_candidates(stance))
    if not distinct:
        return None
    candidates = np.array(list(distinct))
    outcomes = trials.landings(robot, candidates, with_errors=False)
    for pose, outcome in zip(candidates, outcomes, strict=True):
        lower_s = float(max(robot.lower_s, math.ceil(robot.lower_s * outcome.lowering_m_s / LOWERING_M_S)))
        if outcome.is_gentle and trials.worst_landing(replace(robot, lower_s=lower_s), pose).is_gentle:
            return pose, lower_s
    return None


def _rest_candidates(stance: Stance) -> Iterator[Floats]:
    """Fold the legs in several ways, beginning with the feet left where they stand.

    For each way, yield the pose at which the belly or a knee first touches the ground, and then the lowest pose.
    """
    standing_m = stance.feet_m(stance.pose)
    is_biped = len(standing_m) < FEET_TO_STAND
    depth_m = float((stance.hips_m - standing_m)[:, 2].mean())
    outward = np.sign(standing_m[:, 1] - standing_m[:, 1].mean())
    balance_m = stance.centre_of_mass_m(stance.pose)[0] - standing_m[:, 0].mean()
    steps = max(1, int(depth_m / (FOLD_STEP * stance.length_m)))
    for spread, shift in [(0.0, 0.0)] if is_biped else itertools.product(REST_SPREADS, REST_SHIFTS):
        pose = stance.with_bent_knees(stance.pose)
        lowest = None
        has_touched = False
        for share in np.linspace(0, 1, steps + 1)[1:]:
            targets_m = standing_m + share * np.array([shift * stance.length_m, 0, depth_m])
            targets_m[:, 1] += share * spread * stance.length_m * outward
            if is_biped:  # Keep the centre of mass over the same point of the soles.
                targets_m[:, 0] += stance.centre_of_mass_m(pose)[0] - balance_m - standing_m[:, 0].mean()
            pose = stance.solve(pose, targets_m)
            if np.linalg.norm(stance.feet_m(pose) - targets_m, axis=1).max() > MAX_SLIP * stance.length_m:
                break
            lowest = pose
            if not has_touched and stance.ground_clearance_m(pose) <= 0:
                has_touched = True
                yield pose
        if lowest is not None:
            yield lowest
