"""TIMIT's protocol: each speaker has one role, and the test speakers stay out of the graph."""

from collections.abc import Callable, Sequence

import numpy as np

from measureprop.core.dataset import TEST, UNLABELED, Dataset
from measureprop.features.loading import Context
from measureprop.runtime.storage import digest
from measureprop.speech.corpus.frames import FrameStore, load_frames
from measureprop.speech.corpus.output import SpeechOrigin
from measureprop.speech.recording import Recording

Role = Callable[[Recording], int]


def frames_by_role(
    recordings: list[Recording], role: Role, context: Context, n_classes: int
) -> FrameStore:
    """Compute the frames with the test speakers last, and leave those out of any PCA."""
    n_fitted = sum(role(recording) != TEST for recording in recordings)
    in_order = sorted(recordings, key=role)
    return load_frames(in_order, context, n_classes=n_classes, n_fitted=n_fitted)


def dataset_by_speaker(
    store: FrameStore,
    labels: np.ndarray,
    classes: Sequence[str],
    role: Role,
    *,
    keeps_unlabelled: bool,
) -> Dataset:
    """Make a data set without a title, from the `labels` of all the store's frames."""
    roles = store.per_frame(np.array(list(map(role, store.recordings)), np.int8))
    inside = np.flatnonzero(((labels >= 0) | keeps_unlabelled) & (roles != TEST))
    outside = np.flatnonzero((labels >= 0) & (roles == TEST))
    return Dataset(
        rows=store.rows(inside),
        labels=labels[inside],
        classes=np.array(classes),
        split=np.where(labels < 0, np.int8(UNLABELED), roles)[inside],
        fingerprint=digest(store.key, inside, outside),
        outside=Dataset(
            rows=store.rows(outside),
            labels=labels[outside],
            classes=np.array(classes),
            split=roles[outside],
            fingerprint=digest(store.key, outside),
            groups=store.recording_of(outside),
            follows=store.follows(outside),
        ),
        groups=store.recording_of(inside),
        follows=store.follows(inside),
        origin=SpeechOrigin(store, inside, [], preprocessing={"projection": store.projection}),
    )
