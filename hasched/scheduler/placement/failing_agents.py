"""Notes where each rank has failed, and decides which agents to avoid for a while.

An agent is avoided when its latest tasks have all failed quickly, and their jobs do well on other
agents. So a job that fails everywhere, or runs in only one place, counts against none. The verdict
is stored; the evidence is not, and a new leader gathers its own.
"""

import heapq
import math
from collections import OrderedDict, deque
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import SUCCEEDED
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Agent, Attempt
from hasched.scheduler.memory.offer_cache import OfferCache
from hasched.scheduler.model.lifecycle import is_ready
from hasched.scheduler.transaction import Transaction

AVOID_FOR_S = 300.0
FAILURES_TO_AVOID = 3
# It takes this many if they are of a job that fails now and then on agents where it also succeeds.
FLAKY_FAILURES_TO_AVOID = 9
# Or this many different jobs that have failed nowhere else, while some job succeeded elsewhere.
JOBS_TO_AVOID = 5
# A task that lasts longer shows that its agent can run tasks.
QUICK_FAILURE_S = 60.0
# A running task does well once it has lasted this long, and three times as long as the failures.
DOING_WELL_AFTER_S = 3.0
# Tasks of one job are launched up to this long apart, as offers come.
SAME_WAVE_S = 5.0
EVIDENCE_LASTS_S = 2 * AVOID_FOR_S
MAX_FAILED_ON = 8
MAX_JOBS = 2_000
MAX_AGENTS = 20_000
TASKS_SAMPLED = 50
REVIEWS_PER_STEP = 50

_NO_FAULT_OF_THE_AGENT = (
    records.NEVER_STARTED,
    records.AGENT_DRAINED,
    records.ABANDONED,
    records.FRAMEWORK_REMOVED,
    records.OVER_LIMIT,
)


class _Ending(NamedTuple):
    job: str
    version: int
    agent_id: str
    launched_at: float
    ended_at: float


@dataclass(slots=True)
class _JobHistory:
    success: _Ending | None = None  # the latest
    failures: deque[_Ending] = field(default_factory=lambda: deque(maxlen=2))  # on two agents
    is_flaky: bool = False


@dataclass(slots=True)
class _Streak:
    """An agent's failures since its last success."""

    host: str
    failures: deque[_Ending] = field(default_factory=lambda: deque(maxlen=FLAKY_FAILURES_TO_AVOID))
    review_at: float = math.inf


