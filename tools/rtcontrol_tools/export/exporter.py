"""`rtcontrol export`: converts a checkpoint and a spec to a policy file, and verifies that its outputs match."""

import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from rtcontrol.errors import InputError
from rtcontrol.files import refuse_to_overwrite, write_bytes
from rtcontrol.policy.clip import Clip
from rtcontrol.policy.command_range import NO_RANGE_NOTE, lacks_range
from rtcontrol.policy.contract import Contract, Statistics
from rtcontrol.policy.file import METADATA_KEY, Policy, parse_policy
from rtcontrol.policy.goals import joint_goals, require_pose_within_limits, ticks_per_step
from rtcontrol.policy.values import spread
from rtcontrol.robot.frames import with_frames
from rtcontrol.robot.schema import Robot
from rtcontrol.state import Floats32
from rtcontrol_tools.export import spec as specs
from rtcontrol_tools.export.clips.build import ClipBuilder
from rtcontrol_tools.export.draft import draft
from rtcontrol_tools.export.fuse import fuse
from rtcontrol_tools.export.imports import import_settings
from rtcontrol_tools.export.imports.findings import Findings, Keys
from rtcontrol_tools.export.merge import lacking, merge
from rtcontrol_tools.export.normalizer_check import check_normalizer, shows_normalizer
from rtcontrol_tools.export.package import package
from rtcontrol_tools.export.proof import prove
from rtcontrol_tools.export.shipped_specs import find_spec, specs_with_joints
from rtcontrol_tools.export.sources import Source, latest_in, open_source, read_net
from rtcontrol_tools.export.sources.net import Net, Options
from rtcontrol_tools.export.trace import TOLERANCE, Trace
from rtcontrol_tools.export.trainer_steps import clip_observation, multiply_output
from rtcontrol_tools.export.wiring import ACTOR, Wiring, require_fit, wire

if TYPE_CHECKING:
    from rtcontrol_tools.export.check import Checked

# What the graph shows, added to the question about the normaliser.
GRAPH_NORMALIZES = ' This graph begins with a normaliser, which suggests "inside".'
GRAPH_DOES_NOT_NORMALIZE = (
    ' This graph shows no normaliser. If its author\'s code runs the file on raw observations, say "none".'
)


@dataclass(frozen=True)
class Exported:
    """The result of a successful export."""

    policy: Policy
    opset: int  # The version of ONNX's operators that the file uses.
    proof_error: float  # The largest difference from the source network's outputs, as `prove` measures it.
    checked: "Checked | None"  # The comparison with a trace, if one was given.


def export(
    source: Path,
    output: Path,
    spec: Path | None = None,
    check: Path | None = None,
    *,
    robot: Robot | None = None,
    tolerance: float = TOLERANCE,
    trust: bool = False,
    force: bool = False,
    say: Callable[[str], None] = lambda note: None,
) -> Exported:
    """Convert the network in `source`, which may be an rsl_rl run's folder, and write the policy file `output`.

    The arguments are those of `rtcontrol export`. `say` receives each note for the user.
    Raises InputError for bad input, and RunError if the proof or the check fails. Then `output` is left as it was.
    If something is missing and there is no spec, a draft spec is written beside `output`.
    """
    if os.path.isdir(source):
        source = latest_in(source)
        say(f"Taking {source}.")
    if source.suffix.lower() in (".yaml", ".yml", ".toml"):
        raise InputError(
            f"{source} is a settings file. Name the network's file instead, such as policy.onnx or model_1500.pt. "
            "Export finds the run's YAML files from there, and takes a spec with --spec."
        )
    if output.suffix.lower() != ".onnx" or output.resolve() == source.resolve():
        raise InputError(f"-o {output}: expected a file that ends in .onnx, and is not SOURCE itself.")
    spec = find_spec(spec) if spec else None
    where = str(spec or source)
    given = specs.read_spec(spec) if spec else {}
    trace = Trace(check) if check else None
    opened = open_source(source)
    found = _import(opened, given, trace.joint_order if trace else None)
    for reason in found.skipped:  # Said now, because it may be the cause of an error below.
        say(f"This file was not imported: {reason}")
    keys = merge(found, where)
    extras = specs.extras(keys, where)

    nets = _read_front_networks(extras, source.parent, output, trust)
    actor = _read_actor(opened, extras, found, trust, len(keys.get("joints", [])))
    nets[ACTOR] = actor
    if actor.action_clip and "action.clip" not in keys:
        keys["action.clip"] = list(actor.action_clip)
        found.origin["action.clip"] = actor.description
    clip_builder = None if found.is_policy_file else ClipBuilder(keys, found, source.parent, robot, where)
    _require_complete(keys, found, nets, spec, output)
    clip, clip_table = clip_builder.build() if clip_builder else _clip_of_policy_file(opened, found)
    for note in found.notes:
        say(note)

    if not found.is_policy_file:
        keys.setdefault("action.past_limits", True)
    contract = specs.to_contract(keys, nets, where, clip)
    if found.training.observation_clip:
        contract = clip_observation(contract, found.training.observation_clip, list(extras.networks))
    wiring = wire(contract, list(extras.networks))
    require_fit(wiring, nets, where)
    fused = fuse(wiring, nets)
    contract = msgspec.structs.replace(
        wiring.contract,
        state=fused.state,
        origin=_origin(wiring, nets, keys, found),
        statistics=_statistics(wiring.contract, nets),
    )
    if lacks_range(contract):
        say(NO_RANGE_NOTE)
    if robot:
        robot = with_frames(robot, contract.frames)
        ticks_per_step(robot, contract)
        joint_goals(robot, contract)
        require_pose_within_limits(robot, contract)

    policy = package(fused.model, contract, output.name, clip_table)
    is_unchanged = os.path.isfile(output) and output.read_bytes() == policy.content
    if not force and not is_unchanged:
        refuse_to_overwrite(output, "Choose another name, or add --force.")
    proof_error = prove(policy, wiring, nets)
    checked = None
    if trace:
        from rtcontrol_tools.export.check import check_trace  # Imported late, because it loads numba.

        checked = check_trace(policy, trace, tolerance, robot, extras.joint_order, (wiring, fused))
    write_bytes(output, policy.content)
    return Exported(policy, fused.model.opset_import[0].version, proof_error, checked)


