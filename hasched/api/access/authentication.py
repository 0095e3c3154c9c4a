"""Lets a request through only with a token that allows it, before any of its body is read.

The rule goes by method and path and knows nothing of the routes, so a new route is guarded unless
it is listed here as open.
"""

import re
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hasched.api.access import tokens
from hasched.api.access.credentials import ReloadedFile
from hasched.api.problems import problem
from hasched.ha.election.http_peers import PRESENCE_PATH

CHALLENGE = "WWW-Authenticate"

_OPEN = re.compile(f"/|/dashboard/[^/]+|/healthz|/readyz|{PRESENCE_PATH}")
# A POST only because it has a body. It changes nothing, and shows no more than a read does.
_PLAN = re.compile("/v1/jobs/[^/]+/plan")
_BACKUP = "/v1/cluster/backup"
_NOT_LOCAL = (
    "the token is not the one that this replica made, which `hasched token show` prints; "
    "commands find that one unless HASCHED_TOKEN or HASCHED_TOKEN_FILE is set"
)


class _Revoked(Exception):
    pass


def scope_needed(method: str, path: str) -> tokens.Scope | None:
    if method not in ("GET", "HEAD"):
        return "read" if method == "POST" and _PLAN.fullmatch(path) else "admin"
    if _OPEN.fullmatch(path):
        return None
    # By prefix, since a router may take a path with a newline after it for the path itself.
    return "admin" if path.startswith(_BACKUP) else "read"


class TokenGuard:
    """Middleware that checks the token, and puts its name in the request's scope as `by`."""

    def __init__(
        self, app: ASGIApp, known: ReloadedFile[tuple[tokens.Token, ...]], is_local: bool
    ) -> None:
        self._is_local = is_local
        self._app = app
        self._known = known

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (needed := scope_needed(scope.get("method", ""), scope["path"])) is None:
            await self._app(scope, receive, send)
            return
        result = self._authenticate(Headers(scope=scope), needed)
        if isinstance(result, Response):
            await result(scope, receive, send)
            return
        scope["by"] = result.name
        try:
            await self._app(scope, receive, self._until_revoked(result, send))
        except* _Revoked:
            await send({"type": "http.response.body"})

    def _authenticate(self, headers: Headers, needed: tokens.Scope) -> tokens.Token | Response:
        scheme, _, secret = headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            hint = "; `hasched token show` prints it" if self._is_local else ""
            return _refusal(HTTPStatus.UNAUTHORIZED, f"this request needs a bearer token{hint}")
        if (token := tokens.identify(self._known.current, secret.strip())) is None:
            detail = (
                _NOT_LOCAL if self._is_local else "the token is not in this replica's tokens file"
            )
            return _refusal(HTTPStatus.UNAUTHORIZED, detail, 'error="invalid_token"')
        if not token.allows(needed):
            detail = f"the token {token.name!r} may only read; this needs the scope `{needed}`"
            parameters = 'error="insufficient_scope"', f'scope="{needed}"'
            return _refusal(HTTPStatus.FORBIDDEN, detail, *parameters)
        return token

    def _until_revoked(self, token: tokens.Token, send: Send) -> Send:
        """Ends an event stream at its next event or heartbeat once its token is removed."""
        is_stream = False

        async def checked(message: Message) -> None:
            nonlocal is_stream
            if message["type"] == "http.response.start":
                kind = Headers(scope=message).get("Content-Type", "")
                is_stream = kind.startswith("text/event-stream")
            elif is_stream and token not in self._known.current:
                raise _Revoked
            await send(message)

        return checked


def _refusal(status: HTTPStatus, detail: str, *parameters: str) -> Response:
    response = problem(status, detail)
    response.headers[CHALLENGE] = ", ".join(['Bearer realm="hasched"', *parameters])
    return response
