"""The contract: everything besides the network that is needed to drive a robot with it.

A policy file stores its contract as JSON. docs/reference/policy-file.md describes every key.
"""

from typing import Annotated, Any, Literal

import msgspec

from rtcontrol.files import NotNegative, Positive, Section
from rtcontrol.policy.clip import CLIP_JOINT_SOURCES, CLIP_SOURCES, CLIP_WIDTHS, Ahead, Clip
from rtcontrol.policy.scan_grid import SCAN, Grid, Scan, shared_scan
from rtcontrol.policy.validation import complete_tables, spread_ahead, validate
from rtcontrol.policy.values import Bounds, Values, numbered, spread
from rtcontrol.robot.sizes import MAX_JOINTS

FORMAT = 2  # The newest format of a policy file. A file with neither a clip nor a height scan has format 1.
MAX_LAG = 1000  # The longest history, in policy steps.
MAX_INPUTS = 100_000  # The largest observation, in values.
Width = Annotated[int, msgspec.Meta(ge=1, le=MAX_INPUTS)]
Lags = Annotated[list[Annotated[int, msgspec.Meta(ge=0, le=MAX_LAG)]], msgspec.Meta(min_length=1)]
Indexes = Annotated[list[Annotated[int, msgspec.Meta(ge=0)]], msgspec.Meta(min_length=1)]
Offsets = Annotated[list[float], msgspec.Meta(min_length=1, max_length=64)]
Share = Annotated[float, msgspec.Meta(gt=0, le=1)]
JointMode = Literal["position", "velocity", "torque"]
Source = Literal[
    "gyro",
    "gravity",
    "linear_velocity",
    "accelerometer",
    "rpy",
    "quaternion",
    "joint_position",
    "joint_velocity",
    "command",
    "last_action",
    "last_target",
    "clock",
    "constant",
    "gait",
    "input",
    "height_scan",
    "clip_joint_position",
    "clip_joint_velocity",
    "clip_orientation_error",
    "clip_position_error",
    "clip_base_height",
    "clip_base_rpy",
    "clip_base_linear_velocity",
    "clip_base_angular_velocity",
    "clip_phase",
]
JOINT_SOURCES = ("joint_position", "joint_velocity", "last_target")
ORIENTATION_SOURCES = ("rpy", "quaternion")
IMU_SOURCES = ("gyro", "gravity", "linear_velocity", "accelerometer", *ORIENTATION_SOURCES)

# The keys of a term that only some sources take: first those that a source needs, then those that it may have.
REQUIRED_KEYS = {
    "constant": ("values",),
    "gait": ("name", "width"),
    "input": ("name", "width"),
    "quaternion": ("order",),
    SCAN: ("grid", "missed"),
}
OPTIONAL_KEYS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(JOINT_SOURCES, ("joints", "absolute")),
    **dict.fromkeys(IMU_SOURCES, ("frame",)),
    "quaternion": ("frame", "positive_w"),
    SCAN: ("frame",),
    **dict.fromkeys(CLIP_SOURCES, ("ahead",)),
    "clip_joint_position": ("ahead", "joints", "absolute"),
    "clip_joint_velocity": ("ahead", "joints"),
}
SOURCE_KEYS = tuple(dict.fromkeys(key for keys in (*REQUIRED_KEYS.values(), *OPTIONAL_KEYS.values()) for key in keys))


