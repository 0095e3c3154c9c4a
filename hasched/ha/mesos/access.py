"""The credentials and the certificate authority for Mesos, and the messages for refusals.

Which URLs may be sent the credential is decided in `http`.
"""

import base64
import copy
import json
import re
import ssl
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Self

from hasched import web
from hasched.errors import InvalidInput
from hasched.ha.mesos.ciphers import add_mesos_ciphers
from hasched.ha.mesos.interface import NoStream, Rejected

CREDENTIALS_FLAG = "--mesos-credentials-file"
AGENT_CREDENTIALS_FLAG = "--mesos-agent-credentials-file"
CA_FLAG = "--mesos-ca"
MAX_ERROR_BYTES = 500

_HANG_UPS = (ConnectionResetError, ssl.SSLEOFError, ssl.SSLZeroReturnError)


@dataclass(frozen=True)
class _Credential:
    principal: str
    secret: str = field(repr=False)

    @classmethod
    def checked(cls, principal: str, secret: str, source: str) -> Self:
        if ":" in principal:
            raise InvalidInput(f"{source}: HTTP cannot carry a principal with a colon")
        return cls(principal, secret)

    @property
    def headers(self) -> dict[str, str]:
        pair = f"{self.principal}:{self.secret}"
        return {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}


class MesosAccess:
    def __init__(self) -> None:
        self.credential_source = CREDENTIALS_FLAG  # for messages
        self._credentials_file: Path | None = None
        self._credential: _Credential | None = None
        self._agent_credentials_file: Path | None = None
        self._agent_credential: _Credential | None = None
        self._ca: Path | None = None
        self._ca_content = b""
        self._tls: ssl.SSLContext | None = None
        # By flag: why the file's present content is not in use.
        self._stale: dict[str, str] = {}

    @classmethod
    def load(
        cls,
        credentials_file: Path | None = None,
        ca: Path | None = None,
        agent_credentials_file: Path | None = None,
    ) -> Self:
        access = cls()
        access._credentials_file, access._ca = credentials_file, ca
        access._agent_credentials_file = agent_credentials_file
        access._read_credential()
        access._read_agent_credential()
        access._read_ca()
        return access

    def with_credential(self, principal: str, secret: str) -> Self:
        """A copy that sends this credential to the masters, in place of any from a file."""
        access = copy.copy(self)
        access.credential_source = "the driver's `principal` and `secret`"
        access._credential = _Credential.checked(principal, secret, access.credential_source)
        access._credentials_file, access._stale = None, {}
        return access

    def refresh(self) -> None:
        """Reads the files again. If one has become unusable, its last good content is kept."""
        for flag, read in (
            (CREDENTIALS_FLAG, self._read_credential),
            (AGENT_CREDENTIALS_FLAG, self._read_agent_credential),
            (CA_FLAG, self._read_ca),
        ):
            try:
                read()
                self._stale.pop(flag, None)
            except InvalidInput as error:
                self._stale[flag] = f" (its earlier content is in use, since {error})"

    @property
    def principal(self) -> str | None:
        return self._credential.principal if self._credential else None

    @property
    def has_ca(self) -> bool:
        return self._ca is not None

    @property
    def headers(self) -> dict[str, str]:
        return self._credential.headers if self._credential else {}

    @property
    def agent_headers(self) -> dict[str, str]:
        """Any host can be an agent, so agents are never sent the masters' credential."""
        return self._agent_credential.headers if self._agent_credential else {}

    def explain_agent_refusal(self) -> str:
        """The message for an agent's 401 or 403."""
        if self._agent_credential is None:
            return f"it wants a credential for its files; give one with {AGENT_CREDENTIALS_FLAG}"
        principal = repr(self._agent_credential.principal)
        why = f"it refuses its files to {principal}, from {AGENT_CREDENTIALS_FLAG}"
        return why + self._stale.get(AGENT_CREDENTIALS_FLAG, "")

    def tls_for(self, url: str) -> ssl.SSLContext | None:
        return (self._tls or _system_trust()) if url.startswith("https:") else None

    def explain_refusal(self, status: int, body: bytes) -> str:
        """The message for a master's 401 or 403."""
        says_why = status == 403 and body
        answered = f"the master answered {status}" + (f": {excerpt(body)}" if says_why else "")
        if self._credential is None:
            return f"{answered}; it may want a credential, and {CREDENTIALS_FLAG} is not set"
        principal, source = repr(self._credential.principal), self.credential_source
        if status == 403:
            return f"{answered}; it does not allow this to {principal}, from {source}"
        why = f"{answered}; it refuses the credential of {principal} in {source}"
        if ":" in self._credential.secret:
            why += ", and Mesos's own authenticator takes no secret with a colon"
        return why + self._stale.get(CREDENTIALS_FLAG, "")

    def explain_failure(self, url: str, error: BaseException) -> NoStream:
        """The error for an unanswered request. A TLS failure would hit every replica alike."""
        cause = web.describe_failure(error)
        if isinstance(failure := web.tls_failure(error), ssl.SSLCertVerificationError):
            advice = f"check {CA_FLAG}" if self._ca else f"name its authority with {CA_FLAG}"
            return Rejected(f"{cause}; {advice}{self._stale.get(CA_FLAG, '')}")
        if failure:
            return Rejected(f"{cause}; check the master's URL and {CA_FLAG}")
        if any(isinstance(cause, _HANG_UPS) for cause in web.causes_of(error)):
            # That is all that Mesos does when the two ends disagree about using TLS.
            whether = "does not speak" if url.startswith("https:") else "speaks only"
            return NoStream(f"it hung up; if it {whether} TLS, check its URL and {CA_FLAG}")
        return NoStream(cause)

    def _read_credential(self) -> None:
        if (path := self._credentials_file) is None:
            return
        found = _parse_credential(_read(path, CREDENTIALS_FLAG), f"{CREDENTIALS_FLAG}: {path}")
        if self._credential and found.principal != self._credential.principal:
            raise InvalidInput(f"{path} names another principal, which takes a restart")
        self._credential = found

    def _read_agent_credential(self) -> None:
        if path := self._agent_credentials_file:
            content = _read(path, AGENT_CREDENTIALS_FLAG)
            self._agent_credential = _parse_credential(content, f"{AGENT_CREDENTIALS_FLAG}: {path}")

    def _read_ca(self) -> None:
        if self._ca is None:
            return
        content = _read(self._ca, CA_FLAG)
        if self._tls is None or content != self._ca_content:
            self._tls = add_mesos_ciphers(web.trusting(self._ca, CA_FLAG))
            self._ca_content = content


