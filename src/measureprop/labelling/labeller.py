"""The Labeller, which does from Python all that the command does."""

import logging
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from measureprop.core.dataset import Dataset
from measureprop.features.choice import RECIPES, Features
from measureprop.labelling.budget import Budget
from measureprop.labelling.inputs import (
    context_for,
    encoder_for,
    source_of,
    with_defaults,
)
from measureprop.labelling.model import Model
from measureprop.labelling.options import FitOptions
from measureprop.labelling.predictions import Predictions
from measureprop.labelling.report import scores_on_new_data
from measureprop.labelling.review import recordings_table, suggestions_table, suspects_table
from measureprop.labelling.training import Trained, Training
from measureprop.model_selection.best_of import BestOf
from measureprop.model_selection.copies import group_copies
from measureprop.model_selection.learner import Learner
from measureprop.model_selection.tuning import Grid
from measureprop.runtime.plan import Sizes
from measureprop.runtime.progress import showing_progress, stage
from measureprop.runtime.resources import check_disk, memory_per_rank
from measureprop.runtime.settings import Runtime, runtime_or_default
from measureprop.runtime.storage import remove_temporary
from measureprop.runtime.threads import limit_threads
from measureprop.speech.aligning import aligned_by_model
from measureprop.utils.checks import InputError, check_choice, check_number

DEFAULT_MEMORY_SHARE = 0.75
logger = logging.getLogger(__name__)


class _Prepared(NamedTuple):
    dataset: Dataset
    features: Features
    budget: Budget


