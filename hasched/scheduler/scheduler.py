"""The core's one entry point: events and the time go in; changed records and effects come out.

The caller's duties, on which every promise rests:

- Make one Scheduler for each epoch, on a state that holds the whole log.
- After each step, commit `state.uncommitted()` under the fence, and only then carry out the
  effects. If the commit fails, roll the state back and drop this Scheduler.
- Send calls in order, and only on the stream that the effects name.
- Step again at `next_deadline`, events or not.
"""

from collections.abc import Iterable

from hasched.ha.log.table import edit
from hasched.ha.mesos.session_events import (
    FrameworkRemoved,
    MasterConfirmed,
    Subscribed,
    Unsubscribed,
)
from hasched.ha.tasks.status import Update
from hasched.proto.records_pb2 import AGENT_UNREACHABLE, Cluster
from hasched.scheduler.commands import Commands
from hasched.scheduler.commands.cluster_commands import ClusterCommands
from hasched.scheduler.commands.job_commands import JobCommands
from hasched.scheduler.commands.stray_commands import StrayCommands
from hasched.scheduler.commands.task_commands import TaskCommands
from hasched.scheduler.context import Context
from hasched.scheduler.event_recorder import EventRecorder
from hasched.scheduler.jobs.jobs import Jobs
from hasched.scheduler.jobs.ranks import Ranks
from hasched.scheduler.jobs.task_owner import JobTasks
from hasched.scheduler.memory.launch_queue import LaunchQueue
from hasched.scheduler.memory.maintenance import ASK_AGAIN_AFTER_S
from hasched.scheduler.memory.subjects import (
    AttemptSubject,
    ExecutorSubject,
    JobSubject,
    MessageSubject,
    RankSubject,
    Subject,
    VolumeSubject,
)
from hasched.scheduler.model import inputs as events
from hasched.scheduler.model.effects import AnswerInverseOffer, Effects
from hasched.scheduler.model.requests import Request
from hasched.scheduler.model.task_ids import place_of
from hasched.scheduler.placement.gang_claims import Claims
from hasched.scheduler.placement.launching import Launcher
from hasched.scheduler.placement.offers import Offers
from hasched.scheduler.tasks.attempts import Attempts
from hasched.scheduler.tasks.executor_messages import ExecutorMessages
from hasched.scheduler.tasks.executors import Executors
from hasched.scheduler.tasks.teardown import FrameworkTeardown
from hasched.scheduler.tasks.volumes import Volumes

Event = events.MesosEvent | events.SecretsListed | Request


def why_halted(cluster: Cluster) -> str | None:
    if not cluster.halted:
        return None
    cause = "Mesos has removed the framework and killed its tasks."
    if cluster.tearing_down:
        cause = "The framework has been torn down."
    return f"{cause} The jobs are kept: run `hasched framework reset`, then `hasched resume`."


