"""A framework as an application of `hasched.ha`. It joins three kinds of thread in one epoch.

The event loop queues events and commits. The callback thread runs each step. The framework's other
threads queue their calls, or wait for a turn to run a transaction.
"""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from structlog.typing import FilteringBoundLogger

from hasched.errors import HaschedError
from hasched.ha.application import Application, Leadership, NotLeading
from hasched.ha.dicts import Message
from hasched.ha.driver.callbacks import Callbacks
from hasched.ha.driver.calls import Link
from hasched.ha.driver.replicated.callback_thread import Abandoned, CallbackThread, Worker
from hasched.ha.driver.replicated.epoch import FrameworkEpoch, Input, Turn
from hasched.ha.driver.replicated.state import FrameworkState, StateChanges
from hasched.ha.driver.replicated.tables import FrameworkTables
from hasched.ha.driver.replicated.transaction import UserTransaction
from hasched.ha.driver.settings import has_capability, subscribe_call, with_capability
from hasched.ha.log.fence import Deposed
from hasched.ha.mesos import session_events
from hasched.ha.mesos.messages import AnyCall, JsonCall, JsonEvent
from hasched.ha.metrics import ReplicaMetrics
from hasched.ha.tasks.calls import TaskCall, to_mesos
from hasched.ha.transaction import Effects
from hasched.proto.scheduler_pb2 import Event

MAX_WAITING_EVENTS = 2_000
# How long a stop waits for earlier calls to be committed.
STOP_TIMEOUT_S = 1.0


class CallbackStuck(HaschedError):
    """A callback has not returned within `callback_timeout`."""


class ReplicaControl(Protocol):
    """What an epoch needs of the replica that it runs in."""

    def call_soon(self, callback: Callable[[], object]) -> None:
        """Runs it on the event loop. Any thread may call this."""

    def stop_replica(self) -> None:
        """Any thread may call this."""

    def epoch_ended(self, controller: "FrameworkController") -> None: ...


@dataclass
class FrameworkApplication(Application[FrameworkTables, "FrameworkController"]):
    framework_info: Message
    new_callbacks: Callable[[Link], Callbacks]
    replica: ReplicaControl
    logger: FilteringBoundLogger
    implicit_acknowledgements: bool = True
    callback_timeout_s: float = 30.0
    new_worker: Callable[[], Worker] = CallbackThread

    def __post_init__(self) -> None:
        self.metrics = ReplicaMetrics()

    def new_state(self) -> FrameworkTables:
        return FrameworkTables()

    def lead(self, leadership: Leadership[FrameworkTables]) -> "FrameworkController":
        return FrameworkController(self, leadership)


class _ThisThread(threading.local):
    """The transaction that a thread is in, and its epoch."""

    controller: "FrameworkController | None" = None
    transaction: UserTransaction | None = None


this_thread = _ThisThread()


class _WaitingTransaction:
    """One `with driver.transaction():`, which takes its turn between two callbacks."""

    def __init__(self) -> None:
        self.may_begin = threading.Event()
        self.has_ended = threading.Event()
        self.is_decided = threading.Event()
        self.transaction: UserTransaction | None = None  # once its body has succeeded
        self.is_committed = False


