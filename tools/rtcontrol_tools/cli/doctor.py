"""The command `rtcontrol doctor`."""

from typing import TYPE_CHECKING

import msgspec

from rtcontrol_tools.cli.run import chosen_backend

if TYPE_CHECKING:
    from rtcontrol_tools.bringup.doctor import Checkup


def doctor(
    robot: str,
    /,
    *,
    move: bool = False,
    policy: str | None = None,
    emulate: bool = False,
    hardware: bool = False,
    truth: str | None = None,
    json: bool = False,
) -> int:
    """Check the robot file, the policy, the computer, the buses and the robot, and say how to fix each problem.

    Parameters
    ----------
    robot
        A bundled robot's name or a robot file.
    move
        Also move each joint a little, and ask you which joint moved. The robot must hang in the air.
    policy
        A shipped policy's name, a policy file, or `none`. By default, the robot's own.
    emulate
        Check emulated devices.
    hardware
        Check the real robot. This is the default.
    truth
        With --emulate: a robot file with the true ids, signs, zeros and IMU mounting.
    json
        Print the result as one JSON object.
    """
    chosen_backend(False, emulate, hardware)  # This refuses --emulate together with --hardware.
    from rtcontrol_tools.bringup.doctor import doctor
    from rtcontrol_tools.bringup.operator import interruptible
    from rtcontrol_tools.text import plain

    with interruptible("The motors are limp."):
        checkup = doctor(robot, emulate, truth, policy, move)
    if json:
        # msgspec writes NaN as null. The standard library would write NaN, which is not JSON.
        print(msgspec.json.encode({"safe": checkup.safe, **msgspec.to_builtins(checkup)}).decode())
    else:
        print("\n".join(map(plain, _lines(checkup))))
    return 0 if checkup.safe else 1


def _lines(checkup: "Checkup") -> list[str]:
    """Return the measurements, the findings and the verdict, as lines of text."""
    lines = [f"Calibration: {checkup.calibration or 'none, so the signs and zeros are those of the robot file'}."]
    if checkup.simulation:
        lines.append(f"Simulation: {checkup.simulation}")
    for name, time_us in checkup.timing_us.items():
        lines.append(f"{name}: {time_us:.0f} us, of a period of {checkup.period_us:.0f} us")
    for name, joint in checkup.joints.items():
        gain = "unknown" if joint.gain is None else f"{joint.gain:.2f}"
        delays = f"trails its command by {_milliseconds(joint.delay_s)}, dead time {_milliseconds(joint.dead_time_s)}"
        lines.append(f"{name}: {delays}, gain {gain}")
    if checkup.imu_delay_s is not None:
        lines.append(f"The IMU responds {_milliseconds(checkup.imu_delay_s)} after the joints.")
    if checkup.observations:
        lines.append(
            f"For each observation term, the value that differs most from {checkup.compared_with} "
            "(in the units of the network's input):"
        )
    for fit in checkup.observations:
        lines.append(
            f"  {fit.term}: {fit.value} is {fit.mean:.3f}, against {fit.trained_mean:.3f} +- {fit.trained_std:.3f}"
        )
    lines += [f"{finding.severity}: {finding.text} {finding.fix}".strip() for finding in checkup.findings]
    lines.append(f"Checked: {', '.join(checkup.checked)}.")
    return [*lines, _verdict(checkup)]


def _verdict(checkup: "Checkup") -> str:
    if not checkup.safe:
        return f"{checkup.robot} is not safe to run. Fix the problems, and check again."
    verdict = f"No problem found with {checkup.robot}."
    if any(finding.severity == "warning" for finding in checkup.findings):
        verdict = f"{checkup.robot} can run, but read the warnings above first."
    if "response" not in checkup.checked:
        verdict += " Only --move can show a wrong sign, zero or id."
    return verdict


def _milliseconds(seconds: float | None) -> str:
    return "unknown" if seconds is None else f"{seconds * 1e3:.0f} ms"
