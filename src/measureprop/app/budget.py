"""What a run's settings will take of memory and disk, and whether it is there."""

from __future__ import annotations

import logging
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from measureprop._cache import Cache
from measureprop._checks import InputError
from measureprop._plan import Demand, Plan, make_plan, size_text
from measureprop._rows import values_per_row
from measureprop.app.schema import Settings
from measureprop.datasets.dataset import Dataset
from measureprop.datasets.speech.output import SpeechOrigin
from measureprop.datasets.splits import POOL, UNLABELED
from measureprop.datasets.table.output import TableOrigin
from measureprop.graph.pipeline import Pipeline
from measureprop.runtime import Runtime

WORTH_MENTIONING = 1e9  # bytes
# Upper bounds on what a run writes beside its cache, in bytes.
RECORD_BYTES = 5_000_000  # the MLflow store and the pictures
EXPORTED_PER_ROW = 200  # a table's line, or a frame's part of a TextGrid and a CTM
EXPORTED_PER_ARRAY_ROW = 40
logger = logging.getLogger(__name__)


def _granted(memberships: Path, root: Path) -> Iterator[int]:
    """The memory limits of this process's control groups and their parents, in either version."""
    if not memberships.exists():
        return
    for line in memberships.read_text().splitlines():
        _, controller, group = line.split(":", 2)
        if controller not in ("", "memory"):
            continue
        name = "memory.limit_in_bytes" if controller else "memory.max"
        for folder in (Path(group[1:]), *Path(group[1:]).parents):
            with suppress(OSError, ValueError):
                yield int((root / controller / folder / name).read_text())


