"""The figures and the report, drawn from the trials alone."""

import base64
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from markdown_it import MarkdownIt

from experiments.findings import Findings, Verdict, add_percentages
from experiments.trials import read_trials
from experiments.verdicts import summarise_claims, tabulate_evidence
from measureprop.app.report import paper_style
from measureprop.app.report.layout import Layout
from measureprop.app.report.markup import escape_markdown
from measureprop.app.report.score_figure import write_figure
from measureprop.app.report.scores import Scores
from measureprop.app.report.study_report import STYLE

SCOPE = """A verdict speaks only for the data listed for its section under Contents. Where a
stand-in takes the place of TIMIT or Switchboard, the verdict does not refute the paper's result."""
METHOD = """## How claims are judged

`python -m experiments` writes this report from the files in `trials/`, and the studies' recorded
trials that they name. Accuracies are in percent, as the mean ± the standard deviation over label
draws.

A claim that one method beats another counts as reproduced when the 95% interval of the paired
difference lies above zero, and the difference is between half and twice the published one.

Where settings are searched on dev, each point of a curve has its own search. It is made once, at
the first draw, so the intervals leave out its variation.

Published figures are from Subramanya and Bilmes (JMLR, 2011) and from Malone, Zhang and Nehama
(2019); `conf/study/published/README.md` gives the place of each."""


class Experiment(NamedTuple):
    about: str  # its title, an empty line, and its description in Markdown
    run: Callable[[Any], Iterable[dict[str, Any]]]  # It takes the Lab, and yields the trials.
    judge: Callable[[pd.DataFrame], Findings]


def _format_code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _format_table(frame: pd.DataFrame) -> str:
    def cell(value: Any) -> str:
        parts = value if isinstance(value, tuple) else (value,)
        return " ".join(
            "" if pd.isna(part) else f"{part:.4g}" if isinstance(part, float) else str(part)
            for part in parts
        ).strip()

    frame = frame.reset_index(drop=not any(frame.index.names))
    text = frame.astype(object).map(cell).set_axis([cell(name) for name in frame.columns], axis=1)
    return text.to_markdown(index=False, disable_numparse=True)


def short_commit(commit: str) -> str:
    return re.sub(r"(?<=^\w{7})\w{33}", "", commit)


def _make_anchor(title: str) -> str:
    """Return the anchor that GitHub gives to a heading."""
    return re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")


def _link_to(title: str) -> str:
    return f"[{title}](#{_make_anchor(title)})"


def _write_section(folder: Path, record: dict[str, Any], findings: Findings) -> list[str]:
    data = " ".join(record["data"])
    note = findings.drawn_data or data
    if "quick=true" in record["command"]:
        note += " Quick form."
    command = f"{_format_code(record['command'])}, on {record['hardware']}"
    if "commit" in record:  # The first release recorded neither the commit nor the time.
        minutes, commit = record["seconds"] / 60, short_commit(record["commit"])
        command += f", took {minutes:.1f} minutes at commit {commit}"
    parts = [
        f"**Data.** {escape_markdown(data)}",
        f"**Command.** {command}.",
        *map(escape_markdown, dict.fromkeys(record.get("notes", ()))),
    ]
    for name, (figure, title, frame) in findings.figures.items():
        if isinstance(figure, Layout):
            write_figure(Scores(frame, figure), folder / name, note)
        else:
            for suffix in ("png", "pdf"):
                paper_style.save(figure, folder / f"{name}.{suffix}", note)
        frame.dropna(axis=1, how="all").to_csv(
            folder / f"{name}.csv", index=False, float_format="%.6g"
        )
        parts += [f"**{title}** ([PDF](figures/{name}.pdf))", f"![{title}](figures/{name}.png)"]
    for title, frame in findings.tables.items():
        parts += [f"**{title}**", _format_table(frame)]
    return parts + [_format_table(table) for table in tabulate_evidence(findings.verdicts)]


def _format_opening(verdicts: dict[str, list[Verdict]], data: dict[str, str]) -> list[str]:
    """Return the verdict and the contents. Both arguments are keyed by the sections' titles."""
    sentence, claims = summarise_claims({_link_to(key): value for key, value in verdicts.items()})
    contents = (f"- {_link_to(title)}: {escape_markdown(line)}" for title, line in data.items())
    verdict = [f"{sentence} {SCOPE}", _format_table(claims)] if len(claims) else []
    return ["# Reproduction report", *verdict, "## Contents", "\n".join(contents), METHOD]


def _convert_to_html(text: str, folder: Path) -> str:
    """Return the report as one HTML page, with its pictures embedded."""

    def inline_picture(match: re.Match[str]) -> str:
        picture = base64.b64encode((folder / match[1]).read_bytes()).decode()
        return f'src="data:image/png;base64,{picture}"'

    body = MarkdownIt("commonmark", {"html": False}).enable("table").render(text)
    body = re.sub(r'src="(figures/\w+\.png)"', inline_picture, body)
    body = re.sub("<h2>(.*)<", lambda h: f'<h2 id="{_make_anchor(h[1])}">{h[1]}<', body)
    head = (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        f"<title>measureprop report</title><style>{STYLE}</style>"
    )
    return f"{head}\n{body}</html>\n"


def write_report(folder: Path, experiments: dict[str, Experiment]) -> list[str]:
    """Write report.md, report.html and the figures. Returns the parts that were skipped."""
    figures, parts, skipped, verdicts, data = folder / "figures", [], [], {}, {}
    figures.mkdir(parents=True, exist_ok=True)
    for name, experiment in experiments.items():
        title, _, about = experiment.about.partition("\n\n")
        title = title.rstrip(".")
        parts += [f"## {title}", about.strip()]
        trials = read_trials(folder, name)
        if trials is None:
            data[title] = "not run yet"
            parts.append(f"Not run yet: `python -m experiments {name}`.")
            continue
        record, rows = trials
        data[title] = "; ".join(
            dict.fromkeys(re.split(r"\.(?: |$)", line)[0] for line in record["data"])
        )
        if len(rows):
            with paper_style.use_paper_style():
                findings = experiment.judge(add_percentages(rows))
                parts += _write_section(figures, record, findings)
            verdicts[title] = findings.verdicts
        parts += [f"*Skipped:* {escape_markdown(line)}" for line in record["skipped"]]
        skipped += [f"{name}: {line}" for line in record["skipped"]]
    text = "\n\n".join(_format_opening(verdicts, data) + parts) + "\n"
    (folder / "report.md").write_text(text, "utf-8")
    (folder / "report.html").write_text(_convert_to_html(text, folder), "utf-8")
    return skipped
