"""Gives one queue's ranks their places on the offers at hand, and records the attempts."""

from collections.abc import Iterator
from datetime import UTC
from itertools import islice

from hasched.ha.log.table import edit
from hasched.proto.records_pb2 import Attempt, Rank, Run, Volume
from hasched.scheduler.batch.pipelines import timezone_of
from hasched.scheduler.context import Context
from hasched.scheduler.memory.launch_queue import LaunchQueue, Queue
from hasched.scheduler.memory.offer_cache import Claim, Delay
from hasched.scheduler.memory.prerequisites import Addresses
from hasched.scheduler.model.effects import Launch, Operation
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.model.job_index import Edition
from hasched.scheduler.model.state import rank_key
from hasched.scheduler.model.task_ids import task_id_for
from hasched.scheduler.placement.choosing import BATCH_RETRY_WAIT_S, Chooser
from hasched.scheduler.placement.fitting import (
    PORT_ROTATION,
    Fit,
    Spot,
    needs_with_executor,
    sharing_key,
)
from hasched.scheduler.placement.gang_claims import prospects
from hasched.scheduler.placement.gang_reservations import GangReservations
from hasched.scheduler.tasks.attempts import Attempts
from hasched.scheduler.tasks.eligibility import why_not_start
from hasched.scheduler.tasks.executors import Executors
from hasched.scheduler.tasks.volumes import Volumes, is_usable

Placed = list[tuple[Offer, Launch | Operation]]


class Launcher:
    def __init__(
        self,
        context: Context,
        attempts: Attempts,
        launch_queue: LaunchQueue,
        volumes: Volumes,
        executors: Executors,
    ) -> None:
        self.context = context
        self.attempts = attempts
        self.launch_queue = launch_queue
        self.volumes = volumes
        self.executors = executors
        self.gang_reservations = GangReservations(context, launch_queue, volumes)

    def serve(
        self, queue: Queue, offers: list[Offer], most: int, misfits: set[object], placed: Placed
    ) -> None:
        """`misfits` holds the kinds of task for which these offers have no more room."""
        if self.context.prerequisites.lack(queue.spec):
            return  # it has just come about, and the job's review will withdraw the queue
        turn = _Turn(self, queue, placed)
        if queue.spec.gang:
            turn.place_gang(offers)
        elif queue.spec.volumes:
            turn.return_to_volumes(offers)
            turn.make_volumes(offers, most)
        else:
            turn.place_ranks(offers, most, misfits)
        if placed and not turn.chooser.keeps_turn:
            self.launch_queue.served(queue.job)
        if placed and not turn.chooser.has_waited and not queue.spec.gang:
            self.context.offer_cache.delays.pop(queue.job, None)


