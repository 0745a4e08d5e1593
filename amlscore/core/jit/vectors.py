"""A vector of four int32 lanes, which kernels load, add and store with one instruction each.

Any contiguous integer array can hold vectors. An `index` counts 16-byte vectors from its start.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from amlscore.core.jit.intrinsics import emit_pointer

LANE_COUNT = 4

_LLVM_VECTOR = ir.VectorType(ir.IntType(32), LANE_COUNT)


class _VectorType(types.Type):
    pass


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR)


_VECTOR = _VectorType("Int32x4")


def _emit_vector_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    width = 32 * LANE_COUNT // signature.args[0].dtype.bitwidth
    pointer = emit_pointer(context, builder, signature, arguments, stride=width, width=width)
    return builder.bitcast(pointer, _LLVM_VECTOR.as_pointer())


@intrinsic
def make_vector(_: Any, lane_0: Any, lane_1: Any, lane_2: Any, lane_3: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _LLVM_VECTOR(None)
        for lane, value in enumerate(arguments):
            vector = builder.insert_element(vector, value, _LLVM_VECTOR.element(lane))
        return vector

    return _VECTOR(*[types.int32] * LANE_COUNT), generate_code


@intrinsic
def load_vector(_: Any, array: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_vector_pointer(context, builder, signature, arguments), align=4)

    return _VECTOR(array, types.int64), generate_code


@intrinsic
def store_vector(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _emit_vector_pointer(context, builder, signature, arguments)
        builder.store(arguments[2], pointer, align=4)

    return types.void(array, types.int64, _VECTOR), generate_code


@intrinsic
def add_vectors(_: Any, left: Any, right: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.add(*arguments)

    return _VECTOR(_VECTOR, _VECTOR), generate_code


@intrinsic
def subtract_vectors(_: Any, left: Any, right: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sub(*arguments)

    return _VECTOR(_VECTOR, _VECTOR), generate_code


@intrinsic
def get_lane(_: Any, vector: Any, lane: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments)

    return types.int32(_VECTOR, types.int32), generate_code


@intrinsic
def replace_lane(_: Any, vector: Any, lane: Any, value: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.insert_element(arguments[0], arguments[2], arguments[1])

    return _VECTOR(_VECTOR, types.int32, types.int32), generate_code