class FailingAgents:
    def __init__(self, txn: Transaction, cache: OfferCache) -> None:
        self._cache = cache
        self._txn = txn
        self._state = txn.state
        self._jobs: OrderedDict[str, _JobHistory] = OrderedDict()
        self._streaks: OrderedDict[str, _Streak] = OrderedDict()
        self._last_success_at = -math.inf
        self._reviews: list[tuple[float, str]] = []

    @property
    def next_deadline(self) -> float:
        return self._reviews[0][0] if self._reviews else math.inf

    def task_ended(self, attempt: Attempt) -> None:
        ending = _Ending(
            attempt.job, attempt.version, attempt.agent_id, attempt.launched_at, attempt.ended_at
        )
        if attempt.state == SUCCEEDED and attempt.run:
            self._succeeded(ending)
        elif _may_be_the_agents_fault(attempt):
            is_quick = attempt.ended_at - attempt.launched_at < QUICK_FAILURE_S
            self._note_in_rank(attempt, is_quick)
            if is_quick:
                self._failed(ending, attempt.host)

    def review(self) -> None:
        for _ in range(REVIEWS_PER_STEP):
            if self.next_deadline > self._txn.now:
                return
            at, agent_id = heapq.heappop(self._reviews)
            if (streak := self._streaks.get(agent_id)) and streak.review_at == at:
                streak.review_at = math.inf
                self._judge(agent_id, streak)

    def _note_in_rank(self, attempt: Attempt, is_quick: bool) -> None:
        if (rank := self._state.rank_held_by(attempt)) is None:
            return
        run = self._state.index.of_job(rank.job).runs.get(rank.run)
        if run and run.disbanding:
            return  # the other members of a gang fail because the first did
        earlier = rank.failed_on if run or rank.failures else ()
        agents = [*(each for each in earlier if each != attempt.agent_id), attempt.agent_id]
        rank = edit(rank)
        rank.failed_on[:] = agents[-MAX_FAILED_ON:] if run or is_quick else []
        self._state.put_rank(rank)

    def _succeeded(self, ending: _Ending) -> None:
        job, streak = self._job(ending.job), self._streaks.get(ending.agent_id)
        job.success, self._last_success_at = ending, ending.ended_at
        if streak and ending.launched_at < streak.failures[0].launched_at:
            return  # it started before the trouble did
        if streak:
            job.is_flaky |= any(failure.job == ending.job for failure in streak.failures)
            del self._streaks[ending.agent_id]
        until = self._avoided_until(ending.agent_id)
        if until and (streak or ending.launched_at >= until - AVOID_FOR_S):
            self._stop_avoiding(ending.agent_id)

    def _failed(self, ending: _Ending, host: str) -> None:
        job, agent_id = self._job(ending.job), ending.agent_id
        if job.failures and job.failures[-1].agent_id == agent_id:
            job.failures.pop()
        elif job.failures and self._avoided_until(other := job.failures[-1].agent_id):
            self._review_at(self._txn.now, other)  # the job may be to blame after all
        job.failures.append(ending)
        streak = self._streaks.pop(agent_id, None)
        if streak is None or streak.failures[-1].ended_at < ending.ended_at - EVIDENCE_LASTS_S:
            streak = _Streak(host)
        streak.failures.append(ending)
        self._streaks[agent_id] = streak
        if len(self._streaks) > MAX_AGENTS:
            self._streaks.popitem(last=False)
        if len(streak.failures) >= FAILURES_TO_AVOID and not self._avoided_until(agent_id):
            self._review_at(self._txn.now, agent_id)

    def _review_at(self, at: float, agent_id: str) -> None:
        if (streak := self._streaks.get(agent_id)) and at < streak.review_at:
            streak.review_at = at
            heapq.heappush(self._reviews, (at, agent_id))

    def _judge(self, agent_id: str, streak: _Streak) -> None:
        now, is_to_blame = self._txn.now, self._is_to_blame(agent_id, streak)
        if self._avoided_until(agent_id):
            if not is_to_blame and len(streak.failures) >= FAILURES_TO_AVOID:
                self._stop_avoiding(agent_id)
        elif is_to_blame:
            self._store(agent_id, streak.host, now + AVOID_FOR_S)
            self._txn.note(
                "avoiding agent", alarming=True, host=streak.host, reason="tasks_keep_failing"
            )
        elif (quiet_s := now - streak.failures[-1].ended_at) < 3 * QUICK_FAILURE_S:
            self._review_at(now + max(1.0, quiet_s / 2), agent_id)  # others may yet do well

    def _is_to_blame(self, agent_id: str, streak: _Streak) -> bool:
        failures, began_at = streak.failures, streak.failures[0].launched_at
        longest_s = max(failure.ended_at - failure.launched_at for failure in failures)
        started_by = self._txn.now - max(DOING_WELL_AFTER_S, 3 * longest_s)
        newest = islice(reversed(self._state.index.on_agent.get(agent_id, {})), TASKS_SAMPLED)
        for attempt in map(self._state.attempts.__getitem__, newest):
            if is_ready(attempt) and began_at <= attempt.launched_at <= started_by:
                return False
        points, jobs_failing_only_here = 0, 0
        for name, version in dict.fromkeys((each.job, each.version) for each in failures):
            job, of_job = self._job(name), [f for f in failures if f[:2] == (name, version)]
            is_only_here = all(
                other.agent_id == agent_id or other.ended_at < began_at - SAME_WAVE_S
                for other in job.failures
            )
            jobs_failing_only_here += is_only_here
            if self._does_well_elsewhere(of_job[0], started_by, is_only_here):
                needed = FLAKY_FAILURES_TO_AVOID if job.is_flaky else FAILURES_TO_AVOID
                points += len(of_job) * FLAKY_FAILURES_TO_AVOID // needed
        is_alone = jobs_failing_only_here >= JOBS_TO_AVOID and self._last_success_at > began_at
        return is_alone or points >= FLAKY_FAILURES_TO_AVOID

    def _does_well_elsewhere(self, failure: _Ending, started_by: float, only_here: bool) -> bool:
        """Older tasks prove less: something that all tasks need at their start may have broken."""
        since = -math.inf if only_here else failure.launched_at - SAME_WAVE_S

        def counts(other: _Ending | Attempt) -> bool:
            is_elsewhere = other.version == failure.version and other.agent_id != failure.agent_id
            return is_elsewhere and other.launched_at >= since

        success = self._job(failure.job).success
        if success and counts(success) and success.ended_at >= failure.launched_at:
            return True
        live = self._state.index.of_job(failure.job).live
        sample = [*islice(live, TASKS_SAMPLED), *islice(reversed(live), TASKS_SAMPLED)]
        return any(
            counts(attempt) and is_ready(attempt) and attempt.launched_at <= started_by
            for attempt in map(self._state.attempts.__getitem__, sample)
        )

    def _job(self, name: str) -> _JobHistory:
        if name in self._jobs:
            self._jobs.move_to_end(name)
        elif len(self._jobs) == MAX_JOBS:
            self._jobs.popitem(last=False)
        return self._jobs.get(name) or self._jobs.setdefault(name, _JobHistory())

    def _avoided_until(self, agent_id: str) -> float:
        """0 unless it is avoided now."""
        agent = self._state.agents.get(agent_id)
        return agent.avoided_until if agent and agent.avoided_until > self._txn.now else 0

    def _stop_avoiding(self, agent_id: str) -> None:
        host = self._state.agents[agent_id].host
        self._store(agent_id, host, 0)
        self._txn.note("no longer avoiding agent", host=host)

    def _store(self, agent_id: str, host: str, until: float) -> None:
        agent = edit(self._state.agents.get(agent_id) or Agent(id=agent_id, host=host))
        agent.avoided_until = until
        self._state.agents.put(agent_id, agent)
        if offer := self._cache.last_offer(agent_id):
            offer.avoided_until = until


def _may_be_the_agents_fault(attempt: Attempt) -> bool:
    if attempt.stop_reason or attempt.reason in _NO_FAULT_OF_THE_AGENT:
        return False
    return attempt.reason != records.AGENT_LOST or not attempt.started_at
