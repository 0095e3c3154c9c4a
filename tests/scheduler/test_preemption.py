"""Who is evicted, for whom, and that the room then goes to the claimant."""

import pytest

from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from hasched.scheduler.model.effects import Decline
from hasched.scheduler.placement.other_roles import free_room
from tests.scheduler.shared_cluster import GRACE_S, SharedCluster, borrower, server, work

IN_TIME_S = GRACE_S + 1.5


def lent(*jobs, guarantee=4, roles=("hasched",), **cpus):
    """`shop` has a guarantee, and `lab`, which has none, runs these jobs."""
    cluster = SharedCluster(roles, **cpus)
    cluster.define("shop", guarantee={"cpus": guarantee}, roles=list(roles))
    cluster.define("lab", roles=list(roles))
    for job in jobs:
        cluster.apply(job)
        cluster.play(0.5)
    return cluster


def test_a_guarantee_is_won_back_with_as_few_evictions_as_will_do():
    cluster = lent(borrower("spare", "lab", 20), a=4, b=4)
    cluster.apply(server("web", "shop", 1, cpus=3))
    cluster.play(IN_TIME_S)
    assert cluster.cpus_of("shop") == 3
    cluster.play(30)
    assert cluster.evictions() == {"spare@lab": 3}
    assert not cluster.state.claims


def test_an_eviction_uses_no_retry():
    cluster = lent(borrower("spare", "lab", 4), a=4)
    cluster.apply(work("urgent", "shop", 4))
    cluster.play(IN_TIME_S)
    assert {cluster.task(task).reason for task in cluster.evicted} == {"preempted"}
    for job in ("urgent@shop", "spare@lab"):
        for task in cluster.running(job):
            cluster.end(task)
        cluster.play(1)
    assert cluster.run("spare@lab", 1).state == "succeeded"


def test_nothing_is_evicted_while_there_is_room():
    cluster = lent(borrower("spare", "lab", 4), a=4, b=4)
    cluster.apply(server("web", "shop", 4))
    cluster.play(10)
    assert (cluster.cpus_of("shop"), cluster.evicted) == (4, [])


def test_nothing_is_evicted_unless_the_claimant_would_then_fit():
    cluster = lent(work("steady", "lab", 2), borrower("spare", "lab", 20), a=4, b=4)
    cluster.apply(server("web", "shop", 1, cpus=4))
    cluster.apply(server("pinned", "shop", 1, constraints=["hostname = elsewhere"]))
    cluster.play(30)
    assert not cluster.evicted


def test_room_that_was_offered_before_its_tasks_end_was_heard_is_not_counted_twice():
    cluster = lent(work("over", "lab", 2), borrower("spare", "lab", 2), a=4)
    first, second = cluster.running("over@lab")
    cluster.cpus["a"] += 2  # Mesos has freed their room
    cluster.apply(work("next", "lab", 2))
    cluster.play(1)
    cluster.cpus["a"] -= 2
    cluster.end(first)
    cluster.apply(server("web", "shop", 1, cpus=3))
    cluster.play(0.3)
    cluster.end(second)
    cluster.play(30)
    assert not cluster.evicted


def test_a_tasks_end_does_not_add_an_old_offer_to_a_new_one_for_another_role():
    cluster = lent(work("over", "lab", 1), borrower("spare", "lab", 1), roles=("one", "two"), a=4)
    cluster.apply(server("web", "shop", 1, cpus=4))
    cluster.offer("a", cpus=2, role="one")
    cluster.wait(0.1)
    ended = cluster.update(cluster.running("over@lab")[0], Report.FINISHED)
    cluster.feed(ended, cluster.make_offer("a", cpus=3, role="two"))
    assert free_room(cluster.view, "one", since=0)["a"].resources.free("cpus") == 3000


def test_the_room_of_a_launch_that_may_have_been_lost_is_not_counted_twice():
    cluster = lent(work("steady", "lab", 1), a=2)
    cluster.apply(borrower("spare", "lab", 1))
    cluster.offer("a", cpus=1)
    cluster.calls.clear()
    cluster.fail_over()
    cluster.apply(server("web", "shop", 1, cpus=2))
    cluster.play(2)
    assert not cluster.state.claims


