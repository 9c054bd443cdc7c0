"""Vectors for numba kernels, as LLVM's generic vector types, which it lowers to whatever the CPU has.

`+ - * & | ^` work lane by lane on two vectors of one type, and integers wrap. So do `/` on floats and `>>` on signed
integers. Comparisons give a uint64 with one bit per lane. Indices count elements from the start of a C-contiguous
array, and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import extending, types
from numba.extending import lower_builtin, models, register_model

from bnnverify.solvers.runtime.jit import cgutils, lean, templates  # noqa: F401

intrinsic: Any = extending.intrinsic  # Its declared type would make callers pass the typing context.

COMPRESSES = binding.get_host_cpu_features().get("avx512vbmi2", False)  # Else `compress` goes lane by lane.

_LANE = ir.IntType(32)
_WORD = ir.IntType(64)


class Vector(types.Type):
    """`lanes` numbers of one type."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, vector: Vector) -> Any:
    """The address of `array[index]`, where those two are the first arguments."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [index]), context.get_value_type(vector).as_pointer())


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """`array.flat[index : index + lanes]`, for a constant number of lanes."""
    if not isinstance(lanes, types.IntegerLiteral) or array.layout != "C":
        return None
    vector = Vector(array.dtype, lanes.literal_value)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, vector)
        return builder.load(address, align=1, typ=context.get_value_type(vector))

    return vector(array, index, lanes), build


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """`array.flat[index : index + lanes] = vector`."""
    if array.dtype != vector.dtype or array.layout != "C":
        return None

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments, vector), align=1)

    return types.void(array, index, vector), build


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, lanes: Any) -> Any:
    """The value in every one of a constant number of lanes."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(types.unliteral(value), lanes.literal_value)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        empty = context.get_value_type(vector)(ir.Undefined)
        first = builder.insert_element(empty, arguments[0], _LANE(0))
        return builder.shuffle_vector(first, empty, ir.VectorType(_LANE, vector.lanes)(None))

    return vector(vector.dtype, lanes), build


@intrinsic
def convert(_: Any, vector: Any, kind: Any) -> Any:
    """Signed integer lanes of another width or as floats; or floats as integers. The result must fit."""
    converted = Vector(kind.dtype, vector.lanes)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        from_integers = builder.sitofp if isinstance(converted.dtype, types.Float) else builder.sext
        if isinstance(converted.dtype, types.Integer) and converted.dtype.bitwidth < vector.dtype.bitwidth:  # type: ignore[attr-defined]
            from_integers = builder.trunc
        emit = builder.fptosi if isinstance(vector.dtype, types.Float) else from_integers
        return emit(arguments[0], context.get_value_type(converted))

    return converted(vector, kind), build


def _call(builder: Any, name: str, *arguments: Any) -> Any:
    """Call one of LLVM's functions whose result has the type of its first argument, a vector or an integer."""
    kind = arguments[0].type
    suffix = f"v{kind.count}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else kind
    declared = ir.FunctionType(kind, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, declared, f"llvm.{name}.{suffix}"), arguments)


def _flags(builder: Any, word: Any, lanes: int) -> Any:
    return builder.bitcast(builder.trunc(word, ir.IntType(lanes)), ir.VectorType(ir.IntType(1), lanes))


@intrinsic
def compress(_: Any, vector: Any, chosen: Any) -> Any:
    """The integer lanes whose bits are set in `chosen`, moved to the front. The other lanes are undefined."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flags = _flags(builder, arguments[1], vector.lanes)
        return _call(builder, "experimental.vector.compress", arguments[0], flags, arguments[0].type(ir.Undefined))

    return vector(vector, types.uint64), build


@intrinsic
def popcount(_: Any, value: Any) -> Any:
    """How many bits are set, as int64: in a 64-bit word, or in each 64-bit lane."""
    lanes = value.lanes if isinstance(value, Vector) else None
    if (value.dtype if lanes else value).bitwidth != 64:
        return None
    counts = Vector(types.int64, lanes) if lanes else types.int64
    return counts(value), lambda _, builder, __, arguments: _call(builder, "ctpop", *arguments)


@intrinsic
def absolute(_: Any, vector: Any) -> Any:
    """The size of each float."""
    return vector(vector), lambda _, builder, __, arguments: _call(builder, "fabs", *arguments)


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    """The larger of each pair of floats, or of signed integers."""

    def build(context: Any, builder: Any, signature: Any, both: Any) -> Any:
        compare = builder.fcmp_ordered if isinstance(left.dtype, types.Float) else builder.icmp_signed
        return builder.select(compare(">", *both), *both)

    return left(left, left), build


@intrinsic
def minimum(_: Any, left: Any, right: Any) -> Any:
    """The smaller float of each pair."""
    return left(left, left), lambda _, builder, __, both: builder.select(builder.fcmp_ordered("<", *both), *both)


@intrinsic
def select(_: Any, mask: Any, left: Any, right: Any) -> Any:
    """The lanes of `left` whose bits are set in `mask`, and the others of `right`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(_flags(builder, arguments[0], left.lanes), *arguments[1:])

    return left(types.uint64, left, left), build


def _by_halves(vector: Any, combine: Callable[..., Any]) -> Any:
    """Reduce a vector whose number of lanes is a power of two."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left = arguments[0]
        while half := left.type.count // 2:
            lanes = (ir.VectorType(_LANE, half)(list(range(start, start + half))) for start in (0, half))
            left = combine(builder, *(builder.shuffle_vector(left, left, part) for part in lanes))
        return builder.extract_element(left, _LANE(0))

    return vector.dtype(vector), build


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the floats, added by halves."""
    return _by_halves(vector, lambda builder, *both: builder.fadd(*both))


@intrinsic
def least(_: Any, vector: Any) -> Any:
    """The smallest of the floats, none of which is NaN."""
    return _by_halves(vector, lambda builder, *both: builder.select(builder.fcmp_ordered("<", *both), *both))


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The index of the lowest set bit of a word that is not 0."""
    return types.int64(types.uint64), lambda _, builder, __, arguments: builder.cttz(arguments[0], cgutils.true_bit)


def _define(operation: Any, emit: Callable[..., Any], result: Any = None) -> None:
    """Give two vectors of one type an operator. `emit` takes the builder, the lanes' type and both operands."""

    @templates.infer_global(operation)
    class Typing(templates.AbstractTemplate):
        def generic(self, arguments: Any, _: Any) -> Any:
            left, right = arguments
            return (result or left)(left, right) if isinstance(left, Vector) and left == right else None

    @lower_builtin(operation, Vector, Vector)
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(builder, signature.args[0].dtype, *arguments)


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, dtype, *both: getattr(builder, "f" * isinstance(dtype, types.Float) + name)(*both)


def _comparison(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        if isinstance(dtype, types.Float):
            lanes = builder.fcmp_ordered(symbol, left, right)
        else:
            lanes = (builder.icmp_signed if dtype.signed else builder.icmp_unsigned)(symbol, left, right)
        return builder.zext(builder.bitcast(lanes, ir.IntType(left.type.count)), _WORD)

    return emit


for _name in ("add", "sub", "mul", "and_", "or_", "xor"):
    _define(getattr(operator, _name), _arithmetic(_name))
    _define(getattr(operator, "i" + _name.rstrip("_")), _arithmetic(_name))
_define(operator.truediv, _arithmetic("div"))
_define(operator.rshift, _arithmetic("ashr"))
_define(operator.ge, _comparison(">="), types.uint64)
_define(operator.gt, _comparison(">"), types.uint64)
