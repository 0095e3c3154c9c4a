"""Posting a message to a real socket on loopback, whose answers are scripted."""

import asyncio

import pytest

from hasched import web
from hasched.errors import InvalidInput
from hasched.server.webhooks import sender
from hasched.server.webhooks.backlog import Message
from hasched.server.webhooks.sender import HttpSender, NotDelivered, Target, headers_for
from hasched.spec.webhook import checked_url, signing_key
from tests.ha.mesos.authority import Authority

MESSAGE = Message("store-1", b"{}")


def deliver(answer, *, tries=1, timeout_s=30, tls=None):
    """Returns each try's error or None, and the heads of the requests that arrived."""
    heads = []

    async def serve(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        try:
            await answer(writer)
            await reader.read()
        except OSError:
            pass
        finally:
            writer.close()

    async def run():
        async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls) as server:
            port, http, errors = server.sockets[0].getsockname()[1], HttpSender(), []
            target = Target(f"{'https' if tls else 'http'}://me:pw@127.0.0.1:{port}/sesame")
            for _ in range(tries):
                try:
                    errors.append(await http.send(target, MESSAGE, timeout_s))
                except NotDelivered as failure:
                    errors.append(str(failure))
            return errors

    return asyncio.run(run()), heads


def saying(text):
    async def answer(writer):
        writer.write(text.encode())

    return answer


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        ("HTTP/1.1 204 No Content\r\n\r\n", None),
        ("HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\nnever ends", None),
        ("HTTP/1.1 500 /sesame\r\nContent-Length: 7\r\n\r\n/sesame", "answered 500"),
        (
            "HTTP/1.1 307 Moved\r\nLocation: /other\r\nContent-Length: 9\r\n\r\n",
            "answered 307, and redirects are not followed",
        ),
        ("/sesame is not HTTP\r\n\r\n", "the connection broke"),
    ],
)
def test_only_the_status_counts_and_no_proxy_is_used(monkeypatch, answer, error):
    for name in ("http_proxy", "HTTP_PROXY"):
        monkeypatch.setenv(name, "unusable://")
    monkeypatch.setenv("no_proxy", "")
    errors, [head] = deliver(saying(answer))
    assert errors == [error]
    assert head.startswith("POST /sesame HTTP/1.1\r\n")
    assert "webhook-id: store-1\r\n" in head
    assert "Authorization: Basic bWU6cHc=\r\n" in head


def test_a_receiver_that_trickles_its_answer_times_out():
    async def trickle(writer):
        writer.write(b"HTTP/1.1 200 OK\r\nSlow: ")
        for _ in range(1_000):
            writer.write(b".")
            await asyncio.sleep(0.01)

    assert deliver(trickle, tries=2, timeout_s=0.1)[0] == ["timed out"] * 2


def test_a_certificate_is_verified_and_the_error_does_not_name_the_host(tmp_path, monkeypatch):
    authority, accept = Authority(tmp_path / "ca.pem"), saying("HTTP/1.1 204 OK\r\n\r\n")
    [error], heads = deliver(accept, tls=authority.serving())
    assert (error.startswith("its certificate is not trusted"), heads) == (True, [])
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.path))
    monkeypatch.setattr(sender, "_system_roots", lambda: web.trusting(None))
    assert deliver(accept, tls=authority.serving())[0] == [None]
    [error], _ = deliver(accept, tls=authority.serving("other.test"))
    assert error.endswith("is not valid for its host")


def test_the_signature_is_the_hmac_of_id_time_and_body():
    """The value is from `openssl dgst -sha256 -hmac KEY -binary | base64`."""
    secret = "whsec_" + "a2tr" * 8  # 24 times "k"
    assert (
        headers_for(MESSAGE, secret, 1700000000.5)["webhook-signature"]
        == "v1,E5KjSvTU1mMibQiVPEkORfxA5j7vz+45tRHDqPj9YwE="
    )


@pytest.mark.parametrize(
    "url",
    ["", "sesame", "file:///sesame", "http:///sesame", "http://h:x/sesame", "http://h/a\nsesame"],
)
def test_a_wrong_url_is_refused_unquoted(url):
    with pytest.raises(InvalidInput) as raised:
        checked_url(url)
    assert "sesame" not in str(raised.value)


@pytest.mark.parametrize("secret", ["", "a2tr" * 8, "whsec_a2tr", "whsec_" + "é" * 40])
def test_a_weak_or_garbled_secret_is_refused(secret):
    with pytest.raises(InvalidInput, match="openssl rand"):
        signing_key(secret)
