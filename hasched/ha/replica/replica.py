"""A replica's life: follow the log, watch the leader, take over when due, lead, and start again."""

import asyncio
import contextlib
import math
from typing import Generic, Self

from hasched.ha.application import Application, C, S
from hasched.ha.election.election import Election, ElectionState
from hasched.ha.election.failover_policy import FailoverPolicy, cause_of_takeover
from hasched.ha.election.peer_monitor import PeerMonitor
from hasched.ha.election.peers import PeerStatus
from hasched.ha.log.checksum import FORMAT
from hasched.ha.log.fence import Deposed
from hasched.ha.log.log import Log, Overtaken
from hasched.ha.log.table import edit
from hasched.ha.replica.dependencies import Dependencies
from hasched.ha.replica.leader import Leader
from hasched.ha.replica.loading import as_data_loss, load_whole, require_no_loss, require_own
from hasched.ha.signals import Broadcast, Flag, Wakeup
from hasched.ha.zookeeper.interface import NoAnswer, StoreError, Watch
from hasched.proto.records_pb2 import Epoch
from hasched.proto.store_pb2 import Heartbeat

READ_ELECTION_EVERY_S = 0.5  # when no watch fires
RETRY_S = 0.05
STORE_ERROR_RETRY_S = 1.0
# Under load a standby reads the log in batches, which costs far less than an entry at a time.
FOLLOW_PAUSE_S = 0.05
# A watch on the next entry stays silent if that entry came and went unseen by our server.
STALLED_AFTER_S = 5.0
PROBE_MESOS_EVERY_S = 2.0


