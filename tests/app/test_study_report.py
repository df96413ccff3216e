"""A study's table, figure and report, from trials that the tests write themselves."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt

from measureprop.app.report import score_table
from measureprop.app.report.layout import Layout
from measureprop.app.report.score_figure import draw_figure
from measureprop.app.report.scores import Scores
from measureprop.app.report.study_report import write_report

NOISE = [-0.01, 0.0, 0.01]
AWKWARD = [r"_a_ $\x$ 50% & #1", "[b]^ ~{ <script>|*c*", '1. "é" -- `d` Δ ą']


def make_trials(means, key="labels_per_class", metric="test_accuracy", dataset="Digits"):
    """Make three trials for each value in `means`, which is {method: {value of key: mean}}."""
    return pd.DataFrame(
        {"dataset": dataset, "method": method, "seed": seed, "status": "finished"}
        | {key: x, metric: mean + noise}
        for method, curve in means.items()
        for x, mean in curve.items()
        for seed, noise in enumerate(NOISE)
    )


def make_layout(trials, **keys):
    names = {"datasets": list(trials.dataset.unique()), "methods": list(trials.method.unique())}
    x = keys.get("x", "labels_per_class")
    return Layout(**names | {"x": x, "swept": [x] if x else []} | keys)


def read_table(markdown):
    """Return the text of each row's cells as a reader sees it, with a star before bold text."""
    page = BeautifulSoup(MarkdownIt().enable("table").render(markdown), "html.parser")
    rows = [
        ["*" * bool(cell.strong) + cell.text for cell in row.find_all(["th", "td"])]
        for row in page.find_all("tr")
    ]
    return {name: cells for name, *cells in rows}


def tabulate(trials, **keys):
    return read_table(score_table.format_markdown(Scores(trials, make_layout(trials, **keys)), []))


def draw(trials, **keys):
    return draw_figure(Scores(trials, make_layout(trials, **keys)))


def read_legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


@pytest.fixture
def trials():
    return make_trials({"Ours": {10: 0.9, 1: 0.7}, "B": {10: 0.95, 1: 0.6}, "A": {10: 0.8, 1: 0.5}})


def test_the_table_has_percentages_bold_ranks_and_verdicts_in_the_order_of_the_file(trials):
    trials.loc[(trials.method == "B") & (trials.seed == 0), "test_accuracy"] += [0.0, 0.3]
    assert list(tabulate(trials, reference="Ours").items())[1:] == [
        ("Ours", ["*70.0 ± 1.0", "90.0 ± 1.0", "1.75"]),
        ("B", ["*70.0 ± 16.5 (≈)", "*95.0 ± 1.0 (+)", "*1.25"]),
        ("A", ["50.0 ± 1.0 (\u2212)", "80.0 ± 1.0 (\u2212)", "3.00"]),
    ]


@pytest.mark.parametrize(
    ("metric", "cell"),
    [
        ("phone_error_rate", "*20.0 ± 1.0 (+)"),
        ("seconds.fit", "*0.200 ± 0.010 (+)"),
        ("speed_up", "0.200 ± 0.010 (\u2212)"),
    ],
)
def test_a_metric_has_its_own_unit_and_direction(metric, cell):
    trials = make_trials({"A": {1: 0.4}, "B": {1: 0.2}}, metric=metric)
    assert tabulate(trials, metric=metric, reference="A")["B"][0] == cell


@pytest.mark.parametrize("status", ["failed", "missing"])
def test_one_absent_seed_leaves_a_gap_in_the_mean_rank_verdict_and_figure(trials, status):
    is_absent = (trials.method == "B") & (trials.labels_per_class == 10) & (trials.seed == 1)
    trials.loc[is_absent, "status"] = status
    table = tabulate(trials, reference="Ours")
    assert table["B"][1:] == [f"{status} (1/3)", "n/a"]
    assert table["Ours"][1:] == ["*90.0 ± 1.0", "*1.00"] and table["A"][2] == "2.00"
    assert tabulate(trials, reference="B")["A"][:2] == ["50.0 ± 1.0 (\u2212)", "80.0 ± 1.0"]
    figure = draw(trials)
    curve = figure.axes[0].containers[1].lines[0].get_ydata().astype(float)
    assert curve == pytest.approx([60, np.nan], nan_ok=True)
    assert read_legend(figure)[-1] == "failed or missing"


def test_methods_are_ranked_on_the_columns_that_all_of_them_have():
    table = tabulate(make_trials({"A": {1: 0.5, 3: 0.8}, "B": {3: 0.9}}))
    assert table["B"] == ["\u2013", "*90.0 ± 1.0", "*1.00"] and table["A"][2] == "2.00"


