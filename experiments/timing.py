"""Timing a function."""

import time
from collections.abc import Callable
from typing import Any


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def time_fastest(
    repeats: int, function: Callable[..., Any], *arguments: Any, **options: Any
) -> float:
    return min(timed(function, *arguments, **options)[0] for _ in range(repeats))
