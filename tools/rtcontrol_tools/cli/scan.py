"""The command `rtcontrol scan`."""

import json as json_module
import sys
from typing import Annotated

import msgspec
from cyclopts import Parameter, validators

from rtcontrol.errors import InputError

Baud = Annotated[int | None, Parameter(validator=validators.Number(gte=9600, lte=4_500_000))]
UNITREE_ADVICE = (
    "To find a Unitree robot, install the extra `dds`, give the interface with its cable an address in 192.168.123.x, "
    "and name that interface, as in `rtcontrol scan eth0`."
)


def scan(
    *ports: str,
    baud: Baud = None,
    bus: list[tuple[int, str, int]] | None = None,
    id: int | None = None,
    new_id: int | None = None,
    new_baud: Baud = None,
    emulate: str | None = None,
    json: bool = False,
) -> int:
    """Find what is on the buses, and print the robot file's device lines. It moves nothing.

    Parameters
    ----------
    ports
        Serial ports, I2C buses, or CAN or Ethernet interfaces (for EtherCAT or Unitree). By default all but Ethernet.
    baud
        Look for servos only at this baud rate.
    bus
        UART PROTOCOL BAUD: a bus to search behind a Teensy. May be repeated.
    id
        The servo to change, if there are several.
    new_id
        Give a Dynamixel or Feetech servo this id.
    new_baud
        Give a Dynamixel or Feetech servo this baud rate.
    emulate
        Scan the emulated devices of this robot, and no real port.
    json
        Print the result as one JSON object.
    """
    changing = (new_id, new_baud) != (None, None)
    if emulate and (ports or bus):
        raise InputError(
            "--emulate takes its ports and buses from that robot. Drop --emulate, or drop the ports and --bus."
        )
    if id is not None and not changing:
        raise InputError("--id chooses the servo to change. Add --new-id or --new-baud.")
    if sys.platform != "linux":
        raise InputError("`rtcontrol scan` needs Linux.")
    from rtcontrol_tools.bringup.ports import emulated_places, local_ports, real_place
    from rtcontrol_tools.bringup.readdress import readdress
    from rtcontrol_tools.bringup.scan import robot_file_lines, scan
    from rtcontrol_tools.progress import progress_bar

    places = emulated_places(emulate) if emulate else [real_place(port) for port in ports or local_ports()]
    with progress_bar("Scanning") as progress:
        if changing:
            baud = readdress(places, baud, id, new_id, new_baud)
        result = scan(places, baud, bus or (), progress)
    print(json_module.dumps(msgspec.to_builtins(result)) if json else "\n".join(robot_file_lines(result.devices)))
    for problem in result.problems:
        print(problem, file=sys.stderr)
    if not result.devices:
        tried = ", ".join(place.search.port for place in places)
        problem = f"Nothing answers on {tried}" if places else "No USB serial port, CAN interface or I2C bus was found"
        print(f"{problem}. Check the power and the cables.", file=sys.stderr)
        if not emulate and (not ports or any(place.search.kind == "ethernet" for place in places)):
            print(UNITREE_ADVICE, file=sys.stderr)
    return 0 if result.devices else 1