def _import(source: Source, given: Keys, recorded_order: list[str] | None) -> Findings:
    if METADATA_KEY in source.metadata:
        return _settings_of_policy_file(source, given)
    found = import_settings(source, given, recorded_order)
    # An agent.yaml may give options that do not apply to this source, such as an activation for an ONNX file.
    for key in source.unread_options:
        found.values.pop(f"network.{key}", None)
        found.missing.pop(f"network.{key}", None)
    return found


def _settings_of_policy_file(source: Source, given: Keys) -> Findings:
    """Import the contract of a policy file, which is exported again to check it against a trace or to change a key."""
    contract = parse_policy(source.content, str(source.path)).contract
    joints = contract.joints
    data = msgspec.json.decode(msgspec.json.encode(contract))
    for key in ("state", "origin", "self_test", "clip"):
        del data[key]
    for group in data["observation"]:
        group.pop("feeds", None)  # The file holds one fused network.
    # As tables by joint, the values can be overridden for single joints.
    for key in ("mode", "default", "kp", "kd", "armature"):
        if data[key] is not None:
            data[key] = dict(zip(joints, spread(data[key], joints, key), strict=True))
        elif key in specs.LEFT_OUT:
            data[key] = specs.LEFT_OUT[key]
    data["network"] = {"normalizer": "inside", "state": contract.state}
    values = {"joints": [], **specs.flatten({key: value for key, value in data.items() if value}, str(source.path))}
    for key in ("scale", "offset"):
        values[f"action.{key}"] = dict(zip(joints, spread(getattr(contract.action, key), joints, key), strict=True))
    return Findings(given, values, dict.fromkeys(values, source.path.name), is_policy_file=True)


def _clip_of_policy_file(source: Source, found: Findings) -> tuple[Clip | None, Floats32 | None]:
    """Return the clip of a policy file that is exported again, and its table.

    If the spec changes the policy, the clip's exit frames are dropped, because they were found for the old policy.
    """
    policy = parse_policy(source.content, str(source.path))
    clip = policy.contract.clip
    if changed := [key for key in found.given if key.startswith("clip.")]:
        raise InputError(f"{source.path} is a policy file, whose {changed[0]} is fixed. Export from the network again.")
    if clip and clip.exits and set(found.given) - {"description"}:
        found.note("The clip's exits were found for the policy as it was. Run `rtcontrol exits` again.")
        clip = msgspec.structs.replace(clip, exits=[])
    return clip, policy.clip_table


def _read_front_networks(extras: specs.Extras, folder: Path, output: Path, trust: bool) -> dict[str, Net]:
    """Read the encoder and estimator networks, which run before the actor and supply some of its inputs."""
    nets = {}
    for name, options in extras.networks.items():
        path = folder / str(options.file)
        if path.resolve() == output.resolve():
            raise InputError(f"-o {output}: that is the file of networks.{name}. Choose another name.")
        source = open_source(path)
        nets[name] = read_net(source, options, folder, trust)
        if source.is_graph:
            check_normalizer(nets[name], path, "the spec" if _says_inside(options) else None)
    return nets


