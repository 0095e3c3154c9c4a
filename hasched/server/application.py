"""The job scheduler as an application of `hasched.ha`: its queue of inputs, and its secrets."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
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
from hasched.scheduler.commands.dispatch import Submission, Wording
from hasched.scheduler.memory.prerequisites import Policy
from hasched.scheduler.mesos import incoming, outgoing
from hasched.scheduler.model import effects, inputs
from hasched.scheduler.model.limits import Limits
from hasched.scheduler.model.requests import Answer, Request
from hasched.scheduler.model.state import State
from hasched.scheduler.scheduler import Input, Scheduler
from hasched.scheduler.view import View
from hasched.server.downloads import Downloads
from hasched.server.metrics import Metrics
from hasched.server.readiness.probe import NetworkProbe, Probe
from hasched.server.readiness.prober import Prober
from hasched.server.rivals import Rivals
from hasched.server.secrets.keyring import NO_KEYS, Keyring
from hasched.server.secrets.values import SecretValues
from hasched.server.unreachable_strays import UnreachableStrays
from hasched.server.webhooks.delivery import Webhooks
from hasched.server.webhooks.sender import HttpSender, Sender

MAX_WAITING_INPUTS = 2_000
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
        secrets_folder: Mapping[str, str],
        logger: FilteringBoundLogger,
        keyring: Callable[[], Keyring] = lambda: NO_KEYS,
        new_sender: Callable[[], Sender] = HttpSender,
        *,
        probe: Probe | None = None,
    ) -> None:
        """The folder and the keyring may change at any await, and must answer from memory."""
        self.masters = masters
        self.framework = framework
        self.limits = limits
        self.secrets_folder = secrets_folder
        self.keyring = keyring
        self.probe = probe or NetworkProbe()
        self.new_sender = new_sender
        self.logger = logger
        self.metrics = Metrics()
        self.downloads = Downloads(framework.url)

    @property
    def key_ids(self) -> list[str]:
        return list(self.keyring())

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
        migration = leadership.state.cluster.migration
        self._framework = framework = application.framework.after(migration)
        self._rivals = Rivals(application.masters)
        self._translator = outgoing.Translator(framework, application.downloads.offer)
        self._secrets = self._present_secrets()
        self._secrets_read_at = -math.inf
        self.scheduler = Scheduler(
            leadership.state,
            leadership.identity,
            leadership.epoch,
            application.limits,
            Policy(framework.roles, framework.allow_root, framework.user),
            self._translator.prepare,
            self._secrets.listed,
            leadership.replicas_below_format,
        )
        self._unreachable_strays = UnreachableStrays(application.masters, application.logger)
        self.webhooks = Webhooks(
            leadership, application.keyring, application.new_sender, application.logger
        )
        self._prober = Prober(leadership.state, application.probe, self._take)
        self._inbox: list[Input] = []
        self._inbox_taken = asyncio.Event()
        self._offers_waiting = 0
        self._waiting: dict[Request, asyncio.Future[Answer | None]] = {}
        self._decided = effects.Effects()

    @property
    def next_deadline(self) -> float:
        return self.scheduler.next_deadline

    @property
    def stray_count(self) -> int:
        return len(self._leadership.state.strays)

    @property
    def queue_depth(self) -> int:
        return len(self._inbox)

    @property
    def _framework_id(self) -> str:
        return self._leadership.state.cluster.framework_id or self._leadership.identity.framework_id

    async def submit(self, request: Request, wording: Wording) -> Answer:
        """The answer, once it is stored. After NotLeading, it can be sent again with its key."""
        if self._leadership.is_ending:
            raise NotLeading
        if len(self._waiting) >= MAX_WAITING_REQUESTS:
            raise Overloaded
        future = self._waiting[request] = self._loop.create_future()
        self._inbox.append(Submission(request, wording))
        self._leadership.wake()
        answer: Answer | None = await future
        if answer is None:
            raise NotLeading
        return answer

    @contextlib.asynccontextmanager
    async def reading(self) -> AsyncIterator[View]:
        """The committed state. The body must not wait for anything, since the loop waits for it."""
        async with self._leadership.committed():
            yield self.scheduler.view

    async def may_subscribe(self, framework_id: str) -> bool:
        if not self._framework.is_migrated or self._leadership.state.cluster.migration.takes_back:
            return True
        if rival := await self._rivals.find(framework_id):
            self._take(inputs.RivalFound(rival))
        return rival is None

    def subscribe_call(self, framework_id: str) -> Call:
        return outgoing.subscribe_call(self._framework, framework_id)

    async def session_changed(self, event: SessionEvent) -> None:
        if not isinstance(event, SubscribeRefused):
            await self._enqueue([event])

    async def receive(self, received: Sequence[Event]) -> None:
        self._rivals.observe(received)
        arrivals: Iterable[inputs.MesosInput]
        arrivals = chain.from_iterable(map(incoming.translate, received))
        if self._leadership.state.cluster.expects_strays:
            arrivals = await self._unreachable_strays.add_to(arrivals, self._framework_id)
        await self._enqueue(arrivals)

    def begin(self, now: float) -> None:
        leadership = self._leadership
        self.scheduler.event_recorder.record_takeover(now, leadership.name, leadership.cause)
        self.webhooks.begin(now)

    async def step(self, now: float) -> Effects[AnyCall]:
        is_due = now >= self._secrets_read_at + self._leadership.heartbeat_interval_s
        if is_due or self._secrets.keyring is not self._application.keyring():
            self._read_secrets(now)
        inbox, self._inbox = self._inbox, []
        self._application.metrics.offers += self._offers_waiting
        self._offers_waiting = 0
        self._inbox_taken.set()
        self._translator.begin(self._secrets)
        self._decided = decided = self.scheduler.step(now, inbox)
        self.webhooks.store_progress(now)
        finish, framework_id = self._translator.finish, self._framework_id
        return decided.with_calls([finish(call, framework_id) for call in decided.calls])

    def step_committed(self) -> None:
        for request, answer in self._decided.answers:
            if not (future := self._waiting.pop(request)).done():
                future.set_result(answer)
        self._application.metrics.count_step(self._decided)
        self._prober.follow_records()
        self.webhooks.step_committed()

    def end_epoch(self) -> None:
        self._prober.close()
        self.webhooks.stop()
        for future in self._waiting.values():
            if not future.done():
                future.set_result(None)

    def _take(self, found: Input) -> None:
        self._inbox.append(found)
        self._leadership.wake()

    def _read_secrets(self, now: float) -> None:
        """Only between steps, so that a launch finds each value that the scheduler counted on."""
        known, self._secrets = self._secrets, self._present_secrets()
        self._secrets_read_at = now
        if self._secrets.listed != known.listed:
            self._inbox.insert(0, self._secrets.listed)

    def _present_secrets(self) -> SecretValues:
        application, stored = self._application, self._leadership.state.secrets
        return SecretValues(stored, application.secrets_folder, application.keyring())

    async def _enqueue(self, arrivals: Iterable[inputs.MesosInput]) -> None:
        # Reading more offers than a step can answer would only put off the first launch.
        most_offers = self._application.limits.offers_per_step
        for event in arrivals:
            while len(self._inbox) >= MAX_WAITING_INPUTS or self._offers_waiting >= most_offers:
                self._inbox_taken.clear()
                await self._inbox_taken.wait()
            if not self._inbox:
                self._leadership.wake()
            self._inbox.append(event)
            self._offers_waiting += isinstance(event, inputs.Offer)


class JobReplica(Replica[State, JobController]):
    application: JobApplication


JobLeader = Leader[State, JobController]
