"""The usual baselines on a graph: label spreading, and a graph convolutional network."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
import sklearn
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.utils import check_random_state

from measureprop.core.feature_kinds import are_counts, have_unit_length
from measureprop.core.posterior import TablePosterior
from measureprop.core.rows import Matrix, MatrixLike, Rows
from measureprop.estimators.base import GraphClassifier
from measureprop.estimators.labels import find_likeliest_classes
from measureprop.estimators.third_party import allowing_many_classes
from measureprop.estimators.vote import make_vote
from measureprop.graph.graph import Graph
from measureprop.runtime.plan import Footprint, Sizes
from measureprop.runtime.settings import Runtime, resolve_runtime
from measureprop.runtime.threads import limit_threads
from measureprop.utils.checks import check_number, import_extra


class _GraphBaseline(GraphClassifier):
    """A method that classifies the graph's nodes. A new row gets the vote of its nearest nodes."""

    def _classify_nodes(
        self, X: Rows, codes: np.ndarray, weights: sp.csr_array, n_threads: int
    ) -> np.ndarray:
        """Return each node's distribution over the classes in `codes`, or zeros if it has none."""
        raise NotImplementedError

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        *,
        graph: Graph | None = None,
        runtime: Runtime | None = None,
    ) -> Self:
        """Classify the rows of X. The parameters are those of `MeasurePropagation.fit`."""
        rows, labels, _ = self._validate_inputs(X, y, graph)
        runtime, codes = resolve_runtime(runtime, self.n_jobs), find_likeliest_classes(labels)
        self._plan_memory(rows, runtime, given_weights=graph is not None)
        with limit_threads(runtime.threads) as n_threads, allowing_many_classes():
            self.graph_ = graph or self._build_graph(rows, labels, runtime)
            table = self._classify_nodes(rows, codes, self.graph_.weights.astype(float), n_threads)
        reached = table.sum(axis=1) > 0
        table[~reached] = 1 / table.shape[1]
        posterior = TablePosterior(self.classes_, table, np.asarray, reached)
        self._set_results(posterior, make_vote(self.graph_, posterior))
        return self


@dataclass(kw_only=True, eq=False, repr=False)
class LabelSpreading(_GraphBaseline):
    """scikit-learn's `LabelSpreading`, with the graph that our methods use as its kernel.

    Parameters
    ----------
    alpha : float
        The share of a node's value that comes from its neighbours. scikit-learn's default is 0.2,
        with which a label travels only a few edges.
    max_iter : int
        The maximum number of iterations.
    tol : float
        The iteration stops when the changes of all values add up to less than this.
    unlabeled, n_jobs, random_state, and the graph's parameters
        As in `MeasurePropagation`.

    References
    ----------
    Zhou, Bousquet, Lal, Weston and Schölkopf (2003). Learning with local and global consistency.
    Advances in Neural Information Processing Systems 16.

    Examples
    --------
    >>> model = LabelSpreading(n_neighbors=1).fit([[0], [1], [8], [9]], [0, -1, -1, 1])
    >>> model.transduction_
    array([0, 0, 1, 1])
    """

    alpha: float = 0.9
    max_iter: int = 2000
    tol: float = 1e-3

    @property
    def needs_features(self) -> bool:
        return False

    def check_settings(self) -> None:
        super().check_settings()
        check_number("alpha", self.alpha, above=0, below=1)
        check_number("max_iter", self.max_iter, at_least=1, whole=True)
        check_number("tol", self.tol, at_least=0)

    def footprint(self, sizes: Sizes) -> Footprint:
        # Five float64 arrays of rows by classes, and 1,000 bytes per row for copies of the edges.
        return Footprint(fixed=sizes.n_rows * (40 * sizes.n_classes + 1000))

    def _classify_nodes(
        self, X: Rows, codes: np.ndarray, weights: sp.csr_array, n_threads: int
    ) -> np.ndarray:
        spreading = sklearn.semi_supervised.LabelSpreading(
            lambda *_: weights, alpha=self.alpha, max_iter=self.max_iter, tol=self.tol
        )
        return spreading.fit(np.zeros((len(codes), 1)), codes).label_distributions_


def _scale_features(X: Matrix) -> Matrix:
    """Let word counts sum to 1 in each row, keep embeddings, and standardise other features."""
    if are_counts(X):
        return sp.csr_array(sklearn.preprocessing.normalize(X, "l1"))
    return (
        X
        if have_unit_length(X)
        else sklearn.preprocessing.scale(X.astype(float), with_mean=not sp.issparse(X))
    )


