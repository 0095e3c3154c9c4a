"""The masters over HTTP, found either through ZooKeeper or from a list of URLs."""

import asyncio
import json
import socket
from abc import ABC, abstractmethod
from urllib.parse import urlsplit

import requests

from hasched import web
from hasched.mesos.access import ANONYMOUS, MesosAccess
from hasched.mesos.census import CensusTaker
from hasched.mesos.master import NoStream, Stream
from hasched.mesos.offers import base_url
from hasched.mesos.pipeline import PATH, PROTOBUF, Allowance
from hasched.mesos.stream import HttpStream, redirect_target
from hasched.proto import operator_pb2
from hasched.proto.mesos_pb2 import Address, MasterInfo
from hasched.proto.scheduler_pb2 import Call
from hasched.store.zookeeper import NoAnswer, StoreError, ZooKeeper

ASK_TIMEOUT_S = 2.0
OPERATOR_PATH = "/api/v1"
OPERATOR_TIMEOUT_S = 15.0
_CONTENDER = "json.info_"


class HttpMasters(ABC):
    def __init__(self, access: MesosAccess) -> None:
        self.access = access
        self._allowance = Allowance()
        self.census = CensusTaker(self.operator_call)

    @abstractmethod
    async def candidates(self) -> list[str]: ...

    @abstractmethod
    async def leads(self, url: str, master: MasterInfo) -> bool | None: ...

    async def subscribe(self, url: str, call: Call) -> Stream:
        stream = HttpStream(url, call, self._allowance)
        try:
            await stream.opened()
        except asyncio.CancelledError:
            stream.close("cancelled")
            raise
        return stream

    async def reachable(self) -> bool:
        try:
            named = await asyncio.gather(*map(_leader_according_to, await self.candidates()))
        except NoStream:
            return False
        for url in dict.fromkeys(filter(None, named)):
            if await _leader_according_to(url) == url:
                return True
        return False

    async def operator_call(self, call: operator_pb2.Call) -> bytes:
        """The leading master's answer. Raises NoStream."""
        url = (await self.candidates())[0]
        headers = {"Content-Type": PROTOBUF, "Accept": PROTOBUF, "Accept-Encoding": "identity"}
        options = {"data": call.SerializeToString(), "headers": headers}
        for _ in range(2):
            try:
                response = await web.request(
                    "POST", url + OPERATOR_PATH, timeout_s=OPERATOR_TIMEOUT_S, **options
                )
            except requests.RequestException as error:
                raise NoStream(f"cannot reach {url}: {web.describe_failure(error)}") from None
            if response.status_code == 200:
                return response.content
            if (leader := redirect_target(url, response)) is None:
                raise NoStream(f"{url} answered {response.status_code} when asked for its agents")
            url = leader
        raise NoStream("the masters only redirect")


class ElectedMasters(HttpMasters):
    """Masters that hold their election at `path`, where the lowest contender leads."""

    def __init__(self, zk: ZooKeeper, path: str, access: MesosAccess = ANONYMOUS) -> None:
        super().__init__(access)
        self._zk = zk
        self._path = path

    async def candidates(self) -> list[str]:
        return [(await self._leader())[1]]

    async def leads(self, url: str, master: MasterInfo) -> bool | None:
        try:
            return (await self._leader())[0] == master.id
        except NoStream:
            return None

    async def _leader(self) -> tuple[str, str]:
        """Its ID and its URL."""
        try:
            await self._zk.sync(self._path)
            names = await self._zk.children(self._path) or []
            first = min((name for name in names if name.startswith(_CONTENDER)), default=None)
            node = await self._zk.get(f"{self._path}/{first}") if first else None
        except (NoAnswer, StoreError) as error:
            raise NoStream(f"cannot look up the master: {error}") from None
        if node is None:
            raise NoStream(f"no master has registered at {self._path} in ZooKeeper")
        try:
            info = json.loads(node.data)
            found = info["address"]
            address = Address(
                hostname=found.get("hostname"), ip=found.get("ip"), port=found["port"]
            )
            return info["id"], base_url("http", address)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise NoStream(f"{self._path}/{first} does not describe a Mesos master") from None


class ListedMasters(HttpMasters):
    def __init__(self, urls: list[str], access: MesosAccess = ANONYMOUS) -> None:
        super().__init__(access)
        self._urls = urls

    async def candidates(self) -> list[str]:
        if len(self._urls) == 1:
            return list(self._urls)
        # The first to answer points the way, so that a frozen master costs no timeout.
        questions = [asyncio.create_task(_leader_according_to(url)) for url in self._urls]
        try:
            for answer in asyncio.as_completed(questions):
                if named := await answer:
                    return list(dict.fromkeys([named, *self._urls]))
        finally:
            for question in questions:
                question.cancel()
        return list(self._urls)

    async def leads(self, url: str, master: MasterInfo) -> bool | None:
        ours = await _endpoints(url)
        if master.HasField("address"):
            ours |= {
                (name, master.address.port) for name in (master.address.ip, master.address.hostname)
            }
        named = await asyncio.gather(*map(_leader_according_to, self._urls))
        votes = [bool(await _endpoints(leader) & ours) for leader in named if leader]
        return next((v for v in (True, False) if votes.count(v) > len(self._urls) / 2), None)


async def _leader_according_to(url: str) -> str | None:
    """A follower redirects anything sent to this route; only the leader objects to a GET."""
    try:
        response = await web.request("GET", url + PATH, timeout_s=ASK_TIMEOUT_S)
    except requests.RequestException:
        return None
    return url if response.status_code in (401, 405) else redirect_target(url, response)


async def _endpoints(url: str) -> set[tuple[str, int]]:
    """Masters may call one another by other names than our list does."""
    parts = urlsplit(url)
    host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except OSError:
        found = []
    return {(host, port), *((str(address[0]), port) for *_, address in found)}
