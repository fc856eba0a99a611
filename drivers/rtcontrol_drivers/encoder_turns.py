"""Finds out which turn a single-turn encoder is on. The CAN and EtherCAT drivers share this.

A single-turn encoder knows its angle only within one of its own turns. The motor counts further turns while it has
power, and forgets them when it loses power. So after each power-up, its readings are wrong by an unknown whole number
of turns. With the encoder on the rotor of a 9:1 actuator, that is a multiple of 40 degrees at the joint.

The driver adds an offset to each reading and subtracts it from each command:

    offset = turn * round((expected angle - raw reading) / turn)

Here `turn` is the angle of one encoder turn. If the joint's range is well under one turn, the expected angle is the
middle of that range. Otherwise no reading can reveal the turn, so the operator must put the joint at its power-up
angle and confirm that pose. All angles here are the actuator's, in radians, before the joint's sign, zero and gear are
applied.
"""

import math
from collections.abc import Sequence

from rtcontrol.errors import RunError
from rtcontrol.jit import kernel
from rtcontrol.loop.device import Wiring
from rtcontrol.policy.goals import POSITION
from rtcontrol.records import Record
from rtcontrol.robot.schema import Joint
from rtcontrol.state import Floats, Table

# Special values for the angle of one turn.
MULTI_TURN = 0.0  # The encoder keeps its count of turns without power, so it needs no offset.
INCREMENTAL = math.inf  # The encoder starts from 0 at each power-up, so the known pose gives the whole offset.

MAX_POSE_ERROR_TURNS = 0.25  # A joint that is farther than this from its power-up angle is refused.
# The joint's limits are used to find the turn only if one encoder turn exceeds the joint's range by this much. A joint
# must then be at least this far past a limit before its reading can be mistaken for one within the limits.
MIN_MARGIN_RAD = 1.0
# A motor may have lost its power if it gives no reading for this long, or for the robot's timeout if that is shorter.
MAX_SILENCE_NS = 250_000_000

POSE_LOST = (
    "it may have lost its power, and with that its encoder's count of turns. Check its power and cable, and confirm "
    "the power-up pose before arming again."
)


class EncoderTurn(Record):
    """What a driver knows about the turn of one motor's encoder."""

    turn_rad: float  # One turn of the encoder, or MULTI_TURN or INCREMENTAL.
    needs_pose: int  # 1 if only a pose that the operator confirms can give the turn.
    pose_known: int  # 1 if the operator has confirmed the pose since the motor was last powered up.
    expected_rad: float  # The angle from which the offset is estimated at the first reading.
    offset_rad: float
    wrap_rad: float  # For a joint without limits, the span at which the motor's position field wraps. Otherwise 0.
    max_silence_ns: int
    # With fewer missed replies, a gap in the readings is attributed to the loop not sending requests.
    min_missed_replies: int
    has_reading: int
    raw_rad: float  # The last reading, without the offset.
    read_at_ns: int
    missed_replies: int  # Since the last reading. The driver's own kernels count these.


