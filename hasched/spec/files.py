"""Loads jobs, namespaces and variables from YAML or JSON files. Each error has its line."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import BinaryIO

from hasched.errors import InvalidInput, InvalidJob
from hasched.spec.dependencies import find_cycle
from hasched.spec.field_errors import MAX_ERRORS_SHOWN, InvalidJobFields
from hasched.spec.job import Job, parse_job, placed_in
from hasched.spec.names import DEFAULT_NAMESPACE, full_name, one_namespace
from hasched.spec.namespace import Namespace, parse_namespace
from hasched.spec.units import quote
from hasched.spec.variables import Variables, checked_variable, left_unfilled
from hasched.spec.yaml_reader import LineError, line_of, read_items

JobFile = str | os.PathLike[str] | BinaryIO

MAX_FILE_BYTES = 4 * 1024 * 1024
# A job in a file may have these keys too: to hold anchors, and to name the JSON Schema.
IGNORED_KEY = r"^(?:x-|\$schema$)"

_MAX_CYCLE_SHOWN = _MAX_UNFILLED_SHOWN = 10
_NO_JOB = "there is no job in it; a job needs a name, a kind and a command"
_NO_NAMESPACE = "there is no namespace in it; a namespace needs a name"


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
    variables: Variables | None = None
    errors: list[LineError] = field(default_factory=list)
    unfilled: dict[int, str] = field(default_factory=dict)  # as `read_items` has it

    def forgotten_variables(self) -> Iterator[str]:
        first_lines = {name: line for line, name in reversed(self.unfilled.items())}
        if self.variables is None:
            for name in sorted(first_lines, key=first_lines.__getitem__)[:_MAX_UNFILLED_SHOWN]:
                yield f"{self.name}:{first_lines[name]}: {left_unfilled(name)}"

    def problems(self) -> Iterator[str]:
        # Jobs that share an anchor share its errors, which are shown once.
        unique = dict.fromkeys((error.line, str(error)) for error in self.errors)
        for line, message in sorted(unique, key=lambda error: error[0])[:MAX_ERRORS_SHOWN]:
            yield f"{self.name}:{line}: {message}" if line else f"{self.name}: {message}"
        if len(self.errors) > MAX_ERRORS_SHOWN:
            yield f"{self.name}: there may be more mistakes; fix these first"


@dataclass
class _Source:
    """A job or a namespace as its file has it."""

    file: _File
    line: int
    data: object

    def line_of(self, *path: str | int) -> int:
        return line_of(self.data, path, self.line)

    def report(self, message: str, *path: str | int) -> None:
        line = self.line_of(*path)
        # A value that lacks a variable has been reported, and cannot be judged.
        if self.file.variables is None or line not in self.file.unfilled:
            self.file.errors.append(LineError(line, message))

    def text_at(self, key: str) -> str | None:
        value = self.data.get(key) if isinstance(self.data, dict) else None
        return value if isinstance(value, str) else None

    @contextmanager
    def reporting_errors(self) -> Iterator[object]:
        """Gives the data to parse, and reports the errors of the block at their lines."""
        data = self.data
        if isinstance(data, dict):
            data = {key: value for key, value in data.items() if not re.match(IGNORED_KEY, key)}
        try:
            yield data
        except InvalidJobFields as invalid:
            for error in invalid.errors:
                self.report(str(error), *error.path)


def load_jobs(
    *files: JobFile, namespace: str | None = None, variables: Mapping[str, str | int] | None = None
) -> list[Job]:
    """The jobs in YAML or JSON files, each given by its path or open for reading bytes.

    With `namespace`, jobs that name none go into it, and a job that names another is an error.
    With `variables`, even empty, each `${{ name }}` is filled, and a missing one is an error.
    Raises InvalidJob with the errors of all the files, if any has one.
    """
    given = None if variables is None else Variables(variables)
    return read_jobs(files, namespace, given, warn=lambda warning: None)


def read_jobs(
    files: Sequence[JobFile],
    namespace: str | None,
    variables: Variables | None,
    warn: Callable[[str], None],
) -> list[Job]:
    """As `load_jobs`. With no `variables`, it warns of the references that it leaves unfilled."""
    jobs: list[Job] = []
    sources: dict[str, _Source] = {}
    reports = [_File(name_of(file), variables) for file in files]
    for file, report in zip(files, reports, strict=True):
        for source in _read_sources(file, report, _NO_JOB):
            home = source.text_at("namespace") or one_namespace(namespace) or DEFAULT_NAMESPACE
            if name := source.text_at("name"):
                _claim_name(full_name(home, name), source, sources)
            with source.reporting_errors() as data:
                jobs.append(placed_in(namespace, parse_job(data)))
    _report_cycles("needs", {job.full_name: job.needed for job in jobs}, sources)
    _report_cycles("after", {job.full_name: job.predecessors for job in jobs}, sources)
    for report in reports:
        for warning in report.forgotten_variables():
            warn(warning)
    _raise_problems(reports)
    return jobs


def load_variables(*files: JobFile) -> dict[str, str]:
    """The variables in files that each hold one mapping. A later file wins."""
    variables: dict[str, str] = {}
    reports = [_File(name_of(file)) for file in files]
    for file, report in zip(files, reports, strict=True):
        for number, source in enumerate(_read_sources(file, report, None)):
            if number or not isinstance(source.data, dict):
                source.report("a file of variables is one mapping, with lines such as 'tag: 1.10'")
                break
            for name, value in source.data.items():
                try:
                    if not re.match(IGNORED_KEY, name):
                        variables[name] = checked_variable(name, value)
                except ValueError as error:
                    source.report(str(error), name)
    _raise_problems(reports)
    return variables


def load_namespaces(*files: JobFile) -> list[Namespace]:
    """The namespaces that files define. They are read, and their errors raised, as for jobs."""
    namespaces: list[Namespace] = []
    sources: dict[str, _Source] = {}
    reports = [_File(name_of(file)) for file in files]
    for file, report in zip(files, reports, strict=True):
        for source in _read_sources(file, report, _NO_NAMESPACE):
            if name := source.text_at("name"):
                _claim_name(name, source, sources)
            with source.reporting_errors() as data:
                namespaces.append(parse_namespace(data))
    _raise_problems(reports)
    return namespaces


def _raise_problems(reports: list[_File]) -> None:
    if problems := [problem for report in reports for problem in report.problems()]:
        raise InvalidJob(problems)


def _read_sources(file: JobFile, report: _File, if_empty: str | None) -> Iterator[_Source]:
    errors, has_item = report.errors, False
    try:
        # Files that were joined with `cat` have a byte-order mark each.
        text = re.sub("(?:\r\n?|\n)\ufeff?", "\n", read_text(file, MAX_FILE_BYTES))
        for line, data in read_items(text, errors, report.variables, report.unfilled):
            if len(errors) > MAX_ERRORS_SHOWN:
                break
            keys = data if isinstance(data, dict) else ()
            if data is not None and not (keys and all(re.match(IGNORED_KEY, k) for k in keys)):
                has_item = True
                yield _Source(report, line, data)
    except InvalidInput as error:
        errors.append(LineError(0, str(error)))
    except LineError as error:
        errors.append(error)
    if if_empty and not has_item and not errors:
        errors.append(LineError(0, if_empty))


def _claim_name(name: str, source: _Source, sources: dict[str, _Source]) -> None:
    if (first := sources.setdefault(name, source)) is not source:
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
