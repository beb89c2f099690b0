"""Small operations written straight in LLVM. numba's own forms of them each take a compilation."""

from collections.abc import Callable
from math import prod
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array


def _stack_array(_context: Any, dtype: Any, length: Any, width: Any = None) -> Any:
    """An array of one or two constant sizes on the stack, where LLVM can see that it overlaps no other."""
    sizes = [size.literal_value for size in (length, width) if isinstance(size, types.IntegerLiteral)]
    array_type = types.Array(dtype.dtype, len(sizes), "C")

    def generate(context: Any, builder: Any, _signature: Any, _arguments: Any) -> Any:
        element = context.get_data_type(dtype.dtype)
        element_bytes = context.get_abi_sizeof(element)
        room = cgutils.alloca_once(builder, element, size=prod(sizes))
        room.align = 64
        strides = [element_bytes * prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
        array = context.make_array(array_type)(context, builder)
        lengths, steps = ([context.get_constant(types.intp, x) for x in each] for each in (sizes, strides))
        populate_array(array, data=room, shape=lengths, strides=steps, itemsize=element_bytes, meminfo=None)
        return array._getvalue()

    return array_type(dtype, length, width or types.Omitted(None)), generate


stack_array: Any = intrinsic(prefer_literal=True)(_stack_array)


def _reinterpreting(source: Any, target: Any) -> Any:
    """A function that converts its argument to `source`, and reads those bits as `target`."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(target))

    def reinterpret(_context: Any, _value: Any) -> tuple[Any, Callable[..., Any]]:
        return target(source), generate

    return intrinsic(reinterpret)


fp32_bits = _reinterpreting(types.float32, types.int32)
fp32_of = _reinterpreting(types.int32, types.float32)
fp64_bits = _reinterpreting(types.float64, types.int64)
fp64_of = _reinterpreting(types.int64, types.float64)
