"""The status line that is printed when there is no terminal, and the parts of it that the live view shows too."""

import math

import numpy as np

from rtcontrol.runtime.snapshot import Snapshot
from rtcontrol.runtime.supervisor import Supervisor


def status_line(supervisor: Supervisor) -> str:
    """Return one line that sums up the robot's state."""
    state = supervisor.snapshot()
    name, worst = max(state.joints.items(), key=lambda item: abs(item[1].target - item[1].position))
    parts = [
        f"{state.mode.name.lower()} {state.controller}",
        describe_motion(state),
        describe_timing(supervisor, state),
    ]
    parts.append(f"furthest from its target: {name}, {worst.target - worst.position:+.3f} rad")
    name, hottest = max(state.joints.items(), key=lambda item: item[1].temperature_c)
    if hottest.temperature_c:
        parts.append(f"hottest: {name}, {hottest.temperature_c:.0f} C")
    if state.bus_errors:
        parts.append(describe_bus_errors(state))
    return "; ".join(parts)


def describe_motion(state: Snapshot) -> str:
    """Return the command, the tilt and the battery's voltage."""
    command = " ".join(f"{value:+z.2f}" for value in state.command)
    tilt_deg = math.degrees(math.atan2(math.hypot(*state.gravity[:2]), -state.gravity[2]))
    battery = f", battery {state.battery_v:.1f} V" if state.battery_v else ""
    steering = f"command {command}" if state.clip_frame is None else f"clip frame {state.clip_frame}"
    return f"{steering}, tilt {tilt_deg:.0f} deg{battery}"


def describe_timing(supervisor: Supervisor, state: Snapshot) -> str:
    """Return the rate, and how late and how long the last second's ticks were."""
    ticks = supervisor.last_second()["tick"]
    late, compute = (
        f"{np.median(ticks[key]) / 1e3:.0f}/{ticks[key].max() / 1e3:.0f}" for key in ("late_ns", "compute_ns")
    )
    rate_hz = supervisor.header.robot.rate_hz
    return f"{rate_hz:g} Hz, {state.missed_ticks} missed, late {late} us, compute {compute} us (median/worst)"


def describe_bus_errors(state: Snapshot) -> str:
    """Return each device's count of bus errors."""
    return "bus errors: " + ", ".join(f"{name} {count}" for name, count in state.bus_errors.items())
