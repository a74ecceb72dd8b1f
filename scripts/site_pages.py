"""Hooks for MkDocs, with which the pages that read well in the repository also make a site.

The README becomes the home page. A file or folder outside docs/ that a page links to becomes a
page under source/, and the link is pointed at it.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
README = ROOT / "README.md"
# Code comes first, so that `kernel[grid](x)` in it is not taken for a link.
CODE_OR_LINK = re.compile(r"(`+)(?s:.*?)\1|(?<=\]\()(?P<path>[^)\s#:]+)(?=[)#])")


def site_path(path: Path) -> str:
    if path == README:
        return "index.md"
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    name = path.relative_to(ROOT).as_posix()
    return f"source/{name}/index.md" if path.is_dir() else f"source/{name}.md"


def markdown_of(path: Path) -> str:
    title = f"# `{path.relative_to(ROOT)}`\n\n"
    if path.is_dir():
        if (path / "README.md").exists():
            return markdown_of(path / "README.md")
        names = sorted(child.name for child in path.iterdir() if child.name != "__pycache__")
        return title + "".join(f"- [`{name}`]({name})\n" for name in names)
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".md":
        return text
    fence = "```" + max(re.findall("`+", text), key=len, default="")
    return f"{title}{fence}{path.suffix[1:] or 'text'}\n{text}{fence}\n"


def relinked(path: Path, linked: list[Path]) -> str:
    """The page for `path`, with links that hold in the site. Their targets join `linked`."""

    def relink(found: re.Match[str]) -> str:
        if not found["path"]:
            return found[0]
        target = ((path if path.is_dir() else path.parent) / found["path"]).resolve()
        if not target.exists():
            return found[0]  # MkDocs reports it.
        linked.append(target)
        return os.path.relpath(site_path(target), Path(site_path(path)).parent)

    return CODE_OR_LINK.sub(relink, markdown_of(path))


def pages() -> Iterator[tuple[Path, str]]:
    pending, done = [README, *DOCS.glob("*.md")], set()
    while pending:
        path = pending.pop()
        if path not in done and not path.is_relative_to(DOCS / "images"):
            done.add(path)
            yield path, relinked(path, pending)


def on_config(config: MkDocsConfig) -> None:
    """Give headings the anchors that GitHub does."""
    config.mdx_configs["toc"]["slugify"] = lambda heading, separator: re.sub(
        r"[^\w\- ]", "", heading.lower()
    ).replace(" ", separator)


def on_files(files: Files, config: MkDocsConfig) -> None:
    for file in files.documentation_pages():
        files.remove(file)
    for path, text in pages():
        is_searched = path.suffix == ".md" or path.is_relative_to(ROOT / "tutorials")
        front_matter = "" if is_searched else "---\nsearch: {exclude: true}\n---\n"
        files.append(File.generated(config, site_path(path), content=front_matter + text))
