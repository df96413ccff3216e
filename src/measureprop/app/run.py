"""One run of the command: build a Labeller, fit or load it, write its files, and record them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from measureprop.app.config.components import read_model
from measureprop.app.config.repeat import PastRun
from measureprop.app.config.schema import Settings
from measureprop.app.report.files import RunFolder
from measureprop.app.tracking import record
from measureprop.app.tracking.record import Result
from measureprop.core.dataset import Dataset
from measureprop.estimators.method import as_estimator, require_probabilities
from measureprop.labelling.labeller import Labeller
from measureprop.model_selection.best_of import BestOf
from measureprop.runtime.cluster import SINGLE_PROCESS, Cluster
from measureprop.runtime.progress import stage, time_stages
from measureprop.runtime.resources import MemoryMeter
from measureprop.runtime.storage import digest
from measureprop.runtime.threads import limit_threads
from measureprop.speech.corpus.parsed import PartlyLabelledSpeech
from measureprop.storage.model_folder import check_destination, check_savable
from measureprop.utils.checks import InputError, use_command_line_names
from measureprop.workflow.model import check_takes_new_rows
from measureprop.workflow.report import Report

if TYPE_CHECKING:
    from measureprop.app.tracking.store import Store


def _check_feasible(settings: Settings, cluster: Cluster) -> None:
    """Raise if the settings alone show that the run could not give what they ask for."""
    options, source, estimator = settings.options, settings.source, as_estimator(settings.method)
    if options.load_model:
        cluster.refuse("load_model")
        if options.save_model or options.suggest or options.suspects or settings.grid:
            raise InputError(
                "load_model only applies a model: "
                "it can't go with save_model, suggest, suspects or tune."
            )
        return
    if not estimator.runs_on_ranks:
        cluster.refuse(f"method={settings.method.name}")
    if options.save_model:
        check_destination(options.save_model)
        check_savable(estimator, settings.features.transformer)
    writes_posteriors = isinstance(source, PartlyLabelledSpeech) and source.posteriors != "none"
    for method in (
        estimator.make_candidates().values() if isinstance(estimator, BestOf) else [estimator]
    ):
        for output in ("suggest", "suspects"):
            if getattr(options, output):
                require_probabilities(method, output)
        if options.export and writes_posteriors:
            require_probabilities(method, "Writing posteriors (dataset.posteriors=none omits them)")
        if options.export and getattr(source, "probabilities", False):
            require_probabilities(method, "dataset.probabilities")


def _fit(
    labeller: Labeller, dataset: Dataset, settings: Settings, **changes: bool
) -> pd.DataFrame | None:
    """Do the work in which all ranks take part. Returns the suspects, if any were asked for."""
    options = settings.options
    if options.save_model:
        check_takes_new_rows(dataset)
    labeller.fit(dataset, **asdict(settings.build_fit_options()) | changes)
    return labeller.suspects(options.suspects) if options.suspects else None


def _fit_and_write(
    labeller: Labeller, settings: Settings, folder: RunFolder, **changes: bool
) -> Report:
    options, dataset, suggestions = settings.options, folder.dataset, None
    suspects = _fit(labeller, dataset, settings, **changes)
    folder.write_report(labeller.report_)
    folder.draw_regions(labeller, settings.count_threads())
    folder.draw_overview(labeller, suspects)
    if suspects is not None:
        folder.save_table("suspects", suspects, output="suspects" if len(suspects) else None)
    if options.suggest:
        suggestions = labeller.suggest(options.suggest)
        folder.save_table("suggestions", suggestions, output="suggestions")
        if dataset.is_speech:
            recordings = labeller.suggest_recordings(suggestions)
            folder.save_table("suggested_recordings", recordings, output="label next")
    with stage("export"):
        if options.export and dataset.origin.exports:
            folder.write_predictions(labeller.predict(), suggestions)
    if options.save_model:
        folder.outputs["model"] = str(labeller.save(options.save_model))
    return labeller.report_


def _apply_and_write(labeller: Labeller, folder: RunFolder) -> Report:
    predictions = labeller.predict(folder.dataset)
    folder.write_predictions(predictions)
    return predictions.make_report()


@use_command_line_names()
def run_other_rank(settings: Settings, cluster: Cluster) -> None:
    """Join in the fits on an MPI rank other than the first, which alone writes and records."""
    _check_feasible(settings, cluster)
    labeller = settings.build_labeller(cluster)
    _fit(labeller, labeller.prepare(settings.source), settings)


@use_command_line_names()
def run(
    settings: Settings,
    path: Path,
    store: Store,
    *,
    cluster: Cluster = SINGLE_PROCESS,
    parent: str | None = None,
    name: str = "",
    skip_finished: bool = False,
    needs_objective: bool = False,
    with_pictures: bool = True,
    after_fit: Callable[[Labeller], None] | None = None,
) -> Result:
    """Run into the folder `path`, record it in `store`, and return the content of result.json.

    `parent` is the MLflow run of its sweep, and `name` what the sweep varied. A run with a parent
    scores its method even if transcripts cover the recordings. With `needs_objective`, the run
    reports an accuracy that a search may optimise, even without dev rows. With `skip_finished`, the
    result may be that of an earlier run with the same settings, scoring options, code and data.
    If the store fails once the run has started, the run goes on, and the result gives the cause
    under "unrecorded".

    `with_pictures` is the default of the setting `pictures`.

    A study passes `after_fit`, which may read the fit and add to its metrics. Its runs are scored
    on one test set even if they have few labels, so that tuned and untuned methods share it.
    """
    options = settings.options
    _check_feasible(settings, cluster)
    past = PastRun.read(options.repeat) if options.repeat else None
    model = read_model(options.load_model, options.features) if options.load_model else None
    labeller = settings.build_labeller(cluster, model)
    threads = settings.count_threads(cluster.ranks_sharing_cores)
    scoring = {
        "cross_validate": needs_objective,
        "one_test_set": after_fit is not None,
        "score_method": parent is not None,  # A sweep's table needs the method's accuracy.
    }
    key = digest(settings.make_key(), scoring)
    load = cache(lambda: labeller.prepare(settings.source))
    path.mkdir(parents=True, exist_ok=True)

    with limit_threads(threads), MemoryMeter() as memory, time_stages() as seconds:
        if skip_finished and model is None:  # A model can change under the same name.
            earlier = record.find_finished_result(
                store, key, lambda: load().description(), settings.results_dir
            )
            if earlier is not None:
                record.write_result(path, earlier)
                return earlier | {"skipped": True}

        with record.record_run(store, name or settings.title, parent, config_key=key) as run_id:
            store.log_values(run_id, record.flatten(settings.as_dict() | {"threads": threads}))
            pictures = with_pictures if options.pictures is None else options.pictures
            folder = RunFolder(path, load(), pictures)
            data = folder.dataset.description()
            record.log_data(store, run_id, data)
            repeats = past.compare(store, data, settings.user_code) if past else {}

            if model is None:
                report = _fit_and_write(labeller, settings, folder, **scoring)
                if after_fit:
                    after_fit(labeller)
            else:
                report = _apply_and_write(labeller, folder)

            if past:
                changed = past.find_changed_scores(report.metrics)
                report.findings["repeats"] = repeats | {"scores": changed}
            result = {
                "format_version": record.RESULT_VERSION,
                "method": model.method if model else settings.method.name,
                "metrics": report.metrics | memory.peaks(),
                "intervals": {name: list(ends) for name, ends in report.intervals.items()},
                "seconds": seconds,
                "data": data,
                **report.findings,
                "notes": report.notes,
                "outputs": folder.outputs,
                "results_dir": str(settings.results_dir),
                "config": settings.as_dict(),
                "versions": record.find_versions(),
                "commits": record.find_commits(),
                "user_code": settings.user_code,
                "mlflow": {"uri": store.get_address(), "run_id": run_id},
            }
            written = record.write_result(path, result)
            record.log_result(store, run_id, result, report.curve, [*folder.artifacts, written])
    failure = store.get_failure()
    return result | {"unrecorded": failure} if failure else result
