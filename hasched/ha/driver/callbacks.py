"""The callbacks that a framework implements, and which of them each event of Mesos goes to."""

import inspect
import logging
from collections.abc import Callable
from typing import Any

from hasched.ha.dicts import Message, message_type
from hasched.ha.driver.calls import SchedulerDriver


class Scheduler:
    """A framework overrides the callbacks that it needs. They never run at the same time."""

    def registered(self, driver: Any, frameworkId: Any, masterInfo: Any) -> None:
        """This object's first subscription to Mesos has begun."""

    def reregistered(self, driver: Any, masterInfo: Any) -> None:
        """A later subscription has begun. Offers from before it are void."""

    def disconnected(self, driver: Any) -> None:
        """The subscription has ended, or this replica no longer leads."""

    def processHeartBeat(self, driver: Any) -> None:
        """The master has sent a heartbeat, as it does every 15 s."""

    def resourceOffers(self, driver: Any, offers: Any) -> None:
        """Each offer stays this framework's until it is accepted, declined or rescinded."""

    def offerRescinded(self, driver: Any, offerId: Any) -> None:
        """The offer can no longer be accepted."""

    def inverseOffers(self, driver: Any, offers: Any) -> None:
        """Agents are due for maintenance, and Mesos asks the framework to leave them."""

    def inverseOfferRescinded(self, driver: Any, offerId: Any) -> None:
        """The inverse offer no longer needs an answer."""

    def statusUpdate(self, driver: Any, status: Any) -> None:
        """News of a task. By default it is acknowledged once this returns."""

    def operationStatusUpdate(self, driver: Any, status: Any) -> None:
        """News of an offer operation that was given an ID."""

    def frameworkMessage(self, driver: Any, executorId: Any, slaveId: Any, message: Any) -> None:
        """A message from an executor, in base64. Mesos may drop these."""

    def slaveLost(self, driver: Any, slaveId: Any) -> None:
        """The master has lost an agent. Each task there gets an update of its own."""

    def executorLost(self, driver: Any, executorId: Any, slaveId: Any, status: Any) -> None:
        """An executor has ended, with this wait status."""

    def error(self, driver: Any, message: str) -> None:
        """Mesos has refused the framework, or the driver cannot go on."""
        logging.getLogger("hasched.ha").error("%s", message)


CALLBACK_NAMES = [name for name in vars(Scheduler) if not name.startswith("_")]


class Callbacks:
    """Calls one scheduler object, which need not inherit from `Scheduler`."""

    def __init__(self, scheduler: object, driver: SchedulerDriver, use_addict: bool) -> None:
        self._scheduler = scheduler
        self.driver = driver
        self._wrap = message_type(use_addict)
        self._has_registered = False

    def deliver(self, event: Message) -> None:
        """An event that only a newer Mesos knows is ignored."""
        kind, wrap = event.get("type"), self._wrap
        body = event.get(str(kind).lower(), {})
        match kind:
            case "UPDATE":
                self.call("statusUpdate", wrap(body["status"]))
            case "OFFERS" if body.get("offers"):
                self.call("resourceOffers", list(map(wrap, body["offers"])))
            case "SUBSCRIBED":
                self._subscribed(wrap(body["framework_id"]), wrap(body.get("master_info", {})))
            case "RESCIND":
                self.call("offerRescinded", wrap(body["offer_id"]))
            case "INVERSE_OFFERS" if body.get("inverse_offers"):
                self.call("inverseOffers", list(map(wrap, body["inverse_offers"])))
            case "RESCIND_INVERSE_OFFER":
                self.call("inverseOfferRescinded", wrap(body["inverse_offer_id"]))
            case "UPDATE_OPERATION_STATUS":
                self.call("operationStatusUpdate", wrap(body["status"]))
            case "MESSAGE":
                sender = wrap(body["executor_id"]), wrap(body["agent_id"])
                self.call("frameworkMessage", *sender, body.get("data", ""))
            case "FAILURE" if "executor_id" in body:
                executor = wrap(body["executor_id"]), wrap(body.get("agent_id", {}))
                self.call("executorLost", *executor, body.get("status"))
            case "FAILURE":
                self.call("slaveLost", wrap(body["agent_id"]))
            case "ERROR":
                self.call("error", body.get("message", ""))
            case "HEARTBEAT":
                self._heartbeat()

    def acknowledge(self, event: Message) -> None:
        if event.get("type") == "UPDATE":
            self.driver.acknowledgeStatusUpdate(event["update"]["status"])
        elif event.get("type") == "UPDATE_OPERATION_STATUS":
            self.driver.acknowledgeOperationStatusUpdate(event["update_operation_status"]["status"])

    def call(self, name: str, *arguments: object) -> None:
        self._method(name)(self.driver, *arguments)

    def _method(self, name: str) -> Callable[..., object]:
        method: Callable[..., object] = getattr(self._scheduler, name, getattr(_DEFAULTS, name))
        return method

    def _subscribed(self, framework_id: object, master_info: object) -> None:
        is_first, self._has_registered = not self._has_registered, True
        if is_first:
            self.call("registered", framework_id, master_info)
        else:
            self.call("reregistered", master_info)

    def _heartbeat(self) -> None:
        # dpark and tfmesos define this one without `driver`.
        method = self._method("processHeartBeat")
        method(*([self.driver] if inspect.signature(method).parameters else []))


_DEFAULTS = Scheduler()
