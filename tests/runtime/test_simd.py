"""The accuracy and the machine code of the kernels' vector operations."""

import platform
import re

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

from measureprop.graph.csr import Csr
from measureprop.propagation.cpu.gather import sum_neighbors
from measureprop.runtime.simd import exp_minus, load, log, store
from tests.helpers import path_graph


@numba.njit
def apply_both(tile_type, rows, expm1, log1p):
    for i in range(len(rows)):
        x = load(tile_type, rows, i, 0)
        store(exp_minus(x, 1), expm1, i, 0)
        store(log(x + 1, x), log1p, i, 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_polynomials_are_accurate_to_a_few_units_in_the_last_place(dtype):
    sizes = np.geomspace(1e-30, 1, 40_000)
    x = np.concatenate([60 * sizes, -0.999 * sizes]).astype(dtype).reshape(-1, 1, 16)
    expm1, log1p = np.empty_like(x), np.empty_like(x)
    apply_both((dtype(0),) * 16, x, expm1, log1p)
    assert_allclose(expm1, np.expm1(x.astype(float)), rtol=4 * np.finfo(dtype).eps)
    assert_allclose(log1p, np.log1p(x.astype(float)), rtol=4 * np.finfo(dtype).eps)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="reads x86 assembly")
def test_a_48_class_row_stays_in_vector_registers():
    @numba.njit
    def kernel(tile_type, edges, rows, i):
        store(sum_neighbors(tile_type, edges, rows, i, 0, 0.5, 1), rows, i, 0)

    kernel((np.float32(0),) * 48, Csr.from_scipy(path_graph(3)), np.ones((3, 1, 48), np.float32), 1)
    assembly = kernel.inspect_asm(kernel.signatures[0]).split(".Lfunc_end0")[0]
    assert "prefetch" in assembly and re.search(r"(fmadd\d+|mul)ps", assembly)
    assert "insertps" not in assembly
