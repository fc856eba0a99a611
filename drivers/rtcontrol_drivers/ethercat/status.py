"""The fault codes in a drive's `Reading.status`, and their explanations. A status is `kind << 32 | detail`."""

import pysoem

from rtcontrol_drivers import encoder_turns
from rtcontrol_drivers.ethercat import wire
from rtcontrol_drivers.ethercat.objects import describe_error
from rtcontrol_drivers.ethercat.tables import STATE_NAMES

DRIVE_FAULT = 1  # The detail is the drive's error code.
SWITCHED_OFF = 2  # The detail is the drive's CiA 402 state.
NOT_ENABLED = 3  # The detail is the drive's CiA 402 state.
WRONG_MODE = 4  # The detail is the mode that was asked for.
LEFT_OP = 5  # The detail is the EtherCAT state << 16 | the AL status code.
UNREACHABLE = 6  # There is no detail.
POSE_LOST = 7  # There is no detail.


def describe_ethercat_state(state: int, code: int) -> str:
    """Return the name of an EtherCAT state, and the meaning of the AL status code that gives the reason for it."""
    name = wire.STATE_NAMES.get(state & 0x0F, "an unknown state")
    return f"{name}: {pysoem.al_status_code_to_string(code)} (AL status code 0x{code:04X})" if code else name


def explain(status: int) -> str:
    """Return what a status means and what to do about it, as text that follows the joint's name."""
    kind, detail = divmod(status, 1 << 32)
    if kind == DRIVE_FAULT:
        return f"it reports {describe_error(detail)}. Remove the cause, then clear the fault."
    if kind in (SWITCHED_OFF, NOT_ENABLED):
        found = f"is in the state {STATE_NAMES[detail]!r}. Check its motor supply and its STO input."
        if kind == SWITCHED_OFF:
            return f"it switched itself off, and {found}"
        return f"it did not switch on, and {found} If it has a brake to release, give that time as brake_s."
    if kind == WRONG_MODE:
        return f"it does not enter mode {detail}. Check in its manual that it has that cyclic mode."
    if kind == POSE_LOST:
        return encoder_turns.POSE_LOST
    if kind == LEFT_OP:
        return f"it fell from OP to {describe_ethercat_state(detail >> 16, detail & 0xFFFF)}. Check the loop's timing."
    return (
        "it gave no fresh reading within the timeout, and the chain is broken just before this drive. Check its power "
        "and cable."
    )
