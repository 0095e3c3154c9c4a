"""The listener's end of TLS: the latest certificate, a quick close, and a word for plain HTTP."""

import ssl
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, cast

from hasched.api.problems import closing_answer


class _Connection(ssl.SSLObject):
    incoming: ssl.MemoryBIO
    outgoing: ssl.MemoryBIO
    _is_plain = False

    def do_handshake(self) -> None:
        """A client that left out `https://` would see only a hang-up, and take it for a crash."""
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
        """An idle client never returns our goodbye, and waiting for it would hold up each exit."""
        is_all_sent = not self.outgoing.pending
        try:
            super().unwrap()
        except ssl.SSLWantReadError:
            if not is_all_sent:
                raise


class ListenerContext(ssl.SSLContext):
    """A listener keeps one context for good, so this one passes each connection to the latest."""

    latest: Callable[[], ssl.SSLContext]

    def wrap_bio(
        self, incoming: ssl.MemoryBIO, outgoing: ssl.MemoryBIO, *args: Any, **options: Any
    ) -> ssl.SSLObject:
        context = self.latest()
        context.sslobject_class = _Connection
        connection = cast(_Connection, context.wrap_bio(incoming, outgoing, *args, **options))
        connection.incoming, connection.outgoing = incoming, outgoing
        return connection