def test_only_the_part_within_the_guarantee_is_won_back():
    cluster = lent(borrower("spare", "lab", 20), a=10)
    cluster.apply(borrower("more", "shop", 10, priority=1000))
    cluster.play(30)
    assert (cluster.cpus_of("shop"), cluster.cpus_of("lab")) == (4, 6)


def test_a_namespace_loses_only_what_it_has_borrowed():
    cluster = lent(a=6)
    cluster.define("lab", guarantee={"cpus": 4})
    cluster.apply(borrower("spare", "lab", 20))
    cluster.play(1)
    cluster.apply(server("web", "shop", 4))
    cluster.play(30)
    assert (cluster.cpus_of("shop"), cluster.cpus_of("lab")) == (2, 4)


def test_the_namespace_that_has_borrowed_most_loses_first():
    cluster = lent(borrower("spare", "lab", 2), a=4, b=4)
    cluster.apply(borrower("greedy", "default", 6))
    cluster.play(1)
    cluster.apply(server("web", "shop", 4))
    cluster.play(IN_TIME_S)
    assert cluster.evictions() == {"greedy": 4}


def test_the_lowest_priority_goes_first_and_then_the_newest():
    jobs = [
        borrower("old", "lab", 1),
        borrower("new", "lab", 1),
        borrower("dear", "lab", 1, priority=5),
    ]
    cluster = lent(borrower("cheap", "lab", 1, priority=-5), *jobs, a=4)
    cluster.apply(server("web", "shop", 1, cpus=2))
    cluster.play(IN_TIME_S)
    assert cluster.evictions() == {"cheap@lab": 1, "new@lab": 1}


@pytest.mark.parametrize(("cpus", "evicted"), [(1, {"one@lab": 1}), (4, {"four@lab": 1})])
def test_victims_that_turn_out_not_to_be_needed_are_spared(cpus, evicted):
    sizes = borrower("one", "lab", 1), borrower("three", "lab", 2, cpus=3)
    cluster = lent(borrower("four", "lab", 1, cpus=4), *sizes, a=11)
    cluster.apply(server("web", "shop", 1, cpus=cpus))
    cluster.play(IN_TIME_S)
    assert (cluster.evictions(), cluster.cpus_of("shop")) == (evicted, cpus)


@pytest.mark.parametrize(("priority", "cpus"), [(1000, 2), (-100, 0), (-200, 0)])
def test_a_higher_priority_evicts_within_a_namespace_that_nobody_defined(priority, cpus):
    cluster = SharedCluster(a=4)
    cluster.apply(borrower("spare", "default", 20, priority=-100))
    cluster.play(1)
    cluster.apply(server("web", "default", 2, priority=priority))
    cluster.play(IN_TIME_S)
    assert cluster.cpus_of("web") == len(cluster.evicted) == cpus


def test_a_higher_priority_evicts_to_stay_within_the_limit():
    cluster = SharedCluster(a=20)
    cluster.define("shop", limit={"cpus": 4})
    cluster.apply(borrower("spare", "shop", 20, priority=-100))
    cluster.play(1)
    cluster.apply(server("web", "shop", 2))
    cluster.play(IN_TIME_S)
    assert (cluster.cpus_of("web@shop"), len(cluster.evicted), cluster.most_used["shop"]) == (
        2,
        2,
        4,
    )


def test_a_gang_claims_room_for_all_of_its_members_or_none():
    cluster = lent(borrower("spare", "lab", 20), guarantee=12, a=4, b=4)
    cluster.apply(work("huge", "shop", 3, cpus=3, gang=True))
    cluster.play(20)
    assert not cluster.evicted
    cluster.apply(work("ring", "shop", 2, cpus=3, gang=True))
    cluster.play(IN_TIME_S)
    assert (cluster.cpus_of("ring@shop"), len(cluster.evicted)) == (6, 6)


