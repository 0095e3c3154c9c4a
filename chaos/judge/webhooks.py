"""What docs/webhooks.md promises a receiver."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from chaos.history import EventServed, WebhookCaughtUp, WebhookReceived
from chaos.judge.evidence import Evidence
from chaos.judge.verdict import Finding


def webhooks_get_each_event(evidence: Evidence) -> Iterator[Finding]:
    """In order and under one ID, unless the receiver was told that it may be missing."""
    received = evidence.history.of(WebhookReceived)
    for name in dict.fromkeys(message.webhook for message in received):
        yield from _in_order_with_stable_ids([each for each in received if each.webhook == name])
    for end in evidence.history.of(WebhookCaughtUp):
        messages = [each for each in received if each.webhook == end.webhook]
        served = {e.id: e for e in evidence.history.of(EventServed) if e.store_id == end.store_id}
        yield from _none_is_missing(end, messages, list(served.values()))


def _in_order_with_stable_ids(messages: list[WebhookReceived]) -> Iterator[Finding]:
    texts: dict[str, str] = {}
    ids: dict[tuple[int, str], str] = {}
    latest: dict[str, int] = {}  # by store
    for message in (each for each in messages if not each.lost_through):
        name, store = f"{message.webhook}: {message.id}", message.id.partition("-")[0]
        is_repeat = message.id in texts
        if texts.setdefault(message.id, message.text) != message.text:
            yield Finding(f"{name} is both {texts[message.id]!r} and {message.text!r}")
        elif (other := ids.setdefault((message.event_id, message.text), message.id)) != message.id:
            yield Finding(f"{name} had come as {other}")
        elif is_repeat or _is_reported_lost(message.event_id, messages):
            yield Finding()  # a deposed leader's message may arrive at any time
        else:
            before, latest[store] = latest.get(store, 0), message.event_id
            yield Finding("" if before < message.event_id else f"{name} came after event {before}")


def _none_is_missing(
    end: WebhookCaughtUp, messages: list[WebhookReceived], events: list[EventServed]
) -> Iterator[Finding]:
    got = {(message.event_id, message.text) for message in messages}
    if not end.may_lose and any(message.lost_through for message in messages):
        yield Finding(f"{end.webhook} was told of lost events, though none was dropped")
    for event in (each for each in events if end.starts_after < each.id <= end.through):
        is_wanted = event.kind == "cluster.restored" or (
            any(fnmatchcase(event.kind, kind) for kind in end.kinds)
            and end.job in ("", event.task_id.partition(".")[0])
        )
        if (event.id, event.text) in got:
            yield Finding("" if is_wanted else f"{end.webhook} got {event.kind}, unasked")
        elif is_wanted and not _is_reported_lost(event.id, messages):
            yield Finding(f"{end.webhook} never got event {event.id}, and was not told so")


def _is_reported_lost(event_id: int, messages: list[WebhookReceived]) -> bool:
    return any(message.event_id <= event_id <= message.lost_through for message in messages)
