"""The real loop's working set: the Python objects and the arrays that a tick reads.

The warm-up loop loads the code and the network's weights into the processor's caches, but its objects and arrays are
copies. Reading the real ones as well saves the next tick from fetching each of them from main memory.
"""

import functools
import gc
import types
from collections import deque
from collections.abc import Iterable

import msgspec
import numpy as np

# These limits keep a read of the working set to tens of microseconds.
MAX_OBJECTS = 600
MAX_ARRAY_BYTES = 32 << 10  # A larger array is a table, such as a clip, of which one tick reads only a small part.
MAX_ITEMS = 100  # A tuple or a dictionary with more items than this is not part of the working set.


class WorkingSet:
    """The constructor finds the objects. `read` then reads them all, and changes nothing."""

    def __init__(self, roots: Iterable[object]) -> None:
        """Search from the `roots`, nearest objects first, through attributes, tuples and bound calls."""
        found: dict[int, object] = {}
        waiting = deque(roots)
        while waiting and len(found) < MAX_OBJECTS:
            item = waiting.popleft()
            if id(item) not in found:
                found[id(item)] = item
                references = [item.base] if isinstance(item, np.ndarray) else gc.get_referents(item)
                waiting += filter(_may_be_read_by_a_tick, references)
        self._objects = tuple(found.values())
        # A view is left out: its memory either belongs to another of these arrays, or to a device that may free it.
        arrays = [item for item in self._objects if isinstance(item, np.ndarray) and item.flags.owndata]
        # `bind` keeps a kernel's arguments as bytes.
        arrays += [np.frombuffer(item, np.uint8) for item in self._objects if isinstance(item, bytes)]
        self._arrays = [array for array in arrays if array.nbytes <= MAX_ARRAY_BYTES]

    def read(self) -> None:
        """Read every object's attributes, and the contents of the small arrays."""
        gc.get_referents(*self._objects)
        for array in self._arrays:
            array.tobytes()


def _may_be_read_by_a_tick(item: object) -> bool:
    if isinstance(item, tuple | dict):
        return len(item) <= MAX_ITEMS
    if isinstance(item, msgspec.Struct):  # A description, such as the robot file, which is read only at load.
        return False
    is_call = isinstance(item, functools.partial | types.MethodType | types.BuiltinFunctionType)
    return is_call or isinstance(item, np.ndarray | bytes) or type(item).__module__.startswith("rtcontrol")
