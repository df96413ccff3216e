"""What a run leaves behind: result.json, and its record in MLflow."""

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

from measureprop.runtime.storage import digest, file_digest
from measureprop.utils.text import write_text

if TYPE_CHECKING:
    from measureprop.app.tracking.store import Store
    from measureprop.propagation import Progress

Result = dict[str, Any]
RESULT_VERSION = 1
RECORD_VERSION = 1
PACKAGE = Path(__file__).resolve().parents[2]
PLAIN_KEY = re.compile(r"[A-Za-z_]\w*", re.ASCII)
LIBRARIES = """measureprop numpy scipy scikit-learn numba hydra-core mlflow torch
    transformers""".split()  # noqa: SIM905


@cache
def code_version() -> str:
    """Return a key for measureprop's own source."""
    return digest([file_digest(path) for path in sorted(PACKAGE.rglob("*.py"))])


@cache
def _commit() -> str:
    """Return the commit of the checkout, or of the git URL that the package came from."""
    with suppress(OSError, subprocess.CalledProcessError):
        if (PACKAGE.parents[1] / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            output = subprocess.check_output(command, cwd=PACKAGE, stderr=subprocess.DEVNULL)
            return output.decode().strip()
    origin = json.loads(metadata.distribution("measureprop").read_text("direct_url.json") or "{}")
    return origin.get("vcs_info", {}).get("commit_id", "unknown")


@cache
def versions() -> dict[str, str]:
    """Return the versions of Python, the libraries and, under "source", our own code."""
    found = {"source": code_version(), "python": platform.python_version()}
    for name in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def versions_in(tags: dict[str, str]) -> dict[str, str]:
    """Read the result of `versions` back from an MLflow record's tags."""
    prefix = "version."
    found = {name.removeprefix(prefix): tags[name] for name in tags if name.startswith(prefix)}
    if "code_version" in tags:
        found["source"] = tags["code_version"]
    return found


def provenance() -> dict[str, str]:
    """Return the tags that every record gets."""
    tags = {f"version.{name}": value for name, value in versions().items() if name != "source"}
    return tags | {
        "mlflow.source.git.commit": _commit(),
        "code_version": code_version(),
        "record_version": str(RECORD_VERSION),
        "host": socket.gethostname(),
        "pid": str(os.getpid()),
    }


def flattened(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested settings to dotted names."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        # A mapping from class names stays whole, since MLflow refuses many characters in a key.
        if isinstance(value, dict) and value and all(map(PLAIN_KEY.fullmatch, map(str, value))):
            flat |= flattened(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def run_key(settings_key: str, needs_objective: bool) -> str:
    """Return a run's key. One that reported no objective can't stand in for one that needs it."""
    return digest(settings_key, "objective") if needs_objective else settings_key


@contextmanager
def recording(store: Store, name: str, parent: str | None = None, **tags: str) -> Iterator[str]:
    """Yield the id of a new MLflow run, and close it as finished only if its record is whole."""
    if parent:
        tags["mlflow.parentRunId"] = parent
    run_id = store.start(name, provenance() | tags)
    try:
        yield run_id
    except BaseException as error:
        store.describe(run_id, tags={"error": f"{type(error).__name__}: {error}"})
        store.set_status(run_id, "FAILED" if isinstance(error, Exception) else "KILLED")
        raise
    store.set_status(run_id, "FAILED" if store.failure() else "FINISHED")


def _data_tags(data: dict[str, Any], *names: str) -> dict[str, str]:
    return {f"data.{name}": data[name] for name in names if name in data}


def describe_data(store: Store, run_id: str, data: dict[str, Any]) -> None:
    """Record a data set's description as the run's tags, and as its input."""
    tags = _data_tags(data, "title", "caveat", "fingerprint", "names_fingerprint")
    store.describe(run_id, tags=tags)
    sizes = {"num_rows": data["graph_rows"], "num_columns": data["columns"]}
    store.log_input(run_id, data["title"], data["fingerprint"], sizes)


def write_result(folder: Path, result: Result) -> Path:
    """Write result.json, whole or not at all."""
    return write_text(folder / "result.json", json.dumps(result, indent=1))


def log_result(
    store: Store, run_id: str, result: Result, curve: Sequence[Progress], files: Sequence[Path]
) -> None:
    """Log the result's numbers as metrics, its choices as parameters, and its files."""
    points = []
    for step in curve:
        if step.objective is not None and step.gap is not None:
            points.append(("objective", step.objective, step.iteration))
            points.append(("gap", step.gap, step.iteration))
    # A curve ends in its certified value, which is then the one that MLflow lists.
    end = result["metrics"].get("iterations", 0) + 1
    for name, value in result["metrics"].items():
        points.append((name, value, end if name in ("objective", "gap") else 0))
    for part in ("seconds", "graph"):
        points += [(f"{part}.{name}", value, 0) for name, value in (result[part] or {}).items()]
    store.log_points(run_id, points)
    store.describe(run_id, {f"chosen.{name}": value for name, value in result["chosen"].items()})
    for path in files:
        store.log_file(run_id, path)


def _followed(path: str, old_folder: str, new_folder: Path) -> str:
    if not Path(path).is_relative_to(old_folder):
        return path
    return str(new_folder / Path(path).relative_to(old_folder))


def finished_result(
    store: Store, key: str, describe_data: Callable[[], dict[str, Any]], results_dir: Path
) -> Result | None:
    """Find an earlier run with this key, code and data whose outputs are still there."""
    tags = {"config_key": key, "code_version": code_version()}
    if store.find(tags) is None:
        return None
    data = describe_data()
    tags |= _data_tags(data, "fingerprint", "names_fingerprint")
    earlier = store.finished_json("result.json", tags)
    if earlier is None:
        return None
    # The results folder may have been moved or copied since.
    old = earlier["results_dir"]
    outputs = {name: _followed(path, old, results_dir) for name, path in earlier["outputs"].items()}
    if not all(Path(path).exists() for path in outputs.values()):
        return None
    earlier["mlflow"]["uri"] = store.address()
    return earlier | {"outputs": outputs, "results_dir": str(results_dir)}
