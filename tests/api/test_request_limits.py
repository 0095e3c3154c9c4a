"""A request that is too large or too slow is refused, before any token is looked at."""

import asyncio
import socket
from contextlib import suppress
from http.client import HTTPResponse

import pytest
import uvicorn

from tests.api.endpoint import Answer

MIB = 1024 * 1024
HEAD = b"PUT /v1/jobs/big HTTP/1.1\r\nHost: 127.0.0.1\r\n"
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n"


@pytest.fixture
def connection(endpoints):
    host, port = endpoints["leader"].address.split(":")
    with socket.create_connection((host, int(port)), timeout=60) as connection:
        yield connection


def answer_to(connection, start, filler, size):
    """The request never ends, so only a replica that gives up on it can answer."""
    with suppress(ConnectionError):
        connection.sendall(start + filler * (size // len(filler)))
    response = HTTPResponse(connection)
    response.begin()
    return Answer(response.status, response.headers, response.read())


@pytest.mark.parametrize(
    ("start", "filler", "size", "status"),
    [
        (HEAD + b"X-Big: ", b"a", 100 * MIB, 431),
        (HEAD, b"a", MIB, 431),
        (HEAD, b"X: y\r\n", 2_000, 431),
        (b"", b"\r\n", MIB, 431),
        (b"GET /v1/jobs?", b"a", MIB, 414),
    ],
    ids=["value", "name", "many", "blank lines", "URL"],
)
def test_a_huge_head_is_refused(connection, start, filler, size, status):
    assert "at most" in answer_to(connection, start, filler, size).problem(status)


@pytest.mark.parametrize(
    ("start", "filler"),
    [(b"1;note=", b"a"), (b"0\r\nX-Trailer: ", b"a"), (b"", b"1\r\na\r\n")],
    ids=["extension", "trailer", "tiny chunks"],
)
def test_a_huge_chunked_body_is_refused(endpoints, connection, start, filler):
    token = endpoints["leader"].authorization["Authorization"].encode()
    head = HEAD + b"Authorization: " + token + b"\r\n" + CHUNKED
    assert "at most" in answer_to(connection, head + start, filler, 3 * MIB).problem(413)


def test_large_headers_within_the_limit_are_served(endpoints):
    assert endpoints["standby"]("GET /v1/jobs", headers={"Cookie": "a" * 50_000}).status == 200


async def replies_until_closed(sent):
    """From a server that reads each body before it answers, except on the path /early."""
    from hasched.api.server.limits import LimitedProtocol

    async def app(scope, receive, send):
        while scope["path"] != "/early" and (await receive()).get("more_body"):
            pass
        await send({"type": "http.response.start", "status": 204})
        await send({"type": "http.response.body"})

    config = uvicorn.Config(app, lifespan="off", log_config=None)
    state = uvicorn.server.ServerState()
    ours, theirs = socket.socketpair()
    loop = asyncio.get_running_loop()
    await loop.connect_accepted_socket(lambda: LimitedProtocol(config, state, {}), theirs)
    reader, writer = await asyncio.open_connection(sock=ours)
    writer.write(sent)
    received = b""
    with suppress(ConnectionError):
        while piece := await reader.read(MIB):
            received += piece
    writer.close()
    return [int(reply[:3]) for reply in received.split(b"HTTP/1.1 ")[1:]]


@pytest.fixture
def short_timeouts(monkeypatch):
    for name in ("HEAD_TIMEOUT_S", "BODY_TIMEOUT_S", "LINGER_S"):
        monkeypatch.setattr(f"hasched.api.server.limits.{name}", 0.1)


@pytest.mark.parametrize(
    ("sent", "statuses"),
    [
        (b"", []),
        (HEAD, [408]),
        (HEAD + b"Content-Length: 2\r\n\r\na", [408]),
        (b"PUT /early HTTP/1.1\r\nContent-Length: 2\r\n\r\na", [204]),
    ],
    ids=["silence", "head", "body", "body after its answer"],
)
def test_a_client_that_stalls_loses_its_connection(short_timeouts, sent, statuses):
    assert asyncio.run(replies_until_closed(sent)) == statuses


def test_only_so_many_requests_wait_on_one_connection(short_timeouts):
    assert len(asyncio.run(replies_until_closed((HEAD + b"\r\n") * 2_000))) < 300
