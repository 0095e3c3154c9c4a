"""Bugs in the job scheduler and in `hasched.ha` that the judge must catch."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from chaos.sim.jobs import (
    planted_containers,
    planted_on_request,
    planted_sharing,
    planted_task_groups,
    planted_timing,
    planted_traffic,
)
from chaos.sim.patching import Bug, around, kills_sent_once, name_of, sent_before_commit
from hasched.envelope import Envelope
from hasched.ha.log.fence import Fence
from hasched.ha.log.table import edit
from hasched.ha.mesos.subscription import Subscription
from hasched.ha.tasks.calls import Reconcile
from hasched.ha.tasks.reconciliation import Reconciliation
from hasched.ha.tasks.status import Report, Update
from hasched.ha.tasks.updates import UpdateReceiver
from hasched.ha.zookeeper.interface import Check
from hasched.proto.records_pb2 import GANG_BROKEN, Attempt, Job
from hasched.proto.scheduler_pb2 import Call
from hasched.scheduler.batch import corrections, cron, runs
from hasched.scheduler.batch.pipelines import Join
from hasched.scheduler.commands import job_commands
from hasched.scheduler.commands.dispatch import Commands
from hasched.scheduler.jobs.expiry import Expiry
from hasched.scheduler.jobs.ranks import Ranks
from hasched.scheduler.memory.maintenance import ClosedAgents
from hasched.scheduler.memory.prerequisites import Prerequisites
from hasched.scheduler.model.groups import PlacementCounts
from hasched.scheduler.placement import choosing
from hasched.scheduler.placement.fitting import Fit
from hasched.scheduler.placement.replacements import RoomCheck
from hasched.scheduler.scheduler import Scheduler
from hasched.scheduler.services import rolling, rollouts
from hasched.scheduler.services.budget import DisruptionBudget
from hasched.scheduler.services.goal import Goal
from hasched.scheduler.tasks import attempts, members, volume_growth
from hasched.scheduler.tasks.executor_messages import ExecutorMessages
from hasched.scheduler.tasks.executors import Executors
from hasched.scheduler.tasks.strays import StrayTracker
from hasched.scheduler.tasks.volumes import Volumes
from hasched.scheduler.transaction import Transaction
from hasched.server.application import JobController
from hasched.server.feed import Feed
from hasched.server.webhooks.delivery import Delivery

TARGETS: dict[Bug, tuple[str, str]] = (
    planted_on_request.TARGETS | planted_sharing.TARGETS | planted_timing.TARGETS
)
TARGETS |= planted_task_groups.TARGETS
TARGETS |= planted_containers.TARGETS
TARGETS |= planted_traffic.TARGETS
BUGS: dict[str, Bug] = {name_of(plant): plant for plant in TARGETS}
RANDOM = "random faults"  # as a target: ordinary seeds, with no feature or incident chosen


def bug(plant: Bug) -> Bug:
    BUGS[name_of(plant)] = plant
    return plant


def bug_in(script: str, rule: str) -> Callable[[Bug], Bug]:
    """One that this feature or incident must bring out, and this rule must catch."""

    def register(plant: Bug) -> Bug:
        TARGETS[plant] = script, rule
        return bug(plant)

    return register


@bug
def no_fence() -> AbstractContextManager[object]:
    def write(real: Any, fence: Fence, operations: Any) -> Any:
        fence._check = Check(fence.store.epoch)
        return real(fence, operations)

    return around(Fence, "write", write)


@bug
def no_predecessor_check_on_append() -> AbstractContextManager[object]:
    def write(real: Any, fence: Fence, operations: Any) -> Any:
        log = fence.store.log
        kept = [op for op in operations if not (isinstance(op, Check) and op.path.startswith(log))]
        return real(fence, kept)

    return around(Fence, "write", write)


@bug
def launch_before_commit() -> AbstractContextManager[object]:
    return sent_before_commit(JobController, Call.ACCEPT)


@bug
def acknowledge_before_commit() -> AbstractContextManager[object]:
    return sent_before_commit(JobController, Call.ACKNOWLEDGE)


@bug_in("subscribe_overtaken_by_a_takeover", "Nothing lost")
def no_write_after_subscribing() -> AbstractContextManager[object]:
    async def subscribe(real: Any, subscription: Subscription[Any], url: str) -> None:
        fence = subscription._fence
        writes = [fence]

        async def first_write_only() -> None:
            if writes:
                await writes.pop()()

        with patch.object(subscription, "_fence", first_write_only):
            await real(subscription, url)

    return around(Subscription, "_subscribe", subscribe)


@bug
def no_deduplication_of_requests() -> AbstractContextManager[object]:
    def answer(real: Any, commands: Commands, request: Any, wording: Any) -> Any:
        commands.txn.state.receipts.delete(request.key)
        return real(commands, request, wording)

    return around(Commands, "answer", answer)


@bug
def no_deduplication_of_updates() -> AbstractContextManager[object]:
    return patch.object(UpdateReceiver, "_is_repeat", lambda *_: False)


@bug
def a_new_framework_id_on_takeover() -> AbstractContextManager[object]:
    by_epoch = property(lambda self: f"framework-{self._leadership.epoch}")
    return patch.object(JobController, "_framework_id", by_epoch)


@bug
def no_reconciliation() -> AbstractContextManager[object]:
    def send_questions(real: Any, reconciliation: Reconciliation) -> None:
        real(reconciliation)
        calls = reconciliation._transaction.effects.calls
        calls[:] = [call for call in calls if not isinstance(call, Reconcile)]

    return around(Reconciliation, "send_questions", send_questions)


@bug
def reconciling_without_the_agent_id() -> AbstractContextManager[object]:
    def send_questions(real: Any, reconciliation: Reconciliation) -> None:
        real(reconciliation)
        for call in reconciliation._transaction.effects.calls:
            if isinstance(call, Reconcile):
                call.tasks = [(task_id, "") for task_id, _ in call.tasks]

    return around(Reconciliation, "send_questions", send_questions)


@bug
def a_kill_sent_only_once() -> AbstractContextManager[object]:
    return kills_sent_once()


@bug_in(RANDOM, "No double start")
def a_stray_dropped_when_it_is_unreachable() -> AbstractContextManager[object]:
    return patch.object(
        StrayTracker, "_mark_unreachable", lambda self, stray: self._forget(stray.id)
    )


@bug_in(RANDOM, "No double start")
def a_lingering_task_dropped_when_it_is_unreachable() -> AbstractContextManager[object]:
    def amend(real: Any, updates: UpdateReceiver, attempt: Attempt, update: Update) -> None:
        real(updates, attempt, update)
        if update.report is Report.UNREACHABLE:
            attempt.lingering = False

    return around(UpdateReceiver, "_amend", amend)


@bug_in("restores", "No double start")
def strays_that_only_one_leader_knows() -> AbstractContextManager[object]:
    def step(real: Any, scheduler: Scheduler, *args: Any) -> Any:
        strays = scheduler._txn.state.strays
        for task_id in [] if scheduler._has_begun else list(strays):
            strays.delete(task_id)
        return real(scheduler, *args)

    return around(Scheduler, "step", step)


@bug_in("rollouts", "Services stay up")
def a_rollout_that_ignores_max_unavailable() -> AbstractContextManager[object]:
    return patch.object(DisruptionBudget, "floor", 0)


@bug_in("scaling", "Services stay up")
def a_scale_down_that_keeps_the_broken_ranks() -> AbstractContextManager[object]:
    return patch.object(DisruptionBudget, "removals", lambda *_, **__: rolling.MAX_STOPS_PER_REVIEW)


@bug_in("scaling", "Services stay up")
def a_rollout_that_relies_on_a_task_at_once() -> AbstractContextManager[object]:
    return patch.object(Goal, "_min_ready_s", lambda *_: 0)


@bug_in("scaling", "Lost tasks come back working")
def a_lost_task_replaced_by_the_failed_version() -> AbstractContextManager[object]:
    return patch.object(Goal, "falls_back", lambda *_: False)


@bug_in("drains", "Services stay up")
def a_drain_that_looks_for_no_room() -> AbstractContextManager[object]:
    return patch.object(RoomCheck, "has_room", lambda *_: True)


@bug_in("corrections", "Corrections take effect")
def a_correction_that_reaches_no_open_run() -> AbstractContextManager[object]:
    return patch.object(corrections, "stuck_runs", lambda *_, **__: [])


@bug_in("corrections", "Corrections take effect")
def a_service_that_keeps_asking_for_its_first_version() -> AbstractContextManager[object]:
    def version_for(real: Any, goal: Goal, rank: int) -> Any:
        return real(goal, rank) if goal.job.most_placed else min(goal.index.specs)

    return around(Goal, "version_for", version_for)


@bug_in("broken_hosts", "Retries go elsewhere")
def a_retry_that_forgets_where_it_failed() -> AbstractContextManager[object]:
    return patch.object(choosing, "failed_on", lambda _: ())


@bug_in("timeout_on_a_host_that_never_returns", "Timeouts end ranks")
def a_timeout_that_needs_its_agent() -> AbstractContextManager[object]:
    return patch.object(Ranks, "_has_timed_out_unseen", lambda *_: False)


@bug_in("reruns", "One run after each run")
def a_join_that_ignores_a_rerun() -> AbstractContextManager[object]:
    return patch.object(Join, "skipped_for", lambda *_: [])


@bug_in("history", "Applied once")
def a_request_key_evicted_before_its_time() -> AbstractContextManager[object]:
    return patch.object(Commands, "_retention_s", lambda *_: 0)


@bug_in("history", "No double start")
def an_expired_job_that_runs_again() -> AbstractContextManager[object]:
    return around(
        Expiry, "restore_run", lambda real, expiry, job, **_: real(expiry, job, rerun=True)
    )


@bug_in("rollouts", "Rollouts keep their limits")
def a_rollout_that_ignores_max_surge() -> AbstractContextManager[object]:
    def review(real: Any, update: rolling.RollingUpdate) -> None:
        real(update)
        for attempt in list(update._serving()) if update._goal.spec.update.max_surge else ():
            update._surge(attempt)

    return around(rolling.RollingUpdate, "review", review)


@bug_in("rollouts", "Canaries go first")
def every_rank_a_canary() -> AbstractContextManager[object]:
    return patch.object(Goal, "version_for", lambda goal, rank: goal.job.version)


@bug_in("needs", "Dependents wait")
def a_launch_that_waits_for_no_service() -> AbstractContextManager[object]:
    return patch.object(Prerequisites, "first_missing", lambda *_: None)


@bug_in("gangs", "Gangs go together")
def a_gang_retried_before_its_members_are_over() -> AbstractContextManager[object]:
    def stop(real: Any, txn: Transaction, attempt: Attempt, reason: int) -> None:
        real(txn, attempt, reason)
        if reason == GANG_BROKEN and (rank := txn.state.rank_held_by(attempt)):
            rank = edit(rank)
            rank.holder = ""
            txn.state.put_rank(rank)

    return around(attempts, "stop", stop)


@bug_in("schedules", "One run for each instant")
def a_cron_position_that_is_not_stored() -> AbstractContextManager[object]:
    remembered: dict[tuple[int, str], float] = {}

    def tick(real: Any, txn: Transaction, job: Job, schedule: Any) -> Any:
        key, stored = (txn.view.epoch, job.name), job.scheduled_through
        job.scheduled_through = remembered.get(key, stored)
        replaced = real(txn, job, schedule)
        remembered[key], job.scheduled_through = job.scheduled_through, stored
        return replaced

    return around(cron, "tick", tick)


@bug_in("pipelines", "One run after each run")
def a_follower_not_told_of_failures() -> AbstractContextManager[object]:
    def tell(real: Any, txn: Transaction, run: Any) -> None:
        if run.succeeded:
            real(txn, run)

    return around(runs, "tell_followers", tell)


@bug_in("volumes", "Nothing stays reserved")
def a_volume_forgotten_before_its_release_is_confirmed() -> AbstractContextManager[object]:
    def release(real: Any, volumes: Volumes, volume: Any, offered: Any) -> Any:
        call = real(volumes, volume, offered)
        volumes._delete(call.volume)
        return call

    return around(Volumes, "release", release)


@bug_in("members", "Members find each other")
def members_that_join_one_by_one() -> AbstractContextManager[object]:
    return patch.object(members, "waits_until", lambda *_: 0)


@bug_in("members", "Members update in rank order")
def members_updated_from_the_highest_rank() -> AbstractContextManager[object]:
    return around(rolling.RollingUpdate, "_serving", lambda real, it: reversed([*real(it)]))


@bug_in("members", "Volumes grow once")
def volumes_that_never_grow() -> AbstractContextManager[object]:
    return patch.object(volume_growth, "lacking", lambda *_: [])


@bug_in("members", "Stopped ranks stay stopped")
def stopped_ranks_forgotten_by_an_update() -> AbstractContextManager[object]:
    def begin(real: Any, view: Any, job: Job) -> None:
        del job.stopped_ranks[:]
        real(view, job)

    return around(rollouts, "begin", begin)


@bug_in("volumes", "Data stays")
def a_delete_that_always_purges() -> AbstractContextManager[object]:
    return around(
        job_commands, "_delete", lambda real, txn, name, _, force: real(txn, name, True, force)
    )


@bug_in("executors", "Messages arrive once")
def no_deduplication_of_messages() -> AbstractContextManager[object]:
    def open_envelope(
        real: Any, messages: ExecutorMessages, attempt: Attempt, envelope: Envelope
    ) -> None:
        if 0 < envelope.number <= attempt.received:
            messages._store(attempt, envelope.data, envelope.number)
        real(messages, edit(attempt), envelope)

    return around(ExecutorMessages, "_receive_envelope", open_envelope)


@bug_in("executors", "No executor is left")
def an_executor_never_shut_down() -> AbstractContextManager[object]:
    return patch.object(Executors, "_shut_down", lambda *_: None)


@bug_in("constraints", "Constraints hold")
def constraints_that_count_no_stored_task() -> AbstractContextManager[object]:
    return patch.object(PlacementCounts, "count_values", lambda *_: None)


@bug_in("constraints", "Constraints hold")
def a_surge_beside_any_ranks_task() -> AbstractContextManager[object]:
    def count(real: Any, fit: Fit, attribute: str, value: str | None) -> int:
        return 0 if fit.spec.update.surge_in_place else int(real(fit, attribute, value))

    return around(Fit, "_with_value", count)


@bug_in("drains", "Closed hosts get no task")
def a_drain_that_is_only_stored() -> AbstractContextManager[object]:
    return patch.multiple(
        ClosedAgents, why_no_launch=lambda *_: None, must_be_left=lambda *_: False
    )


@bug_in("rollouts", "Events form one history")
def events_served_before_their_commit() -> AbstractContextManager[object]:
    latest = property(lambda feed: feed._replica.log.state.events.last_id)
    return patch.object(Feed, "_last_id", latest)


@bug_in("webhooks", "Webhooks get each event")
def a_webhook_position_that_moves_before_delivery() -> AbstractContextManager[object]:
    def deliver(real: Any, delivery: Delivery, backlog: Any) -> Any:
        delivery.progress.position = backlog.through
        return real(delivery, backlog)

    return around(Delivery, "_deliver", deliver)
