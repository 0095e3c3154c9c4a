"""Past its limits the leader pushes back, loses nothing, and waits for no client."""

import json
import select
import socket
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest

from hasched import Client
from hasched.server.application import MAX_WAITING_REQUESTS
from tests.api.endpoint import IDLE_SERVICE, Endpoint
from tests.e2e.clusters import running_cluster, settle


@pytest.fixture
def lone(tmp_path):
    with running_cluster(tmp_path, agents=1, replicas=1) as cluster:
        yield cluster, Endpoint(settle(cluster).url)


@pytest.mark.long
def test_a_flood_during_a_stall_is_refused_or_stored_and_never_dropped(lone):
    cluster, leader = lone
    zookeeper = cluster.zookeeper
    with ExitStack() as stack:
        connections = {}
        zookeeper.process.freeze()
        stack.callback(zookeeper.process.thaw)
        for number in range(MAX_WAITING_REQUESTS + 20):
            connection = stack.enter_context(closing(HTTPConnection(leader.address, timeout=60)))
            connection.request(
                "PUT", f"/v1/jobs/job-{number}", json.dumps(IDLE_SERVICE), leader.authorization
            )
            connections[f"job-{number}"] = connection
        answered = select.poll()
        for connection in connections.values():
            answered.register(connection.sock, select.POLLIN)
        assert answered.poll(60_000)
        zookeeper.process.thaw()
        answers = {name: connection.getresponse() for name, connection in connections.items()}
    refused = {name for name, answer in answers.items() if answer.status == 429}
    confirmed = {name for name, answer in answers.items() if answer.status == 201}
    with Client(leader.url) as client:
        stored = {job.name for job in client.jobs()}
    assert refused
    assert confirmed <= stored <= answers.keys() - refused
    assert all(answers[name].headers["Retry-After"] for name in answers.keys() - confirmed)


@pytest.mark.long
def test_a_client_that_never_reads_holds_nothing_up(lone):
    _, leader = lone
    bulky = {**IDLE_SERVICE, "env": {"A": "x" * 50_000}}
    for number in range(200):
        assert leader(f"PUT /v1/jobs/job-{number}", bulky).status == 201
    host, port = leader.address.split(":")
    with socket.socket() as reader:
        reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        reader.settimeout(60)
        reader.connect((host, int(port)))
        headers = (
            f"Host: {leader.address}\r\nAuthorization: {leader.authorization['Authorization']}"
        )
        reader.sendall(f"GET /v1/jobs HTTP/1.1\r\n{headers}\r\n\r\n".encode() * 3)
        assert reader.recv(12) == b"HTTP/1.1 200"
        assert leader("PUT /v1/jobs/later", IDLE_SERVICE).status == 201
