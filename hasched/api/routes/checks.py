"""This replica's checks, for `doctor`."""

import asyncio
from collections.abc import Iterator
from datetime import UTC, datetime

from fastapi import APIRouter, Depends, Request
from prometheus_client import CollectorRegistry

from hasched import documents
from hasched.api.access.credentials import Credentials
from hasched.api.routes.agents import agent_list_for
from hasched.api.routes.replica import refuse_unknown_query, replica_of
from hasched.api.settings import Settings
from hasched.doctor.addresses import check_loopback
from hasched.doctor.api import FILES, check_access, check_certificate, check_switches
from hasched.doctor.cluster import NO_ZOOKEEPER, check_cluster, check_held
from hasched.doctor.comparison import shared_settings
from hasched.doctor.namespaces import GUARANTEES, check_guarantees, check_namespaces
from hasched.doctor.probing import Probes, probe_from
from hasched.doctor.secrets import check_keys
from hasched.doctor.store import READABLE, unreadable
from hasched.scheduler.memory.prerequisites import Policy
from hasched.server.secret_keys import missing_keys
from hasched.server.status import cluster_status

router = APIRouter(tags=["cluster"], dependencies=[Depends(refuse_unknown_query)])


@router.get("/v1/cluster/checks")
async def get_checks(request: Request) -> documents.CheckPage:
    """What this replica finds when it tries ZooKeeper, Mesos and the other replicas.

    It answers within about 4 s, whatever is down, and tries them at most once in 2 s.
    """
    state, replica = request.app.state, replica_of(request)
    if not hasattr(state, "probes"):
        state.probes = Probes(lambda: probe_from(replica, state.credentials.peer_tls()))
    probed, capacity = await asyncio.gather(state.probes.findings(), _capacity(request))
    checks = [*probed, *capacity]
    if error := replica.store_error:
        # A probe knows nothing of the past, so a store that has gone back in time looks sound.
        checks = [check for check in checks if check.name != READABLE.name]
        checks.append(unreadable(error))
    dependencies, status = replica.dependencies, cluster_status(replica)
    if any(check.detail == NO_ZOOKEEPER for check in checks):
        status.zookeeper = False  # a leader takes a few seconds to conclude that
    urls = [each.url for each in status.replicas]
    checks += check_cluster(status)
    jobs = replica.log.state.index.jobs
    checks.append(check_held(status, [name for name in jobs if jobs[name].held_runs()]))
    encrypted = len(replica.log.state.secrets) + len(replica.log.state.webhooks)
    checks.append(check_keys(encrypted, missing_keys(replica)))
    framework = replica.application.framework.after(replica.log.state.cluster.migration)
    policy = Policy(framework.roles, framework.allow_root, framework.user)
    checks += check_namespaces(replica.log.state, policy)
    checks += check_loopback(dependencies.me.url, urls, state.settings.zk.hosts)
    checks += _own_api(state.settings, state.credentials, replica.application.metrics.registry)
    return documents.CheckPage(
        replica=dependencies.me.name,
        checks=checks,
        settings=shared_settings(
            roles=replica.application.framework.roles,
            user=replica.application.framework.user,
            framework_name=replica.application.framework.name,
            principal=replica.application.framework.principal,
            secrets=replica.application.secrets_folder,
            key_ids=replica.application.key_ids,
        ),
        time=datetime.fromtimestamp(dependencies.wall_clock(), UTC),
    )


async def _capacity(request: Request) -> list[documents.Check]:
    """Only the leader troubles the master for its agents."""
    replica = replica_of(request)
    if not (replica.leader and replica.log.state.namespaces):
        return []
    agent_list, error = await agent_list_for(request)
    if agent_list is None or error:
        return [GUARANTEES.skipped(f"the agents are unknown: {error}")]
    return [check_guarantees(replica.log.state, agent_list.active_total)]


def _own_api(
    settings: Settings, credentials: Credentials, registry: CollectorRegistry
) -> Iterator[documents.Check]:
    yield check_switches(settings.switches)
    yield check_access(
        tokens=len(credentials.tokens.current) if credentials.tokens else None,
        has_tls=bool(settings.tls_cert),
        is_exposed=settings.is_exposed,
    )
    # From the metrics, so that doctor and the alerts cannot disagree.
    expiry = registry.get_sample_value("hasched_tls_certificate_expiry_seconds")
    yield check_certificate(None if expiry is None else datetime.fromtimestamp(expiry, UTC))
    if registry.get_sample_value("hasched_credentials_unusable"):
        yield FILES.failed(
            "a tokens, key or TLS file has become unusable; the replica's log says how",
            "Mend it: the last good one serves only until a restart.",
        )
