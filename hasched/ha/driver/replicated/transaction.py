"""What one callback, or one `with driver.transaction():`, asks for.

Nothing takes effect until the user's code has returned, so an exception has nothing to undo.
"""

import contextlib
import json
from collections.abc import Iterator
from typing import NamedTuple

from hasched.ha.dicts import Message, decode_data
from hasched.ha.driver.replicated.launches import (
    RequestedTask,
    requested_tasks,
    require_room,
    require_same_work,
)
from hasched.ha.driver.replicated.state import StateChanges
from hasched.ha.driver.replicated.tables import FrameworkTables
from hasched.ha.mesos.messages import JsonCall
from hasched.proto.driver_pb2 import Item


class UserCall(NamedTuple):
    encoded: JsonCall
    body: Message  # a copy, since the framework may change or reuse its dicts
    tasks: list[list[RequestedTask]]  # for each operation of an ACCEPT


class UserTransaction:
    def __init__(self, tables: FrameworkTables) -> None:
        self._tables = tables
        self.state = StateChanges(tables)
        self.items: dict[str, Item | None] = {}
        self.calls: list[UserCall] = []
        self.forgotten: list[str] = []
        self.stops = False
        self.tears_down = False
        self._digests: dict[str, bytes] = {}

    def send(self, call: Message) -> None:
        """Raises TypeError or ValueError for a malformed call, and LaunchRefused."""
        encoded = JsonCall.of(call)
        body = json.loads(encoded.data)
        _check_ids(body[call["type"].lower()])
        tasks = list(map(requested_tasks, body.get("accept", {}).get("operations", ())))
        if tasks:
            self._digests |= self.check_launches(tasks)
        self.calls.append(UserCall(encoded, body, tasks))

    def check_launches(self, tasks: list[list[RequestedTask]]) -> dict[str, bytes]:
        tables, new = self._tables, dict[str, bytes]()
        for task in (task for operation in tasks for task in operation):
            if stored := tables.launches.get(task.id):
                require_same_work(task, stored.work_digest)
            else:
                require_room(len(tables.launches), len(tables.deletable))
                require_same_work(task, self._digests.get(task.id) or new.get(task.id, b""))
                new[task.id] = task.work_digest
        return new

    def finish(self) -> None:
        """Raises if the state cannot be stored."""
        self.items = self.state.encoded()

    @contextlib.contextmanager
    def nested(self) -> Iterator[None]:
        """An exception undoes only what was asked for within."""
        items, calls, forgotten = self.state.encoded(), self.calls.copy(), self.forgotten.copy()
        rest = self._digests.copy(), self.stops, self.tears_down
        try:
            yield
        except BaseException:
            self.state.reset(items)
            self.calls, self.forgotten = calls, forgotten
            self._digests, self.stops, self.tears_down = rest
            raise


def _check_ids(fields: Message) -> None:
    """Refuses now, in the caller's thread, what the driver could not read later."""
    owners = [fields, *fields.get("tasks", ())]
    ids = [owner[key] for owner in owners for key in ("task_id", "agent_id") if key in owner]
    for given in (*ids, *fields.get("offer_ids", ())):
        if not isinstance(given, dict) or not isinstance(given.get("value"), str):
            raise TypeError(f"an ID must be {{'value': TEXT}}, and not {given!r}")
    decode_data(fields.get("uuid", ""))
