"""Finds and validates the replicas' addresses."""

import os
import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from hasched.errors import InvalidInput
from hasched.spec.units import quote
from hasched.web import is_loopback_url

DEFAULT_URL = "http://127.0.0.1:8470"

_HOST_NAME = re.compile(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?")


def replica_urls(
    urls: str | Sequence[str] | None,
    token: str | None = None,
    ca: str | os.PathLike[str] | None = None,
) -> tuple[str, ...]:
    """Base URLs with no repeats, from `urls`, else from HASCHED_URL, else the default.

    An address with no scheme means https:// if there is an authority to verify it with, or a token
    that would leave this machine. `token` and `ca` default to their variables, as for a client.
    """
    if token is None:
        token = os.environ.get("HASCHED_TOKEN") or os.environ.get("HASCHED_TOKEN_FILE")
    has_token, has_ca = bool(token), bool(ca or os.environ.get("HASCHED_TLS_CA"))
    if urls is None:
        default = DEFAULT_URL.removeprefix("http://") if has_token else DEFAULT_URL
        urls = os.environ.get("HASCHED_URL", "").strip() or default
    listed = (urls if isinstance(urls, str) else ",".join(urls)).split(",")
    found = [_base_url(each.strip(), has_token, has_ca) for each in listed if each.strip()]
    if not found:
        raise InvalidInput(f"no replica's address is given; write one as in {DEFAULT_URL}")
    return tuple(dict.fromkeys(found))


def why_not_to_contact(advertised: str, given: Sequence[str]) -> str | None:
    """Why an address that a replica advertises must not be sent the user's token, or None."""
    if advertised in given:
        return None
    if is_loopback_url(advertised) and not any(map(is_loopback_url, given)):
        return f"{advertised} is its own host's loopback"
    if not is_encrypted(advertised) and any(map(is_encrypted, given)):
        return f"{advertised} has no TLS"
    return None


def is_encrypted(url: str) -> bool:
    return url.lower().startswith("https:")


def _base_url(address: str, has_token: bool, has_ca: bool) -> str:
    if "@" in address:
        # The address is left out of the message, as it may hold a password.
        raise InvalidInput("a replica's address cannot hold a user name or a password")
    url = address if "://" in address else f"http://{address}"
    if reason := _why_invalid(url):
        raise InvalidInput(
            f"{quote(address)} is not a replica's address: {reason}; write it as in {DEFAULT_URL}"
        )
    scheme, _, rest = url.partition("://")
    if "://" not in address and (has_ca or (has_token and not is_loopback_url(url))):
        scheme = "https"
    return f"{scheme.lower()}://{rest.rstrip('/')}"


def _why_invalid(url: str) -> str | None:
    if re.search(r"[\s?#\\]", url) or not url.isprintable():
        return "it holds a space, '?', '#' or another character that does not belong"
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return "its host or port is malformed"
    if parts.scheme not in ("http", "https"):
        return "it must start with http:// or https://"
    host = parts.hostname or ""
    # A bare number would be taken for an IP address, where a port was surely meant.
    if host.isdigit() or not (":" in host or _HOST_NAME.fullmatch(host)):
        return "it has no valid host"
    return "its port is 0" if port == 0 else None
