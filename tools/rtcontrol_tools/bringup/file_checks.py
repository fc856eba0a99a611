"""What `doctor` checks in the robot file and the policy file, before it simulates or opens anything."""

import importlib.util
import math

from rtcontrol.errors import InputError
from rtcontrol.policy.contract import Contract
from rtcontrol.policy.goals import POSITION, joint_goals, require_pose_within_limits, ticks_per_step
from rtcontrol.robot.objections import objections_to_arming
from rtcontrol.robot.schema import Robot
from rtcontrol.state import GRAVITY_M_S2
from rtcontrol_tools.bringup import plausible
from rtcontrol_tools.report.checks.finding import Finding, Severity, listed
from rtcontrol_tools.report.checks.servo_gain import stiffness_factor

GAIN_RATIO = 1.5  # A servo's kp may differ from the policy's by this factor.
# Legged robots run at speeds of up to about 2 sqrt(g x size), where size is the robot's length in metres. With no
# model, the size is taken to be that of a large robot.
MAX_FROUDE_SPEED = 2.0
LARGE_ROBOT_M = 2.0


def has_model(robot: Robot) -> bool:
    """Return whether the robot file names a model, and MuJoCo is installed."""
    return robot.model is not None and importlib.util.find_spec("mujoco") is not None


def check_policy(robot: Robot, contract: Contract) -> list[Finding]:
    """Return the reasons why the policy cannot be loaded on this robot: its rate, its joints or its default pose."""
    findings = []
    checks = {"policy_rate": ticks_per_step, "policy_joints": joint_goals, "policy_pose": require_pose_within_limits}
    for cause, check in checks.items():
        try:
            check(robot, contract)
        except InputError as error:
            findings.append(Finding(cause, "problem", str(error)))
            if cause == "policy_joints":  # The pose cannot be compared.
                break
    return findings


def check_robot_file(robot: Robot, contract: Contract, is_real: bool = False) -> list[Finding]:
    """Return findings for whatever prevents arming, and for limits and gains that are missing or absurd.

    `contract` must have passed `check_policy`. `is_real` is false for an emulated robot.
    """
    size = _size(robot)
    findings = [Finding("set_up", "problem", objection) for objection in objections_to_arming(robot, is_real)]
    findings += _check_limits(robot, contract, size) + _check_gains(robot, contract)
    top_speed_m_s = MAX_FROUDE_SPEED * math.sqrt(GRAVITY_M_S2 * (size.extent_m if size else LARGE_ROBOT_M))
    if abs(robot.forward_m_s) > top_speed_m_s:
        text = f"forward_m_s is {robot.forward_m_s:g}. A robot of this size runs at {top_speed_m_s:.1f} m/s at most."
        findings.append(Finding("absurd_speed", "problem", text, "Give a walking speed, in m/s."))
    if not robot.has_rest_pose:
        text = "No joint has a rest_rad, so the robot must be supported before its motors go limp."
        fix = "Parking waits for you to confirm that."
        findings.append(Finding("no_rest_pose", "note", text, fix))
    return findings


def _size(robot: Robot) -> plausible.Size | None:
    """Measure the robot's model, if there is one that loads. A model that does not load is reported later."""
    if not has_model(robot):
        return None
    from rtcontrol.robot.mjcf import read_mjcf, simple_joints

    try:
        _, model = read_mjcf(robot.beside(robot.model or ""))
    except InputError:
        return None
    names = [joint.name for joint in simple_joints(model) if joint.name in robot.joints]
    return plausible.model_size(model, names) if names else None


def _check_limits(robot: Robot, contract: Contract, size: plausible.Size | None) -> list[Finding]:
    driven = {name: joint for name, joint in robot.joints.items() if joint.drive != "passive"}
    modes = dict(zip(robot.joints, joint_goals(robot, contract)["mode"], strict=True))
    # A joint that a policy drives by speed or torque may be a wheel. A position servo limits its own torque.
    no_angle = [name for name, joint in driven.items() if joint.limits_rad == "none" and modes[name] == POSITION]
    no_torque = [name for name, joint in driven.items() if joint.max_torque_nm == "none" and joint.drive != "position"]
    no_speed = [name for name, joint in driven.items() if joint.max_speed_rad_s == "none"]
    huge_torque = [name for name, joint in driven.items() if plausible.is_placeholder_torque(joint, size)]
    huge_speed = [name for name, joint in driven.items() if plausible.is_placeholder_speed(joint)]
    cases: list[tuple[str, Severity, list[str], str]] = [
        ("missing_limit", "warning", no_angle, 'limits_rad is "none" at {}, which is right only for a wheel.'),
        ("missing_limit", "problem", no_torque, 'max_torque_nm is "none" at {}, so nothing bounds the torque.'),
        ("missing_limit", "warning", no_speed, 'max_speed_rad_s is "none" at {}, so nothing bounds the speed.'),
        ("placeholder_limit", "problem", huge_torque, "max_torque_nm at {} is too large to be a real limit."),
        ("placeholder_limit", "warning", huge_speed, "max_speed_rad_s at {} is too large to be a real limit."),
    ]
    fix = "Give the real limit in the robot file."
    return [
        Finding(cause, severity, text.format(listed(names)), fix, tuple(names))
        for cause, severity, names, text in cases
        if names
    ]


def _check_gains(robot: Robot, contract: Contract) -> list[Finding]:
    """Check the gains that actuators are sent, and compare each position servo's own gain with the policy's."""
    goals = dict(zip(robot.joints, joint_goals(robot, contract), strict=True))
    sent = {name: joint for name, joint in robot.joints.items() if joint.drive in ("pd", "torque")}
    file_gains = {name: (joint.kp, joint.kd) for name, joint in sent.items()}
    policy_gains = {name: (float(goals[name]["kp"]), float(goals[name]["kd"])) for name in sent}
    policy_gains = {name: gains for name, gains in policy_gains.items() if gains != file_gains[name]}
    findings = []
    for source, gains in (("robot file", file_gains), ("policy", policy_gains)):
        if stiff := [name for name, (kp, _) in gains.items() if plausible.is_too_stiff(sent[name], kp)]:
            text = (
                f"The {source}'s kp at {listed(stiff)} asks for all of max_torque_nm at an error of under a degree: "
                f"{gains[stiff[0]][0]:g} N m/rad against {sent[stiff[0]].max_torque_nm} N m."
            )
            findings.append(
                Finding("absurd_gain", "problem", text, "Check both numbers and their units.", tuple(stiff))
            )
        if overdamped := [name for name, (kp, kd) in gains.items() if plausible.is_overdamped(kp, kd)]:
            kp, kd = gains[overdamped[0]]
            text = f"The {source} has kp = {kp:g} and kd = {kd:g} at {listed(overdamped)}. kd is usually under kp / 10."
            findings.append(Finding("absurd_gain", "problem", text, "Are kp and kd swapped?", tuple(overdamped)))
    servo_kp = {
        name: joint.kp * stiffness_factor(robot, name)
        for name, joint in robot.joints.items()
        if joint.drive == "position"
    }
    # With no policy, the goals repeat the robot file's kp, which says nothing about training.
    trained_kp = {name: goals[name]["kp"] for name in servo_kp if name in contract.joints}
    differing = [name for name, kp in trained_kp.items() if not kp / GAIN_RATIO <= servo_kp[name] <= kp * GAIN_RATIO]
    if differing:
        text = f"The policy was trained with another kp at {listed(differing)}, and those servos keep their own."
        fix = "Unless that is intended, set the servos' P register to match, or train again."
        findings.append(Finding("policy_gains", "warning", text, fix, tuple(differing)))
    return findings
