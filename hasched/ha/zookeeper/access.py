"""Credentials for ZooKeeper (digest passwords, SASL and TLS), and the ACL for new nodes."""

import base64
import hashlib
import re
import ssl
from dataclasses import dataclass, field
from enum import IntFlag
from pathlib import Path
from typing import NoReturn, Self

from hasched.errors import InvalidInput
from hasched.web import trusting

# In an auth file, this line stands for the clients that have no password yet.
ANYONE = "world:anyone"
# ASCII only: the server reads a password in its own locale.
_CREDENTIAL = re.compile(r"[!-9;-~]+:[!-~][ -~]*")


class Rights(IntFlag):
    READ = 1
    WRITE = 2
    CREATE = 4
    DELETE = 8
    ADMIN = 16
    ALL = 31


@dataclass(frozen=True)
class Grant:
    """One entry of an ACL."""

    scheme: str
    id: str = field(repr=False)  # for a digest, it holds the password's hash
    rights: Rights = Rights.ALL

    @property
    def is_for_anyone(self) -> bool:
        return self.scheme == "world"

    def __str__(self) -> str:
        who = self.id.partition(":")[0] if self.scheme == "digest" else self.id
        letters = "".join(str(right.name)[0].lower() for right in self.rights)
        return f"{self.scheme}:{who}:{letters}"


Acl = frozenset[Grant]
OPEN: Acl = frozenset({Grant("world", "anyone")})


@dataclass(frozen=True)
class Tls:
    ca: Path
    cert: Path | None = None
    key: Path | None = None  # None when it is in `cert`

    def context(self) -> ssl.SSLContext:
        """Reads the files again. The context trusts `ca` alone, and checks the host's name."""
        context = trusting(self.ca, "--zk-tls-ca")
        for flag, path in (("cert", self.cert), ("key", self.key)):
            if path:
                _read(path, f"--zk-tls-{flag}")  # OpenSSL would not say which file it missed
        if self.cert:
            try:
                context.load_cert_chain(self.cert, self.key, self._refuse_passphrase)
            except OSError:
                raise InvalidInput(
                    f"--zk-tls-cert and --zk-tls-key: expected a PEM certificate in {self.cert}, "
                    f"and the key that belongs to it in {self.key or self.cert}"
                ) from None
        return context

    def _refuse_passphrase(self) -> NoReturn:
        raise InvalidInput(f"--zk-tls-key: {self.key or self.cert} must not need a passphrase")


@dataclass(frozen=True)
class SaslLogin:
    """A DIGEST-MD5 login, for a user in the servers' JAAS file."""

    user: str
    password: str = field(repr=False)

    @classmethod
    def load(cls, path: Path) -> Self:
        lines = _read_credentials(path, "--zk-sasl-file")
        if len(lines) != 1 or lines == [ANYONE]:
            raise InvalidInput(f"--zk-sasl-file: {path} must hold exactly one USER:PASSWORD")
        user, _, password = lines[0].partition(":")
        return cls(user, password)


@dataclass(frozen=True)
class ZooKeeperAccess:
    credentials: tuple[str, ...] = field(default=(), repr=False)  # each `user:password`
    acl: Acl = OPEN  # of every node that this client creates
    tls: Tls | None = None
    sasl: SaslLogin | None = None

    @classmethod
    def load(
        cls,
        auth_file: Path | None = None,
        tls_ca: Path | None = None,
        tls_cert: Path | None = None,
        tls_key: Path | None = None,
        sasl_file: Path | None = None,
    ) -> Self:
        if tls_key and not tls_cert:
            raise InvalidInput("--zk-tls-key needs --zk-tls-cert")
        if tls_cert and not tls_ca:
            raise InvalidInput("--zk-tls-cert needs --zk-tls-ca, which turns TLS on")
        if tls := Tls(tls_ca, tls_cert, tls_key) if tls_ca else None:
            tls.context()
        sasl = SaslLogin.load(sasl_file) if sasl_file else None
        lines = _read_credentials(auth_file, "--zk-auth-file") if auth_file else []
        credentials = tuple(line for line in lines if line != ANYONE)
        if auth_file and not credentials and not sasl:
            raise InvalidInput(f"--zk-auth-file: {auth_file} holds no USER:PASSWORD")
        acl = frozenset(map(_grant_to, credentials))
        if sasl:
            acl |= {Grant("sasl", sasl.user)}
        return cls(credentials, acl | OPEN if ANYONE in lines or not acl else acl, tls, sasl)

    @property
    def has_credentials(self) -> bool:
        return bool(self.credentials or self.sasl)

    @property
    def flags(self) -> str:
        """The flags that its credentials come from, for messages."""
        if self.sasl and self.credentials:
            return "--zk-auth-file and --zk-sasl-file"
        return "--zk-sasl-file" if self.sasl else "--zk-auth-file"

    @property
    def protects(self) -> bool:
        """Whether the nodes that this client creates are closed to those with no password."""
        return not self.acl & OPEN


ANONYMOUS = ZooKeeperAccess()


def _read(path: Path, flag: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InvalidInput(f"{flag}: cannot read {path}: {error.strerror}") from None


def _read_credentials(path: Path, flag: str) -> list[str]:
    text = _read(path, flag).decode("utf-8-sig", errors="replace")
    credentials = []
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if line and not line.startswith("#"):
            if not _CREDENTIAL.fullmatch(line):
                # The line is not echoed, since it may be a password.
                raise InvalidInput(f"{flag}: line {number} of {path} is not USER:PASSWORD in ASCII")
            credentials.append(line)
    return credentials


def _grant_to(credential: str) -> Grant:
    # Not the scheme `auth`, which would also admit whoever shows the same client certificate.
    digest = base64.b64encode(hashlib.sha1(credential.encode()).digest()).decode()
    return Grant("digest", f"{credential.partition(':')[0]}:{digest}")
