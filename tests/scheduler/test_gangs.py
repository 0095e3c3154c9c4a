"""All ranks of a gang start, fail and retry together."""

import pytest

from hasched.ha.tasks.status import Report
from hasched.scheduler.model import inputs, requests
from hasched.scheduler.model.effects import Accept, Decline
from hasched.scheduler.model.inputs import OperationResult, VolumeResources
from tests.scheduler.driver import Cluster, batch


def gang(name="mpi", instances=4, gang=True, **keys):
    return batch(name, instances=instances, gang=gang, resources={"cpus": 1}, **keys)


def declined(cluster):
    return [offer_id for call in cluster.take(Decline) for offer_id in call.offer_ids]


def test_offers_that_come_apart_are_gathered_and_used_in_one_commit(cluster):
    cluster.apply(gang(ports=["mpi"]))
    assert cluster.offer("a", cpus=2, ports=[(1, 9)]) == []
    commits = cluster.commits
    assert len(cluster.offer("b", cpus=2, ports=[(1, 9)])) == 4
    assert cluster.commits == commits + 1
    assert {tuple(m.rank for m in each.gang) for each in cluster.launches()} == {(0, 1, 2, 3)}


def test_offers_are_held_only_briefly_and_only_if_a_member_fits(cluster):
    cluster.apply(gang())
    small, half = cluster.make_offer("a", cpus=0.5), cluster.make_offer("b", cpus=2)
    cluster.feed(small, half)
    assert declined(cluster) == [small.id]
    cluster.wait(0.6)
    assert declined(cluster) == [half.id]
    assert "room for 2 of the gang's 4" in cluster.waits("mpi")["gang"].detail
    cluster.feed(again := cluster.make_offer("b", cpus=2))
    assert declined(cluster) == [again.id]


def test_a_gathered_offer_still_serves_a_small_job(cluster):
    cluster.apply(gang())
    cluster.offer(cpus=2)
    cluster.apply(batch("small"))
    assert [launch.attempt.job for launch in cluster.launches()] == ["small"]


def test_a_gang_can_span_more_offers_than_one_step_takes():
    cluster = Cluster(offers_per_step=3, launches_per_step=2, vacant_ranks_per_run=2)
    cluster.apply(gang(instances=10))
    cluster.feed(*[cluster.make_offer(f"agent-{number}", cpus=1) for number in range(10)])
    assert len(cluster.launched) == 10


def test_a_failure_stops_the_rest_and_the_retry_waits_for_the_last(cluster):
    done, failed, *others = cluster.start(gang(retries=1))
    cluster.report(Report.FINISHED, done)
    cluster.report(Report.FAILED, failed)
    cluster.fail_over()
    assert sorted(cluster.kills()) == sorted(others)
    cluster.report(Report.KILLED, others[0])
    cluster.wait(10)
    assert cluster.offer() == []
    cluster.report(Report.FAILED, others[1])
    cluster.wait(1)
    second = cluster.offer()
    assert [cluster.task(task).attempt for task in second] == [2] * 4
    cluster.report(Report.FAILED, *second)
    run = cluster.run("mpi", 1)
    assert (run.state, run.counts.failed, cluster.offer()) == ("failed", 4, [])


def test_a_member_that_shows_life_after_its_end_holds_back_the_next_try(cluster):
    tasks = cluster.start(gang(retries=1))
    cluster.report(Report.LOST, *tasks)
    cluster.wait(1)
    cluster.report(Report.RUNNING, tasks[0])
    assert cluster.offer() == []
    cluster.report(Report.KILLED, tasks[0])
    assert len(cluster.offer()) == 4


def test_a_member_that_never_started_costs_no_retry(cluster):
    cluster.apply(gang())
    lost, *others = cluster.offer()
    cluster.report(Report.DROPPED, lost)
    cluster.report(Report.FAILED, *others)
    cluster.report(Report.FINISHED, *cluster.offer())
    assert (cluster.run("mpi", 1).state, len(cluster.launched)) == ("succeeded", 8)


def test_ends_with_stops_the_others_and_succeeds(cluster):
    first, *others = cluster.start(gang(gang={"ends_with": 0}))
    cluster.report(Report.FINISHED, first)
    assert {cluster.task(task).stop_reason for task in others} == {"gang_ended"}
    cluster.report(Report.KILLED, *others)
    assert cluster.run("mpi", 1).state == "succeeded"


