"""What a run's settings will take of memory and disk, and whether it is there."""

from __future__ import annotations

import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from measureprop._cache import Cache
from measureprop._checks import InputError
from measureprop.app.cluster import Cluster
from measureprop.app.plan import Demand, Plan, make_plan, size_text
from measureprop.app.schema import Settings
from measureprop.estimators.base import GraphClassifier, PartlyLabelledClassifier
from measureprop.estimators.propagation import PropagationClassifier
from measureprop.propagation.cpu.layout import Layout, storage_name


def _granted(memberships: Path, root: Path) -> Iterator[int]:
    """The memory limits of this process's control groups and their parents, in either version of the layout."""
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controller, group = line.split(":", 2)
        if controller in ("", "memory"):
            for folder in (Path(group[1:]), *Path(group[1:]).parents):
                with suppress(OSError, ValueError):
                    name = "memory.limit_in_bytes" if controller else "memory.max"
                    yield int((root / controller / folder / name).read_text())


def machine_memory(
    memberships: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> int:
    """Or less, if that is all that a container or a scheduler grants."""
    return min([psutil.virtual_memory().total, *_granted(memberships, root)])


def _bytes_under(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*.npy"):
        with suppress(OSError):  # another process may be replacing it
            total += path.stat().st_size
    return total


def check_disk(*needs: tuple[Path, int], advice: str = "") -> None:
    """Folders on one file system share its room."""
    by_device: dict[int, int] = defaultdict(int)
    for folder, n_bytes in needs:
        folder.mkdir(parents=True, exist_ok=True)
        by_device[folder.stat().st_dev] += max(n_bytes, 0)
    for folder, _ in needs:
        if (needed := by_device[folder.stat().st_dev]) > (free := shutil.disk_usage(folder).free):
            raise InputError(
                f"This run needs about {size_text(needed)} of disk, but {folder} has {size_text(free)} free. "
                f"Free some, or move results_dir. {advice}".strip()
            )


@dataclass
class Budget:
    settings: Settings
    cluster: Cluster
    cache: Cache
    scratch: Path

    def __post_init__(self) -> None:
        # The least of all ranks: they must arrive at the same plan, whatever machines they are on.
        self.memory = min(self.cluster.from_all(machine_memory() // self.cluster.ranks_on_host))

    @property
    def checkpoints(self) -> Path:
        return self.cache.root / "checkpoints"

    def _demand(
        self, n_rows: int, n_columns: int, n_classes: int, n_labelled: int, weights: Any
    ) -> Demand:
        estimator, options = self.settings.estimator(), self.settings.options
        ours, propagates = (
            isinstance(estimator, PartlyLabelledClassifier),
            isinstance(estimator, PropagationClassifier),
        )
        if hasattr(estimator, "_check_size"):
            estimator._check_size(n_rows)
        if not propagates:
            self.cluster.refuse(f"method={options.method['name']}")
        layout = Layout(max(n_classes, 2), storage_name(getattr(estimator, "dtype", None)))
        priors = (
            2
            * layout.n_classes
            * layout.arithmetic.itemsize
            * hasattr(getattr(estimator, "prior", None), "fit")
        )
        warm_start = 2 * layout.row_bytes * bool(options.tune.method or options.tune.graph)
        k = max(options.tune.graph.get("n_neighbors", [self.settings.graph.n_neighbors]))
        has_graph = isinstance(estimator, GraphClassifier)
        return Demand(
            n_rows=n_rows,
            n_columns=n_columns,
            n_neighbors=min(k, n_rows) if has_graph and weights is None else 0,
            n_given_edges=0 if weights is None else weights.nnz,
            stores_graph=has_graph and (weights is None or self.settings.graph.ordering != "none"),
            layout=layout,
            n_arrays=estimator._n_arrays() if propagates else 0,
            other_row_bytes=priors + warm_start if propagates else 0,
            method_memory=estimator._memory_needed(n_rows, n_columns, n_labelled) if ours else 0,
            n_ranks=self.cluster.size,
            checkpoints=options.checkpoint_seconds is not None,
        )

    def plan(
        self, n_rows: int, n_columns: int, n_classes: int, n_labelled: int = 0, weights: Any = None
    ) -> Plan:
        limit = int(self.settings.options.memory_limit or self.memory * 3 // 4)
        plan = make_plan(self._demand(n_rows, n_columns, n_classes, n_labelled, weights), limit)
        if plan.memory > self.memory:
            raise InputError(
                f"This run would take about {size_text(plan.memory)} of memory, but there is only "
                f"{size_text(self.memory)}. Lower memory_limit, so that it works from disk."
            )
        return plan

    def check_disk(self, plan: Plan, data_bytes: int = 0, has_graph: bool = False) -> None:
        """What an interrupted run has already stored counts towards the need."""
        root, kept = self.cache.root, data_bytes + plan.graph_disk * (not has_graph)
        if not has_graph:
            check_disk(
                (
                    root,
                    kept + plan.building_disk - _bytes_under(self.cache.parts_folder("neighbors")),
                )
            )
        check_disk(
            (root, kept + plan.checkpoint_disk - _bytes_under(self.checkpoints)),
            (self.scratch, plan.solver_disk),
            advice="method.dtype=int16 halves the solver's share, and checkpoint_seconds=null drops the checkpoints'.",
        )
