"""Reading a study file, and listing the jobs that it asks for."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from pydantic import BaseModel, ConfigDict, Field

from measureprop.app.config import CONFIG_DIR, Node
from measureprop.app.config.arguments import quote_override
from measureprop.app.config.components import validate
from measureprop.utils.checks import InputError
from measureprop.utils.text import join_names, read_text

NULLS = ("", "~", "null")
# These keys decide which labels a method is given, so they must be the same for all methods.
DRAW_KEYS = ("dataset", "fraction", "labels_per_class", "draw", "draws", "label_noise")
# The study sets these itself, or they have no meaning for one of many jobs.
RESERVED_KEYS: tuple[str, ...] = ("seed", "results_dir", "force", "repeat", "study")
RESERVED_KEYS += ("out", "save_model", "load_model")
_QUOTED = r"""(?<![^\s=,:\[{])(?:'[^']*'|"[^"]*")"""
_TOKEN = re.compile(rf"{_QUOTED}|\S|\s+")

Overrides = str | list[str]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class StudyFile(BaseModel):
    """The keys of a study file, which docs/studies.md explains."""

    model_config = ConfigDict(extra="forbid")
    title: str = ""
    description: str = ""
    overrides: Overrides = []
    datasets: Annotated[dict[str, Overrides], Field(min_length=1)]
    methods: Annotated[dict[str, Overrides], Field(min_length=1)]
    seeds: Annotated[list[Seed], Field(min_length=1)] | Annotated[int, Field(ge=1)] = 5
    reference: str | None = None
    metric: str = "test_accuracy"
    x: str | None = None
    published: str | None = None
    tune_once: bool = False


class Job(NamedTuple):
    """One method on one data set, at one value of each swept key. It has a trial for each seed."""

    dataset: str
    method: str
    point: dict[str, Any]  # the values of the swept keys
    overrides: dict[str, str]  # each key's override, as Hydra takes it

    def describe(self) -> str:
        values = (f"{key}={value}" for key, value in self.point.items())
        return ", ".join([self.method, self.dataset, *values])


class _TextLoader(yaml.BaseLoader):
    """Reads every scalar as text, so that names such as No or 1.10 stay as they are typed."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        names = [key.value for key, _ in node.value]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise yaml.YAMLError(f"{repeated[0]!r} is listed twice")
        return super().construct_mapping(node, deep)


def _parse_yaml(text: str, source: object) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{source}: {' '.join(str(error).split())}") from None


def split_overrides(entry: Overrides) -> list[str]:
    """Split text at the spaces outside quotes and brackets, much as a shell would."""
    if isinstance(entry, list):
        return entry
    words, depth = [""], 0
    for token in _TOKEN.findall(entry):
        depth += (token in ("[", "{", "(")) - (token in ("]", "}", ")"))
        if token.isspace() and depth <= 0:
            words.append("")
        else:
            words[-1] += token
    return [word[1:-1] if re.fullmatch(_QUOTED, word) else word for word in words if word]


def _expand_sweeps(entry: Overrides, place: str) -> dict[str, dict[str, Any]]:
    """Expand an entry's sweeps, so that "k=1,2" gives {"k": {"k=1": 1, "k=2": 2}}.

    `place` says in error messages where the entry is.
    """
    choices: dict[str, dict[str, Any]] = {}
    for word in split_overrides(entry):
        try:
            word = quote_override(word, is_sweep=True)
            parsed = OverridesParser.create().parse_override(word)
            key, values = parsed.get_key_element().lstrip("+~"), {word: parsed.value()}
            if parsed.is_sweep_override():
                texts = (
                    f"{word.partition('=')[0]}={text}" for text in parsed.sweep_string_iterator()
                )
                values = {t: OverridesParser.create().parse_override(t).value() for t in texts}
        except HydraException:
            raise InputError(f"{place}: can't read {word!r}. Expected KEY=VALUE.") from None
        if key in RESERVED_KEYS or key.startswith("hydra"):
            advice = "Set `seeds` instead." if key == "seed" else "Remove it."
            raise InputError(f"{place}: a study's jobs can't set {key}. {advice}")
        if key in ("dataset", "method") and len(values) > 1:
            raise InputError(f"{place}: give each {key} an entry of its own; {key} can't be swept.")
        choices[key] = {
            text: value if isinstance(value, int | float | str) else text.partition("=")[2]
            for text, value in values.items()
        }
    return choices


@dataclass(frozen=True)
class Study:
    """A study file, merged with the studies that it extends."""

    name: str
    path: Path
    keys: StudyFile
    parent: "Study | None" = None  # the study that it extends
    extra: tuple[str, ...] = ()  # the command line's overrides, which apply to all jobs

    @property
    def seeds(self) -> list[int]:
        seeds = self.keys.seeds
        return list(range(seeds)) if isinstance(seeds, int) else list(dict.fromkeys(seeds))

    def list_ancestors(self) -> list["Study"]:
        return [self.parent, *self.parent.list_ancestors()] if self.parent else []

    def _list_pair_jobs(self, dataset: str, method: str) -> Iterator[Job]:
        place = f"{self.path}: methods: {method}"
        shared = _expand_sweeps(self.keys.overrides, f"{self.path}: overrides")
        shared |= _expand_sweeps(self.keys.datasets[dataset], f"{self.path}: datasets: {dataset}")
        own = _expand_sweeps(self.keys.methods[method], place)
        for key in set(own) & set(DRAW_KEYS):
            if not set(own[key].values()) <= set(shared.get(key, {}).values()):
                raise InputError(
                    f"{place}: all methods get the same labels, so {key} belongs under datasets. "
                    "A method may only narrow a data set's sweep."
                )
        extra = _expand_sweeps(list(self.extra), "The command line")
        choices = shared | own | extra
        swept = [
            key
            for key in choices
            if len(choices[key]) > 1 or (len(shared.get(key, ())) > 1 and key not in extra)
        ]
        for texts in product(*choices.values()):
            overrides = dict(zip(choices, texts, strict=True))
            yield Job(dataset, method, {k: choices[k][overrides[k]] for k in swept}, overrides)

    def list_jobs(self) -> list[Job]:
        """List the jobs in the file's order. Raises for an entry that can't be parsed."""
        pairs = product(self.keys.datasets, self.keys.methods)
        jobs = [job for dataset, method in pairs for job in self._list_pair_jobs(dataset, method)]
        x = self.keys.x
        if x is not None and not any(x in job.overrides for job in jobs):
            raise InputError(f"{self.path}: x is {x}, but no entry sets that key.")
        if x is None:
            return jobs
        for job in jobs:  # A job that fixes x is a single point of the figure.
            if x in job.overrides:
                (job.point[x],) = _expand_sweeps([job.overrides[x]], "x")[x].values()
        return jobs

    def resolve(self) -> Node:
        """Return the content of a study file that has the same jobs, and extends no other."""
        content: Node = self.keys.model_dump(exclude_defaults=True) | {"seeds": self.seeds}
        keys = _expand_sweeps(list(self.extra), "The command line").keys()

        def drop_overridden(entry: Overrides) -> list[str]:
            return [
                word
                for word in split_overrides(entry)
                if not _expand_sweeps([word], "").keys() & keys
            ]

        if self.extra:
            content["overrides"] = [*drop_overridden(self.keys.overrides), *self.extra]
            for group in ("datasets", "methods"):
                content[group] = {
                    name: drop_overridden(one) for name, one in content[group].items()
                }
        return content


@dataclass(frozen=True)
class Request:
    """The command line of a study."""

    arguments: list[str]
    keys: dict[str, str]  # the values of study, repeat, results_dir, force and draw_only
    config_dirs: list[Path]
    hydra_overrides: list[str]
    overrides: list[str]  # study.KEY=VALUE, and the overrides for all jobs

    def is_set(self, flag: str) -> bool:
        value = self.keys.get(flag, "false").lower()
        if value not in ("true", "false"):
            raise InputError(f"{flag} must be true or false; got {value!r}.")
        return value == "true"


def find_study(name: str, folders: list[Path], near: Path | None = None) -> Path:
    """Find a study by its path or its name. `near` is the file that extends it, if one does."""
    path = Path(name).expanduser()
    if path.suffix in (".yaml", ".yml"):
        candidates = [near.parent / path, path] if near else [path]
    else:
        places = [*(folder / "study" for folder in folders), CONFIG_DIR / "study"]
        candidates = [
            place / f"{name}.yaml" for place in [*([near.parent] if near else []), *places]
        ]
    for candidate in candidates:
        if candidate.is_file() and candidate.resolve() != near:
            return candidate.resolve()
    known = sorted({file.stem for one in candidates for file in one.parent.glob("*.yaml")})
    where = f"{near}: extends: there" if near else "There"
    raise InputError(
        f"{where} is no study {name!r}. The known ones are: {', '.join(known) or 'none'}."
    )


def _merge(base: Node, changes: Node, path: Path) -> Node:
    """Apply a file's keys to those that it inherits. Mappings merge, and null removes."""
    merged = dict(base)
    for key, value in changes.items():
        if isinstance(value, dict):
            earlier = base.get(key)
            merged[key] = _merge(earlier if isinstance(earlier, dict) else {}, value, path)
        elif value not in NULLS:
            merged[key] = value
        elif key in base or key in StudyFile.model_fields:
            merged.pop(key, None)
        else:
            raise InputError(
                f"{path}: the entry {key!r} is empty. Give it overrides, or remove it."
            )
    return merged


def _read_file(path: Path, folders: list[Path], changes: Node, children: list[Path]) -> Study:
    if path in children:
        raise InputError(f"{path}: extends: the studies extend each other in a cycle.")
    content = _parse_yaml(read_text(path).content, path)
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold keys such as `datasets` and `methods`.")
    parent, inherited = None, {}
    if (extends := str(content.pop("extends", ""))) not in NULLS:
        parent = _read_file(find_study(extends, folders, path), folders, {}, [*children, path])
        inherited = parent.keys.model_dump(exclude_unset=True)
    if (published := content.get("published", "")) not in NULLS:
        content["published"] = str(path.parent / Path(str(published)).expanduser())
    if unknown := (content.keys() | changes.keys()) - StudyFile.model_fields.keys():
        known = ", ".join(["extends", *StudyFile.model_fields])
        raise InputError(f"{path}: {min(unknown)} is not a key of a study. The keys are {known}.")
    keys = validate(StudyFile, _merge(_merge(inherited, content, path), changes, path), f"{path}: ")
    if keys.reference not in (None, *keys.methods):
        raise InputError(
            f"{path}: reference: {keys.reference!r} is not among the methods, which are "
            f"{join_names(list(keys.methods))}."
        )
    return Study(path.stem, path, keys, parent)


def read_study(path: Path, folders: list[Path], arguments: list[str]) -> Study:
    """Read a study. Arguments such as study.seeds=3 change it, and any others go to every job."""
    changes: Node = {}
    for argument in arguments:
        key, _, text = argument.lstrip("+").partition("=")
        if key.startswith("study."):
            _, name, *entry = key.split(".", 2)
            value = _parse_yaml(text, key) if name == "seeds" else text
            changes[name] = changes.get(name, {}) | {entry[0]: value} if entry else value
    name = changes.pop("name", None)
    study = _read_file(path, folders, changes, [])
    extra = tuple(word for word in arguments if not word.lstrip("+").startswith("study."))
    return replace(study, name=name or study.name, extra=extra)
