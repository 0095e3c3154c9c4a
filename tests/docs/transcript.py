"""Reads the commands, their output and the files that a tutorial or a guide shows."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

REPOSITORY = Path(__file__).parents[2]
DOCS = REPOSITORY / "docs"
TUTORIALS = sorted(DOCS.glob("tutorials/*.md"))
GUIDES = sorted(DOCS.glob("guides/*.md"))

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
_VARIES_BETWEEN_RUNS = {
    "time": r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d",
    "victim": r"(?<=rank )\d+(?= on 127| was preempted)|(?<=@labs\.1\.)\d+",
    "id": r"\b[0-9a-f]{8}-\d+-\d+|\b[0-9a-f]{12}-S\d+",
    "host": r"127\.0\.0\.\d+(:\d+)?",
    "port": r"(?<=http=)\d+",
    "pid": r"(?<=pid )\d+",
    "replica": r"replica-\d",
    "duration": r"\b(\d+[dhms])+\b",
}


class File(NamedTuple):
    name: str
    text: str


class Command(NamedTuple):
    line: str
    shown: str

    def missing_from(self, output):
        """The lines that the page shows and `output` lacks, in any order."""
        return list(_comparable_lines(self.shown) - _comparable_lines(output))


def steps(page):
    """A `console` block holds commands. Any other is a file, which its first line names."""
    for language, text in _BLOCK.findall(page.read_text()):
        if language != "console":
            yield File(re.match(r"# (\S+)\n", text)[1], text)
            continue
        for part in re.split(r"^\$ ", text, flags=re.M)[1:]:
            line, _, shown = part.partition("\n")
            yield Command(line, shown)


def _comparable_lines(text):
    for name, pattern in _VARIES_BETWEEN_RUNS.items():
        text = re.sub(pattern, f"<{name}>", text)
    lines = (" ".join(line.split()) for line in text.splitlines())
    return Counter(line for line in lines if line not in ("", "..."))
