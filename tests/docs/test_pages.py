"""The links, paths and commands that the manual names exist."""

import re
import shlex

import pytest

from tests.docs.transcript import DOCS, GUIDES, REPOSITORY, TUTORIALS, Command, steps
from tests.runbooks.test_pages import mistakes_in

PAGES = [
    *(REPOSITORY / name for name in ("README.md", "CHANGELOG.md", "examples/README.md")),
    *sorted(DOCS.rglob("*.md")),
]
SOURCE_FOLDERS = ["bench", "chaos", "deploy", "examples", "hasched", "proto", "tests"]


def for_each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda p: str(p.relative_to(REPOSITORY)))


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each link within the repository."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / (path or page.name)).resolve(), anchor) for path, anchor in found]


@for_each(PAGES)
def test_links_and_anchors_resolve(page):
    assert [path for path, _ in links(page) if not path.exists()] == []
    assert [(path, name) for path, name in links(page) if name and name not in anchors(path)] == []


@for_each([page for page in PAGES if page.name != "CHANGELOG.md"])
def test_quoted_paths_exist(page):
    """A path is from the repository's root, or from the package's."""
    quoted = re.findall(r"`((?:\w+/)+[\w*]+\.(?:py|proto|pml))`", prose(page))
    quoted += re.findall(rf"`((?:{'|'.join(SOURCE_FOLDERS)})/[\w./*-]*)`", prose(page))
    roots = [REPOSITORY, REPOSITORY / "hasched"]
    assert [path for path in quoted if not any(any(root.glob(path)) for root in roots)] == []


def test_the_index_links_to_every_page():
    """The runbooks have an index of their own."""
    pages = {*DOCS.glob("*.md"), *TUTORIALS, *GUIDES, DOCS / "runbooks/README.md"}
    assert pages - {path for path, _ in links(DOCS / "README.md")} == {DOCS / "README.md"}


def test_pages_that_the_code_cites_exist():
    sources = [path for folder in SOURCE_FOLDERS for path in (REPOSITORY / folder).rglob("*")]
    texts = [path.read_text() for path in sources if path.suffix in (".py", ".proto")]
    cited = {name for text in texts for name in re.findall(r"\bdocs/[\w/-]+\.md", text)}
    assert cited
    assert [name for name in cited if not (REPOSITORY / name).is_file()] == []


@for_each([*TUTORIALS, *GUIDES])
def test_the_commands_and_flags_of_a_walkthrough_exist(page):
    lines = [step.line for step in steps(page) if isinstance(step, Command)]
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("hasched ")]
    assert commands
    assert [word for words in commands for word in mistakes_in(words) if word != "--"] == []
