"""The claims of the paper's Figure 2, judged on the trials of its studies."""

import json

import pandas as pd

from experiments.findings import Findings, judge_paired_difference, read_published, tabulate_means

SHARE = "dataset.unlabeled_fraction"
# Each claim names the method that should be the better one, and the other.
CLAIMS = {
    "MP beats SQ-Loss": ("MP", "SQ-Loss"),
    "MP beats the MLP": ("MP", "MLP"),
    "The entropy term helps, converged": ("MP", "MP, nu = 0"),
    "The entropy term helps, at 20 iterations": ("MP, 20 iterations", "MP, 20 iterations, nu = 0"),
}


def _tabulate_chosen(trials: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    def describe(texts: pd.Series) -> str:
        chosen = json.loads(texts.iloc[0]).items()
        return ", ".join(f"{key.removeprefix('method.')} {value:g}" for key, value in chosen)

    tuned = trials.dropna(subset="chosen")
    return tuned.pivot_table("chosen", by, "method", aggfunc=describe, sort=False)


def judge_fractions(trials: pd.DataFrame, name: str) -> Findings:
    theirs, found = read_published("figure_2a"), Findings()
    found.add_figure(
        name, "Phone accuracy on the test speakers", trials, x="fraction", published=theirs
    )
    found.tables = {
        "Ours": tabulate_means(trials, "method", "fraction"),
        "Chosen on dev": _tabulate_chosen(trials, ["fraction"]),
        "Published, on TIMIT": tabulate_means(theirs, "method", "fraction"),
    }
    if "labels" in trials:
        shares = 100 * (trials.labels / trials.nodes).groupby(trials.fraction).mean()
        title = f"Labelled share of the graph's {trials.nodes.max():,.0f} nodes, with dev's, %"
        found.tables[title] = shares.round(2).to_frame("share")
    ours = trials.pivot_table("accuracy", ["fraction", "seed"], "method")
    printed = theirs.pivot_table("accuracy", "fraction", "method")
    for claim, pair in CLAIMS.items():
        # The paper doesn't say how long MP iterated, so its curves stand for both variants.
        first, second = (printed[method.replace(", 20 iterations", "")] for method in pair)
        for fraction, lead in (first - second).dropna().items():
            if set(pair) <= set(ours) and fraction in ours.index:
                scores = (ours[method][fraction] for method in pair)
                verdict = judge_paired_difference(claim, *scores, published=lead)
                found.verdicts.append(verdict._replace(budget=f"{100 * fraction:g}%"))
    return found


def judge_unlabelled_speech(trials: pd.DataFrame) -> Findings:
    theirs, found = read_published("figure_2b"), Findings()
    title = "Phone accuracy on held-out utterances"
    found.add_figure("unlabelled_speech", title, trials, x=SHARE, published=theirs)
    printed = theirs.pivot_table("accuracy", SHARE, "method")
    gains = printed.loc[1] - printed.loc[0]
    for dataset, rows in trials.groupby("dataset", sort=False):
        title = f"Ours on {dataset}: {rows.nodes.min():,.0f} to {rows.nodes.max():,.0f} nodes"
        found.tables[title] = tabulate_means(rows, "method", SHARE)
        by = rows.pivot_table("accuracy", [SHARE, "seed"], "method")
        budget = str(dataset).rpartition(", ")[2]  # A name may end in ", 10 minutes labelled".
        without, with_all = by.loc[rows[SHARE].min()], by.loc[rows[SHARE].max()]
        for method in by if rows[SHARE].nunique() > 1 else ():
            claim = f"Unlabelled speech improves {method}"
            pair = with_all[method], without[method]
            verdict = judge_paired_difference(claim, *pair, published=gains.get(method))
            found.verdicts.append(verdict._replace(is_ours=method not in gains, budget=budget))
        if {"MP", "SQ-Loss"} <= set(by):
            claim = "MP beats SQ-Loss with all the unlabelled speech"
            pair, lead = (with_all.MP, with_all["SQ-Loss"]), printed.MP[1] - printed["SQ-Loss"][1]
            verdict = judge_paired_difference(claim, *pair, published=lead)
            found.verdicts.append(verdict._replace(budget=budget))
    found.tables["Published, on Switchboard"] = tabulate_means(theirs, "method", SHARE)
    found.tables["Chosen on dev"] = _tabulate_chosen(trials, ["dataset", SHARE])
    return found
