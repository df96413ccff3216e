"""Reading a label map from a mapping, from text on the command line, or from a file."""

import csv
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from measureprop.utils.checks import InputError, setting
from measureprop.utils.text import parse_mapping, read_text, to_nfc

DEFAULT_MAP = {"h#": "sil"}
MAX_LINE_LENGTH = 10_000  # Longer lines are cut, to stay under the csv module's limit for a field.


def _parse_yaml(text: str, path: Path) -> object:
    try:
        return yaml.load(text, yaml.BaseLoader)  # This loader keeps "n" and "no" as text.
    except yaml.YAMLError as error:
        raise InputError(f"Can't read {path}: {' '.join(str(error).split())}") from error


def _parse_lines(text: str, path: Path) -> dict[str, str]:
    lines = text.split("\n")
    delimiter = max("\t;, ", key=lambda mark: sum(mark in line for line in lines))
    mapping = {}
    for number, line in enumerate(lines, start=1):
        reader = csv.reader([line[:MAX_LINE_LENGTH]], delimiter=delimiter, skipinitialspace=True)
        names = [name.strip() for name in next(reader)]
        if not any(names):
            continue
        if len(names) < 2 or any(names[2:]):
            raise InputError(f"{path}, line {number}: expected 'old new'; got {line[:60]!r}.")
        mapping[names[0]] = names[1]
    return mapping


def read_label_map(given: Any, encoding: str | None) -> dict[str, str]:
    """Return the default map, extended by the given one."""
    mapping, name = given, setting("dataset.label_map")
    if isinstance(given, str) and given.startswith("{") and given.endswith("}"):
        mapping = parse_mapping(given, name, "{old:new,old:new}")
    elif isinstance(given, str | Path):
        path = Path(given).expanduser()
        parse = _parse_yaml if path.suffix.lower() in (".yaml", ".yml", ".json") else _parse_lines
        mapping, name = parse(read_text(path, encoding).content, path), str(path)
    is_text = isinstance(mapping, dict) and all(isinstance(s, str) for s in chain(*mapping.items()))
    if not is_text:
        raise InputError(f"{name} must map each old label to a new one, or to '' to drop it.")
    mapping = DEFAULT_MAP | mapping
    return {to_nfc(old): to_nfc(" ".join(new.split())) for old, new in mapping.items()}
