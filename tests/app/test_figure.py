"""`measureprop figure`, on records that the tests write themselves and on a real sweep."""

import pandas as pd
import pytest

from measureprop import InputError
from measureprop.app.report import figure
from measureprop.app.tracking.record import record_run
from measureprop.app.tracking.store import Store
from tests.commands import command

pytestmark = pytest.mark.slow

SPECIAL_CHARACTERS = r"=_50%_of_$x$ & [y]^\z"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    store = Store(folder)

    def log(method, fraction, seed, accuracy, dataset="digits"):
        with record_run(store, "job") as run_id:
            settings = {"method.name": method, "dataset.name": dataset, "fraction": fraction}
            tags = {"data.title": dataset, "data.caveat": ""}
            store.log_values(run_id, settings | {"seed": seed, "method.random_state": seed}, tags)
            store.log_points(run_id, [("test_accuracy", accuracy, 0)])

    log("mp", 0.1, 0, 0.1)  # A later run with this seed replaces this one.
    for seed, accuracy in enumerate([0.7, 0.8, 0.9]):
        log("mp", 0.1, seed, accuracy)
    log("mp", 0.02, 0, 0.5)
    log(SPECIAL_CHARACTERS, 0.1, 0, 0.6)
    log("mp", 0.1, 0, 1.0, dataset="moons")
    return folder


def test_the_files_hold_means_and_intervals_and_escape_special_characters(folder, tmp_path):
    out = tmp_path / "my v1.2"
    figure.main(["x=fraction", "dataset=digits", f"results_dir={folder}", f"out={out}.pdf"])
    table = pd.read_csv(f"{out}.csv")
    assert table.method.tolist() == [f"'{SPECIAL_CHARACTERS}", "mp", "mp"]
    assert table.verdict.fillna("").tolist() == ["too few seeds", "", "best"]
    assert table.difference[0] == pytest.approx(0.6 - 0.7)  # They share only seed 0.
    assert table.iloc[2, 1:5].tolist() == pytest.approx([0.1, 3, 0.8, 4.3027 * 0.1 / 3**0.5], 1e-4)
    latex = (tmp_path / "my v1.2.tex").read_text()
    assert r"labelled fraction & \multicolumn{1}{c}{0.02} & \multicolumn{1}{c}{0.1} &" in latex
    assert r"MP & 50.0\textsuperscript{n=1} & \textbf{80.0}{\scriptsize\,$\pm$\,24.8} &" in latex
    assert r"=\_50\%\_of\_\$x\$ \& {[}y]\textasciicircum{}\textbackslash{}z & -- & 60.0" in latex
    pdf = (tmp_path / "my v1.2.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("x=fraction", r"differ in dataset \(digits, moons\)"),
        ("x=fractoin", "Did you mean fraction"),
        ("x=fraction metric=accuracy", "Did you mean test_accuracy"),
        ("x=fraction dataset=timit", "have digits, moons"),
        ("x=method", "another series"),
        ("series=method", "as in x=fraction"),
        ("x=fraction results_dir=nowhere", "holds no runs"),
    ],
)
def test_invalid_arguments_raise_a_specific_error(folder, arguments, cause):
    with pytest.raises(InputError, match=cause):
        figure.main([f"results_dir={folder}", *arguments.split()])


def test_a_sweep_becomes_a_figure(tmp_path):
    sweep = ["-m", "dataset=moons", "method.nu=1e-4,0.1", "seed=0,1", "supervised_baseline=false"]
    assert command(*sweep, cwd=tmp_path).returncode == 0
    outcome = command("figure", "x=method.nu", "method.mu=1e-2", cwd=tmp_path)
    assert outcome.returncode == 0, outcome
    assert " 0.1 " in outcome.stdout  # The settings aren't rounded like the scores.
    ours = pd.read_csv(tmp_path / "results/figures/test_accuracy_by_method_nu.csv")
    (summary,) = tmp_path.glob("results/runs/*/summary.csv")
    expected = pd.read_csv(summary).test_accuracy_mean.tolist()
    assert ours.test_accuracy_mean.tolist() == pytest.approx(expected)
