"""The process behind `hasched serve`: a replica with its real surroundings, and the HTTP server."""

import asyncio
import contextlib
import gc
import logging
import signal
import socket
import sys
import time
import uuid
from collections.abc import Awaitable, Iterator
from importlib.metadata import version

import prometheus_client
import uvicorn
from structlog.typing import FilteringBoundLogger

from hasched.api.app import create_app
from hasched.api.counting import Counting
from hasched.api.logs import LibraryLines, create_logger
from hasched.api.settings import Endpoint, Settings
from hasched.errors import HaschedError
from hasched.mesos.http import ElectedMasters, ListedMasters
from hasched.mesos.master import Masters
from hasched.mesos.outgoing import Framework
from hasched.proto.store_pb2 import Candidate
from hasched.replica.peers import HttpPeers
from hasched.replica.replica import Replica
from hasched.replica.secrets import SecretsFolder
from hasched.replica.surroundings import Surroundings, Tuning
from hasched.store.address import ZooKeeperAddress
from hasched.store.kazoo_client import KazooZooKeeper
from hasched.store.layout import Store
from hasched.store.patience import until_answered

START_TIMEOUT_S = 15.0
RETIRE_TIMEOUT_S = 2.0
FINISH_REQUESTS_S = 6


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The handover must come before the server stops, so signals are handled below."""
        yield


async def serve(settings: Settings) -> None:
    """Runs until SIGTERM or SIGINT, then hands over. Tasks keep running."""
    _tune_interpreter()
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    replica: Replica | None = None
    logger = create_logger(settings.log_format, lambda: replica.epoch if replica else 0)
    logging.getLogger().addHandler(LibraryLines(logger))
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    async with contextlib.AsyncExitStack() as stack:
        with _claiming(settings.listen):
            family = socket.AF_INET6 if ":" in settings.listen.host else socket.AF_INET
            listener = stack.enter_context(socket.socket(family, proto=socket.IPPROTO_TCP))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(settings.listen)
        port = listener.getsockname()[1]
        surroundings = await _surroundings(settings, port, logger, stack)
        loading = asyncio.create_task(_load(surroundings, settings))
        stop = asyncio.create_task(stopping.wait())
        await asyncio.wait([loading, stop], return_when=asyncio.FIRST_COMPLETED)
        if not loading.cancel():
            replica = loading.result()
            # Until now, clients were refused at once, and so went on to another replica.
            with _claiming(settings.listen):
                listener.listen()
            await _run(replica, listener, settings.own_hosts(port), stop)


def _tune_interpreter() -> None:
    # A commit passes through three of kazoo's threads, and each waits this long for a busy loop.
    sys.setswitchinterval(0.001)
    # A step's objects are freed by their counts, so frequent collections would find nothing.
    gc.freeze()
    gc.set_threshold(20_000)


async def _run(
    replica: Replica, listener: socket.socket, hosts: list[str], stop: Awaitable[object]
) -> None:
    logger, me = replica.surroundings.logger, replica.surroundings.me
    closing: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    server = _Server(
        uvicorn.Config(
            Counting(create_app(replica, hosts, closing), replica.meters),
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=FINISH_REQUESTS_S,
        )
    )
    logger.info("serving", name=me.name, url=me.url, version=me.version)
    async with asyncio.TaskGroup() as tasks:
        living = tasks.create_task(_live(replica))
        serving = tasks.create_task(server.serve([listener]))
        await stop
        with contextlib.suppress(TimeoutError):  # then the others see a crash, which is as safe
            await asyncio.wait_for(replica.retire(), RETIRE_TIMEOUT_S)
        closing.set_result(None)
        replica.commits.announce()
        server.should_exit = True
        await serving
        living.cancel()
    logger.info("stopped; tasks keep running")


async def _live(replica: Replica) -> None:
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(replica.run())
        if isinstance(secrets := replica.surroundings.secrets, SecretsFolder):
            tasks.create_task(secrets.keep_reading())


@contextlib.contextmanager
def _claiming(endpoint: Endpoint) -> Iterator[None]:
    try:
        yield
    except (OSError, TypeError) as error:
        cause = getattr(error, "strerror", error)
        raise HaschedError(f"cannot listen on {endpoint}: {cause}") from None


async def _surroundings(
    settings: Settings, port: int, logger: FilteringBoundLogger, stack: contextlib.AsyncExitStack
) -> Surroundings:
    zk_access, mesos_access = settings.zk_access(), settings.mesos_access()
    zk = await stack.enter_async_context(KazooZooKeeper(settings.zk.hosts, zk_access))
    masters: Masters
    if isinstance(found := settings.master, ZooKeeperAddress):
        shared = found.hosts == settings.zk.hosts
        # Another ensemble must not learn our password, and Mesos lets anyone read who leads.
        theirs = zk if shared else await stack.enter_async_context(KazooZooKeeper(found.hosts))
        masters = ElectedMasters(theirs, found.path, mesos_access)
    else:
        masters = ListedMasters(list(found), mesos_access)
    url = settings.own_url(port)
    return Surroundings(
        me=Candidate(
            start_id=uuid.uuid4().hex,
            name=settings.name or f"{socket.gethostname()}:{port}",
            url=url,
            version=version("hasched"),
        ),
        store=Store(zk, settings.zk.path),
        masters=masters,
        peers=HttpPeers(),
        framework=Framework(
            settings.user,
            settings.framework_name,
            settings.roles,
            settings.failover_timeout,
            url,
            mesos_access.principal,
        ),
        tuning=Tuning(takeover_after_s=settings.takeover_after),
        wall_clock=time.time,
        logger=logger,
        secrets=SecretsFolder(settings.secrets_dir, logger) if settings.secrets_dir else {},
    )


async def _load(surroundings: Surroundings, settings: Settings) -> Replica:
    if isinstance(surroundings.secrets, SecretsFolder):
        await surroundings.secrets.read()
    return await until_answered(lambda: Replica.load(surroundings), settings.zk, START_TIMEOUT_S)
