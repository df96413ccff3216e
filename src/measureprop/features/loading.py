"""The interface of a source of data, and the context that it loads in."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol

from measureprop.core.dataset import Dataset
from measureprop.runtime.cache import Cache
from measureprop.runtime.devices import CPU
from measureprop.runtime.plan import Sizes
from measureprop.utils.checks import InputError, setting


@dataclass
class Context:
    """The cache, the seed and the resources with which an encoder works."""

    cache: Cache
    seed: int = 0
    n_threads: int = 1
    check_size: Callable[[Sizes, int], None] = lambda sizes, stored_bytes: None
    device: str = CPU  # for pretrained encoders
    memory_limit: int | None = None  # in bytes


class Source:
    """The base of the classes that hold a data set's settings, and parse its files."""

    kind: ClassVar[str] = "rows"  # or "speech"; it chooses the workflow, and so the encoder
    graph_defaults: ClassVar[dict[str, Any]] = {}  # what the graph's "auto" settings mean here

    def require_labels(self) -> None:
        """Raise if the settings name no labels. Only data for a fitted model may lack them."""

    def load(self, context: Context) -> Any:
        """Return a `Dataset`, or a plain record from which the encoder makes one."""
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
