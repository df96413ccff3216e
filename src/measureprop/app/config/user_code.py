"""Finding the user's own code, and hashing it to detect edits."""

import ast
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path

from hydra.conf import HydraConf

from measureprop.app.config import CONFIG_DIR, Node
from measureprop.runtime.storage import digest, file_digest

PACKAGE = "measureprop"


def list_user_folders(launch: HydraConf) -> list[str]:
    """List the user's folders of configuration and code: any --config-dir, then the current one."""
    sources = [source.path for source in launch.runtime.config_sources if source.schema == "file"]
    return [folder for folder in (*sources, launch.runtime.cwd) if folder != str(CONFIG_DIR)]


def _find_spec(name: str) -> ModuleSpec | None:
    with suppress(ImportError, ValueError):
        return find_spec(name)
    return None


def _list_source_files(name: str) -> list[Path]:
    """List all the source files of a top-level module or package."""
    spec = _find_spec(name)
    if spec is None:
        return []
    if spec.submodule_search_locations:
        folders = map(Path, spec.submodule_search_locations)
        return [path for folder in folders for path in sorted(folder.rglob("*.py"))]
    return [Path(spec.origin)] if spec.has_location and spec.origin else []


def _is_installed(name: str) -> bool:
    """Return whether a module is an installed library, rather than code that the user edits."""
    spec = _find_spec(name)
    if spec is None or name in sys.stdlib_module_names:
        return True
    location = Path(next(iter(spec.submodule_search_locations or ()), spec.origin or ""))
    libraries = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("purelib")]
    return any(map(location.is_relative_to, libraries))


def _list_imports(path: Path) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):  # Importing the file will report the error.
        for statement in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(statement, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in statement.names)
            elif isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
                yield statement.module.partition(".")[0]


_find_distributions = cache(metadata.packages_distributions)  # It reads every installed package.


@cache  # A process keeps running the code that it imported, even if the files are edited.
def _hash_module(module: str) -> str:
    """Hash a top-level module, the user's code that it imports, and its libraries' versions."""
    files: dict[str, list[str]] = {}
    libraries = set()
    pending = [module]
    while pending:
        name = pending.pop()
        if name in files or name == PACKAGE:
            continue
        paths = _list_source_files(name)
        files[name] = [file_digest(path) for path in paths]
        if not _is_installed(name):
            imported = {other for path in paths for other in _list_imports(path)}
            libraries |= set(filter(_is_installed, imported))
            pending += imported - libraries
    libraries -= {PACKAGE, *sys.stdlib_module_names}
    distributions = (name for one in libraries for name in _find_distributions().get(one, []))
    versions = {name: metadata.version(name) for name in distributions}
    return digest(files, versions) if versions else digest(files)


def _walk_nodes(value: object) -> Iterator[Node]:
    """Yield every mapping that has a `_target_`, at any depth."""
    if isinstance(value, dict):
        if "_target_" in value:
            yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _walk_nodes(item)


def _get_target(node: Node) -> str:
    """Return the code that a node names, also through Hydra's `get_class` and the like."""
    target = str(node["_target_"])
    return str(node.get("path")) if target.startswith("hydra.utils.get_") else target


def list_targets(config: object) -> list[str]:
    """List all the classes and functions that a part of the configuration names."""
    return [_get_target(node) for node in _walk_nodes(config)]


def _find_named_files(node: Node) -> Iterator[Path]:
    """Yield the existing files whose paths are among a node's values."""
    for name, value in node.items():
        with suppress(OSError, RuntimeError, ValueError):
            if isinstance(value, str) and name != "name" and Path(value).expanduser().is_file():
                yield Path(value).expanduser()


def hash_code(config: object, *, with_files: bool = True) -> str | None:
    """Hash the third-party code that a part of the configuration names, or return None.

    `with_files` adds the content of the files that its settings name.
    """
    keys = []
    for node in _walk_nodes(config):
        module = _get_target(node).partition(".")[0]
        if module != PACKAGE:
            keys.append(_hash_module(module))
            if with_files:
                keys += [file_digest(path) for path in _find_named_files(node)]
    return digest(keys) if keys else None
