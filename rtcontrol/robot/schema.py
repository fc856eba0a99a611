"""The contents of a robot file, as checked structs. docs/reference/robot-file.md describes each key."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from rtcontrol.errors import require_distinct, unknown
from rtcontrol.files import NotNegative, Positive, Section, Vector
from rtcontrol.robot.actuators import Actuators
from rtcontrol.robot.coupling import Coupling
from rtcontrol.robot.geometry import ChainTable, Frame, Leg
from rtcontrol.robot.inputs import Input
from rtcontrol.robot.sizes import MAX_ANGLE_RAD, MAX_JOINTS, require_metres, require_radians

FORMAT = 1
PERIODS_PER_TIMEOUT = 5  # The timeout must span this many loop periods, so that a few lost packets cause no fault.
SAME_POSE_RAD = 0.02  # Two poses count as the same if no joint differs by more than this.
FEET_TO_STAND = 3  # With this many feet, a fixed pose is statically stable.
# These three constants set the safe stop's damping gain if the robot file gives none. See `Joint.safe_stop_kd`.
TYPICAL_SPEED_RAD_S = 20.0
MAX_DAMPING_TIME_S = 0.05  # The largest usual ratio of kd to kp.
FALLBACK_STOP_KD = 0.5  # N m s/rad


class Joint(Section, frozen=True, kw_only=True):
    """One joint and its actuator. The two are related by: joint angle = sign * (actuator angle - zero_rad) / gear."""

    # The actuator type. A "position" servo has gains of its own, a "pd" actuator is sent kp and kd, a "torque"
    # actuator is sent a torque that this computer works out, and a "passive" joint is only read.
    drive: Literal["position", "pd", "torque", "passive"]
    limits_rad: tuple[float, float] | Literal["none"]
    max_speed_rad_s: Positive | Literal["none"]
    max_torque_nm: Positive | Literal["none"]
    kp: NotNegative
    kd: NotNegative
    stop_kd: Positive | None = None  # See `safe_stop_kd`.
    sign: Literal[1, -1] = 1
    zero_rad: float = 0.0
    gear: Positive = 1.0
    stand_rad: float = 0.0
    rest_rad: float | None = None
    power_up_rad: float | None = None  # See `power_up_angle_rad`.
    max_temperature_c: Positive = 70.0
    simulated: bool = True
    device: str | None = None
    id: Annotated[int, msgspec.Meta(ge=0)] | None = None
    settings: dict[str, Any] = {}

    def __post_init__(self) -> None:
        low, high = self.range_rad
        if self.limits_rad != "none":
            require_radians("limits_rad", low, high)
        require_radians("zero_rad", self.zero_rad, most=MAX_ANGLE_RAD * max(self.gear, 1))
        if low >= high:
            raise ValueError(f"limits_rad is [{low:g}, {high:g}]. Expected the lower limit first: swap them.")
        require_radians("power_up_rad", self.power_up_rad)  # A joint may power up on a stop that is past its limit.
        for key, angle in (("stand_rad", self.stand_rad), ("rest_rad", self.rest_rad)):
            require_radians(key, angle)
            if angle is not None and not low <= angle <= high:
                raise ValueError(f"{key} is {angle:g}. Expected an angle within limits_rad, {low:g} to {high:g}.")

    @property
    def range_rad(self) -> tuple[float, float]:
        """The lower and upper angle limits, which are infinite if the joint has none."""
        return (-math.inf, math.inf) if self.limits_rad == "none" else self.limits_rad

    @property
    def power_up_angle_rad(self) -> float:
        """The angle at which the joint is switched on: `power_up_rad`, or else `rest_rad`, or else `stand_rad`."""
        if self.power_up_rad is not None:
            return self.power_up_rad
        return self.stand_rad if self.rest_rad is None else self.rest_rad

    @property
    def safe_stop_kd(self) -> float:
        """The damping gain of the safe stop, in N m s/rad. It is never 0 for a "pd" or "torque" joint.

        The gain is `stop_kd`, or else `kd`. If `kd` is 0 too, the gain is the smaller of MAX_DAMPING_TIME_S x kp and
        maximum torque / maximum speed, or FALLBACK_STOP_KD if the joint has neither a kp nor a torque limit.
        """
        if self.stop_kd is not None:
            return self.stop_kd
        if self.kd or self.drive in ("position", "passive"):
            return self.kd
        candidates = [MAX_DAMPING_TIME_S * self.kp] if self.kp else []
        if self.max_torque_nm != "none":
            speed_rad_s = TYPICAL_SPEED_RAD_S if self.max_speed_rad_s == "none" else self.max_speed_rad_s
            candidates.append(self.max_torque_nm / speed_rad_s)
        return min(candidates, default=FALLBACK_STOP_KD)

    @property
    def address(self) -> str:
        """The actuator's address: "device/id", or "device/uart/id" behind a board with several buses."""
        uart = [value for key, value in self.settings.items() if key.lower() == "uart"]
        return "/".join(map(str, (self.device, *uart, self.id)))


