"""Writing a study's table, its figure, and the report that holds both."""

import base64
import html
import json
from pathlib import Path
from typing import Any

import pandas as pd
from markdown_it import MarkdownIt

from measureprop.app.report import comparison, score_table, units
from measureprop.app.report.layout import Layout
from measureprop.app.report.markup import escape_markdown, format_markdown_table
from measureprop.app.report.score_figure import write_figure
from measureprop.app.report.scores import FAILED, MISSING, Scores, format_name
from measureprop.utils.text import write_text

STYLE = """
body{font:16px/1.5 system-ui,sans-serif;max-width:62rem;margin:2rem auto;padding:0 1rem;color:#222}
img{max-width:100%}
table{border-collapse:collapse;display:block;overflow-x:auto;margin:1rem 0;font-size:14px}
td,th{border-bottom:1px solid #ccc;padding:.25rem .6rem;text-align:left}
.scores td{white-space:nowrap}
th{background:#f3f3f3}
h2{margin-top:2.5rem}
"""
PIXEL_RATIO = 1.5  # The figure has this many pixels for each CSS pixel, so that it looks sharp.


def _describe_data(trials: pd.DataFrame, layout: Layout) -> list[str]:
    """Say which data each display name stands for, with its caveat."""
    data = trials.reindex(columns=["dataset", "title", "caveat"]).dropna(subset="title").fillna("")
    notes = []
    for name in layout.datasets:
        own = data[(data.dataset == name) & (data.title != "")]
        titles = "; ".join(own.title.astype(str).unique())
        caveats = " ".join(own.caveat.unique()).strip()
        title = "" if titles.casefold() in ("", name.casefold()) else f"{titles.rstrip('.')}."
        if text := f"{title} {caveats}".strip():
            notes.append(f"{name}: {text}")
    return notes


def _summarise(scores: Scores, trials: pd.DataFrame) -> list[str]:
    """State what is incomplete, which method leads, and how each compares with the reference."""
    cells, counts, lines = scores.cells, trials.status.value_counts(), []
    if n_gaps := (cells.gap != "").sum():
        lines.append(
            f"The results are incomplete, with a gap in {n_gaps} of {len(cells)} cells. Failed "
            f"trials: {counts.get(FAILED, 0)}. Missing trials: {counts.get(MISSING, 0)}."
        )
    if len(scores.columns) > 1 and scores.n_ranked_columns and scores.ranks.count() > 1:
        leaders = [
            scores.rows[row] for row in scores.ranks.index[scores.ranks == scores.ranks.min()]
        ]
        lines.append(
            f"The best mean rank among {scores.ranks.count()} methods is "
            f"{scores.ranks.min():.2f}, for {' and '.join(leaders)}."
        )
    signed_mean = units.get_sign(scores.layout.metric) * cells["mean"]
    bests: dict[str, list[str]] = {}
    for number, own in cells[
        signed_mean == signed_mean.groupby(cells.column).transform("max")
    ].groupby("column"):
        column, names = scores.columns[number], " and ".join(scores.rows[row] for row in own.row)
        where = f" at {format_name('', column.settings)}" * bool(column.settings)
        text = f"{scores.format_number(own['mean'].iloc[0])} ({names}){where}"
        bests.setdefault(column.dataset, []).append(text)
    metric = units.describe_metric(scores.layout.metric)
    lines += [f"{metric}, the best on {name}: {'; '.join(own)}." for name, own in bests.items()]
    for row, own in cells.groupby("row"):
        if scores.reference is not None and own.verdict.isin(score_table.MARKS).any():
            verdicts = own.verdict.where(own.verdict.isin(score_table.MARKS), "no verdict")
            tally = verdicts.value_counts()
            parts = [f"{verdict} in {count}" for verdict, count in tally.items()]
            lines.append(
                f"{scores.rows[row]} against {scores.rows[scores.reference]}: "
                f"{', '.join(parts)} of {len(own)} column{'s' * (len(own) > 1)}."
            )
    if n_recorded := counts.get("recorded", 0):
        lines.append(f"Of {len(trials)} trials, {n_recorded} were recorded earlier, not run here.")
    return lines


def _tabulate_differences(scores: Scores) -> pd.DataFrame:
    cells = scores.cells[scores.cells.verdict != ""]
    names = {
        "data": [str(scores.columns[column]) for column in cells.column],
        "method": [scores.rows[row] for row in cells.row],
    }
    table = cells.assign(**names).sort_values(["column", "row"])
    table = table[[*names, "mean", *comparison.COMPARISON_COLUMNS]]
    return comparison.format_numbers(table, f".{scores.decimals + 1}f")


