"""The actuator file: how a robot's real actuators differ from ideal ones. Only the simulator acts on it.

`rtcontrol identify` saves the file beside the robot file. docs/reference/actuator-file.md describes each key.
"""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from rtcontrol.errors import InputError, unknown
from rtcontrol.files import NotNegative, Positive, Section, check_format, convert, known_keys, read_toml, write_bytes

FORMAT = 1
SUFFIX = ".actuators.toml"
EMULATED_SUFFIX = ".emulated-actuators.toml"
MAX_DELAY_S = 0.5  # No legged robot walks with more. A larger value is probably in milliseconds.
MAX_GAIN = 10  # A larger value is probably a percentage.
MAX_BACKLASH_RAD = 0.2  # A larger value is probably in degrees.
MAX_STICTION = 5  # A value above this limit, or above MAX_SAG, is probably a percentage.
MAX_SAG = 5


class ActuatorValues(Section, frozen=True, kw_only=True):
    """The physical values of one actuator, on the joint's side of its gear. See `rtcontrol.sim.actuators`."""

    delay_s: Annotated[float, msgspec.Meta(ge=0, le=MAX_DELAY_S)] = 0.0  # From sending a command to its effect.
    gain: Annotated[float, msgspec.Meta(gt=0, le=MAX_GAIN)] = 1.0  # Delivered torque / commanded torque.
    # These three replace the model's values. None keeps the model's.
    friction_nm: NotNegative | None = None  # Dry friction.
    damping_nm_s_rad: NotNegative | None = None  # Viscous friction.
    armature_kg_m2: NotNegative | None = None  # The rotor's inertia, times the gear ratio squared.
    load_friction: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.0  # Extra dry friction / torque through the gears.
    peak_torque_nm: Positive | None = None  # None keeps the robot file's `max_torque_nm`.
    # The two ends of the torque-speed line. Without them, the torque does not depend on the speed.
    stall_torque_nm: Positive | None = None
    free_speed_rad_s: Positive | None = None
    backlash_rad: Annotated[float, msgspec.Meta(ge=0, le=MAX_BACKLASH_RAD)] = 0.0  # The total free play.
    # The fraction by which dry friction is higher at rest, and the speed at which that excess has fallen to 1/e.
    stiction: Annotated[float, msgspec.Meta(ge=0, le=MAX_STICTION)] = 0.0
    stiction_speed_rad_s: Positive = 0.2
    supply_sag: Annotated[float, msgspec.Meta(ge=0, le=MAX_SAG)] = 0.0  # At full duty, torque is divided by 1 + this.


VALUE_KEYS = ActuatorValues.__struct_fields__


class Actuator(ActuatorValues, frozen=True, kw_only=True):
    """One joint's table: the best estimate of each value, and a range for each value that is uncertain."""

    p_register: Positive | None = None  # The setting of a position servo's P register for which `gain` is valid.
    ranges: dict[str, tuple[float, float]] = {}

    def __post_init__(self) -> None:
        if (self.stall_torque_nm is None) != (self.free_speed_rad_s is None):
            raise ValueError(
                "stall_torque_nm and free_speed_rad_s are the two ends of the torque-speed line. Give both or neither."
            )
        for key, (low, high) in self.ranges.items():
            if key not in VALUE_KEYS:
                raise ValueError(f"ranges has the key {key!r}. Expected any of {', '.join(VALUE_KEYS)}.")
            value = getattr(self, key)
            if value is None or not low <= value <= high:
                raise ValueError(
                    f"ranges.{key} is [{low:g}, {high:g}], and {key} is {'missing' if value is None else value}. "
                    "Expected a value that lies in its range, with the lower end first."
                )
            for end in (low, high):
                try:
                    msgspec.convert({key: float(end)}, ActuatorValues)
                except msgspec.ValidationError as error:
                    raise ValueError(f"ranges.{key} reaches {end:g}. {error}.") from None


