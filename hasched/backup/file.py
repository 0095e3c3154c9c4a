"""Reads and writes backup files. A write replaces the file atomically, or not at all."""

import io
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hasched.backup.format import MAGIC, Backup, UnusableBackup, decode, encode, parts
from hasched.backup.tables import WORK_TABLES
from hasched.errors import Conflict, HaschedError, InvalidInput


def read_backup(path: Path) -> Backup:
    with opened(path) as file:
        return decode(file, str(path))


@contextmanager
def opened(path: Path) -> Iterator[io.BufferedReader]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None


def require_place(path: Path) -> Path:
    """Checks that a backup may be written to `path`, and returns that with links resolved."""
    target = Path(os.path.realpath(path))
    try:
        if target.exists() and not target.is_file():
            raise InvalidInput(f"cannot write a backup to {path}: it is not a regular file")
        if not target.parent.is_dir():
            raise InvalidInput(f"cannot write a backup to {path}: its folder does not exist")
        if target.exists() and not MAGIC.startswith(_first_bytes(target)):
            raise InvalidInput(f"cannot write a backup to {path}: it holds something else")
    except OSError as error:
        raise InvalidInput(f"cannot write a backup to {path}: {error.strerror}") from None
    return target


def write_backup(path: Path, backup: Backup) -> None:
    target = require_place(path)
    _require_no_loss(target, backup)
    try:
        # mkstemp gives mode 0600. A backup holds tasks' commands and environments.
        descriptor, name = tempfile.mkstemp(".part", ".hasched-backup-", target.parent)
        draft = Path(name)
        try:
            with open(descriptor, "wb") as file:
                file.writelines(encode(backup.header, backup.batches))
                file.flush()
                os.fsync(file.fileno())
            with draft.open("rb") as written:
                for _ in parts(written, f"just written for {path}"):
                    pass
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
        _sync_folder(target.parent)
    except OSError as error:
        raise HaschedError(f"cannot write a backup to {path}: {error.strerror}") from None


def _require_no_loss(target: Path, backup: Backup) -> None:
    """Refuses to overwrite a backup that may be the only way to recover a lost store."""
    new, is_empty = backup.header, not _holds_work(backup)
    try:
        with target.open("rb") as file:
            old = next(parts(file, str(target))).header
        if old.store_id == new.store_id and old.position > new.position:
            loss = f"a later state of this store (entry {old.position}, against {new.position})"
        elif old.store_id != new.store_id and is_empty and _holds_work(read_backup(target)):
            loss = "another store's work, and this store has none"
        else:
            return
    except (OSError, UnusableBackup):
        return  # there is no earlier backup, or it is unusable
    raise Conflict(f"{target} was not replaced: it holds {loss}. Move it away, or use another name")


def _holds_work(backup: Backup) -> bool:
    return any(row.table in WORK_TABLES for row in backup.rows())


def _first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(len(MAGIC))


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
