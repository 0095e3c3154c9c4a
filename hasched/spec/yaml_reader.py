"""Parses YAML or JSON text into lists, dicts and text that remember their line numbers.

Every scalar but null stays the text that was typed, so `1.10`, `010` and `no` reach an environment
variable unchanged. Values are built from ruamel.yaml's events, so that a file past a limit is
refused before it has been read in full. This module knows nothing of jobs.
"""

import json
import re
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import Reader, ReaderError

from hasched.spec.units import quote
from hasched.spec.variables import REFERENCE, Variables, as_key, hide_references, show_references

MAX_DEPTH = 20
MAX_UNFILLED = 100
MAX_ITEMS = 20_000
# An alias counts each time it is used: a few lines of aliases can stand for gigabytes.
MAX_VALUES = 500_000
MAX_VALUES_IN_ITEM = 60_000
MAX_CHARACTERS = 16 * 1024 * 1024

_NULLS = ("", "~", "null", "Null", "NULL")
_CURLY_QUOTES = "\u201c\u201d\u201e\u2018\u2019"
_SYNTAX_ADVICE = (
    "put text that holds symbols in single quotes, "
    "and use plain spaces, not tabs or no-break ones, to indent and after a key's ':'"
)
# A `---` at the start of a line always starts a document. Directives above it belong to it.
_DOCUMENT_START = re.compile(r"^(?:%.*+\n(?:[%#].*+\n|\n){0,20}+)?---(?!\S)", re.MULTILINE)
_PAST_INDENTATION = re.compile(r"^\t[ \t]*+(?:#.*)?$|\S.*", re.MULTILINE)

# An unclosed string or comment still matches, so that no text is searched twice.
_JSON_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'
_JSON_COMMENT = re.compile(rf"{_JSON_STRING}|//.*|/\*(?s:.*?)(?:\*/|(\Z))")
_JSON_TRAILING_COMMA = re.compile(rf"{_JSON_STRING}|,(?=\s*+[\]}}])")
_JSON_START = re.compile(r'\s*+(?:\[\s*+)?\{\s*+"')
# JSON allows these unescaped in a string. YAML refuses them, or reads them as line breaks.
_JSON_ONLY = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


