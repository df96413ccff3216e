"""Each figure in the README is that of its own cell in results/, rounded."""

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


def figures(text):
    text = re.sub(r"(?<=\d),(?=\d{3})", "", text.replace("\N{MINUS SIGN}", "-"))
    return FIGURE.findall(NOT_FIGURES.sub(" ", text))


def section(page, anchor):
    for part in (ROOT / "results" / page).read_text("utf-8").split("\n## "):
        title, _, text = part.partition("\n")
        if re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") == anchor:
            return text
    raise AssertionError(f"results/{page} has no section {anchor}.")


def measured(sections, row, column, which=0):
    found = []
    for table in re.findall(r"(?:^\|.*\n?)+", sections, re.MULTILINE):
        header, _, *rows = (re.split(r" *\| *", line)[1:-1] for line in table.splitlines())
        for cells in rows:
            if cells[0] == row and column in header:
                found += figures(cells[header.index(column)])
    assert which < len(found), f"The linked sections have no figure for {row!r} under {column!r}."
    return float(found[which])


def faults(passage):
    sections = "\n\n".join(section(*link) for link in LINK.findall(passage))
    opening = next((key for key in SOURCES if passage.lstrip("| ").startswith(key)), None)
    written, sources = figures(passage), SOURCES.get(opening, [])
    if len(written) != len(sources):
        return [f"readme_figures.yaml has {len(sources)} sources for {written}"]
    return [
        f"{figure} should be {value}"
        for figure, value in zip(written, (measured(sections, *s) for s in sources), strict=True)
        if abs(float(figure) - value) > 0.5001 / 10 ** len(figure.partition(".")[2])
    ]


def readme_passages():
    passages = re.split(r"\n\n|\n(?=[|-] )", (ROOT / "README.md").read_text("utf-8"))
    return [passage for passage in passages if figures(passage)]


def test_the_figures_are_those_of_the_results():
    passages = readme_passages()
    assert not {passage: found for passage in passages if (found := faults(passage))}
    assert len(passages) == len(SOURCES)


def test_two_figures_that_change_places_are_found():
    passage = next(passage for passage in readme_passages() if "#cora" in passage)
    ours, theirs = figures(passage)
    swapped = re.sub(f"({ours})(.*)({theirs})", r"\3\2\1", passage)
    assert faults(swapped) == [f"{theirs} should be {ours}", f"{ours} should be {theirs}"]


@pytest.mark.parametrize("link", ["", "[cora](results/benchmarks.md#cora)"])
def test_a_figure_without_a_source_is_found(link):
    passage = f"It scores 12.3 in 4,567 s, with 0.5% labelled. {link}"
    assert faults(passage) == ["readme_figures.yaml has 0 sources for ['12.3', '4567']"]
