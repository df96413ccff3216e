"""Resolving the arguments of a `Labeller` into a source, a method, features and a graph."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from measureprop.core.dataset import Dataset
from measureprop.datasets.arrays import Arrays
from measureprop.estimators.kernel_base import KernelMachine
from measureprop.estimators.method import Method
from measureprop.features.choice import Features
from measureprop.features.loading import Context, Encoder, Source
from measureprop.graph.settings import GraphSettings
from measureprop.labelling.defaults import make_features, make_method
from measureprop.labelling.model import Model
from measureprop.runtime.cache import Cache
from measureprop.runtime.plan import Sizes
from measureprop.runtime.settings import Runtime
from measureprop.speech.decoding import speech_origin
from measureprop.speech.encoder import SpeechEncoder
from measureprop.tables.row_encoder import RowEncoder
from measureprop.tables.source import table_with_labels
from measureprop.utils.checks import InputError


def source_of(data: Any, y: ArrayLike | None, model: Model | None = None) -> Source | Dataset:
    """Interpret what was passed as data. `model` is the one to be applied to it, if any."""
    if isinstance(data, Dataset) or (hasattr(data, "load") and not isinstance(data, pd.DataFrame)):
        if y is not None:
            raise InputError("This data holds its own labels, so y can't be given.")
        return data
    if isinstance(data, str | Path):
        raise InputError(f"Read {data} first, with read_corpus or read_table.")
    if y is None and model is None:
        raise InputError("Give the labels as y, or name their column in read_table.")
    is_table = model is None or getattr(model.encoder, "takes_tables", False)
    if isinstance(data, pd.DataFrame) and is_table:
        return table_with_labels(data, y, **({} if model is None else {"holdout": 0}))
    return Arrays(data, y)


def encoder_for(source: Source | Dataset, features: Features) -> Encoder:
    if source.kind == "speech" or features.recipe is not None:
        return SpeechEncoder(features)
    return RowEncoder()


def context_for(runtime: Runtime, seed: int, check_size: Callable[[Sizes, int], None]) -> Context:
    return Context(
        cache=Cache.of(runtime),
        seed=seed,
        n_threads=runtime.n_threads,
        device=runtime.device,
        check_size=check_size,
    )


def with_defaults(
    source: Source | Dataset, method: Any, features: Any, graph: Any
) -> tuple[Method, Features, GraphSettings]:
    """Fill in what is None or only named, as the command does for this kind of data."""
    is_given = isinstance(method, Method) and isinstance(features, Features)
    if is_given and isinstance(graph, GraphSettings):
        return method, features, graph
    is_speech = source.kind == "speech"
    if isinstance(source, Dataset) and (speech := speech_origin(source)):
        features = features or speech.store.features
    if features is None:
        features = "mfcc" if is_speech else "none"
    if method is None:
        method = "mp" if is_speech else "auto"
    if isinstance(method, str):
        method = Method(make_method(method, features), method)
    method, features = Method.of(method), make_features(features)
    if not isinstance(graph, GraphSettings):
        of_data = getattr(features.recipe or source, "graph_defaults", {})
        own = method.graph_changes
        if isinstance(method.estimator, KernelMachine):  # Its class has defaults of its own.
            own |= {
                k: getattr(method.estimator, k) for k in ("n_neighbors", "bandwidth", "one_sided")
            }
        graph = GraphSettings(**of_data | own).updated(graph or {})
    return method, features, graph
