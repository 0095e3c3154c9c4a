"""Restoring a backup, and adopting or killing the tasks that it knows nothing of."""

import pytest

from hasched.ha.mesos.session_events import MasterConfirmed
from hasched.ha.tasks.calls import ShutDownExecutor
from hasched.ha.tasks.reconciliation import END_MARKER
from hasched.ha.tasks.status import Report
from hasched.proto import records_pb2 as records
from hasched.proto.store_pb2 import Batch
from hasched.scheduler import restoration
from hasched.scheduler.model import requests
from hasched.scheduler.model.requests import ListedTask
from hasched.scheduler.model.state import State
from hasched.scheduler.model.task_ids import rank_of
from tests.scheduler.driver import batch, from_snapshot, service

EXECUTOR = {"command": None, "executor": {"command": "work", "shared": True}}


def restore(cluster, backup, *, is_latest=False, searched=True):
    held = restoration.prepare(backup, cluster.now, is_latest=is_latest)
    cluster.state, cluster.standby = backup, from_snapshot(backup)
    cluster.fail_over()
    if searched:
        end_search(cluster)
    return held


def end_search(cluster):
    cluster.report(Report.NOT_FOUND, END_MARKER)


def stray(cluster, task_id):
    cluster.report(Report.RUNNING, task_id, from_master=True)
    return task_id


def adopt(cluster, spec, *task_ids, **details):
    seen = ListedTask("agent-1.test", is_running=True, launch_digest=spec.launch_digest, **details)
    return cluster.do(requests.AdoptStrays(dict.fromkeys(task_ids, seen)))


def resume(cluster):
    cluster.do(requests.SetPaused(False))


def test_the_latest_backup_goes_on_where_it_was_once_resumed(cluster):
    first = cluster.start(batch(instances=2, parallelism=1))
    assert restore(cluster, from_snapshot(cluster.state), is_latest=True) == []
    cluster.report(Report.FINISHED, *first)
    assert cluster.offer() == []
    resume(cluster)
    assert [cluster.task(task).rank for task in cluster.offer()] == [1]


def test_a_launch_in_a_backup_is_never_taken_for_one_that_did_not_start(cluster):
    cluster.apply(batch())
    [task] = cluster.offer()
    restore(cluster, from_snapshot(cluster.state), is_latest=True)
    resume(cluster)
    for _ in range(3):
        cluster.report(Report.NOT_FOUND, task)
        cluster.wait(5)
    assert (cluster.task(task).state, cluster.offer()) == ("unreachable", [])


@pytest.mark.parametrize("keys", [{}, {"gang": True}], ids=["plain", "gang"])
def test_ranks_that_may_have_run_since_the_backup_wait_for_start(cluster, keys):
    cluster.apply(batch(instances=2, **keys))
    assert restore(cluster, from_snapshot(cluster.state)) == ["work"]
    resume(cluster)
    assert cluster.offer() == []
    assert list(cluster.waits("work")) == ["held"]
    assert cluster.run("work", 1).held
    cluster.do(requests.Start("work"))
    assert len(cluster.offer()) == 2


def test_a_retry_does_not_repeat_a_task_that_ended_after_the_backup(cluster):
    [task] = cluster.start(batch(retries=3))
    restore(cluster, from_snapshot(cluster.state))
    resume(cluster)
    cluster.report(Report.NOT_FOUND, task)
    cluster.feed(MasterConfirmed(cluster.ticket))
    cluster.wait(3600)
    assert cluster.offer() == []
    cluster.do(requests.Start("work"))
    assert len(cluster.offer()) == 1


def test_why_names_both_the_hold_and_a_task_that_mesos_has_forgotten(cluster):
    [task] = cluster.start(batch(instances=2, parallelism=1))
    restore(cluster, from_snapshot(cluster.state))
    cluster.report(Report.NOT_FOUND, task)
    waits = cluster.waits("work")
    assert list(waits) == ["unreachable", "held"]
    assert "probably ended" in waits["unreachable"].next_step


def test_instants_since_the_backup_are_skipped_and_later_ones_run(cluster):
    cluster.apply(batch(schedule={"cron": "0 * * * *", "missed": "run-all"}))
    backup = from_snapshot(cluster.state)
    cluster.now += 2 * 3600 + 5
    restore(cluster, backup)
    resume(cluster)
    assert cluster.offer() == []
    assert [cluster.run("work", number).reason for number in (1, 2)] == ["restored"] * 2
    cluster.wait(3600)
    assert len(cluster.offer()) == 1


