"""The masters over HTTP, found either through ZooKeeper or from a list of URLs.

The credential is sent only to URLs from that list or from ZooKeeper. A redirect can only choose
among them.
"""

import asyncio
import contextlib
import json
import socket
from abc import ABC, abstractmethod
from collections.abc import Iterator
from urllib.parse import urlsplit

import requests
from google.protobuf.message import DecodeError

from hasched import web
from hasched.ha.mesos.access import ANONYMOUS, MesosAccess
from hasched.ha.mesos.interface import NoStream, Redirected, Rejected, Stream
from hasched.ha.mesos.messages import AnyCall, E
from hasched.ha.mesos.pipeline import PATH, ConnectionLimit
from hasched.ha.mesos.stream import HEADERS, HttpStream, redirect_target
from hasched.ha.mesos.text import base_url, text
from hasched.ha.zookeeper.interface import NoAnswer, StoreError, ZooKeeper
from hasched.proto import operator_pb2
from hasched.proto.mesos_pb2 import TASK_UNREACHABLE, Address, MasterInfo

ASK_TIMEOUT_S = 2.0
VOTE_TIMEOUT_S = 15.0
WATCH_EVERY_S = 1.0
OPERATOR_PATH = "/api/v1"
OPERATOR_TIMEOUT_S = 15.0
ROWS_PER_SLICE = 200
_REDIRECT_PATH = "/master/redirect"
_STATUS_OF_LEADER = 405
_CONTENDER_PREFIX = "json.info_"


