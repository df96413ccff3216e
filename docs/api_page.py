"""The API reference, from the public names and their docstrings."""

import inspect
from importlib import import_module

FOLDERS = ("speech", "tables", "features", "estimators", "model_selection", "graph", "propagation")
MODULES = ("measureprop", *(f"measureprop.{name}" for name in (*FOLDERS, "datasets")))
INTRODUCTION = """\
# API reference

These are the public names; all others may change. `python -m docs` writes this page from the
docstrings. In [the site](development.md#the-manual) that it builds, each name leads to its
parameters and examples, which `help()` shows too.
"""


def list_public_names() -> dict[str, dict[str, object]]:
    """Return each module's public objects. One that several modules offer goes under the first."""
    found: dict[str, dict[str, object]] = {}
    for module in map(import_module, MODULES):
        listed = {name for names in found.values() for name in names}
        own = sorted(set(module.__all__) - listed)
        found[module.__name__] = {name: getattr(module, name) for name in own}
    return found


def _summarise(documented: object) -> str:
    first_paragraph = str(inspect.getdoc(documented)).partition("\n\n")[0]
    return " ".join(first_paragraph.split()).replace("|", r"\|")


def format_api_page(*, for_site: bool = False) -> str:
    """Return the page. The site's version adds the whole docstrings, by Sphinx's autodoc."""
    parts = [INTRODUCTION]
    for module, names in list_public_names().items():
        parts.append(f"## `{module}`\n\n{_summarise(import_module(module))}\n")
        rows = ["| name | what it is |", "|---|---|"]
        for name, documented in names.items():
            link = f"{{py:obj}}`~{module}.{name}`" if for_site else f"`{name}`"
            rows.append(f"| {link} | {_summarise(documented)} |")
        parts.append("\n".join(rows) + "\n")
    if for_site:
        parts.append("## In detail\n")
        for module, names in list_public_names().items():
            for name, documented in names.items():
                kind = "class" if inspect.isclass(documented) else "function"
                parts.append(f"```{{eval-rst}}\n.. auto{kind}:: {module}.{name}\n```\n")
    return "\n".join(parts)
