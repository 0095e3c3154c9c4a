"""`doctor --config`: runs a replica's checks from the command line, with no replica running."""

import asyncio
import contextlib
import errno
import os
import socket
import ssl
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, TypeVar
from urllib.parse import urlsplit

import structlog

from hasched import web
from hasched.api.access.certificate import load_certificate
from hasched.api.access.tokens import read_tokens
from hasched.api.settings import Settings, read_config
from hasched.cli.options.config import name_sources
from hasched.doctor import probing
from hasched.doctor.addresses import ADDRESSES, check_addresses, check_loopback, latest_starts
from hasched.doctor.api import (
    ACCESS,
    CERTIFICATE,
    FILES,
    check_access,
    check_certificate,
    check_switches,
)
from hasched.doctor.cluster import NO_ZOOKEEPER, VERSIONS, check_versions
from hasched.doctor.ensemble import QUORUM, SERVERS, SESSION
from hasched.doctor.findings import TIMEOUT_S, Subject, skip
from hasched.doctor.mesos import MASTER, check_master
from hasched.doctor.store import ACLS, READABLE, SIZE
from hasched.documents import Check
from hasched.errors import InvalidInput
from hasched.ha.election.election import Election
from hasched.ha.election.http_peers import HttpPeers
from hasched.ha.log.layout import Store
from hasched.ha.mesos.access import MesosAccess
from hasched.ha.mesos.http import ElectedMasters, ListedMasters
from hasched.ha.zookeeper.address import ZooKeeperAddress
from hasched.ha.zookeeper.interface import NoAnswer, StoreError
from hasched.ha.zookeeper.kazoo_client import KazooZooKeeper
from hasched.proto.store_pb2 import Candidate
from hasched.server.secrets.keyring import read_keyring

LISTEN = Subject("host.listen", "first-deployment")

_NEED_ZOOKEEPER = (SERVERS, QUORUM, SESSION, ACLS, READABLE, SIZE, ADDRESSES, VERSIONS)
_UNUSABLE_FILE = "a file that it needs is unusable"

T = TypeVar("T")


class _PartialSettings(Settings):
    """Settings in which `zk` or `master` may be missing, so that each can be checked alone."""

    zk: Annotated[Any, Settings.model_fields["zk"].metadata[0]] = None
    master: Annotated[Any, Settings.model_fields["master"].metadata[0]] = None


@dataclass
class _Files:
    """Opens the configured files as `serve` would, but collects errors instead of raising them."""

    config: Path | None
    problems: list[Check] = field(default_factory=list)

    def open(self, load: Callable[..., T], *arguments: object) -> T | None:
        try:
            return load(*arguments)
        except InvalidInput as error:
            variables = {**os.environ, "HASCHED_TLS_CA": ""}  # `check_host` ignores it
            detail = name_sources(str(error), self.config, variables)
            self.problems.append(FILES.failed(detail, "No replica starts until it is fixed."))
            return None


def check_host(flags: dict[str, Any], config: Path | None, timeout_s: float) -> list[Check]:
    # An operator's shell has HASCHED_TLS_CA for clients, where it would hide the file's mistake.
    flags = {**flags, "tls_ca": read_config(config).get("tls_ca")}
    settings, files = _PartialSettings.load(flags, config), _Files(config)
    if settings.zk is None and settings.master is None:
        raise InvalidInput(f"{config} sets neither `zk` nor `master`")
    # Bare --zk and --master describe no API.
    checks = [*_own_api(settings, files), _listening(settings)] if config else []
    if config or any(settings.switches.values()):
        checks.append(check_switches(settings.switches))
    if settings.secrets_key_file:
        files.open(read_keyring, settings.secrets_key_file)
    probing_all = _probe(settings, files, is_replica=config is not None)
    try:
        checks += asyncio.run(asyncio.wait_for(probing_all, timeout_s))
    except TimeoutError:
        detail = f"the checks did not end in {timeout_s:g} s"
        checks.append(READABLE.failed(detail, "A large store may need a longer --timeout."))
    files.problems += readable_by_all(settings)
    if config and not files.problems:
        checks.append(FILES.ok("every file that is named can be used"))
    return [*checks, *files.problems]


def readable_by_all(settings: Settings) -> Iterator[Check]:
    """Warns of each password or key file that every user, and so every task, can read."""
    folder = settings.secrets_dir
    paths = [
        *(settings.zk_auth_file, settings.zk_sasl_file, settings.zk_tls_key, settings.tls_key),
        *(settings.mesos_credentials_file, settings.mesos_agent_credentials_file),
        settings.secrets_key_file,
        *(sorted([*folder.glob("*"), *folder.glob("[a-z0-9]*/*")]) if folder else ()),
    ]
    for path in (path.resolve() for path in paths if path and os.path.isfile(path)):
        is_reachable = all(folder.stat().st_mode & stat.S_IXOTH for folder in path.parents)
        if is_reachable and path.stat().st_mode & stat.S_IROTH:
            yield FILES.warning(f"every user can read {path}", "Run `chmod o-r` on it.")


