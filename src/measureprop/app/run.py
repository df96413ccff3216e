"""One run, from top to bottom: load, plan, choose, calibrate, fit, score, export, record."""

from __future__ import annotations

import logging
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from measureprop._checks import InputError
from measureprop._progress import stage, timing_stages
from measureprop._threads import limit_threads
from measureprop.app import auto, confidence, decoding, export, record, training, verdicts
from measureprop.app.budget import labels_everything
from measureprop.app.cluster import ALONE, Cluster
from measureprop.app.evaluate import label_agreement
from measureprop.app.folds import Learner
from measureprop.app.meters import MemoryMeter
from measureprop.app.method import History
from measureprop.app.models import SavedModel, check_destination, load_model, save_model
from measureprop.app.record import Result
from measureprop.app.repeat import PastRun
from measureprop.app.report import Report
from measureprop.app.schema import Settings
from measureprop.app.suspects import write_suspects
from measureprop.app.task import Task, budget_for, load_dataset
from measureprop.datasets.dataset import Dataset
from measureprop.datasets.draws import given_labels
from measureprop.datasets.speech.partly_labelled import PartlyLabelledSpeech
from measureprop.datasets.splits import UNLABELED
from measureprop.posterior import without_answers
from measureprop.runtime import Runtime

if TYPE_CHECKING:
    from measureprop.app.tracking import Store

logger = logging.getLogger(__name__)


def refuse_the_impossible(settings: Settings, cluster: Cluster) -> None:
    """Whatever the settings alone show that the run could not give."""
    options, source = settings.options, settings.source
    if options.draw == "utterances" and options.labels_per_class:
        raise InputError("draw=utterances goes with fraction, not with labels_per_class.")
    if options.load_model:
        cluster.refuse("load_model")
        if options.save_model or options.suggest or options.suspects or options.tune.has_grid:
            raise InputError(
                "load_model only applies a model: "
                "it can't go with save_model, suggest, suspects or tune."
            )
        return
    if options.save_model:
        check_destination(options.save_model)
    writes_posteriors = isinstance(source, PartlyLabelledSpeech) and source.posteriors != "none"
    for method in settings.possible_methods:
        if not (method.runs_on_ranks or settings.candidates):
            cluster.refuse(f"method={method.name}")
        if options.save_model:
            method.require_saving()
        for output in ("suggest", "suspects"):
            if getattr(options, output):
                method.require_probabilities(output)
        if options.export and writes_posteriors:
            method.require_probabilities("Writing posteriors (dataset.posteriors=none omits them)")


def _choose_learner(
    task: Task, given: np.ndarray, report: Report, needs_objective: bool
) -> Learner:
    """By tuning, or among the candidates of method=auto."""
    settings = task.settings
    choice = training.tune(task, given, report, needs_objective)
    if settings.candidates:
        return auto.choose(task, given_labels(task.dataset, given), report)
    method = settings.method.with_changes(choice.method)
    return Learner(task, method, settings.graph_with(choice.graph))


def fit_and_export(task: Task, report: Report, needs_objective: bool) -> None:
    """All ranks tune and fit; the first alone describes and exports."""
    settings, runtime, dataset = task.settings, task.runtime, task.dataset
    options = settings.options
    exports = dataset.exports and options.export
    given = training.draw(task, report)
    learner = _choose_learner(task, given, report, needs_objective)
    task, method = learner.task, learner.method
    if exports and not method.gives_probabilities:
        logger.warning("%s has no predict_proba, so no confidence is written.", method.name)

    y = given_labels(dataset, given)
    graph = learner.graph(y)  # first, so that its time counts as no other stage's
    calibrations = confidence.calibrate(learner, y, report)
    decoder = decoding.choose_without_dev(task, y, lambda fewer: learner.fit(fewer).posterior)
    history = History()
    with stage("fit"):
        fitted = learner.fit(y, history)
    with stage("evaluate"):
        outside = training.score(task, method, fitted, y, report)
        if runtime.rank == 0:
            confidence.score_confidence(calibrations.applied(fitted.posterior), dataset, y, report)
            training.describe_fit(task, fitted, graph, y, history, report)
    if runtime.rank == 0:
        decoder = decoder or decoding.choose_on_dev(task, fitted.posterior, y)
        decoding.score_segments(dataset, fitted.posterior, outside, decoder, report)

    if labels_everything(settings, dataset) and np.sum(dataset.split != UNLABELED) > len(given):
        del fitted  # makes room
        y = given_labels(dataset, np.flatnonzero(dataset.split != UNLABELED))
        graph = learner.graph(y)
        with stage("refit"):
            fitted = learner.fit(y)
        decoder = decoding.recounted(decoder, dataset, y, fitted.posterior)
        calibrations = calibrations.recounted(y)
    if options.suspects:
        write_suspects(learner, y, options.suspects, report)
    if runtime.rank:
        return

    with stage("export"):
        posterior = without_answers(calibrations.applied(fitted.posterior), dataset.unplaced)
        if graph is not None:
            report.findings["irrelevant_columns"] = [c.name for c in task.irrelevant_columns(y)]
        if dataset.exports:
            report.findings["notes"] += verdicts.on_predictions(posterior, dataset, y)
        if options.suggest:
            export.write_suggestions(posterior, dataset, y, graph, options.suggest, report)
        if exports:
            export.write_predictions(
                decoding.for_export(posterior, decoder, dataset), dataset, report
            )
        if options.save_model:
            folder = save_model(
                options.save_model,
                fitted,
                dataset,
                settings,
                decoder=decoder,
                calibration=calibrations.of_new_rows,
            )
            report.outputs["model"] = str(folder)