@dataclass(eq=False, repr=False)
class Labeller(BaseEstimator):
    """Labels the rest of a corpus, a table or an array, from the few labels that it has.

    `fit` scores the method on labels that it holds out, and fits it on all of them. With the same
    settings it gives the command's answers, and each opens the other's saved models.

    Parameters
    ----------
    method : str, classifier, Pipeline or Method, optional
        A name is one of the command's, such as "self_trained", with the settings that are tuned
        for the features. A classifier is used as it is. By default "mp" for speech, and "auto",
        which is `Blend`, for tables and arrays.
    features : str, FrameFeatures or function, optional
        For speech: a name such as "wav2vec2", a recipe, or a function from samples at 16 kHz to
        a row for each 10 ms. By default "mfcc".
    graph : dict, optional
        Settings of `Graph.build`. The defaults suit the data: columns of a table are standardised,
        and speech is compared by the cosine metric. Graph parameters that you changed on the
        method itself apply too.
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
        The fitted method or, of a blend, the one with the largest weight. It knows the classes by
        their index in `dataset_.classes`.
    dataset_ : Dataset
    report_ : Report
        The scores in detail, and what was chosen.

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
        parent = runtime_or_default(self.runtime, None).scratch_path
        parent.mkdir(parents=True, exist_ok=True)
        folder = tempfile.mkdtemp(prefix="measureprop-", dir=parent)
        weakref.finalize(self, remove_temporary, Path(folder))
        return folder

    @cached_property
    def _memory(self) -> int:
        """The bytes of each rank. All ranks must ask together, and only the first one exports."""
        return memory_per_rank(runtime_or_default(self.runtime, None))

    @contextmanager
    def _working(self) -> Iterator[Runtime]:
        """Bound the threads and show progress. Yields the runtime with its defaults filled in."""
        runtime = runtime_or_default(self.runtime, None)
        memory = runtime.memory_limit or int(DEFAULT_MEMORY_SHARE * self._memory)
        cache_dir = runtime.cache_dir or self._temporary_cache
        with limit_threads(runtime.threads), showing_progress(not runtime.rank and self.progress):
            yield replace(runtime, memory_limit=memory, cache_dir=cache_dir)

    def _read(self, data: Any, y: Any, runtime: Runtime, options: FitOptions) -> _Prepared:
        check_choice("decoder", self.decoder, ("sequence", "min_duration"))
        check_number("random_state", self.random_state, at_least=0, whole=True)
        source, grid = source_of(data, y), Grid.of(self.tune)
        method, features, graph = with_defaults(source, self.method, self.features, self.graph)
        method.check()
        if grid and isinstance(method.estimator, BestOf):
            raise InputError("auto, the default for tables, can't be tuned. Name a method.")
        if runtime.n_ranks > 1 and not method.runs_on_ranks:
            raise InputError(f"{method.name} can't be divided among MPI ranks.")
        grid.check(method, graph)
        budget = Budget(method, graph, grid, options, runtime, self._memory)
        if isinstance(source, Dataset) and source.origin.encoder:
            return _Prepared(source, features, budget)
        with stage("data"):
            context = context_for(runtime, self.random_state, budget.check_ahead)
            dataset = encoder_for(source, features).fit_transform(source, context)
        if dataset.origin.exports and not dataset.is_speech:
            dataset = group_copies(dataset, graph, runtime.threads)
        return _Prepared(dataset, features, budget)

    def prepare(self, data: Any, y: ArrayLike | None = None) -> Dataset:
        """Read the data and compute its features: for `fit` or, once fitted, for `predict`."""
        with self._working() as runtime:
            if not self.__sklearn_is_fitted__():
                return self._read(data, y, runtime, FitOptions()).dataset
            model, seed = self._model, self.random_state

            def check_size(sizes: Sizes, n_bytes: int) -> None:
                check_disk((Path(runtime.cache_path or ""), n_bytes))

            with stage("data"):
                context = context_for(runtime, seed, check_size)
                return model.encoder.transform(source_of(data, y, model), context)

    def learner(self, data: Any, y: ArrayLike | None = None, **options: Any) -> Learner:
        """Return the method on its data and graph, for experiments that draw their own labels.

        The arguments are those of `fit`. The result is internal, and may change.
        """
        with self._working() as runtime:
            dataset, _, budget = self._read(data, y, runtime, FitOptions(**options))
            return Learner(budget.task_for(dataset, self.random_state), budget.method)

    def fit(self, data: Any, y: ArrayLike | None = None, **options: Any) -> Self:
        """Learn from the labelled and the unlabelled rows of the data.

        Parameters
        ----------
        data : Corpus, Table, Dataset, DataFrame, array or sparse matrix
        y : array of shape (n_samples,), optional
            The labels of a frame or a matrix, with -1, None or NaN for the unlabelled rows.
        **options
            For experiments, the parameters of `FitOptions`, such as `fraction=0.05`.
        """
        fit_options = FitOptions(**options)
        for name in ("trained_", "_model", "report_"):  # This frees the memory of an earlier fit.
            self.__dict__.pop(name, None)
        with self._working() as runtime:
            dataset, self._features, budget = self._read(data, y, runtime, fit_options)
            task = budget.task_for(dataset, self.random_state)
            training = Training(task, fit_options, self.calibrate, self.decoder == "sequence")
            self.trained_ = training.run(budget.method, budget.grid)
        if training.report.findings.get("out_of_fold"):  # The fit had no separate test rows.
            dataset = training.task.dataset
        self._name, self._dataset = budget.method.name, dataset
        self.report_ = training.report
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return "trained_" in vars(self) or "_model" in vars(self)

    def _fit_for(self, purpose: str) -> Trained:
        if "_model" in vars(self) and "trained_" not in vars(self):
            raise InputError(f"A loaded model doesn't hold its data, which {purpose} needs.")
        if "trained_" not in vars(self):
            raise NotFittedError(f"Call fit before {purpose}.")
        return self.trained_

    @cached_property
    def _model(self) -> Model:
        return Model.of(self._fit_for("applying or saving the model"), self._name, self._features)

    @property
    def classes_(self) -> np.ndarray:
        is_loaded = "trained_" not in vars(self)
        return (self._model if is_loaded else self.trained_.posterior).classes

    @property
    def dataset_(self) -> Dataset:
        self._fit_for("dataset_")
        return self._dataset

    @property
    def estimator_(self) -> Any:
        return self._fit_for("estimator_").fitted.estimator

    def predict(self, data: Any = None) -> Predictions:
        """Label the data that was fitted or, if given, new data of the same kind."""
        with self._working() as runtime:
            if data is None:
                trained = self._fit_for("predict() without data")
                posterior, decoder = trained.posterior, trained.decoder
                return Predictions(self.dataset_, posterior, decoder, trained.aligned)
            model, dataset = self._model, self.prepare(data)
            if self.calibrate is False:
                model = replace(model, calibration=None)
            with stage("predict"):
                posterior = model.posterior_of(dataset, runtime)
            decoder = model.decoder if self.decoder == "sequence" else None
            aligned = aligned_by_model(model.aligner, dataset, runtime)
            return Predictions(dataset, posterior, decoder, aligned)

    def score(self, data: Any = None, y: ArrayLike | None = None) -> dict[str, float]:
        """Return the scores on the labels that `fit` held out or, if given, on those of new data.

        The keys are those of the command's metrics, such as "test_accuracy", "balanced_accuracy",
        "roc_auc" for two classes and "phone_error_rate" for speech. Those that start with "aligned"
        hold for recordings that have a transcript. With too few labels to hold out, there are none.
        `report_.intervals` holds the 95% confidence intervals of the scores of `fit`.
        """
        if data is None:
            self._fit_for("score() without data")
            return self.report_.scores()
        decoder = self._model.decoder if self.decoder == "sequence" else None
        with self._working():
            predictions = self.predict(self.prepare(data, y))
            dataset, aligned = predictions.dataset, predictions.aligned
            return scores_on_new_data(predictions.undecoded, dataset, decoder, aligned)

    def suggest(self, n: int) -> pd.DataFrame:
        """Return `n` rows, or half-second spans of speech, that are worth labelling next."""
        trained = self._fit_for("suggest")
        with self._working():
            return suggestions_table(trained, n)

    def suggest_recordings(self, suggestions: pd.DataFrame) -> pd.DataFrame:
        """Rank whole recordings by how many of the spans from `suggest` they hold."""
        return recordings_table(self._fit_for("suggest_recordings"), suggestions)

    def suspects(self, n: int) -> pd.DataFrame:
        """Return the `n` given labels that are most likely wrong. This takes five further fits."""
        trained = self._fit_for("suspects")
        with self._working():
            return suspects_table(trained, n)

    def save(self, path: str | Path) -> Path:
        """Save the model as a folder of arrays and JSON. Only an earlier model is replaced.

        A model holds a part of your data, so share it as you would the data. A propagation model
        holds the features of all training rows or frames, from which a row's numbers and words
        can be recovered. A table's model holds its column names, categories and vocabulary, and
        an aligner holds its dictionary. No model holds ids, audio, transcripts or the names of
        your input files. What this model holds is logged at the level INFO.
        """
        with self._working(), stage("export"):
            return self._model.save(path)

    @classmethod
    def load(cls, path: str | Path | Model, *, features: Any = None, **settings: Any) -> Self:
        """Open a model that `save`, or the command of any release, has saved.

        A model holds no code, so one that was fitted on your own `features` needs them again. The
        `settings` are `runtime`, `progress`, `decoder` and `calibrate`, as in the constructor.
        """

        def build_features(stored: dict[str, Any]) -> Features:
            is_own = features is not None and stored.get("_target_") not in (None, *RECIPES)
            return Features.of(features) if is_own else Features.from_settings(stored)

        model = path if isinstance(path, Model) else Model.read(path, build_features)
        labeller = cls(**settings)
        labeller._model = model
        return labeller
