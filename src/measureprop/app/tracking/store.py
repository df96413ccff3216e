"""The MLflow store. Its methods take and return plain data, so it can live in a subprocess."""

import json
import logging
import os
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from measureprop.app.tracking import store_location as location
from measureprop.app.tracking.store_location import StoreError
from measureprop.utils.checks import InputError

# These are MLflow's limits on the lengths of its strings.
MAX_PARAM_LENGTH = 6000
MAX_TAG_LENGTH = 5000
MAX_NAME_LENGTH = 250
MAX_DIGEST_LENGTH = 36
MAX_CAUSE_LENGTH = 300  # A database driver's message is cut to this many characters.
EXPERIMENT = "measureprop"
SLOW_FAILURE_SECONDS = 2  # If a write takes longer than this to fail, the store counts as down.
# By default, MLflow would retry a server that is down for eight minutes.
MLFLOW_DEFAULTS = {
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
}


def _has_no_traceback(record: logging.LogRecord) -> bool:
    """Filter out MLflow's long log of a database error, which it also raises."""
    return not record.exc_info


def _configure_mlflow() -> None:
    for name, value in MLFLOW_DEFAULTS.items():
        os.environ.setdefault(name, value)
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    for name in ("mlflow", "alembic"):
        logging.getLogger(name).setLevel(logging.WARNING)
    logging.getLogger("mlflow.store.db.utils").addFilter(_has_no_traceback)


