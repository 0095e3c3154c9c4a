"""Reads a webhook's next messages off the stored events. It does no I/O.

A webhook has no queue, only a position among the events, so a dead receiver costs no room. Where
the full history no longer reaches back to that position, the milestones stand in for it. If they
cannot hold all that the webhook wants, its receiver is told which events may be missing.
"""

import difflib
import html
import json
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hasched.errors import InvalidInput
from hasched.proto.records_pb2 import Event, Events
from hasched.proto.webhooks_pb2 import Webhook, WebhookProgress
from hasched.scheduler.event_recorder import is_milestone
from hasched.scheduler.model.audit_log import namespace_of_event
from hasched.scheduler.model.state import State
from hasched.scheduler.model.tables import EventLog
from hasched.spec.units import quote
from hasched.views import events as views
from hasched.views.words import moment

# What one read takes, beyond its first row. The leader's loop waits while that is decoded.
BYTES_PER_READ = 16 * 1024

EVENTS_LOST = "webhook.events_lost"


class Message(NamedTuple):
    id: str
    body: bytes
    at: float = 0.0  # when its event happened
    position: int = 0  # the webhook's, once this is delivered


class Backlog(NamedTuple):
    """What is still stored of the events from `after` + 1 to `through`."""

    after: int
    through: int
    rows: list[bytes]
    is_complete: bool  # whether the rows have each of those events that the webhook wants


def kinds_matching(patterns: Iterable[str]) -> set[Event.Kind.ValueType]:
    """A pattern is a kind, a group such as `run.*`, or `*`."""
    given = set(patterns)
    return {kind for kind, name in views.KINDS.items() if given & _patterns_for(name)}


def check_kinds(patterns: Iterable[str]) -> None:
    known = sorted({pattern for name in views.KINDS.values() for pattern in _patterns_for(name)})
    for pattern in patterns:
        if pattern not in known:
            near = difflib.get_close_matches(pattern[:100], known, n=1)
            advice = f"did you mean {near[0]!r}?" if near else "write it as in run.failed or run.*"
            raise InvalidInput(f"{quote(pattern)} is not a kind of event; {advice}")


def _patterns_for(kind: str) -> set[str]:
    return {kind, f"{kind.partition('.')[0]}.*", "*"}


def notice(webhook: str, message_id: str, kind: str, summary: str, **fields: object) -> bytes:
    """The body of a message. Chat services show `text`, in which `<` would start a link."""
    text = html.escape(summary, quote=False)
    body = {"message_id": message_id, "webhook": webhook, "kind": kind, "summary": summary}
    return json.dumps(body | {"text": text} | fields).encode()


class BacklogReader:
    """Finds the events that one definition of a webhook wants."""

    def __init__(self, webhook: Webhook) -> None:
        self._webhook = webhook
        self._jobs = set(webhook.jobs)
        self._kinds = kinds_matching(webhook.kinds) or set(filter(is_milestone, views.KINDS))
        self._wants_only_milestones = all(map(is_milestone, self._kinds))
        namespace = webhook.namespace
        self._visible = views.EVERYTHING
        if namespace:
            self._visible = views.EventFilter(readable=frozenset([namespace]), of_cluster=False)

    def read(self, state: State, after: int) -> Backlog:
        """`state` must hold only what is committed."""
        milestones, last_id = state.milestones, state.events.last_id
        complete_from = state.events.first_id
        # Rows are dropped oldest first, and the first event of a store is a milestone.
        if self._wants_only_milestones and milestones.first_id <= after + 1:
            return _read(milestones, after, last_id, is_complete=True)
        if complete_from <= after + 1:
            return _read(state.events, after, last_id, is_complete=True)
        if self._wants_only_milestones and milestones.first_id < complete_from:
            return Backlog(after, milestones.first_id - 1, [], is_complete=False)
        return _read(milestones, after, complete_from - 1, is_complete=False)

    def messages(
        self, backlog: Backlog, progress: WebhookProgress, now: float
    ) -> Iterator[Message]:
        if not backlog.is_complete:
            yield self._loss(backlog, progress, now)
        for row in map(Events.FromString, backlog.rows):
            for consecutive_id, event in enumerate(row.events, row.first_id):
                event_id = event.id or consecutive_id
                if backlog.after < event_id <= backlog.through and self._wants(event):
                    yield self._message(row, event, event_id, _store_of(event_id, progress))

    def _wants(self, event: Event) -> bool:
        if event.kind == Event.CLUSTER_RESTORED:
            return True  # the events between the backup and the loss of the store are gone
        return (
            event.kind in self._kinds
            and self._visible.takes(namespace_of_event(event))
            and (not self._jobs or (event.job or event.task.rsplit(".", 3)[0]) in self._jobs)
        )

    def _message(self, row: Events, event: Event, event_id: int, store_id: str) -> Message:
        document = views.event_document(row, event, event_id, store_id, self._visible)
        body = notice(self._webhook.name, document.cursor, **document.model_dump(mode="json"))
        return Message(document.cursor, body, row.at, event_id)

    def _loss(self, backlog: Backlog, progress: WebhookProgress, now: float) -> Message:
        first, last, name = backlog.after + 1, backlog.through, self._webhook.name
        message_id = f"{progress.store_id}-lost-{name}-{first}-{last}"
        summary = (
            f"the webhook {name} fell behind, and may lack some of the events {first} to {last}"
        )
        at = moment(now).isoformat().replace("+00:00", "Z")
        body = notice(
            name,
            message_id,
            EVENTS_LOST,
            summary,
            at=at,
            alarming=True,
            first_id=first,
            last_id=last,
        )
        return Message(message_id, body, now, backlog.after)


def _read(log: EventLog, after: int, through: int, *, is_complete: bool) -> Backlog:
    rows: list[bytes] = []
    size = 0
    for index in range(max(bisect_right(log.first_ids, after + 1) - 1, 0), len(log.first_ids)):
        first_id = log.first_ids[index]
        if first_id > through or (size >= BYTES_PER_READ and first_id > after + 1):
            through = min(through, first_id - 1)
            break
        rows.append(log.rows[str(first_id)])
        size += len(rows[-1])
    return Backlog(after, through, rows, is_complete)


def _store_of(event_id: int, progress: WebhookProgress) -> str:
    """An event that is sent again after a restore has the ID that it had before."""
    earlier = (origin.store_id for origin in progress.origins if event_id <= origin.through)
    return next(earlier, progress.store_id)
