"""Formats the result of an identification as text for the terminal."""

import shlex

from rtcontrol_tools.identify.result import Identification, JointResult

# Each value's heading, and the factor from its SI unit to the heading's unit.
COLUMNS = {
    "delay_s": ("delay, ms", 1e3),
    "gain": ("gain", 1),
    "friction_nm": ("friction, N m", 1),
    "damping_nm_s_rad": ("damping, N m s", 1),
    "armature_kg_m2": ("armature, kg m2", 1),
    "load_friction": ("load friction", 1),
    "stiction": ("stiction", 1),
    "stiction_speed_rad_s": ("its speed, rad/s", 1),
    "supply_sag": ("supply sag", 1),
    "stall_torque_nm": ("stall, N m", 1),
    "free_speed_rad_s": ("free speed, rad/s", 1),
    "peak_torque_nm": ("peak, N m", 1),
}


def summary_lines(result: Identification, robot: str) -> list[str]:
    """Return the values, the score and the next step. `robot` is the robot as the user named it."""
    score = (
        f"On {', '.join(result.tested_on)}, which was not fitted, the simulated joints err by "
        f"{result.error_rad * 1e3:.1f} mrad. With ideal actuators they err by {result.ideal_error_rad * 1e3:.1f} mrad."
    )
    pictures = f"The plot is {result.plot}."
    if result.recordings:
        pictures += f" The motion is in {' and '.join(result.recordings)}."
    if not result.good:
        causes = (
            "Check that the limbs moved freely, that the body was fixed or had an IMU, and that the gains, the joints' "
            "signs and zeros, and the model's masses are right."
        )
        return [score, pictures, f"The fit is bad, so it was not saved. {result.objection} {causes}"]
    lines = [*_table(result), "", *_open_lines(result), score, pictures]
    lines.append(f"The same values for Isaac Lab, mjlab and MuJoCo Playground are in {result.trainers_path}.")
    if result.not_fitted:
        lines.append(f"These joints did not move, and were not fitted: {', '.join(result.not_fitted)}.")
    if not result.in_use:
        return [
            *lines,
            f"Saved {result.path}. To use it, put it beside the robot file, as NAME.actuators.toml.",
        ]
    margins = shlex.join(["rtcontrol", "margins", robot, "--policy", "FILE", *["--emulate"] * result.emulated])
    return [*lines, f"Saved {result.path}. Next, see what your policy tolerates: `{margins}`."]


def _table(result: Identification) -> list[str]:
    keys = [key for key in COLUMNS if any(key in joint.values.ranges for joint in result.joints.values())]
    rows = [["joint", *(COLUMNS[key][0] for key in keys), "error, mrad", "ideal"]]
    for name, joint in result.joints.items():
        errors = (f"{joint.error_rad * 1e3:.1f}", f"{joint.ideal_error_rad * 1e3:.1f}")
        rows.append([name, *(_cell(joint, key) for key in keys), *errors])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _cell(joint: JointResult, key: str) -> str:
    if key not in joint.values.ranges:
        return "-"
    value = getattr(joint.values, key) * COLUMNS[key][1]
    return f"{round(value, 1 if key == 'delay_s' else 4):.3g}" + ("?" if key in joint.open else "")


def _open_lines(result: Identification) -> list[str]:
    lines = []
    for key, (heading, factor) in COLUMNS.items():
        ranges = [joint.values.ranges[key] for joint in result.joints.values() if key in joint.open]
        if ranges:
            low = round(factor * min(low for low, _ in ranges), 5)
            high = round(factor * max(high for _, high in ranges), 5)
            where = f"at {len(ranges)} of {len(result.joints)} joints"
            reason = " A wrong mass in the model can look like a wrong gain." if key == "gain" else ""
            lines.append(f"  {heading}: {low:.3g} to {high:.3g}, {where}.{reason}")
    if not lines:
        return ["The data determine all of these values."]
    return [
        "The data do not determine the values that are marked with ?. The file keeps each one's possible range:",
        *lines,
    ]
