"""Whether the robot moved as it was commanded to: forward, sideways and turning."""

import functools
import math
from collections import defaultdict

import msgspec
import numpy as np

from rtcontrol.errors import InputError
from rtcontrol.plugins import load_plugin
from rtcontrol.policy.contract import Contract
from rtcontrol.robot.schema import Robot
from rtcontrol.state import Floats, Table
from rtcontrol_tools.report.checks.finding import Finding

AXES = ("forward speed", "leftward speed", "turning rate")  # The first three values of a command.
UNITS = ("m/s", "m/s", "rad/s")
TURNING = 2  # The index of the turning rate in AXES.
ZERO_COMMAND = 0.005  # A smaller command than this, in m/s or rad/s, counts as zero.
SETTLE_S = 1.0  # After a command starts, stops or reverses, the robot gets this long to follow it.
SHORTEST_JUDGED_S = 3.0  # A mean over less time than this is mostly the sway of single steps.
COMMAND_TOLERANCE = 0.5  # The motion may differ from a command by this fraction of the command.
SMALLEST_ERRORS = (0.03, 0.03, 0.05)  # The tolerance for each of AXES is at least this, in UNITS.
TURN_DRIFT_RAD_S = 0.1  # With no turn commanded, a faster turn than this is a drift.
# With no speed commanded, a speed above this fraction of the robot's `forward_m_s` counts as a drift.
SPEED_DRIFT = 0.3


class Motion(msgspec.Struct, frozen=True):
    """The mean motion along one axis, over the time when the command for that axis had one sign, or was zero."""

    axis: str  # One of AXES.
    unit: str
    commanded: float | None  # None under a controller that takes no command.
    measured: float
    seconds: float


class MotionTally:
    """Sums the command and the motion, separately for each axis and for each sign of the command."""

    def __init__(self, robot: Robot) -> None:
        self._rate_hz = robot.rate_hz
        # The key is the axis and the command's sign, which is None for no command. The sums are of the ticks, the
        # command and the motion.
        self._sums: dict[tuple[int, int | None], Floats] = defaultdict(lambda: np.zeros(3))

    def add(self, command: Floats | None, measured: Floats) -> None:
        """Add an unbroken stretch of walking. Both arrays are [record, axis], and an unknown motion is NaN."""
        settle_ticks = round(SETTLE_S * self._rate_hz)
        values = np.zeros_like(measured) if command is None else command
        signs = np.sign(values) * (abs(values) > ZERO_COMMAND)
        for axis in range(len(AXES)):
            changes = np.cumsum(np.diff(signs[:, axis], prepend=signs[0, axis]) != 0)
            rows = np.arange(settle_ticks, len(measured))
            rows = rows[(changes[rows] == changes[rows - settle_ticks]) & np.isfinite(measured[rows, axis])]
            for sign in (1, -1, 0):
                chosen = rows[signs[rows, axis] == sign]
                if len(chosen):
                    key = (axis, None if command is None else sign)
                    self._sums[key] += (len(chosen), values[chosen, axis].sum(), measured[chosen, axis].sum())

    def motions(self) -> list[Motion]:
        """The means so far, in the order of AXES."""
        motions = []
        for axis, sign in sorted(self._sums, key=lambda key: key[0]):
            ticks, command_sum, measured_sum = self._sums[axis, sign].tolist()
            commanded = None if sign is None else command_sum / ticks * abs(sign)
            motions.append(Motion(AXES[axis], UNITS[axis], commanded, measured_sum / ticks, ticks / self._rate_hz))
        return motions


