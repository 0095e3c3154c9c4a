"""A task with init steps and sidecars. The test plays Mesos's default executor."""

from types import SimpleNamespace

import pytest

from hasched import InvalidJob
from hasched.api.access import hidden_env
from hasched.cli.waiting import unsteady_sidecar
from hasched.ha.tasks.calls import ShutDownExecutor
from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from hasched.scheduler.model.effects import Revive
from hasched.scheduler.model.lookup import find_job
from hasched.spec.host_access import host_access
from hasched.spec.privileges import root_access
from hasched.views.why.explanation import explain
from hasched.views.why.failures import record_of
from tests.scheduler.driver import Cluster, batch, service

SHIPPER = {"name": "shipper", "command": "ship", "resources": {"cpus": 1, "mem": 32}}
STEPS = [{"name": name, "command": name} for name in ("fetch", "migrate")]


@pytest.fixture
def cluster():
    return Cluster()


def launch(cluster, spec):
    """The task's ID, and those of its members. Mesos reports all of them as running."""
    cluster.apply(spec)
    [task] = cluster.offer(disk=100)
    members = [member.id for member in cluster.state.attempts[task].members]
    cluster.report(Report.RUNNING, task, *members)
    cluster.calls.clear()
    return task, *members


def restarts(cluster, task, **resources):
    """Offers the task's agent, and returns the IDs of the sidecars that are launched there."""
    cluster.feed(cluster.make_offer(executor_ids=frozenset([task]), **resources))
    return [each.restarted.id for each in cluster.launches() if each.restarted]


def why(cluster, name):
    return explain(cluster.view, find_job(cluster.state, name))


def test_a_task_is_launching_until_its_steps_are_done(cluster):
    task, fetch, migrate = launch(cluster, service(init=STEPS, health={"command": "check"}))
    for _ in range(5):
        cluster.report(Report.RUNNING, task, healthy=False)
    cluster.report(Report.FINISHED, fetch)
    assert cluster.task(task).state == "launching"
    assert "waiting for the init step 'migrate'" in cluster.waits("web")["init"].detail

    cluster.report(Report.FINISHED, migrate)
    assert cluster.questions() == [task]
    cluster.report(Report.RUNNING, task, from_master=True, healthy=False)
    for _ in range(5):  # the check's grace begins only now
        cluster.report(Report.RUNNING, task, healthy=False)
    assert (cluster.task(task).state, cluster.kills()) == ("running", [])
    cluster.wait(31)
    for _ in range(3):
        cluster.report(Report.RUNNING, task, healthy=False)
    assert cluster.kills() == [task]


@pytest.mark.parametrize("order", [list, reversed])
def test_a_failed_step_fails_its_task_whichever_update_comes_first(cluster, order):
    task, fetch, migrate = launch(cluster, batch(init=STEPS))
    ends = [(Report.FAILED, fetch, 3), (Report.KILLED, migrate, 143), (Report.KILLED, task, 143)]
    for report, task_id, code in order(ends):
        cluster.report(report, task_id, exit_code=code)
    shown = cluster.task(task)
    assert (shown.state, shown.reason, shown.exit_code) == ("failed", "init_failed", 3)
    [failure] = why(cluster, "work").failures
    assert failure.member == "fetch"
    assert "its init step 'fetch' failed: exit code 3" in failure.detail


def test_the_timeout_counts_the_steps_and_the_running_step_is_killed_first(cluster):
    task, fetch, migrate = launch(cluster, batch(init=STEPS, timeout=60))
    cluster.wait(60)
    assert cluster.kills() == [fetch, migrate, task]
    cluster.report(Report.KILLED, fetch, migrate, task)
    [failure] = why(cluster, "work").failures
    assert "while its init step 'fetch' ran, as its timeout had passed" in failure.detail
    assert (failure.member, record_of(cluster.view, failure).id) == ("fetch", fetch)


def test_a_run_ends_with_the_main_outcome_once_its_sidecar_has_stopped(cluster):
    task, shipper = launch(cluster, batch(sidecars=[SHIPPER]))
    cluster.report(Report.FINISHED, task, exit_code=0)
    assert (cluster.kills(), cluster.job("work").state) == ([shipper], "running")

    cluster.fail_over()
    assert (cluster.kills(), task in cluster.questions()) == ([shipper], False)
    cluster.report(Report.KILLED, shipper)
    shown = cluster.task(task)
    assert (shown.state, shown.stop_reason, cluster.job("work").state) == (
        "succeeded",
        None,
        "succeeded",
    )


