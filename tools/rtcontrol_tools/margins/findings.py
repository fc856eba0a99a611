"""The check with which `rtcontrol doctor` simulates a policy on the actuators that `rtcontrol identify` measured."""

from rtcontrol.errors import InputError
from rtcontrol_tools.report.checks.finding import Finding

THIN_MARGIN_STEPS = 0.5  # Warn if less extra delay than this many policy steps makes the robot fall.
ADAPT = "Run `rtcontrol adapt`, and use the policy that it writes. `rtcontrol margins` shows the details."


def check_margins(robot_file: str, policy: str | None, emulate: bool) -> list[Finding]:
    """Simulate the policy with the identified actuators, and say how much more delay it tolerates."""
    # These need MuJoCo, which `doctor` itself can do without.
    from rtcontrol_tools.margins.fleet import Trial
    from rtcontrol_tools.margins.measure import measure_margins
    from rtcontrol_tools.margins.show import describe_result
    from rtcontrol_tools.margins.subject import load_subject
    from rtcontrol_tools.margins.sweeps import falls

    try:
        robot, choice = load_subject(robot_file, policy, emulate)
        margins, _ = measure_margins(robot, choice, Trial(runs=8, seconds=6), only=["delay_s"])
    except InputError as error:
        return [Finding("margins", "note", f"The policy's margins on this robot could not be simulated: {error}")]
    assert margins.identified
    text = f"Simulated with the identified actuators, {describe_result(margins.identified)}."
    if not margins.from_identified:
        text += f" With ideal ones, {describe_result(margins.ideal)}."
        is_worse = falls(margins.identified) and margins.identified.up < margins.ideal.up
        return [Finding("margins", "problem" if is_worse else "warning", text, ADAPT)]
    delay = margins.margins["delay_s"]
    delay_s = delay.robot or 0.0
    if delay.falls_at is None:
        return [Finding("margins", "note", f"{text} No run falls with up to {delay.tried_to * 1e3:.0f} ms of delay.")]
    text += f" The delay is {delay_s * 1e3:.0f} ms, and falls start at {delay.falls_at * 1e3:.0f} ms."
    if (delay.falls_at - delay_s) * choice.contract.rate_hz < THIN_MARGIN_STEPS:
        return [Finding("margins", "warning", text, ADAPT)]
    return [Finding("margins", "note", text)]
