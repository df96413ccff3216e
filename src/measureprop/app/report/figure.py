"""A figure and a table of finished runs: the mean over seeds, with its 95% interval.
The table also compares each series with the best one at the same x, paired by seed.

  measureprop figure x=fraction series=method metric=test_accuracy dataset=timit

keys:
  x=SETTING        such as fraction, method.nu or graph.n_neighbors
  series=SETTING   one curve for each of its values (default: method)
  metric=NAME      any that the runs logged, such as seconds.fit (default: test_accuracy)
  out=PATH         gets the suffixes .pdf, .png, .csv and .tex (default: in results/figures)
  results_dir=DIR  where the MLflow store is (default: results)
Any other key selects runs, as in dataset=timit or method=mp,sq_loss. The value `absent` selects
those that lack the key. Runs that differ in more than x, series and seed are refused.
"""

import re
from pathlib import Path

import pandas as pd

from measureprop.app.report import comparison, console, units
from measureprop.app.report.layout import Layout
from measureprop.app.report.score_figure import write_figure
from measureprop.app.report.score_table import format_latex
from measureprop.app.report.scores import Scores, format_name
from measureprop.app.tracking import store_location
from measureprop.app.tracking.run_table import select_runs
from measureprop.app.tracking.store import Store
from measureprop.tables.csv_writer import write_table
from measureprop.utils.checks import InputError
from measureprop.utils.text import write_text

SUFFIXES = (".pdf", ".png", ".csv", ".tex")
METHOD_NAMES = {  # Other methods are shown under the names that the command takes.
    "mp": "MP",
    "mp_prior": "MP with MLP prior",
    "sq_loss": "SQ-Loss",
    "mlp": "MLP",
    "self_trained": "Self-trained",
    "poisson": "Poisson",
    "mbo": "Poisson MBO",
    "s3pcm": "S3PCM",
    "bnsm": "BNSM",
    "auto": "Auto",
}


def _arrange(runs: pd.DataFrame, x: str, series: str, metric: str) -> Scores:
    """Arrange the runs as a study of one data set, whose methods are the series."""
    if series == "method":
        names = [METHOD_NAMES.get(name, name) for name in runs.series]
    else:
        names = [format_name("", [(series, value)]) for value in runs.series]
    title = runs.title.iloc[0] if runs.title.nunique() == 1 else ""
    key = f"{x}.name" if x in ("dataset", "method") else x
    trials = runs.assign(dataset=title, method=names, **{key: runs.x, metric: runs.value})
    methods = list(dict.fromkeys(names))
    layout = Layout(metric=metric, x=key, swept=[key], datasets=[title], methods=methods)
    return Scores(trials, layout, spread="margin")


def main(arguments: list[str]) -> None:
    """Run `measureprop figure` with the arguments that follow it."""
    if not arguments or {"-h", "--help"} & set(arguments):
        console.out.print(str(__doc__).strip())
        return
    if malformed := [argument for argument in arguments if "=" not in argument]:
        raise InputError(f"Expected KEY=VALUE, as in x=fraction; got {malformed[0]!r}.")
    keys = dict(argument.lstrip("+").split("=", 1) for argument in arguments)
    if "x" not in keys:
        raise InputError("Name the setting that varies along the figure, as in x=fraction.")
    x, series = keys.pop("x"), keys.pop("series", "method")
    metric = keys.pop("metric", "test_accuracy")
    results_dir = Path(keys.pop("results_dir", "results")).expanduser().resolve()
    name = re.sub(r"\W+", "_", f"{metric}_by_{x}")
    out = Path(keys.pop("out", results_dir / "figures" / name)).expanduser()
    out = out.with_suffix("") if out.suffix in SUFFIXES else out

    if not store_location.read_tracking_uri() and not (results_dir / "mlflow.db").exists():
        raise InputError(f"{results_dir} holds no runs. Run a sweep first, or set results_dir.")
    runs = select_runs(Store(results_dir), x=x, series=series, metric=metric, wanted=keys)
    data = list((runs.title + ". " + runs.caveat).str.strip().unique())
    note = " ".join(["Mean and 95% interval over seeds.", *data])
    out.parent.mkdir(parents=True, exist_ok=True)
    scores = _arrange(runs, x, series, metric)
    write_figure(scores, out, note)
    write_text(Path(f"{out}.tex"), format_latex(scores, data))

    cells = comparison.compare_cells(runs.assign(row=runs.series, column=runs.x), metric)
    table = cells[["row", "column", "runs", "mean", "margin"]]
    table.columns = [series, x, "runs", f"{metric}_mean", f"{metric}_margin"]
    table = comparison.add_comparison(table, cells)
    write_table(Path(f"{out}.csv"), dict(table.items()))
    shown = table.assign(**{x: table[x].map(units.format_value)})
    console.out.print(
        comparison.format_table(shown, f".{units.count_decimals(cells['mean']) + 1}f")
    )
    if "verdict" in table:
        best = f"the best mean at the same {x}"
        console.out.print(comparison.explain_comparison(table, metric, best))
    console.out.print(f"{note}\nWritten: {out}{', '.join(SUFFIXES)}")
