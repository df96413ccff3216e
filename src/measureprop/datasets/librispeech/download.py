"""Fetching the audio from its publisher, once."""

import logging
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pooch
import requests
from filelock import FileLock

from measureprop.runtime.progress import report_progress
from measureprop.utils.checks import InputError, setting

ARCHIVE = "train-clean-5.tar.gz"
URL = f"https://www.openslr.org/resources/31/{ARCHIVE}"
# The checksum is from PaddleSpeech's dataset/mini_librispeech/mini_librispeech.py.
CHECKSUM = "md5:5df7d4e78065366204ca6845bb08f490"
MEGABYTE = 1_000_000
N_RETRIES = 3  # pooch waits 1 s, 2 s and 3 s before them.
logger = logging.getLogger(__name__)


@dataclass
class _ProgressBar:
    """A progress bar in the form that pooch expects."""

    total: int = 0
    done: int = 0

    def update(self, n_bytes: int) -> None:
        self.done += n_bytes
        report_progress("download, MB", self.done // MEGABYTE, self.total // MEGABYTE)

    def reset(self) -> None:
        self.done = 0

    def close(self) -> None:
        pass


def _download_archive(url: str, folder: str) -> str:
    advice = (
        f"Fetch {ARCHIVE} from openslr.org/31, unpack it, and set LIBRISPEECH_ROOT or "
        f"{setting('dataset.root')} to that folder; or name a mirror in {setting('dataset.url')}."
    )
    pooch.get_logger().setLevel(logging.WARNING)
    files = pooch.Pooch(folder, "", {ARCHIVE: CHECKSUM}, {ARCHIVE: url}, retry_if_failed=N_RETRIES)
    downloader = pooch.HTTPDownloader(progressbar=_ProgressBar(), chunk_size=MEGABYTE)
    try:
        return files.fetch(ARCHIVE, downloader=downloader)
    except requests.RequestException as error:
        cause = "there is no connection"
        if not isinstance(error, requests.ConnectionError | requests.Timeout):
            cause = str(error)
        raise InputError(f"Can't download Mini LibriSpeech: {cause}. {advice}") from error
    except ValueError as error:
        raise InputError(
            f"The download is not Mini LibriSpeech, as its checksum differs. {advice}"
        ) from error


def download_corpus(url: str) -> Path:
    """Return the corpus's folder in the user's cache, after downloading it if need be."""
    cache = Path(pooch.os_cache("measureprop"))
    folder = cache / "mini-librispeech"
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / "mini-librispeech.lock"):
        if not folder.exists():
            logger.info("Downloading Mini LibriSpeech (333 MB, CC BY 4.0) to %s.", folder)
            with tempfile.TemporaryDirectory(dir=cache) as draft:
                with tarfile.open(_download_archive(url, draft)) as archive:
                    # Python has this filter from 3.11.4. The checksum vouches for the content.
                    archive.extraction_filter = getattr(tarfile, "data_filter", None)
                    archive.extractall(draft)
                Path(draft, "LibriSpeech").rename(folder)
    return folder
