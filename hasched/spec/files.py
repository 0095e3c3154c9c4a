"""Job files in, jobs out; or every mistake in them, each with its file and line."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from hasched.errors import InvalidJob
from hasched.spec.job import Job, parse_job
from hasched.spec.mistakes import MAX_MISTAKES_SHOWN, InvalidJobFields
from hasched.spec.units import quote
from hasched.spec.yaml_tree import MAX_FILE_BYTES, Node, Unreadable, read_documents

JobFile = str | os.PathLike[str] | BinaryIO


def load_jobs(*files: JobFile) -> list[Job]:
    """The jobs in YAML or JSON files, each given by its path or open for reading bytes.

    Raises InvalidJob with the mistakes of all the files, if any has one.
    """
    jobs: list[Job] = []
    problems: list[str] = []
    first_seen: dict[str, str] = {}
    for file in files:
        name = _name_of(file)
        mistakes: list[tuple[int, str]] = []
        try:
            for node in _job_nodes(_read(file), mistakes):
                mistakes += _repeated_name(node, name, first_seen)
                try:
                    jobs.append(parse_job(node.data()))
                except InvalidJobFields as error:
                    mistakes += [(node.line_of(m.path), str(m)) for m in error.mistakes]
                if len(mistakes) > MAX_MISTAKES_SHOWN:
                    break
        except Unreadable as error:
            mistakes.append((error.line or 0, str(error)))
        problems += _located(name, mistakes)
    if problems:
        raise InvalidJob(problems)
    return jobs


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