class Term(Section, frozen=True):
    """One part of the observation: clip((source[pick] - offset) * scale)."""

    source: Source
    scale: Values = 1.0
    offset: Values = 0.0
    clip: Bounds | None = None
    lags: Lags | None = None  # The term's history, in policy steps ago. The default is the group's `lags`.
    joints: list[str] | None = None  # The joints that the term observes. The default is the policy's `joints`.
    absolute: bool | None = None  # False subtracts the default pose. The default is False for joint_position only.
    values: list[float] | None = None  # The values of a constant.
    name: str | None = None  # The name of a gait's signal or of an input.
    width: Width | None = None  # The number of values in that signal or input.
    pick: Indexes | None = None  # The source's elements to take, in order and counted from 0. By default all.
    order: Literal["wxyz", "xyzw"] | None = None  # The order of a quaternion's elements.
    positive_w: bool | None = None  # Whether a quaternion is negated whenever its w would be negative.
    frame: str | None = None  # The body or site that an IMU source or a height scan follows. By default the base.
    ahead: Ahead | None = None  # The clip's frames to read, in steps from the present one. By default the group's.
    grid: Grid | None = None  # The points of a height scan.
    missed: float | None = None  # What the network gets for a ray of a height scan that hits nothing.

    def __post_init__(self) -> None:
        required = REQUIRED_KEYS.get(self.source, ())
        allowed = required + OPTIONAL_KEYS.get(self.source, ())
        for key in SOURCE_KEYS:
            if getattr(self, key) is None and key in required:
                choices = ': "wxyz" or "xyzw", as in training' if key == "order" else ""
                raise ValueError(f"a {self.source} term needs `{key}`{choices}. Add it.")
            if getattr(self, key) is not None and key not in allowed:
                raise ValueError(f"a {self.source} term takes no `{key}`. Remove it.")

    @property
    def scan(self) -> Scan | None:
        """The height scan that this term observes, if it observes one."""
        return Scan(self.grid, self.frame) if self.grid else None


class Group(Section, frozen=True):
    """Terms that share a history. The network's input is the concatenation of all groups."""

    terms: Annotated[list[Term], msgspec.Meta(min_length=1)]
    lags: Lags = msgspec.field(default_factory=lambda: [0])  # Steps ago, in the order that the network takes them.
    by: Literal["term", "frame"] | None = None  # Whether the history is laid out term by term, or step by step.
    fill: Literal["repeat", "zeros"] | None = None  # What the history holds for the steps before the first one.
    feeds: str | None = None  # The encoder or estimator that takes this group. By default the actor takes it.
    ahead: Ahead | None = None  # For the terms that read a clip: the frames, in steps from the present one.

    def __post_init__(self) -> None:
        histories = [term.lags or self.lags for term in self.terms]
        looks_back = any(max(lags) > 0 for lags in histories)
        has_several_steps = any(len(lags) > 1 for lags in histories)
        if self.fill is None and looks_back:
            raise ValueError('a history needs fill = "repeat" or "zeros": what training used before the first step.')
        if self.by is None and len(self.terms) > 1 and has_several_steps:
            raise ValueError('a history of several terms needs by = "term" or "frame": how training laid it out.')
        if self.by == "frame" and any(term.lags for term in self.terms):
            raise ValueError('with by = "frame", all terms share the lags of the group. Remove `lags` from the terms.')


class Command(Section, frozen=True):
    """The operator's command. Its first three values are vx and vy in m/s, and the yaw rate in rad/s."""

    width: Annotated[int, msgspec.Meta(ge=1, le=64)] = 3
    range: Bounds | None = None  # The commands that the policy was trained on.
    max_change_per_s: Values | None = None
    cautious: bool = False  # Set when a run is loaded, if the range was derived from the robot instead of training.


class Standstill(Section, frozen=True):
    """While the command's norm is under `below`, the clock's output is `values`. Its phase keeps advancing."""

    below: Positive
    values: Values


class Clock(Section, frozen=True):
    """A gait clock. At step k, phase[i] = frequency_hz * (k + lead) / rate_hz + offsets[i], in cycles."""

    frequency_hz: Positive
    output: Literal["sin_cos", "cos_sin", "fraction", "ramp"]
    offsets: Offsets = msgspec.field(default_factory=lambda: [0.0])
    lead: int = 0  # How many steps the clock has advanced before the first observation.
    standstill: Standstill | None = None
    # The frequency grows by hz_per_speed * min(the command's norm, max_speed).
    hz_per_speed: float = 0.0
    max_speed: Positive | None = None

    @property
    def width(self) -> int:
        """The number of values in the clock's output."""
        values_per_phase = 2 if self.output in ("sin_cos", "cos_sin") else 1
        return len(self.offsets) * values_per_phase


