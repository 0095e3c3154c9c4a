"""How a user's commands find the credentials of that user's own servers on this machine.

A server on loopback publishes its credential in a private folder, under its address, and holds a
lock on that file. The kernel frees the lock however the server ends, so whoever takes the port
afterwards is sent nothing.
"""

import contextlib
import fcntl
import hmac
import os
import re
import secrets
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Literal, Self

from hasched.errors import HaschedError

# A replica publishes its token, and `hasched dev` the path of its ZooKeeper's auth file.
Kind = Literal["replica", "zookeeper"]

DEV_STORE = "/hasched"


def private_folder() -> Path:
    """A fixed path, so that every terminal finds the same one and a user needs no home."""
    return Path(f"/tmp/hasched-{os.geteuid()}")


class Publication:
    """A server's credential file. While it is empty, the server takes no connections."""

    def __init__(self, kind: Kind, host: str, port: int) -> None:
        self._name = f"{kind}-{host}-{port}"
        self._files = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self.publish("")
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    def publish(self, content: str) -> None:
        with _writing() as folder:
            self._file, draft = _locked_draft(folder, os.fsencode(content))
            self._files.enter_context(self._file)
            os.replace(draft, folder / self._name)

    def withdraw(self) -> None:
        # Through the open file, since the name may belong to the next server by now.
        self._file.truncate(0)


def published(kind: Kind, host: str, port: int) -> str | None:
    """The credential of this user's live server at that address, or None if there is none."""
    folder = private_folder()
    with contextlib.suppress(OSError, ValueError):
        if _is_private(folder):
            with (folder / f"{kind}-{host}-{port}").open("rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return os.fsdecode(file.read())
    return None


def dev_zk_auth_file(zk_url: str) -> Path | None:
    """The auth file of this user's running `hasched dev`, if `zk_url` is its store."""
    match = re.fullmatch(rf"zk://(?:127\.0\.0\.1|localhost):([0-9]+){DEV_STORE}", zk_url)
    found = published("zookeeper", "127.0.0.1", int(match[1])) if match else None
    return Path(found) if found else None


@contextlib.contextmanager
def user_key() -> Iterator[bytes]:
    """The secret that this user's tokens are derived from. The first replica makes it."""
    with _writing() as folder:
        file, draft = _locked_draft(folder, secrets.token_bytes(32))
        with file, contextlib.suppress(FileExistsError):
            os.link(draft, folder / "key")
        os.unlink(draft)
        key = (folder / "key").open("rb")
    with key:
        # systemd's cleaning of /tmp skips a locked file.
        fcntl.flock(key, fcntl.LOCK_SH)
        yield key.read()


def cluster_token(key: bytes, store_id: str) -> str:
    """The token that this user's replicas of one store share. It is valid for no other store."""
    return _derive(key, store_id)


def read_only_token(token: str) -> str:
    """A weaker token for the dashboard's link, which a browser keeps in its history."""
    return _derive(token.encode(), "read")


def _derive(key: bytes, purpose: str) -> str:
    return "hasched_" + hmac.digest(key, purpose.encode(), "sha256")[:24].hex()


def _is_private(folder: Path) -> bool:
    found = folder.lstat()
    is_own = found.st_uid == os.geteuid()
    return is_own and stat.S_ISDIR(found.st_mode) and not found.st_mode & 0o077


@contextlib.contextmanager
def _writing() -> Iterator[Path]:
    folder = private_folder()
    try:
        with contextlib.suppress(FileExistsError):
            folder.mkdir(0o700)
        if not _is_private(folder):
            raise HaschedError(f"{folder} is not a folder that only this user can open; remove it")
        yield folder
    except OSError as error:
        raise HaschedError(f"cannot keep a token in {folder}: {error.strerror}") from None


def _locked_draft(folder: Path, content: bytes) -> tuple[BinaryIO, str]:
    descriptor, draft = tempfile.mkstemp(dir=folder)
    file = os.fdopen(descriptor, "wb", buffering=0)
    fcntl.flock(file, fcntl.LOCK_EX)
    file.write(content)
    return file, draft
