"""Places one queue's ranks on the offers at hand, and records their attempts."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC
from itertools import islice
from typing import NamedTuple

from hasched.ha.log.table import edit
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Rank, Run, Volume
from hasched.scheduler.memory.launch_queue import Delay, GangClaim, RankQueue
from hasched.scheduler.memory.offer_cache import OfferCache
from hasched.scheduler.memory.prerequisites import Addresses
from hasched.scheduler.model import params
from hasched.scheduler.model.effects import ChangeVolume, Launch, MakeVolume, Operation
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.model.job_index import Revision
from hasched.scheduler.model.lookup import timezone_of
from hasched.scheduler.model.task_ids import RankId, task_id_for
from hasched.scheduler.namespaces import quota
from hasched.scheduler.namespaces.quota import Headroom
from hasched.scheduler.placement import at_volumes, claims
from hasched.scheduler.placement.choosing import BATCH_RETRY_WAIT_S, Chooser
from hasched.scheduler.placement.fitting import Assignment, Fit, Ranking, new_volume
from hasched.scheduler.placement.gang_claims import offers_if_claimed
from hasched.scheduler.placement.gang_reservations import GangReservations
from hasched.scheduler.tasks import attempts, group_members, members
from hasched.scheduler.tasks.eligibility import is_too_late, why_not_start
from hasched.scheduler.tasks.executors import Executors
from hasched.scheduler.tasks.strays import kill_stray
from hasched.scheduler.tasks.volumes import Volumes, has_disks
from hasched.scheduler.transaction import Transaction

Placed = list[tuple[Offer, Launch | Operation]]


class Room(NamedTuple):
    """The offers that one queue may use."""

    offers: list[Offer]
    claimed_by_others: Sequence[Offer] = ()  # only for a rank whose volumes are there
    own_slots: Sequence[claims.Slots] = ()


@dataclass(frozen=True)
class Launcher:
    txn: Transaction
    cache: OfferCache
    volumes: Volumes
    executors: Executors
    reservations: GangReservations

    def serve(self, queue: RankQueue, room: Room, most: int, placed: Placed) -> bool:
        """Adds to `placed`. True if a task that could have started found no room."""
        state = self.txn.state
        if self.txn.view.prerequisites.first_missing(queue.spec):
            return False  # it has only just gone missing, and the job's review withdraws the queue
        if is_too_late(self.txn.view, state.index.jobs[queue.job].runs.get(queue.run)):
            return False  # likewise, since a step may lack the time for that review
        lacks_room = not room.own_slots and self._take_turn(queue, room, most, placed)
        for offers, tasks in room.own_slots:
            if len(placed) < most and (queue.ranks or queue.spec.gang):
                part = room._replace(offers=[*offers, *room.offers])
                self._take_turn(queue, part, min(tasks, most - len(placed)), placed)
        if placed and state.claims:
            started = (offer for offer, action in placed if isinstance(action, Launch | MakeVolume))
            claims.use_slots(self.txn, queue, [offer.agent_id for offer in started])
        return lacks_room

    def _take_turn(self, queue: RankQueue, room: Room, most: int, placed: Placed) -> bool:
        if not quota.may_start_any(self.txn.state, queue):
            return False
        turn, lacks_room = _Turn(self, queue, placed), False
        turn.chooser.is_patient = not room.own_slots
        if queue.spec.gang:
            turn.place_gang(room.offers)
        elif queue.spec.volumes:
            turn.return_to_volumes([*room.offers, *room.claimed_by_others])
            turn.make_volumes(room.offers, most)
        else:
            lacks_room = turn.place_ranks(room.offers, most)
        if placed and not turn.chooser.keeps_turn:
            self.txn.launch_queue.move_to_back(queue.job)
        if placed and not turn.chooser.has_waited and not queue.spec.gang:
            self.txn.launch_queue.delays.pop(queue.job, None)
        return lacks_room


class _Turn:
    def __init__(self, launcher: Launcher, queue: RankQueue, placed: Placed) -> None:
        self._launcher = launcher
        self._txn = txn = launcher.txn
        self._state = state = txn.state
        self._queue = queue
        self._placed = placed
        self._job = job = state.jobs[queue.job]
        self._run = run = state.index.jobs[job.name].runs.get(queue.run)
        self._size = run.size if run else job.instances
        self._timezone = timezone_of(state, queue.spec) if run and run.scheduled_at else UTC
        self._params = params.for_tasks(queue.spec, run) if run else {}
        self._addresses = txn.view.prerequisites.addresses_for(queue.spec) or Addresses()
        self._revision = Revision(queue.version, job.restarts, self._addresses.digest)
        self._fit = self._new_fit()
        self._fit.stored.complete_records(state)
        self.chooser = Chooser(txn, launcher.cache, queue, self._fit)
        self._has_strays = bool(state.index.strays_of(queue.job, queue.run))
        self._executors_started: dict[str, str] = {}  # by offer ID

    def place_ranks(self, offers: list[Offer], most: int) -> bool:
        """True if a rank found no room."""
        queue, fit, headroom = self._queue, self._fit, self._headroom()
        numbers = list(islice(headroom.admitted(queue) if headroom else queue.ranks, most))
        if fit.stored.names:
            ranks = self._ranks(numbers)
            numbers = [rank.index for rank in ranks if not self._replace_own_task(rank, offers)]
        for rank in self._ranks(self._state.index.jobs[queue.job].surging):
            fit.expect_to_leave(self._state.attempts[rank.predecessor])
        chosen = list(self.chooser.place(offers, self._ranks(numbers), len(queue.ranks)))
        for rank, assignment in chosen:
            self._launch(rank, assignment)
        return len(chosen) < len(numbers) and not self.chooser.has_waited

    def place_gang(self, offers: list[Offer]) -> None:
        """Launches all of a gang in this one commit, or none of it."""
        txn, queue, run = self._txn, self._queue, self._run
        if run is None or why_not_start(txn.view, self._job, run, None, run.version):
            txn.launch_queue.remove(queue)
            return
        reservations = self._launcher.reservations
        is_reserving = reservations.gang is queue
        for usable in self._offers_for_gang(offers, run):
            copies = [reservations.with_room(o) if is_reserving else o.copy() for o in usable]
            if len(Ranking(self._new_fit(), copies).take_all(run.size, run.failures)) == run.size:
                break
        else:
            if is_reserving:
                self._placed += reservations.reserve(self._new_fit(), usable)
                txn.launch_queue.delays[queue.job] = Delay("reserving", reservations.gives_up_at)
            return
        if is_reserving:
            self._placed += reservations.release(offers)
        chosen = Ranking(self._fit, usable).take_all(run.size, run.failures)
        launches = list(map(self._launch, self._ranks(range(run.size)), chosen))
        gang = [launch.attempt for launch in launches]
        for launch in launches:
            launch.gang = gang
        txn.launch_queue.remove(queue)

    def return_to_volumes(self, offers: list[Offer]) -> None:
        """Launches ranks where their data is. Neither a constraint nor a drain prevents that."""
        txn, queue, spec, headroom = self._txn, self._queue, self._queue.spec, self._headroom()
        for offer in offers:
            for volume_id, offered in list(offer.volume_resources.items()):
                volume = self._state.volumes.get(volume_id)
                if volume is None or volume.job != queue.job or volume.rank not in queue.ranks:
                    continue
                if not volume.ready or volume.purged_at or not has_disks(volume, offered):
                    continue
                [rank] = self._ranks([volume.rank])
                if headroom and not headroom.admit(rank):
                    continue
                match at_volumes.take_room(txn, self._launcher.volumes, volume, spec, offer):
                    case at_volumes.Ready(volume, ports):
                        self._launch(rank, Assignment(offer, ports, bool(spec.executor)), volume)
                    case ChangeVolume() as change:
                        self._placed.append((offer, change))

    def make_volumes(self, offers: list[Offer], most: int) -> None:
        txn, job, of_rank = self._txn, self._queue.job, self._state.index.volumes.of_rank
        numbers = [number for number in self._queue.ranks if not of_rank(job, number)]
        if headroom := self._headroom():
            most = headroom.new_tasks(most)
        chosen = list(self.chooser.place(offers, self._ranks(numbers[:most]), len(numbers)))
        for rank, (offer, ports, _, reservation, _) in chosen:
            volume = new_volume(self._queue.spec, reservation)
            volume.id, volume.rank = f"{job}.{rank.index}.{txn.new_serial()}", rank.index
            volume.agent_id, volume.host, volume.role = offer.agent_id, offer.host, offer.role
            volume.attributes.extend(self._fit.attributes(offer))
            for name, number in zip(self._queue.spec.ports, ports, strict=True):
                volume.ports.add(name=name, number=number)
            has_peers = members.has_peers(self._job, self._queue.spec)
            volume.membership = Volume.AWAITED if has_peers else Volume.JOINED
            txn.launch_queue.withdraw(RankId(job, 0, rank.index))
            disks = reservation.disks if reservation else ()
            self._placed.append((offer, self._launcher.volumes.make(volume, disks)))

    def _launch(self, rank: Rank, chosen: Assignment, volume: Volume | None = None) -> Launch:
        txn, state, spec, offer = self._txn, self._state, self._queue.spec, chosen.offer
        # Only now that their replacement is placed are the rank's unreachable tasks given up.
        if rank.holder:
            rank = attempts.give_up(txn, state.attempts[rank.holder], rank)
        if self._has_strays:
            for task_id in list(state.index.strays_of(rank.job, rank.run, rank.index)):
                kill_stray(txn, state.strays[task_id], records.REPLACED)
        attempt = self._new_attempt(rank, chosen)
        addresses = self._addresses.variables
        if volume:
            peers = members.peers(state, self._job, spec)
            attempt.volume_id, attempt.peers_digest = volume.id, peers.digest
            addresses = {**addresses, **peers.variables}
        if spec.executor:
            self._launcher.executors.assign(attempt, spec, offer, self._executors_started)
        for member in spec.members:
            group_members.add_launch(txn, attempt, member)
        rank = edit(rank)
        rank.holder, rank.attempts, rank.volume_problem = attempt.id, attempt.number, ""
        if rank.preempted_by or rank.quota_kept_for:
            rank.preempted_by, rank.quota_kept_for, rank.quota_kept_from = "", 0, 0
        state.put_rank(rank)
        attempts.put_starting(txn, attempt)
        if self._run and not self._run.launched:
            self._run = edit(state.run_of(rank))
            self._run.launched = True
            state.put_run(self._run)
        launch = Launch(attempt, spec, self._size, addresses, volume=volume)
        launch.scheduled_at = self._run.scheduled_at if self._run else 0
        launch.timezone, launch.pays_for_executor = self._timezone, chosen.pays_for_executor
        launch.params = self._params
        self._placed.append((offer, launch))
        return launch

    def _new_attempt(self, rank: Rank, chosen: Assignment) -> Attempt:
        view, spec, offer = self._txn.view, self._queue.spec, chosen.offer
        if view.subscription is None:
            raise RuntimeError("an offer outlived its stream")
        job, run, index = self._queue.job, self._queue.run, rank.index
        attempt = Attempt(
            id=task_id_for(job, run, index, self._txn.new_serial()),
            job=job,
            run=run,
            rank=index,
            number=rank.attempts + 1,
            version=self._revision.version,
            restarts=self._revision.restarts,
            needs_digest=self._revision.needs_digest,
            agent_id=offer.agent_id,
            host=offer.host,
            agent_url=offer.agent_url,
            attributes=self._fit.attributes(offer),
            master_id=view.subscription.master_id,
            epoch=view.epoch,
            stream=view.subscription.stream,
            generation=self._state.cluster.generation,
            health=Attempt.AWAITED if spec.health else Attempt.UNCHECKED,
            readiness=Attempt.AWAITED if spec.ready else Attempt.UNCHECKED,
            launched_at=view.now,
        )
        for name, number in zip(spec.ports, chosen.ports, strict=True):
            is_reserved = offer.resources.is_reserved_port(number)
            attempt.ports.add(name=name, number=number, reserved=is_reserved)
        attempt.preemptible = spec.preemptible
        for name, amount in chosen.reserved.items():
            attempt.reserved.add(name=name, thousandths=amount)
        return attempt

    def _replace_own_task(self, rank: Rank, offers: list[Offer]) -> bool:
        """Tries a rank alone, if it has a task that a constraint's limit does not hold against it.

        That is an unreachable task, and with `surge_in_place` the one that is to be replaced.
        """
        in_place = self._queue.spec.update.surge_in_place
        if own := list(filter(None, [rank.holder, rank.predecessor if in_place else ""])):
            fit = self._new_fit()
            for task_id in own:
                fit.disregard(self._state.attempts[task_id])
            chooser = Chooser(self._txn, self._launcher.cache, self._queue, fit)
            for _, assignment in list(chooser.place(offers, [rank], len(self._queue.ranks))):
                self._launch(rank, assignment)
        return bool(own)

    def _offers_for_gang(self, offers: list[Offer], run: Run) -> Iterator[list[Offer]]:
        """First the offers of agents that it has no reason to avoid; then, unless it waits, all."""
        view, ranks = self._txn.view, self._ranks(range(run.size) if run.failures else ())
        failed_on = {agent_id for rank in ranks for agent_id in rank.failed_on}

        def is_good(offer: Offer) -> bool:
            return offer.avoided_until <= view.now and offer.agent_id not in failed_on

        yield (good := list(filter(is_good, offers)))
        if len(good) == len(offers):
            return
        others = filter(
            is_good, offers_if_claimed(view, GangClaim(run.job, self._queue.spec.priority))
        )
        has_others = len(self._new_fit().room_for(others, run.size)) == run.size
        if not (has_others and self.chooser.waits("failures", BATCH_RETRY_WAIT_S)):
            yield [offer for offer in offers if offer.avoided_until <= view.now]
            yield offers

    def _ranks(self, numbers: Iterable[int]) -> Iterator[Rank]:
        return self._state.ranks_in(self._queue.job, self._queue.run, numbers)

    def _headroom(self) -> Headroom | None:
        """Also without a quota if the job has replacements, since it admits those first."""
        state, queue = self._state, self._queue
        is_needed = quota.is_bounded(state, queue.spec) or queue.job in state.index.usage.replacing
        return Headroom.of(state, queue) if is_needed else None

    def _new_fit(self) -> Fit:
        return Fit(self._txn.view, self._queue.job, self._queue.spec)
