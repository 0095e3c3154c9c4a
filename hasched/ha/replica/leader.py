"""One epoch as leader: the loop that steps the core, commits, and only then acts.

events -> core -> changed records -> one fenced commit -> effects
"""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Iterable

from hasched.ha.election.election import Election, ElectionState
from hasched.ha.election.failover_policy import cause_of_takeover
from hasched.ha.election.peer_monitor import PeerMonitor
from hasched.ha.log.compaction import Compaction
from hasched.ha.log.fence import Fence
from hasched.ha.log.log import Log
from hasched.ha.mesos.subscription import Subscription
from hasched.ha.replica.dependencies import Dependencies
from hasched.ha.replica.metrics import Metrics
from hasched.ha.signals import Broadcast, Wakeup
from hasched.ha.zookeeper.interface import NoAnswer, Put
from hasched.proto.store_pb2 import Heartbeat
from hasched.scheduler.context import Context
from hasched.scheduler.model import events
from hasched.scheduler.model.effects import Effects
from hasched.scheduler.model.requests import Answer, Request
from hasched.scheduler.scheduler import Event, Scheduler
from hasched.server.unreachable_strays import UnreachableStrays

MAX_WAITING_EVENTS = 2_000
MAX_WAITING_REQUESTS = 500
COMPACTION_CHECK_S = 0.5
DRAIN_S = 0.05  # how long a handover waits for calls that are on their way to Mesos
# So that rounding cannot wake the loop a hair before its deadline, over and over.
TIMER_SLACK_S = 0.0001


class NotLeading(Exception):
    """The epoch has ended. A request may have been stored; sending it again with its key tells."""


class Overloaded(Exception):
    """The request was not taken."""


class _Resigned(Exception):
    pass


