"""Sphinx's settings. `python -m docs` builds the site."""

import re
from pathlib import Path

from sphinx.application import Sphinx

from docs.api_page import format_api_page

project = "measureprop"
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "data/README.md", "results/*.md"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = project
default_role = "literal"
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_default_options = {"members": True, "inherited-members": "tuple, BaseException"}
napoleon_use_ivar = True


def _extend_page(app: Sphinx, page: str, source: list[str]) -> None:
    """Add what only the site can show: the API in detail, and a menu of the README's table."""
    if page == "docs/api":
        source[0] = format_api_page(for_site=True)
    if page == root_doc:
        table = Path(app.srcdir, "README.md").read_text("utf-8").partition("## Manual")[2]
        pages = "\n".join(dict.fromkeys(re.findall(r"\]\((\S+)\.md\)", table)))
        source[0] += f"\n```{{toctree}}\n:hidden:\n{pages}\n```\n"


def _is_skipped(app: Sphinx, kind: str, name: str, member: object, skip: bool, _: object) -> bool:
    """Leave out what our classes inherit from scikit-learn, whose own manual describes it."""
    return skip or str(getattr(member, "__module__", "")).startswith("sklearn")


def setup(app: Sphinx) -> None:
    app.connect("autodoc-skip-member", _is_skipped)
    app.connect("source-read", _extend_page)
