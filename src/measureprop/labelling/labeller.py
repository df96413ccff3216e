"""The Labeller, which does from Python all that the command does."""

import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from measureprop.core.dataset import Dataset
from measureprop.core.posterior import Posterior
from measureprop.estimators.base import PartlyLabelledClassifier as Estimator
from measureprop.estimators.method import as_estimator
from measureprop.features.choice import RECIPES, Features
from measureprop.features.loading import Source
from measureprop.graph.functions import parse_graph
from measureprop.labelling.inputs import (
    WORKFLOWS,
    as_source,
    make_context,
    resolve_method_and_features,
)
from measureprop.labelling.resources import check_before_features, plan_task
from measureprop.model_selection.best_of import BestOf
from measureprop.model_selection.tuning import Grid
from measureprop.runtime.plan import Sizes
from measureprop.runtime.progress import show_progress, stage
from measureprop.runtime.resources import check_disk, memory_per_rank
from measureprop.runtime.settings import Runtime, resolve_runtime
from measureprop.runtime.storage import remove_temporary
from measureprop.runtime.threads import limit_threads
from measureprop.storage.model_folder import load_model, save_model
from measureprop.utils.checks import InputError, check_choice, check_number
from measureprop.workflow.base import Workflow
from measureprop.workflow.model import Model, Predictions, check_takes_new_rows
from measureprop.workflow.options import FitOptions

DEFAULT_MEMORY_SHARE = 0.75  # of the machine's memory, if no `memory_limit` is set


