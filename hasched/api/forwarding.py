"""Middleware that forwards each request to the leader, and retries it across a failover.

A write that has no Idempotency-Key is given one here. Sending a request again is then always
safe, so a change of leader costs the client a moment and not an error.

The caller's token goes along, and the leader checks it again: replicas have no rights of their own.
The request is held to what both replicas allow it, even if the leader asks for no token.
"""

import asyncio
import functools
import hashlib
import json
import re
import ssl
import uuid
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from http import HTTPStatus

import requests
from pydantic import ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hasched import web
from hasched.api.access.authentication import AT_MOST, CHALLENGE
from hasched.api.access.rights import Caller
from hasched.api.problems import problem
from hasched.documents import Problem
from hasched.ha.application import NotLeading
from hasched.ha.election.http_peers import PRESENCE_PATH
from hasched.proto.store_pb2 import Candidate
from hasched.server.application import JobReplica
from hasched.server.status import known_leader

MAX_BODY_BYTES = 1024 * 1024
MAX_HELD_REQUESTS = 512
HOLD_S = 5.0
# Shorter, so that the standby is still waiting when the leader says why it gave up.
HOLD_FORWARDED_S = 4.5
RETRY_S = 0.05
FORWARDED = "Hasched-Forwarded"
# On a 503 that a route gave as leader. Any other 503 may end with a change of leader.
FROM_LEADER = "Hasched-From-Leader"
KEY = "Idempotency-Key"
DEPLOYMENT_ID = "Marathon-Deployment-Id"

_NEVER_FORWARDED = (
    "/v1/cluster",
    "/v1/cluster/backup",
    "/v1/cluster/checks",
    "/v1/cluster/epochs",
    "/v1/discovery",
    "/v1/events",
    "/v1/events/recent",
    "/v2/events",
    PRESENCE_PATH,
)
_VALID_KEY = re.compile(r"[ -~]{1,255}")
_REQUEST_HEADERS = ("Accept", "Authorization", "Content-Type", "If-Match")
_RESPONSE_HEADERS = (
    "Content-Type",
    "ETag",
    "Allow",
    "Retry-After",
    "Location",
    CHALLENGE,
    DEPLOYMENT_ID,
)


@dataclass(frozen=True)
class Identified:
    """A request with its body read, and the key and fingerprint that identify a repeat of it."""

    request: Request
    body: bytes = field(repr=False)
    key: str

    @property
    def caller(self) -> Caller:
        caller: Caller = self.request.scope["caller"]
        return caller

    @property
    def target(self) -> str:
        path, query = self.request.scope["raw_path"], self.request.scope["query_string"]
        return bytes(path + b"?" + query if query else path).decode("latin-1")

    @property
    def fingerprint(self) -> bytes:
        request = self.request
        asked = [request.method, request.scope["path"], request.query_params.multi_items()]
        head = json.dumps([*asked, request.headers.get("If-Match")]).encode()
        return hashlib.blake2b(head + self.body, digest_size=16).digest()


@dataclass
class _Pending:
    """A request that waits for a leader's answer."""

    identified: Identified
    # By start ID, why each leader's last try failed.
    failures: dict[str, str] = field(default_factory=dict)