def set_up_turn(turn: Table, wiring: Wiring, joint_index: int, turn_rad: float, wrap_rad: float) -> None:
    """Fill in a zeroed EncoderTurn. `wrap_rad` is the span of the motor's position field, or 0 to ignore its wrap."""
    _, joint = wiring.joints[joint_index]
    low, high = joint.range_rad
    joint_turn_rad = turn_rad / joint.gear
    turn["max_silence_ns"] = min(wiring.robot.timeout_ns, MAX_SILENCE_NS)
    turn["min_missed_replies"] = max(3, turn["max_silence_ns"] // (2 * wiring.robot.period_ns))
    if joint.limits_rad == "none":
        turn["wrap_rad"] = wrap_rad
        is_wheel = wiring.goals is not None and (wiring.goals["mode"][..., joint_index] != POSITION).all()
        if is_wheel or math.isclose(joint_turn_rad, math.tau):  # An error of whole encoder turns is then harmless.
            return
    if turn_rad == MULTI_TURN:
        return
    turn["turn_rad"] = turn_rad
    margin_rad = joint_turn_rad - (high - low)
    # If a turn of the encoder is a whole turn of the joint, the limits need no margin. Allow for rounding in them.
    needed_margin_rad = -0.01 if joint_turn_rad >= math.tau else MIN_MARGIN_RAD
    if turn_rad != INCREMENTAL and margin_rad >= needed_margin_rad:
        turn["expected_rad"] = _actuator_rad(joint, (low + high) / 2)
    else:
        turn["needs_pose"] = True
        turn["expected_rad"] = _actuator_rad(joint, joint.power_up_angle_rad)


@kernel
def _offset_rad(turn_rad: float, error_rad: float) -> float:
    """Return the whole number of turns, as an angle, that is nearest to the expected angle minus the raw reading."""
    return error_rad if turn_rad == INCREMENTAL else turn_rad * round(error_rad / turn_rad)


@kernel
def correct_position(turn: EncoderTurn, raw_rad: float, now_ns: int) -> float:
    """Return the actuator's angle, given a new raw reading. Forget the turn if the motor may have restarted."""
    if turn.wrap_rad and turn.has_reading:
        raw_rad += turn.wrap_rad * round((turn.raw_rad - raw_rad) / turn.wrap_rad)
    if turn.turn_rad != MULTI_TURN:
        # A restart shows as a gap in the readings, together with either unanswered requests or a jump in position.
        was_silent = now_ns - turn.read_at_ns > turn.max_silence_ns
        has_jumped = abs(raw_rad - turn.raw_rad) > min(turn.turn_rad, math.tau) / 2
        may_have_restarted = was_silent and (turn.missed_replies >= turn.min_missed_replies or has_jumped)
        if may_have_restarted:
            turn.pose_known = False
        # Keep the first estimate of the offset until the pose is confirmed. A new estimate would make the readings jump
        # during a calibration.
        if not turn.has_reading or (may_have_restarted and not turn.needs_pose):
            turn.offset_rad = _offset_rad(turn.turn_rad, turn.expected_rad - raw_rad)
    turn.has_reading = True
    turn.raw_rad = raw_rad
    turn.read_at_ns = now_ns
    turn.missed_replies = 0
    return raw_rad + turn.offset_rad


@kernel
def awaits_pose_confirmation(turn: EncoderTurn) -> bool:
    """Return whether the motor's readings cannot be trusted until the operator confirms the pose."""
    return bool(turn.needs_pose and not turn.pose_known)


def joints_lacking_pose(turns: Table, names: Sequence[str]) -> list[str]:
    """Return the joints whose pose the operator has yet to confirm. `names` has the joint of each record."""
    return [name for name, turn in zip(names, turns, strict=True) if turn["needs_pose"] and not turn["pose_known"]]


def take_known_pose(
    turns: Table,
    joint_indexes: Sequence[int],
    wiring: Wiring,
    actuator_angles_rad: Floats,
    max_raw_rad: Sequence[float],
) -> None:
    """Set the offset of each motor that is waiting for the operator to confirm the pose.

    If any joint's reading does not match the known pose, change nothing and raise RunError.

    `actuator_angles_rad` has the known angle of each of the robot's actuators. `max_raw_rad` has the largest angle that
    can be commanded to each of this device's motors.
    """
    offsets_rad = {}
    misplaced = []
    for index, (turn, joint_index) in enumerate(zip(turns, joint_indexes, strict=True)):
        if not turn["needs_pose"] or turn["pose_known"]:
            continue
        name, joint = wiring.joints[joint_index]
        age_ns = wiring.clock.now_ns() - turn["read_at_ns"]
        if not turn["has_reading"] or age_ns > wiring.robot.timeout_ns:
            raise RunError(f"{name} on {wiring.name} gives no reading. Check its power and cable, and confirm again.")
        error_rad = actuator_angles_rad[joint_index] - turn["raw_rad"]
        offsets_rad[index] = _offset_rad(turn["turn_rad"], error_rad)
        allowed_rad = MAX_POSE_ERROR_TURNS * turn["turn_rad"]
        remaining_rad = abs(error_rad - offsets_rad[index])
        if remaining_rad > allowed_rad:
            found, allowed = (math.degrees(angle / joint.gear) for angle in (remaining_rad, allowed_rad))
            misplaced.append(f"{name} is at least {found:.1f} degrees off, and only {allowed:.1f} are allowed")
        farthest_rad = max(abs(_actuator_rad(joint, limit) - offsets_rad[index]) for limit in joint.range_rad)
        if max_raw_rad[index] < farthest_rad < math.inf:
            raise RunError(
                f"{name} on {wiring.name} was powered up {farthest_rad:.1f} rad from one of its limits, and its motor "
                f"counts only to {max_raw_rad[index]:.1f}. Power it up nearer to the middle of its range."
            )
    if misplaced:
        raise RunError(
            f"the robot is not in its power-up pose: {'; '.join(misplaced)}. Move each joint there and confirm again. "
            "If the pose is right, the zeros are wrong: run `rtcontrol calibrate`."
        )
    for index, offset_rad in offsets_rad.items():
        turns["offset_rad"][index] = offset_rad
        turns["pose_known"][index] = True


def power_up_error_rad(angle_rad: float, turn_rad: float, lowest_rad: float = 0.0) -> float:
    """For an emulator: return the true angle minus the raw reading, for a motor that powers up at this angle.

    A single-turn encoder's first reading lies within one turn above `lowest_rad`.
    """
    if turn_rad == MULTI_TURN:
        return 0.0
    if turn_rad == INCREMENTAL:
        return angle_rad
    return turn_rad * math.floor((angle_rad - lowest_rad) / turn_rad)


def _actuator_rad(joint: Joint, joint_rad: float) -> float:
    return joint_rad * joint.sign * joint.gear + joint.zero_rad
