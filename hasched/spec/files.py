"""Job files in, jobs out; or every mistake in them, each with its file and line."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from hasched.errors import InvalidJob
from hasched.spec.dependencies import find_cycle
from hasched.spec.field_errors import MAX_MISTAKES_SHOWN, InvalidJobFields, Mistake
from hasched.spec.foreign import what_it_is
from hasched.spec.job import SPARE_KEY, Job, parse_job
from hasched.spec.syntax import MAX_FILE_BYTES, Unreadable
from hasched.spec.units import quote
from hasched.spec.values import JOB_NAME
from hasched.spec.yaml_reader import Node, read_entries

JobFile = str | os.PathLike[str] | BinaryIO

_MAX_CYCLE_SHOWN = 10


@dataclass
class _Found:
    """A job's tree. Rules between jobs look at these, so that other mistakes hide none."""

    file: str
    node: Node
    mistakes: list[tuple[int, str]]
    """Those of the job's file."""


def load_jobs(*files: JobFile) -> list[Job]:
    """The jobs in YAML or JSON files, each given by its path or open for reading bytes.

    Raises InvalidJob with the mistakes of all the files, if any has one.
    """
    jobs: list[Job] = []
    by_name: dict[str, _Found] = {}
    by_file: list[tuple[str, list[tuple[int, str]]]] = []
    for file in files:
        mistakes: list[tuple[int, str]] = []
        by_file.append((path := _name_of(file), mistakes))
        try:
            for node in _job_nodes(_read(file), mistakes):
                _enter(_Found(path, node, mistakes), by_name)
                try:
                    jobs.append(parse_job(node.data()))
                except InvalidJobFields as error:
                    mistakes += [(node.line_of(m.path), _worded(m, node)) for m in error.mistakes]
        except Unreadable as error:
            mistakes.append((error.line or 0, str(error)))
    _report_cycles(by_name, "needs")
    _report_cycles(by_name, "after")
    if problems := [line for path, mistakes in by_file for line in _located(path, mistakes)]:
        raise InvalidJob(problems)
    return jobs


def _enter(found: _Found, by_name: dict[str, _Found]) -> None:
    if not isinstance(name := found.node.get("name"), str):
        return
    if (first := by_name.setdefault(name, found)) is not found:
        earlier = f"{first.file}:{first.node.line_of(('name',))}"
        message = f"name: {quote(name)} is already used at {earlier}; rename one"
        found.mistakes.append((found.node.line_of(("name",)), message))


def _worded(mistake: Mistake, job: Node) -> str:
    if len(mistake.path) == 1 and isinstance(job.value, dict):
        key = str(mistake.path[0])
        if key not in Job.model_fields and key in job.value and job.value[key].has_anchor:
            return str(Mistake((key,), "unknown key; to hold an anchor, start its name with 'x-'"))
    return str(mistake)


def _awaited(name: str, job: Node, key: str) -> list[str]:
    items = job.get(key)
    names = [item.get("job") or item.value for item in items] if isinstance(items, list) else []
    return [other for other in names if isinstance(other, str) and other not in ("", name)]


def _report_cycles(by_name: dict[str, _Found], key: str) -> None:
    edges = {
        name: _awaited(name, found.node, key)
        for name, found in by_name.items()
        if re.fullmatch(JOB_NAME, name)
    }
    # No job has an empty name. One search from there covers them all.
    edges[""] = list(edges)
    for _ in range(MAX_MISTAKES_SHOWN):
        cycle = find_cycle("", lambda name: edges.get(name, ()))
        if cycle is None:
            return
        first = by_name[cycle[0]]
        for name in cycle:
            edges.pop(name, None)
        if len(cycle) > _MAX_CYCLE_SHOWN:
            cycle[_MAX_CYCLE_SHOWN - 2 : -1] = ["..."]
        message = f"{key}: these jobs wait for each other in a cycle: {' -> '.join(cycle)}"
        first.mistakes.append((first.node.line_of((key,)), message))


def _name_of(file: JobFile) -> str:
    if isinstance(file, str | os.PathLike):
        return os.fspath(file)
    return str(getattr(file, "name", "<input>"))


def _read(file: JobFile) -> bytes:
    """Reads one byte past the limit: enough to refuse a file that is too long or has no end."""
    try:
        if not isinstance(file, str | os.PathLike):
            return file.read(MAX_FILE_BYTES + 1)
        with Path(file).open("rb") as stream:
            return stream.read(MAX_FILE_BYTES + 1)
    except IsADirectoryError:
        folder = Path(_name_of(file))
        raise Unreadable(None, f"this is a folder; name its files, as in {folder}/*.yaml") from None
    except OSError as error:
        raise Unreadable(None, f"cannot read it: {error.strerror}") from None


def _job_nodes(content: bytes, mistakes: list[tuple[int, str]]) -> Iterator[Node]:
    empty = True
    for node in read_entries(content, mistakes):
        if len(mistakes) > MAX_MISTAKES_SHOWN:
            return
        if isinstance(node.value, dict) and node.value:
            keys = {k: value for k, value in node.value.items() if not re.match(SPARE_KEY, k)}
            node = Node(node.line, keys or None, node.key_lines)
        if other := what_it_is(node.value):
            mistakes.append((node.line, other))
        elif node.value is not None:
            empty = False
            yield node
    if empty and not mistakes:
        raise Unreadable(None, "there is no job in it; a job needs a name, a kind and a command")


def _located(file: str, mistakes: list[tuple[int, str]]) -> list[str]:
    # Jobs that share an anchor share its mistakes too; once is enough.
    in_order = sorted(dict.fromkeys(mistakes), key=lambda mistake: mistake[0])
    problems = [
        f"{file}:{line}: {message}" if line else f"{file}: {message}"
        for line, message in in_order[:MAX_MISTAKES_SHOWN]
    ]
    if len(mistakes) > MAX_MISTAKES_SHOWN:
        problems.append(f"{file}: there may be more mistakes; fix these first")
    return problems
