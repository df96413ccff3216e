"""Checking before the work that a fit has the memory and the disk space that it needs."""

import logging
from dataclasses import dataclass, replace

from measureprop.core.dataset import Dataset
from measureprop.core.rows import values_per_row
from measureprop.datasets.arrays import ArrayOrigin
from measureprop.estimators.method import Method
from measureprop.graph.pipeline import Pipeline
from measureprop.graph.settings import GraphSettings
from measureprop.labelling.options import FitOptions
from measureprop.model_selection.task import Task, plan_for, sizes_of
from measureprop.model_selection.tuning import Grid
from measureprop.runtime.cache import Cache
from measureprop.runtime.plan import Plan, Sizes, size_text
from measureprop.runtime.resources import bytes_under, check_disk
from measureprop.runtime.settings import Runtime
from measureprop.speech.aligning import text_of
from measureprop.speech.corpus.output import SpeechOrigin
from measureprop.utils.checks import InputError, setting

ANNOUNCED_BYTES = 1e9  # A plan that takes more memory than this is logged.
# Upper bounds on what is written beside the cache, in bytes.
RECORD_BYTES = 5_000_000  # the MLflow store and the pictures
EXPORTED_PER_ROW = 200  # a table's line, or a frame's part of a TextGrid and a CTM
EXPORTED_PER_ARRAY_ROW = 40
logger = logging.getLogger(__name__)


def _export_bytes(dataset: Dataset) -> int:
    origin = dataset.origin
    per_row = EXPORTED_PER_ARRAY_ROW if isinstance(origin, ArrayOrigin) else EXPORTED_PER_ROW
    if isinstance(origin, SpeechOrigin) and origin.posteriors != "none":
        per_row += 4 * len(dataset.classes)
    return per_row * len(dataset.labels)


@dataclass(frozen=True)
class Budget:
    """The settings that decide how much memory and disk a fit takes."""

    method: Method
    graph: GraphSettings
    grid: Grid
    options: FitOptions
    runtime: Runtime
    memory: int  # the bytes that each rank has

    def _plan(self, sizes: Sizes, n_edges: int | None = None) -> Plan:
        method, memory = self.method, self.memory
        if self.grid and method.is_ours and method.starts_warm:
            method = method.with_changes({"warm_start": True})
        n_neighbors = max(self.grid.graph.get("n_neighbors", [self.graph.n_neighbors]))
        graph = replace(self.graph, n_neighbors=n_neighbors)
        plan = plan_for(method, graph, self.runtime, sizes, n_edges)
        if plan.memory > memory:
            raise InputError(
                f"This run would take about {size_text(plan.memory)} of memory, but there is only "
                f"{size_text(memory)}. Lower memory_limit, so that it works from disk."
            )
        return plan

    def _check_disk(self, plan: Plan, data_bytes: int, has_graph: bool, outputs: int = 0) -> None:
        """What an interrupted run has already stored is subtracted from the need."""
        runtime, cache = self.runtime, Cache.of(self.runtime)
        assert cache.root is not None
        kept = data_bytes
        if not has_graph:
            kept += plan.graph_disk
            building = plan.building_disk - bytes_under(cache.parts_folder("neighbors"))
            check_disk((cache.root, kept + building))
        checkpoints = plan.checkpoint_disk - bytes_under(runtime.checkpoint_path)
        check_disk(
            (cache.root, kept + checkpoints),
            (runtime.scratch_path, plan.solver_disk),
            (self.options.output_dir or cache.root, outputs),
            advice=f"{setting('method.dtype', 'int16')} halves the solver's share, and "
            f"{setting('checkpoint_seconds', None)} drops the checkpoints'.",
        )

    def check_ahead(self, sizes: Sizes, data_bytes: int) -> None:
        """Raise if data of about this size would not fit, before its features are computed."""
        self._check_disk(self._plan(sizes), data_bytes, has_graph=False)

    def _output_bytes(self, dataset: Dataset) -> int:
        options = self.options
        if options.output_dir is None:
            return 0
        total = RECORD_BYTES + _export_bytes(dataset) * options.refits(dataset)
        if options.for_new_rows and self.method.takes_graph:  # A model holds rows and answers.
            total += 8 * len(dataset.labels) * (values_per_row(dataset.rows) + len(dataset.classes))
        return total

    def task_for(self, dataset: Dataset, seed: int) -> Task:
        """Plan where each stage will work. Raises if the data doesn't suit the method, or fit."""
        if self.method.needs_features and not dataset.has_features:
            raise InputError(
                "This method needs feature columns; with edges alone use mp, sq_loss, poisson "
                "or mbo."
            )
        most_labels = len(dataset.labels) if text_of(dataset) else self.options.most_labels(dataset)
        plan = self._plan(*sizes_of(dataset, most_labels))
        has_graph = not plan.graph_disk
        if plan.demand.n_neighbors:
            scales = dataset.column_scales.scales if dataset.column_scales else None
            has_graph = Pipeline(
                dataset.rows,
                self.graph.resolved(),
                self.runtime,
                dataset.fingerprint,
                column_scales=scales,
            ).has_neighbors()
        outputs = self._output_bytes(dataset)
        self._check_disk(plan, 0, has_graph, outputs)
        if plan.shard_rows or plan.solves_on_disk or plan.memory > ANNOUNCED_BYTES:
            logger.info("%s", plan.describe(outputs))
        return Task(dataset, self.runtime, self.graph, plan, seed, most_labels)
