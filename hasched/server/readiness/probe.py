"""One try of a `ready` check: a connection to the task, and for HTTP one request.

It follows no redirect and uses no proxy, so it reaches nothing but the address that it is given.
Nothing that the task sends is kept, apart from the status.
"""

import asyncio
import contextlib
import os
import re
import ssl
import string
from collections.abc import Awaitable, Callable
from typing import NamedTuple
from urllib.parse import quote

from hasched.host_lookup import HostLookup
from hasched.scheduler.memory.prerequisites import address
from hasched.spec.sections.rollout import Ready
from hasched.spec.units import format_duration

MAX_ANSWER_BYTES = 16 * 1024
MAX_INTERIM_ANSWERS = 5
# Many servers log an error if a client hangs up in the middle of the answer.
READ_THE_REST_S = 0.1
# A timer that is this late shows that the leader stood still, and the answer may be waiting.
STALL_S = 0.5
REFUSED = "nothing listens there"

_STATUS_LINE = re.compile(rb"HTTP/1\.\d (\d\d\d)\b")


class Outcome(NamedTuple):
    problem: str = ""  # empty if the check has passed
    is_conclusive: bool = True  # false if the fault may be the leader's own, or its network's


Probe = Callable[[str, int, Ready], Awaitable[Outcome]]


class NetworkProbe:
    def __init__(self) -> None:
        self._hosts = HostLookup()
        # As with Mesos's health checks: a task's certificate seldom names its agent.
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._tls.check_hostname, self._tls.verify_mode = False, ssl.CERT_NONE

    async def __call__(self, host: str, port: int, check: Ready) -> Outcome:
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(check.timeout):
                if (ip := await asyncio.wrap_future(self._hosts.address_of(host))) is None:
                    return Outcome("the leader cannot look up its host", is_conclusive=False)
                reader, writer = await asyncio.open_connection(ip, port, limit=MAX_ANSWER_BYTES)
        except ConnectionRefusedError:
            return Outcome(REFUSED)
        except OSError as error:
            cause = os.strerror(error.errno).lower() if error.errno else "timed out"
            return Outcome(f"the leader cannot connect ({cause})", is_conclusive=False)
        deadline = loop.time() + check.timeout
        try:
            if check.tcp:
                return Outcome()
            async with asyncio.timeout_at(deadline):
                if check.https:
                    await writer.start_tls(self._tls, server_hostname=host)
                writer.write(_request(address(host, port), check.path or "/"))
                status = await _read_status(reader)
            await _read_the_rest(reader)
        except TimeoutError:
            problem = f"no answer in {format_duration(check.timeout)}"
            return Outcome(problem, is_conclusive=loop.time() < deadline + STALL_S)
        except ssl.SSLError:
            return Outcome("the TLS handshake fails")
        except (OSError, EOFError):
            return Outcome("it hangs up with no answer")
        except (ValueError, asyncio.LimitOverrunError):
            return Outcome("the answer is not HTTP")
        finally:
            writer.transport.abort()
        return Outcome("" if status in (check.statuses or range(200, 400)) else f"status {status}")


def _request(authority: str, path: str) -> bytes:
    target = quote(path, safe=string.punctuation)
    head = f"GET {target} HTTP/1.1", f"Host: {authority}", "User-Agent: hasched-ready"
    return "\r\n".join([*head, "Connection: close", "", ""]).encode()


async def _read_status(reader: asyncio.StreamReader) -> int:
    for _ in range(MAX_INTERIM_ANSWERS + 1):
        if (found := _STATUS_LINE.match(await reader.readuntil(b"\n"))) is None:
            break
        if (status := int(found[1])) >= 200:
            return status
        for _ in range(100):  # the headers of an interim answer
            if not (await reader.readuntil(b"\n")).strip():
                break
    raise ValueError("no status line")


async def _read_the_rest(reader: asyncio.StreamReader) -> None:
    with contextlib.suppress(OSError, EOFError):
        async with asyncio.timeout(READ_THE_REST_S):
            await reader.readexactly(MAX_ANSWER_BYTES)
