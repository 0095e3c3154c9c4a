"""`why` and the hints name the quota or the preemptor, and no job that the caller may not read."""

import pytest

from hasched.scheduler.model import requests
from hasched.views import task_status
from hasched.views.namespaces import namespace_statuses
from hasched.views.why.explanation import explain
from hasched.views.why.hints import hint
from tests.scheduler.shared_cluster import GRACE_S, SharedCluster, borrower, server, work
from tests.scheduler.test_preemption import IN_TIME_S, lent
from tests.scheduler.test_why import commands_in, text_of


def anything(namespace):
    return True


def nothing_else(namespace):
    return False


def why(cluster, name, may_read=anything):
    """The waits by reason."""
    cluster.feed()
    explanation = explain(cluster.view, cluster.state.jobs[name], may_read)
    commands_in(text_of(explanation))
    assert all(wait.next_step for wait in explanation.waiting)
    return {wait.reason: wait for wait in explanation.waiting}


def hint_of(cluster, name, may_read=anything):
    return hint(cluster.view, cluster.job(name), may_read)


def all_said_of(cluster, name, may_read):
    cluster.feed()
    tasks = [task for task in cluster.state.attempts.values() if task.job == name]
    documents = [explain(cluster.view, cluster.state.jobs[name], may_read)]
    documents += [task_status(task, may_read) for task in tasks]
    return " ".join([*map(repr, documents), str(hint_of(cluster, name, may_read))])


def with_quota(*jobs, **quota):
    cluster = SharedCluster(a=20)
    cluster.define("shop", **quota)
    for job in jobs:
        cluster.apply(job)
        cluster.play(0.3)
    return cluster


def test_a_guarantee_is_named_with_the_jobs_that_count_against_it():
    running = server("db", "shop", 1, cpus=3), server("api", "shop", 2), borrower("idle", "shop", 4)
    cluster = with_quota(*running, server("web", "shop", 2), guarantee={"cpus": 6})
    [wait] = why(cluster, "web@shop").values()
    assert wait.detail == (
        "it waits for quota: namespace 'shop' uses 6 of its guarantee of 6 cpus for work that is "
        "not preemptible, and a task needs 1 more; most is used by db@shop 3, api@shop 2, "
        "web@shop 1"
    )
    assert (wait.quota.bound, wait.quota.used_by) == ("guarantee", {"db": 3, "api": 2, "web": 1})
    assert "`preemptible: true`" in wait.next_step
    assert hint_of(cluster, "web@shop") == "awaits quota: cpus guarantee"


def test_a_gang_needs_quota_as_a_whole():
    jobs = server("db", "shop", 2), work("ring", "shop", 3, gang=True)
    cluster = with_quota(*jobs, limit={"cpus": 4})
    detail = why(cluster, "ring@shop")["quota"].detail
    assert "uses 2 of its limit of 4 cpus, and the gang needs 3 more" in detail
    assert hint_of(cluster, "ring@shop") == "awaits quota: cpus limit"


def test_a_rollout_that_grows_waits_for_quota():
    cluster = with_quota(server("web", "shop", 2, cpus=2), limit={"cpus": 4})
    cluster.play(2)
    cluster.apply(server("web", "shop", 2, cpus=3))
    cluster.play(0.5)
    wait = why(cluster, "web@shop")["quota"]
    assert "its tasks stay as they are" in wait.detail
    assert "a replacement needs 1 more" in wait.detail
    assert "`hasched rollback web@shop`" in wait.next_step
    assert hint_of(cluster, "web@shop") == "awaits quota: cpus limit"


def test_a_full_quota_does_not_hide_that_no_agent_would_do():
    pinned = server("web", "shop", 1, constraints=["hostname = elsewhere"])
    cluster = with_quota(server("db", "shop", 2), pinned, limit={"cpus": 2})
    assert why(cluster, "web@shop").keys() == {"quota", "no_room"}


def test_room_is_not_blamed_for_a_task_that_has_no_quota():
    cluster = with_quota(
        server("db", "shop", 19), server("web", "shop", 1, cpus=2), limit={"cpus": 19}
    )
    assert why(cluster, "web@shop").keys() == {"quota"}


