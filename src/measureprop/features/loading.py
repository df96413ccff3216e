"""The interface of a source of data, and the context that it loads in."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol

from measureprop.core.dataset import Dataset
from measureprop.features.recipes import FrameFeatures
from measureprop.runtime.cache import Cache
from measureprop.runtime.devices import CPU
from measureprop.runtime.plan import Sizes
from measureprop.utils.checks import InputError, phrase, setting


@dataclass
class Context:
    """The cache, the features and the seed with which a source loads its data."""

    cache: Cache
    features: FrameFeatures | None = None
    features_code: str | None = None  # a cache key for the user's own code behind the features
    seed: int = 0
    n_threads: int = 1
    preprocessing: dict[str, Any] | None = None  # of the fitted model, if one is being applied
    check_size: Callable[[Sizes, int], None] = lambda sizes, stored_bytes: None
    device: str = CPU  # for pretrained encoders

    def frame_features(self) -> FrameFeatures:
        """Return the features that a source of audio must compute."""
        if self.features is None and self.preprocessing is not None:
            raise InputError("The model is for rows of a table or an array, but this is speech.")
        if self.features is None:
            raise InputError(f"This data set is audio, so it needs {setting('features', 'mfcc')}.")
        return self.features

    def refuse_features(self) -> None:
        """Raise if speech features were asked of a source that has no audio."""
        if self.features is not None and self.preprocessing is not None:
            speech = phrase(python="read_corpus(FOLDER)", command="dataset=speech dataset.root=DIR")
            raise InputError(f"The model is for speech, but this is not. Apply it to {speech}.")
        if self.features is not None:
            none = phrase(python="features=None", command="features=none")
            raise InputError(f"This data set is not audio, so it needs {none}.")


class Source:
    """The base of the classes that hold a data set's settings, and parse its files."""

    kind: ClassVar[str] = "rows"  # or "speech"; it chooses the workflow, and so the encoder
    graph_defaults: ClassVar[dict[str, Any]] = {}  # what the graph's "auto" settings mean here

    def load(self, context: Context) -> Dataset:
        raise NotImplementedError


class Encoder(Protocol):
    """Turns a source into rows of numbers. It alone learns from the form of the input."""

    def fit_transform(self, source: Source | Dataset, context: Context) -> Dataset:
        """Learn the encoding, such as a table's categories, and encode the training data."""

    def transform(self, source: Source | Dataset, context: Context) -> Dataset:
        """Encode new data into the same columns. Raises if the data doesn't suit them."""


def existing_folder(path: str | None, key: str, expected: str) -> Path:
    """Return the folder that the setting `key` names. `expected` says what it should hold."""
    key = setting(key)
    if not path:
        raise InputError(f"Set {key} to {expected}.")
    folder = Path(path).expanduser().resolve()
    if not folder.is_dir():
        raise InputError(f"{key} is {folder}, which is not a folder. Expected {expected}.")
    return folder
