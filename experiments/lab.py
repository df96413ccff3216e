"""The options of `python -m experiments`, and the record of what an experiment did."""

import inspect
import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd

from experiments.settings import compose_settings, load_dataset
from experiments.timing import timed
from experiments.trials import TRIALS_VERSION, read_trials, write_trials
from measureprop import InputError
from measureprop.app.config.schema import Settings
from measureprop.app.report import console
from measureprop.app.study.folder import read_json, write_json
from measureprop.app.study.plan import SKIPPED_WORK
from measureprop.app.tracking.record import (
    find_versions,
    hash_source,
    make_provenance_tags,
    record_run,
)
from measureprop.app.tracking.store import Store
from measureprop.app.tracking.store_location import StoreError, read_tracking_uri
from measureprop.core.dataset import Dataset
from measureprop.runtime.resources import describe_hardware
from measureprop.runtime.storage import digest, file_digest
from measureprop.runtime.threads import limit_threads
from measureprop.utils.checks import check_number
from measureprop.utils.warnings import filter_warnings

Record = dict[str, Any]
FORMER_NAMES = {"fractions": ["timit_fractions"]}  # as the first release tagged its MLflow runs
PAPERS_GRAPH = "graph.one_sided=1"  # The papers don't weaken an edge that only one end lists.


class Lab:
    """Runs experiments with the command's options, and notes their data, time and skipped parts."""

    def __init__(self, overrides: list[str]) -> None:
        keys = dict(override.split("=", 1) for override in overrides)
        flags = {name: keys.pop(name, "false").lower() for name in ("quick", "force", "draw_only")}
        for name, value in flags.items():
            if value not in ("true", "false"):
                raise InputError(f"{name} must be true or false; got {value!r}.")
        self.quick, self.force, self.draw_only = (value == "true" for value in flags.values())
        default_folder = "results/quick" if self.quick else "results"
        self.folder = Path(keys.pop("results_dir", default_folder)).resolve()
        self.speech_root = keys.pop("speech_root", os.environ.get("SPEECH_ROOT"))
        minutes = pd.to_numeric(keys.pop("minutes", "inf"), errors="coerce")
        check_number("minutes", min(minutes, 1e9), at_least=0)
        self._is_timed = bool(minutes < float("inf"))
        self._deadline = time.monotonic() + 60 * minutes
        self.overrides = [f"{name}={value}" for name, value in keys.items()]
        self.n_threads = self.compose().count_threads()
        self._notes: dict[str, list[str]] = {}
        self._skipped_parts: list[str] = []  # MLflow gets these, as the causes may name files.
        self.seconds = 0.0  # This includes the parts that an earlier command finished.

    @cached_property
    def store(self) -> Store:
        return Store(self.folder)

    def compose(self, *overrides: str) -> Settings:
        """Return the settings of these overrides, followed by those of the command line."""
        own = [f"results_dir={self.folder}", *(f"{key}=false" for key in SKIPPED_WORK)]
        return compose_settings([PAPERS_GRAPH, *overrides, *own, *self.overrides])

    def list_study_arguments(self) -> list[str]:
        """Return the arguments that pass the options, and the time that is left, to a study."""
        minutes = max(self._deadline - time.monotonic(), 0) / 60
        own = [f"results_dir={self.folder}", f"force={self.force}"]
        return own + [f"minutes={minutes}"] * self._is_timed + self.overrides

    def load_dataset(self, settings: Settings) -> Dataset:
        """Load a data set, and name it in the report."""
        dataset = load_dataset(settings)
        self.note_data(dataset.title, dataset.origin.caveat)
        return dataset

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

    def run_part(
        self, function: Callable[..., Iterable[Record]], *arguments: Any, on: Settings | None = None
    ) -> list[Record]:
        """Return the rows that the function yields, computing them only if none are saved.

        This is for work that is not a study. If `on` is given, it is the first argument.
        """
        source = file_digest(Path(inspect.getfile(function)))
        data = on and [self.load_dataset(on).description(), on.make_key()]
        key = digest(function.__name__, source, hash_source(), arguments, data, describe_hardware())
        path = self.folder / "cache" / "experiments" / f"{key}.json"
        if self.force or not read_json(path):
            if time.monotonic() > self._deadline:
                raise InputError("The time in minutes= ran out; run the command again to add it.")
            seconds, rows = timed(list, function(on, *arguments) if on else function(*arguments))
            path.parent.mkdir(parents=True, exist_ok=True)
            write_json(path, {"rows": rows, "seconds": seconds})
            console.out.print(f"{function.__name__}: {seconds:.0f} s")
        saved = read_json(path)
        self.seconds += saved["seconds"]
        return saved["rows"]

    def run_experiment(self, name: str, experiment: Callable[[Self], Iterable[Record]]) -> None:
        self._notes, self._skipped_parts, self.seconds = {"data": [], "skipped": []}, [], 0.0
        with (
            record_run(self.store, f"experiment {name}", experiment=name) as run_id,
            filter_warnings("ignore"),  # The trials record what was skipped or didn't converge.
            ExitStack() as stack,
            limit_threads(self.n_threads),
        ):
            logging.disable(logging.WARNING)
            stack.callback(logging.disable, logging.NOTSET)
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
                "seconds": round(self.seconds),
                "commit": make_provenance_tags()["mlflow.source.git.commit"],
                "versions": find_versions(),
                **self._notes,
            }
            self.store.log_json(run_id, "table.json", record | {"skipped": self._skipped_parts})
        write_trials(self.folder, name, record)
        if failure := self.store.get_failure():
            raise StoreError(failure)

    def recover(self, name: str) -> None:
        """Write the trial files of an experiment whose only record is in MLflow."""
        has_store = read_tracking_uri() or (self.folder / "mlflow.db").exists()
        for tag in (name, *FORMER_NAMES.get(name, ())):
            if has_store and read_trials(self.folder, name) is None:
                record = self.store.read_latest_json("table.json", {"experiment": tag})
                if record is not None:
                    write_trials(self.folder, name, record)
