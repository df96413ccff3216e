"""The only module that inspects an estimator, to find out what it is and what it can do."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone

from measureprop.core.dataset import Dataset
from measureprop.estimators.base import GRAPH_PARAMETERS, GraphClassifier, PartlyLabelledClassifier
from measureprop.estimators.mlp import SupervisedMLP
from measureprop.estimators.third_party import (
    ThirdPartyClassifier,
    estimators_in,
    is_from_scikit_learn,
    supervised_advice,
)
from measureprop.runtime.plan import Footprint, Sizes
from measureprop.utils.checks import InputError, check_flag, setting

BYTES_PER_PLAIN_VALUE = 16  # Our copy of the rows, and the copy that most classifiers make.


def parameters_of(target: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(target).parameters)
    except ValueError:  # Compiled code may have no signature.
        return {"kwargs": inspect.Parameter("kwargs", inspect.Parameter.VAR_KEYWORD)}


def settings_of(estimator: Any) -> dict[str, Any]:
    """Return the parameters of an estimator and of those within it, if it can list them."""
    return estimator.get_params() if hasattr(estimator, "get_params") else {}


def set_nested(estimator: Any, changes: dict[str, Any]) -> Any:
    """Set parameters. A name such as `prior.l2` or `prior__l2` reaches an estimator within."""
    try:
        if changes:
            estimator.set_params(**{name.replace(".", "__"): v for name, v in changes.items()})
    except (AttributeError, ValueError) as error:
        raise InputError(f"{setting('tune.method')}: {error}") from None
    return estimator


def _is_semi_supervised(estimator: Any) -> bool:
    modules = (kind.__module__ for kind in type(estimator).__mro__)
    return any(name.startswith(("measureprop.", "sklearn.semi_supervised")) for name in modules)


@dataclass(frozen=True)
class Method:
    """An unfitted classifier, with a name and a statement of which rows it is to be fitted on.

    Wherever this package takes a classifier, it also takes a `Method`. The classifier needs
    `fit(X, y)` and `predict(X)`, and is copied for every fit. A third-party classifier is given
    the classes as 0, 1, ... in sorted order.

    Parameters
    ----------
    estimator : object
    name : str, default the name of its class
    supervised : bool, optional
        True fits it on the labelled rows alone. False gives it all rows, with -1 for the
        unlabelled ones. By default, scikit-learn's supervised classifiers get the labelled rows,
        and so does any other that turns out to learn -1 as a class.

    Examples
    --------
    >>> from sklearn.svm import SVC
    >>> Method(SVC()).uses_unlabelled_rows
    False
    """

    estimator: Any
    name: str = ""
    supervised: bool | None = None
    # The other fields serve the package, and may change.
    changes: dict[str, Any] = field(default_factory=dict, repr=False)  # made by tuning
    make: Callable[[dict[str, Any]], Any] | None = field(default=None, repr=False)  # with changes

    may_stop_early: ClassVar[bool] = False  # If so, scikit-learn's warning of that is silenced.

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name or type(self.estimator).__name__)

    @classmethod
    def of(cls, estimator: Any) -> "Method":
        return estimator if isinstance(estimator, Method) else cls(estimator)

    def with_changes(self, changes: dict[str, Any]) -> Self:
        changed = replace(self, changes=changes)
        return replace(changed, estimator=changed.build())

    def build(self) -> Any:
        """Return a fresh copy of the estimator."""
        if self.make:
            return self.make(self.changes)
        return set_nested(clone(self.estimator, safe=False), self.changes)

    def fit_takes(self, name: str) -> bool:
        return name in parameters_of(self.estimator.fit)

    @property
    def is_ours(self) -> bool:
        return isinstance(self.estimator, PartlyLabelledClassifier)

    @cached_property
    def is_supervised(self) -> bool:
        """Whether it is fitted on the labelled rows alone."""
        if self.supervised is not None:
            return self.supervised
        parts = estimators_in(self.estimator)
        return is_from_scikit_learn(self.estimator) and not any(map(_is_semi_supervised, parts))

    @property
    def uses_unlabelled_rows(self) -> bool:
        return not (self.is_supervised or isinstance(self.estimator, SupervisedMLP))

    @property
    def takes_graph(self) -> bool:
        return self.fit_takes("graph") and not self.is_supervised

    @property
    def graph_changes(self) -> dict[str, Any]:
        """The estimator's own graph parameters, where they are not its class's defaults."""
        if not self.is_ours:
            return {}
        own, kind = self.estimator.get_params(deep=False), type(self.estimator)
        names = [name for name in GRAPH_PARAMETERS if name in own]
        return {name: own[name] for name in names if own[name] != getattr(kind, name, None)}

    @property
    def runs_on_ranks(self) -> bool:
        return self.is_ours and self.estimator.runs_on_ranks

    @property
    def needs_features(self) -> bool:
        if self.is_ours and hasattr(getattr(self.estimator, "prior", None), "fit"):
            return True
        return not (self.runs_on_ranks or (self.takes_graph and not self.is_ours))

    @property
    def gives_probabilities(self) -> bool:
        return self.is_ours or hasattr(self.estimator, "predict_proba")

    @property
    def starts_warm(self) -> bool:
        """Whether it can start from its last fit. A forest's `warm_start` means something else."""
        return getattr(self.estimator, "supports_warm_start", False) is True

    def check(self) -> None:
        """Raise before any work if the estimator could not be fitted, or only wrongly."""
        estimator, kind = self.estimator, type(self.estimator).__name__
        if inspect.isclass(estimator):
            raise InputError(f"A method must be an instance, such as {estimator.__name__}().")
        if self.supervised is not None:
            check_flag(setting("method.supervised"), self.supervised)
        for needed in ("fit", "predict"):
            if not hasattr(estimator, needed):
                raise InputError(f"A method needs fit and predict, but {kind} has no {needed}.")
        if self.is_supervised and isinstance(estimator, GraphClassifier):
            supervised = setting("method.supervised", True)
            raise InputError(f"{supervised} doesn't suit {kind}, which needs all rows.")
        if not self.is_supervised and replace(self, supervised=None).is_supervised:
            raise InputError(
                f"{kind} would learn the unlabelled rows as a class. {supervised_advice()}"
            )
        for part in estimators_in(estimator):
            try:
                if isinstance(part, PartlyLabelledClassifier):
                    part.check_settings()
                elif hasattr(part, "_parameter_constraints"):
                    part._validate_params()  # scikit-learn has no public way to ask before `fit`.
            except (ValueError, TypeError) as error:
                raise InputError(f"method: {error}") from None

    def require_probabilities(self, what: str) -> None:
        if not self.gives_probabilities:
            kind = type(self.estimator).__name__
            raise InputError(f"{what} needs probabilities, but {kind} has no predict_proba.")

    def footprint(self, sizes: Sizes) -> Footprint:
        """Estimate the memory that a fit takes beside the graph."""
        if self.is_ours:
            return self.estimator.footprint(sizes)
        n_given = sizes.n_labelled if self.is_supervised else sizes.n_rows
        return Footprint(fixed=BYTES_PER_PLAIN_VALUE * n_given * sizes.n_columns)

    def prepared(self, estimator: Any, dataset: Dataset, y: np.ndarray) -> Any:
        """Let a subclass adapt a fresh estimator to the data, before each fit."""
        return estimator

    def adjust(
        self, predictor: ThirdPartyClassifier, dataset: Dataset, y: np.ndarray
    ) -> ThirdPartyClassifier:
        """Let a subclass change the answers of a third-party classifier, after each fit."""
        return predictor
