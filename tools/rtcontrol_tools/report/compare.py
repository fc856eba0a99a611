"""Comparing two logs: the same measures, by the same method, over the same stretch of walking."""

import statistics
from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np

from rtcontrol.state import Floats
from rtcontrol_tools.report import notes
from rtcontrol_tools.report.checks import feet, joints, motion, response
from rtcontrol_tools.report.checks.finding import Finding, listed
from rtcontrol_tools.report.summary import Footfalls, Stretch, Summary, Traces
from rtcontrol_tools.report.walking import has_wheels, is_hanging

Analysed = tuple[Summary, Traces]
Verdict = Literal["agree", "differ", "not_comparable"]
NAMES = ("A", "B")  # What the report calls the first and the second log.

START_S = 0.5  # The comparison skips this much: a real robot blends into its walk, and a simulated one does not.
SHORTEST_S = 1.0  # With less walking in common than this, nothing is compared.
SAME_TIME_S = 0.1  # Two pushes or switches that are this close in time count as the same.
# Two runs agree unless one differs from the other by more than one of these thresholds.
SLOWER_S = 0.02  # A joint lags its command by this much more.
IMU_LATER_S = 0.017  # The IMU lags the joints by this much more.
SHAKIER = 3.0  # A joint shakes this many times as much.
SHAKE_RAD = 0.005  # A smaller shake than this never counts as a difference.
WORSE = 1.5  # A joint's tracking error is this many times as large.
WORSE_RAD = 0.01  # A smaller tracking error than this never counts as a difference.
SPEED_FRACTION = 0.25  # A mean speed differs by this fraction of the larger one, and by over `motion.SMALLEST_ERRORS`.
DUTY_DIFFERENCE = 0.15  # A foot's fraction of time on the ground differs by this much.


class Measure(msgspec.Struct, frozen=True):
    """One figure of both runs."""

    name: str
    unit: str
    first: float
    second: float


class Comparison(msgspec.Struct, frozen=True):
    """The verdict on two logs."""

    verdict: Verdict
    text: str  # The verdict in words.
    start_s: float = 0.0  # The stretch that was compared, on the clock of each log.
    end_s: float = 0.0
    measures: list[Measure] = []


@dataclass
class _Walk:
    """The figures of one log over the compared stretch."""

    footfalls: Footfalls
    command: Floats  # [record, axis]
    velocity: Floats  # The mean along each of `motion.AXES`, or NaN.
    error_rad: dict[str, float]
    shake_rad: dict[str, float]
    shake_hz: dict[str, float]
    delay_s: dict[str, float]


def compare(first: Analysed, second: Analysed) -> tuple[Comparison, list[Finding], list[Footfalls]]:
    """Returns the verdict, the differences, and each log's footfalls over the stretch that was compared."""
    logs = (first, second)
    differences = _compare_outcomes(first[0], second[0])
    setup_differences = _unlike_settings(first, second)
    end_s = min(float(traces.first_walk.times_s[-1]) if len(traces.first_walk) else 0.0 for _, traces in logs)

    # A push that only one run got would be mistaken for a difference between the robots, so stop before it.
    event_notes = []
    if unshared := _first_unshared_event(first[0], second[0]):
        name, event = unshared
        text = f"Only {name} has this event, at {event.at_s:.2f} s: {event.text}"
        if event.at_s >= START_S + SHORTEST_S:
            end_s = min(end_s, event.at_s - SAME_TIME_S / 2)
            event_notes.append(Finding("unlike_runs", "note", f"{text} The walks are compared only before it."))
        else:
            setup_differences.append(f"{text} That is too early to compare the walks before it.")

    if end_s < START_S + SHORTEST_S:
        text = f"The logs have under {START_S + SHORTEST_S:g} s of walking in common, so the walks are not compared."
        if differences:
            return Comparison("differ", f"The runs differ. {text}"), differences, []
        return Comparison("not_comparable", text), [], []

    from_simulator = all(motion.true_base_pose(traces.first_walk.records) for _, traces in logs)
    walks = [_measure(traces, traces.first_walk.between(START_S, end_s), from_simulator) for _, traces in logs]
    if all(motion.takes_command(traces.header.contract) for _, traces in logs) and _commands_differ(*walks):
        setup_differences.append("They were given different commands.")
    if not setup_differences:
        differences += _compare_motion(*walks)
    differences += _compare_joints(walks[1], walks[0], NAMES[1], NAMES[0])
    differences += _compare_joints(walks[0], walks[1], NAMES[0], NAMES[1])

    stretch = f"from {START_S:g} s to {end_s:.1f} s"
    verdict: Verdict
    if setup_differences:
        verdict = "not_comparable"
        text = "The runs were not set up alike, so their differences need not come from the robot."
        differences.append(Finding("unlike_runs", "note", " ".join(setup_differences)))
    elif differences:
        verdict = "differ"
        text = f"The runs differ. The walks were compared {stretch}."
    else:
        verdict = "agree"
        text = f"The runs agree {stretch}: no measure that both logs give differs by more than its tolerance."
    comparison = Comparison(verdict, text, START_S, end_s, _measures(walks[0], walks[1], from_simulator))
    return comparison, differences + event_notes, [walk.footfalls for walk in walks]


