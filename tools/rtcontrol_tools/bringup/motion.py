"""The checks of `doctor --move`.

A wrong sign, zero or id affects the command and the reading alike, so the readings cannot reveal it. These checks
therefore ask the operator what they see.
"""

import itertools
import math

import numpy as np

from rtcontrol.errors import unknown
from rtcontrol.robot.inputs import TOUCHING
from rtcontrol.robot.joint_specs import PASSIVE, SERVO, joint_specs
from rtcontrol.state import Floats, Table
from rtcontrol_tools.bringup.bench import Bench
from rtcontrol_tools.bringup.imu_mounting import LEAST_TILT_RAD, NOSE_DOWN, TILT_RAD, up_in_body
from rtcontrol_tools.bringup.operator import Operator
from rtcontrol_tools.bringup.words import Directions, degrees, roomier_way
from rtcontrol_tools.report.checks.finding import Finding, listed
from rtcontrol_tools.report.checks.servo_gain import stiffness_factor

MAX_HEADING_ERROR_DEG = 40  # A tilt by hand may be this far from straight ahead.
GYRO_RATIO = 1.5  # The gyro's integral may differ from the tilt by this factor.
NUDGE_RAD = 0.15  # How far each joint is moved to show its direction.
NUDGE_S = 0.3
READING_TIME_S = 1.6  # For the operator to read which joint will move, and to look at it.
WATCH_S = 0.2  # The length of the window in which an oscillation is looked for.
OSCILLATION_RAD = 0.05
STAND_RAD_S = 1.0  # The mean speed on the way to the standing pose.
SHAKE_S = 2.0
SHAKE_RAMP_S = 0.2
SHAKE_RAD = 0.02
SHAKE_HZ = (1.1, 2.9, 5.3)  # The frequencies for position servos. None is a multiple of another.
STEPS_PER_S = 12  # The mean rate of the random steps that the other actuator types get.
# Under emulation, the answers come from the true joint angles. These are the smallest motion and the smallest angle
# error that the emulated operator notices.
VISIBLE_MOTION_RAD = 0.03
VISIBLE_ERROR_RAD = 0.1
CALIBRATE = "Run `rtcontrol calibrate`."
IMU = ("the IMU",)


def check_tilt(operator: Operator) -> list[Finding]:
    """Ask the operator to tilt the limp robot, which reveals an IMU turned about the vertical, or a wrong gyro unit.

    A hasty or crooked tilt looks like a fault of the IMU, so a finding counts only if a second tilt repeats it.
    """
    first = _tilt_once(operator)
    if first is None:
        return []
    operator.say(f"{first.text} To rule out a slip, do it once more: slowly, and straight down at the front.")
    second = _tilt_once(operator)
    if second is None:
        return []
    if second.cause == first.cause:
        return [second]
    text = f"The two tilts disagree. First: {first.text} Then: {second.text}"
    return [Finding("imu_disagrees", "problem", text, "`rtcontrol calibrate` measures the IMU's mounting.", IMU)]


def _tilt_once(operator: Operator) -> Finding | None:
    bench = operator.bench
    with bench.recording() as recorded:
        level = up_in_body(bench)
        operator.tilt(NOSE_DOWN, 0, TILT_RAD)
        change = up_in_body(bench) - level
    operator.tilt("Let it hang level again.")
    tilt_rad = 2 * math.asin(min(float(np.linalg.norm(change)) / 2, 1))
    if tilt_rad < LEAST_TILT_RAD / 2:
        text = f"The IMU seems frozen: it measured {degrees(tilt_rad)} of that tilt."
        return Finding("frozen_imu", "problem", text, "Power it off and on, and check its cable.", IMU)
    heading_deg = math.degrees(math.atan2(change[1], -change[0]))
    if abs(heading_deg) > MAX_HEADING_ERROR_DEG:
        text = (
            f"The IMU seems turned {heading_deg:.0f} degrees about the vertical: it measured a tilt in another "
            "direction than forward."
        )
        fix = "The robot's front is its model's +x. If that is the end that you lowered, run `rtcontrol calibrate`."
        return Finding("imu_orientation", "problem", text, fix, IMU)
    records = recorded()
    pitch_rad = float(records["body"]["gyro"][1:, 1] @ np.diff(records["imu"]["stamp_ns"])) / 1e9
    text = f"The gyro counted {degrees(pitch_rad)} of pitch, in a tilt of {degrees(tilt_rad)}."
    if abs(pitch_rad) > GYRO_RATIO * tilt_rad:
        return Finding("gyro_scale", "problem", text, "Check that its driver gives rad/s, and check its range.", IMU)
    if pitch_rad < tilt_rad / GYRO_RATIO:
        return Finding("gyro_axes", "problem", text, "Check its axes and its range in its driver.", IMU)
    return None


