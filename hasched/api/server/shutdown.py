"""An HTTP server that stops without failing a request, even of a client that never retries.

uvicorn closes every connection that has no request under way, and so those whose request is on the
wire, and those that the kernel has accepted for it. A client cannot tell whether such a write took
effect. Here a newcomer is refused, which is safe, and whoever has connected gets one more answer.
"""

import asyncio
import contextlib
import socket
from collections.abc import Iterator

import uvicorn

# For a request to arrive. A connection that is idle for this long is closed.
LAST_REQUEST_S = 0.5


class DrainingServer(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The handover must come before the server stops, so its caller handles signals."""
        yield

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        state = self.server_state
        # In place, so that it reaches the answers that are being prepared.
        state.default_headers.append((b"connection", b"close"))
        admitting = [asyncio.create_task(self._admit(c)) for c in await self._shut_door(sockets)]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LAST_REQUEST_S):
                await asyncio.gather(*admitting)
                while state.connections:
                    await asyncio.sleep(0.01)
        await super().shutdown(sockets)

    async def _shut_door(self, listeners: list[socket.socket] | None) -> list[socket.socket]:
        """Returns the connections that were waiting to be accepted."""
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

    async def _admit(self, connection: socket.socket) -> None:
        def protocol() -> asyncio.Protocol:
            return self.config.http_protocol_class(  # type: ignore[call-arg]
                config=self.config, server_state=self.server_state, app_state=self.lifespan.state
            )

        loop = asyncio.get_running_loop()
        with contextlib.suppress(OSError):
            await loop.connect_accepted_socket(protocol, connection, ssl=self.config.ssl)