class _Turn:
    def __init__(self, launcher: Launcher, queue: Queue, placed: Placed) -> None:
        self._launcher = launcher
        self._context = context = launcher.context
        self._state = state = context.state
        self._queue = queue
        self._spec = spec = queue.spec
        self._placed = placed
        job = state.jobs[queue.job]
        self._run = state.index.jobs[job.name].runs.get(queue.run)
        has_time = self._run and self._run.scheduled_at
        self._timezone = timezone_of(state, spec) if has_time else UTC
        self._size = self._run.size if self._run else job.instances
        addresses = context.prerequisites.addresses_for(spec)
        self._services, digest, _ = addresses or Addresses({}, 0)
        self._edition = Edition(queue.version, job.restarts, digest)
        self._shared_by = sharing_key(job.name, spec, self._edition)
        self._fit = self._new_fit()
        self._fit.stored.complete_records()
        self.chooser = Chooser(context, launcher.launch_queue, queue, self._fit)
        self._executors_started: dict[str, str] = {}  # by offer ID

    def place_ranks(self, offers: list[Offer], most: int, misfits: set[object]) -> None:
        queue, fit = self._queue, self._fit
        kind = (queue.role, fit.needs, self._spec.kind, self._spec.priority)
        if fit.is_plain and kind in misfits:
            return
        numbers = list(islice(queue.ranks, most))
        if fit.counted:
            numbers = [number for number in numbers if not self._replace_holder(number, offers)]
        for number in self._state.index.jobs[queue.job].surging:
            fit.expect_to_leave(self._state.attempts[self._rank(number).predecessor])
        spots = list(self.chooser.place(offers, map(self._rank, numbers), len(queue.ranks)))
        if len(spots) < len(numbers) and fit.is_plain and not self.chooser.has_waited:
            misfits.add(kind)
        for rank, spot in spots:
            self._launch(rank, spot)

    def _replace_holder(self, number: int, offers: list[Offer]) -> bool:
        """Only its own replacement may take the place that an unreachable task has in a limit."""
        rank = self._rank(number)
        if not rank.holder:
            return False
        fit = self._new_fit()
        fit.disregard(self._state.attempts[rank.holder])
        chooser = Chooser(self._context, self._launcher.launch_queue, self._queue, fit)
        for _, spot in list(chooser.place(offers, [rank], len(self._queue.ranks))):
            self._launch(rank, spot)
        return True

    def place_gang(self, offers: list[Offer]) -> None:
        """All of it in this one commit, or none."""
        job = self._state.jobs[self._queue.job]
        if self._run is None or why_not_start(self._context, job, self._run, None):
            self._launcher.launch_queue.remove(self._queue)
            return
        reservations = self._launcher.gang_reservations
        is_reserving = reservations.gang is self._queue
        failures = [self._run.failures] * self._size
        for usable in self._offers_for_gang(offers, self._run):
            copies = [reservations.with_room(o) if is_reserving else o.copy() for o in usable]
            if len(self._new_fit().choose(copies, failures)) == self._size:
                break
        else:
            if is_reserving:
                self._placed += reservations.reserve(self._new_fit(), usable)
                delay = Delay("reserving", reservations.gives_up_at)
                self._context.offer_cache.delays[self._queue.job] = delay
            return
        if is_reserving:
            self._placed += reservations.release(offers)
        spots = self._fit.choose(usable, failures)
        launches = [self._launch(self._rank(number), spot) for number, spot in enumerate(spots)]
        members = [launch.attempt for launch in launches]
        for launch in launches:
            launch.gang = members
        self._launcher.launch_queue.remove(self._queue)

    def _offers_for_gang(self, offers: list[Offer], run: Run) -> Iterator[list[Offer]]:
        """First those of agents that it has no reason to keep off; then, unless it waits, all."""
        context, ranks = self._context, map(self._rank, range(self._size) if run.failures else ())
        failed_on = {agent_id for rank in ranks for agent_id in rank.failed_on}

        def is_good(offer: Offer) -> bool:
            return offer.avoided_until <= context.now and offer.agent_id not in failed_on

        yield (good := list(filter(is_good, offers)))
        if len(good) == len(offers):
            return
        others = filter(
            is_good, prospects(context, Claim(run.job, self._spec.priority, frozenset()))
        )
        has_others = len(self._new_fit().room_for(others, self._size)) == self._size
        delay = Delay("failures", self.chooser.since("failures") + BATCH_RETRY_WAIT_S)
        if not (has_others and self.chooser.waits(delay)):
            yield [offer for offer in offers if offer.avoided_until <= context.now]
            yield offers

    def return_to_volumes(self, offers: list[Offer]) -> None:
        """Data decides: neither a constraint nor a drain keeps a rank from its volumes."""
        spec = self._spec
        whole = needs_with_executor(spec)
        for offer in offers:
            for volume_id, holding in list(offer.holdings.items()):
                volume = self._state.volumes.get(volume_id)
                if volume is None or volume.job != self._queue.job:
                    continue
                if volume.rank not in self._queue.ranks or not is_usable(volume, holding):
                    continue
                rank, needs = self._rank(volume.rank), whole.beyond(holding.scalars)
                skip = rank.failures % PORT_ROTATION * len(needs.ports)
                if (ports := offer.resources.choose(needs, skip)) is not None:
                    offer.resources.take(needs, ports)
                    del offer.holdings[volume_id]
                    self._launcher.volumes.found_on(volume, offer)
                    self._launch(rank, Spot(offer, ports, bool(spec.executor)), volume)

    def make_volumes(self, offers: list[Offer], most: int) -> None:
        job, of_rank = self._queue.job, self._state.index.volumes.of_rank
        homeless = [number for number in self._queue.ranks if not of_rank(job, number)]
        ranks = map(self._rank, homeless[:most])
        for rank, spot in list(self.chooser.place(offers, ranks, len(homeless))):
            number, offer, reservation = rank.index, spot.offer, spot.reservation
            volume = Volume(
                id=f"{job}.{number}.{self._context.new_serial()}",
                job=job,
                rank=number,
                agent_id=offer.agent_id,
                host=offer.host,
                role=offer.role,
                attributes=self._fit.attributes(offer),
            )
            self._fit.describe_volume(volume, reservation)
            self._launcher.launch_queue.withdraw(job, 0, number)
            places = reservation.disks if reservation else ()
            self._placed.append((offer, self._launcher.volumes.make(volume, places)))

    def _launch(self, rank: Rank, spot: Spot, volume: Volume | None = None) -> Launch:
        attempts, spec, run = self._launcher.attempts, self._spec, self._run
        rank = attempts.make_way(rank)
        attempt = self._new_attempt(rank, spot)
        if volume:
            attempt.volume_id = volume.id
        if spec.executor:
            own = self._executors_started.get(spot.offer.id)
            if self._launcher.executors.assign(attempt, self._shared_by, spot.offer, own):
                self._executors_started[spot.offer.id] = attempt.executor_id
            else:
                attempt.joined_executor = attempt.executor_id != own
        rank = edit(rank)
        rank.holder = attempt.id
        rank.attempts += 1
        rank.volume_problem = ""
        self._state.put_rank(rank)
        attempts.put_starting(attempt)
        if run and not run.launched:
            self._run = edit(self._state.index.jobs[run.job].runs[run.number])
            self._run.launched = True
            self._state.put_run(self._run)
        launch = Launch(attempt, spec, self._size, self._services, run.scheduled_at if run else 0)
        launch.timezone = self._timezone
        launch.volume, launch.pays_for_executor = volume, spot.pays_for_executor
        self._placed.append((spot.offer, launch))
        return launch

    def _new_attempt(self, rank: Rank, spot: Spot) -> Attempt:
        context, offer, subscription = self._context, spot.offer, self._context.subscription
        if subscription is None:
            raise RuntimeError("an offer outlived its stream")
        attempt = Attempt(
            id=task_id_for(rank.job, rank.run, rank.index, context.new_serial()),
            job=rank.job,
            run=rank.run,
            rank=rank.index,
            number=rank.attempts + 1,
            version=self._edition.version,
            restarts=self._edition.restarts,
            needs_digest=self._edition.needs_digest,
            agent_id=offer.agent_id,
            host=offer.host,
            agent_url=offer.agent_url,
            attributes=self._fit.attributes(offer),
            master_id=subscription.master_id,
            epoch=context.epoch,
            stream=subscription.stream,
            generation=self._state.cluster.generation,
            health=Attempt.AWAITED if self._spec.health else Attempt.UNCHECKED,
            launched_at=context.now,
        )
        for name, number in zip(self._spec.ports, spot.ports, strict=True):
            attempt.ports.add(name=name, number=number)
        return attempt

    def _rank(self, number: int) -> Rank:
        return self._state.ranks[rank_key(self._queue.job, self._queue.run, number)]

    def _new_fit(self) -> Fit:
        return Fit(self._context, self._queue.job, self._spec)
