"""The jobs of a sweep get the configurations that Hydra itself would compose."""

import pytest
from hydra import initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import ConfigCompositionException
from hydra.types import RunMode
from omegaconf import OmegaConf

from measureprop.app.config import CONFIG_DIR
from measureprop.app.config.sweep_jobs import _compose_from_files, _compose_job

JOBS = [
    "seed=1 method=sq_loss method.nu=0.5 +tune.method.mu=[1,2]",
    "seed=2 method=sq_loss",
    "method=sq_loss ~method.nu ++seed=3 graph={n_neighbors:4}",
    "fraction=0.5 dataset=timit features=plp",
]


@pytest.fixture
def sweep():
    with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        loader = GlobalHydra.instance().config_loader()
        overrides = ["seed=1,2", "hydra.job.config.override_dirname.exclude_keys=[seed]"]
        yield loader, loader.load_configuration("config", overrides, RunMode.MULTIRUN)


def test_jobs_that_share_their_files_keep_their_own_values(sweep):
    ours = [_compose_job(*sweep, job.split()) for job in JOBS]
    theirs = [_compose_from_files(*sweep, job.split()) for job in JOBS]
    assert list(map(OmegaConf.to_yaml, ours)) == list(map(OmegaConf.to_yaml, theirs))


@pytest.mark.parametrize("mistake", ["fractoin=0.1", "+seed=1", "~nothing"])
def test_a_wrong_key_is_refused(sweep, mistake):
    with pytest.raises(ConfigCompositionException, match=mistake.strip("+~").partition("=")[0]):
        _compose_job(*sweep, [mistake])
