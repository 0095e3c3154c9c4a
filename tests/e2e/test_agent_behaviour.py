"""Where Mesos's agents do more, or less, than start a command. The stand-in must do the same."""

import getpass
import os
import socket
import sys

import pytest

from hasched import Client, HaschedError
from hasched.local.processes import wait_for
from tests.e2e.clusters import running_cluster, settle

# Only root can switch user. Any other's agents run all tasks as that user.
SWITCHES = os.geteuid() == 0
UNPRIVILEGED = "nobody" if SWITCHES else getpass.getuser()
SERVER = """
import http.server, os
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(302 if self.path.startswith("/to/") else int(self.path[1:]))
        self.send_header("Location", self.path[3:])
        self.end_headers()
print("proxy", os.environ.get("http_proxy"), flush=True)
http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT_HTTP"])), Handler).serve_forever()
"""
USE_SANDBOX = 'cd / && : > "$MESOS_SANDBOX/file" && echo "user $(id -un)"'


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def ended(client, name, **keys):
    client.apply({"name": name, "kind": "batch", **keys})
    client.wait(name, timeout=90)
    return client.tasks(name)[-1]


def test_a_task_runs_as_its_user_among_files_that_it_can_use(client):
    use_files = 'cd "$MESOS_SANDBOX" && : >> passwd && : > data/row'
    command = f"{USE_SANDBOX} && {use_files} && echo done && sleep 600"
    keys = {"user": "nobody", "fetch": ["/etc/passwd"], "volumes": [{"path": "data", "size": 1}]}
    client.apply({"name": "modest", "kind": "service", "command": command, **keys})

    def output():
        running = [task for task in client.tasks("modest") if task.state == "running"]
        text = client.output(running[0].id).text if running else ""
        return text if "done\n" in text else None

    assert f"user {UNPRIVILEGED}\n" in wait_for(output, "the task to use its files")


@pytest.mark.long
def test_commands_outlive_restarts_of_their_agents(cluster, client):
    client.apply({"name": "steady", "kind": "service", "instances": 6, "command": "sleep 600"})
    wait_for(lambda: [t.state for t in client.tasks("steady")] == ["running"] * 6, "six tasks")
    for agent in cluster.mesos.agent_ids() * 3:
        cluster.mesos.restart_agent(agent)
    client.stop("steady")

    wait_for(lambda: not client.tasks("steady", live=True), "their ends")
    assert [task.exit_code for task in client.tasks("steady")] == [143] * 6


def test_a_user_that_the_agent_lacks_is_named(client):
    task = ended(client, "stranger", command="true", user="no-such-user")
    assert task.reason == ("launch_failed" if SWITCHES else "exited")
    assert ("No such user 'no-such-user'" in task.message) == SWITCHES


@pytest.mark.long
def test_by_default_no_task_runs_as_root(tmp_path):
    with (
        running_cluster(tmp_path, agents=1, replicas=1, allow_root=False) as cluster,
        Client(cluster.urls, timeout=60) as client,
    ):
        settle(cluster)
        task = ended(client, "plain", command=USE_SANDBOX)
        assert f"user {UNPRIVILEGED}\n" in client.output(task.id).text
        with pytest.raises(HaschedError, match="--allow-root"):
            ended(client, "greedy", command="true", user="root")
    assert not [path for path in tmp_path.glob("mesos/*") if path.is_symlink()]


@pytest.mark.parametrize(("count", "size"), [(2, 33_000), (1, 120 * 1024), (1000, 105)])
def test_large_variables_reach_a_task_and_its_check(client, count, size):
    env = {f"NAME_{number}": ("x/" * size)[:size] for number in range(count)}
    compare = f'test "$(printf %s "$NAME_0" | wc -c)" = {size}'
    health = {"command": compare, "interval": "100ms", "timeout": "30s"}
    keys = {"env": env, "health": health}
    client.apply({"name": "big", "kind": "batch", "command": f"{compare} && sleep 600", **keys})

    def verdict():
        return [t for t in client.tasks("big") if t.healthy or t.state == "failed"]

    [task] = wait_for(verdict, "its check to pass")
    assert (task.state, task.message or "") == ("running", "")


def test_an_http_check_follows_redirects_and_passes_by_the_jobs_proxy(client, closed_port):
    proxy = f"http://127.0.0.1:{closed_port}"
    jobs = {
        "proxied": ("/200", {"http_proxy": proxy, "NO_PROXY": "shop.test"}),
        "moved": ("/to/200", {}),
        "moved-to-error": ("/to/500", {}),
    }
    for name, (path, env) in jobs.items():
        health = {"http": path, "interval": "200ms", "timeout": "20s", "grace": "10m"}
        keys = {"ports": ["http"], "env": env, "health": health}
        client.apply(
            {"name": name, "kind": "batch", "command": [sys.executable, "-c", SERVER]} | keys
        )

    def is_healthy(name):
        return [task.healthy for task in client.tasks(name)] == [True]

    def has_failed_twice():
        running = [task for task in client.tasks("moved-to-error") if task.state == "running"]
        return running and client.output(running[0].id, stream="stderr").text.count("GET /500") > 1

    wait_for(lambda: is_healthy("proxied") and is_healthy("moved"), "the checks to pass")
    wait_for(has_failed_twice, "the check to follow the redirect")
    assert not is_healthy("moved-to-error")
    assert f"proxy {proxy}\n" in client.output(client.tasks("proxied")[0].id).text


def test_an_agent_with_no_docker_containerizer_is_named_as_the_cause(client):
    task = ended(client, "boxed", container={"image": "registry.invalid/absent"})
    assert (task.state, task.reason) == ("failed", "launch_failed")
    assert "--containerizers lacks" in task.message
    assert "unknown container" in task.message


def test_why_shows_what_a_task_printed_and_not_what_mesos_did(client):
    ended(client, "silent", command="exit 3")
    [failure] = client.why("silent").failures
    assert (failure.stderr, failure.stdout, "its output" in failure.next_step) == ("", "", False)
    check = {"command": "false", "interval": "200ms", "grace": 0, "failures": 8}
    ended(client, "sick", command="echo FATAL >&2; sleep 600", health=check)
    assert client.why("sick").failures[0].stderr.startswith("FATAL")


def test_a_jobs_path_does_not_break_its_http_check(client):
    keys = {"ports": ["http"], "health": {"http": "/200", "interval": "500ms"}, "stop_delay": 0}
    command, env = [sys.executable, "-c", SERVER], {"PATH": "/opt/app/bin"}
    client.apply({"name": "lean", "kind": "service", "command": command, "env": env, **keys})
    wait_for(lambda: any(task.ready for task in client.tasks("lean")), "a passed check")
