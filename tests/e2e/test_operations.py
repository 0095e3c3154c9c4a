"""What operators do to services, volumes, hosts and the framework."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

from hasched.local.processes import wait_for
from tests.e2e.clusters import hasched, settle
from tests.e2e.witness import HOLD

ECHO = """
import os
from hasched.executor import serve

def echo(task):
    for number, message in enumerate(task.messages(), 1):
        task.send(b"%d %d %s" % (os.getpid(), number, message))

serve(echo)
"""


def edited(job, **env):
    return {**job.spec, "env": job.spec["env"] | env}


def await_only(job, *starts):
    wait_for(lambda: set(job.alive()) == set(starts), f"only {starts} to live")


def test_an_unhealthy_version_is_rolled_back_and_the_old_task_never_stops(client, submit):
    health = {"command": '[ -z "$BROKEN" ]', "interval": "200ms"}
    update = {"max_unavailable": 0, "deadline": "2s", "rollback": True}
    job = submit("web", "service", health=health, update=update)
    assert job.outcome() == "running"
    [original] = job.await_starts(1)
    good = client.job("web").spec

    client.apply(edited(job, BROKEN="yes"))
    wait_for(lambda: client.job("web").version == 3, "the rollback")

    status = client.wait("web", timeout=90)
    assert (status.spec, status.rollout.undoes, status.rollout.automatic) == (good, 2, True)
    assert [task.version for task in client.tasks("web")] == [1, 2]
    await_only(job, original)


def test_a_canary_waits_for_promotion_through_a_change_of_leader(cluster, client, submit):
    job = submit("web", "service", instances=3, update={"canary": 1, "max_unavailable": 2})
    assert job.outcome() == "running"
    others = [start for start in job.await_starts(3) if start.rank]

    client.apply(edited(job, EDITION="2"))
    assert client.wait("web", timeout=90).rollout.state == "awaiting_promotion"
    cluster.leader().kill()
    assert client.wait("web", timeout=90).rollout.state == "awaiting_promotion"
    *_, canary = job.await_starts(4)
    assert (canary.rank, set(job.alive())) == (0, {canary, *others})

    client.promote("web")
    assert client.wait("web", timeout=90).rollout.state == "complete"
    await_only(job, *job.await_starts(6)[3:])
    assert job.ranks("start") == [0, 0, 1, 1, 2, 2]


def test_only_a_purge_frees_volumes_and_it_leaves_nothing_reserved(cluster, client, submit):
    volumes = [{"path": "data", "size": 8}]
    job = submit("db", "service", "echo kept > data/row" + HOLD, instances=2, volumes=volumes)
    job.await_starts(2)

    client.delete("db")
    wait_for(lambda: not client.jobs(), "the job to go")
    assert [(volume / "row").read_text() for volume in cluster.mesos.volumes()] == ["kept\n"] * 2
    assert cluster.mesos.reservations()

    hasched(cluster, "delete", "db", "--purge")
    cluster.leader().kill()
    wait_for(lambda: not client.volumes(), "the volumes to be released")
    wait_for(lambda: not cluster.mesos.reservations(), "Mesos to hold no reservation")
    assert cluster.mesos.volumes() == []


def test_a_drain_moves_a_service_and_lets_a_batch_task_finish(cluster, client, submit, request):
    service = submit("web", "service", update={"max_unavailable": 0})
    [task] = service.await_states("running")
    batch = submit("render", "batch", constraints=[f"hostname = {task.host}"])
    batch.await_starts(1)

    request.addfinalizer(lambda: client.undrain(task.host))
    client.drain(task.host)
    _, moved = service.await_states("killed", "running")
    assert moved.host != task.host
    await_only(service, service.await_starts(2)[1])
    assert [(drain.moving, drain.finishing) for drain in client.drains()] == [(0, 1)]

    batch.release()
    hasched(cluster, "drain", task.host, "--wait")
    batch.assert_ran_once()


def test_a_maintenance_window_moves_a_service_before_it_opens(cluster, submit, request):
    job = submit("web", "service")
    job.await_starts(1)
    [task] = job.await_states("running")

    request.addfinalizer(cluster.mesos.clear_maintenance)
    cluster.mesos.schedule_maintenance(task.agent_id, start=time.time() + 1800, duration=600)

    _, moved = job.await_states("killed", "running")
    assert moved.agent_id != task.agent_id
    await_only(job, job.await_starts(2)[1])


def test_a_task_whose_agent_mesos_drains_runs_again_with_no_retry_used(cluster, submit, request):
    job = submit("render", "batch", retries=0)
    job.await_starts(1)
    [task] = job.await_states("running")

    cluster.mesos.drain_agent(task.agent_id)

    @request.addfinalizer
    def reactivate():
        cluster.mesos.reactivate_agent(task.agent_id)
        # A real agent goes on dropping launches for a moment after the master offers it again.
        probe = submit("probe", "batch", "true", constraints=[f"hostname = {task.host}"])
        assert probe.outcome() == "succeeded"

    _, moved = job.await_states("killed", "running")
    assert moved.agent_id != task.agent_id
    await_only(job, job.await_starts(2)[1])
    job.release()
    assert job.outcome() == "succeeded"
    assert [end.task for end in job.journal("end")] == [moved.id]


def test_an_executor_and_its_messages_survive_a_restart_of_its_agent(cluster, client):
    def answers(count):
        found = client.messages(task.id, direction="from_executor")
        return len(found) >= count and [message.text for message in found]

    executor = {"command": [sys.executable, "-c", ECHO]}
    client.apply({"name": "echo", "kind": "service", "executor": executor})
    [task] = wait_for(lambda: client.tasks("echo"), "the task")
    client.send(task.id, "before")
    pid = wait_for(lambda: answers(1), "the first answer")[0].split()[0]

    with ThreadPoolExecutor() as pool:
        restart = pool.submit(cluster.mesos.restart_agent, task.agent_id)
        client.send(task.id, "during")
        restart.result()
    client.send(task.id, "after")

    expected = [f"{pid} 1 before", f"{pid} 2 during", f"{pid} 3 after"]
    assert wait_for(lambda: answers(3), "every answer") == expected
    assert [(each.id, each.state) for each in client.tasks("echo")] == [(task.id, "running")]


def test_pause_and_teardown_cut_no_batch_task_short_and_reset_starts_afresh(
    cluster, client, workload
):
    removed = client.cluster().framework_id
    with ThreadPoolExecutor() as pool:
        pause = pool.submit(hasched, cluster, "pause", "--wait")
        wait_for(lambda: client.cluster().paused, "the pause")
        assert not pause.done()
        workload.batch.release()
        pause.result()
    assert workload.batch.ranks("start") == workload.batch.ranks("end") == [0, 1, 2]

    hasched(cluster, "framework", "teardown", "--yes")
    await_only(workload.service)
    wait_for(lambda: not cluster.mesos.frameworks(), "Mesos to remove the framework")

    fresh = client.reset_framework().framework_id
    settle(cluster)
    client.resume()
    await_only(workload.service, *workload.service.await_starts(4)[2:])
    assert workload.batch.outcome() == "stopped"
    assert workload.batch.ranks("start") == [0, 1, 2]
    assert cluster.mesos.frameworks() == [fresh] != [removed]