class LineError(Exception):
    """An error in a file. Line 0 stands for the file as a whole."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class _LimitExceeded(LineError):
    """Ends the reading of the whole file, where a syntax error ends only its document."""


class _Mapping(dict[str, Any]):
    lines: dict[str, int]


class _Sequence(list[Any]):
    lines: dict[int, int]


def line_of(value: Any, path: tuple[str | int, ...], line: int) -> int:
    """The line of the last step of `path` that is in the file, or else `line`."""
    for step in path:
        if step not in getattr(value, "lines", ()):
            break
        value, line = value[step], value.lines[step]
    return line


def read_items(
    text: str, errors: list[LineError], variables: Variables | None, unfilled: dict[int, str]
) -> Iterator[tuple[int, Any]]:
    """Yields the line and value of each document, or of each item if the document is a list.

    Appends to `errors` and goes on where it can. Raises LineError for a file past a limit.
    `unfilled` gets the first line of each value in which a reference remains, and its name.
    """
    starts = [found.start() for found in islice(_DOCUMENT_START.finditer(text), MAX_ITEMS + 1)]
    if len(starts) > MAX_ITEMS:
        raise LineError(0, f"a file has at most {MAX_ITEMS:,} documents; split it")
    builder = _Builder(errors, variables, unfilled)
    for start, end in pairwise([0, *starts, len(text)]):
        yield from builder.read_document(text[start:end])


class _TabReader(Reader):
    """YAML allows a tab wherever a space separates two tokens, but ruamel.yaml does not.

    Its scanner decides by `peek` and copies by `prefix`, so a tab inside a value stays a tab.
    """

    _spaced = ""

    def peek(self, index: int = 0) -> str:
        if not self._spaced:
            self._spaced = _PAST_INDENTATION.sub(lambda s: s[0].replace("\t", " "), self.buffer)
        return self._spaced[self.pointer + index]


def _json_as_yaml(text: str) -> tuple[str, json.JSONDecodeError | None]:
    """Rewrites JSON with comments as YAML, line for line. Other text is returned unchanged."""

    def blank(found: re.Match[str]) -> str:
        return found[0] if found.lastindex else " " + "\n" * found[0].count("\n")

    strict = _JSON_TRAILING_COMMA.sub(blank, _JSON_COMMENT.sub(blank, text))
    try:
        if _JSON_START.match(strict) and json.loads(strict, parse_int=str):
            text = _JSON_ONLY.sub(lambda raw: f"\\u{ord(raw[0]):04x}", strict.replace("\t", " "))
    except json.JSONDecodeError as error:
        return text, error  # it may still be YAML
    except RecursionError:
        pass  # MAX_DEPTH refuses it, with a line number
    return text, None


class _Builder:
    def __init__(
        self, errors: list[LineError], variables: Variables | None, unfilled: dict[int, str]
    ) -> None:
        self._errors = errors
        self._variables = variables
        self._unfilled = unfilled
        self._first_line = 1
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # with its values and characters
        self._items = self._values = self._values_before_item = self._characters = 0

    def read_document(self, text: str) -> Iterator[tuple[int, Any]]:
        yaml = YAML(typ="safe", pure=True)
        yaml.Reader = _TabReader
        text, json_error = _json_as_yaml(hide_references(text) if self._variables else text)
        self._events: Iterator[Any] = yaml.parse(text)
        self._text = text = show_references(text) if self._variables else text
        self._anchors.clear()
        try:
            yield from self._read_items()
        except _LimitExceeded:
            raise
        except LineError as error:
            self._errors.append(error)
        except ReaderError as error:
            line = self._first_line + text.count("\n", 0, error.position)
            self._report(line, f"remove the control character U+{error.character:04X}")
        except MarkedYAMLError as error:
            self._report_syntax(text, json_error or error)
        except (AssertionError, ValueError, OverflowError):
            # How ruamel.yaml refuses `%YAML 1.9`, or an escape past the end of Unicode.
            self._report(self._first_line, "not valid YAML: a directive or an escape is wrong")
        self._first_line += text.count("\n")

    def _report(self, line: int, message: str) -> None:
        self._errors.append(LineError(line, message))

    def _report_syntax(self, text: str, error: MarkedYAMLError | json.JSONDecodeError) -> None:
        if isinstance(error, json.JSONDecodeError):
            self._report(self._first_line + error.lineno - 1, f"not valid JSON: {error.msg}")
            return
        # The parser may notice an error some lines after the start of the construct that has it.
        row, start = error.problem_mark.line, (error.context_mark or error.problem_mark).line
        lines = text.split("\n")
        if "simple key" in str(error.context):
            row = start
        elif row and re.search(r"[^\S -~\t]", lines[min(row, len(lines)) - 1]):
            row = start = row - 1  # a no-break space there has joined two lines into one value
        began = f" ({error.context} from line {self._first_line + start})" if start != row else ""
        near = lines[min(row, len(lines) - 1)] or lines[min(start, len(lines) - 1)]
        problem = f"{error.problem[:200]}{began}"
        message = f"not valid YAML near {quote(near)}: {problem}; {_SYNTAX_ADVICE}"
        self._note_unfilled(self._first_line + row, near)
        self._report(self._first_line + row, message)

    def _read_items(self) -> Iterator[tuple[int, Any]]:
        """Holds each item back until the next event, since wrong indentation can cut it short."""
        item, depth = None, 0
        for event in self._events:
            if isinstance(event, events.DocumentEndEvent):
                depth = 0
                self._anchors.clear()
            elif item:
                yield item
                item = None
            if isinstance(event, events.SequenceStartEvent) and not depth:
                depth = 1
            elif isinstance(event, events.NodeEvent):
                self._items += 1
                self._values_before_item = self._values
                item = self._build(event, depth)

    def _build(self, event: Any, depth: int, *, is_key: bool = False) -> tuple[int, Any]:
        line = self._first_line + event.start_mark.line
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                advice = "define it, or quote text that starts with '*'"
                raise LineError(line, f"no anchor {quote(event.anchor)} ends above this; {advice}")
            value, values, characters = self._anchors[event.anchor]
            self._count(line, depth, values, characters)
            return line, value
        values, characters = self._values, self._characters
        self._count(line, depth, 1, len(getattr(event, "value", "")))
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            self._report(line, "YAML takes a leading '!' for a tag; quote the value")
        if isinstance(event, events.ScalarEvent):
            value = self._scalar(event, line)
            if value and "$" in value:
                value = self._filled(event, line, value, is_key=is_key)
        elif isinstance(event, events.SequenceStartEvent):
            children = list(self._children(depth))
            value = _Sequence(child for _, child in children)
            value.lines = dict(enumerate(at for at, _ in children))
        else:
            value = self._mapping(depth)
        if event.anchor:
            values, characters = self._values - values, self._characters - characters
            self._anchors[event.anchor] = value, values, characters
        return line, value

    def _children(self, depth: int, *, has_keys: bool = False) -> Iterator[tuple[int, Any]]:
        is_key = has_keys
        while not isinstance(event := next(self._events), events.CollectionEndEvent):
            yield self._build(event, depth + 1, is_key=is_key)
            is_key = has_keys and not is_key

    def _filled(self, event: events.ScalarEvent, line: int, text: str, *, is_key: bool) -> str:
        if self._variables is None:
            self._note_unfilled(line, text)
            return text
        source, text = (
            self._text[event.start_mark.index : event.end_mark.index],
            show_references(text),
        )

        def report(written: str, message: str) -> None:
            self._unfilled[line] = written
            self._report(line + source.count("\n", 0, max(source.find(written), 0)), message)
            if len(self._errors) > MAX_UNFILLED:
                raise _LimitExceeded(line, "the rest of the file is not checked")

        if not is_key:
            return self._variables.fill(text, report, lambda size: self._count(line, 0, 0, size))
        try:
            return as_key(text)
        except ValueError as error:
            report("${{", str(error))
            return text

    def _note_unfilled(self, line: int, text: str) -> None:
        if self._variables is None and (found := REFERENCE.search(text)):
            self._unfilled.setdefault(line, found[1])

    def _scalar(self, event: events.ScalarEvent, line: int) -> str | None:
        text: str = event.value
        if event.style or event.tag:
            # JSON escapes an emoji as two surrogates, which the parser does not join.
            return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        if text in _NULLS:
            return None
        # Text pasted from a word processor is valid YAML, but not what its author meant.
        if text[0] in _CURLY_QUOTES and text[-1] in _CURLY_QUOTES:
            self._report(line, "curly quotes are text; use straight ones, instead or around them")
            return text.strip(_CURLY_QUOTES)
        if text != text.strip():
            self._report(line, "replace the no-break or invisible space with a plain one")
        return text.strip()

    def _mapping(self, depth: int) -> _Mapping:
        mapping = _Mapping()
        lines = mapping.lines = {}
        children = self._children(depth, has_keys=True)
        for (line, key), (_, value) in zip(children, children, strict=True):
            if not isinstance(key, str):
                self._report(line, "a key must be text; put it in quotes")
            elif value is None and re.fullmatch(r"\w+:[^\s/]+", key):
                self._report(line, f"put a space after the ':' in {quote(key)}")
            elif key in mapping:
                self._report(line, f"{quote(key)} is already set on line {lines[key]}; keep one")
            else:
                mapping[key], lines[key] = value, line
        merged, merge_line = mapping.pop("<<", []), lines.pop("<<", 0)
        for source in merged if isinstance(merged, list) else [merged]:
            if not isinstance(source, _Mapping):
                self._report(merge_line, "'<<' takes an alias of a mapping")
                break
            for key in [key for key in source if key not in mapping]:
                mapping[key], lines[key] = source[key], source.lines[key]
        return mapping

    def _count(self, line: int, depth: int, values: int, characters: int) -> None:
        self._values += values
        self._characters += characters
        expanded = f"with its aliases {'and variables ' if self._variables else ''}written out,"
        if depth > MAX_DEPTH:
            message = f"values are nested more than {MAX_DEPTH} deep; check the brackets"
        elif self._items > MAX_ITEMS:
            message = f"a file has at most {MAX_ITEMS:,} jobs; split it"
        elif self._values - self._values_before_item > MAX_VALUES_IN_ITEM:
            message = f"{expanded} a job has over {MAX_VALUES_IN_ITEM:,} values; split it"
        elif self._values > MAX_VALUES:
            message = f"{expanded} the file has over {MAX_VALUES:,} values; split it"
        elif self._characters > MAX_CHARACTERS:
            message = f"{expanded} the file has over {MAX_CHARACTERS >> 20} MiB of text; split it"
        else:
            return
        raise _LimitExceeded(line, message)
