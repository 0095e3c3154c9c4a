"""Bugs in intervals, deadlines, backoff and expiry, with the features and rules to catch them."""

from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from chaos.sim.patching import Bug, around
from hasched.ha.log.table import edit
from hasched.proto.records_pb2 import Attempt, Job
from hasched.scheduler.commands import job_commands
from hasched.scheduler.jobs import expiry
from hasched.scheduler.model.state import State
from hasched.scheduler.tasks import attempts
from hasched.scheduler.transaction import Transaction
from hasched.spec.sections.backoff import Backoff


def an_interval_that_an_edit_starts_afresh() -> AbstractContextManager[object]:
    def admit(real: Any, txn: Transaction, job: Job, spec: Any, **options: Any) -> None:
        real(txn, job, spec, **options)
        if job.version and spec.schedule and spec.schedule.every:
            job.scheduled_through = txn.now + spec.schedule.every.seconds

    return around(job_commands, "_admit_next_spec", admit)


def a_launch_that_counts_as_a_start() -> AbstractContextManager[object]:
    def meet(real: Any, state: State, attempt: Attempt) -> None:
        attempt = edit(attempt)
        attempt.may_have_started = True
        real(state, attempt)

    return around(attempts, "_meet_start_deadline", meet)


def a_backoff_that_does_not_grow() -> AbstractContextManager[object]:
    return patch.object(Backoff, "delay_after", lambda backoff, _: backoff.first)


def an_expiry_that_counts_from_the_apply() -> AbstractContextManager[object]:
    return around(
        expiry, "_idle_since", lambda real, state, job: real(state, job) and job.created_at
    )


TARGETS: dict[Bug, tuple[str, str]] = {
    an_interval_that_an_edit_starts_afresh: ("intervals", "Intervals stay put"),
    a_launch_that_counts_as_a_start: ("intervals", "No run starts late"),
    a_backoff_that_does_not_grow: ("backoffs", "Retries wait"),
    an_expiry_that_counts_from_the_apply: ("expiry", "Jobs expire when due"),
}