def test_a_shared_executor_that_may_hold_strays_is_left_running(cluster):
    [task] = cluster.start(batch(**EXECUTOR))
    cluster.report(Report.FINISHED, task)
    restore(cluster, from_snapshot(cluster.state), searched=False)
    cluster.wait(60)
    joined = stray(cluster, "work.2.0.old-1-9")
    end_search(cluster)
    resume(cluster)
    cluster.wait(60)
    assert cluster.take(ShutDownExecutor) == []
    cluster.report(Report.FINISHED, joined)
    cluster.wait(60)
    assert cluster.take(ShutDownExecutor)


def test_a_message_whose_number_may_be_used_is_refused(cluster):
    [task] = cluster.start(service(**EXECUTOR))
    restore(cluster, from_snapshot(cluster.state))
    status, answer = cluster.send(requests.Send(task, b"hello"))
    assert (status, "hasched kill" in answer["detail"]) == (409, True)


def test_no_leader_launches_before_it_has_asked_for_strays_while_any_may_be_left(cluster):
    cluster.apply(service(instances=2))
    restore(cluster, from_snapshot(cluster.state), searched=False)
    resume(cluster)
    cluster.wait(20)
    assert (cluster.questions(), cluster.offer()) == ([END_MARKER] * 2, [])
    there = stray(cluster, "web.0.1.old-1-1")
    end_search(cluster)
    assert [cluster.task(task).rank for task in cluster.offer()] == [0]

    cluster.fail_over()
    assert cluster.offer() == []
    stray(cluster, there)
    end_search(cluster)
    cluster.do(requests.KillStrays({there: ""}))
    cluster.report(Report.KILLED, there)
    cluster.fail_over()
    assert [cluster.task(task).rank for task in cluster.offer()] == [1]


def test_no_rank_is_launched_beside_a_stray(cluster):
    cluster.apply(service(instances=2))
    there = stray(cluster, "web.0.1.old-1-1")
    assert [cluster.task(task).rank for task in cluster.offer()] == [0]
    assert cluster.waits("web")["stray"].tasks == [there]
    assert "no_room" not in cluster.waits("web")
    cluster.report(Report.FAILED, there)
    assert [cluster.task(task).rank for task in cluster.offer()] == [1]


def test_an_adopted_task_takes_the_place_of_the_one_that_it_replaced(cluster):
    spec = service(ports=["http"])
    cluster.apply(spec)
    [old] = cluster.offer(ports=[(31000, 31000)])
    cluster.report(Report.RUNNING, old)
    restore(cluster, from_snapshot(cluster.state))
    cluster.report(Report.NOT_FOUND, old)
    new = stray(cluster, "web.0.0.old-1-2")
    assert adopt(cluster, spec, new, ports={"http": 31007}) == {
        "done": [new],
        "refused": {},
        "held": [],
    }
    resume(cluster)
    cluster.fail_over()
    cluster.wait(3600)
    assert (cluster.task(new).state, cluster.task(new).ports) == ("running", {"http": 31007})
    assert (cluster.offer(ports=[(31000, 31000)]), set(cluster.kills())) == ([], {old})
    assert not cluster.view.state.strays


def test_adopted_ranks_are_not_run_again_when_their_turn_comes(cluster):
    spec = batch(instances=5, parallelism=1)
    cluster.apply(spec)
    adopted = [stray(cluster, f"work.1.{rank}.old-1-{rank}") for rank in (2, 4)]
    assert adopt(cluster, spec, *adopted)["held"] == ["work"]
    cluster.report(Report.FINISHED, *adopted)
    assert cluster.offer() == []
    cluster.do(requests.Start("work"))
    while tasks := cluster.offer():
        cluster.report(Report.FINISHED, *tasks)
    assert [rank_of(task).rank for task in cluster.launched] == [0, 1, 3]
    assert (cluster.run("work", 1).state, cluster.run("work", 1).counts.succeeded) == (
        "succeeded",
        5,
    )


