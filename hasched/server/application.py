"""The job scheduler as an application of `hasched.ha`: its queue of events, and its secrets."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from itertools import chain

from structlog.typing import FilteringBoundLogger

from hasched.ha.application import Application, Leadership, NotLeading
from hasched.ha.mesos.interface import Masters
from hasched.ha.mesos.messages import AnyCall
from hasched.ha.mesos.session_events import SessionEvent, SubscribeRefused
from hasched.ha.replica.leader import Leader
from hasched.ha.replica.replica import Replica
from hasched.ha.transaction import Effects
from hasched.proto.scheduler_pb2 import Call, Event
from hasched.scheduler import scheduler
from hasched.scheduler.context import Context
from hasched.scheduler.mesos import incoming, outgoing
from hasched.scheduler.model import effects
from hasched.scheduler.model import inputs as events
from hasched.scheduler.model.limits import Limits
from hasched.scheduler.model.requests import Answer, Request
from hasched.scheduler.model.state import State
from hasched.server.metrics import Metrics
from hasched.server.unreachable_strays import UnreachableStrays

MAX_WAITING_EVENTS = 2_000
MAX_WAITING_REQUESTS = 500


class Overloaded(Exception):
    """The request was not taken."""


class JobApplication(Application[State, "JobController"]):
    metrics: Metrics

    def __init__(
        self,
        masters: Masters,
        framework: outgoing.Framework,
        limits: Limits,
        secrets: Mapping[str, str],
        logger: FilteringBoundLogger,
    ) -> None:
        """`secrets` may change at any await, and must answer from memory."""
        self.masters = masters
        self.framework = framework
        self.limits = limits
        self.secrets = secrets
        self.logger = logger
        self.metrics = Metrics()

    def new_state(self) -> State:
        return State()

    def lead(self, leadership: Leadership[State]) -> "JobController":
        return JobController(self, leadership)


class JobController:
    """Feeds one epoch's `Scheduler`, and answers its users once their requests are stored."""

    event_type = Event

    def __init__(self, application: JobApplication, leadership: Leadership[State]) -> None:
        self._application = application
        self._leadership = leadership
        self._loop = asyncio.get_running_loop()
        self.context = Context(
            leadership.state,
            leadership.identity.store_id,
            leadership.identity.framework_id,
            leadership.epoch,
            application.limits,
            application.framework.roles,
        )
        self.context.prerequisites.allow_root = application.framework.allow_root
        self._scheduler = scheduler.Scheduler(self.context)
        self._unreachable_strays = UnreachableStrays(application.masters, application.logger)
        self._inbox: list[scheduler.Event] = []
        self._inbox_taken = asyncio.Event()
        self._offers_waiting = 0
        self._waiting: dict[Request, asyncio.Future[Answer | None]] = {}
        self._decided = effects.Effects()
        self._secrets: dict[str, str] = {}
        self._secrets_read_at = -math.inf

    @property
    def next_deadline(self) -> float:
        return self._scheduler.next_deadline

    @property
    def stray_count(self) -> int:
        return len(self._leadership.state.strays)

    @property
    def queue_depth(self) -> int:
        return len(self._inbox)

    async def submit(self, request: Request) -> Answer:
        """The answer, once it is stored. After NotLeading, it can be sent again with its key."""
        if self._leadership.is_ending:
            raise NotLeading
        if len(self._waiting) >= MAX_WAITING_REQUESTS:
            raise Overloaded
        future = self._waiting[request] = self._loop.create_future()
        self._inbox.append(request)
        self._leadership.wake()
        answer: Answer | None = await future
        if answer is None:
            raise NotLeading
        return answer

    @contextlib.asynccontextmanager
    async def reading(self) -> AsyncIterator[Context]:
        """The committed state. The body must not wait for anything, since the loop waits for it."""
        async with self._leadership.committed():
            yield self.context

    def subscribe_call(self, framework_id: str) -> Call:
        return outgoing.subscribe_call(self._application.framework, framework_id)

    async def session_changed(self, event: SessionEvent) -> None:
        if not isinstance(event, SubscribeRefused):
            await self._enqueue([event])

    async def receive(self, received: Sequence[Event]) -> None:
        arrivals: Iterable[events.MesosEvent]
        arrivals = chain.from_iterable(map(incoming.translate, received))
        if self.context.awaits_strays:
            arrivals = await self._unreachable_strays.add_to(arrivals, self.context.framework_id)
        await self._enqueue(arrivals)

    def begin(self, now: float) -> None:
        leadership = self._leadership
        self._scheduler.event_recorder.record_takeover(now, leadership.name, leadership.cause)

    async def step(self, now: float) -> Effects[AnyCall]:
        if now >= self._secrets_read_at + self._leadership.heartbeat_interval_s:
            self._read_secrets(now)
        inbox, self._inbox = self._inbox, []
        self._application.metrics.offers += self._offers_waiting
        self._offers_waiting = 0
        self._inbox_taken.set()
        self._decided = decided = self._scheduler.step(now, inbox)
        framework, framework_id = self._application.framework, self.context.framework_id
        calls = outgoing.translate(decided.calls, framework, framework_id, self._secrets)
        return decided.with_calls([*calls])

    def step_committed(self) -> None:
        for request, answer in self._decided.answers:
            if not (future := self._waiting.pop(request)).done():
                future.set_result(answer)
        endings = [(attempt.state, attempt.reason) for attempt in self._decided.ended]
        self._application.metrics.endings.update(endings)

    def end_epoch(self) -> None:
        for future in self._waiting.values():
            if not future.done():
                future.set_result(None)

    def _read_secrets(self, now: float) -> None:
        """Only between steps, so that a launch finds each value that the scheduler counted on."""
        known, self._secrets = self._secrets, dict(self._application.secrets)
        self._secrets_read_at = now
        if self._secrets.keys() != known.keys():
            self._inbox.insert(0, events.SecretsListed(frozenset(self._secrets)))

    async def _enqueue(self, arrivals: Iterable[events.MesosEvent]) -> None:
        # Reading more offers than a step can answer would only put off the first launch.
        most_offers = self._application.limits.offers_per_step
        for event in arrivals:
            while len(self._inbox) >= MAX_WAITING_EVENTS or self._offers_waiting >= most_offers:
                self._inbox_taken.clear()
                await self._inbox_taken.wait()
            self._inbox.append(event)
            self._offers_waiting += isinstance(event, events.Offer)
            self._leadership.wake()


class JobReplica(Replica[State, JobController]):
    application: JobApplication


JobLeader = Leader[State, JobController]