class Store:
    """The store in `results_dir`, or the one that MLFLOW_TRACKING_URI names.

    Opening it, starting a run and searching raise a `StoreError` if they fail. Logging to a run
    does not raise, so that the run can finish. `get_failure` reports the error afterwards.
    """

    def __init__(self, results_dir: Path) -> None:
        _configure_mlflow()
        results_dir.mkdir(parents=True, exist_ok=True)
        default_database = results_dir / "mlflow.db"
        self._uri = location.read_tracking_uri() or location.to_uri(default_database)
        self._failure: str | None = None
        self._is_down = False
        with self._wrap_errors("Can't open"):
            location.check_reachable(self._uri)
            database = location.to_database_path(self._uri)
            # Two processes that create the same store at once would corrupt it.
            with FileLock(f"{database or default_database}.lock"):
                if database:
                    location.set_aside_if_unfinished(database)
                self.client = MlflowClient(self._uri)
                self.experiment = self._open_experiment(results_dir)
                if database == default_database:
                    artifacts = (results_dir / "artifacts").as_uri()
                    location.update_artifact_paths(default_database, self.experiment, artifacts)
            self._close_abandoned_runs()

    @contextmanager
    def _wrap_errors(self, what: str) -> Iterator[None]:
        """Convert any error into a `StoreError` whose message starts with `what`."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # MLflow passes on the errors of its drivers and of requests.
            cause = location.mask_passwords(" ".join(str(error).partition("[SQL:")[0].split()))
            message = f"{what} the MLflow store {self.get_address()}: {cause[:MAX_CAUSE_LENGTH]}"
            raise StoreError(message) from error

    def _write(self, write: Callable[..., object], *arguments: Any, **options: Any) -> None:
        """Call `write`, and remember the first failure. After a slow failure, skip all writes."""
        if self._is_down:
            return
        start = time.monotonic()
        try:
            with self._wrap_errors("Can't write to"):
                write(*arguments, **options)
        except StoreError as error:
            self._failure = self._failure or str(error)
            self._is_down = time.monotonic() - start > SLOW_FAILURE_SECONDS

    def get_failure(self) -> str | None:
        """Return why something is missing from the latest run's record, if anything is."""
        return self._failure

    def _open_experiment(self, results_dir: Path) -> str:
        """Return the id of the MLflow experiment, and create it if it doesn't exist."""
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not name and (experiment_id := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            found = self.client.get_experiment(experiment_id)
        else:
            found = self.client.get_experiment_by_name(name or EXPERIMENT)
        if found is None:
            is_served = self._uri.startswith("http")
            artifacts = None if is_served else (results_dir / "artifacts").as_uri()
            return self.client.create_experiment(name or EXPERIMENT, artifacts)
        if found.lifecycle_stage == "deleted":
            raise InputError(
                f"The experiment '{found.name}' in {self.get_address()} is deleted. Restore it."
            )
        return found.experiment_id

    def _close_abandoned_runs(self) -> None:
        """Mark as killed the runs whose process died before it could close them."""
        for run in self.client.search_runs([self.experiment], "attributes.status = 'RUNNING'"):
            tags = run.data.tags
            is_local = tags.get("host") == socket.gethostname() and "pid" in tags
            if is_local and not psutil.pid_exists(int(tags["pid"])):
                self.set_status(run.info.run_id, "KILLED")

    def get_address(self) -> str:
        """Return the store's URI, with any password masked."""
        return location.mask_passwords(self._uri)

    def start(self, name: str, tags: dict[str, str]) -> str:
        """Create a run, and return its id."""
        self._failure, self._is_down = None, False
        with self._wrap_errors("Can't write to"):
            name = name[:MAX_NAME_LENGTH]
            return self.client.create_run(self.experiment, tags=tags, run_name=name).info.run_id

    def set_status(self, run_id: str, status: str) -> None:
        if status == "RUNNING":
            self._write(self.client.update_run, run_id, status)
        else:
            self._write(self.client.set_terminated, run_id, status)

    def log_values(
        self,
        run_id: str,
        params: Mapping[str, object] | None = None,
        tags: Mapping[str, object] | None = None,
    ) -> None:
        batch = {
            "params": [Param(k, str(v)[:MAX_PARAM_LENGTH]) for k, v in (params or {}).items()],
            "tags": [RunTag(k, str(v)[:MAX_TAG_LENGTH]) for k, v in (tags or {}).items()],
        }
        self._write(self.client.log_batch, run_id, **batch)

    def log_input(self, run_id: str, name: str, fingerprint: str, profile: dict[str, int]) -> None:
        """Log a data set as the run's input, which MLflow shows in its list of runs."""
        identity = name[:MAX_NAME_LENGTH], fingerprint[:MAX_DIGEST_LENGTH]
        dataset = Dataset(*identity, "code", json.dumps({"tags": {}}), None, json.dumps(profile))
        inputs = [DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])]

        def log() -> None:
            try:
                self.client.log_inputs(run_id, inputs)
            except MlflowException:  # Another job may have added the data set at the same moment.
                self.client.log_inputs(run_id, inputs)

        self._write(log)

    def log_points(self, run_id: str, points: Sequence[tuple[str, float, int]]) -> None:
        """Log metrics, each given as (name, value, step)."""
        now = int(time.time() * 1000)
        metrics = [Metric(name, float(value), now, int(step)) for name, value, step in points]
        self._write(self.client.log_batch, run_id, metrics=metrics)

    def log_file(self, run_id: str, path: Path) -> None:
        self._write(self.client.log_artifact, run_id, str(path))

    def log_json(self, run_id: str, name: str, content: object) -> None:
        self._write(self.client.log_text, run_id, json.dumps(content, indent=1), name)

    def get_tags(self, run_id: str) -> dict[str, str]:
        """Return a run's tags, or an empty dict for a run that is not in this store."""
        with suppress(MlflowException):
            return dict(self.client.get_run(run_id).data.tags)
        return {}

    def find(self, tags: dict[str, str], *, finished: bool = True) -> str | None:
        """Return the id of the latest run with these tags."""
        terms = [f"tags.`{name}` = '{value}'" for name, value in tags.items()]
        if finished:
            terms.append("attributes.status = 'FINISHED'")
        with self._wrap_errors("Can't search"):
            runs = self.client.search_runs([self.experiment], " and ".join(terms), max_results=1)
        return runs[0].info.run_id if runs else None

    def list_finished_records(self) -> list[dict[str, Any]]:
        """Return the id, params, metrics and tags of every finished run, oldest first."""
        records: list[dict[str, Any]] = []
        token = None
        while True:
            with self._wrap_errors("Can't search"):
                page = self.client.search_runs(
                    [self.experiment],
                    "attributes.status = 'FINISHED'",
                    order_by=["attributes.start_time ASC"],
                    page_token=token,
                )
            records += [run.data.to_dictionary() | {"run_id": run.info.run_id} for run in page]
            if not (token := page.token):
                return records

    def read_latest_json(self, name: str, tags: dict[str, str]) -> Any:
        """Read a file of the latest finished run with these tags. Returns None if there is none."""
        run_id = self.find(tags)
        return None if run_id is None else self.read_json(run_id, name)

    def read_json(self, run_id: str, name: str) -> Any:
        """Read one of a run's files. Returns None if it is missing or damaged."""
        with suppress(OSError, MlflowException, ValueError), TemporaryDirectory() as folder:
            path = Path(self.client.download_artifacts(run_id, name, folder))
            return json.loads(path.read_text("utf-8"))
        return None
