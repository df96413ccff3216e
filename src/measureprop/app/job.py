"""One run: fit or apply a model, score it, hand the labels over, and record it all."""

from __future__ import annotations

import json
import logging
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from measureprop._checks import InputError
from measureprop._rows import ReadAhead
from measureprop._storage import digest
from measureprop._threads import limit_threads
from measureprop.app import plots
from measureprop.app.cluster import ALONE, Cluster
from measureprop.app.evaluation import accuracy, accuracy_on, confusion, held_out_rows, predicted
from measureprop.app.meters import MemoryMeter
from measureprop.app.models import check_destination, load_model, save_model
from measureprop.app.schema import Settings
from measureprop.app.stages import Stages
from measureprop.app.tracking import Run, Store, code_version
from measureprop.app.tuning import tune
from measureprop.datasets.dataset import DEV, POOL, UNLABELED, Dataset, Labelling
from measureprop.datasets.draws import draw_labelled, given_labels
from measureprop.datasets.speech.frames import read_recording
from measureprop.datasets.speech.output import SpeechOrigin
from measureprop.datasets.table.files import write_table
from measureprop.estimators import suggest_labels
from measureprop.propagation.driver import Progress

RESULT_VERSION = 1
MOST_DRAWN_ROWS = 100_000
WITHOUT_EFFECT_ON_RESULTS = ("threads", "results_dir", "cache_dir", "checkpoint_seconds", "force")
logger = logging.getLogger(__name__)