class Replica(Generic[S, C]):
    def __init__(
        self, dependencies: Dependencies, application: Application[S, C], log: Log[S]
    ) -> None:
        self.application = application
        self.dependencies = dependencies
        self.log = log
        self.leader: Leader[S, C] | None = None
        self.election_state: ElectionState | None = None
        self._failure: str | None = "starting"  # the last error, until the log has been read again
        self._in_contact_at = -math.inf  # when the last successful read of the election began
        self.commits = Broadcast()
        self._wakeup = Wakeup()
        self._election_due, self._heartbeat_due, self._log_due = (
            Flag(self._wakeup) for _ in range(3)
        )
        self.peer_monitor = PeerMonitor(dependencies.peers, self._election_due.set)
        self._me = edit(dependencies.me)
        self._me.format = FORMAT
        self._logger = dependencies.logger
        self._election = Election(dependencies.store, self._me)
        self._failover_policy = FailoverPolicy(self._me, dependencies.tuning)
        self._loop = asyncio.get_running_loop()
        self._changed = Broadcast()
        self._takeover_after_s = dependencies.tuning.takeover_after_s
        self._read_election_every_s = min(READ_ELECTION_EVERY_S, self._takeover_after_s / 2)
        # The last epoch that we led, by store ID. Leading one twice would repeat task IDs.
        self._led: dict[str, int] = {}
        self._must_reload = False
        self._store_error: StoreError | None = None  # that error, unless ZooKeeper was silent
        self._reaches_mesos = False
        self._retiring = False
        self._sits_out_until = -math.inf

    @classmethod
    async def load(cls, dependencies: Dependencies, application: Application[S, C]) -> Self:
        """Reads the store, without writing to it. Raises StoreError, or NoAnswer."""
        store = dependencies.store
        while True:
            await store.identify()  # first, since it says best what is wrong with a store
            heartbeat, heartbeat_version = await store.read(Heartbeat, store.heartbeat)
            read_at = asyncio.get_running_loop().time()
            with contextlib.suppress(Overtaken):
                log = await load_whole(store, heartbeat, application.new_state())
                replica = cls(dependencies, application, log)
                replica._failover_policy.starting(read_at, heartbeat_version)
                return replica

    @property
    def epoch(self) -> int:
        """The latest epoch that this replica knows of."""
        known = self.leader or self.election_state
        return known.epoch if known else 0

    @property
    def is_candidate(self) -> bool:
        return self._has_candidate_node and not self._retiring

    @property
    def _has_candidate_node(self) -> bool:
        return bool(self.election_state and self.election_state.nodes_of(self._me.start_id))

    @property
    def is_cut_off(self) -> bool:
        """ZooKeeper has been silent for so long that another replica may have taken over."""
        heartbeat_at = self.leader.heartbeat_at if self.leader else -math.inf
        return self._loop.time() - max(self._in_contact_at, heartbeat_at) > self._takeover_after_s

    @property
    def trouble(self) -> str | None:
        """Why this replica's view of the election or the log may be out of date, if it may."""
        if self._failure is None and self.is_cut_off:
            return f"ZooKeeper has not answered this replica for over {self._takeover_after_s:g} s"
        return self._failure

    @property
    def is_cut_off_alone(self) -> bool:
        """This replica is cut off from ZooKeeper and a peer is not, so the peer may know more."""
        return self.is_cut_off and any(not peer.cut_off for peer in self.peer_monitor.present())

    @property
    def store_error(self) -> StoreError | None:
        """ZooKeeper answers, but the store is missing, damaged, denied or out of date."""
        return self._store_error if self._failure else None

    @property
    def holds_last_copy(self) -> bool:
        """This replica led last and has lost the store, so its memory may be the only full copy."""
        if self.leader:
            return self.leader.is_stale
        led = self._led.get(self.log.identity.store_id)
        return self.trouble is not None and led == self.epoch

    @property
    def presence(self) -> PeerStatus:
        behind = (
            self.election_state.heartbeat.position - self.log.position if self.election_state else 0
        )
        return PeerStatus(
            start_id=self._me.start_id,
            lag=max(0, behind),
            reaches_mesos=self._reaches_mesos,
            cut_off=self.is_cut_off,
            key_ids=self.application.key_ids,
        )

    async def changed(self, timeout_s: float) -> None:
        """Waits until the leader or the candidates may be different, or for that long."""
        await self._changed.wait(timeout_s)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._probe_mesos())
                tasks.create_task(self._follow_and_lead())
        finally:
            self.peer_monitor.follow([])

    async def retire(self) -> None:
        """Hands over and leaves the election. The replica still watches who leads."""
        self._retiring = True
        self._election_due.set()
        while self.leader or self._has_candidate_node:
            if self.leader:
                self.leader.resign(reason="stopping")
            await self.changed(RETRY_S)

    def sit_out(self, seconds: float) -> None:
        """Stays out of the election for so long, and goes on following the log."""
        self._sits_out_until = self._loop.time() + seconds

    async def _follow_and_lead(self) -> None:
        while True:
            try:
                await self._lead(await self._stand_by())
            except Overtaken:
                self._must_reload = True
            except Deposed as cause:
                self._logger.warning("no longer leading", cause=str(cause))
            except NoAnswer as error:
                self._record_store_failure(error)
                await asyncio.sleep(RETRY_S)
            except StoreError as error:
                self._record_store_failure(as_data_loss(error, self.dependencies.store))
                self._must_reload = True
                await asyncio.sleep(STORE_ERROR_RETRY_S)

    def _record_store_failure(self, error: NoAnswer | StoreError) -> None:
        """Keeps the state in memory, which is the last copy if ZooKeeper has lost its data."""
        if str(error) != self._failure:
            self._logger.warning("cannot use the store", cause=str(error))
        self._failure = str(error)
        self._store_error = error if isinstance(error, StoreError) else None
        self._failover_policy.lost_contact()

    async def _stand_by(self) -> ElectionState:
        """Returns once the epoch names this replica, and it has yet to lead in that epoch."""
        if self._must_reload:
            if self._failure is None:
                self._logger.info("reading the store afresh", reason="overtaken")
            store = self.dependencies.store
            await store.identify()
            heartbeat, _ = await store.read(Heartbeat, store.heartbeat)
            found = await load_whole(store, heartbeat, self.application.new_state())
            require_no_loss(self.log, found)
            self.log = found
            self._must_reload = False
        self._election_due.set()
        self._log_due.set()
        read_at = follow_at = 0.0
        while True:
            election, now = self.election_state, self._loop.time()
            if self._election_due.take() or now >= read_at or election is None:
                election = await self._read_election(self._heartbeat_due.set)
                self._in_contact_at = now
                if self._has_won(election):
                    return election
                read_at = await self._campaign(election)
            elif self._heartbeat_due.take():
                election = await self._election.with_latest_heartbeat(
                    election, self._heartbeat_due.set
                )
                self.election_state, self._in_contact_at = election, now
                read_at = await self._campaign(election)
            if (
                election.heartbeat.position > self.log.position
                and now > follow_at + STALLED_AFTER_S
            ):
                self._log_due.set()
            wake_at = read_at
            if self._loop.time() < follow_at:
                wake_at = min(read_at, follow_at)
            elif not self._election_due.is_set and self._log_due.take():
                await self.log.catch_up(self._log_due.set)
                require_own(self.log)
                self._failure = None
                self.commits.announce()
                follow_at = self._loop.time() + FOLLOW_PAUSE_S
            await self._wakeup.wait(wake_at - self._loop.time())

    async def _read_election(self, heartbeat_watch: Watch | None = None) -> ElectionState:
        election = await self._election.election_state(self._election_due.set, heartbeat_watch)
        if election.term.store_id != self.log.identity.store_id:
            self._logger.warning("the store has been replaced")
            raise Overtaken(self.dependencies.store.meta)
        previous, self.election_state = self.election_state, election
        if self.leader:
            self.leader.election_state = election
        self.peer_monitor.follow(
            c for c in election.candidates.values() if c.start_id != self._me.start_id
        )
        is_new_epoch = not previous or previous.epoch != election.epoch
        if is_new_epoch or (previous and previous.candidates != election.candidates):
            self._changed.announce()
        if is_new_epoch and election.leader and election.leader != self._me:
            self._logger.info("standing by", leader=election.leader.name, epoch=election.epoch)
        return election

    def _has_won(self, election: ElectionState) -> bool:
        # Read from the store and not from the takeover's reply, because that can be lost.
        last_led = self._led.get(election.term.store_id, 0)
        return election.leader == self._me and election.epoch > last_led

    async def _campaign(self, election: ElectionState) -> float:
        """Keeps one candidate node, and takes over when due. Returns when to read again."""
        now = self._loop.time()
        nodes = election.nodes_of(self._me.start_id)
        is_out = self._retiring or now < self._sits_out_until
        stale = [n for n in nodes if n == election.term.leader_node or is_out] or nodes[1:]
        if stale:
            await self._election.leave(stale[0])
        elif is_out:
            return now + self._read_election_every_s
        elif not nodes:
            await self._election.join()
        else:
            plan = self._failover_policy.plan(now, election, nodes[0], self.peer_monitor)
            if plan.at > now:
                return min(plan.at, now + self._read_election_every_s)
            won = await self._election.take_over(
                election, plan.term, self.log.identity, if_silent=plan.if_silent
            )
            if not won:
                return now + RETRY_S
        self._election_due.set()
        return now

    async def _lead(self, election: ElectionState) -> None:
        await self.log.catch_up()
        require_own(self.log)
        self._led[election.term.store_id] = election.epoch
        reason = Epoch.Cause.Name(cause_of_takeover(election)).lower()
        self._logger.info("leading", epoch=election.epoch, reason=reason)
        self.leader = Leader(
            self.dependencies,
            self.application,
            self.log,
            self._election,
            election,
            self.commits,
        )
        self._failure = None
        self._changed.announce()
        try:
            await self.leader.run(self.peer_monitor, self._watch_candidates)
            self._logger.info("handed over", epoch=election.epoch)
        finally:
            self._in_contact_at = max(self._in_contact_at, self.leader.heartbeat_at)
            self.leader = None
            self._changed.announce()

    async def _watch_candidates(self) -> None:
        """While leading, keeps the list of peers current, and notices a store that was replaced."""
        while True:
            self._election_due.take()
            try:
                await self._read_election()
            except (NoAnswer, StoreError):
                await asyncio.sleep(READ_ELECTION_EVERY_S)
            else:
                await self._wakeup.wait()

    async def _probe_mesos(self) -> None:
        """While the leader has no subscription, finds out whether this standby would do better."""
        while True:
            await asyncio.sleep(PROBE_MESOS_EVERY_S)
            is_needed = (
                not self.leader
                and self.election_state
                and not self.election_state.heartbeat.subscribed
            )
            self._reaches_mesos = bool(is_needed) and await self.dependencies.masters.reachable()
