"""`hasched haproxy` and a real HAProxy, with scripted replicas and servers."""

import signal
import socket

import psutil
import pytest

from hasched.local.processes import wait_for
from tests.balancer.traffic import Traffic, ask, running_balancer, wait_for_log
from tests.client.scripted import HANG_UP, Replicas, problem

WEB = "listen web\n bind 127.0.0.1:8080\n hasched-service web@shop http\n"
BY_HOST = """
frontend all
    bind 127.0.0.1:8080
    use_backend labs if { hdr(host) labs.test }
    default_backend shop
backend shop
    hasched-service web@shop http
backend labs
    hasched-service web@labs http
"""


class Site(Replicas):
    """Servers that say their name, and a discovery that lists those in `ready`."""

    def __init__(self):
        super().__init__()
        self.ready, self.failure, self.extra = {"shop": "a", "labs": ""}, None, []
        self.ports = {name: self.answering(name.encode()).server_port for name in "abc"}
        self.replica = self.answering(routes={"/v1/discovery": [self._discover]})

    def _discover(self, query):
        assert query["jobs"] == "web"
        listed = [target(f"localhost:{self.ports[n]}") for n in self.ready[query["namespace"]]]
        return self.failure or listed + self.extra

    def wait_until_asked(self, times):
        due = len(self.replica.received) + times
        wait_for(lambda: len(self.replica.received) >= due, "discovery to be asked")


def target(address, port="http", **labels):
    labels |= {"job": "web", "port_name": port}
    return {"targets": [address], "labels": {f"__meta_hasched_{k}": v for k, v in labels.items()}}


@pytest.fixture
def site():
    with Site() as site:
        yield site


def comes_to(traffic, names):
    wait_for(lambda: traffic.wait_for_answers(10) == set(names), f"answers from {names}")


@pytest.mark.long
@pytest.mark.parametrize(
    ("more", "reloads"), [("", False), ("\n mode tcp", False), (" cookie same", True)]
)
def test_servers_come_and_go_and_only_an_answer_changes_them(site, tmp_path, more, reloads):
    urls = [site.dead(), site.frozen(), site.replica.url]
    with running_balancer(tmp_path, urls, f"{WEB.strip()}{more}\n") as balancer:
        wait_for_log(balancer, "HAProxy is serving")
        with Traffic(balancer.port) as traffic:
            for site.ready["shop"] in "bca":
                comes_to(traffic, site.ready["shop"])
            for site.failure in (problem(503), problem(403), HANG_UP, {"not": "a list"}):
                site.wait_until_asked(2)
                assert traffic.wait_for_answers() == {"a"}
        assert traffic.lost == []
        assert ("Reloading HAProxy" in balancer.log_path.read_text()) == reloads

        site.failure, site.ready["shop"] = None, ""
        wait_for(lambda: ask(balancer.port)[0] != 200, "the backend to be empty")
        site.wait_until_asked(2)
        site.ready["shop"] = "a"
        wait_for(lambda: ask(balancer.port) == (200, "a"), "the same server to be back")


@pytest.mark.long
def test_a_reload_loses_no_request_and_a_bad_file_changes_nothing(site, tmp_path):
    site.ready["labs"] = "c"
    with (
        running_balancer(tmp_path, [site.replica.url], WEB) as balancer,
        socket.create_server(("127.0.0.1", 0)) as taken,
    ):
        wait_for_log(balancer, "HAProxy is serving")
        in_use = f"{BY_HOST}frontend more\n bind 127.0.0.1:{taken.getsockname()[1]}\n"
        no_folder = f"{BY_HOST}frontend more\n bind {tmp_path}/no/s\n"
        bad_files = [(WEB + "bogus\n", "b"), (in_use, "a"), (no_folder, "b")]
        with Traffic(balancer.port) as traffic:
            for count, (text, name) in enumerate(bad_files, 1):
                balancer.write(text)
                psutil.Process(balancer.pid).send_signal(signal.SIGHUP)
                wait_for_log(balancer, "not reloaded", count)
                site.ready["shop"] = name
                comes_to(traffic, name)
            balancer.write(BY_HOST)
            psutil.Process(balancer.pid).send_signal(signal.SIGHUP)
            wait_for_log(balancer, "reloaded /")
            site.ready["shop"] = "ab"
            comes_to(traffic, "ab")
        assert traffic.lost == []
        assert ask(balancer.port, Host="labs.test") == (200, "c")


def test_it_waits_for_a_replica_takes_only_addresses_and_does_not_outlive_hasched(site, tmp_path):
    other, site.failure = f"127.0.0.1:{site.ports['b']}", problem(503)
    site.extra = [target(other, port="admin"), target(f"{other} backup"), target("127.0.0.1:0")]
    with running_balancer(tmp_path, [site.replica.url], WEB) as balancer:
        site.wait_until_asked(2)
        assert ask(balancer.port)[0] is None
        site.failure = None
        wait_for_log(balancer, "HAProxy is serving")
        assert {ask(balancer.port) for _ in range(4)} == {(200, "a")}
        balancer.kill()
        wait_for(lambda: ask(balancer.port)[0] is None, "HAProxy to end")


@pytest.mark.long
def test_it_ends_when_haproxy_does_or_its_token_is_refused(site, tmp_path):
    with running_balancer(tmp_path, [site.replica.url], WEB) as balancer:
        wait_for_log(balancer, "HAProxy is serving")
        [master] = [p for p in psutil.Process(balancer.pid).children() if "-W" in p.cmdline()]
        master.children()[0].kill()
        wait_for(lambda: balancer.returncode == 1, "hasched to end")
        assert "Error: HAProxy has ended" in balancer.log_path.read_text()

        site.failure = problem(403, "not in the namespace 'shop'")
        balancer.start()
        wait_for(lambda: balancer.returncode == 1, "hasched to end")
        assert "not in the namespace 'shop'" in balancer.log_path.read_text()
