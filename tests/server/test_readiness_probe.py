"""The leader's probes, against servers on loopback, and the prober that repeats them."""

import asyncio
import contextlib
import socket
import ssl

import pytest

from chaos.certificates import Authority
from hasched.ha.tasks.status import Report
from hasched.server.readiness import prober
from hasched.server.readiness.probe import NetworkProbe, Outcome
from hasched.spec.sections.rollout import Ready
from tests.scheduler.driver import Cluster, service

OK = b"HTTP/1.1 200 OK\r\n\r\n"
DOWN, CUT_OFF = Outcome("status 503"), Outcome("cannot connect", is_conclusive=False)


def probe(answer, tls=None, *, is_hasty=False, **keys):
    """The outcome, and the requests that the server got."""

    async def serve(reader, writer):
        with contextlib.closing(writer):
            asked.append(await (reader.read(1) if is_hasty else reader.readuntil(b"\r\n\r\n")))
            writer.write(answer)

    async def run():
        async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls) as server:
            port = server.sockets[0].getsockname()[1]
            return await NetworkProbe()("localhost", port, Ready(timeout=30, **keys))

    asked = []
    return asyncio.run(run()), asked


@pytest.mark.parametrize(
    ("answer", "keys", "problem"),
    [
        (OK, {}, ""),
        (b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + OK, {}, ""),
        (OK + b"x" * 1_000_000, {}, ""),
        (b"HTTP/1.0 302 Found\r\nLocation: /elsewhere\r\n\r\n", {}, ""),
        (b"HTTP/1.0 302 Found\r\n\r\n", {"statuses": [200]}, "status 302"),
        (b"HTTP/1.0 401 Who\r\n\r\n", {"statuses": [401]}, ""),
        (b"HTTP/1.1 503 a secret\r\n\r\n", {}, "status 503"),
        (b"SSH-2.0-a secret\r\n", {}, "the answer is not HTTP"),
        (b"x" * 100_000, {}, "the answer is not HTTP"),
        (b"", {}, "it hangs up with no answer"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_status_of_one_request_decides(answer, keys, problem):
    outcome, [request] = probe(answer, http="/größe?a=%20", **keys)
    assert outcome == Outcome(problem)
    assert request.startswith(b"GET /gr%C3%B6%C3%9Fe?a=%20 HTTP/1.1\r\nHost: localhost:")


def test_a_task_that_takes_the_connection_and_says_nothing_fails():
    async def run():
        with socket.create_server(("127.0.0.1", 0)) as silent:
            port = silent.getsockname()[1]
            check = NetworkProbe()
            assert await check("127.0.0.1", port, Ready(tcp=True, timeout=30)) == Outcome()
            return await check("127.0.0.1", port, Ready(http="/", timeout="200ms"))

    assert asyncio.run(run()).problem == "no answer in 200ms"


def test_https_takes_any_certificate_and_nothing_but_tls(tmp_path):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*Authority(tmp_path).issue("web", "elsewhere.test"))
    assert probe(OK, tls, https="/")[0] == Outcome()
    assert probe(OK, is_hasty=True, https="/")[0] == Outcome("the TLS handshake fails")


def test_a_refusal_is_a_verdict_and_a_connection_that_times_out_is_none():
    async def run(listener):
        check = Ready(tcp=True, timeout="300ms")
        return await NetworkProbe()(*listener.getsockname(), check)

    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        assert asyncio.run(run(listener)) == Outcome("nothing listens there")
        listener.listen(0)  # Linux queues one connection, and then drops packets
        with socket.create_connection(listener.getsockname()):
            outcome = asyncio.run(run(listener))
    assert outcome == Outcome("the leader cannot connect (timed out)", is_conclusive=False)


def checked(cluster, name="web", **keys):
    ready = {"http": "/", "port": "admin", "interval": "1ms"}
    spec = service(name, ports=["http", "admin"], ready=ready, **keys)
    cluster.apply(spec)
    tasks = cluster.offer(ports=[(31000, 31099)])
    cluster.report(Report.RUNNING, *tasks)
    return tasks


@pytest.mark.parametrize(
    ("outcomes", "ready_after_each"),
    [
        ([DOWN, Outcome(), DOWN, Outcome(), DOWN, DOWN, Outcome()], "nyyyyny"),
        ([Outcome(), CUT_OFF, CUT_OFF, CUT_OFF, DOWN, CUT_OFF, DOWN, CUT_OFF], "yyyyyynn"),
        ([CUT_OFF, CUT_OFF], "nn"),
    ],
)
def test_only_conclusive_failures_in_a_row_make_a_task_unready(outcomes, ready_after_each):
    cluster = Cluster()
    [task] = checked(cluster)
    status, seen, dialled = cluster.task(task), [], set()

    async def run():
        async def scripted(host, port, check):
            dialled.add((host, port))
            seen.append("y" if cluster.task(task).ready else "n")
            if len(seen) > len(outcomes):
                done.set()
                await asyncio.Event().wait()
            return outcomes[len(seen) - 1]

        done = asyncio.Event()
        prober.Prober(cluster.state, scripted, cluster.feed).follow_records()
        await done.wait()

    asyncio.run(run())
    assert "".join(seen[1:]) == ready_after_each
    assert dialled == {(status.host, status.ports["admin"])}


def test_one_namespaces_silent_tasks_hold_up_no_other_and_checks_end_with_tasks(monkeypatch):
    monkeypatch.setattr(prober, "MAX_OPEN_PROBES", 3)
    monkeypatch.setattr(prober, "MAX_OPEN_PROBES_PER_NAMESPACE", 2)
    cluster, open_now = Cluster(), []
    cluster.define("shop")
    silent = checked(cluster, instances=5)
    [other] = checked(cluster, namespace="shop")

    async def run():
        async def scripted(host, port, check):
            if len(open_now) < 2:
                open_now.append(port)
                try:
                    await asyncio.Event().wait()
                finally:
                    open_now.remove(port)
            return Outcome()

        reported = asyncio.Queue()
        checks = prober.Prober(cluster.state, scripted, reported.put_nowait)
        checks.follow_records()
        assert {(await reported.get()).task_id for _ in range(5)} == {other}
        cluster.report(Report.FAILED, *silent, other)
        checks.follow_records()
        await asyncio.sleep(0)
        assert (open_now, len(asyncio.all_tasks())) == ([], 1)

    asyncio.run(run())
