"""Keeps the secrets folder in memory, so that neither a launch nor a takeover waits for a disk.

No value may reach a log, an error or a repr, so a problem is told in our own words.
"""

import asyncio
import os
import re
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path

from structlog.typing import FilteringBoundLogger

from hasched.spec.names import DEFAULT_NAMESPACE, full_name
from hasched.spec.secret import decode_value
from hasched.spec.values import MAX_TEXT_BYTES, NAMESPACE_NAME, secret_name

READ_EVERY_S = 2.0


class SecretsFolder(Mapping[str, str]):
    """The usable secrets by full name, as last read. Each namespace has a folder of its name."""

    def __init__(self, path: Path, logger: FilteringBoundLogger) -> None:
        self._path = path
        self._logger = logger
        self._values: dict[str, str] = {}
        self.changed_at_ns: dict[str, int] = {}
        self._problems: dict[Path, str] = {}

    def __getitem__(self, name: str) -> str:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    async def read(self) -> None:
        files, problems = await asyncio.to_thread(_read_folder, self._path)
        self._values = {name: value for name, (value, _) in files.items()}
        self.changed_at_ns = {name: at_ns for name, (_, at_ns) in files.items()}
        for path, problem in problems.items():
            if problem != self._problems.get(path):
                self._logger.warning("cannot use secret", path=str(path), cause=problem)
        self._problems = problems

    async def keep_reading(self) -> None:
        while True:
            await asyncio.sleep(READ_EVERY_S)
            await self.read()


def _read_folder(top: Path) -> tuple[dict[str, tuple[str, int]], dict[Path, str]]:
    files: dict[str, tuple[str, int]] = {}
    problems: dict[Path, str] = {}
    # The top comes first, so its files win over those in a folder named `default`.
    folders = [(top, DEFAULT_NAMESPACE)]
    for folder, namespace in folders:
        try:
            paths = sorted(folder.iterdir())
        except OSError as error:
            problems[folder] = f"cannot list the folder: {error.strerror}"
            continue
        for path in paths:
            try:
                name = full_name(namespace, secret_name(path.name))
            except ValueError:
                continue  # no job can name it; such is the `..data` that Kubernetes links through
            try:
                if folder == top and re.fullmatch(NAMESPACE_NAME, path.name) and path.is_dir():
                    folders.append((path, path.name))
                else:
                    files.setdefault(name, _read_file(path))
            except OSError as error:
                problems[path] = f"cannot read it: {error.strerror}"
            except ValueError as problem:
                problems[path] = str(problem)
    return files, problems


def _read_file(path: Path) -> tuple[str, int]:
    """Its value and its change time, which no copying tool can preserve."""
    # Without O_NONBLOCK, opening a named pipe would wait for a writer.
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        if not stat.S_ISREG((status := os.fstat(file.fileno())).st_mode):
            raise ValueError("it is not a regular file")
        return decode_value(file.read(MAX_TEXT_BYTES + 2).removesuffix(b"\n")), status.st_ctime_ns
