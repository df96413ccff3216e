"""Turning the command line and the Hydra configuration into library objects."""

from pathlib import Path
from typing import Any

from hydra._internal.config_repository import ConfigRepository

Node = dict[str, Any]  # A node is one mapping within the configuration, as plain Python values.
# A wheel has the configuration files inside the package, and a checkout has them in its root.
_PACKAGE = Path(__file__).resolve().parents[2]
CONFIG_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"
WITHOUT_EFFECT_ON_RESULTS: tuple[str, ...] = ("threads", "results_dir", "cache_dir", "force")
WITHOUT_EFFECT_ON_RESULTS += ("checkpoint_seconds", "device", "repeat", "out", "track")
_find_first_source = ConfigRepository._find_object_source


def _prefer_users_file(self: ConfigRepository, config_path: str, object_type: Any) -> Any:
    """Find a user's file of a group, such as method/forest.yaml, before ours of the same name.

    Hydra searches the application's folder first, and has no setting for the order. Each new
    built-in name would then silently replace the file of a user who had chosen that name.
    """
    first = _find_first_source(self, config_path, object_type)
    if first is None or "/" not in config_path or Path(first.path) != CONFIG_DIR:
        return first
    having = (source for source in self.get_sources() if source.is_config(config_path))
    return next((one for one in having if one is not first and one.scheme() == "file"), first)


ConfigRepository._find_object_source = _prefer_users_file  # type: ignore[method-assign]
