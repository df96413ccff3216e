"""Reading a label map from a mapping, from text on the command line, or from a file."""

import csv
from pathlib import Path

import yaml

from measureprop.utils.checks import InputError, setting
from measureprop.utils.text import composed, read_text, typed_mapping

DEFAULT_MAP = {"h#": "sil"}
MAX_LINE_LENGTH = 10_000  # Longer lines are cut, to stay under the csv module's limit for a field.


def _parse_yaml(text: str, path: Path) -> dict[str, str]:
    try:
        mapping = yaml.load(text, yaml.BaseLoader)  # This loader keeps "n" and "no" as text.
    except yaml.YAMLError as error:
        raise InputError(f"Can't read {path}: {' '.join(str(error).split())}") from error
    if not isinstance(mapping, dict) or not all(isinstance(v, str) for v in mapping.values()):
        raise InputError(f"{path} must map each old label to a new one.")
    return mapping


def _parse_lines(text: str, path: Path) -> dict[str, str]:
    delimiter = max("\t;, ", key=lambda mark: sum(mark in line for line in text.split("\n")))
    mapping = {}
    for number, line in enumerate(text.split("\n"), start=1):
        cells = next(
            csv.reader([line[:MAX_LINE_LENGTH]], delimiter=delimiter, skipinitialspace=True)
        )
        names = [name.strip() for name in cells]
        if not any(names):
            continue
        if len(names) < 2 or any(names[2:]):
            raise InputError(f"{path}, line {number}: expected 'old new'; got {line[:60]!r}.")
        mapping[names[0]] = names[1]
    return mapping


def read_label_map(given: dict[str, str] | str, encoding: str | None) -> dict[str, str]:
    """Return the default map, extended by the given one."""
    if isinstance(given, dict):
        mapping = DEFAULT_MAP | given
    elif isinstance(given, str) and given.startswith("{") and given.endswith("}"):
        key = setting("dataset.label_map")
        mapping = DEFAULT_MAP | typed_mapping(given, key, "{old:new,old:new}")
    else:
        path = Path(given).expanduser()
        parse = _parse_yaml if path.suffix.lower() in (".yaml", ".yml", ".json") else _parse_lines
        mapping = DEFAULT_MAP | parse(read_text(path, encoding).content, path)
    return {composed(old): composed(" ".join(new.split())) for old, new in mapping.items()}
