"""Adds and removes tokens. Each edit replaces the file atomically, and keeps its other lines."""

import contextlib
import fcntl
import os
import stat
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from hasched.api.access.rights import Rights, Scope
from hasched.api.access.tokens import (
    NAME_RULE,
    Token,
    is_name,
    issue,
    parse_tokens,
    read_tokens,
)
from hasched.errors import Conflict, HaschedError, InvalidInput, NotFound
from hasched.spec.values import namespace_name


def add_token(path: Path, name: str, scope: Scope, namespaces: Collection[str] = ()) -> str:
    """Returns the token itself, which is kept nowhere."""
    if not is_name(name):
        raise InvalidInput(f"a token's name has {NAME_RULE}")
    rights = _rights(scope, namespaces)
    with _editing(path) as target:
        content = target.read_bytes() if target.exists() else b"# NAME SCOPE TOKEN\n"
        if any(token.name == name for token in parse_tokens(content, path)):
            raise Conflict(f"{path} has a token named {name} already; choose another name")
        secret, line = issue(name, rights)
        if content and not content.endswith(b"\n"):
            content += b"\n"
        _replace(target, content + line.encode() + b"\n")
    return secret


def remove_token(path: Path, name: str) -> Token:
    with _editing(path) as target:
        found = [token for token in read_tokens(path) if token.name == name]
        if not found:
            # What was typed is left out, as it may be the token and not its name.
            raise NotFound(f"{path} has no token of that name; see `hasched token list`")
        lines = target.read_bytes().split(b"\n")
        del lines[found[0].line - 1]
        _replace(target, b"\n".join(lines))
    return found[0]


def _rights(scope: Scope, namespaces: Collection[str]) -> Rights:
    if scope == "write" and not namespaces:
        raise InvalidInput("--scope write needs a --namespace, such as `--namespace default`")
    if scope == "admin" and namespaces:
        raise InvalidInput("admin is for the whole cluster; with --namespace, use --scope write")
    try:
        return Rights(scope, frozenset(map(namespace_name, namespaces)) or None)
    except ValueError as error:
        raise InvalidInput(f"--namespace: {error}") from None


@contextlib.contextmanager
def _editing(path: Path) -> Iterator[Path]:
    """Locks the folder, since the file is replaced. A lost removal would leave a token alive."""
    target = Path(os.path.realpath(path))
    try:
        folder = os.open(target.parent, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield target
            os.fsync(folder)
        finally:
            os.close(folder)
    except OSError as error:
        raise HaschedError(f"--tokens-file: cannot change {path}: {error.strerror}") from None


def _replace(target: Path, content: bytes) -> None:
    descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
    try:
        with open(descriptor, "wb") as file:
            if target.exists():
                # Root often edits a file that the replica's user must still be able to read.
                old = target.stat()
                os.fchown(descriptor, old.st_uid, old.st_gid)
                os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, target)
    except BaseException:
        os.unlink(draft)
        raise