def test_a_key_that_one_method_sweeps_gives_it_rows_unless_it_is_x(trials):
    trials["method.k"] = np.nan
    ablation = [trials[trials.method == "B"].assign(**{"method.k": k}) for k in (10, 5)]
    trials = pd.concat([trials[trials.method == "Ours"], *ablation])
    swept = ["labels_per_class", "method.k"]
    names = ["Ours", "B, method.k = 5", "B, method.k = 10"]
    assert (
        list(tabulate(trials, swept=swept))[1:] == names == read_legend(draw(trials, swept=swept))
    )
    table = tabulate(trials[trials.labels_per_class == 1], x="method.k")
    assert table["Method"][:2] == ["Digits, method.k = 5", "Digits, method.k = 10"]
    assert table["Ours"][:2] == ["*70.0 ± 1.0"] * 2


def test_the_axis_ends_at_100_and_leaves_out_a_method_far_behind():
    means = {"A": {1: 0.9, 3: 0.99}, "B": {1: 0.88, 3: 0.97}, "Chance": {1: 0.1, 3: 0.11}}
    (axes,) = draw(make_trials(means)).axes
    low, high = axes.get_ylim()
    assert 80 < low < 87 and high == 100
    assert [text.get_text() for text in axes.texts] == ["10.0", "11.0"]


def test_each_data_set_has_a_panel_and_the_reference_stands_out(trials):
    unswept = make_trials({"Ours": {None: 0.8}, "A": {None: 0.7}}, dataset="Cora")
    figure = draw(pd.concat([trials, unswept]), reference="Ours")
    assert [axes.get_title() for axes in figure.axes] == ["Digits", "Cora"]
    (alone,) = draw(unswept, x=None).axes
    assert [text.get_text() for text in alone.get_yticklabels()] == ["Ours", "A"]
    ours, *others = [line.get_linewidth() for line in figure.legends[0].legend_handles]
    assert ours > max(others) and not figure.texts


def test_no_two_curves_look_alike_in_grey():
    trials = make_trials({f"M{number}": {1: 0.5, 3: 0.6} for number in range(22)})
    lines = draw(trials, reference="M0").legends[0].legend_handles
    assert len({(one.get_marker(), one.get_linestyle(), one.get_lw()) for one in lines}) == 22


def test_published_scores_on_other_data_have_their_own_marked_panel():
    trials = make_trials({"MP": {2: 1.0, 4: 1.8}}, key="threads", metric="speed_up")
    published = pd.DataFrame([{"dataset": "TIMIT", "method": "MP", "threads": 16, "speed_up": 15}])
    figure = draw(trials, x="threads", metric="speed_up", published=published)
    assert [axes.get_title() for axes in figure.axes] == ["Digits", "TIMIT (published)"]
    assert read_legend(figure) == ["MP", "MP (published)", "ideal"]
    ideals = [axes.lines[-1].get_xydata().tolist() for axes in figure.axes]
    assert ideals == [[[2, 1], [4, 2]], [[1, 1], [16, 16]]]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Write the report of a study in which every text is awkward, and one job has failed."""
    folder = tmp_path_factory.mktemp("study")
    trials = make_trials({name: {1: 0.5, 3: 0.6} for name in AWKWARD}, dataset=AWKWARD[1])
    trials = trials.assign(title=AWKWARD[0], caveat="A sample, not the corpus.")
    trials["chosen"] = '{"method.k": 5}'
    trials.loc[0, ["status", "error"]] = "failed", "Traceback\nValueError: <img src=x>"
    description = "In *italics*. <script>1</script> ![picture](picture.png)"
    layout = make_layout(trials, title="<b>", description=description, reference=AWKWARD[2])
    write_report(folder, trials, layout, {"command": "<i>", "notes": [AWKWARD[1]]})
    return folder


def test_the_report_opens_with_a_summary_and_shows_text_as_it_is(folder):
    assert list(read_table((folder / "table.md").read_text("utf-8")))[1:] == AWKWARD
    page = BeautifulSoup((folder / "report.html").read_text("utf-8"), "html.parser")
    assert page.h1.text == "<b>" and page.h2.text == "Summary"
    assert "incomplete" in page.li.text and "A sample, not the corpus." in page.ul.text
    assert all(text in page.text for text in [*AWKWARD, "<img src=x>", "method.k = 5"])
    assert not page.find_all(["script", "b", "i", "link"]) and page.em.text == "italics"
    assert [image["src"][:15] for image in page.find_all("img")] == ["data:image/png;"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX isn't installed")
@pytest.mark.parametrize("preamble", ["", r"\usepackage{booktabs,graphicx}"])
def test_the_latex_compiles_with_and_without_packages(folder, tmp_path, preamble):
    table = (folder / "table.tex").read_text("utf-8")
    assert "A sample, not the corpus." in table
    body = rf"\begin{{document}}\begin{{table}}{table}\end{{table}}\end{{document}}"
    (tmp_path / "paper.tex").write_text(rf"\documentclass{{article}}{preamble}{body}", "utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-draftmode", "paper.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert run.returncode == 0, run.stdout