def test_a_suggested_apply_names_the_namespace():
    cluster = with_quota(server("web", "shop", 1, constraints=["hostname = elsewhere"]))
    step = why(cluster, "web@shop")["no_room"].next_step
    assert ["apply", "FILE", "--namespace", "shop"] in commands_in(step)


def test_preemption_does_not_hide_why_placement_failed():
    cluster = lent(borrower("spare", "lab", 3), a=4)
    cluster.apply(server("pinned", "shop", 1, constraints=["hostname = elsewhere"]))
    cluster.apply(server("web", "shop", 1, cpus=3))
    cluster.play(1.5)
    pinned, web = why(cluster, "pinned@shop"), why(cluster, "web@shop")
    assert list(pinned) == ["no_room", "no_victims"]
    assert "ruled out by 'hostname = elsewhere'" in pinned["no_room"].detail
    assert list(web) == ["preempting", "no_room"]
    assert "Lower" not in web["no_room"].next_step
    assert "short of cpus (needs 3, best 1)" in web["no_room"].detail


def test_each_side_of_an_eviction_is_told_of_the_other():
    cluster = lent(borrower("spare", "lab", 4), a=4)
    cluster.apply(server("web", "shop", 2))
    cluster.play(1)
    claim = why(cluster, "web@shop")["preempting"]
    assert "room for 2 tasks is claimed on a.test, by evicting 2 tasks of spare@lab" in claim.detail
    assert sorted(claim.tasks) == sorted(cluster.evicted)
    assert hint_of(cluster, "web@shop") == "preempting"
    assert why(cluster, "spare@lab")["stopping"].detail.endswith(": preempted by web@shop")
    cluster.play(IN_TIME_S)
    victim = why(cluster, "spare@lab")
    assert "were preempted by web@shop, which took back room" in victim["preempted"].detail
    assert victim["preempted"].preempted_by == "web@shop"
    assert "has no guarantee for it" in victim["fair_share"].detail
    assert hint_of(cluster, "spare@lab") == "preempted by web@shop"


def test_an_evicted_gang_names_its_preemptor():
    cluster = lent(borrower("ring", "lab", 4, gang=True), a=4)
    cluster.apply(server("web", "shop", 1))
    cluster.play(IN_TIME_S)
    assert "ranks 0-3 were preempted by web@shop" in why(cluster, "ring@lab")["preempted"].detail


def test_a_rollout_names_its_victims_while_the_old_task_stops():
    cluster = lent(server("web", "shop", 1), borrower("spare", "lab", 3), a=4)
    cluster.play(2)
    cluster.apply(server("web", "shop", 1, cpus=3))
    cluster.play(1.5)
    assert "evicting 2 tasks of spare@lab" in why(cluster, "web@shop")["preempting"].detail


@pytest.mark.parametrize("after_s", [1, GRACE_S + 1.5])
def test_neither_side_learns_the_name_of_a_job_that_it_may_not_read(after_s):
    cluster = lent(borrower("spare", "lab", 4), a=4)
    cluster.apply(server("web", "shop", 2))
    cluster.play(after_s)
    assert "web@shop" in all_said_of(cluster, "spare@lab", anything)
    victim = all_said_of(cluster, "spare@lab", nothing_else)
    assert "preempted by a job of another namespace" in victim
    assert "web" not in victim
    assert "shop" not in victim
    claimant = all_said_of(cluster, "web@shop", nothing_else)
    assert ("evicting 2 tasks of other namespaces" in claimant) == (after_s == 1)
    assert "spare" not in claimant


def test_agents_that_are_kept_for_another_namespaces_gang_do_not_name_it():
    cluster = lent(work("slow", "lab", 3), work("ring", "lab", 4, gang=True), a=4)
    cluster.play(8)
    cluster.apply(work("small", "default", 1))
    cluster.play(0.5)
    assert "the gang 'ring@lab'" in why(cluster, "small")["claimed"].detail
    assert "ring" not in all_said_of(cluster, "small", nothing_else)


def test_a_guarantee_that_nothing_preemptible_stands_in_the_way_of():
    cluster = lent(work("steady", "lab", 4), a=4)
    cluster.apply(server("web", "shop", 1))
    cluster.play(1)
    assert "no running task is preemptible" in why(cluster, "web@shop")["no_victims"].detail


