"""The encoder that turns a corpus of recordings into a data set of frames."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from measureprop.core.dataset import Dataset
from measureprop.features.choice import Features
from measureprop.features.loading import Context, Source
from measureprop.speech.corpus.by_speaker import encode_by_speaker
from measureprop.speech.corpus.filling import TextGridStyle
from measureprop.speech.corpus.frames import FrameExtractor
from measureprop.speech.corpus.output import SpeechOrigin
from measureprop.speech.corpus.parsed import ParsedCorpus, SpeakerSplit, SpeechSource
from measureprop.speech.corpus.partly_labelled import encode_partly_labelled
from measureprop.speech.corpus.transcribed import add_transcripts
from measureprop.speech.formats.words import unify_spellings
from measureprop.utils.checks import InputError, phrase, setting


@dataclass
class SpeechEncoder:
    """Computes the frames of recordings, and learns the conventions of the training corpus."""

    features: Features
    projection: np.ndarray | None = None  # onto the principal components, if the recipe keeps any
    style: TextGridStyle | None = None  # A benchmark that exports nothing has none.
    # These are learnt only from a corpus with transcripts or a dictionary.
    phones: list[str] | None = None
    pause: str | None = None
    is_phonetic: bool = False

    def fit_transform(self, source: Source | Dataset, context: Context) -> Dataset:
        if isinstance(source, Dataset):
            return source.with_origin(encoder=self)
        if not isinstance(source, SpeechSource):
            none = phrase(python="features=None", command="features=none")
            raise InputError(f"This data set is not audio, so it needs {none}.")
        if self.features.recipe is None:
            raise InputError(f"This data set is audio, so it needs {setting('features', 'mfcc')}.")
        corpus = source.read(model_tiers=(), expects_phones=False)
        if corpus.training_error:
            raise InputError(corpus.training_error)
        dataset = SpeechEncoder(self.features)._encode(corpus, context, is_training=True)

        origin = cast(SpeechOrigin, dataset.origin)
        lexicon = origin.text.lexicon if origin.text else None
        self.projection = origin.store.projection
        self.style = origin.style if origin.exports else None
        self.phones = lexicon.phones if lexicon else None
        self.pause = origin.pause if lexicon else None
        self.is_phonetic = bool(lexicon and lexicon.is_phonetic)
        return dataset.with_origin(encoder=self)

    def transform(self, source: Source | Dataset, context: Context) -> Dataset:
        if isinstance(source, Dataset):
            return source.with_origin(encoder=self)
        if not isinstance(source, SpeechSource):
            speech = phrase(python="read_corpus(FOLDER)", command="dataset=speech dataset.root=DIR")
            raise InputError(f"The model is for speech, but this is not. Apply it to {speech}.")
        corpus = source.read([self.style.tier if self.style else None], self.is_phonetic)
        return self._encode(corpus, context, is_training=False)

    def _encode(self, corpus: ParsedCorpus, context: Context, *, is_training: bool) -> Dataset:
        # Praat can spell one symbol in two ways. Both become one class, which may be the model's.
        spellings = unify_spellings(corpus.labels | set(self.phones or ()))
        unified = {label: corpus.rename(spelling) for label, spelling in spellings.items()}
        corpus = replace(corpus, label_map=unified | corpus.label_map)

        extractor = FrameExtractor(self.features, context, self.projection)
        if isinstance(corpus.protocol, SpeakerSplit):
            dataset = encode_by_speaker(corpus, corpus.protocol, extractor)
        else:
            style = self.style or TextGridStyle()
            dataset = encode_partly_labelled(
                corpus, corpus.protocol, extractor, style, is_training=is_training
            )
        if corpus.has_transcripts or (corpus.dictionary and is_training):
            dataset = add_transcripts(dataset, corpus, context, self.phones, self.pause)
        details = dataset.origin.details | corpus.details
        return dataset.with_origin(
            title=corpus.title, caveat=corpus.caveat, details=details, encoder=self
        )
