"""A Hydra multirun as a whole: its parent run in MLflow, and the table of its jobs' scores."""

import json
import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig

from measureprop.app.config.schema import WITHOUT_EFFECT_ON_RESULTS
from measureprop.app.report import comparison, console
from measureprop.app.sweep_job import OBJECTIVES, OUTCOME_FILE, PARENT_FILE, Outcome
from measureprop.app.tracking import record
from measureprop.app.tracking.store import Store
from measureprop.app.tracking.store_location import StoreError
from measureprop.runtime.storage import digest
from measureprop.utils.text import write_text

# Settings with these prefixes are hyperparameters, which validation accuracy chooses among.
HYPERPARAMETER_PREFIXES = ("method.", "graph", "features", "tune")
logger = logging.getLogger(__name__)


def _is_hyperparameter(name: str) -> bool:
    return name.lstrip("+").startswith(HYPERPARAMETER_PREFIXES)


def _number_groups(settings: pd.DataFrame, names: list[str]) -> pd.Series:
    """Number the distinct combinations of these settings, in the order of their first jobs."""
    if not names:
        return pd.Series(0, settings.index)
    return settings.groupby(names, sort=False).ngroup()


def _mark_best(table: pd.DataFrame, varied: list[str], criterion: str) -> pd.Series:
    """Star each method's best setting if settings were swept, and otherwise the best method."""
    task = [name for name in varied if not _is_hyperparameter(name)]
    if len(task) == len(varied):
        task = [name for name in task if name != "method"]
    best = table.groupby(task)[criterion].transform("max") if task else table[criterion].max()
    return (table[criterion] == best).map({True: "*", False: ""})


def _compare_entries(
    settings: pd.DataFrame, scores: pd.DataFrame, varied: list[str], entries: pd.Series
) -> pd.DataFrame:
    """Compare the methods and hyperparameters that ran on the same data and labels.

    `entries` gives each job's row in the table. Differences are taken in the last column of
    `scores`. The best entry is chosen by the first column that all the compared entries have.
    """
    task = [name for name in varied if name != "method" and not _is_hyperparameter(name)]
    task_numbers = _number_groups(settings, task)
    has_score = scores.notna().groupby(entries).transform("any")
    criteria = scores.where(has_score.groupby(task_numbers).transform("all"))
    runs = {
        "group": task_numbers,
        "entry": entries,
        "seed": settings.get("seed", ""),
        "criterion": criteria.bfill(axis="columns").iloc[:, 0].fillna(scores.iloc[:, -1]),
        "value": scores.iloc[:, -1],
    }
    return comparison.compare_with_best(pd.DataFrame(runs), scores.columns[-1])


def _list_accuracies(outcomes: list[Outcome]) -> list[str]:
    """List the accuracies that any job has, with the validation accuracies first."""
    measured = {name for outcome in outcomes for name in outcome["metrics"]}
    return [name for name in (*OBJECTIVES, "test_accuracy") if name in measured]


def _number_edits(outcomes: list[Outcome], settings: pd.DataFrame, varied: list[str]) -> pd.Series:
    """Number the jobs by their version of the configuration, code and data: 0 before any edit."""
    data_settings = [
        name for name in varied if name.lstrip("+").startswith(("dataset", "features"))
    ]
    states = pd.DataFrame()
    for part, names in {"config": varied, "user_code": varied, "data": data_settings}.items():
        keys = pd.Series([str(outcome.get(part)) for outcome in outcomes])
        same_command = keys.groupby(_number_groups(settings, names))
        states[part] = same_command.transform(lambda own: pd.factorize(own)[0])
    return _number_groups(states, list(states))


def summarise(outcomes: list[Outcome]) -> pd.DataFrame:
    """Tabulate the mean and standard deviation over seeds. `best` ignores the test scores."""
    settings = pd.DataFrame([outcome["overrides"] for outcome in outcomes]).fillna("")
    settings = settings.rename(columns={"++seed": "seed"})
    varied = [name for name in settings if name != "seed" and settings[name].nunique() > 1]
    settings["edit"] = _number_edits(outcomes, settings, varied)
    if settings.edit.any():
        logger.warning(
            "The configuration, code or data was edited during the sweep. "
            "The column `edit` separates the jobs before the edit from those after it."
        )
        varied.append("edit")
    settings = settings.drop_duplicates()  # A job that the sweep names twice counts once.
    scores = pd.DataFrame([outcome["metrics"] for outcome in outcomes]).loc[settings.index]
    names = _list_accuracies(outcomes)
    keys = [settings[name] for name in varied] or [0] * len(scores)
    groups = scores[names].assign(runs=1).groupby(keys, sort=False)
    columns = [groups[name].agg(["mean", "std"]).add_prefix(f"{name}_") for name in names]
    table = pd.concat([groups.runs.sum(), *columns], axis=1).reset_index(drop=not varied)
    if names and names[0] in OBJECTIVES:
        table["best"] = _mark_best(table, varied, f"{names[0]}_mean")
    compared = _compare_entries(settings, scores[names], varied, groups.ngroup()) if names else []
    return table.join(compared) if len(compared) else table


