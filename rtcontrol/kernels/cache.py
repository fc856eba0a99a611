"""Kernels' machine code on disk.

Numba's own cache runs damaged code, which can send wrong commands to the motors, and it cannot use a read-only folder.
Here each file is a SHA-256 checksum followed by the code. The checksum also covers the code's key, which identifies the
function, its argument types, the processor and the toolchain. A file that fails the check is treated as missing.
"""

import contextlib
import functools
import hashlib
import importlib.util
import os
import sys
from pathlib import Path
from typing import NamedTuple

import llvmlite
import llvmlite.binding as llvm

from rtcontrol.errors import InputError
from rtcontrol.files import write_bytes

CHECKSUM_BYTES = hashlib.sha256().digest_size
# The environment variables with which numba generates different code.
NUMBA_VARIABLES = ("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES", "NUMBA_ENABLE_AVX", "NUMBA_BOUNDSCHECK", "NUMBA_OPT")


class MachineCode(NamedTuple):
    """One kernel, compiled for one set of argument types."""

    object_file: bytes
    needs_numba: bool  # Whether the code calls one of numba's C functions, which exist only once numba is imported.


def make_key(description: bytes) -> str:
    """Return the key of the code for the function and argument types in `description`, on this computer."""
    return hashlib.sha256(_toolchain() + description).hexdigest()


def read(path: Path, key: str) -> MachineCode | None:
    """Return the code in a file, or None if the file is missing or damaged, or has another key."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    payload = content[CHECKSUM_BYTES:]
    if content[:CHECKSUM_BYTES] != _checksum(key, payload):
        return None
    return MachineCode(payload[1:], bool(payload[0]))


def write(path: Path, key: str, code: MachineCode) -> None:
    """Save code. If the folder cannot be written, the code is not kept."""
    payload = bytes([code.needs_numba]) + code.object_file
    with contextlib.suppress(InputError):
        write_bytes(path, _checksum(key, payload) + payload)


def is_usable(folder: Path) -> bool:
    """Create `folder` if it is missing, and return whether kernels can be saved in it."""
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return os.access(folder, os.W_OK)


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


@functools.cache
def _toolchain() -> bytes:
    """Return a hash of all that decides the machine code, other than a kernel's own source and argument types."""
    processor = (llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
    options = [os.environ.get(name) for name in NUMBA_VARIABLES]
    digest = hashlib.sha256(repr((processor, options, sys.version, llvmlite.__version__)).encode())
    numba = importlib.util.find_spec("numba")  # This finds numba's folder without importing it.
    assert numba and numba.origin
    for path in (Path(numba.origin).with_name("_version.py"), *sorted(Path(__file__).parent.glob("*.py"))):
        digest.update(path.read_bytes())
    return digest.digest()