def machine_memory(
    memberships: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> int:
    """Or less, if that is all that a container or a scheduler grants."""
    return min([psutil.virtual_memory().total, *_granted(memberships, root)])


def _bytes_under(folder: Path | None) -> int:
    total = 0
    for path in folder.rglob("*.npy") if folder else ():
        with suppress(OSError):  # another process may be replacing it
            total += path.stat().st_size
    return total


def check_disk(*needs: tuple[Path, int], advice: str = "") -> None:
    """Refuse if the folders lack room for these bytes. Those on one file system share it."""
    by_device: dict[int, int] = defaultdict(int)
    for folder, n_bytes in needs:
        folder.mkdir(parents=True, exist_ok=True)
        by_device[folder.stat().st_dev] += max(n_bytes, 0)
    for folder, _ in needs:
        needed = by_device[folder.stat().st_dev]
        free = shutil.disk_usage(folder).free
        if needed > free:
            raise InputError(
                f"This run needs about {size_text(needed)} of disk, but {folder} has "
                f"{size_text(free)} free. Free some, or move results_dir. {advice}".strip()
            )


def labels_everything(settings: Settings, dataset: Dataset) -> bool:
    """Whatever is handed to the user comes from a second fit, on all labels."""
    options = settings.options
    return dataset.exports and bool(
        options.export or options.save_model or options.suggest or options.suspects
    )


def most_labels(settings: Settings, dataset: Dataset) -> int:
    """How many labels any fit of the run will be given."""
    options = settings.options
    if labels_everything(settings, dataset):
        return int(np.sum(dataset.split != UNLABELED))
    if options.labels_per_class:
        return options.labels_per_class * len(dataset.classes)
    return int(options.fraction * np.sum(dataset.split == POOL))


def _output_bytes(settings: Settings, dataset: Dataset) -> int:
    """An upper bound on the disk that a run's exports, saved model and record take."""
    options, origin = settings.options, dataset.origin
    n_rows, n_classes = len(dataset.labels), len(dataset.classes)
    per_row = 0
    if dataset.exports and options.export:
        is_array = not isinstance(origin, SpeechOrigin | TableOrigin | None)
        per_row = EXPORTED_PER_ARRAY_ROW if is_array else EXPORTED_PER_ROW
        if isinstance(origin, SpeechOrigin) and origin.posteriors != "none":
            per_row += 4 * n_classes
    if options.save_model and settings.method.takes_graph:  # it holds the rows and their answers
        per_row += 8 * (values_per_row(dataset.rows) + n_classes)
    return RECORD_BYTES + n_rows * per_row


@dataclass(frozen=True)
class Budget:
    """`memory` is what each rank has."""

    settings: Settings
    runtime: Runtime
    memory: int

    def _plan(
        self, n_rows: int, n_columns: int, n_classes: int, n_labelled: int, n_edges: int | None
    ) -> Plan:
        """`n_edges` is of the data set's own graph, if it has one."""
        method, tune = self.settings.method, self.settings.options.tune
        searches = method.takes_graph and n_edges is None
        n_neighbors = max(tune.graph.get("n_neighbors", [self.settings.graph.n_neighbors]))
        demand = Demand(
            n_rows=n_rows,
            n_columns=n_columns,
            n_classes=n_classes,
            n_neighbors=min(n_neighbors, n_rows) if searches else 0,
            n_given_edges=n_edges or 0,
            stores_graph=searches
            or (method.takes_graph and self.settings.graph.ordering != "none"),
            footprint=method.footprint(
                n_rows=n_rows,
                n_columns=n_columns,
                n_classes=n_classes,
                n_labelled=n_labelled,
                tuned=tune.has_grid,
            ),
            n_ranks=self.runtime.n_ranks,
            checkpoints=self.runtime.checkpoint_seconds is not None,
        )
        plan = make_plan(demand, self.runtime.memory_bytes)
        if plan.memory > self.memory:
            raise InputError(
                f"This run would take about {size_text(plan.memory)} of memory, but there is only "
                f"{size_text(self.memory)}. Lower memory_limit, so that it works from disk."
            )
        return plan

    def _check_disk(
        self, plan: Plan, data_bytes: int, has_graph: bool, output_bytes: int = 0
    ) -> None:
        """What an interrupted run has already stored counts towards the need."""
        cache = Cache.of(self.runtime)
        assert cache.root is not None
        kept = data_bytes
        if not has_graph:
            kept += plan.graph_disk
            building = plan.building_disk - _bytes_under(cache.parts_folder("neighbors"))
            check_disk((cache.root, kept + building))
        checkpoints = plan.checkpoint_disk - _bytes_under(self.runtime.checkpoint_path)
        check_disk(
            (cache.root, kept + checkpoints),
            (self.runtime.scratch_path, plan.solver_disk),
            (self.settings.results_dir, output_bytes),
            advice="method.dtype=int16 halves the solver's share, and checkpoint_seconds=null "
            "drops the checkpoints'.",
        )

    def check_ahead(self, n_rows: int, n_columns: int, n_classes: int, data_bytes: int) -> None:
        """Refuse data of about this size, before it is computed."""
        assert self.runtime.cache_path is not None
        if self.settings.options.load_model:
            check_disk((self.runtime.cache_path, data_bytes))
        else:
            plan = self._plan(n_rows, n_columns, n_classes, n_labelled=0, n_edges=None)
            self._check_disk(plan, data_bytes, has_graph=False)

    def plan_for(self, dataset: Dataset) -> Plan:
        """Where each stage will work. Refuses what can't fit."""
        plan = self._plan(
            n_rows=dataset.rows.shape[0],
            n_columns=values_per_row(dataset.rows),
            n_classes=len(dataset.classes),
            n_labelled=most_labels(self.settings, dataset),
            n_edges=None if dataset.weights is None else dataset.weights.nnz,
        )
        has_graph = not plan.graph_disk
        if plan.demand.n_neighbors:
            pipeline = Pipeline(
                dataset.rows,
                self.settings.graph,
                self.runtime,
                dataset.fingerprint,
                column_scales=dataset.column_scales.scales if dataset.column_scales else None,
            )
            has_graph = pipeline.has_neighbors()
        output_bytes = _output_bytes(self.settings, dataset)
        self._check_disk(plan, 0, has_graph, output_bytes)
        if plan.shard_rows or plan.solves_on_disk or plan.memory > WORTH_MENTIONING:
            logger.info("%s", plan.describe(dataset.cached_bytes + output_bytes))
        return plan
