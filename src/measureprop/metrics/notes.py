"""Notes for the user on what a high accuracy can hide, such as a class that is never predicted."""

import numpy as np
from scipy.special import bdtrc

from measureprop.core.dataset import Dataset
from measureprop.core.posterior import Posterior
from measureprop.core.sequences import mark_segment_starts
from measureprop.metrics.baseline import Baseline
from measureprop.metrics.confusion import Confusion, predicted_codes
from measureprop.utils.checks import setting
from measureprop.utils.text import escape_name, join_names

LOW_RECALL = 0.1
# A class dominates if it gets at least this share of the unlabelled rows, and the other classes
# together get less than MAX_REMAINDER_RATIO times their share of the labels.
MIN_DOMINANT_SHARE = 0.75
MAX_REMAINDER_RATIO = 1 / 3
# A class has collapsed if its share of the rows is under this ratio to its share of the labels,
# and a binomial test at this level finds that it has too many labels for so small a share.
MAX_COLLAPSED_RATIO = 0.25
COLLAPSE_SIGNIFICANCE = 0.01
MIN_EXPECTED_ROWS = 10  # A class is tested only if its share of the labels implies 10 rows.
MAX_COUNTED_ROWS = 100_000  # The predictions of more rows are sampled.


def note_missed_classes(tested: Confusion) -> list[str]:
    """Note the classes with little or no recall, and an accuracy at the majority baseline."""
    recalls = {escape_name(name): recall for name, recall in tested.recall_by_class.items()}
    never = [name for name, recall in recalls.items() if recall == 0]
    rarely = [name for name, recall in recalls.items() if 0 < recall < LOW_RECALL]
    notes = []
    if never:
        notes.append(f"Never found among the test rows: class {join_names(never)}.")
    if rarely:
        notes.append(
            f"Found in under {LOW_RECALL:.0%} of its test rows: class {join_names(rarely)}."
        )
    if tested.accuracy <= tested.majority_accuracy:
        notes.append("Always naming the commonest class would be as accurate.")
    return notes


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
    """Note if the supervised baseline is at least as accurate as the method."""
    supervised = baseline.tested
    if supervised.accuracy < tested.accuracy:
        return []
    failed = "did not help"
    if supervised.balanced_accuracy < tested.balanced_accuracy:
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


def note_prediction_problems(
    posterior: Posterior, dataset: Dataset, y: np.ndarray, *, takes_proportions: bool = True
) -> list[str]:
    """Note the problems that show without test rows, such as a class that dominates the rest.

    The notes advise `class_proportions` only if the method `takes_proportions`.
    """
    notes = note_unreached_rows(posterior)
    rows = np.flatnonzero((y < 0) & posterior.reached)
    if not len(rows):
        return notes
    counts = np.bincount(
        predicted_codes(posterior, dataset, rows[:: len(rows) // MAX_COUNTED_ROWS + 1])
    )
    largest = counts.argmax()
    share, label_share = counts[largest] / counts.sum(), np.mean(y[y >= 0] == largest)
    if share >= MIN_DOMINANT_SHARE and 1 - share < MAX_REMAINDER_RATIO * (1 - label_share):
        shares = f", or give their shares in {setting('method.class_proportions')}"
        notes.append(
            f"The class {escape_name(str(dataset.classes[largest]))} took {share:.0%} of the "
            f"unlabelled rows, but has {label_share:.0%} of the labels. If that is too many, label "
            f"more of the others{shares if takes_proportions else ''}."
        )
        return notes
    advice = "label more of it"
    if takes_proportions:
        advice = f"set {setting('method.class_proportions', 'labels')}, or give the true shares"
    given = np.bincount(y[y >= 0])
    if dataset.follows is not None:
        # A phone's frames are not independent evidence, so both counts are scaled to segments.
        labelled = np.flatnonzero(y >= 0)
        segments_per_frame = mark_segment_starts(labelled, y[labelled], dataset.follows).mean()
        counts, given = counts * segments_per_frame, np.rint(given * segments_per_frame).astype(int)
    return notes + _note_collapsed_classes(counts, given, dataset.classes, advice)


def _note_collapsed_classes(
    predicted: np.ndarray, given: np.ndarray, classes: np.ndarray, advice: str
) -> list[str]:
    """Note the classes whose share of the predictions is far below their share of the labels."""
    shares = np.pad(predicted, (0, len(classes)))[: len(given)] / predicted.sum()
    label_share = given / given.sum()
    is_unlikely = bdtrc(given - 1, given.sum(), shares) < COLLAPSE_SIGNIFICANCE / len(given)
    is_large_enough = label_share * predicted.sum() >= MIN_EXPECTED_ROWS
    collapsed = np.flatnonzero(
        (shares < MAX_COLLAPSED_RATIO * label_share) & is_unlikely & is_large_enough
    )
    if not len(collapsed):
        return []
    described = [
        f"{escape_name(str(classes[code]))} ({shares[code]:.1%} of the unlabelled rows, "
        f"{label_share[code]:.1%} of the labels)"
        for code in collapsed
    ]
    return [
        f"Nearly no rows went to the class {join_names(described)}. Unless it is that rare, it has "
        f"collapsed: {advice}."
    ]
