"""One epoch of a replicated framework: events go in, callbacks run, and records and calls come out.

Each event is handled whole or not at all, together with the callbacks that it leads to. If one of
those raises, the event is undone and the epoch ends, since the scheduler object's memory can no
longer be trusted. This module does no I/O, and is told the time.
"""

import json
import math
import traceback
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import NamedTuple, Protocol

from hasched.ha.dicts import Message, decode_data
from hasched.ha.driver.callbacks import Callbacks
from hasched.ha.driver.operations import undo_refused_call, update_event
from hasched.ha.driver.replicated import launches
from hasched.ha.driver.replicated.deliveries import Deliveries
from hasched.ha.driver.replicated.offers import Offers
from hasched.ha.driver.replicated.requests import Requests
from hasched.ha.driver.replicated.tables import FrameworkTables
from hasched.ha.driver.replicated.tasks import FrameworkTasks, News, parse_status
from hasched.ha.driver.replicated.transaction import UserTransaction
from hasched.ha.log.table import edit
from hasched.ha.mesos import session_events
from hasched.ha.mesos.messages import CALL_REFUSED, JsonCall, JsonEvent
from hasched.ha.tasks.calls import Acknowledge, TaskCall, Teardown
from hasched.ha.tasks.session import Session
from hasched.ha.transaction import Effects, Transaction
from hasched.proto.scheduler_pb2 import Event

REVIEWS_PER_STEP = 1_000
DELETIONS_PER_STEP = 1_000
REPEAT_TEARDOWN_S = 2.0
REMOVED = "Framework has been removed"

Decided = Effects[TaskCall | JsonCall]


class UserCode(Protocol):
    """Runs the framework's own code for an epoch."""

    def run(self, work: Callable[[Callbacks], None]) -> UserTransaction:
        """Runs it in a transaction, which it returns finished. Raises whatever `work` does."""

    def is_step_overdue(self) -> bool:
        """Whether the step has taken so long that it should commit what it has."""


class Turn(NamedTuple):
    """Work from one of the framework's other threads. It gives a transaction, unless it fails."""

    take: Callable[[], UserTransaction | None]


Input = JsonEvent | session_events.SessionEvent | Turn


