"""Mistakes in a robot file that allow it to be opened and simulated, but must keep hardware from being armed."""

from pathlib import Path

from rtcontrol.robot.actuators import actuators_path
from rtcontrol.robot.calibration import calibration_path
from rtcontrol.robot.schema import Robot


def objections_to_arming(robot: Robot, is_real: bool = False) -> list[str]:
    """Return each reason why the hardware must not be armed, with the edit that removes it.

    `is_real` is false for emulated hardware, which is built as its robot file says and so needs no calibration.
    """
    objections = list(robot.calibration_status.objections)
    if is_real and not objections and _lacks_calibration(robot):
        objections.append(
            f"{robot.source} has no calibration, so a wrong sign or zero could drive a joint into its stop. Run "
            f"`rtcontrol calibrate`, or put this robot's {calibration_path(Path(robot.source)).name} beside that "
            'file. If you know that its ids, signs and zeros are right, add calibration = "none" at its top.'
        )
    # A joint with no angle limits may be a wheel, which needs no kp.
    limp = [
        name
        for name, joint in robot.joints.items()
        if joint.drive in ("pd", "torque") and joint.kp == 0 and joint.limits_rad != "none"
    ]
    if limp:
        objections.append(
            f"{robot.source}: kp is 0 at {', '.join(limp)}. The robot rises, stands and lowers with the robot file's "
            'gains, so those joints would be limp. Give each a kp, or set drive = "passive" if it has no motor.'
        )
    return objections


def _lacks_calibration(robot: Robot) -> bool:
    """Return whether a robot that can be calibrated has no calibration, and its file does not say that it needs none.

    A calibration tells the actuators apart by their ids, so a robot without ids cannot have one.
    """
    has_ids = any(joint.id is not None for joint in robot.joints.values())
    return has_ids and robot.calibration is None and robot.calibration_status.path is None


def calibration_notice(robot: Robot) -> str:
    """Return one sentence that tells the operator where the signs and zeros come from."""
    if robot.calibration_status.path is None:
        return f"No calibration is used: the ids, signs and zeros are those of {robot.source}."
    return f"Using the calibration {robot.calibration_status.path}, in place of the robot file's ids, signs and zeros."


def unused_gains_notice(robot: Robot, truth: Robot) -> str | None:
    """Return a notice if the robot of `--truth` has other gains at joints that are sent theirs, where they cannot act.

    Only a position servo has gains of its own. Any other actuator is made weaker by the actuator file's `gain`.
    """
    differing = [
        name
        for name, joint in robot.joints.items()
        if joint.drive in ("pd", "torque") and (joint.kp, joint.kd) != (truth.joints[name].kp, truth.joints[name].kd)
    ]
    if not differing:
        return None
    return (
        f"The kp and kd in {truth.source} have no effect at {', '.join(differing)}, because those actuators are sent "
        "the gains of the robot file or the policy. To emulate weaker actuators, put a line such as "
        f"every_joint.gain = 0.5 in {actuators_path(truth.source).name}."
    )
