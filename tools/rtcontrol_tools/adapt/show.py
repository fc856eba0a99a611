"""Showing how an adapted policy compares with its original: as a table, and as a page."""

from pathlib import Path

from rtcontrol_tools.adapt.train import COMPARISON, Comparison
from rtcontrol_tools.margins.fleet import Result
from rtcontrol_tools.margins.show import BLUE, RED, Rows, page

TITLES = ("Runs up", "Shake (rad/s)", "Speed (m/s)")


def _cases(comparison: Comparison) -> dict[str, Result]:
    return {
        "Original, ideal actuators": comparison.ideal,
        "Original, this robot": comparison.original,
        "Adapted, this robot": comparison.adapted,
        "Adapted, half the delay, full strength": comparison.adapted_milder,
    }


def comparison_table(comparison: Comparison) -> Rows:
    """Return a row for each of the four trials."""
    rows = [["Policy and robot", *TITLES]]
    for name, result in _cases(comparison).items():
        figures = ["-" if value is None else f"{value:.2f}" for value in (result.shake_rad_s, result.speed_m_s)]
        rows.append([name, f"{result.up} of {result.runs}", *figures])
    return rows


def outcome(comparison: Comparison, out: Path) -> str:
    """Return the sentences that say whether the adapted policy was written."""
    if comparison.objection:
        return f"No policy was written, because {comparison.objection}."
    words = f"Wrote {out}. These figures are simulated, so keep the robot on a tether for its first steps."
    if comparison.adapted.up < comparison.ideal.up - 1:
        words += (
            " The new policy is better, but it still falls. Reduce the robot's delay, or train again with the robot's "
            "actuator file."
        )
    return words


def comparison_page(comparison: Comparison, policy: str, robot: str, out: Path) -> str:
    """Return the HTML page of a comparison."""
    from matplotlib.figure import Figure

    cases = _cases(comparison)
    figure = Figure(figsize=(12, 2.6), layout="constrained")
    all_axes = figure.subplots(1, len(TITLES), sharey=True)
    for axes, title, field in zip(all_axes, TITLES, ("up", "shake_rad_s", "speed_m_s"), strict=True):
        values = [getattr(result, field) or 0 for result in cases.values()]
        axes.barh(list(cases), values, color=["grey", RED, BLUE, BLUE])
        axes.set_title(title)
    all_axes[0].invert_yaxis()
    method = (
        f"Each row is {COMPARISON.runs} simulated runs of {COMPARISON.seconds:g} s, with sensor noise, several "
        "commands and a push, on seeds that training did not use. "
        "Shake is the RMS of the base's angular velocity about its mean."
    )
    return page(
        f"{policy}, adapted to {robot}", [outcome(comparison, out), method], comparison_table(comparison), figure
    )
