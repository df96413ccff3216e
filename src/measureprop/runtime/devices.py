"""Checking the device that torch is asked to work on, and explaining its failures."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from measureprop.utils.checks import InputError, import_extra, setting

CPU = "cpu"


@cache
def check_device(device: str) -> None:
    """Raise unless a tensor can go to this device and come back."""
    if device == CPU:
        return
    torch = import_extra("torch", extra="gpu", purpose=setting("device", device))
    try:
        torch.zeros(1, device=device).cpu()
    except (AssertionError, ImportError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"{setting('device', device)} can't be used here: {cause}. "
            f"Set {setting('device', CPU)} to run without it."
        ) from error


def explain_device_memory(error: BaseException) -> str | None:
    """Return a message if this is torch's error for a GPU without free memory, or else None."""
    # torch's allocator, CUDA itself and Apple's backend raise different kinds of RuntimeError.
    signs = ("out of memory", "_STATUS_ALLOC_FAILED")
    if not (isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)):
        return None
    return (
        "The GPU ran out of memory. Close other programs that use it, choose another GPU as in "
        f"{setting('device', 'cuda:1')}, or set {setting('device', CPU)}. Whisper needs less "
        f"memory with fewer threads, and wav2vec2 with a lower {setting('features.chunk_seconds')}."
    )


@contextmanager
def annotate_gpu_memory_errors() -> Iterator[None]:
    """Add advice as a note to a GPU's out-of-memory error, which keeps its type for callers."""
    try:
        yield
    except RuntimeError as error:
        if message := explain_device_memory(error):
            error.add_note(message)
        raise
