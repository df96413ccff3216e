"""Explicit SIMD for numba: a type for one tile of a row, held in vector registers.

A tile is `width` consecutive values of a row, and a row array has the shape (nodes, tiles, width).
Kernels receive `tile_type`, a tuple of `width` zeros: its type tells the compiler the width and the
precision, so each combination is compiled once and cached. An int16 array holds each tile as
`width` integers followed by their float32 scale.

Only generic vector instructions are used, which LLVM maps to SSE, AVX or NEON. exp and log are
polynomials.

numba checks only a kernel's own file for changes: after editing this one, delete the *.nbi files.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike

INT32 = ir.IntType(32)
CACHE_LINE = 64  # bytes
VECTOR_WIDTH = 8  # A tile of more than 8 lanes has a multiple of 8.
# A tile is held in vectors of up to this size. LLVM splits them further for shorter registers.
MAX_VECTOR_BITS = 512
INT16_RANGE = 32767


class Vector:
    """An LLVM vector of floats; each operation emits an instruction."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder = builder
        self.value = value
        self.width = value.type.count
        self.bits = 32 if isinstance(value.type.element, ir.FloatType) else 64
        self.mantissa_bits = 23 if self.bits == 32 else 52

    @classmethod
    def splat(cls, builder: Any, scalar: Any, width: int) -> Vector:
        empty = ir.Constant(ir.VectorType(scalar.type, width), ir.Undefined)
        first = builder.insert_element(empty, scalar, INT32(0))
        zeros = ir.Constant(ir.VectorType(INT32, width), None)
        return cls(builder, builder.shuffle_vector(first, empty, zeros))

    def wrap(self, value: Any) -> Vector:
        return Vector(self.builder, value)

    def _operand(self, other: Vector | float) -> Any:
        if isinstance(other, Vector):
            return other.value
        return ir.Constant(self.value.type, [other] * self.width)

    def _call(self, name: str, result: Any, *arguments: Any, **flags: Any) -> Any:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        name = f"llvm.{name}.v{self.width}f{self.bits}"
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, arguments, **flags)

    def __add__(self, other: Vector | float) -> Vector:
        return self.wrap(self.builder.fadd(self.value, self._operand(other)))

    def __sub__(self, other: Vector | float) -> Vector:
        return self.wrap(self.builder.fsub(self.value, self._operand(other)))

    def __mul__(self, other: Vector | float) -> Vector:
        return self.wrap(self.builder.fmul(self.value, self._operand(other)))

    def __truediv__(self, other: Vector | float) -> Vector:
        return self.wrap(self.builder.fdiv(self.value, self._operand(other)))

    def __abs__(self) -> Vector:
        return self.wrap(self._call("fabs", self.value.type, self.value))

    def multiply_add(self, factor: Vector | float, term: Vector | float) -> Vector:
        operands = self._operand(factor), self._operand(term)
        return self.wrap(self._call("fmuladd", self.value.type, self.value, *operands))

    def _select(self, comparison: str, other: Vector | float) -> Vector:
        operand = self._operand(other)
        keep = self.builder.fcmp_ordered(comparison, self.value, operand)
        return self.wrap(self.builder.select(keep, self.value, operand))

    def maximum(self, other: Vector | float) -> Vector:
        return self._select(">", other)

    def minimum(self, other: Vector | float) -> Vector:
        return self._select("<", other)

    def cut(self, width: int) -> list[Vector]:
        """Cut the vector into pieces of at most `width` lanes."""
        pieces = np.arange(self.width).reshape(-1, min(width, self.width)).tolist()
        masks = (ir.Constant(ir.VectorType(INT32, len(lanes)), lanes) for lanes in pieces)
        return [self.wrap(self.builder.shuffle_vector(self.value, self.value, m)) for m in masks]

    def total(self) -> Any:
        """Sum the lanes in a fixed pairwise order, so that all copies of a loop round alike."""
        if self.width == 1:
            return self.builder.extract_element(self.value, INT32(0))
        low, high = self.cut(self.width // 2)
        return (low + high).total()

    def largest(self) -> Any:
        element = self.value.type.element
        return self._call("vector.reduce.fmax", element, self.value, fastmath=("nnan", "nsz"))

    def rounded(self) -> Vector:
        return self.wrap(self._call("rint", self.value.type, self.value))

    def _integers(self, value: int) -> Any:
        return ir.Constant(ir.VectorType(ir.IntType(self.bits), self.width), [value] * self.width)

    def _polynomial(self, coefficients: Sequence[float]) -> Vector:
        value = self.multiply_add(coefficients[-1], coefficients[-2])
        for coefficient in reversed(coefficients[:-2]):
            value = value.multiply_add(self, coefficient)
        return value

    def exp_minus(self, shift: Vector | float) -> Vector:
        """Return exp(x) - shift, for |x| < 87 (708 in float64). With shift 1 it is exact near 0."""
        builder = self.builder
        # Adding this rounds x / ln 2, and leaves it with the exponent bias in the low bits.
        rounder = 1.5 * 2.0**self.mantissa_bits + (127 if self.bits == 32 else 1023)
        biased = self.multiply_add(1 / math.log(2), rounder)
        power = biased - rounder
        ln2_high, ln2_low = 0.693145751953125, 1.42860682030941723212e-6
        remainder = power.multiply_add(-ln2_low, power.multiply_add(-ln2_high, self))
        terms = [1 / math.factorial(k) for k in range(1, 8 if self.bits == 32 else 14)]
        n_bits = self._integers(self.mantissa_bits)
        exponent = builder.shl(builder.bitcast(biased.value, n_bits.type), n_bits)
        scale = self.wrap(builder.bitcast(exponent, self.value.type))
        return (remainder * remainder._polynomial(terms)).multiply_add(scale, scale - shift)

    def log(self, minus_one: Vector) -> Vector:
        """Return log(x) for positive, normal x. Near 1 it uses `minus_one`, the unrounded x - 1."""
        builder = self.builder
        root_half = int(np.array(math.sqrt(0.5), f"f{self.bits // 8}").view(f"i{self.bits // 8}"))
        n_bits = self._integers(self.mantissa_bits)
        raw = builder.bitcast(self.value, n_bits.type)
        power = builder.ashr(builder.sub(raw, self._integers(root_half)), n_bits)
        mantissa_bits = builder.sub(raw, builder.shl(power, n_bits))
        mantissa = self.wrap(builder.bitcast(mantissa_bits, self.value.type))
        near_one = builder.icmp_signed("==", power, self._integers(0))
        remainder = self.wrap(builder.select(near_one, minus_one.value, (mantissa - 1.0).value))
        ratio = remainder / (remainder + 2.0)
        square = ratio.multiply_add(ratio, 1e-30)  # the addend keeps it clear of slow denormals
        n_terms = 5 if self.bits == 32 else 11
        series = ratio * square._polynomial([2 / (2 * k + 1) for k in range(n_terms)])
        if self.bits == 64:
            power = builder.trunc(power, ir.VectorType(INT32, self.width))
        return self.wrap(builder.sitofp(power, self.value.type)).multiply_add(math.log(2), series)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Allocate zeros that start on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


class Lanes(types.Type):
    """A tuple of short vectors: LLVM would break one vector of, say, 48 floats into scalars."""

    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype = dtype
        self.width = width
        widest = MAX_VECTOR_BITS // dtype.bitwidth
        self.part_widths = [min(widest, width - start) for start in range(0, width, widest)]
        super().__init__(f"Lanes({dtype} x {width})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        parts = [ir.VectorType(element, width) for width in lanes.part_widths]
        super().__init__(manager, lanes, ir.LiteralStructType(parts))


def _split(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> list[Vector]:
    """Return the vectors of a Lanes value, or of a scalar that is broadcast to `lanes`."""
    if isinstance(kind, Lanes):
        parts = cgutils.unpack_tuple(builder, value, len(lanes.part_widths))
        return [Vector(builder, part) for part in parts]
    scalar = context.cast(builder, value, kind, lanes.dtype)
    return [Vector.splat(builder, scalar, width) for width in lanes.part_widths]


def _join(parts: list[Vector]) -> Any:
    return cgutils.pack_struct(parts[0].builder, [part.value for part in parts])


def _fold(combine: Callable[[Vector, Vector], Vector], parts: list[Vector]) -> Vector:
    """Combine a tile's vectors into one, in an order that doesn't depend on their widths."""
    return reduce(combine, [piece for part in parts for piece in part.cut(VECTOR_WIDTH)])


def _largest(parts: list[Vector]) -> Any:
    return _fold(Vector.maximum, parts).largest()


def _register_operation(
    emit: Callable[..., Any], arity: int, *, name: Any = None, reduces: bool = False
) -> Any:
    """Make a Vector method callable in kernels, on Lanes. Later scalar operands broadcast."""

    def in_kernels_only(*operands: Any) -> Any:
        raise TypeError("Lanes operations exist only inside compiled kernels.")

    def result(first: Any) -> Any:
        return (first.dtype if reduces else first) if isinstance(first, Lanes) else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        operands = [_split(context, builder, *pair, signature.args[0]) for pair in pairs]
        return emit(*operands) if reduces else _join(list(map(emit, *operands)))

    name = name or in_kernels_only
    # numba inspects the signature of a typer, so each arity needs its own.
    typers = {1: lambda a: result(a), 2: lambda a, b: result(a), 3: lambda a, b, c: result(a)}
    type_callable(name)(lambda context: typers[arity])
    lower_builtin(name, Lanes, *[types.Any] * (arity - 1))(lower)
    return name


for _operator in (operator.add, operator.sub, operator.mul, operator.truediv):
    _register_operation(_operator, 2, name=_operator)
absolute = _register_operation(abs, 1)
maximum = _register_operation(Vector.maximum, 2)
minimum = _register_operation(Vector.minimum, 2)
multiply_add = _register_operation(Vector.multiply_add, 3)
exp_minus = _register_operation(Vector.exp_minus, 2)
log = _register_operation(Vector.log, 2)
reduce_sum = _register_operation(lambda parts: _fold(operator.add, parts).total(), 1, reduces=True)
reduce_max = _register_operation(_largest, 1, reduces=True)


@intrinsic
def broadcast(typing: Any, tile_type: Any, value: Any) -> Any:
    lanes = Lanes(tile_type.dtype, tile_type.count)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _join(_split(context, builder, values[1], signature.args[1], lanes))

    return lanes(tile_type, value), lower


def _tile_bytes(rows: Any, width: int) -> int:
    return width * rows.dtype.bitwidth // 8 + (4 if rows.dtype == types.int16 else 0)


def _locate(
    context: Any, builder: Any, signature: Any, values: Any, lanes: Lanes
) -> tuple[list[Any], Any]:
    """Return pointers to a tile's vectors and scale, for the arguments (_, rows, node, tile)."""
    kind = signature.args[1]
    rows = context.make_array(kind)(context, builder, values[1])
    node, tile = (context.cast(builder, values[k], signature.args[k], types.intp) for k in (2, 3))
    row = builder.gep(
        builder.bitcast(rows.data, cgutils.voidptr_t),
        [builder.mul(node, builder.extract_value(rows.strides, 0))],
    )
    start = builder.gep(row, [builder.mul(tile, tile.type(_tile_bytes(kind, lanes.width)))])
    element, pointers = context.get_data_type(kind.dtype), []
    for number, width in enumerate(lanes.part_widths):
        offset = sum(lanes.part_widths[:number]) * kind.dtype.bitwidth // 8
        part = builder.gep(start, [INT32(offset)])
        pointers.append(builder.bitcast(part, ir.VectorType(element, width).as_pointer()))
    end = builder.gep(start, [INT32(2 * lanes.width)])
    scale = builder.bitcast(end, ir.FloatType().as_pointer())
    return pointers, scale


@intrinsic
def load(typing: Any, tile_type: Any, rows: Any, node: Any, tile: Any) -> Any:
    lanes = Lanes(tile_type.dtype, tile_type.count)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers, scale = _locate(context, builder, signature, values, lanes)
        parts = [builder.load(pointer, align=2) for pointer in pointers]
        wanted = context.get_value_type(lanes).elements
        if rows.dtype == types.int16:
            units = _split(context, builder, builder.load(scale, align=2), types.float32, lanes)
            parts = list(map(builder.sitofp, parts, wanted))
            return _join([unit * unit.wrap(part) for unit, part in zip(units, parts, strict=True)])
        if rows.dtype != lanes.dtype:
            parts = list(map(builder.fpext, parts, wanted))
        return _join([Vector(builder, part) for part in parts])

    return lanes(tile_type, rows, node, tile), lower


@intrinsic
def store(typing: Any, lanes: Any, rows: Any, node: Any, tile: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers, scale = _locate(context, builder, signature, values, lanes)
        parts = _split(context, builder, values[0], lanes, lanes)
        if rows.dtype == types.int16:
            size = Vector.splat(builder, _largest(list(map(abs, parts))), 1)
            unit = (size / float(INT16_RANGE)).maximum(1e-37)
            first = builder.extract_element(unit.value, INT32(0))
            builder.store(context.cast(builder, first, lanes.dtype, types.float32), scale, align=2)
            parts = [(part / Vector.splat(builder, first, part.width)).rounded() for part in parts]
        narrow = builder.fptosi if rows.dtype == types.int16 else builder.fptrunc
        for part, pointer in zip(parts, pointers, strict=True):
            stored = ir.VectorType(context.get_data_type(rows.dtype), part.width)
            value = part.value if rows.dtype == lanes.dtype else narrow(part.value, stored)
            builder.store(value, pointer, align=2)
        return context.get_dummy_value()

    return types.none(lanes, rows, node, tile), lower


@intrinsic
def prefetch(typing: Any, tile_type: Any, rows: Any, node: Any, tile: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = Lanes(tile_type.dtype, tile_type.count)
        pointers, _ = _locate(context, builder, signature, values, lanes)
        start = builder.bitcast(pointers[0], cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [start.type, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for offset in range(0, _tile_bytes(rows, tile_type.count), CACHE_LINE):
            line = builder.gep(start, [INT32(offset)])
            builder.call(function, [line, INT32(0), INT32(3), INT32(1)])
        return context.get_dummy_value()

    return types.none(tile_type, rows, node, tile), lower
