"""The cache and its entries survive damage, interruptions, full disks and concurrent use."""

import errno
import json
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest

from measureprop.runtime.cache import Cache
from measureprop.runtime.storage import DamagedEntry, read_entry, write_entry


@pytest.mark.parametrize("damage", ["flip", "cut", "remove", "manifest"])
def test_a_damaged_entry_is_rebuilt(tmp_path, damage):
    def get():
        entry = Cache(tmp_path).get("thing", 1, lambda writer: writer.save(a=np.arange(100)))
        return entry.arrays["a"].tolist()

    get()
    path = next(tmp_path.rglob("manifest.json" if damage == "manifest" else "a.npy"))
    data = path.read_bytes()
    if damage == "remove":
        path.unlink()
    else:
        path.write_bytes(data[:-20] + b"x" * 20 * (damage == "flip"))
    assert get() == list(range(100))


def test_an_entry_is_built_once_for_concurrent_callers(tmp_path):
    builds = []

    def build(writer):
        builds.append(time.sleep(0.1))
        writer.save(a=np.ones(3))

    with ThreadPoolExecutor(4) as pool:
        entries = list(pool.map(lambda _: Cache(tmp_path).get("thing", 1, build), range(4)))
    assert [entry.arrays["a"].sum() for entry in entries] == [3] * 4
    assert len(builds) == 1


@pytest.mark.parametrize("how", ["save", "allocate"])
def test_a_write_that_runs_out_of_disk_space_leaves_the_old_entry(tmp_path, how):
    with write_entry(tmp_path / "entry", "thing", 1) as writer:
        writer.save(a=np.ones(3))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**7, limits[1]))
    try:
        with (
            pytest.raises(OSError) as caught,
            write_entry(tmp_path / "entry", "thing", 1) as writer,
        ):
            if how == "save":
                writer.save(a=np.zeros(10**7))
            else:
                writer.allocate("a", (10**7,), float)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert [path.name for path in tmp_path.iterdir()] == ["entry"]
    assert len(read_entry(tmp_path / "entry", "thing", 1).arrays["a"]) == 3


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(DamagedEntry, match="newer measureprop"):
        read_entry(tmp_path, "model", 2)


def test_interrupted_work_in_parts_keeps_its_progress(tmp_path):
    starts = []

    def squares(block):
        starts.append(block.start)
        if starts == [0, 4, 8]:
            raise KeyboardInterrupt
        return {"a": np.arange(block.start, block.stop) ** 2}

    with pytest.raises(KeyboardInterrupt):
        Cache(tmp_path).get_by_rows("thing", 1, 10, 4, squares)
    entry = Cache(tmp_path).get_by_rows("thing", 1, 10, 4, squares)
    assert entry.arrays["a"].tolist() == [n**2 for n in range(10)]
    assert starts == [0, 4, 8, 8] and len(list(tmp_path.rglob("*.npy"))) == 1


def test_interrupted_work_resumes_with_blocks_of_another_size(tmp_path):
    def count(block):
        if block.start == 6:
            raise KeyboardInterrupt
        return {"a": np.arange(block.start, block.stop)}

    with pytest.raises(KeyboardInterrupt):
        Cache(tmp_path).get_by_rows("thing", 1, 10, 6, count)
    # Two ranks make two blocks as well, but of five rows each.
    entry = Cache(tmp_path, 0, 2).get_by_rows("thing", 1, 10, 6, count)
    assert entry.arrays["a"].tolist() == list(range(10))


def test_each_rank_builds_its_own_parts(tmp_path):
    built, together = [], Barrier(2, timeout=30)

    def on_rank(rank):
        def compute(block):
            together.wait()
            built.append((rank, block.start))
            return {"a": np.full(block.stop - block.start, rank)}

        return Cache(tmp_path, rank, 2).get_by_rows("thing", 1, 8, 2, compute).arrays["a"].tolist()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(on_rank, range(2))) == [[0, 0, 1, 1] * 2] * 2
    assert sorted(built) == [(0, 0), (0, 4), (1, 2), (1, 6)]
