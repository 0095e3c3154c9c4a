"""No request through `hasched haproxy` is lost, and `ready` decides who gets them.

`make test-traffic` runs these. The server is an ordinary one: SIGTERM ends it at once, in the
middle of its requests.
"""

import sys
from contextlib import contextmanager

import pytest

from chaos.certificates import Authority
from hasched import Client
from hasched.local.processes import wait_for
from tests.balancer.traffic import Traffic, ask, running_balancer, wait_for_log
from tests.e2e.clusters import running_cluster, settle

pytestmark = pytest.mark.long

ROLLOUTS = 20
CONFIG = "listen web\n bind 127.0.0.1:8080\n hasched-service web http\n"
SERVER = """
import os, ssl, time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

env = os.environ

class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        time.sleep(0.1)
        is_held = self.path == "/ready" and os.path.exists(env["HOLD"] + env["HASCHED_RANK"])
        text = f"{env['RELEASE']}/{env['HASCHED_RANK']}".encode()
        self.send_response(503 if is_held else 200)
        self.send_header("Content-Length", len(text))
        self.end_headers()
        self.wfile.write(text)

    do_POST = do_GET

    def log_message(self, *_):
        pass

server = ThreadingHTTPServer((env["HASCHED_HOST"], int(env["PORT_HTTP"])), Handler)
if "CERT" in env:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(env["CERT"], env["KEY"])
    server.socket = tls.wrap_socket(server.socket, server_side=True)
server.serve_forever()
"""


def web(release=0, env=None, **keys):
    """Apart from `keys`, every setting is the default: it has not even a check."""
    usual = {"name": "web", "kind": "service", "instances": 2, "ports": ["http"]}
    env = {"RELEASE": str(release), **(env or {})}
    return usual | {"command": [sys.executable, "-c", SERVER], "env": env} | keys


def settled(client):
    assert client.wait("web", timeout=300).state == "running"


@contextmanager
def steady_requests(cluster, client, folder, spec, config=CONFIG):
    client.apply(spec)
    with running_balancer(folder, cluster.urls, config) as balancer:
        settled(client)
        wait_for_log(balancer, f"{spec['instances']} ready")
        wait_for_log(balancer, "HAProxy is serving")
        wait_for(lambda: ask(balancer.port)[0] == 200, "a server to listen")
        with Traffic(balancer.port, ("GET", "POST")) as traffic:
            traffic.wait_for_answers()
            yield traffic
            traffic.wait_for_answers()
    print(f"{traffic.answers.total():,} requests were answered, and {len(traffic.lost)} lost")


@contextmanager
def then_kill_leader(cluster, client, count):
    """After the body, it waits until `count` of the service's tasks has risen."""
    leader, before = settle(cluster), count(client.tasks("web"))
    yield
    wait_for(lambda: count(client.tasks("web")) > before, "the moment for the kill", 120)
    kill(cluster, leader)


def kill(cluster, leader):
    leader.kill()
    cluster.leader()
    leader.start()


def stops(tasks):
    return sum(bool(task.stop_reason) for task in tasks)


def wait_until_empty(client, host):
    def is_empty():
        return all(task.ended_at or task.host != host for task in client.tasks("web"))

    wait_for(is_empty, "the host to be empty", 120)


def answers_come_from(traffic, *servers):
    wait_for(lambda: traffic.wait_for_answers() == set(servers), f"answers from {servers}")


@pytest.mark.timeout(3600)
def test_20_rollouts_with_leader_kills_lose_no_request(cluster, client, tmp_path):
    first_epoch = client.cluster().epoch
    with steady_requests(cluster, client, tmp_path, web()) as traffic:
        for release in range(1, ROLLOUTS + 1):
            # Within an old task's `stop_delay`, or as its replacement is launched.
            with then_kill_leader(cluster, client, stops if release % 2 else len):
                client.apply(web(release))
            settled(client)
            answers_come_from(traffic, f"{release}/0", f"{release}/1")
            assert traffic.lost == []
    assert traffic.lost == []
    assert client.cluster().epoch >= first_epoch + ROLLOUTS
    assert len(client.tasks("web")) == 2 * (ROLLOUTS + 1)


@pytest.mark.timeout(600)
def test_with_no_stop_delay_the_same_rollouts_lose_requests(cluster, client, tmp_path):
    with steady_requests(cluster, client, tmp_path, web(stop_delay=0)) as traffic:
        for release in range(1, 6):
            client.apply(web(release, stop_delay=0))
            settled(client)
            if traffic.lost:
                break
    assert traffic.lost


@pytest.mark.timeout(900)
def test_drains_and_scale_downs_with_leader_failures_lose_no_request(tmp_path):
    with (
        running_cluster(tmp_path / "cluster", agents=3) as cluster,
        Client(cluster.urls, timeout=60) as client,
        steady_requests(cluster, client, tmp_path, web(instances=4)) as traffic,
    ):
        with then_kill_leader(cluster, client, stops):
            client.scale("web", 3)
        settled(client)

        frozen = settle(cluster)
        client.scale("web", 2)
        frozen.freeze()
        settled(client)
        frozen.thaw()
        answers_come_from(traffic, "0/0", "0/1")

        for _ in range(2):
            host = next(task.host for task in client.tasks("web") if task.ready)
            with then_kill_leader(cluster, client, stops):
                client.drain(host)
            wait_until_empty(client, host)
            settled(client)
            client.undrain(host)
        answers_come_from(traffic, "0/0", "0/1")
    assert traffic.lost == []


@pytest.mark.parametrize("kind", ["https", "command"])
def test_an_unready_task_gets_no_traffic_and_lives_on(cluster, client, tmp_path, kind):
    env, hold = {"HOLD": str(tmp_path / "hold-")}, tmp_path / "hold-1"
    config, health, ready = CONFIG, {"command": "true"}, {"command": "! [ -e $HOLD$HASCHED_RANK ]"}
    keys = {}
    if kind == "https":
        cert, key = Authority(tmp_path).issue("web", "elsewhere.test")
        # Mesos checks 127.0.0.1, which only the first agent's tasks listen on.
        env |= {"CERT": str(cert), "KEY": str(key)}
        keys = {"constraints": ["hostname = 127.0.0.1"]}
        config = CONFIG.replace("web http", "web http ssl verify none")
        health, ready = {"https": "/"}, {"https": "/ready"}
    keys |= {"health": health | {"interval": 1, "timeout": 20}, "ready": ready | {"timeout": 20}}
    with steady_requests(cluster, client, tmp_path, web(0, env, **keys), config) as traffic:
        hold.touch()
        answers_come_from(traffic, "0/0")
        [held] = [task for task in client.tasks("web") if not task.ready]
        problem = "status 503" if kind == "https" else "exit code 1"
        assert (held.rank, held.healthy, held.ready_problem) == (1, True, problem)

        kill(cluster, settle(cluster))
        assert traffic.wait_for_answers() == {"0/0"}
        hold.unlink()
        answers_come_from(traffic, "0/0", "0/1")
    assert (traffic.lost, len(client.tasks("web"))) == ([], 2)
    kinds = [event.kind for event in client.events(job="web").events if event.task == held.id]
    assert [kind for kind in kinds if "ready" in kind] == [
        "task.ready",
        "task.unready",
        "task.ready",
    ]
