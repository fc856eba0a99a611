"""Reads the spec, the TOML file in which the user describes a policy to export.

A spec has the keys of the contract (the policy's joints, gains, observation and action), and further keys that say how
to find and read the networks.
"""

from pathlib import Path
from typing import Any

import msgspec

from rtcontrol.errors import InputError, require_distinct, unknown
from rtcontrol.files import Section, check_format, convert, known_keys, read_text, read_toml
from rtcontrol.policy.clip import Clip
from rtcontrol.policy.contract import FORMAT, Action, Clock, Command, Contract, Group, Term
from rtcontrol.policy.values import numbers
from rtcontrol.robot.file import read_robot_file
from rtcontrol_tools.bringup.ready_robots import READY
from rtcontrol_tools.export.clips.options import ClipOptions
from rtcontrol_tools.export.imports.findings import MISSING, Keys
from rtcontrol_tools.export.sources.net import Net, Options
from rtcontrol_tools.export.wiring import ACTOR

NOT_IN_A_SPEC = ("self_test", "adapted_to")  # Keys of the contract that only rtcontrol writes.
# The tables whose keys can be imported and overridden one by one.
TABLES: dict[str, type[Section]] = {
    "network": Options,
    "action": Action,
    "command": Command,
    "clock": Clock,
    "clip": ClipOptions,
}
# The word with which a spec leaves a key out of the contract on purpose. "robot" means the robot file's values.
LEFT_OUT = {"default": "robot", "kp": "robot", "kd": "robot", "clock.standstill": "none"}


class Extras(Section, frozen=True):
    """The keys of a spec that a contract does not have. docs/reference/export-spec.md describes each."""

    imports: list[str] | None = None
    dismiss: list[str] = []
    motors: list[str] | None = None
    joint_order: list[str] | None = None
    network: Options = Options()
    networks: dict[str, Options] = {}

    def __post_init__(self) -> None:
        require_distinct("joint_order", self.joint_order or [])
        require_distinct("networks and the actor", [*self.networks, ACTOR])
        if self.network.file:
            raise ValueError(
                "[network] describes the checkpoint that is named on the command line, so it takes no `file`. "
                "Remove that key, or put a further network in a [networks.NAME] table."
            )
        if unnamed := [name for name, options in self.networks.items() if not options.file]:
            raise ValueError(
                f'networks.{unnamed[0]} needs file = "...": a path from the folder of the checkpoint being exported.'
            )


def read_spec(path: Path) -> Keys:
    """Return the keys of the spec file at `path`, after checking those that the importers rely on."""
    data = read_toml(path)
    check_format(data, FORMAT, str(path))
    keys = flatten(data, str(path))
    if isinstance(keys.get("motors"), str):
        keys["motors"] = _motors_of(keys["motors"], str(path))
    if not keys and MISSING not in read_text(path):  # A draft has no keys until it is filled in.
        raise InputError(f"{path} is empty. Export without --spec to get a draft.")
    extras(keys, str(path))
    require_distinct(f"{path}, joints", convert(keys.get("joints", []), list[str], f"{path}, joints"))
    return keys


def _motors_of(name: str, where: str) -> list[str]:
    """Return the joints of a Unitree robot, such as "unitree-g1", in the order of the slots in Unitree's messages."""
    files = {path.stem: path for path in sorted(READY.glob("unitree-*.toml"))}
    key = name.lower().replace("_", "-")
    if key not in files:
        raise unknown(f"{where}, motors (a list of joints, or a Unitree robot's name)", "robot", name, files)
    robot, _ = read_robot_file(files[key])
    by_slot = {joint.id: joint_name for joint_name, joint in robot.joints.items() if joint.id is not None}
    return [by_slot.get(slot, f"empty_slot_{slot}") for slot in range(max(by_slot) + 1)]


def flatten(data: dict[str, Any], where: str) -> Keys:
    """Return a spec's keys with each of TABLES flattened, as in "action.scale". Unknown keys are refused."""
    valid = [key for key in (*Contract.__struct_fields__, *Extras.__struct_fields__) if key not in NOT_IN_A_SPEC]
    keys: Keys = {}
    for key, value in known_keys(data, valid, where).items():
        if key in TABLES:
            table = value if isinstance(value, dict) else convert(value, dict[str, Any], f"{where}, {key}")
            inner = known_keys(table, TABLES[key].__struct_fields__, f"{where}, {key}")
            keys |= {f"{key}.{name}": item for name, item in inner.items()}
        else:
            keys[key] = value
    return keys


def extras(keys: Keys, where: str) -> Extras:
    """Return those of a spec's keys that do not go into the contract."""
    data = {key: value for key, value in _nested(keys).items() if key in Extras.__struct_fields__}
    return convert(data, Extras, where)


def to_contract(keys: Keys, nets: dict[str, Net], where: str, clip: Clip | None = None) -> Contract:
    """Return the contract for a complete spec. An encoder's or estimator's output becomes an `input` term."""
    kept = {key: value for key, value in keys.items() if not _is_left_out(key, value)}
    data = {key: value for key, value in _nested(kept).items() if key not in Extras.__struct_fields__}
    data["clip"] = msgspec.to_builtins(clip)
    widths = {name: net.outputs for name, net in nets.items() if name != ACTOR}
    groups = convert(data["observation"], list[dict[str, Any]], f"{where}, observation (write [[observation]])")
    data["observation"] = [_group(group, widths, f"{where}, observation[{k}]") for k, group in enumerate(groups)]
    contract = convert(data, Contract, where)
    if contract.state:
        raise InputError(f"{where}: `state` belongs under [network]. Move it there.")
    if contract.kd is not None:
        damping = numbers(contract.kd, contract.joints, "kd")
        for name, mode, kd in zip(contract.joints, contract.modes, damping, strict=True):
            if mode == "position" and kd == 0:
                raise InputError(
                    f"{where}: kd of {name} is 0, so it would swing undamped. If training's model has the damping on "
                    'the joint, give that. For servos with gains of their own, say kd = "robot".'
                )
    return contract


def _is_left_out(key: str, value: Any) -> bool:
    return isinstance(value, str) and value.lower() == LEFT_OUT.get(key)


def _group(group: dict[str, Any], widths: dict[str, int], where: str) -> dict[str, Any]:
    """Return one observation group for the contract. `widths` has the output size of each encoder or estimator."""
    group = known_keys(group, Group.__struct_fields__, where)
    if "feeds" in group and str(group["feeds"]) not in widths:
        raise unknown(f"{where}, feeds", "network", str(group["feeds"]), widths)
    terms = []
    for given in convert(group.get("terms", []), list[dict[str, Any]], f"{where}, terms"):
        term = known_keys(given, Term.__struct_fields__, f"{where}, terms")
        source = str(term.get("source")).lower()
        name = str(term.get("name"))
        if source != "network":
            terms.append(given)
        elif name in widths:
            terms.append({**term, "source": "input", "width": widths[name]})
        else:
            raise unknown(where, "network", name, widths)
    return group | {"terms": terms} if terms else group


def _nested(keys: Keys) -> dict[str, Any]:
    """Undo `flatten`."""
    data: dict[str, Any] = {}
    for key, value in keys.items():
        table, _, inner = key.rpartition(".")
        if table:
            data.setdefault(table, {})[inner] = value
        else:
            data[key] = value
    return data