def check_joints(operator: Operator, directions: Directions) -> list[Finding]:
    """Move each joint a little, and ask what moved."""
    bench = operator.bench
    findings = {}
    if notice := directions.notice():
        operator.say(notice)
    operator.say("Watch each joint. Answer y if it moved as described, r if it went the other way, n if nothing moved,")
    operator.say("the name of the joint that moved in its place, or a to see it again.")
    for index, joint in enumerate(bench.robot.joints.values()):
        if joint.drive == "passive" or bench.wheels[index]:
            continue
        finding = _nudge(operator, index, directions)
        if finding is None:
            continue
        if finding.cause == "delay":  # The joint oscillates, so it is not safe to keep the motors on.
            return [finding]
        findings[finding.cause, finding.parts] = finding  # A swap is found from both of its joints.
    if wheels := tuple(itertools.compress(bench.robot.joints, bench.wheels)):
        text = f"The policy drives {listed(wheels)} by speed. Those joints were only braked, and not checked."
        findings["wheels", wheels] = Finding("wheels", "note", text, "Check them with --policy none.", wheels)
    # With a swapped id, a joint may have been driven against its stop, and so have seemed stuck.
    swapped = {name for cause, parts in findings if cause == "swapped_joints" for name in parts}
    return [found for found in findings.values() if not (found.cause == "stuck_joint" and found.parts[0] in swapped)]


def _nudge(operator: Operator, index: int, directions: Directions) -> Finding | None:
    """Move one joint out and back until the operator gives an answer, and return what that answer shows."""
    bench = operator.bench
    hands = operator.hands
    names = list(bench.robot.joints)
    name = names[index]
    joint = bench.robot.joints[name]
    start = bench.targets.copy()
    direction = roomier_way(joint, start[index])
    goal = start.copy()
    goal[index] = np.clip(start[index], *joint.range_rad) + direction * NUDGE_RAD
    while True:
        operator.say(f"Moving {name} {directions(name, direction)}.")
        if oscillation := _hold_and_watch(bench, WATCH_S if hands else READING_TIME_S):
            return oscillation
        before = hands.angles() if hands else {}
        _push_until_moved(bench, index, start, goal)
        if oscillation := _hold_and_watch(bench, WATCH_S):
            return oscillation
        answer = operator.ask("Did it?", _true_answer(before, hands.angles(), name, direction) if hands else "")
        bench.glide(start, NUDGE_S)
        if answer in names and answer != name:
            pair = tuple(each for each in names if each in (name, answer))
            return Finding(
                "swapped_joints",
                "problem",
                f"The command for {name} moves {answer} instead, so their ids are mixed up.",
                CALIBRATE,
                pair,
            )
        match answer.lower():
            case "y" | "yes":
                return None
            case "r":
                return Finding("reversed_joint", "problem", f"{name} is reversed.", CALIBRATE, (name,))
            case "n":
                fix = "Look for a jam or a cut motor supply. If it pushed against its stop, it is reversed."
                return Finding("stuck_joint", "problem", f"{name} did not move.", fix, (name,))
            case typed if typed != "a":
                operator.say(str(unknown("That is not y, r, n or a", "joint", answer, set(names) - {name})))


def _push_until_moved(bench: Bench, index: int, start: Floats, goal: Floats) -> None:
    """Move one joint's target from `start` to `goal`, and further if the joint is a softened servo that stays behind.

    A servo with a lowered P register may need a larger error to lift its load. Its target goes on in steps until it has
    moved half of the way, but never so far that it pushes harder than it would with the factory's P register.
    """
    name, joint = list(bench.robot.joints.items())[index]
    from_rad = bench.latest["joint"]["position"][index].item()
    bench.glide(goal, NUDGE_S)
    further = goal.copy()
    for _ in range(1, int(1 / stiffness_factor(bench.robot, name))):
        if abs(bench.play(WATCH_S)["joint"]["position"][-1, index] - from_rad) > NUDGE_RAD / 2:
            return
        further[index] = np.clip(further[index] + goal[index] - start[index], *joint.range_rad)
        bench.glide(further, NUDGE_S)


