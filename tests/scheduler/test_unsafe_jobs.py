"""Jobs that would have root on an agent, or show their secrets there."""

import pytest

from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from tests.scheduler.driver import service

IMAGE = {"image": "web:1"}
UNDER_MESOS = IMAGE | {"runtime": "mesos"}


def refusal(cluster, spec):
    status, document = cluster.send(requests.Apply(spec.name, spec))
    assert status == 409
    assert not cluster.state.jobs
    return str(document)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"user": "root"}, "user: root"),
        ({"user": "0"}, "user: 0"),
        ({"user": "000", "container": IMAGE}, "user: 000"),
        ({"user": "root", "command": None, "executor": {"command": "work"}}, "user: root"),
        ({"user": "www", "container": IMAGE | {"privileged": True}}, "privileged"),
        ({"container": IMAGE | {"mounts": ["/:/host:ro"]}}, "mounting /"),
        ({"container": IMAGE | {"mounts": ["//var/../run/docker.sock:/s"]}}, "socket"),
        ({"container": UNDER_MESOS, "health": {"command": "id"}}, "health.command"),
        ({"container": UNDER_MESOS, "ready": {"command": "id"}}, "ready.command"),
        ({"container": UNDER_MESOS, "env": {"LD_PRELOAD": "./x.so"}}, "LD_PRELOAD"),
    ],
)
def test_root_is_refused_unless_the_operator_allows_it(cluster, keys, cause):
    said = refusal(cluster, service(**keys))
    assert cause in said
    assert "--allow-root" in said

    cluster.allow_root()
    assert len(cluster.start(service(**keys))) == 1


def test_what_is_not_root_is_accepted(cluster):
    mounts = ["/etc/ssl:/etc/ssl:ro", "/run/shop:/run/shop", "run:/data"]
    assert cluster.start(service(user="1000", container=IMAGE | {"mounts": mounts}))


def test_a_stored_job_keeps_its_tasks_as_root_and_starts_no_more(cluster):
    cluster.allow_root()
    kept, dead = cluster.start(service(user="root", instances=2))
    cluster.fail_over()
    cluster.report(Report.FAILED, dead)
    cluster.do(requests.Restart("web"))
    cluster.wait(120)

    assert (cluster.offer(), cluster.kills(), cluster.running("web")) == ([], [], [kept])
    assert "--allow-root" in cluster.waits("web")["root"].detail


def test_an_executors_secrets_under_docker_are_refused(cluster):
    keys = {"command": None, "executor": {"command": "work"}, "secrets": {"PASSWORD": "db"}}
    assert "command line" in refusal(cluster, service(container=IMAGE, **keys))
    cluster.apply(service(container=UNDER_MESOS, **keys))
    cluster.apply(service(container=IMAGE, secrets={"PASSWORD": "db"}))


def test_a_task_waits_if_mesos_could_not_pass_it_the_addresses_that_it_needs(cluster):
    cluster.apply(service("db", instances=300, ports=["sql"]))
    cluster.report(Report.RUNNING, *cluster.offer(ports=[(31000, 31299)]))
    cluster.apply(service("small", needs=["db"]))
    cluster.apply(service("large", needs=["db"], env={"TEXT": "x" * 120_000}))

    assert [cluster.task(task).job for task in cluster.offer()] == ["small"]
    assert "too many addresses" in cluster.waits("large")["needs"].detail
