"""A few words on what is wrong with a job, cheap enough for every row of a list."""

from itertools import islice

from hasched.documents import JobStatus
from hasched.ha.tasks.lifecycle import SUCCEEDED, reason_name
from hasched.proto.records_pb2 import EXITED, INIT_FAILED, Attempt
from hasched.scheduler.model.lifecycle import is_failure
from hasched.scheduler.model.task_groups import failed_step
from hasched.scheduler.model.task_ids import claim_key
from hasched.scheduler.namespaces.quota import shortfall_to_replace
from hasched.scheduler.placement.fitting import Fit
from hasched.scheduler.view import View
from hasched.spec.job import Job as Spec
from hasched.views import words
from hasched.views.visibility import MayRead, no_other
from hasched.views.why import task_groups
from hasched.views.why.launch_blockers import barred, launch_blocker
from hasched.views.why.preemption import preemptors
from hasched.views.why.quotas import shortfall_of
from hasched.views.why.readiness import is_held_by_ready_check
from hasched.views.why.roles import as_judged

OFFERS_TESTED = 30
RANKS_TESTED = 10


def hint(view: View, status: JobStatus, may_read: MayRead = no_other) -> str | None:
    if status.stopped or status.deleting or status.fault:
        return None
    counts, index = status.counts, view.state.index.jobs[status.full_name]
    if view.state.index.strays_of(status.full_name, status.run or 0):
        return "has strays"
    if index.held_runs():
        return "held"
    if barred(view, view.state.jobs[status.full_name]):
        return "not allowed by its namespace"
    if of_members := _of_members(view, status.full_name):
        return of_members
    is_short = counts.ready < counts.wanted if status.kind == "service" else counts.waiting > 0
    if not (is_short or counts.failed or counts.unreachable or status.state == "updating"):
        last = index.results.last if status.kind == "batch" and not index.open_runs else None
        if last and last.skipped and index.results.skipped:
            return f"skipped: {reason_name(last.skipped)}".replace("_", " ")
        return None
    spec = index.readable(index.runs[status.run].version if status.run else status.version)
    if counts.waiting and spec and (wait := launch_blocker(view, spec)):
        return f"needs {wait.job}" if wait.job else wait.reason.replace("_", " ")
    if status.stopped_ranks and not counts.waiting:
        return f"{words.ranks(status.stopped_ranks)} stopped"
    if counts.unreachable:
        return "agent unreachable"
    if sharing := _quota_or_preemption(view, status, may_read):
        return sharing
    last_id = next(reversed(index.lingering or index.ended), None)
    if last_id and (failure := _failure(view, status, view.state.attempts[last_id])):
        return failure
    if index.lingering_in(status.run or 0) and counts.waiting:
        return "awaits an old task's end"
    if status.full_name in view.waiting.searches:
        return _no_room(view, spec)
    if status.rollout and status.rollout.state == "awaiting_promotion":
        return "awaits promotion"
    if status.kind == "service" and counts.ready < counts.running:
        live = (view.state.attempts[task] for task in islice(index.live, RANKS_TESTED))
        is_ready_check = (spec and spec.ready and not spec.health) or any(
            map(is_held_by_ready_check, live)
        )
        return f"awaits its {'ready' if is_ready_check else 'health'} check"
    is_started = counts.launching + counts.running > 0
    if counts.waiting and not (is_started and spec and spec.parallelism):
        return _no_room(view, spec)
    return None


def _of_members(view: View, job: str) -> str | None:
    for attempt in task_groups.groups_of(view, job, RANKS_TESTED):
        if ended := next(task_groups.failing_sidecars(view, attempt), None):
            return f"sidecar {ended.member} failed"
        if step := task_groups.running_step(attempt):
            return f"runs init step {step.member}"
    return None


def _quota_or_preemption(view: View, status: JobStatus, may_read: MayRead) -> str | None:
    state, name, run = view.state, status.full_name, status.run or 0
    index = state.index.jobs[name]
    version = index.runs[run].version if run else status.version
    if claim := state.claims.get(claim_key(name, run, version)):
        if claim.slots:
            return "preempting"
        if claim.not_before > view.now:
            return "its claim lapsed"
    vacant = state.ranks_in(name, run, islice(index.of_run(run).vacant, RANKS_TESTED))
    if other := next((rank.preempted_by for rank in vacant if rank.preempted_by), None):
        return f"preempted by {preemptors(name, [other], may_read)}"
    shortfall = None
    if queue := view.waiting.find(name, run, version):
        shortfall = shortfall_of(state, queue)
    elif search := view.waiting.searches.get(name):
        task_id, version = next(iter(search.versions.items()))
        old = state.attempts.get(task_id)
        shortfall = shortfall_to_replace(state, old, version) if old else None
    return f"awaits quota: {shortfall.resource} {shortfall.bound}" if shortfall else None


def _no_room(view: View, spec: Spec | None) -> str:
    """If none of the latest offers fits, this names the test that the nearest of them failed."""
    latest = [offer for offer in islice(view.offers.newest_first(), OFFERS_TESTED) if offer.id]
    if spec is None or spec.volumes:
        return "awaits room"
    fit = Fit(view, spec.full_name, spec)
    groups = fit.rejections(as_judged(view, fit, offer) for offer in latest)
    if groups.get(None) or not (failed := list(filter(None, groups))):
        return "awaits room"
    return f"no offer fits: {failed[-1].subject or failed[-1].test}"


def _failure(view: View, status: JobStatus, last: Attempt) -> str | None:
    is_present = last.run == status.run if status.run else last.version == status.version
    if not is_present or not is_failure(last):
        return None
    is_exit = last.reason == EXITED and (last.exit_code or last.state == SUCCEEDED)
    cause = f"exit code {last.exit_code}" if is_exit else reason_name(last.reason) or "failed"
    if last.reason == INIT_FAILED and (step := failed_step(last)):
        cause = f"init step {step.member}"
    rank = view.state.rank(last.job, last.run, last.rank)
    times = f", {rank.failures} times" if rank and rank.failures > 1 else ""
    return f"failed: {cause.replace('_', ' ')}{times}"