class Forwarding:
    def __init__(
        self, app: ASGIApp, replica: JobReplica, tls: Callable[[], ssl.SSLContext]
    ) -> None:
        self._app = app
        self._replica = replica
        self._tls = tls
        # TLS connections are reused, since a handshake costs more than a request. A reloaded
        # authority is a new context, and so gets a new session.
        self._tls_session = functools.lru_cache(maxsize=1)(web.direct_session)
        self._pending_count = 0
        self._pending_of: Counter[frozenset[str] | None] = Counter()  # by the token's namespaces

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        if not path.startswith(("/v1/", "/v2/")) or path in _NEVER_FORWARDED:
            await self._app(scope, receive, send)
            return
        try:
            outcome = await self._identify(Request(scope, receive))
        except ClientDisconnect:
            return
        if isinstance(outcome, Identified):
            outcome = await self._hold(outcome)
        await outcome(scope, receive, send)

    async def _identify(self, request: Request) -> Identified | Response:
        # Forwarding would resolve these, and so act on another path than the one that was named.
        if {".", ".."} & set(request.scope["path"].split("/")):
            return problem(HTTPStatus.NOT_FOUND, "no route has '.' or '..' in its path")
        key = request.headers.get(KEY, f"auto-{uuid.uuid4()}")
        if not _VALID_KEY.fullmatch(key):
            return problem(
                HTTPStatus.BAD_REQUEST, f"{KEY} takes 1 to 255 printable ASCII characters"
            )
        body = bytearray()
        async for piece in request.stream():
            body += piece
            if len(body) > MAX_BODY_BYTES:
                detail = f"a request's body has at most {MAX_BODY_BYTES:,} bytes"
                return problem(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, detail)
        return Identified(request, bytes(body), key)

    async def _hold(self, identified: Identified) -> Response:
        # A team is refused once it has as many open as are still free, so others still get in.
        team = identified.request.scope["team"]
        if (self._pending_of[team] if team else 0) >= MAX_HELD_REQUESTS - self._pending_count:
            return problem(HTTPStatus.TOO_MANY_REQUESTS, "this replica has too many requests open")
        self._pending_count += 1
        self._pending_of[team] += 1
        pending = _Pending(identified)
        hold_s = HOLD_FORWARDED_S if FORWARDED in identified.request.headers else HOLD_S
        try:
            async with asyncio.timeout(hold_s):
                return await self._until_answered(pending)
        except TimeoutError:
            detail = f"gave up after {hold_s:g} s: {self._why_unanswered(pending)}"
            return problem(HTTPStatus.SERVICE_UNAVAILABLE, detail)
        finally:
            self._pending_count -= 1
            self._pending_of -= Counter([team])  # which forgets a zero

    def _why_unanswered(self, pending: _Pending) -> str:
        leader, trouble = known_leader(self._replica), self._replica.trouble
        if leader is None:
            return trouble or "there is no leader"
        if failure := pending.failures.get(leader.start_id):
            return "; ".join(filter(None, [trouble, f"the leader, {leader.name}, {failure}"]))
        return trouble or f"the leader, {leader.name}, has not answered"

    async def _until_answered(self, pending: _Pending) -> Response:
        replica, identified = self._replica, pending.identified
        while True:
            leader = known_leader(replica)
            response = None
            if replica.leader:
                response = await self._answer_here(identified)
            elif leader and FORWARDED in identified.request.headers:
                return problem(HTTPStatus.SERVICE_UNAVAILABLE, f"{leader.name} leads now")
            elif leader:
                response = await self._forward(pending, leader)
            if response is not None:
                return response
            if known_leader(replica) == leader:
                await replica.changed(RETRY_S)

    async def _answer_here(self, identified: Identified) -> Response | None:
        messages: list[Message] = []

        async def receive() -> Message:
            return {"type": "http.request", "body": identified.body}

        async def collect(message: Message) -> None:
            messages.append(message)

        try:
            await self._app(
                {**identified.request.scope, "identified": identified}, receive, collect
            )
        except NotLeading:
            return None
        response = Response(b"".join(m["body"] for m in messages[1:]), messages[0]["status"])
        response.raw_headers = messages[0]["headers"]
        if response.status_code == HTTPStatus.SERVICE_UNAVAILABLE:
            response.raw_headers.append((FROM_LEADER.lower().encode(), b"1"))
        return response

    async def _forward(self, pending: _Pending, leader: Candidate) -> Response | None:
        identified = pending.identified
        given = identified.request.headers
        headers = {name: given[name] for name in _REQUEST_HEADERS if name in given}
        headers[AT_MOST] = identified.caller.rights.word
        is_encrypted = leader.url.startswith("https:")
        # A leader that lacks TLS may lack tokens too, while both are being rolled out.
        is_downgrade = identified.request.scope["scheme"] == "https" and not is_encrypted
        if (
            is_downgrade
            and identified.body
            and identified.request.scope["path"].startswith("/v1/secrets/")
        ):
            return _cannot_forward(leader, "it serves no TLS, so the secret would be exposed")
        if is_downgrade:
            headers.pop("Authorization", None)
        sending = asyncio.create_task(
            web.request(
                identified.request.method,
                leader.url + identified.target,
                timeout_s=HOLD_S,
                session=self._tls_session(self._tls(), MAX_HELD_REQUESTS) if is_encrypted else None,
                data=identified.body,
                headers={**headers, KEY: identified.key, FORWARDED: "1"},
            )
        )
        # A frozen leader would never answer, so its replacement ends the wait.
        replaced = asyncio.create_task(self._until_replaced(leader))
        try:
            await asyncio.wait([sending, replaced], return_when=asyncio.FIRST_COMPLETED)
        finally:
            replaced.cancel()
            was_cancelled = sending.cancel()
        if was_cancelled:
            return None
        if failure := web.tls_failure(sending.exception()):
            return _cannot_forward(leader, web.describe_failure(failure))
        if isinstance(sending.exception(), requests.RequestException):
            pending.failures[leader.start_id] = f"cannot be reached at {leader.url}"
            return None
        answer = sending.result()
        if answer.status_code == HTTPStatus.SERVICE_UNAVAILABLE and (
            FROM_LEADER not in answer.headers
        ):
            pending.failures[leader.start_id] = f"says: {_detail(answer)}"
            return None
        if answer.status_code == HTTPStatus.UNAUTHORIZED and is_downgrade:
            return _cannot_forward(leader, "it serves no TLS, so the token would be exposed")
        if CHALLENGE in answer.headers and "by" in identified.request.scope:
            return _refused_by_leader_alone(leader, answer)
        passed_on = {
            name: answer.headers[name] for name in _RESPONSE_HEADERS if name in answer.headers
        }
        return Response(answer.content, answer.status_code, passed_on)

    async def _until_replaced(self, leader: Candidate) -> None:
        while known_leader(self._replica) == leader:
            await self._replica.changed(HOLD_S)


def _detail(answer: requests.Response) -> str:
    try:
        return Problem.model_validate_json(answer.content).detail
    except ValidationError:  # from a proxy between the replicas
        return HTTPStatus(answer.status_code).phrase


def _cannot_forward(leader: Candidate, cause: str) -> Response:
    """Waiting would not help, but another replica may, and a 503 sends the client there."""
    detail = f"cannot forward to the leader, {leader.name}, at {leader.url}: {cause}"
    return problem(HTTPStatus.SERVICE_UNAVAILABLE, detail)


def _refused_by_leader_alone(leader: Candidate, answer: requests.Response) -> Response:
    detail = (
        f"this replica accepts the token, but the leader, {leader.name}, does not; "
        "their tokens files differ"
    )
    response = problem(answer.status_code, detail)
    response.headers[CHALLENGE] = answer.headers[CHALLENGE]
    return response
