"""The outcome of an identification: its score on motion that was not fitted, and whether that is good enough."""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from rtcontrol.robot.actuators import Actuator
from rtcontrol.robot.schema import Robot
from rtcontrol.state import Floats
from rtcontrol_tools.identify.recording import Recording

# A fit must predict the positions much better than the targets alone do. The fit's RMS error may be at most these
# shares of the RMS of (target - position): over all joints, and for each single joint.
MAX_SHARE = 0.5
MAX_JOINT_SHARE = 0.75
# A joint that errs by more than this is not explained, however far it was from its targets. A policy's actions are only
# a few times as large, and good fits to real, heavily loaded servos err by half as much.
MAX_JOINT_ERROR_RAD = 0.075
CLOSE_RAD = 0.003  # An overall error this small always passes, whatever the targets' error.
CLOSE_JOINT_RAD = 0.008  # The same for a single joint.
WORSE_THAN_IDEAL = 1.1  # A fit is rejected if its error is over this many times the error with ideal actuators.
SAME_RAD = 0.0005  # Two errors that differ by less than this count as equal.
# A value is "open", meaning that the data do not determine it, if its range is wider than OPEN_SHARE of the value and
# also wider than its entry in NEGLIGIBLE. All entries but the delay are first multiplied by the joint's kp.
OPEN_SHARE = 0.5
NEGLIGIBLE = {"delay_s": 0.004, "friction_nm": 0.001, "damping_nm_s_rad": 0.002, "armature_kg_m2": 2e-5}
OPEN_GAIN_SHARE = 0.2  # This replaces OPEN_SHARE for the gain.


class Playback(NamedTuple):
    """A test recording, and the positions that the simulator predicts for it. Each has the shape (rows, joints)."""

    recording: Recording
    fitted: Floats
    ideal: Floats


class JointResult(msgspec.Struct):
    """One joint's values, and its root mean square position errors in the test."""

    values: Actuator
    open: list[str]  # The keys of the values that the data do not determine.
    error_rad: float
    ideal_error_rad: float
    target_error_rad: float  # The RMS of (target - recorded position).


class Identification(msgspec.Struct):
    """What `rtcontrol identify --json` prints. Errors are root mean squares over all fitted joints and test rows."""

    robot: str
    good: bool
    objection: str | None  # Why the fit is bad, if it is.
    error_rad: float
    ideal_error_rad: float
    delay_s: float  # The mean over the joints.
    joints: dict[str, JointResult]
    not_fitted: list[str]  # The driven joints that did not move.
    tested_on: list[str]
    trainers: dict[str, dict[str, dict[str, float]]] = {}  # See `trainers.trainer_values`.
    path: str | None = None  # The actuator file that was saved.
    in_use: bool = False  # Whether that file is where the simulator looks for it.
    emulated: bool = False  # Whether the robot that was measured was a simulated one.
    plot: str | None = None
    trainers_path: str | None = None  # The text file with `trainers`, as code to paste.
    recordings: list[str] = []  # The files that hold the robot's motion, if it was moved.


def judge(robot: Robot, joints: dict[str, Actuator], playbacks: list[Playback]) -> Identification:
    """Score the fitted actuators on the test recordings."""
    errors = {name: _errors(name, playbacks) for name in joints}
    results = {}
    for name, actuator in joints.items():
        kp = max(_column(each.recording, each.recording.command["kp"], name).max(initial=0) for each in playbacks)
        results[name] = JointResult(actuator, _open_keys(actuator, kp), *_rms(errors[name]))
    error_rad, ideal_rad, target_rad = _rms(np.concatenate(list(errors.values())))
    unexplained = [
        name
        for name, result in results.items()
        if not result.error_rad <= max(MAX_JOINT_SHARE * result.target_error_rad, CLOSE_JOINT_RAD)
    ]
    worst = max(results, key=lambda name: results[name].error_rad)
    objection = None
    if not error_rad <= max(MAX_SHARE * target_rad, CLOSE_RAD):
        objection = (
            f"Simply taking each position to equal its target predicts nearly as well, within {target_rad * 1e3:.1f} "
            "mrad."
        )
    elif error_rad > WORSE_THAN_IDEAL * ideal_rad + SAME_RAD:
        objection = "Ideal actuators predict the positions better."
    elif unexplained:
        objection = f"The fit does not explain the motion of {', '.join(unexplained)}."
    elif results[worst].error_rad > MAX_JOINT_ERROR_RAD:
        objection = (
            f"At {worst} it errs by {results[worst].error_rad * 1e3:.0f} mrad, and a usable fit errs by under "
            f"{MAX_JOINT_ERROR_RAD * 1e3:.0f}. If the test has higher loads or gains, fit such a recording too."
        )
    return Identification(
        robot=robot.name,
        good=objection is None,
        objection=objection,
        error_rad=error_rad,
        ideal_error_rad=ideal_rad,
        delay_s=float(np.mean([actuator.delay_s for actuator in joints.values()])),
        joints=results,
        not_fitted=[name for name, joint in robot.joints.items() if joint.drive != "passive" and name not in joints],
        tested_on=[each.recording.name for each in playbacks],
    )


def _column(recording: Recording, values: Floats, name: str) -> Floats:
    """Return a joint's column of `values`, which is empty if the recording lacks the joint."""
    return values[:, recording.joints.index(name)] if name in recording.joints else np.zeros(0)


def _errors(name: str, playbacks: list[Playback]) -> Floats:
    """Return the errors of the fit, of ideal actuators and of the targets, with the shape (rows, 3)."""
    parts = []
    for recording, fitted, ideal in playbacks:
        targets = np.where(recording.command["kp"] > 0, recording.command["position"], ideal)  # Limp joints have none.
        errors = [_column(recording, each - recording.position, name) for each in (fitted, ideal, targets)]
        parts.append(np.column_stack(errors))
    return np.concatenate(parts)


def _rms(errors: Floats) -> list[float]:
    return [math.sqrt(np.mean(column**2)) for column in errors.T]


def _open_keys(actuator: Actuator, kp: float) -> list[str]:
    keys = []
    for key, (low, high) in actuator.ranges.items():
        negligible = NEGLIGIBLE.get(key, 0.0) * (1 if key == "delay_s" else kp)
        share = OPEN_GAIN_SHARE if key == "gain" else OPEN_SHARE
        if high - low > max(share * getattr(actuator, key), negligible):
            keys.append(key)
    return keys
