"""Reading an MJCF model, and looking up its joints, actuators, gains and home pose."""

import codecs
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np

from rtcontrol.errors import InputError
from rtcontrol.files import read_bytes
from rtcontrol.robot.sizes import MAX_JOINTS
from rtcontrol.state import Floats

MAX_MODEL_BYTES = 64 << 20
MAX_MODEL_JOINTS = 2 * MAX_JOINTS  # A model may have scenery and backlash joints besides those of the robot file.
MAX_BODIES = 2100  # With a few hundred more, MuJoCo's search for collisions runs out of its default memory.
MAX_INCLUDED_FILES = 256
MAX_SHAPES = 10_000  # A terrain of boxes can have thousands.
SIMPLE_JOINTS = (mujoco.mjtJoint.mjJNT_HINGE.value, mujoco.mjtJoint.mjJNT_SLIDE.value)
# Matches a file whose first element, after any declaration and comments, is <robot>.
URDF_OPENING = re.compile(rb"(?s)(?:[^<]++|<\?.*?\?>|<!--.*?-->)*+<robot\b")
# Matches a comment, or a tag that adds to a model's size. Its groups are the tag's name and the rest of the tag.
COUNTED_TAG = re.compile(rb"(?s)<!--.*?(?:-->|\Z)|<(body|geom|include|/?replicate)\b([^<>]*)")
INCLUDED_FILE = re.compile(rb"""\bfile\s*=\s*(["'])([^"']*)\1""")
COPIES = re.compile(rb"""\bcount\s*=\s*["']\s*(\d{1,18})""")

# MuJoCo would print its warnings and write them to a file. The simulator reads them from its batch instead.
mujoco.set_mju_user_warning(lambda text: None)


class ServoGains(NamedTuple):
    """The PD gains that a model gives a joint. Both are 0 for a joint with a torque motor or with no actuator."""

    kp: float  # N m/rad
    kd: float  # N m s/rad
    kd_is_joint_damping: bool  # Whether the model writes kd as the joint's own damping, as many models do.


def read_mjcf(path: Path) -> tuple[Any, Any]:
    """Return a model file's MjSpec, and the MjModel that it compiles to."""
    content = read_bytes(path, MAX_MODEL_BYTES)
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(f"{path}: this is UTF-16 text, which MuJoCo cannot read. Save it as UTF-8.")
    if URDF_OPENING.match(content):  # MuJoCo would load it, but with its base fixed and no motors.
        raise InputError(f"{path}: expected MJCF, found URDF. Make a model from it with `rtcontrol init`.")
    try:
        # MuJoCo's time to list a spec's parts grows with the square of their number, so count the file's tags first.
        _require_few_tags(_counted_tags(path, content, [path]))
        if path.suffix == ".xml":
            spec = mujoco.MjSpec.from_file(str(path))
        else:  # MuJoCo chooses its parser by the file's suffix, and knows neither .mjcf nor .XML.
            spec = mujoco.MjSpec.from_file(f"{path}.xml", include={f"{path}.xml": content})
        _require_within_limits(len(spec.joints), len(spec.bodies), len(spec.geoms))  # These count attached models too.
        return spec, spec.compile()
    except ValueError as error:
        raise InputError(f"{path}: MuJoCo cannot load this model: {' '.join(str(error).split())}") from None


def _counted_tags(path: Path, content: bytes, files: list[Path]) -> Iterator[tuple[bytes, bytes]]:
    """Yield the name and the rest of each tag that adds to a model's size, in a file and in those that it includes.

    `files` lists the model's main file and then those included so far. It grows as more are found.
    """
    for match in COUNTED_TAG.finditer(content):
        name, rest = match.groups()
        if name != b"include":
            yield name, rest
        elif attribute := INCLUDED_FILE.search(rest):
            # MuJoCo looks beside the main file first. It reports a file that is missing or is included twice.
            relative = os.fsdecode(attribute[2]).replace("\\", "/")
            included = files[0].parent / relative
            if not os.path.exists(included):
                included = path.parent / relative
            if included in files or not os.path.exists(included):
                continue
            if len(files) > MAX_INCLUDED_FILES:
                raise ValueError(f"it includes more files than rtcontrol's limit of {MAX_INCLUDED_FILES}.")
            files.append(included)
            yield from _counted_tags(included, read_bytes(included, MAX_MODEL_BYTES), files)


def _require_few_tags(tags: Iterator[tuple[bytes, bytes]]) -> None:
    """Raise ValueError if a model would have too many bodies or geoms, once each <replicate> is expanded."""
    totals = {b"body": 0, b"geom": 0}
    copies = [1]  # How many times the file's contents are repeated, and then those of each open <replicate>.
    for name, rest in tags:
        if name in totals:
            totals[name] += copies[-1]
            _require_within_limits(0, totals[b"body"], totals[b"geom"])
        elif name == b"/replicate" and len(copies) > 1:
            copies.pop()
        elif name == b"replicate" and (count := COPIES.search(rest)):
            repeats = copies[-1] * int(count[1])
            if repeats > MAX_SHAPES:
                raise ValueError(f"<replicate> makes {repeats:,} copies, over rtcontrol's limit of {MAX_SHAPES:,}.")
            if not rest.endswith(b"/"):
                copies.append(repeats)


def _require_within_limits(joints: int, bodies: int, geoms: int) -> None:
    """Raise ValueError if a model has too many of one of these parts."""
    for kind, count, limit in (
        ("joints", joints, MAX_MODEL_JOINTS),
        ("bodies", bodies, MAX_BODIES),
        ("geoms", geoms, MAX_SHAPES),
    ):
        if count > limit:
            raise ValueError(f"it has at least {count:,} {kind}, over rtcontrol's limit of {limit:,}.")


def simple_joints(model: Any) -> list[Any]:
    """Return MuJoCo's view of each hinge or slide joint."""
    return [joint for joint in map(model.joint, range(model.njnt)) if joint.type[0] in SIMPLE_JOINTS]


def joint_actuators(model: Any) -> dict[str, int]:
    """Return the index of the actuator of each joint that has one, by the joint's name."""
    on_joints = np.flatnonzero(model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT)
    return {model.joint(model.actuator_trnid[actuator, 0]).name: int(actuator) for actuator in on_joints}


def servo_gains(model: Any, name: str) -> ServoGains:
    """Return the gains of the named joint's position actuator."""
    actuator = joint_actuators(model).get(name)
    if actuator is None or model.actuator_biastype[actuator] != mujoco.mjtBias.mjBIAS_AFFINE:
        return ServoGains(0.0, 0.0, False)
    gear = model.actuator_gear[model.actuator_outadr[actuator], 0]
    kp, kd = abs(model.actuator_biasprm[actuator, 1:3]) * gear**2
    if kp and not kd:
        return ServoGains(float(kp), float(model.dof_damping[model.joint(name).dofadr[0]]), True)
    return ServoGains(float(kp), float(kd), False)


def home_qpos(model: Any) -> Floats:
    """Return the keyframe called `home`, or else the first keyframe, or else the pose that the model is written in."""
    home = max(mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_KEY, "home"), 0)
    return np.array(model.key_qpos[home] if model.nkey else model.qpos0)


def kinematics(model: Any, qpos: Floats) -> Any:
    """Return a new MjData that holds the position and attitude of every body and geom in this pose."""
    data = mujoco.MjData(model)
    data.qpos[:] = qpos
    mujoco.mj_kinematics(model, data)
    return data
