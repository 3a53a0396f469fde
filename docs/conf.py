"""Builds the repository's Markdown pages as a site: `sphinx-build -W -n -c docs . build/site`.

The source is the repository's root, so the pages' relative links mean the same in both places. A link to a
file that is no page, such as an example, becomes a download.
"""

import re
import shutil
from pathlib import Path

project = html_title = "stacklite"
extensions = ["myst_parser"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**.md", "specs/*.md"]
exclude_patterns = [".*", "build", "dist"]
myst_heading_anchors = 3
smartquotes = False
highlight_language = "text"
html_theme = "furo"
html_show_copyright = False


def add_navigation(app, page, source):
    """Make the site's sidebar from the README's list of pages, so that the list is written once."""
    if page != root_doc:
        return
    contents = source[0].partition("\n## The manual\n")[2]
    for caption, entries in re.findall(r"^\*\*(.+)\*\*\n\n((?:- .+\n(?:  .+\n)*)+)", contents, re.MULTILINE):
        pages = re.findall(r"\[([^]]+)\]\(([^)]+)\.md\)", entries)
        lines = "\n".join(f"{title} <{path}>" for title, path in pages)
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{lines}\n```\n"


def add_index(app, error):
    if error is None and app.builder.name == "html":
        shutil.copy(Path(app.outdir, "README.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.connect("source-read", add_navigation)
    app.connect("build-finished", add_index)
