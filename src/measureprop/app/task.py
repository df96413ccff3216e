"""The start of every run: where it works, its data, and its plan."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from measureprop._cache import Cache
from measureprop._checks import InputError
from measureprop._plan import Plan
from measureprop._progress import stage
from measureprop._storage import digest
from measureprop.app.budget import Budget, machine_memory
from measureprop.app.cluster import ALONE, Cluster
from measureprop.app.schema import Settings
from measureprop.app.sources import Features
from measureprop.datasets.column_scales import Tested
from measureprop.datasets.dataset import Context, Dataset
from measureprop.graph.graph import Graph
from measureprop.graph.settings import GraphSettings
from measureprop.runtime import Runtime

DEFAULT_MEMORY_SHARE = 0.75


def budget_for(settings: Settings, cluster: Cluster = ALONE) -> Budget:
    """The runtime that the settings ask for, on this machine."""
    options = settings.options
    # The least of all ranks: they must arrive at the same plan, whatever machines they are on.
    memory = min(cluster.from_all(machine_memory() // cluster.ranks_on_host))
    cache_dir = Path(options.cache_dir or settings.results_dir / "cache")
    runtime = Runtime(
        threads=settings.n_threads(cluster.ranks_on_cores),
        memory_limit=int(options.memory_limit or DEFAULT_MEMORY_SHARE * memory),
        cache_dir=cache_dir.expanduser().resolve(),
        scratch_dir=settings.results_dir / "scratch",
        checkpoint_seconds=options.checkpoint_seconds,
        comm=cluster.comm,
    )
    return Budget(settings, runtime, memory)


def load_dataset(
    budget: Budget, features: Features, preprocessing: dict[str, Any] | None = None
) -> Dataset:
    """`features` and `preprocessing` are a saved model's, if one is applied."""
    settings = budget.settings
    context = Context(
        cache=Cache.of(budget.runtime),
        features=features.recipe,
        features_code=features.code,
        seed=settings.options.seed,
        n_threads=budget.runtime.n_threads,
        preprocessing=preprocessing,
        check_size=budget.check_ahead,
    )
    with stage("data"):
        dataset = settings.source.load(context)
    dataset.cached_bytes = context.cache.used_bytes()
    return dataset


@dataclass(frozen=True)
class Task:
    """All that is settled before a method is fitted."""

    settings: Settings
    runtime: Runtime
    dataset: Dataset
    plan: Plan
    _last_graph: dict[str, Graph] = field(default_factory=dict, init=False)

    @classmethod
    def planned(cls, budget: Budget, dataset: Dataset) -> Task:
        """Refuses a method or an output that doesn't suit the data."""
        settings = budget.settings
        if settings.method.needs_features and not dataset.has_features:
            raise InputError(
                "This method needs feature columns; with edges alone use mp, sq_loss, poisson "
                "or mbo."
            )
        if settings.options.save_model and dataset.weights is not None:
            raise InputError(
                "A model on dataset.edges can't place new rows in its graph, so it can't be saved."
            )
        return cls(settings, budget.runtime, dataset, budget.plan_for(dataset))

    @classmethod
    def of(cls, settings: Settings) -> Task:
        """Load and plan in one step, in one process."""
        budget = budget_for(settings)
        return cls.planned(budget, load_dataset(budget, settings.features))

    def irrelevant_columns(self, y: np.ndarray | None) -> list[Tested]:
        """The table's columns that the graph leaves out when it is given these labels."""
        dataset = self.dataset
        if y is None or dataset.column_scales is None or dataset.weights is not None:
            return []
        return dataset.column_scales.irrelevant(dataset.rows, y)

    def graph(
        self, settings: GraphSettings | None = None, y: np.ndarray | None = None
    ) -> Graph | None:
        """The graph for a fit on the labels `y`, or None if the method takes no graph.

        The labels choose among a table's columns, so `y` must not hold any that will be scored.
        """
        if not self.settings.method.takes_graph:
            return None
        settings = settings or self.settings.graph
        columns = self.dataset.column_scales
        scales = columns.without(self.irrelevant_columns(y)) if columns else None
        key = digest(asdict(settings), scales)
        if key not in self._last_graph:
            self._last_graph.clear()
            self._last_graph[key] = self._build_graph(settings, scales)
        return self._last_graph[key]

    def _build_graph(self, settings: GraphSettings, column_scales: np.ndarray | None) -> Graph:
        dataset = self.dataset
        if settings.temporal_weight and dataset.follows is None:
            raise InputError(
                "graph.temporal_weight joins consecutive frames, so it needs a speech data set."
            )
        if dataset.weights is not None:
            return Graph.from_weights(
                dataset.weights,
                ordering=settings.ordering,
                runtime=self.runtime,
                cache_key=dataset.fingerprint,
                n_parts=self.plan.n_parts,
            )
        return Graph.build(
            dataset.rows,
            **asdict(settings),
            column_scales=column_scales,
            follows=dataset.follows,
            runtime=self.runtime,
            cache_key=dataset.fingerprint,
            n_parts=self.plan.n_parts,
        )
