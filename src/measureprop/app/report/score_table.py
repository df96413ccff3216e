"""The table of methods against data sets and budgets, as LaTeX, Markdown and plain text."""

from collections.abc import Callable, Sequence
from itertools import chain, groupby, repeat
from typing import Any, NamedTuple

import pandas as pd
from tabulate import tabulate

from measureprop.app.report import comparison, units
from measureprop.app.report.markup import escape_latex, escape_markdown
from measureprop.app.report.scores import Column, Scores

MARKS = {"better": "+", "worse": "\N{MINUS SIGN}", comparison.UNCLEAR: "≈"}
NOT_PLANNED = "\N{EN DASH}"
MAX_LATEX_COLUMNS = 8  # A table with more columns of scores continues below itself.
LATEX_START = r"""% \input this file, usually within a table environment that has your caption.
% It needs no package. With booktabs it has better rules, and with graphicx it shrinks to fit.
\par\smallskip\begingroup\centering\small
\ifdefined\toprule\else
  \let\toprule\hline \let\midrule\hline \let\bottomrule\hline \def\cmidrule(#1){\cline}
\fi"""
LATEX_FIT = (
    r"\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi"
    "\n"
    r"\leavevmode\usebox0\par\smallskip"
)


class Cell(NamedTuple):
    """The parts of a cell, as plain text."""

    text: str
    spread: str = ""
    mark: str = ""  # the t-test's verdict, and the number of seeds if other cells have more
    is_best: bool = False


def _make_cell(scores: Scores, cell: Any) -> Cell:
    if cell.gap:
        return Cell(f"{cell.gap} ({cell.planned - cell.runs}/{cell.planned})")
    spread = getattr(cell, scores.spread)
    marks = [MARKS.get(cell.verdict)] if scores.reference is not None else []
    marks += [f"n={cell.runs}"] if cell.runs < scores.cells.planned.max() else []
    return Cell(
        scores.format_number(cell.mean),
        "" if pd.isna(spread) else scores.format_number(spread),
        ", ".join(filter(None, marks)),
        cell.is_best,
    )


def _make_grid(scores: Scores) -> list[list[Cell]]:
    """Return the cells of each row. The last is its mean rank, if the rows can be ranked."""
    grid = [[Cell(NOT_PLANNED)] * len(scores.columns) for _ in scores.rows]
    for cell in scores.cells.itertuples():
        grid[cell.row][cell.column] = _make_cell(scores, cell)
    for cells, rank in zip(grid, scores.ranks, strict=True) if scores.n_ranked_columns else ():
        is_best = rank == scores.ranks.min() < scores.ranks.max()
        cells.append(Cell("n/a" if pd.isna(rank) else f"{rank:.2f}", is_best=is_best))
    return grid


def explain_table(scores: Scores, best: str = "Bold") -> list[str]:
    """Return the sentences that explain the table. `best` names what marks the best cells."""
    cells, metric = scores.cells, scores.layout.metric
    n_seeds = cells.planned.max()
    spread = "standard deviation" if scores.spread == "std" else "half the 95% interval"
    over = f": mean ± {spread} over {n_seeds} seeds" if n_seeds > 1 else ", for one seed"
    direction = "Higher" if units.get_sign(metric) > 0 else "Lower"
    notes = [f"{units.describe_metric(metric)}{over}. {direction} is better."]
    if (cells.planned < n_seeds).any():
        notes.append("A cell with fewer seeds gives their number as n.")
    if cells.is_best.any():
        notes.append(f"{best} marks the best mean of a column.")
    if scores.reference is not None and len(scores.rows) > 1:
        if cells.verdict.isin(MARKS).any():
            notes.append(
                f"Against {scores.rows[scores.reference]}, a method is better (+), worse "
                f"({MARKS['worse']}) or not clearly different (≈), by a t-test at the 5% level "
                "that is paired by seed and not corrected for the number of comparisons."
            )
        if (cells.verdict == comparison.TOO_FEW).any():
            notes.append(f"The t-test needs at least {comparison.MIN_SEEDS} seeds.")
        if cells.gap[cells.row == scores.reference].any():
            notes.append(f"There is no t-test where {scores.rows[scores.reference]} has no mean.")
        if (cells.verdict == comparison.CONSTANT).any():
            notes.append("There is no t-test where every seed gives the same scores.")
    if 0 < scores.n_ranked_columns < len(scores.columns):
        notes.append(
            f"The mean rank is over the {scores.n_ranked_columns} of {len(scores.columns)} "
            "columns in which every method was run."
        )
    if len(cells) < len(scores.rows) * len(scores.columns):
        notes.append("A dash marks a combination that was not run.")
    for row in cells.row[cells.is_repeated].unique():
        notes.append(
            f"{scores.rows[row]} doesn't vary {scores.layout.x}, so its score is repeated."
        )
    if cells.gap.any():
        notes.append(
            "An incomplete cell gives the number of seeds without a score, out of those planned. "
            "It has no mean or t-test, and its method is left out of the ranking."
        )
    return notes


def _list_headings(columns: list[Column]) -> tuple[list[str], list[tuple[str, ...]]]:
    """List the swept keys and, for each column, its data set and its values of those keys."""
    keys = list(dict.fromkeys(key for column in columns for key, _ in column.settings))
    paths = [(c.dataset, *(dict(c.settings).get(key, "") for key in keys)) for c in columns]
    return [units.describe_key(key) for key in keys], paths


