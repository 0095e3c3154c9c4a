"""The bytes of a YAML or JSON file in, trees that remember their lines out.

Every scalar but null stays the text that was typed, so `1.10`, `010` and `no` reach an
environment variable unchanged; the job model decides what is a number. Knows nothing of jobs.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from hasched.spec.units import quote

MAX_FILE_BYTES = 4 * 1024 * 1024
MAX_DEPTH = 20
# Aliases count each time they are used: a few lines of them can stand for gigabytes.
MAX_VALUES = 500_000
MAX_CHARACTERS = 4 * MAX_FILE_BYTES

_NULLS = ("", "~", "null", "Null", "NULL")
_TEXT_TAG = "tag:yaml.org,2002:str"
_MERGE_KEY = "<<"
# JSON allows these inside a string as they are; YAML refuses them or takes them for line breaks.
_RAW_IN_JSON_ONLY = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


class Unreadable(Exception):
    """The file cannot be read past this line."""

    def __init__(self, line: int | None, message: str) -> None:
        super().__init__(message)
        self.line = line


@dataclass
class Node:
    line: int
    value: "str | list[Node] | dict[str, Node] | None"
    key_lines: dict[str, int] = field(default_factory=dict)

    def data(self) -> object:
        """The tree as plain lists, dicts and text."""
        match self.value:
            case list(items):
                return [item.data() for item in items]
            case dict(entries):
                return {key: node.data() for key, node in entries.items()}
        return self.value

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


def read_documents(content: bytes, mistakes: list[tuple[int, str]]) -> Iterator[Node]:
    """Each document's tree. Adds to `mistakes` those that reading can go on after."""
    text = _decode(content)
    builder = _TreeBuilder(YAML(typ="safe", pure=True).parse(_json_as_yaml(text)), mistakes)
    try:
        yield from builder.documents()
    except MarkedYAMLError as error:
        raise _syntax_error(error) from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise Unreadable(line, f"remove the control character U+{error.character:04X}") from None
    except (AssertionError, ValueError, OverflowError):
        # The parser's way to refuse `%YAML 1.9`, or an escape past the end of Unicode.
        raise Unreadable(None, "not valid YAML: a directive or an escape is wrong") from None


def _decode(content: bytes) -> str:
    if len(content) > MAX_FILE_BYTES:
        raise Unreadable(None, f"a file is at most {MAX_FILE_BYTES >> 20} MiB; split it")
    # YAML and JSON tell their encodings in the same way: by a byte-order mark or by zero bytes.
    encoding = json.detect_encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding, errors="replace").count("\n") + 1
        raise Unreadable(line, "this is not UTF-8 or UTF-16 text; save the file as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _json_as_yaml(text: str) -> str:
    """Respells the little of JSON that the YAML parser would refuse or change."""
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return text
    return _RAW_IN_JSON_ONLY.sub(lambda raw: f"\\u{ord(raw[0]):04x}", text.replace("\t", " "))


def _syntax_error(error: MarkedYAMLError) -> Unreadable:
    problem = str(error.problem)
    if "'\\t'" in problem:
        advice = "indent with spaces, not tabs"
    elif "escape" in problem:
        advice = "a backslash is special in double quotes; use single quotes"
    else:
        advice = "check the indentation and brackets, and quote text that holds ': ' or symbols"
    if error.context_mark and error.context_mark.line != error.problem_mark.line:
        problem += f" ({error.context} from line {error.context_mark.line + 1})"
    return Unreadable(error.problem_mark.line + 1, f"not valid YAML: {problem}; {advice}")


class _TreeBuilder:
    """Builds from the parser's events, so that limits hold before anything large exists."""

    def __init__(self, stream: Iterator[events.Event], mistakes: list[tuple[int, str]]) -> None:
        self._stream = stream
        self._mistakes = mistakes
        self._anchors: dict[str, Node] = {}
        self._values = 0
        self._characters = 0

    def documents(self) -> Iterator[Node]:
        for event in self._stream:
            if isinstance(event, events.DocumentStartEvent):
                self._anchors.clear()
                yield self._node(next(self._stream), depth=0)

    def _node(self, event: events.Event, depth: int) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, events.AliasEvent):
            return self._alias(event.anchor, line, depth)
        self._count(line, depth, event.value if isinstance(event, events.ScalarEvent) else "")
        if isinstance(event, events.ScalarEvent):
            node = Node(line, _scalar(event))
        elif isinstance(event, events.SequenceStartEvent):
            node = Node(line, list(self._children(depth)))
        else:
            node = self._mapping(line, depth)
        if getattr(event, "tag", None) not in (None, _TEXT_TAG):
            self._mistakes.append((line, "YAML takes a leading '!' for a tag; quote the value"))
        if anchor := getattr(event, "anchor", None):
            self._anchors[anchor] = node
        return node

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
            raise Unreadable(line, f"values are nested more than {MAX_DEPTH} deep")
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            raise Unreadable(
                line,
                f"with its aliases written out, the file has over {MAX_VALUES:,} values "
                f"or {MAX_CHARACTERS >> 20} MiB of text; split it",
            )


def _scalar(event: events.ScalarEvent) -> str | None:
    text: str = event.value
    if not event.style and event.tag is None and text in _NULLS:
        return None
    # JSON escapes an emoji as two surrogates, which the parser leaves apart.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
