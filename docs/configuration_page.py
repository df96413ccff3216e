"""The table of configuration keys, from the files in conf/.

A key's description is the comment on the line above it. Without one, it is the parameter's entry in
the docstring of the file's `_target_`, or else its description in another file of the group.
`COMMAND_DESCRIPTIONS` takes precedence over all of these.
"""

import inspect
import re
from collections import ChainMap, defaultdict
from itertools import chain
from pathlib import Path
from pkgutil import resolve_name

import yaml
from numpydoc.docscrape import NumpyDocString

from docs.config_files import NOTICE
from measureprop.app.config import CONFIG_DIR
from measureprop.graph import Graph

# These files come first in their groups, and so describe the keys that other files leave bare.
FIRST_FILES = ("speech", "table", "arrays", "mfcc", "mp", "none")
NOT_SETTINGS = ("name", "_target_", "defaults", "hydra")
# For these keys, the docstrings describe the Python interface, from which the command differs.
COMMAND_DESCRIPTIONS = {
    "features.sample_rate": "Recordings are resampled to this rate. A data set may change it.",
    "graph.n_neighbors": "Two rows are joined if either is among this many nearest of the other "
    "or, with `mutual_knn`, if both are. With `radius`, it only sets the default radius.",
    "graph.covariance": "Leave the columns as they are (`none`), standardise them (`diagonal`), "
    "whiten them (`full`), or standardise them and weigh each by how much of its variance the "
    "labels explain (`weighted`).",
    "graph.one_sided": "Multiplies the weight of an edge whose ends are not mutual neighbours. It "
    "is 1, as in the paper, for speech, for the kernel machines and with `tune=paper`.",
    "graph.temporal_weight": "The weight of an edge between consecutive frames of an utterance.",
    "graph.discriminant_axes": "If above 0, project the scaled rows on at most this many axes that "
    "best separate the labelled classes. Each fold learns its own.",
    "method.prior": "A list of class probabilities, or the `_target_` of a classifier that gives "
    "each row its own. By default it is uniform.",
    "method.random_state": "Seeds the method's own random choices.",
    "method.candidates": "Each is written as in a method's file, and may have keys of the graph "
    "too. The best three are blended. `null` leaves one out.",
    "method.few_labels": "The candidate to take with under three labels a class. By default it is "
    "`mp_smoothed` for text and for features beside edges, and otherwise `poisson`.",
}
INTRODUCTION = """\
# Configuration keys

Set a key on the command line, as in `method=mp method.nu=0.01`. The defaults below are those of
each file in `conf/`; a variant such as `mp_prior` is listed only where it differs from `mp`.
Features and data sets bring their own [tuned values](running.md#settings), and `--cfg job` shows
the values of a whole command. `python -m docs` writes this page from the files and the docstrings.
"""


def _read_docstring(target: object) -> dict[str, str]:
    """Return the descriptions of the parameters of a function, or of a class and its bases."""
    owners = reversed(target.__mro__) if inspect.isclass(target) else [target]
    ours = [owner for owner in owners if getattr(owner, "__module__", "").startswith("measureprop")]
    sections = [NumpyDocString(inspect.getdoc(owner) or "")["Parameters"] for owner in ours]
    descriptions = {}
    for names, kind, lines in chain(*sections):
        if lines and not lines[0].startswith("As in"):
            choices = re.fullmatch(r"{(.*)}", kind)
            description = " ".join([f"One of {choices[1]}." if choices else "", *lines]).strip()
            descriptions |= dict.fromkeys(
                names.split(", "), re.sub(r'"(\w+)"', r"`\1`", description)
            )
    return descriptions


def _read_keys(path: Path, group: str) -> tuple[dict[str, object], dict[str, str]]:
    """Return a file's keys with their defaults, and the descriptions that it gives."""
    text = path.read_text("utf-8").replace(NOTICE, "")
    node = yaml.load(text, yaml.BaseLoader)  # Values stay text, as they are written.
    if not group:  # This is config.yaml. It alone describes method.supervised.
        node["method.supervised"] = node.pop("method")["supervised"]
    elif "@package _global_" in text:
        node = node[group]
        node.pop("supervised", None)
    target = node.get("_target_", Graph.build if group == "graph" else None)
    target = "measureprop.Blend" if "candidates" in node else target
    descriptions = _read_docstring(resolve_name(target) if isinstance(target, str) else target)
    descriptions |= {key: line for line, key in re.findall(r"^ *# (.*\.)\n *(\w+):", text, re.M)}
    return node, descriptions


def _format_value(value: object) -> str:
    """Format a default value. A nested node is shortened to its keys, or to its class's name."""
    if isinstance(value, dict) and any(isinstance(part, dict) for part in value.values()):
        value = list(value)
    if isinstance(value, dict) and "_target_" in value:
        value = value["_target_"].rpartition(".")[2]
    text = re.sub(r"\$\{oc.select:\w+,(.*)}", r"\1", str(value).replace("'", ""))
    return f"`{text}`" if text else "empty"


def _format_table(group: str, paths: list[Path]) -> str:
    """Return a table with a row for each key and description, and its defaults in these files."""
    contents = {path: _read_keys(path, group) for path in paths}
    shared = ChainMap(*(descriptions for _, descriptions in contents.values()))
    # This maps a key and its description to its default values, and each value to its files.
    uses: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    first_by_target: dict[object, dict[str, object]] = {}
    for path, (keys, descriptions) in contents.items():
        first = first_by_target.setdefault(keys.get("_target_"), keys)
        for key, value in keys.items():
            # A variant, such as mp_prior, is listed only where it differs from the first file.
            if key in NOT_SETTINGS or (keys is not first and value == first.get(key)):
                continue
            name = key.rpartition(".")[2]
            description = descriptions.get(name) or shared.get(name)
            description = COMMAND_DESCRIPTIONS.get(f"{group}.{key}", description)
            if not description:
                raise SystemExit(f"Neither a docstring nor a comment describes {key} in {path}.")
            uses[key, description][_format_value(value)].append(path.stem)
    rows = ["| key | default | meaning |", "|---|---|---|"]
    for (key, description), files in uses.items():
        defaults = [
            f"{value} in {', '.join(names)}" if len(paths) > 1 else value
            for value, names in files.items()
        ]
        full_key = f"{group}.{key}".lstrip(".")
        rows.append(f"| `{full_key}` | {'; '.join(defaults)} | {description} |")
    return "\n".join(rows) + "\n"


def format_configuration_page() -> str:
    parts = [INTRODUCTION, "## Top-level keys\n", _format_table("", [CONFIG_DIR / "config.yaml"])]
    for group in ("dataset", "features", "graph", "method", "tune"):
        paths = sorted((CONFIG_DIR / group).glob("*.yaml"))
        choices = ", ".join(f"`{path.stem}`" for path in paths)
        paths.sort(key=lambda path: (*FIRST_FILES, path.stem).index(path.stem))
        parts += [f"## {group}\n", f"`{group}=` takes {choices}.\n"]
        parts.append(_format_table(group, paths[:1] if group == "tune" else paths))
    return "\n".join(parts)