def _measure(traces: Traces, stretch: Stretch, from_simulator: bool) -> _Walk:
    """Measure one log's walk over `stretch`.

    Foot sensors are never used here. The simulator's speeds are used only if both logs have them (`from_simulator`).
    """
    robot = traces.header.robot
    records = stretch.records
    located = traces.locator.locate(records)
    velocity = motion.logged_velocity(records)
    if not from_simulator:
        velocity[:, : motion.TURNING] = np.nan
        if located and not has_wheels(traces.header):
            velocity[:, : motion.TURNING] = feet.velocity_by_legs(records, robot, located)[:, : motion.TURNING]
    error_rad = np.sqrt(np.square(joints.tracking_errors(records)).mean(axis=0))
    shake_rad, shake_hz = joints.shaking(records, robot)
    responses = response.responses(records, robot)
    return _Walk(
        footfalls=Footfalls(stretch, feet.estimated_footfalls(records, located), feet.ESTIMATED),
        command=motion.velocity_command(records),
        velocity=velocity.mean(axis=0),
        error_rad=dict(zip(robot.joints, error_rad.tolist(), strict=True)),
        shake_rad=dict(zip(robot.joints, shake_rad.tolist(), strict=True)),
        shake_hz=dict(zip(robot.joints, shake_hz.tolist(), strict=True)),
        delay_s={name: found.delay_s for name, found in responses.items() if found.delay_s},
    )


def _unlike_settings(first: Analysed, second: Analysed) -> list[str]:
    """Sentences on how the runs were set up differently."""
    one = first[1].header
    other = second[1].header
    sentences = []
    if one.robot.joints.keys() != other.robot.joints.keys():
        sentences.append(f"The robots have different joints: A is {one.robot.name}, and B is {other.robot.name}.")
    elif (one.policy, one.contract.gait) != (other.policy, other.contract.gait):
        sentences.append(f"They started with different controllers: A with {one.name}, and B with {other.name}.")
    if one.settings.slope_deg != other.settings.slope_deg:
        sentences.append(
            f"The slope was {one.settings.slope_deg:g} degrees in A, and {other.settings.slope_deg:g} in B."
        )
    if one.settings.stairs_m != other.settings.stairs_m:
        sentences.append(f"The steps were {one.settings.stairs_m:g} m high in A, and {other.settings.stairs_m:g} in B.")
    if is_hanging(one) != is_hanging(other):
        sentences.append(f"The robot was hanging only in {NAMES[is_hanging(other)]}.")
    return sentences


def _first_unshared_event(first: Summary, second: Summary) -> tuple[str, notes.Note] | None:
    """The earliest push, switch or change of tuning that only one run has, with the name of that run."""
    unshared = []
    for name, own, other in ((NAMES[0], first, second), (NAMES[1], second, first)):
        for event in own.notes:
            if event.changes_the_walk and event.at_s >= 0:
                same = (each for each in other.notes if (each.code, each.values) == (event.code, event.values))
                if not any(abs(each.at_s - event.at_s) < SAME_TIME_S for each in same):
                    unshared.append((name, event))
    return min(unshared, key=lambda pair: pair[1].at_s, default=None)


def _commands_differ(first: _Walk, second: _Walk) -> bool:
    means = np.array([first.command.mean(axis=0), second.command.mean(axis=0)])
    return bool((abs(means[0] - means[1]) > 0.1 * abs(means).max(axis=0) + motion.ZERO_COMMAND).any())


def _compare_outcomes(first: Summary, second: Summary) -> list[Finding]:
    """The differences that concern the whole logs: a problem that only one has, and the IMU's delay."""
    findings = []
    for name, own, other in ((NAMES[0], first, second), (NAMES[1], second, first)):
        other_causes = {finding.cause for finding in other.findings}
        problems = [each for each in own.findings if each.severity == "problem" and each.cause not in other_causes]
        if problems:
            causes = tuple(dict.fromkeys(problem.cause for problem in problems))
            text = f"Only {name} has this problem: {problems[0].text}"
            more = f"The findings of {name} list further problems that only {name} has." if len(causes) > 1 else ""
            findings.append(Finding("one_sided_problem", "warning", text, more, causes))
    if first.imu_delay_s is not None and second.imu_delay_s is not None:
        later_s = second.imu_delay_s - first.imu_delay_s
        if abs(later_s) > IMU_LATER_S:
            text = f"The IMU lags the joints by {abs(later_s) * 1e3:.0f} ms more in {NAMES[later_s > 0]}."
            findings.append(Finding("imu_slower", "warning", text))
    return findings


