"""The fault codes in a CAN motor's `Reading.status`, and their explanations.

A status is `kind << 32 | code`, where `code` is the motor's own fault code or fault bits.
"""

from rtcontrol_drivers import encoder_turns

# The kinds of fault that the driver detects.
SWITCHED_OFF = 1
NOT_ENABLED = 2
BUS_OFF = 3
LATE = 4
POSE_LOST = 9
# The kinds of fault that a motor reports.
CUBEMARS_CODE = 5
DAMIAO_CODE = 6
ROBSTRIDE_FLAGS = 7  # The fault bits in the identifier of a state frame.
ROBSTRIDE_REPORT = 8  # The fault bits in a separate fault frame.

DRIVER_FAULTS = {
    SWITCHED_OFF: "it switched itself off: its watchdog tripped, or its power dipped. Check its power and the bus.",
    NOT_ENABLED: "it answers, but did not switch on. Cycle its power, and look for a fault with its maker's tool.",
    BUS_OFF: "the CAN controller went bus-off. Check the wiring, both terminators and the bit rate, then restart it.",
    LATE: "its replies keep coming too late for their tick. Look for a backlog in the adapter, or lower rate_hz.",
    POSE_LOST: encoder_turns.POSE_LOST,
}
HOT_WINDING = "an overheated winding"
HOT_MOSFETS = "overheated MOSFETs"
# The meaning of each code, for the kinds whose code is a number.
FAULT_CODES = {
    CUBEMARS_CODE: {
        1: HOT_WINDING,
        2: "overcurrent",
        3: "overvoltage",
        4: "undervoltage",
        5: "an encoder fault",
        6: HOT_MOSFETS,
        7: "overload",
    },
    DAMIAO_CODE: {
        8: "overvoltage",
        9: "undervoltage",
        10: "overcurrent",
        11: HOT_MOSFETS,
        12: HOT_WINDING,
        13: "a watchdog trip",
        14: "overload",
    },
}
# The meaning of each bit, for the kinds whose code is a set of bits.
FAULT_BITS = {
    ROBSTRIDE_FLAGS: {
        0: "undervoltage",
        1: "overcurrent",
        2: HOT_WINDING,
        3: "an encoder fault",
        4: "overload",
        5: "no calibration",
    },
    ROBSTRIDE_REPORT: {
        0: HOT_WINDING,
        1: "a gate driver fault",
        2: "undervoltage",
        3: "overvoltage",
        4: "overcurrent in phase B",
        5: "overcurrent in phase C",
        7: "no calibration",
        8: "unknown hardware",
        9: "no starting position",
        14: "overload",
        16: "overcurrent in phase A",
    },
}


def explain(status: int) -> str:
    """Return what a status means and what to do about it, as text that follows the joint's name."""
    kind, code = divmod(status, 1 << 32)
    if kind in DRIVER_FAULTS:
        return DRIVER_FAULTS[kind]
    if kind in FAULT_CODES:
        causes = [FAULT_CODES[kind].get(code, f"fault {code}")]
    else:
        causes = [FAULT_BITS[kind].get(bit, f"fault bit {bit}") for bit in range(32) if code >> bit & 1]
    return f"it reports {' and '.join(causes)}. Remove the cause, then clear the fault."
