"""Planning a run's memory and disk before any work."""

import re
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest

from measureprop import InputError
from measureprop.runtime.plan import Demand, Footprint, make_plan
from measureprop.runtime.resources import check_disk, machine_memory
from tests.helpers import speech_tree

SWITCHBOARD = Demand(
    n_rows=120_000_000,
    n_columns=273,
    n_neighbors=10,
    footprint=Footprint(n_arrays=3, array_row_bytes=56 * 4),
)
ARRAY = 120_000_000 * 56 * 4


def test_a_tight_memory_limit_moves_work_to_disk_and_a_tighter_one_raises():
    roomy, tight = make_plan(SWITCHBOARD, 10**12), make_plan(SWITCHBOARD, 18 * 10**9)
    assert not roomy.shard_rows and not roomy.solves_on_disk and roomy.n_pieces == 1
    assert tight.shard_rows and tight.solves_on_disk and tight.memory <= 18e9
    assert 2 * ARRAY / tight.n_pieces < 18e9 - 80 * 120e6
    with pytest.raises(InputError, match=r"memory_limit is 1\.0 GB"):
        make_plan(SWITCHBOARD, 10**9)


def test_enough_ranks_let_the_solve_fit_in_memory():
    assert not make_plan(replace(SWITCHBOARD, n_ranks=32), 18 * 10**9).solves_on_disk


def test_the_copy_of_given_edges_counts_towards_the_disk():
    given = replace(
        SWITCHBOARD, n_neighbors=0, n_given_edges=10**9, stores_graph=False, checkpoints=False
    )
    assert make_plan(given, 18 * 10**9).disk == 3 * ARRAY + 4 * 10**9


def test_checkpoints_count_towards_the_disk():
    assert make_plan(SWITCHBOARD, 10**12).checkpoint_disk == 4 * ARRAY
    assert make_plan(replace(SWITCHBOARD, checkpoints=False), 10**12).checkpoint_disk == 0


@pytest.mark.parametrize("method", ["bnsm", "s3pcm", "mlp", "mp_prior"])
def test_a_method_that_cannot_work_from_disk_is_refused(run, method):
    with pytest.raises(InputError, match=r"SQ-Loss and Poisson learning need less"):
        run(f"method={method}", "fraction=0.9", "memory_limit=2MB")


def test_a_limit_beyond_the_machine_is_refused(run, monkeypatch):
    monkeypatch.setattr("measureprop.runtime.resources.machine_memory", lambda: 10**6)
    with pytest.raises(InputError, match=r"only 1\.0 MB\. Lower memory_limit"):
        run("memory_limit=1GB")


def set_free_disk(monkeypatch, n_bytes):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=n_bytes))


def test_folders_on_one_disk_share_its_free_space(tmp_path, monkeypatch):
    set_free_disk(monkeypatch, 3 * 10**9)
    check_disk((tmp_path / "a", 2 * 10**9))
    with pytest.raises(InputError, match=r"about 4\.0 GB of disk.*has 3\.0 GB free"):
        check_disk((tmp_path / "a", 2 * 10**9), (tmp_path / "b", 2 * 10**9))


def test_too_little_disk_is_reported_before_any_features_are_computed(run, tmp_path, monkeypatch):
    speech = (
        "dataset=speech",
        f"dataset.root={speech_tree(tmp_path / 'speech')}",
        f"cache_dir={tmp_path / 'cache'}",
    )
    set_free_disk(monkeypatch, 3 * 10**6)  # This would be enough for two classes.
    with pytest.raises(InputError, match="checkpoint_seconds=null"):
        run(*speech)
    assert not list((tmp_path / "cache").rglob("*.npy"))
    set_free_disk(monkeypatch, 9 * 10**6)  # This also holds the exports and the record.
    assert run(*speech, "checkpoint_seconds=null")[0]["metrics"]["converged"]


@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("0::/job/step", "job/memory.max"),
        ("4:memory:/job/step", "memory/job/memory.limit_in_bytes"),
    ],
)
def test_a_cgroup_limit_bounds_the_machines_memory(tmp_path, line, path):
    (tmp_path / "cgroup").write_text(f"1:cpu:/\n{line}\n")
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).write_text("4000000\n")
    assert machine_memory(tmp_path / "cgroup", tmp_path) == 4_000_000


def test_the_announced_disk_is_an_upper_bound(run, tmp_path, caplog):
    root, results = speech_tree(tmp_path / "speech"), tmp_path / "results"
    overrides = [f"dataset.root={root}", f"results_dir={results}", "memory_limit=2MB"]
    with caplog.at_level("INFO", "measureprop"):
        _, folder = run("dataset=speech", *overrides, "graph.search=exact")
    announced = float(re.search(r"at most ([\d.]+) MB of disk", caplog.text)[1])
    used = sum(path.stat().st_size for where in (results, folder) for path in where.rglob("*"))
    assert used / 1e6 < announced < 6 * used / 1e6
