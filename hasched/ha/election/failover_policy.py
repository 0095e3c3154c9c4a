"""Decides when a standby tries to take over. It does no I/O and reads no clock.

These rules set only how soon a leader is replaced. Safety rests on the fence alone. A takeover was
*needless* if the deposed leader turns out to be alive; after those, standbys wait longer.
"""

from collections.abc import Container
from dataclasses import dataclass

from hasched.ha.election.election import ElectionState
from hasched.ha.election.peer_monitor import PeerMonitor
from hasched.ha.tuning import Tuning
from hasched.proto.records_pb2 import Epoch
from hasched.proto.store_pb2 import Candidate, Signal, Term

QUEUE_STEP_S = 0.05
# Needless takeovers are forgotten once an epoch has lasted this long.
FORGET_NEEDLESS_AFTER_S = 60.0
MAX_TIMEOUT_FACTOR = 4
# A longer gap between two reads of the election means that this standby was stuck or cut off.
MAX_READ_GAP_S = 1.0
# After a restart of every replica, the last leader's node lasts until its session expires.
COLD_START_HEARTBEATS = 4


def cause_of_takeover(won: ElectionState) -> Epoch.Cause.ValueType:
    if won.heartbeat.resigned and won.heartbeat.epoch == won.epoch - 1:
        return Epoch.HANDOVER
    if won.term.signal == Signal.VACANCY:
        return Epoch.VACANCY if won.term.deposed_start_id else Epoch.START
    return Epoch.CRASH if won.term.signal == Signal.CRASH else Epoch.SILENCE


@dataclass(frozen=True)
class TakeoverPlan:
    """When to try a takeover, and the term to store if it succeeds."""

    at: float
    term: Term
    if_silent: bool  # whether the takeover must fail if the leader has written a heartbeat since


class FailoverPolicy:
    def __init__(self, me: Candidate, tuning: Tuning) -> None:
        self._me = me
        self._tuning = tuning
        self._epoch = -1
        self._epoch_since = 0.0
        self._heartbeat_version = -1
        self._silent_since = 0.0
        self._read_at = 0.0
        self._signal_since: dict[Signal.ValueType, float] = {}
        self._first_heartbeat_version: int | None = None
        self._first_heartbeat_at = 0.0

    def starting(self, at: float, heartbeat_version: int) -> None:
        """Notes the heartbeat that was read before the log, so loading time counts as silence."""
        self._first_heartbeat_version, self._first_heartbeat_at = heartbeat_version, at

    def lost_contact(self) -> None:
        """Resets the silence timer: while we cannot read ZooKeeper, we cannot judge the leader."""
        self._heartbeat_version = -1
        self._first_heartbeat_version = None

    def plan(
        self, now: float, election: ElectionState, node: str, peer_monitor: PeerMonitor
    ) -> TakeoverPlan:
        """Plans a takeover as the candidate `node`. The plan holds until the election changes."""
        crashed = peer_monitor.crashed
        self._observe(now, election)
        needless_crashes, needless_silences = self._count_needless_takeovers(now, election)
        leader = election.leader
        signal: Signal.ValueType
        if leader is None:
            signal, if_silent = Signal.VACANCY, False
            at = self._signal_since.setdefault(signal, now)
        elif leader.start_id in crashed:
            # Once a broken connection has misled us, the leader must also miss two heartbeats.
            signal, if_silent = Signal.CRASH, needless_crashes > 0
            at = self._signal_since.setdefault(signal, now)
            if if_silent:
                at = max(at, self._silent_since + 2 * self._tuning.heartbeat_interval_s)
        else:
            signal, if_silent = Signal.SILENCE, True
            self._signal_since.clear()
            # One needless takeover can be chance, such as a long pause of the machine.
            factor = min(2 ** max(0, needless_silences - 1), MAX_TIMEOUT_FACTOR)
            at = self._silent_since + self._tuning.takeover_after_s * factor
            no_heartbeat_yet = (
                self._first_heartbeat_version == election.heartbeat_version
                and election.heartbeat.epoch == election.epoch
            )
            if (
                no_heartbeat_yet
                and leader.start_id in peer_monitor.never_answered
                and not needless_silences
            ):
                at = min(
                    at,
                    self._first_heartbeat_at
                    + COLD_START_HEARTBEATS * self._tuning.heartbeat_interval_s,
                )
        term = Term(
            store_id=election.term.store_id,
            leader=self._me,
            leader_node=node,
            signal=signal,
            deposed_start_id=election.term.leader.start_id,
            needless_crashes=needless_crashes,
            needless_silences=needless_silences,
        )
        return TakeoverPlan(
            at + self._queue_steps(election, node, crashed) * QUEUE_STEP_S, term, if_silent
        )

    def _observe(self, now: float, election: ElectionState) -> None:
        if election.epoch != self._epoch:
            self._epoch, self._epoch_since = election.epoch, now
            self._signal_since.clear()
            self._heartbeat_version = -1
        if (
            election.heartbeat_version != self._heartbeat_version
            or now - self._read_at > MAX_READ_GAP_S
        ):
            self._heartbeat_version, self._silent_since = election.heartbeat_version, now
        self._read_at = now

    def _count_needless_takeovers(self, now: float, election: ElectionState) -> tuple[int, int]:
        """Counts the recent needless takeovers that followed a crash, and a silence.

        A deposed leader that is a candidate again, under the same start ID, never died.
        """
        term = election.term
        if now - self._epoch_since > FORGET_NEEDLESS_AFTER_S:
            return 0, 0
        came_back = bool(election.nodes_of(term.deposed_start_id))
        return (
            min(term.needless_crashes + (came_back and term.signal == Signal.CRASH), 8),
            min(term.needless_silences + (came_back and term.signal == Signal.SILENCE), 8),
        )

    def _queue_steps(self, election: ElectionState, node: str, crashed: Container[str]) -> int:
        """How many queue steps to wait, so that the standbys ahead of this one try first."""
        chosen = (
            election.heartbeat.successor_start_id
            if election.heartbeat.epoch == election.epoch
            else ""
        )
        queue = [
            other
            for other, candidate in election.candidates.items()
            if other != election.term.leader_node and candidate.start_id not in crashed
        ]
        if successor := [other for other in queue if election.candidates[other].start_id == chosen]:
            # The leader named its successor. The others wait longer, in case that one is slow.
            return 0 if node in successor else queue.index(node) + 10
        return queue.index(node)
