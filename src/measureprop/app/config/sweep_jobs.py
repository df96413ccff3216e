"""Composing the configurations of a sweep's jobs without reading the YAML files for each."""

from copy import deepcopy

from hydra._internal.config_loader_impl import ConfigLoaderImpl, get_overrides_dirname
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import ConfigCompositionException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

_compose_from_files = ConfigLoaderImpl.load_sweep_config


def _compose_job(
    self: ConfigLoaderImpl, master_config: DictConfig, sweep_overrides: list[str]
) -> DictConfig:
    """Compose the job's choice of files, unless an earlier job has, and then set its values."""
    if master_config.hydra.searchpath:  # It may add groups that the loader doesn't know.
        return _compose_from_files(self, master_config, sweep_overrides)

    def sets_value(override: Override) -> bool:
        is_group = self.repository.group_exists(override.key_or_group)
        return not override.is_hydra_override() and (not is_group or type(override.value()) is dict)

    overrides = OverridesParser.create().parse_overrides(sweep_overrides)
    choices = tuple(str(one.input_line) for one in overrides if not sets_value(one))
    composed = vars(self).setdefault("composed_choices", {})
    key = (*master_config.hydra.overrides.hydra, *choices)
    if key not in composed:
        composed[key] = _compose_from_files(self, master_config, list(choices))
    config = deepcopy(composed[key])
    try:
        self._apply_overrides_to_config(list(filter(sets_value, overrides)), config)
    except OmegaConfBaseException as error:
        raise ConfigCompositionException from error
    task = [one for one in overrides if not one.is_hydra_override()]
    config.hydra.overrides.task = [one.input_line for one in task]
    naming = config.hydra.job.config.override_dirname
    config.hydra.job.override_dirname = get_overrides_dirname(task, **naming)
    return config


def share_composition() -> None:
    """Let jobs that choose the same files share the work of composing them.

    Hydra would read and merge all files twice for each job, which takes longer than a small fit.
    """
    ConfigLoaderImpl.load_sweep_config = _compose_job  # type: ignore[method-assign]
