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
            self._file = open(self._directory / "lock", "a+", opener=open_private)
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
    """Only this user can read the file."""
    draft = path.with_name(f"{path.name}.draft")
    with open(draft, "w", opener=open_private) as file:
        file.write(content)
    draft.replace(path)


def open_private(path: str, flags: int) -> int:
    """An `opener` for `open`. It sets mode 0600, also on a file that exists."""
    descriptor = os.open(path, flags, 0o600)
    os.fchmod(descriptor, 0o600)
    return descriptor


def make_private_folder(path: Path) -> None:
    path.mkdir(0o700, parents=True, exist_ok=True)
    path.chmod(0o700)
