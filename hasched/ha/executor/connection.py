"""The agent's executor API over HTTP: a stream of events that outlasts restarts, and calls."""

import logging
import time
from collections.abc import Callable, Iterator
from typing import NoReturn

import requests
import tenacity
from google.protobuf.message import DecodeError

from hasched.errors import Unavailable
from hasched.ha.executor.settings import Settings
from hasched.ha.executor.tls import AgentTls
from hasched.ha.mesos import recordio
from hasched.proto.executor_pb2 import Call, Event
from hasched.web import describe_failure, direct_session, tls_failure

CONNECT_TIMEOUT_S = 2.0
CALL_TIMEOUT_S = 10.0
FIRST_RETRY_S = 0.05

_PROTOBUF = "application/x-protobuf"
# Any other status may pass: an agent that is starting answers 404, and then 503.
_FINAL_REFUSALS = (400, 401, 403)

log = logging.getLogger("hasched.executor")


class _NotSubscribed(Exception):
    """Worth another try."""


class _Damaged(Exception):
    """The stream does not hold events."""


class Agent:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        scheme = "https" if settings.tls else "http"
        self._url = f"{scheme}://{settings.agent_endpoint}/api/v1/executor"
        self._calls = self._session()

    def send(self, call: Call) -> bool:
        """Whether the agent took the call. For use by one thread."""
        try:
            response = self._post(self._calls, call)
        except requests.RequestException as error:
            log.info("A call to the agent failed: %s.", describe_failure(error))
            return False
        if response.status_code != 202:
            level = logging.INFO if response.status_code == 503 else logging.WARNING
            log.log(level, "A call to the agent was answered %s", _gist(response))
        return response.status_code == 202

    def follow(
        self, subscription: Callable[[], Call.Subscribe], handle: Callable[[Event], None]
    ) -> NoReturn:
        """Hands over events until the agent is lost for good, and then raises Unavailable.

        `subscription` is asked before each try, when every earlier event has been handled.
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
                why = retrying(lambda: self._follow_one_stream(subscription(), handle))
            except _NotSubscribed as error:
                raise Unavailable(
                    f"No subscription to the agent at {settings.agent_endpoint} "
                    f"within {timeout_s:g} s: {error}."
                ) from None
            if not settings.checkpoint:
                raise Unavailable(f"Lost the agent, and the framework does not checkpoint: {why}.")
            log.warning("Lost the agent: %s. Subscribing again.", why)
            time.sleep(FIRST_RETRY_S)

    def _follow_one_stream(self, subscribe: Call.Subscribe, handle: Callable[[Event], None]) -> str:
        """Returns why a stream ended that had been subscribed."""
        subscribed, why = False, "it closed the stream"
        try:
            for event in self._events(subscribe):
                if event.type == Event.ERROR:
                    why = f"it reported {event.error.message!r}"
                    break
                subscribed |= event.type == Event.SUBSCRIBED
                handle(event)
        except requests.RequestException as error:
            why = describe_failure(error)
            if not subscribed and tls_failure(error):
                raise Unavailable(
                    f"Cannot talk to the agent: {why}. Check the LIBPROCESS_SSL_* variables."
                ) from None
        except _Damaged as error:
            why = f"its stream is damaged: {error}"
        if not subscribed:
            raise _NotSubscribed(why)
        return why

    def _events(self, subscribe: Call.Subscribe) -> Iterator[Event]:
        call = Call(type=Call.SUBSCRIBE, subscribe=subscribe)
        with self._session() as session, self._post(session, call) as response:
            if response.status_code in _FINAL_REFUSALS:
                raise Unavailable(f"The agent refused this executor with {_gist(response)}")
            if response.status_code != 200:
                raise _NotSubscribed(f"it answered {_gist(response)}")
            decoder = recordio.Decoder()
            for chunk in response.iter_content(None):
                try:
                    events = [Event.FromString(record) for record in decoder.feed(chunk)]
                except (DecodeError, ValueError) as error:
                    raise _Damaged(error) from None
                yield from events

    def _session(self) -> requests.Session:
        session = direct_session()
        if self._settings.tls:
            session.mount("https://", AgentTls(self._settings.tls, self._settings.agent_endpoint))
        return session

    def _post(self, session: requests.Session, call: Call) -> requests.Response:
        call.framework_id.value = self._settings.framework_id
        call.executor_id.value = self._settings.executor_id
        headers = {"Content-Type": _PROTOBUF, "Accept": _PROTOBUF, "Accept-Encoding": "identity"}
        if self._settings.token:
            headers["Authorization"] = f"Bearer {self._settings.token}"
        stream = call.type == Call.SUBSCRIBE
        return session.post(
            self._url,
            data=call.SerializeToString(),
            headers=headers,
            stream=stream,
            allow_redirects=False,
            # Silence on the stream means nothing. The agent shares our host, whose kernel
            # closes the connection if it dies, and a frozen agent may thaw.
            timeout=(CONNECT_TIMEOUT_S, None if stream else CALL_TIMEOUT_S),
        )


def _gist(response: requests.Response) -> str:
    return f"{response.status_code}: {response.text[:300]!r}"
