"""The routes for messages to and from a task's custom executor."""

import base64
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import ConfigDict, Field

from hasched import documents, views
from hasched.api.routes.replica import (
    MAX_PAGE,
    Arguments,
    Limit,
    TaskId,
    arguments,
    cursor_after,
    documented,
    page,
    reading,
    refuse_unknown_query,
    submit,
)
from hasched.envelope import MAX_MESSAGE_BYTES
from hasched.errors import InvalidInput
from hasched.scheduler.model import requests
from hasched.scheduler.model.lookup import find_attempt
from hasched.scheduler.model.state import key_of

# The leader schedules nothing while it builds a page, so a page of large messages ends early.
MAX_PAGE_BYTES = 1024 * 1024

_BASE64 = "^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"

router = APIRouter(
    prefix="/v1/tasks/{task_id}/messages",
    tags=["tasks"],
    dependencies=[Depends(refuse_unknown_query)],
)


class Send(Arguments):
    """Either `text` or `data_base64`."""

    model_config = ConfigDict(
        json_schema_extra={
            "oneOf": [
                {"required": [key], "properties": {key: {"type": "string"}}}
                for key in ("text", "data_base64")
            ]
        }
    )

    text: str | None = Field(default=None, description="Sent as UTF-8.")
    data_base64: str | None = Field(default=None, json_schema_extra={"pattern": _BASE64})
    plain: bool = Field(
        default=False, description="Send the bytes as they are, once, with no acknowledgement."
    )


@router.post(
    "",
    status_code=202,
    response_model=documents.Message,
    openapi_extra=documented(Send, required=True),
)
async def send_message(request: Request, task_id: TaskId) -> Response:
    """Answers once the message is stored, or with 429 while too many are undelivered."""
    body = arguments(request, Send)
    if len(data := _data_of(body)) > MAX_MESSAGE_BYTES:
        raise InvalidInput(f"a message has at most {MAX_MESSAGE_BYTES:,} bytes, not {len(data):,}")
    return await submit(request, requests.Send(task_id, data, body.plain))


@router.get("")
async def list_messages(
    request: Request,
    task_id: TaskId,
    after: Annotated[int, Query(ge=0, description="Only messages with a higher `id`.")] = 0,
    direction: documents.Direction | None = None,
    limit: Limit = MAX_PAGE,
    cursor: str | None = None,
) -> documents.MessagePage:
    """Oldest first. They are kept up to a limit, so a gap in the IDs is what was forgotten."""
    async with reading(request) as view:
        state = view.state
        numbers = state.index.messages.numbers.of(find_attempt(state, task_id).id)
        records = {n: state.messages[key_of(task_id, n)] for n in numbers if n > after}
        if direction:
            outward = direction == "to_executor"
            records = {n: each for n, each in records.items() if each.to_executor == outward}
        keys, more = page(((number,) for number in records), cursor, limit)
        messages, size = [], 0
        for (number,) in keys:
            if (size := size + len(records[number].data)) > MAX_PAGE_BYTES:
                more = cursor_after((number - 1,))
                break
            messages.append(views.message(state, records[number]))
        return documents.MessagePage(messages=messages, next=more)


def _data_of(body: Send) -> bytes:
    try:
        if body.text is not None and body.data_base64 is None:
            return body.text.encode()
        if body.data_base64 is not None and body.text is None:
            return base64.b64decode(body.data_base64, validate=True)
    except UnicodeEncodeError:
        raise InvalidInput("text: it holds half of a surrogate pair; use data_base64") from None
    except ValueError as error:
        raise InvalidInput(f"data_base64: it is not base64: {error}") from None
    raise InvalidInput("a message takes exactly one of `text` and `data_base64`")