@pytest.mark.parametrize("keys", [{}, {"gang": True}], ids=["plain", "gang"])
def test_a_run_that_the_store_lacks_is_made_from_its_strays(cluster, keys):
    spec = batch(instances=2, schedule={"cron": "0 0 1 1 *"}, **keys)
    cluster.apply(spec)
    tasks = [stray(cluster, f"work.7.{rank}.old-1-{rank}") for rank in range(2)]
    adopt(cluster, spec, *tasks)
    cluster.report(Report.FINISHED, *tasks)
    assert (cluster.run("work", 7).state, cluster.offer()) == ("succeeded", [])
    assert cluster.do(requests.Trigger("work"))["number"] == 8


def test_a_gang_that_was_adopted_in_part_runs_again_as_a_whole_when_released(cluster):
    spec = batch(instances=2, gang=True)
    cluster.apply(spec)
    adopt(cluster, spec, member := stray(cluster, "work.1.1.old-1-1"))
    cluster.report(Report.FINISHED, member)
    assert cluster.offer() == []
    cluster.do(requests.Start("work"))
    first, second = cluster.offer()
    cluster.report(Report.FINISHED, first)
    cluster.report(Report.FAILED, second)
    assert cluster.run("work", 1).state == "failed"


def test_an_adopted_task_brings_its_volumes_and_its_executor(cluster):
    spec = service(volumes=[{"path": "data", "size": 8}], command=None, executor={"command": "x"})
    cluster.apply(spec)
    task = stray(cluster, "web.0.0.old-1-2")
    adopt(cluster, spec, task, volume_id="web.0.old-1-1", executor_id=task)
    volume = cluster.standby.volumes["web.0.old-1-1"]
    assert (volume.ready, [disk.path for disk in volume.disks]) == (True, ["data"])
    assert {"cpus", "mem", "disk"} == {amount.name for amount in volume.reserved}
    assert list(cluster.standby.executors) == [task]


@pytest.mark.parametrize(
    ("task_id", "spec", "cause"),
    [
        ("gone.0.0.old-1-1", service("gone"), "apply its file"),
        ("web.0.0.old-1-1", service(command="newer"), "that the store lacks"),
        ("web.0.1.old-1-1", service(), "scale"),
        ("web.0.0.old-1-1", service(), "has the live task"),
        ("web.1.0.old-1-1", service(), "another kind"),
        ("work.1.0.old-1-1", batch(), "has ended"),
        ("not ours", service(), "did not launch"),
    ],
)
def test_a_stray_that_its_job_would_not_keep_is_refused(cluster, task_id, spec, cause):
    cluster.start(service())
    cluster.report(Report.FINISHED, *cluster.start(batch()))
    stray(cluster, task_id)
    before = dict(cluster.standby.attempts.rows), dict(cluster.standby.runs.rows)
    assert cause in adopt(cluster, spec, task_id)["refused"][task_id]
    assert (cluster.standby.attempts.rows, cluster.standby.runs.rows) == before
    assert (list(cluster.view.state.strays), cluster.kills()) == ([task_id], [])


@pytest.mark.parametrize("task_id", ["web.0.0.old-1-1", "gone.3.0.old-1-1", "not ours"])
def test_a_strays_kill_is_stored_and_repeated_until_it_has_ended(cluster, task_id):
    cluster.do(requests.SetPaused(True))
    cluster.apply(service())
    stray(cluster, task_id)
    assert cluster.do(requests.KillStrays({task_id: "", "other": ""}))["done"] == [task_id]
    assert cluster.kills() == [task_id]
    cluster.fail_over()
    assert cluster.kills() == [task_id]
    assert cluster.standby.attempts[task_id].stop_reason == records.KILL_REQUESTED
    resume(cluster)
    assert len(cluster.offer()) == (0 if task_id.startswith("web") else 1)
    cluster.waits("web")
    cluster.report(Report.KILLED, task_id)
    cluster.kills()
    cluster.wait(120)
    cluster.offer()
    assert (len(cluster.launched), cluster.kills()) == (1, [])


def test_a_backup_from_memory_leaves_out_the_commit_under_way(cluster):
    cluster.start(service())
    state, committed = cluster.state, list(cluster.state.export())
    state.jobs.delete("web")
    state.drains.put("host", records.Drain(host="host"))
    rows = state.committed_rows()
    state.mark_committed()
    copy = State()
    copy.apply(Batch(changes=rows))
    assert list(copy.export()) == committed


def test_the_digest_that_running_tasks_carry_stays_the_same():
    assert service(instances=9, labels={"a": "b"}).launch_digest == service().launch_digest
    assert service(env={"A": "b"}).launch_digest != service().launch_digest
    assert service().launch_digest == "231673084537e0f0"
