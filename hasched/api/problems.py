"""Every error leaves the API as an RFC 9457 problem document."""

from http import HTTPMethod, HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.routing import Match

from hasched.documents import Problem
from hasched.errors import Conflict, InvalidInput, InvalidJob, NotFound, Unavailable
from hasched.server.application import Overloaded
from hasched.server.sandbox import AgentFailure

MEDIA_TYPE = "application/problem+json"
RETRY_AFTER_S = 1

_STATUSES = {
    InvalidInput: HTTPStatus.BAD_REQUEST,
    NotFound: HTTPStatus.NOT_FOUND,
    Conflict: HTTPStatus.CONFLICT,
    AgentFailure: HTTPStatus.BAD_GATEWAY,
    Unavailable: HTTPStatus.SERVICE_UNAVAILABLE,
}


def problem(status: int, detail: str, problems: list[str] | None = None) -> Response:
    title = HTTPStatus(status).phrase
    document = Problem(title=title, status=status, detail=detail, problems=problems)
    return problem_response(status, document.model_dump_json(exclude_none=True).encode())


def problem_response(status: int, document: bytes) -> Response:
    response = Response(document, status, media_type=MEDIA_TYPE)
    if status in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE):
        response.headers["Retry-After"] = str(RETRY_AFTER_S)
    return response


def closing_answer(status: int, detail: str) -> bytes:
    """A problem as the bytes of a connection's last answer, for where no route is reached."""
    response = problem(status, detail)
    first = f"HTTP/1.1 {status:d} {HTTPStatus(status).phrase}".encode()
    headers = [b"%b: %b" % header for header in response.raw_headers]
    return b"\r\n".join([first, *headers, b"connection: close", b"", response.body])


def answer_errors_with_problems(app: FastAPI) -> None:
    for kind in (*_STATUSES, RequestValidationError, HTTPException, Overloaded):
        app.add_exception_handler(kind, _explain)


def _allowed_methods(request: Request) -> list[str]:
    """Starlette would name only those of the first route with that path."""
    routes = request.app.router.routes
    return [
        method
        for method in HTTPMethod
        if any(r.matches({**request.scope, "method": method})[0] is Match.FULL for r in routes)
    ]


async def _explain(request: Request, error: Exception) -> Response:
    match error:
        case InvalidJob():
            return problem(HTTPStatus.UNPROCESSABLE_ENTITY, str(error), error.problems)
        case RequestValidationError():
            lines = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()]
            text = "; ".join(lines).encode(errors="replace").decode()
            return problem(HTTPStatus.UNPROCESSABLE_ENTITY, text)
        case HTTPException():
            detail = f"{request.method} {request.url.path!r}: {error.detail}"
            response = problem(error.status_code, detail)
            response.headers.update(error.headers or {})
            if error.status_code == HTTPStatus.METHOD_NOT_ALLOWED:
                response.headers["Allow"] = ", ".join(_allowed_methods(request))
            return response
        case Overloaded():
            return problem(HTTPStatus.TOO_MANY_REQUESTS, "the leader has too many requests waiting")
    return problem(next(s for kind, s in _STATUSES.items() if isinstance(error, kind)), str(error))
