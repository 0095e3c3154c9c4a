"""Judges a history of the job scheduler, by every promise and rule."""

from chaos.history import Answered, ClusterSeen, FaultLanded, History, TaskStarted
from chaos.judge import (
    availability,
    batch,
    containers,
    corrections,
    events,
    executors,
    hosts,
    members,
    on_request,
    retries,
    services,
    task_groups,
    timing,
    traffic,
    volumes,
    webhooks,
)
from chaos.judge.evidence import Evidence
from chaos.judge.promises import PROMISES
from chaos.judge.sharing import evictions, guarantees, limits
from chaos.judge.verdict import Judgement, Verdict

# Two more promises, and what the docs say of each feature. These get a verdict only in a run that
# puts them to the test.
RULES = {
    "Services stay up": availability.services_stay_up,
    "Corrections take effect": corrections.corrections_take_effect,
    "Rollouts keep their limits": services.rollouts_keep_their_limits,
    "Canaries go first": services.canaries_go_first,
    "Lost tasks come back working": services.lost_tasks_come_back_working,
    "Versions have a cause": services.versions_have_a_cause,
    "Dependents wait": services.dependents_wait,
    "Tasks leave discovery first": traffic.tasks_leave_discovery_first,
    "Readiness follows the checks": traffic.readiness_follows_the_checks,
    "Gangs go together": batch.gangs_go_together,
    "One run for each instant": batch.one_run_for_each_instant,
    "One run after each run": batch.one_run_after_each_run,
    "Chains follow once": on_request.chains_follow_once,
    "Marked ranks do not run": on_request.marked_ranks_do_not_run,
    "Backfills keep their pace": on_request.backfills_keep_their_pace,
    "Retries go elsewhere": retries.retries_go_elsewhere,
    "Timeouts end ranks": retries.timeouts_end_ranks,
    "Intervals stay put": timing.intervals_stay_put,
    "No run starts late": timing.no_run_starts_late,
    "Retries wait": timing.retries_wait,
    "Jobs expire when due": timing.jobs_expire_when_due,
    "Tasks get their files": containers.tasks_get_their_files,
    "Tasks take their kind of resources": containers.tasks_take_their_kind_of_resources,
    "Data stays": volumes.data_stays,
    "Nothing stays reserved": volumes.nothing_stays_reserved,
    "Members find each other": members.members_find_each_other,
    "Members update in rank order": members.members_update_in_rank_order,
    "Stopped ranks stay stopped": members.stopped_ranks_stay_stopped,
    "Volumes grow once": members.volumes_grow_once,
    "Messages arrive once": executors.messages_arrive_once,
    "No executor is left": executors.no_executor_is_left,
    "Steps run first": task_groups.steps_run_first,
    "Sidecars last as long as their task": task_groups.sidecars_last_as_long_as_their_task,
    "Steps and sidecars are on record": task_groups.members_are_on_record,
    "Constraints hold": hosts.constraints_hold,
    "Closed hosts get no task": hosts.closed_hosts_get_no_task,
    "A pause holds": hosts.a_pause_holds,
    "Teardown leaves nothing": hosts.teardown_leaves_nothing,
    "Events form one history": events.events_form_one_history,
    "Webhooks get each event": webhooks.webhooks_get_each_event,
    "No limit is passed": limits.no_limit_is_passed,
    "Tasks keep to their users and roles": limits.tasks_keep_to_their_users_and_roles,
    "Guarantees are met": guarantees.guarantees_are_met,
    "Evictions stop": evictions.evictions_stop,
    "Other work is never evicted": evictions.other_work_is_never_evicted,
    "No more is evicted than will do": evictions.no_more_is_evicted_than_will_do,
    "An eviction has its grace, and uses no retry": evictions.evictions_are_gentle,
    "No claim evicts twice": evictions.no_claim_evicts_twice,
    "No claim or offer is left": evictions.no_claim_or_offer_is_left,
}


def judge(history: History) -> Judgement:
    evidence = Evidence(history)
    verdicts = [Verdict.of(name, check(evidence)) for name, check in (PROMISES | RULES).items()]
    verdicts = [each for each in verdicts if each.examined or each.promise in PROMISES]
    needs = {
        "no fault landed": history.of(FaultLanded),
        "no task started": history.of(TaskStarted),
        "no request was answered": any(evidence.answers.values()),
        "the end of the run was not seen": history.of(ClusterSeen),
    }
    unknown = sum(answer.status is None for answer in history.of(Answered))
    return Judgement(verdicts, [lack for lack, found in needs.items() if not found], unknown)
