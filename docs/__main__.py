"""Generate the files in conf/ and the reference pages, and build the manual in build/site."""

import argparse
import sys
from pathlib import Path

from sphinx.cmd.build import build_main

from docs.api_page import format_api_page
from docs.config_files import generate_config_files, read_config_files
from docs.configuration_page import format_configuration_page

DOCS = Path(__file__).resolve().parent

parser = argparse.ArgumentParser("python -m docs", description=__doc__)
parser.add_argument("--check", action="store_true", help="fail if a generated file is out of date")
only_check = parser.parse_args().check


def update(path: Path, text: str | None) -> None:
    """Write a generated file, or delete it if `text` is None. With --check, exit instead."""
    if text == (path.read_text("utf-8") if path.exists() else None):
        return
    if only_check:
        sys.exit(f"{path.relative_to(DOCS.parent)} is out of date. Run `python -m docs`.")
    if text is None:
        path.unlink()
    else:
        path.write_text(text, "utf-8")


generated = generate_config_files()
for config_file in sorted({*generated, *read_config_files()}):
    update(config_file, generated.get(config_file))
update(DOCS / "api.md", format_api_page())
update(DOCS / "configuration.md", format_configuration_page())  # It reads the files in conf/.

# The source is the whole checkout, so that the same links work on the site and in the repository.
site = DOCS.parent / "build" / "site"
status = build_main(["-q", "-W", "-E", "-c", str(DOCS), str(DOCS.parent), str(site)])
(site / "index.html").write_text('<meta http-equiv="refresh" content="0; url=README.html">')
print(f"The manual is in {site / 'index.html'}.")
sys.exit(status)
