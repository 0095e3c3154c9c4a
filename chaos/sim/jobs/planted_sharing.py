"""Bugs in quotas and preemption that the judge must catch. `planted.py` lists them too."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from chaos.sim.patching import Bug, around, together
from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.jobs.task_owner import JobTasks
from hasched.scheduler.memory.prerequisites import Prerequisites
from hasched.scheduler.model.usage import Usage, UsageIndex
from hasched.scheduler.namespaces import quota
from hasched.scheduler.namespaces.quota import Headroom, Need
from hasched.scheduler.placement.claims import ClaimedOffers
from hasched.scheduler.preemption import (
    claim_lifecycle,
    expected_room,
    planning,
    preemptor,
    victims,
)
from hasched.scheduler.preemption.claim_lifecycle import ClaimLifecycle
from hasched.scheduler.preemption.victim_search import VictimSearch
from hasched.scheduler.preemption.victims import Victims
from hasched.scheduler.tasks import attempts

Planted = AbstractContextManager[object]

# The feature or incident that must bring each out, and the rule that must catch it.
TARGETS: dict[Bug, tuple[str, str]] = {}


def caught_by(rule: str, script: str = "quotas") -> Callable[[Bug], Bug]:
    def register(plant: Bug) -> Bug:
        TARGETS[plant] = script, rule
        return plant

    return register


@caught_by("No limit is passed")
def quota_reused_while_a_task_is_still_stopping() -> Planted:
    def count(real: Any, headroom: Headroom, state: Any, spec: Any, **_: Any) -> None:
        real(headroom, state, spec, once_left=True)

    return around(Headroom, "__init__", count)


@caught_by("No limit is passed")
def work_that_is_not_preemptible_beyond_the_guarantee() -> Planted:
    def of_job(real: Any, *arguments: Any) -> Any:
        usage: Usage = real(*arguments)
        usage.protected.clear()
        return usage

    return around(UsageIndex, "of_job", of_job)


@caught_by("Tasks keep to their users and roles")
def users_and_roles_checked_only_at_apply() -> Planted:
    def first_missing(real: Any, prerequisites: Prerequisites, spec: Any) -> Any:
        found = real(prerequisites, spec)
        return None if found and found.reason == "namespace" else found

    return around(Prerequisites, "first_missing", first_missing)


@caught_by("Guarantees are met")
def a_full_quota_that_blocks_a_rollout() -> Planted:
    return around(Need, "of", lambda real, spec, replaced=None: real(spec))


@caught_by("Guarantees are met")
def a_gang_that_never_claims_room() -> Planted:
    def wanted(real: Any, view: Any, claimant: Any, spec: Any, most: int) -> Any:
        return [] if spec.gang else real(view, claimant, spec, most)

    return around(preemptor, "wanted_by", wanted)


@caught_by("Evictions stop")
def victims_that_take_their_room_back() -> Planted:
    def always(*_: Any) -> bool:
        return True

    return together(
        patch.object(victims, "outranks", always),
        patch.object(claim_lifecycle, "CLAIMS_PER_RANK", 10**6),
    )


@caught_by("Other work is never evicted")
def evictions_within_a_guarantee() -> Planted:
    return patch.object(Victims, "may_take", lambda *_: True)


@caught_by("Other work is never evicted")
def evictions_for_a_borrower() -> Planted:
    return together(
        patch.object(planning._Planner, "_is_guaranteed", lambda *_: True),
        patch.object(quota, "is_within_guarantee", lambda *_: True),
        around(
            planning._Planner,
            "_shed",
            lambda real, *arguments, **_: real(*arguments, until_guaranteed=False),
        ),
    )


@caught_by("Other work is never evicted")
def every_task_taken_for_preemptible() -> Planted:
    def put(real: Any, txn: Any, attempt: Attempt) -> None:
        attempt.preemptible = not attempt.volume_id
        real(txn, attempt)

    return around(attempts, "put_starting", put)


@caught_by("No more is evicted than will do")
def a_whole_agent_emptied_for_one_task() -> Planted:
    def enough(real: Any, search: Any, room: Any, candidates: list[Any]) -> Any:
        return candidates if real(search, room, candidates) else []

    return around(VictimSearch, "_just_enough", enough)


@caught_by("An eviction has its grace")
def an_eviction_with_no_grace() -> Planted:
    def grace_s(real: Any, owner: JobTasks, task: Attempt) -> Any:
        return 0.0 if task.preempted_by else real(owner, task)

    return around(JobTasks, "kill_grace_s", grace_s)


@caught_by("An eviction has its grace")
def an_eviction_that_uses_a_retry() -> Planted:
    return around(attempts, "is_failure", lambda real, task: real(task) or bool(task.preempted_by))


@caught_by("No claim evicts twice", "leader_killed_between_an_eviction_and_its_launch")
def claims_that_only_one_leader_knows() -> Planted:
    def review(real: Any, owner: ClaimLifecycle) -> None:
        if owner._check_at < 0:  # its first step
            owner._check_at = 0
            for key in list(owner._state.claims):
                owner._state.claims.delete(key)
        real(owner)

    return together(
        around(ClaimLifecycle, "review", review),
        patch.object(expected_room, "_is_about_to_end", lambda *_: False),
    )


@caught_by("No claim or offer is left")
def claims_that_outlive_their_jobs() -> Planted:
    return patch.object(ClaimLifecycle, "_check", lambda *_: None)


@caught_by("No claim or offer is left")
def offers_held_after_their_claim() -> Planted:
    return patch.object(ClaimedOffers, "release_unclaimed", lambda _: None)
