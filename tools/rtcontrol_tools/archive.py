"""Opens zip files, such as checkpoints and .npz files, and refuses those that would expand beyond a limit."""

import contextlib
import io
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rtcontrol.errors import InputError
from rtcontrol.files import read_bytes

MAX_BYTES = 1 << 30  # The limit for a file, both as stored and when expanded.
ZIP_MAGIC = b"PK\x03\x04"


@contextlib.contextmanager
def open_zip(content: bytes, where: str) -> Iterator[zipfile.ZipFile]:
    """Open a zip file's bytes. Damage that is found inside the `with` block also becomes an InputError.

    zipfile never reads past the size that a member declares, so the sum of the declared sizes bounds the memory used.
    """
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            size = sum(member.file_size for member in archive.infolist())
            if size > MAX_BYTES:
                raise InputError(
                    f"{where}: expands to {size:,} bytes, over the limit of {MAX_BYTES:,}. Is it the right file?"
                )
            yield archive
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise InputError(
            f"{where}: not a complete zip archive ({error}). If it was cut short, copy it again."
        ) from None


def read_arrays(path: Path) -> dict[str, Any]:
    """Read every array of an .npz file, and refuse any that would need unpickling. Byte strings become text."""
    arrays = {}
    with open_zip(read_bytes(path, MAX_BYTES), f"{path}, which should be from np.savez") as archive:
        for member in archive.namelist():
            try:
                array = np.lib.format.read_array(io.BytesIO(archive.read(member)), allow_pickle=False)
            except (ValueError, MemoryError):
                raise InputError(f"{path}: {member} is not a plain array. Save numbers and text only.") from None
            if array.dtype.kind == "S":
                array = np.strings.decode(array, "utf-8", "replace")
            arrays[member.removesuffix(".npy")] = array
    if not arrays:
        raise InputError(f"{path} holds no arrays. Give each to np.savez by its name.")
    return arrays