def test_a_gang_is_evicted_whole_and_starts_again_with_no_retry_used():
    cluster = lent(borrower("ring", "lab", 4, gang=True), a=2, b=2)
    cluster.apply(work("urgent", "shop", 3))
    cluster.play(IN_TIME_S)
    assert (cluster.evictions(), cluster.cpus_of("shop")) == ({"ring@lab": 4}, 3)
    cluster.do(requests.Stop("urgent@shop"))
    cluster.play(IN_TIME_S)
    assert cluster.cpus_of("lab") == 4


def test_the_room_goes_to_the_claimant_across_roles():
    spare = borrower("spare", "lab", 20, role="lab")
    cluster = lent(spare, roles=("lab", "shop"), a=4, b=4)
    cluster.apply(server("web", "shop", 1, cpus=3, role="shop"))
    cluster.play(IN_TIME_S)
    assert (cluster.cpus_of("shop"), len(cluster.evicted)) == (3, 3)


def test_room_that_is_reserved_for_the_victims_role_is_not_claimed_for_another():
    cluster = SharedCluster(("lab", "shop"))
    cluster.define("shop", guarantee={"cpus": 4}, roles=["shop", "lab"])
    cluster.apply(borrower("spare", "default", 2, role="lab"))
    offer = cluster.make_offer(role="lab", cpus=2)
    offer.resources.reserved["cpus"] = 2000
    cluster.feed(offer)
    cluster.report(Report.RUNNING, *cluster.launched)
    cluster.apply(server("web", "shop", 1, role="shop"))
    cluster.wait(30)
    assert not cluster.kills()
    cluster.apply(server("same-role", "shop", 1, role="lab"))
    cluster.wait(2)
    assert len(set(cluster.kills())) == 1


def test_the_first_piece_of_the_room_is_held_from_another_framework():
    cluster = lent(borrower("quick", "lab", 1, stop_grace=0), borrower("slow", "lab", 1), a=2)
    cluster.apply(server("web", "shop", 1, cpus=2))
    cluster.play(GRACE_S)
    assert cluster.cpus_of("lab") == 1
    cluster.rival_is_greedy = True
    cluster.play(0.3)
    cluster.rival_is_greedy = False
    cluster.play(1)
    assert cluster.cpus_of("shop") == 2


@pytest.mark.parametrize("after_s", [0.3, 1.0, 2.0, 2.65, 2.7])
def test_no_failover_repeats_an_eviction(after_s):
    cluster = lent(borrower("spare", "lab", 20), a=4, b=4)
    cluster.apply(server("web", "shop", 1, cpus=3))
    cluster.play(after_s)
    cluster.fail_over()
    cluster.play(30)
    assert (cluster.cpus_of("shop"), len(cluster.evicted)) == (3, 3)


def test_borrowers_do_not_get_the_room_of_a_launch_that_was_lost_with_its_leader():
    cluster = lent(borrower("spare", "lab", 2), a=1)
    cluster.apply(server("web", "shop", 1))
    cluster.play(1.5)
    cluster.end(*cluster.evicted, Report.KILLED)
    [lost] = cluster.offer("a", cpus=1)
    cluster.calls.clear()
    cluster.fail_over()
    for _ in range(2):
        cluster.report(Report.NOT_FOUND, lost)
        cluster.play(2.5)
    assert (cluster.cpus_of("shop"), len(cluster.evicted)) == (1, 1)


def test_claims_are_ever_rarer_while_another_framework_takes_the_room():
    cluster = lent(borrower("spare", "lab", 20), a=20)
    cluster.rival_is_greedy = True
    cluster.apply(server("web", "shop", 1))
    cluster.play(310)
    assert len(cluster.evicted) == 3
    cluster.fail_over()
    cluster.play(30)
    assert len(cluster.evicted) == 3
    cluster.rival_is_greedy = False
    cluster.play(210)
    assert (cluster.cpus_of("shop"), len(cluster.evicted)) == (1, 4)
    assert not cluster.state.claims


