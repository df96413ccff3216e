"""Lists of the nearest candidates, which SIMD instructions update without branches.

An entry is an int64 that packs a float32 squared distance above an int32 row number, so entries
sort by distance and then by row. Mispredicted branches would otherwise take most of a search.

numba checks only a kernel's own file for changes: after editing this one, delete the *.nbi files.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from measureprop.graph.search.exact import Neighbors
from measureprop.runtime.simd import INT32, Vector, aligned_zeros

INT64 = ir.IntType(64)
EMPTY = 0x7F800000_FFFFFFFF  # an infinite distance and the row -1
CHUNK = 8  # A sorted list is updated this many entries at a time.
# The products of N_QUERIES queries with the points of one panel stay in the SIMD registers.
# The results don't depend on this number.
N_QUERIES = 8 if binding.get_host_cpu_features().get("avx512f") else 3
PANEL_WIDTH = 32


def make_lists(n_rows: int, length: int) -> np.ndarray:
    """Return empty lists, whose length is rounded up to whole chunks."""
    lists = aligned_zeros((n_rows, -(-length // CHUNK) * CHUNK), np.int64)
    lists.fill(EMPTY)
    return lists


def unpack(lists: np.ndarray) -> Neighbors:
    """Return the entries' rows and distances."""
    halves = lists.view(np.int32).reshape(*lists.shape, 2)[..., :: 1 if np.little_endian else -1]
    return Neighbors(halves[..., 0].copy(), np.sqrt(halves[..., 1].view(np.float32)))


def _get_vector_pointer(context: Any, builder: Any, kind: Any, array: Any, width: int) -> Any:
    """Return a pointer to a contiguous array, as vectors of `width` values."""
    vector = ir.VectorType(context.get_data_type(kind.dtype), width)
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(data, vector.as_pointer())


def _shape(context: Any, builder: Any, kind: Any, array: Any) -> list[Any]:
    return cgutils.unpack_tuple(builder, context.make_array(kind)(context, builder, array).shape)


def _min_and_max(builder: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """Return the smaller and the larger entry of each lane."""
    is_less = builder.icmp_signed("<", a, b)
    return builder.select(is_less, a, b), builder.select(is_less, b, a)


@intrinsic
def insert(typing: Any, entries: Any, square: Any, row: Any) -> Any:
    """Insert a row into a sorted list, and drop the last entry."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.zext(builder.bitcast(values[1], INT32), INT64)
        entry = builder.or_(builder.shl(bits, INT64(32)), builder.zext(values[2], INT64))
        vector = ir.VectorType(INT64, CHUNK)
        first = builder.insert_element(vector(None), entry, INT32(0))
        lanes = ir.VectorType(INT32, CHUNK)
        new = builder.shuffle_vector(first, first, lanes(None))
        chunks = _get_vector_pointer(context, builder, entries, values[0], CHUNK)
        n_chunks = builder.udiv(_shape(context, builder, entries, values[0])[0], INT64(CHUNK))
        before = cgutils.alloca_once_value(builder, vector(None))  # No entry is below zero.
        with cgutils.for_range(builder, n_chunks) as loop:
            pointer = builder.gep(chunks, [loop.index])
            old = builder.load(pointer, align=8)
            by_one = lanes(list(range(CHUNK - 1, 2 * CHUNK - 1)))
            shifted = builder.shuffle_vector(builder.load(before), old, by_one)
            builder.store(
                _min_and_max(builder, _min_and_max(builder, shifted, new)[1], old)[0], pointer, 8
            )
            builder.store(old, before)
        return context.get_dummy_value()

    return types.none(entries, types.float32, types.int32), lower


@intrinsic
def compare_with_panel(typing: Any, panel: Any, queries: Any, squares: Any) -> Any:
    """Write the squared distances from N_QUERIES queries to the points of one of the `Panels`.

    Each row of `queries` ends with its squared norm. In float64 the distances are computed from
    differences, which are slower than inner products but free of cancellation.
    """

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        points = _get_vector_pointer(context, builder, panel, values[0], PANEL_WIDTH)
        scalars = context.make_array(queries)(context, builder, values[1]).data
        length = _shape(context, builder, panel, values[0])[0]
        last = builder.sub(length, INT64(1))
        by_products = panel.dtype == types.float32

        def read(row: Any) -> tuple[Vector, list[Vector]]:
            offsets = [builder.add(builder.mul(length, INT64(q)), row) for q in range(N_QUERIES)]
            each = [builder.load(builder.gep(scalars, [offset])) for offset in offsets]
            tile = Vector(builder, builder.load(builder.gep(points, [row]), align=4))
            return tile, [Vector.splat(builder, value, PANEL_WIDTH) for value in each]

        norms, own = read(last)
        starts = [(norms + norm) * -0.5 if by_products else norms for norm in own]
        totals = [cgutils.alloca_once_value(builder, start.value) for start in starts]
        with cgutils.for_range(builder, last) as loop:
            tile, own = read(loop.index)
            for total, value in zip(totals, own, strict=True):
                a, b = (tile, value) if by_products else (tile - value,) * 2
                builder.store(a.multiply_add(b, tile.wrap(builder.load(total))).value, total)
        results = _get_vector_pointer(context, builder, squares, values[2], PANEL_WIDTH)
        for query, total in enumerate(totals):
            result = builder.load(total)
            if by_products:
                result = (Vector(builder, result) * -2.0).value
            else:
                result = builder.fptrunc(result, results.type.pointee)
            builder.store(result, builder.gep(results, [INT32(query)]), 4)
        return context.get_dummy_value()

    return types.none(panel, queries, squares), lower


@intrinsic
def insert_by_lane(typing: Any, entries: Any, squares: Any, rows: Any) -> Any:
    """Insert each of a panel's points into the sorted list of its lane, and drop the last entry.

    `entries` is read in the shape (layers, PANEL_WIDTH), and each column is one lane's list.
    """

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        layers, *given = (
            _get_vector_pointer(context, builder, kind, value, PANEL_WIDTH)
            for kind, value in zip(signature.args, values, strict=True)
        )
        narrow, wide = ir.VectorType(INT32, PANEL_WIDTH), ir.VectorType(INT64, PANEL_WIDTH)
        high, low = (
            builder.zext(builder.bitcast(builder.load(pointer, align=4), narrow), wide)
            for pointer in given
        )
        new = builder.or_(builder.shl(high, wide([32] * PANEL_WIDTH)), low)
        offered = cgutils.alloca_once_value(builder, new)
        length = _shape(context, builder, entries, values[0])[0]
        with cgutils.for_range(builder, builder.udiv(length, INT64(PANEL_WIDTH))) as loop:
            pointer = builder.gep(layers, [loop.index])
            kept, passed = _min_and_max(
                builder, builder.load(offered), builder.load(pointer, align=8)
            )
            builder.store(kept, pointer, 8)
            builder.store(passed, offered)
        return context.get_dummy_value()

    return types.none(entries, squares, rows), lower
