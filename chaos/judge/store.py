"""The checks of the election and the log, which hold for every application of `hasched.ha`."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise

from chaos.history import EntryStored, EpochRaised, History, StateSeen
from chaos.judge.verdict import Finding


def one_writer(history: History) -> Iterator[Finding]:
    raised = sorted(history.of(EpochRaised), key=lambda fact: fact.zxid)
    zxids = [fact.zxid for fact in raised]
    entries = sorted(history.of(EntryStored), key=lambda fact: fact.zxid)
    for entry in entries:
        earlier = bisect_left(zxids, entry.zxid)
        if earlier and (latest := raised[earlier - 1].epoch) > entry.epoch:
            yield Finding(f"epoch {entry.epoch} wrote entry {entry.number} in epoch {latest}")
        else:
            yield Finding()
    for before, entry in pairwise(entries):
        if entry.number != before.number + 1:
            yield Finding(f"the log forked: entry {entry.number} came after entry {before.number}")


def replicas_agree(history: History) -> Iterator[Finding]:
    digests: dict[int, StateSeen] = {}
    for seen in history.of(StateSeen):
        other = digests.setdefault(seen.position, seen)
        if other.digest != seen.digest:
            yield Finding(f"{seen.holder} and {other.holder} differ at entry {seen.position}")