@dataclass
class Job:
    stages: Stages
    folder: Path
    with_pictures: bool
    metrics: dict[str, Any] = field(default_factory=dict)
    history: list[Progress] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    outputs: dict[str, str] = field(default_factory=dict)
    findings: dict[str, Any] = field(
        default_factory=lambda: {"graph": None, "chosen": {}, "grid": []}
    )

    @property
    def dataset(self) -> Dataset:
        return self.stages.dataset

    @property
    def leads(self) -> bool:
        """Other ranks only take part in the searches and the solves."""
        return self.stages.cluster.rank == 0

    def _picture(self, name: str, title: str, draw: Any, *arguments: Any) -> None:
        if self.with_pictures and self.leads:
            with self.stages.watch.stage("plots"):
                path, title = self.folder / f"{name}.png", f"{title}, {self.dataset.title}"
                self.files.append(plots.save(draw(*arguments), path, title, self.dataset.caveat))

    def train(self) -> None:
        stages, dataset = self.stages, self.dataset
        settings, options, stage = stages.settings, stages.settings.options, stages.watch.stage
        given = draw_labelled(
            dataset,
            fraction=options.fraction,
            labels_per_class=options.labels_per_class,
            seed=options.seed,
        )
        missed = dataset.classes[
            np.setdiff1d(np.arange(len(dataset.classes)), dataset.labels[given])
        ].tolist()
        if missed:
            logger.warning(
                "No label was drawn for %d class(es), so they can't be predicted: %s",
                len(missed),
                " ".join(map(str, missed)),
            )
        self.findings["labels"] = {"count": len(given), "missed_classes": missed}
        if options.save_model and dataset.weights is not None:
            raise InputError(
                "A model on dataset.edges can't place new rows in its graph, so it can't be saved."
            )
        estimator, graph = settings.estimator(), settings.graph
        if options.tune.method or options.tune.graph:
            with stage("tune"):
                estimator, graph = self._tuned(given)
        y = given_labels(dataset, given)
        with stage("fit"):
            stages.fit(estimator, y, graph, self.history)
        if self.leads:
            with stage("evaluate"):
                self._evaluate(estimator, y, graph)
        elif dataset.outside_rows is not None:
            stages.outside_rows(estimator, graph)  # this rank's share of the test rows' neighbours
        if stages.refits:
            everything = np.flatnonzero(dataset.split != UNLABELED)
            if len(everything) > len(given):
                with stage("refit"):
                    stages.fit(estimator, given_labels(dataset, everything), graph)
        if self.leads:
            with stage("export"):
                self._hand_over(estimator, dataset.exports and options.export)

    def _tuned(self, given: np.ndarray) -> tuple[Any, Any]:
        cells = tune(self.stages, given)
        best = max(cells, key=lambda cell: cell.accuracy)
        self.findings["chosen"] = best.settings
        self.findings["grid"] = [
            {**c.settings, "accuracy": c.accuracy, "iterations": c.iterations} for c in cells
        ]
        on_dev = (self.dataset.split == DEV).any()
        if not on_dev:
            self.metrics["cv_accuracy"] = best.accuracy
        title = "Dev accuracy" if on_dev else "Cross-validated accuracy"
        self._picture(
            "grid",
            title,
            plots.grid_heat_map,
            [c.settings for c in cells],
            [c.accuracy for c in cells],
        )
        return self.stages.settings.estimator(best.method), self.stages.settings.graph_with(
            best.graph
        )

    def _evaluate(self, estimator: Any, y: np.ndarray, graph: Any) -> None:
        dataset = self.dataset
        if hasattr(estimator, "graph_"):
            self.findings["graph"] = estimator.graph_.health(y >= 0)
        if hasattr(estimator, "converged_"):
            self.metrics.update(iterations=estimator.n_iter_, converged=int(estimator.converged_))
        if len(self.stages.iteration_seconds):
            self.metrics["seconds_per_iteration"] = float(np.median(self.stages.iteration_seconds))
        if self.stages.cluster.size > 1:
            self.metrics.update(
                ranks=self.stages.cluster.size, bytes_exchanged=self.stages.bytes_sent
            )
        if self.stages.plan.certifies and hasattr(estimator, "gap_"):
            self.metrics.update(objective=estimator.objective_, gap=estimator.gap_)
        if self.history and self.history[0].gap is not None:
            self._picture("convergence", "Convergence", plots.convergence, self.history)
        if len(dev := np.flatnonzero(dataset.split == DEV)):
            self.metrics["dev_accuracy"] = accuracy_on(estimator, dataset, dev)
        if dataset.outside_labels is not None:
            self._score(
                dataset.outside_labels,
                estimator.predict(self.stages.outside_rows(estimator, graph)),
            )
        elif len(test := held_out_rows(dataset, y)):
            self._score(dataset.labels[test], predicted(estimator, dataset, test))
        is_plane = (
            dataset.rows.shape[1] == 2
            and dataset.weights is None
            and isinstance(dataset.rows, np.ndarray)
        )
        if is_plane and len(y) <= MOST_DRAWN_ROWS:
            self._picture(
                "contours",
                "Decision regions",
                plots.decision_contours,
                dataset.rows,
                y,
                estimator.predict,
            )

    def _score(self, truth: np.ndarray, guess: np.ndarray) -> None:
        self.metrics["test_accuracy"], self.findings["test_rows"] = (
            accuracy(self.dataset, truth, guess),
            len(truth),
        )
        self._picture(
            "confusion",
            "Test confusions",
            plots.confusion_matrix,
            *confusion(self.dataset, truth, guess),
        )

    def _hand_over(self, estimator: Any, exports: bool) -> None:
        dataset, settings = self.dataset, self.stages.settings
        if exports:
            everyone, plan = np.arange(len(dataset.labels)), self.stages.plan
            read: Any = partial(estimator._training_probabilities, dataset.rows)
            if plan.n_pieces > 1:
                read = ReadAhead(read, estimator.graph_._position, plan.window_rows)
            self._write(
                Labelling(
                    dataset.classes[estimator.classes_],
                    read,
                    dataset.classes[predicted(estimator, dataset, everyone)],
                    ~getattr(estimator, "unreached_", everyone < 0),
                )
            )
        if settings.options.save_model:
            self.outputs["model"] = str(
                save_model(settings.options.save_model, estimator, dataset, settings)
            )
        if settings.options.suggest:
            open_to_labels = np.isin(dataset.split, (POOL, UNLABELED))
            rows = suggest_labels(
                estimator, dataset.rows, settings.options.suggest, candidates=open_to_labels
            )
            probabilities = estimator._training_probabilities(dataset.rows, rows)
            columns = dataset.origin.describe_rows(rows) if dataset.origin else {"row": rows}
            columns["prediction"] = dataset.classes[
                estimator.classes_[probabilities.argmax(axis=1)]
            ]
            columns["confidence"] = probabilities.max(axis=1).round(6)
            self.files.append(write_table(self.folder / "suggestions.csv", columns))
            self.outputs["suggestions"] = str(self.files[-1])

    def _write(self, labelling: Labelling) -> None:
        origin = self.dataset.origin
        path = origin.write_predictions(self.folder, labelling) if origin else None
        if path is None and self.dataset.exports:
            logger.warning("Every recording already has an alignment, so no labels are written.")
            return
        if path is None:
            columns = {
                "row": np.arange(len(labelling.predicted)),
                "prediction": labelling.predicted,
            }
            path = write_table(self.folder / "predictions.csv", columns)
        self.outputs["predictions"] = str(path)
        if isinstance(origin, SpeechOrigin) and origin.wanted and self.with_pictures:
            index = origin.wanted[0]
            posteriors, segments = origin.labelled(index, labelling)
            recording = origin.store.recordings[index]
            signal = (
                *read_recording(recording),
                segments,
                origin.store.centres(index),
                posteriors.max(axis=1),
            )
            self._picture("utterance", f"Model-labelled {recording.name}", plots.utterance, *signal)

    def apply(self) -> None:
        dataset, model = self.dataset, self.stages.saved
        self.findings["labels"] = {"count": 0, "missed_classes": []}
        with self.stages.watch.stage("predict"):
            labelling = model.label(dataset.rows, self.stages.n_threads, self.stages.scratch)
        if (known := dataset.labels >= 0).any():
            # Not test_accuracy: nothing says that the model has not seen these labels.
            truth = dataset.classes[dataset.labels[known]].astype(str)
            self.metrics["label_agreement"] = float(
                np.mean(truth == labelling.predicted[known].astype(str))
            )
        with self.stages.watch.stage("export"):
            self._write(labelling)

    def record(self, run: Run, store: Store, memory: MemoryMeter) -> dict[str, Any]:
        stages = self.stages
        memory.sample()
        self.metrics.update(
            peak_memory_mb=memory.resident / 1e6, peak_anonymous_mb=memory.anonymous / 1e6
        )
        result = {
            "format_version": RESULT_VERSION,
            "method": stages.saved.method
            if stages.saved
            else stages.settings.options.method["name"],
            "metrics": self.metrics,
            "seconds": stages.watch.seconds,
            "data": self.dataset.description(),
            **self.findings,
            "outputs": self.outputs,
            "config": stages.settings.as_dict(),
            "mlflow": {"uri": store.uri, "run_id": run.id},
        }
        finals = {f"seconds.{k}": v for k, v in stages.watch.seconds.items()} | {
            f"graph.{k}": v for k, v in (result["graph"] or {}).items()
        }
        # A curve ends in its certified value, which is then the one that MLflow lists.
        last = self.metrics.get("iterations", 0) + 1
        points = [
            (name, value, last if name in ("objective", "gap") else 0)
            for name, value in (self.metrics | finals).items()
        ]
        curves = [
            (n, getattr(p, n), p.iteration)
            for p in self.history
            if p.gap is not None
            for n in ("objective", "gap")
        ]
        run.log_curves(curves + points)
        run.describe({f"chosen.{name}": value for name, value in self.findings["chosen"].items()})
        for path in [*self.files, write_result(self.folder, result)]:
            run.log_file(path)
        return result


