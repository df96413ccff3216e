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
from measureprop.app.report import paper_style
from measureprop.app.report.layout import Layout
from measureprop.app.report.markup import escape_markdown
from measureprop.app.report.score_figure import write_figure
from measureprop.app.report.scores import Scores
from measureprop.app.report.study_report import STYLE

WORDS = {True: "reproduced", False: "**not reproduced**", None: "not testable on this data"}
FOR_OUR_CLAIMS = WORDS | {True: "yes", False: "**no**"}
INTRODUCTION = """# Reproduction report

Written by `python -m experiments` from the files in `trials/`, and the studies' recorded trials
that they name. Accuracies are in percent, as the mean ± the standard deviation over label draws.
A claim that one method beats another counts as reproduced when the 95% interval of the paired
difference lies above zero, and the difference is between half and twice the published one.

Where settings are searched on dev, each point of a curve has its own search. It is made once, at
the first draw, so the intervals leave out its variation.

A verdict speaks for the data named in its section. Published figures are from Subramanya and Bilmes
(JMLR, 2011) and from Malone, Zhang and Nehama (2019); `conf/study/published/README.md` gives the
place of each."""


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


def _describe_verdict(verdict: Verdict) -> str:
    if verdict.size:
        return f"**in sign alone**: far {verdict.size}"
    words = FOR_OUR_CLAIMS if verdict.is_ours else WORDS
    return words[None if verdict.holds is None else bool(verdict.holds)]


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
    verdicts = pd.DataFrame(
        {
            "claim": verdict.claim,
            "published": verdict.published or None,
            "ours": verdict.evidence,
            "verdict": _describe_verdict(verdict),
        }
        for verdict in findings.verdicts
    )
    return parts + [_format_table(verdicts.dropna(axis=1, how="all"))] * bool(findings.verdicts)


def write_report(folder: Path, experiments: dict[str, Experiment]) -> list[str]:
    """Write report.md, report.html and the figures. Returns the parts that were skipped."""
    figures, parts, skipped = folder / "figures", [INTRODUCTION], []
    figures.mkdir(parents=True, exist_ok=True)
    for name, experiment in experiments.items():
        title, _, about = experiment.about.partition("\n\n")
        parts += [f"## {title.rstrip('.')}", about.strip()]
        trials = read_trials(folder, name)
        if trials is None:
            parts.append(f"Not run yet: `python -m experiments {name}`.")
            continue
        record, rows = trials
        if len(rows):
            with paper_style.use_paper_style():
                parts += _write_section(figures, record, experiment.judge(add_percentages(rows)))
        parts += [f"*Skipped:* {escape_markdown(line)}" for line in record["skipped"]]
        skipped += [f"{name}: {line}" for line in record["skipped"]]
    text = "\n\n".join(parts) + "\n"
    (folder / "report.md").write_text(text, "utf-8")

    def inline(match: re.Match[str]) -> str:
        picture = base64.b64encode((folder / match[1]).read_bytes()).decode()
        return f'src="data:image/png;base64,{picture}"'

    body = re.sub(
        r'src="(figures/\w+\.png)"',
        inline,
        MarkdownIt("commonmark", {"html": False}).enable("table").render(text),
    )
    head = (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        f"<title>measureprop report</title><style>{STYLE}</style>"
    )
    (folder / "report.html").write_text(f"{head}\n{body}</html>\n", "utf-8")
    return skipped
