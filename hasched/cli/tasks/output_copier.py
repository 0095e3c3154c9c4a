"""Copies what tasks print to this process's own output, each piece once.

A pipe gets the bytes as they are. A terminal gets text, with control characters spelt out.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TextIO

import click

from hasched.cli.output import terminal
from hasched.cli.output.escaping import as_lines
from hasched.errors import HaschedError, NotFound, Unavailable

if TYPE_CHECKING:
    from hasched.client import Client
    from hasched.documents import Output, TaskStatus

Stream = Literal["stdout", "stderr"]
Layout = Literal["plain", "ranks", "json"]

# A task that never stops printing must not keep the others from their turn.
MAX_PIECES_A_TURN = 16
MAX_HELD_CHARACTERS = 64 * 1024
FIRST_TAIL_BYTES = 16 * 1024
OVERLAP_CHARACTERS = 1024


@dataclass
class _Position:
    """How far one stream of one task has been copied."""

    offset: int = 0
    overlap: str = ""
    """The text just before `offset`. It is read again, to tell that the file is the same."""
    unfinished_line: str = ""
    closed: bool = False
    given_up: bool = False  # it is tried once more, in the last `copy`
    tail_lines: int | None = None  # until it is first read

    def advance(self, text: str, next_offset: int) -> None:
        # An earlier release's replica replaces bytes that are not UTF-8, so they cannot be counted.
        self.overlap = text[-OVERLAP_CHARACTERS:].rpartition("\ufffd")[2]
        self.offset = next_offset


class OutputCopier:
    """Remembers how far each task's streams have been copied, between calls of `copy`."""

    def __init__(self, client: Client, targets: Mapping[Stream, TextIO], layout: Layout) -> None:
        self._client = client
        self._targets = targets
        self._layout = layout
        self._positions: dict[tuple[str, Stream], _Position] = defaultdict(_Position)
        self.is_mid_line = False
        self._reported: set[tuple[str, bool]] = set()

    @property
    def has_given_up(self) -> bool:
        """Whether any output could not be read."""
        return any(position.given_up for position in self._positions.values())

    def has_finished(self, task: TaskStatus) -> bool:
        """Whether its output was copied to the end, or reported as unreadable."""
        return all(self._positions[task.id, stream].closed for stream in self._targets)

    def skip_to_tail(self, tasks: Iterable[TaskStatus], lines: int) -> None:
        """Of what these tasks have printed so far, only the last lines will be copied."""
        for task in tasks:
            for stream in self._targets:
                self._positions[task.id, stream].tail_lines = lines

    def copy(self, tasks: Iterable[TaskStatus], *, last_time: bool) -> None:
        """Copies new output. A live task's read error is final only if this is the `last_time`."""
        for task in tasks:
            to_the_end = last_time or task.ended_at is not None
            if to_the_end or task.state in ("running", "stopping"):
                for stream in self._targets:
                    position = self._positions[task.id, stream]
                    # An agent that was away as its task ended may be back by now.
                    if not position.closed or (last_time and position.given_up):
                        self._copy_stream(task, stream, to_the_end)
            elif task.state == "unreachable":
                self._report(task, "its agent is unreachable", is_final=False)

    def end_line(self) -> None:
        """Ends an unfinished line before a remark. It uses stderr, so piped output is unchanged."""
        if self.is_mid_line:
            terminal.remark()
            self.is_mid_line = False

    def _copy_stream(self, task: TaskStatus, stream: Stream, to_the_end: bool) -> None:
        position = self._positions[task.id, stream]
        position.given_up = False
        try:
            if position.tail_lines is not None:
                self._copy_tail(task, stream, position.tail_lines)
            pieces = 0
            while (to_the_end or pieces < MAX_PIECES_A_TURN) and self._copy_piece(task, stream):
                pieces += 1
        except Unavailable:
            raise
        except HaschedError as error:
            # A file that is being rotated is missing for a moment.
            if not isinstance(error, NotFound) or (to_the_end and _has_run(task)):
                position.given_up = to_the_end
                self._report(task, str(error), is_final=to_the_end)
        if to_the_end:
            position.closed = True
            if position.unfinished_line:
                self._write(task, stream, "\n")

    def _report(self, task: TaskStatus, cause: str, *, is_final: bool) -> None:
        if (task.id, is_final) not in self._reported:
            self._reported.add((task.id, is_final))
            self.end_line()
            outlook = "" if is_final else "; still trying"
            terminal.remark(f"Cannot read the output of {task.id}: {cause}{outlook}")

    def _copy_tail(self, task: TaskStatus, stream: Stream, wanted: int) -> None:
        """Copies the last lines. The API counts bytes, so it reads ever larger tails."""
        size = FIRST_TAIL_BYTES
        while True:
            text, end = self._read_tail(task, stream, size)
            lines = text.removesuffix("\n").split("\n")
            # The first line is whole only if the file was.
            if len(lines) > wanted or end <= size:
                break
            size *= 4
        position = self._positions[task.id, stream]
        position.tail_lines = None
        position.advance(text, end)
        if last := text[sum(len(line) + 1 for line in lines[: max(0, len(lines) - wanted)]) :]:
            self._write(task, stream, last)

    def _read_tail(self, task: TaskStatus, stream: Stream, size: int) -> tuple[str, int]:
        """Returns the last `size` bytes as text, and the offset of their end."""
        piece = self._client.output(task.id, stream=stream, tail=size)
        texts, read = [_exact_text(piece)], len(piece.text)
        while piece.text and read < size:
            piece = self._client.output(task.id, stream=stream, offset=piece.next_offset)
            texts.append(_exact_text(piece))
            read += len(piece.text)
        return "".join(texts), piece.next_offset

    def _copy_piece(self, task: TaskStatus, stream: Stream) -> bool:
        position = self._positions[task.id, stream]
        start = position.offset - len(_bytes_of(position.overlap))
        piece = self._client.output(task.id, stream=stream, offset=start)
        read = _exact_text(piece)
        if piece.next_offset < position.offset or not read.startswith(position.overlap):
            if position.unfinished_line:
                self._write(task, stream, "\n")
            self.end_line()
            terminal.remark(
                f"The {stream} of {task.id} was truncated or rotated; going on from its new start."
            )
            position.advance("", 0)
            return True
        text = read.removeprefix(position.overlap)
        position.advance(read, piece.next_offset)
        if text:
            self._write(task, stream, text)
        return bool(text)

    def _write(self, task: TaskStatus, stream: Stream, text: str) -> None:
        target = self._targets[stream]
        if self._layout == "json" or target.isatty():
            text = _bytes_of(text).decode(errors="replace")
        if self._layout == "json":
            record = {"task": task.id, "rank": task.rank, "stream": stream, "text": text}
            text = json.dumps(record) + "\n"
        elif target.isatty():
            # A carriage return would let one task write over another's line.
            text = as_lines(text.replace("\r\n", "\n").replace("\r", "\n"))
        if self._layout == "ranks":
            lines = _whole_lines(self._positions[task.id, stream], text)
            text = "".join(f"[{task.rank}] {line}\n" for line in lines)
        click.echo(text if target.isatty() else _bytes_of(text), target, nl=False)
        if text:
            self.is_mid_line = not text.endswith("\n")


def _exact_text(piece: Output) -> str:
    """Bytes that are not UTF-8 become surrogates, which `_bytes_of` turns back."""
    return piece.data.decode(errors="surrogateescape")


def _bytes_of(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _has_run(task: TaskStatus) -> bool:
    """Whether the task ever started. A short task may end with no report of its start."""
    return task.started_at is not None or task.exit_code is not None or task.state == "succeeded"


def _whole_lines(position: _Position, text: str) -> list[str]:
    """Holds back a line's start until its end comes, so that ranks do not mix within a line."""
    *lines, rest = (position.unfinished_line + text).split("\n")
    if len(rest) > MAX_HELD_CHARACTERS:
        lines.append(rest)
        rest = ""
    position.unfinished_line = rest
    return lines