class FrameworkController:
    event_type = JsonEvent
    stray_count = 0

    def __init__(
        self, application: FrameworkApplication, leadership: Leadership[FrameworkTables]
    ) -> None:
        self._application = application
        self._leadership = leadership
        self._tables = tables = leadership.state
        self.framework_id = tables.cluster.framework_id or leadership.identity.framework_id
        self.master_info: Message | None = None
        self.state = FrameworkState(self.state_changes, lambda: tables.committed_items)
        self._worker = application.new_worker()
        self._epoch = FrameworkEpoch(
            tables,
            leadership.epoch,
            self.framework_id,
            self,
            is_partition_aware=has_capability(application.framework_info, "PARTITION_AWARE"),
            implicit_acknowledgements=application.implicit_acknowledgements,
        )
        self.callbacks: Callbacks | None = None  # made for the first callback
        self.exit: BaseException | None = None  # as from `sys.exit` in a callback
        self._loop = asyncio.get_running_loop()
        self._was_aborted = False
        self._has_ended = False
        self._inbox_taken = asyncio.Event()
        self._refusal = ""
        self._waiting: list[_WaitingTransaction] = []
        self._waiting_lock = threading.Lock()

    @property
    def failure(self) -> BaseException | None:
        """Why the framework's own code has ended the epoch, if it has."""
        return self._epoch.failure

    # On the event loop.

    @property
    def next_deadline(self) -> float:
        return self._epoch.next_deadline

    async def may_subscribe(self, framework_id: str) -> bool:
        return True

    def subscribe_call(self, framework_id: str) -> JsonCall:
        # Otherwise Mesos calls a task lost that may be running, and kills it if its agent restarts.
        info = with_capability(self._application.framework_info, "PARTITION_AWARE")
        return subscribe_call(info | {"checkpoint": True}, framework_id)

    async def session_changed(self, event: session_events.SessionEvent) -> None:
        if isinstance(event, session_events.Unsubscribed):
            self.master_info = None
        refusal = event.message if isinstance(event, session_events.SubscribeRefused) else ""
        if not refusal or refusal != self._refusal:
            self._epoch.inbox.append(event)
            self._leadership.wake()
        self._refusal = refusal

    async def receive(self, received: Sequence[JsonEvent]) -> None:
        if received[0].type == Event.SUBSCRIBED:
            self.master_info = received[0].body["subscribed"].get("master_info", {})
        self._epoch.inbox.extend(received)
        self._leadership.wake()
        while len(self._epoch.inbox) >= MAX_WAITING_EVENTS:
            self._inbox_taken.clear()
            await self._inbox_taken.wait()

    def begin(self, now: float) -> None:
        self._tables.change_framework(name=str(self._application.framework_info.get("name", "")))
        self._epoch.begin(now)

    async def step(self, now: float) -> Effects[AnyCall]:
        if now < self._epoch.next_deadline:
            return Effects()
        stepping = asyncio.ensure_future(self._worker.run_step(lambda: self._epoch.step(now)))
        try:
            await self._heartbeat_until(stepping)
        except BaseException:
            self._worker.abandon()
            stepping.cancel()
            raise
        self._inbox_taken.set()
        decided = stepping.result()
        return decided.with_calls(list(map(self._for_mesos, decided.calls)))

    def _for_mesos(self, call: TaskCall | JsonCall) -> AnyCall:
        return call if isinstance(call, JsonCall) else to_mesos(call, self.framework_id)

    def step_committed(self) -> None:
        with self._waiting_lock:
            for waiting in [each for each in self._waiting if each.has_ended.is_set()]:
                self._waiting.remove(waiting)
                waiting.is_committed = self._epoch.failure is None
                waiting.is_decided.set()
            if self._epoch.is_over:
                self._refuse_waiting_transactions()
        if self._epoch.has_stopped or (self._was_aborted and self._epoch.is_over):
            self._application.replica.stop_replica()
        elif self._epoch.failure:
            self._leadership.resign(reason="callback_failed")

    def end_epoch(self) -> None:
        self._worker.abandon()
        was_connected, self.master_info = self.master_info is not None, None
        with self._waiting_lock:
            self._has_ended = True
            self._refuse_waiting_transactions()
        is_finished = self._epoch.has_stopped or self._tables.cluster.tearing_down
        self._worker.finish(
            self._tell_disconnected if was_connected and not is_finished else lambda: None
        )
        if self._was_aborted:
            self._application.replica.stop_replica()
        self._application.replica.epoch_ended(self)

    def _refuse_waiting_transactions(self) -> None:
        while self._waiting:
            waiting = self._waiting.pop()
            waiting.is_decided.set()
            waiting.may_begin.set()

    async def _heartbeat_until(self, stepping: "asyncio.Future[Any]") -> None:
        """Heartbeats go on during a slow callback, and end if one is stuck."""
        limit_s = self._application.callback_timeout_s
        while True:
            await asyncio.wait([stepping], timeout=self._leadership.heartbeat_interval_s)
            if stepping.done():
                return
            if self._worker.user_code_s() > limit_s:
                cause = f"a callback or transaction has not returned in {limit_s:g} s"
                self._epoch.failure = CallbackStuck(f"{cause}, which is `callback_timeout`")
                raise Deposed(cause)
            await self._leadership.send_heartbeat()

    # On the callback thread.

    def run(self, work: Callable[[Callbacks], None]) -> UserTransaction:
        transaction = UserTransaction(self._tables)
        with self._worker.in_user_code(), self._inside(transaction):
            try:
                self.callbacks = self.callbacks or self._application.new_callbacks(self)
                work(self.callbacks)
            except (Exception, Abandoned):
                raise
            except BaseException as error:
                self.exit = error
                raise HaschedError(f"a callback has raised {error!r}") from error
            transaction.finish()
        return transaction

    def is_step_overdue(self) -> bool:
        return self._worker.is_step_overdue()

    def _take_turn(self, waiting: _WaitingTransaction) -> UserTransaction | None:
        with self._worker.in_user_code():
            waiting.may_begin.set()
            waiting.has_ended.wait()
        return waiting.transaction

    def _tell_disconnected(self) -> None:
        if self.callbacks:
            try:
                self.callbacks.call("disconnected")
            except Exception as error:
                self._application.logger.warning("`disconnected` has failed", cause=repr(error))

    # On any thread: the `Link` that the framework's calls go to.

    @property
    def is_stopping(self) -> bool:
        return self._was_aborted or self._has_ended or self._epoch.is_over

    def send(self, call: Message) -> None:
        self._ask(lambda transaction: transaction.send(call))

    def forget(self, task_id: str) -> None:
        self._ask(lambda transaction: transaction.forgotten.append(task_id))

    def stop(self, *, teardown: bool) -> None:
        def stop(transaction: UserTransaction) -> None:
            transaction.stops, transaction.tears_down = True, teardown

        self._ask(stop)
        if not teardown and not self._has_ended:
            # This stores nothing, so it holds even if its transaction is undone or never commits.
            self._was_aborted = True
            if self._own_transaction is None:
                replica = self._application.replica
                replica.call_soon(
                    lambda: self._loop.call_later(STOP_TIMEOUT_S, replica.stop_replica)
                )

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        if (outer := self._own_transaction) is not None:
            with outer.nested():
                yield
            return
        waiting = _WaitingTransaction()
        with self._waiting_lock:
            self._require_leadership()
            self._waiting.append(waiting)
        try:
            self._post(Turn(lambda: self._take_turn(waiting)))
            waiting.may_begin.wait()
            if waiting.is_decided.is_set():
                raise NotLeading("this replica no longer leads, or the framework has stopped")
            with self._inside(transaction := UserTransaction(self._tables)):
                yield
                transaction.finish()
            waiting.transaction = transaction
        finally:
            waiting.has_ended.set()
        waiting.is_decided.wait()
        if not waiting.is_committed:
            raise NotLeading("this replica no longer leads; the transaction may have been stored")

    def state_changes(self) -> StateChanges | None:
        if (transaction := self._own_transaction) is None:
            return None
        self._require_leadership()
        return transaction.state

    @property
    def _own_transaction(self) -> UserTransaction | None:
        return this_thread.transaction if this_thread.controller is self else None

    @contextlib.contextmanager
    def _inside(self, transaction: UserTransaction) -> Iterator[None]:
        this_thread.controller, this_thread.transaction = self, transaction
        try:
            yield
        finally:
            this_thread.controller = this_thread.transaction = None

    def _ask(self, request: Callable[[UserTransaction], None]) -> None:
        """Adds to this thread's transaction, or else queues a new one and does not wait."""
        if (transaction := self._own_transaction) is not None:
            request(transaction)
        elif not self._has_ended:
            request(alone := UserTransaction(self._tables))
            self._post(Turn(lambda: alone))

    def _post(self, work: Input) -> None:
        self._epoch.inbox.append(work)
        self._application.replica.call_soon(self._leadership.wake)

    def _require_leadership(self) -> None:
        if self._has_ended:
            raise NotLeading("this replica does not lead")
