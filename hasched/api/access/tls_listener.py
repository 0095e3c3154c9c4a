"""Three things that the API's TLS listener needs, and for which uvicorn has no setting.

Each new connection uses the latest certificate. Plain HTTP is answered with a 400 that says why.
And closing a connection does not wait for the client.
"""

import ssl
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, cast

from hasched.api.problems import closing_answer


class _TlsConnection(ssl.SSLObject):
    incoming: ssl.MemoryBIO
    outgoing: ssl.MemoryBIO
    _is_plain = False

    def do_handshake(self) -> None:
        """Answers plain HTTP. Its client would otherwise see only a hang-up, as after a crash."""
        if not self._is_plain:
            try:
                return super().do_handshake()
            except ssl.SSLError as error:
                if error.reason not in ("HTTP_REQUEST", "WRONG_VERSION_NUMBER"):
                    raise
            self._is_plain = True
            self.outgoing.read()
            detail = "this replica serves TLS, so its address starts with https://"
            self.outgoing.write(closing_answer(HTTPStatus.BAD_REQUEST, detail))
        self.incoming.read()
        # asyncio then sends what is pending, and waits until the client or a timeout ends it.
        raise ssl.SSLWantReadError

    def unwrap(self) -> None:
        """Does not wait for the client's close_notify, which an idle client never sends."""
        is_all_sent = not self.outgoing.pending
        try:
            super().unwrap()
        except ssl.SSLWantReadError:
            if not is_all_sent:
                raise


class ListenerContext(ssl.SSLContext):
    """Hands each connection to the latest context, since a listener's own cannot be replaced."""

    latest: Callable[[], ssl.SSLContext]

    def wrap_bio(
        self, incoming: ssl.MemoryBIO, outgoing: ssl.MemoryBIO, *args: Any, **options: Any
    ) -> ssl.SSLObject:
        context = self.latest()
        context.sslobject_class = _TlsConnection
        connection = cast(_TlsConnection, context.wrap_bio(incoming, outgoing, *args, **options))
        connection.incoming, connection.outgoing = incoming, outgoing
        return connection
