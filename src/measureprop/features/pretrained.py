"""Pinning a pretrained model, so that cached features and saved models always match it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from measureprop.runtime.storage import digest, file_digest, is_hidden
from measureprop.utils.checks import InputError, import_extra

DOWNLOAD_ADVICE = (
    "A name is downloaded from Hugging Face once. Without a network, copy the model's folder to "
    "this computer, and give its path in place of the name."
)


@contextmanager
def explain_load_errors(model: str) -> Iterator[None]:
    """Turn a failure to find or read the model into a message."""
    try:
        yield
    except Exception as error:
        is_damaged = type(error).__name__ == "SafetensorError"  # Its package is optional.
        if not (is_damaged or isinstance(error, OSError | ValueError)):
            raise
        cause = str(error).strip().partition("\n")[0]
        advice = "" if Path(model).is_dir() else f" {DOWNLOAD_ADVICE}"
        raise InputError(
            f"Can't load the encoder {model!r}: {cause.rstrip('.')}.{advice}"
        ) from error


def _hash_files(folder: Path) -> dict[str, str]:
    """Return a digest for each file in a folder or below it, except for hidden ones."""
    digests = {}
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not is_hidden(Path(name))]
        for path in (Path(parent, name) for name in names):
            if path.is_file() and not is_hidden(path):
                digests[path.relative_to(folder).as_posix()] = file_digest(path)
    return digests


def find_config(model: str, revision: str | None, *, extra: str) -> Path:
    """Return the path of a model's config.json, which is downloaded if it is missing."""
    if Path(model).is_dir():
        return Path(model, "config.json")
    hub = import_extra("huggingface_hub", extra=extra, purpose="A pretrained encoder")
    with explain_load_errors(model):
        config = hub.try_to_load_from_cache(model, "config.json", revision=revision)
        if not isinstance(config, str):
            config = hub.hf_hub_download(model, "config.json", revision=revision)
    return Path(config)


def resolve_revision(model: str, revision: str | None, *, extra: str) -> str:
    """Return the commit of a model on the hub, or a digest of a folder's files."""
    folder = Path(model)
    if folder.is_dir():
        found = digest(sorted(_hash_files(folder).items()))
        if revision not in (None, found):
            raise InputError(
                f"The files in {folder} are not those of revision {revision}, so they "
                "would give other features. Restore them, or fit the model again."
            )
        return found
    # The hub's cache has a folder for each commit.
    return find_config(model, revision, extra=extra).parent.name
