"""An executor's HTTP connection to its agent: calls, and an event stream that survives restarts.

This module moves bytes. Its users encode calls and decode events, as JSON or as protobuf.
"""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress

import requests
import tenacity

from hasched.errors import InvalidInput, Unavailable
from hasched.ha.executor.settings import Settings
from hasched.ha.executor.tls import AgentTls
from hasched.ha.mesos import recordio
from hasched.web import describe_failure, direct_session, tls_failure

CONNECT_TIMEOUT_S = 2.0
CALL_TIMEOUT_S = 10.0
FIRST_RETRY_S = 0.05

# Any other status may be temporary: an agent that is starting answers 404, and then 503.
_FINAL_REFUSALS = (400, 401, 403)

log = logging.getLogger("hasched.executor")


class BrokenStream(Exception):
    """An event is damaged or reports an error, so the executor must subscribe again."""


class InvalidCall(InvalidInput, RuntimeError):
    """The agent answered 400, so repeating the call is useless. pymesos raises RuntimeError."""


class _NotSubscribed(Exception):
    """A subscription failed, and another try may succeed."""


class AgentConnection:
    def __init__(
        self, settings: Settings, content_type: str, call_timeout_s: float = CALL_TIMEOUT_S
    ) -> None:
        self._settings = settings
        self._call_timeout_s = call_timeout_s
        scheme = "https" if settings.tls else "http"
        self._url = f"{scheme}://{settings.agent_endpoint}/api/v1/executor"
        self._headers = {"Content-Type": content_type, "Accept": content_type}
        self._headers["Accept-Encoding"] = "identity"
        if settings.token:
            self._headers["Authorization"] = f"Bearer {settings.token}"
        self._calls = self._session()
        self._stream: requests.Response | None = None
        self.closed = threading.Event()

    def send(self, call: bytes) -> bool:
        """Returns whether the agent accepted the call. For one thread at a time."""
        try:
            response = self._post(self._calls, call, stream=False)
        except requests.RequestException as error:
            log.info("A call to the agent failed: %s.", describe_failure(error))
            return False
        if response.status_code == 400:
            raise InvalidCall(f"The agent refused a call with {_summary(response)}")
        if response.status_code != 202:
            level = logging.INFO if response.status_code == 503 else logging.WARNING
            log.log(level, "A call to the agent was answered %s", _summary(response))
        return response.status_code == 202

    def follow(
        self,
        subscribe_call: Callable[[], bytes],
        receive: Callable[[bytes], bool],
        on_disconnect: Callable[[], None] = lambda: None,
    ) -> None:
        """Passes each event to `receive` until `close`. Raises Unavailable if the agent is lost.

        `receive` returns whether the event was SUBSCRIBED, and may raise BrokenStream.
        `subscribe_call` is called before each try, when every earlier event has been received.
        """
        settings = self._settings
        timeout_s = settings.recovery_timeout_s if settings.checkpoint else 0
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_NotSubscribed),
            stop=tenacity.stop_after_delay(timeout_s),
            # Several tries must fit into the time for which a restarted agent waits.
            wait=tenacity.wait_random_exponential(FIRST_RETRY_S, settings.resubscribe_within_s / 4),
            reraise=True,
        )
        while True:
            try:
                why = retrying(self._follow_one_stream, subscribe_call, receive)
            except _NotSubscribed as error:
                raise Unavailable(
                    f"No subscription to the agent at {settings.agent_endpoint} "
                    f"within {timeout_s:g} s: {error}."
                ) from None
            if self.closed.is_set():
                return
            on_disconnect()
            if not settings.checkpoint:
                raise Unavailable(f"Lost the agent, and the framework does not checkpoint: {why}.")
            log.warning("Lost the agent: %s. Subscribing again.", why)
            self.closed.wait(FIRST_RETRY_S)

    def close(self) -> None:
        """Ends `follow`, from any thread."""
        self.closed.set()
        self._calls.close()
        if self._stream is not None:
            with suppress(OSError, ValueError, RuntimeError):  # The stream has already ended.
                self._stream.raw.shutdown()

    def _follow_one_stream(
        self, subscribe_call: Callable[[], bytes], receive: Callable[[bytes], bool]
    ) -> str:
        """Returns why the stream ended, if it had been subscribed."""
        subscribed, why = False, "it closed the stream"
        try:
            for record in self._records(subscribe_call()):
                subscribed |= receive(record)
        except requests.RequestException as error:
            why = describe_failure(error)
            if not subscribed and tls_failure(error):
                raise Unavailable(
                    f"Cannot talk to the agent: {why}. Check the LIBPROCESS_SSL_* variables."
                ) from None
        except BrokenStream as error:
            why = str(error)
        if not subscribed and not self.closed.is_set():
            raise _NotSubscribed(why)
        return why

    def _records(self, subscribe: bytes) -> Iterator[bytes]:
        if self.closed.is_set():
            return
        with self._session() as session, self._post(session, subscribe, stream=True) as response:
            if response.status_code in _FINAL_REFUSALS:
                raise Unavailable(f"The agent refused this executor with {_summary(response)}")
            if response.status_code != 200:
                raise _NotSubscribed(f"it answered {_summary(response)}")
            self._stream = response
            decoder = recordio.Decoder()
            # `close` may have run before it could see this stream.
            for chunk in () if self.closed.is_set() else response.iter_content(None):
                try:
                    records = decoder.feed(chunk)
                except ValueError as error:
                    raise BrokenStream(f"its stream is damaged: {error}") from None
                yield from records

    def _session(self) -> requests.Session:
        session = direct_session()
        if self._settings.tls:
            session.mount("https://", AgentTls(self._settings.tls, self._settings.agent_endpoint))
        return session

    def _post(self, session: requests.Session, call: bytes, *, stream: bool) -> requests.Response:
        return session.post(
            self._url,
            data=call,
            headers=self._headers,
            stream=stream,
            # The stream has no timeout. The agent shares this host, whose kernel closes the
            # connection if the agent dies, and a frozen agent may resume.
            timeout=(CONNECT_TIMEOUT_S, None if stream else self._call_timeout_s),
        )


def _summary(response: requests.Response) -> str:
    return f"{response.status_code}: {response.text[:300]!r}"
