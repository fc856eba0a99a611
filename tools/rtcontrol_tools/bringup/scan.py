"""`rtcontrol scan`: finding the devices on the buses, and describing them as lines for a robot file."""

import dataclasses
import re
from collections import Counter
from collections.abc import Callable, Sequence

import msgspec

from rtcontrol.errors import RunError
from rtcontrol_drivers.found import Found
from rtcontrol_tools.bringup.ports import Place
from rtcontrol_tools.bringup.robot_text import toml_key, toml_value


class Scan(msgspec.Struct):
    """The result of a scan."""

    devices: list[Found] = []
    problems: list[str] = []  # For each port that could not be scanned, the reason.


def scan(
    places: Sequence[Place],
    baud: int | None = None,
    buses: Sequence[tuple[int, str, int]] = (),
    progress: Callable[[float], None] = lambda share: None,
) -> Scan:
    """Let each place's drivers look for devices, and give each device that they find a name of its own.

    `baud` limits servos to one rate. `buses` lists the (UART, protocol, baud rate) to search behind a Teensy.
    """
    result = Scan()
    names = Counter[str]()
    for done, (search, drivers) in enumerate(places):

        def advance(share: float, done: int = done) -> None:
            progress((done + share) / len(places))

        found: list[Found] = []
        try:
            for driver in drivers:
                # A serial port or an Ethernet cable leads to one device, so no other driver may write to it.
                if found and search.kind in ("serial", "ethernet"):
                    break
                found += driver.scan(dataclasses.replace(search, baud=baud, buses=buses, progress=advance))
        except RunError as error:
            result.problems.append(str(error))
        for device in found:
            is_imu = device.name == "imu"
            name = search.port if search.wiring else re.sub(r"\W", "_", device.name, flags=re.ASCII)
            names[name] += 1
            device.name = name if names[name] == 1 else f"{name}{names[name]}"
            if is_imu:
                device.notes.append(f'In [imu]: device = "{device.name}"')
        result.devices += found
        advance(1)
    return result


def robot_file_lines(devices: Sequence[Found]) -> list[str]:
    """Return lines of valid TOML: each device's table, with comments that say what to add to each joint."""
    lines = []
    for device in devices:
        lines.append(f"[devices.{toml_key(device.name)}]")
        for key, value in device.table.items():  # Data sheets give I2C addresses in hexadecimal.
            lines.append(f"{key} = {value:#x}" if key.endswith("address") else f"{key} = {toml_value(value)}")
        lines += [f"# {note}" for note in device.notes]
        if device.actuators:
            lines.append("# Add one of these to each joint:")
        for actuator in device.actuators:
            keys = {"device": device.name, **msgspec.to_builtins(actuator)}
            lines.append("#   " + ", ".join(f"{key} = {toml_value(value)}" for key, value in keys.items()))
        lines.append("")
    return lines
