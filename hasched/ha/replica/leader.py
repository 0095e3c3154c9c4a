"""One epoch as leader: the loop that steps the application, commits, and only then acts.

events -> application -> changed records -> one fenced commit -> effects
"""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Generic

from hasched.ha.application import Application, C, NotLeading, S
from hasched.ha.election.election import Election, ElectionState
from hasched.ha.election.failover_policy import cause_of_takeover
from hasched.ha.election.peer_monitor import PeerMonitor
from hasched.ha.log.compaction import Compaction
from hasched.ha.log.fence import Fence
from hasched.ha.log.log import Log
from hasched.ha.mesos.subscription import Subscription
from hasched.ha.replica.dependencies import Dependencies
from hasched.ha.signals import Broadcast, Wakeup
from hasched.ha.zookeeper.interface import NoAnswer, Put
from hasched.proto.store_pb2 import Heartbeat

COMPACTION_CHECK_S = 0.5
DRAIN_S = 0.05  # how long a handover waits for calls that are on their way to Mesos
# So that rounding cannot wake the loop a hair before its deadline, over and over.
TIMER_SLACK_S = 0.0001


class _Resigned(Exception):
    pass


class Leader(Generic[S, C]):
    def __init__(
        self,
        dependencies: Dependencies,
        application: Application[S, C],
        log: Log[S],
        election: Election,
        won: ElectionState,
        commits: Broadcast,
    ) -> None:
        self.epoch = epoch = won.epoch
        self.cause = cause_of_takeover(won)
        self.name = dependencies.me.name
        self.identity = log.identity
        self.state = log.state
        self.heartbeat_interval_s = dependencies.tuning.heartbeat_interval_s
        self.heartbeat_at = -math.inf
        self.election_state = won  # which the replica keeps current
        self._metrics = application.metrics
        self._commits = commits
        self._tuning = dependencies.tuning
        self._logger = dependencies.logger.bind(epoch=epoch)
        self._log = log
        self._election = election
        self._format = log.state.format  # that of the heartbeats
        self._node = won.term.leader_node
        self._fence = Fence(dependencies.store, epoch, log.identity)
        self._loop = asyncio.get_running_loop()
        # Fixed for the epoch, so that a step of the system clock moves no timer.
        self._clock_offset = dependencies.wall_clock() - self._loop.time()
        self._wakeup = Wakeup()
        # Held from the start of a step until its commit, so readers never see what may be undone.
        self._committed = asyncio.Lock()
        self._successor: str | None = None
        self._over = False
        self.controller = application.lead(self)
        self._subscription = Subscription(
            dependencies.masters,
            self.controller,
            dependencies.logger,
            fence=self.send_heartbeat,
            framework_id=self._committed_framework_id,
        )

    @property
    def heartbeat(self) -> Heartbeat:
        return Heartbeat(
            epoch=self.epoch,
            position=self._log.position,
            subscribed=self._subscription.subscribed,
            mesos_error=self._subscription.error,
            strays=self.controller.stray_count,
            successor_start_id=self._successor or "",
            resigned=self._successor is not None,
        )

    @property
    def is_stale(self) -> bool:
        """After a freeze, another may have led for long; only the next heartbeat can tell."""
        return self._loop.time() - self.heartbeat_at > self._tuning.takeover_after_s

    @property
    def is_ending(self) -> bool:
        return self._over or self._successor is not None

    @property
    def _framework_id(self) -> str:
        return self.state.cluster.framework_id or self.identity.framework_id

    def replicas_below_format(self, format: int) -> list[str]:
        return sorted({who.name for who in self.election_state.below_format(format).values()})

    def wake(self) -> None:
        self._wakeup.set()

    @contextlib.asynccontextmanager
    async def committed(self) -> AsyncIterator[None]:
        """The body must not wait for anything, since the loop waits for it."""
        async with self._committed:
            if self._over or self.is_stale:
                raise NotLeading
            yield

    async def send_heartbeat(self) -> None:
        sent_at = self._loop.time()
        await self._election.heartbeat(self._fence, self.heartbeat, self._format)
        self.heartbeat_at = max(self.heartbeat_at, sent_at)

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
            self.controller.end_epoch()

    async def _begin(self) -> None:
        """Commits the epoch's first entry. That fails unless the whole log has been read."""
        try:
            self.controller.begin(self._loop.time() + self._clock_offset)
            await self._log.append(self._fence, self.state.uncommitted())
        except BaseException:
            self.state.roll_back()
            raise
        self.state.mark_committed()
        self._metrics.takeovers[self.cause] += 1
        self._commits.announce()

    async def _schedule(self, peer_monitor: PeerMonitor) -> None:
        while self._successor is None:
            # Heartbeats come from this loop, so that a loop which is stuck is replaced.
            if self._loop.time() >= self.heartbeat_at + self.heartbeat_interval_s:
                await self.send_heartbeat()
                self._resign_if_cut_off(peer_monitor)
            await self._step()
            deadline = self.controller.next_deadline - self._clock_offset
            wake_at = min(deadline, self.heartbeat_at + self.heartbeat_interval_s)
            await self._wakeup.wait(wake_at - self._loop.time() + TIMER_SLACK_S)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_S):
                await self._subscription.drain()
        await self._election.resign(self._fence, self._node, self.heartbeat, self._format)
        raise _Resigned

    async def _step(self) -> None:
        state = self.state
        async with self._committed:
            framework_id = self._framework_id
            try:
                began_at = self._loop.time()
                effects = await self.controller.step(began_at + self._clock_offset)
                decided_at = self._loop.time()
                if (batch := state.uncommitted()).changes:
                    if state.format > self._format:
                        await self._raise_format()
                    renamed = Put(self._log.store.framework_id, self._framework_id.encode())
                    also = [renamed] if self._framework_id != framework_id else []
                    await self._log.append(self._fence, batch, also)
            except BaseException:
                # Before the lock lets a reader or the snapshot in.
                self._over = True
                state.roll_back()
                raise
            state.mark_committed()
        committed_at = self._loop.time()
        self._subscription.carry_out(effects)
        self.controller.step_committed()
        for note in effects.notes:
            write = self._logger.warning if note.alarming else self._logger.info
            write(note.what, **note.details)
        self._metrics.step_seconds.observe(decided_at - began_at)
        if batch.changes:
            self._metrics.commit_seconds.observe(committed_at - decided_at)
            self._commits.announce()

    async def _raise_format(self) -> None:
        """Before the commit that needs it, so no replica can win an epoch that it cannot lead."""
        self._format = self.state.format
        await self.send_heartbeat()
        for who in await self._election.remove_below_format(self._format):
            self._logger.warning("shut out a replica that is too old", replica=who.name)

    async def _committed_framework_id(self) -> str | None:
        async with self._committed:
            chosen = None if self._over or self.state.cluster.halted else self._framework_id
        return chosen if chosen and await self.controller.may_subscribe(chosen) else None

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
