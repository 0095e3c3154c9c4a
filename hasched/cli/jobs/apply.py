"""`hasched apply`: from job files to a cluster that matches them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import click

from hasched.cli.jobs.plan import dependency_warnings, plan_all, show_plans
from hasched.cli.options.client import Deadline, job_files, json_option, with_client_and_deadline
from hasched.cli.options.namespace import in_namespace
from hasched.cli.options.variables import load_job_files, with_variables
from hasched.cli.output import terminal, wording
from hasched.cli.waiting import show_cluster_alerts, wait_for_chain, wait_for_service
from hasched.errors import Conflict

if TYPE_CHECKING:
    from hasched.client import Client
    from hasched.documents import AppliedJob, Plan
    from hasched.spec.files import JobFile
    from hasched.spec.job import Job


@dataclass(frozen=True)
class _Applied:
    spec: Job
    job: AppliedJob
    started: int | None  # the run that applying it started
    corrected: bool = False  # whether its present run took the new version


@click.command()
@job_files
@with_variables
@click.option(
    "--wait", is_flag=True, help="Exit 0 only once services are ready and runs have succeeded."
)
@click.option("--dry-run", is_flag=True, help="Show what would change and restart; apply nothing.")
@click.option(
    "--rerun", is_flag=True, help="Run each batch job or pipeline again, for its last run's time."
)
@json_option
@in_namespace
@with_client_and_deadline
def apply(
    client: Client,
    files: list[JobFile],
    assignments: tuple[str, ...],
    variable_files: tuple[str, ...],
    wait: bool,
    dry_run: bool,
    rerun: bool,
    as_json: bool,
    deadline: Deadline,
) -> None:
    """Make jobs match their files. `-` reads standard input.

    A mistake in any file, or a job that the cluster would refuse, applies none of the jobs. An
    unchanged job is left alone, and a changed batch job does not run again without --rerun, though
    a run that is stuck takes the change. This undoes a `scale`, but not a `stop`.

    --wait follows the runs that this starts through the jobs that come `after` them. It does not
    wait for a schedule, and it ends with 0 when canaries await `promote`.

    \b
    Examples:
      hasched apply examples/web.yaml --dry-run
      hasched apply examples/web.yaml --wait --timeout 2m
      hasched apply examples/variables/site.yaml --vars examples/variables/staging.yaml
    """
    from hasched.spec.dependencies import in_apply_order

    if dry_run and wait:
        raise click.UsageError("--dry-run applies nothing, so there is nothing to --wait for.")
    jobs = load_job_files(files, client.namespace, assignments, variable_files)
    in_order = in_apply_order(jobs)
    batch = {job.full_name: job for job in jobs if job.kind == "batch" and rerun}
    # A job that comes `after` another of these runs when that one succeeds, and not before.
    reruns = {name for name, job in batch.items() if batch.keys().isdisjoint(job.predecessors)}
    for warning in dependency_warnings(client, jobs):
        terminal.warn(warning)
    if dry_run:
        plans = {plan.full_job: plan for plan in plan_all(client, in_order, reruns)}
        _show_dry_run([plans[job.full_name] for job in jobs], as_json)
        return
    if len(jobs) > 1:
        _require_acceptance(plan_all(client, in_order, reruns))
    applied: dict[str, _Applied] = {}
    for job in in_order:
        applied[job.full_name] = _apply(client, job, job.full_name in reruns)
        if not as_json:
            terminal.say(_outcome(applied[job.full_name]))
    went_well = True
    if wait:
        show_cluster_alerts(client)
        predecessors_first = reversed(in_apply_order(jobs[::-1]))
        went_well = _wait(client, [applied[job.full_name] for job in predecessors_first], deadline)
    if as_json:
        answers = [applied[job.full_name].job for job in jobs]
        terminal.print_json([_refreshed(client, job) if wait else job for job in answers])
    if not went_well:
        raise click.exceptions.Exit(1)


def _show_dry_run(plans: Sequence[Plan], as_json: bool) -> None:
    if as_json:
        terminal.print_json(plans)
    else:
        show_plans(plans)
    if any(plan.refusal for plan in plans):
        raise click.exceptions.Exit(1)


def _require_acceptance(plans: Sequence[Plan]) -> None:
    """Applies none of the jobs if the leader would refuse any."""
    if refusals := dict.fromkeys(plan.refusal for plan in plans if plan.refusal):
        raise Conflict("\n".join([*refusals, "Nothing was applied."]))


def _apply(client: Client, spec: Job, rerun: bool) -> _Applied:
    job = client.apply(spec, rerun=rerun)
    if rerun:
        # The answer's `run` is an older one, if the new one is queued behind that.
        runs = [
            run.number for run in client.runs(job.full_name) if run.started_at <= job.updated_at
        ]
        return _Applied(spec, job, max(runs, default=job.run))
    if job.change == "updated" and job.run and job.last_run in ("pending", "running"):
        return _Applied(spec, job, None, client.run(job.full_name, job.run).version == job.version)
    return _Applied(spec, job, job.run if job.change == "created" else None)


def _wait(client: Client, applied: Sequence[_Applied], deadline: Deadline) -> bool:
    outcomes = []
    shown: set[tuple[str, int | None]] = set()
    for each in applied:
        spec, job = each.spec, each.job
        if job.kind == "service":
            outcomes.append(wait_for_service(client, job, deadline))
        elif number := each.started or (spec.runs_on_apply and job.run):
            # Printed before the wait, so that it also shows after a timeout.
            if (version := client.run(job.full_name, number).version) != job.version:
                terminal.remark(
                    f"{job.full_name}: run {number}, reported below, was of version {version}; "
                    f"version {job.version} has not run."
                )
            outcomes.append(wait_for_chain(client, job.full_name, number, deadline, shown))
    return all(outcomes)


def _outcome(applied: _Applied) -> str:
    job = applied.job
    line = f"{job.full_name}: {job.change}, version {job.version}"
    if job.kind == "service":
        return f"{line}; still stopped" if job.state == "stopped" else line
    if applied.started:
        return f"{line}; {wording.new_run(applied.started, job)}"
    if job.stopped:
        return f"{line}; still stopped, so `hasched start {job.full_name}` is needed before --rerun"
    if applied.corrected:
        return f"{line}; run {job.run} goes on with this version"
    if job.next_run_at:
        return f"{line}; next run at {wording.moment(job.next_run_at)}"
    if applied.spec.after:
        return f"{line}; runs after {', '.join(applied.spec.predecessors)}"
    if applied.spec.params is not None:
        return f"{line}; runs on `hasched trigger {job.full_name}`"
    return f"{line}; no new run without --rerun"


def _refreshed(client: Client, job: AppliedJob) -> AppliedJob:
    return job.model_copy(update=dict(client.job(job.full_name)))
