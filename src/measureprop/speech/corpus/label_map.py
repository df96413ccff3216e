"""Reading a label map from a mapping, from text on the command line, or from a file."""

import csv
from pathlib import Path

import yaml

from measureprop.utils.checks import InputError, setting
from measureprop.utils.text import composed, read_text, typed_mapping

DEFAULT_MAP = {"h#": "sil"}
LONGEST_LINE = 10_000


def _from_yaml(text: str, path: Path) -> dict[str, str]:
    try:
        mapping = yaml.load(text, yaml.BaseLoader)  # in which the phone "n" is no boolean
    except yaml.YAMLError as error:
        raise InputError(f"Can't read {path}: {' '.join(str(error).split())}") from error
    if not isinstance(mapping, dict) or not all(isinstance(v, str) for v in mapping.values()):
        raise InputError(f"{path} must map each old label to a new one.")
    return mapping


def _from_lines(text: str, path: Path) -> dict[str, str]:
    delimiter = max("\t;, ", key=lambda mark: sum(mark in line for line in text.split("\n")))
    mapping = {}
    for number, line in enumerate(text.split("\n"), start=1):
        cells = next(csv.reader([line[:LONGEST_LINE]], delimiter=delimiter, skipinitialspace=True))
        names = [name.strip() for name in cells]
        if not any(names):
            continue
        if len(names) < 2 or any(names[2:]):
            raise InputError(f"{path}, line {number}: expected 'old new'; got {line[:60]!r}.")
        mapping[names[0]] = names[1]
    return mapping


def _from_file(path: Path, encoding: str | None) -> dict[str, str]:
    is_yaml = path.suffix.lower() in (".yaml", ".yml", ".json")
    return (_from_yaml if is_yaml else _from_lines)(read_text(path, encoding).content, path)


def read_label_map(given: dict[str, str] | str, encoding: str | None) -> dict[str, str]:
    """Return the default map, extended by the given one."""
    if isinstance(given, dict):
        mapping = DEFAULT_MAP | given
    elif isinstance(given, str) and given.startswith("{") and given.endswith("}"):
        key = setting("dataset.label_map")
        mapping = DEFAULT_MAP | typed_mapping(given, key, "{old:new,old:new}")
    else:
        mapping = DEFAULT_MAP | _from_file(Path(given).expanduser(), encoding)
    return {composed(old): composed(" ".join(new.split())) for old, new in mapping.items()}