def _read_actor(source: Source, extras: specs.Extras, found: Findings, trust: bool, outputs: int) -> Net:
    """Read the network that gives the action. `outputs` is the number of joints that it is expected to drive."""
    # Layers of another network in the same checkpoint must not be reported as unused weights of the actor.
    shared = [other.layers for other in extras.networks.values() if other.layers and other.file == source.path.name]
    options = msgspec.structs.replace(extras.network, ignore=[*extras.network.ignore, *shared])
    normalizer_claimed_by = None
    if _says_inside(options):
        normalizer_claimed_by = (
            "the spec" if "network.normalizer" in found.given else found.origin["network.normalizer"]
        )
    trusts_graph = options.normalizer is None and found.training.graph_is_complete
    if trusts_graph:
        options = msgspec.structs.replace(options, normalizer="inside")

    actor = read_net(source, options, source.path.parent, trust, outputs)
    if source.is_graph and not found.is_policy_file:
        check_normalizer(actor, source.path, normalizer_claimed_by)
        if "normalizer" in actor.missing:
            actor.missing["normalizer"] += GRAPH_NORMALIZES if shows_normalizer(actor) else GRAPH_DOES_NOT_NORMALIZE
    if trusts_graph and not shows_normalizer(actor):
        actor.description = actor.description.replace("normalizer inside", "normalizer none")
    if found.training.output_gain != 1:
        multiply_output(actor, found.training.output_gain)
    return actor


def _says_inside(options: Options) -> bool:
    return isinstance(options.normalizer, str) and options.normalizer.lower() == "inside"


def _require_complete(keys: Keys, found: Findings, nets: dict[str, Net], spec: Path | None, output: Path) -> None:
    """Raise InputError if any setting is missing or cannot be applied. If there is no spec yet, write a draft first."""
    missing = lacking(keys, found)
    for name, net in nets.items():
        table = "network" if name == ACTOR else f"networks.{name}"
        for key, advice in net.missing.items():
            missing.setdefault(f"{table}.{key}", advice)
    if not missing and not found.unread:
        return

    problems = []
    if missing:
        problems.append(
            f"{spec} must still say:" if spec else "The run's files lack these values, so a spec file must give them:"
        )
        problems += [f"  {key}: {advice}" for key, advice in missing.items()]
    if found.unread:
        problems.append("Export cannot apply these settings of the training run:")
        problems += [f"  {setting}: {reason}" for setting, reason in found.unread.items()]
        problems.append(
            "Where the spec covers a setting, or the setting makes no difference on the robot, name it in the spec: "
            f'dismiss = ["{next(iter(found.unread))}"]'
        )
    message = "\n".join(problems)
    if spec:
        raise InputError(message)

    # Suggest shipped specs only for a bare network. One that came with its training's files is the user's own.
    if "observation" in missing and (names := specs_with_joints(nets[ACTOR].outputs)):
        message += f"\nFor a published policy, one of these shipped specs may fit, as --spec NAME: {', '.join(names)}."
    path = output.with_suffix(".spec.toml")
    text = draft(nets[ACTOR].description, keys, found, missing).encode()
    option = f"--spec {shlex.quote(str(path))}"
    if os.path.lexists(path) and not (os.path.isfile(path) and path.read_bytes() == text):
        raise InputError(f"{message}\n{path} exists, so no draft was written. Try {option}")
    write_bytes(path, text)
    raise InputError(f"{message}\nFill these in the draft {path}, and add {option}")


def _origin(wiring: Wiring, nets: dict[str, Net], keys: Keys, found: Findings) -> dict[str, str]:
    """Return a description of each network, and the file that each imported key came from."""
    origin = {}
    for name, net in nets.items():
        origin[name] = f"{net.description}, on {wiring.widths(name)}" if len(nets) > 1 else net.description
    return origin | {key: file for key, file in found.origin.items() if key in keys and key not in found.given}


def _statistics(contract: Contract, nets: dict[str, Net]) -> Statistics | None:
    """Return each input's mean and standard deviation in training, from the spec or the only network's normaliser."""
    statistics = contract.statistics
    normalizer = nets[ACTOR].normalizer
    if statistics is None and normalizer and len(nets) == 1:
        statistics = Statistics(normalizer.mean, normalizer.std)
    if statistics and not len(statistics.mean) == len(statistics.std) == contract.inputs:
        raise InputError(f"statistics: expected a mean and a std for each of the {contract.inputs} inputs.")
    return statistics
