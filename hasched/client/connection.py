"""What the client's methods share: paths, the namespace, paging, and a key for each write."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from typing import Self, TypeVar
from urllib.parse import quote

from hasched import documents
from hasched.client.addresses import replica_urls
from hasched.client.transport import Document, Request, Transport, idempotency_header
from hasched.errors import InvalidInput
from hasched.spec import names, values
from hasched.spec.units import quote as quote_text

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
    documents.NamespacePage,
    documents.SecretPage,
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
        namespace: str | None = None,
    ) -> None:
        for seconds in (timeout, timeout if connect_timeout is None else connect_timeout):
            require_seconds(seconds)
            if not seconds > 0:
                raise InvalidInput("the timeout must be more than 0 seconds")
        self.namespace = chosen_namespace(namespace)
        self._transport = Transport(replica_urls(urls, token, ca), token, ca, connect_timeout)
        self._timeout = timeout

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def full_name(self, name: str) -> str:
        """What the cluster calls the job or secret that this client knows as `name`."""
        path_of(name)  # refuses what is no name
        short, is_full, namespace = str(name).partition("@")
        if is_full and not (short and re.fullmatch(values.NAMESPACE_NAME, namespace)):
            raise InvalidInput(f"{quote_text(name)} is not a name such as web or web@shop")
        return names.resolve(str(name), self.namespace)

    def _job_path(self, job: str, *steps: str | int) -> str:
        return path_of("jobs", self.full_name(job), *steps)

    def _task_path(self, task_id: str, *steps: str) -> str:
        """An ID says its namespace. The query is for a mistyped one, which else is `default`'s."""
        is_elsewhere = self.namespace not in (None, names.DEFAULT_NAMESPACE, names.ALL_NAMESPACES)
        return path_of("tasks", task_id, *steps) + f"?namespace={self.namespace}" * is_elsewhere

    def _selection(self, job: str | None) -> dict[str, str | None]:
        """The query that narrows a list to one job, or else to the client's namespace."""
        return {"namespace": self.namespace} if job is None else {"job": self.full_name(job)}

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


def chosen_namespace(given: str | None) -> str | None:
    source = "namespace"
    if given is None:
        source = "HASCHED_NAMESPACE"
        given = os.environ.get(source, "").strip() or None
    return given if given in (None, names.ALL_NAMESPACES) else checked_namespace(given, source)


def checked_namespace(name: object, source: str = "namespace") -> str:
    try:
        return values.namespace_name(name)
    except ValueError as error:
        raise InvalidInput(f"{source}: {error}") from None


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
