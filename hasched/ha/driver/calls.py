"""The calls that a framework makes. Each builds Mesos's JSON around its arguments, untouched."""

import inspect
import logging
import sys
from collections.abc import Iterable, MutableMapping
from contextlib import AbstractContextManager
from typing import Any, Protocol

from hasched.ha.dicts import Message
from hasched.ha.driver.background_loop import is_at_exit

# An ID, or a list of them.
Ids = Message | Iterable[Message]


class Link(Protocol):
    """Where a driver's calls go. Any thread may use it."""

    @property
    def framework_id(self) -> str | None: ...

    @property
    def master_info(self) -> Message | None:
        """None while there is no subscription."""

    @property
    def state(self) -> MutableMapping[str, Any]: ...

    @property
    def is_stopping(self) -> bool:
        """It has been asked to stop, or can make no more calls."""

    def send(self, call: Message) -> None: ...

    def transaction(self) -> AbstractContextManager[None]: ...

    def forget(self, task_id: str) -> None: ...

    def stop(self, *, teardown: bool) -> None: ...


class SchedulerDriver:
    """What a callback is given as `driver`."""

    def __init__(self, link: Link) -> None:
        self._link = link

    @property
    def connected(self) -> bool:
        return self._link.master_info is not None

    @property
    def master(self) -> str | None:
        """The leading master, as `host:port`."""
        if (info := self._link.master_info) is None:
            return None
        address = info.get("address", info)
        return f"{address.get('ip') or address.get('hostname')}:{address.get('port')}"

    @property
    def version(self) -> str | None:
        """The leading master's version of Mesos."""
        return (self._link.master_info or {}).get("version")

    @property
    def state(self) -> MutableMapping[str, Any]:
        """The framework's own JSON values, which commit together with a callback's calls."""
        return self._link.state

    def transaction(self) -> AbstractContextManager[None]:
        """Lets another thread read and write `state`, and make calls, as a callback does."""
        return self._link.transaction()

    def forget(self, task_id: Message) -> None:
        """Says that this task will never be launched again, so its record may go once it ends."""
        self._link.forget(task_id["value"])

    def stop(self, failover: bool = False) -> None:
        """Stops the driver and, unless `failover` is set, removes the framework and its tasks.

        It never removes them in a signal handler, while an exception is being handled, or in an
        `atexit` function, which also runs after a crash.
        """
        is_accident = sys.exception() is not None or _is_in_signal_handler() or is_at_exit()
        if is_accident and not failover and self.connected:
            logging.getLogger("hasched.ha").warning(
                "stop() follows a signal, an exception or the program's exit, so the framework and "
                "its tasks are left running; teardown() would remove them"
            )
        self._link.stop(teardown=not failover and not is_accident)

    def abort(self) -> None:
        """Stops the driver, and leaves the framework and its tasks running."""
        self._link.stop(teardown=False)

    def teardown(self) -> None:
        """Stops the driver, and removes the framework and its tasks, even in a signal handler."""
        if self._link.is_stopping:
            logging.getLogger("hasched.ha").warning("teardown() on a stopped driver does nothing")
        self._link.stop(teardown=True)

    def launchTasks(
        self, offer_ids: Ids, tasks: Iterable[Message], filters: Message | None = None
    ) -> None:
        tasks = _listed(tasks)
        launch = {"type": "LAUNCH", "launch": {"task_infos": tasks}}
        self.acceptOffers(offer_ids, [launch] if tasks else [], filters)

    def acceptOffers(
        self, offer_ids: Ids, operations: Iterable[Message], filters: Message | None = None
    ) -> None:
        if operations := _listed(operations):
            ids = _listed(offer_ids)
            self._send("accept", offer_ids=ids, operations=operations, filters=filters)
        else:
            self.declineOffer(offer_ids, filters)

    def declineOffer(self, offer_ids: Ids, filters: Message | None = None) -> None:
        self._send("decline", offer_ids=_listed(offer_ids), filters=filters)

    def acceptInverseOffers(self, offer_ids: Ids, filters: Message | None = None) -> None:
        self._send("accept_inverse_offers", inverse_offer_ids=_listed(offer_ids), filters=filters)

    def declineInverseOffer(self, offer_ids: Ids, filters: Message | None = None) -> None:
        self._send("decline_inverse_offers", inverse_offer_ids=_listed(offer_ids), filters=filters)

    def reviveOffers(self, roles: Iterable[str] = ()) -> None:
        self._send("revive", roles=_listed(roles) or None)

    def suppressOffers(self, roles: Iterable[str] = ()) -> None:
        self._send("suppress", roles=_listed(roles) or None)

    def killTask(self, task_id: Message) -> None:
        self._send("kill", task_id=task_id)

    def reconcileTasks(self, tasks: Iterable[Message]) -> None:
        self._send("reconcile", tasks=[_only(task, "task_id", "agent_id") for task in tasks])

    def reconcileOperations(self, operations_: Iterable[Message]) -> None:
        keys = ("operation_id", "agent_id", "resource_provider_id")
        self._send("reconcile_operations", operations=[_only(op, *keys) for op in operations_])

    def acknowledgeStatusUpdate(self, status: Message) -> None:
        if status.get("uuid"):
            self._send("acknowledge", **_only(status, "agent_id", "task_id", "uuid"))

    def acknowledgeOperationStatusUpdate(self, status: Message) -> None:
        if status.get("uuid") and status.get("operation_id"):
            ids = _only(status, "operation_id", "agent_id", "resource_provider_id")
            # The status wraps its UUID in a message, and the call takes the bare bytes.
            self._send("acknowledge_operation_status", uuid=status["uuid"]["value"], **ids)

    def sendFrameworkMessage(self, executor_id: Message, agent_id: Message, data: str) -> None:
        self._send("message", executor_id=executor_id, agent_id=agent_id, data=data)

    def requestResources(self, requests: Iterable[Message]) -> None:
        self._send("request", requests=_listed(requests))

    def _send(self, kind: str, **fields: object) -> None:
        self._link.send(new_call(kind, self._link.framework_id, **fields))


def new_call(kind: str, framework_id: str | None, **fields: object) -> Message:
    """`kind` names the call's field, such as `accept`. Fields that are None are left out."""
    body = {name: value for name, value in fields.items() if value is not None}
    return {"type": kind.upper(), "framework_id": {"value": framework_id}, kind: body}


def _listed(values: Any) -> list[Any]:
    return [values] if values and isinstance(values, dict | str) else list(values or ())


def _only(message: Message, *keys: str) -> Message:
    return {key: message[key] for key in keys if message.get(key)}


def _is_in_signal_handler() -> bool:
    """Python calls a handler from whatever the main thread was doing, and passes it that frame."""
    frame = inspect.currentframe()
    while frame is not None and (caller := frame.f_back) is not None:
        names, star, _, values = inspect.getargvalues(frame)
        starred = values.get(star or "")
        given = [*map(values.get, names), *(starred if isinstance(starred, tuple) else ())]
        if any(argument is caller for argument in given):
            return True
        frame = caller
    return False
