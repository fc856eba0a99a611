"""Builds the contract's `Clip` and the table of its frames, from a spec's [clip] section and the clip's file.

The "anchor" is the body, such as the torso, whose pose the policy compares with that body's pose in the clip.
"""

import math
from pathlib import Path

import numpy as np

from rtcontrol.errors import InputError, require_distinct, unknown
from rtcontrol.files import convert
from rtcontrol.policy.clip import CLIP_SOURCES, AxisName, Clip, encode_table
from rtcontrol.robot.frames import with_frames
from rtcontrol.robot.geometry import Axis, Frame
from rtcontrol.robot.schema import Robot
from rtcontrol.state import Floats, Floats32
from rtcontrol_tools.export.clips import quaternions
from rtcontrol_tools.export.clips.files import read_rows
from rtcontrol_tools.export.clips.options import BASE, ClipOptions, Rows
from rtcontrol_tools.export.clips.sampling import Sampler, frame_count
from rtcontrol_tools.export.imports.findings import Findings, Keys

MAX_ANGLE_RAD = 2 * math.pi  # A clip with a larger joint angle is probably in degrees.
NORM_TOLERANCE = 0.05  # Four values whose length is further than this from 1 are not a quaternion.
SUSPICIOUS_TILT_RAD = math.radians(20)  # Warn if the other quaternion order reduces the tilt by this much.
ADVICE = {
    "file": "The NPZ or CSV file with the clip that the policy follows, relative to the network's folder.",
    "duration_s": "The length of the motion in seconds, at which its phase reaches 1.",
    "rate_hz": "How many rows of {file} make one second. The file does not say, and 30, 50 and 60 are all common.",
    "joints": 'The names of the {columns} joint columns of {file}, in order, or "policy" or "motors" for those lists.',
    "order": 'The order of the quaternions in {file}: "xyzw" is usual in a CSV file, and "wxyz" in BeyondMimic\'s NPZ.',
    "anchor": 'The body whose pose training compared with the clip\'s, such as "torso_link", or "base".',
    "anchor_joints": (
        "{file} has no pose of {anchor}. In place of `anchor`, give the hinges that lead to it and their axes, such as "
        '{{ waist_yaw_joint = "z" }}. Or give its anchor_index among the file\'s bodies, or add --robot.'
    ),
}


