"""Prints lines, tables and JSON. Results go to stdout and remarks to stderr.

All text is escaped here, and reaches rich as Text, which is never read as markup. Lines are
never wrapped or cut, so an ID can always be copied whole.
"""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import compress

import click
from pydantic import BaseModel
from rich.console import Console
from rich.text import Text

from hasched.cli.escaping import as_one_line

Cell = Text | str | int | None

_COLOURS = {
    **dict.fromkeys(("running", "succeeded", "leader", "connected", "subscribed"), "green"),
    **dict.fromkeys(("pending", "updating", "launching", "stopping", "paused"), "yellow"),
    **dict.fromkeys(("skipped", "creating", "releasing", "unconfirmed"), "yellow"),
    **dict.fromkeys(("delivered", "in_use", "passing"), "green"),
    **dict.fromkeys(("failed", "lost", "unreachable", "fault", "halted", "failing"), "bold red"),
}


def state(word: str) -> Text:
    """A state in its colour."""
    return Text(as_one_line(word), _COLOURS.get(word, ""))


def say(*parts: Cell) -> None:
    _print([Text.assemble(*map(_text, parts))])


def remark(*parts: Cell) -> None:
    _print([Text.assemble(*map(_text, parts))], stderr=True)


def alert(sentences: Iterable[str], *, stderr: bool = False) -> None:
    _print([Text(f"! {as_one_line(sentence)}", "bold red") for sentence in sentences], stderr)


def heading(title: str) -> None:
    _print([Text(), Text(as_one_line(title), "bold")])


def fields(values: Mapping[str, Cell]) -> None:
    """One `name = value` line for each value that there is."""
    rows = [(name, "=", value) for name, value in values.items() if value not in (None, "")]
    _print(_aligned(rows, gap=" "))


def table(
    columns: Sequence[str], rows: Iterable[Sequence[Cell]], *, optional: Collection[str] = ()
) -> None:
    """An `optional` column is left out when no row has a value for it."""
    cells: list[Sequence[Cell]] = [[Text(column, "bold") for column in columns], *rows]
    shown = [
        column not in optional or any(row[position] is not None for row in cells[1:])
        for position, column in enumerate(columns)
    ]
    _print(_aligned([list(compress(row, shown)) for row in cells], gap="  "))


def print_json(data: object, *, indent: int | None = 2) -> None:
    def encode(document: BaseModel) -> object:
        return document.model_dump(mode="json")

    click.echo(json.dumps(data, indent=indent, default=encode))


def _text(cell: Cell) -> Text:
    if isinstance(cell, Text):
        return cell
    return Text("-" if cell is None else as_one_line(str(cell)))


def _aligned(rows: Sequence[Sequence[Cell]], gap: str) -> list[Text]:
    """rich's own Table fits the terminal by cutting cells, and is slow with thousands of rows."""
    cells = [[_text(cell) for cell in row] for row in rows]
    widths = [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        line = Text()
        for cell, width in zip(row, widths, strict=True):
            line.append_text(cell).append(" " * (width - cell.cell_len) + gap)
        line.rstrip()
        lines.append(line)
    return lines


def _print(lines: Iterable[Text], stderr: bool = False) -> None:
    console = Console(stderr=stderr, soft_wrap=True)
    for line in lines:
        console.print(line)
