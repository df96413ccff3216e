"""The settings that define a graph."""

from __future__ import annotations

from dataclasses import dataclass

from measureprop._checks import check_choice, check_number
from measureprop.graph.ordering import ORDERS
from measureprop.graph.search.neighbors import SEARCHES
from measureprop.graph.space import COVARIANCES, METRICS
from measureprop.graph.weights import BANDWIDTH_RULES

MOST_NEIGHBORS = 10_000


@dataclass(frozen=True, kw_only=True)
class GraphSettings:
    """`Graph.build` explains each."""

    n_neighbors: int = 10
    metric: str = "euclidean"
    covariance: str = "none"
    bandwidth: float | str = "local"
    search: str = "auto"
    ordering: str = "auto"
    temporal_weight: float = 0.0

    def __post_init__(self) -> None:
        check_number(
            "n_neighbors", self.n_neighbors, at_least=1, at_most=MOST_NEIGHBORS, whole=True
        )
        check_choice("metric", self.metric, METRICS)
        check_choice("covariance", self.covariance, COVARIANCES)
        check_choice("search", self.search, SEARCHES)
        check_choice("ordering", self.ordering, ("auto", "none", *ORDERS))
        check_number("temporal_weight", self.temporal_weight, at_least=0)
        if isinstance(self.bandwidth, str):
            check_choice("bandwidth, unless a number,", self.bandwidth, BANDWIDTH_RULES)
        else:
            check_number("bandwidth", self.bandwidth, above=0)