def test_a_site_with_one_team_is_not_told_of_namespaces():
    cluster = SharedCluster(a=1)
    cluster.apply(work("job", "default", 2))
    cluster.play(2)
    assert "namespace" not in text_of(explain(cluster.view, cluster.state.jobs["job"]))


def test_a_needed_service_is_followed_within_the_namespace():
    pinned = server("db", "shop", 1, constraints=["hostname = elsewhere"], ports=["sql"])
    cluster = with_quota(server("db", "default", 1), pinned, server("web", "shop", 1, needs=["db"]))
    wait = why(cluster, "web@shop")["needs"]
    assert (wait.job, commands_in(wait.next_step)) == ("db", [["why", "db@shop"]])
    assert wait.findings[0].startswith("In turn, db@shop is waiting")


def offered_to_lab(cpus, reserved=0):
    """`web` needs 2 cpus in the role `shop`, and the one agent was last offered to `lab`."""
    cluster = SharedCluster(("shop", "lab"))
    cluster.apply(server("web", "default", 1, cpus=2))
    offer = cluster.make_offer(role="lab", cpus=cpus)
    offer.resources.reserved = {"cpus": reserved * 1000}
    cluster.feed(offer)
    return cluster


def test_an_offer_to_another_role_is_judged_by_its_room():
    cluster = offered_to_lab(cpus=1)
    cluster.wait(5)
    wait = why(cluster, "web")["no_room"]
    assert wait.detail == "of 1 agent that made offers, 1 short of cpus (needs 2, best 1)"
    assert hint_of(cluster, "web") == "no offer fits: cpus"


def test_a_role_is_blamed_for_room_that_is_reserved():
    detail = why(offered_to_lab(cpus=2, reserved=1), "web")["no_room"].detail
    assert "1 had room, but not for the role 'shop' (it is reserved for lab)" in detail


def test_a_role_is_blamed_only_once_mesos_keeps_not_offering_it_the_room():
    cluster = offered_to_lab(cpus=2)
    assert "role" not in why(cluster, "web")["no_room"].detail
    cluster.wait(5)
    assert "quota and weight of 'shop'" in why(cluster, "web")["no_room"].next_step


def test_guarantees_and_split_room_are_given_as_why_nothing_is_evicted():
    cluster = lent(guarantee=1, a=2, b=2)
    cluster.define("lab", guarantee={"cpus": 3})
    for job in borrower("spare", "lab", 2, cpus=1.5), server("web", "shop", 1):
        cluster.apply(job)
        cluster.play(2)
    wait = why(cluster, "web@shop", nothing_else)["no_victims"]
    assert wait.detail == (
        "nothing is evicted for it, since 2 preemptible tasks of others are within their "
        "namespaces' guarantees; and the free room, 1 cpus in all, is split between 2 agents: "
        "a task needs 1, and none has over 0.5"
    )
    assert "headroom" in wait.next_step


def test_a_replacement_is_within_a_guarantee_that_its_old_task_fills():
    web = server("web", "shop", 1, update={"max_surge": 1, "max_unavailable": 0, "min_ready": 1})
    cluster = lent(web, guarantee=1, a=2)
    cluster.define("lab", guarantee={"cpus": 1})
    cluster.apply(borrower("spare", "lab", 1))
    cluster.play(2)
    cluster.do(requests.Restart("web@shop"))
    cluster.play(2)
    waits = why(cluster, "web@shop")
    assert "fair_share" not in waits
    assert "is within its namespace's guarantee" in waits["no_victims"].detail
    assert namespace_statuses(cluster.view, ["shop"])[0].guarantee_unmet


def test_a_running_job_that_its_namespace_no_longer_allows_is_told_so_at_once():
    cluster = with_quota(server("web", "shop", 1))
    assert hint_of(cluster, "web@shop") is None
    cluster.define("shop", users=["www"])
    cluster.feed()
    explanation = explain(cluster.view, cluster.state.jobs["web@shop"])
    assert explanation.verdict == "waiting"
    assert explanation.notes[0].startswith("It can start no further task")
    assert ["apply", "FILE", "--namespace", "shop"] in commands_in(explanation.next_step)
    assert hint_of(cluster, "web@shop") == "not allowed by its namespace"
