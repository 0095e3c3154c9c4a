"""A master that is slow to answer, as a large cluster's is after a failover."""

import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import pytest

from hasched import Client
from hasched.local.processes import wait_for
from tests.e2e.clusters import running_cluster


@contextmanager
def delaying(url, seconds, subscriptions):
    """A proxy that holds back each connection's first request."""

    def copy(source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            first = self.request.recv(65536)
            if first.startswith(b"POST /api/v1/scheduler") and b"Mesos-Stream-Id" not in first:
                subscriptions.append(first)
            time.sleep(seconds)
            address = ("127.0.0.1", urlsplit(url).port)
            with suppress(OSError), socket.create_connection(address) as master:
                master.sendall(first)
                threading.Thread(target=copy, args=(self.request, master), daemon=True).start()
                copy(master, self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_address[1]}"
        finally:
            proxy.shutdown()


@pytest.mark.long
@pytest.mark.parametrize("seconds", [6, 12])
def test_one_subscribe_is_enough_and_work_gets_done(tmp_path, seconds):
    subscriptions = []
    with (
        running_cluster(tmp_path, agents=1, replicas=1) as cluster,
        delaying(cluster.master_url, seconds, subscriptions) as slow_url,
        Client(cluster.urls, timeout=60) as client,
    ):
        [replica] = cluster.replicas
        replica.terminate()
        replica.command[replica.command.index("--master") + 1] = slow_url
        replica.start()
        wait_for(lambda: replica.view().get("subscribed"), "a subscription", timeout=60)
        client.apply({"name": "work", "kind": "batch", "command": "true"})
        client.wait("work", timeout=90)

        assert client.tasks("work")[0].state == "succeeded"
        assert len(subscriptions) == 1
