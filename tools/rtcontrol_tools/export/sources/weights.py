"""Loads the tensors of a torch file without running any code from it, and tracks which of them were used."""

import io
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

import torch

from rtcontrol.errors import InputError
from rtcontrol_tools.archive import ZIP_MAGIC, open_zip

MAX_DEPTH = 4  # How deep in nested dictionaries tensors are looked for.
# rl_games saves its best reward as a NumPy number, which torch would refuse. These are the names that its pickle calls.
NUMPY_NUMBER = ("numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar", "numpy.dtype")


class _Skipped:
    """Takes the place of a NumPy number in a pickle. It discards its arguments, so that nothing of NumPy's is run."""

    def __init__(self, *arguments: Any) -> None:
        """Discard the arguments."""

    def __setstate__(self, state: Any) -> None:
        """Discard the state."""


class Weights:
    """The tensors of a torch file. Each key is a dotted path, such as model_state_dict.actor.0.weight."""

    def __init__(self, content: bytes, where: str) -> None:
        self.where = where
        self._used = set[str]()
        if content.startswith(ZIP_MAGIC):
            with open_zip(content, where) as archive:
                if damaged := archive.testzip():
                    raise InputError(f"{where}: {damaged} fails its checksum. Copy the file again.")
        try:
            skipped = torch.serialization.safe_globals([(_Skipped, name) for name in NUMPY_NUMBER])
            with warnings.catch_warnings(action="ignore"), skipped:
                loaded = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        except Exception as error:  # A pickle can fail in any way.
            if called := re.search(r"GLOBAL (\S+)", str(error)):
                raise InputError(
                    f"{where}: its pickle tries to call {called[1]}, which was not run. Only weights are loaded: "
                    "save the model's state_dict(), or export it to ONNX where it was trained."
                ) from None
            raise InputError(f"{where}: not a complete torch checkpoint. If it was cut short, copy it again.") from None
        self._tensors = dict(_flatten(loaded, "", MAX_DEPTH))

    def __contains__(self, key: str) -> bool:
        return key in self._tensors

    def under(self, prefix: str) -> list[str]:
        """Return the keys that start with `prefix`."""
        return [key for key in self._tensors if key.startswith(prefix)]

    def first(self, *prefixes: str) -> str | None:
        """Return the first of the prefixes that some key starts with, or None."""
        return next((prefix for prefix in prefixes if self.under(prefix)), None)

    def linears(self, prefix: str) -> list[str]:
        """Return the names of the linear layers under `prefix`, in order.

        Names that differ only in their numbers are sorted numerically. Others stay in the order they were saved in.
        """
        keys = [key for key in self.under(prefix) if key.endswith(".weight") and self._tensors[key].ndim == 2]
        if len({re.sub(r"\d+", "", key) for key in keys}) == 1:
            keys.sort(key=lambda key: [int(digits) for digits in re.findall(r"\d+", key)])
        return [key.removesuffix(".weight") for key in keys]

    def take(self, key: str) -> torch.Tensor:
        """Return a tensor as float32, and count it as used."""
        if key not in self._tensors:
            raise InputError(f"{self.where}: {key} is missing. Is it a whole checkpoint?")
        self._used.add(key)
        values = self._tensors[key].detach().float()
        if not values.isfinite().all():
            raise InputError(f"{self.where}: {key} holds NaN or infinity. Use an earlier checkpoint.")
        return values

    def require_all_used(self, ignored: Iterable[str]) -> None:
        """Refuse the file if a tensor was neither taken nor ignored, since the exported network would lack a part.

        Each of `ignored` is one or more parts of a dotted key, with * for any text. All keys below it are ignored too.
        """
        patterns = [form for name in ignored for form in (f"*.{name}", f"*.{name}.*")]
        unused = [key for key in self._tensors if key not in self._used]
        if left := [key for key in unused if not any(fnmatchcase(f".{key}", pattern) for pattern in patterns)]:
            raise InputError(
                f"{self.where}: {len(left)} weights would be left unused: {', '.join(left[:6])}. If they are an "
                "encoder, add it under [networks]. If only training uses them, list them in the network's `ignore`. "
                "For any other kind of layer, export the policy to ONNX where it was trained."
            )


def _flatten(item: Any, path: str, depth: int) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield each tensor in nested dictionaries, with its dotted path."""
    if isinstance(item, torch.Tensor):
        yield path.lstrip(".").replace("_orig_mod.", ""), item  # torch.compile inserts _orig_mod into keys.
    elif isinstance(item, Mapping) and depth:
        for key, value in item.items():
            yield from _flatten(value, f"{path}.{key}", depth - 1)
