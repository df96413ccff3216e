"""Recording a run in result.json and in MLflow, and finding an earlier run that equals it."""

from __future__ import annotations

import json
import os
import platform
import re
import socket
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.conf import HydraConf
from hydra.core.hydra_config import HydraConfig

from measureprop.app.config.user_code import list_user_folders
from measureprop.runtime.storage import digest, file_digest
from measureprop.utils.text import write_text

if TYPE_CHECKING:
    from measureprop.app.tracking.store import Store
    from measureprop.propagation import Progress

Result = dict[str, Any]
RESULT_FILE = "result.json"
TRIAL_TAG = "trial_of"  # This tag of a study's trial holds the id of the study's run.
RESULT_VERSION = 1  # This is the format of result.json.
RECORD_VERSION = 1  # This is the format of an MLflow run.
PACKAGE = Path(__file__).resolve().parents[2]
COMMIT_TAGS = {"measureprop": "mlflow.source.git.commit", "user": "user_commit"}
PLAIN_KEY = re.compile(r"[A-Za-z_]\w*", re.ASCII)
LIBRARIES = (
    *("measureprop", "numpy", "scipy", "scikit-learn", "numba"),
    *("hydra-core", "mlflow", "torch", "transformers"),
)
# Other people may read the MLflow store, so it gets only settings, scores, counts and the names of
# classes. Whatever shows or names single rows or recordings stays in the run folder. A new file or
# a new key of result.json stays private until it is listed here.
SHAREABLE_FILES = ("classes.csv", "phones.csv", "confusion.png", "convergence.png", "grid.png")
SHAREABLE_KEYS = (
    *("format_version", "method", "metrics", "seconds", "graph", "labels", "test_rows"),
    *("intervals", "test_groups", "aligned_test_groups", "out_of_fold", "exported", "only_aligned"),
    *("chosen", "grid", "candidates", "recall_by_class", "supervised_model", "curves"),
    *("outputs", "results_dir", "config", "versions", "commits", "user_code", "mlflow"),
)
SHAREABLE_DATA_SUFFIXES = ("title", "caveat", "fingerprint")


@cache
def hash_source() -> str:
    """Return a hash of measureprop's own source."""
    return digest([file_digest(path) for path in sorted(PACKAGE.rglob("*.py"))])


def _find_commit(folder: str | Path) -> str | None:
    """Return the commit of the git repository around a folder, with "-dirty" if it has edits."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    with suppress(OSError, subprocess.CalledProcessError):
        output = subprocess.check_output(command, cwd=folder, stderr=subprocess.DEVNULL)
        return output.decode().strip()
    return None


@cache
def _find_own_commit() -> str:
    """Return the commit of the checkout, or of the git URL that the package came from."""
    if (PACKAGE.parents[1] / ".git").exists() and (commit := _find_commit(PACKAGE)):
        return commit
    origin = json.loads(metadata.distribution("measureprop").read_text("direct_url.json") or "{}")
    return origin.get("vcs_info", {}).get("commit_id", "unknown")


def find_commits(folders: list[str] | None = None) -> dict[str, str]:
    """Return our commit and, if one of the user's `folders` is in a git repository, the user's.

    The folders are by default those of the running Hydra job.
    """
    if folders is None:
        folders = list_user_folders(HydraConfig.get()) if HydraConfig.initialized() else []
    user_commit = next(filter(None, map(_find_commit, folders)), None)
    return {"measureprop": _find_own_commit()} | ({"user": user_commit} if user_commit else {})


@cache
def find_versions() -> dict[str, str]:
    """Return the versions of Python, the libraries and, under "source", our own code."""
    found = {"source": hash_source(), "python": platform.python_version()}
    for name in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def make_provenance_tags(launch: HydraConf | None = None) -> dict[str, str]:
    """Return the tags that every record gets."""
    tags = {f"version.{name}": value for name, value in find_versions().items() if name != "source"}
    commits = find_commits(list_user_folders(launch) if launch else None)
    tags |= {COMMIT_TAGS[owner]: commit for owner, commit in commits.items()}
    return tags | {
        "code_version": hash_source(),
        "record_version": str(RECORD_VERSION),
        "host": socket.gethostname(),
        "pid": str(os.getpid()),
    }


def flatten(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested settings to dotted names."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        # A mapping from class names stays whole, since MLflow refuses many characters in a key.
        if isinstance(value, dict) and value and all(map(PLAIN_KEY.fullmatch, map(str, value))):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


@contextmanager
def record_run(store: Store, name: str, parent: str | None = None, **tags: str) -> Iterator[str]:
    """Yield the id of a new MLflow run, and mark it as finished only if all was logged."""
    if parent:
        tags["mlflow.parentRunId"] = parent
    run_id = store.start(name, make_provenance_tags() | tags)
    try:
        yield run_id
    except BaseException as error:
        # The message is left out, because it may quote a cell, a transcript or a file's name.
        store.log_values(run_id, tags={"error": type(error).__name__})
        store.set_status(run_id, "FAILED" if isinstance(error, Exception) else "KILLED")
        raise
    store.set_status(run_id, "FAILED" if store.get_failure() else "FINISHED")


def log_data(store: Store, run_id: str, data: dict[str, Any]) -> None:
    """Record a data set's description as the run's tags, and as its input."""
    shared = _filter_data(data).items()
    tags = {f"data.{name}": value for name, value in shared if isinstance(value, str)}
    store.log_values(run_id, tags=tags)
    sizes = {"num_rows": data["graph_rows"], "num_columns": data["columns"]}
    store.log_input(run_id, data["title"], data["fingerprint"], sizes)


def hash_data(result: Result) -> str:
    """Return a hash of a run's data that is the same for every seed."""
    data, has_fixed_split = result["data"], result["config"]["dataset"].get("split_column")
    # The full fingerprint covers the split, which the seed draws unless the data has its own.
    rows = data.get("fingerprint" if has_fixed_split else "content_fingerprint")
    return digest(rows, data.get("text_fingerprint"))


