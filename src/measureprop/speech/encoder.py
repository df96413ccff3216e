"""The encoder of speech."""

from dataclasses import dataclass, field, replace
from typing import Any

from measureprop.core.dataset import Dataset
from measureprop.features.choice import Features
from measureprop.features.loading import Context, Source


@dataclass
class SpeechEncoder:
    """Computes the frames of recordings, and learns the corpus's conventions."""

    features: Features
    learnt: dict[str, Any] = field(default_factory=dict)

    def _load(self, source: Source | Dataset, context: Context) -> Dataset:
        if isinstance(source, Dataset):
            return source.with_origin(encoder=self)
        recipe, code = self.features.recipe, self.features.cache_key()
        dataset = source.load(replace(context, features=recipe, features_code=code))
        return dataset.with_origin(encoder=self)

    def fit_transform(self, source: Source | Dataset, context: Context) -> Dataset:
        dataset = self._load(source, context)
        self.learnt = dataset.origin.preprocessing
        return dataset

    def transform(self, source: Source | Dataset, context: Context) -> Dataset:
        return self._load(source, replace(context, preprocessing=self.learnt))
