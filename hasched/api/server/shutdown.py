"""An HTTP server that stops without failing a request, even of a client that never retries.

uvicorn closes every connection that has no request under way, and so those whose request is on the
wire, and those that the kernel has accepted for it. A client cannot tell whether such a write took
effect. This server refuses new connections, which is safe, and answers once more on open ones.
"""

import asyncio
import contextlib
import socket
from collections.abc import Iterator

import uvicorn

# How long an open connection has to send its last request.
LAST_REQUEST_S = 0.5


class DrainingServer(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The handover must come before the server stops, so its caller handles signals."""
        yield

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        state = self.server_state
        # Changed in place, so that responses in progress get the header too.
        state.default_headers.append((b"connection", b"close"))
        serving = [
            asyncio.create_task(self._serve_accepted(c))
            for c in await self._stop_listening(sockets)
        ]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LAST_REQUEST_S):
                await asyncio.gather(*serving)
                while state.connections:
                    await asyncio.sleep(0.01)
        await super().shutdown(sockets)

    async def _stop_listening(self, listeners: list[socket.socket] | None) -> list[socket.socket]:
        """Returns the connections that were still in the kernel's accept queue."""
        waiting = []
        for listener in listeners or ():
            asyncio.get_running_loop().remove_reader(listener)
        # asyncio drops a connection that it has accepted, but not set up, when its server closes.
        await asyncio.sleep(0.01)
        for listener in listeners or ():
            with contextlib.suppress(OSError):
                for _ in range(self.config.backlog):
                    waiting.append(listener.accept()[0])
        for server in self.servers:
            server.close()
        return waiting

    async def _serve_accepted(self, connection: socket.socket) -> None:
        def protocol() -> asyncio.Protocol:
            return self.config.http_protocol_class(  # type: ignore[call-arg]
                config=self.config, server_state=self.server_state, app_state=self.lifespan.state
            )

        loop = asyncio.get_running_loop()
        with contextlib.suppress(OSError):
            await loop.connect_accepted_socket(protocol, connection, ssl=self.config.ssl)
