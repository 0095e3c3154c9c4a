"""Reads the pages of docs/runbooks."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
FOLDER = REPOSITORY / "docs/runbooks"
INDEX = "README"

_HEADING_OR_BLOCK = re.compile(r"^#+ (?P<heading>.+)$|^```sh\n(?P<code>(?s:.*?))^```$", re.M)


@dataclass(frozen=True)
class Page:
    name: str
    text: str
    blocks: dict[str, str]  # by the heading that each stands under

    @property
    def prose(self):
        """All but the blocks, on one line."""
        return " ".join(re.sub(r"^```.*?^```$", "", self.text, flags=re.M | re.S).split())

    @property
    def quotations(self):
        return re.findall(r"`([^`]+)`", self.prose)


@cache
def page(name):
    text = (FOLDER / f"{name}.md").read_text()
    blocks, heading = {}, None
    for found in _HEADING_OR_BLOCK.finditer(text):
        heading = found["heading"] or heading
        if found["code"]:
            assert heading not in blocks, f"{name}.md has two blocks under {heading!r}"
            blocks[heading] = found["code"]
    assert text.count("```") == 2 * len(blocks), f"{name}.md has a block that no drill can find"
    return Page(name, text, blocks)


def all_pages():
    return [page(path.stem) for path in sorted(FOLDER.glob("*.md"))]


def undrilled(name):
    """The headings of a page whose blocks docs/testing.md says are not run, with a reason."""
    row = rf"^\| \[([^]]+)\]\(runbooks/{name}\.md#[\w-]+\) \| \w.+ \|$"
    _, _, table = (REPOSITORY / "docs/testing.md").read_text().partition("| Not run | Because |")
    return set(re.findall(row, table, re.M))
