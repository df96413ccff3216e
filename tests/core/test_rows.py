"""Sampling rows, and reading them in the order of a file."""

import numpy as np
from numpy.testing import assert_array_equal

from measureprop.core.rows import ReadAhead, iter_sorted_windows, sample_rows

SOURCES = np.random.default_rng(0).permutation(100)


def test_a_sample_of_rows_is_sorted_distinct_and_repeatable():
    sample = sample_rows(10**9, 100)
    assert len(sample) == 100 and (np.diff(sample) > 0).all()
    assert_array_equal(sample_rows(10**9, 100), sample)
    assert_array_equal(sample_rows(7, 100), np.arange(7))


def test_each_window_is_visited_in_the_order_of_its_sources():
    windows = list(iter_sorted_windows(SOURCES, 30))
    assert [sorted(positions) for positions in windows] == [
        list(range(a, min(a + 30, 100))) for a in range(0, 100, 30)
    ]
    assert all((np.diff(SOURCES[positions]) > 0).all() for positions in windows)


def test_reading_ahead_gives_the_same_rows_in_few_ascending_passes():
    values, passes = np.arange(200.0).reshape(100, 2), []

    def read(rows):
        passes.append(SOURCES[rows])
        return values[rows]

    ahead = ReadAhead(SOURCES, 40)
    for rows in (
        *(slice(start, start + 10) for start in range(0, 100, 10)),
        slice(5, 5),
        slice(3, 90),
    ):
        assert_array_equal(ahead.get(rows, read), values[rows])
    assert [len(positions) for positions in passes if len(positions) > 1] == [40, 40, 20, 40, 87]
    assert all((np.diff(positions) > 0).all() for positions in passes)
