"""Loads the certificate that a replica serves, with a clear error for each kind of bad file."""

import base64
import re
import ssl
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NoReturn

from hasched.errors import InvalidInput

_PEM = re.compile(rb"-----BEGIN CERTIFICATE-----(.*?)-----END CERTIFICATE-----", re.DOTALL)
_MISMATCHES = ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED")
_VERSION_TAG = 0xA0
_TWO_DIGIT_YEAR_TAG = 0x17


@dataclass(frozen=True)
class Certificate:
    context: ssl.SSLContext
    expires_at: datetime  # the earliest expiry in the chain


def load_certificate(chain: Path, key: Path) -> Certificate:
    def refuse_to_prompt() -> NoReturn:
        raise InvalidInput(f"--tls-key: {key} is encrypted; give a key that needs no passphrase")

    try:
        blocks = _PEM.findall(_read(chain, "--tls-cert"))
        expires_at = min(_not_after(base64.b64decode(block)) for block in blocks)
    except (ValueError, IndexError):
        raise InvalidInput(f"--tls-cert: {chain} holds no certificate in PEM form") from None
    if b"PRIVATE KEY-----" not in _read(key, "--tls-key"):
        raise InvalidInput(f"--tls-key: {key} holds no private key in PEM form")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(chain, key, refuse_to_prompt)
    except OSError as error:
        reason = getattr(error, "reason", None) or "one of them is damaged"
        if reason in _MISMATCHES:
            raise InvalidInput(
                f"--tls-key: {key} is not the key of the first certificate in {chain}"
            ) from None
        cause = reason.lower().replace("_", " ")
        raise InvalidInput(f"--tls-cert, --tls-key: cannot use {chain}, {key}: {cause}") from None
    return Certificate(context, expires_at)


def _read(path: Path, flag: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InvalidInput(f"{flag}: cannot read {path}: {error.strerror}") from None


def _not_after(der: bytes) -> datetime:
    """RFC 5280, 4.1. `ssl` shows only a peer's dates, and one date is not worth a dependency."""
    [(_, certificate)] = _elements(der)
    signed = _elements(certificate)[0][1]
    _serial, _algorithm, _issuer, validity, *_ = (
        content for tag, content in _elements(signed) if tag != _VERSION_TAG
    )
    _, (tag, time) = _elements(validity)
    if tag == _TWO_DIGIT_YEAR_TAG:
        time = (b"20" if time < b"50" else b"19") + time
    return datetime.strptime(time.decode(), "%Y%m%d%H%M%SZ").replace(tzinfo=UTC)


def _elements(der: bytes) -> list[tuple[int, bytes]]:
    """The tag and content of each, one level deep."""
    elements = []
    while der:
        tag, length, start = der[0], der[1], 2
        if length & 0x80:
            start += length & 0x7F
            length = int.from_bytes(der[2:start])
        elements.append((tag, der[start : start + length]))
        der = der[start + length :]
    return elements
