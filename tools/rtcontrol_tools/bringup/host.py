"""What `doctor` checks on the computer: its CPU, its timing, its supply, and what the drivers need from it."""

from pathlib import Path

import numpy as np

from rtcontrol.loop.device import Device, Wiring, device_class, find_driver
from rtcontrol.loop.timer import Timer
from rtcontrol.robot.schema import Robot
from rtcontrol.signals import Signals
from rtcontrol.state import Table
from rtcontrol_tools.report.checks.finding import Finding, listed

CPUS = Path("/sys/devices/system/cpu")
LATE_SHARE = 0.25  # A tick that starts later than this share of a period is late.


def check_governor() -> list[Finding]:
    """Warn if a CPU may slow down while it is idle between ticks."""

    def read(folder: Path, name: str) -> str:
        return (folder / f"scaling_{name}").read_text().strip()

    # jetson_clocks leaves the governor alone, and sets the minimum frequency equal to the maximum.
    scalable = [cpu for cpu in CPUS.glob("cpufreq/policy*") if read(cpu, "min_freq") != read(cpu, "max_freq")]
    if not (others := sorted({read(cpu, "governor") for cpu in scalable} - {"performance"})):
        return []
    text = f"The CPU governor is {listed(others)}, which slows the processor between ticks."
    fix = f"Run `echo performance | sudo tee {CPUS}/cpu*/cpufreq/scaling_governor`; on a Jetson, `sudo jetson_clocks`."
    return [Finding("governor", "warning", text, fix)]


def check_wake_up(ticks: Table, robot: Robot) -> list[Finding]:
    """Warn if more than one tick in 100 starts late."""
    late_ns = float(np.percentile(ticks["late_ns"], 99))
    if late_ns <= LATE_SHARE * robot.period_ns:
        return []
    text = f"One tick in 100 starts {late_ns / 1e6:.2f} ms late, in a period of {robot.period_ns / 1e6:g} ms."
    return [
        Finding(
            "wake_up",
            "warning",
            text,
            "Allow the loop real-time scheduling (see docs/guides/safety.md), and end other busy programs.",
        )
    ]


def check_drivers_needs(robot: Robot) -> list[Finding]:
    """Ask every driver which of its needs this computer does not meet.

    Opening the devices would show only the first problem.
    """
    devices: dict[tuple[str, str], list[str]] = {}
    for kind, wiring in unopened_devices(robot):
        for problem in kind.host_problems(wiring).items():
            devices.setdefault(problem, []).append(wiring.name)
    return [Finding(cause, "problem", text, parts=tuple(names)) for (cause, text), names in devices.items()]


def check_watchdogs(robot: Robot, moving: bool) -> list[Finding]:
    """Name the actuators that have no watchdog, and refuse to move any of them that is driven by torque.

    If this program is killed, such an actuator keeps its last command. A position is then held, but a constant torque
    keeps accelerating the joint.
    """
    without_watchdog = [
        (wiring, name) for kind, wiring in unopened_devices(robot) for name in kind.without_watchdog(wiring)
    ]
    if not without_watchdog:
        return []
    devices = tuple(dict.fromkeys(wiring.name for wiring, _ in without_watchdog))
    text = f"The actuators on {listed(devices)} have no watchdog: if this computer dies, they keep their last command."
    findings = [Finding("no_watchdog", "note", text, "Keep an e-stop that cuts their power within reach.", devices)]
    by_torque = tuple(name for wiring, name in without_watchdog if wiring.robot.joints[name].drive == "torque")
    if moving and by_torque:
        text = f"Nothing was moved: if this check were killed, the last torque would stay on at {listed(by_torque)}."
        findings.append(
            Finding("unguarded_torque", "problem", text, 'For --move, set drive = "pd" on those joints.', by_torque)
        )
    return findings


def check_battery(battery_v: float, robot: Robot) -> list[Finding]:
    """Warn if a device reports the battery's voltage, but the robot file sets no level at which to park."""
    if not battery_v or robot.min_battery_v:
        return []
    text = (
        f"The supply reads {battery_v:.1f} V, but min_battery_v is not set, so a low battery will not park the robot."
    )
    return [Finding("no_battery_limit", "warning", text, "Set min_battery_v: about 3.3 V for each lithium cell.")]


def unopened_devices(robot: Robot) -> list[tuple[type[Device], Wiring]]:
    """Return each device's class and wiring, without opening any."""
    signals = Signals(len(robot.joints))
    clock = Timer(robot.period_ns)
    found = (find_driver(name, robot, signals, clock, None, True, None) for name in robot.devices)
    return [(device_class(driver), wiring) for driver, wiring in found]
