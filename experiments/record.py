"""Run unmodified studies of conf/study/, and store their trials in conf/study/recorded/.

Trials that `python -m experiments` has already run into the same results folder are reused.
In results/trials/, the name of the recording then replaces those trials' rows."""

import argparse
import json
from pathlib import Path

import pandas as pd

from experiments.studies import LOCAL_COLUMNS
from experiments.trials import write_rows, write_trials
from measureprop import InputError
from measureprop.app.config import CONFIG_DIR
from measureprop.app.report import console
from measureprop.app.study import folder as files
from measureprop.app.study.command import run_study

RECORDED = CONFIG_DIR / "study" / "recorded"
TRIAL_KEY = ["dataset", "method", "seed", "data", "test_accuracy"]


def record_study(study_folder: Path, target: Path) -> None:
    """Copy a study's trials and provenance to the folder `target`, without any local path."""
    trials = files.read_trials(study_folder)
    about = files.read_json(study_folder / files.ABOUT_FILE)
    name = about["name"]
    if not (trials.status == "finished").all():
        raise InputError(f"{name} is not recorded, because some of its trials did not run here.")
    trials = trials.drop(columns=LOCAL_COLUMNS, errors="ignore").dropna(axis=1, how="all")
    write_rows(target / f"{name}.csv", trials.assign(status="recorded"))
    provenance = {
        "command": f"python -m experiments.record {name}",
        "commit": about["commits"]["measureprop"],
        **{key: about[key] for key in ("hardware", "versions", "notes")},
    }
    files.write_json(target / f"{name}.json", provenance)


def link_recording(recording: Path, results_dir: Path) -> None:
    """If an experiment's files hold all trials of a recording, replace those rows by its name."""
    recorded = pd.MultiIndex.from_frame(pd.read_csv(recording)[TRIAL_KEY])
    for path in results_dir.glob("trials/*.json"):
        try:
            rows = pd.read_csv(table := path.with_suffix(".csv"))
        except (FileNotFoundError, pd.errors.EmptyDataError):  # It has no rows of its own.
            continue
        keys = pd.MultiIndex.from_frame(rows.reindex(columns=TRIAL_KEY))
        if not recorded.isin(keys).all():
            continue
        about = json.loads(path.read_text("utf-8"))
        about.setdefault("recorded", []).append(recording.stem)
        rest = rows[~keys.isin(recorded)].dropna(axis=1, how="all")
        write_trials(results_dir, path.stem, about | {"rows": rest})
        if rest.empty:
            table.unlink()


def main() -> None:
    parser = argparse.ArgumentParser("python -m experiments.record", description=__doc__)
    parser.add_argument("names", nargs="+", help="studies, such as figure_2a")
    parser.add_argument("--results-dir", type=Path, default=Path("results"))
    options = parser.parse_args()
    for name in options.names:
        record_study(run_study([f"study={name}", f"results_dir={options.results_dir}"]), RECORDED)
        link_recording(RECORDED / f"{name}.csv", options.results_dir)


if __name__ == "__main__":
    console.set_up_logging()
    with console.exit_on_user_error():
        main()
