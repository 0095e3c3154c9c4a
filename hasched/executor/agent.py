"""The agent's executor API in protobuf, on top of the connection in `hasched.ha`."""

from collections.abc import Callable

from google.protobuf.message import DecodeError

from hasched.ha.executor.connection import AgentConnection, BrokenStream, InvalidCall, log
from hasched.ha.executor.settings import Settings
from hasched.proto.executor_pb2 import Call, Event


class Agent:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._connection = AgentConnection(settings, "application/x-protobuf")

    def send(self, call: Call) -> bool:
        """Returns whether the agent accepted the call. For one thread at a time."""
        try:
            return self._connection.send(self._encode(call))
        except InvalidCall as error:
            log.warning("%s", error)
            return False

    def follow(
        self, subscription: Callable[[], Call.Subscribe], handle: Callable[[Event], None]
    ) -> None:
        """Passes each event to `handle`, and raises Unavailable once the agent is lost for good."""

        def receive(record: bytes) -> bool:
            try:
                event = Event.FromString(record)
            except DecodeError as error:
                raise BrokenStream(f"its stream is damaged: {error}") from None
            if event.type == Event.ERROR:
                raise BrokenStream(f"it reported {event.error.message!r}")
            handle(event)
            return event.type == Event.SUBSCRIBED

        self._connection.follow(
            lambda: self._encode(Call(type=Call.SUBSCRIBE, subscribe=subscription())), receive
        )

    def _encode(self, call: Call) -> bytes:
        call.framework_id.value = self._settings.framework_id
        call.executor_id.value = self._settings.executor_id
        return call.SerializeToString()
