"""Run studies of conf/study/ as they are, and store their trials in conf/study/recorded/.

Trials that `python -m experiments` has already run into the same results folder are reused."""

import argparse
from pathlib import Path

from experiments.studies import LOCAL_COLUMNS
from measureprop import InputError
from measureprop.app.config import CONFIG_DIR
from measureprop.app.report import console
from measureprop.app.study import folder as files
from measureprop.app.study.command import run_study

RECORDED = CONFIG_DIR / "study" / "recorded"


def record_study(study_folder: Path, target: Path) -> None:
    """Copy a study's trials and provenance to the folder `target`, without any local path."""
    trials = files.read_trials(study_folder)
    about = files.read_json(study_folder / files.ABOUT_FILE)
    name = about["name"]
    if not (trials.status == "finished").all():
        raise InputError(f"{name} is not recorded, because some of its trials did not run here.")
    trials = trials.drop(columns=LOCAL_COLUMNS, errors="ignore").dropna(axis=1, how="all")
    trials.assign(status="recorded").to_csv(
        target / f"{name}.csv", index=False, float_format="%.10g", lineterminator="\n"
    )
    provenance = {
        "command": f"python -m experiments.record {name}",
        "commit": about["commits"]["measureprop"],
        **{key: about[key] for key in ("hardware", "versions", "notes")},
    }
    files.write_json(target / f"{name}.json", provenance)


def main() -> None:
    parser = argparse.ArgumentParser("python -m experiments.record", description=__doc__)
    parser.add_argument("names", nargs="+", help="studies, such as figure_2a")
    parser.add_argument("--results-dir", type=Path, default=Path("results"))
    options = parser.parse_args()
    for name in options.names:
        record_study(run_study([f"study={name}", f"results_dir={options.results_dir}"]), RECORDED)


if __name__ == "__main__":
    console.set_up_logging()
    with console.exit_on_user_error():
        main()