def test_a_sidecar_is_stopped_after_its_task_and_the_rank_waits_for_it(cluster):
    task, shipper = launch(cluster, service(sidecars=[SHIPPER]))
    cluster.do(requests.KillTask(task))
    assert cluster.kills() == [task]
    cluster.report(Report.KILLED, task)
    assert (cluster.kills(), cluster.offer(disk=100)) == ([shipper], [])
    cluster.report(Report.KILLED, shipper)
    assert len(cluster.offer(disk=100)) == 1


def test_an_unreachable_sidecar_holds_up_no_result_and_is_killed_even_after_a_delete(cluster):
    task, shipper = launch(cluster, batch(sidecars=[SHIPPER]))
    cluster.report(Report.FINISHED, task)
    cluster.report(Report.UNREACHABLE, shipper)
    assert cluster.job("work").state == "succeeded"
    cluster.do(requests.Delete("work"))
    cluster.fail_over()
    cluster.report(Report.RUNNING, shipper, from_master=True)
    assert (shipper in cluster.kills(), list(cluster.state.strays)) == (True, [])
    cluster.report(Report.KILLED, shipper)
    assert not cluster.state.attempts


def test_a_sidecar_is_restarted_after_its_backoff_in_room_that_is_kept(cluster):
    task, shipper = launch(cluster, service(sidecars=[SHIPPER], backoff={"first": 10}))
    cluster.apply(batch(resources={"cpus": 1}))
    for delay_s in (10, 20):
        cluster.report(Report.FAILED, shipper, exit_code=2)
        cluster.wait(delay_s - 1)
        cluster.fail_over()
        assert restarts(cluster, task, cpus=1) == []
        assert cluster.running("work") == []
        cluster.calls.clear()
        cluster.wait(2)
        assert cluster.take(Revive)
        [shipper] = restarts(cluster, task, cpus=1)
        cluster.report(Report.RUNNING, shipper)
    shown = cluster.task(task)
    assert (shown.ready, shown.sidecars[0].restarts, cluster.kills()) == (True, 2, [])
    explanation = why(cluster, "web")
    assert explanation.verdict == "failing"
    assert "'shipper' of rank 0 failed" in explanation.failures[0].detail
    cluster.wait(61)
    cluster.feed()
    assert why(cluster, "web").verdict == "fine"


def test_a_sidecar_is_not_launched_without_its_executor(cluster):
    task, shipper = launch(cluster, service(sidecars=[SHIPPER]))
    cluster.report(Report.FAILED, shipper)
    cluster.wait(10)
    assert restarts(cluster, "another") == []
    assert "waits for Mesos to offer" in why(cluster, "web").failures[0].detail
    assert len(restarts(cluster, task)) == 1


def test_a_sidecar_that_mesos_disowns_is_not_doubled_and_goes_with_the_executor(cluster):
    task, shipper = launch(cluster, batch(sidecars=[SHIPPER]))
    for _ in range(3):
        cluster.report(Report.NOT_FOUND, shipper)
        cluster.wait(5)
    assert (restarts(cluster, task), cluster.take(ShutDownExecutor)) == ([], [])
    cluster.report(Report.FINISHED, task)
    cluster.report(Report.NOT_FOUND, shipper)
    assert [call.executor_id for call in cluster.take(ShutDownExecutor)] == [task]


def test_a_launch_of_a_sidecar_that_the_store_lacks_takes_the_recorded_ones_place(cluster):
    task, shipper = launch(cluster, service(sidecars=[SHIPPER]))
    later = f"{task}_shipper_lost-1-9"
    cluster.report(Report.RUNNING, later)  # this may be a late copy
    assert (cluster.questions(), cluster.kills()) == ([later], [])
    cluster.report(Report.RUNNING, later, from_master=True)
    assert (cluster.task(task).sidecars[0].id, cluster.kills()) == (later, [shipper])
    assert not cluster.state.strays


def test_a_step_that_mesos_has_forgotten_holds_up_no_task(cluster):
    """As after a restore. Had the step failed, Mesos would have ended the task."""
    task, step = launch(cluster, service(init=STEPS[:1]))
    cluster.report(Report.NOT_FOUND, step)
    cluster.wait(3)
    assert step in cluster.questions()
    cluster.report(Report.NOT_FOUND, step)
    cluster.report(Report.RUNNING, task, from_master=True)
    assert cluster.task(task).ready


