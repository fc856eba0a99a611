"""The faults that the driver latches in a joint's status, as `kind << 32 | detail`, and their explanations."""

MOTOR_ERROR = 1  # The detail is the motor's error flags, from an "hg" state.
GO_MOTOR_ERROR = 2  # The same, from a "go" state.
OVERCURRENT = 3
RESTARTED = 4
OTHER_CONTROLLER = 5

# The error flags of an "hg" motor that stop the robot, from the G1's manual.
MOTOR_ERRORS = {
    0x0001: "overcurrent",
    0x0006: "overvoltage",
    0x0008: "undervoltage",
    0x03F0: "overheating, or a failed temperature sensor",
    0x1C00: "an encoder error",
    0x2000: "bad calibration data",
    0x4000: "an unexpected reset",
}
STOPPING_FLAGS = sum(MOTOR_ERRORS)

TEXTS = {
    OVERCURRENT: "the robot reports a current fault. Check for a jammed joint, and restart the robot.",
    RESTARTED: (
        "the robot's clock went backward, or its mode_machine changed. It has restarted, or a second robot is on "
        "this network."
    ),
    OTHER_CONTROLLER: (
        "another controller has begun to send commands, so rtcontrol has stopped sending. End that program."
    ),
}


def explain(status: int) -> str:
    """Return what a joint's status means and what to do about it."""
    kind, flags = divmod(status, 1 << 32)
    if kind in TEXTS:
        return TEXTS[kind]
    causes = [text for mask, text in MOTOR_ERRORS.items() if flags & mask and kind == MOTOR_ERROR]
    return (
        f"its motor reports {' and '.join(causes) or 'an error'} (flags {flags:#x}). "
        "Let it cool and free it. If the error stays, restart the robot."
    )
