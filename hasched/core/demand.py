"""The ranks that are ready for a launch, and the REVIVE and SUPPRESS calls that follow."""

import math
from collections import OrderedDict

from hasched.core.context import Context
from hasched.core.effects import Revive, Suppress

MIN_REVIVE_GAP_S = 0.02
# A REVIVE clears every filter, so the gap also grows with the offers that the last one wasted.
GAP_PER_DECLINE_S = 0.0005
# A REVIVE can be lost, so it is repeated, ever more slowly, for as long as ranks wait.
FIRST_REPEAT_S = 1.0
LAST_REPEAT_S = 60.0
# Ending a SUPPRESS takes a REVIVE, which brings an offer from every agent. So short gaps in demand
# are sat out, and what ended tasks free comes with Mesos's own rounds.
SUPPRESS_AFTER_S = 2.0


class Demand:
    def __init__(self, context: Context) -> None:
        self._context = context
        # By job, then run. Placement moves a job that it has served to the back.
        self.ready: OrderedDict[str, dict[int, OrderedDict[int, None]]] = OrderedDict()
        self.stream_changed()

    @property
    def wants_offers(self) -> bool:
        return bool(self.ready) and not self._context.state.cluster.paused

    @property
    def next_deadline(self) -> float:
        if not self.wants_offers:
            return math.inf if self._suppressed else self._suppress_at
        gap_s = MIN_REVIVE_GAP_S + self._declined * GAP_PER_DECLINE_S
        return self._revived_at + (gap_s if self._news else max(gap_s, self._repeat_s))

    def add(self, job: str, run: int, rank: int) -> None:
        ranks = self.ready.setdefault(job, {}).setdefault(run, OrderedDict())
        # More ranks of a kind that is already waiting would fit no better.
        self._news |= not ranks
        ranks[rank] = None

    def withdraw(self, job: str, run: int, rank: int) -> None:
        runs = self.ready.get(job)
        if runs and (ranks := runs.get(run)):
            ranks.pop(rank, None)
            if not ranks:
                del runs[run]
            if not runs:
                del self.ready[job]

    def withdraw_job(self, job: str) -> None:
        self.ready.pop(job, None)

    def capacity_freed(self) -> None:
        """Without a REVIVE, Mesos would offer it only in its next round, up to a second later."""
        self._news = True

    def declined(self, offers: int) -> None:
        self._declined += offers

    def stream_changed(self) -> None:
        self._suppressed = False
        self._suppress_at = -math.inf
        self._news = True
        self._revived_at = -math.inf
        self._repeat_s = FIRST_REPEAT_S
        self._declined = 0

    def tell_master(self) -> None:
        calls, now = self._context.effects.calls, self._context.now
        if not self.wants_offers:
            self._news = True
            if self._suppress_at == math.inf:
                self._suppress_at = now + SUPPRESS_AFTER_S
            if not self._suppressed and now >= self._suppress_at:
                calls.append(Suppress())
                self._suppressed = True
            return
        self._suppress_at = math.inf
        if now >= self.next_deadline:
            calls.append(Revive())
            self._repeat_s = (
                FIRST_REPEAT_S if self._news else min(self._repeat_s * 2, LAST_REPEAT_S)
            )
            self._suppressed = self._news = False
            self._revived_at = now
            self._declined = 0
