"""Takes a backup from the replica whose state is the most up to date."""

import io
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import requests

from hasched.backup.format import MEDIA_TYPE, Backup, parts
from hasched.client.addresses import is_encrypted, replica_urls
from hasched.client.connection import path_of
from hasched.client.transport import CONNECT_TIMEOUT_SECONDS, Transport, tls_advice
from hasched.errors import Conflict, HaschedError, InvalidInput, Unavailable
from hasched.proto.backup_pb2 import Header, Part
from hasched.web import describe_failure

MAX_REPLICAS = 32
READ_BYTES = 256 * 1024


@dataclass(frozen=True)
class _Response:
    """A replica's backup, of which only the header has been read."""

    url: str
    header: Header
    rest: Iterator[Part]


def latest_backup(transport: Transport, timeout_s: float) -> tuple[Backup, list[str]]:
    """The backup, and each reason why it may not be the latest possible."""
    with ExitStack() as connections:
        query = _BackupQuery(transport, timeout_s, connections)
        given = query.ask(transport.urls)
        if not given:
            raise query.failure()
        _require_one_store(given)
        while not_yet_asked := query.not_yet_asked():
            query.ask(not_yet_asked)
        ours = [c for c in query.responses if c.header.store_id == given[0].header.store_id]
        best = max(ours, key=lambda each: _recency(each.header))
        try:
            batches = [part.rows for part in best.rest]
        except requests.RequestException as error:
            raise Unavailable(f"{best.url} broke off: {describe_failure(error)}") from None
    doubts = list(_why_maybe_stale(best.header, [each.header for each in query.responses]))
    doubts += [f"no copy came from {failure}" for failure in query.causes()]
    best.header.latest = not doubts
    return Backup(best.header, batches), doubts


def _recency(header: Header) -> tuple[int, bool, int]:
    return header.position, header.holder.holds_last_copy, header.holder.epoch


def _why_maybe_stale(best: Header, headers: Sequence[Header]) -> Iterator[str]:
    if working := sorted({header.source for header in headers if header.holder.uses_store}):
        yield f"the store still works for {', '.join(working)}"
    elif any(header.store_id != best.store_id for header in headers):
        yield "another replica has moved on to another store"
    elif any(header.holder.epoch > best.holder.epoch for header in headers):
        yield f"there has been a later leader than {best.source} knows of"
    elif not best.holder.holds_last_copy:
        yield f"{best.source} was not the last leader"


def _require_one_store(responses: Sequence[_Response]) -> None:
    if len({each.header.store_id for each in responses}) > 1:
        lines = "".join(
            f"\n  {each.url}: store {each.header.store_id}, at entry {each.header.position}"
            for each in responses
        )
        raise Conflict(f"the replicas hold different stores; name only those of one:{lines}")


class _BackupQuery:
    def __init__(self, transport: Transport, timeout_s: float, connections: ExitStack) -> None:
        self._transport = transport
        self._timeouts = (min(CONNECT_TIMEOUT_SECONDS, timeout_s), timeout_s)
        self._connections = connections
        self.responses: list[_Response] = []
        self._failures: dict[str, Exception] = {}

    def ask(self, urls: Sequence[str]) -> list[_Response]:
        """Asks in parallel, so that positions are comparable and dead replicas cost one timeout."""
        with ThreadPoolExecutor(MAX_REPLICAS) as pool:
            responses = [each for each in pool.map(self._try, urls) if each]
        self.responses += responses
        return responses

    def not_yet_asked(self) -> list[str]:
        """The peers that were named in a response, and have not been asked."""
        known = {url for each in self.responses for url in (each.url, each.header.holder.url)}
        known.update(self._failures)
        named = {url for each in self.responses for url in each.header.holder.peer_urls}
        if len(named) > MAX_REPLICAS:
            raise HaschedError(f"the replicas name more than {MAX_REPLICAS} others")
        return sorted(named - known)

    def causes(self) -> list[str]:
        """Why each replica gave no backup, unless it answered under another address."""
        answered = {each.header.holder.url for each in self.responses}
        return [
            f"{url}: {str(error).removeprefix(f'{url}: ')}"
            for url, error in sorted(self._failures.items())
            if url not in answered
        ]

    def failure(self) -> Exception:
        refusals = (error for error in self._failures.values() if type(error) is not Unavailable)
        lines = "".join(f"\n  {cause}" for cause in self.causes())
        return next(refusals, Unavailable(f"no replica gave a backup:{lines}"))

    def _try(self, url: str) -> _Response | None:
        try:
            return self._open(url)
        except requests.RequestException as error:
            cause = ". ".join(filter(None, (describe_failure(error), tls_advice(error))))
            self._failures[url] = Unavailable(cause)
        except HaschedError as error:
            self._failures[url] = error
        return None

    def _open(self, url: str) -> _Response:
        base = replica_urls(url)[0]
        given = self._transport.urls
        if base not in given and not is_encrypted(base) and any(map(is_encrypted, given)):
            raise InvalidInput("it has no TLS, unlike the replicas that were given")
        session = self._connections.enter_context(self._transport.sessions.open(base))
        target = base + path_of("cluster", "backup")
        response = session.get(target, timeout=self._timeouts, stream=True)
        self._connections.enter_context(response)
        if response.status_code != 200 or response.headers.get("Content-Type") != MEDIA_TYPE:
            raise self._transport.refusal(url, response)
        answer = parts(io.BufferedReader(_Body(response)), f"from {url}")
        return _Response(url, next(answer).header, answer)


class _Body(io.RawIOBase):
    """A response as a file. Its `raw` would raise other errors than those of `requests`."""

    def __init__(self, response: requests.Response) -> None:
        self._pieces = response.iter_content(READ_BYTES)
        self._left = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._left or next(self._pieces, b"")
        size = min(len(buffer), len(data))
        buffer[:size], self._left = data[:size], data[size:]
        return size
