"""Preemption on two agents of 4 cpus. HASCHED_TEST_MESOS_BIN runs these on real Mesos."""

import pytest

from hasched.local.processes import wait_for
from tests.e2e.teams import LINGER, teams_on


@pytest.fixture
def teams(cluster, tmp_path):
    with teams_on(cluster, tmp_path) as teams:
        teams.define("shop", guarantee={"cpus": 4})
        teams.define("lab", guarantee={"cpus": 0})
        yield teams


def test_a_guarantee_is_won_back_from_victims_that_end_apart(teams):
    spare = teams.lend(5, 2, LINGER, fitting=4)
    web = teams.submit("web@shop", "service", 1, 4)
    first, second = teams.await_terms(spare, 2)
    teams.let_go(first.rank)
    teams.await_held(2)
    assert second.alive()
    assert web.journal() == []

    teams.let_go(second.rank)
    web.await_starts(1)
    assert len(spare.journal("start")) == 4
    assert [end.task for end in spare.journal("end")] == [first.task, second.task]
    assert {(task.id, task.state, task.preempted_by) for task in teams.evicted()} == {
        (victim.task, "killed", "web@shop") for victim in (first, second)
    }

    teams.client.stop("web@shop")
    spare.await_starts(6)
    assert teams.client.job("spare@lab").counts.failed == 0


@pytest.mark.long
def test_a_victim_that_outstays_its_grace_is_killed(teams):
    spare = teams.lend(2, 4, LINGER, stop_grace="2s")
    teams.submit("web@shop", "service", 1, 4).await_starts(1)
    [victim] = spare.journal("term")
    assert not victim.alive()
    assert spare.journal("end") == []


@pytest.mark.long
@pytest.mark.parametrize("ended", [0, 1, 2], ids=["stopping", "an offer held", "room free"])
def test_a_new_leader_gives_the_room_to_the_claimant_and_evicts_nothing_more(teams, ended):
    spare = teams.lend(5, 2, LINGER, fitting=4)
    web = teams.submit("web@shop", "service", 1, 4)
    ranks = [victim.rank for victim in teams.await_terms(spare, 2)]
    leader = teams.cluster.leader()
    if ended:
        teams.let_go(ranks[0])
        teams.await_held(2)
    if ended == 2:
        leader.freeze()
        teams.let_go(ranks[1])
        wait_for(lambda: len(spare.alive()) == 2, "both victims to end")
    leader.kill()
    teams.cluster.leader()
    teams.let_go(*ranks)
    web.await_starts(1)
    assert (len(teams.evicted()), len(spare.journal("start"))) == (2, 4)


@pytest.mark.long
def test_a_gang_claims_room_on_several_agents_and_starts_whole(teams):
    spare = teams.lend(5, 2, LINGER, fitting=4)
    gang = {"gang": True, "constraints": ["hostname unique"], "ports": ["mpi"]}
    mpi = teams.submit("mpi@shop", "batch", 2, 2, **gang)
    first, second = teams.await_terms(spare, 2)
    teams.let_go(first.rank)
    teams.await_held(2)
    assert teams.client.tasks("mpi@shop") == []
    teams.let_go(second.rank)
    mpi.await_starts(2)
    assert len({task.host for task in teams.evicted()}) == 2
    assert (len(teams.evicted()), len(spare.journal("start"))) == (2, 4)


@pytest.mark.long
def test_a_gang_is_evicted_whole_and_starts_again_whole(teams):
    spare = teams.lend(2, 4, gang=True)
    teams.submit("web@shop", "service", 1, 1).await_starts(1)
    wait_for(lambda: not spare.alive(), "the whole gang to end")
    assert len(teams.evicted()) == 2
    teams.client.stop("web@shop")
    spare.await_starts(4)
    assert spare.ranks("start") == [0, 0, 1, 1]


@pytest.mark.long
def test_a_claimant_gets_its_volume_its_health_check_and_its_output(teams):
    teams.lend(2, 4)
    keys = {
        "volumes": [{"path": "data", "size": 10}],
        "health": {"command": "test -s data/log", "interval": "1s"},
    }
    script = "echo kept | tee data/log; note start; exec sleep 600"
    [start] = teams.submit("db@shop", "service", 1, 4, script, **keys).await_starts(1)
    wait_for(lambda: teams.client.task(start.task).healthy, "its health check to pass")
    assert "kept" in teams.client.output(start.task).text.split()
    [volume] = teams.mesos.volumes()
    assert volume.name.startswith("db@shop.0.")
    assert (volume / "log").read_text() == "kept\n"
    assert len(teams.evicted()) == 1
