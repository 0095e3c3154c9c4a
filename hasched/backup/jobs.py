"""Checks the invariants between the job scheduler's records, for a whole store or backup."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

from hasched.errors import InvalidJob
from hasched.ha.tasks.lifecycle import OVER
from hasched.scheduler.commands.stored_format import FORMAT_2
from hasched.scheduler.model.state import State, key_of, rank_key
from hasched.scheduler.model.task_ids import claim_key
from hasched.spec.names import DEFAULT_NAMESPACE, namespace_of

_KEYS: dict[str, Callable[[Any], str]] = {
    "clusters": lambda _: "",
    "jobs": lambda job: job.name,
    "versions": lambda version: key_of(version.job, version.number),
    "runs": lambda run: key_of(run.job, run.number),
    "ranks": lambda rank: rank_key(rank.job, rank.run, rank.index),
    "attempts": lambda attempt: attempt.id,
    "messages": lambda message: key_of(message.task_id, message.number),
    "executors": lambda executor: executor.id,
    "volumes": lambda volume: volume.id,
    "agents": lambda agent: agent.id,
    "strays": lambda stray: stray.id,
    "drains": lambda drain: drain.host,
    "events": lambda row: str(row.first_id),
    "milestones": lambda row: str(row.first_id),
    "audit": lambda row: str(row.first_id),
    "namespaces": lambda namespace: namespace.name,
    "claims": lambda claim: claim_key(claim.job, claim.run, claim.version),
    "secrets": lambda secret: secret.name,
    "webhooks": lambda webhook: webhook.name,
    "webhook_progress": lambda progress: progress.webhook,
    "epochs": lambda epoch: str(epoch.number),
}


def contradictions(state: State) -> Iterator[str]:
    """Yields a sentence for each broken invariant."""
    for table, key_for in _KEYS.items():
        for key, record in getattr(state, table).items():
            if (own_key := key_for(record)) != key:
                yield f"{table} {key!r} holds the record of {own_key!r}"
    for table, key, target, target_key in _references(state):
        if target_key not in getattr(state, target).rows:
            yield f"{table} {key!r} refers to {target} {target_key!r}, which is missing"
    yield from _attempts_without_rank(state)
    if state.format < FORMAT_2 and (state.namespaces or state.secrets):
        yield f"there are namespaces or secrets, which format {state.format} cannot hold"
    for row, following in pairwise(sorted(state.events.values(), key=lambda row: row.first_id)):
        if row.first_id + len(row.events) != following.first_id:
            yield f"events '{following.first_id}' does not follow from events '{row.first_id}'"


def unreadable_specs(state: State) -> Iterator[str]:
    """Warns of each job spec that does not parse. A newer release may have written it."""
    for name, job in state.index.jobs.items():
        for number, spec in job.specs.items():
            if isinstance(spec, InvalidJob):
                yield f"this release cannot read version {number} of {name!r}: {spec.problems[0]}"


def _references(state: State) -> Iterator[tuple[str, str, str, str]]:
    """Yields each (table, key, target table, target key).

    Those of an attempt or a claim are left out, since it can outlive its job, run and version.
    """
    for table in ("jobs", "secrets"):
        for key in getattr(state, table):
            if (namespace := namespace_of(key)) != DEFAULT_NAMESPACE:
                yield table, key, "namespaces", namespace
    for key in state.webhooks:
        yield "webhooks", key, "webhook_progress", key
    for key, job in state.jobs.items():
        yield "jobs", key, "versions", key_of(job.name, job.version)
    for key, version in state.versions.items():
        yield "versions", key, "jobs", version.job
    for key, run in state.runs.items():
        yield "runs", key, "jobs", run.job
        if not run.ended_at:
            yield "runs", key, "versions", key_of(run.job, run.version)
    for key, rank in state.ranks.items():
        yield "ranks", key, "jobs", rank.job
        if rank.run:
            yield "ranks", key, "runs", key_of(rank.job, rank.run)
        for task_id in filter(None, (rank.holder, rank.predecessor)):
            yield "ranks", key, "attempts", task_id
    for key, message in state.messages.items():
        yield "messages", key, "attempts", message.task_id


def _attempts_without_rank(state: State) -> Iterator[str]:
    for key, attempt in state.attempts.items():
        if (
            attempt.state not in OVER
            and not attempt.stop_reason
            and not state.rank_held_by(attempt)
        ):
            yield f"attempts {key!r} is meant to run, but holds no rank"
