"""Running the studies in conf/study/, on the paper's corpus or else on a stand-in."""

import os
from contextlib import suppress

from experiments.lab import Lab, Record
from measureprop.app.study import command
from measureprop.app.study.folder import read_trials
from measureprop.app.study.results import IncompleteStudy
from measureprop.app.study.spec import Study, find_study, read_study

# These columns of a study's trials may hold users' paths, or point into the study's folder.
LOCAL_COLUMNS = ["error", "run", "mlflow_run"]


def read_builtin(name: str, *arguments: str) -> Study:
    return read_study(find_study(name, []), [], list(arguments))


def run_study(lab: Lab, name: str, *arguments: str) -> list[Record] | None:
    """Run a study on those of its data sets that are available. Returns None if none is."""
    study = read_builtin(name, *arguments)
    jobs, missing = study.list_jobs(), list(study.keys.datasets)
    for dataset in study.keys.datasets:
        with lab.if_available(dataset):
            first = next(job for job in jobs if job.dataset == dataset)
            lab.load_dataset(lab.compose(*first.overrides.values()))
            missing.remove(dataset)
    if len(missing) == len(study.keys.datasets):
        return None
    changes = [f"study.datasets.{dataset}=null" for dataset in missing]
    changes += [f"study.seeds={min(2, len(study.seeds))}"] * lab.quick
    with suppress(IncompleteStudy):
        command.run_study([f"study={name}", *lab.list_study_arguments(), *changes, *arguments])
    trials = read_trials(lab.folder / "studies" / name)
    is_done = trials.status.isin(("finished", "recorded"))
    causes = trials.error.fillna("It was not started; run the command again to add it.")
    for (method, cause), gaps in trials[~is_done].groupby(["method", causes], sort=False):
        lab.skip(f"{len(gaps)} trial(s) of {method}", cause)
    lab.seconds += trials.filter(like="seconds.").sum().sum()
    done = trials[is_done].drop(columns=LOCAL_COLUMNS, errors="ignore")
    return done.astype(object).where(done.notna(), None).to_dict("records")  # JSON has no NaN.


def run_on_timit_or_stand_in(lab: Lab, name: str, *arguments: str) -> list[Record]:
    """Run a study on TIMIT, or else on aligned Mini LibriSpeech, or else on the TIMIT sample."""
    if os.environ.get("TIMIT_ROOT"):
        name += "_timit"
    else:
        lab.skip("the TIMIT corpus (LDC93S1). Set TIMIT_ROOT to it.")
    rows = None if lab.quick else run_study(lab, name, *arguments)
    if rows is None:
        rows = run_study(lab, f"{name.removesuffix('_timit')}_sample", *arguments)
    return rows or []


def run_on_switchboard_or_stand_in(lab: Lab) -> list[Record]:
    """Run Figure 2b on Switchboard, or else on `speech_root`, or else on Mini LibriSpeech."""
    name, arguments, quick_shares = "figure_2b_switchboard", [], "0,0.02"
    if not os.environ.get("SWITCHBOARD_ROOT"):
        lab.skip(
            "Switchboard (LDC97S62, with STP labels). Set SWITCHBOARD_ROOT, "
            "and STP_ROOT if the labels lie elsewhere."
        )
        name, quick_shares = "figure_2b", "0,0.25"
        if lab.speech_root:
            name, arguments = "figure_2b_speech", [f"dataset.root='{lab.speech_root}'"]
        elif lab.quick:
            lab.skip("its stand-in. The quick form needs speech_root=, a tree for dataset=speech.")
            return []
    if lab.quick:
        arguments += [
            "study.methods.Self-trained=null",
            f"dataset.unlabeled_fraction={quick_shares}",
        ]
    return run_study(lab, name, *arguments) or []
