"""The core's one entry point: events and the time go in; changed records and effects come out.

The caller's duties, on which every promise rests:

- Make one Scheduler for each epoch, on a state that holds the whole log.
- After each step, commit `state.uncommitted()` under the fence, and only then carry out the
  effects. If the commit fails, roll the state back and drop this Scheduler.
- Send calls in order, and only on the stream that the effects name.
- Step again at `next_deadline`, events or not.
"""

from collections.abc import Iterable

from hasched.core import events
from hasched.core.absence import Absences
from hasched.core.agenda import AttemptSubject, JobSubject, RankSubject, Subject
from hasched.core.attempts import Attempts
from hasched.core.commands import Commands
from hasched.core.context import Context
from hasched.core.demand import Demand
from hasched.core.effects import Effects
from hasched.core.jobs import Jobs
from hasched.core.placement import Placement
from hasched.core.pursuit import Pursuit
from hasched.core.ranks import Ranks
from hasched.core.reconciliation import Reconciliation
from hasched.core.requests import Request
from hasched.core.table import edit
from hasched.core.updates import Updates

Event = events.MesosEvent | Request

HALTED = (
    "Mesos has removed the framework and killed its tasks. The jobs are kept: "
    "run `hasched framework reset`, then `hasched resume`."
)


class Scheduler:
    def __init__(self, context: Context) -> None:
        self.context = context
        self._demand = Demand(context)
        attempts = Attempts(context, self._demand)
        self._absences = Absences(context, attempts)
        self.strays = context.strays
        self._reconciliation = Reconciliation(context)
        self._updates = Updates(context, attempts, self._absences, self._reconciliation)
        self._pursuit = Pursuit(context, attempts, self._absences, self._reconciliation)
        self._ranks = Ranks(context, attempts, self._demand, self._absences)
        self._jobs = Jobs(context, attempts, self._demand)
        self._placement = Placement(context, attempts, self._demand)
        self._commands = Commands(context, attempts, self._jobs, self._pursuit)
        self._jobs.reconsider_all()

    @property
    def next_deadline(self) -> float:
        agenda = self.context.agenda
        if self.context.subscription is None:
            return agenda.next_deadline
        parts = (agenda, self._placement, self._demand, self._reconciliation)
        return min(part.next_deadline for part in parts)

    def step(self, now: float, inbox: Iterable[Event]) -> Effects:
        context = self.context
        context.now = now
        context.effects = Effects()
        for event in inbox:
            self._receive(event)
        for subject in context.agenda.take(now, context.limits.reviews_per_step):
            # Setting a job aside ends new decisions, but not the kills that are stored already.
            if subject.job not in context.faults or isinstance(subject, AttemptSubject):
                context.guard(subject.job, self._review, subject)
        self._jobs.history.trim_cluster()
        if subscription := context.subscription:
            context.effects.stream = subscription.stream
            self._placement.answer_offers(subscription)
            self._demand.tell_master()
            self._reconciliation.send_questions()
        return context.effects

    def _receive(self, event: Event) -> None:
        match event:
            case events.Update():
                self._reconciliation.answered(event.task_id)
                self._updates.receive(event)
            case events.Offer():
                self._placement.offered(event)
            case Request():
                self.context.effects.answers.append((event, self._commands.answer(event)))
            case events.Rescinded(offer_id):
                self._placement.rescinded(offer_id)
            case events.MasterConfirmed(ticket):
                self._absences.master_confirmed(ticket)
            case events.Subscribed():
                self._change_stream(event)
                self._reconciliation.stream_changed()
                self._pursuit.renew(list(self.context.state.index.unsettled))
            case events.Unsubscribed():
                self._change_stream(None)
            case events.FrameworkRemoved():
                self._halt()

    def _review(self, subject: Subject) -> None:
        match subject:
            case RankSubject():
                self._ranks.review(subject)
            case AttemptSubject():
                self._pursuit.review(subject)
            case JobSubject(name):
                self._jobs.review(name)

    def _change_stream(self, subscription: events.Subscribed | None) -> None:
        self.context.subscription = subscription
        effects = self.context.effects
        effects.calls.clear()
        effects.confirm_master = 0
        effects.resubscribe = False
        self._placement.stream_changed()
        self._demand.stream_changed()
        # A claim to replace an attempt rested on what the last stream's master said.
        for task_id in self._absences.stream_changed():
            if attempt := self.context.state.attempts.get(task_id):
                self._demand.withdraw(attempt.job, attempt.run, attempt.rank)
                self.context.agenda.add(RankSubject(attempt.job, attempt.run, attempt.rank))

    def _halt(self) -> None:
        cluster = edit(self.context.state.cluster)
        cluster.halted = True
        self.context.state.put_cluster(cluster)
        self.strays.clear()
        self.context.note(HALTED, alarming=True)