def _tabulate_text(trials: pd.DataFrame, layout: Layout, column: str) -> pd.DataFrame:
    """Tabulate the trials that have text in a column. Seeds with the same text share a line."""
    jobs = trials.reindex(columns=["dataset", "method", *layout.swept, "seed", column])
    jobs = jobs.loc[:, ~jobs.columns.duplicated()].astype(object).map(units.format_value)
    jobs = jobs[~jobs[column].isin(["", "{}", "null"])]
    keys = [key for key in layout.swept if key not in ("dataset", "method")]
    jobs["data"] = [
        format_name(job["dataset"], [(key, job[key]) for key in keys])
        for job in jobs.to_dict("records")
    ]
    seeds = jobs.groupby(["data", "method", column], sort=False).seed.agg(", ".join)
    return seeds.reset_index(name="seeds")[["data", "method", "seeds", column]]


def _format_provenance(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(
            f"{name} {_format_provenance(part)}" for name, part in value.items() if part
        )
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _list_details(scores: Scores, trials: pd.DataFrame, about: dict[str, Any]) -> list[str]:
    """Return the sections of the report that follow the figure, in Markdown."""
    layout = scores.layout
    errors = _tabulate_text(trials, layout, "error")
    errors["error"] = [error.strip().rpartition("\n")[2] for error in errors.error]
    chosen = _tabulate_text(trials, layout, "chosen")
    chosen["chosen"] = [_format_choice(text) for text in chosen.chosen]
    names = [name for name in ("command", "hardware", "commits", "versions") if about.get(name)]
    provenance = pd.DataFrame({"": names, " ": [_format_provenance(about[name]) for name in names]})
    base = "the best mean" if scores.reference is None else scores.rows[scores.reference]
    explanation = comparison.explain_comparison(scores.cells, "the table's unit", base)
    published = pd.DataFrame() if layout.published is None else layout.published
    sections = {
        "Failed trials": (errors, ""),
        "Paired differences": (_tabulate_differences(scores), explanation),
        "Settings chosen by tuning": (chosen, ""),
        "Published scores": (published.astype(object).map(units.format_value), ""),
        "How it was made": (provenance, ""),
    }
    return [
        f"## {title}\n\n{escape_markdown(text)}\n\n{format_markdown_table(table)}"
        for title, (table, text) in sections.items()
        if len(table)
    ]


def _format_choice(text: str) -> str:
    return ", ".join(f"{key} = {value}" for key, value in json.loads(text).items())


def _explain_figure(scores: Scores) -> str:
    text = f"{units.describe_metric(scores.layout.metric)}."
    if scores.cells["std"].notna().any():
        text += " Points are means over the seeds, and bars reach one standard deviation each way."
    if scores.layout.published is not None:
        text += " Hollow points on dotted lines are published scores, which were not measured here."
    return text + " A score far behind the others is written at the edge of its panel."


def write_report(folder: Path, trials: pd.DataFrame, layout: Layout, about: dict[str, Any]) -> str:
    """Write table.tex, table.md, figure.pdf, figure.png and report.html into a folder.

    `trials` has the columns of a study's trials.csv. `about` may hold `command`, `hardware`,
    `commits`, `versions` and a list of `notes`. Returns the table as text for the console.
    """
    folder.mkdir(parents=True, exist_ok=True)
    scores = Scores(trials, layout)
    notes = [*_describe_data(trials, layout), *about.get("notes", [])]
    table = score_table.format_markdown(scores, notes)
    write_text(folder / "table.md", table)
    write_text(folder / "table.tex", score_table.format_latex(scores, notes))
    write_figure(scores, folder / "figure", " ".join([_explain_figure(scores), *notes]))

    # The report is one file, so a description can't bring in images or HTML of its own.
    render = MarkdownIt("commonmark", {"html": False}).enable("table").disable("image").render
    title = html.escape(layout.title or folder.name)
    summary = "\n".join(f"- {escape_markdown(line)}" for line in _summarise(scores, trials) + notes)
    picture = (folder / "figure.png").read_bytes()
    width = int.from_bytes(picture[16:20]) / PIXEL_RATIO  # These bytes of a PNG are its width.
    parts = [
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width">',
        f"<title>{title}</title><style>{STYLE}</style></head><body>\n<h1>{title}</h1>",
        render(f"## Summary\n\n{summary}"),
        render(f"## About the study\n\n{layout.description}") if layout.description else "",
        f'<h2>Table</h2><div class="scores">{render(table)}</div><h2>Figure</h2>',
        f'<img alt="The figure of the scores in the table" width="{width:.0f}" '
        f'src="data:image/png;base64,{base64.b64encode(picture).decode()}">',
        render(escape_markdown(_explain_figure(scores))),
        *map(render, _list_details(scores, trials, about)),
        "</body></html>\n",
    ]
    write_text(folder / "report.html", "\n".join(parts))
    return score_table.format_text(scores, notes)
