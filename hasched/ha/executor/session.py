"""An executor's session with its agent, in JSON: no task or status update is lost in a restart.

The session knows no callbacks. It reads events on a thread of its own, so it subscribes again in
time however long a callback takes.
"""

import copy
import json
import queue
import threading
import time
import uuid
from collections.abc import Mapping
from typing import Any

import tenacity

from hasched.errors import Unavailable
from hasched.ha.dicts import Message, decode_data, encode_data
from hasched.ha.executor.connection import FIRST_RETRY_S, AgentConnection, BrokenStream
from hasched.ha.executor.settings import Settings

SLOWEST_RETRY_S = 0.5
_TERMINAL_STATES = frozenset(
    f"TASK_{name}" for name in ("FINISHED", "FAILED", "KILLED", "ERROR", "LOST", "DROPPED", "GONE")
)


class Disconnected:
    """Stands among the events where a stream has ended."""


class SessionEnded(Unavailable, RuntimeError):
    """An update cannot be sent any more. pymesos raises RuntimeError."""


class Session:
    def __init__(self, settings: Settings, call_timeout_s: float) -> None:
        # An exception is the last item, and says why the agent is lost. None wakes the reader.
        self.events: queue.SimpleQueue[Message | Disconnected | Exception | None] = (
            queue.SimpleQueue()
        )
        self.connected = False
        # Cleared when the executor is stopping, so that no update holds it up.
        self.waits_for_agent = True
        # What a restarted agent may have missed: by task ID, and by the update's UUID.
        self.unacknowledged_tasks: dict[str, Message] = {}
        self.unacknowledged_updates: dict[bytes, Message] = {}
        self._live_task_ids: set[str] = set()
        self._ids = {
            "framework_id": {"value": settings.framework_id},
            "executor_id": {"value": settings.executor_id},
        }
        self._connection = AgentConnection(settings, "application/json", call_timeout_s)
        # Guards the fields above, and is never held during I/O.
        self._changed = threading.Condition()
        # Held during each call. Take it before `_changed`.
        self._sending = threading.Lock()

    def start(self) -> None:
        threading.Thread(target=self._follow_agent, name="agent events", daemon=True).start()

    def close(self, wait_s: float = 0) -> None:
        """Waits for acknowledgements first: an exit before them can turn a result into failure."""
        with self._changed:
            self._changed.wait_for(
                lambda: not (self.connected and self.unacknowledged_updates), wait_s
            )
            self.connected = self.waits_for_agent = False
            self._connection.close()

    # Calls

    def send_update(self, status: Mapping[str, Any]) -> None:
        """Returns once the agent has accepted the update, and retries until then."""
        defaults = {
            "uuid": encode_data(uuid.uuid4().bytes),
            "timestamp": time.time(),
            "source": "SOURCE_EXECUTOR",
        }
        call = self._encode("UPDATE", {"status": {**defaults, **status}})
        tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda accepted: not accepted),
            stop=tenacity.stop_never,  # The session ends after the agent's recovery timeout.
            wait=tenacity.wait_exponential(FIRST_RETRY_S, SLOWEST_RETRY_S),
            reraise=True,
        )(self._try_update, call)

    def send_message(self, data: str) -> bool:
        """Tries once, since Mesos may lose a message anyway. Returns whether the agent took it."""
        call = self._encode("MESSAGE", {"data": data})
        with self._sending:
            return self.connected and self._connection.send(call)

    def _try_update(self, call: bytes) -> bool:
        update = json.loads(call)["update"]
        status = update["status"]
        task_id, key = status.get("task_id", {}).get("value"), decode_data(status["uuid"])
        with self._sending:
            with self._changed:
                if not self.connected:
                    if self.waits_for_agent:
                        return False
                    raise SessionEnded("Cannot send a status update: the driver is not running.")
                # The agent may never acknowledge an update of a task that has already ended.
                if task_id in self._live_task_ids:
                    self.unacknowledged_updates[key] = update
            accepted = False
            try:
                accepted = self._connection.send(call)
            finally:
                # A SUBSCRIBE lists accepted updates only, since one invalid update would fail it.
                with self._changed:
                    if not accepted:
                        self.unacknowledged_updates.pop(key, None)
                    elif status["state"] in _TERMINAL_STATES:
                        self._live_task_ids.discard(task_id)
            return accepted

    def _subscribe_call(self) -> bytes:
        with self._sending, self._changed:
            subscribe = {
                "unacknowledged_tasks": list(self.unacknowledged_tasks.values()),
                "unacknowledged_updates": list(self.unacknowledged_updates.values()),
            }
            return self._encode("SUBSCRIBE", subscribe)

    def _encode(self, kind: str, body: Message) -> bytes:
        return json.dumps({"type": kind, **self._ids, kind.lower(): body}).encode()

    # Events

    def _follow_agent(self) -> None:
        try:
            self._connection.follow(self._subscribe_call, self._receive, self._disconnect)
        except Exception as error:
            self.close()
            self.events.put(error)

    def _receive(self, record: bytes) -> bool:
        try:
            event = json.loads(record.decode(errors="replace"))
        except ValueError as error:
            raise BrokenStream(f"its stream is damaged: {error}") from None
        kind = event.get("type")
        with self._changed:
            match kind:
                case "SUBSCRIBED":
                    self.connected = not self._connection.closed.is_set()
                case "LAUNCH":
                    self._add_tasks([event["launch"]["task"]])
                case "LAUNCH_GROUP":
                    self._add_tasks(event["launch_group"]["task_group"]["tasks"])
                case "ACKNOWLEDGED":
                    acknowledged = event["acknowledged"]
                    self.unacknowledged_tasks.pop(acknowledged["task_id"]["value"], None)
                    self.unacknowledged_updates.pop(decode_data(acknowledged["uuid"]), None)
                    self._changed.notify_all()
        self.events.put(event)
        return bool(kind == "SUBSCRIBED")

    def _add_tasks(self, tasks: list[Message]) -> None:
        for task in tasks:
            # A copy, since a callback may change the task that it is given.
            self.unacknowledged_tasks[task["task_id"]["value"]] = copy.deepcopy(task)
            self._live_task_ids.add(task["task_id"]["value"])

    def _disconnect(self) -> None:
        with self._changed:
            self.connected = False
            self._changed.notify_all()
        self.events.put(Disconnected())
