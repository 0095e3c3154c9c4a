"""Posts one signed message to a webhook's URL. No error that it gives holds any of that URL."""

import asyncio
import base64
import functools
import hmac
import json
import ssl
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol, Self
from urllib.parse import urlsplit

from hasched import web
from hasched.proto.secrets_pb2 import Secret
from hasched.server.secrets.keyring import Key, Undecryptable
from hasched.server.webhooks.backlog import Message
from hasched.spec.webhook import signing_key


class NotDelivered(Exception):
    """The receiver has not said that it has the message. It may have it all the same."""


@dataclass(frozen=True)
class Target:
    url: str = field(repr=False)
    secret: str | None = field(default=None, repr=False)

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    def encrypt(self, webhook: str, key: Key) -> Secret:
        name = f"webhook/{webhook}"  # no secret of a job has a slash in its name
        ciphertext = key.encrypt(name, json.dumps({"url": self.url, "secret": self.secret}))
        return Secret(name=name, key_id=key.id, ciphertext=ciphertext)

    @classmethod
    def decrypt(cls, stored: Secret, keyring: Mapping[str, Key]) -> Self:
        if stored.key_id not in keyring:
            raise NotDelivered(f"the leader's --secrets-key-file lacks the key {stored.key_id}")
        try:
            fields = json.loads(keyring[stored.key_id].decrypt(stored.name, stored.ciphertext))
        except Undecryptable:
            raise NotDelivered("its stored URL has been altered; add the webhook again") from None
        return cls(fields["url"], fields["secret"])


class Sender(Protocol):
    """One webhook's way to its receiver. The simulator has its own."""

    async def send(self, target: Target, message: Message, timeout_s: float) -> None:
        """Returns once the receiver has accepted the message, or raises NotDelivered."""


class HttpSender:
    def __init__(self) -> None:
        self._request: asyncio.Task[str | None] | None = None

    async def send(self, target: Target, message: Message, timeout_s: float) -> None:
        # A receiver that trickles its answer outlasts any timeout of a socket. It gets one thread.
        if self._request and not self._request.done():
            await asyncio.wait([self._request], timeout=timeout_s)
            if not self._request.done():
                raise NotDelivered("timed out")
        self._request = request = asyncio.create_task(_post(target, message, timeout_s))
        await asyncio.wait([request], timeout=timeout_s)
        if error := (request.result() if request.done() else "timed out"):
            raise NotDelivered(error)


def headers_for(message: Message, secret: str | None, now: float) -> dict[str, str]:
    """Those of the Standard Webhooks specification, so that its libraries can verify them."""
    headers = {
        "Content-Type": "application/json",
        "User-Agent": "hasched",
        "webhook-id": message.id,
        "webhook-timestamp": str(int(now)),
    }
    if secret:
        signed = f"{message.id}.{int(now)}.".encode() + message.body
        signature = hmac.digest(signing_key(secret), signed, "sha256")
        headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
    return headers


async def _post(target: Target, message: Message, timeout_s: float) -> str | None:
    """Returns what went wrong, since the text of an exception would hold the URL."""
    try:
        is_https = urlsplit(target.url).scheme == "https"
        response = await web.request(
            "POST",
            target.url,
            timeout_s=timeout_s,
            tls=await asyncio.to_thread(_system_roots) if is_https else None,
            data=message.body,
            headers=headers_for(message, target.secret, time.time()),
            # The answer's body is never read, so it may have any size.
            stream=True,
            hooks={"response": lambda response, **_: response.close()},
        )
    except Exception as error:
        return web.describe_failure(error).replace(f"'{target.host}'", "its host")
    status = response.status_code
    if 300 <= status < 400:
        return f"answered {status}, and redirects are not followed"
    return None if 200 <= status < 300 else f"answered {status}"


@functools.cache
def _system_roots() -> ssl.SSLContext:
    return web.trusting(None)