def write_result(folder: Path, result: dict[str, Any]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / "result.json.draft"
    draft.write_text(json.dumps(result, indent=1), "utf-8")
    return draft.replace(folder / "result.json")


def config_key(settings: Settings) -> str:
    return digest(
        {
            name: value
            for name, value in settings.as_dict().items()
            if name not in WITHOUT_EFFECT_ON_RESULTS
        }
    )


def run_job(
    settings: Settings,
    folder: Path,
    *,
    cluster: Cluster = ALONE,
    store: Store | None = None,
    parent: str | None = None,
    skip_finished: bool = False,
    with_pictures: bool = True,
) -> dict[str, Any] | None:
    """The content of result.json; None on all ranks but the first."""
    options = settings.options
    if options.save_model:
        check_destination(options.save_model)
    if options.load_model:
        cluster.refuse("load_model")
        if options.save_model or options.suggest or options.tune.method or options.tune.graph:
            raise InputError(
                "load_model only applies a model: it can't be combined with save_model, suggest or tune."
            )
    stages = Stages(
        settings, cluster, load_model(options.load_model) if options.load_model else None
    )
    job = Job(stages, folder, with_pictures)
    with limit_threads(stages.n_threads), MemoryMeter() as memory:
        if cluster.rank:
            job.train()
            cluster.wait_for_all()
            return None
        folder.mkdir(parents=True, exist_ok=True)
        store = store or Store(settings.results_dir)
        if skip_finished and (earlier := _finished(stages, store)):
            write_result(folder, earlier)
            return earlier | {"skipped": True}
        name = f"{options.method['name']} on {options.dataset['name']}"
        try:
            with store.recording(name, parent, config_key=config_key(settings)) as run:
                run.describe(settings.as_dict() | {"threads": stages.n_threads})
                data = job.dataset.description()
                run.describe(
                    tags={f"data.{name}": data[name] for name in ("title", "caveat", "fingerprint")}
                )
                job.apply() if stages.saved else job.train()
                result = job.record(run, store, memory)
            cluster.wait_for_all()
        finally:
            stages.clean_up()
    return result


def _finished(stages: Stages, store: Store) -> dict[str, Any] | None:
    """The result of an earlier run of the same configuration and code on the same data."""
    tags = {"config_key": config_key(stages.settings), "code_version": code_version()}
    if stages.saved or not store.find(finished=True, **tags):  # a model can change under its name
        return None
    earlier = store.finished_json(
        "result.json", **tags, **{"data.fingerprint": stages.dataset.description()["fingerprint"]}
    )
    return (
        earlier
        if earlier and all(Path(path).exists() for path in earlier["outputs"].values())
        else None
    )
