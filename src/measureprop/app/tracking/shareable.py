"""What may go to the MLflow store, which other people may read.

The store gets settings, scores, counts and the names of classes. Whatever shows or names single
rows or recordings stays in the run folder. These lists say what is allowed, so a new file or a new
key of result.json stays private until it is added here.
"""

from typing import Any

SHAREABLE_FILES = ("classes.csv", "phones.csv", "confusion.png", "convergence.png", "grid.png")
SHAREABLE_KEYS = (
    *("format_version", "method", "metrics", "seconds", "graph", "labels", "test_rows"),
    *("intervals", "test_groups", "aligned_test_groups", "out_of_fold", "exported", "only_aligned"),
    *("chosen", "grid", "candidates", "recall_by_class", "supervised_model"),
    *("outputs", "results_dir", "config", "versions", "commits", "user_code", "mlflow"),
)
SHAREABLE_DATA_TEXTS = ("title", "caveat", "fingerprint")  # These are suffixes of keys in `data`.


def filter_data(description: dict[str, Any]) -> dict[str, Any]:
    """Return a data set's sizes, title and fingerprints, without its lists of names."""
    return {
        name: value
        for name, value in description.items()
        if isinstance(value, int | float) or name.endswith(SHAREABLE_DATA_TEXTS)
    }


def filter_result(result: dict[str, Any]) -> dict[str, Any]:
    """Return the part of result.json for the store. The notes are left out, as they quote data."""
    shared = {name: result[name] for name in SHAREABLE_KEYS if name in result}
    if "candidates" in shared:  # The reason for skipping a candidate may quote a cell.
        shared["candidates"] = [row for row in shared["candidates"] if "skipped" not in row]
    return shared | {"data": filter_data(result["data"])}
