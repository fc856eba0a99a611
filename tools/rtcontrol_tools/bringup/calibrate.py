"""`rtcontrol calibrate`: measuring which actuator moves each joint, its zero and its sign, and the IMU's mounting."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
import numpy as np

from rtcontrol.errors import InputError, RunError
from rtcontrol.files import require_writable, write_bytes
from rtcontrol.robot.calibration import (
    Calibration,
    JointCalibration,
    calibrated,
    calibration_places,
    read_calibration,
)
from rtcontrol.robot.file import BUNDLED, find, read_robot_file
from rtcontrol.robot.schema import Robot
from rtcontrol.state import Floats, Table
from rtcontrol_tools.bringup.bench import Bench, bench_settings, on_bench
from rtcontrol_tools.bringup.host import unopened_devices
from rtcontrol_tools.bringup.imu_mounting import measure_mounting, unit
from rtcontrol_tools.bringup.operator import Operator, TryAgain, require_person
from rtcontrol_tools.bringup.words import Directions, degrees, reference_rad, roomier_way

TRIES = 5  # The number of attempts at each step.
SETTLE_S = 0.05  # The wait before a sample.
SAMPLE_S = 0.05  # The readings are averaged over this long.
TURN_RAD = math.radians(30)
LEAST_TURN_RAD = 0.2
STILL_RAD = 0.02  # The most that a joint may move while its zero is sampled.
MAX_MISMATCH_RAD = math.radians(25)  # The largest angle between how a motor moved and its row of a coupling's matrix.
HEADER = b"# Written by `rtcontrol calibrate`. These values replace those of the robot file.\n"
T = TypeVar("T")


def calibrate(robot_file: str, emulate: bool = False, truth: str | None = None) -> tuple[Calibration, Path | None]:
    """Lead the operator through a calibration, with the motors limp. Return it, and the path that it was saved at.

    A bundled robot can only be practised on under emulation, and its calibration is not saved.
    """
    settings = bench_settings(robot_file, emulate, truth, policy="none")
    opened_as = find(robot_file, "robot", BUNDLED, ".toml")
    robot, stated = read_robot_file(opened_as)
    path = _path_to_save_at(robot, opened_as, emulate)
    attended = require_person(emulate, "calibrate")
    directions = Directions(robot)
    with on_bench(msgspec.structs.replace(settings, read_only=True)) as bench:
        operator = Operator(bench, attended)
        bench.prepare()
        operator.say("The motors stay limp. Hang the robot up. Ctrl-C ends this, and saves nothing.")
        if notice := directions.notice():
            operator.say(notice)
        if operator.hands:
            operator.say("This robot is emulated, so each step is done for you.")
            operator.hands.held = {name: joint.stand_rad for name, joint in robot.joints.items()}
        joints = _measure_joints(operator, directions)
        operator.say("\nThe IMU")
        mounting = _with_retries(operator, functools.partial(measure_mounting, operator))
    # A calibration that several robot files share keeps the name of the robot that it was first made for.
    name = read_calibration(path).robot if robot.calibration and path and path.exists() else robot.name
    calibration = Calibration(robot=name, imu_mounting_rpy_rad=mounting, joints=joints, replaced=stated)
    calibrated(robot, calibration, "The calibration was not saved")  # This raises if the calibration would not load.
    if path:
        write_bytes(path, HEADER + msgspec.toml.encode(calibration))
    return calibration, path


def _path_to_save_at(robot: Robot, opened_as: Path, emulate: bool) -> Path | None:
    """Choose the calibration's path, and check that it is writable before the operator does all the work."""
    source = Path(robot.source)
    if source.parent == BUNDLED.resolve():
        if not emulate:
            raise InputError(f"{source.stem} is bundled. Make your own copy with `rtcontrol init {source.stem}`.")
        return None
    candidates = calibration_places(robot, opened_as, emulate)
    if not candidates:
        raise InputError(f'{source} says calibration = "none", so a calibration would not be used. Remove that line.')
    # If the calibration is a link, the file that it points to is replaced.
    path = next((place.resolve() for place in candidates if place.exists()), candidates[0])
    require_writable(path)
    return path


def _with_retries(operator: Operator, step: Callable[[], T]) -> T:
    for _ in range(TRIES):
        try:
            return step()
        except TryAgain as problem:
            operator.say(f"{problem} Once more.")
    raise RunError(f"that step failed {TRIES} times, so nothing is saved. `rtcontrol doctor` checks the devices.")


def _measure_joints(operator: Operator, directions: Directions) -> dict[str, JointCalibration]:
    """Measure the joints one at a time. Joints that share motors are measured together."""
    robot = operator.bench.robot
    coupling_of = {name: coupling for coupling in robot.couplings.values() for name in coupling.joints}
    done: dict[str, JointCalibration] = {}
    for name in robot.joints:
        if name in done:
            continue
        coupling = coupling_of.get(name)
        names = coupling.joints if coupling else [name]
        matrix = np.array(coupling.matrix if coupling else [[1.0]])
        operator.say(f"\nJoint {len(done) + 1} of {len(robot.joints)}: {' with '.join(names)}")
        step = functools.partial(_measure_group, operator, names, matrix, directions, done)
        for joint, measured in _with_retries(operator, step).items():
            done[joint] = measured
            operator.say(
                f"{joint} is {measured.actuator}, with sign {measured.sign:+d} and zero_rad {measured.zero_rad:.3f}."
            )
    return done