ANONYMOUS = MesosAccess()


def excerpt(body: bytes) -> str:
    """The start of a response, for an error. It hides a credential that a proxy has echoed."""
    return re.sub(r"Basic [\w+/=]+", "Basic ...", body[:MAX_ERROR_BYTES].decode(errors="replace"))


@cache
def _system_trust() -> ssl.SSLContext:
    return add_mesos_ciphers(web.trusting(None))


def _read(path: Path, flag: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InvalidInput(f"{flag}: cannot read {path}: {error.strerror}") from None


def _parse_credential(content: bytes, source: str) -> _Credential:
    """The errors never quote the content, which holds a secret."""
    try:
        text = content.decode("utf-8-sig").strip()
        if text.startswith("{"):
            document = json.loads(text)
            principal, secret = document["principal"], document["secret"]
        else:
            (line,) = text.splitlines()
            principal, secret = line.split()
        is_usable = all(isinstance(v, str) and v and v.isprintable() for v in (principal, secret))
    except (ValueError, KeyError, RecursionError):
        is_usable = False
    if not is_usable:
        forms = '{"principal": "...", "secret": "..."}, or one line: PRINCIPAL SECRET'
        raise InvalidInput(f"{source} must hold {forms}")
    return _Credential.checked(principal, secret, source)
