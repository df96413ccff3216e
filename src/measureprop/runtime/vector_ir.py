"""Arithmetic on LLVM vectors, with exp and log as polynomials.

Only generic vector instructions are used, which LLVM maps to SSE, AVX or NEON.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

INT32 = ir.IntType(32)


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

    def times_plus(self, factor: Vector | float, term: Vector | float) -> Vector:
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

    def total(self) -> Any:
        """Sum the lanes in a fixed pairwise order, so that all copies of a loop round alike."""
        builder, value, width = self.builder, self.value, self.width
        while (width := width // 2) > 0:
            lanes = (range(width), range(width, 2 * width))
            masks = (ir.Constant(ir.VectorType(INT32, width), list(half)) for half in lanes)
            value = builder.fadd(*[builder.shuffle_vector(value, value, mask) for mask in masks])
        return builder.extract_element(value, INT32(0))

    def largest(self) -> Any:
        element = self.value.type.element
        return self._call("vector.reduce.fmax", element, self.value, fastmath=("nnan", "nsz"))

    def rounded(self) -> Vector:
        return self.wrap(self._call("rint", self.value.type, self.value))

    def _integers(self, value: int) -> Any:
        return ir.Constant(ir.VectorType(ir.IntType(self.bits), self.width), [value] * self.width)

    def _polynomial(self, coefficients: Sequence[float]) -> Vector:
        value = self.times_plus(coefficients[-1], coefficients[-2])
        for coefficient in reversed(coefficients[:-2]):
            value = value.times_plus(self, coefficient)
        return value

    def exp_minus(self, shift: Vector | float) -> Vector:
        """Return exp(x) - shift, for |x| < 87 (708 in float64). With shift 1 it is exact near 0."""
        builder = self.builder
        # Adding this rounds x / ln 2, and leaves it with the exponent bias in the low bits.
        rounder = 1.5 * 2.0**self.mantissa_bits + (127 if self.bits == 32 else 1023)
        biased = self.times_plus(1 / math.log(2), rounder)
        power = biased - rounder
        ln2_high, ln2_low = 0.693145751953125, 1.42860682030941723212e-6
        remainder = power.times_plus(-ln2_low, power.times_plus(-ln2_high, self))
        terms = [1 / math.factorial(k) for k in range(1, 8 if self.bits == 32 else 14)]
        n_bits = self._integers(self.mantissa_bits)
        exponent = builder.shl(builder.bitcast(biased.value, n_bits.type), n_bits)
        scale = self.wrap(builder.bitcast(exponent, self.value.type))
        return (remainder * remainder._polynomial(terms)).times_plus(scale, scale - shift)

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
        square = ratio.times_plus(ratio, 1e-30)  # the addend keeps it clear of slow denormals
        n_terms = 5 if self.bits == 32 else 11
        series = ratio * square._polynomial([2 / (2 * k + 1) for k in range(n_terms)])
        if self.bits == 64:
            power = builder.trunc(power, ir.VectorType(INT32, self.width))
        return self.wrap(builder.sitofp(power, self.value.type)).times_plus(math.log(2), series)
