"""Sends a request to the replicas, with failover and retries, and turns problems into exceptions.

A write carries the same Idempotency-Key on every try, which is what makes trying again safe.
"""

import math
import os
import re
import ssl
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import requests
import tenacity
from pydantic import BaseModel, ValidationError

from hasched import web
from hasched.client.sessions import Sessions
from hasched.documents import Problem
from hasched.errors import (
    Conflict,
    Denied,
    EventsLost,
    HaschedError,
    InvalidInput,
    InvalidJob,
    NotFound,
    Unavailable,
)
from hasched.web import is_loopback_url

CONNECT_TIMEOUT_SECONDS = 2.0
# A replica holds a request for 5 s at most. One that is silent for longer is frozen.
READ_TIMEOUT_SECONDS = 7.0
PAUSE_SECONDS = 0.2

_NO_CLUSTER_ADVICE = (
    "Start a cluster on this machine with `hasched dev`, "
    "or name your replicas with --url or HASCHED_URL."
)

Document = TypeVar("Document", bound=BaseModel)

_ERRORS: dict[int, type[HaschedError]] = {
    **dict.fromkeys((400, 413, 415, 422), InvalidInput),
    401: Denied,
    403: Denied,
    404: NotFound,
    409: Conflict,
    410: EventsLost,
    412: Conflict,
}


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: Mapping[str, str | int | None] = field(default_factory=dict)
    body: Mapping[str, object] | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_write(self) -> bool:
        return "Idempotency-Key" in self.headers


class _TryAgain(Exception):
    """This replica gave no answer, but another may, or this one later."""

    def __init__(
        self,
        cause: str,
        *,
        unreachable: bool = False,
        busy: bool = False,
        retry_after: float = 0.0,
        advice: str = "",
    ) -> None:
        super().__init__(cause)
        self.unreachable = unreachable
        self.busy = busy
        self.retry_after = retry_after
        self.advice = advice


def idempotency_header(key: str | None) -> dict[str, str]:
    if key is not None and not re.fullmatch("[!-~]+", key):
        raise InvalidInput("an idempotency key is printable ASCII with no spaces")
    return {"Idempotency-Key": key or f"auto-{uuid.uuid4()}"}


class Transport:
    """Uses the replica that answered last, and moves to the next one when it fails."""

    def __init__(
        self,
        urls: tuple[str, ...],
        token: str | None = None,
        ca: str | os.PathLike[str] | None = None,
        connect_timeout: float | None = None,
    ) -> None:
        self.urls = urls
        self.connect_timeout = math.inf if connect_timeout is None else connect_timeout
        self.sessions = Sessions(urls, token, ca)
        self._current = 0
        self._sessions_by_url = {url: self.sessions.open(url) for url in urls}

    def close(self) -> None:
        for session in self._sessions_by_url.values():
            session.close()

    def send(self, request: Request, answer: type[Document], timeout: float) -> Document:
        attempts = _Attempts(self.urls, timeout, self.connect_timeout)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_TryAgain),
            wait=lambda _: attempts.pause(self.urls[self._current]),
            stop=lambda state: attempts.is_over(state.upcoming_sleep),
            reraise=True,
        )
        try:
            url, response = retrying(self._try_current, request, attempts)
        except _TryAgain:
            raise Unavailable(attempts.explain(is_write=request.is_write)) from None
        if not 200 <= response.status_code < 300:
            raise self.refusal(url, response)
        try:
            return answer.model_validate_json(response.content)
        except ValidationError:
            raise _not_hasched(url, response) from None

    def refusal(self, url: str, response: requests.Response) -> HaschedError:
        """The exception for a response that is not the expected document."""
        if (problem := problem_in(response)) is None:
            return _not_hasched(url, response)
        error = _ERRORS.get(response.status_code, HaschedError)
        if error is InvalidInput and problem.problems:
            return InvalidJob(problem.problems)
        if response.status_code == 401 and not self.sessions.has_token_for(url):
            own = ", or run this as the user who started it" if is_loopback_url(url) else ""
            return Denied(f"{url} needs a token; set HASCHED_TOKEN or HASCHED_TOKEN_FILE{own}")
        return error(f"{url}: {problem.detail}" if error is Denied else problem.detail)

    def _try_current(
        self, request: Request, attempts: "_Attempts"
    ) -> tuple[str, requests.Response]:
        position = self._current
        url = self.urls[position]
        try:
            response = _send_once(self._sessions_by_url[url], url, request, attempts.timeout_s())
            # In an upgrade, a replica that has made no token forwards to a leader that has.
            lacks_token = response.status_code == 401 and not self.sessions.has_token_for(url)
            if lacks_token and any(map(self.sessions.has_token_for, self.urls)):
                raise _TryAgain("it needs a token")
            return url, response
        except _TryAgain as failure:
            attempts.record(url, failure)
            self._current = (position + 1) % len(self.urls)
            raise


