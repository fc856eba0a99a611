"""Showing margins: as a table, in sentences, and as a page with a plot of each sweep."""

import html
import io
from collections.abc import Sequence
from typing import Any

from rtcontrol_tools.margins.fleet import Result
from rtcontrol_tools.margins.measure import Margins
from rtcontrol_tools.margins.sweeps import SHAKING, Margin, Sweep, falls, shakes

Rows = list[list[str]]  # A table, whose first row holds the titles.
BLUE = "#1f6fb2"
RED = "#c0392b"
GREEN = "#1e8449"
PAGE_OPENING = '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="generator" content="rtcontrol trials">'
STYLE = """body { font: 16px/1.5 system-ui, sans-serif; max-width: 70em; margin: 2em auto; padding: 0 1em }
td, th { padding: 0.2em 1em; text-align: right; border-bottom: 1px solid #ddd } table { border-collapse: collapse }
td:first-child, th:first-child { text-align: left } svg { max-width: 100%; height: auto; margin-top: 1em }"""


def margins_table(margins: Margins, sweeps: Sequence[Sweep]) -> Rows:
    """Return a row for each sweep."""
    rows = [["Condition", "Shakes at", "Falls at", "Tried to", "This robot"]]
    for sweep in sweeps:
        margin = margins.margins[sweep.key]
        values = (margin.shakes_at, margin.falls_at, margin.tried_to, margin.robot)
        rows.append([sweep.title, *("-" if value is None else sweep.show(value) for value in values)])
    return rows if margins.identified else [row[:-1] for row in rows]


def describe_result(result: Result) -> str:
    """Return a clause such as "16 of 16 runs stay up, with a shake of 0.2 rad/s, at 0.5 m/s"."""
    words = f"{result.up} of {result.runs} runs stay up"
    if result.shake_rad_s is not None:
        words += f", with a shake of {result.shake_rad_s:.2f} rad/s"
    return words if result.speed_m_s is None else f"{words}, at {result.speed_m_s:.2f} m/s"


def verdict(margins: Margins) -> list[str]:
    """Return the sentences that go with the table."""
    lines = [f"With ideal actuators, {describe_result(margins.ideal)}."]
    if margins.identified is None:
        if falls(margins.ideal):
            lines.append(
                "The policy falls even with ideal actuators. Unless it was adapted to a robot with delay, check its "
                "export and the model."
            )
        return lines
    lines.append(f"With this robot's actuators, {describe_result(margins.identified)}.")
    if margins.from_identified:
        return [*lines, "Each row starts from this robot's actuators, and changes one condition."]
    trouble = "shakes" if shakes(margins.identified, margins.ideal) and not falls(margins.identified) else "falls"
    return [
        *lines,
        f"The policy {trouble} on this robot, so each row starts from ideal actuators. `rtcontrol adapt` may help.",
    ]


def margins_page(margins: Margins, sweeps: Sequence[Sweep]) -> str:
    """Return the HTML page of a policy's margins."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 6), layout="constrained")
    for index, sweep in enumerate(sweeps):
        _plot_sweep(figure.add_subplot(2, 4, index + 1), sweep, margins.margins[sweep.key], margins.ideal)
    method = (
        f"Each point is {margins.ideal.runs} simulated runs of {margins.seconds:g} s. Blue is the shake, and the "
        f"dotted line marks {SHAKING:g} times the ideal robot's shake. Red is the share of runs that fell. Green "
        "marks the identified robot."
    )
    title = f"Margins of {margins.policy} on {margins.robot}"
    return page(title, [*verdict(margins), method], margins_table(margins, sweeps), figure)


def page(title: str, paragraphs: Sequence[str], rows: Rows, figure: Any) -> str:
    """Return a self-contained HTML page with some text, a table and a matplotlib figure."""
    picture = io.StringIO()
    figure.savefig(picture, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    svg = picture.getvalue()
    parts = [PAGE_OPENING, f"<title>{html.escape(title)}</title>"]
    parts += [f"<style>{STYLE}</style>", f"<h1>{html.escape(title)}</h1>"]
    parts += [f"<p>{html.escape(paragraph)}</p>" for paragraph in paragraphs]
    parts.append("<table>")
    for index, row in enumerate(rows):
        tag = "td" if index else "th"
        parts.append("<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>")
    return "\n".join([*parts, "</table>", svg[svg.index("<svg") :], "</html>"])


def _plot_sweep(axes: Any, sweep: Sweep, margin: Margin, ideal: Result) -> None:
    scale = sweep.shown_per_unit
    values = [point.value * scale for point in margin.points]
    axes.plot(values, [point.result.shake_rad_s for point in margin.points], ".-", color=BLUE)
    if ideal.shake_rad_s is not None:
        axes.axhline(SHAKING * ideal.shake_rad_s, color=BLUE, linestyle=":")
    if margin.robot is not None and margin.robot_range:
        axes.axvline(margin.robot * scale, color=GREEN)
        axes.axvspan(*(end * scale for end in margin.robot_range), color=GREEN, alpha=0.15)
    axes.set_xlabel(f"{sweep.title} ({sweep.unit})" if sweep.unit else sweep.title)
    axes.set_ylabel("Shake (rad/s)", color=BLUE)
    axes.set_ylim(bottom=0)
    right = axes.twinx()
    right.plot(values, [100 * (1 - point.result.up / point.result.runs) for point in margin.points], ".-", color=RED)
    right.set_ylabel("Fell (%)", color=RED)
    right.set_ylim(-2, 102)
