"""Another framework competes for freed room. HASCHED_TEST_MESOS_BIN runs these on real Mesos."""

import pytest

from hasched.local.processes import wait_for
from tests.e2e.clusters import running_cluster
from tests.e2e.rival import Rival
from tests.e2e.teams import teams_on

pytestmark = pytest.mark.long

RIVALS = {
    "declines with no filter": {},
    "holds offers": {"holds_s": 3},
    "runs short tasks": {"command": "sleep 3"},
    "keeps what it gets": {"command": "exec sleep 600"},
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("rival"), agents=2, replicas=1) as cluster:
        yield cluster


@pytest.fixture
def teams(cluster, tmp_path):
    with teams_on(cluster, tmp_path) as teams:
        teams.define("shop", guarantee={"cpus": 4})
        teams.define("lab", guarantee={"cpus": 0})
        yield teams
    cluster.mesos.limit_role("hasched")


def reasons(teams):
    return {wait.reason for wait in teams.client.why("web@shop").waiting}


@pytest.mark.parametrize(
    "behaviour",
    [{}, {"holds_s": 3}, {"command": "sleep 3", "most": 1}],
    ids=["declines", "holds offers", "runs a short task"],
)
def test_the_claimant_gets_the_room_once_a_rival_has_refused_it(teams, behaviour):
    spare = teams.lend(5, 2, fitting=4)
    with Rival(refuses_s=30, **behaviour).subscribed_to(teams.mesos):
        teams.submit("web@shop", "service", 1, 2).await_starts(1)
    assert (len(teams.evicted()), len(spare.journal("start"))) == (1, 4)


def test_a_rival_that_declines_with_no_filter_loses_while_it_is_offered_more_than_we_use(teams):
    on_one_agent = {
        "constraints": [f"hostname = {teams.mesos.hostname(teams.mesos.agent_ids()[0])}"]
    }
    teams.lend(3, 2, fitting=2, **on_one_agent)
    with Rival().subscribed_to(teams.mesos) as rival:
        wait_for(lambda: rival.cpus_offered, "the rival to be offered the other agent")
        teams.submit("web@shop", "service", 1, 2, **on_one_agent).await_starts(1)
    assert len(teams.evicted()) == 1


def test_a_claim_lapses_when_a_rival_keeps_the_room_and_the_claimant_gets_it_afterwards(teams):
    spare = teams.lend(5, 2, fitting=4)
    with Rival(**RIVALS["keeps what it gets"]).subscribed_to(teams.mesos) as rival:
        web = teams.submit("web@shop", "service", 1, 2)
        wait_for(lambda: "claim_lapsed" in reasons(teams), "the claim to lapse")
        assert (len(rival.running), len(teams.evicted()), web.journal()) == (1, 1, [])
    web.await_starts(1)
    assert (len(teams.evicted()), len(spare.journal("start"))) == (1, 4)


@pytest.mark.parametrize("behaviour", RIVALS.values(), ids=RIVALS)
def test_under_a_mesos_quota_with_a_guarantee_the_claimant_beats_any_rival(teams, behaviour):
    teams.mesos.guarantee_role("hasched", cpus=6)
    spare = teams.lend(4, 2, fitting=3)
    with Rival(**behaviour).subscribed_to(teams.mesos) as rival:
        wait_for(lambda: rival.cpus_offered, "the rival to be offered the rest")
        teams.submit("web@shop", "service", 1, 2).await_starts(1)
    assert (len(teams.evicted()), len(spare.journal("start"))) == (1, 3)
