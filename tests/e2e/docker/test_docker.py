"""Tasks in a real Docker engine, under real Mesos.

HASCHED_TEST_DOCKER_MASTER is the URL of a master for tests, whose agents run as root with
`--containerizers=docker,mesos`. HASCHED_TEST_DOCKER_IMAGE, by default `busybox`, has busybox's
programs and a user `operator`, which the agents lack. HASCHED_TEST_DOCKER_PRIVATE_IMAGE is the same
in a registry that takes HASCHED_TEST_DOCKER_LOGIN, as USER:PASSWORD.

The agents have a Docker network and a CNI network, both called `hasched-test`. Their mesos runtime
can run that image, and has the isolators `cgroups/cpu` and `cgroups/mem`. They reach the replica on
their loopback, at HASCHED_TEST_DOCKER_REPLICA_PORT if that is set.
"""

import os
from contextlib import suppress
from pathlib import Path

import pytest

from hasched import Client, HaschedError, load_jobs
from hasched.local.cluster import LocalCluster
from hasched.local.loopback import ask
from hasched.local.processes import wait_for
from tests.e2e.clusters import delete_all_jobs, settle

TIMEOUT_S = 400  # enough for an emulated machine
IMAGE = os.environ.get("HASCHED_TEST_DOCKER_IMAGE", "busybox")
NETWORK = "hasched-test"
PASSWORD = " hunter2 'é' #$HOME= "
# Its last words come after the time at which a kill could be repeated.
PROGRAM = (
    "trap 'echo signalled; stop=1' TERM; echo started; "
    'until [ "$stop" ]; do sleep 1; done; for i in 1 2 3 4 5 6 7 8; do sleep 1; done; echo finished'
)

pytestmark = pytest.mark.timeout(3 * TIMEOUT_S)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    secrets = tmp_path_factory.mktemp("secrets")
    (secrets / "db").write_text(PASSWORD)
    (secrets / "registry").write_text(os.environ["HASCHED_TEST_DOCKER_LOGIN"])
    (secrets / "site-login").write_text("/:visitor:sesame")
    with LocalCluster(
        tmp_path_factory.mktemp("cluster"),
        replicas=1,
        port=int(os.environ.get("HASCHED_TEST_DOCKER_REPLICA_PORT", "0")),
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


def test_an_entrypoint_gets_secrets_files_options_and_limits_that_the_master_does_not_show(client):
    script = (
        'echo "$PASSWORD"; /opt/tool; cat "$MESOS_SANDBOX/key"; echo; ulimit -n; '
        "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null; :"
    )
    container = {"args": ["sh", "-c", script], "mounts": ["bin/tool:/opt/tool:ro"]}
    container |= {"options": {"ulimit": "nofile=321"}, "ports": {"dns": "53/tcp+udp"}}
    files = {"bin/tool": {"text": "#!/bin/sh\necho é", "executable": True}, "key": {"secret": "db"}}
    keys = {"secrets": {"PASSWORD": "db"}, "limits": {"mem": 200}, "user": "operator"}
    start(client, container, files=files, **keys)

    task = ended(client)
    assert printed(client, task) == [PASSWORD, "é", PASSWORD, "321", str(200 * 2**20)], task.message
    state = ask("GET", os.environ["HASCHED_TEST_DOCKER_MASTER"] + "/state", timeout=TIMEOUT_S).text
    assert task.id in state
    assert "hunter2" not in state


def test_the_example_is_pulled_with_credentials_and_found_at_its_own_address(client):
    image = os.environ["HASCHED_TEST_DOCKER_PRIVATE_IMAGE"]
    example = Path(__file__).parents[3] / "examples/containers/site.yaml"
    [site] = load_jobs(example, variables={"image": image, "network": NETWORK})
    start(client, {"image": image, "pull": "always"}, command="true")
    assert "pull" in ended(client).message

    client.apply(site)
    request = 'wget -qO- "http://visitor:sesame@$HASCHED_SERVICE_SITE__HTTP/"'
    command = f'echo "$HASCHED_SERVICE_SITE__HTTP"; until {request}; do sleep 1; done'
    start(client, {"network": NETWORK}, name="visitor", command=command, needs=["site"])

    visit = wait_for(lambda: [t for t in client.tasks("visitor") if t.ended_at], "it", TIMEOUT_S)[0]
    [server] = client.tasks("site")
    assert printed(client, visit) == [f"{server.address}:8080", "Hello from a container"]


@pytest.mark.parametrize("has_shell", [True, False])
def test_the_mesos_runtime_gets_files_limits_and_an_address(client, has_shell):
    script = "cat /etc/app/key; echo; ip -o -4 address show eth0"
    command = script if has_shell else ["/bin/busybox", "sh", "-c", script]
    container = {"runtime": "mesos", "network": NETWORK, "mounts": ["conf:/etc/app:ro"]}
    keys = {"files": {"conf/key": {"secret": "db"}}, "limits": {"cpus": "unlimited", "mem": 300}}
    start(client, container, command=command, **keys)

    task = ended(client)
    assert task.state == "succeeded", task.message
    lines = printed(client, task)
    assert PASSWORD in lines
    assert f" inet {task.address}/" in lines[lines.index(PASSWORD) + 1]
