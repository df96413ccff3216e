"""Skipping the start-up work that would otherwise take most of the suite's time."""

import os
import shutil
from pathlib import Path

from filelock import FileLock

EMPTY_STORE = "MEASUREPROP_TEST_EMPTY_STORE"  # This variable names the file that stores copy.


def copy_empty_stores():
    """Make new MLflow stores by copying an empty one, as MLflow's migrations take seconds."""
    from measureprop.app.tracking import store_location

    set_aside = store_location.set_aside_if_unfinished

    def set_aside_and_copy(database):
        from mlflow import MlflowClient

        set_aside(database)
        if not database.exists():
            empty = Path(os.environ[EMPTY_STORE])
            with FileLock(f"{empty}.lock"):
                if not empty.exists():
                    MlflowClient(store_location.to_uri(empty))
            shutil.copy(empty, database)

    store_location.set_aside_if_unfinished = set_aside_and_copy


def skip_pictures():
    from measureprop.app.report.files import RunFolder

    RunFolder.save_picture = lambda *_: None