class GaitOutput(Section, frozen=True):
    """Network outputs that set one of the gait's signals: signal = clip(offset + scale * action)."""

    name: str
    width: Width
    scale: Values = 1.0
    offset: Values = 0.0
    clip: Bounds | None = None


class Action(Section, frozen=True):
    """The steps from the network's output to the joint targets, in the order that they are applied."""

    clip: Bounds | None = None
    blend: Share = 1.0  # action = blend * new + (1 - blend) * the previous clipped action.
    low_pass: Share = 1.0  # action = low_pass * new + (1 - low_pass) * the previous filtered action.
    # target = base + offset + scale * action.
    scale: Values = 1.0
    base: Literal["default", "zero", "measured", "previous"] = "default"
    offset: Values = 0.0
    target_clip: Bounds | None = None
    max_change_per_s: Values | None = None
    add_command: dict[str, int] = {}  # For each joint named, the index of a command value to add to its target.
    motor_lag_s: NotNegative = 0.0  # The time constant of a low-pass filter that runs at the loop's rate.
    # Whether a target past a joint's limit gives the torque that it gave in training. The guard fades that torque out
    # near the limit. Export sets this, because other trainers do not clamp their targets. Our own training does.
    past_limits: bool = False
    gait: list[GaitOutput] = []  # In the network's output, the gait's values come after those of the joints.


class Held(Section, frozen=True):
    """A joint that no action drives, and the angle to hold it at. The gains default to the robot file's."""

    position: float
    kp: Positive | None = None
    kd: NotNegative | None = None


class GaitChoice(Section, frozen=True):
    """The gait that runs underneath the policy, or by itself."""

    name: str
    parameters: dict[str, Any] = {}


class Statistics(Section, frozen=True):
    """The mean and standard deviation of each of the network's inputs during training."""

    mean: list[float]
    std: list[float]


class SelfTest(Section, frozen=True):
    """A sequence of observations, and the actions that the network must give for them from a fresh state."""

    observations: Annotated[list[list[float]], msgspec.Meta(min_length=1, max_length=100)]
    actions: list[list[float]]


class AdaptedTo(Section, frozen=True):
    """The robot that `rtcontrol adapt` made a policy for. No other robot can be armed with that policy."""

    robot: str  # The robot's name.
    delay_s: NotNegative  # The mean delay of its commands.
    actuators: str | None = None  # The fingerprint of its actuator file, if it had one.
    actuator_file: str | None = None  # That file's name.