def _list_outcome_files(folder: Path) -> set[tuple[Path, int]]:
    """List the jobs' outcome files, each with the time at which it was written."""
    return {(path, path.stat().st_mtime_ns) for path in folder.rglob(OUTCOME_FILE)}


@dataclass
class Sweep:
    """A multirun, as the process that launches its jobs sees it."""

    store: Store
    run_id: str
    folder: Path
    earlier_outcomes: set[tuple[Path, int]]  # Earlier sweeps left these in the same folder.

    @classmethod
    def start(cls, config: DictConfig) -> Self:
        """Open the sweep's MLflow run. A repeated sweep reuses the run of its first start."""
        store = Store(Path(str(config.results_dir)).expanduser().resolve())
        overrides = list(config.hydra.overrides.task)
        effective = [o for o in overrides if o.partition("=")[0] not in WITHOUT_EFFECT_ON_RESULTS]
        tags = {"sweep_key": digest(sorted(effective), record.hash_source())}
        run_id = None if config.force else store.find(tags, finished=False)
        if run_id is None:
            tags |= record.make_provenance_tags(config.hydra)
            run_id = store.start(f"sweep {' '.join(overrides)}", tags)
        store.log_values(run_id, tags={"pid": os.getpid()})
        store.set_status(run_id, "RUNNING")
        if failure := store.get_failure():
            raise StoreError(failure)
        folder = Path(config.hydra.sweep.dir).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        parsed = OverridesParser.create().parse_overrides(overrides)
        fixed = [one.get_key_element() for one in parsed if not one.is_sweep_override()]
        (folder / PARENT_FILE).write_text(json.dumps({"run_id": run_id, "fixed": fixed}), "utf-8")
        return cls(store, run_id, folder, _list_outcome_files(folder))

    def _print_table(self, outcomes: list[Outcome]) -> None:
        table = summarise(outcomes)
        write_text(self.folder / "summary.csv", table.to_csv(index=False))
        self.store.log_file(self.run_id, self.folder / "summary.csv")
        shown = table.rename(columns=lambda name: name.replace("_accuracy_", " "))
        console.out.print("\n" + comparison.format_table(shown, ".4f"))
        if "dev_accuracy_mean" in table:
            console.out.print("* the best on dev")
        elif "best" in table:
            console.out.print("* the best in cross-validation among the given labels")
        else:
            console.out.print("There is no dev set, so no setting is chosen.")
        if "verdict" in table:
            metric = _list_accuracies(outcomes)[-1]
            best = "the highest mean"
            if "best" in table:
                best = "the best in validation or, where there is none, the highest mean"
            console.out.print(comparison.explain_comparison(table, metric, best))
        for caveat in sorted({outcome["caveat"] for outcome in outcomes} - {""}):
            console.out.print(caveat, style="yellow")

    def finish(self, interrupted: bool = False) -> bool:
        """Print the table. Returns whether every job succeeded."""
        own = _list_outcome_files(self.folder) - self.earlier_outcomes
        paths = sorted((path for path, _ in own), key=lambda path: (len(str(path)), path))
        outcomes = [json.loads(path.read_text("utf-8")) for path in paths]
        finished = [outcome for outcome in outcomes if "error" not in outcome]
        if finished:
            self._print_table(finished)
        status = "FINISHED"
        n_failed = len(outcomes) - len(finished)
        if n_failed:
            status = "FAILED"
            message = f"{n_failed} of {len(outcomes)} jobs failed; their causes are above."
            console.out.print(message, style="red")
        self.store.set_status(self.run_id, "KILLED" if interrupted else status)
        console.out.print(f"Folder: {self.folder}")
        console.out.print(f"MLflow: {console.format_ui_command(self.store.get_address())}")
        causes = [self.store.get_failure(), *(outcome.get("unrecorded") for outcome in finished)]
        unrecorded = next(filter(None, causes), None)
        if unrecorded:
            console.err.print(f"Error: The results are kept in the folder. {unrecorded}")
        return not (n_failed or unrecorded)
