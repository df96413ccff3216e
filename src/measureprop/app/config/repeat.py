"""Repeating a past run from its folder, and reporting what has changed since."""

from __future__ import annotations

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig, OmegaConf

from measureprop.app.config import CONFIG_DIR
from measureprop.app.tracking import record
from measureprop.storage.upgrade.config import upgrade_config
from measureprop.utils.checks import InputError

if TYPE_CHECKING:
    from measureprop.app.tracking.store import Store

logger = logging.getLogger(__name__)
SCORES = ("cv_accuracy", "dev_accuracy", "test_accuracy", "label_agreement")


def _escape_interpolations(value: Any) -> Any:
    """Escape "${". A stored configuration is already resolved, so this is the user's text."""
    if isinstance(value, dict):
        return {name: _escape_interpolations(part) for name, part in value.items()}
    if isinstance(value, list):
        return [_escape_interpolations(item) for item in value]
    return value.replace("${", r"\${") if isinstance(value, str) else value


@dataclass(frozen=True)
class PastRun:
    """A run folder, and its result.json."""

    folder: Path
    result: record.Result

    @classmethod
    def read(cls, path: str) -> PastRun:
        folder = Path(path).expanduser().resolve()
        if folder.is_file():
            folder = folder.parent
        if not (folder / record.RESULT_FILE).is_file():
            jobs = sorted(folder.glob("*/result.json"))
            advice = f"Name one, such as {jobs[0].parent}." if jobs else "Name such a folder."
            raise InputError(f"repeat={path} is not the folder of one finished run. {advice}")
        try:
            result = json.loads((folder / record.RESULT_FILE).read_text("utf-8-sig"))
            if result["format_version"] > record.RESULT_VERSION:
                raise ValueError("it needs a newer measureprop")
            for part in ("config", "data", "metrics"):
                dict(result[part])  # This raises unless the part is a mapping.
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"Can't read {folder / record.RESULT_FILE}: {error}.") from error
        return cls(folder, result)

    def find_folders(self) -> tuple[str | None, str | None]:
        """Return the run's working directory and its --config-dir, or None for one that is gone."""
        try:
            launch = OmegaConf.load(self.folder / ".hydra" / "hydra.yaml").hydra.runtime
        except OSError:
            return None, None
        given = [one.path for one in launch.config_sources if one.provider == "command-line"]
        config_dir = next((path for path in given if Path(path).is_dir()), None)
        return launch.cwd if Path(launch.cwd).is_dir() else None, config_dir

    def build_config(self) -> DictConfig:
        """Return the run's settings, with the current defaults for any that it lacked."""
        config: Any = OmegaConf.to_container(OmegaConf.load(CONFIG_DIR / "config.yaml"))
        hydra_overrides = [entry for entry in config["defaults"] if "override hydra/" in str(entry)]
        # With `out`, the run's folder may lie outside the results_dir that holds its MLflow store.
        folders = [*self.folder.parents, Path(self.result.get("results_dir", self.folder))]
        stores = [folder for folder in folders if (folder / "mlflow.db").exists()]
        settings = upgrade_config(self.result) | {
            "repeat": str(self.folder),
            "results_dir": str(stores[0] if stores else Path(config["results_dir"]).resolve()),
            "save_model": None,  # Saving would replace the first run's model.
            "out": None,
        }
        if "versions" not in self.result:  # They are read from MLflow, so its store must be open.
            settings["track"] = True
        if (cache_dir := settings.get("cache_dir")) and not Path(cache_dir).is_dir():
            settings["cache_dir"] = None
        config |= _escape_interpolations(settings)
        return OmegaConf.create(config | {"defaults": ["_self_", *hydra_overrides]})

    def _describe_version_changes(self, store: Store) -> list[str]:
        then = self.result.get("versions")
        if then is None:  # Earlier releases recorded the versions only as MLflow tags.
            tags = store.get_tags(self.result["mlflow"]["run_id"])
            tags = {name.replace("code_version", "version.source"): tags[name] for name in tags}
            then = {n.removeprefix("version."): tags[n] for n in tags if n.startswith("version.")}
        if not then:
            return ["the first run's versions are unknown, as this MLflow store lacks its record"]
        now = record.find_versions()
        changes = []
        for name in sorted(then.keys() | now.keys()):
            if then.get(name) == now.get(name):
                continue
            if name == "source":
                changes.append("measureprop's code has changed")
            else:
                before, after = then.get(name, "none"), now.get(name, "none")
                changes.append(f"the version of {name} was {before} and is {after}")
        return changes

    def compare(
        self, store: Store, data: dict[str, Any], user_code: dict[str, str]
    ) -> dict[str, Any]:
        """Warn of every difference in data, code and versions. Returns a part of result.json."""
        differences = []
        before = self.result["data"]
        if any(before.get(key) != data.get(key) for key in ("fingerprint", "text_fingerprint")):
            sizes = [f"{d['title']}, {d['graph_rows']:,} x {d['columns']}" for d in (before, data)]
            differences.append(f"the data has changed (then {sizes[0]}; now {sizes[1]})")
        # A saved model doesn't use the method, but earlier releases recorded its hash even so.
        unused = "method" if self.result["config"].get("load_model") else None
        for group, key in self.result.get("user_code", {}).items():
            if group != unused and user_code.get(group) != key:
                differences.append(f"the code of the {group} has changed")
        differences += self._describe_version_changes(store)
        for difference in differences:
            logger.warning("This differs from the first run: %s.", difference)
        return {"folder": str(self.folder), "differences": differences}

    def find_changed_scores(self, metrics: dict[str, float]) -> dict[str, float]:
        """Return the first run's scores, where they differ from `metrics`."""
        before = self.result["metrics"]
        shared = (name for name in SCORES if name in before and name in metrics)
        return {name: before[name] for name in shared if before[name] != metrics[name]}