async def _probe(settings: Settings, files: _Files, *, is_replica: bool) -> list[Check]:
    zk_access, mesos_access = files.open(settings.zk_access), files.open(settings.mesos_access)
    tls = files.open(web.trusting, settings.tls_ca, "--tls-ca")
    async with contextlib.AsyncExitStack() as stack:
        zk = None
        if settings.zk and zk_access:
            zk = await stack.enter_async_context(KazooZooKeeper(settings.zk.hosts, zk_access))
        found = await asyncio.gather(
            _zookeeper(settings, zk, tls, is_replica), _mesos(settings, mesos_access, zk, stack)
        )
    return [check for checks in found for check in checks]


async def _zookeeper(
    settings: Settings, zk: KazooZooKeeper | None, tls: ssl.SSLContext | None, is_replica: bool
) -> list[Check]:
    if zk is None:
        return skip(_NEED_ZOOKEEPER, _UNUSABLE_FILE if settings.zk else "there is no --zk")
    unlisted = skip((ADDRESSES, VERSIONS), NO_ZOOKEEPER)
    try:
        await zk.connect(TIMEOUT_S)
    except StoreError as error:
        servers = await probing.probe_servers(zk)
        return probing.without_consequences(
            [*servers, *probing.without_session(str(error)), *unlisted]
        )
    root = settings.zk.path
    checks = await probing.probe_zookeeper(zk, root, settings.takeover_after, load_all=True)
    try:
        election_state = await Election(Store(zk, root), Candidate()).election_state(lambda: None)
    except (NoAnswer, StoreError):
        return [*checks, *unlisted]
    replicas = latest_starts(election_state.candidates.values())
    if is_replica:
        own_url = settings.own_url(settings.listen.port)
        checks += check_loopback(own_url, [each.url for each in replicas], settings.zk.hosts)
    if not replicas:
        return [*checks, *skip((ADDRESSES, VERSIONS), "no replica runs")]
    versions = [(each.name, each.version) for each in replicas]
    checks.append(check_versions([*versions, ("this host", version("hasched"))]))
    if tls is None:
        return [*checks, ADDRESSES.skipped(_UNUSABLE_FILE)]
    peers = HttpPeers(lambda: tls, structlog.wrap_logger(structlog.ReturnLogger()))
    return [*checks, *await check_addresses(replicas, peers, tls)]


async def _mesos(
    settings: Settings,
    access: MesosAccess | None,
    zk: KazooZooKeeper | None,
    stack: contextlib.AsyncExitStack,
) -> list[Check]:
    if settings.master is None or access is None:
        return [MASTER.skipped(_UNUSABLE_FILE if settings.master else "there is no --master")]
    if not isinstance(found := settings.master, ZooKeeperAddress):
        return await check_master(ListedMasters(list(found), access))
    if zk is None or found.hosts != settings.zk.hosts:
        # As in a replica, another ensemble must not learn our password.
        zk = await stack.enter_async_context(KazooZooKeeper(found.hosts))
    with contextlib.suppress(StoreError):  # check_master reports it
        await zk.connect(TIMEOUT_S)
    return await check_master(ElectedMasters(zk, found.path, access))


def _own_api(settings: Settings, files: _Files) -> list[Check]:
    tokens = files.open(read_tokens, settings.tokens_file) if settings.tokens_file else None
    pair = settings.tls_cert, settings.tls_key
    certificate = files.open(load_certificate, *pair) if settings.tls_cert else None
    if files.problems:
        return skip((ACCESS, CERTIFICATE), _UNUSABLE_FILE)
    count = 1 if settings.uses_local_token else None if tokens is None else len(tokens)
    return [
        check_access(tokens=count, has_tls=bool(certificate), is_exposed=settings.is_exposed),
        check_certificate(certificate.expires_at if certificate else None),
    ]


def _listening(settings: Settings) -> Check:
    listen, advertised = settings.listen, urlsplit(settings.own_url(settings.listen.port)).hostname
    try:
        socket.getaddrinfo(advertised, None)
    except OSError as error:
        return LISTEN.failed(f"cannot resolve {advertised}: {error.strerror}", "Set --advertise.")
    try:
        with socket.socket(socket.AF_INET6 if ":" in listen.host else socket.AF_INET) as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind(listen)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            advice = "That is as it should be if this replica runs. If not, free the port."
            return LISTEN.warning(f"{listen} is in use", advice)
        advice = "Give --listen an address of this host."
        return LISTEN.failed(f"cannot listen on {listen}: {error.strerror}", advice)
    return LISTEN.ok(f"{listen} is free")