def test_killing_a_stray_task_takes_its_sidecar_after_it(cluster):
    task = "web.0.0.lost-1-1"
    shipper = f"{task}_shipper_lost-1-2"
    cluster.report(Report.RUNNING, shipper, task, from_master=True)
    cluster.do(requests.KillTask(task))
    assert (cluster.kills(), list(cluster.state.strays)) == ([task], [])
    cluster.report(Report.KILLED, task)
    assert cluster.kills() == [shipper]


def test_a_rollout_does_not_go_on_while_the_new_sidecar_keeps_failing(cluster):
    update = {"min_ready": 10}
    old = cluster.start(service(instances=2, update=update))
    cluster.wait(11)
    cluster.apply(service(instances=2, update=update, sidecars=[SHIPPER]))
    cluster.offer(disk=100)
    [first] = cluster.kills()
    cluster.report(Report.KILLED, first)
    [task] = cluster.offer(disk=100)
    [shipper] = (member.id for member in cluster.state.attempts[task].members)
    cluster.report(Report.RUNNING, task)
    for _ in range(8):
        cluster.report(Report.RUNNING, shipper)
        cluster.wait(2)
        cluster.report(Report.FAILED, shipper)
        cluster.wait(cluster.task(task).sidecars[0].restart_at.timestamp() - cluster.now + 0.1)
        [shipper] = restarts(cluster, task, disk=100)
    assert cluster.kills() == []
    cluster.report(Report.RUNNING, shipper)
    cluster.wait(11)
    cluster.offer(disk=100)
    assert {first, *cluster.kills()} == set(old)


def test_a_sidecar_that_keeps_failing_does_not_put_off_the_rollback(cluster):
    update = {"min_ready": 10, "deadline": 60, "rollback": True}
    cluster.start(service(instances=2, update=update))
    cluster.wait(11)
    cluster.apply(service(instances=2, update=update, sidecars=[SHIPPER]))
    due_at = cluster.job("web").rollout.deadline_at.timestamp()
    cluster.offer(disk=100)
    cluster.report(Report.KILLED, *cluster.kills())
    [task] = cluster.offer(disk=100)
    shippers = [member.id for member in cluster.state.attempts[task].members]
    cluster.report(Report.RUNNING, task)
    while cluster.now < due_at + 2:
        for shipper in shippers:
            cluster.report(Report.RUNNING, shipper)
            cluster.report(Report.FAILED, shipper, exit_code=7)
            last = shipper
        cluster.wait(1)
        shippers = restarts(cluster, task, disk=100)
    assert cluster.job("web").rollout.undoes == 2

    assert set(cluster.kills()) == {task}
    cluster.report(Report.KILLED, task)
    [failure] = why(cluster, "web").failures
    assert failure.rolled_back
    assert "its sidecar 'shipper' failed: exit code 7" in failure.detail
    assert record_of(cluster.view, failure).id == last


def test_a_wait_outlasts_one_failure_of_a_sidecar_and_ends_if_it_keeps_failing(
    cluster, monkeypatch
):
    monkeypatch.setattr("hasched.cli.waiting.STEADY_SECONDS", float("-inf"))
    task, shipper = launch(cluster, service(sidecars=[SHIPPER]))
    client, seen = SimpleNamespace(tasks=lambda *_, **__: [cluster.task(task)]), {}
    for _ in range(2):
        cluster.report(Report.FAILED, shipper)
        assert "'shipper' of rank 0 has yet to stay up" in unsteady_sidecar(client, "web", seen)
        cluster.wait(2)
        [shipper] = restarts(cluster, task)
        cluster.report(Report.RUNNING, shipper)
        assert unsteady_sidecar(client, "web", seen) is None
    cluster.report(Report.FAILED, shipper)
    with pytest.raises(Exception, match="'shipper' of rank 0 keeps failing"):
        unsteady_sidecar(client, "web", seen)
    assert why(cluster, "web").next_step is None


def test_placement_and_the_quota_count_every_member_and_the_executor(cluster):
    keys = {"init": STEPS, "sidecars": [SHIPPER], "resources": {"cpus": 2}, "instances": 2}
    cluster.define("default", limit={"cpus": 6.5})
    cluster.apply(service(**keys))
    assert cluster.offer(cpus=3.299, disk=100) == []
    assert len(cluster.offer(cpus=3.3, disk=100)) == 1
    assert cluster.offer(disk=100) == []
    assert cluster.waits("web")["quota"].quota.needed == 3.3


