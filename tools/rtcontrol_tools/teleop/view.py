"""The text of the terminal's live view."""

from rich.text import Text

from rtcontrol.log.header import Header
from rtcontrol.policy.tuning import NEUTRAL, Tuning, describe
from rtcontrol.runtime.snapshot import JointSnapshot, Snapshot
from rtcontrol.runtime.supervisor import Supervisor
from rtcontrol.state import Mode
from rtcontrol_tools.teleop.status import describe_bus_errors, describe_motion, describe_timing

COLOURS = {Mode.OFF: "white", Mode.HOLDING: "cyan", Mode.RUNNING: "green", Mode.FAULT: "red"}
WARM_C = 10.0  # A joint is flagged as hot once it is within this many degrees of its limit.
NAME_COLUMNS = 26  # Longer joint names are cut.


def live_view(supervisor: Supervisor, rows: int) -> Text:
    """Return the live view, in `rows` lines at most."""
    header = supervisor.header
    state = supervisor.snapshot()
    title = Text(f"{header.robot.name}  ", "bold")
    title.append(f" {state.mode.name} ", f"reverse {COLOURS.get(state.mode, 'yellow')}")
    title.append(f"  {header.settings.backend}{', read-only' * header.settings.read_only}", "not bold")
    for number, controller in enumerate(header.controllers, 1):
        active = controller.name == state.controller
        label = f"{number} {controller.name}"
        title.append(f"  [{label}]" if active else f"  {label}", "" if active else "not bold")
    lines = [title, Text(describe_motion(state)), Text(describe_timing(supervisor, state))]
    if (tuning := Tuning(**state.tuning)) != NEUTRAL:
        lines.append(Text(f"tuning: {describe(tuning)}", "yellow"))
    if state.bus_errors:
        lines.append(Text(describe_bus_errors(state), "yellow" if any(state.bus_errors.values()) else ""))
    if state.mode == Mode.FAULT and header.settings.attended:
        lines.append(Text("Support the robot before Backspace or Start clears this: the servos go limp.", "red"))
    lines += _joint_table(header, state, rows - len(lines))
    return Text("\n", no_wrap=True, overflow="ellipsis").join(lines)


def _joint_table(header: Header, state: Snapshot, rows: int) -> list[Text]:
    """Return the table of joints. If they do not all fit, those with a warning are kept."""
    warnings = {name: _warning(header, name, joint) for name, joint in state.joints.items()}
    room = len(warnings) if len(warnings) < rows else max(rows - 2, 0)
    shown = sorted(warnings, key=lambda name: not warnings[name])[:room]
    width = min(max(len("joint"), *map(len, warnings)), NAME_COLUMNS)
    lines = [Text(f"{'joint':{width}}  target position  error   rad/s     N m    C", "underline")]
    for name, joint in state.joints.items():
        if name in shown:
            line = (
                f"{name[-width:]:{width}} {joint.target:z7.3f} {joint.position:z8.3f} "
                f"{joint.target - joint.position:z6.3f} {joint.velocity:z7.2f} {joint.torque:z7.2f} "
                f"{f'{joint.temperature_c:.0f}' if joint.temperature_c else '-':>4} {warnings[name]}"
            )
            lines.append(Text(line, "red" if warnings[name] else ""))
    if hidden := len(warnings) - room:
        lines.append(Text(f"and {hidden} more: make the terminal taller."))
    return lines


def _warning(header: Header, name: str, joint: JointSnapshot) -> str:
    if joint.status:
        return f"fault {joint.status:#x}"
    if joint.age_s > header.robot.timeout_ns / 1e9:
        return "silent"
    return "hot" if joint.temperature_c > header.robot.joints[name].max_temperature_c - WARM_C else ""
