import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from hasched.local.ports import LOOPBACK
from hasched.local.processes import wait_for
from tests.deploy.deployment import BALANCER, NUMBERS, Site

MAX_WRITES = 2_000


@contextmanager
def writing(write):
    """Writes without pause. Gives the answers so far, and a way to wait for more."""
    answers, done = [], threading.Event()

    def keep_writing():
        while not done.wait(0.05) and len(answers) < MAX_WRITES:
            answers.append(write(len(answers)))

    def wait_for_more():
        wanted = len(answers) + 4
        wait_for(lambda: len(answers) >= wanted or writer.done(), "more writes")

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(keep_writing)
        try:
            yield answers, wait_for_more
        finally:
            done.set()
        writer.result()
    assert len(answers) < MAX_WRITES


@pytest.mark.long
def test_no_request_fails_through_a_crash_and_a_rolling_restart(deployment):
    leader = deployment.settle()
    headers = {"Authorization": f"Bearer {deployment.admin_token}", "Host": BALANCER}
    with deployment.balancer() as url, deployment.client(url) as client:
        client.apply({"name": "kept", "kind": "service", "command": "sleep 600"})
        client.wait("kept", timeout=60)
        [task] = client.tasks("kept")
        before, epoch = client.events().cursor, client.cluster().epoch

        def write(number):
            body = {"kind": "service", "command": f"sleep {number}", "instances": 0}
            answer = deployment.request("PUT", f"{url}/v1/jobs/edited", json=body, headers=headers)
            return answer.status_code

        with writing(write) as (answers, wait_for_more):
            wait_for_more()
            deployment.replicas[leader].kill()
            wait_for_more()
            deployment.settle()
            for name in [name for name in deployment.replicas if name != leader]:
                deployment.replicas[name].terminate()
                wait_for_more()
                deployment.settle()
            wait_for_more()

        assert answers == [201] + [200] * (len(answers) - 1)
        assert client.job("edited").version == len(answers)
        assert client.cluster().epoch >= epoch + 2
        assert [(t.id, t.state) for t in client.tasks("kept")] == [(task.id, "running")]
        # A stream never ends, so nothing would arrive if HAProxy held it back.
        assert next(client.follow_events(after=before, job="edited")).kind == "job.created"
        client.delete("kept")


class FakeReplica(BaseHTTPRequestHandler):
    """A real one cannot be made to die between a write's effect and its answer."""

    def do_GET(self):
        is_leaderless = self.path == "/readyz" and self.server.script["leaderless"]
        self.server.script["reads"].append((self.server.server_port, self.path))
        self._answer(503 if is_leaderless else 200)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        writes = self.server.script["writes"]
        writes.append((self.server.server_port, self.headers.get_all("Idempotency-Key"), body))
        if self.path == "/busy":
            self._answer(503)
        elif len(writes) > 1:
            self._answer(200)

    def _answer(self, status):
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def fakes(tmp_path_factory):
    script = {"leaderless": False, "reads": [], "writes": []}
    with Site(tmp_path_factory.mktemp("fakes")) as site:
        for host in (f"replica{number}.example.com" for number in NUMBERS):
            server = ThreadingHTTPServer((LOOPBACK, site.port(f"{host}:8470")), FakeReplica)
            site.cleanup.enter_context(server)
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(site.ca.with_name(host) / "bundle.pem")
            server.socket, server.script = tls.wrap_socket(server.socket, server_side=True), script
            threading.Thread(target=server.serve_forever, args=(0.05,)).start()
            site.cleanup.callback(server.shutdown)
        with site.balancer() as url:
            yield lambda method, path, **more: site.request(method, url + path, **more), script


@pytest.mark.parametrize("headers", [{}, {"Idempotency-Key": "mine, 1"}])
def test_an_unanswered_write_goes_to_another_replica_with_the_same_key(fakes, headers):
    ask, script = fakes
    writes = script["writes"] = []
    body = b"x" * 100_000
    assert [ask("POST", "/", data=body, headers=headers).status_code for _ in "ab"] == [200, 200]

    (first_port, [key], _), (second_port, same, resent), (_, [later], _) = writes
    assert first_port != second_port
    assert (same, resent) == ([key], body)
    assert (key == later == "mine, 1") if headers else (key != later)


def test_a_503_is_not_sent_again(fakes):
    ask, script = fakes
    writes = script["writes"] = []
    assert ask("POST", "/busy", data=b"{}").status_code == 503
    assert len(writes) == 1


def test_replicas_stay_within_reach_while_none_is_ready(fakes):
    ask, script = fakes
    script["leaderless"] = True
    reads = script["reads"] = []

    def all_failed_thrice():
        ports = [port for port, path in reads if path == "/readyz"]
        return sum(ports.count(port) >= 3 for port in set(ports)) == len(NUMBERS)

    wait_for(all_failed_thrice, "HAProxy to find no replica ready")
    status = ask("GET", "/v1/cluster").status_code
    script["leaderless"] = False
    assert status == 200
