"""What the client's methods share: paths, paging, and a key for each write."""

import math
import os
from collections.abc import Iterator, Sequence
from typing import Self, TypeVar
from urllib.parse import quote

from hasched import documents
from hasched.client.addresses import replica_urls
from hasched.client.transport import Document, Request, Transport, idempotency_header
from hasched.errors import InvalidInput

PAGE_SIZE = 1_000

_Page = TypeVar(
    "_Page",
    documents.JobPage,
    documents.VersionPage,
    documents.RunPage,
    documents.TaskPage,
    documents.MessagePage,
    documents.AgentPage,
    documents.VolumePage,
    documents.DrainPage,
    documents.StrayPage,
)


class Connection:
    def __init__(
        self,
        urls: str | Sequence[str] | None = None,
        *,
        timeout: float = 30.0,
        connect_timeout: float | None = None,
        token: str | None = None,
        ca: str | os.PathLike[str] | None = None,
    ) -> None:
        for seconds in (timeout, timeout if connect_timeout is None else connect_timeout):
            require_seconds(seconds)
            if not seconds > 0:
                raise InvalidInput("the timeout must be more than 0 seconds")
        self._transport = Transport(replica_urls(urls, token, ca), token, ca, connect_timeout)
        self._timeout = timeout

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _get(self, path: str, answer: type[Document], **query: str | int | None) -> Document:
        return self._transport.send(Request("GET", path, query), answer, self._timeout)

    def _post(
        self, path: str, answer: type[Document], key: str | None, **fields: object
    ) -> Document:
        body = {name: value for name, value in fields.items() if value is not None}
        request = Request("POST", path, body=body or None, headers=idempotency_header(key))
        return self._transport.send(request, answer, self._timeout)

    def _pages(self, path: str, answer: type[_Page], **query: str | int | None) -> Iterator[_Page]:
        page = self._get(path, answer, limit=PAGE_SIZE, **query)
        yield page
        while page.next is not None:
            page = self._get(path, answer, limit=PAGE_SIZE, cursor=page.next, **query)
            yield page


def require_seconds(timeout: object) -> None:
    if not isinstance(timeout, int | float) or math.isnan(timeout):
        raise InvalidInput(f"the timeout is a number of seconds, such as 60, not {timeout!r}")


def path_of(*steps: str | int) -> str:
    if wrong_types := [step for step in steps if not isinstance(step, str | int)]:
        raise InvalidInput(
            "expected a job's `name`, a run's `number` or a task's `id`, "
            f"not a {type(wrong_types[0]).__name__}"
        )
    for step in map(str, steps):
        # Escaping cannot keep these from reaching another route.
        if step in ("", ".", "..") or "/" in step or not step.isprintable():
            raise InvalidInput(f"{step!r} is not a job's name or a task's ID")
    return "/v1/" + "/".join(quote(str(step), safe="") for step in steps)
