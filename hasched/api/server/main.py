"""Starts a replica and its HTTP server, and hands over and stops them on a signal."""

import asyncio
import contextlib
import gc
import logging
import signal
import socket
import sys
from collections.abc import Awaitable, Iterator

import prometheus_client
import uvicorn

from hasched.api.access.credentials import Credentials
from hasched.api.access.local_token import LocalToken
from hasched.api.access.refusals import RefusalLog
from hasched.api.server.app import create_app
from hasched.api.server.limits import LimitedProtocol
from hasched.api.server.logs import LibraryLogHandler, create_logger
from hasched.api.server.request_metrics import RequestMetrics
from hasched.api.server.shutdown import DrainingServer
from hasched.api.server.wiring import job_application, real_dependencies
from hasched.api.settings import Endpoint, Settings
from hasched.errors import HaschedError
from hasched.ha.replica.dependencies import Dependencies
from hasched.ha.zookeeper.retrying import until_answered
from hasched.local_access import Publication, user_key
from hasched.server import secret_keys
from hasched.server.application import JobReplica
from hasched.server.secrets.folder import SecretsFolder

START_TIMEOUT_S = 15.0
RETIRE_TIMEOUT_S = 2.0
FINISH_REQUESTS_S = 6


async def serve(settings: Settings) -> None:
    """Runs until SIGTERM or SIGINT, then hands over. Tasks keep running."""
    _tune_interpreter()
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    replica: JobReplica | None = None
    logger = create_logger(settings.log_format, lambda: replica.epoch if replica else 0)
    logging.getLogger().addHandler(LibraryLogHandler(logger))
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    credentials = Credentials(settings, logger)
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, credentials.read_now)
    async with contextlib.AsyncExitStack() as stack:
        with _explaining_listen_errors(settings.listen):
            family = socket.AF_INET6 if ":" in settings.listen.host else socket.AF_INET
            listener = stack.enter_context(socket.socket(family, proto=socket.IPPROTO_TCP))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(settings.listen)
        host, port = listener.getsockname()[:2]
        publication = None
        if settings.uses_local_token:
            publication = stack.enter_context(Publication("replica", host, port))
        dependencies = await real_dependencies(settings, port, credentials, logger, stack)
        loading = asyncio.create_task(_load(dependencies, settings, credentials))
        stop = asyncio.create_task(stopping.wait())
        await asyncio.wait([loading, stop], return_when=asyncio.FIRST_COMPLETED)
        if not loading.cancel():
            replica = loading.result()
            # Listen only now, so that clients were refused and went to another replica meanwhile.
            with _explaining_listen_errors(settings.listen):
                listener.listen()
            token = None
            if publication:
                key = stack.enter_context(user_key())
                token = LocalToken(key, replica, credentials, publication)
                logger.info("there is no tokens file, so only this user's commands are let in")
            await _run(replica, listener, settings, credentials, stop, token)


def _tune_interpreter() -> None:
    # A commit passes through three of kazoo's threads, and each waits this long for a busy loop.
    sys.setswitchinterval(0.001)
    # A step's objects are freed by reference counting, so frequent collections would find nothing.
    gc.freeze()
    gc.set_threshold(20_000)


async def _run(
    replica: JobReplica,
    listener: socket.socket,
    settings: Settings,
    credentials: Credentials,
    stop: Awaitable[object],
    token: LocalToken | None,
) -> None:
    logger, me = replica.dependencies.logger, replica.dependencies.me
    closing: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    app = create_app(replica, settings, listener.getsockname()[1], credentials, closing)
    metrics = replica.application.metrics
    server = DrainingServer(
        uvicorn.Config(
            RequestMetrics(RefusalLog(app, logger, metrics.registry), metrics),
            http=LimitedProtocol,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=FINISH_REQUESTS_S,
        )
    )
    server.config.load()
    server.config.ssl = credentials.server_tls()
    credentials.export(metrics.registry)
    logger.info("serving", name=me.name, url=me.url, version=me.version)
    async with asyncio.TaskGroup() as tasks:
        running = tasks.create_task(_run_replica(replica, credentials, token))
        serving = tasks.create_task(server.serve([listener]))
        await stop
        with contextlib.suppress(TimeoutError):  # then the others see a crash, which is as safe
            await asyncio.wait_for(replica.retire(), RETIRE_TIMEOUT_S)
        closing.set_result(None)
        replica.commits.announce()
        if token:
            token.withdraw()
        server.should_exit = True
        await serving
        running.cancel()
    logger.info("stopped; tasks keep running")


async def _run_replica(
    replica: JobReplica, credentials: Credentials, token: LocalToken | None
) -> None:
    async with asyncio.TaskGroup() as tasks:
        if token:
            tasks.create_task(token.follow())
        tasks.create_task(replica.run())
        tasks.create_task(credentials.keep_reading())
        tasks.create_task(secret_keys.keep_checking(replica))
        if isinstance(secrets := replica.application.secrets_folder, SecretsFolder):
            tasks.create_task(secrets.keep_reading())


@contextlib.contextmanager
def _explaining_listen_errors(endpoint: Endpoint) -> Iterator[None]:
    try:
        yield
    except (OSError, TypeError) as error:
        cause = getattr(error, "strerror", error)
        raise HaschedError(f"--listen: cannot listen on {endpoint}: {cause}") from None


async def _load(
    dependencies: Dependencies, settings: Settings, credentials: Credentials
) -> JobReplica:
    application = job_application(settings, dependencies, credentials)
    if isinstance(application.secrets_folder, SecretsFolder):
        await application.secrets_folder.read()
    return await until_answered(
        lambda: JobReplica.load(dependencies, application), settings.zk, START_TIMEOUT_S
    )
