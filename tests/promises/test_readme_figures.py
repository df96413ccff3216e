"""Each figure in the README stands in the section of results/ that its row or paragraph links."""

import re

import pytest

from tests.helpers import ROOT

LINK = re.compile(r"\(results/(\w+\.md)#([\w-]+)\)")
NUMBER = r"[+-]?\d+(?:\.\d+)?"
# A figure has decimals or is a time. The other numbers count things, or are versions.
FIGURE = re.compile(rf"(?<![\w.])([+-]?\d+\.\d+(?![%\d])|{NUMBER}(?= s\b))")
NOT_FIGURES = re.compile(r"```.*?```|`.*?`|\]\(.*?\)|Python [\d.]+ to [\d.]+", re.DOTALL)


def plain(text):
    return re.sub(r"(?<=\d),(?=\d{3})", "", text.replace("\N{MINUS SIGN}", "-"))


def section(page, anchor):
    for part in (ROOT / "results" / page).read_text("utf-8").split("\n## "):
        title, _, text = part.partition("\n")
        if re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") == anchor:
            return plain(text)
    raise AssertionError(f"results/{page} has no section {anchor}.")


def unsupported(passage):
    """The figures that no number in the linked sections rounds to."""
    text = " ".join(section(*link) for link in LINK.findall(passage))
    measured = [float(number) for number in re.findall(NUMBER, text)]

    def is_measured(figure):
        half_a_digit = 0.5001 / 10 ** len(figure.partition(".")[2])
        return any(abs(float(figure) - number) <= half_a_digit for number in measured)

    figures = FIGURE.findall(plain(NOT_FIGURES.sub(" ", passage)))
    return [figure for figure in figures if not is_measured(figure)]


def test_the_figures_are_those_of_the_results():
    passages = re.split(r"\n\n|\n(?=[|-] )", (ROOT / "README.md").read_text("utf-8"))
    assert sum(bool(LINK.search(passage)) for passage in passages) > 10
    assert not {passage: found for passage in passages if (found := unsupported(passage))}


@pytest.mark.parametrize("link", ["", "[cora](results/benchmarks.md#cora)"])
def test_a_figure_without_a_source_is_found(link):
    assert unsupported(f"It scores 12.3 in 4,567 s, with 0.5% labelled. {link}") == ["12.3", "4567"]
