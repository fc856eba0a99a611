"""Which checks apply to a log, the findings that need the whole log, and the account of what was checked."""

import msgspec
import numpy as np

from rtcontrol.log.header import Header
from rtcontrol.robot.schema import Robot
from rtcontrol.state import Drive, Request, Table
from rtcontrol_tools.report.checks import buses, imu, joints, motion, observations, response
from rtcontrol_tools.report.checks.finding import Finding, listed
from rtcontrol_tools.report.summary import Summary
from rtcontrol_tools.report.walking import is_hanging

AT_REST_S = 0.2  # The robot is taken to be upright and at rest for this long before a request to arm.
MISSED_FRACTION = 0.001  # Missing more than this fraction of the ticks gets a warning.


def check_window(records: Table, header: Header, responses: dict[str, response.Response]) -> list[Finding]:
    """Run the checks that need only one window of records. `responses` are those of the same window."""
    robot = header.robot
    simulated = header.settings.backend != "hardware"
    findings = []
    if not (simulated and is_hanging(header)):  # A simulated strap holds the IMU perfectly still.
        findings = imu.check_frozen(records, robot, silent_at_rest=simulated)
    # A frozen gyro can fail `check_gyro`, and a saturated gyro can fail `check_frozen`. So `check_gyro` overrides a
    # finding of a frozen IMU only if the rate is high enough to saturate a gyro.
    if not findings or abs(records["imu"]["gyro"]).max() > imu.SMALLEST_RANGE_RAD_S:
        findings = imu.check_gyro(records, robot) or findings

    # Only the last attempt to arm counts, because the operator may have corrected the pose after a refusal.
    ticks = records["tick"]
    attempts = np.flatnonzero(np.isin(ticks["request"], (Request.ARM, Request.START)))
    attempts = attempts[(ticks["drive"][attempts - 1] == Drive.OFF) | (attempts == 0)]
    if len(attempts):
        last = attempts[-1]
        at_rest = records[max(0, last - round(AT_REST_S * robot.rate_hz)) : last + 1]
        findings += imu.check_gravity(at_rest, robot) + joints.check_pose(at_rest[-1:], robot)

    if header.settings.backend != "sim":
        findings += buses.check_buses(records, robot)
    return findings + response.check_responses(responses) + joints.check_temperature(records, robot)


def check_all_observations(fits_by_policy: dict[str, list[observations.TermFit]]) -> list[Finding]:
    """At most one finding, about the worst term, because a robot that falls takes every term out of its range."""
    fits = [fit for terms in fits_by_policy.values() for fit in terms]
    findings = observations.check_observations(sorted(fits, key=lambda fit: -fit.outside_share))
    if len(findings) < 2:
        return findings
    terms = tuple(finding.parts[0] for finding in findings)
    text = f"{findings[0].text} Also outside their ranges: {listed(terms[1:])}."
    return [msgspec.structs.replace(findings[0], text=text, parts=terms)]


def check_recording(summary: Summary, robot: Robot, end_s: float, damaged: bool) -> list[Finding]:
    """Report missed ticks, and what is missing from the log itself. `end_s` is the time at which the log ends."""
    findings = []
    if summary.missed_ticks > max(1, MISSED_FRACTION * summary.ticks):
        worst_us = {stage: spread.worst_us for stage, spread in list(summary.timing.items())[:3]}
        stage = max(worst_us, key=worst_us.__getitem__)
        text = (
            f"{summary.missed_ticks} ticks were missed, and {summary.ticks} ran. The longest stage was "
            f"{stage}, at up to {worst_us[stage] / 1e3:.2f} ms."
        )
        # A rare slow tick may have been interrupted by another program. Only a slow median shows too much work.
        if summary.timing["compute and send"].median_us * 1e3 > robot.period_ns:
            fix = "Most ticks need more than a period to compute. Lower rate_hz, or use a faster computer."
        else:
            fix = "`rtcontrol doctor` tells whether the computer or a bus is the cause."
        findings.append(Finding("missed_ticks", "warning", text, fix))
    if summary.lost_records:
        text = f"{summary.lost_records} records are missing: the recording fell behind, and the run went on."
        findings.append(Finding("gap", "warning", text, "Check whether the disk is slow, or busy with other work."))
    if summary.cut_short:
        state = "damaged" if damaged else "cut short, as by a power loss"
        text = f"The log is {state}. This report ends at its last whole record, at {end_s:.1f} s."
        findings.append(Finding("cut_short", "warning", text))
    if not summary.ticks:
        findings.append(Finding("empty", "note", "The log holds no tick."))
    return findings


def coverage(summary: Summary, why_no_imu_fit: str) -> tuple[list[str], list[str]]:
    """What this log allowed the checks to examine, and what it did not, as two lists of phrases."""
    if not summary.ticks:
        return [], []
    checked = ["faults", "falls in every mode", "the IMU's fresh samples, units and axes", "the joints' limits"]
    not_checked = []

    def account(subject: str, possible: object, reason: str) -> None:
        if possible:
            checked.append(subject)
        else:
            not_checked.append(f"{subject} ({reason})")

    imu_subject = "the IMU's delay and heading"
    if summary.imu_delay_s is not None:
        imu_subject = f"the IMU's heading and delay ({round(summary.imu_delay_s * 1e3)} ms behind the joints)"
    causes = {finding.cause for finding in summary.findings}
    account(imu_subject, summary.imu_delay_s is not None or "imu_orientation" in causes, why_no_imu_fit)

    long_enough = [each for each in summary.motion if each.seconds >= motion.SHORTEST_JUDGED_S]
    judged = {each.axis for each in long_enough if each.commanded is not None}
    if judged:
        checked.append("turning against the command")
        account("speed against the command", judged - {motion.AXES[motion.TURNING]}, "the log gives no speed")
    else:
        reason = "the controller takes no command" if long_enough else "too little steady walking on the ground"
        not_checked.append(f"the motion against the command ({reason})")

    all_joints = summary.joints.values()
    for subject, values in (("dead time", [j.dead_time_s for j in all_joints]), ("gain", [j.gain for j in all_joints])):
        known = len(values) - values.count(None)
        count = f" of {known} of {len(values)} joints" if known else " of the joints"
        account(f"the {subject}{count}", known, "too little motion, or no torque reading that fits")
    account("temperatures", any(joint.hottest_c for joint in all_joints), "no device reports any")
    account("observations against training", summary.observations, "no policy with training statistics ran")
    account("the buses", summary.buses, "a simulation has none")
    account("the loop's timing", summary.paced, "the run was not in real time")
    not_checked.append("a wrong sign, zero or id that stays within a joint's limits (only `doctor --move` shows those)")
    return checked, not_checked