class ClipBuilder:
    """Reads the clip that a spec's keys describe. Required keys that are absent are added to `found.missing`."""

    def __init__(self, keys: Keys, found: Findings, folder: Path, robot: Robot | None, where: str) -> None:
        """`folder` holds the network, and `where` names the spec. `robot` supplies the anchor's kinematics."""
        self._keys = keys
        self._found = found
        self._robot = robot
        self._where = where
        table = {key.removeprefix("clip."): value for key, value in keys.items() if key.startswith("clip.")}
        # If the spec gives `anchor` or `anchor_joints`, ignore an imported value of the other key.
        for given, other in (("anchor", "anchor_joints"), ("anchor_joints", "anchor")):
            if f"clip.{given}" in found.given and f"clip.{other}" not in found.given:
                table.pop(other, None)
        self._options = options = convert(table, ClipOptions, f"{where}, clip")
        groups = convert(keys.get("observation", []), list[Keys], f"{where}, observation (write [[observation]])")
        self._terms = [term for group in groups for term in convert(group.get("terms", []), list[Keys], where)]
        self._sources = {str(term.get("source")).lower() for term in self._terms} & set(CLIP_SOURCES)
        self._is_wanted = bool(self._sources) or any(key.startswith("clip.") for key in found.given)
        self._path = folder / (options.file or "")
        self._rows = read_rows(self._path) if options.file and self._is_wanted else None
        if self._is_wanted:
            self._ask_for_the_rest()

    def build(self) -> tuple[Clip | None, Floats32 | None]:
        """Return the clip and its table, once nothing is missing. A policy with no clip has neither."""
        options = self._options
        if not self._is_wanted:
            return None, None
        policy_hz = convert(self._keys["rate_hz"], float, f"{self._where}, rate_hz")
        if self._rows is None:
            assert options.duration_s
            return Clip(frame_count(options.duration_s, policy_hz, self._where), options.duration_s), None

        rows = self._rows
        joints = self._joints(rows)
        sampler = Sampler(len(rows.joint_positions), self._rate_hz(rows, policy_hz), policy_hz, options, self._where)
        positions = sampler.values(rows.joint_positions)
        if rows.joint_velocities is None:
            velocities = sampler.velocities(rows.joint_positions)
        else:
            velocities = sampler.values(rows.joint_velocities)
        attitudes = self._attitudes(rows, 0)
        base = (sampler.values(rows.body_positions[:, 0]), sampler.attitudes(attitudes))
        if rows.base_velocities is None:
            in_world = [sampler.velocities(rows.body_positions[:, 0]), sampler.angular_velocities(attitudes)]
        else:
            in_world = np.hsplit(sampler.values(rows.base_velocities), 2)
        base_velocities = [quaternions.rotate(quaternions.inverse(base[1]), vectors) for vectors in in_world]
        if (index := self._anchor_index(rows)) is not None:
            anchor = (sampler.values(rows.body_positions[:, index]), sampler.attitudes(self._attitudes(rows, index)))
        else:
            anchor = pose_of_frame(self._anchor_frame(), *base, dict(zip(joints, positions.T, strict=True)))

        kept = self._kept_columns(joints, positions)
        table = np.hstack([*anchor, *base, *base_velocities, positions[:, kept], velocities[:, kept]], dtype=np.float32)
        clip = {
            "frames": len(table),
            "duration_s": options.duration_s or sampler.duration_s,
            "joints": [joints[column] for column in kept],
            "anchor": None if options.anchor == BASE else options.anchor,
            "anchor_joints": options.anchor_joints,
            "heading": options.heading,
            "checksum": encode_table(table)[1],
        }
        return convert(clip, Clip, f"{self._where}, clip"), table

    def _ask_for_the_rest(self) -> None:
        options = self._options
        rows = self._rows
        if rows is None:
            only_phase = self._sources <= {"clip_phase"}
            lacking = {"duration_s": only_phase and not options.duration_s, "file": not only_phase}
        else:
            compares_anchor = self._sources & {"clip_orientation_error", "clip_position_error"}
            # While `motors` is missing, do not ask for the anchor: an imported file may supply it afterwards.
            is_named = options.anchor or options.anchor_joints or "motors" in self._found.missing
            lacking = {
                "rate_hz": not (options.rate_hz or rows.rate_hz or rows.at_policy_rate),
                "joints": not (options.joints or rows.joints),
                "order": not (options.order or rows.order),
                "anchor": bool(compares_anchor or rows.only_anchor) and not is_named,
                "anchor_joints": bool(options.anchor) and self._anchor_index(rows) is None and not self._robot,
            }
        columns = 0 if rows is None else rows.joint_positions.shape[1]
        for key, is_lacking in lacking.items():
            if is_lacking:
                advice = ADVICE[key].format(file=self._path.name, columns=columns, anchor=options.anchor)
                self._found.missing.setdefault(f"clip.{key}", advice)

    def _rate_hz(self, rows: Rows, policy_hz: float) -> float:
        rate_hz = self._options.rate_hz or rows.rate_hz or policy_hz
        if not 1 <= rate_hz <= 10_000:
            raise InputError(f"{self._path}: its fps is {rate_hz:g}. Give the true rate as clip.rate_hz.")
        if rows.rate_hz and rows.rate_hz != rate_hz:
            self._found.note(f"{self._path.name} has {rows.rate_hz:g} rows a second, and is played at {rate_hz:g}.")
        return rate_hz

    def _joints(self, rows: Rows) -> list[str]:
        """Return the names of the file's joint columns."""
        joints = self._options.joints or rows.joints or []
        if isinstance(joints, str):
            key = "joints" if joints == "policy" else joints
            if not self._keys.get(key):
                raise InputError(f'{self._where}: clip.joints is "{joints}", but nothing gives `{key}`. Add that list.')
            joints = convert(self._keys[key], list[str], f"{self._where}, {key}")
        require_distinct(f"the joints of {self._path}", joints)
        if rows.joints and joints != rows.joints and sorted(joints) == sorted(rows.joints):
            raise InputError(
                f"{self._path} names its columns {', '.join(rows.joints)}, but clip.joints has the order "
                f"{', '.join(joints)}. Give clip.joints in the file's order, or correct the names in the file."
            )
        if len(joints) != rows.joint_positions.shape[1]:
            raise InputError(
                f"{self._path} has {rows.joint_positions.shape[1]} joint columns, but {len(joints)} joints are named "
                "for it. Is it a clip for this robot? If so, name each of its columns in clip.joints."
            )
        return joints

    def _kept_columns(self, joints: list[str], positions: Floats) -> list[int]:
        """Return the columns of the joints that the policy names. The robot need not have the file's other joints."""
        named = [self._keys.get("joints"), self._keys.get("held"), *(term.get("joints") for term in self._terms)]
        kept = [column for column, joint in enumerate(joints) if any(joint in (names or ()) for names in named)]
        if not kept:
            raise InputError(
                f"{self._path} has none of the policy's joints. It has {', '.join(joints)}. Give clip.joints."
            )
        for column in kept:
            if (largest := abs(positions[:, column]).max()) > MAX_ANGLE_RAD:
                raise InputError(f"{self._path}: {joints[column]} reaches {largest:g}. Expected radians, not degrees.")
        return kept

    def _attitudes(self, rows: Rows, body: int) -> Floats:
        """Return one body's unit quaternions as w, x, y, z."""
        order = self._options.order or rows.order
        written = rows.body_attitudes[:, body]
        lengths = np.linalg.norm(written, axis=1, keepdims=True)
        if (abs(lengths - 1) > NORM_TOLERANCE).any():
            frame = int(abs(lengths - 1).argmax())
            raise InputError(
                f"{self._path}: the quaternion of frame {frame} has the length {lengths[frame, 0]:.3g}. Expected 1. "
                "A CSV row must begin with the base's position and then its quaternion, with no time or index before."
            )
        readings = {"wxyz": written / lengths, "xyzw": np.roll(written / lengths, 1, axis=1)}
        tilts = {each: float(np.median(quaternions.tilts(readings[each]))) for each in readings}
        other = "xyzw" if order == "wxyz" else "wxyz"
        if body == 0 and tilts[str(order)] > tilts[other] + SUSPICIOUS_TILT_RAD:
            self._found.note(
                f"Read as {order}, the clip is typically tilted by {math.degrees(tilts[str(order)]):.0f} degrees, and "
                f"read as {other} by {math.degrees(tilts[other]):.0f}. Unless the robot lies down or crawls in this "
                "clip, correct clip.order."
            )
        return np.asarray(readings[str(order)])

    def _anchor_index(self, rows: Rows) -> int | None:
        """Return the anchor's index among the file's bodies, or None if its pose must come from the joints."""
        options = self._options
        bodies = rows.body_positions.shape[1]
        if rows.only_anchor:
            if options.heading == "base" or any(source.startswith("clip_base") for source in self._sources):
                raise InputError(f"{self._path} has only the anchor's pose, and not the base's. Give the clip's NPZ.")
            return 0
        if options.anchor_index is not None:
            if options.anchor_index >= bodies:
                raise InputError(
                    f"{self._where}: clip.anchor_index is over {bodies - 1}, the last of the file's bodies."
                )
            return options.anchor_index
        if options.anchor_joints:
            return None
        if options.anchor in (None, BASE):
            return 0
        if rows.bodies and options.anchor not in rows.bodies:
            raise unknown(f"{self._path}, for clip.anchor", "body", str(options.anchor), rows.bodies)
        return rows.bodies.index(str(options.anchor)) if rows.bodies else None

    def _anchor_frame(self) -> Frame:
        anchor = self._options.anchor
        if self._robot and anchor:
            return with_frames(self._robot, [anchor]).frames[anchor]
        return frame_of_hinges(self._options.anchor_joints)


