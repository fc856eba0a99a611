"""Kernels: Python functions that numba compiles to machine code, which is cached on disk and cannot allocate memory.

Importing this module imports neither numba nor LLVM. LLVM is imported when the first kernel is needed, and numba only
when a kernel is missing from the cache. The package `rtcontrol.kernels` does that work.
"""

import enum
import functools
import inspect
import io
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from rtcontrol.files import user_folder
from rtcontrol.kernels.sources import fingerprint
from rtcontrol.kernels.team import TakenError, team

if TYPE_CHECKING:
    from rtcontrol.kernels.loader import LoadedKernel

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")

LAYOUT_FLAGS = 0x403  # NumPy's flags C_CONTIGUOUS, F_CONTIGUOUS and WRITEABLE, on which an array's numba type depends.


def kernel(function: Function) -> Function:
    """Mark `function` to be compiled when it is first used.

    Numba's memory allocator is switched off, so a kernel that would allocate fails to compile. Assigning one array
    slice to another can allocate: copy with a loop instead. Numba's `fastmath` is off too, because it would make
    `isfinite` true for NaN.
    """
    return cast(Function, functools.wraps(function)(Kernel(function)))


def bind(function: Callable[..., Result], *arguments: Any, then: tuple[Any, ...] = ()) -> Callable[..., Result]:
    """Compile a kernel now, and return a fast call of it with the leading `arguments` fixed, like `functools.partial`.

    The call is fast because the fixed arguments are converted only once. If the kernel has further parameters, `then`
    gives an example value of each. Every call must pass values of those types. Numbers are checked, but arrays and
    tuples are not: an array must have the example's dtype, number of dimensions and layout.
    """
    load = functools.partial(cast(Kernel, function).load, (*arguments, *then), len(arguments))
    try:
        return load(wait=not team.is_helper).bind(arguments)
    except TakenError:  # This is a helper, which compiles other kernels instead of waiting for this one.
        return lambda *others: load().bind(arguments)(*others)


def cache_folder() -> Path:
    """Return the folder in which compiled kernels are kept."""
    return user_folder("XDG_CACHE_HOME", "~/.cache") / "kernels"


class Kernel:
    """What `@kernel` returns: a callable that loads or compiles the code for each new set of argument types."""

    missed = 0  # How many times the cache did not have the code that this process asked for.

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._parameters = function.__code__.co_argcount
        self._fingerprint = fingerprint(function.__module__)
        self._loaded: dict[object, LoadedKernel] = {}
        self._unbound: dict[object, Callable[..., Any]] = {}

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """Run the kernel. Finding the code for the arguments' types takes about 0.2 us for each, which `bind` saves."""
        if keywords or len(arguments) != self._parameters:
            given = inspect.signature(self.function).bind(*arguments, **keywords)
            given.apply_defaults()
            arguments = given.args
        types = tuple(map(_type_of, arguments))
        call = self._unbound.get(types)
        if call is None:
            call = self._unbound[types] = self.load(arguments, 0).bind(())
        return call(*arguments)

    def load(self, arguments: tuple[Any, ...], fixed: int, wait: bool = True) -> "LoadedKernel":
        """Return the code for the types of `arguments`, of which the first `fixed` will be bound.

        Unless `wait` is set, this raises TakenError if another process is compiling that code.
        """
        variant = (tuple(map(_type_of, arguments)), fixed)
        if variant not in self._loaded:
            self._loaded[variant] = self._load_or_compile(arguments, fixed, repr(variant), wait)
        return self._loaded[variant]

    def _load_or_compile(self, arguments: tuple[Any, ...], fixed: int, variant: str, wait: bool) -> "LoadedKernel":
        from rtcontrol.kernels import cache, loader

        name = self.function.__name__
        # Without a source file, a change to the function could not be detected. Its code is then never used again.
        identity = _identity(self) if self._fingerprint else os.urandom(16)
        key = cache.make_key(identity + variant.encode())
        path = cache_folder() / str(self._fingerprint) / f"{name}-{key[:16]}.kernel"
        if code := cache.read(path, key):
            return loader.load(name, key, code)

        Kernel.missed += 1
        if cache.is_usable(cache_folder()):
            team.start_helpers()
        with team.lock(key, wait):
            code = cache.read(path, key)  # Another process may have compiled the code meanwhile.
            if code is None:
                from rtcontrol.kernels.compiler import compile_kernel

                code, is_portable = compile_kernel(self.function, arguments, fixed, loader.symbols(key))
                if is_portable and self._fingerprint:
                    cache.write(path, key, code)
        return loader.load(name, key, code)


def _type_of(value: Any) -> object:
    """Return a description of a value's type. Values with equal descriptions have the same type in numba."""
    kind = type(value)
    if kind is float or kind is bool or value is None:
        return kind
    if isinstance(value, np.ndarray):
        return _dtype_name(value.dtype), value.ndim, value.flags.num & LAYOUT_FLAGS
    if kind is int:
        return kind, value >= 1 << 63  # Numba makes such a large number unsigned.
    if isinstance(value, np.generic):
        return _dtype_name(value.dtype)
    if isinstance(value, tuple):
        return kind, getattr(kind, "_fields", None), *map(_type_of, value)
    if isinstance(value, enum.Enum):
        return kind, _type_of(value.value)
    import numba

    return str(numba.typeof(value))


_dtype_name = functools.cache(repr)


def _identity(kernel: Kernel) -> bytes:
    """Return bytes that identify a kernel's function, with the closure's values, which numba compiles into the code."""
    function = kernel.function
    place = (function.__module__, function.__qualname__, function.__code__.co_firstlineno, kernel._fingerprint)
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    file = io.BytesIO()
    pickler = _ClosurePickler(file)
    pickler.fast = True  # Otherwise the bytes would depend on which equal values are the same object.
    pickler.dump((place, closure))
    return file.getvalue()


class _ClosurePickler(pickle.Pickler):
    """Pickles the values in a closure, which may be other kernels or modules."""

    def persistent_id(self, value: Any) -> str | None:
        if inspect.ismodule(value):
            return value.__name__
        return _identity(value).hex() if isinstance(value, Kernel) else None
