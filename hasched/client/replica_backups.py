"""Finds the replica whose memory is furthest on, and takes a backup from it."""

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
class Copy:
    """A replica's answer, read as far as its header."""

    url: str
    header: Header
    rest: Iterator[Part]


def furthest_copy(transport: Transport, timeout_s: float) -> tuple[Backup, list[str]]:
    """The backup, and each reason why it may not be the latest possible."""
    with ExitStack() as connections:
        canvass = _Canvass(transport, timeout_s, connections)
        given = canvass.ask(transport.urls)
        if not given:
            raise canvass.failure()
        _require_one_store(given)
        while unasked := canvass.unasked():
            canvass.ask(unasked)
        ours = [c for c in canvass.copies if c.header.store_id == given[0].header.store_id]
        best = max(ours, key=lambda copy: _standing(copy.header))
        try:
            batches = [part.rows for part in best.rest]
        except requests.RequestException as error:
            raise Unavailable(f"{best.url} broke off: {describe_failure(error)}") from None
    doubts = list(_doubts(best.header, [copy.header for copy in canvass.copies]))
    doubts += [f"no copy came from {failure}" for failure in canvass.causes()]
    best.header.latest = not doubts
    return Backup(best.header, batches), doubts


def _standing(header: Header) -> tuple[int, bool, int]:
    return header.position, header.holder.holds_last_copy, header.holder.epoch


def _doubts(best: Header, headers: Sequence[Header]) -> Iterator[str]:
    if working := sorted({header.source for header in headers if header.holder.uses_store}):
        yield f"the store still works for {', '.join(working)}"
    elif any(header.store_id != best.store_id for header in headers):
        yield "another replica has moved on to another store"
    elif any(header.holder.epoch > best.holder.epoch for header in headers):
        yield f"there has been a later leader than {best.source} knows of"
    elif not best.holder.holds_last_copy:
        yield f"{best.source} was not the last leader"


def _require_one_store(copies: Sequence[Copy]) -> None:
    if len({copy.header.store_id for copy in copies}) > 1:
        lines = "".join(
            f"\n  {copy.url}: store {copy.header.store_id}, at entry {copy.header.position}"
            for copy in copies
        )
        raise Conflict(f"the replicas hold different stores; name only those of one:{lines}")


class _Canvass:
    def __init__(self, transport: Transport, timeout_s: float, connections: ExitStack) -> None:
        self._transport = transport
        self._timeouts = (min(CONNECT_TIMEOUT_SECONDS, timeout_s), timeout_s)
        self._connections = connections
        self.copies: list[Copy] = []
        self._failures: dict[str, Exception] = {}

    def ask(self, urls: Sequence[str]) -> list[Copy]:
        """All at once, so that their positions can be compared and dead ones cost one wait."""
        with ThreadPoolExecutor(MAX_REPLICAS) as pool:
            copies = [copy for copy in pool.map(self._try, urls) if copy]
        self.copies += copies
        return copies

    def unasked(self) -> list[str]:
        """The replicas that those who answered have named."""
        known = {url for copy in self.copies for url in (copy.url, copy.header.holder.url)}
        known.update(self._failures)
        named = {url for copy in self.copies for url in copy.header.holder.peer_urls}
        if len(named) > MAX_REPLICAS:
            raise HaschedError(f"the replicas name more than {MAX_REPLICAS} others")
        return sorted(named - known)

    def causes(self) -> list[str]:
        """One that answered under another address is not missing."""
        heard = {copy.header.holder.url for copy in self.copies}
        return [
            f"{url}: {str(error).removeprefix(f'{url}: ')}"
            for url, error in sorted(self._failures.items())
            if url not in heard
        ]

    def failure(self) -> Exception:
        refusals = (error for error in self._failures.values() if type(error) is not Unavailable)
        lines = "".join(f"\n  {cause}" for cause in self.causes())
        return next(refusals, Unavailable(f"no replica gave a backup:{lines}"))

    def _try(self, url: str) -> Copy | None:
        try:
            return self._open(url)
        except requests.RequestException as error:
            cause = ". ".join(filter(None, (describe_failure(error), tls_advice(error))))
            self._failures[url] = Unavailable(cause)
        except HaschedError as error:
            self._failures[url] = error
        return None

    def _open(self, url: str) -> Copy:
        base = replica_urls(url)[0]
        given = self._transport.urls
        if base not in given and not is_encrypted(base) and any(map(is_encrypted, given)):
            raise InvalidInput("it has no TLS, unlike the replicas that were given")
        session = self._connections.enter_context(self._transport.sessions.open(base))
        target = base + path_of("cluster", "backup")
        response = session.get(target, timeout=self._timeouts, allow_redirects=False, stream=True)
        self._connections.enter_context(response)
        if response.status_code != 200 or response.headers.get("Content-Type") != MEDIA_TYPE:
            raise self._transport.refusal(url, response)
        answer = parts(io.BufferedReader(_Body(response)), f"from {url}")
        return Copy(url, next(answer).header, answer)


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
