"""Each figure in the README equals a cell of a table in results/, after rounding."""

import re
from pathlib import Path

import pytest
import yaml

from tests.helpers import ROOT

SOURCES = yaml.safe_load(Path(__file__).with_name("readme_figures.yaml").read_text("utf-8"))
LINK = re.compile(r"\(results/(\w+\.md)#([\w-]+)\)")
# A figure has decimals or is a time. The other numbers count things, or are versions.
FIGURE = re.compile(r"(?<![\w.])([+-]?\d+\.\d+(?![%\d])|\d+(?= s\b))")
NOT_FIGURES = re.compile(r"```.*?```|`.*?`|\]\(.*?\)|Python [\d.]+ to [\d.]+|± [\d.]+", re.DOTALL)


def find_figures(text):
    text = re.sub(r"(?<=\d),(?=\d{3})", "", text.replace("\N{MINUS SIGN}", "-"))
    return FIGURE.findall(NOT_FIGURES.sub(" ", text))


def read_section(page, anchor):
    for part in (ROOT / "results" / page).read_text("utf-8").split("\n## "):
        title, _, text = part.partition("\n")
        if re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") == anchor:
            return text
    raise AssertionError(f"results/{page} has no section {anchor}.")


def look_up_figure(sections, row, column, which=0):
    found = []
    for table in re.findall(r"(?:^\|.*\n?)+", sections, re.MULTILINE):
        header, _, *rows = (re.split(r" *\| *", line)[1:-1] for line in table.splitlines())
        for cells in rows:
            if cells[0] == row and column in header:
                found += find_figures(cells[header.index(column)])
    assert which < len(found), f"The linked sections have no figure for {row!r} under {column!r}."
    return float(found[which])


def find_faults(passage):
    sections = "\n\n".join(read_section(*link) for link in LINK.findall(passage))
    opening = next((key for key in SOURCES if passage.lstrip("| [").startswith(key)), None)
    written, sources = find_figures(passage), SOURCES.get(opening, [])
    if len(written) != len(sources):
        return [f"readme_figures.yaml has {len(sources)} sources for {written}"]
    return [
        f"{figure} should be {value}"
        for figure, value in zip(
            written, (look_up_figure(sections, *s) for s in sources), strict=True
        )
        if abs(float(figure) - value) > 0.5001 / 10 ** len(figure.partition(".")[2])
    ]


def read_passages():
    prose = re.sub("```.*?```", "", (ROOT / "README.md").read_text("utf-8"), flags=re.DOTALL)
    passages = re.split(r"\n\n|\n(?=[|-] )", prose)
    return [passage for passage in passages if find_figures(passage)]


def test_the_readme_figures_match_the_results():
    passages = read_passages()
    assert not {passage: found for passage in passages if (found := find_faults(passage))}
    assert len(passages) == len(SOURCES)


def test_swapped_figures_are_reported():
    passage = next(passage for passage in read_passages() if "#cora" in passage)
    ours, theirs = find_figures(passage)
    swapped = re.sub(f"({ours})(.*)({theirs})", r"\3\2\1", passage)
    assert find_faults(swapped) == [f"{theirs} should be {ours}", f"{ours} should be {theirs}"]


@pytest.mark.parametrize("link", ["", "[cora](results/benchmarks.md#cora)"])
def test_a_figure_without_a_source_is_reported(link):
    passage = f"It scores 12.3 in 4,567 s, with 0.5% labelled. {link}"
    assert find_faults(passage) == ["readme_figures.yaml has 0 sources for ['12.3', '4567']"]
