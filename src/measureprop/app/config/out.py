"""Checking the folder that `out=` names, before Hydra writes into it."""

from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from measureprop.app.config.arguments import PATH_KEYS
from measureprop.utils.checks import InputError
from measureprop.utils.text import rename_if_exists


def _is_untouched_run(folder: Path) -> bool:
    """Return whether a run has finished in the folder, and no file has been saved there since."""
    result = folder / "result.json"  # A run writes this last.
    if not (result.is_file() and (folder / ".hydra").is_dir()):
        return False
    finished = result.stat().st_mtime
    return all(path.stat().st_mtime <= finished for path in folder.rglob("[!.]*") if path.is_file())


def prepare_out_folder(config: DictConfig) -> None:
    """Make sure that the run's folder is empty. Nothing is ever deleted.

    A folder that holds only an unedited earlier run is renamed. Any other content is an error.
    """
    if not config.get("out"):
        return
    if Path(str(config.out)).expanduser() != Path(config.hydra.run.dir):
        raise InputError("out and hydra.run.dir both name the run's folder. Leave one of them out.")
    folder = Path(config.hydra.run.dir).resolve()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"out={config.out} is a file. Name a new or empty folder.")
    if not any(folder.glob("[!.]*")):  # A run that stopped at once has left only .hydra.
        return
    keys = {*PATH_KEYS, "repeat"} - {"out", "save_model"}
    values = (OmegaConf.select(config, key, throw_on_resolution_failure=False) for key in keys)
    needed = [Path.cwd(), *(Path(v).expanduser().resolve() for v in values if isinstance(v, str))]
    if not _is_untouched_run(folder) or any(path.is_relative_to(folder) for path in needed):
        raise InputError(
            f"out={config.out} already holds files that may be needed. Name a new or empty folder."
        )
    rename_if_exists(Path(config.hydra.run.dir))  # A link is renamed itself, and not its target.