@dataclass(kw_only=True, eq=False, repr=False)
class GCN(_GraphBaseline):
    """A graph convolutional network of two layers, with Kipf and Welling's settings.

    It needs torch, which the extra `gcn` installs. Word counts are scaled to sum to 1 in each row,
    rows of unit length stay as they are, and other features are standardised. Each node gets a
    self-loop of the mean edge weight. It trains for all epochs, and so needs no dev labels.

    Parameters
    ----------
    hidden_units : int
        The width of the hidden layer.
    dropout : float
        The share of each layer's inputs that are dropped in training.
    learning_rate : float
        Adam's step size.
    weight_decay : float
        The weight of the L2 penalty on the first layer.
    n_epochs : int
        The number of training steps, each on all labels.
    unlabeled, n_jobs, random_state, and the graph's parameters
        As in `MeasurePropagation`.

    References
    ----------
    Kipf and Welling (2017). Semi-supervised classification with graph convolutional networks. ICLR.

    Examples
    --------
    >>> model = GCN(n_neighbors=1, random_state=0)
    >>> model.hidden_units, model.n_epochs
    (16, 200)
    >>> model.fit([[0], [1], [8], [9]], [0, -1, -1, 1]).transduction_  # doctest: +SKIP
    array([0, 0, 1, 1])
    """

    hidden_units: int = 16
    dropout: float = 0.5
    learning_rate: float = 0.01
    weight_decay: float = 5e-4
    n_epochs: int = 200

    def check_settings(self) -> None:
        super().check_settings()
        check_number("hidden_units", self.hidden_units, at_least=1, whole=True)
        check_number("dropout", self.dropout, at_least=0, below=1)
        check_number("learning_rate", self.learning_rate, above=0)
        check_number("weight_decay", self.weight_decay, at_least=0)
        check_number("n_epochs", self.n_epochs, at_least=1, whole=True)

    def footprint(self, sizes: Sizes) -> Footprint:
        # It holds several copies of each layer's values, and of the edges.
        width = sizes.n_columns + self.hidden_units + sizes.n_classes
        return Footprint(fixed=sizes.n_rows * (28 * width + 1000))

    def _classify_nodes(
        self, X: Rows, codes: np.ndarray, weights: sp.csr_array, n_threads: int
    ) -> np.ndarray:
        torch = import_extra("torch", extra="gcn", purpose="The graph convolutional network")
        torch.set_num_threads(n_threads)
        # A separate generator leaves torch's global random state unchanged.
        seed = check_random_state(self.random_state).randint(2**31)
        generator = torch.Generator().manual_seed(seed)

        def to_tensor(matrix: Matrix) -> Any:
            if not sp.issparse(matrix):
                return torch.tensor(matrix, dtype=torch.float32)
            entries = sp.coo_array(matrix, dtype=np.float32)
            parts = (np.array(entries.coords), entries.data, entries.shape)
            return torch.sparse_coo_tensor(*parts, check_invariants=True).coalesce()

        def apply_dropout(inputs: Any) -> Any:
            dropped = inputs.clone()
            values = dropped.values() if dropped.is_sparse else dropped
            is_kept = torch.rand(values.shape, generator=generator) >= self.dropout
            values *= is_kept / (1 - self.dropout)
            return dropped

        adjacency = weights + (weights.data.mean() if weights.nnz else 1) * sp.eye_array(len(codes))
        scaling = sp.diags_array(adjacency.sum(axis=1) ** -0.5)
        # a_hat is Kipf and Welling's symmetrically normalised adjacency matrix.
        a_hat, features = sp.csr_array(scaling @ adjacency @ scaling), _scale_features(X[:])
        first = torch.empty(X.shape[1], self.hidden_units, requires_grad=True)
        second = torch.empty(self.hidden_units, len(self.classes_), requires_grad=True)
        for layer in (first, second):
            torch.nn.init.xavier_uniform_(layer, generator=generator)
        groups = [{"params": [first], "weight_decay": self.weight_decay}, {"params": [second]}]
        optimizer = torch.optim.Adam(groups, lr=self.learning_rate)

        # The loss depends only on the nodes within two edges of a label, so training uses those.
        labelled = np.flatnonzero(codes >= 0)
        one_hop = np.unique(a_hat[labelled].indices)
        two_hops = np.unique(a_hat[one_hop].indices)
        to_output, to_hidden, inputs = map(
            to_tensor,
            (a_hat[labelled][:, one_hop], a_hat[one_hop][:, two_hops], features[two_hops]),
        )
        truth = torch.tensor(codes[labelled]).long()
        for _ in range(self.n_epochs):
            optimizer.zero_grad()
            hidden = (to_hidden @ (apply_dropout(inputs) @ first)).relu()
            logits = to_output @ (apply_dropout(hidden) @ second)
            torch.nn.functional.cross_entropy(logits, truth).backward()
            optimizer.step()
        hidden = np.maximum(a_hat @ (features @ first.detach().numpy()), 0)
        return softmax(a_hat @ (hidden @ second.detach().numpy()), axis=1)
