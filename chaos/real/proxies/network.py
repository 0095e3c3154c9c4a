"""The thread on which every proxy runs, and the loopback ports that they listen on."""

import asyncio
import threading
from collections.abc import Callable
from typing import Any, Self

from chaos.real.proxies.link import Conversation, Link, Rule
from hasched.local.ports import PortLease, lease_free_port


class Network:
    def __init__(self) -> None:
        self.rules: list[Rule] = []  # shared by all links
        self.errors: list[str] = []  # the proxies' own, which make a run's evidence incomplete
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(self._note_error)
        self._thread = threading.Thread(target=self._loop.run_forever, name="network", daemon=True)
        self._leases: list[PortLease] = []
        self._servers: list[asyncio.Server] = []

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        for lease in self._leases:
            lease.release()

    def free_port(self) -> int:
        self._leases.append(lease_free_port())
        return self._leases[-1].port

    def proxy(self, link: Link, target: int, new_conversation: Callable[[], Conversation]) -> int:
        """A port that leads over `link` to the port `target`."""
        port = self.free_port()
        listening = link.listen(port, target, new_conversation)
        self._servers.append(asyncio.run_coroutine_threadsafe(listening, self._loop).result())
        return port

    async def _close(self) -> None:
        for server in self._servers:
            server.close()
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in others:
                task.cancel()
            await asyncio.wait(others)

    def _note_error(self, _: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        self.errors.append(f"a proxy failed: {context.get('exception') or context['message']!r}")
