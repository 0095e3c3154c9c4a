"""A working directory: one owner at a time, and files that are never seen half written."""

import fcntl
import os
from pathlib import Path
from typing import Self

from hasched.errors import Conflict, InvalidInput


class DirectoryLock:
    """Creates the directory and holds it. The kernel frees the lock however its owner dies."""

    def __init__(self, directory: Path, owner: str) -> None:
        self._directory = directory
        self._owner = owner

    def __enter__(self) -> Self:
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            self._file = (self._directory / "lock").open("a+")
        except OSError as error:
            raise InvalidInput(f"Cannot use {self._directory}: {error.strerror}.") from None
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            with self._file:
                self._file.seek(0)
                raise Conflict(
                    f"{self._directory} is in use by another {self._owner} "
                    f"(process {self._file.read().strip()}). Stop it, or choose another --dir."
                ) from None
        self._file.truncate(0)
        print(os.getpid(), file=self._file, flush=True)
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()


def replace_text(path: Path, content: str) -> None:
    draft = path.with_name(f"{path.name}.draft")
    draft.write_text(content)
    draft.replace(path)