class Kalman(Section, frozen=True):
    """The settings of a Kalman filter that treats each axis of a sensor as a random walk."""

    noise: Positive  # Standard deviation of one sample.
    drift: Positive  # Standard deviation of the true value's change over a second.


class Imu(Section, frozen=True):
    """The `[imu]` table: where the IMU is, how it is turned, and how its readings are filtered."""

    mounting_rpy_rad: Vector = (0.0, 0.0, 0.0)
    attitude: Literal["estimated", "device"] = "estimated"
    attitude_time_s: Positive = 3.0
    gyro_filter: Kalman | None = None
    accelerometer_filter: Kalman | None = None
    site: str | None = None
    position_m: Vector | None = None
    device: str | None = None
    frame: str | None = None  # The body that carries the IMU, if a joint lies between it and the base.

    def __post_init__(self) -> None:
        require_metres("position_m", *self.position_m or ())
        require_radians("mounting_rpy_rad", *self.mounting_rpy_rad)


class CalibrationStatus(Section, frozen=True):
    """What the loader found when it looked for a robot's calibration."""

    path: str | None = None  # The calibration that was applied.
    objections: list[str] = []  # Why the signs and zeros are in doubt. Each one keeps hardware from being armed.


class Robot(Section, frozen=True, kw_only=True, omit_defaults=False):
    """A whole robot file. The order of `joints` is the order of every per-joint array in the loop."""

    format: Literal[1] = 1
    name: str
    rate_hz: Annotated[float, msgspec.Meta(ge=1, le=10_000)]
    joints: Annotated[dict[str, Joint], msgspec.Meta(min_length=1, max_length=MAX_JOINTS)]
    timeout_s: Annotated[float, msgspec.Meta(ge=0.0005, le=1)] | None = None
    max_tilt_rad: Positive = math.radians(50)
    min_battery_v: NotNegative = 0.0
    stands: bool | None = None  # Whether it stays up when it holds its standing pose. None if that is unknown.
    calibration: str | None = None  # A calibration file, or "none". By default, the one named after the robot file.
    lower_s: Annotated[float, msgspec.Meta(ge=1, le=20)] = 2.0  # The least time that lowering to the rest pose takes.
    forward_m_s: float = 0.5
    imu: Imu = Imu()
    inputs: dict[str, Input] = {}
    couplings: dict[str, Coupling] = {}
    chains: dict[str, ChainTable] = {}
    devices: dict[str, dict[str, Any]] = {}
    model: str | None = None
    feet: list[str] = []
    legs: dict[str, Leg] = {}  # Keyed by the foot's name.
    frames: Annotated[dict[str, Frame], msgspec.Meta(max_length=16)] = {}
    foot_sensors: bool = False  # Whether the signal `foot_load_n` has each foot's load, in the order of `feet`.
    true_state: bool = False
    policy: str | None = None
    gait: str | None = None
    gaits: dict[str, dict[str, Any]] = {}
    source: str = ""  # The robot file's full path. The loader sets this field and the next two.
    calibration_status: CalibrationStatus = CalibrationStatus()
    actuators: Actuators | None = None  # The actuator file, if the robot has one.

    def __post_init__(self) -> None:
        require_radians("max_tilt_rad", self.max_tilt_rad, most=math.pi)
        if self.timeout_ns < PERIODS_PER_TIMEOUT * self.period_ns - PERIODS_PER_TIMEOUT:
            raise ValueError(
                f"at rate_hz = {self.rate_hz:g}, the timeout of {self.timeout_ns / 1e6:g} ms spans under "
                f"{PERIODS_PER_TIMEOUT} periods. Raise rate_hz to {PERIODS_PER_TIMEOUT * 1e9 / self.timeout_ns:g} or "
                "more. It may be any whole multiple of the policy's rate."
            )
        require_distinct("feet", self.feet)
        for name, chain in self.chains.items():
            self.indexes(chain.joints, f"chains.{name}")
        require_distinct("couplings", (name for coupling in self.couplings.values() for name in coupling.joints))
        for name, coupling in self.couplings.items():
            self.indexes(coupling.joints, f"couplings.{name}")
            for key in ("drive", "simulated"):
                if len({getattr(self.joints[joint], key) for joint in coupling.joints}) > 1:
                    raise ValueError(f"couplings.{name}: its joints differ in `{key}`. Give them all the same.")
        for name, frame in self.frames.items():
            self.indexes(frame.joints, f"frames.{name}")
        for foot, leg in self.legs.items():
            self.indexes(leg.joints, f"legs.{foot}")
        for name, part in self.parts:
            if part.device is not None and part.device not in self.devices:
                raise unknown(name, "device", part.device, self.devices)
        for name, input_spec in self.inputs.items():
            input_spec.check(name, list(self.devices), self.feet)
        for name, table in self.devices.items():
            if not isinstance(table.get("driver"), str):
                raise ValueError(f'devices.{name} names no driver. Add a line such as driver = "teensy".')

    @property
    def can_stand(self) -> bool:
        """Whether holding `stand_rad` keeps the robot up. By default, true for a robot with three or more feet."""
        return len(self.feet) >= FEET_TO_STAND if self.stands is None else self.stands

    def can_stand_in(self, pose_rad: Iterable[float]) -> bool:
        """Return whether holding this pose, such as a policy's default pose, is known to keep the robot up.

        `stands` was measured at `stand_rad`. For a robot with one or two feet, it says nothing about other poses.
        """
        if not self.can_stand or not 0 < len(self.feet) < FEET_TO_STAND:
            return self.can_stand
        joints = zip(self.joints.values(), pose_rad, strict=True)
        return all(abs(angle - joint.stand_rad) <= SAME_POSE_RAD for joint, angle in joints)

    @property
    def has_rest_pose(self) -> bool:
        """Whether the file gives a pose that the robot can be lowered to before its motors go limp."""
        return any(joint.rest_rad is not None for joint in self.joints.values())

    @property
    def period_ns(self) -> int:
        """The time between two ticks of the loop."""
        return round(1e9 / self.rate_hz)

    @property
    def timeout_ns(self) -> int:
        """How long a reading or a command stays valid.

        The default is shorter with "torque" joints, because a joint that is left on its last torque runs away quickly.
        """
        torque_only = any(joint.drive == "torque" for joint in self.joints.values())
        return round(1e9 * (self.timeout_s or (0.02 if torque_only else 0.1)))

    @property
    def parts(self) -> list[tuple[str, Joint | Imu]]:
        """The name and table of everything that a device can serve: the joints in order, and then the IMU."""
        return [*self.joints.items(), ("the IMU", self.imu)]

    def indexes(self, names: list[str], where: str) -> list[int]:
        """Return the index of each named joint. `where` begins the error message for an unknown name."""
        order = {name: index for index, name in enumerate(self.joints)}
        missing = [name for name in names if name not in order]
        if missing:
            also = f" ({self.name} lacks {', '.join(missing)})" if len(missing) > 1 else ""
            raise unknown(where + also, "joint", missing[0], order, used=names)
        return [order[name] for name in names]

    def beside(self, name: str) -> Path:
        """Return the path of a file that the robot file names. Such names are relative to the robot file's folder."""
        return Path(self.source).parent / name