class Contract(Section, frozen=True, kw_only=True, omit_defaults=False):
    """The joints, rate, observation, action mapping and gains of one controller."""

    format: Literal[1, 2] = 1
    description: str = ""
    rate_hz: Annotated[float, msgspec.Meta(ge=1)]  # A value under 1 is refused, as it is probably a period.
    joints: Annotated[list[str], msgspec.Meta(max_length=MAX_JOINTS)] = []  # In the order of the action.
    mode: JointMode | list[JointMode] | dict[str, JointMode] = "position"
    # Where the default pose, kp or kd is None, the robot file's values are used.
    default: Values | None = None
    kp: Values | None = None
    kd: Values | None = None
    armature: Values | None = None  # kg m^2. The simulator uses it where training added armature to the model.
    held: dict[str, Held] = {}
    command: Command = msgspec.field(default_factory=Command)
    clock: Clock | None = None
    gait: GaitChoice | None = None
    clip: Clip | None = None  # The motion that the policy follows.
    observation: list[Group] = []
    action: Action = msgspec.field(default_factory=Action)
    state: dict[str, str] = {}  # Maps each recurrent output to the input that receives it at the next step.
    origin: dict[str, str] = {}  # For people: what the networks were, and the file that each imported key came from.
    adapted_to: AdaptedTo | None = None
    statistics: Statistics | None = None
    self_test: SelfTest | None = None

    def __post_init__(self) -> None:
        spread_ahead(self, MAX_INPUTS)
        if self.inputs > MAX_INPUTS:
            raise ValueError(f"the observation has {self.inputs:,} values, over the limit of {MAX_INPUTS:,}.")
        complete_tables(self)
        validate(self)

    @property
    def terms(self) -> list[Term]:
        """The terms of all groups, in order."""
        return [term for group in self.observation for term in group.terms]

    @property
    def needs_linear_velocity(self) -> bool:
        """Whether the policy observes linear velocity or position, which on a real robot takes leg odometry."""
        return any(term.source in ("linear_velocity", "clip_position_error") for term in self.terms)

    @property
    def frames(self) -> list[str]:
        """The bodies and sites, other than the base, whose motion the policy observes."""
        names = [*(term.frame for term in self.terms if not term.grid), self.clip.anchor if self.clip else None]
        return list(dict.fromkeys(name for name in names if name))

    @property
    def scan(self) -> Scan | None:
        """The height scan that the policy observes, if it observes one."""
        return shared_scan(term.scan for term in self.terms)

    @property
    def modes(self) -> list[JointMode]:
        """The control mode of each of `joints`."""
        return spread(self.mode, self.joints, "mode")

    @property
    def action_names(self) -> list[str]:
        """A name for each of the network's outputs."""
        return self.joints + [name for output in self.action.gait for name in numbered(output.name, output.width)]

    @property
    def inputs(self) -> int:
        """The number of values in the observation, with its history."""
        total = 0
        for group in self.observation:
            for term in group.terms:
                total += len(term.pick or self.source_names(term)) * len(term.lags or group.lags)
        return total

    @property
    def room(self) -> int:
        """How many columns of `Signals` a controller with this contract needs, apart from those of its gait."""
        clip_joints = len(self.clip.joints) if self.clip else 0
        for_clip = sum(CLIP_WIDTHS.get(term.source, clip_joints) for term in self.terms if term.source in CLIP_SOURCES)
        for_scan = sum(2 * term.grid.size + 1 for term in self.terms if term.grid)
        return self.inputs + for_clip + for_scan + 2 * len(self.action_names) + 256

    def source_names(self, term: Term) -> list[str]:
        """Return a name for each value of a term's source, before `pick` is applied."""
        if term.source in JOINT_SOURCES + CLIP_JOINT_SOURCES:
            return self.joints if term.joints is None else term.joints
        if term.source == "last_action":
            return self.action_names
        if term.grid:
            return numbered(SCAN, term.grid.size)
        if term.values is not None:
            return numbered(term.source, len(term.values))
        widths = {"command": self.command.width, "clock": self.clock.width if self.clock else 0, "quaternion": 4}
        return numbered(term.name or term.source, term.width or (widths | CLIP_WIDTHS).get(term.source, 3))

    def names(self, term: Term) -> list[str]:
        """Return a name for each value that a term gives at one step."""
        names = self.source_names(term)
        if term.pick is None:
            return names
        if max(term.pick) >= len(names):
            raise ValueError(
                f"pick of {term.source} has {max(term.pick)}, but that source has {len(names)} values. "
                "Count them from 0."
            )
        return [names[index] for index in term.pick]

    def layout(self) -> list[tuple[int, int]]:
        """Return the parts of the network's input in order, each as (the term's index in `terms`, its lag)."""
        parts: list[tuple[int, int]] = []
        first_index = 0
        for group in self.observation:
            terms = list(enumerate(group.terms, first_index))
            first_index += len(terms)
            if group.by == "frame":
                parts += [(index, lag) for lag in group.lags for index, _ in terms]
            else:
                parts += [(index, lag) for index, term in terms for lag in term.lags or group.lags]
        return parts