def apply_and_export(model: SavedModel, dataset: Dataset, runtime: Runtime, report: Report) -> None:
    """Label every row with a saved model."""
    with stage("predict"):
        posterior = model.posterior_of(dataset, runtime)
        agreement = label_agreement(posterior, dataset)
    if agreement is not None:
        report.metrics["label_agreement"] = agreement
    report.findings["notes"] += verdicts.on_unreached(posterior)
    with stage("export"):
        exported = decoding.for_export(posterior, model.decoder, dataset)
        export.write_predictions(exported, dataset, report)


def take_part(settings: Settings, cluster: Cluster) -> None:
    """A run as any rank but the first sees it."""
    refuse_the_impossible(settings, cluster)
    budget = budget_for(settings, cluster)
    with limit_threads(budget.runtime.threads):
        task = Task.planned(budget, load_dataset(budget, settings.features))
        fit_and_export(task, Report(Path(), task.dataset, with_pictures=False), False)


def run(
    settings: Settings,
    folder: Path,
    store: Store,
    *,
    cluster: Cluster = ALONE,
    parent: str | None = None,
    skip_finished: bool = False,
    needs_objective: bool = False,
    with_pictures: bool = True,
) -> Result:
    """Run into `folder`, record it in `store`, and return the content of result.json.

    `parent` is the MLflow run of its sweep. With `skip_finished`, an earlier run of the same
    settings, code and data stands in for it. With `needs_objective`, it reports an accuracy that a
    search may optimise, even without dev rows. If the store fails once the run has started, the
    run goes on, and the result gives the cause under "unrecorded".
    """
    options = settings.options
    refuse_the_impossible(settings, cluster)
    past = PastRun.read(options.repeat) if options.repeat else None
    model = load_model(options.load_model, settings) if options.load_model else None
    budget = budget_for(settings, cluster)
    key = record.run_key(settings.key(), needs_objective)
    folder.mkdir(parents=True, exist_ok=True)

    @cache
    def load() -> Dataset:
        if model is None:
            return load_dataset(budget, settings.features)
        return load_dataset(budget, model.features, model.preprocessing)

    with limit_threads(budget.runtime.threads), MemoryMeter() as memory, timing_stages() as seconds:
        if skip_finished and model is None:  # a model can change under its name
            earlier = record.finished_result(
                store, key, lambda: load().description(), settings.results_dir
            )
            if earlier is not None:
                record.write_result(folder, earlier)
                return earlier | {"skipped": True}

        with record.recording(store, settings.title, parent, config_key=key) as run_id:
            store.describe(
                run_id, record.flattened(settings.as_dict() | {"threads": budget.runtime.threads})
            )
            dataset = load()
            data = dataset.description()
            record.describe_data(store, run_id, data)
            report = Report(folder, dataset, with_pictures)
            if past is not None:
                report.findings["repeats"] = past.compare(store, data, settings.user_code)

            if model is None:
                fit_and_export(Task.planned(budget, dataset), report, needs_objective)
            else:
                apply_and_export(model, dataset, budget.runtime, report)

            report.metrics.update(memory.peaks())
            if past is not None:
                report.findings["repeats"]["scores"] = past.changed_scores(report.metrics)
            result = {
                "format_version": record.RESULT_VERSION,
                "method": model.method if model else settings.method.name,
                "metrics": report.metrics,
                "seconds": seconds,
                "data": data,
                **report.findings,
                "outputs": report.outputs,
                "results_dir": str(settings.results_dir),
                "config": settings.as_dict(),
                "versions": record.versions(),
                "user_code": settings.user_code,
                "mlflow": {"uri": store.address(), "run_id": run_id},
            }
            path = record.write_result(folder, result)
            record.log_result(store, run_id, result, report.curve, [*report.files, path])
    failure = store.failure()
    return result | {"unrecorded": failure} if failure else result
