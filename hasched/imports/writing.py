"""Writes imported jobs as YAML, each under the remarks on it."""

import io
import re
from collections.abc import Iterable

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString

from hasched.imports.fields import printable
from hasched.imports.results import Imported

_ON_ONE_LINE = ("resources", "ports", "update", "needs", "after", "backoff", "limits", "statuses")
# Text that starts in another way, or is one of these words, is a number, a date, a boolean or
# null to some version of YAML. The library quotes whatever would break the syntax.
_PLAIN = re.compile(
    r"(?!(?i:y|n|yes|no|on|off|true|false|null)$)([A-Za-z/$_]|\./|--?[A-Za-z]|[0-9]+[smhd/])"
)
_NEVER_FOLD = 1_000_000_000


def as_job_file(imports: Iterable[Imported]) -> str:
    yaml = YAML()
    yaml.width = _NEVER_FOLD
    yaml.allow_unicode = False  # Escapes read the same in any terminal and encoding.
    yaml.indent(mapping=2, sequence=4, offset=2)
    documents = []
    for imported in imports:
        text = io.StringIO()
        text.write(f"# From {imported.scheduler}'s {printable(imported.id)}\n")
        text.writelines(f"# {remark}\n" for remark in imported.remarks)
        if imported.job:
            yaml.dump(_styled(imported.job), text)
        documents.append(text.getvalue())
    return "---\n".join(documents)


def _styled(value: object, key: str = "") -> object:
    collection: CommentedMap | CommentedSeq
    match value:
        case str() if _fits_a_block(value):
            return LiteralScalarString(value)
        case str():
            return _on_one_line(value)
        case dict():
            collection = CommentedMap({_on_one_line(k): _styled(v, k) for k, v in value.items()})
        case list():
            collection = CommentedSeq(map(_styled, value))
        case _:
            return value
    if key in _ON_ONE_LINE:
        collection.fa.set_flow_style()
    return collection


def _fits_a_block(text: str) -> bool:
    lines = text.removesuffix("\n").split("\n")
    is_visible = text.isascii() and all(line.isprintable() for line in lines)
    return len(lines) > 1 and is_visible and text[0] not in " \n" and bool(lines[-1].strip())


def _on_one_line(text: str) -> str:
    is_plain = _PLAIN.match(text) and text.isprintable()
    return text if is_plain else DoubleQuotedScalarString(text)
