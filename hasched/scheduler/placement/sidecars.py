"""Starts a sidecar again beside its running task, once its back-off is over.

Mesos frees a sidecar's resources when it ends, so a restart needs an offer from the same agent.
Sidecars get those offers first, and hasched keeps its other tasks off their room meanwhile.
"""

from collections.abc import Callable, Sequence
from functools import partial

from hasched.ha.log.table import edit
from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.memory.launch_queue import why_nothing_launches
from hasched.scheduler.memory.subjects import RecordSubject
from hasched.scheduler.model import params
from hasched.scheduler.model.effects import Launch
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.model.lookup import timezone_of
from hasched.scheduler.model.resources import Requirements
from hasched.scheduler.model.task_groups import sidecars_down
from hasched.scheduler.model.task_ids import key_matches
from hasched.scheduler.placement.launching import Placed
from hasched.scheduler.tasks import attempts, group_members, members
from hasched.scheduler.transaction import Transaction
from hasched.scheduler.view import View
from hasched.spec.job import Job as Spec

# An offer that came too early or too small was declined for long, so it is asked for again.
ASK_AGAIN_S = 5.0

PlaceUnderGuard = Callable[[str, Callable[[Placed], None]], bool]


def ask_for_room(txn: Transaction, attempt: Attempt) -> None:
    """Part of the attempt's review."""
    subject, spec = (
        RecordSubject(attempt.job, "attempt", attempt.id),
        group_members.spec_of(txn, attempt),
    )
    txn.launch_queue.cancel_offer_request(request := f"{attempt.id}/sidecars")
    due = [txn.is_due_or_wait(last.restart_at, subject) for last in sidecars_down(attempt)]
    if spec and any(due):
        if not why_not_restart(txn.view, spec):
            txn.launch_queue.request_offers(request, txn.view.prerequisites.role_of(spec))
        txn.work_queue.add_at(txn.now + ASK_AGAIN_S, subject)


def why_not_restart(view: View, spec: Spec) -> str | None:
    if cause := why_nothing_launches(view.state.cluster):
        return "the cluster is paused" if cause == "paused" else "strays are being looked for"
    if spec.full_name in view.faults:
        return "the job is set aside"
    missing = view.prerequisites.first_missing(spec)
    return missing.detail if missing else None


def remember_executor(txn: Transaction, launch: Launch) -> None:
    """Mesos refuses a restart that describes the executor in any other way than its launch did."""
    attempt = edit(txn.state.attempts[launch.attempt.id])
    attempt.executor_info = launch.executor_info
    txn.state.attempts.amend(attempt.id, attempt)


class SidecarRestarts:
    def __init__(self, txn: Transaction, place_under_guard: PlaceUnderGuard) -> None:
        self._txn = txn
        self._place_under_guard = place_under_guard
        self._down_on = txn.state.index.sidecars_down_on
        self._served: set[str] = set()  # the last round's offers, some of which may be kept

    def serve(self, offers: Sequence[Offer]) -> None:
        offers = [offer for offer in offers if offer.agent_id in self._down_on]
        for offer in offers:
            for task_id in (
                () if offer.id in self._served else list(self._down_on.of(offer.agent_id))
            ):
                job = self._txn.state.attempts[task_id].job
                self._place_under_guard(job, partial(self._serve, offer, task_id))
        self._served = {offer.id for offer in offers}

    def _serve(self, offer: Offer, task_id: str, placed: Placed) -> None:
        txn, attempt = self._txn, self._txn.state.attempts[task_id]
        spec = group_members.spec_of(txn, attempt)
        if spec is None or offer.role != txn.view.prerequisites.role_of(spec):
            return
        # Naming an executor that has ended would start a new one, with the sidecar alone in it.
        may_start = attempt.id in offer.executor_ids and not why_not_restart(txn.view, spec)
        restart_at = {last.member: last.restart_at for last in sidecars_down(attempt)}
        for sidecar in (each for each in spec.sidecars if each.name in restart_at):
            required = Requirements((), (), spec.resources_from).plus(sidecar.resources)
            if (
                _take(offer, attempt, required)
                and may_start
                and restart_at[sidecar.name] <= txn.now
            ):
                attempt = edit(attempt)
                record = group_members.add_launch(txn, attempt, sidecar)
                attempts.put(txn, attempt)
                placed.append((offer, _restart(txn.view, attempt, spec, record)))


def _restart(view: View, attempt: Attempt, spec: Spec, sidecar: Attempt) -> Launch:
    """The sidecar gets the variables that a task of this rank would get now."""
    state, addresses = view.state, view.prerequisites.addresses_for(spec)
    job, index = state.jobs[attempt.job], state.index.jobs[attempt.job]
    run, services = index.runs.get(attempt.run), addresses.variables if addresses else {}
    if volume := state.volumes.get(attempt.volume_id):
        services = {**services, **members.peers(state, job, spec).variables}
    launch = Launch(attempt, spec, run.size if run else job.instances, services, restarted=sidecar)
    launch.volume, launch.params = volume, params.for_tasks(spec, run) if run else {}
    if run and run.scheduled_at:
        launch.scheduled_at, launch.timezone = run.scheduled_at, timezone_of(state, spec)
    if run and run.gang:
        of_run = (
            t for t, key in (index.live | index.ended).items() if key_matches(key, run.number)
        )
        tasks = map(state.attempts.__getitem__, of_run)
        launch.gang = sorted((t for t in tasks if t.number == attempt.number), key=lambda t: t.rank)
    return launch


def _take(offer: Offer, attempt: Attempt, required: Requirements) -> bool:
    """Takes as much as the offer has, first from the rank's reservation. True if that is all."""
    reserved, has_all = offer.volume_resources.get(attempt.volume_id), True
    for name, amount in required.scalars:
        if reserved and (share := min(amount, reserved.scalars.get(name, 0))):
            reserved.scalars[name] -= share
            amount -= share
        if share := min(amount, offer.resources.free(name, required.source)):
            offer.resources.take(Requirements(((name, share),), (), required.source), [])
        has_all &= share == amount
    return has_all