def check_motion(motions: list[Motion], robot: Robot, has_policy: bool) -> list[Finding]:
    """Warn where the motion is far from the command. One log cannot show why, so a further test is suggested."""
    sentences = []
    axes = []
    only_too_slow = True
    for motion in motions:
        if motion.commanded is None or motion.seconds < SHORTEST_JUDGED_S:
            continue
        if abs(motion.measured - motion.commanded) > tolerance(motion.axis, motion.commanded, robot):
            sentence = (
                f"The {motion.axis} was {motion.measured:z.2f} {motion.unit} over {motion.seconds:.1f} s, "
                f"for a command of {motion.commanded:.2g}"
            )
            if motion.axis == AXES[TURNING] and not motion.commanded:
                sentence += (
                    f": an uncommanded turn of {math.degrees(abs(motion.measured) * motion.seconds):.0f} degrees"
                )
            sentences.append(f"{sentence}.")
            axes.append(motion.axis)
            only_too_slow &= bool(motion.commanded) and 0 < motion.measured / motion.commanded < 1
    if not sentences:
        return []
    text = f"The robot did not move as commanded. {' '.join(sentences)}"
    parts = tuple(dict.fromkeys(axes))
    if only_too_slow and not has_policy:
        fix = "A gait's stride and period set its top speed, and the command may be above that."
        return [Finding("off_command", "note", text, fix, parts)]
    fix = (
        "If a simulated run on flat ground does the same, the cause is in the controller or its export. If not, "
        "`rtcontrol doctor --move` checks the joints' zeros and the IMU."
    )
    return [Finding("off_command", "warning", text, fix, parts)]


def tolerance(axis: str, commanded: float, robot: Robot) -> float:
    """How far the mean motion along `axis` may be from the command, in the unit of that axis."""
    smallest = SMALLEST_ERRORS[AXES.index(axis)]
    if commanded:
        return max(COMMAND_TOLERANCE * abs(commanded), smallest)
    if axis == AXES[TURNING]:
        return TURN_DRIFT_RAD_S
    return max(SPEED_DRIFT * abs(robot.forward_m_s), smallest)


def takes_command(contract: Contract) -> bool:
    """Whether a controller is steered by the command."""
    if any(term.source == "command" for term in contract.terms):
        return True
    if contract.gait is None:
        return False
    gait_class = _gait_class(contract.gait.name)
    # Most gaits say so in their class. The sine gait leaves it to its `steered` parameter.
    return bool(getattr(gait_class, "takes_command", contract.gait.parameters.get("steered")))


@functools.cache
def _gait_class(name: str) -> object:
    try:
        return load_plugin("gait", name, "the log")
    except InputError:
        return None


def velocity_command(records: Table) -> Floats:
    """The command that the controller acted on, as [record, axis] in the order of AXES. Missing values are zero."""
    command = np.zeros((len(records), len(AXES)))
    logged = records["command"][:, : len(AXES)]
    command[:, : logged.shape[1]] = logged
    return command


def turning_rate(records: Table) -> Floats:
    """The gyro's rate about the vertical at each record, in rad/s. A left turn is positive."""
    return np.asarray(-np.einsum("ti,ti->t", records["body"]["gyro"], records["body"]["gravity"]))


def true_base_pose(records: Table) -> tuple[Floats, Floats] | None:
    """The simulator's base position [record, 3] and attitude [record, 4]. None on hardware, or with no free base."""
    if "true_qpos" not in (records.dtype.names or ()) or records["true_qpos"].shape[1] < 7:
        return None
    attitude = records["true_qpos"][:, 3:7]
    is_quaternion = abs(np.square(attitude).sum(axis=1) - 1) < 1e-6
    return (records["true_qpos"][:, :3], attitude) if is_quaternion.all() else None


def true_velocity(records: Table) -> Floats | None:
    """The simulator's forward and leftward speed as [record, 2] in m/s, or None if the log does not have it."""
    pose = true_base_pose(records)
    if pose is None or len(records) < 2:
        return None
    position, attitude = pose
    w, x, y, z = attitude.T
    heading = np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
    ticks = records["tick"]
    dt_s = np.maximum(np.gradient(ticks["deadline_ns"] - ticks["deadline_ns"][0]), 1) / 1e9
    along_x, along_y = np.gradient(position[:, :2], axis=0).T / dt_s
    forward = along_x * np.cos(heading) + along_y * np.sin(heading)
    leftward = along_y * np.cos(heading) - along_x * np.sin(heading)
    return np.column_stack([forward, leftward])


def logged_velocity(records: Table) -> Floats:
    """The motion as [record, axis] in the order of AXES. The two speeds are NaN unless a simulator logged them."""
    velocity = np.full((len(records), len(AXES)), np.nan)
    velocity[:, TURNING] = turning_rate(records)
    speeds = true_velocity(records)
    if speeds is not None:
        velocity[:, :TURNING] = speeds
    return velocity