def _compare_motion(first: _Walk, second: _Walk) -> list[Finding]:
    findings = []
    for axis, (name, unit) in enumerate(zip(motion.AXES, motion.UNITS, strict=True)):
        one = first.velocity[axis]
        other = second.velocity[axis]
        if abs(one - other) > max(SPEED_FRACTION * max(abs(one), abs(other)), motion.SMALLEST_ERRORS[axis]):
            text = f"The {name} is {one:.2f} {unit} in A, and {other:.2f} {unit} in B."
            findings.append(Finding("different_motion", "warning", text, parts=(name,)))
    duties = _duties(first, second)
    if uneven := [foot for foot, (one, other) in duties.items() if abs(one - other) > DUTY_DIFFERENCE]:
        one, other = duties[uneven[0]]
        text = (
            f"The time on the ground differs at {listed(uneven)}: {uneven[0]} has {one:.0%} in A and {other:.0%} in B."
        )
        findings.append(Finding("different_footfalls", "warning", text, parts=tuple(uneven)))
    return findings


def _compare_joints(walk: _Walk, other: _Walk, name: str, other_name: str) -> list[Finding]:
    """Where the joints do worse in `walk` than in `other`."""
    findings = []
    shared = [joint for joint in walk.error_rad if joint in other.error_rad]
    extra_s = {
        joint: delay_s - other.delay_s[joint] for joint, delay_s in walk.delay_s.items() if joint in other.delay_s
    }
    if slower := [joint for joint, seconds in extra_s.items() if seconds > SLOWER_S]:
        extra_ms = statistics.median(extra_s[joint] for joint in slower) * 1e3
        text = f"In {name}, the position lags the command by {extra_ms:.0f} ms more at {listed(slower)}."
        fix = (
            "A delay, a lower gain or more friction can do this. `rtcontrol doctor --move` measures the delay and the "
            "gain."
        )
        findings.append(Finding("slower", "warning", text, fix, tuple(slower)))

    if shaky := [joint for joint in shared if walk.shake_rad[joint] > max(SHAKIER * other.shake_rad[joint], SHAKE_RAD)]:
        worst = max(shaky, key=walk.shake_rad.__getitem__)
        text = (
            f"{name} shakes at {listed(shaky)}: by up to {walk.shake_rad[worst] * 1e3:.0f} mrad near "
            f"{walk.shake_hz[worst]:.0f} Hz, against {other.shake_rad[worst] * 1e3:.1f} mrad in {other_name}."
        )
        fix = (
            "A delay, a noisy velocity under a high kd, or backlash can do this. If no other finding names a delay, "
            "`rtcontrol doctor --move` shows whether the joint also shakes with no policy. "
            "`rtcontrol identify` measures the actuators, and `rtcontrol adapt` then fits the policy to them."
        )
        findings.append(Finding("shaking", "warning", text, fix, tuple(shaky)))

    if worse := [joint for joint in shared if walk.error_rad[joint] > max(WORSE * other.error_rad[joint], WORSE_RAD)]:
        worst = max(worse, key=walk.error_rad.__getitem__)
        text = (
            f"{name} tracks its commands less well at {listed(worse)}: the error is up to "
            f"{walk.error_rad[worst] * 1e3:.0f} mrad, against {other.error_rad[worst] * 1e3:.0f} mrad in {other_name}."
        )
        fix = (
            "A delay, a lower gain, more friction or more load can do this. The Joints table shows the delay and the "
            "gain."
        )
        findings.append(Finding("worse_tracking", "warning", text, fix, tuple(worse)))
    return findings


def _duties(first: _Walk, second: _Walk) -> dict[str, tuple[float, float]]:
    """For each foot that both runs have, its fraction of the time on the ground in each."""
    one = first.footfalls.down
    other = second.footfalls.down
    return {foot: (float(one[foot].mean()), float(other[foot].mean())) for foot in one if foot in other}


def _measures(first: _Walk, second: _Walk, from_simulator: bool) -> list[Measure]:
    """The table of figures that goes with the verdict."""
    measures = []
    for axis, (name, unit) in enumerate(zip(motion.AXES, motion.UNITS, strict=True)):
        if np.isfinite(first.velocity[axis] + second.velocity[axis]):
            method = "" if from_simulator or axis == motion.TURNING else ", from the legs"
            measures.append(Measure(name + method, unit, float(first.velocity[axis]), float(second.velocity[axis])))
    for name, unit, one, other, summarise in (
        ("tracking error, mean of the joints", "mrad", first.error_rad, second.error_rad, statistics.mean),
        ("shake, worst joint", "mrad", first.shake_rad, second.shake_rad, max),
        ("lag behind the command, median", "ms", first.delay_s, second.delay_s, statistics.median),
    ):
        if shared := [joint for joint in one if joint in other]:
            first_value = summarise([one[joint] for joint in shared])
            second_value = summarise([other[joint] for joint in shared])
            measures.append(Measure(name, unit, first_value * 1e3, second_value * 1e3))
    for foot, (first_duty, second_duty) in _duties(first, second).items():
        measures.append(Measure(f"{foot} on the ground", "%", first_duty * 100, second_duty * 100))
    return measures
