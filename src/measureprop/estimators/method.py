"""The adapter that gives a third-party classifier the contract of our estimators."""

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from measureprop.core.rows import MatrixLike, Rows, Subset
from measureprop.estimators import third_party
from measureprop.estimators.base import GraphClassifier, PartlyLabelledClassifier
from measureprop.estimators.labels import find_likeliest_classes, validate_sample_weight
from measureprop.estimators.third_party import (
    ThirdPartyClassifier,
    advise_supervised,
    list_estimators,
)
from measureprop.estimators.vote import make_vote
from measureprop.graph.graph import Graph
from measureprop.graph.settings import AUTO, GRAPH_PARAMETERS
from measureprop.runtime.plan import Footprint, Sizes
from measureprop.runtime.settings import Runtime, resolve_runtime
from measureprop.utils.checks import InputError, check_flag, setting
from measureprop.utils.warnings import filter_warnings

BYTES_PER_VALUE = 16  # Our copy of the rows, and the copy that most classifiers make.


def inspect_parameters(target: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(target).parameters)
    except ValueError:  # Compiled code may have no signature.
        return {"kwargs": inspect.Parameter("kwargs", inspect.Parameter.VAR_KEYWORD)}


def set_nested(estimator: Any, changes: dict[str, Any]) -> Any:
    """Set parameters. A name such as `prior.l2` or `prior__l2` reaches a nested estimator."""
    try:
        if changes:
            estimator.set_params(**{name.replace(".", "__"): v for name, v in changes.items()})
    except (AttributeError, ValueError) as error:
        raise InputError(f"{setting('tune.method')}: {error}") from None
    return estimator


def _is_known_supervised(estimator: Any) -> bool:
    """Return whether it consists of scikit-learn's classes, none of them semi-supervised."""
    modules = (type(part).__module__ for part in list_estimators(estimator))
    is_semi_supervised = any(name.startswith("sklearn.semi_supervised") for name in modules)
    return third_party.is_from_scikit_learn(estimator) and not is_semi_supervised