class FrameworkEpoch:
    def __init__(
        self,
        tables: FrameworkTables,
        epoch: int,
        framework_id: str,
        user_code: UserCode,
        *,
        is_partition_aware: bool,
        implicit_acknowledgements: bool,
    ) -> None:
        self.inbox: deque[Input] = deque()
        self.failure: BaseException | None = None
        self.has_stopped = False  # the framework has asked this replica to stop
        self._tables = tables
        self._framework_id = framework_id
        self._user_code = user_code
        self._is_implicit = implicit_acknowledgements
        self._transaction: Transaction[Decided] = Transaction(tables, Effects())
        self._session = Session(epoch, self._transaction)
        self._tasks = FrameworkTasks(
            tables, self._transaction, self._session, is_partition_aware=is_partition_aware
        )
        self._offers = Offers(tables, self._transaction, self._tasks, framework_id)
        self._deliveries = Deliveries(tables)
        self._requests = Requests(
            tables, self._transaction, self._tasks, self._offers, self._deliveries, framework_id
        )
        self._teardown_at = -math.inf

    @property
    def is_over(self) -> bool:
        """No more callbacks will run."""
        cluster = self._tables.cluster
        return bool(self.failure or self.has_stopped or cluster.tearing_down or cluster.halted)

    @property
    def next_deadline(self) -> float:
        cluster, is_subscribed = self._tables.cluster, self._session.subscription is not None
        if self.inbox:
            return -math.inf
        if self.is_over:
            is_leaving = cluster.tearing_down and not cluster.halted and is_subscribed
            return self._teardown_at if is_leaving else math.inf
        if self._deliveries.replays:
            return -math.inf
        return min(
            self._tasks.reviews.next_deadline,
            self._deliveries.next_deadline,
            self._offers.next_deadline,
            self._tasks.tracker.reconciliation.next_deadline if is_subscribed else math.inf,
        )

    def begin(self, now: float) -> None:
        tables = self._tables
        self._deliveries.begin()
        for task in map(tables.tasks.__getitem__, list(tables.unsettled)):
            # After a restore, Mesos may have run it and forgotten it.
            if task.launched_at < tables.cluster.restored_at and not task.may_have_started:
                task = edit(task)
                task.may_have_started = True
                tables.tasks.put(task.id, task)

    def step(self, now: float) -> Decided:
        transaction = self._transaction
        transaction.now, transaction.effects = now, Effects()
        for _ in range(len(self.inbox)):
            self._attempt(partial(self._receive, self.inbox.popleft()))
            self._replay_updates()
            if self._user_code.is_step_overdue():
                break
        self._replay_updates()
        if not self.is_over:
            self._attempt(self._review)
        while self._offers.next_deadline <= now and self._may_go_on():
            self._attempt(self._give_offers)
            self._replay_updates()
        if subscription := self._session.subscription:
            transaction.effects.stream = subscription.stream
            if not self.is_over:
                self._tasks.tracker.reconciliation.send_questions()
            elif self._tables.cluster.tearing_down and now >= self._teardown_at:
                transaction.effects.calls.append(Teardown())
                self._teardown_at = now + REPEAT_TEARDOWN_S
        self._delete_old_launches()
        return transaction.effects

    def _may_go_on(self) -> bool:
        return (
            not self.is_over
            and not self._deliveries.replays
            and not self._user_code.is_step_overdue()
        )

    def _attempt(self, work: Callable[[], None]) -> None:
        savepoint = self._transaction.savepoint()
        try:
            work()
            self._deliver_news()
        except Exception as error:
            self._transaction.roll_back(savepoint)
            self._tasks.news.clear()
            self.failure = self.failure or error
            what = "a callback has failed, so its work is undone and this replica hands over"
            self._transaction.note(what, alarming=True, trace=traceback.format_exc())

    # Events.

    def _receive(self, event: Input) -> None:
        match event:
            case session_events.Subscribed() | session_events.Unsubscribed():
                self._change_stream(event)
            case session_events.FrameworkRemoved():
                self._halt()
            case _ if self.is_over:
                pass
            case JsonEvent():
                self._receive_from_mesos(event)
            case Turn(take):
                if transaction := take():
                    self._apply_checked(transaction)
            case session_events.MasterConfirmed(ticket):
                self._tasks.tracker.master_confirmed(ticket)
            case session_events.SubscribeRefused(message):
                self._call(lambda callbacks: callbacks.call("error", message))

    def _receive_from_mesos(self, event: JsonEvent) -> None:
        match event.type:
            case Event.UPDATE:
                self._receive_update(event.body["update"]["status"])
            case Event.OFFERS:
                self._offers.offered(event.body.get("offers", {}).get("offers", []))
            case Event.RESCIND:
                if self._offers.rescinded(event.body["rescind"]["offer_id"]["value"]):
                    self._deliver(event.body)
            case Event.SUBSCRIBED:
                self._deliveries.subscribed(self._transaction.now)
                self._deliver(event.body)
            case Event.UNKNOWN if event.body.get("type") == CALL_REFUSED:
                self._call_refused(event.body)
            case Event.ERROR:
                pass  # it ends the stream, and what follows from that is the driver's business
            case _:
                self._deliver(event.body)

    def _call_refused(self, refusal: Message) -> None:
        self._transaction.note("Mesos cannot read a call", alarming=True, cause=refusal["message"])
        statuses, decline = undo_refused_call(refusal)
        for status in statuses:
            self._receive_update(status)
        if decline:
            self._transaction.effects.calls.append(JsonCall.of(decline))

    def _receive_update(self, status: Message) -> None:
        update, calls = parse_status(status), self._transaction.effects.calls
        self._offers.heard(update)
        self._tasks.receive(status, update)
        if self._is_implicit or not update.uuid:
            return
        launch = self._tables.launches[update.task_id]
        if not self._tasks.news and launch.unacknowledged_uuid == update.uuid:
            # The agent has sent it again. Only a new object that lacks it gets it a second time.
            if self._deliveries.is_told(update.task_id):
                calls.pop()
            elif not launch.changed_state:
                stored = json.loads(launch.status) | {"uuid": status["uuid"]}
                self._tasks.news.append(News(update.task_id, stored))

    def _change_stream(self, event: session_events.SessionEvent) -> None:
        subscription = event if isinstance(event, session_events.Subscribed) else None
        tracker = self._tasks.tracker
        self._session.change_stream(subscription)
        tracker.stream_changed()
        self._offers.stream_changed(is_subscribed=subscription is not None)
        self._teardown_at = -math.inf
        if subscription is None:
            self._deliveries.unsubscribed()
            self._call(lambda callbacks: callbacks.call("disconnected"))
            return
        tracker.reconciliation.restart(self._transaction.now)
        for task_id in self._tables.unsettled:
            tracker.reconciler.reset_backoff(task_id)
        self._tasks.reviews.sweep(list(self._tables.unsettled))

    def _halt(self) -> None:
        if not self.is_over:
            self._tasks.end_all(REMOVED)
            self._deliveries.replays += self._deliveries.expect_all()
            self._deliver_news()
            self._replay_updates()
            self._call(lambda callbacks: callbacks.call("error", REMOVED))
        cluster = edit(self._tables.cluster)
        cluster.halted = True
        self._tables.put_cluster(cluster)

    def _review(self) -> None:
        now = self._transaction.now
        for task_id in self._tasks.reviews.take(now, REVIEWS_PER_STEP):
            self._tasks.review(task_id)
        self._deliveries.release_postponed(now, REVIEWS_PER_STEP)

    def _give_offers(self) -> None:
        for event in self._offers.take_events():
            if event["type"] == "OFFERS":
                self._deliveries.offered(event["offers"]["offers"], self._transaction.now)
            self._deliver(event)

    def _delete_old_launches(self) -> None:
        tables = self._tables
        surplus = min(len(tables.launches) - launches.KEEP_LAUNCHES, DELETIONS_PER_STEP)
        for task_id in list(islice(tables.deletable, max(surplus, 0))):
            if task_id not in tables.live:
                tables.launches.delete(task_id)
                tables.tasks.delete(task_id)
                self._deliveries.deleted(task_id)

    # Callbacks.

    def _deliver_news(self) -> None:
        """Once a callback has stopped the driver, the rest is kept for the next leader."""
        now, calls = self._transaction.now, self._transaction.effects.calls
        while self._tasks.news:
            news = self._tasks.news.popleft()
            uuid = b"" if self._is_implicit else decode_data(news.status.get("uuid", ""))
            if not news.is_stored:
                self._deliver(update_event(news.status))
            elif self._deliveries.store(
                news, now, awaits_acknowledgement=uuid, must_wait=self.is_over
            ):
                if uuid:
                    calls.remove(Acknowledge(news.task_id, news.status["agent_id"]["value"], uuid))
                self._deliver_update(news.task_id, news.status)

    def _replay_updates(self) -> None:
        def replay(task_id: str) -> None:
            if status := self._deliveries.replay(task_id):
                self._deliver_update(task_id, status)

        while self._deliveries.replays and not self.is_over:
            self._attempt(partial(replay, self._deliveries.replays.popleft()))
            if self._user_code.is_step_overdue():
                return

    def _deliver_update(self, task_id: str, status: Message) -> None:
        event = update_event(status)
        transaction = self._user_code.run(lambda callbacks: callbacks.deliver(event))
        if transaction.items:
            self._tables.change_launch(task_id, changed_state=True)
        self._apply(transaction)

    def _deliver(self, event: Message) -> None:
        def deliver(callbacks: Callbacks) -> None:
            callbacks.deliver(event)
            if self._is_implicit:
                callbacks.acknowledge(event)

        self._call(deliver)

    def _call(self, work: Callable[[Callbacks], None]) -> None:
        if not self.is_over:
            self._apply(self._user_code.run(work))

    def _apply_checked(self, transaction: UserTransaction) -> None:
        """A call from another thread was checked while this one could still change the records."""
        try:
            for call in transaction.calls:
                transaction.check_launches(call.tasks)
        except launches.LaunchRefused as refusal:
            message = str(refusal)
            self._transaction.note("launch refused", alarming=True, cause=message)
            self._call(lambda callbacks: callbacks.call("error", message))
        else:
            self._apply(transaction)

    def _apply(self, transaction: UserTransaction) -> None:
        self._requests.apply(transaction)
        self.has_stopped |= transaction.stops and not transaction.tears_down
