"""The scheduler's entry point: inputs and the time go in; changed records and effects come out.

The caller's duties, on which every promise rests:

- Make one Scheduler for each epoch, on a state that holds the whole log.
- After each step, commit `state.uncommitted()` under the fence, and only then carry out the
  effects. If the commit fails, roll the state back and drop this Scheduler.
- Send calls in order, and only on the stream that the effects name.
- Step again at `next_deadline`, even with no input.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from hasched.ha.log.layout import Identity
from hasched.ha.mesos.session_events import (
    FrameworkRemoved,
    MasterConfirmed,
    Subscribed,
    Unsubscribed,
)
from hasched.ha.tasks.session import Session
from hasched.ha.tasks.status import Update
from hasched.proto import records_pb2 as records
from hasched.scheduler.commands.dispatch import Commands, Submission
from hasched.scheduler.event_recorder import EventRecorder
from hasched.scheduler.jobs import history, jobs
from hasched.scheduler.jobs.expiry import Expiry
from hasched.scheduler.jobs.group_owner import GroupTasks
from hasched.scheduler.jobs.ranks import Ranks
from hasched.scheduler.memory.launch_queue import LaunchQueue
from hasched.scheduler.memory.maintenance import REPEAT_INVERSE_OFFER_S, Maintenance
from hasched.scheduler.memory.offer_cache import OfferCache
from hasched.scheduler.memory.prerequisites import Policy, WatchedPrerequisites
from hasched.scheduler.memory.subjects import JobSubject, RecordSubject, Subject
from hasched.scheduler.model import inputs, requests
from hasched.scheduler.model.effects import AnswerInverseOffer, Effects
from hasched.scheduler.model.limits import Limits
from hasched.scheduler.model.lookup import rank_of_task
from hasched.scheduler.model.requests import Result
from hasched.scheduler.model.state import State
from hasched.scheduler.model.task_ids import RankId
from hasched.scheduler.placement.offers import Offers, Prepare
from hasched.scheduler.preemption.forecast import Foresee, foresee
from hasched.scheduler.preemption.preemptor import Preemptor
from hasched.scheduler.tasks import leader_checks, readiness, yielding
from hasched.scheduler.tasks.executor_messages import ExecutorMessages
from hasched.scheduler.tasks.executors import Executors
from hasched.scheduler.tasks.teardown import FrameworkTeardown
from hasched.scheduler.tasks.volumes import Volumes
from hasched.scheduler.transaction import Transaction
from hasched.scheduler.view import View

Verdict = inputs.ReadinessChanged | inputs.HealthChecked
Input = inputs.MesosInput | inputs.SecretsListed | inputs.RivalFound | Verdict | Submission


class Scheduler:
    def __init__(
        self,
        state: State,
        identity: Identity,
        epoch: int,
        limits: Limits,
        policy: Policy,
        prepare: Prepare = lambda offer, action: None,
        secrets: inputs.SecretsListed = inputs.NO_SECRETS,
        replicas_below_format: Callable[[int], list[str]] = lambda format: [],
    ) -> None:
        self._prerequisites = WatchedPrerequisites(state, policy)
        self._prerequisites.secrets = secrets
        self._maintenance = maintenance = Maintenance(state)
        self._offer_cache = offer_cache = OfferCache()
        self._txn = txn = Transaction(state, LaunchQueue(state, policy.roles))
        self._session = Session(epoch, txn)
        txn.view = View(
            state,
            identity,
            epoch,
            limits,
            self._prerequisites,
            maintenance,
            offer_cache,
            txn.launch_queue,
            txn.work_queue.is_due,
            self._session.confirmed_unreachable,
            txn.faults,
            replicas_below_format,
        )
        self._volumes = Volumes(txn)
        self._executors = Executors(txn)
        self._messages = ExecutorMessages(txn)
        self._tasks = GroupTasks(txn, self._session, self._executors, maintenance)
        self._ranks = Ranks(txn, self._tasks)
        self._expiry = Expiry(txn)
        self._offers = Offers(txn, offer_cache, self._volumes, self._executors, prepare)
        self._preemptor = Preemptor(txn)
        self._teardown = FrameworkTeardown(txn)
        self._commands = Commands(txn, self._tasks, self._messages, self._expiry)
        self.event_recorder = EventRecorder(state, limits, epoch)
        self._has_begun = False

    @property
    def view(self) -> View:
        """For readers. Looking up prerequisites fills a cache, so they get one of their own."""
        return self._txn.view._replace(prerequisites=self._prerequisites.for_reader())

    @property
    def next_deadline(self) -> float:
        txn = self._txn
        if txn.view.subscription is None:
            return txn.work_queue.next_deadline
        return min(
            txn.work_queue.next_deadline,
            txn.launch_queue.next_deadline,
            self._offers.next_deadline,
            self._preemptor.next_deadline,
            self._tasks.tracker.reconciliation.next_deadline,
            self._teardown.next_at if self._is_tearing_down else math.inf,
        )

    @property
    def _is_tearing_down(self) -> bool:
        return self._txn.state.cluster.tearing_down and not self._txn.state.cluster.halted

    def step(self, now: float, inbox: Iterable[Input]) -> Effects:
        txn = self._txn
        effects = self._begin(now)
        if not self._has_begun:
            self._has_begun = True
            jobs.review_everything(txn)
        for received in inbox:
            self._receive(received)
        for subject in txn.work_queue.take(now, txn.view.limits.reviews_per_step):
            # Setting a job aside ends new decisions, but not the calls that are due already.
            if subject.job not in txn.faults or isinstance(subject, RecordSubject):
                txn.guard(subject.job, self._review, subject)
        history.trim_cluster(txn)
        self._maintenance.drop_lapsed(now)
        self._expiry.review()
        if subscription := txn.view.subscription:
            effects.stream = subscription.stream
            self._preemptor.review_claims()
            self._offers.answer()
            self._preemptor.evict()
            txn.launch_queue.revive_or_suppress(now, effects.calls)
            self._tasks.tracker.reconciliation.send_questions()
            if self._is_tearing_down:
                self._teardown.review()
        effects.ended = self.event_recorder.record_step(now, effects.set_aside, effects.attributed)
        return effects

    def carry_out(self, now: float, command: requests.Command) -> Result:
        """For records that no replica leads yet. Nothing is reviewed, and no call is made."""
        self._begin(now)
        return self._commands.carry_out(command)

    @contextmanager
    def dry_run(
        self, now: float, command: requests.Command
    ) -> Iterator[tuple[View, Result, Foresee]]:
        """Between steps, carries out a command on a scratch scheduler, and then undoes it."""
        state, view, real = self._txn.state, self._txn.view, self._prerequisites
        scratch = Scheduler(state, view.identity, view.epoch, view.limits, real.policy)
        scratch._prerequisites.secrets = real.secrets
        scratch._txn.view = scratch._txn.view._replace(
            closed_agents=view.closed_agents,
            offers=view.offers,
            subscription=view.subscription,
            replicas_below_format=view.replicas_below_format,
        )
        scratch._begin(now)
        savepoint = state.savepoint()
        try:
            yield scratch.view, scratch._commands.carry_out(command), partial(foresee, scratch._txn)
        finally:
            state.roll_back(savepoint)

    def _begin(self, now: float) -> Effects:
        txn = self._txn
        txn.now, txn.effects, txn.view = now, Effects(), txn.view._replace(now=now)
        return txn.effects

    def _receive(self, received: Input) -> None:
        txn = self._txn
        match received:
            case Update():
                if received.reason == records.AGENT_UNREACHABLE:
                    self._offer_cache.agent_lost(received.agent_id)
                self._tasks.receive(received)
            case inputs.Offer():
                self._maintenance.offered(received, txn.now)
                self._offers.offered(received)
            case Submission(request, wording):
                txn.effects.answers.append((request, self._commands.answer(request, wording)))
            case inputs.ReadinessChanged():
                readiness.receive(txn, received)
            case inputs.HealthChecked():
                leader_checks.receive(txn, received)
            case inputs.RivalFound(description):
                yielding.give_way(txn, description)
            case inputs.ExecutorMessage():
                self._messages.receive(received)
            case inputs.ExecutorEnded(executor_id):
                self._executors.ended(executor_id)
            case inputs.OperationUpdate():
                self._volumes.receive(received)
            case inputs.Rescinded(offer_id):
                self._offers.rescinded(offer_id)
            case inputs.InverseOffer():
                self._answer_inverse_offer(received)
            case MasterConfirmed(ticket):
                self._tasks.tracker.master_confirmed(ticket)
                self._tasks.strays.master_confirmed(ticket)
            case Subscribed():
                self._change_stream(received)
                self._repeat_lost_calls()
                yielding.subscribed(txn)
            case Unsubscribed():
                self._change_stream(None)
            case FrameworkRemoved():
                self._teardown.halt()
            case inputs.SecretsListed():
                self._prerequisites.secrets = received
                jobs.secrets_changed(txn, txn.state.index.secrets.named_by)

    def _review(self, subject: Subject) -> None:
        if isinstance(subject, RankId):
            self._ranks.review(subject)
        elif isinstance(subject, JobSubject):
            jobs.review(self._txn, self._prerequisites, subject.job)
        elif subject.kind == "attempt":
            self._tasks.review(subject)
        elif subject.kind == "messages":
            self._messages.review(subject)
        elif subject.kind == "volume":
            self._volumes.review(subject)
        else:
            self._executors.review(subject)

    def _answer_inverse_offer(self, offer: inputs.InverseOffer) -> None:
        txn = self._txn
        if self._maintenance.announced(offer.agent_id, offer.window, txn.now):
            jobs.review_those_on(txn, offer.agent_id)
        tasks, searching = txn.state.attempts_on(offer.agent_id), txn.launch_queue.searches
        can_leave = not any(task.volume_id or task.job in searching for task in tasks)
        txn.effects.calls.append(AnswerInverseOffer(offer.id, can_leave, REPEAT_INVERSE_OFFER_S))

    def _change_stream(self, subscription: Subscribed | None) -> None:
        txn = self._txn
        txn.view = txn.view._replace(subscription=subscription, subscribed_at=txn.now)
        self._session.change_stream(subscription)
        self._offers.stream_changed()
        txn.launch_queue.stream_changed()
        self._tasks.strays.stream_changed()
        # These ranks were queued because the last stream's master called their tasks unreachable.
        unconfirmed, rank_of = (
            self._tasks.tracker.stream_changed(),
            partial(rank_of_task, txn.state),
        )
        for rank in filter(None, map(rank_of, unconfirmed)):
            txn.launch_queue.withdraw(rank)
            txn.review_rank(rank)

    def _repeat_lost_calls(self) -> None:
        """Reviews all that a call on an earlier stream may have left undone."""
        self._tasks.tracker.reconciliation.restart(self._txn.sweep_start_at)
        jobs.review_all_jobs(self._txn)
        self._volumes.review_afresh()
        self._executors.review_afresh()
        self._messages.review_afresh()
        self._tasks.review_afresh(self._txn.state.index.unsettled)
