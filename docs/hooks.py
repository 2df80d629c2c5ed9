"""Makes pages of the files outside docs/ that the manual links to, and points the links at them."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).parents[1]
LANGUAGES = {".py": "python", ".cpp": "cpp", ".txt": "cmake"}


def _listing(path: Path) -> str:
    """A source file, or those of a folder."""
    sources = sorted(path.iterdir()) if path.is_dir() else [path]
    return "\n".join(
        f"# {each.relative_to(ROOT)}\n\n```{LANGUAGES[each.suffix]}\n{each.read_text('utf-8')}```\n"
        for each in sources
        if each.suffix in LANGUAGES
    )


def on_files(files: Files, config: Any) -> None:
    for name in "CHANGELOG.md", "CONTRIBUTING.md":
        text = (ROOT / name).read_text("utf-8").replace("](docs/", "](")
        files.append(File.generated(config, name, content=text))
    for path in (ROOT / "examples").iterdir():
        name, hidden = f"example-{path.name}.md", InclusionLevel.NOT_IN_NAV
        files.append(File.generated(config, name, content=_listing(path), inclusion=hidden))


def on_page_markdown(markdown: str, **_: Any) -> str:
    markdown = re.sub(r"\]\(\.\./examples/([^/)]+)[^)]*\)", r"](example-\1.md)", markdown)
    # GitHub's tables need a bar escaped inside code, and these would show the backslash.
    return markdown.replace("](../", "](").replace("\\|", "|")
