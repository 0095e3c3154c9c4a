"""Decides when a standby tries to take over. It does no I/O, and is told the time.

These rules set only how soon a leader is replaced. Safety rests on the fence alone.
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
FORGIVE_AFTER_S = 60.0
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
class Plan:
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
        self._first_heartbeat: int | None = None  # its version
        self._first_heartbeat_at = 0.0

    def starting(self, at: float, heartbeat_version: int) -> None:
        """The heartbeat as it was read before the log, so that the time spent loading counts."""
        self._first_heartbeat, self._first_heartbeat_at = heartbeat_version, at

    def lost_contact(self) -> None:
        """Silence counts only while our own connection is shown to work."""
        self._heartbeat_version = -1
        self._first_heartbeat = None

    def plan(
        self, now: float, election: ElectionState, node: str, peer_monitor: PeerMonitor
    ) -> Plan:
        """When to try, as the candidate `node`, if nothing changes until then."""
        crashed = peer_monitor.crashed
        self._observe(now, election)
        needless_crashes, needless_silences = self._needless(now, election)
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
                self._first_heartbeat == election.heartbeat_version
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
        return Plan(at + self._place(election, node, crashed) * QUEUE_STEP_S, term, if_silent)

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

    def _needless(self, now: float, election: ElectionState) -> tuple[int, int]:
        """A deposed leader that is a candidate again, under the same start ID, never died."""
        term = election.term
        if now - self._epoch_since > FORGIVE_AFTER_S:
            return 0, 0
        came_back = bool(election.nodes_of(term.deposed_start_id))
        return (
            min(term.needless_crashes + (came_back and term.signal == Signal.CRASH), 8),
            min(term.needless_silences + (came_back and term.signal == Signal.SILENCE), 8),
        )

    def _place(self, election: ElectionState, node: str, crashed: Container[str]) -> int:
        """How many standbys get to try first."""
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
            # It was asked for by name, so a busy machine should not cost it its turn.
            return 0 if node in successor else queue.index(node) + 10
        return queue.index(node)
