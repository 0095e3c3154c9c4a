"""The OpenAPI document, and the job file's JSON Schema.

FastAPI sees a route's parameters and its answer. The errors and headers that the middleware
adds are described here, for all routes at once.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

from fastapi import APIRouter, Depends, FastAPI
from fastapi.responses import JSONResponse

from hasched.api.access.authentication import CHALLENGE
from hasched.api.access.rules import Subject, rule_for
from hasched.api.forwarding import KEY, MAX_BODY_BYTES
from hasched.api.problems import MEDIA_TYPE
from hasched.api.routes.replica import refuse_unknown_query
from hasched.documents import Problem
from hasched.spec.namespace import Namespace
from hasched.spec.schema import job_file_schema, job_schema
from hasched.spec.values import NAMESPACE_NAME

Node = dict[str, Any]

router = APIRouter(prefix="/v1", tags=["jobs"], dependencies=[Depends(refuse_unknown_query)])

DESCRIPTION = (
    "Any replica takes any request. Errors are RFC 9457 problem documents. "
    "Later releases may add fields to an answer, so ignore those that you do not know."
)

_ERRORS = {
    "400": "The request is wrong in itself, such as by an unknown query parameter.",
    "401": "The token is missing, or is not in the tokens file.",
    "403": "The token lacks the scope or the namespace, or the `Origin` is another site's, "
    "or the `Host` is not one of this replica's names.",
    "404": "Something that the request names does not exist.",
    "409": "The request does not fit the present state. Nothing was changed.",
    "410": "The events after that one are no longer kept, or it is another store's.",
    "412": "The job is not at the version in `If-Match`. Nothing was changed.",
    "413": f"The body has more than {MAX_BODY_BYTES:,} bytes.",
    "422": f"A parameter or the job is invalid, or the `{KEY}` was used for another request.",
    "429": "Too much is waiting. Send the same request again later.",
    "502": "The task's agent did not give what was asked of it.",
    "503": "No leader answered in time, or this replica is not ready. "
    f"A write may or may not have happened: send it again with the same `{KEY}`.",
}
_ALWAYS_ANSWERED = ("/v1/cluster", "/v1/cluster/epochs", "/v1/events/recent")
_RETRY_AFTER = {"description": "In seconds.", "required": True, "schema": {"type": "integer"}}
_CHALLENGE = {"description": "As in RFC 6750.", "required": True, "schema": {"type": "string"}}
_TOKEN = {
    "type": "http",
    "scheme": "bearer",
    "description": "From `hasched token add`. `admin` includes `write`, which includes `read`. "
    "`write` holds in the token's namespaces, and `read` there or in all. "
    "A replica with no `--tokens-file` asks for none.",
}
_IDEMPOTENCY_KEY = {
    "name": KEY,
    "in": "header",
    "description": "A repeat with the same key gets the first answer, from any leader.",
    "schema": {"type": "string", "pattern": "^[!-~]([ -~]*[!-~])?$", "maxLength": 255},
}
_NAMESPACE = {
    "name": "namespace",
    "in": "query",
    "schema": {"type": "string", "pattern": f"^([*]|{NAMESPACE_NAME})$"},
}
_NAMESPACE_MEANINGS = {
    Subject.NAME: "Left out or `*`, it is `default`. A full name, as `web@shop`, wins over it.",
    Subject.JOB_FILE: "Left out or `*`, it is the body's, or `default`. A full name wins over it.",
    Subject.LIST: "Only this one, or with `*` all that the token may read. "
    "Left out, it is `default` if the token may read that, and otherwise `*`.",
    Subject.OVERVIEW: "Only this one. Left out or `*`, all that the token may read.",
}
_NO_CONSTRAINTS = {"type", "default", "description"}
_PARAMETER_DESCRIPTIONS = {
    "name": "Its name.",
    "task_id": "A task's `id`.",
    "limit": "The most on one page.",
    "cursor": "The `next` of the page before.",
}


@router.get("/schema/job", response_model=dict[str, Any])
async def get_job_schema() -> JSONResponse:
    """The JSON Schema of a job file, for editors."""
    return JSONResponse(job_file_schema())


def complete_openapi(app: FastAPI, *, has_tokens: bool) -> None:
    generate = app.openapi
    app.openapi = cache(lambda: _completed_document(generate(), has_tokens))  # type: ignore[method-assign]


def _completed_document(document: Node, has_tokens: bool) -> Node:
    schemas = document["components"]["schemas"]
    for fastapis_own in ("HTTPValidationError", "ValidationError"):
        schemas.pop(fastapis_own, None)
    schemas["Problem"] = Problem.model_json_schema()
    schemas["Job"] = job = job_schema()
    job["required"].remove("name")
    job["examples"] = [{"kind": "batch", "instances": 2, "command": "echo hello"}]
    name = job["properties"]["name"]
    name["description"] += " If it is given, it must be the name in the path."
    schemas["Namespace"] = Namespace.model_json_schema()
    schemas["Namespace"]["required"].remove("name")
    document["components"]["securitySchemes"] = {"token": _TOKEN}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            # A plan is posted for the sake of its body, and changes nothing.
            is_write = method != "get" and not path.endswith("/plan")
            _describe_parameters(operation, is_write)
            rule = rule_for(method.upper(), path)
            if has_tokens and rule.scope:
                operation["security"] = [{"token": [rule.scope]}]
            _describe_answers(operation, {*_usual_errors(path, operation, is_write)})
            if meaning := _NAMESPACE_MEANINGS.get(rule.subject):
                operation.setdefault("parameters", []).append(_NAMESPACE | {"description": meaning})
    # What FastAPI cannot tell of a stream: each message's data.
    stream = document["paths"]["/v1/events"]["get"]["responses"]["200"]
    stream["description"] = "The `data` of each message that has no `event` is an Event."
    return document


def _describe_parameters(operation: Node, is_write: bool) -> None:
    for parameter in operation.get("parameters", ()):
        schema = parameter["schema"]
        schema.pop("title", None)
        # A parameter can be left out, but there is no way to write null in a URL.
        kinds = [kind for kind in schema.get("anyOf", ()) if kind != {"type": "null"}]
        if len(kinds) == 1:
            del schema["anyOf"]
            schema.update(kinds[0])
        if parameter["name"] in _PARAMETER_DESCRIPTIONS:
            parameter.setdefault("description", _PARAMETER_DESCRIPTIONS[parameter["name"]])
    if is_write:
        operation.setdefault("parameters", []).append(_IDEMPOTENCY_KEY)


def _usual_errors(path: str, operation: Node, is_write: bool) -> Iterator[str]:
    """The statuses that follow from a route's form. A route lists others in its `responses`."""
    yield "403"
    if "security" in operation:
        yield "401"
    if path.startswith(("/v1/", "/metrics")):
        yield "400"
    if not path.startswith("/v1/"):
        return
    if "{" in path:
        yield "404"
    parameters = operation.get("parameters", ())
    if is_write or "requestBody" in operation:
        yield from ("409", "413", "422")
    elif any(_can_be_invalid(parameter["schema"]) for parameter in parameters):
        yield "422"
    if path.endswith("/output"):
        yield "502"
    if path not in _ALWAYS_ANSWERED:
        yield from ("429", "503")


def _can_be_invalid(schema: Node) -> bool:
    return schema.get("type") != "string" or bool(schema.keys() - _NO_CONSTRAINTS)


def _describe_answers(operation: Node, errors: set[str]) -> None:
    answers = operation["responses"]
    answers.pop("422", None)
    for status in errors | (answers.keys() & _ERRORS.keys()):
        answers[status] = {
            "description": _ERRORS[status],
            "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
        }
        if status in ("429", "503"):
            answers[status]["headers"] = {"Retry-After": _RETRY_AFTER}
        if status == "401":
            answers[status]["headers"] = {CHALLENGE: _CHALLENGE}
    operation["responses"] = dict(sorted(answers.items()))
