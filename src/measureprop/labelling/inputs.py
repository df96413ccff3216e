"""Resolving the arguments of a `Labeller` into a source, a method and features."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone

from measureprop.core.dataset import Dataset
from measureprop.estimators.method import Method
from measureprop.features.choice import Features
from measureprop.features.loading import Context, Source
from measureprop.labelling.defaults import find_default_method, make_features, make_method
from measureprop.runtime.cache import Cache
from measureprop.runtime.plan import Sizes
from measureprop.runtime.settings import Runtime
from measureprop.speech.workflow import SpeechWorkflow
from measureprop.tables.source import Arrays, table_with_labels
from measureprop.tables.workflow import RowWorkflow
from measureprop.utils.checks import InputError
from measureprop.workflow.base import Workflow
from measureprop.workflow.model import Model

WORKFLOWS: dict[str, type[Workflow]] = {"rows": RowWorkflow, "speech": SpeechWorkflow}


def as_source(data: Any, y: ArrayLike | None, model: Model | None = None) -> Source | Dataset:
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


def make_context(runtime: Runtime, seed: int, check_size: Callable[[Sizes, int], None]) -> Context:
    return Context(
        cache=Cache.from_runtime(runtime),
        seed=seed,
        n_threads=runtime.n_threads,
        device=runtime.device,
        memory_limit=runtime.memory_bytes,
        check_size=check_size,
    )


def resolve_method_and_features(
    source: Source | Dataset, method: Any, features: Any
) -> tuple[Method, Features]:
    """Fill in what is None or only named, as the command does for this kind of data."""
    workflow = WORKFLOWS[source.kind]
    if features is None and isinstance(source, Dataset):  # It may come from `Labeller.prepare`.
        features = getattr(source.origin.encoder, "features", None)
    features = workflow.default_features if features is None else features
    if method is None:
        method = find_default_method(features) or workflow.default_method
    if isinstance(method, str):
        method = Method(make_method(method, features), method)
    return clone(Method.wrap(method)), make_features(features)
