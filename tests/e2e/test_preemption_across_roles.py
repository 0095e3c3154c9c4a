"""Namespaces with Mesos roles of their own. HASCHED_TEST_MESOS_BIN runs these on real Mesos."""

from contextlib import ExitStack

import pytest

from hasched.local.cluster import LocalCluster
from hasched.local.mesos_cluster import local_mesos
from hasched.local.processes import wait_for
from tests.e2e.rival import Rival
from tests.e2e.teams import LINGER, teams_on
from tests.local.subscriber import BIN_DIR

pytestmark = pytest.mark.long

# Jobs pick agents by `kind`.
AGENTS = [
    *[("cpus:4;mem:4096", "kind:plain")] * 3,
    ("cpus(shop):2;cpus:2;mem:4096", "kind:partly-shops"),
    ("cpus(lab):2;mem(lab):1024;cpus:2;mem:3072", "kind:partly-labs"),
]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, (resources, attributes) = tmp_path_factory.mktemp("roles"), zip(*AGENTS, strict=True)
    shape = {"agents": len(AGENTS), "resources": resources, "attributes": attributes}
    with ExitStack() as stack:
        mesos = stack.enter_context(local_mesos(folder / "mesos", bin_dir=BIN_DIR, **shape))
        serve_args = ["--allow-root", "--roles=hasched,shop,lab"]
        cluster = LocalCluster(folder, replicas=1, master=mesos.url, serve_args=serve_args)
        yield stack.enter_context(cluster), mesos


@pytest.fixture
def teams(site, tmp_path):
    cluster, mesos = site
    with teams_on(cluster, tmp_path, mesos) as teams:
        teams.define("shop", guarantee={"cpus": 8}, roles=["shop"])
        teams.define("lab", guarantee={"cpus": 0}, roles=["lab"])
        yield teams
    mesos.limit_role("shop")
    mesos.weigh_role("lab", 1)


def on(kind):
    return {"constraints": [f"kind = {kind}"]}


def test_the_room_goes_to_the_claimants_role_though_mesos_prefers_the_victims(teams):
    teams.mesos.weigh_role("lab", 1000)
    teams.submit("api@shop", "service", 1, 4, **on("plain")).await_starts(1)
    spare = teams.lend(5, 2, LINGER, fitting=4, **on("plain"))
    web = teams.submit("web@shop", "service", 1, 4, **on("plain"))
    first, second = teams.await_terms(spare, 2)
    teams.let_go(first.rank)
    teams.await_held(2)
    teams.let_go(second.rank)
    web.await_starts(1)
    assert (len(teams.evicted()), len(spare.journal("start"))) == (2, 4)


def test_a_claimant_joins_its_roles_static_reservation_to_the_freed_room(teams):
    spare = teams.lend(2, 2, fitting=1, **on("partly-shops"))
    teams.submit("web@shop", "service", 1, 4, **on("partly-shops")).await_starts(1)
    assert (len(teams.evicted()), len(spare.journal("start"))) == (1, 1)


def test_a_task_on_another_roles_static_reservation_is_spared(teams):
    """The first task takes the reserved cpus. But for that, its priority makes it the victim."""
    teams.lend(1, 2, priority=-1, **on("partly-labs"))
    teams.submit("later@lab", "batch", 1, 2, preemptible=True, **on("partly-labs")).await_starts(1)
    teams.submit("web@shop", "service", 1, 2, **on("partly-labs")).await_starts(1)
    assert [task.preempted_by for task in teams.evicted("later@lab")] == ["web@shop"]
    assert "web@shop" not in [task.preempted_by for task in teams.evicted()]


def test_room_that_is_reserved_for_the_role_is_never_offered_to_a_rival(teams):
    teams.lend(1, 2, **on("partly-labs"))
    with Rival(holds_s=600).subscribed_to(teams.mesos):
        teams.await_held(16)  # all that is unreserved
        keys = {"preemptible": True, "priority": 1, **on("partly-labs")}
        teams.submit("urgent@lab", "batch", 1, 2, **keys).await_starts(1)
    assert len(teams.evicted()) == 1


def test_borrowers_do_not_take_back_the_mesos_quota_that_was_freed_for_a_claimant(teams):
    """Agents are idle, so Mesos may offer a victim's part of the quota on any of them."""
    teams.define("lab", guarantee={"cpus": 0}, roles=["shop"])
    teams.mesos.limit_role("shop", cpus=6)  # with the 2 that are reserved for it
    spare = teams.lend(1, 2, LINGER, **on("plain"))
    [task] = teams.client.tasks("spare@lab")
    host = {"constraints": [f"hostname = {task.host}"]}
    other = teams.submit("other@lab", "batch", 1, 2, preemptible=True, **host)
    other.await_starts(1)
    waiting = teams.submit("waiting@lab", "batch", 1, 2, preemptible=True, **on("plain"))
    web = teams.submit("web@shop", "service", 1, 4, **on("plain"))
    teams.await_terms(spare, 1)
    teams.await_held(2)
    teams.let_go(0)
    web.await_starts(1)
    assert (len(teams.evicted()), len(teams.evicted("other@lab"))) == (1, 1)
    assert waiting.journal() == []


def test_a_claim_lapses_while_mesos_has_no_quota_left_for_its_role(teams):
    teams.mesos.limit_role("shop", cpus=2)  # all used by its reservation
    spare = teams.lend(3, 4, **on("plain"))
    web = teams.submit("web@shop", "service", 1, 4, **on("plain"))
    spare.await_starts(4)
    assert "claim_lapsed" in [wait.reason for wait in teams.client.why("web@shop").waiting]
    assert len(teams.evicted()) == 1
    teams.mesos.limit_role("shop")
    web.await_starts(1)
    assert len(teams.evicted()) == 2


def test_idle_room_is_shared_by_the_weights_of_namespaces_and_not_of_roles(teams):
    teams.mesos.weigh_role("lab", 1000)
    teams.define("shop", guarantee={"cpus": 0}, weight=2, roles=["shop"])
    teams.client.pause()
    jobs = [
        teams.submit(name, "batch", 4, 4, preemptible=True, **on("plain"))
        for name in ("spare@lab", "render@shop")
    ]
    teams.client.resume()
    wait_for(lambda: sum(len(job.alive()) for job in jobs) == 3, "the agents to be full")
    assert [len(job.alive()) for job in jobs] == [1, 2]
