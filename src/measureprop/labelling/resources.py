"""Checking before the work that a fit has the memory and the disk space that it needs."""

import logging
from dataclasses import replace

from measureprop.core.dataset import Dataset
from measureprop.core.rows import values_per_row
from measureprop.graph.pipeline import Pipeline
from measureprop.model_selection.task import Task, plan_fit
from measureprop.runtime.cache import Cache
from measureprop.runtime.plan import Plan, Sizes, format_size
from measureprop.runtime.resources import check_disk, count_stored_bytes
from measureprop.runtime.settings import Runtime
from measureprop.utils.checks import InputError, setting
from measureprop.workflow.base import Workflow

MIN_LOGGED_MEMORY = 1e9  # A plan that takes more bytes of memory than this is logged.
RECORD_BYTES = 5_000_000  # an upper bound on a run's MLflow record and pictures
logger = logging.getLogger(__name__)


def _check_memory(plan: Plan, memory: int) -> None:
    if plan.memory > memory:
        raise InputError(
            f"This run would take about {format_size(plan.memory)} of memory, but there is only "
            f"{format_size(memory)}. Lower memory_limit, so that it works from disk."
        )


def _check_disk(
    workflow: Workflow,
    runtime: Runtime,
    plan: Plan,
    *,
    has_graph: bool,
    data_bytes: int = 0,
    output_bytes: int = 0,
) -> None:
    """Raise if a disk lacks space. What an interrupted run has stored counts as available."""
    cache, kept = (
        Cache.from_runtime(runtime),
        data_bytes,
    )  # `kept` stays in the cache after the run.
    assert cache.root is not None
    if not has_graph:
        kept += plan.graph_disk
        building = plan.building_disk - count_stored_bytes(cache.parts_folder("neighbors"))
        check_disk((cache.root, kept + building))
    checkpoints = plan.checkpoint_disk - count_stored_bytes(runtime.checkpoint_path)
    check_disk(
        (cache.root, kept + checkpoints),
        (runtime.scratch_path, plan.solver_disk),
        (workflow.options.output_dir or cache.root, output_bytes),
        advice=f"{setting('method.dtype', 'int16')} halves the solver's share, and "
        f"{setting('checkpoint_seconds', None)} drops the checkpoints'.",
    )


def check_before_features(
    workflow: Workflow, runtime: Runtime, memory: int, sizes: Sizes, data_bytes: int
) -> None:
    """Raise if data of about this size would not fit, before its features are computed.

    `memory` is the number of bytes that each rank has.
    """
    largest = workflow.grid.make_largest(workflow.estimator)
    plan = plan_fit(largest, workflow.graph_defaults, runtime, sizes)
    _check_memory(plan, memory)
    _check_disk(workflow, runtime, plan, has_graph=False, data_bytes=data_bytes)


def _estimate_output_bytes(workflow: Workflow, dataset: Dataset) -> int:
    options = workflow.options
    if options.output_dir is None:
        return 0
    total = RECORD_BYTES + workflow.export_bytes(dataset) * options.labels_the_rest(dataset)
    if options.for_new_rows and workflow.estimator.takes_graph:  # A model holds rows and answers.
        total += 8 * len(dataset.labels) * (values_per_row(dataset.rows) + len(dataset.classes))
    return total


def plan_task(
    workflow: Workflow, runtime: Runtime, memory: int, dataset: Dataset, seed: int
) -> Task:
    """Return the workflow's task. Raises if the data doesn't suit the method, or doesn't fit."""
    estimator, defaults = workflow.estimator, workflow.graph_defaults
    if estimator.needs_features and not dataset.has_features:
        raise InputError(
            "This method needs feature columns; with edges alone use mp, sq_loss, poisson or mbo."
        )
    task = Task(dataset, runtime, seed, defaults, max_labels=workflow.max_labels(dataset))
    plan = task.plan(workflow.grid.make_largest(estimator))
    _check_memory(plan, memory)
    graph = estimator.resolve_graph_settings(defaults).without_label_weights()
    output_bytes = _estimate_output_bytes(workflow, dataset)
    try:
        _check_disk(
            workflow, runtime, plan, has_graph=not plan.graph_disk, output_bytes=output_bytes
        )
    except InputError:  # The graph may be cached already, but finding that out takes time.
        if not plan.demand.n_neighbors or graph.graph_function or graph.discriminant_axes:
            raise
        scales = dataset.column_scales.scales if dataset.column_scales else None
        pipeline = Pipeline(dataset.rows, graph, runtime, dataset.fingerprint, column_scales=scales)
        if not pipeline.has_cached_neighbors():
            raise
        _check_disk(workflow, runtime, plan, has_graph=True, output_bytes=output_bytes)
    if plan.shard_rows or plan.solves_on_disk or plan.memory > MIN_LOGGED_MEMORY:
        logger.info("%s", plan.describe(workflow.cached_bytes(dataset) + output_bytes))
    return replace(task, shared_plan=plan) if workflow.grid else task
