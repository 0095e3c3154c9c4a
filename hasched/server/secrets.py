"""Keeps the secrets folder in memory, so that neither a launch nor a takeover waits for a disk.

No value may reach a log, an error or a repr, so a problem is told in our own words.
"""

import asyncio
import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path

from structlog.typing import FilteringBoundLogger

from hasched.spec.values import MAX_TEXT_BYTES, secret_name

READ_EVERY_S = 2.0


class _Unusable(Exception):
    pass


class SecretsFolder(Mapping[str, str]):
    """The usable secrets by name, as last read."""

    def __init__(self, path: Path, logger: FilteringBoundLogger) -> None:
        self._path = path
        self._logger = logger
        self._values: dict[str, str] = {}
        self._problems: dict[Path, str] = {}

    def __getitem__(self, name: str) -> str:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    async def read(self) -> None:
        self._values, problems = await asyncio.to_thread(_read_folder, self._path)
        for path, problem in problems.items():
            if problem != self._problems.get(path):
                self._logger.warning("cannot use secret", path=str(path), cause=problem)
        self._problems = problems

    async def keep_reading(self) -> None:
        while True:
            await asyncio.sleep(READ_EVERY_S)
            await self.read()


def _read_folder(folder: Path) -> tuple[dict[str, str], dict[Path, str]]:
    values: dict[str, str] = {}
    problems: dict[Path, str] = {}
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        return values, {folder: f"cannot list the folder: {error.strerror}"}
    for path in paths:
        try:
            name = secret_name(path.name)
        except ValueError:
            continue  # no job can name it; such is the `..data` that Kubernetes links through
        try:
            values[name] = _read_value(path)
        except OSError as error:
            problems[path] = f"cannot read it: {error.strerror}"
        except _Unusable as problem:
            problems[path] = str(problem)
    return values, problems


def _read_value(path: Path) -> str:
    # Without O_NONBLOCK, opening a named pipe would wait for a writer.
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise _Unusable("it is not a regular file")
        data = file.read(MAX_TEXT_BYTES + 2).removesuffix(b"\n")
    if len(data) > MAX_TEXT_BYTES:
        raise _Unusable(f"it has more than {MAX_TEXT_BYTES:,} bytes")
    if b"\0" in data:
        raise _Unusable("it holds a NUL, which no variable can")
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise _Unusable("it is not UTF-8") from None
