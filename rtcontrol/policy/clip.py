"""A motion clip as a policy file stores it: its description in the contract, and its table of frames.

A clip has one frame for each step of its policy. docs/guides/tracking.md describes how export makes it.
"""

import base64
import binascii
import zlib
from itertools import pairwise
from typing import Annotated, Literal

import msgspec
import numpy as np

from rtcontrol.errors import InputError, require_distinct
from rtcontrol.files import Positive, Section
from rtcontrol.robot.sizes import MAX_JOINTS
from rtcontrol.state import Floats32

MAX_FRAMES = 200_000  # Over an hour at 50 Hz.
MAX_AHEAD = 1000  # The furthest that a term may look ahead or behind, in policy steps.
# The frames that a term reads, as offsets in policy steps from the current frame.
Ahead = Annotated[
    list[Annotated[int, msgspec.Meta(ge=-MAX_AHEAD, le=MAX_AHEAD)]], msgspec.Meta(min_length=1, max_length=MAX_AHEAD)
]
AxisName = Literal["x", "y", "z"]

# The first column of each part of a frame. Poses are in the clip's own world, and quaternions are w, x, y, z.
ANCHOR_POSITION = 0
ANCHOR_ATTITUDE = 3
BASE_POSITION = 7
BASE_ATTITUDE = 10
BASE_LINEAR_VELOCITY = 14  # In the base's axes.
BASE_ANGULAR_VELOCITY = 17  # In the base's axes.
JOINT_POSITIONS = 20  # One column for each joint. The joints' velocities follow them.

CLIP_JOINT_SOURCES = ("clip_joint_position", "clip_joint_velocity")
# The other observation sources that read the clip, each with its number of values.
CLIP_WIDTHS = {
    "clip_orientation_error": 6,
    "clip_position_error": 3,
    "clip_base_height": 1,
    "clip_base_rpy": 3,
    "clip_base_linear_velocity": 3,
    "clip_base_angular_velocity": 3,
    "clip_phase": 1,
}
CLIP_SOURCES = (*CLIP_JOINT_SOURCES, *CLIP_WIDTHS)


class Exits(Section, frozen=True):
    """The frames at which one walking controller can take over from the clip. `rtcontrol exits` finds them."""

    walker: str  # That controller's name, for people.
    fingerprint: str  # Identifies that controller, whatever its file is called.
    robot: str  # The robot that was simulated.
    # The frames at which that controller can take over. A value equal to `Clip.frames` means the end of the clip.
    frames: list[Annotated[int, msgspec.Meta(ge=0)]]
    peak_torque_nm: dict[str, float] = {}  # The largest torque of each joint while the simulated robot played the clip.


class Clip(Section, frozen=True):
    """The description of a policy's clip."""

    frames: Annotated[int, msgspec.Meta(ge=2, le=MAX_FRAMES)]
    duration_s: Positive  # The time at which `clip_phase` reaches 1.
    # The joints in the table. A clip with none has no table: its policy observes only the phase.
    joints: Annotated[list[str], msgspec.Meta(max_length=MAX_JOINTS)] = []
    # The anchor is the body whose pose is compared with the clip's. It is the base, unless one of these two is given.
    anchor: str | None = None  # The name of a body.
    anchor_joints: dict[str, AxisName] = {}  # The hinges from the base to the anchor, in order, with their axes.
    # At the start, the clip is rotated about the vertical until this body's yaw equals the robot anchor's yaw.
    heading: Literal["anchor", "base"] = "anchor"
    checksum: int = 0  # The CRC-32 of the table.
    exits: list[Exits] = []

    def __post_init__(self) -> None:
        require_distinct("clip.joints", self.joints)
        if self.anchor and self.anchor_joints:
            raise ValueError("both `anchor` and `anchor_joints` say where the anchor is. Keep one.")

    @property
    def width(self) -> int:
        """The number of values in each frame of the table."""
        return JOINT_POSITIONS + 2 * len(self.joints)


def exits_for(clip: Clip, walker_fingerprint: str | None) -> Exits | None:
    """Return the exits that have been found for a walking controller, if any have."""
    return next((exits for exits in clip.exits if exits.fingerprint == walker_fingerprint), None)


def exit_frames(clip: Clip, walker_fingerprint: str | None) -> list[int]:
    """Return the frames, in order, at which playing can end. The clip's end is always the last of them."""
    exits = exits_for(clip, walker_fingerprint)
    return sorted({*(frame for frame in (exits.frames if exits else ()) if frame < clip.frames), clip.frames})


def longest_wait_s(clip: Clip, rate_hz: float, walker_fingerprint: str | None) -> float:
    """Return the longest time from a request to leave the clip until its next exit."""
    return max(after - before for before, after in pairwise([0, *exit_frames(clip, walker_fingerprint)])) / rate_hz


def encode_table(table: Floats32) -> tuple[str, int]:
    """Return a clip's table as text for a policy file's metadata, and the table's checksum."""
    content = table.astype("<f4").tobytes()
    return base64.b64encode(content).decode(), zlib.crc32(content)


def decode_table(text: str, clip: Clip) -> Floats32:
    """Return the table, of shape (frames, width), from the text that `encode_table` produced."""
    try:
        content = base64.b64decode(text, validate=True)
    except (binascii.Error, ValueError):
        content = b""
    if len(content) != 4 * clip.frames * clip.width or zlib.crc32(content) != clip.checksum:
        raise InputError("its clip does not have the size and the checksum that its metadata states.")
    return np.frombuffer(content, "<f4").reshape(clip.frames, clip.width).astype(np.float32)
