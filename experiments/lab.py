"""Runs an experiment's parts unless MLflow already holds them, and keeps its trials."""

from __future__ import annotations

import inspect
import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from experiments.job import Job, compose_settings
from experiments.trials import TRIALS_VERSION, read_trials, write_trials
from measureprop import InputError
from measureprop.app.config.schema import Settings
from measureprop.app.report import console
from measureprop.app.tracking.record import (
    find_versions,
    hash_source,
    log_data,
    make_provenance_tags,
    record_run,
)
from measureprop.app.tracking.store import Store
from measureprop.app.tracking.store_location import StoreError, read_tracking_uri
from measureprop.runtime.resources import describe_hardware
from measureprop.runtime.storage import digest, file_digest
from measureprop.runtime.threads import limit_threads
from measureprop.utils.checks import check_number
from measureprop.utils.warnings import filter_warnings

Record = dict[str, Any]


@contextmanager
def _without_warnings() -> Iterator[None]:
    """Silence warnings. The trials record what was skipped or didn't converge."""
    logging.disable(logging.WARNING)
    try:
        with filter_warnings("ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


STORED_AS = {"fractions": ["timit_fractions"]}  # other tags in MLflow records of version 1
PAPERS_GRAPH = "graph.one_sided=1"
ACCURACY_ALONE = ("export=false", "calibrate=false", "supervised_baseline=false")


class Lab:
    """The options of `python -m experiments`, and the store of the measurements."""

    def __init__(self, overrides: list[str]) -> None:
        keys = dict(override.split("=", 1) for override in overrides)
        flags = {name: keys.pop(name, "false").lower() for name in ("quick", "force", "draw_only")}
        for name, value in flags.items():
            if value not in ("true", "false"):
                raise InputError(f"{name} must be true or false; got {value!r}.")
        self.quick, self.force, self.draw_only = (value == "true" for value in flags.values())
        self.folder = Path(
            keys.pop("results_dir", "results/quick" if self.quick else "results")
        ).resolve()
        self.speech_root = keys.pop("speech_root", os.environ.get("SPEECH_ROOT"))
        minutes = pd.to_numeric(keys.pop("minutes", "inf"), errors="coerce")
        check_number("minutes", min(minutes, 1e9), at_least=0)
        self._is_timed = bool(minutes < float("inf"))
        self._deadline = time.monotonic() + 60 * minutes
        self.overrides = [f"{name}={value}" for name, value in keys.items()]
        self.n_threads = self.settings().count_threads()
        self._parent: str | None = None
        self._notes: dict[str, list[str]] = {}
        self._skipped_parts: list[str] = []  # for MLflow, as the causes may name users' files
        self._seconds = 0.0  # of all parts, including those that an earlier command finished

    @cached_property
    def store(self) -> Store:
        return Store(self.folder)

    def settings(self, *overrides: str) -> Settings:
        return compose_settings(
            [
                PAPERS_GRAPH,
                *overrides,
                f"results_dir={self.folder}",
                *ACCURACY_ALONE,
                *self.overrides,
            ]
        )

    def list_study_arguments(self) -> list[str]:
        minutes = max(self._deadline - time.monotonic(), 0) / 60
        own = [f"results_dir={self.folder}", f"force={self.force}"]
        return own + [f"minutes={minutes}"] * self._is_timed + self.overrides

    def count_seconds(self, seconds: float) -> None:
        self._seconds += seconds

    def job(self, *overrides: str) -> Job:
        job = Job.of(self.settings(*overrides))
        self.note_data(job.dataset.title, job.dataset.origin.caveat)
        return job

    def note_data(self, title: str, caveat: str = "") -> None:
        if (line := f"{title}. {caveat}".strip()) not in self._notes["data"]:
            self._notes["data"].append(line)

    def skip(self, what: str, cause: InputError | str | None = None) -> None:
        self._notes["skipped"].append(f"{what}. {cause}" if cause else what)
        self._skipped_parts.append(what)

    @contextmanager
    def if_available(self, what: str) -> Iterator[None]:
        """Skip this block if its data or a package is missing, or if no time is left."""
        try:
            yield
        except InputError as error:
            self.skip(what, error)

    def measure(
        self, function: Callable[..., Iterable[Record]], *arguments: Any, on: Job | None = None
    ) -> list[Record]:
        """Return the rows that `function([on,] *arguments)` yields, from MLflow if it has them."""
        source = file_digest(Path(inspect.getfile(function)))
        data = on and [on.dataset.description(), on.settings.make_key()]
        key = digest(function.__name__, source, hash_source(), arguments, data, describe_hardware())
        tags = {"measure_key": key}
        rows = None if self.force else self.store.read_latest_json("rows.json", tags)
        if rows is not None:
            self._seconds += self.store.read_latest_json("seconds.json", tags) or 0
            return rows
        if time.monotonic() > self._deadline:
            raise InputError("The time given by minutes= ran out; run the command again to add it.")
        name = f"{function.__name__} {on.settings.title}" if on else function.__name__
        with record_run(self.store, name, self._parent, **tags) as run_id:
            if on:
                log_data(self.store, run_id, on.dataset.description())
            start = time.perf_counter()
            rows = list(function(*([on] if on else []), *arguments))
            seconds = time.perf_counter() - start
            self.store.log_json(run_id, "rows.json", rows)
            self.store.log_json(run_id, "seconds.json", seconds)
            self._seconds += seconds
        if failure := self.store.get_failure():  # the record is what lets an experiment be resumed
            raise StoreError(failure)
        console.out.print(f"{name}: {seconds:.0f} s")
        return rows

    def run_experiment(self, name: str, experiment: Callable[[Lab], Iterable[Record]]) -> None:
        self._notes, self._skipped_parts, self._seconds = {"data": [], "skipped": []}, [], 0.0
        with (
            record_run(self.store, f"experiment {name}", experiment=name) as run_id,
            _without_warnings(),
            limit_threads(self.n_threads),
        ):
            self._parent = run_id
            rows = []
            with self.if_available("the rest") if self._is_timed else nullcontext():
                for row in experiment(self):
                    rows.append(row)
            shown = [one for one in self.overrides if not one.startswith("cache_dir=")]
            command = ["python -m experiments", name, *["quick=true"] * self.quick, *shown]
            record = {
                "format_version": TRIALS_VERSION,
                "rows": rows,
                "command": " ".join(command),
                "hardware": describe_hardware(),
                "seconds": round(self._seconds),
                "commit": make_provenance_tags()["mlflow.source.git.commit"],
                "versions": find_versions(),
                **self._notes,
            }
            self.store.log_json(run_id, "table.json", record | {"skipped": self._skipped_parts})
        write_trials(self.folder, name, record)

    def recover(self, name: str) -> None:
        """Write the trial files of an experiment whose only record is in MLflow."""
        has_store = read_tracking_uri() or (self.folder / "mlflow.db").exists()
        for tag in (name, *STORED_AS.get(name, ())):
            if has_store and read_trials(self.folder, name) is None:
                record = self.store.read_latest_json("table.json", {"experiment": tag})
                if record is not None:
                    write_trials(self.folder, name, record)
