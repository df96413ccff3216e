import json
import os
from pathlib import Path

import pytest

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
for name in ("MLFLOW_TRACKING_URI", "TIMIT_ROOT", "MNIST_ROOT"):
    os.environ.pop(name, None)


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
    from measureprop._cache import Cache
    from measureprop.datasets.dataset import Context
    from measureprop.features.recipes import Mfcc

    return Context(Cache(results_dir / "cache"), Mfcc(deltas=1, context=3), n_threads=2)


@pytest.fixture
def run(results_dir, tmp_path_factory):
    """Runs the application in this process; returns result.json's content and the run folder."""
    from measureprop.app.job import run_job
    from measureprop.app.schema import compose_settings

    def run(*overrides, **options):
        folder = tmp_path_factory.mktemp("run")
        settings = compose_settings([f"results_dir={results_dir}", *overrides])
        return run_job(settings, folder, **{"with_pictures": False, **options}), folder

    return run
