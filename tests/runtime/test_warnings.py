"""`filter_warnings` applies to one thread and one block."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from sklearn.exceptions import ConvergenceWarning

import measureprop
from measureprop.utils.warnings import filter_warnings


def test_a_filter_holds_only_in_its_thread_and_its_block():
    with warnings.catch_warnings(record=True, action="always") as shown:
        with filter_warnings("ignore", ConvergenceWarning), ThreadPoolExecutor(1) as pool:
            warnings.warn("ignored", ConvergenceWarning, stacklevel=1)
            warnings.warn("another category", RuntimeWarning, stacklevel=1)
            pool.submit(warnings.warn, "another thread", ConvergenceWarning).result()
        warnings.warn("afterwards", ConvergenceWarning, stacklevel=1)
    assert [str(one.message) for one in shown] == [
        "another category",
        "another thread",
        "afterwards",
    ]


def test_a_filter_can_select_by_message():
    with warnings.catch_warnings(action="ignore"), filter_warnings("error", message="Stop"):
        warnings.warn("Go on", stacklevel=1)
        with pytest.raises(UserWarning, match="Stop now"):
            warnings.warn("Stop now", stacklevel=1)


def test_the_library_never_swaps_the_filters_of_the_process():
    package = Path(measureprop.__file__).parent
    sources = {path: path.read_text("utf-8") for path in package.rglob("*.py")}
    assert not [path for path, text in sources.items() if "catch_warnings(" in text]
