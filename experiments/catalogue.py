"""The experiments by name: what describes each, what runs it, and what judges its claims."""

from functools import partial

from experiments import benchmark_sets, causes, few_labels, figure_2, theory, thesis, threads
from experiments.lab import Lab, Record
from experiments.report import Experiment
from experiments.studies import (
    read_builtin,
    run_on_switchboard_or_stand_in,
    run_on_timit_or_stand_in,
)


def _describe(study: str, more: str | None = None, title: str = "") -> str:
    """Return a study's title and description, followed by the text `more`."""
    keys = read_builtin(study).keys
    return f"{title or keys.title}\n\n{keys.description}\n{more or ''}"


def _run_threads(lab: Lab) -> list[Record]:
    counts = sorted({lab.n_threads, *(2**i for i in range(lab.n_threads.bit_length()))})
    return run_on_timit_or_stand_in(lab, "figure_1", f"threads={','.join(map(str, counts))}")


EXPERIMENTS = {
    "threads": Experiment(
        _describe("figure_1", title="Threads and ordering (2009, Figure 1)"),
        _run_threads,
        threads.judge,
    ),
    "printed_grid": Experiment(
        _describe("figure_2a"),
        partial(run_on_timit_or_stand_in, name="figure_2a"),
        partial(figure_2.judge_fractions, name="printed_grid"),
    ),
    "fractions": Experiment(
        _describe("wider_search", title="The same with a wider search, and with our own defaults"),
        partial(run_on_timit_or_stand_in, name="wider_search"),
        partial(figure_2.judge_fractions, name="fractions"),
    ),
    "unlabelled_speech": Experiment(
        _describe("figure_2b"), run_on_switchboard_or_stand_in, figure_2.judge_unlabelled_speech
    ),
    "benchmark_sets": Experiment(
        str(benchmark_sets.__doc__), benchmark_sets.run, benchmark_sets.judge
    ),
    "causes": Experiment(
        _describe("causes", causes.__doc__, "Why some claims are not reproduced"),
        causes.run,
        causes.judge,
    ),
    "theory": Experiment(str(theory.__doc__), theory.run, theory.judge),
    "thesis": Experiment(str(thesis.__doc__), thesis.run, thesis.judge),
    "few_labels": Experiment(
        _describe("few_labels", few_labels.__doc__), few_labels.run, few_labels.judge
    ),
}
