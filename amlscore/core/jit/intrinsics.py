"""LLVM operations that kernels need and Numba does not expose.

All vectors are generic, so LLVM lowers them to the instructions that the CPU has. An `index` counts
elements from the start of the array's memory, whatever its shape. It is checked only under
NUMBA_BOUNDSCHECK=1.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

CACHE_LINE_BYTES = 64
SEARCH_WIDTH = 16  # elements that `count_less_equal` compares
MASK_WIDTH = 64  # bytes that `get_nonzero_mask` tests

_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)

count_trailing_zeros = trailing_zeros
sleep_microseconds = types.ExternalFunction("usleep", types.int32(types.uint32))


def copy_aligned(array: np.ndarray) -> np.ndarray:
    """Return a C-order copy that starts on a cache line, so that no vector load spans two."""
    buffer = np.empty(array.nbytes + CACHE_LINE_BYTES, np.uint8)
    offset = -buffer.ctypes.data % CACHE_LINE_BYTES
    copy = buffer[offset : offset + array.nbytes].view(array.dtype)
    copy[:] = array.ravel()
    return copy.reshape(array.shape)


def emit_pointer(
    context: Any, builder: Any, signature: Any, arguments: Any, *, stride: int = 1, width: int = 1
) -> Any:
    """Emit the address of `array[index * stride]`, given `(array, index)` as the first arguments.

    The address points to a vector of `width` elements, or to a scalar if `width` is 1.
    """
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    offset = builder.mul(arguments[1], _INT64(stride), flags=["nsw"])
    if context.enable_boundscheck:
        for accessed_offset in (offset, builder.add(offset, _INT64(width - 1))):
            cgutils.do_boundscheck(context, builder, accessed_offset, array.nitems)
    if width == 1:
        return builder.gep(array.data, [offset], inbounds=True)
    vector_type = ir.VectorType(context.get_data_type(signature.args[0].dtype), width)
    pointer = builder.gep(array.data, [offset], inbounds=True)
    return builder.bitcast(pointer, vector_type.as_pointer())


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]` into the L2 cache. An out-of-bounds `index` is safe."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        pointer = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        # The flags mean: for reading, into the second level, into the data cache.
        builder.call(function, [pointer, _INT32(0), _INT32(2), _INT32(1)])

    return types.void(array, types.int64), generate_code


@intrinsic
def count_less_equal(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Count the floats in `array[index : index + 16]` that are <= `value`. NaN never counts."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = emit_pointer(context, builder, signature, arguments, width=SEARCH_WIDTH)
        elements = builder.load(pointer, align=1)
        scalar = builder.insert_element(elements.type(None), arguments[2], _INT32(0))
        zero_indices = ir.VectorType(_INT32, SEARCH_WIDTH)(None)
        broadcast = builder.shuffle_vector(scalar, scalar, zero_indices)
        comparison = builder.fcmp_ordered("<=", elements, broadcast)
        # The count does not depend on the order of the flags, so the two halves of the vector are
        # merged with one blend, which is cheaper than packing them in order.
        bitwidth = signature.args[0].dtype.bitwidth
        flags = builder.sext(comparison, ir.VectorType(ir.IntType(bitwidth), SEARCH_WIDTH))
        words = builder.bitcast(flags, ir.VectorType(ir.IntType(bitwidth // 2), 2 * SEARCH_WIDTH))
        word_indices = [index + index % 2 * SEARCH_WIDTH for index in range(SEARCH_WIDTH)]
        merged = builder.shuffle_vector(
            words, words, ir.VectorType(_INT32, SEARCH_WIDTH)(word_indices)
        )
        byte_count = SEARCH_WIDTH * bitwidth // 16
        flag_bytes = builder.bitcast(merged, ir.VectorType(ir.IntType(8), byte_count))
        is_set = builder.icmp_signed("<", flag_bytes, flag_bytes.type(None))
        bit_count = builder.ctpop(builder.bitcast(is_set, ir.IntType(byte_count)))
        bytes_per_flag = _INT64(byte_count // SEARCH_WIDTH)
        return builder.udiv(builder.zext(bit_count, _INT64), bytes_per_flag, flags=["exact"])

    return types.int64(array, types.int64, array.dtype), generate_code


@intrinsic
def get_nonzero_mask(_: Any, array: Any, index: Any) -> Any:
    """Return an int64 whose bit i is set if the byte `array[index + i]` is not zero."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = emit_pointer(context, builder, signature, arguments, width=MASK_WIDTH)
        flags = builder.load(pointer, align=1)
        return builder.bitcast(builder.icmp_unsigned("!=", flags, flags.type(None)), _INT64)

    return types.int64(array, types.int64), generate_code