def test_a_second_claim_outlasts_another_frameworks_short_task():
    cluster = lent(borrower("spare", "lab", 20), a=4)
    cluster.apply(server("web", "shop", 1, cpus=2))
    for evicted in (2, 4):
        for _ in range(30):
            if len(cluster.evicted) < evicted:
                cluster.play(1)
        cluster.rival["a"] = 1  # it gets one of the two cpus
        cluster.play(20)
        cluster.rival["a"] = 0
    cluster.play(1)
    assert (cluster.cpus_of("shop"), len(cluster.evicted)) == (2, 4)


def test_borrowers_start_nowhere_while_freed_room_has_yet_to_be_offered():
    cluster = lent(borrower("spare", "lab", 20), a=4)
    cluster.apply(server("web", "shop", 1, cpus=2))
    cluster.play(1)
    cluster.rival["a"] = 2
    cluster.play(GRACE_S)
    cluster.cpus["b"] = 1
    cluster.play(5)
    assert cluster.cpus_of("lab") == 2
    cluster.rival["a"] = 0
    cluster.play(1)
    assert (cluster.cpus_of("shop"), cluster.cpus_of("lab")) == (2, 3)


@pytest.mark.parametrize("last", ["shop", "lab"])
def test_the_claimants_reservation_counts_whichever_role_had_the_agents_last_offer(last):
    cluster = lent(borrower("spare", "lab", 20), guarantee=5, roles=("lab", "shop"), a=4)
    cluster.apply(server("web", "shop", 1, cpus=5, role="shop"))
    for _ in range(10):
        offers = [cluster.make_offer("a", role=role, cpus=2, mem=0) for role in ("shop", "lab")]
        offers[0].resources.reserved["cpus"], offers[1].resources.scalars["cpus"] = 2000, 500
        cluster.feed(*sorted(offers, key=lambda offer: offer.role == last))
        cluster.wait(0.1)
    assert sum(bool(task.preempted_by) for task in cluster.state.attempts_on("a")) == 3


def test_room_that_mesos_keeps_from_the_claimants_role_goes_back_to_the_borrower():
    cluster = lent(borrower("spare", "lab", 20), roles=("lab", "shop"), a=4)
    cluster.without_quota.add("shop")
    cluster.apply(server("web", "shop", 1, role="shop"))
    cluster.play(30)
    assert (cluster.cpus_of("lab"), len(cluster.evicted)) == (4, 1)


def test_an_offer_with_no_cpus_is_not_held_since_it_would_add_to_the_roles_share():
    cluster = lent(borrower("spare", "lab", 20), a=4)
    cluster.apply(server("web", "shop", 1))
    cluster.play(1)
    cluster.feed(offer := cluster.make_offer("a", cpus=0))
    assert cluster.state.claims
    assert [offer.id] in [call.offer_ids for call in cluster.calls if isinstance(call, Decline)]


def test_the_room_is_released_when_the_claimant_is_stopped():
    cluster = lent(borrower("spare", "lab", 20), a=4)
    cluster.apply(server("web", "shop", 4))
    cluster.play(1)
    cluster.do(requests.Stop("web@shop"))
    cluster.play(IN_TIME_S)
    assert (len(cluster.evicted), cluster.cpus_of("lab")) == (4, 4)


def test_room_that_a_stopped_job_is_about_to_free_is_waited_for():
    cluster = lent(work("steady", "lab", 2), borrower("spare", "lab", 20), a=4)
    cluster.do(requests.Stop("steady@lab"))
    cluster.apply(server("web", "shop", 1, cpus=2))
    cluster.play(IN_TIME_S)
    assert (cluster.cpus_of("shop"), cluster.evicted) == (2, [])


def test_two_claimants_share_one_agent_without_waiting_for_each_other():
    cluster = lent(borrower("spare", "lab", 20), a=8)
    cluster.apply(server("web", "shop", 2))
    cluster.apply(server("api", "shop", 1, cpus=2))
    cluster.play(IN_TIME_S)
    assert (cluster.cpus_of("shop"), len(cluster.evicted)) == (4, 4)


