"""The settings that define a graph."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

from measureprop.graph.ordering import ORDERS
from measureprop.graph.search.neighbors import SEARCHES
from measureprop.graph.space import COVARIANCES, METRICS
from measureprop.graph.weights import BANDWIDTH_RULES
from measureprop.utils.checks import InputError, check_choice, check_number

MAX_NEIGHBORS = 10_000
WEIGHTED = "weighted"  # This covariance depends on labels, so a fit resolves it to column scales.
AUTO = "auto"  # An estimator's graph parameter with this value takes the default for the data.


@dataclass(frozen=True)
class GraphSettings:
    """The parameters of `Graph.build` that decide which graph comes out."""

    n_neighbors: int = 10
    metric: str = "euclidean"
    covariance: str = "none"
    bandwidth: float | str = "local"
    search: str = "auto"
    ordering: str = "auto"
    temporal_weight: float = 0.0
    one_sided: float = 0.2
    graph_function: Any = None
    discriminant_axes: int = 0

    def __post_init__(self) -> None:
        check_number("n_neighbors", self.n_neighbors, at_least=1, at_most=MAX_NEIGHBORS, whole=True)
        check_choice("metric", self.metric, METRICS)
        check_choice("covariance", self.covariance, (*COVARIANCES, WEIGHTED))
        check_choice("search", self.search, SEARCHES)
        check_choice("ordering", self.ordering, ("auto", "none", *ORDERS))
        check_number("temporal_weight", self.temporal_weight, at_least=0)
        check_number("one_sided", self.one_sided, above=0, at_most=1)
        check_number("discriminant_axes", self.discriminant_axes, at_least=0, whole=True)
        if not (self.graph_function is None or callable(self.graph_function)):
            raise InputError(f"graph_function must be a function; got {self.graph_function!r}.")
        if isinstance(self.bandwidth, str):
            check_choice("bandwidth, unless a number,", self.bandwidth, BANDWIDTH_RULES)
        else:
            check_number("bandwidth", self.bandwidth, above=0)

    @property
    def depends_on_labels(self) -> bool:
        """Whether each set of labels gives another graph, so that folds can't share one."""
        return self.covariance == WEIGHTED or self.discriminant_axes > 0

    @property
    def shares_frames(self) -> bool:
        """Whether an approximate search of stacked frames may store each frame only once."""
        is_plain = self.covariance in ("none", "diagonal") and not self.discriminant_axes
        return is_plain and self.search != "exact"

    def without_label_weights(self) -> Self:
        """Return the settings for `Graph.build`, which takes the weights as `column_scales`."""
        return replace(self, covariance="diagonal") if self.covariance == WEIGHTED else self


GRAPH_PARAMETERS = tuple(field.name for field in fields(GraphSettings))
