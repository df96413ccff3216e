"""Write the generated pages of the manual, and build its site in build/site."""

import argparse
import sys
from pathlib import Path

from sphinx.cmd.build import build_main

from docs.api_page import api_page
from docs.configuration_page import configuration_page

DOCS = Path(__file__).resolve().parent

parser = argparse.ArgumentParser("python -m docs", description=__doc__)
parser.add_argument("--check", action="store_true", help="fail if a generated page is out of date")
checks = parser.parse_args().check

for name, text in {"api.md": api_page(), "configuration.md": configuration_page()}.items():
    if not checks:
        (DOCS / name).write_text(text, "utf-8")
    elif (DOCS / name).read_text("utf-8") != text:
        sys.exit(f"docs/{name} is out of date. Run `python -m docs`.")

# The source is the whole checkout, so that the same links work on the site and in the repository.
site = DOCS.parent / "build" / "site"
status = build_main(["-q", "-W", "-E", "-c", str(DOCS), str(DOCS.parent), str(site)])
(site / "index.html").write_text('<meta http-equiv="refresh" content="0; url=README.html">')
print(f"The manual is in {site / 'index.html'}.")
sys.exit(status)