def _measure_group(
    operator: Operator, names: list[str], matrix: Floats, directions: Directions, done: dict[str, JointCalibration]
) -> dict[str, JointCalibration]:
    """Measure one joint, or the joints of one coupling.

    Each row of the coupling's `matrix` is assigned to the actuator whose motion matches that row best.
    """
    robot = operator.bench.robot
    actuators = list(robot.joints.values())
    angles_rad = [reference_rad(robot.joints[name]) for name in names]
    readings_rad, turns_rad = _turn_each(operator, dict(zip(names, angles_rad, strict=True)), directions)
    turns_rad /= np.array([[actuator.gear] for actuator in actuators]) * np.linalg.norm(matrix, axis=1).min()
    moved = _moved_actuators(robot, turns_rad, done)

    def cosines(order: Sequence[int]) -> Floats:
        return np.array([unit(turns_rad[index]) @ unit(row) for index, row in zip(order, matrix, strict=True)])

    order = max(itertools.permutations(moved), key=lambda order: float(np.square(cosines(order)).sum()))
    if abs(cosines(order)).min() < math.cos(MAX_MISMATCH_RAD):
        found = (turns_rad[list(order)] / abs(turns_rad[moved]).max()).round(1).tolist()
        raise TryAgain(
            f"The motors turned as {found}, which does not fit the coupling's matrix with any signs. Check `matrix` "
            "in the robot file."
        )
    calibrations = {}
    for name, index, cosine, motor_rad in zip(names, order, cosines(order), matrix @ angles_rad, strict=True):
        gear = robot.joints[name].gear
        if np.ptp(readings_rad[:, index]) > STILL_RAD * gear:
            raise TryAgain("The joint was not held still at the first angle.")
        sign: Literal[1, -1] = 1 if cosine > 0 else -1
        zero_rad = float(readings_rad[:, index].mean() - sign * gear * motor_rad)
        # An encoder's count of whole turns at power-up is arbitrary, so whole turns are removed from the zero.
        zero_rad = math.remainder(zero_rad, _encoder_turn_rad(robot, list(robot.joints)[index]))
        calibrations[name] = JointCalibration(actuators[index].address, sign, round(zero_rad, 4))
    return calibrations


def _moved_actuators(robot: Robot, turns_rad: Floats, done: dict[str, JointCalibration]) -> list[int]:
    """Return the actuators that moved, one for each joint that was turned. `turns_rad` is (actuators, those joints)."""
    count = turns_rad.shape[1]
    addresses = [joint.address for joint in robot.joints.values()]
    joint_of = {measured.actuator: name for name, measured in done.items()}
    all_motion_rad = np.linalg.norm(turns_rad, axis=1)
    # Ignore the motion of joints that are already calibrated, since their actuators are known.
    motion_rad = np.where([address in joint_of for address in addresses], 0, all_motion_rad)
    moved: list[int] = np.argsort(-motion_rad)[:count].tolist()
    if motion_rad[moved].min() < LEAST_TURN_RAD:
        most_moved = addresses[int(all_motion_rad.argmax())]
        if all_motion_rad.max() > LEAST_TURN_RAD and most_moved in joint_of:
            raise TryAgain(f"Only {joint_of[most_moved]} moved.")
        raise TryAgain("Not every actuator moved far enough." if count > 1 else "No actuator moved far enough.")
    if (motion_rad > motion_rad[moved].min() / 2).sum() > count:
        raise TryAgain(f"More than {count} actuators moved." if count > 1 else "More than one actuator moved.")
    return moved


def _encoder_turn_rad(robot: Robot, name: str) -> float:
    """Return the actuator angle of one turn of a joint's encoder, or infinity if it never loses count of its turns."""
    for kind, wiring in unopened_devices(robot):
        if wiring.name == robot.joints[name].device:
            return kind.encoder_turns_rad(wiring).get(name, math.inf)
    return math.inf


def _turn_each(operator: Operator, pose: dict[str, float], directions: Directions) -> tuple[Floats, Floats]:
    """Have the joints held in this pose, and then turned one at a time.

    Returns the readings in the pose, with shape (ticks, actuators), and how far each actuator moved as each joint's
    angle grew, with shape (actuators, joints).
    """
    for name, angle in pose.items():
        how = f"{directions(name, 1 if angle > 0 else -1)}, from its zero" if angle else directions.zero(name)
        operator.place(f"Hold {name} at exactly {degrees(angle)}: {how}.", name, angle)
    readings_rad = _sample(operator.bench)["reading"]["position"]
    turns_rad = []
    for name, angle in pose.items():
        direction = roomier_way(operator.bench.robot.joints[name], angle)
        which = name if len(pose) > 1 else "it"
        instruction = (
            f"Turn {which} about {degrees(TURN_RAD)} {directions(name, direction)}, and keep the other joints still."
        )
        operator.place(instruction, name, angle + direction * TURN_RAD)
        turned_rad = _sample(operator.bench)["reading"]["position"]
        turns_rad.append(direction * (turned_rad.mean(axis=0) - readings_rad.mean(axis=0)))
        if len(turns_rad) < len(pose):
            operator.place(f"Turn it back to {degrees(angle)}.", name, angle)
    return readings_rad, np.transpose(turns_rad)


def _sample(bench: Bench) -> Table:
    """Return SAMPLE_S seconds of records. Raises TryAgain if an actuator has stopped answering."""
    bench.play(SETTLE_S)
    records = bench.play(SAMPLE_S)
    stale = records["tick"]["now_ns"][-1] - records["reading"]["stamp_ns"][-1] > bench.robot.timeout_ns
    if stale.any():
        silent = [joint.address for joint in itertools.compress(bench.robot.joints.values(), stale)]
        raise TryAgain(f"No reading comes from {', '.join(silent)}: check the cable.")
    return records
