import gc
import importlib
import json
import os
import sys
from pathlib import Path

import pytest

from tests import shortcuts

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
if "PYTEST_XDIST_WORKER" in os.environ:  # The other workers need the other cores.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
# Idle threads that spin would take the cores from the other test process.
os.environ.update(OPENBLAS_THREAD_TIMEOUT="4", OMP_WAIT_POLICY="PASSIVE")
for name in (
    "MLFLOW_TRACKING_URI",
    "MLFLOW_EXPERIMENT_NAME",
    "MLFLOW_EXPERIMENT_ID",
    "TIMIT_ROOT",
    "MNIST_ROOT",
    "LIBRISPEECH_ROOT",
    "SWITCHBOARD_ROOT",
    "SPEECH_ROOT",
):
    os.environ.pop(name, None)


def pytest_configure(config):
    """Pass the warning filters of pyproject.toml on to every process that a test starts."""
    os.environ["MEASUREPROP_TEST_WARNINGS"] = "\n".join(config.getini("filterwarnings"))
    paths = [str(Path(__file__).parent / "site"), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))


def pytest_collection_finish():
    """Keep the garbage collector from going through all modules and tests again and again."""
    from measureprop.app.startup import reduce_gc

    gc.freeze()
    reduce_gc()


@pytest.fixture(scope="session", autouse=True)
def quick_stores(tmp_path_factory):
    os.environ[shortcuts.EMPTY_STORE] = str(tmp_path_factory.mktemp("store") / "empty.db")
    shortcuts.copy_empty_stores()


@pytest.fixture(scope="session")
def shared():
    """A folder of larger or separately licensed data; docs/development.md lists what it holds."""
    if not os.environ.get("MEASUREPROP_TEST_DATA"):
        pytest.skip("MEASUREPROP_TEST_DATA is not set")
    return Path(os.environ["MEASUREPROP_TEST_DATA"])


@pytest.fixture(scope="session")
def oracle():
    return json.loads((Path(__file__).parent / "data" / "oracle.json").read_text())


@pytest.fixture(scope="session")
def results_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("results")


@pytest.fixture
def context(results_dir):
    from measureprop.features.loading import Context
    from measureprop.runtime.cache import Cache

    return Context(Cache(results_dir / "cache"), n_threads=2)


class Lab:
    """A user's own folder of configuration and code."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(text)
        importlib.invalidate_caches()


@pytest.fixture
def lab(tmp_path_factory, monkeypatch):
    from measureprop.app.config import user_code

    folder = tmp_path_factory.mktemp("lab")
    monkeypatch.syspath_prepend(folder)
    yield Lab(folder)
    for path in folder.glob("*.py"):
        sys.modules.pop(path.stem, None)
    user_code._hash_module.cache_clear()


@pytest.fixture
def settings(results_dir, request):
    from experiments.settings import compose_settings

    folder = request.getfixturevalue("lab").folder if "lab" in request.fixturenames else None
    return lambda *overrides: compose_settings([f"results_dir={results_dir}", *overrides], folder)


@pytest.fixture
def run(settings, tmp_path_factory):
    """Runs the application in this process; returns result.json's content and the run folder."""
    from measureprop.app.run import run as run_application
    from measureprop.app.tracking.store import Store

    def run(*overrides, with_pictures=False, **options):
        folder = tmp_path_factory.mktemp("run")
        chosen = settings(*overrides)
        store = Store(chosen.results_dir)
        return run_application(
            chosen, folder, store, with_pictures=with_pictures, **options
        ), folder

    return run
