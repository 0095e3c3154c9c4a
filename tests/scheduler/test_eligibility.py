"""When a rank may start another task. Unreachable is never evidence that the last has ended."""

import itertools

import pytest

from hasched.ha.mesos.session_events import MasterConfirmed
from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from hasched.scheduler.model.inputs import ExecutorEnded
from tests.scheduler.driver import batch, from_snapshot, service
from tests.scheduler.test_recovery import end_search, restore, resume, stray

DAY = 24 * 3600


def holder(cluster):
    [task] = cluster.offer()
    cluster.report(Report.RUNNING, task)
    return task


def a_stray(cluster):
    [job] = cluster.state.jobs.values()
    return stray(cluster, f"{job.name}.{job.runs}.0.old-1-1")


def killed_stray(cluster):
    cluster.do(requests.KillStrays({(task := a_stray(cluster)): ""}))
    return task


def lingering(cluster):
    task = holder(cluster)
    cluster.report(Report.LOST, task)
    cluster.report(Report.RUNNING, task)
    return task


def abandoned_and_back(cluster):
    task = holder(cluster)
    cluster.report(Report.UNREACHABLE, task)
    cluster.do(requests.AbandonTask(task))
    cluster.report(Report.RUNNING, task)
    return task


def partition(cluster, *tasks):
    for _ in range(2):  # as the master answers each question about them
        cluster.report(Report.UNREACHABLE, *tasks)
    cluster.feed(MasterConfirmed(cluster.ticket))


OCCUPANTS = [holder, a_stray, killed_stray, lingering, abandoned_and_back]
every_occupant = pytest.mark.parametrize("occupy", OCCUPANTS)
every_kind = pytest.mark.parametrize(
    "make",
    [
        service,
        lambda **keys: batch(retries=3, **keys),
        lambda **keys: batch(retries=3, gang=True, **keys),
    ],
    ids=["service", "batch", "gang"],
)


@every_kind
@every_occupant
def test_under_never_an_unreachable_task_holds_its_rank_until_abandoned(cluster, make, occupy):
    cluster.apply(make(replace_after="never"))
    task = occupy(cluster)
    for _ in range(2):
        partition(cluster, task)
        cluster.wait(600)
        assert cluster.offer("other") == []
        cluster.fail_over()
        assert task in cluster.questions()
    partition(cluster, task)
    [name] = cluster.state.jobs
    assert f"abandon {task}" in " ".join(w.next_step for w in cluster.waits(name).values())
    cluster.do(requests.AbandonTask(task))
    cluster.wait(5)
    assert len(cluster.offer("other")) == 1


@every_kind
@every_occupant
def test_replace_after_frees_the_rank_and_the_old_task_dies_if_it_returns(cluster, make, occupy):
    cluster.apply(make(replace_after="1m"))
    task = occupy(cluster)
    partition(cluster, task)
    cluster.wait(59)
    assert cluster.offer("other") == []
    cluster.wait(5)
    assert len(cluster.offer("other")) == 1
    cluster.kills()
    cluster.report(Report.RUNNING, task, from_master=True)
    cluster.wait(30)
    assert set(cluster.kills()) == {task}


@every_occupant
def test_a_task_that_returns_in_time_holds_its_rank_again(cluster, occupy):
    cluster.apply(service(replace_after="1m"))
    task = occupy(cluster)
    partition(cluster, task)
    cluster.wait(30)
    cluster.report(Report.RUNNING, task, from_master=True)
    cluster.wait(600)
    assert cluster.offer("other") == []
    cluster.report(Report.KILLED, task)
    cluster.wait(5)
    assert len(cluster.offer("other")) == 1


@every_occupant
def test_the_word_of_a_master_that_may_be_deposed_frees_no_rank(cluster, occupy):
    cluster.apply(service(replace_after="1m"))
    task = occupy(cluster)
    cluster.subscribe("master-2")
    cluster.report(Report.UNREACHABLE, task)
    cluster.wait(120)
    assert cluster.offer("other") == []
    waits = cluster.waits("web")
    assert not {"no_room", "no_offers"} & waits.keys()
    assert "confirmed to lead" in " ".join(wait.detail for wait in waits.values())
    cluster.feed(MasterConfirmed(cluster.ticket))
    assert len(cluster.offer("other")) == 1


@pytest.mark.parametrize(
    ("first", "second"), list(itertools.product(OCCUPANTS, [a_stray, killed_stray]))
)
@pytest.mark.parametrize("ends_first", [0, 1])
def test_a_rank_with_two_tasks_waits_for_both(cluster, first, second, ends_first):
    cluster.apply(service(replace_after="never"))
    tasks = [first(cluster), stray(cluster, "web.0.0.old-1-2")]
    if second is killed_stray:
        cluster.do(requests.KillStrays({tasks[1]: ""}))
    partition(cluster, *tasks)
    cluster.report(Report.KILLED, tasks.pop(ends_first))
    cluster.wait(600)
    assert cluster.offer() == []
    cluster.report(Report.KILLED, *tasks)
    cluster.wait(5)
    assert len(cluster.offer()) == 1


def test_a_stray_of_a_restore_holds_its_rank_when_its_agent_is_cut_off(cluster):
    cluster.apply(service(replace_after="never"))
    backup = from_snapshot(cluster.state)
    task = holder(cluster)
    restore(cluster, backup, searched=False)
    stray(cluster, task)
    end_search(cluster)
    resume(cluster)
    partition(cluster, task)
    cluster.wait(3600)
    assert cluster.offer("other") == []


