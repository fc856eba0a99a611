"""Finds the motors on a CAN bus, for `rtcontrol scan`.

Nothing moves: a Damiao is asked for a register, and any other motor is told to be limp.
"""

import math
import struct

from rtcontrol.loop.device import Clock
from rtcontrol_drivers.can import frames as wire
from rtcontrol_drivers.can.config import read_bus
from rtcontrol_drivers.can.emulator import emulated_port
from rtcontrol_drivers.can.frames import Frame
from rtcontrol_drivers.can.models import CHEETAH, CUBEMARS, DAMIAO, MODELS, ROBSTRIDE, robstride_model
from rtcontrol_drivers.can.port import Port, describe, open_port
from rtcontrol_drivers.found import Actuator, Found, Search

REPLY_TIMEOUT_NS = 3_000_000  # Short, because each of the 252 ids is tried in three protocols.


def scan(search: Search) -> list[Found]:
    """Return the bus and its motors, or an empty list if the port is not a CAN interface or has no motors."""
    if search.wiring:
        bus, motors = read_bus(search.wiring)
        with emulated_port(search.wiring, bus, motors) as port:
            return _try_every_id(port, search.clock, bus.channel, bus.bitrate)
    if search.kind != "can":
        return []
    link = describe(search.port) or {}
    timing = link.get("linkinfo", {}).get("info_data", {}).get("bittiming", {})
    bitrate = timing.get("bitrate", 1_000_000)
    with open_port("socketcan", search.port, bitrate, {}, 1, "scan") as real_port:
        return _try_every_id(real_port, search.clock, search.port, bitrate)


def _try_every_id(port: Port, clock: Clock, channel: str | int, bitrate: int) -> list[Found]:
    found = Found(str(channel), {"driver": "can", "channel": channel, "bitrate": bitrate})
    for motor_id in range(1, wire.RS_HOST):
        models = _possible_models(port, clock, motor_id)
        if models is None:
            continue
        if len(models) == 1:
            found.actuators.append(Actuator(motor_id, {"model": models[0]}))
        else:
            found.actuators.append(Actuator(motor_id))
            choices = f": one of {', '.join(models)}" if models else ""
            found.notes.append(
                f"id {motor_id} does not report its model. Read the motor's label, and add settings.model{choices}."
            )
    return [found] if found.actuators else []


def _possible_models(port: Port, clock: Clock, motor_id: int) -> list[str] | None:
    """Return the names of the models that fit the replies from this id, or None if no motor has the id."""
    request = wire.robstride_request(motor_id, wire.RS_READ, struct.pack("<H", wire.RS_TORQUE_LIMIT))
    for reply in _ask(port, clock, request):
        if wire.is_robstride_reply(reply, motor_id, wire.RS_READ):
            torque_limit_nm = struct.unpack_from("<f", reply[1], 4)[0]
            return _models_by_firmware(port, clock, motor_id) or _models_with(ROBSTRIDE, torque_nm=torque_limit_nm)

    _, velocity_register, torque_register = wire.DM_RANGES
    torque_nm = _read_damiao(port, clock, motor_id, torque_register)
    if not math.isnan(torque_nm):
        velocity_rad_s = _read_damiao(port, clock, motor_id, velocity_register)
        return _models_with(DAMIAO, torque_nm=torque_nm, velocity_rad_s=velocity_rad_s)

    for identifier, data in _ask(port, clock, wire.special_command(motor_id, wire.DISABLE)):
        if identifier < wire.DM_REGISTERS and len(data) >= 6 and data[0] == motor_id:
            return _models_with(CUBEMARS) + _models_with(CHEETAH)
    return None


def _models_by_firmware(port: Port, clock: Clock, motor_id: int) -> list[str]:
    """Return the one model that a RobStride's firmware version names, or an empty list if it reports no version."""
    for reply in _ask(port, clock, wire.robstride_request(motor_id, wire.RS_STOP, wire.RS_VERSION_REQUEST)):
        version = wire.robstride_version(reply[1])
        if wire.is_robstride_reply(reply, motor_id, wire.RS_STATE) and version and (name := robstride_model(version)):
            return [name]
    return []


def _models_with(family: int, **ranges: float) -> list[str]:
    """Return the names of a family's models that have these ranges."""
    names = []
    for model in MODELS.values():
        ranges_fit = all(math.isclose(getattr(model, key), value, rel_tol=1e-3) for key, value in ranges.items())
        if model.family == family and ranges_fit:
            names.append(model.name)
    return names


def _read_damiao(port: Port, clock: Clock, motor_id: int, register: int) -> float:
    """Return a floating-point register of a Damiao, or NaN if there is no reply."""
    header = struct.pack("<HBB", motor_id, wire.DM_READ, register)
    for _, data in _ask(port, clock, (wire.DM_REGISTERS, header + bytes(4))):
        if len(data) == 8 and data.startswith(header):
            return float(struct.unpack_from("<f", data, 4)[0])
    return math.nan


def _ask(port: Port, clock: Clock, request: Frame) -> list[Frame]:
    """Send a request, and return every frame other than an error frame that arrives in time."""
    port.take()
    port.put([request])
    replies = []
    end_ns = clock.now_ns() + REPLY_TIMEOUT_NS
    while (wait_ns := end_ns - clock.now_ns()) > 0 and port.wait(wait_ns):
        replies += [frame for frame in port.take() if not frame[0] & wire.ERROR]
    return replies
