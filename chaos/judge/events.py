"""What docs/monitoring.md says of events."""

from collections import Counter
from collections.abc import Iterator

from chaos.history import AttemptStored, EventServed, StoreRestored
from chaos.judge.evidence import Evidence
from chaos.judge.verdict import Finding

_ENDS = ("succeeded", "failed", "killed", "lost")


def events_form_one_history(evidence: Evidence) -> Iterator[Finding]:
    stores: dict[str, dict[int, EventServed]] = {}  # a restored one has a history of its own
    places: dict[str, int] = {}
    for served in evidence.history.of(EventServed):
        first = stores.setdefault(served.store_id, {})
        other, place = first.setdefault(served.id, served), places.get(served.reader)
        places[served.reader] = served.id
        if place not in (None, served.id - 1):
            yield Finding(f"{served.reader} got event {served.id} after event {place}")
        elif other.text != served.text:
            yield Finding(f"event {served.id} is both {other.text!r} and {served.text!r}")
        else:
            yield Finding()
    first = next(reversed(stores.values()), {})
    # Otherwise some were dropped before anyone had read them, and the readers were told so.
    if first and len(first) == max(first):
        yield from _each_end_is_told_once(evidence, list(first.values()))


def _each_end_is_told_once(evidence: Evidence, events: list[EventServed]) -> Iterator[Finding]:
    told = Counter((event.task_id, event.kind.removeprefix("task.")) for event in events)
    # A later commit may not have reached any reader by the end of the run.
    since = max((restore.at for restore in evidence.history.of(StoreRestored)), default=0)
    settled = (s for s in evidence.history.of(AttemptStored) if since <= s.at < events[-1].at - 1)
    for end in dict.fromkeys((s.task_id, s.state) for s in settled if s.state in _ENDS):
        if end[1] == "killed" and evidence.tasks[end[0]].forgotten_at < _stored_at(evidence, *end):
            continue  # a stray that is stopped gets a record which is over from the start
        yield Finding("" if told[end] == 1 else f"{told[end]} events say that {' '.join(end)}")


def _stored_at(evidence: Evidence, task_id: str, state: str) -> float:
    return max(record.at for record in evidence.tasks[task_id].stored if record.state == state)