def test_a_stray_that_has_been_unreachable_holds_its_rank_though_the_master_denies_it(cluster):
    cluster.apply(service(replace_after="never"))
    task = a_stray(cluster)
    partition(cluster, task)
    cluster.report(Report.RUNNING, task)
    cluster.report(Report.NOT_FOUND, task)
    cluster.wait(3600)
    assert cluster.offer("other") == []
    cluster.do(requests.AbandonTask(task))
    cluster.report(Report.NOT_FOUND, task)
    cluster.wait(60)
    assert len(cluster.offer("other")) == 1


def test_a_killed_stray_that_the_master_denies_gets_its_grace(cluster):
    cluster.apply(service(stop_grace="30s"))
    task = a_stray(cluster)
    cluster.do(requests.KillTask(task))
    for wait_s, launches in ((0, 0), (5, 0), (30, 1)):
        cluster.wait(wait_s)
        cluster.report(Report.NOT_FOUND, task)
        assert len(cluster.offer()) == launches


def test_a_deposed_master_cannot_make_a_stray_be_forgotten(cluster):
    cluster.apply(service())
    task = a_stray(cluster)
    cluster.subscribe("master-2")
    cluster.report(Report.NOT_FOUND, task)
    assert cluster.offer() == []
    cluster.feed(MasterConfirmed(cluster.ticket))
    assert len(cluster.offer()) == 1


@pytest.mark.parametrize("occupy", [a_stray, lingering])
def test_a_task_that_no_rank_waits_for_is_forgotten_with_its_agent(cluster, occupy):
    cluster.apply(service(replace_after="never"))
    task = occupy(cluster)
    partition(cluster, task)
    for stopped in (False, True):
        cluster.now += 15 * DAY
        cluster.feed()
        partition(cluster, task)
        is_kept = task in cluster.state.strays or task in cluster.state.index.unsettled
        assert is_kept is not stopped
        cluster.do(requests.Stop("web"))


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"replace_after": "1h"},
        {"retries": 2, "replace_after": "never"},
        {"retries": 2, "replace_after": "never", "gang": True},
    ],
    ids=str,
)
def test_a_timeout_ends_the_run_of_a_dead_host_and_the_schedule_goes_on(cluster, keys):
    cluster.apply(batch(schedule="*/10 * * * *", timeout="2m", **keys))
    cluster.wait(600)
    task = holder(cluster)
    partition(cluster, task)
    cluster.wait(119)
    assert cluster.run("work", 1).state == "running"
    cluster.wait(60)
    assert (cluster.run("work", 1).state, cluster.task(task).reason) == ("failed", "timed_out")
    assert cluster.offer("other") == []
    cluster.wait(430)
    assert [cluster.task(new).run for new in cluster.offer("other")] == [2]
    cluster.kills()
    cluster.report(Report.RUNNING, task, from_master=True)
    cluster.wait(30)
    assert set(cluster.kills()) == {task}


@pytest.mark.parametrize("retries", [0, 1])
@pytest.mark.parametrize("is_repeated", [False, True])
def test_a_task_that_succeeded_while_unreachable_counts_once(cluster, retries, is_repeated):
    cluster.apply(batch("next", after=["work"]))
    cluster.apply(batch(timeout="15s", retries=retries))
    partition(cluster, task := holder(cluster))
    cluster.wait(60)
    if is_repeated := is_repeated and not retries:
        cluster.do(requests.Trigger("work"))
        cluster.offer("other")
    cluster.fail_over()
    cluster.report(Report.RUNNING, task)
    cluster.report(Report.FINISHED, task)
    cluster.report(Report.FINISHED, task)
    assert (cluster.task(task).state, cluster.run("work", 1).state) == ("succeeded", "succeeded")
    assert [cluster.task(new).job for new in cluster.offer()] == ([] if is_repeated else ["next"])


def test_a_timeout_lets_no_retry_start_before_replace_after(cluster):
    cluster.apply(batch(timeout="10s", retries=1))
    partition(cluster, holder(cluster))
    cluster.wait(299)
    assert cluster.offer("other") == []
    cluster.wait(2)
    assert len(cluster.offer("other")) == 1


def deny(cluster, task, seconds):
    """The master says at every question that it does not know the task."""
    for _ in range(seconds):
        cluster.report(Report.NOT_FOUND, task)
        cluster.wait(1)


def test_a_task_that_the_master_never_recorded_has_its_grace_before_the_next_starts(cluster):
    cluster.apply(service(stop_grace="30s"))
    task = lingering(cluster)
    deny(cluster, task, 30)
    assert cluster.offer("other") == []
    deny(cluster, task, 5)
    assert len(cluster.offer("other")) == 1


def test_such_a_task_in_a_shared_executor_holds_its_rank_until_the_executor_ends(cluster):
    executor = {"command": "work", "shared": True}
    cluster.apply(service(instances=2, command=None, executor=executor, replace_after="never"))
    task, _ = tasks = cluster.offer()
    cluster.report(Report.RUNNING, *tasks)
    cluster.report(Report.LOST, task)
    cluster.report(Report.RUNNING, task)
    deny(cluster, task, 60)
    assert cluster.offer("other") == []
    cluster.report(Report.KILLED, tasks[1])
    cluster.feed(ExecutorEnded(cluster.task(task).executor_id))
    deny(cluster, task, 15)
    assert len(cluster.offer("other")) == 2
