"""Finds the mistakes in a CAN bus's settings that prevent arming, but do not prevent the robot file from loading."""

import inspect
import json
from collections.abc import Iterator

from can.interfaces.socketcan import SocketcanBus

from rtcontrol.loop.device import Wiring
from rtcontrol_drivers.can.config import BusSettings, Motor, MotorSettings
from rtcontrol_drivers.can.frames import DM_MAX_ID
from rtcontrol_drivers.can.models import DAMIAO, GAINS_FIXED_IN, MODELS


def objections(bus: BusSettings, motors: list[Motor], wiring: Wiring) -> Iterator[str]:
    """Yield a message for each mistake, with the edit that corrects it."""
    accepted = [name.lower() for name in bus.accept_no_watchdog]
    without_watchdog = sorted({motor.model.name for motor in motors if motor.driven_without_watchdog})
    if unaccepted := [name for name in without_watchdog if name.lower() not in accepted]:
        yield (
            f"{' and '.join(unaccepted)} motors have no watchdog that can be set over CAN, so they may keep their "
            "last command if this computer dies. If you have an e-stop at hand and accept that risk, add this to the "
            f"device's table: accept_no_watchdog = {json.dumps(without_watchdog)}"
        )
    for motor in motors:
        if motor.model.family == DAMIAO and motor.id > DM_MAX_ID:
            yield (
                f"{motor.name} has id {motor.id}, and a Damiao with an id over {DM_MAX_ID} garbles the state and the "
                f"faults that it reports. Give it an id from 1 to {DM_MAX_ID}, with its maker's tool and in this file."
            )
    for setting, reason in _settings_without_effect(bus, motors, wiring):
        yield f"{setting} has no effect, because {reason}. Correct it or remove it."


def _settings_without_effect(bus: BusSettings, motors: list[Motor], wiring: Wiring) -> Iterator[tuple[str, str]]:
    """Yield each setting that would be ignored, with the reason."""
    known_models = [name.lower() for name in MODELS]
    for name in bus.accept_no_watchdog:
        if name.lower() not in known_models:
            yield f"{name!r} in accept_no_watchdog", "no model has that name"

    own_keys = [{key.lower() for key in motor.joint.settings} for motor in motors]
    for key in MotorSettings.__struct_fields__:
        if key != "model" and getattr(bus, key) and all(keys & {"model", key} for keys in own_keys):
            yield f"the bus's `{key}`", f"every joint's settings have their own `model` or `{key}`"
    for motor in motors:
        if motor.stated_firmware and motor.model.name not in GAINS_FIXED_IN:
            yield f"`firmware` for {motor.name}", f"it is needed only for an {' or '.join(GAINS_FIXED_IN)}"

    if bus.interface == "socketcan":  # python-can ignores the arguments that it does not know.
        for key in sorted(bus.options.keys() - inspect.signature(SocketcanBus.__init__).parameters.keys()):
            yield f"options.{key}", "python-can's socketcan interface has no such argument"
    if wiring.world and bus.faults.split_one_in:
        yield "faults.split_one_in", "a CAN frame always arrives whole"
