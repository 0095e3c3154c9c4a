"""The bytes of a YAML or JSON file in, trees that remember their lines out.

Every scalar but null stays the text that was typed, so `1.10`, `010` and `no` reach an
environment variable unchanged; the job model decides what is a number. Knows nothing of jobs.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice, pairwise

from ruamel.yaml import events
from ruamel.yaml.error import MarkedYAMLError

from hasched.spec.field_errors import MAX_MISTAKES_SHOWN
from hasched.spec.syntax import MAX_FILE_BYTES, Unreadable, as_yaml, explain_syntax, parse
from hasched.spec.units import quote

MAX_DEPTH = 20
MAX_ENTRIES = 20_000
# Aliases count each time they are used: a few lines of them can stand for gigabytes.
MAX_VALUES = 500_000
MAX_VALUES_IN_ENTRY = 60_000
MAX_CHARACTERS = 4 * MAX_FILE_BYTES

_NULLS = ("", "~", "null", "Null", "NULL")
_TEXT_TAG = "tag:yaml.org,2002:str"
_MERGE_KEY = "<<"
# No quote or bracket can hide a `---` at the start of a line. Directives above it go with it.
_DOCUMENT_START = re.compile(r"^(?:%.*+\n(?:[%#].*+\n|\n){0,20}+)?---(?!\S)", re.MULTILINE)
_CURLY_QUOTES = "\u201c\u201d\u201e\u2018\u2019"


class _TooLarge(Unreadable):
    """The later documents are not read either."""


@dataclass
class Node:
    line: int
    value: "str | list[Node] | dict[str, Node] | None"
    key_lines: dict[str, int] = field(default_factory=dict)
    has_anchor: bool = False

    def data(self) -> object:
        """The tree as plain lists, dicts and text."""
        match self.value:
            case list(items):
                return [item.data() for item in items]
            case dict(entries):
                return {key: node.data() for key, node in entries.items()}
        return self.value

    def get(self, key: str) -> "str | list[Node] | dict[str, Node] | None":
        found = self.value.get(key) if isinstance(self.value, dict) else None
        return found.value if found else None

    def line_of(self, path: tuple[str | int, ...]) -> int:
        """The line of the last key or list item along `path` that is in the file."""
        node, line = self, self.line
        for step in path:
            if isinstance(node.value, dict) and (key := str(step)) in node.value:
                node, line = node.value[key], node.key_lines[key]
            elif isinstance(node.value, list) and isinstance(step, int):
                node = node.value[step]
                line = node.line
            else:
                break
        return line


def read_entries(content: bytes, mistakes: list[tuple[int, str]]) -> Iterator[Node]:
    """The tree of each document, or of each item where the document is a list.

    Adds to `mistakes` those that reading can go on after, which a broken document is.
    """
    text = as_yaml(content, mistakes)
    starts = [found.start() for found in islice(_DOCUMENT_START.finditer(text), MAX_ENTRIES + 1)]
    if len(starts) > MAX_ENTRIES:
        raise Unreadable(None, f"a file has at most {MAX_ENTRIES:,} documents; split it")
    builder = _TreeBuilder(mistakes)
    for start, end in pairwise([0, *starts, len(text)]):
        if len(mistakes) > MAX_MISTAKES_SHOWN:
            return
        try:
            yield from builder.entries(text[start:end])
        except _TooLarge:
            raise
        except Unreadable as error:
            mistakes.append((error.line or 0, str(error)))


class _TreeBuilder:
    """Builds from the parser's events, so that limits hold before anything large exists."""

    def __init__(self, mistakes: list[tuple[int, str]]) -> None:
        self._lines_above = 0
        self._mistakes = mistakes
        self._anchors: dict[str, Node] = {}
        self._entries = self._values = self._values_before_entry = self._characters = 0

    def entries(self, text: str) -> Iterator[Node]:
        """Of the file's next document."""
        self._stream = parse(text)
        try:
            yield from self._entries_of_documents()
        except MarkedYAMLError as error:
            raise explain_syntax(error, text, self._lines_above) from None
        except (AssertionError, ValueError, OverflowError):
            # The parser's way to refuse `%YAML 1.9`, or an escape past the end of Unicode.
            message = "not valid YAML: a directive or an escape is wrong, here or below"
            raise Unreadable(self._lines_above + 1, f"{message}; remove it") from None
        finally:
            self._lines_above += text.count("\n")

    def _entries_of_documents(self) -> Iterator[Node]:
        """An entry waits for what follows it, since wrong indentation can end it too soon."""
        entry, depth = None, 0
        for event in self._stream:
            if isinstance(event, events.DocumentEndEvent):
                continue
            if entry:
                yield entry
                entry = None
            if isinstance(event, events.DocumentStartEvent):
                self._anchors.clear()
                depth = 0
            elif isinstance(event, events.SequenceStartEvent) and not depth:
                depth = 1
            elif isinstance(event, events.NodeEvent):
                self._begin_entry(self._lines_above + event.start_mark.line + 1)
                entry = self._node(event, depth)

    def _begin_entry(self, line: int) -> None:
        self._entries += 1
        self._values_before_entry = self._values
        if self._entries > MAX_ENTRIES:
            raise _TooLarge(line, f"a file has at most {MAX_ENTRIES:,} jobs; split it")

    def _node(self, event: events.Event, depth: int) -> Node:
        line = self._lines_above + event.start_mark.line + 1
        if isinstance(event, events.AliasEvent):
            return self._alias(event.anchor, line, depth)
        self._count(line, depth, event.value if isinstance(event, events.ScalarEvent) else "")
        if isinstance(event, events.ScalarEvent):
            node = Node(
                line, _quoted(event) if event.style or event.tag else self._bare(event, line)
            )
        elif isinstance(event, events.SequenceStartEvent):
            node = Node(line, list(self._children(depth)))
        else:
            node = self._mapping(line, depth)
        if getattr(event, "tag", None) not in (None, _TEXT_TAG):
            self._mistakes.append((line, "YAML takes a leading '!' for a tag; quote the value"))
        if anchor := getattr(event, "anchor", None):
            self._anchors[anchor], node.has_anchor = node, True
        return node

    def _bare(self, event: events.ScalarEvent, line: int) -> str | None:
        """Text with no quotes, in which what a word processor left would silently stay."""
        text: str = event.value
        if text in _NULLS:
            return None
        if text[0] in _CURLY_QUOTES and text[-1] in _CURLY_QUOTES:
            advice = "curly quotes are text; use straight ones, in their place or around them"
            self._mistakes.append((line, advice))
            return text.strip(_CURLY_QUOTES)
        if text != text.strip():
            advice = "replace the no-break or invisible space with a plain one"
            self._mistakes.append((line, advice))
        return text.strip()

    def _children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._stream), events.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _mapping(self, line: int, depth: int) -> Node:
        entries: dict[str, Node] = {}
        lines: dict[str, int] = {}
        children = self._children(depth)
        for key, value in zip(children, children, strict=True):
            if not isinstance(key.value, str):
                self._mistakes.append((key.line, "a key must be text; put it in quotes"))
            elif value.value is None and (joined := re.fullmatch(r"(\w+):([^\s/]+)", key.value)):
                self._mistakes.append(
                    (key.line, f"put a space after the ':' in {quote(key.value)}")
                )
                entries[joined[1]], lines[joined[1]] = Node(key.line, joined[2]), key.line
            elif key.value in entries:
                message = f"{quote(key.value)} is already set on line {lines[key.value]}; keep one"
                self._mistakes.append((key.line, message))
            else:
                entries[key.value], lines[key.value] = value, key.line
        if merged := entries.pop(_MERGE_KEY, None):
            for source in merged.value if isinstance(merged.value, list) else [merged]:
                if not isinstance(source.value, dict):
                    self._mistakes.append((lines[_MERGE_KEY], "'<<' takes an alias of a mapping"))
                    break
                entries |= {k: node for k, node in source.value.items() if k not in entries}
                lines = source.key_lines | lines
        return Node(line, entries, lines)

    def _alias(self, anchor: str, line: int, depth: int) -> Node:
        if anchor not in self._anchors:
            raise Unreadable(
                line,
                f"no anchor {quote(anchor)} ends above this line in this document; "
                "define it, or quote text that starts with '*'",
            )
        self._count_again(self._anchors[anchor], line, depth)
        return self._anchors[anchor]

    def _count_again(self, node: Node, line: int, depth: int) -> None:
        self._count(line, depth, node.value if isinstance(node.value, str) else "")
        if isinstance(node.value, dict):
            for key, child in node.value.items():
                self._count(line, depth, key)
                self._count_again(child, line, depth + 1)
        elif isinstance(node.value, list):
            for child in node.value:
                self._count_again(child, line, depth + 1)

    def _count(self, line: int, depth: int, text: str) -> None:
        self._values += 1
        self._characters += len(text)
        if depth > MAX_DEPTH:
            message = f"values are nested more than {MAX_DEPTH} deep; check the brackets"
            raise _TooLarge(line, message)
        if self._values - self._values_before_entry > MAX_VALUES_IN_ENTRY:
            message = f"with its aliases written out, a job has over {MAX_VALUES_IN_ENTRY:,} values"
            raise _TooLarge(line, f"{message}; split it")
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            raise _TooLarge(
                line,
                f"with its aliases written out, the file has over {MAX_VALUES:,} values "
                f"or {MAX_CHARACTERS >> 20} MiB of text; split it",
            )


def _quoted(event: events.ScalarEvent) -> str:
    text: str = event.value
    # JSON escapes an emoji as two surrogates, which the parser leaves apart.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
