"""Turning the command line and the Hydra configuration into library objects."""

from pathlib import Path
from typing import Any

Node = dict[str, Any]  # A node is one mapping within the configuration, as plain Python values.
# A wheel has the configuration files inside the package, and a checkout has them in its root.
_PACKAGE = Path(__file__).resolve().parents[2]
CONFIG_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"
