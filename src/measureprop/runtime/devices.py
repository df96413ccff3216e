"""Checking the device that torch is asked to work on."""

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
            f"{setting('device', CPU)} always can."
        ) from error
