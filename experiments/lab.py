"""Runs an experiment's parts unless MLflow already holds them, and records its table there."""

from __future__ import annotations

import inspect
import logging
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from benchmarks.harness import hardware
from measureprop import InputError
from measureprop._storage import digest, file_digest
from measureprop._threads import limit_threads
from measureprop.app import console
from measureprop.app.record import code_version, recording
from measureprop.app.run import run
from measureprop.app.schema import Settings, compose_settings
from measureprop.app.task import Task
from measureprop.app.tracking import Store

Record = dict[str, Any]


@contextmanager
def _without_warnings() -> Iterator[None]:
    """The records keep what was missed or unconverged."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


ACCURACY_ALONE = ("export=false", "calibrate=false", "supervised_baseline=false")


class Lab:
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
        self.overrides = [f"{name}={value}" for name, value in keys.items()]
        self.n_threads = self.settings().n_threads()
        self.store = Store(self.folder)
        self._parent: str | None = None
        self._notes: dict[str, list[str]] = {}

    def settings(self, *overrides: str) -> Settings:
        return compose_settings(
            [*overrides, f"results_dir='{self.folder}'", *ACCURACY_ALONE, *self.overrides]
        )

    def task(self, *overrides: str) -> Task:
        task = Task.of(self.settings(*overrides))
        self.uses(task.dataset.title, task.dataset.caveat)
        return task

    def uses(self, title: str, caveat: str = "") -> None:
        if (line := f"{title}. {caveat}".strip()) not in self._notes["data"]:
            self._notes["data"].append(line)

    def skip(self, what: str) -> None:
        self._notes["skipped"].append(what)

    @contextmanager
    def if_available(self, what: str) -> Iterator[None]:
        """For a part whose data or package may be missing."""
        try:
            yield
        except InputError as error:
            self.skip(f"{what}. {error}")

    def job(self, *overrides: str) -> Record:
        """result.json of the ordinary command."""
        folder = self.folder / "runs" / datetime.now().strftime("%Y-%m-%d_%H-%M-%S_%f")
        options: dict[str, Any] = {
            "skip_finished": not self.force,
            "with_pictures": "tune=paper" in overrides,
        }
        result = run(self.settings(*overrides), folder, self.store, parent=self._parent, **options)
        self.uses(result["data"]["title"], result["data"]["caveat"])
        console.out.print(f"{' '.join(overrides)}: {result['metrics']['test_accuracy']:.4f}")
        return result

    def tuned_once(
        self, overrides: list[str], seeds: Iterable[int]
    ) -> Iterator[tuple[int, Record]]:
        """The paper's grid is searched on the first seed's dev set; its winner serves all seeds."""
        choice = ["tune=paper", *(self._quick_grid(overrides) if self.quick else [])]
        for seed in seeds:
            result = self.job(*overrides, *choice, f"seed={seed}")
            choice = chosen_overrides(result) or choice
            yield seed, result

    def _quick_grid(self, overrides: list[str]) -> list[str]:
        return [
            f"paper_grid.{name}={values[1::2] or values}"
            for name, values in self.settings(*overrides).options.paper_grid.items()
        ]

    def measure(
        self,
        function: Callable[..., Iterable[Record]],
        *arguments: Any,
        on: Task | None = None,
        curves: Any = None,
    ) -> list[Record]:
        """The rows that `function([on,] *arguments)` yields.

        `curves(row)` gives (name, value, step) points to log.
        """
        source = file_digest(Path(inspect.getfile(function)))
        data = on and [
            on.dataset.description(),
            on.settings.key(),
        ]
        key = digest(function.__name__, source, code_version(), arguments, data, hardware())
        name = " ".join(
            map(str, [function.__name__, *([on.dataset.title] if on else []), *arguments])
        )
        if (
            self.force
            or (rows := self.store.finished_json("rows.json", {"measure_key": key})) is None
        ):
            console.out.print(name)
            with recording(self.store, name, self._parent, measure_key=key) as run_id:
                rows = list(function(*([on] if on else []), *arguments))
                self.store.log_json(run_id, "rows.json", rows)
                if curves:
                    self.store.log_points(run_id, [point for row in rows for point in curves(row)])
        return rows

    def conduct(self, name: str, experiment: Callable[[Lab], Iterable[Record]]) -> None:
        self._notes = {"data": [], "skipped": []}
        with (
            recording(self.store, f"experiment {name}", experiment=name) as run_id,
            _without_warnings(),
            limit_threads(self.n_threads),
        ):
            self._parent = run_id
            rows = list(experiment(self))
            command = " ".join(
                ["python -m experiments", name, *["quick=true"] * self.quick, *self.overrides]
            )
            self.store.log_json(
                run_id,
                "table.json",
                {
                    "format_version": 1,
                    "rows": rows,
                    "command": command,
                    "hardware": hardware(),
                    **self._notes,
                },
            )


def chosen_overrides(result: Record) -> list[str]:
    return [f"{name}={value}" for name, value in result["chosen"].items()]