def frame_of_hinges(hinges: dict[str, AxisName]) -> Frame:
    """Return the frame that these hinges lead to, as if they all lay at the base's origin."""
    directions = {"x": (1.0, 0.0, 0.0), "y": (0.0, 1.0, 0.0), "z": (0.0, 0.0, 1.0)}
    return Frame([Axis(joint, (0.0, 0.0, 0.0), directions[axis]) for joint, axis in hinges.items()])


def pose_of_frame(frame: Frame, position: Floats, attitude: Floats, angles: dict[str, Floats]) -> tuple[Floats, Floats]:
    """Return a frame's positions and attitudes in the world, given those of the base and each joint's angles."""
    for axis in frame.axes:
        if axis.joint not in angles:
            raise unknown("On the way to the anchor, the clip", "joint", axis.joint, angles)
        motion = np.outer(angles[axis.joint], np.divide(axis.direction, math.hypot(*axis.direction)))
        if axis.slides:
            position = position + quaternions.rotate(attitude, motion)
            continue
        pivot = position + quaternions.rotate(attitude, np.array(axis.at_m))
        attitude = quaternions.multiply(attitude, quaternions.from_rotation_vectors(motion))
        position = pivot - quaternions.rotate(attitude, np.array(axis.at_m))
    position = position + quaternions.rotate(attitude, np.array(frame.position_m))
    for turn in np.diag(frame.rpy_rad)[::-1]:
        attitude = quaternions.multiply(attitude, quaternions.from_rotation_vectors(turn))
    return position, attitude