def test_an_unreachable_member_breaks_the_gang_only_after_replace_after(cluster):
    away, *others = cluster.start(gang(retries=1, replace_after="1m"))
    cluster.report(Report.UNREACHABLE, away)
    cluster.wait(59)
    assert cluster.kills() == []
    cluster.wait(2)
    cluster.report(Report.KILLED, *others)
    cluster.wait(1)
    assert len(cluster.offer()) == 4


def test_a_stopped_gang_that_never_fitted_ends(cluster):
    cluster.apply(gang())
    cluster.do(requests.Stop("mpi", 1))
    assert (cluster.offer(), cluster.run("mpi", 1).state) == ([], "stopped")


@pytest.mark.parametrize(("size", "gets_its_turn"), [(4, True), (7, False)])
def test_small_tasks_give_way_to_a_gang_that_could_fit(cluster, size, gets_its_turn):
    cluster.apply(batch("small", instances=100, resources={"cpus": 1}))
    agents = {agent: cluster.offer(agent, cpus=2) for agent in "abc"}
    cluster.apply(gang(instances=size))
    for agent in "abc" * 20:
        if small := [task for task in agents[agent] if task.startswith("small")]:
            cluster.report(Report.FINISHED, small[0])
            agents[agent].remove(small[0])
        before = len(cluster.launched)
        free = {name: 2 - len(tasks) for name, tasks in agents.items() if len(tasks) < 2}
        cluster.feed(*[cluster.make_offer(name, cpus=cpus) for name, cpus in free.items()])
        for task in cluster.launched[before:]:
            agents[cluster.task(task).agent_id].append(task)
        cluster.wait(1.1)
    assert bool(cluster.running("mpi")) == gets_its_turn
    # The agents that the gang has no use for went on working all the while.
    assert cluster.run("small", 1).counts.succeeded >= (20 if gets_its_turn else 60)


def offer_in_turn(cluster, agents):
    """As Mesos does under a quota: never two agents at once. Returns the reservations made."""
    for agent in agents:
        cluster.offer(agent, cpus=4, ports=[(1, 9)])
        cluster.wait(1.1)
    return [operation for accept in cluster.take(Accept) for operation in accept.operations]


def offer_reserved(cluster, reservations):
    offers = []
    for each in reservations:
        reserved_in_offer = VolumeResources({"cpus": 1000, "mem": 128_000}, ports=[(1, 1)])
        offers.append(
            cluster.make_offer(
                each.volume.agent_id, cpus=0, volume_resources={each.volume.id: reserved_in_offer}
            )
        )
    cluster.feed(*offers)
    return cluster.take(Accept)


@pytest.fixture
def reservations(cluster):
    """Those of a gang of three that has been offered two agents since it began to reserve."""
    cluster.apply(gang(instances=3, constraints=["hostname unique"], ports=["mpi"]))
    made = offer_in_turn(cluster, "abcabb" + "ab")
    assert sorted(each.volume.agent_id for each in made) == ["a", "b"]
    for each in made:
        cluster.feed(inputs.OperationUpdate(each.reserve_id, "a", OperationResult.DONE, b"uuid"))
    return made


def test_a_gang_whose_offers_never_come_together_reserves_its_room(cluster, reservations):
    assert offer_reserved(cluster, reservations) == []
    assert "being reserved" in cluster.waits("mpi")["gang"].detail
    accepts = offer_reserved(cluster, reservations + offer_in_turn(cluster, "c"))
    cluster.wait(0.6)
    assert [(len(each.operations), len(each.launches)) for each in accepts] == [(1, 1)] * 3
    for accept in accepts:
        cluster.feed(
            inputs.OperationUpdate(accept.operations[0].unreserve_id, "a", OperationResult.DONE)
        )
    assert cluster.standby.volumes == {}


@pytest.mark.parametrize("cause", ["stop", "pause", "failover", "quota"])
def test_a_gangs_reservations_do_not_outlive_its_wait(cluster, reservations, cause):
    match cause:
        case "stop":
            cluster.do(requests.Stop("mpi", 1))
        case "pause":
            cluster.do(requests.SetPaused(True))
        case "failover":
            cluster.fail_over()
        case "quota":
            cluster.wait(25)
            assert "quota" in cluster.waits("mpi")["gang"].next_step
            assert cluster.view.waiting.claim is None
    released = [
        each for accept in offer_reserved(cluster, reservations) for each in accept.operations
    ]
    assert [bool(each.unreserve_id) for each in released] == [True, True]
