"""From settings to a fitted estimator: data set, graph, method."""

from __future__ import annotations

import logging
import shutil
import time
import uuid
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from measureprop._cache import Cache
from measureprop._checks import InputError
from measureprop._progress import listener
from measureprop.app.budget import Budget, check_disk
from measureprop.app.cluster import ALONE, Cluster
from measureprop.app.meters import Stopwatch
from measureprop.app.plan import Plan
from measureprop.app.schema import GraphOptions, Settings
from measureprop.datasets.dataset import POOL, UNLABELED, Context, Dataset
from measureprop.estimators.base import GraphClassifier
from measureprop.estimators.propagation import PropagationClassifier
from measureprop.graph.graph import Graph, GraphSettings
from measureprop.graph.stored import GraphStore
from measureprop.propagation.cpu.mpi import MpiWorkspace
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.driver import Progress

logger = logging.getLogger(__name__)


class Stages:
    def __init__(self, settings: Settings, cluster: Cluster = ALONE, saved: Any = None) -> None:
        self.settings, self.cluster, self.watch, self.saved = settings, cluster, Stopwatch(), saved
        options = settings.options
        self.n_threads = settings.n_threads(cluster.ranks_on_host)
        self.cache = Cache(
            Path(options.cache_dir or settings.results_dir / "cache").resolve(),
            cluster.rank,
            cluster.size,
        )
        self.scratch = settings.results_dir / "scratch"
        self._common = self.scratch / cluster.from_all(uuid.uuid4().hex)[0]
        self._graphs: dict[GraphOptions, tuple[GraphStore, Graph]] = {}
        self.budget = Budget(settings, cluster, self.cache, self.scratch)
        self.bytes_sent = self._n_solves = 0
        self.iteration_seconds: np.ndarray = np.zeros(0)

    @property
    def refits(self) -> bool:
        """Whatever is handed to the user comes from a second fit, on all labels."""
        options = self.settings.options
        return self.dataset.exports and bool(
            options.export or options.save_model or options.suggest
        )

    def clean_up(self) -> None:
        if self.cluster.size > 1 and self.cluster.rank == 0:
            shutil.rmtree(self._common, ignore_errors=True)

    def _check_size(self, n_rows: int, n_columns: int, n_classes: int, data_bytes: int) -> None:
        """From the audio headers alone, before hours go into features."""
        if self.saved:
            check_disk((self.cache.root, data_bytes))
        else:
            self.budget.check_disk(self.budget.plan(n_rows, n_columns, n_classes), data_bytes)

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
        dataset, options, rows = self.dataset, self.settings.options, self.dataset.rows
        n_columns = rows.nnz // rows.shape[0] + 1 if hasattr(rows, "nnz") else rows.shape[1]
        n_classes, n_drawn = len(dataset.classes), options.fraction * np.sum(dataset.split == POOL)
        n_drawn = (options.labels_per_class or 0) * n_classes or n_drawn
        n_labelled = int(np.sum(dataset.split != UNLABELED) if self.refits else n_drawn)
        plan = self.budget.plan(rows.shape[0], n_columns, n_classes, n_labelled, dataset.weights)
        has_graph = not plan.graph_disk or self._store(self.settings.graph, plan).has_neighbors()
        self.budget.check_disk(plan, has_graph=has_graph)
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
            self.cluster.size * plan.n_pieces,
        )

    def graph(self, options: GraphOptions) -> Graph:
        if options not in self._graphs:
            dataset, store = self.dataset, self._store(options, self.plan)
            if options.temporal_weight and dataset.follows is None:
                raise InputError(
                    "graph.temporal_weight joins consecutive frames, so it needs a speech data set."
                )
            if dataset.weights is not None:
                with self.watch.stage("graph"):
                    graph = store.given(dataset.weights)
            else:
                with self.watch.stage("neighbors"):
                    found = store.neighbors()
                with self.watch.stage("graph"):
                    chain = (
                        None
                        if dataset.follows is None
                        else (dataset.follows, options.temporal_weight)
                    )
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
        seconds = self.settings.options.checkpoint_seconds
        shared: dict[str, Any] = {
            "n_threads": self.n_threads,
            "folder": self.scratch if self.plan.solves_on_disk else None,
            "n_pieces": self.plan.n_pieces,
        }
        if seconds is not None:
            shared.update(checkpoints=self.budget.checkpoints, checkpoint_seconds=seconds)
        if not self.cluster.comm:
            return Workspace(**shared)
        return MpiWorkspace(
            comm=self.cluster.comm, common=self._common / str(self._n_solves), **shared
        )

    def fit(
        self,
        estimator: Any,
        y: np.ndarray,
        options: GraphOptions,
        history: list[Progress] | None = None,
    ) -> None:
        rows, _ = self.dataset.rows, self.plan
        estimator.set_params(n_jobs=self.n_threads)
        if not isinstance(estimator, PropagationClassifier):
            if not self.dataset.details.get("has_features", True):
                raise InputError(
                    "This method needs feature columns; with edges alone use mp, sq_loss or poisson."
                )
            estimator.fit(
                rows,
                y,
                **(
                    {"graph": self.graph(options)} if isinstance(estimator, GraphClassifier) else {}
                ),
            )
            return
        report = listener.get() or (lambda *_: None)

        ends: list[float] = []

        def note(progress: Progress) -> None:
            report("iterations", progress.iteration, 0)
            assert history is not None
            if (
                history and progress.iteration <= history[-1].iteration
            ):  # the solve began again in float64
                history.clear()
            history.append(progress)
            ends.append(time.perf_counter())

        workspace = self._workspace()
        estimator._fit(
            rows, y, self.graph(options), None, None if history is None else note, workspace
        )
        self.iteration_seconds = np.diff(ends)
        self.bytes_sent = sum(workspace.from_all(getattr(workspace, "bytes_sent", 0)))
        if self.cluster.size > 1 and self.cluster.rank == 0:
            shutil.rmtree(self._common / str(self._n_solves - 1), ignore_errors=True)
        self._n_solves += 1
        report("iterations", 1, 1)
