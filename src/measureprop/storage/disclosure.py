"""Telling users which of their data a saved model holds, before they pass it on."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from measureprop.storage.codecs import ARCHIVE


def _walk_content(encoded: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Recursively yield the kind and the parts of each object in a model's encoded content."""
    if isinstance(encoded, dict) and "parts" in encoded:
        yield encoded["kind"], encoded["parts"]
        for part in encoded["parts"].values():
            yield from _walk_content(part)


def describe_contents(info: dict[str, Any], has_dictionary: bool) -> str:
    """Return a sentence that lists the user's data in a model, given its manifest's `info`."""
    nodes = list(_walk_content(info["content"]))
    kinds = {kind.removeprefix("exact_") for kind, _ in nodes}
    dicts = [info["features"], *(parts for kind, parts in nodes if kind == "dict")]
    encoder = info["content"]["parts"]["learnt"]["parts"]
    columns = encoder.get("encoded_columns", [])
    rows = "frames" if "_target_" in info["features"] else "rows"
    pretrained = [parts["model"] for parts in dicts if "revision" in parts and "model" in parts]
    found = {
        f"the features of all training {rows}": "geometry" in kinds,
        f"the features of training {rows}, or of their cluster centres": (
            "geometry" not in kinds and "kernel_expansion" in kinds
        ),
        f"a scikit-learn classifier, which may hold training {rows}": any(
            kind == ARCHIVE for kind, _ in _walk_content(info["content"]["parts"]["predictor"])
        ),
        "a scikit-learn transformer, which may hold training rows": "transformer" in encoder,
        "the texts' vocabulary": any("terms" in parts for parts in dicts),
        "the categories": any(column.get("categories") for column in columns),
        "the pronunciation dictionary": has_dictionary,
        "counts of letters and their phones": "letter_model" in kinds,
        "hashes of the words in the labelled recordings": "departures" in kinds,
        "the path of the encoder's folder": any(Path(str(name)).is_dir() for name in pretrained),
        "the columns' ranges": info["content"]["parts"]["coverage"] is not None,
        "the column names": bool(encoder.get("columns")),
    }
    held = [name for name, is_held in found.items() if is_held]
    listed = "; ".join([*held, "the class names"])
    return f"Besides its fitted parameters, the saved model holds: {listed}."
