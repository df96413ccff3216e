"""Configurations that share their files are those that Hydra itself would compose."""

import pytest
from hydra import initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import OmegaConf

from measureprop.app.config import CONFIG_DIR
from measureprop.app.config.composition import compose_from_cache, compose_from_files


@pytest.fixture
def compose():
    with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        loader = GlobalHydra.instance().config_loader()
        yield lambda how, line: how(loader, "config", line.split(), RunMode.RUN)


def test_jobs_that_share_their_files_keep_their_own_values(compose, tmp_path):
    (tmp_path / "method").mkdir()
    (tmp_path / "method" / "own.yaml").write_text("name: own")
    jobs = [
        "seed=1 method=sq_loss method.nu=0.5 +tune.method.mu=[1,2]",
        "seed=2 method=sq_loss hydra.job.config.override_dirname.exclude_keys=[seed]",
        "method=sq_loss ~method.nu ++seed=3 graph={n_neighbors:4} hydra.mode=RUN",
        "fraction=0.5 dataset=timit features=plp hydra/job_logging=default",
        f"hydra.searchpath=['file://{tmp_path}'] method=own",
        "hydra.job.env_copy=[PATH]",
    ]
    ours = [compose(compose_from_cache, job) for job in jobs]
    theirs = [compose(compose_from_files, job) for job in jobs]
    assert list(map(OmegaConf.to_yaml, ours)) == list(map(OmegaConf.to_yaml, theirs))


@pytest.mark.parametrize("mistake", ["fractoin=0.1", "+seed=1", "~nothing", "method=x", "seed=1,2"])
def test_a_mistake_is_refused(compose, mistake):
    with pytest.raises(HydraException, match=mistake.strip("+~").partition("=")[0]):
        compose(compose_from_cache, mistake)
