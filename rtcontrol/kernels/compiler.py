"""Compiling a kernel to machine code. Only this module and `wrapper` import numba, and only when the cache misses.

They use private parts of numba, which are why pyproject.toml sets an upper bound on its version:

- The option `_nrt` is the only way to make a kernel that allocates memory fail to compile.
- Numba would optimise each function and generate its machine code, and then do both again inside each of its callers.
  `_Pipeline` stops at the LLVM code, so that both are done once, for a whole kernel with all that it calls.
- `wrapper` replaces numba's conversion of the arguments.
"""

import contextlib
import ctypes
import gc
import inspect
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numba
from numba.core import event
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.runtime import rtsys
from numba.core.typed_passes import NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes
from numba.extending import typeof_impl

from rtcontrol.jit import Kernel
from rtcontrol.kernels.cache import MachineCode
from rtcontrol.kernels.wrapper import build_wrapper

OPTIONS = {
    "nopython": True,
    "error_model": "numpy",  # Division by zero gives infinity or NaN, and does not raise an exception.
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,  # Switches off numba's allocator and its reference counting.
}
# Numba keeps each address of an object of this process in a global variable with this prefix. The optimiser removes
# those that are not used. It could also copy one into the code unnoticed, so these variables are not made internal.
ADDRESS_PREFIX = "numba.dynamic.globals"

_dispatchers: dict[Callable[..., Any], Any] = {}  # By the kernel's Python function.


def compile_kernel(
    function: Callable[..., Any], arguments: Sequence[Any], fixed: int, symbols: tuple[str, str]
) -> tuple[MachineCode, bool]:
    """Compile `function` for the types of `arguments`, of which the first `fixed` will be bound.

    Returns the code, and whether another process could run it. It could not if it holds addresses in this one.
    """
    signature = tuple(numba.typeof(argument) for argument in arguments)
    with global_compiler_lock, _garbage_collection_paused():
        dispatcher = _dispatcher(function)
        dispatcher.compile(signature)
        compiled = dispatcher.overloads[signature]
        codegen = compiled.library.codegen
        library = _UnoptimisedLibrary(codegen, function.__name__)
        library.add_ir_module(build_wrapper(compiled, fixed, symbols))
        library.add_linking_library(compiled.library)
        module = library.link()
        for value in (*module.functions, *module.global_variables):
            if not value.is_declaration and not value.name.startswith((*symbols, ADDRESS_PREFIX)):
                value.linkage = "internal"
        passes, builder = codegen._module_pass_manager()
        passes.run(module, builder)
        holds_addresses = any(value.name.startswith(ADDRESS_PREFIX) for value in module.global_variables)
        return MachineCode(codegen._tm.emit_object(module), _needs_numba(module)), not holds_addresses


def register_c_functions() -> None:
    """Tell LLVM's linker where numba's own C functions are."""
    rtsys.initialize(cpu_target.target_context)


@contextlib.contextmanager
def _garbage_collection_paused() -> Iterator[None]:
    """Pause the garbage collector, which would search the compiler's many live objects again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _needs_numba(module: Any) -> bool:
    """Return whether an LLVM module uses anything that neither Python nor the C library provides."""
    process = ctypes.CDLL(None)
    used = [value.name for value in (*module.functions, *module.global_variables) if value.is_declaration]
    if any(name.startswith("PyExc_") for name in used):  # Python has these too, but numba gives them another meaning.
        return True
    return not all(name.startswith("llvm.") or hasattr(process, name) for name in used)


def _dispatcher(function: Callable[..., Any]) -> Any:
    """Return numba's dispatcher for a kernel. It only generates LLVM code, so Python cannot call it."""
    if function not in _dispatchers:
        _dispatchers[function] = _Dispatcher(function, targetoptions=dict(OPTIONS), pipeline_class=_Pipeline)
    return _dispatchers[function]


@typeof_impl.register(Kernel)  # type: ignore[untyped-decorator]
def _typeof_kernel(kernel: Kernel, context: Any) -> Any:
    """Tell numba what to call when one kernel calls another."""
    return numba.typeof(_dispatcher(kernel.function))


class _Dispatcher(CPUDispatcher):  # type: ignore[misc]
    """Compiles a kernel once for each set of argument types, and not again for each constant that a caller passes."""

    def get_call_template(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        general = [numba.types.unliteral(kind) for kind in arguments]
        return super().get_call_template(general, {name: numba.types.unliteral(v) for name, v in keywords.items()})


class _UnoptimisedLibrary(JITCodeLibrary):  # type: ignore[misc]
    """A function's LLVM code, which is only ever linked into the code of a caller."""

    def finalize(self) -> None:
        self._finalized = True

    def link(self) -> Any:
        """Return this function's module, with the code of all that it calls linked in."""
        for library in self._callees():
            self._final_module.link_in(library._get_module_for_linking(), preserve=True)
        return self._final_module

    def _callees(self) -> list[Any]:
        """Return the libraries of all direct and indirect callees, each of them before those that it calls."""
        ordered: list[Any] = []

        def visit(library: Any) -> None:
            if library not in ordered:
                if isinstance(library, _UnoptimisedLibrary):
                    for callee in library._linking_libraries:
                        visit(callee)
                ordered.append(library)

        visit(self)
        return ordered[-2::-1]

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class _Pipeline(Compiler):  # type: ignore[misc]
    """Numba's compiler, up to a function's LLVM code."""

    def define_pipelines(self) -> Any:
        state = self.state
        state.library = _UnoptimisedLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
        # Numba identifies a compiled function by its executable. That is never called here, so any unique built-in
        # function will do. The context is this compilation's own copy.
        state.targetctx.get_executable = lambda library, description, environment: object().__sizeof__
        (pipeline,) = super().define_pipelines()
        # Each pass analyses the whole function again. One fuses array expressions, which a kernel cannot have, and the
        # other inlines inner functions, which few kernels have.
        has_inner_function = any(map(inspect.iscode, state.func_id.code.co_consts))
        needless = (NopythonRewrites,) if has_inner_function else (NopythonRewrites, InlineClosureLikes)
        pipeline.passes = [each for each in pipeline.passes if each[0] not in needless]
        return [pipeline]


class _Progress(event.Listener):  # type: ignore[misc]
    """Shows one line on the terminal while a kernel compiles, and erases it afterwards."""

    depth = 0  # How many compilations are under way. Compiling a kernel also compiles the kernels that it calls.
    count = 0  # How many kernels this process has compiled. Those loaded from the cache are not counted.

    def on_start(self, started: Any) -> None:
        dispatcher = started.data["dispatcher"]
        if _is_ours(dispatcher):
            self.depth += 1
            self.count += 1
            self._show(f"Compiling for this computer: kernel {self.count}, {dispatcher.__name__:.24}")

    def on_end(self, ended: Any) -> None:
        if _is_ours(ended.data["dispatcher"]):
            self.depth -= 1
            if not self.depth:
                self._show("")

    def _show(self, line: str) -> None:
        """Replace the current line of standard error, if that is a terminal."""
        if os.isatty(2) and os.environ.get("TERM") != "dumb":
            with contextlib.suppress(OSError):
                os.write(2, f"\r\x1b[K{line}".encode())


def _is_ours(dispatcher: Any) -> bool:
    """Return whether a dispatcher is for a kernel, and not for one of numba's own functions or a user's."""
    return dispatcher.py_func in _dispatchers


progress = _Progress()
event.register("numba:compile", progress)