class Actuators(Section, frozen=True, kw_only=True, omit_defaults=False):
    """The contents of an actuator file. A joint that it leaves out is ideal."""

    format: Literal[1] = 1
    robot: str = ""  # The name of the robot that was measured.
    origin: dict[str, str | float] = {}  # For people: when and from what the values were fitted, and how well.
    joints: dict[str, Actuator] = {}
    source: str = ""  # The file's full path. The loader sets this field.

    @property
    def emulated(self) -> bool:
        """Whether the values were measured on an emulated robot."""
        return self.source.endswith(EMULATED_SUFFIX)

    @property
    def fingerprint(self) -> str:
        """A hash of the values. It does not depend on the file's comments, order or name."""
        return hashlib.sha256(msgspec.json.encode(self.joints, order="sorted")).hexdigest()[:16]

    @property
    def delay_s(self) -> float:
        """The mean delay of the listed actuators."""
        return sum(actuator.delay_s for actuator in self.joints.values()) / max(len(self.joints), 1)


def actuators_path(robot_file: str | Path, emulated: bool = False) -> Path:
    """Return the path of the actuator file of a robot file or a bare model.

    An emulated robot has a separate file, so that identifying it never overwrites the real robot's measurements.
    """
    return Path(robot_file).with_suffix(EMULATED_SUFFIX if emulated else SUFFIX)


def saved_actuators(robot_file: str | Path, joints: Iterable[str], emulated: bool = False) -> Actuators | None:
    """Read the actuator file beside a robot file, if there is one. Under emulation, the emulated one is preferred."""
    for path in (actuators_path(robot_file, emulated), actuators_path(robot_file)):
        if path.exists() or path.is_symlink():
            return read_actuators(path, joints)
    return None


def read_actuators(path: Path, joints: Iterable[str]) -> Actuators:
    """Read and check an actuator file for a robot with these joints. `[every_joint]` is applied to each of them."""
    names = list(joints)
    data = read_toml(path)
    if not data:
        raise InputError(f"{path} is empty. Remove it, or run `rtcontrol identify`.")
    check_format(data, FORMAT, str(path))
    data = known_keys(data, ["format", "robot", "origin", "every_joint", "joints"], str(path))
    shared = data.pop("every_joint", {})
    listed = data.get("joints", {})
    if not isinstance(listed, dict) or not all(isinstance(table, dict) for table in (shared, *listed.values())):
        raise InputError(f"{path}: expected a table for each joint, such as [joints.left_knee], or [every_joint].")
    shared = known_keys(shared, Actuator.__struct_fields__, f"{path}, every_joint")
    tables: dict[str, Any] = dict.fromkeys(names, shared) if shared else {}
    for name, table in listed.items():
        if name not in names:
            raise unknown(f"{path} (remove it if it is for another robot)", "joint", name, names)
        tables[name] = shared | known_keys(table, Actuator.__struct_fields__, f"{path}, joints.{name}")
    for table in tables.values():
        if isinstance(table.get("ranges"), dict):
            table["ranges"] = known_keys(table["ranges"], VALUE_KEYS, f"{path}, ranges")
    return convert({**data, "joints": tables, "source": str(path.absolute())}, Actuators, str(path))


def write_actuators(path: Path, actuators: Actuators) -> None:
    """Save an actuator file. Every number in it must be a Python number, not a NumPy one."""
    import tomli_w  # Imported here, because a run does not need it.

    data = msgspec.to_builtins(actuators)
    del data["source"]
    heading = "# How this robot's actuators differ from ideal ones. The simulator uses these values.\n"
    write_bytes(path, (heading + tomli_w.dumps(data)).encode())


def with_values(actuators: Actuators | None, joints: Iterable[str], **values: float) -> Actuators:
    """Return a copy in which each of these joints has exactly these values, such as `delay_s=0.02`."""
    actuators = actuators or Actuators()
    changed = dict(actuators.joints)
    for name in joints:
        actuator = changed.get(name, Actuator())
        ranges = {key: ends for key, ends in actuator.ranges.items() if key not in values}
        changed[name] = msgspec.structs.replace(actuator, ranges=ranges, **values)
    return msgspec.structs.replace(actuators, joints=changed)
