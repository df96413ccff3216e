"""Checking before the work that a fit has the memory and the disk space that it needs."""

import logging
from dataclasses import dataclass, replace

from measureprop.core.dataset import Dataset
from measureprop.core.rows import values_per_row
from measureprop.graph.pipeline import Pipeline
from measureprop.model_selection.task import Task, plan_for, sizes_of
from measureprop.runtime.cache import Cache
from measureprop.runtime.plan import Plan, Sizes, size_text
from measureprop.runtime.resources import bytes_under, check_disk
from measureprop.runtime.settings import Runtime
from measureprop.utils.checks import InputError, setting
from measureprop.workflow.base import Workflow

ANNOUNCED_BYTES = 1e9  # A plan that takes more memory than this is logged.
RECORD_BYTES = 5_000_000  # an upper bound on a run's MLflow record and pictures
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Budget:
    """The settings that decide how much memory and disk a fit takes."""

    workflow: Workflow
    runtime: Runtime
    memory: int  # the bytes that each rank has

    def _plan(self, sizes: Sizes, n_edges: int | None = None) -> Plan:
        method, memory = self.workflow.method, self.memory
        if self.workflow.grid and method.is_ours and method.starts_warm:
            method = method.with_changes({"warm_start": True})
        n_neighbors = max(
            self.workflow.grid.graph.get("n_neighbors", [self.workflow.graph.n_neighbors])
        )
        graph = replace(self.workflow.graph, n_neighbors=n_neighbors)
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
            (self.workflow.options.output_dir or cache.root, outputs),
            advice=f"{setting('method.dtype', 'int16')} halves the solver's share, and "
            f"{setting('checkpoint_seconds', None)} drops the checkpoints'.",
        )

    def check_ahead(self, sizes: Sizes, data_bytes: int) -> None:
        """Raise if data of about this size would not fit, before its features are computed."""
        self._check_disk(self._plan(sizes), data_bytes, has_graph=False)

    def _output_bytes(self, dataset: Dataset) -> int:
        options = self.workflow.options
        if options.output_dir is None:
            return 0
        total = RECORD_BYTES + self.workflow.export_bytes(dataset) * options.labels_the_rest(
            dataset
        )
        if (
            options.for_new_rows and self.workflow.method.takes_graph
        ):  # A model holds rows and answers.
            total += 8 * len(dataset.labels) * (values_per_row(dataset.rows) + len(dataset.classes))
        return total

    def task_for(self, dataset: Dataset, seed: int) -> Task:
        """Plan where each stage will work. Raises if the data doesn't suit the method, or fit."""
        if self.workflow.method.needs_features and not dataset.has_features:
            raise InputError(
                "This method needs feature columns; with edges alone use mp, sq_loss, poisson "
                "or mbo."
            )
        most_labels = self.workflow.max_labels(dataset)
        plan = self._plan(*sizes_of(dataset, most_labels))
        has_graph = not plan.graph_disk
        if plan.demand.n_neighbors:
            scales = dataset.column_scales.scales if dataset.column_scales else None
            has_graph = Pipeline(
                dataset.rows,
                self.workflow.graph.resolved(),
                self.runtime,
                dataset.fingerprint,
                column_scales=scales,
            ).has_neighbors()
        outputs = self._output_bytes(dataset)
        self._check_disk(plan, 0, has_graph, outputs)
        if plan.shard_rows or plan.solves_on_disk or plan.memory > ANNOUNCED_BYTES:
            logger.info("%s", plan.describe(outputs))
        return Task(dataset, self.runtime, self.workflow.graph, plan, seed, most_labels)
