"""Job files in, jobs out; or every mistake in them, each with its file and line."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from hasched.errors import InvalidJob
from hasched.spec.dependencies import find_cycle
from hasched.spec.job import Job, parse_job
from hasched.spec.mistakes import MAX_MISTAKES_SHOWN, InvalidJobFields
from hasched.spec.units import quote
from hasched.spec.yaml_tree import MAX_FILE_BYTES, Node, Unreadable, read_documents

JobFile = str | os.PathLike[str] | BinaryIO

_MAX_CYCLE_SHOWN = 10


@dataclass
class _Found:
    job: Job
    node: Node
    mistakes: list[tuple[int, str]]
    """Those of the job's file."""


def load_jobs(*files: JobFile) -> list[Job]:
    """The jobs in YAML or JSON files, each given by its path or open for reading bytes.

    Raises InvalidJob with the mistakes of all the files, if any has one.
    """
    found: list[_Found] = []
    by_file: list[tuple[str, list[tuple[int, str]]]] = []
    first_seen: dict[str, str] = {}
    for file in files:
        name = _name_of(file)
        mistakes: list[tuple[int, str]] = []
        try:
            for node in _job_nodes(_read(file), mistakes):
                mistakes += _repeated_name(node, name, first_seen)
                try:
                    found.append(_Found(parse_job(node.data()), node, mistakes))
                except InvalidJobFields as error:
                    mistakes += [(node.line_of(m.path), str(m)) for m in error.mistakes]
                if len(mistakes) > MAX_MISTAKES_SHOWN:
                    break
        except Unreadable as error:
            mistakes.append((error.line or 0, str(error)))
        by_file.append((name, mistakes))
    _report_cycles(found, "needs", {f.job.name: [n.job for n in f.job.needs] for f in found})
    _report_cycles(found, "after", {f.job.name: list(f.job.after) for f in found})
    if problems := [line for name, mistakes in by_file for line in _located(name, mistakes)]:
        raise InvalidJob(problems)
    return [each.job for each in found]


def _report_cycles(found: list[_Found], key: str, edges: dict[str, list[str]]) -> None:
    by_name = {each.job.name: each for each in found}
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
    except OSError as error:
        raise Unreadable(None, f"cannot read it: {error.strerror}") from None


def _job_nodes(content: bytes, mistakes: list[tuple[int, str]]) -> Iterator[Node]:
    empty = True
    for document in read_documents(content, mistakes):
        for node in document.value if isinstance(document.value, list) else [document]:
            if node.value is not None:
                empty = False
                yield node
    if empty:
        raise Unreadable(None, "there is no job in it; a job needs a name, a kind and a command")


def _repeated_name(node: Node, file: str, first_seen: dict[str, str]) -> list[tuple[int, str]]:
    """Looks at the tree rather than the job, so that other mistakes do not hide this one."""
    name = node.value.get("name") if isinstance(node.value, dict) else None
    if name is None or not isinstance(name.value, str):
        return []
    line = node.line_of(("name",))
    if earlier := first_seen.get(name.value):
        return [(line, f"name: {quote(name.value)} is already used at {earlier}; rename one")]
    first_seen[name.value] = f"{file}:{line}"
    return []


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
