"""Graph functions, which map rows to edge weights: mutual kNN, radius, and the user's own."""

from collections.abc import Callable, Mapping
from inspect import signature
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
import sklearn

from measureprop.core.rows import Matrix, MatrixLike, Rows, sample_rows
from measureprop.graph.copies import Copies
from measureprop.graph.csr import Csr, check_graph
from measureprop.graph.search.neighbors import check_points, nearest_neighbors
from measureprop.graph.settings import GRAPH_PARAMETERS, GraphSettings
from measureprop.graph.space import Space
from measureprop.graph.weights import Similarity, TemporalEdges
from measureprop.utils.checks import InputError, check_choice, check_number

N_SAMPLED = 1000  # These rows estimate the default radius, and a tenth of them the mean degree.
MAX_RADIUS_EDGES = 200_000_000  # The search for this many edges takes about 8 GB of memory.


def mutual_knn_graph(
    X: MatrixLike,
    *,
    n_neighbors: int = 10,
    bandwidth: float | str = "local",
    search: str = "auto",
    n_jobs: int | None = None,
) -> sp.csr_array:
    """Return the weights that join two rows only if each is among the other's nearest.

    No row has more than `n_neighbors` edges, so there are no hubs, but an outlier may have none.
    The parameters and the weights are those of `Graph.build`.

    Examples
    --------
    >>> mutual_knn_graph([[0.0], [1.0], [3.0]], n_neighbors=1).toarray() > 0
    array([[False,  True, False],
           [ True, False, False],
           [False, False, False]])
    """
    GraphSettings(n_neighbors=n_neighbors, bandwidth=bandwidth)  # This checks the values.
    indices, distances = nearest_neighbors(X, n_neighbors=n_neighbors, search=search, n_jobs=n_jobs)
    weights, is_found = Similarity.fit(distances, bandwidth).weights(distances), indices >= 0
    edges = (np.nonzero(is_found)[0], indices[is_found])
    forward = sp.csr_array((weights[is_found], edges), shape=(len(indices),) * 2)
    return sp.csr_array(((forward + forward.T) / 2).multiply(forward.minimum(forward.T) > 0))


def radius_graph(
    X: MatrixLike, *, radius: float | None = None, n_neighbors: int = 10, n_jobs: int | None = None
) -> sp.csr_array:
    """Return the weights exp(-(2 d / radius)^2) of the pairs of rows at a distance d <= radius.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
    radius : float, optional
        Rows within this distance are joined. By default, about half of the rows have `n_neighbors`
        others within it.
    n_neighbors : int
        It sets the default radius, and has no effect if `radius` is given.
    n_jobs : int, default all cores

    Examples
    --------
    >>> radius_graph([[0.0], [1.0], [4.0]], radius=2).toarray().round(2)
    array([[0.  , 0.37, 0.  ],
           [0.37, 0.  , 0.  ],
           [0.  , 0.  , 0.  ]])
    """
    check_number("radius", radius, above=0, optional=True)
    check_number("n_neighbors", n_neighbors, at_least=1, whole=True)
    points = check_points(X)
    points, n_rows = Space.fit(points).embed(points), points.shape[0]
    search = sklearn.neighbors.NearestNeighbors(n_jobs=n_jobs or -1).fit(points)
    sample = points[sample_rows(n_rows, N_SAMPLED)]
    if radius is None:  # Each sampled row also finds itself.
        farthest = search.kneighbors(sample, min(n_neighbors + 1, n_rows))[0][:, -1]
        # The margin keeps rounding from deciding on the pairs that lie exactly at the median.
        radius = float(np.median(farthest)) * (1 + 1e-6) or 1e-150
    degree = np.mean([*map(len, search.radius_neighbors(sample[::10], radius, False))])
    if degree * n_rows > MAX_RADIUS_EDGES:
        raise InputError(
            f"radius={radius:g} would give each of {n_rows:,} rows about {degree:,.0f} edges, "
            "which is too many. Choose a smaller radius."
        )
    weights = sp.csr_array(search.radius_neighbors_graph(radius=radius, mode="distance"))
    weights.data = np.exp(-((2 * weights.data / radius) ** 2))
    return weights.maximum(weights.T)  # Rounding may differ between an edge's two directions.


