"""How a route reaches the replica: to read committed state, to submit a command, and to page."""

import base64
import heapq
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Query, Request, Response
from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from hasched.api import problems
from hasched.api.access.rights import Caller
from hasched.api.access.rules import Subject
from hasched.api.forwarding import Identified
from hasched.api.routes.answers import V1
from hasched.errors import InvalidInput
from hasched.ha.application import NotLeading
from hasched.scheduler.model import requests
from hasched.scheduler.view import View
from hasched.server.application import JobLeader, JobReplica
from hasched.spec.job import Job as Spec
from hasched.spec.job import parse_job
from hasched.spec.names import namespace_of, short_name
from hasched.spec.sections.base import Section

MAX_PAGE = 1_000

Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]
Key = tuple[Any, ...]


class Arguments(BaseModel):
    """The body of an action. It may be left out when nothing in it is required."""

    model_config = ConfigDict(extra="forbid", strict=True)

    @field_validator("*", mode="before")
    @classmethod
    def _take_whole_numbers(cls, value: object) -> object:
        """To JSON and its schemas, 3.0 is 3, and some languages write it so."""
        return list(map(_whole, value)) if isinstance(value, list) else _whole(value)


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


A = TypeVar("A", bound=Arguments)


def caller_of(request: Request) -> Caller:
    caller: Caller = request.scope["caller"]
    return caller


# Each gives what the guard has checked. Its parameter is there for the OpenAPI document.


async def _full_name(request: Request, name: str) -> str:
    return caller_of(request).target or name


async def _task_id(request: Request, task_id: str) -> str:
    return caller_of(request).target or task_id


FullName = Annotated[str, Depends(_full_name)]
TaskId = Annotated[str, Depends(_task_id)]


def replica_of(request: Request) -> JobReplica:
    replica: JobReplica = request.app.state.replica
    return replica


def leader_of(request: Request) -> JobLeader:
    if (leader := replica_of(request).leader) is None:
        raise NotLeading
    return leader


def reading(request: Request) -> AbstractAsyncContextManager[View]:
    return leader_of(request).controller.reading()


async def submit(
    request: Request, command: requests.Command, *, fingerprint: bytes | None = None
) -> Response:
    """`fingerprint` replaces the request's own, which is a plain hash of its body."""
    identified: Identified = request.scope["identified"]
    caller = caller_of(request)
    asked = requests.Request(
        command,
        identified.key,
        fingerprint or identified.fingerprint,
        caller.name,
        caller.confined_to,
    )
    status, body = await leader_of(request).controller.submit(asked, V1)
    if status >= 400:
        return problems.problem_response(status, body)
    return Response(body, status, media_type="application/json")


async def refuse_unknown_query(request: Request) -> None:
    """A misspelt parameter would otherwise change what a request does, with no sign of it."""
    if not request.url.path.startswith("/v1/"):
        return
    known = [parameter.alias for parameter in request.scope["route"].dependant.query_params]
    # On an action that concerns the whole cluster, it would promise a limit that does not exist.
    if request.method == "GET" or request.scope["rule"].subject is not Subject.CLUSTER:
        known.append("namespace")
    if unknown := [name for name in request.query_params if name not in known]:
        taken = ", ".join(known) or "none"
        raise InvalidInput(f"unknown query parameter {unknown[0]!r}; this route takes {taken}")


def json_body(request: Request) -> object:
    """Whatever the Content-Type says, since `curl -d` gets that wrong."""

    def mapping(pairs: list[tuple[str, object]]) -> dict[str, object]:
        if len(members := dict(pairs)) < len(pairs):
            raise ValueError("an object has the same key twice")
        return members

    try:
        return json.loads(request.scope["identified"].body or b"{}", object_pairs_hook=mapping)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"the body is not valid JSON: {error}") from None


def job_body(request: Request, name: str) -> Spec:
    """The body's job, which must be the one with this full name."""
    body, short, namespace = json_body(request), short_name(name), namespace_of(name)
    if isinstance(body, dict):
        body = {"name": short, **body}
        if body.get("namespace") is None:
            body["namespace"] = namespace
    spec = parse_job(body)
    if spec.namespace != namespace:
        raise InvalidInput(
            f"the body names the namespace {spec.namespace!r}, but the request names {namespace!r}"
        )
    if spec.full_name != name:
        raise InvalidInput(
            f"the body names the job {spec.full_name!r}, but the path names {name!r}"
        )
    return spec


def arguments(request: Request, kind: type[A]) -> A:
    try:
        return kind.model_validate(json_body(request))
    except ValidationError as error:
        lines = [f"{'.'.join(map(str, e['loc'])) or 'body'}: {e['msg']}" for e in error.errors()]
        raise InvalidInput("; ".join(lines)) from None


def documented(body: type[BaseModel], *, required: bool = False) -> dict[str, object]:
    """The OpenAPI description of a body that its route reads for itself."""
    # A job's schema is large, so the document holds it once. So it does a namespace's.
    reference = {"$ref": f"#/components/schemas/{body.__name__}"}
    schema = reference if issubclass(body, Section) else body.model_json_schema()
    content = {"application/json": {"schema": schema}}
    return {"requestBody": {"required": required, "content": content}}


def page(keys: Iterable[Key], cursor: str | None, limit: int) -> tuple[list[Key], str | None]:
    """A cursor holds the last key, so it stays good when rows or leaders come and go."""
    with _after(cursor) as after:
        chosen = heapq.nsmallest(limit + 1, (key for key in keys if key > after))
    if len(chosen) <= limit:
        return chosen, None
    return chosen[:limit], cursor_after(chosen[limit - 1])


def cursor_after(key: Key) -> str:
    return base64.urlsafe_b64encode(json.dumps(key).encode()).decode()


def page_candidates(leading: Mapping[str, int], cursor: str | None, limit: int) -> list[str]:
    """The rows that can be on the page, going by the first part of each one's key alone."""
    with _after(cursor) as after:
        first = after[0] if after else -1
        later = heapq.nsmallest(limit + 1, [value for value in leading.values() if value > first])
        last = later[-1] if later else first
        return [row for row, value in leading.items() if first <= value <= last]


@contextmanager
def _after(cursor: str | None) -> Iterator[Key]:
    """A forged cursor may show itself only when it is compared."""
    try:
        yield tuple(json.loads(base64.urlsafe_b64decode(cursor))) if cursor else ()
    except (ValueError, TypeError, RecursionError):
        raise InvalidInput("the cursor is not one that this list gave out") from None
