"""The guard's rules for a single joint or motor."""

from rtcontrol.jit import kernel
from rtcontrol.maths.filters import clip
from rtcontrol.records import Record
from rtcontrol.robot.joint_specs import JointSpec
from rtcontrol.state import JointCommand, JointState

FREEZE_WITHIN_RAD = 0.1  # In a safe stop, a position servo's frozen target lies at most this far from its reading.
FRESH_PERIODS = 2  # A command may rest on a reading that is younger than this many periods.
FADE_RAD = 0.15  # The torque from a target past a joint limit fades to zero over this distance before the limit.


class GuardSettings(Record):
    """The guard's settings that are the same for all joints."""

    dt_s: float  # The loop's period.
    fresh_ns: int  # A reading that is younger than this may be used to compute a torque.
    low_pass: float  # The weight of a new position target in the low-pass filter. 1 turns the filter off.
    blend_start_ns: int
    blend_ns: int  # The length of the present blend.
    moving: int  # Whether the blend's origin moves with the targets. See `Guard.aim`.


@kernel
def blend_share(settings: GuardSettings, now_ns: int) -> float:
    """Return the weight of the new targets in a blend: 3 x^2 - 2 x^3, where x = elapsed time / the blend's length."""
    elapsed_ns = now_ns - settings.blend_start_ns
    x = elapsed_ns / settings.blend_ns if elapsed_ns < settings.blend_ns else 1.0
    return float(x * x * (3 - 2 * x))


@kernel
def torque_range(spec: JointSpec, velocity: float) -> tuple[float, float]:
    """Return the lowest and highest torque, in N m. Past its speed limit, a joint may only be slowed down."""
    low = 0.0 if velocity < -spec.max_speed else -spec.max_torque
    high = 0.0 if velocity > spec.max_speed else spec.max_torque
    return low, high


@kernel
def push_range(spec: JointSpec, velocity: float, damping: float) -> tuple[float, float]:
    """Return the torque range, in N m, that is left for the kp and feed-forward terms after the `damping` torque.

    The damping torque itself is never limited, because it is what keeps the joint steady.
    """
    low, high = torque_range(spec, velocity)
    return min(low - damping, 0.0), max(high - damping, 0.0)


@kernel
def clamped_off_torque(spec: JointSpec, joint: JointState, kp: float) -> float:
    """Return the torque that is lost by clamping the target to the joint's limits, faded out near the limit.

    It is kp (target - clamped target) min(distance to the limit / FADE_RAD, 1), and zero at the limit and beyond it.
    The result is clipped to the torque limit. Damping opposes this torque only while the joint moves, so a blocked
    joint would otherwise get all of it.
    """
    excess = joint.target - clip(joint.target, spec.low, spec.high)
    if excess == 0:
        return 0.0
    distance = spec.high - joint.position if excess > 0 else joint.position - spec.low
    return clip(kp * excess * clip(distance / FADE_RAD, 0.0, 1.0), -spec.max_torque, spec.max_torque)


@kernel
def limit_velocity_target(spec: JointSpec, joint: JointState, command: JointCommand) -> None:
    """Move a velocity target towards the joint's velocity, until kd (target - velocity) is within the torque limit."""
    low, high = torque_range(spec, joint.velocity)
    torque = command.kd * (command.velocity - joint.velocity)
    if not low <= torque <= high:
        command.velocity = joint.velocity + clip(torque, low, high) / command.kd


@kernel
def limit_torque(spec: JointSpec, joint: JointState, command: JointCommand) -> None:
    """Cut back the feed-forward torque, and then the position error, until the total torque is within the limit."""
    damping = command.kd * (command.velocity - joint.velocity)
    low, high = push_range(spec, joint.velocity, damping)
    command.torque = clip(command.torque, low, high)
    spring_and_feed_forward = command.kp * (command.position - joint.position) + command.torque
    if not low <= spring_and_feed_forward <= high:
        command.position += (clip(spring_and_feed_forward, low, high) - spring_and_feed_forward) / command.kp


@kernel
def cancelled_spring(spec: JointSpec, spring: float, feed_forward: float) -> float:
    """Return the part of a kp term, in N m, that lies beyond the torque limit and is cancelled by the feed-forward.

    Moving it from the kp term to the feed-forward leaves their sum the same at every angle. It shrinks both, so an
    actuator that saturates one of them is not left with too much of the other.
    """
    if spring > spec.max_torque and feed_forward < 0:
        return min(spring - spec.max_torque, -feed_forward)
    if spring < -spec.max_torque and feed_forward > 0:
        return max(spring + spec.max_torque, -feed_forward)
    return 0.0
