"""Reads the rows of a clip from a CSV, NPZ or ONNX file."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from rtcontrol.errors import InputError
from rtcontrol.files import read_bytes, read_text
from rtcontrol.policy.file import MAX_BYTES
from rtcontrol.state import Floats
from rtcontrol_tools.archive import read_arrays
from rtcontrol_tools.export.clips.in_onnx import rows_of_onnx
from rtcontrol_tools.export.clips.options import Rows
from rtcontrol_tools.export.sources.onnx_file import inline_weights, parse_onnx

MAX_CSV_BYTES = 128 << 20  # Over an hour of a humanoid at 60 Hz.
MAX_CSV_LINES = 1_000_000
MAX_CSV_LINE_LENGTH = 16_384  # Room for 256 joints, with 60 characters for each.
POSE_COLUMNS = 7  # A CSV row begins with the base's position and quaternion.
NUMBER = re.compile(r"(?<![\w.])\d[\d.]*")  # It does not match the digits in a name, such as joint_12.


def read_rows(path: Path) -> Rows:
    """Read a clip in the format that the file's suffix names, and check its arrays' shapes and that they are finite."""
    suffix = path.suffix.lower()
    if suffix == ".onnx":
        model = parse_onnx(read_bytes(path, MAX_BYTES), path)
        inline_weights(model, path)
        rows = rows_of_onnx(model, path)
    elif suffix == ".npz":
        rows = _rows_of_npz(path)
    elif suffix in (".csv", ".tsv", ".txt"):
        rows = _rows_of_csv(path)
    else:
        raise InputError(
            f"{path}: expected a clip in a .csv, .npz or .onnx file. A pickle can run code, so export reads none: "
            "docs/guides/tracking.md shows how to convert one."
        )
    _require_sound(rows, path)
    return rows


def _rows_of_csv(path: Path) -> Rows:
    """Read rows of the base's position, its quaternion and the joints' angles. A header may name the joints."""
    lines = _csv_lines(path)
    # Find the first data row. A title or a header has fewer numbers than a data row, even if that row has a bad cell.
    first = next((index for index, (_, line) in enumerate(lines) if len(NUMBER.findall(line)) >= POSE_COLUMNS), None)
    if first is None:
        raise InputError(f"{path}: found no row of numbers with the base's position, its quaternion and the joints.")
    separator = next((mark for mark in ";\t," if mark in lines[first][1]), None)

    def cells(line: str) -> list[str]:
        return line.replace('"', "").strip().rstrip(separator).split(separator)

    width = len(cells(lines[first][1]))
    values = np.empty((len(lines) - first, width))
    for index, (number, line) in enumerate(lines[first:]):
        row = cells(line if separator == "," else line.replace(",", "."))
        if len(row) != width:
            raise InputError(
                f"{path}, line {number}: found {len(row)} values, but the first row has {width}. "
                f"The line begins with {line[:40]!r}. Complete it, or remove it."
            )
        try:
            values[index] = list(map(float, row))
        except ValueError as error:
            raise InputError(f"{path}, line {number}: expected only numbers ({error!s:.120}).") from None
    if width <= POSE_COLUMNS:
        raise InputError(f"{path}: found {width} columns. Expected the base's position, its quaternion and the joints.")
    rows = Rows(values[:, POSE_COLUMNS:], values[:, None, :3], values[:, None, 3:POSE_COLUMNS])
    header = [name.strip() for name in cells(lines[first - 1][1])] if first else []
    if len(header) == width:
        rows.joints = header[POSE_COLUMNS:]
    return rows


def _csv_lines(path: Path) -> list[tuple[int, str]]:
    """Return the number and the text of each line that is not empty."""
    text = read_text(path, MAX_CSV_BYTES)
    if (count := text.count("\n")) > MAX_CSV_LINES:
        raise InputError(f"{path}: {count:,} lines, over the limit of {MAX_CSV_LINES:,}. Keep only the part you need.")
    lines = text.split("\n")
    if (length := max(map(len, lines))) > MAX_CSV_LINE_LENGTH:
        raise InputError(
            f"{path}: a line has {length:,} characters, over the limit of {MAX_CSV_LINE_LENGTH:,}. "
            "Expected one line for each frame."
        )
    return [(number, line) for number, line in enumerate(lines, 1) if line.strip(' \t,;"')]


def _rows_of_npz(path: Path) -> Rows:
    """Read BeyondMimic's arrays, or those that retargeting tools write: root_pos, root_rot and dof_pos."""
    arrays = {name.lower(): array for name, array in read_arrays(path).items()}

    def numbers(name: str, dimensions: int | None) -> Floats:
        array: Any = arrays[name]
        if array.dtype.kind not in "fiu" or array.ndim != (dimensions or array.ndim) or not array.size:
            raise InputError(f"{path}: `{name}` is {array.dtype} of shape {list(array.shape)}, which fits no clip.")
        return np.asarray(array, float)

    def names(name: str) -> list[str] | None:
        return np.ravel(arrays[name]).astype(str).tolist() if name in arrays else None

    if {"joint_pos", "body_pos_w", "body_quat_w"} <= set(arrays):
        rows = Rows(numbers("joint_pos", 2), numbers("body_pos_w", 3), numbers("body_quat_w", 3))
        rows.bodies = names("body_names")
    elif {"root_pos", "root_rot", "dof_pos"} <= set(arrays):
        rows = Rows(numbers("dof_pos", 2), numbers("root_pos", 2)[:, None], numbers("root_rot", 2)[:, None])
    else:
        raise InputError(
            f"{path} has {', '.join(arrays)}. Expected a clip with joint_pos, body_pos_w and body_quat_w, or with "
            "dof_pos, root_pos and root_rot."
        )
    rows.joints = names("joint_names")
    if "fps" in arrays:
        rows.rate_hz = float(numbers("fps", None).flat[0])
    if "joint_vel" in arrays:
        rows.joint_velocities = numbers("joint_vel", 2)
    # holosoma's files list MuJoCo's world as a body, and have the base's free joint before the other joints.
    base = 1 if rows.bodies and rows.bodies[0] == "world" else 0
    rows.bodies = rows.bodies and rows.bodies[base:]
    rows.body_positions = rows.body_positions[:, base:]
    rows.body_attitudes = rows.body_attitudes[:, base:]
    if rows.joints and rows.joint_positions.shape[1] == len(rows.joints) + POSE_COLUMNS:
        rows.joint_positions = rows.joint_positions[:, POSE_COLUMNS:]
        if rows.joint_velocities is not None:
            rows.joint_velocities = rows.joint_velocities[:, -len(rows.joints) :]
    if {"body_lin_vel_w", "body_ang_vel_w"} <= set(arrays):
        linear = numbers("body_lin_vel_w", 3)
        angular = numbers("body_ang_vel_w", 3)
        if linear.shape == angular.shape and linear.shape[1] > base:
            rows.base_velocities = np.hstack([linear[:, base], angular[:, base]])
    return rows


def _require_sound(rows: Rows, path: Path) -> None:
    count = len(rows.joint_positions)
    if count < 2:
        raise InputError(f"{path}: the clip has {count} frames. Expected at least 2.")
    bodies = len(rows.bodies) if rows.bodies else max(rows.body_positions.shape[1], 1)
    joints = rows.joint_positions.shape[-1]
    expected = {
        "joint positions": (rows.joint_positions, (count, joints)),
        "joint velocities": (rows.joint_velocities, (count, joints)),
        "body positions": (rows.body_positions, (count, bodies, 3)),
        "quaternions": (rows.body_attitudes, (count, bodies, 4)),
        "base velocities": (rows.base_velocities, (count, 6)),
    }
    for name, (array, shape) in expected.items():
        if array is None:
            continue
        if array.shape != shape:
            raise InputError(f"{path}: the clip's {name} have the shape {list(array.shape)}. Expected {list(shape)}.")
        if not (abs(array) < 1e6).all():
            frame = np.argwhere(~(abs(array) < 1e6))[0, 0]
            raise InputError(f"{path}: the clip's {name} are huge or not finite in frame {frame}. Correct that frame.")
