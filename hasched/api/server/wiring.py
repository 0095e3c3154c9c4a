"""Builds a replica's dependencies from its settings: ZooKeeper, the masters and its peers."""

import contextlib
import socket
import time
import uuid
from importlib.metadata import version

from structlog.typing import FilteringBoundLogger

from hasched.api.access.credentials import Credentials
from hasched.api.settings import Settings
from hasched.ha.election.http_peers import HttpPeers
from hasched.ha.log.layout import Store
from hasched.ha.mesos.http import ElectedMasters, ListedMasters
from hasched.ha.mesos.interface import Masters
from hasched.ha.replica.dependencies import Dependencies
from hasched.ha.tuning import Tuning
from hasched.ha.zookeeper.address import ZooKeeperAddress
from hasched.ha.zookeeper.kazoo_client import KazooZooKeeper
from hasched.proto.store_pb2 import Candidate
from hasched.scheduler.mesos.outgoing import Framework
from hasched.scheduler.model.limits import Limits
from hasched.server.application import JobApplication
from hasched.server.secrets.folder import SecretsFolder


async def real_dependencies(
    settings: Settings,
    port: int,
    credentials: Credentials,
    logger: FilteringBoundLogger,
    stack: contextlib.AsyncExitStack,
) -> Dependencies:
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
    return Dependencies(
        me=Candidate(
            start_id=uuid.uuid4().hex,
            name=settings.name or f"{socket.gethostname()}:{port}",
            url=url,
            version=version("hasched"),
        ),
        store=Store(zk, settings.zk.path),
        masters=masters,
        peers=HttpPeers(credentials.peer_tls, logger),
        tuning=Tuning(takeover_after_s=settings.takeover_after),
        wall_clock=time.time,
        logger=logger,
    )


def job_application(
    settings: Settings, dependencies: Dependencies, credentials: Credentials
) -> JobApplication:
    logger = dependencies.logger
    return JobApplication(
        dependencies.masters,
        Framework(
            settings.user,
            settings.framework_name,
            settings.roles,
            settings.failover_timeout,
            dependencies.me.url,
            settings.mesos_access().principal,
            allow_root=settings.allow_root,
        ),
        Limits(),
        SecretsFolder(settings.secrets_dir, logger) if settings.secrets_dir else {},
        logger,
        credentials.keyring,
    )
