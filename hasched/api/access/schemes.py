"""Finds the token in an Authorization header.

Marathon's clients send HTTP basic or `token=`, which only its routes take. A browser remembers a
basic password and sends it unasked, so the native API and the dashboard must never accept one. On
Marathon's routes, the origin check refuses another site's writes, and no page can read the answers.
"""

import base64

BASIC_CHALLENGE = 'Basic realm="hasched"'


def takes_marathons_schemes(path: str) -> bool:
    return path.startswith("/v2/")


def secret_in(header: str, path: str) -> str | None:
    """None if the header has no scheme that this path takes."""
    scheme, _, rest = header.partition(" ")
    if scheme.lower() == "bearer":
        return rest.strip()
    if not takes_marathons_schemes(path):
        return None
    if scheme.lower().startswith("token="):
        return header.partition("=")[2].strip()
    return _password(rest.strip()) if scheme.lower() == "basic" else None


def _password(encoded: str) -> str:
    """The user's name is ignored, since the token says who it is."""
    try:
        return base64.b64decode(encoded, validate=True).decode().partition(":")[2].strip()
    except ValueError:
        return ""