def write_result(folder: Path, result: Result) -> Path:
    return write_text(folder / RESULT_FILE, json.dumps(result, indent=1))


def log_result(
    store: Store, run_id: str, result: Result, curve: Sequence[Progress], files: Sequence[Path]
) -> None:
    """Log the result's numbers as metrics, its choices as parameters, and the shareable files."""
    points = []
    for step in curve:
        if step.objective is not None and step.gap is not None:
            points.append(("objective", step.objective, step.iteration))
            points.append(("gap", step.gap, step.iteration))
    # A metric that also has a curve gets the last step, as MLflow lists a metric's last value.
    ends = dict.fromkeys(("objective", "gap"), result["metrics"].get("iterations", 0) + 1)
    curves = result.get("curves", {})
    for name, values in curves.items():
        points += [(name, value, step) for step, value in enumerate(values) if value is not None]
        ends[name] = len(values)
    for name, value in result["metrics"].items():
        if curves.get(name, [None])[-1] != value:
            points.append((name, value, ends.get(name, 0)))
    for part in ("seconds", "graph"):
        points += [(f"{part}.{name}", value, 0) for name, value in (result[part] or {}).items()]
    store.log_points(run_id, points)
    chosen = {f"chosen.{name}": value for name, value in result["chosen"].items()}
    tags = {"user_code": json.dumps(result["user_code"]), "data_content": hash_data(result)}
    store.log_values(run_id, chosen, tags)
    for path in files:
        if path.name == RESULT_FILE:
            location = {"run_folder": str(path.parent.resolve())}
            store.log_json(run_id, RESULT_FILE, _filter_result(result) | location)
        elif path.name in SHAREABLE_FILES:
            store.log_file(run_id, path)


def _relocate(path: str, old_folder: str, new_folder: Path) -> str:
    """Return where a path in `old_folder` is, now that the folder has moved to `new_folder`."""
    if not Path(path).is_relative_to(old_folder):
        return path
    return str(new_folder / Path(path).relative_to(old_folder))


def _read_full_result(logged: Result, results_dir: Path) -> Result | None:
    """Read the full result.json in a logged run's folder. Return None if it is gone or replaced."""
    folder = _relocate(logged["run_folder"], logged["results_dir"], results_dir)
    with suppress(OSError, ValueError):
        result = json.loads(Path(folder, RESULT_FILE).read_text("utf-8"))
        if result["mlflow"]["run_id"] == logged["mlflow"]["run_id"]:
            return result
    return None


def find_finished_result(
    store: Store, key: str, describe_data: Callable[[], dict[str, Any]], results_dir: Path
) -> Result | None:
    """Find an earlier run with this key, code and data whose outputs are still there.

    `describe_data` loads the data, so it is called only if some run has the same key and code.
    """
    tags = {"config_key": key, "code_version": hash_source()}
    if store.find(tags) is None:
        return None
    data = describe_data()
    tags |= {
        f"data.{key}": data[key] for key in ("fingerprint", "names_fingerprint") if key in data
    }
    logged = store.read_latest_json(RESULT_FILE, tags)
    if logged is None:
        return None
    full = _read_full_result(logged, results_dir)
    if full is None and logged["outputs"]:
        return None
    earlier = full or logged
    # The results folder may have been moved or copied since.
    old = earlier["results_dir"]
    outputs = {name: _relocate(path, old, results_dir) for name, path in earlier["outputs"].items()}
    if not all(Path(path).exists() for path in outputs.values()):
        return None
    earlier["mlflow"]["uri"] = store.get_address()
    return earlier | {"outputs": outputs, "results_dir": str(results_dir)}


def _filter_data(description: dict[str, Any]) -> dict[str, Any]:
    """Return a data set's sizes, title and fingerprints, without its lists of names."""
    return {
        name: value
        for name, value in description.items()
        if isinstance(value, int | float) or name.endswith(SHAREABLE_DATA_SUFFIXES)
    }


def _filter_result(result: dict[str, Any]) -> dict[str, Any]:
    """Return the part of result.json for the store. The notes are left out, as they quote data."""
    shared = {name: result[name] for name in SHAREABLE_KEYS if name in result}
    if "candidates" in shared:  # The reason for skipping a candidate may quote a cell.
        shared["candidates"] = [row for row in shared["candidates"] if "skipped" not in row]
    return shared | {"data": _filter_data(result["data"])}