class Scheduler:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.strays = context.strays
        self.event_recorder = EventRecorder(context.state, context.limits, context.epoch)
        self._launch_queue = launch_queue = LaunchQueue(context)
        attempts = Attempts(context, launch_queue)
        self._volumes = volumes = Volumes(context, launch_queue)
        self._executors = executors = Executors(context, launch_queue)
        self._messages = ExecutorMessages(context)
        self._tasks = tasks = JobTasks(context, attempts, executors)
        self._tracker = tasks.tracker
        self._reconciliation = reconciliation = tasks.tracker.reconciliation
        self._strays = tasks.strays
        self._ranks = Ranks(context, attempts, launch_queue)
        self._jobs = jobs = Jobs(context, attempts, launch_queue)
        launcher = Launcher(context, attempts, launch_queue, volumes, executors)
        self._offers = Offers(context, launcher, Claims(context, launch_queue))
        self._teardown = FrameworkTeardown(context)
        self._commands = Commands(
            context,
            JobCommands(context, jobs, tasks, volumes),
            TaskCommands(context, attempts, self._messages),
            StrayCommands(context, attempts, jobs, reconciliation),
            ClusterCommands(context, jobs, tasks, volumes, launch_queue),
        )
        self._has_begun = False

    @property
    def next_deadline(self) -> float:
        work_queue = self.context.work_queue
        if self.context.subscription is None:
            return work_queue.next_deadline
        parts = (work_queue, self._offers, self._launch_queue, self._reconciliation, self._teardown)
        return min(part.next_deadline for part in parts)

    def step(self, now: float, inbox: Iterable[Event]) -> Effects:
        context = self.context
        context.now = now
        context.effects = Effects()
        if not self._has_begun:
            self._has_begun = True
            self._jobs.reconsider_all()
        for event in inbox:
            self._receive(event)
        for subject in context.work_queue.take(now, context.limits.reviews_per_step):
            # Setting a job aside ends new decisions, but not the calls that are due already.
            if subject.job not in context.faults or not isinstance(
                subject, JobSubject | RankSubject
            ):
                context.guard(subject.job, self._review, subject)
        self._jobs.history.trim_cluster()
        self._jobs.expiry.review()
        if subscription := context.subscription:
            context.effects.stream = subscription.stream
            self._offers.answer()
            self._launch_queue.tell_master()
            self._reconciliation.send_questions()
            self._teardown.review()
        effects = context.effects
        effects.ended = self.event_recorder.record_step(now, effects.set_aside, effects.writes)
        return effects

    def _receive(self, event: Event) -> None:
        match event:
            case Update():
                if event.reason == AGENT_UNREACHABLE:
                    self.context.offer_cache.lose(event.agent_id)
                self._tracker.receive(event)
            case events.Offer():
                self.context.maintenance.offered(event, self.context.now)
                self._offers.offered(event)
            case Request():
                self.context.effects.answers.append((event, self._commands.answer(event)))
            case events.ExecutorMessage():
                self._messages.receive(event)
            case events.ExecutorEnded(executor_id):
                self._executors.ended(executor_id)
            case events.OperationUpdate():
                self._volumes.receive(event)
            case events.Rescinded(offer_id):
                self._offers.rescinded(offer_id)
            case events.InverseOffer():
                self._answer_inverse_offer(event)
            case MasterConfirmed(ticket):
                self._tracker.master_confirmed(ticket)
                self._strays.master_confirmed(ticket)
            case Subscribed():
                self._change_stream(event)
                self._resume()
            case Unsubscribed():
                self._change_stream(None)
            case FrameworkRemoved():
                self._halt()
            case events.SecretsListed(names):
                self.context.prerequisites.secrets = names
                self._jobs.reconsider_secrets()

    def _review(self, subject: Subject) -> None:
        match subject:
            case RankSubject():
                self._ranks.review(subject)
            case AttemptSubject():
                self._tasks.review(subject)
            case JobSubject(name):
                self._jobs.review(name)
            case MessageSubject():
                self._messages.review(subject)
            case VolumeSubject():
                self._volumes.review(subject)
            case ExecutorSubject():
                self._executors.review(subject)

    def _answer_inverse_offer(self, offer: events.InverseOffer) -> None:
        context, state = self.context, self.context.state
        if context.maintenance.announce(offer.agent_id, offer.window, context.now):
            self._jobs.review_those_on(offer.agent_id)
        tasks = [state.attempts[task_id] for task_id in state.index.on_agent.of(offer.agent_id)]
        can_leave = not any(task.volume_id or task.job in context.moves.searches for task in tasks)
        context.effects.calls.append(AnswerInverseOffer(offer.id, can_leave, ASK_AGAIN_AFTER_S))

    def _change_stream(self, subscription: Subscribed | None) -> None:
        self.context.session.change_stream(subscription)
        self._offers.stream_changed()
        self._launch_queue.stream_changed()
        self._strays.stream_changed()
        # A claim to replace a task rested on what the last stream's master said.
        for task_id in self._tracker.stream_changed():
            if place := place_of(task_id):
                self._launch_queue.withdraw(*place)
                self.context.review_rank_of(task_id)

    def _resume(self) -> None:
        """Starts afresh on all that calls on an earlier stream may have left undone."""
        self.context.subscribed_at = self.context.now
        self._reconciliation.restart(self.context.after_head_start)
        self._jobs.review_all()
        self._volumes.renew()
        self._executors.renew()
        self._messages.renew()
        self._tasks.renew(list(self.context.state.index.unsettled))

    def _halt(self) -> None:
        cluster = edit(self.context.state.cluster)
        cluster.halted = True
        self.context.state.put_cluster(cluster)
        for task_id in list(self.strays):
            self.strays.delete(task_id)
        self.context.note(why_halted(cluster) or "", alarming=True, reason="framework_removed")
