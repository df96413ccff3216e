"""Row kernels for (diagonal - mu W) x = source, the system behind SQ-Loss and Poisson learning."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from measureprop.graph.csr import Csr
from measureprop.propagation.cpu.gather import inlined, neighbor_size, neighbor_sum, row_kernel
from measureprop.propagation.cpu.lanes import largest, load, magnitude, store, times_plus, total


class System(NamedTuple):
    edges: Csr
    diagonal: np.ndarray
    source_row: np.ndarray  # each node's row in `source`, or -1
    source: np.ndarray  # already divided by the diagonal
    mu: float
    tiny: float


@inlined
def _coupling(system: System, i: int) -> float:
    return system.mu / system.diagonal[i] if system.diagonal[i] > 1e-300 else 0.0


@row_kernel
def jacobi_step(
    like: Any,
    system: System,
    old: Any,
    new: Any,
    tol: float,
    scratch: Any,
    start: int,
    stop: int,
    step: int,
) -> tuple[float]:
    """Write the next iterate. Returns whether some row still moves."""
    moving = 0.0
    for i in range(start, stop, step):
        coupling = _coupling(system, i)
        change = size = 0.0
        for tile in range(old.shape[1]):
            value = neighbor_sum(like, system.edges, old, i, tile, coupling)
            if system.source_row[i] >= 0:
                value = value + load(like, system.source, system.source_row[i], tile)
            store(value, new, i, tile)
            if not moving:
                change = max(change, largest(magnitude(value - load(like, old, i, tile))))
                size = max(size, largest(magnitude(value)))
        if not moving and not change <= tol * size + system.tiny:
            moving = (
                0.0
                if change <= tol * (size + coupling * neighbor_size(like, system.edges, old, i))
                else 1.0
            )
    return (moving,)


@row_kernel
def apply_system(
    like: Any,
    system: System,
    direction: Any,
    image: Any,
    scratch: Any,
    start: int,
    stop: int,
    step: int,
) -> tuple[float]:
    """image = A direction / diagonal. Returns direction' A direction."""
    curvature = 0.0
    for i in range(start, stop, step):
        for tile in range(direction.shape[1]):
            own = load(like, direction, i, tile)
            value = own - neighbor_sum(like, system.edges, direction, i, tile, _coupling(system, i))
            store(value, image, i, tile)
            curvature += system.diagonal[i] * total(own * value)
    return (curvature,)


@row_kernel
def descend(
    like: Any,
    system: System,
    arrays: Any,
    length: float,
    tol: float,
    scratch: Any,
    start: int,
    stop: int,
    step: int,
) -> tuple[float, float]:
    """Move along the direction. Returns whether some row's residual is still large, and the residuals' norm."""
    values, residual, direction, image = arrays
    moving = norm = 0.0
    for i in range(start, stop, step):
        change = size = 0.0
        for tile in range(values.shape[1]):
            value = times_plus(load(like, direction, i, tile), length, load(like, values, i, tile))
            rest = times_plus(load(like, image, i, tile), -length, load(like, residual, i, tile))
            store(value, values, i, tile)
            store(rest, residual, i, tile)
            norm += system.diagonal[i] * total(rest * rest)
            if not moving:
                change, size = (
                    max(change, largest(magnitude(rest))),
                    max(size, largest(magnitude(value))),
                )
        if not change <= tol * size + system.tiny:
            moving = 1.0
    return moving, norm


@row_kernel
def redirect(
    like: Any,
    residual: Any,
    direction: Any,
    keep: float,
    scratch: Any,
    start: int,
    stop: int,
    step: int,
) -> tuple[float]:
    for i in range(start, stop, step):
        for tile in range(direction.shape[1]):
            value = times_plus(load(like, direction, i, tile), keep, load(like, residual, i, tile))
            store(value, direction, i, tile)
    return (0.0,)