class HttpMasters(ABC):
    def __init__(self, access: MesosAccess) -> None:
        self.access = access
        self._connection_limit = ConnectionLimit()
        self._watches: set[asyncio.Task[None]] = set()

    @abstractmethod
    async def candidates(self) -> list[str]: ...

    @abstractmethod
    async def leads(self, url: str, master: MasterInfo) -> bool | None: ...

    @abstractmethod
    async def _known_url_for(self, url: str) -> str | None:
        """The URL under which we know the master that others call `url`, if we know it."""

    @abstractmethod
    def _explain_unknown(self, url: str) -> str: ...

    async def subscribe(self, url: str, call: AnyCall, event_type: type[E]) -> Stream[E]:
        self.access.refresh()
        stream = HttpStream(url, self.access, call, event_type, self._connection_limit)
        self._watches.add(watch := asyncio.create_task(self._close_if_deposed(stream, url)))
        watch.add_done_callback(self._watches.discard)
        try:
            await stream.opened()
        except asyncio.CancelledError:
            stream.close("cancelled")
            raise
        except Redirected as redirect:
            raise Redirected(await self._follow(redirect.url)) from None
        return stream

    async def reachable(self) -> bool:
        self.access.refresh()
        return bool(await self._answering_leaders())

    async def unreachable_tasks(self, framework_id: str) -> dict[str, str]:
        answer = await self.operator_call(operator_pb2.Call(type=operator_pb2.Call.GET_TASKS))
        found = {}
        try:
            rows = operator_pb2.Response.FromString(answer).get_tasks.unreachable_tasks
            for position, row in enumerate(rows):
                if position % ROWS_PER_SLICE == 0:
                    await asyncio.sleep(0)
                task = operator_pb2.Task.FromString(row)
                if task.framework_id.value == framework_id and task.state == TASK_UNREACHABLE:
                    found[text(task.task_id.value)] = text(task.agent_id.value)
        except DecodeError:
            raise NoStream("the master's answer is not a list of tasks") from None
        return found

    async def _answering_leaders(self) -> list[str]:
        """The URLs at which a master itself says that it leads."""
        try:
            named = await asyncio.gather(*map(self._leader_via, await self.candidates()))
        except NoStream:
            return []
        urls = dict.fromkeys(filter(None, named))
        return [url for url in urls if await self._leader_via(url) == url]

    async def _close_if_deposed(self, stream: HttpStream[E], url: str) -> None:
        """Ends an unanswered SUBSCRIBE once another master leads. A slow leader is waited for."""
        await asyncio.sleep(WATCH_EVERY_S)
        while stream.awaits_answer:
            leaders = await self._answering_leaders()
            ours, *theirs = await asyncio.gather(*map(_endpoints, [url, *leaders]))
            if stream.awaits_answer and theirs and not any(ours & each for each in theirs):
                stream.close(f"it has not answered, and {leaders[0]} leads")
            await asyncio.sleep(WATCH_EVERY_S)

    async def operator_call(self, call: operator_pb2.Call) -> bytes:
        """The leading master's answer. Raises NoStream."""
        url, response = await self._ask_leader(
            "POST", OPERATOR_PATH, OPERATOR_TIMEOUT_S, call.SerializeToString()
        )
        if response.status_code != 200:
            name = operator_pb2.Call.Type.Name(call.type)
            raise NoStream(f"{url} answered {response.status_code} to {name}")
        return response.content

    async def check(self) -> str:
        """The leader's URL, if it accepts our credential. Changes nothing. Raises NoStream."""
        url, response = await self._ask_leader("GET", PATH, ASK_TIMEOUT_S)
        if response.status_code != _STATUS_OF_LEADER:
            raise NoStream(f"{url} answered {response.status_code}, and not as a leading master")
        return url

    async def _ask_leader(
        self, method: str, path: str, timeout_s: float, body: bytes | None = None
    ) -> tuple[str, requests.Response]:
        self.access.refresh()
        url = (await self.candidates())[0]
        for _ in range(2):
            headers, tls = HEADERS | self.access.headers, self.access.tls_for(url)
            try:
                response = await web.request(
                    method, url + path, timeout_s=timeout_s, tls=tls, headers=headers, data=body
                )
            except requests.RequestException as error:
                failure = self.access.explain_failure(url, error)
                raise type(failure)(f"cannot reach {url}: {failure}") from None
            if response.status_code in (401, 403):
                why = self.access.explain_refusal(response.status_code, response.content)
                raise Rejected(f"{url}: {why}")
            if (leader := redirect_target(url, response)) is None:
                return url, response
            url = await self._follow(leader)
        raise NoStream("the masters only redirect")

    async def _follow(self, target: str) -> str:
        """The URL to use for a redirect to `target`. With a credential, it must be a known one."""
        if self.access.principal is None:
            return target
        if url := await self._known_url_for(target):
            return url
        raise NoStream(
            f"redirected to {target}, which is not sent the credential: "
            + self._explain_unknown(target)
        )

    async def _leader_via(self, url: str) -> str | None:
        """The leader according to the master at `url`, if a redirect to it may be followed."""
        named = await self._leader_according_to(url)
        try:
            return named and await self._follow(named)
        except NoStream:
            return None

    async def _leader_according_to(self, url: str, timeout_s: float | None = None) -> str | None:
        """Sends a GET to the scheduler API, which a follower redirects and the leader refuses."""

        async def ask(path: str, headers: dict[str, str]) -> tuple[int, str | None]:
            tls = self.access.tls_for(url)
            response = await web.request(
                "GET", url + path, timeout_s=timeout_s or ASK_TIMEOUT_S, tls=tls, headers=headers
            )
            status = response.status_code
            return status, url if status == _STATUS_OF_LEADER else redirect_target(url, response)

        try:
            status, named = await ask(PATH, {})
            if status != 401:
                return named
            # Followers answer 401 too. This route needs no credential, and names the leader.
            _, named = await ask(_REDIRECT_PATH, {})
            if self.access.principal is None or (named and await self._known_url_for(named)):
                return named
            # Behind a proxy, a master does not know the name by which we call it.
            return (await ask(PATH, self.access.headers))[1] or named
        except requests.RequestException:
            return None