def _send_once(
    session: requests.Session, url: str, request: Request, timeout_s: float
) -> requests.Response:
    try:
        response = session.request(
            request.method,
            url + request.path,
            params=request.query,
            json=request.body,
            headers=request.headers,
            timeout=(min(CONNECT_TIMEOUT_SECONDS, timeout_s), timeout_s),
        )
    except requests.RequestException as error:
        raise _retryable(error) from None
    problem = problem_in(response) if not response.ok else None
    # A 502 or 504 with no problem document is a proxy's: the replica behind it is down.
    if response.status_code in ((429, 503) if problem else (429, 502, 503, 504)):
        header = response.headers.get("Retry-After", "")
        raise _TryAgain(
            problem.detail if problem else f"HTTP {response.status_code}",
            busy=response.status_code == 429,
            retry_after=float(header) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header) else 0.0,
        )
    return response


class _Attempts:
    """One request's deadline, and how its attempt at each replica has failed so far."""

    def __init__(self, urls: tuple[str, ...], timeout: float, connect_timeout: float) -> None:
        self._urls = urls
        self._deadline = time.monotonic() + timeout
        self._connect_deadline = time.monotonic() + min(timeout, connect_timeout)
        self._failures: dict[str, _TryAgain] = {}
        self._not_before: dict[str, float] = {}
        self._reached_a_replica = False
        self._only_busy = True

    def record(self, url: str, failure: _TryAgain) -> None:
        self._failures[url] = failure
        self._not_before[url] = time.monotonic() + max(failure.retry_after, PAUSE_SECONDS)
        self._reached_a_replica |= not failure.unreachable
        self._only_busy &= failure.busy or failure.unreachable

    def pause(self, url: str) -> float:
        return max(0.0, self._not_before.get(url, 0.0) - time.monotonic())

    def timeout_s(self) -> float:
        """How long to wait for one replica, so that a frozen one leaves time for the untried."""
        untried = max(1, len(self._urls) - len(self._failures))
        share = (self._deadline - time.monotonic()) / untried
        return max(PAUSE_SECONDS, min(READ_TIMEOUT_SECONDS, share))

    def is_over(self, pause: float) -> bool:
        if self._reached_a_replica or len(self._failures) < len(self._urls):
            return time.monotonic() + pause >= self._deadline
        # Retrying cannot fix a wrong TLS setting.
        is_misconfigured = all(failure.advice for failure in self._failures.values())
        return is_misconfigured or time.monotonic() >= self._connect_deadline

    def explain(self, *, is_write: bool) -> str:
        causes = "".join(f"\n  {url}: {failure}" for url, failure in self._failures.items())
        if not self._reached_a_replica:
            advice = next(
                (f.advice for f in self._failures.values() if f.advice), _NO_CLUSTER_ADVICE
            )
            return f"cannot reach hasched:{causes}\n{advice}"
        if self._only_busy:
            return f"hasched stayed too busy for the request:{causes}"
        doubt = "\nThe request may or may not have taken effect." if is_write else ""
        return f"no leader answered in time:{causes}{doubt}"


def tls_advice(error: BaseException) -> str:
    """How to fix a failure of TLS. Empty for any other error."""
    if isinstance(failure := web.tls_failure(error), ssl.SSLCertVerificationError):
        return (
            "Set HASCHED_TLS_CA to the file of the authority that signs the replicas' "
            "certificates, and call each replica by a name in its certificate."
        )
    return "A replica with no --tls-cert has an http:// address." if failure else ""


def _retryable(error: requests.RequestException) -> _TryAgain:
    if advice := tls_advice(error):
        return _TryAgain(web.describe_failure(error), unreachable=True, advice=advice)
    if isinstance(error, requests.ConnectTimeout):
        return _TryAgain("no connection in time", unreachable=True)
    if isinstance(error, requests.Timeout):
        return _TryAgain("connected, but no answer in time")
    for cause in web.causes_of(error):
        if isinstance(cause, ssl.SSLError):
            break
        if isinstance(cause, OSError) and cause.strerror:
            lost_midway = isinstance(cause, ConnectionResetError | BrokenPipeError | TimeoutError)
            return _TryAgain(cause.strerror, unreachable=not lost_midway)
    return _TryAgain("the connection ended without a whole HTTP answer")


def problem_in(response: requests.Response) -> Problem | None:
    try:
        return Problem.model_validate_json(response.content)
    except ValidationError:
        return None


def _not_hasched(url: str, response: requests.Response) -> HaschedError:
    content_type = response.headers.get("Content-Type", "no content type")
    return HaschedError(
        f"the answer from {url} is not hasched's (HTTP {response.status_code}, {content_type}); "
        "check that the address is a replica's"
    )
