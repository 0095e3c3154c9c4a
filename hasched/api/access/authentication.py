"""Lets a request through only with a token that allows it. Every replica on its way checks it."""

from functools import cached_property
from http import HTTPStatus

from fastapi import FastAPI
from fastapi.routing import RouteContext, iter_route_contexts
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hasched.api.access import schemes, tokens
from hasched.api.access.authorization import authorize, check_scope
from hasched.api.access.credentials import ReloadedFile
from hasched.api.access.rights import ADMIN, Rights
from hasched.api.access.rules import CLOSED, Rule, Subject, rule_for
from hasched.api.problems import problem
from hasched.errors import Denied, InvalidInput
from hasched.scheduler.model.lookup import job_with

CHALLENGE = "WWW-Authenticate"
# What a forwarding replica's own file allows the token. It can only narrow, so it needs no proof.
AT_MOST = "Hasched-At-Most"

_NOT_LOCAL = (
    "the token is not the one that this replica made, which `hasched token show` prints; "
    "commands find that one unless HASCHED_TOKEN or HASCHED_TOKEN_FILE is set"
)
# Who every caller is on a replica that asks for no token.
_ANYONE = tokens.Token("", ADMIN, b"")


class _Revoked(Exception):
    pass


class TokenGuard:
    """Middleware that adds `caller` and `rule` to a request's scope.

    It also adds the token's name as `by`, and as `team` its namespaces, by which room is shared.
    """

    def __init__(
        self,
        app: ASGIApp,
        api: FastAPI,
        known: ReloadedFile[tuple[tokens.Token, ...]] | None,
        is_local: bool,
    ) -> None:
        self._is_local = is_local
        self._app = app
        self._api = api
        self._known = known

    def _job_with(self, task_or_volume_id: str) -> str | None:
        return job_with(self._api.state.replica.log.state, task_or_volume_id)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        rule, path = self._match(scope["method"], scope["path"])
        if rule.scope is None:
            await self._app(scope, receive, send)
            return
        request = Request(scope, receive)
        token = self._authenticate(request.headers, scope["path"])
        if isinstance(token, Response):
            if schemes.takes_marathons_schemes(scope["path"]):
                # Some clients send a password only once they are asked for one.
                token.headers[CHALLENGE] = schemes.BASIC_CHALLENGE
            await token(scope, receive, send)
            return
        if token.name:
            scope["by"] = token.name
        app, body = self._app, b""
        try:
            rights = _narrowed(token.rights, request.headers)
            if rule.subject is Subject.JOB_FILE:
                check_scope(token.name, rights, rule)  # so as not to wait for the body
                body = await request.body()
                receive = _replaying(body)
            query = request.query_params
            scope["caller"] = authorize(
                token.name, rights, rule, path or {}, query, body, self._job_with
            )
        except Denied as error:
            parameters = 'error="insufficient_scope"', f'scope="{rule.scope}"'
            app = _refusal(HTTPStatus.FORBIDDEN, str(error), *parameters)
            scope["refusal"] = str(error)  # for the log
            if path is None:
                app = problem(HTTPStatus.NOT_FOUND, f"no route takes {request.method} of this path")
        except InvalidInput as error:
            app = problem(HTTPStatus.BAD_REQUEST, str(error))
        except ClientDisconnect:
            return
        scope["rule"], scope["team"] = rule, token.rights.namespaces
        try:
            await app(scope, receive, self._until_revoked(token, send))
        except* _Revoked:
            await send({"type": "http.response.body"})

    @cached_property
    def _routes(self) -> list[RouteContext]:
        return list(iter_route_contexts(self._api.routes))

    def _match(self, method: str, path: str) -> tuple[Rule, dict[str, str] | None]:
        """The rule and the path's parameters for the route that the router will choose, if any."""
        methods = {method, "GET"} if method == "HEAD" else {method}
        for route in self._routes:
            if methods & (route.methods or set()) and (found := route.path_regex.match(path)):
                return rule_for(method, route.path or ""), found.groupdict()
        return CLOSED, None

    def _authenticate(self, headers: Headers, path: str) -> tokens.Token | Response:
        if self._known is None:
            return _ANYONE
        if (secret := schemes.secret_in(headers.get("Authorization", ""), path)) is None:
            hint = "; `hasched token show` prints it" if self._is_local else ""
            return _refusal(HTTPStatus.UNAUTHORIZED, f"this request needs a bearer token{hint}")
        if (token := tokens.identify(self._known.current, secret)) is None:
            detail = (
                _NOT_LOCAL if self._is_local else "the token is not in this replica's tokens file"
            )
            return _refusal(HTTPStatus.UNAUTHORIZED, detail, 'error="invalid_token"')
        return token

    def _until_revoked(self, token: tokens.Token, send: Send) -> Send:
        """Ends an event stream before its next event once its token is removed or changed."""
        if (known := self._known) is None:
            return send
        is_stream = False

        async def checked(message: Message) -> None:
            nonlocal is_stream
            if message["type"] == "http.response.start":
                kind = Headers(scope=message).get("Content-Type", "")
                is_stream = kind.startswith("text/event-stream")
            elif is_stream and token not in known.current:
                raise _Revoked
            await send(message)

        return checked


def _narrowed(rights: Rights, headers: Headers) -> Rights:
    try:
        rights &= Rights.parse(headers.get(AT_MOST, ADMIN.word))
    except ValueError as error:
        raise InvalidInput(f"{AT_MOST}: {error}") from None
    if rights.namespaces == frozenset():
        raise Denied("the replicas give the token different namespaces")
    return rights


def _replaying(body: bytes) -> Receive:
    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    return receive


def _refusal(status: HTTPStatus, detail: str, *parameters: str) -> Response:
    response = problem(status, detail)
    response.headers[CHALLENGE] = ", ".join(['Bearer realm="hasched"', *parameters])
    return response
