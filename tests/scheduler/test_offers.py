"""Placing tasks on offers, and asking for offers only when they are of use."""

from collections import Counter

from hasched.ha.mesos.session_events import Unsubscribed
from hasched.ha.tasks.status import Report
from hasched.scheduler.model import inputs, requests
from hasched.scheduler.model.effects import Accept, Decline, Revive, Suppress
from tests.scheduler.driver import Cluster, batch, service


def test_tasks_of_several_jobs_share_one_accept(cluster):
    cluster.apply(service(instances=20))
    cluster.apply(batch(instances=30))
    cluster.offer()
    [accept] = cluster.take(Accept)
    assert Counter(launch.attempt.job for launch in accept.launches) == {"web": 20, "work": 30}


def test_tenths_of_a_cpu_add_up_exactly(cluster):
    cluster.apply(batch(instances=10, resources={"cpus": 0.1}))
    assert len(cluster.offer(cpus=0.3)) == 3
    assert len(cluster.offer(cpus=0.299)) == 2


def test_a_named_scalar_limits_placement_like_any_other(cluster):
    cluster.apply(batch(instances=10, resources={"watts": 40.5, "gpus": 1}))
    assert cluster.offer(gpus=8) == []
    assert len(cluster.offer(gpus=8, watts=121.5)) == 3
    assert len(cluster.offer(gpus=1, watts=1000)) == 1


def test_ports_come_from_fragmented_ranges_and_none_is_used_twice(cluster):
    cluster.apply(service(instances=5, ports=["http", "admin"]))
    tasks = cluster.offer(ports=[(100, 100), (105, 106), (200, 201)])
    assert [cluster.task(task).ports for task in tasks] == [
        {"http": 100, "admin": 105},
        {"http": 106, "admin": 200},
    ]


def test_a_fixed_port_is_not_given_away_as_a_free_one(cluster):
    cluster.apply(service(instances=2, ports={"any": "any", "fixed": 100}))
    assert cluster.offer(ports=[(101, 200)]) == []
    [task] = cluster.offer(ports=[(100, 200)])
    assert cluster.task(task).ports == {"any": 101, "fixed": 100}


def test_tasks_go_to_the_agents_with_the_fewest_of_their_job(cluster):
    cluster.start(service(instances=2), agent="a")
    cluster.do(requests.Scale("web", 6))
    cluster.feed(*map(cluster.make_offer, "abc"))
    agents = Counter(cluster.task(task).agent_id for task in cluster.launched)
    assert agents == {"a": 2, "b": 2, "c": 2}


def test_jobs_take_turns_and_an_impossible_one_blocks_nobody(cluster):
    cluster.apply(batch("huge", resources={"cpus": 1000}))
    cluster.apply(batch("a", instances=9, resources={"cpus": 1}))
    cluster.apply(batch("b", instances=9, resources={"cpus": 1}))
    served = [cluster.task(*cluster.offer(cpus=1)).job for _ in range(4)]
    assert served == ["a", "b", "a", "b"]


def test_a_flood_of_offers_is_answered_in_slices_and_each_just_once():
    cluster = Cluster(offers_per_step=4, launches_per_step=3)
    cluster.apply(batch(instances=10))
    offers = [cluster.make_offer(f"agent-{number}", cpus=0.1) for number in range(25)]
    cluster.feed(*offers)
    accepted = [accept.offer.id for accept in cluster.take(Accept)]
    declined = [offer_id for call in cluster.take(Decline) for offer_id in call.offer_ids]
    assert len(accepted) == 10
    assert sorted(accepted + declined) == sorted(offer.id for offer in offers)


def test_an_offer_that_is_rescinded_or_from_an_old_stream_is_not_used(cluster):
    cluster.apply(batch())
    offer = cluster.make_offer()
    cluster.feed(offer, inputs.Rescinded(offer.id))
    cluster.feed(cluster.make_offer(), Unsubscribed())
    cluster.subscribe()
    assert (cluster.launched, cluster.take(Decline)) == ([], [])


def test_offers_are_suppressed_whenever_nothing_waits():
    cluster = Cluster()
    assert (cluster.take(Suppress), cluster.take(Revive)) == ([Suppress(["hasched"])], [])
    cluster.apply(service())
    assert (cluster.take(Suppress), cluster.take(Revive)) == ([], [Revive(["hasched"])])
    cluster.report(Report.RUNNING, *cluster.offer())
    cluster.wait(3600)
    assert (cluster.take(Suppress), cluster.take(Revive)) == ([Suppress(["hasched"])], [])


def test_an_impossible_job_holds_no_offer_and_seldom_revives(cluster):
    cluster.apply(batch(resources={"cpus": 1000}))
    cluster.offer()
    [decline] = cluster.take(Decline)
    assert decline.refuse_s >= 60
    cluster.wait(300)
    cluster.take(Revive)
    cluster.wait(600)
    assert len(cluster.take(Revive)) == 10


def test_a_new_job_clears_a_long_decline_even_if_the_first_revive_is_dropped(cluster):
    cluster.apply(batch("huge", resources={"cpus": 1000}))
    cluster.wait(300)
    cluster.offer()
    cluster.take(Revive)
    cluster.apply(batch())
    assert cluster.take(Revive) == [Revive(["hasched"])]
    cluster.wait(1)
    assert cluster.take(Revive) == [Revive(["hasched"])]
    assert len(cluster.offer()) == 1


def test_a_burst_of_jobs_shares_its_revives(cluster):
    for number in range(10):
        cluster.apply(batch(f"job-{number}"))
    assert len(cluster.take(Revive)) == 1
    cluster.wait(0.5)
    assert len(cluster.take(Revive)) == 1


def test_a_task_that_ends_brings_a_revive_for_the_ranks_that_wait(cluster):
    cluster.apply(batch(instances=2))
    [task] = cluster.offer(cpus=0.1)
    cluster.wait(300)
    cluster.take(Revive)
    cluster.report(Report.FINISHED, task)
    assert cluster.take(Revive) == [Revive(["hasched"])]


def test_a_retry_moves_on_to_another_port(cluster):
    cluster.apply(service(ports=["http"]))
    ports = []
    for _ in range(3):
        [task] = cluster.offer(ports=[(31000, 31001)])
        ports.append(cluster.task(task).ports["http"])
        cluster.report(Report.FAILED, task)
        cluster.wait(10)
    assert ports == [31000, 31001, 31000]