def test_nothing_is_evicted_during_a_pause():
    cluster = lent(borrower("spare", "lab", 20), a=4)
    cluster.do(requests.SetPaused(True))
    cluster.apply(server("web", "shop", 1))
    cluster.play(20)
    assert not cluster.evicted


def test_claimed_room_is_not_used_during_a_pause():
    cluster = lent(borrower("spare", "lab", 4), a=4)
    cluster.apply(server("web", "shop", 1))
    cluster.play(1.5)
    cluster.do(requests.SetPaused(True))
    cluster.play(20)
    assert (cluster.cpus_of("shop"), len(cluster.evicted)) == (0, 1)
    cluster.do(requests.SetPaused(False))
    cluster.play(2)
    assert (cluster.cpus_of("shop"), len(cluster.evicted)) == (1, 1)


def test_a_services_budget_is_kept_if_other_victims_will_do_and_broken_if_not():
    cluster = lent(server("cache", "lab", 3, preemptible=True), borrower("spare", "lab", 1), a=4)
    cluster.play(15)
    cluster.apply(server("web", "shop", 2))
    cluster.play(IN_TIME_S)
    assert cluster.evictions() == {"cache@lab": 1, "spare@lab": 1}
    cluster.apply(server("web", "shop", 3))
    cluster.play(IN_TIME_S)
    assert cluster.evictions() == {"cache@lab": 2, "spare@lab": 1}


def test_a_partly_evicted_service_can_still_be_updated():
    cluster = lent(server("cache", "lab", 4, preemptible=True), a=4)
    cluster.play(15)
    cluster.apply(server("web", "shop", 2))
    cluster.play(IN_TIME_S)
    cluster.apply(server("cache", "lab", 4, preemptible=True, command="new"))
    cluster.play(60)
    assert [cluster.task(task).version for task in cluster.running("cache@lab")] == [2, 2]


@pytest.mark.parametrize("change", ["grow", "drain", "surge"])
def test_borrowers_make_room_for_a_guaranteed_services_replacements(change):
    update = {"max_surge": 1, "max_unavailable": 0} if change == "surge" else {}
    cluster = lent(server("web", "shop", 2, update=update), borrower("spare", "lab", 20), a=4, b=4)
    cluster.play(2)
    if change == "drain":
        cluster.do(requests.SetDrained("a.test", True))
    else:
        cluster.apply(server("web", "shop", 2, cpus=2, update=update))
    cluster.play(45)
    tasks = [cluster.task(task) for task in cluster.running("web@shop")]
    is_done = [t.agent_id == "b" if change == "drain" else t.version == 2 for t in tasks]
    assert is_done == [True, True]


def test_a_service_grows_at_the_expense_of_its_own_lower_priorities_within_the_limit():
    cluster = SharedCluster(a=20)
    cluster.define("shop", limit={"cpus": 6})
    cluster.apply(server("web", "shop", 2))
    cluster.apply(borrower("spare", "shop", 20, priority=-1))
    cluster.play(2)
    cluster.apply(server("web", "shop", 2, cpus=2))
    cluster.play(45)
    assert (cluster.cpus_of("web@shop"), len(cluster.evicted), cluster.most_used["shop"]) == (
        4,
        2,
        6,
    )


def test_room_that_was_offered_twice_is_counted_once():
    cluster = lent(a=4)
    cluster.apply(borrower("spare", "lab", 2, cpus=4))
    cluster.offer("a", cpus=4)  # Mesos drops this launch without a word
    cluster.calls.clear()
    cluster.wait(0.1)
    cluster.feed(cluster.make_offer("a", cpus=4))
    cluster.report(Report.RUNNING, cluster.launched[-1])
    cluster.define("shop", guarantee={"cpus": 8})
    cluster.apply(work("pair", "shop", 2, cpus=3, gang=True))
    cluster.wait(5)
    assert len(cluster.launched) == 2
    assert not cluster.state.claims
