"""Fetching the audio from its publisher, once."""

import logging
import tarfile
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pooch
import requests
from filelock import FileLock

from measureprop.runtime.progress import report_progress
from measureprop.utils.checks import InputError, setting

URL = "https://www.openslr.org/resources/31/train-clean-5.tar.gz"
# The checksum is from PaddleSpeech's dataset/mini_librispeech/mini_librispeech.py.
CHECKSUM = "md5:5df7d4e78065366204ca6845bb08f490"
MEGABYTE = 1_000_000
RETRY_DELAYS = (1, 4, 10)  # the seconds to wait before each further attempt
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


def _retrieve_with_retries(url: str, folder: str) -> str:
    """Retry after a broken connection or a server error, but not after a refusal such as 404."""

    def attempt() -> str:
        downloader = pooch.HTTPDownloader(progressbar=_ProgressBar(), chunk_size=MEGABYTE)
        return pooch.retrieve(url, CHECKSUM, path=folder, downloader=downloader)

    for seconds in RETRY_DELAYS:
        try:
            return attempt()
        except (requests.RequestException, ValueError) as error:  # ValueError: a bad checksum
            status = getattr(getattr(error, "response", None), "status_code", None)
            if status in range(400, 429):
                raise
        logger.info("The download failed. Trying again in %d s.", seconds)
        time.sleep(seconds)
    return attempt()


def _download_archive(url: str, folder: str) -> str:
    advice = (
        f"Fetch train-clean-5.tar.gz from openslr.org/31, unpack it, and set LIBRISPEECH_ROOT or "
        f"{setting('dataset.root')} to that folder; or name a mirror in {setting('dataset.url')}."
    )
    pooch.get_logger().setLevel(logging.WARNING)
    try:
        return _retrieve_with_retries(url, folder)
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