GRAPH_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "mutual_knn": mutual_knn_graph,
    "radius": radius_graph,
}


class GraphFunction:
    """A function from rows to weights, with its arguments. It is immutable, and never copied.

    `code` is a hash of the function's source. Without one, its weights are not cached on disk.
    """

    def __init__(
        self, function: Callable[..., Any], arguments: Mapping[str, Any], code: str | None = None
    ) -> None:
        self.function, self.arguments, self.code = function, dict(arguments), code
        self.name = getattr(function, "__name__", type(function).__name__)
        self.parameters = signature(function).parameters
        try:
            signature(function).bind_partial("rows", **arguments)
        except TypeError as error:
            raise InputError(f"The graph function {self.name} can't be called: {error}.") from None

    @classmethod
    def wrap(cls, function: Any) -> Self:
        """Accept a function, the name of a built-in one, or an instance of this class."""
        if isinstance(function, cls):
            return function
        if not callable(function):
            check_choice("A graph, unless a function,", function, ("knn", *GRAPH_FUNCTIONS))
            function = GRAPH_FUNCTIONS[function]
        return cls(function, {})

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{k}={v!r}' for k, v in self.arguments.items())})"

    def __call__(self, X: Matrix, n_jobs: int | None = None) -> Any:
        threads = {"n_jobs": n_jobs} if "n_jobs" in self.parameters else {}
        return self.function(X, **threads | self.arguments)

    def list_ids(self) -> list[object]:
        """Return the `id` of the function and of each argument, as a key for an in-memory cache."""
        return [id(self.function), {name: id(value) for name, value in self.arguments.items()}]

    def bind(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Split `settings` into an estimator's graph parameters and this function's arguments.

        Returns the parameters, with the function and its arguments under "graph_function". A name
        that is both a graph parameter and an argument goes to the function.
        """
        is_parameter = set(GRAPH_PARAMETERS).difference(self.parameters).__contains__
        parameters = {name: value for name, value in settings.items() if is_parameter(name)}
        arguments = {name: value for name, value in settings.items() if not is_parameter(name)}
        bound = GraphFunction(self.function, self.arguments | arguments, self.code)
        return parameters | {"graph_function": bound}

    def compute_edges(
        self, rows: Rows, space: Space | None, temporal: TemporalEdges | None, n_threads: int
    ) -> Csr:
        """Call the function on the rows' coordinates in `space`, if any, and check its weights."""
        n_rows = rows.shape[0]
        points = rows[:] if space is None else space.embed(rows)
        given = self(points.copy() if sp.issparse(points) else np.array(points), n_threads)
        shape = getattr(given, "shape", None)
        if shape != (n_rows, n_rows):
            raise InputError(
                f"The graph function {self} must return a matrix of the shape {(n_rows, n_rows)}, "
                f"but it returned {f'the shape {shape}' if shape else type(given).__name__}."
            )
        try:
            edges = check_graph(given)
        except (ValueError, TypeError) as error:
            raise InputError(f"The graph function {self} returned bad weights. {error}") from None
        weights = edges.to_scipy()
        weights = weights - sp.diags_array(weights.diagonal(), dtype=weights.dtype)
        if not weights.count_nonzero():
            raise InputError(f"The graph function {self} joined no two rows.")
        if temporal is not None:
            numbers = np.arange(n_rows, dtype=np.int32)
            weights = weights + temporal.build_piece(slice(0, n_rows), Copies(numbers, numbers))
        return Csr.from_scipy(weights)


def parse_graph(graph: Any, current: Any = None) -> dict[str, Any]:
    """Convert a name, a function or a mapping of settings to an estimator's graph parameters.

    The mapping may hold arguments for its `graph_function`. If it names none, they go to
    `current`, the function that the estimator already has.
    """
    settings = dict(graph) if isinstance(graph, Mapping) else {"graph_function": graph}
    function = settings.pop("graph_function", None)
    if isinstance(function, GraphFunction):  # Its arguments are already bound.
        return settings | {"graph_function": function}
    if function == "knn":
        return settings | {"graph_function": None}
    if function is None and (current is None or not settings):
        return settings
    return GraphFunction.wrap(current if function is None else function).bind(settings)
