"""Tasks in a real Docker engine, under real Mesos.

HASCHED_TEST_DOCKER_MASTER is the URL of a master for tests, whose agents run as root with
`--containerizers=docker,mesos` and otherwise default flags. HASCHED_TEST_DOCKER_IMAGE, by default
`busybox`, has busybox's programs and a user `operator`, which the agents lack.
"""

import os
from contextlib import suppress

import pytest

from hasched import Client, HaschedError
from hasched.local.cluster import LocalCluster
from hasched.local.processes import wait_for
from tests.e2e.clusters import delete_all_jobs, settle

TIMEOUT_S = 400  # enough for an emulated machine
IMAGE = os.environ.get("HASCHED_TEST_DOCKER_IMAGE", "busybox")
# Its last words come after the time at which a kill could be repeated.
PROGRAM = (
    "trap 'echo signalled; stop=1' TERM; echo started; "
    'until [ "$stop" ]; do sleep 1; done; for i in 1 2 3 4 5 6 7 8; do sleep 1; done; echo finished'
)

pytestmark = pytest.mark.timeout(3 * TIMEOUT_S)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    secrets = tmp_path_factory.mktemp("secrets")
    (secrets / "db").write_text("hunter2")
    with LocalCluster(
        tmp_path_factory.mktemp("cluster"),
        replicas=1,
        master=os.environ["HASCHED_TEST_DOCKER_MASTER"],
        serve_args=["--secrets-dir", str(secrets), "--failover-timeout", "1m"],
    ) as cluster:
        settle(cluster)
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster.urls, timeout=60) as client:
        yield client
        for job in client.jobs():
            client.stop(job.name)
            wait_for(lambda job=job: not client.tasks(job.name, live=True), "its end", TIMEOUT_S)
    delete_all_jobs(cluster)


def start(client, container=(), **keys):
    job = {"name": "boxed", "kind": "batch", "container": {"image": IMAGE, **dict(container)}}
    client.apply(job | keys)


def task_when(client, condition):
    def found():
        tasks = client.tasks("boxed")
        return next((t for t in tasks if t.ended_at or condition(t)), None)

    return wait_for(found, "the task", TIMEOUT_S)


def ended(client):
    return task_when(client, lambda _: False)


def printed(client, task):
    def output():
        with suppress(HaschedError):  # a busy agent can be too slow
            return client.output(task.id)

    return wait_for(output, "the agent to hand over the output", TIMEOUT_S).text.splitlines()


def started(client):
    return task_when(client, lambda t: t.state == "running" and "started" in printed(client, t))


@pytest.mark.parametrize(
    "command",
    [
        'cd /tmp && sh -c "$PROGRAM"; echo went on',
        '(sh -c "$PROGRAM" | (trap "" TERM; cat)) & wait',
        ["sh", "-c", 'sh -c "$PROGRAM"; echo went on'],
    ],
    ids=["chain", "background", "list"],
)
def test_a_program_gets_one_signal_and_the_present_grace(client, command):
    keys = {"command": command, "env": {"PROGRAM": PROGRAM}}
    start(client, stop_grace="1s", **keys)
    started(client)
    start(client, stop_grace="60s", **keys)
    client.stop("boxed")

    assert printed(client, ended(client)) == ["started", "signalled", "finished"]


def test_a_program_with_no_handler_dies_of_the_signal(client):
    start(client, command=["sleep", "6000"], stop_grace="60s")
    task_when(client, lambda task: task.state == "running")
    client.stop("boxed")

    assert ended(client).exit_code == 143


@pytest.mark.parametrize(("user", "shown"), [("operator", "(operator)"), ("1001", "uid=1001 ")])
def test_a_user_need_not_exist_on_the_agent(client, user, shown):
    start(client, command='id && test -s "$MESOS_SANDBOX/passwd"', user=user, fetch=["/etc/passwd"])

    task = ended(client)
    assert task.state == "succeeded", task.message
    assert shown in printed(client, task)[0]


def test_with_no_user_a_task_is_not_root_and_can_write_to_its_sandbox(client):
    start(client, {"args": ["sh", "-c", 'id -u && : > "$MESOS_SANDBOX/file"']})

    task = ended(client)
    assert (task.state, printed(client, task)) == ("succeeded", ["65534"])


def test_env_reaches_the_container_and_neither_mesoss_executor_nor_its_check(client):
    # With this PATH, the executor would find no `docker`.
    env = {"PATH": "/nowhere", "http_proxy": "http://127.0.0.1:9", "TEXT": "a=b\n" + "x" * 66_000}
    command = 'echo "$PATH $http_proxy ${#TEXT}"; /bin/httpd -f -p 80 -h /etc'
    health = {"http": "/passwd", "interval": "2s", "timeout": "30s", "grace": "2m"}
    start(client, {"ports": {"http": 80}}, command=command, env=env, health=health)

    task = task_when(client, lambda task: task.healthy)
    assert (task.state, task.healthy) == ("running", True), task.message
    assert printed(client, task) == ["/nowhere http://127.0.0.1:9 66004"]
