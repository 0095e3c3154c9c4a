"""A replica's life: follow the log, watch the leader, take over when due, lead, and start again."""

import asyncio
import contextlib
import math

from hasched.ha.election.election import Election, Survey
from hasched.ha.election.failover_policy import Succession, cause_of_takeover
from hasched.ha.election.peer_monitor import Roster
from hasched.ha.log.fence import Deposed
from hasched.ha.log.log import Log, Overtaken
from hasched.ha.replica.dependencies import Presence, Surroundings
from hasched.ha.replica.leader import Leader
from hasched.ha.replica.loading import as_a_loss, load_whole, require_no_loss
from hasched.ha.replica.metrics import Meters
from hasched.ha.signals import Bell, Broadcast, Flag
from hasched.ha.zookeeper.interface import NoAnswer, StoreError, Watch
from hasched.proto.records_pb2 import Epoch
from hasched.proto.store_pb2 import Beat

SURVEY_EVERY_S = 0.5  # when no watch fires
RETRY_S = 0.05
STORE_ERROR_RETRY_S = 1.0
# Under load a standby reads the log in batches, which costs far less than an entry at a time.
FOLLOW_PAUSE_S = 0.05
PROBE_MESOS_EVERY_S = 2.0


class Replica:
    def __init__(self, surroundings: Surroundings, log: Log) -> None:
        self.surroundings = surroundings
        self.log = log
        self.leader: Leader | None = None
        self.survey: Survey | None = None
        self._failure: str | None = "starting"  # the last error, until the log has been read again
        self._in_contact_at = -math.inf  # when it sent the last request that confirmed its view
        self.meters = Meters()
        self.commits = Broadcast()
        self._bell = Bell()
        self._survey_due, self._beat_due, self._log_due = (Flag(self._bell) for _ in range(3))
        self.roster = Roster(surroundings.peers, self._survey_due.set)
        self._me = surroundings.me
        self._logger = surroundings.logger
        self._election = Election(surroundings.store, self._me)
        self._succession = Succession(self._me, surroundings.tuning)
        self._loop = asyncio.get_running_loop()
        self._changed = Broadcast()
        self._takeover_after_s = surroundings.tuning.takeover_after_s
        self._survey_every_s = min(SURVEY_EVERY_S, self._takeover_after_s / 2)
        # The last epoch that we led, by store ID. Leading one twice would repeat task IDs.
        self._led: dict[str, int] = {}
        self._overtaken = False
        self._refusal: StoreError | None = None  # the trouble, unless that is a lack of answers
        self._reaches_mesos = False
        self._retiring = False

    @classmethod
    async def load(cls, surroundings: Surroundings) -> "Replica":
        """Reads the store, without writing to it. Raises StoreError, or NoAnswer."""
        store = surroundings.store
        while True:
            await store.identify()  # first, since it says best what is wrong with a store
            beat, beat_version = await store.read(Beat, store.beat)
            read_at = asyncio.get_running_loop().time()
            with contextlib.suppress(Overtaken):
                replica = cls(surroundings, await load_whole(store, beat))
                replica._succession.starting(read_at, beat_version)
                return replica

    @property
    def epoch(self) -> int:
        """The latest that it knows of."""
        return self.leader.epoch if self.leader else self.survey.epoch if self.survey else 0

    @property
    def is_candidate(self) -> bool:
        return bool(self.survey and self.survey.nodes_of(self._me.start_id)) and not self._retiring

    @property
    def is_cut_off(self) -> bool:
        """ZooKeeper has been silent for so long that another replica may have taken over."""
        beaten_at = self.leader.beaten_at if self.leader else -math.inf
        return self._loop.time() - max(self._in_contact_at, beaten_at) > self._takeover_after_s

    @property
    def trouble(self) -> str | None:
        """Why the survey or the log may be out of date. It does not wait for a request to fail."""
        if self._failure is None and self.is_cut_off:
            return f"ZooKeeper has not answered this replica for over {self._takeover_after_s:g} s"
        return self._failure

    @property
    def is_cut_off_alone(self) -> bool:
        """Another replica has ZooKeeper, and so may know of later changes."""
        return self.is_cut_off and any(not peer.cut_off for peer in self.roster.present())

    @property
    def store_error(self) -> StoreError | None:
        """ZooKeeper answers, but the store is missing, damaged, denied or out of date."""
        return self._refusal if self._failure else None

    @property
    def holds_last_copy(self) -> bool:
        """It has lost the store, and knows of no later leader, so it has all that was acted on."""
        if self.leader:
            return self.leader.is_stale
        led = self._led.get(self.log.identity.store_id)
        return self.trouble is not None and led == self.epoch

    @property
    def presence(self) -> Presence:
        behind = self.survey.beat.position - self.log.position if self.survey else 0
        return Presence(
            start_id=self._me.start_id,
            lag=max(0, behind),
            reaches_mesos=self._reaches_mesos,
            cut_off=self.is_cut_off,
        )

    async def changed(self, timeout_s: float) -> None:
        """Waits until the leader or the candidates may be different, or for that long."""
        await self._changed.wait(timeout_s)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._probe_mesos())
                tasks.create_task(self._live())
        finally:
            self.roster.follow([])

    async def retire(self) -> None:
        """Hands over, and leaves the queue. It goes on watching, so that it can still forward."""
        self._retiring = True
        self._survey_due.set()
        while self.leader or (self.survey and self.survey.nodes_of(self._me.start_id)):
            if self.leader:
                self.leader.resign(reason="stopping")
            await self.changed(RETRY_S)

    async def _live(self) -> None:
        while True:
            try:
                await self._lead(await self._stand_by())
            except Overtaken:
                self._overtaken = True
            except Deposed as cause:
                self._logger.warning("no longer leading", cause=str(cause))
            except NoAnswer as error:
                self._lose_the_store(error)
                await asyncio.sleep(RETRY_S)
            except StoreError as error:
                self._lose_the_store(as_a_loss(error, self.surroundings.store))
                self._overtaken = True
                await asyncio.sleep(STORE_ERROR_RETRY_S)

    def _lose_the_store(self, error: NoAnswer | StoreError) -> None:
        """The state stays as it is: with ZooKeeper's data lost, it is the last copy."""
        if str(error) != self._failure:
            self._logger.warning("cannot use the store", cause=str(error))
        self._failure = str(error)
        self._refusal = error if isinstance(error, StoreError) else None
        self._succession.lost_contact()

    async def _stand_by(self) -> Survey:
        """Returns once the epoch names this replica, and it has yet to lead in that epoch."""
        if self._overtaken:
            if self._failure is None:
                self._logger.info("reading the store afresh", reason="overtaken")
            store = self.surroundings.store
            await store.identify()
            found = await load_whole(store, (await store.read(Beat, store.beat))[0])
            require_no_loss(self.log, found)
            self.log = found
            self._overtaken = False
        self._survey_due.set()
        self._log_due.set()
        look_at = follow_at = 0.0
        while True:
            survey, now = self.survey, self._loop.time()
            if self._survey_due.take() or now >= look_at or survey is None:
                survey = await self._look(self._beat_due.set)
                self._in_contact_at = now
                if self._has_won(survey):
                    return survey
                look_at = await self._take_part(survey)
            elif self._beat_due.take():
                survey = await self._election.with_latest_beat(survey, self._beat_due.set)
                self.survey, self._in_contact_at = survey, now
                look_at = await self._take_part(survey)
            wake_at = look_at
            if self._loop.time() < follow_at:
                wake_at = min(look_at, follow_at)
            elif not self._survey_due.is_set and self._log_due.take():
                await self.log.catch_up(self._log_due.set)
                self._failure = None
                self.commits.announce()
                follow_at = self._loop.time() + FOLLOW_PAUSE_S
            await self._bell.wait(wake_at - self._loop.time())

    async def _look(self, beat_watch: Watch | None = None) -> Survey:
        survey = await self._election.survey(self._survey_due.set, beat_watch)
        if survey.term.store_id != self.log.identity.store_id:
            self._logger.warning("the store has been replaced")
            raise Overtaken(self.surroundings.store.meta)
        previous, self.survey = self.survey, survey
        self.roster.follow(c for c in survey.candidates.values() if c.start_id != self._me.start_id)
        is_new_epoch = not previous or previous.epoch != survey.epoch
        if is_new_epoch or (previous and previous.candidates != survey.candidates):
            self._changed.announce()
        if is_new_epoch and survey.leader and survey.leader != self._me:
            self._logger.info("standing by", leader=survey.leader.name, epoch=survey.epoch)
        return survey

    def _has_won(self, survey: Survey) -> bool:
        # Read from the store and not from the takeover's reply, because that can be lost.
        return survey.leader == self._me and survey.epoch > self._led.get(survey.term.store_id, 0)

    async def _take_part(self, survey: Survey) -> float:
        """Keeps one node in the queue, and takes over when due. Returns when to look again."""
        now = self._loop.time()
        nodes = survey.nodes_of(self._me.start_id)
        spent = [n for n in nodes if n == survey.term.leader_node or self._retiring] or nodes[1:]
        if spent:
            await self._election.leave(spent[0])
        elif self._retiring:
            return now + self._survey_every_s
        elif not nodes:
            await self._election.join()
        else:
            plan = self._succession.plan(now, survey, nodes[0], self.roster)
            if plan.at > now:
                return min(plan.at, now + self._survey_every_s)
            won = await self._election.take_over(
                survey, plan.term, self.log.identity, if_silent=plan.if_silent
            )
            if not won:
                return now + RETRY_S
        self._survey_due.set()
        return now

    async def _lead(self, survey: Survey) -> None:
        await self.log.catch_up()
        self._led[survey.term.store_id] = survey.epoch
        reason = Epoch.Cause.Name(cause_of_takeover(survey)).lower()
        self._logger.info("leading", epoch=survey.epoch, reason=reason)
        self.leader = Leader(
            self.surroundings, self.log, self._election, survey, self.meters, self.commits
        )
        self._failure = None
        self._changed.announce()
        try:
            await self.leader.run(self.roster, self._watch_candidates)
            self._logger.info("handed over", epoch=survey.epoch)
        finally:
            self._in_contact_at = max(self._in_contact_at, self.leader.beaten_at)
            self.leader = None
            self._changed.announce()

    async def _watch_candidates(self) -> None:
        """For the roster, and to notice a new store, whose epoch the fence might take for ours."""
        while True:
            self._survey_due.take()
            try:
                await self._look()
            except (NoAnswer, StoreError):
                await asyncio.sleep(SURVEY_EVERY_S)
            else:
                await self._bell.wait()

    async def _probe_mesos(self) -> None:
        while True:
            await asyncio.sleep(PROBE_MESOS_EVERY_S)
            in_need = not self.leader and self.survey and not self.survey.beat.subscribed
            self._reaches_mesos = bool(in_need) and await self.surroundings.masters.reachable()
