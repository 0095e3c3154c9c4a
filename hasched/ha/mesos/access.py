"""How to be let in to Mesos: a credential, and the authority that signs its certificates.

Nothing here decides who is sent the credential; `http` does.
"""

import base64
import json
import re
import ssl
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Self

from hasched import web
from hasched.errors import InvalidInput
from hasched.ha.mesos.interface import NoStream, Rejected

CREDENTIALS_FLAG = "--mesos-credentials-file"
AGENT_CREDENTIALS_FLAG = "--mesos-agent-credentials-file"
CA_FLAG = "--mesos-ca"
MAX_ERROR_BYTES = 500

# Unless LIBPROCESS_SSL_CIPHERS is set, Mesos takes none of the ciphers that Python offers.
_MESOS_CIPHERS = ("AES256-SHA", "AES128-SHA")


@dataclass(frozen=True)
class _Credential:
    principal: str
    secret: str = field(repr=False)

    @property
    def headers(self) -> dict[str, str]:
        pair = f"{self.principal}:{self.secret}"
        return {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}


class MesosAccess:
    def __init__(self) -> None:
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

    def refresh(self) -> None:
        """Takes up a new secret or authority. A file that has become unusable changes nothing."""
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
        """Any host can be an agent, so agents have a credential apart from the masters'."""
        return self._agent_credential.headers if self._agent_credential else {}

    def explain_agent_refusal(self) -> str:
        """For an agent's 401 or 403."""
        if self._agent_credential is None:
            return f"it wants a credential for its files; give one with {AGENT_CREDENTIALS_FLAG}"
        principal = repr(self._agent_credential.principal)
        why = f"it refuses its files to {principal}, from {AGENT_CREDENTIALS_FLAG}"
        return why + self._stale.get(AGENT_CREDENTIALS_FLAG, "")

    def tls_for(self, url: str) -> ssl.SSLContext | None:
        return (self._tls or _system_trust()) if url.startswith("https:") else None

    def explain_refusal(self, status: int, body: bytes) -> str:
        """For a master's 401 or 403."""
        says_why = status == 403 and body
        answered = f"the master answered {status}" + (f": {gist(body)}" if says_why else "")
        if self._credential is None:
            return f"{answered}; it may want a credential, and {CREDENTIALS_FLAG} is not set"
        principal = repr(self._credential.principal)
        if status == 403:
            return f"{answered}; it does not allow this to {principal}, from {CREDENTIALS_FLAG}"
        why = f"{answered}; it refuses the credential of {principal} in {CREDENTIALS_FLAG}"
        if ":" in self._credential.secret:
            why += ", and Mesos's own authenticator takes no secret with a colon"
        return why + self._stale.get(CREDENTIALS_FLAG, "")

    def explain_failure(self, url: str, error: BaseException) -> NoStream:
        """For a request that got no answer. Another replica would fare no better with TLS."""
        cause = web.describe_failure(error)
        if isinstance(failure := web.tls_failure(error), ssl.SSLCertVerificationError):
            advice = f"check {CA_FLAG}" if self._ca else f"name its authority with {CA_FLAG}"
            return Rejected(f"{cause}; {advice}{self._stale.get(CA_FLAG, '')}")
        if failure:
            return Rejected(f"{cause}; check --master and {CA_FLAG}")
        if _hung_up(error):
            # That is all that Mesos does when the two ends disagree about using TLS.
            whether = "does not speak" if url.startswith("https:") else "speaks only"
            return NoStream(f"it hung up; if it {whether} TLS, check --master and {CA_FLAG}")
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


def gist(body: bytes) -> str:
    """The start of an answer, fit for an error. A proxy's may quote the request's headers."""
    return re.sub(r"Basic [\w+/=]+", "Basic ...", body[:MAX_ERROR_BYTES].decode(errors="replace"))


def add_mesos_ciphers(context: ssl.SSLContext) -> ssl.SSLContext:
    """They come last, so a server that knows better ones loses nothing."""
    offered = [cipher["name"] for cipher in context.get_ciphers()]
    context.set_ciphers(":".join([*offered, *_MESOS_CIPHERS]))
    return context


@cache
def _system_trust() -> ssl.SSLContext:
    return add_mesos_ciphers(web.trusting(None))


def _hung_up(error: BaseException | None) -> bool:
    kinds = (ConnectionResetError, ssl.SSLEOFError, ssl.SSLZeroReturnError)
    while error is not None and not isinstance(error, kinds):
        error = error.__cause__ or error.__context__
    return error is not None


def _read(path: Path, flag: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InvalidInput(f"{flag}: cannot read {path}: {error.strerror}") from None


def _parse_credential(content: bytes, source: str) -> _Credential:
    """No error quotes the content."""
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
    if ":" in principal:
        raise InvalidInput(f"{source} has a principal with a colon, which HTTP cannot carry")
    return _Credential(principal, secret)