def _hold_and_watch(bench: Bench, seconds: float) -> Finding | None:
    """Hold the targets for this long. If a joint oscillates by itself, return a finding at once."""
    driven = joint_specs(bench.robot)["drive"] != PASSIVE
    for _ in range(round(seconds / WATCH_S)):
        angles = bench.play(WATCH_S)["joint"]["position"]
        # A joint that is only settling moves one way. One that oscillates both rises and falls.
        rise = (angles - np.minimum.accumulate(angles)).max(axis=0)
        fall = (np.maximum.accumulate(angles) - angles).max(axis=0)
        swings = driven * np.minimum(rise, fall)
        if swings.max() > OSCILLATION_RAD:
            name = list(bench.robot.joints)[int(swings.argmax())]
            text = (
                f"{name} oscillates while it holds its position. Either its commands take effect late, or its gains "
                "are too high."
            )
            fix = "Halve its kp and kd, and check again: the last stage then measures its delay."
            return Finding("delay", "problem", text, fix, (name,))
    return None


def _true_answer(before: dict[str, float], after: dict[str, float], name: str, way: int) -> str:
    """Return what a person would answer, given the emulated robot's true angles before and after a nudge."""
    moved = max(after, key=lambda each: abs(after[each] - before[each]))
    turn_rad = after[moved] - before[moved]
    if abs(turn_rad) < VISIBLE_MOTION_RAD:
        return "n"
    if moved != name:
        return moved
    return "y" if turn_rad * way > 0 else "r"


def check_zeros(operator: Operator) -> list[Finding]:
    """Go to the standing pose, and ask whether each joint is at the angle that it reports."""
    bench = operator.bench
    pose: Floats = bench.goals["default"]
    operator.say("Moving to the standing pose.")
    bench.glide(pose, max(1.0, abs(pose - bench.targets).max() / STAND_RAD_S))
    angles = dict(zip(bench.robot.joints, bench.play(0.3)["joint"]["position"][-1].tolist(), strict=True))
    operator.say("\n".join(f"  {name}: {degrees(angle)}" for name, angle in angles.items()))
    suggested = ""
    if operator.hands:
        true_angles = operator.hands.angles()
        wrong = [name for name, angle in true_angles.items() if abs(angle - angles[name]) > VISIBLE_ERROR_RAD]
        suggested = " ".join(wrong) or "none"
    question = (
        "Check those angles, and compare left with right. Name the joints whose angles look wrong, or answer none."
    )
    while True:
        names = operator.ask(question, suggested).replace(",", " ").split()
        if [name.lower() for name in names] == ["none"]:
            return []
        if names and set(names) <= angles.keys():
            return [Finding("wrong_zero", "problem", f"The zero is wrong at {listed(names)}.", CALIBRATE, tuple(names))]


def check_feet(bench: Bench) -> list[Finding]:
    """Name each foot switch that reads contact. The feet are off the ground, so no switch should."""
    findings = []
    fix = "Check that switch and its wire. If it reads 0 when pressed, change `active`."
    for name, input_spec in bench.robot.inputs.items():
        if feet := [foot for k, foot in enumerate(input_spec.feet) if bench.latest[name][k] > TOUCHING]:
            text = f"The input {name} reads contact at {listed(feet)}, while the robot hangs."
            findings.append(Finding("stuck_switch", "problem", text, fix, tuple(feet)))
    return findings


def shake(operator: Operator) -> Table:
    """Shake every joint a little, and return the records, from which its delay and gain are fitted.

    A position servo gets three sines, because with one a delay would look like a softer joint. Any other actuator gets
    small random steps, because a hanging limb follows a sine with too little torque to measure.
    """
    bench = operator.bench
    random = np.random.default_rng(0)
    centre = bench.targets.copy()
    is_servo = joint_specs(bench.robot)["drive"] == SERVO
    phases_rad = random.uniform(0, 2 * math.pi, (len(SHAKE_HZ), len(centre)))
    frequencies_rad_s = 2 * math.pi * np.array(SHAKE_HZ)[:, None]
    steps = np.zeros(len(centre))

    def targets_at(now_s: float) -> Floats:
        due = random.random(len(steps)) < STEPS_PER_S / bench.robot.rate_hz
        steps[due] = random.uniform(-1.5, 1.5, due.sum())
        sines = np.sin(frequencies_rad_s * now_s + phases_rad).sum(axis=0)
        envelope = min(1, now_s / SHAKE_RAMP_S, (SHAKE_S - now_s) / SHAKE_RAMP_S)
        return np.asarray(centre + envelope * SHAKE_RAD * np.where(is_servo, sines, steps))

    operator.say("Shaking every joint a little, to measure its delay and gain.")
    times_s = np.arange(1, bench.ticks_in(SHAKE_S) + 1) / bench.robot.rate_hz
    return bench.follow(np.array([targets_at(now_s) for now_s in times_s]))
