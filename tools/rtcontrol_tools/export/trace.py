"""Reads a trace: a recording from the training environment. docs/guides/export-check.md describes its arrays."""

from pathlib import Path

import numpy as np

from rtcontrol.errors import InputError, require_distinct
from rtcontrol.state import Floats
from rtcontrol_tools.archive import read_arrays

TOLERANCE = 1e-4  # The default of --tolerance: well above float32 rounding, and well below any real mistake.
MAX_TICKS = 100_000
# MuJoCo's whole state vectors. A joint that is not in `joint_names` is looked up in them.
WHOLE_STATE = {"joint_pos": "qpos", "joint_vel": "qvel"}


class Trace:
    """The arrays of an .npz file. Each is checked when it is asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._arrays = read_arrays(path)
        results = [self._arrays[name] for name in ("action", "joint_target") if name in self]
        if not results:
            raise InputError(
                f"{path} has neither `action` nor `joint_target`, so there is nothing to compare. Record both."
            )
        self.ticks = len(np.atleast_1d(results[0]))
        if not 2 <= self.ticks <= MAX_TICKS:
            raise InputError(f"{path} has {self.ticks:,} ticks. Expected 2 to {MAX_TICKS:,}; 200 are plenty.")
        self.joints = self._names("joint_names")  # The columns of the joint arrays.
        self.joint_order = self._names("joint_order") or None  # All of the robot's joints, in the simulator's order.

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def rows(self, name: str, width: int | None = None, ticks: int | None = None, finite: bool = True) -> Floats:
        """Return an array with the shape (ticks, width). A batch axis of length one is dropped.

        Unless `finite` is false, NaN and infinite values are refused.
        """
        if name not in self:
            raise InputError(f"{self.path} has no `{name}`, which this policy needs. It has {', '.join(self._arrays)}.")
        array = self._arrays[name]
        ticks = ticks or self.ticks
        if array.dtype.kind not in "fiub" or (finite and not np.isfinite(array).all()):
            raise InputError(f"{self.path}: `{name}` has values that are not finite numbers. Record it again.")
        has_a_row_each = ticks == 1 or array.shape[:1] == (ticks,)
        if not has_a_row_each or (width and array.size != ticks * width):
            raise InputError(
                f"{self.path}: `{name}` has shape {list(array.shape)}. Expected [{ticks}, {width or 'any'}] for this "
                "policy. Is the trace of one robot, and of the same policy?"
            )
        return np.asarray(array, float).reshape(ticks, -1)

    def by_joint(
        self, name: str, joints: list[str], order: list[str] | None = None, ticks: int | None = None
    ) -> Floats:
        """Return the columns of `joints` from a per-joint array, with the shape (ticks, joints).

        Joints that are not in `joint_names` are taken from `qpos` or `qvel`. `order` names those arrays' last columns.
        """
        columns: dict[str, Floats] = {}
        if self.joints:
            columns = dict(zip(self.joints, self.rows(name, len(self.joints), ticks).T, strict=True))
        whole = WHOLE_STATE.get(name, "")
        if order and whole in self and not set(joints) <= set(columns):
            from_the_end = dict(zip(order[::-1], self.rows(whole).T[::-1], strict=False))
            columns = from_the_end | columns
        if absent := [joint for joint in joints if joint not in columns]:
            raise InputError(
                f"{self.path} has no {name} of {', '.join(absent)}. Its joint_names are {self.joints}. "
                "Correct the names in the spec, or record those joints too."
            )
        return np.array([columns[joint] for joint in joints]).T.reshape(ticks or self.ticks, -1)

    def _names(self, array: str) -> list[str]:
        names = [str(name) for name in np.ravel(self._arrays.get(array, [])).astype(str)]
        require_distinct(f"{self.path}, {array}", names)
        return names
