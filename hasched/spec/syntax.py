"""A file's bytes in, text that the YAML parser takes out; and plain words for what it refuses.

Nothing here moves a line, so the parser's line numbers are the file's.
"""

import json
import re
from collections.abc import Iterator

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import Reader

from hasched.spec.field_errors import MAX_MISTAKES_SHOWN

MAX_FILE_BYTES = 4 * 1024 * 1024

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]")
# JSON allows these inside a string as they are; YAML refuses them or takes them for line breaks.
_RAW_IN_JSON_ONLY = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
# What is left open still matches, so that no part of the text is searched twice.
_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'
_JSON_COMMENT = re.compile(rf"{_STRING}|//.*|/\*(?s:.*?)(?:\*/|(\Z))")
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[\]}}])")
_LIKE_JSON = re.compile(r'\s*+(?:\[\s*+)?\{\s*+"')
# From a line's first character that is no indentation; or all of a line that holds no value.
_PAST_INDENTATION = re.compile(r"^\t[ \t]*+(?:#.*)?$|\S.*", re.MULTILINE)

# What the line at fault, or the one before it, may show. The parser often notices a line late.
_ADVICE = {
    r"^ *+\t": "indent with spaces, not tabs",
    r"^```": "remove the Markdown fence",
    r"^\s*+(//|/\*)": "a comment starts with '#'",
    "[\u00a0\u2000-\u200b\u202f\u3000]": "replace the no-break or invisible space with a plain one",
    "[\u201c\u201d]": "use straight quotes, not curly ones",
    r"^[ -]*+[a-z_]++:[^\s/]": "put a space after the ':'",
    r"^[ -]*+\w++ *+=": "write 'key: value', not 'key = value'",
    r": +[@`%]": "quote a value that starts with a symbol",
    r"\{\{|\$\{": "quote a value that holds '{'; hasched fills in no templates",
}


class Unreadable(Exception):
    """The file, or one document of it, cannot be read past this line."""

    def __init__(self, line: int | None, message: str) -> None:
        super().__init__(message)
        self.line = line


def as_yaml(content: bytes, mistakes: list[tuple[int, str]]) -> str:
    """Adds to `mistakes` those that reading can go on after."""
    text = _decode(content)
    if _LIKE_JSON.match(plain := _without_json_extras(text)) and _json_error(plain) is None:
        text = _RAW_IN_JSON_ONLY.sub(lambda raw: f"\\u{ord(raw[0]):04x}", plain.replace("\t", " "))
    for found, _ in zip(_CONTROL.finditer(text), range(MAX_MISTAKES_SHOWN), strict=False):
        line = text.count("\n", 0, found.start()) + 1
        mistakes.append((line, f"remove the control character U+{ord(found[0]):04X}"))
    # Files that were joined with `cat` have a byte-order mark each.
    return _CONTROL.sub("", text).replace("\n\ufeff", "\n")


def parse(text: str) -> Iterator[events.Event]:
    parser = YAML(typ="safe", pure=True)
    parser.Reader = _ReaderOfTabs
    stream: Iterator[events.Event] = parser.parse(text)
    return stream


def explain_syntax(error: MarkedYAMLError, text: str, lines_above: int) -> Unreadable:
    """`text` is one document."""
    plain = _without_json_extras(text)
    if _LIKE_JSON.match(plain) and (fault := _json_error(plain)):
        advice = "check the commas, quotes and brackets, and put several jobs in one [ ] list"
        return Unreadable(lines_above + fault.lineno, f"not valid JSON: {fault.msg}; {advice}")
    problem, at = str(error.problem)[:200], error.problem_mark.line
    start = error.context_mark.line if error.context_mark else at
    if "simple key" in str(error.context):
        at = start
    elif start != at:
        problem += f" ({error.context} from line {lines_above + start + 1})"
    if "escape" in problem:
        advice = "a backslash is special in double quotes; use single quotes"
    else:
        near = reversed(text.split("\n", at + 1)[max(at - 1, 0) : at + 1])
        advice = next(
            (words for line in near for sign, words in _ADVICE.items() if re.search(sign, line)),
            "check the indentation and brackets, and quote text that holds ': ' or symbols",
        )
    return Unreadable(lines_above + at + 1, f"not valid YAML: {problem}; {advice}")


class _ReaderOfTabs(Reader):
    """YAML allows a tab wherever a space separates, and this parser does not.

    It decides by `peek` and takes text by `prefix`, so a tab inside a value stays a tab.
    """

    _seen = ""

    def peek(self, index: int = 0) -> str:
        if not self._seen:
            self._seen = _PAST_INDENTATION.sub(lambda s: s[0].replace("\t", " "), self.buffer)
        return self._seen[self.pointer + index]


def _decode(content: bytes) -> str:
    if len(content) > MAX_FILE_BYTES:
        raise Unreadable(None, f"a file is at most {MAX_FILE_BYTES >> 20} MiB; split it")
    # YAML and JSON tell their encodings in the same way: by a byte-order mark or by zero bytes.
    encoding = json.detect_encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding, errors="replace").count("\n") + 1
        message = "this is not UTF-8 or UTF-16 text; give a YAML or JSON file, saved as UTF-8"
        raise Unreadable(line, message) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise Unreadable(line, "this is not text, as it holds a NUL; give a YAML or JSON file")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _without_json_extras(text: str) -> str:
    """Without the comments and trailing commas that editors allow in JSON."""
    if not text.lstrip().startswith(("{", "[", "/")):
        return text

    def blank(found: re.Match[str]) -> str:
        return found[0] if found.lastindex else " " + "\n" * found[0].count("\n")

    return _TRAILING_COMMA.sub(blank, _JSON_COMMENT.sub(blank, text))


def _json_error(text: str) -> json.JSONDecodeError | None:
    try:
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        return error
    except RecursionError:
        pass  # The tree's own limit reports it, with the line.
    return None
