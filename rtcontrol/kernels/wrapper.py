"""The LLVM code through which Python calls a kernel.

It replaces numba's wrapper, which converts every array at every call, takes longer to compile than most kernels, and
needs numba to be imported. There are two functions, both with CPython's METH_FASTCALL convention:

- `pack(*fixed_arguments)` converts the arguments that `bind` fixes, and returns them as a bytes object.
- `call(*other_arguments)` calls the kernel. Its `self` is a tuple that begins with those bytes, and with the Python
  function that raises the kernel's exceptions.

Neither checks the type of an array or of a record: `rtcontrol.jit` chooses the code that suits them.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import callconv, cgutils
from numba.core.types import Array, Record
from numba.core.types.containers import BaseTuple
from numba.core.types.misc import Optional

POINTER = cgutils.voidptr_t
WORD = cgutils.intp_t
WORD_BYTES = WORD.width // 8
# Where the fields are, in bytes from the start of an object. NumPy's are part of its stable binary interface.
TUPLE_ITEMS = tuple.__basicsize__
BYTES_DATA = bytes.__basicsize__ - 1
ARRAY_DATA = object.__basicsize__
ARRAY_SHAPE = ARRAY_DATA + 2 * WORD_BYTES
ARRAY_STRIDES = ARRAY_DATA + 3 * WORD_BYTES
RECORD_DATA = object.__basicsize__ + WORD_BYTES


def build_wrapper(compiled: Any, fixed: int, symbols: tuple[str, str]) -> Any:
    """Return an LLVM module with `pack` and `call`, for numba's result `compiled` with `fixed` leading arguments."""
    context = compiled.target_context
    description = compiled.fndesc
    fixed_types = description.argtypes[:fixed]
    packed_type = ir.LiteralStructType([context.get_value_type(kind) for kind in fixed_types])
    module = context.create_module("wrapper")

    pack = _Function(context, module, symbols[0])
    values = pack.arguments(fixed_types, description.qualname)
    packed = cgutils.alloca_once_value(pack.builder, cgutils.make_anonymous_struct(pack.builder, values, packed_type))
    size = WORD(context.get_abi_sizeof(packed_type))
    pack.builder.ret(pack.python.bytes_from_string_and_size(pack.builder.bitcast(packed, POINTER), size))

    call = _Function(context, module, symbols[1])
    others = call.arguments(description.argtypes[fixed:], description.qualname)
    packed = call.load(call.own_item(0), BYTES_DATA, packed_type)
    values = [call.builder.extract_value(packed, index) for index in range(fixed)]
    kernel = context.declare_function(module, description)
    status, result = context.call_conv.call_function(
        call.builder, kernel, description.restype, description.argtypes, [*values, *others]
    )
    call.finish(status, result, description.restype)
    return module


class _Function:
    """Builds one function of the form `PyObject *f(PyObject *self, PyObject **arguments, Py_ssize_t count)`."""

    def __init__(self, context: Any, module: Any, name: str) -> None:
        function = ir.Function(module, ir.FunctionType(POINTER, [POINTER, POINTER, WORD]), name)
        self._self, self._arguments, self._count = function.args
        self._context = context
        self.builder = ir.IRBuilder(function.append_basic_block("entry"))
        self.python = context.get_python_api(self.builder)

    def load(self, address: Any, offset: int, kind: Any = POINTER) -> Any:
        """Return the value of the LLVM type `kind` that is `offset` bytes after `address`."""
        field = self.builder.gep(address, [WORD(offset)])
        return self.builder.load(self.builder.bitcast(field, kind.as_pointer()))

    def own_item(self, index: int) -> Any:
        """Return an item of the tuple `self`."""
        return self.load(self._self, TUPLE_ITEMS + index * WORD_BYTES)

    def arguments(self, kinds: Sequence[Any], name: str) -> list[Any]:
        """Check the number of arguments, and return them converted to the numba types `kinds`."""
        with cgutils.if_unlikely(self.builder, self.builder.icmp_signed("!=", self._count, WORD(len(kinds)))):
            self._set_type_error(f"This call of {name} takes {len(kinds)} arguments.")
            self.builder.ret(POINTER(None))
        return [self._convert(kind, self.load(self._arguments, k * WORD_BYTES)) for k, kind in enumerate(kinds)]

    def finish(self, status: Any, result: Any, kind: Any) -> None:
        """Return the kernel's result, which has the numba type `kind`, or raise the kernel's exception."""
        builder = self.builder
        with builder.if_then(status.is_ok, likely=True):
            with builder.if_then(status.is_none):
                self.python.return_none()
            present = kind.type if isinstance(kind, Optional) else kind
            builder.ret(self.python.from_native_return(present, result, env_manager=None))
        with builder.if_then(status.is_user_exc):
            exception = builder.load(status.excinfoptr)
            size = builder.sext(builder.extract_value(exception, callconv.PICKLE_BUFSZ_IDX), WORD)
            pickled = self.python.bytes_from_string_and_size(builder.extract_value(exception, 0), size)
            self.python.call_function_objargs(self.own_item(1), [pickled])
            self.python.decref(pickled)
        builder.ret(POINTER(None))

    def _set_type_error(self, text: str) -> None:
        """Raise a TypeError. Its class is looked up by name, because numba redefines the symbol `PyExc_TypeError`."""
        builtins = self.python.import_module(self._context.insert_const_string(self.builder.module, "builtins"))
        type_error = self.python.object_getattr_string(builtins, "TypeError")
        self.python.err_set_string(type_error, text)
        self.python.decref(type_error)
        self.python.decref(builtins)

    def _convert(self, kind: Any, value: Any) -> Any:
        """Return the Python object `value` as the numba type `kind`."""
        if isinstance(kind, Array):
            return self._convert_array(kind, value)
        if isinstance(kind, Record):
            return self.load(value, RECORD_DATA, self._context.get_value_type(kind))
        if isinstance(kind, BaseTuple):
            items = [self._convert(item, self.load(value, TUPLE_ITEMS + k * WORD_BYTES)) for k, item in enumerate(kind)]
            return self._context.make_tuple(self.builder, kind, items)
        converted = self.python.to_native_value(kind, value)
        with cgutils.if_unlikely(self.builder, converted.is_error):
            self.builder.ret(POINTER(None))
        return converted.value

    def _convert_array(self, kind: Any, value: Any) -> Any:
        array = self._context.make_array(kind)(self._context, self.builder)
        shape = self.load(value, ARRAY_SHAPE)
        strides = self.load(value, ARRAY_STRIDES)
        self._context.populate_array(
            array,
            data=self.load(value, ARRAY_DATA, array.data.type),
            shape=[self.load(shape, axis * WORD_BYTES, WORD) for axis in range(kind.ndim)],
            strides=[self.load(strides, axis * WORD_BYTES, WORD) for axis in range(kind.ndim)],
            itemsize=self._context.get_abi_sizeof(self._context.get_data_type(kind.dtype)),
            meminfo=None,
            parent=value,
        )
        return array._getvalue()
