"""Sentences on what a high accuracy can hide, such as a class that is never found."""

import numpy as np
from scipy.special import bdtrc

from measureprop.core.dataset import Dataset
from measureprop.core.posterior import Posterior
from measureprop.metrics.baseline import Baseline
from measureprop.metrics.confusion import Confusion, predicted_codes
from measureprop.utils.checks import setting
from measureprop.utils.text import listed, printable

POOR_RECALL = 0.1
MIN_SWALLOWED = 0.75  # A class has taken over if it gets this share of the unlabelled rows,
MIN_LEFT_OVER = 1 / 3  # and the others get under this part of their share of the labels.
COLLAPSED_SHARE = (
    0.25  # A class has collapsed if it gets under this part of its share of the labels,
)
CHANCE_OF_A_COLLAPSE = 0.01  # and so many labels would hardly be drawn from so few rows.
MIN_EXPECTED_ROWS = 10
MAX_COUNTED_ROWS = 100_000


def note_missed_classes(tested: Confusion) -> list[str]:
    recalls = {printable(name): recall for name, recall in tested.recall_by_class.items()}
    never = [name for name, recall in recalls.items() if recall == 0]
    hardly = [name for name, recall in recalls.items() if 0 < recall < POOR_RECALL]
    notes = []
    if never:
        notes.append(f"Never found among the test rows: class {listed(never)}.")
    if hardly:
        notes.append(f"Found in under {POOR_RECALL:.0%} of its test rows: class {listed(hardly)}.")
    if tested.accuracy <= tested.majority_accuracy:
        notes.append("Always naming the commonest class would be as accurate.")
    return notes


def note_unseen_classes(share: float) -> list[str]:
    return [
        f"{share:.1%} of the labels are the only example of their class, which suggests that as "
        "large a share of the rows belongs to classes without any label. The test accuracy counts "
        "that share as errors."
    ]


def note_shared_groups(test_groups: np.ndarray, training_groups: np.ndarray) -> list[str]:
    """Note the test rows of the user's own split whose group also has training labels."""
    n_shared = np.count_nonzero(np.isin(test_groups, training_groups))
    if not n_shared:
        return []
    return [
        f"In the given split, {n_shared:,} of {len(test_groups):,} test rows have a copy or a row "
        "of their group among the training labels. Expect a lower accuracy on other rows."
    ]


def note_baseline(tested: Confusion, baseline: Baseline, shown_accuracy: float) -> list[str]:
    theirs = baseline.tested
    if theirs.accuracy < tested.accuracy:
        return []
    failed = "did not help"
    if theirs.balanced_accuracy < tested.balanced_accuracy:
        failed += " the accuracy (though the balanced one is higher)"
    score = f"{baseline.name} scores {shown_accuracy:.1%}"
    return [f"The unlabelled rows {failed}: {score} without them."]


def note_unreached_rows(posterior: Posterior) -> list[str]:
    """Note the rows whose predictions mean nothing, if there are any."""
    n_unreached = np.count_nonzero(~posterior.reached)
    if not n_unreached:
        return []
    return [
        f"{n_unreached:,} row(s) are marked as not reached: they have no features, no path to a "
        "label, or values far from those that the model was fitted on."
    ]


def note_prediction_problems(posterior: Posterior, dataset: Dataset, y: np.ndarray) -> list[str]:
    """Note what shows without any test rows, such as a class that has taken over the others."""
    notes = note_unreached_rows(posterior)
    rows = np.flatnonzero((y < 0) & posterior.reached)
    if not len(rows):
        return notes
    counts = np.bincount(
        predicted_codes(posterior, dataset, rows[:: len(rows) // MAX_COUNTED_ROWS + 1])
    )
    largest = counts.argmax()
    share, of_labels = counts[largest] / counts.sum(), np.mean(y[y >= 0] == largest)
    if share >= MIN_SWALLOWED and 1 - share < MIN_LEFT_OVER * (1 - of_labels):
        notes.append(
            f"The class {printable(str(dataset.classes[largest]))} took {share:.0%} of the "
            f"unlabelled rows, but has {of_labels:.0%} of the labels. If that is too many, label "
            f"more of the others, or give their shares in {setting('method.class_proportions')}."
        )
        return notes
    return notes + _note_collapsed_classes(counts, np.bincount(y[y >= 0]), dataset.classes)


def _note_collapsed_classes(
    predicted: np.ndarray, given: np.ndarray, classes: np.ndarray
) -> list[str]:
    """Note the classes that get far fewer rows than labels. Both arguments count by class."""
    shares = np.pad(predicted, (0, len(classes)))[: len(given)] / predicted.sum()
    of_labels = given / given.sum()
    is_unlikely = bdtrc(given - 1, given.sum(), shares) < CHANCE_OF_A_COLLAPSE / len(given)
    is_due = of_labels * predicted.sum() >= MIN_EXPECTED_ROWS
    collapsed = np.flatnonzero((shares < COLLAPSED_SHARE * of_labels) & is_unlikely & is_due)
    if not len(collapsed):
        return []
    described = [
        f"{printable(str(classes[code]))} ({shares[code]:.1%} of the unlabelled rows, "
        f"{of_labels[code]:.1%} of the labels)"
        for code in collapsed
    ]
    return [
        f"Nearly no rows went to the class {listed(described)}. Unless it is that rare, it has "
        f"collapsed: set {setting('method.class_proportions', 'labels')}, or give the true shares."
    ]
