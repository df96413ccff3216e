"""Making the data set of a benchmark whose speakers have fixed roles."""

import numpy as np

from measureprop.core.dataset import TEST, UNLABELED, Dataset
from measureprop.runtime.storage import digest
from measureprop.speech.corpus.frames import FrameExtractor
from measureprop.speech.corpus.output import SpeechOrigin
from measureprop.speech.corpus.parsed import ParsedCorpus, SpeakerSplit
from measureprop.speech.formats.segments import label_frames


def encode_by_speaker(
    corpus: ParsedCorpus, protocol: SpeakerSplit, extractor: FrameExtractor
) -> Dataset:
    """Compute and label the frames. The test speakers' frames form the data set's `outside`."""
    # The test speakers come last, so that principal components are fitted without them.
    recordings = sorted(corpus.recordings, key=lambda r: protocol.roles[r.speaker])
    roles = np.array([protocol.roles[r.speaker] for r in recordings], np.int8)
    classes = np.array(protocol.classes)
    store = extractor.load(recordings, n_classes=len(classes), n_fitted=int(sum(roles != TEST)))

    class_codes = {name: code for code, name in enumerate(protocol.classes)}
    codes = {label: class_codes.get(corpus.rename(label), -1) for label in corpus.labels}
    labels = np.concatenate(
        [
            label_frames(r.convert_labels(protocol.label_rate), r.centres, codes)
            for r in store.recordings
        ]
    )
    roles = store.repeat_per_frame(roles)
    inside = np.flatnonzero(((labels >= 0) | protocol.keeps_unlabelled) & (roles != TEST))
    outside = np.flatnonzero((labels >= 0) & (roles == TEST))
    split = np.where(labels < 0, np.int8(UNLABELED), roles)
    return store.make_dataset(
        inside,
        labels,
        split,
        classes=classes,
        fingerprint=digest(store.key, inside, outside),
        outside=store.make_dataset(
            outside, labels, split, classes=classes, fingerprint=digest(store.key, outside)
        ),
        origin=SpeechOrigin(store, inside, [], scored_as=protocol.scored_as),
    )
