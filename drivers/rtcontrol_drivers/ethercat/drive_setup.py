"""Writes one drive's CiA 402 objects, while the drive is in PRE-OP."""

import contextlib
import struct

from rtcontrol.errors import RunError
from rtcontrol_drivers.ethercat import objects
from rtcontrol_drivers.ethercat.config import Axis
from rtcontrol_drivers.ethercat.mailbox import Mailbox
from rtcontrol_drivers.ethercat.tables import MAX_TORQUE_COUNTS, torque_limit_counts


def set_up_drive(mailbox: Mailbox, axis: Axis, cycle_time: tuple[int, int]) -> float:
    """Write a drive's PDOs, mode, cycle time, `sdo` values and torque limit. Return its rated torque in N m."""
    settings = axis.settings
    output_pdo, input_pdo = settings.pdo_indexes(mailbox.vendor_id)
    mailbox.avoid_complete_access()
    _map_pdo(mailbox, axis, "outputs", objects.OUTPUT_ASSIGNMENT, output_pdo, axis.outputs)
    _map_pdo(mailbox, axis, "inputs", objects.INPUT_ASSIGNMENT, input_pdo, axis.inputs)
    if axis.mode:
        mailbox.write(objects.MODE, 0, struct.pack("<b", axis.mode))
    for subindex, value in enumerate(cycle_time, 1):  # Some drives lack this object, and measure the time from SYNC0.
        mailbox.write(objects.CYCLE_TIME, subindex, bytes([value & 0xFF]), optional=True)
    _clear_target_offsets(mailbox)
    for sdo in settings.sdo:
        mailbox.write(sdo.index, sdo.subindex, sdo.data())
    rated_nm = _rated_torque_nm(mailbox, axis)
    if axis.mode and objects.OUTPUTS["torque_limit"] not in axis.outputs:
        _set_torque_limit(mailbox, axis, rated_nm)
    return rated_nm


def _map_pdo(mailbox: Mailbox, axis: Axis, key: str, assignment: int, pdo: int, entries: list[int]) -> None:
    """Fill a PDO with these entries, select it, and read it back. `key` is the entries' key in the robot file."""
    # Subindex 0 holds the length of a list, and must be 0 while the list is changed.
    mailbox.write(assignment, 0, b"\0")
    if not axis.settings.fixed_pdos:
        mailbox.write(pdo, 0, b"\0")
        for subindex, entry in enumerate(entries, 1):
            mailbox.write(pdo, subindex, struct.pack("<I", entry))
        mailbox.write(pdo, 0, bytes([len(entries)]))
    mailbox.write(assignment, 1, struct.pack("<H", pdo))
    mailbox.write(assignment, 0, b"\1")
    found = [mailbox.read(pdo, subindex + 1) for subindex in range(mailbox.read(pdo, 0))]
    if found != entries:
        raise RunError(
            f"{mailbox.label} maps other objects in PDO 0x{pdo:04X} than the robot file lists. Choose another PDO, or "
            f"set {key} = [{', '.join(f'0x{entry:08X}' for entry in found)}]."
        )


def _clear_target_offsets(mailbox: Mailbox) -> None:
    """Zero the offsets that another program may have left. A drive would add them even during a safe stop."""
    for index, size in objects.TARGET_OFFSETS.items():
        try:
            offset = mailbox.read(index)
        except RunError:  # These objects are optional.
            continue
        if offset:
            mailbox.write(index, 0, bytes(size))


def _rated_torque_nm(mailbox: Mailbox, axis: Axis) -> float:
    """Return the rated torque, and refuse one so small that a 16-bit command cannot reach the joint's limit."""
    if mailbox.vendor_id == objects.ELMO and not axis.settings.rated_torque_nm:
        raise RunError(
            f"{mailbox.label} is an Elmo drive, whose torques are fractions of its rated current (object 0x6075). "
            "Give rated_torque_nm: that current, times the motor's torque constant."
        )
    rated_nm = axis.settings.rated_torque_nm or mailbox.read(objects.RATED_TORQUE) / 1000
    limit_nm = axis.joint.max_torque_nm
    if not rated_nm or (limit_nm != "none" and limit_nm / axis.joint.gear > rated_nm * MAX_TORQUE_COUNTS / 1000):
        raise RunError(
            f"{mailbox.label} has a rated torque of {rated_nm:g} N m, too little for a command of {limit_nm} N m at "
            "the joint. Correct gear, or give rated_torque_nm."
        )
    return rated_nm


def _set_torque_limit(mailbox: Mailbox, axis: Axis, rated_nm: float) -> None:
    """Write the joint's torque limit to the drive, and read it back.

    A drive keeps whatever limit it was last given, which may be its peak torque or 0. In position mode, nothing else
    limits the torque. In torque mode the loop's guard limits it, so the drive may have a higher limit or no limit.
    """
    limit = torque_limit_counts(axis, rated_nm)
    set_by_user = any(sdo.index == objects.TORQUE_LIMIT for sdo in axis.settings.sdo)
    must_limit = axis.mode == objects.POSITION_MODE and axis.joint.max_torque_nm != "none"
    if not set_by_user:
        # A drive may refuse a limit above its peak torque. The stored limit is read back and checked below.
        with contextlib.suppress(RunError):
            mailbox.write(objects.TORQUE_LIMIT, 0, struct.pack("<H", limit))
    try:
        found = mailbox.read(objects.TORQUE_LIMIT)
    except RunError:
        if must_limit:
            raise RunError(
                f"{mailbox.label} has no torque limit (object 0x6072), so max_torque_nm cannot be enforced in "
                'position mode. Use drive = "torque", or limit the current with `sdo` and set max_torque_nm = "none".'
            ) from None
        return
    if found == 0 or (must_limit and found > limit):
        raise RunError(
            f"{mailbox.label} keeps its torque limit (object 0x6072) at {found}, expected 1 to {limit} thousandths of "
            "its rated torque. Set that with `sdo` or with its maker's tool."
        )
