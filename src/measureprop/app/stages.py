"""From settings to a fitted estimator: data set, graph, method."""

from __future__ import annotations

import logging
import shutil
import uuid
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from measureprop._checks import InputError
from measureprop._progress import listener
from measureprop._storage import Cache
from measureprop.app.cluster import ALONE, Cluster
from measureprop.app.meters import Stopwatch
from measureprop.app.plan import Plan, check_disk, default_limit, make_plan
from measureprop.app.schema import GraphOptions, Settings
from measureprop.datasets.dataset import Context, Dataset
from measureprop.estimators.base import GraphClassifier
from measureprop.estimators.propagation import PropagationClassifier
from measureprop.graph.graph import Graph, GraphSettings
from measureprop.graph.stored import GraphStore
from measureprop.propagation.driver import Progress, Workspace
from measureprop.propagation.mpi import MpiWorkspace
from measureprop.propagation.rows import Layout, storage_name

logger = logging.getLogger(__name__)


class Stages:
    def __init__(self, settings: Settings, cluster: Cluster = ALONE, saved: Any = None) -> None:
        self.settings, self.cluster, self.watch, self.saved = settings, cluster, Stopwatch(), saved
        options = settings.options
        self.n_threads = settings.n_threads(cluster.ranks_on_host)
        self.cache = Cache(
            Path(options.cache_dir or settings.results_dir / "cache").resolve(), cluster.rank, cluster.size
        )
        self.limit = int(options.memory_limit or default_limit() // cluster.ranks_on_host)
        self.scratch = settings.results_dir / "scratch"
        self._common = self.scratch / (cluster.comm.bcast(uuid.uuid4().hex) if cluster.comm else "unused")
        self._graphs: dict[GraphOptions, tuple[GraphStore, Graph]] = {}
        self.bytes_sent = 0

    def clean_up(self) -> None:
        if self.cluster.size > 1 and self.cluster.rank == 0:
            shutil.rmtree(self._common, ignore_errors=True)

    def _plan(self, n_rows: int, n_columns: int, n_classes: int) -> Plan:
        estimator = self.settings.estimator()
        if hasattr(estimator, "_check_size") and not self.saved:
            estimator._check_size(n_rows)
        if not isinstance(estimator, PropagationClassifier):
            self.cluster.refuse(f"method={self.settings.options.method['name']}")
        layout = Layout(max(n_classes, 2), storage_name(getattr(estimator, "dtype", None)))
        n_arrays = estimator._n_arrays() if isinstance(estimator, PropagationClassifier) else 0
        return make_plan(
            n_rows, n_columns, self.settings.graph.n_neighbors, layout, n_arrays, self.limit, self.cluster.size
        )

    def _check_size(self, n_rows: int, n_columns: int, stored_bytes: int) -> None:
        """From the audio headers alone, before hours go into features."""
        plan = self._plan(n_rows, n_columns, n_classes=2)
        check_disk(self.cache.root, stored_bytes + plan.graph_disk + plan.solver_disk)

    @cached_property
    def dataset(self) -> Dataset:
        context = Context(
            cache=self.cache,
            features=self.saved.features if self.saved else self.settings.features,
            seed=self.settings.options.seed,
            n_threads=self.n_threads,
            learnt=self.saved.learnt if self.saved else None,
            ignored=self.settings.results_dir,
            check_size=self._check_size,
        )
        with self.watch.stage("data"):
            return self.settings.source.load(context)

    @cached_property
    def plan(self) -> Plan:
        rows = self.dataset.rows
        n_columns = rows.nnz // rows.shape[0] + 1 if hasattr(rows, "nnz") else rows.shape[1]
        plan = self._plan(rows.shape[0], n_columns, len(self.dataset.classes))
        is_built = self._store(self.settings.graph, plan).has_neighbors()
        check_disk(self.cache.root, plan.solver_disk + (0 if is_built else plan.graph_disk))
        if plan.shard_rows or plan.solves_on_disk or plan.memory > 1e9:
            logger.info("%s", plan.describe())
        return plan

    def _store(self, options: GraphOptions, plan: Plan) -> GraphStore:
        settings = GraphSettings(
            **{name: value for name, value in asdict(options).items() if name != "temporal_weight"}
        )
        return GraphStore(
            self.dataset.rows,
            self.dataset.fingerprint,
            settings,
            self.cache,
            self.n_threads,
            plan.shard_rows,
            self.scratch,
        )

    def graph(self, options: GraphOptions) -> Graph:
        if options not in self._graphs:
            dataset, store = self.dataset, self._store(options, self.plan)
            if options.temporal_weight and dataset.follows is None:
                raise InputError("graph.temporal_weight joins consecutive frames, so it needs a speech data set.")
            if dataset.weights is not None:
                graph = Graph.from_weights(dataset.weights, ordering=options.ordering, n_jobs=self.n_threads)
            else:
                with self.watch.stage("neighbors"):
                    found = store.neighbors()
                with self.watch.stage("graph"):
                    chain = None if dataset.follows is None else (dataset.follows, options.temporal_weight)
                    graph = store.graph(found, chain if options.temporal_weight else None)
            self._graphs = {options: (store, graph)}
        return self._graphs[options][1]

    def outside_rows(self, estimator: Any, options: GraphOptions) -> Any:
        """The test rows outside the graph, with their cached neighbours if the method votes."""
        if not isinstance(estimator, PropagationClassifier):
            return self.dataset.outside_rows
        with self.watch.stage("neighbors"):
            store, graph = self._graphs[options]
            return store.searched(graph, self.dataset.outside_rows, estimator.induction_neighbors)

    def _workspace(self) -> Workspace:
        shared: dict[str, Any] = {
            "n_threads": self.n_threads,
            "folder": self.scratch if self.plan.solves_on_disk else None,
            "checkpoints": self.cache.root / "checkpoints",
            "checkpoint_seconds": self.settings.options.checkpoint_seconds,
        }
        return (
            MpiWorkspace(comm=self.cluster.comm, common=self._common, **shared)
            if self.cluster.comm
            else Workspace(**shared)
        )

    def fit(self, estimator: Any, y: np.ndarray, options: GraphOptions, history: list[Progress] | None = None) -> None:
        rows, _ = self.dataset.rows, self.plan
        estimator.set_params(n_jobs=self.n_threads)
        if not isinstance(estimator, PropagationClassifier):
            if not self.dataset.details.get("has_features", True):
                raise InputError("This method needs feature columns; with edges alone use mp, sq_loss or poisson.")
            estimator.fit(rows, y, **({"graph": self.graph(options)} if isinstance(estimator, GraphClassifier) else {}))
            return
        report = listener.get() or (lambda *_: None)

        def note(progress: Progress) -> None:
            report("iterations", progress.iteration, 0)
            assert history is not None
            if history and progress.iteration <= history[-1].iteration:  # the solve began again in float64
                history.clear()
            history.append(progress)

        workspace = self._workspace()
        estimator._fit(rows, y, self.graph(options), None, None if history is None else note, workspace)
        self.bytes_sent = sum(workspace.from_all(getattr(workspace, "bytes_sent", 0)))
        report("iterations", 1, 1)
