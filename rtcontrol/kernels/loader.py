"""Loading a kernel's machine code into this process, as a built-in Python function. This needs LLVM, but not numba."""

import ctypes
import functools
import importlib
import pickle
import threading
from collections.abc import Callable
from typing import Any, NoReturn

import llvmlite.binding as llvm

from rtcontrol.kernels.cache import MachineCode

METH_FASTCALL = 0x80  # CPython's flag for a C function of the form f(self, arguments, number of arguments).


class _MethodDefinition(ctypes.Structure):
    """CPython's `PyMethodDef`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
_lock = threading.Lock()


class LoadedKernel:
    """The two functions in a kernel's machine code, which `rtcontrol.kernels.wrapper` describes."""

    def __init__(self, name: str, key: str, code: MachineCode) -> None:
        if code.needs_numba:
            importlib.import_module("rtcontrol.kernels.compiler").register_c_functions()
        engine = _engine()
        engine.add_object_file(llvm.ObjectFileRef.from_data(code.object_file))
        engine.finalize_object()
        self._pack, self._call = (
            _MethodDefinition(name.encode(), engine.get_function_address(symbol), METH_FASTCALL)
            for symbol in symbols(key)
        )

    def bind(self, arguments: tuple[Any, ...]) -> Callable[..., Any]:
        """Return the kernel with its leading arguments fixed. They must have the types that it was compiled for."""
        packed = _new_function(ctypes.addressof(self._pack), None, None)(*arguments)
        # The packed bytes hold the addresses of the arguments' data, so the function keeps the arguments alive.
        function: Callable[..., Any] = _new_function(ctypes.addressof(self._call), (packed, _raise, arguments), None)
        return function


_loaded: dict[str, LoadedKernel] = {}  # By key. Nothing is ever removed, because the functions point into these.


def load(name: str, key: str, code: MachineCode) -> LoadedKernel:
    """Load the code that has this key, unless it is loaded already."""
    with _lock:
        if key not in _loaded:
            _loaded[key] = LoadedKernel(name, key, code)
        return _loaded[key]


def symbols(key: str) -> tuple[str, str]:
    """Return the names of the functions `pack` and `call` in the code that has this key."""
    return f"pack_{key}", f"call_{key}"


@functools.cache
def _engine() -> Any:
    """Return LLVM's in-memory linker."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


def _raise(pickled: bytes) -> NoReturn:
    """Raise the exception of a kernel's `raise` statement, which numba has pickled into the machine code."""
    kind, arguments, _ = pickle.loads(pickled)
    raise kind(*(arguments or ()))
