"""The strongest fair peer for a tick: a deployment script in Python, tuned as a capable user would tune it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from tick_rig import PeerBus

from rtcontrol.policy.network import INPUT, OUTPUT
from rtcontrol.state import Floats32

ACTION_CLIP = 100.0
ACTION_SCALE = 0.25


def bind_arrays(session: Any, inputs: Mapping[str, Floats32], outputs: Mapping[str, Floats32]) -> Any:
    """Return an IOBinding of these arrays, by their tensors' names. The caller must keep the arrays alive."""
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_input(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)
    for name, array in outputs.items():
        binding.bind_output(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)
    return binding


class TunedLoop:
    """Binds its arrays to onnxruntime once, allocates nothing, and computes gravity with Python floats.

    It has no guard and no log. Each tick writes one frame into a ring buffer, with the terms in the order of `scales`.
    """

    def __init__(
        self,
        session: Any,
        bus: PeerBus,
        scales: dict[str, float],
        default: ArrayLike,
        order: Sequence[int],
        frames: int,
        by: str = "term",
        fill: str = "repeat",
        tail: int = 0,
    ) -> None:
        """The policy's joint k is the bus's `order[k]`. History is laid out `by` term or frame, oldest first.

        The observation ends with `tail` more values, which a subclass writes into `_tail` before each tick.
        """
        joints = len(order)
        self._read = bus.read
        self._default = np.asarray(default, np.float32)
        self._to_bus_order = np.argsort(order)
        self._is_reordered = list(order) != sorted(order)

        # One array holds every source of a frame: the bus's state, then gravity, then the last action.
        size = len(bus.state)
        self._sources = np.zeros(size + 3 + joints, np.float32)
        self._state = self._sources[:size]
        self._gravity = self._sources[size : size + 3]
        self._last_action = self._sources[size + 3 :]
        columns = {
            "gyro": 4 + np.arange(3),
            "command": size - 3 + np.arange(3),
            "gravity": size + np.arange(3),
            "joint_position": 7 + np.array(order),
            "joint_velocity": 7 + joints + np.array(order),
            "last_action": size + 3 + np.arange(joints),
        }
        self._columns = np.concatenate([columns[name] for name in scales])
        offsets = [self._default if name == "joint_position" else np.zeros(len(columns[name])) for name in scales]
        self._offsets = np.concatenate(offsets, dtype=np.float32)
        factors = [np.full(len(columns[name]), scale) for name, scale in scales.items()]
        self._scales = np.concatenate(factors, dtype=np.float32) if set(scales.values()) != {1} else None

        width = len(self._columns)
        self._input = np.zeros((1, frames * width + tail), np.float32)
        self._observation, self._tail = np.split(self._input[0], [frames * width])
        self._ring = np.zeros((frames, width), np.float32) if frames > 1 else self._observation[None]
        self._slots = list(self._ring)
        self._flat_ring = self._ring.reshape(-1)
        terms = np.split(np.arange(width), np.cumsum([len(columns[name]) for name in scales])[:-1])
        if by == "frame":
            terms = [np.arange(width)]
        # For each slot that can hold the newest frame: where in the ring each value of the observation lies.
        self._gathers = [
            np.concatenate([(newest + 1 + age) % frames * width + term for term in terms for age in range(frames)])
            for newest in range(frames)
        ]
        self._fill = fill
        self._ticks = 0

        self._action = np.zeros(joints, np.float32)
        self._wanted = np.zeros(joints, np.float32)
        self._targets = np.zeros(joints, np.float32)
        self._low, self._high, self._scale = (
            np.full(joints, each, np.float32) for each in (-ACTION_CLIP, ACTION_CLIP, ACTION_SCALE)
        )
        self._run = session.run_with_iobinding
        self._binding = bind_arrays(session, {INPUT: self._input}, {OUTPUT: self._action[None]})

    def tick(self) -> Floats32:
        """Read the bus, run the network, and return the joints' targets."""
        state = self._read()
        self._state[:] = state
        w, x, y, z = state[:4].tolist()
        self._gravity[:] = (2 * (w * y - x * z), -2 * (y * z + w * x), 2 * (x * x + y * y) - 1)
        newest = self._ticks % len(self._slots)
        frame = self._slots[newest]
        self._sources.take(self._columns, None, frame, "wrap")
        np.subtract(frame, self._offsets, frame)
        if self._scales is not None:
            np.multiply(frame, self._scales, frame)
        if len(self._slots) > 1:
            if not self._ticks and self._fill == "repeat":
                self._ring[:] = frame
            self._flat_ring.take(self._gathers[newest], None, self._observation, "wrap")
        self._ticks += 1

        self._run(self._binding)
        np.maximum(self._action, self._low, out=self._last_action)
        np.minimum(self._last_action, self._high, out=self._last_action)
        np.multiply(self._last_action, self._scale, self._wanted)
        np.add(self._wanted, self._default, self._wanted)
        if self._is_reordered:
            return self._wanted.take(self._to_bus_order, None, self._targets, "wrap")
        return self._wanted
