"""Reading JSON lines, or a JSON list of objects, as a table."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from measureprop.utils.checks import InputError

MIN_INTEGER_VECTOR_LENGTH = 4  # Shorter lists of whole numbers may be several labels.
NOT_BLANK = re.compile(r"\S")


def _parse_values(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Yield each JSON value of the text, with the number of the line that it starts on."""
    decoder = json.JSONDecoder()
    line, start, end = 1, 0, 0
    while found := NOT_BLANK.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}, line {line}: this is not valid JSON. {error}.") from error
        yield line, value


def _flatten(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Flatten a value: an object gives the columns name.key."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _flatten(f"{name}.{key}", inner)
    elif isinstance(value, str):  # JSON allows lone surrogates, which UTF-8 can't encode.
        yield name, value.encode(errors="replace").decode()
    else:
        yield name, value


def _find_vector_columns(rows: list[dict[str, Any]]) -> set[str]:
    """Return the columns whose lists are vectors, and not lists of labels or of ids."""
    lists = defaultdict(list)
    for row in rows:
        for name, value in row.items():
            if isinstance(value, list):
                lists[name].append(value)

    def are_vectors(cells: list[list[Any]]) -> bool:
        types, lengths = {type(item) for cell in cells for item in cell}, set(map(len, cells))
        is_regular = len(lengths) == 1 and min(lengths) >= MIN_INTEGER_VECTOR_LENGTH
        return float in types or (types == {int} and is_regular)

    return {name for name, cells in lists.items() if are_vectors(cells)}


def _spread_vectors(row: dict[str, Any], vectors: set[str]) -> Iterator[tuple[str, Any]]:
    """Yield a row's cells, with the columns name_0, name_1, ... in place of each vector."""
    for name, value in row.items():
        if name not in vectors or not isinstance(value, list | None):
            yield name, value
        elif value:
            yield from ((f"{name}_{index}", item) for index, item in enumerate(value))


def read_records(path: Path, text: str) -> pd.DataFrame:
    """Return a row for each object, indexed by its line or by its place in the list."""
    records = list(_parse_values(path, text))
    if len(records) == 1 and isinstance(records[0][1], list):
        records = list(enumerate(records[0][1], 1))
    rows = []
    for number, record in records:
        if not isinstance(record, dict):
            raise InputError(
                f'{path}, row {number}: expected an object such as {{"text": "...", "label": '
                f'"..."}}, but found {json.dumps(record)[:40]}.'
            )
        rows.append(dict(cell for key in record for cell in _flatten(key.strip(), record[key])))
    if vectors := _find_vector_columns(rows):
        rows = [dict(_spread_vectors(row, vectors)) for row in rows]
    # With dtype=object, whole numbers stay exact in a column that has gaps.
    return pd.DataFrame(rows, index=[number for number, _ in records], dtype=object)