@dataclass(eq=False, repr=False)
class Method(GraphClassifier):
    """Any classifier as an estimator of this package, with a name for results.

    Wherever this package takes a classifier, it wraps it in a `Method`, so you need one only to set
    the parameters below. The classifier needs `fit(X, y)`, and either `predict(X)` or, after the
    fit, `transduction_`. Without `predict`, a new row gets the vote of its nearest training rows.
    The classifier is copied for every fit, and is given the classes as 0, 1, ... in sorted order.

    Parameters
    ----------
    estimator : object
    name : str, default the name of its class
    supervised : bool, optional
        True fits it on the labelled rows alone. False gives it all rows, with -1 for the
        unlabelled ones. By default, scikit-learn's supervised classifiers get the labelled rows,
        and so does any other that turns out to learn -1 as a class.
    class_proportions, unlabeled, n_jobs, random_state, and the graph's parameters
        As in `MeasurePropagation`. There is a graph only if the classifier's `fit` takes a `graph`,
        or if the classifier has no `predict`. For one of our own estimators, set `unlabeled`,
        `n_jobs` and `random_state` on the estimator itself.
    make, may_stop_early, use_decision_values
        These are for the package's internal use, and may change.

    Attributes
    ----------
    estimator_ : object
        The fitted copy of the classifier.
    supervised_ : bool
        Whether it was fitted on the labelled rows alone.
    classes_, transduction_, label_distributions_, posterior_, labelled_
        As in `MeasurePropagation`.

    Examples
    --------
    >>> from sklearn.svm import SVC
    >>> method = Method(SVC()).fit([[0], [1], [8], [9]], ["low", None, None, "high"])
    >>> method.transduction_.tolist(), method.supervised_
    (['low', 'low', 'high', 'high'], True)
    """

    estimator: Any
    name: str = ""
    supervised: bool | None = None
    _: KW_ONLY
    class_proportions: Any = None
    # This builds the classifier anew with some changed settings. It lets the command tune a class
    # that has no `set_params`, and fit one that can't be copied.
    make: Callable[[dict[str, Any]], Any] | None = None
    may_stop_early: bool = False  # whether to silence scikit-learn's ConvergenceWarning
    use_decision_values: bool = True  # whether their softmax may replace a missing predict_proba

    def __post_init__(self) -> None:
        self.name = self.name or type(self.estimator).__name__

    @classmethod
    def wrap(cls, estimator: Any) -> "Method":
        return estimator if isinstance(estimator, Method) else cls(estimator)

    def __sklearn_clone__(self) -> Self:
        try:
            return replace(self, estimator=clone(self.estimator, safe=False))
        except (AttributeError, RuntimeError, TypeError):
            if self.make is None:
                raise
            return replace(self, estimator=self.make({}))

    def with_changes(self, changes: dict[str, Any]) -> Self:
        """Return a copy whose classifier has these settings changed."""
        if not changes:
            return clone(self)
        if make := self.make:
            return replace(self, estimator=make(changes), make=lambda more: make(changes | more))
        changed = replace(self, estimator=set_nested(clone(self.estimator, safe=False), changes))
        if isinstance(self.estimator, GraphClassifier):
            # `as_estimator` copies our graph parameters onto it, which would undo these changes.
            changed.set_params(**{name: AUTO for name in changes if name in GRAPH_PARAMETERS})
        return changed

    def _fit_takes(self, name: str) -> bool:
        return name in inspect_parameters(self.estimator.fit)

    @property
    def is_supervised(self) -> bool:
        """Whether the classifier is given the labelled rows alone."""
        return _is_known_supervised(self.estimator) if self.supervised is None else self.supervised

    @property
    def is_transductive(self) -> bool:
        """Whether the classifier answers only for the rows that it was fitted on."""
        return not hasattr(self.estimator, "predict")

    @property
    def takes_graph(self) -> bool:
        return (self._fit_takes("graph") or self.is_transductive) and not self.is_supervised

    @property
    def takes_raw_rows(self) -> bool:
        return not self.takes_graph

    @property
    def needs_features(self) -> bool:
        return self.is_supervised or not self._fit_takes("graph")

    @property
    def uses_unlabelled_rows(self) -> bool:
        return not self.is_supervised

    @property
    def gives_probabilities(self) -> bool:
        return hasattr(self.estimator, "predict_proba") or self.is_transductive

    @property
    def supports_warm_start(self) -> bool:
        """The classifier must declare this, as a forest's `warm_start` means something else."""
        return getattr(self.estimator, "supports_warm_start", False) is True

    def start_from(self, fitted: Self) -> Self:
        self._warm_start_from = fitted.estimator_
        return self

    def check_settings(self) -> None:
        """Raise before any work if the classifier could not be fitted, or only wrongly."""
        super().check_settings()
        estimator, kind = self.estimator, type(self.estimator).__name__
        if inspect.isclass(estimator):
            raise InputError(f"A method must be an instance, such as {estimator.__name__}().")
        if self.supervised is not None:
            check_flag(setting("method.supervised"), self.supervised)
        if not hasattr(estimator, "fit"):
            raise InputError(f"A method needs fit, but {kind} has no fit.")
        is_known_supervised = _is_known_supervised(estimator)
        if self.is_transductive and (self.is_supervised or is_known_supervised):
            raise InputError(f"A supervised method needs predict, but {kind} has no predict.")
        if self.is_supervised and isinstance(estimator, GraphClassifier):
            supervised = setting("method.supervised", True)
            raise InputError(f"{supervised} doesn't suit {kind}, which needs all rows.")
        if is_known_supervised and not self.is_supervised:
            raise InputError(
                f"{kind} would learn the unlabelled rows as a class. {advise_supervised()}"
            )
        if self.class_proportions is not None and not hasattr(estimator, "predict_proba"):
            raise InputError(f"class_proportions needs predict_proba, which {kind} lacks.")
        for part in list_estimators(estimator):
            try:
                if isinstance(part, PartlyLabelledClassifier):
                    part.check_settings()
                elif hasattr(part, "_parameter_constraints"):
                    part._validate_params()  # scikit-learn has no public way to ask before `fit`.
            except (ValueError, TypeError) as error:
                raise InputError(f"method: {error}") from None

    def footprint(self, sizes: Sizes) -> Footprint:
        n_rows = sizes.n_labelled if self.is_supervised else sizes.n_rows
        return Footprint(fixed=BYTES_PER_VALUE * n_rows * sizes.n_columns)

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        graph: Graph | None = None,
        runtime: Runtime | None = None,
        groups: ArrayLike | None = None,
        follows: ArrayLike | None = None,
    ) -> Self:
        """Fit a copy of the classifier, and pass it those keyword arguments that its `fit` names.

        X, y, `sample_weight`, `graph` and `runtime` are as in `MeasurePropagation.fit`. `groups`
        gives each row's group, and `follows` marks the rows that are the next frame in time.
        """
        rows, labels, _ = self._validate_inputs(X, y, graph if self.takes_graph else None)
        runtime = resolve_runtime(runtime, self.n_jobs)
        codes = find_likeliest_classes(labels)
        if sample_weight is not None:
            if not self._fit_takes("sample_weight"):
                raise InputError(f"{self.name} takes no sample_weight.")
            sample_weight = validate_sample_weight(sample_weight, self.labelled_)
        if self.takes_graph:
            self.graph_ = graph = graph or self._build_graph(rows, labels, runtime)

        by_row = {"sample_weight": sample_weight, "groups": groups}
        self.supervised_ = self.is_supervised
        if not self.supervised_:
            self._fit_copy(rows, codes, runtime=runtime, graph=graph, follows=follows, **by_row)
            # A classifier that has learnt -1 as a class is supervised, so it is fitted again.
            self.supervised_ = -1 in getattr(self.estimator_, "classes_", ())
            if self.supervised_ and (self.supervised is not None or self.is_transductive):
                kind = type(self.estimator).__name__
                raise InputError(
                    f"{kind} learnt the unlabelled rows as a class. {advise_supervised()}"
                )
        if self.supervised_:
            given = np.flatnonzero(self.labelled_)
            by_row = {k: np.asarray(v)[given] for k, v in by_row.items() if v is not None}
            self._fit_copy(Subset(rows, given), codes[given], runtime=runtime, **by_row)
        self._read_answers(rows, runtime)
        return self

    def _fit_copy(self, X: Rows, codes: np.ndarray, **offered: Any) -> None:
        """Set `estimator_` to a copy of the classifier that is fitted on class codes."""
        classifier = clone(self).estimator
        third_party.seed_unseeded(classifier, self.random_state)
        third_party.use_class_codes(classifier, self.classes_)
        if (last := self.__dict__.pop("_warm_start_from", None)) is not None:
            classifier = last.set_params(**classifier.get_params(deep=False) | {"warm_start": True})
        extras = {k: v for k, v in offered.items() if v is not None and self._fit_takes(k)}
        with (
            third_party.refusals_as_input_errors(classifier),
            third_party.allowing_many_classes(),
            filter_warnings("ignore", ConvergenceWarning) if self.may_stop_early else nullcontext(),
        ):
            classifier.fit(third_party.copy_rows(X), codes, **extras)
        self.estimator_ = classifier

    def _read_answers(self, X: Rows, runtime: Runtime) -> None:
        """Set `posterior_` and `predictor_` from the fitted classifier."""
        classifier, classes, posterior = self.estimator_, self.classes_, None
        columns = np.asarray(getattr(classifier, "classes_", np.arange(len(classes))), int)
        model = ThirdPartyClassifier(
            classifier, columns, len(classes), hasattr(classifier, "predict_proba")
        )
        may_use_decisions = self.use_decision_values and hasattr(classifier, "decision_function")
        if may_use_decisions and not model.has_probabilities:
            model = replace(model, has_probabilities=True, from_decisions=True)
        if not self.is_transductive:
            model.best(X[:1])  # A broken `predict` fails here, and not halfway through an export.
        if self.class_proportions_ is not None:
            model = model.with_proportions(X, self.class_proportions_)
        elif not self.supervised_:
            posterior = third_party.read_transduction(model, classes, X.shape[0])
        if not self.is_transductive:
            self.predictor_ = model
        elif posterior is not None:
            self.predictor_ = make_vote(self.graph_, posterior)
        else:
            raise InputError(
                f"{type(self.estimator).__name__} has no predict, so its fit must set "
                "transduction_ to a class of y for every row."
            )
        self.posterior_ = model.posterior(X, classes, runtime) if posterior is None else posterior


def as_estimator(classifier: Any) -> PartlyLabelledClassifier:
    """Return an unfitted copy that follows our contract. Public functions call this first.

    One of our own estimators is returned without a `Method`, unless that imposes class proportions.
    """
    method = clone(Method.wrap(classifier))
    if isinstance(method.estimator, PartlyLabelledClassifier) and method.class_proportions is None:
        return method.estimator.set_graph_params(**method.get_graph_params())
    last = third_party.get_final_step(method.estimator)
    if isinstance(last, PartlyLabelledClassifier):  # A pipeline takes its last step's settings.
        method.set_params(unlabeled=last.unlabeled, n_jobs=last.n_jobs)
        method.fill_graph_params(last.get_graph_params())
    return method


def require_probabilities(estimator: PartlyLabelledClassifier, purpose: str) -> None:
    if not estimator.gives_probabilities:
        kind = type(getattr(estimator, "estimator", estimator)).__name__
        raise InputError(f"{purpose} needs probabilities, but {kind} has no predict_proba.")
