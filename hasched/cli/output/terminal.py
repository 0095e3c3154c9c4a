"""Prints lines, tables and JSON. Results go to stdout and remarks to stderr.

All text is escaped here, and none is ever read as markup. Lines are never wrapped or cut, so an
ID can always be copied whole.
"""

import json
import os
import shutil
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import click

from hasched.cli.output.escaping import as_one_line
from hasched.cli.output.suggested_commands import for_this_shell
from hasched.errors import HaschedError

if TYPE_CHECKING:
    from pydantic import BaseModel

GAP = "  "
# The last column may overflow, so only this much of it counts when a table is fitted.
LAST_COLUMN_WIDTH = 30

_COLOURS = {
    **dict.fromkeys(("running", "succeeded", "leader", "connected", "subscribed"), "green"),
    **dict.fromkeys(("pending", "updating", "launching", "stopping", "paused"), "yellow"),
    **dict.fromkeys(("skipped", "creating", "releasing", "unconfirmed", "queued"), "yellow"),
    **dict.fromkeys(("drained", "maintenance", "inactive"), "yellow"),
    **dict.fromkeys(("delivered", "in_use", "passing", "active"), "green"),
    **dict.fromkeys(("failed", "lost", "unreachable", "fault", "halted", "failing"), "red"),
}

yes_option = click.option("--yes", is_flag=True, help="Do not ask first.")


class Styled(NamedTuple):
    text: str
    colour: str | None = None
    bold: bool = False


Cell: TypeAlias = Styled | str | int | None


def state(word: str) -> Styled:
    """A state in its colour."""
    colour = _COLOURS.get(word)
    return Styled(word, colour, bold=colour == "red")


def say(*parts: Cell) -> None:
    """Prints one line of the result, to stdout."""
    _print([parts])


def remark(*parts: Cell) -> None:
    """Prints one line of progress or advice, to stderr."""
    _print([parts], stderr=True)


def warn(sentence: str) -> None:
    remark(Styled("Warning:", "yellow", bold=True), f" {sentence}")


def alert(sentences: Iterable[str], *, stderr: bool = False) -> None:
    _print([[Styled(f"! {each}", "red", bold=True)] for each in sentences], stderr)


def confirm(question: str, yes: bool) -> None:
    """Asks unless `--yes` was given. A script must answer on standard input too."""
    if not yes and not click.confirm(question, err=True):
        raise HaschedError("not confirmed, so nothing was changed")


def confirm_on_terminal(question: str, yes: bool) -> None:
    """Like `confirm`, but goes ahead without asking if standard input is not a terminal."""
    confirm(question, yes or not (sys.stdin and sys.stdin.isatty()))


def heading(title: str) -> None:
    say()
    say(Styled(title, bold=True))


def fields(values: Mapping[str, Cell]) -> None:
    """Prints a `name = value` line for each value that is not empty."""
    rows = [(name, "=", value) for name, value in values.items() if value not in (None, "")]
    _print(_aligned(rows, gap=" "))


def table(
    columns: Sequence[str],
    rows: Iterable[Sequence[Cell]],
    *,
    optional: Collection[str] = (),
    spare: Sequence[str] = (),
) -> None:
    """Prints a table. An `optional` column is left out when no row has a value for it.

    `spare` columns are dropped, in that order, while a terminal is too narrow. A pipe gets all.
    """
    given = list(rows)
    shown = [
        column not in optional or any(row[position] not in (None, "") for row in given)
        for position, column in enumerate(columns)
    ]
    header = [Styled(column, bold=True) for column in columns]
    cells = [header, *given]
    if spare and sys.stdout.isatty():
        widths, room = _widths(cells), shutil.get_terminal_size().columns
        widths[-1] = min(widths[-1], LAST_COLUMN_WIDTH)
        for column in spare:
            if sum(width + len(GAP) for width in compress(widths, shown)) - len(GAP) > room:
                shown[columns.index(column)] = False
    _print(_aligned([list(compress(row, shown)) for row in cells], GAP))


def print_json(data: object, *, indent: int | None = 2) -> None:
    def encode(document: "BaseModel") -> object:
        return document.model_dump(mode="json")

    click.echo(json.dumps(data, indent=indent, default=encode))


def _plain(cell: Cell) -> str:
    text = cell.text if isinstance(cell, Styled) else "-" if cell is None else str(cell)
    return as_one_line(for_this_shell(text))


def _coloured(cell: Cell) -> str:
    if isinstance(cell, Styled) and cell.text and (cell.colour or cell.bold):
        return click.style(_plain(cell), fg=cell.colour, bold=cell.bold or None)
    return _plain(cell)


def _width(cell: Cell) -> int:
    if (text := _plain(cell)).isascii():
        return len(text)
    from rich.cells import cell_len  # slow to load

    return cell_len(text)


def _widths(rows: Sequence[Sequence[Cell]]) -> list[int]:
    return [max(map(_width, column)) for column in zip(*rows, strict=True)]


def _aligned(rows: Sequence[Sequence[Cell]], gap: str) -> Iterable[Sequence[Cell]]:
    """Pads the cells. rich's Table would cut them, and is slow with thousands of rows."""
    widths = _widths(rows)
    for row in rows:
        line: list[Cell] = []
        for cell, width in zip(row, widths, strict=True):
            line += cell, " " * (width - _width(cell)) + gap
        while line and not _plain(line[-1]).strip():
            line.pop()
        yield line


def _print(lines: Iterable[Sequence[Cell]], stderr: bool = False) -> None:
    is_wanted = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    in_colour = is_wanted and (sys.stderr if stderr else sys.stdout).isatty()
    draw = _coloured if in_colour else _plain
    text = "".join("".join(map(draw, line)) + "\n" for line in lines)
    click.echo(text, nl=False, err=stderr, color=in_colour)
