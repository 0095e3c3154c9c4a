"""What a webhook's name, URL and signing secret may be. No error quotes a URL or a secret."""

import base64
import re
from urllib.parse import urlsplit

from hasched.errors import InvalidInput
from hasched.spec.values import JOB_NAME, MAX_NAME_LENGTH

MAX_URL_LENGTH = 2_000
MAX_KINDS = MAX_JOBS = 100
MIN_KEY_BYTES, MAX_KEY_BYTES = 24, 64

_SECRET_PREFIX = "whsec_"


def checked_name(name: str) -> str:
    if len(name) > MAX_NAME_LENGTH or not re.fullmatch(JOB_NAME, name):
        raise InvalidInput(
            f"a webhook's name has up to {MAX_NAME_LENGTH} lower-case letters, digits, '.', '_' "
            "and '-', and starts with a letter or digit"
        )
    return name


def checked_url(url: str) -> str:
    if len(url) > MAX_URL_LENGTH or not re.fullmatch(r"[!-\[\]-~]*", url):
        raise InvalidInput(
            f"a webhook's URL has up to {MAX_URL_LENGTH:,} ASCII characters, with no space or '\\'"
        )
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InvalidInput(
            "a webhook's URL has the form https://HOST/PATH or http://HOST:PORT/PATH"
        )
    return url


def signing_key(secret: str) -> bytes:
    """The key in a secret, which is written as the Standard Webhooks specification says."""
    try:
        key = base64.b64decode(secret.removeprefix(_SECRET_PREFIX), validate=True)
    except ValueError:
        key = b""
    if not secret.startswith(_SECRET_PREFIX) or not MIN_KEY_BYTES <= len(key) <= MAX_KEY_BYTES:
        raise InvalidInput(
            f"a signing secret is {_SECRET_PREFIX} and then {MIN_KEY_BYTES} to {MAX_KEY_BYTES} "
            f'bytes in base64; make one with: echo "{_SECRET_PREFIX}$(openssl rand -base64 32)"'
        )
    return key
