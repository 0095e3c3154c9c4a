"""Loads jobs from YAML or JSON files, and reports every error with its file and line."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import BinaryIO

from hasched.errors import InvalidInput, InvalidJob
from hasched.spec.dependencies import find_cycle
from hasched.spec.field_errors import MAX_ERRORS_SHOWN, InvalidJobFields
from hasched.spec.job import Job, parse_job
from hasched.spec.units import quote
from hasched.spec.yaml_reader import LineError, line_of, read_items

JobFile = str | os.PathLike[str] | BinaryIO

MAX_FILE_BYTES = 4 * 1024 * 1024
# A job in a file may have these keys too: to hold anchors, and to name the JSON Schema.
IGNORED_KEY = r"^(?:x-|\$schema$)"

_MAX_CYCLE_SHOWN = 10


def name_of(file: JobFile) -> str:
    is_path = isinstance(file, str | os.PathLike)
    return str(file if is_path else getattr(file, "name", "<input>"))


def read_text(file: JobFile, max_bytes: int) -> str:
    """The text of a UTF-8 or UTF-16 file. Raises InvalidInput, without naming the file."""
    try:
        with open(file, "rb") if isinstance(file, str | os.PathLike) else nullcontext(file) as data:
            content = data.read(max_bytes + 1)
        if len(content) > max_bytes:
            raise InvalidInput(f"a file is at most {max_bytes >> 20} MiB; split it")
        # YAML's rules for telling the encoding are the same as JSON's.
        return content.decode(json.detect_encoding(content))
    except IsADirectoryError:
        raise InvalidInput("this is a folder; name its files") from None
    except OSError as error:
        raise InvalidInput(f"cannot read it: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InvalidInput(f"line {line} is not UTF-8 or UTF-16 text; save it as UTF-8") from None


@dataclass
class _File:
    name: str
    errors: list[LineError] = field(default_factory=list)

    def problems(self) -> Iterator[str]:
        # Jobs that share an anchor share its errors, which are shown once.
        unique = dict.fromkeys((error.line, str(error)) for error in self.errors)
        for line, message in sorted(unique, key=lambda error: error[0])[:MAX_ERRORS_SHOWN]:
            yield f"{self.name}:{line}: {message}" if line else f"{self.name}: {message}"
        if len(self.errors) > MAX_ERRORS_SHOWN:
            yield f"{self.name}: there may be more mistakes; fix these first"


@dataclass
class _Source:
    """A job as its file has it."""

    file: _File
    line: int
    data: object

    def line_of(self, *path: str | int) -> int:
        return line_of(self.data, path, self.line)

    def report(self, message: str, *path: str | int) -> None:
        self.file.errors.append(LineError(self.line_of(*path), message))


def load_jobs(*files: JobFile) -> list[Job]:
    """The jobs in YAML or JSON files, each given by its path or open for reading bytes.

    Raises InvalidJob with the errors of all the files, if any has one.
    """
    jobs: list[Job] = []
    sources: dict[str, _Source] = {}
    reports = [_File(name_of(file)) for file in files]
    for file, report in zip(files, reports, strict=True):
        for source in _read_sources(file, report):
            data = source.data
            if isinstance(data, dict):
                data = {key: value for key, value in data.items() if not re.match(IGNORED_KEY, key)}
                _claim_name(data.get("name"), source, sources)
            try:
                jobs.append(parse_job(data))
            except InvalidJobFields as invalid:
                for error in invalid.errors:
                    source.report(str(error), *error.path)
    _report_cycles("needs", {job.name: [need.job for need in job.needs] for job in jobs}, sources)
    _report_cycles("after", {job.name: list(job.after) for job in jobs}, sources)
    if problems := [problem for report in reports for problem in report.problems()]:
        raise InvalidJob(problems)
    return jobs


def _read_sources(file: JobFile, report: _File) -> Iterator[_Source]:
    errors, has_job = report.errors, False
    try:
        # Files that were joined with `cat` have a byte-order mark each.
        text = re.sub("(?:\r\n?|\n)\ufeff?", "\n", read_text(file, MAX_FILE_BYTES))
        for line, data in read_items(text, errors):
            if len(errors) > MAX_ERRORS_SHOWN:
                break
            keys = data if isinstance(data, dict) else ()
            if data is not None and not (keys and all(re.match(IGNORED_KEY, k) for k in keys)):
                has_job = True
                yield _Source(report, line, data)
    except InvalidInput as error:
        errors.append(LineError(0, str(error)))
    except LineError as error:
        errors.append(error)
    if not has_job and not errors:
        errors.append(
            LineError(0, "there is no job in it; a job needs a name, a kind and a command")
        )


def _claim_name(name: object, source: _Source, sources: dict[str, _Source]) -> None:
    if isinstance(name, str) and (first := sources.setdefault(name, source)) is not source:
        earlier = f"{first.file.name}:{first.line_of('name')}"
        source.report(f"name: {quote(name)} is already used at {earlier}; rename one", "name")


def _report_cycles(key: str, edges: dict[str, list[str]], sources: dict[str, _Source]) -> None:
    edges[""] = list(edges)  # no job has this name, and one search from it reaches all of them
    for _ in range(MAX_ERRORS_SHOWN):
        if (cycle := find_cycle("", lambda name: edges.get(name, ()))) is None:
            return
        for name in cycle:
            edges.pop(name, None)
        if len(cycle) > _MAX_CYCLE_SHOWN:
            cycle[_MAX_CYCLE_SHOWN - 2 : -1] = ["..."]
        message = f"{key}: these jobs wait for each other in a cycle: {' -> '.join(cycle)}"
        sources[cycle[0]].report(message, key)
