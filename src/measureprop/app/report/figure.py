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

import numpy as np
import pandas as pd

from measureprop.app.report import comparison, console, paper_style
from measureprop.app.report.plots import escape_math
from measureprop.app.tracking import store_location
from measureprop.app.tracking.run_table import select_runs
from measureprop.app.tracking.store import Store
from measureprop.tables.output import write_table
from measureprop.utils.checks import InputError

MAX_DECIMALS = 8
SUFFIXES = (".pdf", ".png", ".csv", ".tex")
# pandas escapes LaTeX's other special characters. At the start of a row, [ and * would be read as
# options of the preceding line break.
LATEX_TEXT = str.maketrans({"<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "*": "{*}"})


def _format_heading(x: object) -> str:
    return f"{x:g}" if isinstance(x, float) else str(x)


def _count_decimals(means: pd.Series) -> int:
    """Return the number of decimals that gives the smallest mean three significant digits."""
    sizes = means[np.isfinite(means) & (means != 0)].abs()
    return int(np.clip(2 - np.floor(np.log10(sizes.min())), 0, MAX_DECIMALS)) if len(sizes) else 0


def _format_latex_table(table: pd.DataFrame, first_heading: str, note: str) -> str:
    """Return LaTeX with a row for each series, a column for each x, and `note` as a comment."""
    float_format = f".{_count_decimals(table['mean'])}f"
    cells = [
        f"${mean:{float_format}}$"
        if pd.isna(margin)
        else rf"${mean:{float_format}} \pm {margin:{float_format}}$"
        for mean, margin in zip(table["mean"], table.margin, strict=True)
    ]
    wide = table.assign(cell=cells).pivot_table("cell", "series", "x", aggfunc="first", sort=False)
    wide = wide.sort_index(axis="columns").rename(columns=_format_heading)
    styles = paper_style.choose_styles(wide.index).values()
    wide.insert(0, first_heading, [style.label for style in styles])

    def as_text(escaped: str) -> str:
        return " ".join(escaped.split()).translate(LATEX_TEXT)

    styled = wide.fillna("--").style.hide().format(as_text, first_heading, escape="latex")
    styled.format_index(as_text, axis="columns", escape="latex")
    rules = ("toprule", "midrule", "bottomrule")  # These would need the package booktabs.
    styled.set_table_styles([{"selector": rule, "props": ":hline;"} for rule in rules])
    columns = "l" + "r" * table.x.nunique()
    return f"% {' '.join(note.split())}\n{styled.to_latex(column_format=columns)}"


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
    points = runs.groupby(["series", "x"], sort=False)
    table = paper_style.tabulate_means(runs, ["series", "x"], "value")
    table["margin"] = table.margin.where(points.value.agg(comparison.varies).to_numpy(bool))
    note = " ".join(["Mean and 95% interval over seeds.", *runs.data.unique()])

    out.parent.mkdir(parents=True, exist_ok=True)
    with paper_style.use_paper_style():
        figure, (axes,) = paper_style.make_panels()
        paper_style.draw_curves(axes, runs, "x", "series", "value")
        axes.set(xlabel=escape_math(x), ylabel=escape_math(metric.replace("_", " ")))
        paper_style.add_legend(figure)
        if series != "method":
            figure.legends[0].set_title(escape_math(series))
        for suffix in (".pdf", ".png"):
            paper_style.save(figure, Path(f"{out}{suffix}"), note)
    latex = _format_latex_table(table, f"{series} / {x}", f"{metric}. {note}")
    Path(f"{out}.tex").write_text(latex, "utf-8")
    float_format = f".{min(_count_decimals(table['mean']) + 1, MAX_DECIMALS)}f"
    table.columns = [series, x, "runs", f"{metric}_mean", f"{metric}_margin"]
    criteria = comparison.get_sign(metric) * runs.value
    runs = runs.assign(group=runs.x, entry=points.ngroup(), criterion=criteria)
    table = comparison.add_comparison(table, runs, metric)
    write_table(Path(f"{out}.csv"), dict(table.items()))
    table[x] = table[x].map(_format_heading)
    console.out.print(comparison.format_table(table, float_format))
    if "verdict" in table:
        best = f"the best mean at the same {x}"
        console.out.print(comparison.explain_comparison(table, metric, best))
    console.out.print(f"{note}\nWritten: {out}{', '.join(SUFFIXES)}")