IMAGE = {"image": "proxy:1"}
REFUSALS = [
    (
        {"container": IMAGE, "sidecars": [SHIPPER]},
        "sidecars: Mesos runs no task group under docker",
    ),
    (
        {"sidecars": [SHIPPER | {"container": IMAGE | {"runtime": "docker"}}]},
        "sidecars.0.container.runtime: Mesos runs no task group under docker",
    ),
    ({"command": None, "executor": {"command": "x"}, "init": STEPS}, "init: a custom 'executor'"),
    ({"sidecars": [{"name": "a"}]}, "sidecars.0.command: give a command"),
    ({"init": STEPS, "sidecars": [{"name": "a", "container": IMAGE}]}, "cannot know an image's"),
    ({"init": STEPS, "sidecars": [STEPS[0]]}, "fetch"),
    ({"sidecars": [SHIPPER | {"name": "A.b"}]}, "is not a name"),
    ({"sidecars": [SHIPPER] * 17}, "16"),
    ({"ports": ["a"], "sidecars": [SHIPPER | {"health": {"http": "/"}}]}, "health.port: name one"),
    ({"sidecars": [SHIPPER | {"health": {"tcp": "a"}}]}, "'a' is not one of the job's 'ports'"),
    ({"init": [STEPS[0] | {"health": {"command": "x"}}]}, "init.0.health"),
    ({"sidecars": [SHIPPER | {"limits": {"cpus": 0.5}}]}, "sidecars.0.limits.cpus"),
    ({"sidecars": [SHIPPER | {"container": IMAGE | {"network": "a"}}]}, "joins the task's network"),
    ({"init": STEPS, "volumes": [{"path": "tasks", "size": 1}]}, "Mesos keeps logs"),
    ({"name": "n" * 100, "namespace": "n" * 63, "init": STEPS}, "task IDs cannot hold"),
    (
        {"env": {"A": "x" * 40_000}, "init": [STEPS[0] | {"env": {"B": "x" * 40_000}}]},
        "init.0: its",
    ),
]


@pytest.mark.parametrize(("keys", "message"), REFUSALS)
def test_what_cannot_work_is_refused(keys, message):
    with pytest.raises(InvalidJob) as refusal:
        service(**keys)
    assert message in str(refusal.value)


def test_only_a_member_without_an_image_gets_the_jobs_environment():
    own = {"env": {"TOKEN": "none"}, "secrets": {"MODE": "mode"}}
    sidecars = [SHIPPER | own, {"name": "proxy", "container": IMAGE} | own]
    job = service(env={"MODE": "a", "B": "b"}, secrets={"TOKEN": "t", "C": "c"}, sidecars=sidecars)
    alike, apart = map(job.as_run_by, job.sidecars)
    assert (alike.env, alike.secrets) == ({"B": "b", "TOKEN": "none"}, {"C": "c", "MODE": "mode"})
    assert (apart.env, apart.secrets) == (own["env"], own["secrets"])
    assert sorted(job.secret_names) == ["c", "mode", "t"]


def test_a_members_container_is_held_to_the_rules_for_host_access_and_root():
    def mounting(mount):
        sidecar = {"name": "proxy", "container": IMAGE | {"mounts": [mount]}}
        return service(sidecars=[sidecar], files={"a": ""}, volumes=[{"path": "data", "size": 1}])

    for mount in ("/etc:/x", "a:/x"):
        assert [each.key for each in host_access(mounting(mount))] == [
            "sidecars[0].container.mounts[0]"
        ]
    assert not list(host_access(mounting("data:/x")))
    assert "Docker's socket" in root_access(mounting("/run/docker.sock:/x"))


def test_a_reader_sees_no_value_of_a_members_env(cluster):
    reader = SimpleNamespace(rights=SimpleNamespace(may_write=lambda namespace: False))

    def job(value):
        return service(sidecars=[SHIPPER | {"env": {"KEY": value}}])

    cluster.apply(present := job("hunter2"))
    assert "hunter2" not in str(hidden_env.shown_spec(reader, "default", present.normal_form()))
    changed = service(sidecars=[SHIPPER | {"command": "other", "env": {"KEY": "guess"}}])
    plans = [
        hidden_env.shown_plan(
            reader, spec, cluster.plan(hidden_env.spec_to_plan(reader, spec, present))
        )
        for spec in (job("guess"), changed)
    ]
    assert [plan.change for plan in plans] == ["unchanged", "updated"]
    assert "hunter2" not in plans[1].model_dump_json()