class ElectedMasters(HttpMasters):
    """Masters that hold their election at `path`, where the lowest contender leads."""

    def __init__(self, zk: ZooKeeper, path: str, access: MesosAccess = ANONYMOUS) -> None:
        super().__init__(access)
        self._zk = zk
        self._path = path
        # A master's node does not say whether it speaks TLS.
        self._scheme = "https" if access.has_ca else "http"

    async def candidates(self) -> list[str]:
        return [(await self._leader())[1]]

    async def leads(self, url: str, master: MasterInfo) -> bool | None:
        try:
            return (await self._leader())[0] == master.id
        except NoStream:
            return None

    async def _known_url_for(self, url: str) -> str | None:
        parts = urlsplit(url)
        with contextlib.suppress(NoStream):
            for name in await self._contenders():
                with contextlib.suppress(NoStream):
                    _, address = await self._read_contender(name)
                    names = (address.hostname.lower(), address.ip)
                    if parts.hostname in names and parts.port == address.port:
                        return base_url(self._scheme, address)
        return None

    def _explain_unknown(self, url: str) -> str:
        return f"no such master has registered at {self._path} in ZooKeeper"

    async def _leader(self) -> tuple[str, str]:
        """The leading master's ID and URL."""
        master_id, address = await self._read_contender((await self._contenders())[0])
        return master_id, base_url(self._scheme, address)

    async def _contenders(self) -> list[str]:
        """The masters' election nodes, the leader's first. Raises NoStream if there is none."""
        with _looking_up():
            await self._zk.sync(self._path)
            names = await self._zk.children(self._path) or []
        if contenders := sorted(name for name in names if name.startswith(_CONTENDER_PREFIX)):
            return contenders
        raise NoStream(f"no master has registered at {self._path} in ZooKeeper")

    async def _read_contender(self, name: str) -> tuple[str, Address]:
        with _looking_up():
            node = await self._zk.get(f"{self._path}/{name}")
        if node is None:
            raise NoStream(f"the master at {self._path}/{name} in ZooKeeper has just left")
        try:
            info = json.loads(node.data)
            found = info["address"]
            address = Address(
                hostname=found.get("hostname"), ip=found.get("ip"), port=found["port"]
            )
            return info["id"], address
        except (ValueError, KeyError, TypeError, AttributeError):
            raise NoStream(f"{self._path}/{name} does not describe a Mesos master") from None


class ListedMasters(HttpMasters):
    def __init__(self, urls: list[str], access: MesosAccess = ANONYMOUS) -> None:
        super().__init__(access)
        self._urls = urls
        for url in urls:
            access.tls_for(url)  # reads the system's authorities now, and not in a takeover

    async def candidates(self) -> list[str]:
        if len(self._urls) == 1:
            return list(self._urls)
        # The first answer is used, so that a frozen master costs no timeout.
        queries = [asyncio.create_task(self._leader_via(url)) for url in self._urls]
        try:
            for answer in asyncio.as_completed(queries):
                if named := await answer:
                    return list(dict.fromkeys([named, *self._urls]))
        finally:
            for query in queries:
                query.cancel()
        return list(self._urls)

    async def leads(self, url: str, master: MasterInfo) -> bool | None:
        ours = await _endpoints(url)
        if master.HasField("address"):
            ours |= {
                (name, master.address.port) for name in (master.address.ip, master.address.hostname)
            }
        # The long timeout lets a slow master vote. A majority does not wait for a frozen one.
        asking = (self._leader_according_to(each, VOTE_TIMEOUT_S) for each in self._urls)
        queries = list(map(asyncio.create_task, asking))
        votes: list[bool] = []
        try:
            for answer in asyncio.as_completed(queries):
                if leader := await answer:
                    votes.append(vote := bool(await _endpoints(leader) & ours))
                    if votes.count(vote) > len(self._urls) / 2:
                        return vote
        finally:
            for query in queries:
                query.cancel()
        return None

    async def _known_url_for(self, url: str) -> str | None:
        if url in self._urls:
            return url
        # A redirect keeps its scheme, and one from https must not lead down to http.
        listed = [
            own for own in self._urls if own.startswith(("https:", urlsplit(url).scheme + ":"))
        ]
        theirs, *ours = await asyncio.gather(*map(_endpoints, [url, *listed]))
        return next((own for own, known in zip(listed, ours, strict=True) if known & theirs), None)

    def _explain_unknown(self, url: str) -> str:
        return f"if that is a master, add {url} to the list of masters"


@contextlib.contextmanager
def _looking_up() -> Iterator[None]:
    try:
        yield
    except (NoAnswer, StoreError) as error:
        raise NoStream(f"cannot look up the master: {error}") from None


async def _endpoints(url: str) -> set[tuple[str, int]]:
    """A URL's host and addresses, with its port. Masters may use other names than our list does."""
    parts = urlsplit(url)
    host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except OSError:
        found = []
    return {(host, port), *((str(address[0]), port) for *_, address in found)}
