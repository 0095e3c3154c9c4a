"""A cluster with a web app, and the rollouts that a proxy's traffic must survive."""

import sys
from contextlib import contextmanager

from hasched.local.ports import lease_free_port
from hasched.local.processes import Daemon, wait_for
from tests.api.endpoint import Endpoint
from tests.balancer.traffic import Traffic, ask
from tests.e2e.clusters import settle, standbys

# It answers 503 for its first 2 s, and SIGTERM ends it in the middle of its requests.
SERVER = """
import os, time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

warm_at = time.monotonic() + 2

class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        time.sleep(0.1)
        text = f"release {os.environ['RELEASE']}\\n".encode()
        self.send_response(200 if time.monotonic() > warm_at else 503)
        self.send_header("Content-Length", len(text))
        self.end_headers()
        self.wfile.write(text)

    do_POST = do_GET

    def log_message(self, *_):
        pass

ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT0"])), Handler).serve_forever()
"""


class Site:
    def __init__(self, cluster):
        self.cluster = cluster
        self.token = cluster.token_file.read_text().strip()
        self.release = 0

    def urls(self):
        """The leader's is first, so that a proxy loses its own replica with the leader."""
        leader = settle(self.cluster)
        return [replica.url for replica in (leader, *standbys(self.cluster, leader))]

    def do(self, request, body=None):
        replica = next(replica for replica in self.cluster.replicas if replica.alive())
        answer = Endpoint(replica.url)(request, body)
        assert answer.status < 300, answer.body
        return answer.json

    def put_web(self, service_port=0):
        """Its next release. hasched's own settings, such as `stop_delay`, are the defaults."""
        self.release += 1
        app = {
            "args": [sys.executable, "-c", SERVER],
            "instances": 2,
            "cpus": 0.1,
            "env": {"RELEASE": str(self.release)},
            "portDefinitions": [{"name": "http", "port": service_port}],
            "healthChecks": [{"protocol": "HTTP", "intervalSeconds": 1, "timeoutSeconds": 20}],
            "labels": {
                "traefik.enable": "true",
                "traefik.http.routers.web.rule": "PathPrefix(`/`)",
                "HAPROXY_GROUP": "external",
                "HAPROXY_0_BIND_ADDR": "127.0.0.1",
                # So that only hasched, and no check of HAProxy's, keeps traffic off a task.
                "HAPROXY_0_BACKEND_SERVER_HTTP_HEALTHCHECK_OPTIONS": " ",
            },
        }
        self.do("PUT /v2/apps/web?force=true", app)

    def tasks(self):
        return self.do("GET /v2/apps/web/tasks")["tasks"]

    def wait_for_deployments(self):
        wait_for(lambda: not self.do("GET /v2/deployments"), "the deployments to end", 120)

    def assert_no_request_is_lost(self, port, moments, service_port=0):
        """A rollout for each moment. The leader is killed once a task has that state."""
        wait_for(lambda: ask(port) == (200, f"release {self.release}"), "the proxy to serve")
        with Traffic(port, ("GET", "POST")) as traffic:
            for state in moments:
                leader = settle(self.cluster)
                self.put_web(service_port)
                self._wait_for_a_task(state)
                leader.kill()
                self.cluster.leader()
                self.wait_for_deployments()
                assert traffic.wait_for_answers() == {f"release {self.release}"}
                leader.start()
        print(f"{traffic.answers.total():,} requests were answered, and {len(traffic.lost)} lost")
        assert traffic.lost == []

    def _wait_for_a_task(self, state):
        wait_for(lambda: state in {task["state"] for task in self.tasks()}, f"a task in {state}")


@contextmanager
def free_port():
    lease = lease_free_port()
    try:
        yield lease.port
    finally:
        lease.release()


@contextmanager
def running(name, command, folder, environment=None):
    daemon = Daemon(name, list(map(str, command)), folder / f"{name}.log", environment)
    daemon.start()
    try:
        yield daemon
    finally:
        daemon.terminate(grace_seconds=2)