@intrinsic
def use_widest_vectors(_: Any) -> Any:
    """Allow 512-bit vectors in the calling function, which LLVM avoids on Intel CPUs."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        # llvmlite's own `add` accepts only attributes without a value.
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')

    return types.void(), generate_code


@intrinsic(prefer_literal=True)
def allocate_on_stack(_: Any, size: Any, dtype: Any) -> Any:
    """Return an uninitialized array of constant `size`, valid until the calling kernel returns."""
    if not isinstance(size, types.IntegerLiteral):
        return None
    array_type = types.Array(dtype.dtype, 1, "C")

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        element_type = context.get_data_type(dtype.dtype)
        with builder.goto_entry_block():
            buffer = builder.alloca(element_type, size.literal_value)
        buffer.align = CACHE_LINE_BYTES
        itemsize = _INT64(context.get_abi_sizeof(element_type))
        array = context.make_array(array_type)(context, builder)
        populate_array(array, buffer, [_INT64(size.literal_value)], [itemsize], itemsize, None)
        return array._getvalue()

    return array_type(size, dtype), generate_code


@intrinsic
def bitcast(_: Any, value: Any, dtype: Any) -> Any:
    """Reinterpret the bits of `value` as a `dtype` of the same size."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(dtype.dtype))

    return dtype.dtype(value, dtype), generate_code


@intrinsic
def mix_uint32(_: Any, index: Any, key: Any) -> Any:
    """Hash `index` and `key` with the multiply-shift rounds of MurmurHash3's finalizer.

    Numba would do this arithmetic in 64 bits, with half as many vector lanes.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.add(builder.mul(arguments[0], _INT32(0x9E3779B1)), arguments[1])
        for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
            bits = builder.xor(bits, builder.lshr(bits, _INT32(shift)))
            bits = builder.mul(bits, _INT32(multiplier))
        return bits

    return types.uint32(types.uint32, types.uint32), generate_code


@intrinsic
def hint_spin_wait(_: Any) -> Any:
    """On x86, leave the core's execution units to its other hardware thread for a few cycles."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if builder.module.triple.startswith("x86_64"):
            function_type = ir.FunctionType(ir.VoidType(), [])
            name = "llvm.x86.sse2.pause"
            builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), [])

    return types.void(), generate_code


def _make_atomic_update(operation: str) -> Callable[..., int]:
    @intrinsic
    def update_atomically(_: Any, array: Any, index: Any, value: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointer = emit_pointer(context, builder, signature, arguments)
            return builder.atomic_rmw(operation, pointer, arguments[2], "acq_rel")

        return types.int64(array, types.int64, types.int64), generate_code

    return update_atomically


# `atomic_add(array, index, value)` updates an int64 element and returns its previous value.
atomic_add = _make_atomic_update("add")
atomic_max = _make_atomic_update("max")


@intrinsic
def atomic_load(_: Any, array: Any, index: Any) -> Any:
    """Load the int64 `array[index]` with acquire ordering."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = emit_pointer(context, builder, signature, arguments)
        return builder.load_atomic(pointer, "acquire", 8)

    return types.int64(array, types.int64), generate_code
