"""Paths and names with special characters, and where a run's files go."""

import json
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from measureprop import InputError
from measureprop.app.config.arguments import quote_override
from tests.commands import command
from tests.helpers import FAULTS
from tests.speech.encoding import encode

pytestmark = pytest.mark.slow

ROWS = "id,x,Größe\n" + "".join(
    f"r{i},{i + 100 * (i >= 15)},{'ab'[i >= 15] * (i % 5 == 0)}\n" for i in range(30)
)
TABLE = ["dataset=table", "dataset.label_column=Größe", "dataset.holdout=0"]


@pytest.mark.parametrize(
    "name",
    [
        *("données.csv", "rows (1).csv", "rows(1).csv", "R&D.csv", "anna's.csv", "year=2024.csv"),
        *("~/rows.csv", "2024", "1e3", "true", "a,b.csv", "[old]/a.csv", "C:\\Données\\a.csv"),
    ],
)
def test_a_path_needs_no_quotes_for_hydra(settings, name):
    assert settings("dataset=table", f"dataset.path={name}").source.path == name


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("dataset.path=a.csv,b.csv", "dataset.path=a.csv,b.csv"),
        ("dataset.path=é.csv,b.csv", "dataset.path='é.csv',b.csv"),
        ("dataset.path='a,é.csv'", "dataset.path='a,é.csv'"),
        ("dataset.path=null", "dataset.path=null"),
        ("dataset.id_columns=[Größe,b]", "dataset.id_columns=['Größe',b]"),
        ("dataset.transcript_tier=2024", "dataset.transcript_tier='2024'"),
        ("dataset.transcript_tier=[tx@Åsa,B]", "dataset.transcript_tier=['tx@Åsa',B]"),
        ("seed=range(3)", "seed=range(3)"),
        ("~dataset.path", "~dataset.path"),
        ("--config-dir=é", "--config-dir=é"),
    ],
)
def test_sweeps_and_quoted_values_keep_their_meaning(typed, meant):
    assert quote_override(typed, is_sweep=True) == meant


@pytest.mark.parametrize(
    ("typed", "classes"),
    [
        ("dataset.label_map={lo:sil}", ["hi", "sil"]),
        ("+dataset.label_map={lo:sil}", ["hi", "sil"]),
        ("dataset.label_map.lo=ə", ["hi", "ə"]),
        ("dataset.label_map={ʃ:s,lo:ə,hi:'a:'}", ["a:", "ə"]),
    ],
)
def test_a_label_map_needs_no_quotes_for_hydra(settings, context, typed, classes):
    source = settings("dataset=speech", f"dataset.root={FAULTS}/trees/plain", typed).source
    assert encode(source, context).classes.tolist() == classes


def test_all_output_is_in_the_results_folder_which_can_be_moved(tmp_path):
    (tmp_path / "données (1).csv").write_text(ROWS, "utf-8")
    first = tmp_path / "home" / "a%20b? é"
    sweep = ["-m", *TABLE, "dataset.path=données (1).csv", "seed=0,1", "hydra.job.chdir=true"]
    options = {"cwd": tmp_path, "env": {"HOME": str(first.parent)}}
    done = command(*sweep, f"results_dir='~/{first.name}'", **options)
    assert done.returncode == 0, done
    assert list(tmp_path.rglob("mlflow.db")) == [first / "mlflow.db"]
    assert list(first.parent.iterdir()) == [first] and not (tmp_path / "~").exists()

    moved = first.rename(tmp_path / "moved")
    assert command(*sweep, "results_dir=moved", **options).stdout.count("skipped") == 2
    assert not first.exists()
    result = json.loads(max(moved.glob("runs/*/0/result.json")).read_text())
    assert result["outputs"]["predictions"].startswith(str(moved))


def test_a_job_is_not_skipped_if_only_the_ids_have_changed(run, tmp_path):
    for letter in "rs":
        (tmp_path / "t.csv").write_text(ROWS.replace("\nr", f"\n{letter}"), "utf-8")
        result, _ = run(*TABLE, f"dataset.path={tmp_path}/t.csv", skip_finished=True)
        assert pd.read_csv(result["outputs"]["predictions"]).id[0] == f"{letter}0"


def test_each_job_of_a_sweep_keeps_its_model(tmp_path, results_dir):
    sweep = ["-m", "dataset=moons", "seed=0,1", "save_model=model", f"results_dir={results_dir}"]
    assert command(*sweep, cwd=tmp_path).returncode == 0
    assert {path.parent.name for path in tmp_path.glob("*/manifest.json")} == {"model", "model-1"}


def test_a_folder_with_an_unrelated_manifest_is_not_overwritten(run, tmp_path):
    (tmp_path / "manifest.json").write_text('{"mine": 1}')
    with pytest.raises(InputError, match="holds other files"):
        run(f"save_model={tmp_path}")


def test_the_summary_says_how_the_input_was_read(tmp_path, results_dir):
    (tmp_path / "t.csv").write_text(ROWS + "again,0,\n", "utf-8")
    out = command(*TABLE, "dataset.path=t.csv", f"results_dir={results_dir}", cwd=tmp_path).stdout
    assert "label Größe; ids id; features x" in out and "2 repeated row(s)" in out
    tree = f"dataset.root={FAULTS}/trees/mfa"
    untranscribed = "dataset=speech", tree, "dataset.transcripts=none"
    out = command(*untranscribed, f"results_dir={results_dir}").stdout
    assert "2 found: 1 labelled, 1 unlabelled, 0 left out" in out
    assert "tier phones, 2 unused" in out and "2: hi, lo" in out


def test_identical_runs_at_once_share_their_checkpoints(tmp_path, results_dir):
    arguments = ["dataset=moons", "checkpoint_seconds=0", "method.tol=0", "method.max_iter=100"]
    arguments += [f"results_dir={results_dir}", f"cache_dir={tmp_path}"]
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(lambda _: command(*arguments), range(2)))
    assert [run.returncode for run in runs] == [0, 0], runs
