"""TIMIT's protocol: each speaker has one role, and the test speakers stay out of the graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from measureprop._storage import digest
from measureprop.datasets.dataset import Context, Dataset
from measureprop.datasets.speech.frames import FrameStore, load_frames
from measureprop.datasets.speech.output import SpeechOrigin
from measureprop.datasets.speech.recordings import Recording
from measureprop.datasets.splits import TEST, UNLABELED

Role = Callable[[Recording], int]


def frames_by_role(
    recordings: list[Recording], role: Role, context: Context, n_classes: int
) -> FrameStore:
    """The test speakers come last, and have no part in any principal components."""
    n_fitted = sum(role(recording) != TEST for recording in recordings)
    return load_frames(
        sorted(recordings, key=role), context, n_classes=n_classes, n_fitted=n_fitted
    )


def dataset_by_speaker(
    store: FrameStore,
    labels: np.ndarray,
    classes: Sequence[str],
    role: Role,
    *,
    keeps_unlabelled: bool,
) -> Dataset:
    """`labels` are for all of the store's frames. The caller gives it a title."""
    roles = store.per_frame(np.array(list(map(role, store.recordings)), np.int8))
    inside = np.flatnonzero(((labels >= 0) | keeps_unlabelled) & (roles != TEST))
    outside = np.flatnonzero((labels >= 0) & (roles == TEST))
    return Dataset(
        rows=store.rows(inside),
        labels=labels[inside],
        classes=np.array(classes),
        split=np.where(labels < 0, np.int8(UNLABELED), roles)[inside],
        fingerprint=digest(store.key, inside, outside),
        title="",
        outside_rows=store.rows(outside),
        outside_labels=labels[outside],
        outside_follows=store.follows(outside),
        groups=store.recording_of(inside),
        follows=store.follows(inside),
        origin=SpeechOrigin(store, inside, []),
        preprocessing={"projection": store.projection},
    )
