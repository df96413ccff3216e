"""The claims of the paper's Figure 1, judged on the trials of its study."""

import pandas as pd

from experiments.findings import Findings, Verdict, read_published

PAPER_THREADS = 16
MIN_EFFICIENCY = 0.85  # A speed-up above this share of the ideal one counts as near linear.
# This maps the curves without Algorithm 1 to their wording in a claim. Trials that the first
# release stored have only the curve "unordered".
UNORDERED = {"shuffled": "a shuffled order", "time order": "time order", "unordered": "no order"}
ORDERED = "Algorithm 1"
COLUMNS = ["dataset", "method", "threads", "cores", "solver_seconds", "solver_speed_up"]
COLUMNS += ["charged_seconds", "charged_speed_up"]
OLD_TRIALS_TITLE = (
    "Ours, from an earlier form of this experiment that doesn't test the paper's speed-ups: "
    "the unordered rows were taken in turn too, and the prefetch slowed that schedule"
)


def _judge_claims(runs: pd.DataFrame) -> list[Verdict]:
    n_threads = runs.threads[runs.threads <= PAPER_THREADS].max()
    theirs = read_published("figure_1").set_index("method").charged_speed_up
    alone, parallel = (runs[runs.threads == n].set_index("method") for n in (1, n_threads))
    unordered = [name for name in parallel.index if name in UNORDERED]
    ordered, plain = parallel.loc[ORDERED], parallel.loc[unordered[-1]]
    # Earlier releases never ran more threads than cores.
    cores = int(plain.get("cores", n_threads))
    where = f"on {n_threads} thread(s)" + (f" and {cores} core(s)" if cores < n_threads else "")

    def judge_near_linear(claim: str, column: str, printed: str) -> Verdict:
        holds = ordered[column] > max(MIN_EFFICIENCY * n_threads, plain[column])
        evidence = f"{ordered[column]:.2f} against {plain[column]:.2f} in {plain.name}, {where}"
        return Verdict(claim, holds if cores >= PAPER_THREADS else None, evidence, printed)

    return [
        *(
            Verdict(
                f"The paper's node ordering (Algorithm 1) makes parallel iterations faster than "
                f"{UNORDERED[name]}",
                ordered.solver_seconds < parallel.solver_seconds[name],
                f"{ordered.solver_seconds:.3g} s against "
                f"{parallel.solver_seconds[name]:.3g} s, {where}",
            )
            for name in unordered
        ),
        Verdict(
            "Algorithm 1 pays for itself within three iterations",
            alone.charged_seconds[ORDERED] < alone.solver_seconds[plain.name],
            f"{alone.charged_seconds[ORDERED]:.3g} s against "
            f"{alone.solver_seconds[plain.name]:.3g} s in {plain.name}, on one thread",
            "539 s against 565 s on one thread",
        ),
        judge_near_linear(
            "Algorithm 1 keeps the speed-up near linear up to 16 threads",
            "charged_speed_up",
            f"{theirs[ORDERED]} against {theirs['time order']} on 16",
        ),
        judge_near_linear("The same, without the ordering's time", "solver_speed_up", ""),
    ]


def judge(frame: pd.DataFrame) -> Findings:
    found, theirs = Findings(), read_published("figure_1")
    for name, title, metric, published in (
        ("threads", "Speed-up with the ordering charged, as in the paper", "charged", theirs),
        ("threads_solver", "Speed-up of the iterations alone", "solver", None),
    ):
        shown = {"metric": f"{metric}_speed_up", "reference": ORDERED, "published": published}
        found.add_figure(name, title, frame, x="threads", **shown)
    by_point = frame.filter(COLUMNS).groupby(["dataset", "method", "threads"], sort=False)
    frame = by_point.mean().reset_index()
    # The table lists the powers of two, and the largest number of threads.
    is_listed = (frame.threads & (frame.threads - 1) == 0) | (frame.threads == frame.threads.max())
    found.tables["Ours" if "cores" in frame else OLD_TRIALS_TITLE] = frame[is_listed]
    found.verdicts = _judge_claims(frame[frame.dataset == frame.dataset.iloc[-1]])
    return found
