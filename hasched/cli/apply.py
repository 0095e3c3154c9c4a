"""`hasched apply`: from job files to a cluster that matches them."""

import click

from hasched.cli import terminal
from hasched.cli.options import Deadline, job_files, json_option, with_client_and_deadline
from hasched.cli.waiting import show_cluster_alerts, wait_until_settled
from hasched.client import Client
from hasched.documents import AppliedJob
from hasched.errors import Conflict
from hasched.spec.files import JobFile, load_jobs
from hasched.spec.job import Job


@click.command()
@job_files
@click.option("--wait", is_flag=True, help="Exit 0 only once services run and runs have succeeded.")
@click.option("--rerun", is_flag=True, help="Start one more run of each batch job that exists.")
@json_option
@with_client_and_deadline
def apply(
    client: Client, files: list[JobFile], wait: bool, rerun: bool, as_json: bool, deadline: Deadline
) -> None:
    """Make jobs match their files. `-` reads standard input.

    A mistake in any file applies none of the jobs. An unchanged job is left alone, and a changed
    batch job does not run again without --rerun. This undoes a `scale`, but not a `stop`.

    \b
    Example:
      hasched apply examples/web.yaml --wait --timeout 2m
    """
    jobs = load_jobs(*files)
    if len(jobs) > 1:
        _refuse_conflicts(client, jobs)
    applied = []
    for job in jobs:
        applied.append(client.apply(job, rerun=rerun and job.kind == "batch"))
        if not as_json:
            terminal.say(_outcome(applied[-1], rerun))
    went_well = True
    if wait:
        show_cluster_alerts(client)
        outcomes = [_wait(client, job, deadline) for job in applied]
        went_well = all(outcomes)
    if as_json:
        terminal.print_json([_refreshed(client, job) if wait else job for job in applied])
    if not went_well:
        raise click.exceptions.Exit(1)


def _wait(client: Client, job: AppliedJob, deadline: Deadline) -> bool:
    # Said first, so that it also stands above a time-out.
    if job.run and (version := client.run(job.name, job.run).version) != job.version:
        terminal.remark(
            f"{job.name}: run {job.run}, reported below, was of version {version}; "
            f"version {job.version} has not run."
        )
    return wait_until_settled(client, job.name, job.run, deadline)


def _refuse_conflicts(client: Client, jobs: list[Job]) -> None:
    """The leader would refuse these too, but only after the jobs before them were applied."""
    existing = {job.name: job for job in client.jobs()}
    for job in jobs:
        present = existing.get(job.name)
        if present and present.deleting:
            raise Conflict(f"{job.name} is still being deleted; nothing was applied")
        if present and present.kind != job.kind:
            raise Conflict(
                f"{job.name} is a {present.kind} job, and its kind cannot change; delete it "
                "first. Nothing was applied."
            )


def _outcome(job: AppliedJob, rerun: bool) -> str:
    line = f"{job.name}: {job.change}, version {job.version}"
    if job.kind == "batch" and (rerun or job.change == "created"):
        return f"{line}; run {job.run} started"
    if job.kind == "batch" and job.stopped:
        return f"{line}; still stopped, so `hasched start {job.name}` is needed before --rerun"
    if job.kind == "batch":
        return f"{line}; no new run without --rerun"
    return f"{line}; still stopped" if job.state == "stopped" else line


def _refreshed(client: Client, job: AppliedJob) -> AppliedJob:
    return AppliedJob(**client.job(job.name).model_dump(), change=job.change)
