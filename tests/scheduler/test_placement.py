"""Constraints, strategies and priorities; drains and maintenance; and the reasons for a wait."""

import math
from collections import Counter

from hasched.ha.mesos.session_events import FrameworkRemoved, Unsubscribed
from hasched.ha.tasks.calls import Teardown
from hasched.ha.tasks.status import Report
from hasched.scheduler.model import inputs, requests
from hasched.scheduler.model.effects import AnswerInverseOffer
from hasched.scheduler.model.inputs import MaintenanceWindow
from tests.scheduler.driver import batch, service


def offer_racks(cluster, racks, **resources):
    """One agent for each letter. Returns how many tasks each rack has been given."""
    agents = {f"{rack}{number}": {"rack": rack} for number, rack in enumerate(racks)}
    cluster.feed(*[cluster.make_offer(a, attributes=v, **resources) for a, v in agents.items()])
    return Counter(cluster.task(task).agent_id[0] for task in cluster.launched)


def test_limits_count_the_tasks_of_earlier_leaders(cluster):
    cluster.apply(service(instances=9, constraints=["rack in a,b", "rack max 2"]))
    assert offer_racks(cluster, "aaac") == {"a": 2}
    cluster.fail_over()
    assert offer_racks(cluster, "aaacb") == {"a": 2, "b": 2}


def test_an_unreachable_task_keeps_its_place_in_a_limit_for_its_own_replacement(cluster):
    cluster.apply(service(instances=2, constraints=["rack unique"]))
    [away] = cluster.offer("a1", attributes={"rack": "a"})
    cluster.report(Report.UNREACHABLE, away)
    assert cluster.offer("a2", attributes={"rack": "a"}) == []
    cluster.wait(301)
    [replacement] = cluster.offer("a2", attributes={"rack": "a"})
    assert cluster.task(replacement).rank == cluster.task(away).rank


def test_spread_by_evens_out_racks_of_any_size(cluster):
    cluster.apply(service(instances=6, placement="spread by rack"))
    assert offer_racks(cluster, "aaaab") == {"a": 3, "b": 3}


def test_pack_fills_the_fullest_agent_first(cluster):
    cluster.apply(service(instances=3, placement="pack", resources={"cpus": 1}))
    cluster.feed(*[cluster.make_offer(name, cpus=n) for name, n in (("a", 8), ("b", 2), ("c", 4))])
    assert [cluster.task(task).agent_id for task in cluster.launched] == ["b", "b", "c"]


def test_a_higher_priority_goes_first_however_late_it_came(cluster):
    cluster.apply(batch("low", instances=2, priority=-1))
    cluster.apply(batch("usual"))
    cluster.apply(batch("high", instances=2, priority=5))
    served = [cluster.task(*cluster.offer(cpus=0.1)).job for _ in range(4)]
    assert served == ["high", "high", "usual", "low"]


def test_a_job_that_fits_nowhere_says_what_ruled_each_agent_out(cluster):
    cluster.apply(service(constraints=["rack = a"], resources={"cpus": 8}))
    assert list(cluster.waits("web")) == ["no_offers"]
    for _ in range(2):
        offer_racks(cluster, "abbb", cpus=2.5)
    wait = cluster.waits("web")["no_room"]
    words = {"label", "found"}
    assert [refusal.model_dump(exclude_none=True, exclude=words) for refusal in wait.refusals] == [
        {"test": "constraint", "subject": "rack = a", "agents": 3},
        {"test": "resource", "subject": "cpus", "agents": 1, "needed": 8, "best": 2.5},
    ]
    cluster.wait(600)
    assert list(cluster.waits("web")) == ["no_offers"]


def test_a_drain_moves_services_within_their_limits_and_lets_batch_tasks_finish(cluster):
    first, second = cluster.start(service(instances=2), "a")
    cluster.start(batch(), "a")
    cluster.wait(2)
    drain = cluster.do(requests.SetDrained("a.test", True))
    assert (drain["moving"], drain["finishing"]) == (2, 1)
    cluster.fail_over()
    assert cluster.offer("b") == []
    [leaving] = cluster.kills()
    cluster.report(Report.KILLED, leaving)
    assert cluster.offer("a") == []
    cluster.report(Report.RUNNING, *cluster.offer("b"))
    cluster.wait(10)
    cluster.offer("b")
    assert {leaving, *cluster.kills()} == {first, second}
    assert cluster.task(first).stop_reason == "drained"


def test_undraining_calls_off_a_surge(cluster):
    [task] = cluster.start(service(update={"max_unavailable": 0}), "a")
    cluster.wait(2)
    cluster.do(requests.SetDrained("a.test", True))
    cluster.do(requests.SetDrained("a.test", False))
    assert (cluster.offer("b"), cluster.kills(), cluster.running("web")) == ([], [], [task])


def test_maintenance_moves_a_service_only_once_it_is_near(cluster):
    [task] = cluster.start(service(), "a")
    window = MaintenanceWindow(cluster.now + 2 * 3600, math.inf)
    cluster.feed(inputs.InverseOffer("first", "a", window))
    cluster.wait(3601)
    assert cluster.kills() == []
    cluster.feed(inputs.InverseOffer("second", "a", window))
    cluster.offer("b")
    assert cluster.kills() == [task]
    assert [answer.offer_id for answer in cluster.take(AnswerInverseOffer)] == ["first", "second"]


def test_only_a_task_that_must_end_before_a_window_starts_near_it(cluster):
    cluster.apply(batch("quick", timeout="5m"))
    cluster.apply(batch("slow"))
    [task] = cluster.offer(window=MaintenanceWindow(cluster.now + 600, math.inf))
    assert cluster.task(task).job == "quick"
    assert cluster.waits("slow")["no_room"].refusals[0].test == "maintenance"


def test_the_leader_that_tore_down_brings_services_back_after_a_reset(cluster):
    [task] = cluster.start(service(instances=1))
    cluster.do(requests.TearDown())
    cluster.report(Report.KILLED, task)
    cluster.wait(1)
    cluster.feed(Unsubscribed(), FrameworkRemoved())
    cluster.do(requests.ResetFramework("framework-2"))
    cluster.subscribe()
    cluster.do(requests.SetPaused(False))
    cluster.wait(1)
    assert [cluster.task(task).job for task in cluster.offer()] == ["web"]


def test_teardown_waits_for_every_task_that_can_be_reached(cluster):
    slow, away = cluster.start(service(instances=2, replace_after="never"))
    [work] = cluster.start(batch())
    cluster.report(Report.UNREACHABLE, away)
    cluster.do(requests.TearDown())
    cluster.report(Report.KILLED, work)
    cluster.fail_over()
    cluster.wait(10)
    assert (cluster.take(Teardown), cluster.task(away).stop_reason) == ([], "teardown")
    cluster.report(Report.KILLED, slow)
    cluster.wait(1)
    assert cluster.take(Teardown) == [Teardown()]
    cluster.feed(Unsubscribed(), FrameworkRemoved())
    cluster.do(requests.ResetFramework("framework-2"))
    cluster.subscribe()
    cluster.do(requests.SetPaused(False))
    assert {cluster.task(task).job for task in cluster.offer()} == {"web"}
