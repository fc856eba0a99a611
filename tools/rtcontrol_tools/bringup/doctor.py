"""`rtcontrol doctor`: checking the files, the computer, the devices and the robot, and giving each finding its fix."""

import contextlib
from typing import Literal

import msgspec
import numpy as np

from rtcontrol.errors import InputError, RunError
from rtcontrol.events import Code
from rtcontrol.loop.device import SlowBusError, require_devices
from rtcontrol.policy.adaptation import objections_to_adaptation
from rtcontrol.policy.contract import Contract, Statistics
from rtcontrol.policy.goals import gait_contract
from rtcontrol.robot.objections import unused_gains_notice
from rtcontrol.robot.schema import Robot
from rtcontrol.runtime.loading import load
from rtcontrol.safety.alarms import Alarm
from rtcontrol.settings import Settings
from rtcontrol.sim.truth import as_built
from rtcontrol.state import Floats32, Table
from rtcontrol_tools.bringup import file_checks, host, imu_delay, motion, observations, rehearsal
from rtcontrol_tools.bringup.bench import Bench, bench_settings, on_bench
from rtcontrol_tools.bringup.operator import Operator, require_person
from rtcontrol_tools.bringup.words import Directions
from rtcontrol_tools.margins.findings import check_margins
from rtcontrol_tools.report.checks import buses, imu, joints, response
from rtcontrol_tools.report.checks.finding import Finding, worst_first
from rtcontrol_tools.report.checks.observations import TermFit

REST_S = 1.0  # How long the limp robot is watched.
# `doctor` checks tilt and temperature itself, with more detailed messages than the safety monitor's alarms.
ALARMS_WITH_OWN_CHECKS = 1 << Alarm.FALL | 1 << Alarm.HOT
CONSENT = (
    "Next the motors come on: each joint moves by 9 degrees, and then all go to the standing pose. The robot must "
    "hang clear of everything, with your hands away and its e-stop in reach. Ctrl-C makes the motors limp. Type yes "
    "to go on."
)


class Checkup(msgspec.Struct):
    """Everything that `doctor` found and measured."""

    robot: str
    findings: list[Finding] = []
    checked: list[str] = []  # The stages that ran. A problem keeps the motors from coming on.
    calibration: str | None = None  # The calibration file that is in use.
    simulation: str | None = None  # What happened when the policy was tried in simulation.
    period_us: float = 0.0
    timing_us: dict[str, float] = {}
    joints: dict[str, response.Response] = {}
    imu_delay_s: float | None = None
    observations: list[TermFit] = []
    compared_with: Literal["training", "simulation"] | None = None  # The source of the observations' usual values.

    @property
    def safe(self) -> bool:
        """Whether no finding is a problem."""
        return all(finding.severity != "problem" for finding in self.findings)


def doctor(
    robot_file: str, emulate: bool = False, truth: str | None = None, policy: str | None = None, move: bool = False
) -> Checkup:
    """Check a robot. No motor comes on unless `move` is set, nothing is wrong so far, and the operator agrees."""
    settings = bench_settings(robot_file, emulate, truth, policy)
    robot, contract, loaded_policy = load(settings)
    attended = move and require_person(emulate, "doctor --move")
    directions = Directions(robot) if move else None
    checkup = Checkup(robot.name, calibration=robot.calibration_status.path, period_us=robot.period_ns / 1e3)

    checkup.findings += file_checks.check_policy(robot, contract)
    if not checkup.safe:  # The rest can still be checked without the policy.
        settings = msgspec.structs.replace(settings, policy="none")
        contract = gait_contract(robot)
        loaded_policy = None
    checkup.findings += file_checks.check_robot_file(robot, contract, is_real=not emulate)
    if truth and (notice := unused_gains_notice(robot, as_built(robot, truth))):
        checkup.findings.append(Finding("unused_gains", "note", notice))
    if policy is None and not robot.policy and not contract.gait:
        fix = 'Add --policy, or policy = "FILE.onnx" at the top of the robot file.'
        checkup.findings.append(Finding("no_policy", "note", "No policy is given, so none was checked.", fix))
    checkup.checked += ["controller", "robot file"]
    simulated_statistics = _rehearse(checkup, settings, robot, contract, has_policy=loaded_policy is not None)
    try:
        require_devices(robot)
    except InputError as error:  # A robot file that was just drafted has no devices, but the stages above need none.
        checkup.findings = worst_first([*checkup.findings, Finding("device", "problem", str(error))])
        return checkup
    checkup.findings += host.check_watchdogs(robot, move)
    unmet_needs = [] if emulate else host.check_drivers_needs(robot)
    if not emulate:
        checkup.findings += host.check_governor() + unmet_needs
        checkup.checked.append("host")

    stages = _DeviceStages(checkup)
    if not unmet_needs:
        with contextlib.ExitStack() as opened:
            try:
                bench = opened.enter_context(on_bench(msgspec.structs.replace(settings, read_only=not move)))
                stages.at_rest(bench)
                if directions and checkup.safe:
                    stages.in_motion(Operator(bench, attended), directions)
            except RunError as error:
                cause = "bus_latency" if isinstance(error, SlowBusError) else "device"
                checkup.findings.append(Finding(cause, "problem", str(error)))
    stages.analyse(robot, contract, simulated_statistics)
    if loaded_policy:  # These come last, since a policy that does not suit the actuators is no reason not to test them.
        objections = objections_to_adaptation(robot, loaded_policy.name, contract)
        checkup.findings += [Finding("adapted_elsewhere", "problem", objection) for objection in objections]
        if robot.actuators and file_checks.has_model(robot):
            checkup.findings += check_margins(robot.source, settings.policy, emulate)
            checkup.checked.append("margins")
    checkup.findings = worst_first(checkup.findings)
    return checkup


