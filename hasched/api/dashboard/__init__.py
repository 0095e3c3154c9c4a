"""Serves the dashboard: static files, which read the /v1 API as any other client does."""

import hashlib
import re
from functools import cache
from http import HTTPStatus
from pathlib import Path

from fastapi import APIRouter, Request, Response

from hasched.api.access.origin import ReplicaOrigins
from hasched.errors import NotFound

router = APIRouter(include_in_schema=False)

_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)


@router.api_route("/", methods=["GET", "HEAD"])
async def get_page(request: Request) -> Response:
    origins: ReplicaOrigins = request.scope["replica_origins"]
    # A policy has no way to name an IPv6 address, so only its port is held to.
    sources = [re.sub(r"\[.*\]", "*", origin) for origin in origins.current()]
    connect = " ".join(["connect-src 'self'", *sources])
    return _file(request, "index.html", f"{_POLICY}; {connect}")


@router.api_route("/dashboard/{name}", methods=["GET", "HEAD"])
async def get_asset(request: Request, name: str) -> Response:
    if name not in _files() or name == "index.html":
        raise NotFound(f"the dashboard has no file named {name!r}")
    return _file(request, name, _POLICY)


@cache
def _files() -> dict[str, bytes]:
    """Read all at once, so that an upgrade under a running replica cannot mix two releases."""
    paths = Path(__file__).with_name("static").iterdir()
    return {path.name: path.read_bytes() for path in paths if path.suffix in _MEDIA_TYPES}


def _file(request: Request, name: str, policy: str) -> Response:
    content = _files()[name]
    tag = f'"{hashlib.blake2b(content + policy.encode(), digest_size=12).hexdigest()}"'
    headers = {
        "Cache-Control": "no-cache",
        "Content-Security-Policy": policy,
        "ETag": tag,
        "Referrer-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }
    if tag in request.headers.get("If-None-Match", ""):
        return Response(status_code=HTTPStatus.NOT_MODIFIED, headers=headers)
    return Response(content, headers=headers, media_type=_MEDIA_TYPES[Path(name).suffix])
