"""The tokens file: a line for each token, `NAME SCOPE TOKEN`, and `#` starts a comment.

SCOPE is `admin` or `read` for the whole cluster, or else like `write:shop` or `read:shop,blog`.

Any word of a faulty line may be a token, so an error gives the line's number and never its text.
"""

import hashlib
import hmac
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from hasched.api.access.rights import ADMIN, Rights
from hasched.errors import InvalidInput
from hasched.local_access import read_only_token

# 128 bits, if they are random hex digits. That is why a fast hash with no salt is enough.
MIN_LENGTH = 32
NAME_RULE = "1 to 64 letters, digits, '.', '_', '@' or '-', the first a letter or digit"

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._@-]{0,63}")
_BEARER = re.compile(r"[A-Za-z0-9._~+/-]+=*")  # RFC 6750
_HASHED = "sha256:"


@dataclass(frozen=True)
class Token:
    name: str
    rights: Rights
    digest: bytes = field(repr=False)
    line: int = field(default=0, compare=False)


def is_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text))


def issue(name: str, rights: Rights) -> tuple[str, str]:
    """A new token, and its line for the file. The prefix lets a scanner spot one that leaks."""
    secret = "hasched_" + secrets.token_hex(24)
    return secret, f"{name} {rights.word} {_HASHED}{_digest(secret).hex()}"


def local_tokens(secret: str) -> tuple[Token, ...]:
    """What a replica with no tokens file accepts, given the token that it made."""
    reader = _digest(read_only_token(secret))
    return Token("local", ADMIN, _digest(secret)), Token("dashboard", Rights("read"), reader)


def identify(tokens: Iterable[Token], secret: str) -> Token | None:
    """The token that `secret` is, or None. The comparison takes constant time."""
    digest = _digest(secret)
    matches = [token for token in tokens if hmac.compare_digest(token.digest, digest)]
    # The length is checked here too, because a hash in the file may be of a short token.
    return matches[0] if matches and len(secret) >= MIN_LENGTH else None


def read_tokens(path: Path) -> tuple[Token, ...]:
    try:
        return parse_tokens(path.read_bytes(), path)
    except OSError as error:
        raise InvalidInput(f"--tokens-file: cannot read {path}: {error.strerror}") from None


def parse_tokens(content: bytes, path: Path) -> tuple[Token, ...]:
    tokens: list[Token] = []
    line_of: dict[str | bytes, int] = {}
    for number, line in enumerate(content.decode("utf-8-sig", "replace").split("\n"), 1):
        if not (words := line.partition("#")[0].split()):
            continue
        try:
            token = _token(words, number)
            for what, value in (("name", token.name), ("token", token.digest)):
                if (first := line_of.setdefault(value, number)) != number:
                    raise ValueError(f"line {first} has the same {what}")
        except ValueError as error:
            raise InvalidInput(f"--tokens-file: {path}, line {number}: {error}") from None
        tokens.append(token)
    return tuple(tokens)


def _token(words: list[str], line: int) -> Token:
    if len(words) != 3:
        raise ValueError("expected three words, NAME SCOPE TOKEN, with no spaces inside SCOPE")
    name, scope, secret = words
    if not is_name(name):
        raise ValueError(f"a name has {NAME_RULE}")
    return Token(name, Rights.parse(scope), _stored_digest(secret), line)


def _stored_digest(word: str) -> bytes:
    if word.startswith(_HASHED):
        if not re.fullmatch("[0-9a-fA-F]{64}", digits := word.removeprefix(_HASHED)):
            raise ValueError(f"expected 64 hex digits after `{_HASHED}`")
        return bytes.fromhex(digits)
    if len(word) < MIN_LENGTH or not _BEARER.fullmatch(word):
        raise ValueError(
            f"a token has at least {MIN_LENGTH} letters, digits or any of . _ ~ + / -; "
            "`hasched token add` makes one"
        )
    return _digest(word)


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()