def _format_grid(scores: Scores, escape: Callable[[str], str], best: str, style: str) -> str:
    """Lay out the table in a style of the package tabulate. `best` formats the best means."""

    def format_cell(cell: Cell) -> str:
        text = best.format(cell.text) if cell.is_best else cell.text
        return text + f" ± {cell.spread}" * bool(cell.spread) + f" ({cell.mark})" * bool(cell.mark)

    grid = _make_grid(scores)
    headings = ["Method", *(escape(str(column)) for column in scores.columns), "Mean rank"]
    if style == "simple":  # The console is narrow, but has room for headings of several lines.
        keys, paths = _list_headings(scores.columns)
        headings = ["\n".join(["Method", *keys])]
        for dataset, group in groupby(paths, lambda path: path[0]):
            names = chain([dataset], repeat(""))
            headings += ["\n".join([next(names), *path[1:]]) for path in group]
        headings.append("Mean rank")
    rows = [
        [escape(name), *map(format_cell, row)] for name, row in zip(scores.rows, grid, strict=True)
    ]
    return tabulate(rows, headings[: len(rows[0])], style, disable_numparse=True)


def format_text(scores: Scores, notes: Sequence[str]) -> str:
    """Return the table for the console, followed by its explanation and by `notes`."""
    explanation = " ".join(explain_table(scores, "A star"))
    return "\n".join([_format_grid(scores, str, "*{}", "simple"), "", explanation, *notes])


def format_markdown(scores: Scores, notes: Sequence[str]) -> str:
    """Return the table in Markdown, followed by its explanation and by `notes`."""
    paragraphs = map(escape_markdown, [" ".join(explain_table(scores)), *notes])
    return (
        "\n\n".join([_format_grid(scores, escape_markdown, "**{}**", "pipe"), *paragraphs]) + "\n"
    )


def _format_latex_cell(cell: Cell) -> str:
    text = cell.text.replace("-", "$-$").replace(NOT_PLANNED, "--")
    text = rf"\textbf{{{text}}}" if cell.is_best else text
    text += rf"{{\scriptsize\,$\pm$\,{cell.spread}}}" * bool(cell.spread)
    if len(cell.mark) == 1:  # The mark takes no width, so that the numbers stay aligned.
        return text + rf"\rlap{{\textsuperscript{{{escape_latex(cell.mark)}}}}}"
    return text + rf"\textsuperscript{{{escape_latex(cell.mark)}}}" * bool(cell.mark)


def _format_latex_headings(columns: list[Column], last: list[str]) -> list[str]:
    """Return a row of headings for the data sets, and one for each key that is swept on them."""
    keys, paths = _list_headings(columns)
    lines = []
    for level, name in enumerate(["" if keys else "Method", *keys]):
        cells, rules, start = [escape_latex(name)], "", 2
        for path, group in groupby(path[: level + 1] for path in paths):
            width = len(list(group))
            cells.append(rf"\multicolumn{{{width}}}{{c}}{{{escape_latex(path[-1])}}}")
            if level < len(keys) and path[-1]:
                rules += rf" \cmidrule(lr){{{start}-{start + width - 1}}}"
            start += width
        if level == len(keys) or any(path[level] for path in paths):
            ending = last if level == len(keys) else [""] * len(last)
            lines.append(" & ".join(cells + ending) + r" \\" + rules)
    return lines


def _split_columns(columns: list[Column]) -> list[list[int]]:
    """Divide the columns into blocks that fit a page, between data sets where that is possible."""
    blocks: list[list[int]] = [[]]
    for _, group in groupby(range(len(columns)), lambda number: columns[number].dataset):
        numbers = list(group)
        for start in range(0, len(numbers), MAX_LATEX_COLUMNS):
            part = numbers[start : start + MAX_LATEX_COLUMNS]
            if len(blocks[-1]) + len(part) > MAX_LATEX_COLUMNS:
                blocks.append([])
            blocks[-1] += part
    return blocks


def format_latex(scores: Scores, notes: Sequence[str]) -> str:
    """Return the table in LaTeX, with its explanation and `notes` in small print below it."""
    grid, blocks, lines = _make_grid(scores), _split_columns(scores.columns), [LATEX_START]
    for block in blocks:
        last = ["Mean rank"] if block is blocks[-1] and scores.n_ranked_columns else []
        shown = block + [-1] * len(last)
        lines += [rf"\sbox0{{\begin{{tabular}}{{l{'c' * len(shown)}}}", r"\toprule"]
        lines += _format_latex_headings([scores.columns[c] for c in block], last)
        lines.append(r"\midrule")
        for name, row in zip(scores.rows, grid, strict=True):
            cells = [escape_latex(name), *(_format_latex_cell(row[c]) for c in shown)]
            lines.append(" & ".join(cells) + r" \\")
        lines += [r"\bottomrule", r"\end{tabular}}", LATEX_FIT]
    lines += [r"\footnotesize\raggedright", *map(escape_latex, [*explain_table(scores), *notes])]
    return "\n".join([*lines, r"\par\endgroup", ""])
