"""Shows how one version of a job differs from another."""

from __future__ import annotations

import difflib
import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from hasched.cli.output import terminal, wording
from hasched.cli.output.terminal import Styled

if TYPE_CHECKING:
    from hasched.documents import Difference

# A change that is longer than this gets a line for each side.
MAX_LINE = 64
MAX_LINES_A_KEY = 40

_COLOURS = {"+": "green", "-": "red", "~": "yellow"}
_SIZES = tuple(
    f"{key}.{name}" for key in ("resources", "guarantee", "limit") for name in ("mem", "disk")
)


def show_differences(differences: Sequence[Difference]) -> None:
    for difference in differences:
        (sign, first), *rest = _lines(difference)
        effect = Styled("  (restarts tasks)" if difference.restarts else "", bold=True)
        terminal.say(Styled(f"  {sign} {first}", _COLOURS[sign]), effect)
        for sign, line in rest[:MAX_LINES_A_KEY]:
            terminal.say(Styled(f"      {sign} {line}", _COLOURS.get(sign)))
        if len(rest) > MAX_LINES_A_KEY:
            terminal.say(f"      and {len(rest) - MAX_LINES_A_KEY:,} more lines; --json has them")


def _lines(difference: Difference) -> Iterator[tuple[str, str]]:
    """Yields (sign, line) for one difference. The first line names the key."""
    key = difference.key
    sides = [side for side in (difference.before, difference.after) if side is not None]
    sign = "~" if len(sides) == 2 else "+" if difference.before is None else "-"
    texts = [_text(key, side) for side in sides]
    line = f"{key}: {' -> '.join(texts)}"
    is_one_value = len(sides) == 1 and not isinstance(sides[0], list)
    if "\n" not in line and (is_one_value or len(line) <= MAX_LINE):
        yield sign, line
        return
    yield sign, f"{key}:"
    before, after = _parts(key, difference.before), _parts(key, difference.after)
    if before == after:  # as when a text has become a list of itself
        before, after = ([json.dumps(side, ensure_ascii=False)] for side in sides)
    for hunk in list(difflib.unified_diff(before, after, n=1, lineterm=""))[3:]:
        yield (" ", "...") if hunk.startswith("@") else (hunk[0], hunk[1:])


def _parts(key: str, value: object) -> list[str]:
    if isinstance(value, list):
        return [_text(key, item) for item in value]
    return [] if value is None else _text(key, value).removesuffix("\n").split("\n")


def _text(key: str, value: object) -> str:
    if key.endswith(_SIZES) and isinstance(value, int | float):
        return wording.size(value)
    if isinstance(value, str) and value and value == value.strip(" "):
        return value
    return json.dumps(value, ensure_ascii=False)
