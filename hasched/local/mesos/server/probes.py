"""One try of a health check. As in Mesos, ports are tried on 127.0.0.1, on every host."""

import asyncio
import re
import signal
import ssl
from urllib.parse import quote

from hasched.local.mesos.server.sandbox import Sandbox
from hasched.local.ports import LOOPBACK
from hasched.local.processes import Lifeline, signal_group
from hasched.proto.mesos_pb2 import CommandInfo, HealthCheck

_GOOD_STATUS_LINE = re.compile(rb"HTTP/\d\.\d [23]\d\d\b")
_POLL_SECONDS = 0.01


async def passes(check: HealthCheck, sandbox: Sandbox, lifeline: Lifeline) -> bool:
    try:
        async with asyncio.timeout(check.timeout_seconds or None):
            if check.type == HealthCheck.COMMAND:
                return await _succeeds(check.command, sandbox, lifeline)
            if check.type == HealthCheck.HTTP:
                return await _answers(check.http)
            _, writer = await asyncio.open_connection(LOOPBACK, check.tcp.port)
            writer.close()
            return True
    except (OSError, ValueError, OverflowError):
        return False


async def _succeeds(command: CommandInfo, sandbox: Sandbox, lifeline: Lifeline) -> bool:
    child = sandbox.spawn(command)
    lifeline.watch(child.pid)
    try:
        while child.poll() is None:
            await asyncio.sleep(_POLL_SECONDS)
        return child.returncode == 0
    finally:
        signal_group(child.pid, signal.SIGKILL)
        child.wait()
        lifeline.forget(child.pid)


async def _answers(http: HealthCheck.HTTPCheckInfo) -> bool:
    """A redirect passes without being followed, since it could lead off this machine."""
    tls = None
    if http.scheme == "https":
        # Mesos does not verify a task's certificate either.
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    reader, writer = await asyncio.open_connection(LOOPBACK, http.port, ssl=tls)
    try:
        target = quote(http.path or "/", safe="/?&=%:@+,;")
        head = f"GET {target} HTTP/1.1\r\nHost: {LOOPBACK}:{http.port}\r\nConnection: close\r\n\r\n"
        writer.write(head.encode())
        status_line = await reader.readline()
        while await reader.read(1 << 16):
            pass
        return bool(_GOOD_STATUS_LINE.match(status_line))
    finally:
        writer.close()
