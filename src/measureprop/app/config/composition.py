"""A cache for Hydra's composition, so that each combination of YAML files is merged only once."""

import pickle
from contextlib import suppress
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl, get_overrides_dirname
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

compose_from_files = ConfigLoaderImpl.load_configuration


def compose_from_cache(
    self: ConfigLoaderImpl, config_name: str | None, overrides: list[str], *rest: Any, **named: Any
) -> DictConfig:
    """Replace Hydra's `load_configuration`, with a cache for each choice of config groups.

    Overrides of single values are applied to a copy of the cached configuration. Hydra's own method
    is used after any error, for a sweep's overrides, and if `hydra.searchpath` or
    `hydra.job.env_copy` is set.
    """

    def sets_value(override: Override) -> bool:
        is_group = self.repository.group_exists(override.key_or_group)
        return not is_group or isinstance(override.value(), dict)

    with suppress(HydraException, OmegaConfBaseException):
        parsed = OverridesParser.create().parse_overrides(overrides)
        if not any(one.is_sweep_override() for one in parsed):
            choices = [str(one.input_line) for one in parsed if not sets_value(one)]
            cache, key = vars(self).setdefault("composed", {}), (config_name, *choices)
            if key not in cache:
                composed = compose_from_files(self, config_name, choices, RunMode.RUN)
                cache[key] = pickle.dumps(composed)  # This copies much faster than deepcopy.
            config = pickle.loads(cache[key])
            self._apply_overrides_to_config(list(filter(sets_value, parsed)), config)
            if not config.hydra.searchpath and not config.hydra.job.env_copy:
                _list_overrides(config.hydra, parsed)
                return config
    return compose_from_files(self, config_name, overrides, *rest, **named)


def _list_overrides(launch: DictConfig, overrides: list[Override]) -> None:
    """Record the overrides in the `hydra` node, as Hydra does."""
    task = [one for one in overrides if not one.is_hydra_override()]
    launch.overrides.task = [one.input_line for one in task]
    launch.overrides.hydra = [one.input_line for one in overrides if one.is_hydra_override()]
    launch.job.override_dirname = get_overrides_dirname(task, **launch.job.config.override_dirname)


def enable_composition_cache() -> None:
    """Make Hydra use `compose_from_cache`.

    Otherwise it reads and merges all files twice for each job, which takes longer than a small fit.
    """
    ConfigLoaderImpl.load_configuration = compose_from_cache  # type: ignore[method-assign, assignment]
