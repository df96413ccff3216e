"""How much each column of a mixed table counts in the distance between two rows.

Numbers are standardised. Two rows of different categories are one unit apart, since standardising
a rare category would make it outweigh every number. The texts together count as much as all the
other columns. A column of categories, dates or text that is unrelated to the classes would split
the graph along irrelevant lines, so each is tested, and left out if it fails.
"""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import scipy
import scipy.sparse as sp
import sklearn

from measureprop.core.rows import Rows
from measureprop.utils.checks import InputError
from measureprop.utils.warnings import filter_warnings

MAX_TESTED_COLUMNS = 200  # With more, no single column decides the distances, so none is tested.
MAX_SAMPLE_ROWS = 2000  # bounds the rows that each test uses
N_BINS = 4  # Dates are divided into quartiles for the tests.
N_CLUSTERS = 12  # the k-means clusters that stand for the structure of the other columns
N_NEARBY_LABELS = 5  # the labelled neighbours that each labelled row is compared with
SIGNIFICANCE = 0.01  # the level of the test of categories or dates against the classes
TEXT_SIGNIFICANCE = 0.05  # the level of the test of a text against the classes
STRUCTURE_SIGNIFICANCE = 0.001  # the level of the two tests against the other columns
MIN_WEIGHT = 0.02  # a column's minimum weight in squared distances, relative to the largest


class TestedColumn(NamedTuple):
    """A column that counts only if it passes the tests, and the features that encode it."""

    name: str
    features: slice
    is_ordered: bool  # a date or a serial number, as opposed to categories
    is_name: bool = False  # whether it is a text of a few words, which may only identify its row

    def discretize(self, rows: np.ndarray) -> np.ndarray:
        """Return a whole number for each row's category, or for its quantile."""
        values = rows[:, self.features]
        if self.is_ordered:
            limits = np.quantile(values, np.arange(1, N_BINS) / N_BINS)
            return np.searchsorted(limits, values[:, 0])
        return np.unique(values @ np.arange(1, values.shape[1] + 1), return_inverse=True)[1]


def _p_value(first: np.ndarray, second: np.ndarray) -> float:
    """Return the p-value of Pearson's test that two columns of codes are independent."""
    first, second = pd.factorize(first)[0], pd.factorize(second)[0]
    shape = (first.max() + 1, second.max() + 1)
    if min(shape) < 2:
        return 1.0
    counts = np.bincount(first * shape[1] + second, minlength=shape[0] * shape[1]).reshape(shape)
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(first)
    statistic = ((counts - expected) ** 2 / expected).sum()
    return float(scipy.stats.chi2.sf(statistic, (shape[0] - 1) * (shape[1] - 1)))


def _sample(rows: np.ndarray) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(rows)[:MAX_SAMPLE_ROWS])


def _find_nearby_pairs(points: np.ndarray) -> np.ndarray:
    """Pair each point with its nearest ones, in the shape (2, pairs). No pair occurs twice."""
    search = sklearn.neighbors.NearestNeighbors(
        n_neighbors=min(N_NEARBY_LABELS, len(points) - 1)
    ).fit(points)
    graph = search.kneighbors_graph()
    pairs = np.array((graph + graph.T).nonzero())
    return pairs[:, pairs[0] < pairs[1]]


def _fill_default_scales(scales: np.ndarray, std: np.ndarray) -> np.ndarray:
    """Replace each NaN among the scales by the factor that standardises its feature."""
    return np.where(np.isnan(scales), 1 / np.where(std > 0, std, np.inf), scales)


def _tells_classes_apart(text: TestedColumn, labelled: np.ndarray, classes: np.ndarray) -> bool:
    """Test whether labelled rows of similar texts share their class more often than by chance."""
    near, far = _find_nearby_pairs(labelled[:, text.features])
    counts = np.bincount(classes)
    by_chance = (counts * (counts - 1)).sum() / (len(classes) * (len(classes) - 1))
    if by_chance == 0:  # With one label per class no test is possible, so keep all but names.
        return not text.is_name
    n_alike = np.sum(classes[near] == classes[far])
    return scipy.stats.binom.sf(n_alike - 1, len(near), by_chance) < TEXT_SIGNIFICANCE