def _rehearse(
    checkup: Checkup, settings: Settings, robot: Robot, contract: Contract, has_policy: bool
) -> Statistics | None:
    """Run the simulation stage. Return the statistics of the policy's observations, if it walked."""
    if not file_checks.has_model(robot):
        text = "Nothing was tried in simulation, which needs a `model` in the robot file, and MuJoCo."
        checkup.findings.append(Finding("not_simulated", "note", text))
        return None
    checkup.findings += rehearsal.check_stopping(robot, contract)
    checkup.checked.append("simulation")
    if not has_policy:
        return None
    walk = rehearsal.rehearse_walk(settings.robot, settings.policy)
    checkup.findings += walk.findings
    checkup.simulation = walk.summary
    return walk.statistics


class _DeviceStages:
    """The stages that need the devices open, and the records that they leave to be analysed."""

    def __init__(self, checkup: Checkup) -> None:
        self._checkup = checkup
        self._unknown_pose: list[str] = []
        self._observed: Floats32 | None = None
        self._shaken: Table | None = None
        self._twitches: imu_delay.Twitches | None = None

    def at_rest(self, bench: Bench) -> None:
        """Check the timing, the devices and the pose, with the motors limp."""
        checkup = self._checkup
        robot = bench.robot
        findings = checkup.findings
        self._unknown_pose = bench.prepare()
        records = bench.play(REST_S)
        for advice in bench.link.events:
            if advice.code == Code.NO_REALTIME:
                findings.append(Finding("scheduling", "warning", str(advice)))
        times_ns = buses.stage_times_ns(records["tick"])
        checkup.timing_us["round trip, median"] = float(np.median(times_ns["read"])) / 1e3
        if not bench.world:
            checkup.timing_us["wake-up error, p99"] = float(np.percentile(times_ns["wake-up error"], 99)) / 1e3
            findings += host.check_wake_up(records["tick"], robot)
        findings += buses.check_buses(records, robot) + joints.check_temperature(records, robot)
        findings += host.check_battery(float(records["battery_v"][-1, 0]), robot)
        checkup.checked.append("devices")
        objection = bench.objection_to_arming()
        if objection and int(bench.latest["tick"]["troubles"]) & ~ALARMS_WITH_OWN_CHECKS:
            raise RunError(str(objection))
        findings += imu.check_frozen(records, robot) + imu.check_gravity(records, robot)
        findings += joints.check_pose(records[-1:], robot)
        if checkup.safe and objection:
            findings.append(Finding("refused", "problem", f"The robot would not arm: {objection}"))
        checkup.checked.append("pose")
        self._observed = observations.observe(bench) if bench.header.policy else None

    def in_motion(self, operator: Operator, directions: Directions) -> None:
        """Ask the operator to tilt the robot. Then, if the operator agrees, move its joints."""
        checkup = self._checkup
        bench = operator.bench
        checkup.findings += motion.check_tilt(operator)
        checkup.checked.append("tilt")
        if checkup.safe:
            operator.confirm_power_up_pose(self._unknown_pose)
        if not checkup.safe or operator.ask(CONSENT, "yes" if operator.hands else "").lower() != "yes":
            return
        self._with_motors_on(operator, directions)
        bench.let_go()

    def analyse(self, robot: Robot, contract: Contract, simulated: Statistics | None) -> None:
        """Analyse the recorded joint responses, IMU delay and observations. Call this once the robot is limp again."""
        checkup = self._checkup
        if self._shaken is not None:
            checkup.joints = response.responses(self._shaken, robot)
            checkup.findings += response.check_responses(checkup.joints)
        if self._twitches is not None:
            checkup.imu_delay_s = imu_delay.imu_delay_s(self._twitches, robot.rate_hz)
            checkup.findings += imu_delay.check_imu_delay(checkup.imu_delay_s)
        usual = contract.statistics or simulated
        if self._observed is not None and usual:
            standing = self._shaken is not None
            checkup.compared_with = "training" if contract.statistics else "simulation"
            checkup.observations = observations.sensed_terms(self._observed, contract, usual, standing)
            checkup.findings += observations.check_sensed_terms(checkup.observations, bool(contract.statistics))
            checkup.checked.append("observations")

    def _with_motors_on(self, operator: Operator, directions: Directions) -> None:
        checkup = self._checkup
        bench = operator.bench
        bench.hold()
        checkup.findings += motion.check_joints(operator, directions)
        checkup.checked.append("directions")
        if checkup.safe:
            checkup.findings += motion.check_zeros(operator) + motion.check_feet(bench)
            checkup.checked.append("zeros")
        if checkup.safe:
            self._observed = observations.observe(bench) if bench.header.policy else None
            self._shaken = motion.shake(operator)
            operator.say("Twitching every joint, to measure the IMU's delay. This takes about 10 s.")
            self._twitches = imu_delay.twitch(bench)
            checkup.checked.append("response")