@dataclass(eq=False, repr=False)
class Labeller(BaseEstimator):
    """Labels the rest of a corpus, a table or an array, from the few labels that it has.

    `fit` scores the method on labels that it holds out, and fits it on all of them. With the same
    settings it gives the command's answers, and each opens the other's saved models.

    Parameters
    ----------
    method : str, classifier, Pipeline or Method, optional
        A name is one of the command's, such as "self_trained", with the settings that are tuned
        for the features. A classifier is copied, and the copy is given the seed and the threads of
        the fit. By default "mp" for speech, and "auto", which is `Blend`, for tables and arrays.
    features : str, FrameFeatures, function or transformer, optional
        For speech: a name such as "whisper", a recipe, or a function from samples at 16 kHz to
        a row for each 10 ms. By default "mfcc". For tables and arrays: a scikit-learn transformer,
        of which a copy is fitted on all rows, without their labels.
    graph : dict, str or function, optional
        Graph parameters to set on the method, as in `Graph.build`. Those that are left at "auto"
        suit the data: a table's columns are standardised, and speech uses the cosine metric.
        "mutual_knn", "radius" or a function from rows to weights gives another kind of graph. In a
        dict it is the `graph_function`, and its arguments are further keys.
    tune : dict of lists, optional
        Values to choose among, as in `{"nu": [1e-3, 1e-4], "graph.n_neighbors": [5, 10]}`.
    decoder : {"sequence", "min_duration"}
        For speech: decode with the durations and order of the phones, or keep the method's own
        probabilities and only forbid short segments.
    calibrate : bool, optional
        Whether to calibrate the confidences of rows, by up to five further fits.
    runtime : Runtime, optional
        By default, up to three quarters of the memory are used, and the cache is temporary.
    progress : bool, optional
        Whether to show the progress of long work. By default in a terminal or a notebook.
    random_state : int
        Seeds the split, the folds, and a method that has no seed.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    estimator_ : estimator
        The fitted method or, of a blend, the one with the largest weight. Its parameters are those
        that the fit used. A third-party classifier is inside a `Method`, as its `estimator_`.
    dataset_ : Dataset
    report_ : object
        What the command writes to result.json: the dictionary `metrics`, their 95% `intervals`,
        the `notes` on what they could hide, and `findings` such as the `chosen` method.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from measureprop.tables import read_table
    >>> wines = load_wine(as_frame=True).frame
    >>> wines["target"] = wines.target.where(wines.index % 4 == 0)
    >>> labeller = Labeller("mp").fit(read_table(wines, label_column="target"))
    >>> list(labeller.predict().to_frame())
    ['row', 'given_label', 'prediction', 'confidence', 'reached']
    >>> labeller.score()["test_accuracy"] > 0.8
    True
    """

    method: Any = None
    _: KW_ONLY
    features: Any = None
    graph: Any = None
    tune: Any = None
    decoder: str = "sequence"
    calibrate: bool | None = None
    runtime: Runtime | None = None
    progress: bool | None = None
    random_state: int = 0

    @cached_property
    def _temporary_cache(self) -> str:
        parent = resolve_runtime(self.runtime, None).scratch_path
        parent.mkdir(parents=True, exist_ok=True)
        folder = tempfile.mkdtemp(prefix="measureprop-", dir=parent)
        weakref.finalize(self, remove_temporary, Path(folder))
        return folder

    @cached_property
    def _memory(self) -> int:
        """The bytes of memory for each MPI rank.

        Computing it takes all ranks. It is cached, because only rank 0 goes on to export.
        """
        return memory_per_rank(resolve_runtime(self.runtime, None))

    @contextmanager
    def _use_runtime(self) -> Iterator[Runtime]:
        """Limit the threads and show progress. Yields the runtime with its defaults filled in."""
        runtime = resolve_runtime(self.runtime, None)
        memory = runtime.memory_limit or int(DEFAULT_MEMORY_SHARE * self._memory)
        cache_dir = runtime.cache_dir or self._temporary_cache
        with limit_threads(runtime.threads), show_progress(not runtime.rank and self.progress):
            yield replace(runtime, memory_limit=memory, cache_dir=cache_dir)

    def _make_workflow(self, source: Source | Dataset, options: FitOptions) -> Workflow:
        """Check the settings, and fill in the defaults for this kind of data."""
        check_choice("decoder", self.decoder, ("sequence", "min_duration"))
        check_number("random_state", self.random_state, at_least=0, whole=True)
        method, features = resolve_method_and_features(source, self.method, self.features)
        graph, grid = parse_graph(self.graph), Grid.parse(self.tune)
        method.set_graph_params(**graph).check_settings()
        estimator = as_estimator(method)
        if grid and isinstance(estimator, BestOf):
            raise InputError("auto, the default for tables, can't be tuned. Name a method.")
        if resolve_runtime(self.runtime, None).n_ranks > 1 and not estimator.runs_on_ranks:
            raise InputError(f"{method.name} can't be divided among MPI ranks.")
        return WORKFLOWS[source.kind](
            method_name=method.name,
            estimator=estimator,
            features=features,
            # `graph` is repeated here, as it also guides the search for copies among the rows,
            # which is made even for a method that has no graph.
            graph_defaults={**(features.recipe or source).graph_defaults, **graph},
            grid=grid.expand(method),
            options=options,
            calibrate=self.calibrate,
            decoder=self.decoder,
        )

    def _encode(self, workflow: Workflow, source: Source | Dataset, runtime: Runtime) -> Dataset:
        if isinstance(source, Dataset) and source.origin.encoder:  # It comes from `prepare`.
            return workflow.add_features(source)
        check_size = partial(check_before_features, workflow, runtime, self._memory)
        context = make_context(runtime, self.random_state, check_size)
        return workflow.add_features(workflow.encode(source, context))

    def prepare(self, data: Any, y: ArrayLike | None = None) -> Dataset:
        """Read the data and compute its features: for `fit` or, once fitted, for `predict`."""
        with self._use_runtime() as runtime:
            if not self.__sklearn_is_fitted__():
                source = as_source(data, y)
                return self._encode(self._make_workflow(source, FitOptions()), source, runtime)

            def check_size(sizes: Sizes, n_bytes: int) -> None:
                check_disk((Path(runtime.cache_path or ""), n_bytes))

            source = as_source(data, y, self.model_)
            with stage("data"):
                context = make_context(runtime, self.random_state, check_size)
                return self.model_.encoder.transform(source, context)

    def fit(self, data: Any, y: ArrayLike | None = None, **options: Any) -> Self:
        """Learn from the labelled and the unlabelled rows of the data.

        Parameters
        ----------
        data : Corpus, Table, Dataset, DataFrame, array or sparse matrix
        y : array of shape (n_samples,), optional
            The labels of a frame or a matrix, with -1, None or NaN for the unlabelled rows.
        **options
            These are for experiments. `fraction` or `labels_per_class` limits the labels that the
            scored fit is given, and `draw="utterances"` draws whole recordings or groups. `draws`
            names a file that lists the rows to draw for each `random_state`, and `label_noise` is
            the share of the drawn labels that are changed to another class. With
            `refit=False` the method is not fitted again on all labels, and with
            `supervised_baseline=False` no supervised model is scored beside it.
        """
        source = as_source(data, y)
        workflow = self._make_workflow(source, FitOptions(**options))
        self._forget_fit()
        with self._use_runtime() as runtime:
            dataset = workflow.adjust_split(self._encode(workflow, source, runtime))
            # `original` is the task without the labels that an aligner adds.
            original = plan_task(workflow, runtime, self._memory, dataset, self.random_state)
            drawn = workflow.draw_labels(original)
            task = replace(original, dataset=dataset.with_given_labels(drawn))
            task, labels = workflow.add_labels(task, drawn)
            if with_method := workflow.needs_method(task):
                workflow.choose(task, labels)
                fitted, output = workflow.fit(task, labels)
                workflow.score(task, fitted, output, labels)
            else:
                workflow.score_without_method(task, labels)

            needs_refit = workflow.options.needs_refit(dataset, drawn)
            if with_method and needs_refit:
                start = fitted.keep_for_refit()
                del fitted  # This frees its memory for the next fits.
            workflow.score_further_splits(original, with_method=with_method)
            if needs_refit:
                task, labels = workflow.add_labels(original, dataset.labels)
            if with_method and needs_refit:
                with stage("refit"):
                    fitted = task.fit(workflow.choice.estimator, labels, start=start)
                output = workflow.update_output(output, task, fitted, labels)
            if with_method:
                workflow.add_notes(task, fitted, output, labels)
                self._final_fit_ = fitted, output

        self.dataset_, self.report_ = dataset, workflow.report
        self.workflow_, self.task_, self.y_ = workflow, task, labels
        return self

    @cached_property
    def _final_fit_(self) -> tuple[Estimator, Any]:
        """The fitted method and its output stage, fitted on first use if `fit` didn't need them."""
        workflow, task, labels = self.workflow_, self.task_, self.y_
        with self._use_runtime():
            workflow.choose(task, labels)
            return workflow.fit(task, labels)

    @property
    def fitted_(self) -> Estimator:
        return self._final_fit_[0]

    @property
    def estimator_(self) -> Estimator:
        return self.fitted_.main_estimator

    @property
    def output_(self) -> Any:
        """The output stage, whose type is the workflow's."""
        return self._final_fit_[1]

    def _forget_fit(self) -> None:
        """Free the memory of an earlier fit, or drop a loaded model."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)

    def __sklearn_is_fitted__(self) -> bool:
        return "task_" in vars(self) or "model_" in vars(self)

    def _require_training_data(self, purpose: str) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"Call fit before {purpose}.")
        if "task_" not in vars(self):
            raise InputError(f"A loaded model doesn't hold its data, which {purpose} needs.")

    @cached_property
    def model_(self) -> Model:
        """The part of the fit that labels new data. It is put together when it is first needed."""
        self._require_training_data("applying or saving the model")
        check_takes_new_rows(self.dataset_)
        return Model(
            method=self.workflow_.method_name,
            encoder=self.dataset_.origin.encoder,
            predictor=self.fitted_.predictor_,
            output=self.workflow_.complete_output(self.output_, self.task_),
            classes=self.classes_,
            n_columns=int(self.dataset_.rows.shape[1]),
        )

    @property
    def classes_(self) -> np.ndarray:
        return self.fitted_.classes_ if "task_" in vars(self) else self.model_.classes

    @cached_property
    def posterior_(self) -> Posterior:
        """The calibrated posterior of the training rows, before any decoding."""
        return self.output_.calibrate(self.dataset_, self.fitted_.posterior_)

    def predict(self, data: Any = None) -> Predictions:
        """Label the data that was fitted or, if given, new data of the same kind."""
        with self._use_runtime() as runtime:
            if data is None:
                self._require_training_data("predict() without data")
                if predictions := self.workflow_.predict_without_method(self.task_, self.y_):
                    return predictions
                return self.output_.predict_training_rows(self.dataset_, self.fitted_.posterior_)
            output = self.model_.output.with_settings(
                calibrate=self.calibrate, decoder=self.decoder
            )
            return replace(self.model_, output=output).predict(self.prepare(data), runtime)

    def score(self, data: Any = None, y: ArrayLike | None = None) -> dict[str, float]:
        """Return the scores on the labels that `fit` held out or, if given, on those of new data.

        The keys are those of the command's metrics, such as "test_accuracy", "balanced_accuracy",
        "roc_auc" for two classes and "phone_error_rate" for speech. Those that start with "aligned"
        hold for recordings that have a transcript. With too few labels to hold out, there are none.
        If transcripts cover all that is to be labelled, `fit` measures only the aligned scores.
        `report_.intervals` holds the 95% confidence intervals of the scores of `fit`.
        """
        if data is None:
            self._require_training_data("score() without data")
            return self.report_.scores()
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("Call fit before score.")
        with self._use_runtime():
            return self.predict(self.prepare(data, y)).score()

    def suggest(self, n: int) -> pd.DataFrame:
        """Return `n` rows, or half-second spans of speech, that are worth labelling next."""
        self._require_training_data("suggest")
        with self._use_runtime():
            return self.workflow_.suggest(self.task_, self.posterior_, self.y_, n)

    def suggest_recordings(self, suggestions: pd.DataFrame) -> pd.DataFrame:
        """Rank whole recordings by how many of the spans from `suggest` they hold."""
        self._require_training_data("suggest_recordings")
        return self.workflow_.suggest_recordings(self.dataset_, self.posterior_, suggestions)

    def suspects(self, n: int) -> pd.DataFrame:
        """Return the `n` given labels that are most likely wrong. This takes five further fits."""
        self._require_training_data("suspects")
        _ = self.fitted_  # The method's settings are chosen when it is first fitted.
        with self._use_runtime():
            return self.workflow_.suspects(self.task_, self.y_, n)

    def save(self, path: str | Path) -> Path:
        """Save the model as a folder of arrays and JSON. Only an earlier model is replaced.

        A model holds a part of your data, so share it as you would the data. A propagation model
        holds the features of all training rows or frames, from which a row's numbers and words
        can be recovered. A table's model holds its column names, categories and vocabulary, and
        an aligner holds its dictionary. No model holds ids, audio, transcripts or the names of
        your input files. What this model holds is logged at the level INFO.
        """
        with self._use_runtime(), stage("export"):
            return save_model(self.model_, path)

    @classmethod
    def load(cls, path: str | Path | Model, *, features: Any = None, **settings: Any) -> Self:
        """Open a model that `save`, or the command of any release, has saved.

        A model holds no code, so one that was fitted on your own `features` needs them again. The
        `settings` are `runtime`, `progress`, `decoder` and `calibrate`, as in the constructor.
        """

        def build_features(stored: dict[str, Any]) -> Features:
            is_own = features is not None and stored.get("_target_") not in (None, *RECIPES)
            return Features.from_recipe(features) if is_own else Features.from_settings(stored)

        model = path if isinstance(path, Model) else load_model(path, build_features)
        labeller = cls(**settings)
        labeller.model_ = model
        return labeller