@dataclass(frozen=True)
class ColumnScales:
    """`scales` has a factor for each feature, or NaN where it is to be standardised."""

    scales: np.ndarray
    tested: list[TestedColumn]
    texts: list[TestedColumn] = field(default_factory=list)

    @classmethod
    def standard(cls, rows: Rows) -> Self:
        """Return the scales that standardise every feature."""
        return cls(np.full(rows.shape[1], np.nan), [])

    def weight_by_labels(self, rows: Rows, y: np.ndarray) -> np.ndarray:
        """Return scales that weigh each column by the share of its variance that `y` explains."""
        if sp.issparse(rows):
            raise InputError("covariance='weighted' needs dense features.")
        given = _sample(np.flatnonzero(y >= 0))
        labelled, classes = pd.DataFrame(rows[given], dtype=float), y[given]
        deviations = labelled - labelled.groupby(classes).transform("mean")
        within = np.square(deviations.to_numpy()).sum(axis=0)
        total = np.array(labelled.var())
        degrees_of_freedom = len(given) - len(np.unique(classes))
        within = within / degrees_of_freedom if degrees_of_freedom else total.copy()
        for column in (*self.tested, *self.texts):
            within[column.features] = within[column.features].sum()
            total[column.features] = total[column.features].sum()
        explained = np.maximum(total - within, 0) / np.where(total > 0, total, 1)
        weights = np.sqrt(explained / explained.max() + MIN_WEIGHT) if explained.any() else 1
        std = rows[_sample(np.arange(len(y)))].std(axis=0, dtype=float)
        return weights * _fill_default_scales(self.scales, std)

    def exclude(self, columns: list[TestedColumn]) -> np.ndarray:
        """Return the scales, with 0 for the features of these columns."""
        scales = self.scales.copy()
        for column in columns:
            scales[column.features] = 0
        return scales

    def find_irrelevant(self, rows: Rows, y: np.ndarray) -> list[TestedColumn]:
        """Find the columns that would only add noise to the distances, given the labels `y`."""
        others = self._find_unrelated(rows, y)
        is_only_column = len(self.texts) == 1 and not self.exclude(others + self.texts).any()
        if not self.texts or is_only_column:
            return others
        given = _sample(np.flatnonzero(y >= 0))
        labelled, classes = rows[given], y[given]
        texts = [c for c in self.texts if not _tells_classes_apart(c, labelled, classes)]
        if not self.exclude(others + texts).any():  # No feature would be left.
            return others
        std = rows[_sample(np.arange(len(y)))].std(axis=0)

        def agreement(left_out: list[TestedColumn]) -> float:
            """Return the share of nearby labelled rows that have the same class."""
            scales = _fill_default_scales(self.exclude(left_out), std)
            near, far = _find_nearby_pairs(labelled * scales)
            return np.mean(classes[near] == classes[far]) if (scales * std).any() else 0

        # A text outweighs the other columns, so leave it out if neighbours agree more without it.
        for column in self.texts:
            left_out = others + texts
            if column not in texts and agreement([*left_out, column]) > agreement(left_out):
                texts.append(column)
        return others + texts

    def _find_unrelated(self, rows: Rows, y: np.ndarray) -> list[TestedColumn]:
        """Find the columns that are related neither to the classes in `y` nor to the others."""
        if not 0 < len(self.tested) <= MAX_TESTED_COLUMNS:
            return []
        given = _sample(np.flatnonzero(y >= 0))
        labelled, classes = rows[given], y[given]
        suspect = [
            c for c in self.tested if _p_value(c.discretize(labelled), classes) > SIGNIFICANCE
        ]
        if not suspect:
            return []
        sample = rows[_sample(np.arange(len(y)))]
        std = sample.std(axis=0)
        scales = _fill_default_scales(self.exclude(suspect), std)
        if not (scales * std).any():  # No other column would be left to compare with.
            return []

        # A few labels may be too few to show that a column matters. The unlabelled rows can show
        # that it is correlated with the clusters that the other columns form.
        with filter_warnings("ignore"):  # KMeans warns if rows are fewer than clusters.
            k_means = sklearn.cluster.KMeans(min(N_CLUSTERS, len(sample)), n_init=1, random_state=0)
            clusters = k_means.fit_predict((sample - sample.mean(axis=0)) * scales)
        # It may also matter only in interaction with other columns. Then neighbours that agree on
        # it agree on their class more often.
        near, far = _find_nearby_pairs((labelled - sample.mean(axis=0)) * scales)

        def min_p_value(column: TestedColumn) -> float:
            codes = column.discretize(labelled)
            return min(
                _p_value(column.discretize(sample), clusters),
                _p_value(codes[near] == codes[far], classes[near] == classes[far]),
            )

        return [column for column in suspect if min_p_value(column) > STRUCTURE_SIGNIFICANCE]
