"""The driver without `zk=`: one subscription, no store, and callbacks on a thread of their own."""

import asyncio
import contextlib
import queue
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from structlog.typing import FilteringBoundLogger

from hasched.errors import Unavailable
from hasched.ha.dicts import Message
from hasched.ha.driver.background_loop import BackgroundLoop, DriverThread
from hasched.ha.driver.callbacks import Callbacks
from hasched.ha.driver.calls import new_call
from hasched.ha.driver.operations import (
    launched_tasks,
    never_started,
    undo_refused_call,
    update_event,
)
from hasched.ha.driver.settings import Settings, has_capability, subscribe_call, with_variable_names
from hasched.ha.driver.unconfirmed import UnconfirmedLaunches
from hasched.ha.mesos import session_events as session
from hasched.ha.mesos.messages import CALL_REFUSED, AnyCall, JsonCall, JsonEvent
from hasched.ha.mesos.subscription import Subscription
from hasched.ha.transaction import Effects
from hasched.proto.scheduler_pb2 import Event

# For each part of stopping: the last callback, a subscription for TEARDOWN, and the last calls.
STOP_TIMEOUT_S = 3.0
POLL_S = 0.02
TAKEN_OVER = "Framework failed over"


class DirectBackend:
    event_type = JsonEvent

    def __init__(
        self, settings: Settings, callbacks: Callable[[], Callbacks], logger: FilteringBoundLogger
    ) -> None:
        self.thread = BackgroundLoop(self._main, logger)
        self.master_info: Message | None = None
        self.state: dict[str, Any] = {}
        self.is_stopping = False
        self._settings = settings
        self._new_callbacks = callbacks
        self._logger = logger
        self._stream = 0
        self._subscription: Subscription[JsonEvent] | None = None
        self._outbox: deque[AnyCall] = deque()
        self._is_flush_due = False
        self._unconfirmed = UnconfirmedLaunches()
        self._work: queue.SimpleQueue[Callable[[Callbacks], None] | None] = queue.SimpleQueue()
        self._callback_lock = threading.RLock()
        self._callbacks_ended = asyncio.Event()
        self._stop_asked = asyncio.Event()
        self._wants_teardown = False
        self._refusal = ""
        self._failure: BaseException | None = None

    # These run on any thread.

    @property
    def framework_id(self) -> str | None:
        return self._settings.framework_id

    def send(self, call: Message) -> None:
        encoded = JsonCall.of(call)
        if self.master_info is None:
            self._report_unsent(call)
            return
        if "accept" in call:
            self._unconfirmed.add(call["accept"])
        self._outbox.append(encoded)
        if not self._is_flush_due:
            self._is_flush_due = True
            self.thread.call_soon(self._flush)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        with self._callback_lock:
            yield

    def forget(self, task_id: str) -> None:
        """This backend keeps no record of tasks."""

    def stop(self, *, teardown: bool) -> None:
        if self.thread.has_started and not self.is_stopping:
            self.is_stopping, self._wants_teardown = True, teardown
            self._work.put(None)
            self.thread.call_soon(self._stop_asked.set)
            self.thread.finish_before_exit()

    def _report_unsent(self, call: Message) -> None:
        """Other calls are dropped, as Mesos may drop any. A launch must not just vanish."""
        is_aware = has_capability(self._settings.framework, "PARTITION_AWARE")
        for task in launched_tasks(call.get("accept", {})):
            why = "the driver had no subscription to Mesos"
            status = never_started(task.get("task_id"), task.get("agent_id"), is_aware, why)
            self._work.put(partial(self._deliver, self._stream, update_event(status)))

    # These run on the event loop.

    def subscribe_call(self, framework_id: str) -> JsonCall:
        self._unconfirmed.stream_ended(self._subscription.error if self._subscription else "")
        return subscribe_call(self._settings.framework_info(), framework_id)

    async def session_changed(self, event: session.SessionEvent) -> None:
        match event:
            case session.Subscribed(stream):
                self._stream, self._refusal = stream, ""
            case session.Unsubscribed():
                self.master_info = None
                self._work.put(lambda callbacks: callbacks.call("disconnected"))
            case session.SubscribeRefused(message) if message != self._refusal:
                self._refusal = message
                self._work.put(
                    lambda callbacks: callbacks.call("error", with_variable_names(message))
                )
            case session.FrameworkRemoved():
                self._settings.framework.pop("id", None)
                self._work.put(partial(self._give_up, "Framework has been removed"))

    async def receive(self, received: Sequence[JsonEvent]) -> None:
        for event in received:
            if event.type == Event.SUBSCRIBED:
                subscribed = event.body["subscribed"]
                self._settings.framework["id"] = dict(subscribed["framework_id"])
                self.master_info = subscribed.get("master_info", {})
            if event.type == Event.HEARTBEAT:  # The first one follows SUBSCRIBED at once.
                self._reconcile_unconfirmed()
            if event.body.get("type") == CALL_REFUSED:
                self._call_refused(event.body)
            elif event.type == Event.UPDATE:
                if self._unconfirmed.is_for_framework(event.body["update"]["status"]):
                    self._work.put(partial(self._deliver, self._stream, event.body))
            elif event.type != Event.ERROR:
                self._work.put(partial(self._deliver, self._stream, event.body))
            elif TAKEN_OVER in (message := event.error.message):
                # Another program has this ID now. Subscribing again would only start a fight.
                self._work.put(partial(self._give_up, message))
                await asyncio.Future()
            elif "has been removed" not in message:
                self._work.put(partial(self._deliver, self._stream, event.body))

    def _call_refused(self, refusal: Message) -> None:
        self._logger.warning("Mesos cannot read a call", cause=refusal["message"])
        statuses, decline = undo_refused_call(refusal)
        for status in filter(self._unconfirmed.is_for_framework, statuses):
            self._work.put(partial(self._deliver, self._stream, update_event(status)))
        if decline:
            self.send(decline)

    def _reconcile_unconfirmed(self) -> None:
        if tasks := self._unconfirmed.to_reconcile():
            self.send(new_call("reconcile", self.framework_id, tasks=tasks))

    async def _main(self) -> None:
        async def no_fence() -> None:
            pass

        async def framework_id() -> str | None:
            has_left = self.is_stopping and not self._wants_teardown
            return None if has_left else self.framework_id or ""

        DriverThread(target=self._run_callbacks, name="hasched-callbacks", daemon=True).start()
        try:
            async with contextlib.AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
                masters = await self._settings.connect_masters(stack)
                self._subscription = subscription = Subscription(
                    masters, self, self._logger, fence=no_fence, framework_id=framework_id
                )
                subscribing = tasks.create_task(subscription.run())
                await self._until_stopped()
                await self._leave(subscription)
                subscribing.cancel()
        finally:
            self.is_stopping, self.master_info = True, None
            self._work.put(None)
        if self._failure:
            raise self._failure

    async def _until_stopped(self) -> None:
        loop, timeout_s = asyncio.get_running_loop(), self._settings.timeout_s
        connected_at = loop.time()
        while not await _within(min(1.0, timeout_s), self._stop_asked.wait()):
            if self.master_info is not None:
                connected_at = loop.time()
            elif loop.time() - connected_at > timeout_s:
                cause = self._subscription.error if self._subscription else ""
                raise Unavailable(f"no subscription to Mesos in {timeout_s:g} s: {cause}")

    async def _leave(self, subscription: Subscription[JsonEvent]) -> None:
        async def subscribed() -> None:
            while self.master_info is None:
                await asyncio.sleep(POLL_S)

        await _within(STOP_TIMEOUT_S, self._callbacks_ended.wait())
        if self._wants_teardown and not self._failure and (framework_id := self.framework_id):
            if await _within(STOP_TIMEOUT_S, subscribed()):
                self._outbox.append(JsonCall.of(new_call("teardown", framework_id)))
                self._settings.framework.pop("id", None)
            else:
                self._logger.warning("cannot reach Mesos to remove the framework", id=framework_id)
        self._wants_teardown = False
        self._flush()
        await _within(STOP_TIMEOUT_S, subscription.drain())

    def _flush(self) -> None:
        self._is_flush_due = False
        calls = [self._outbox.popleft() for _ in range(len(self._outbox))]
        if self._subscription:
            self._subscription.carry_out(Effects(self._stream, calls))

    # These run on the callback thread.

    def _run_callbacks(self) -> None:
        callbacks = None
        try:
            callbacks = self._new_callbacks()
            while work := self._work.get():
                with self._callback_lock:
                    if self.is_stopping:
                        break
                    work(callbacks)
        except BaseException as error:
            self._failure = error
            self._logger.error("a callback has failed", trace=traceback.format_exc())
            self.stop(teardown=False)
            if callbacks:
                with contextlib.suppress(Exception):
                    callbacks.call("error", f"a callback has failed: {error!r}")
        finally:
            self.thread.call_soon(self._callbacks_ended.set)

    def _deliver(self, stream: int, event: Message, callbacks: Callbacks) -> None:
        is_void = stream != self._stream or self.master_info is None
        if not (is_void and event.get("type") == "OFFERS"):
            callbacks.deliver(event)
        if self._settings.implicit_acknowledgements:
            callbacks.acknowledge(event)

    def _give_up(self, message: str, callbacks: Callbacks) -> None:
        self.stop(teardown=False)
        callbacks.call("error", message)


async def _within(timeout_s: float, waiting: Any) -> bool:
    try:
        await asyncio.wait_for(waiting, timeout_s)
    except TimeoutError:
        return False
    return True
