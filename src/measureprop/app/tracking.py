"""The MLflow store."""

from __future__ import annotations

import json
import logging
import os
import platform
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from measureprop._checks import InputError
from measureprop._storage import digest, file_digest

EXPERIMENT = "measureprop"
RECORD_VERSION = 1
PACKAGE = Path(__file__).resolve().parents[1]
LIBRARIES = (
    "measureprop",
    "numpy",
    "scipy",
    "scikit-learn",
    "numba",
    "pynndescent",
    "hydra-core",
    "mlflow",
    "torch",
    "transformers",
)


@cache
def code_version() -> str:
    return digest([file_digest(path) for path in sorted(PACKAGE.rglob("*.py"))])


def _commit() -> str:
    """Of the checkout, or of the git URL that the package was installed from."""
    with suppress(OSError, subprocess.CalledProcessError):
        if (PACKAGE.parents[1] / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.check_output(
                command, cwd=PACKAGE, text=True, stderr=subprocess.DEVNULL
            ).strip()
    origin = json.loads(metadata.distribution("measureprop").read_text("direct_url.json") or "{}")
    return origin.get("vcs_info", {}).get("commit_id", "unknown")


@cache
def _provenance() -> dict[str, str]:
    tags = {
        "mlflow.source.git.commit": _commit(),
        "code_version": code_version(),
        "version.python": platform.python_version(),
    }
    for name in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            tags[f"version.{name}"] = metadata.version(name)
    return tags | {"record_version": str(RECORD_VERSION), "host": socket.gethostname()}


def flattened(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in values.items():
        nested = isinstance(value, dict) and value and all(str(key).isidentifier() for key in value)
        flat |= flattened(value, f"{prefix}{name}.") if nested else {f"{prefix}{name}": value}
    return flat


class Run:
    def __init__(self, client: MlflowClient, run_id: str) -> None:
        self.client, self.id = client, run_id

    def describe(
        self, params: dict[str, Any] | None = None, tags: dict[str, Any] | None = None
    ) -> None:
        self.client.log_batch(
            self.id,
            params=[
                Param(name, str(value)[:6000]) for name, value in flattened(params or {}).items()
            ],
            tags=[RunTag(name, str(value)[:5000]) for name, value in (tags or {}).items()],
        )

    def log_curves(self, points: Iterable[tuple[str, float, int]]) -> None:
        now = int(time.time() * 1000)
        self.client.log_batch(
            self.id,
            metrics=[Metric(name, float(value), now, int(step)) for name, value, step in points],
        )

    def log_file(self, path: Path) -> None:
        self.client.log_artifact(self.id, str(path))

    def log_json(self, name: str, content: Any) -> None:
        self.client.log_text(self.id, json.dumps(content, indent=1), name)

    def read_json(self, name: str) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            return json.loads(
                Path(self.client.download_artifacts(self.id, name, folder)).read_text("utf-8")
            )


def _has_no_traceback(record: logging.LogRecord) -> bool:
    """MLflow logs a database's error at length, and then raises it too."""
    return not record.exc_info


class Store:
    def __init__(self, results_dir: Path) -> None:
        os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
        for name in ("mlflow", "alembic"):
            logging.getLogger(name).setLevel(logging.WARNING)
        logging.getLogger("mlflow.store.db.utils").addFilter(_has_no_traceback)
        results_dir.mkdir(parents=True, exist_ok=True)
        self.uri = (
            os.environ.get("MLFLOW_TRACKING_URI")
            or f"sqlite:///{(results_dir / 'mlflow.db').as_posix()}"
        )
        local = self.uri.startswith("sqlite:///")
        database = Path(self.uri.removeprefix("sqlite:///")) if local else results_dir / "mlflow.db"
        try:
            with FileLock(f"{database}.lock"):  # processes that create one store together break it
                self.client = MlflowClient(self.uri)
                found = self.client.get_experiment_by_name(EXPERIMENT)
                if found and found.lifecycle_stage == "deleted":
                    raise InputError(
                        f"The experiment '{EXPERIMENT}' in {self.uri} is deleted. Restore it."
                    )
                artifacts = (
                    None if self.uri.startswith("http") else (results_dir / "artifacts").as_uri()
                )
                self.experiment = (
                    found.experiment_id
                    if found
                    else self.client.create_experiment(EXPERIMENT, artifacts)
                )
        except (InputError, OSError):
            raise
        except Exception as error:  # MLflow passes on its database driver's errors
            raise InputError(
                f"Can't open the MLflow store {self.uri}: {str(error).splitlines()[0]}"
            ) from error
        self._mark_the_dead()

    def _mark_the_dead(self) -> None:
        """A process that was killed outright could not close its run."""
        for run in self.client.search_runs([self.experiment], "attributes.status = 'RUNNING'"):
            tags = run.data.tags
            if tags.get("host") == socket.gethostname() and not psutil.pid_exists(
                int(tags.get("pid", os.getpid()))
            ):
                self.client.set_terminated(run.info.run_id, "KILLED")

    def find(self, *, finished: bool = True, **tags: str) -> Run | None:
        """The latest run with these tags."""
        terms = [f"tags.`{name}` = '{value}'" for name, value in tags.items()] + [
            "attributes.status = 'FINISHED'"
        ] * finished
        runs = self.client.search_runs([self.experiment], " and ".join(terms), max_results=1)
        return Run(self.client, runs[0].info.run_id) if runs else None

    def finished_json(self, name: str, **tags: str) -> Any:
        """None if there is no such run, or its file is gone."""
        with suppress(OSError, MlflowException, ValueError):
            return run.read_json(name) if (run := self.find(finished=True, **tags)) else None

    def start(self, name: str, parent: str | None = None, **tags: str) -> Run:
        tags = (
            _provenance()
            | tags
            | {"pid": str(os.getpid())}
            | ({"mlflow.parentRunId": parent} if parent else {})
        )
        return Run(
            self.client,
            self.client.create_run(self.experiment, tags=tags, run_name=name).info.run_id,
        )

    @contextmanager
    def recording(self, name: str, parent: str | None = None, **tags: str) -> Iterator[Run]:
        run = self.start(name, parent, **tags)
        try:
            yield run
        except BaseException as error:
            with suppress(
                Exception
            ):  # on a full disk this fails too, and the first error is the one to show
                run.describe(tags={"error": f"{type(error).__name__}: {error}"})
                self.client.set_terminated(
                    run.id, "FAILED" if isinstance(error, Exception) else "KILLED"
                )
            raise
        self.client.set_terminated(run.id, "FINISHED")