class Leader:
    def __init__(
        self,
        dependencies: Dependencies,
        log: Log,
        election: Election,
        won: ElectionState,
        metrics: Metrics,
        commits: Broadcast,
    ) -> None:
        self.epoch = epoch = won.epoch
        self._cause = cause_of_takeover(won)
        self._metrics = metrics
        self._commits = commits
        self._dependencies = dependencies
        self._tuning = dependencies.tuning
        self._logger = dependencies.logger.bind(epoch=epoch)
        self._log = log
        self._election = election
        self._node = won.term.leader_node
        self._fence = Fence(dependencies.store, epoch, log.identity)
        self._loop = asyncio.get_running_loop()
        # Fixed for the epoch, so that a step of the system clock moves no timer.
        self._clock_offset = dependencies.wall_clock() - self._loop.time()
        identity = log.identity
        self._context = Context(
            log.state,
            identity.store_id,
            identity.framework_id,
            epoch,
            self._tuning.limits,
            dependencies.framework.roles,
        )
        self._context.prerequisites.allow_root = dependencies.framework.allow_root
        self._scheduler = Scheduler(self._context)
        self._subscription = Subscription(
            dependencies,
            fence=self._heartbeat,
            framework_id=self._framework_id,
            deliver=self._deliver,
        )
        self._unreachable_strays = UnreachableStrays(dependencies.masters, self._logger)
        self._inbox: list[Event] = []
        self._inbox_taken = asyncio.Event()
        # Reading more offers than a step can answer would only put off the first launch.
        self._most_offers = self._tuning.limits.offers_per_step
        self._offers_waiting = 0
        self._waiting: dict[Request, asyncio.Future[Answer | None]] = {}
        self._wakeup = Wakeup()
        # Held from the start of a step until its commit, so readers never see what may be undone.
        self._committed = asyncio.Lock()
        self.heartbeat_at = -math.inf
        self._secret_names: frozenset[str] = frozenset()
        self._secret_values: dict[str, str] = {}
        self._secrets_seen_at = -math.inf
        self._successor: str | None = None
        self._over = False

    @property
    def heartbeat(self) -> Heartbeat:
        return Heartbeat(
            epoch=self.epoch,
            position=self._log.position,
            subscribed=self._subscription.subscribed,
            mesos_error=self._subscription.error,
            strays=len(self._scheduler.strays),
            successor_start_id=self._successor or "",
            resigned=self._successor is not None,
        )

    @property
    def queue_depth(self) -> int:
        return len(self._inbox)

    @property
    def strays(self) -> Collection[str]:
        return self._scheduler.strays

    @property
    def is_stale(self) -> bool:
        """After a freeze, another may have led for long; only the next beat can tell."""
        return self._loop.time() - self.heartbeat_at > self._tuning.takeover_after_s

    async def submit(self, request: Request) -> Answer:
        """The answer, once it is stored."""
        if self._over or self._successor is not None:
            raise NotLeading
        if len(self._waiting) >= MAX_WAITING_REQUESTS:
            raise Overloaded
        future: asyncio.Future[Answer | None] = self._loop.create_future()
        self._waiting[request] = future
        self._inbox.append(request)
        self._wakeup.set()
        if (answer := await future) is None:
            raise NotLeading
        return answer

    @contextlib.asynccontextmanager
    async def reading(self) -> AsyncIterator[Context]:
        """The committed state. The body must not wait for anything, since the loop waits for it."""
        async with self._committed:
            if self._over or self.is_stale:
                raise NotLeading
            yield self._context

    def resign(self, successor_start_id: str = "", *, reason: str = "requested") -> None:
        if self._successor is None:
            self._logger.info("handing over", reason=reason)
            self._successor = successor_start_id
            self._wakeup.set()

    async def run(
        self, peer_monitor: PeerMonitor, watch: Callable[[], Coroutine[None, None, None]]
    ) -> None:
        """Returns after resigning. Otherwise it raises why the epoch ended, often Deposed.

        `watch` runs beside the loop, and ends the epoch if it raises.
        """
        try:
            await self._begin()
            self.heartbeat_at = self._loop.time()
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._subscription.run())
                tasks.create_task(self._schedule(peer_monitor))
                tasks.create_task(self._compact())
                tasks.create_task(watch())
        except ExceptionGroup as group:
            if not isinstance(cause := group.exceptions[0], _Resigned):
                raise cause from None
        finally:
            self._over = True
            for future in self._waiting.values():
                if not future.done():
                    future.set_result(None)

    async def _begin(self) -> None:
        """The epoch's first entry shows that the log was read to its end."""
        state, now = self._log.state, self._loop.time() + self._clock_offset
        try:
            self._scheduler.event_recorder.record_takeover(
                now, self._dependencies.me.name, self._cause
            )
            await self._log.append(self._fence, state.uncommitted())
        except BaseException:
            state.roll_back()
            raise
        state.mark_committed()
        self._metrics.takeovers[self._cause] += 1
        self._commits.announce()

    async def _schedule(self, peer_monitor: PeerMonitor) -> None:
        interval_s = self._tuning.heartbeat_interval_s
        while self._successor is None:
            # The beat comes from this loop, so that a loop which is stuck gets its leader replaced.
            if self._loop.time() >= self.heartbeat_at + interval_s:
                await self._heartbeat()
                self._resign_if_cut_off(peer_monitor)
            if self._loop.time() >= self._secrets_seen_at + interval_s:
                self._look_at_secrets()
            await self._step()
            deadline = self._scheduler.next_deadline - self._clock_offset
            wake_at = min(deadline, self.heartbeat_at + interval_s)
            await self._wakeup.wait(wake_at - self._loop.time() + TIMER_SLACK_S)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_S):
                await self._subscription.drain()
        await self._election.resign(self._fence, self._node, self.heartbeat)
        raise _Resigned

    async def _step(self) -> None:
        state, context, metrics = self._log.state, self._context, self._metrics
        async with self._committed:
            inbox, self._inbox = self._inbox, []
            metrics.offers += self._offers_waiting
            self._offers_waiting = 0
            self._inbox_taken.set()
            framework_id = context.framework_id
            try:
                began_at = self._loop.time()
                effects = self._scheduler.step(began_at + self._clock_offset, inbox)
                decided_at = self._loop.time()
                if (batch := state.uncommitted()).changes:
                    renamed = Put(self._log.store.framework_id, context.framework_id.encode())
                    also = [renamed] if context.framework_id != framework_id else []
                    await self._log.append(self._fence, batch, also)
            except BaseException:
                # Before the lock lets a reader or the snapshot in.
                self._over = True
                state.roll_back()
                raise
            state.mark_committed()
        committed_at = self._loop.time()
        self._carry_out(effects)
        metrics.step_seconds.observe(decided_at - began_at)
        if batch.changes:
            metrics.commit_seconds.observe(committed_at - decided_at)
            metrics.count_endings(effects.ended)
            self._commits.announce()

    def _carry_out(self, effects: Effects) -> None:
        self._subscription.carry_out(effects, self._secret_values)
        for request, answer in effects.answers:
            if not (future := self._waiting.pop(request)).done():
                future.set_result(answer)
        for note in effects.notes:
            (self._logger.warning if note.alarming else self._logger.info)(
                note.what, **note.details
            )

    def _look_at_secrets(self) -> None:
        """Only between steps, so that a launch finds each value that the core counted on."""
        self._secrets_seen_at = self._loop.time()
        self._secret_values = dict(self._dependencies.secrets)
        if self._secret_values.keys() != self._secret_names:
            self._secret_names = frozenset(self._secret_values)
            self._inbox.insert(0, events.SecretsListed(self._secret_names))

    async def _heartbeat(self) -> None:
        sent_at = self._loop.time()
        await self._election.heartbeat(self._fence, self.heartbeat)
        self.heartbeat_at = max(self.heartbeat_at, sent_at)

    async def _deliver(self, arrivals: Iterable[events.MesosEvent]) -> None:
        if self._context.awaits_strays:
            arrivals = await self._unreachable_strays.add_to(arrivals, self._context.framework_id)
        for event in arrivals:
            while (
                len(self._inbox) >= MAX_WAITING_EVENTS or self._offers_waiting >= self._most_offers
            ):
                self._inbox_taken.clear()
                await self._inbox_taken.wait()
            self._inbox.append(event)
            self._offers_waiting += isinstance(event, events.Offer)
            self._wakeup.set()

    async def _framework_id(self) -> str | None:
        async with self._committed:
            halted = self._over or self._log.state.cluster.halted
            return None if halted else self._context.framework_id

    def _resign_if_cut_off(self, peer_monitor: PeerMonitor) -> None:
        since = self._subscription.cut_off_since
        if since is None or self._loop.time() - since < self._tuning.mesos_timeout_s:
            return
        able = (peer for peer in peer_monitor.present() if peer.reaches_mesos and not peer.cut_off)
        if standby := next(able, None):
            self._logger.warning("handing over to a standby that reaches Mesos")
            self.resign(standby.start_id, reason="cut_off_from_mesos")

    async def _compact(self) -> None:
        compaction = Compaction(
            self._log,
            self._fence,
            self._committed,
            after_bytes=self._tuning.compact_after_bytes,
            spare=self._tuning.spare_entries,
        )
        while True:
            await asyncio.sleep(COMPACTION_CHECK_S)
            with contextlib.suppress(NoAnswer):  # a read failed; the next compaction takes over
                if await compaction.run_if_due():
                    self._metrics.snapshots += 1
                    self._logger.info("log compacted", position=self._log.position)
