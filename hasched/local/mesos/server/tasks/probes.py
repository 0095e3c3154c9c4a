"""One try of a health check. As in Mesos, ports are tried on 127.0.0.1, on every host."""

import asyncio
import re
import signal
import ssl
from collections.abc import Mapping
from urllib.parse import SplitResult, quote, urljoin, urlsplit

from hasched.local.mesos.server.tasks.sandbox import Sandbox
from hasched.local.ports import LOOPBACK
from hasched.local.processes import Lifeline, signal_group
from hasched.proto.mesos_pb2 import CommandInfo, HealthCheck

_STATUS_LINE = re.compile(rb"HTTP/\d\.\d (\d\d\d)\b")
_MAX_REDIRECTS = 50
_POLL_SECONDS = 0.01


async def passes(check: HealthCheck, sandbox: Sandbox, lifeline: Lifeline) -> bool:
    try:
        async with asyncio.timeout(check.timeout_seconds or None):
            if check.type == HealthCheck.COMMAND:
                return await _succeeds(check.command, sandbox, lifeline)
            if check.type == HealthCheck.HTTP:
                return await _answers(check.http, sandbox.environment)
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


async def _answers(http: HealthCheck.HTTPCheckInfo, environment: Mapping[str, str]) -> bool:
    """As Mesos's curl does, it follows redirects, and uses the proxy in the task's variables."""
    url = f"{http.scheme or 'http'}://{LOOPBACK}:{http.port}{http.path or '/'}"
    for _ in range(_MAX_REDIRECTS + 1):
        status, location = await _get(urlsplit(url), environment)
        if status // 100 != 3 or location is None:
            return 200 <= status < 400
        url = urljoin(url, location)
    return False


async def _get(url: SplitResult, environment: Mapping[str, str]) -> tuple[int, str | None]:
    """The status, and any Location."""
    proxy = _proxy_for(url, environment)
    server = proxy or url
    if server.hostname not in (LOOPBACK, "localhost"):
        raise ValueError("the stand-in's checks never leave this machine")
    tls = None
    if server.scheme == "https":
        # Mesos does not verify a task's certificate either.
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    port = server.port or (443 if tls else 80)
    reader, writer = await asyncio.open_connection(LOOPBACK, port, ssl=tls)
    try:
        asked = url if proxy else url._replace(scheme="", netloc="")
        target = quote(asked._replace(fragment="").geturl() or "/", safe="/?&=%:@+,;")
        head = f"GET {target} HTTP/1.1\r\nHost: {url.netloc}\r\nConnection: close\r\n\r\n"
        writer.write(head.encode())
        status = _STATUS_LINE.match(await reader.readline())
        location = None
        while line := (await reader.readline()).decode("latin-1").strip():
            name, _, value = line.partition(":")
            location = value.strip() if name.lower() == "location" else location
        while await reader.read(1 << 16):
            pass
        return int(status[1]) if status else 0, location
    finally:
        writer.close()


def _proxy_for(url: SplitResult, environment: Mapping[str, str]) -> SplitResult | None:
    exempt = environment.get("no_proxy") or environment.get("NO_PROXY") or ""
    if exempt == "*" or url.hostname in exempt.replace(",", " ").split():
        return None
    names = ("https_proxy", "HTTPS_PROXY") if url.scheme == "https" else ("http_proxy",)
    proxy = next(filter(None, map(environment.get, (*names, "all_proxy", "ALL_PROXY"))), None)
    return urlsplit(proxy if "://" in proxy else f"http://{proxy}") if proxy else None
