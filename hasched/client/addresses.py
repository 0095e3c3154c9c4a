"""The replicas' addresses: where they come from, and which ones make sense."""

import ipaddress
import os
import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from hasched.errors import InvalidInput
from hasched.spec.units import quote

DEFAULT_URL = "http://127.0.0.1:8470"

_HOST_NAME = re.compile(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?")


def replica_urls(urls: str | Sequence[str] | None) -> tuple[str, ...]:
    """Base URLs with no repeats, from `urls`, else from HASCHED_URL, else the default."""
    if urls is None:
        urls = os.environ.get("HASCHED_URL", "").strip() or DEFAULT_URL
    listed = (urls if isinstance(urls, str) else ",".join(urls)).split(",")
    found = [_base_url(address.strip()) for address in listed if address.strip()]
    if not found:
        raise InvalidInput(f"no replica's address is given; write one as in {DEFAULT_URL}")
    return tuple(dict.fromkeys(found))


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _base_url(address: str) -> str:
    if "@" in address:
        # The address is left out of the message, as it may hold a password.
        raise InvalidInput("a replica's address cannot hold a user name or a password")
    url = address if "://" in address else f"http://{address}"
    if flaw := _flaw(url):
        raise InvalidInput(
            f"{quote(address)} is not a replica's address: {flaw}; write it as in {DEFAULT_URL}"
        )
    return url.rstrip("/")


def _flaw(url: str) -> str | None:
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
