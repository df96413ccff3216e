"""Hydra multirun: one MLflow parent, jobs that fail alone, and a closing table."""

from __future__ import annotations

import json
import os
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout
from omegaconf import DictConfig

from measureprop._storage import digest
from measureprop._threads import thread_count
from measureprop.app import console
from measureprop.app.job import WITHOUT_EFFECT_ON_RESULTS, run_job
from measureprop.app.schema import read_settings
from measureprop.app.tracking import Run, Store, code_version

PARENT_FILE, OUTCOME_FILE = "parent.txt", "outcome.json"
COMPETING = ("method.", "graph", "features", "tune")  # settings that dev accuracy chooses among


@contextmanager
def _core_slot(folder: Path, n_slots: int) -> Iterator[None]:
    """submitit's local launcher starts all jobs at once; they take turns here."""
    while True:
        for slot in range(n_slots):
            lock = FileLock(folder / f".slot-{slot}.lock", blocking=False)
            try:
                lock.acquire()
            except Timeout:
                continue
            try:
                yield
            finally:
                lock.release()
            return
        time.sleep(0.2)


def run_sweep_job(config: DictConfig, launch: Any) -> float | None:
    folder, sweep_folder = Path(launch.runtime.output_dir), Path(launch.sweep.dir)
    overrides = dict(override.partition("=")[::2] for override in launch.overrides.task)
    outcome: dict[str, Any] = {"overrides": overrides}
    try:
        settings = read_settings(config)
        launcher, turn = launch.launcher["_target_"], nullcontext()
        if "submitit" in launcher and launcher.endswith("LocalLauncher"):
            settings.options.threads = (
                settings.options.threads or launch.launcher.cpus_per_task or 1
            )
            turn = _core_slot(sweep_folder, max(1, thread_count(None) // settings.n_threads()))  # type: ignore[assignment]
        parent = (sweep_folder / PARENT_FILE).read_text()
        with turn, console.progress_bars() if "BasicLauncher" in launcher else nullcontext():
            result = run_job(
                settings, folder, parent=parent, skip_finished=not settings.options.force
            )
        assert result is not None
        outcome |= {"metrics": result["metrics"], "caveat": result["data"]["caveat"]}
        scores = ", ".join(
            f"{name} {value:.4f}"
            for name, value in result["metrics"].items()
            if name.endswith("accuracy")
        )
        line = f"{'skipped, as it has finished before: ' if result.get('skipped') else ''}{scores or 'done'}"
    except Exception as error:
        outcome["error"] = console.explain(error) or traceback.format_exc()
        line = f"failed: {outcome['error']}"
    console.out.print(f"#{launch.job.num} {' '.join(launch.overrides.task)}: {line}")
    (folder / OUTCOME_FILE).write_text(json.dumps(outcome), "utf-8")
    return outcome.get("metrics", {}).get("dev_accuracy")


def summarise(outcomes: list[dict[str, Any]]) -> pd.DataFrame:
    """Mean and deviation over seeds. `best` marks, for each method on each task, the highest dev mean."""
    settings = pd.DataFrame([outcome["overrides"] for outcome in outcomes]).fillna("")
    varied = [name for name in settings if name != "seed" and settings[name].nunique() > 1]
    scores = pd.DataFrame([outcome["metrics"] for outcome in outcomes])
    scores = scores[
        [name for name in ("dev_accuracy", "cv_accuracy", "test_accuracy") if name in scores]
    ]
    groups = scores.assign(runs=1).groupby(
        [settings[name] for name in varied] or [0] * len(scores), sort=False
    )
    table = pd.concat(
        [groups.runs.sum(), *(groups[n].agg(["mean", "std"]).add_prefix(f"{n}_") for n in scores)],
        axis=1,
    )
    table = table.reset_index(drop=not varied)
    if judge := next(
        (f"{name}_mean" for name in ("dev_accuracy", "cv_accuracy") if name in scores), None
    ):
        task = [name for name in varied if not name.lstrip("+").startswith(COMPETING)]
        task = task if len(task) < len(varied) else [name for name in task if name != "method"]
        best = table.groupby(task)[judge].transform("max") if task else table[judge].max()
        table["best"] = (table[judge] == best).map({True: "*", False: ""})
    return table


@dataclass
class Sweep:
    store: Store
    parent: Run
    folder: Path

    @classmethod
    def start(cls, config: DictConfig) -> Sweep:
        """A repeated sweep goes on under its first parent."""
        store, overrides = (
            Store(Path(str(config.results_dir)).resolve()),
            list(config.hydra.overrides.task),
        )
        key = digest(
            sorted(o for o in overrides if o.partition("=")[0] not in WITHOUT_EFFECT_ON_RESULTS),
            code_version(),
        )
        parent = None if config.force else store.find(finished=False, sweep_key=key)
        parent = parent or store.start(f"sweep {' '.join(overrides)}"[:200], sweep_key=key)
        parent.describe(tags={"pid": os.getpid()})
        store.client.update_run(parent.id, "RUNNING")
        folder = Path(config.hydra.sweep.dir).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        (folder / PARENT_FILE).write_text(parent.id)
        return cls(store, parent, folder)

    def finish(self, interrupted: bool = False) -> bool:
        """Print the table. Returns whether every job succeeded."""
        paths = sorted(self.folder.rglob(OUTCOME_FILE), key=lambda path: (len(str(path)), path))
        outcomes = [json.loads(path.read_text("utf-8")) for path in paths]
        finished = [outcome for outcome in outcomes if "error" not in outcome]
        if finished:
            table = summarise(finished)
            table.to_csv(self.folder / "summary.csv", index=False)
            self.parent.log_file(self.folder / "summary.csv")
            shown = table.rename(columns=lambda name: name.replace("_accuracy_", " "))
            console.out.print("\n" + shown.to_string(index=False, float_format="%.4f", na_rep="-"))
            console.out.print(
                "* the best on dev"
                if "best" in table
                else "There is no dev set, so no setting is chosen."
            )
            for caveat in sorted({outcome["caveat"] for outcome in finished} - {""}):
                console.out.print(caveat, style="yellow")
        if failed := len(outcomes) - len(finished):
            console.out.print(
                f"{failed} of {len(outcomes)} jobs failed; their causes are above.", style="red"
            )
        self.store.client.set_terminated(
            self.parent.id, "KILLED" if interrupted else "FAILED" if failed else "FINISHED"
        )
        console.out.print(f"Folder: {self.folder}\nMLflow: {console.ui_command(self.store.uri)}")
        return not failed
