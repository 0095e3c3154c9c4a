"""Remembers which of a run's ranks have not succeeded, after their other records have gone.

A rank that closes without success sets one bit in a block, so a run that goes well stores nothing,
and the worst run of 1,000,000 ranks stores 250 KB. A set of ranks is an `int` with a bit for each.
A gang has no blocks, since its ranks succeed or fail together.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from hasched.ha.tasks.lifecycle import SUCCEEDED
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, RankBlock, Run
from hasched.scheduler.model.state import Records, State, key_of, rank_key
from hasched.scheduler.model.task_ids import key_matches

RANKS_PER_BLOCK = 8_192
_WHOLE_BLOCK = (1 << RANKS_PER_BLOCK) - 1


class Unfinished(NamedTuple):
    """The ranks that have not succeeded, and have no Rank record."""

    failed: int = 0
    pending: int = 0  # not opened yet, or stopped with no result

    @property
    def ranks(self) -> int:
        return self.failed | self.pending


def as_set(ranks: Iterable[int], size: int) -> int:
    bits = bytearray(size // 8 + 1)
    for rank in ranks:
        bits[rank >> 3] |= 1 << (rank & 7)
    return _decode(bits)


def members(ranks: int) -> Iterator[int]:
    """Lowest first."""
    digits, rank = f"{ranks:b}"[::-1], -1
    while (rank := digits.find("1", rank + 1)) >= 0:
        yield rank


def unfinished(state: Records, run: Run) -> Unfinished | None:
    """None if it cannot be known: release 0.1 stored no blocks, and tasks' records are dropped."""
    everyone, has_record = (1 << run.size) - 1, state.index.jobs[run.job].of_run(run.number).ranks
    failed, pending = _stored(state, run)
    if not run.listed:
        pending |= (everyone >> run.opened << run.opened) & ~as_set(run.adopted, run.size)
    if (failed | pending).bit_count() + len(has_record) == run.size - run.succeeded:
        return Unfinished(failed, pending)
    # The success of a task that was given up has not been counted.
    tasks = (task for task in attempts_of(state, run) if task.stop_reason != records.REPLACED)
    succeeded = as_set((task.rank for task in tasks if task.state == SUCCEEDED), run.size)
    if succeeded.bit_count() != run.succeeded:
        return None
    closed = everyone & ~(succeeded | pending | as_set(has_record, run.size))
    if closed.bit_count() == run.failed:
        return Unfinished(closed, pending)
    return Unfinished(0, closed | pending)


def attempts_of(state: Records, run: Run) -> Iterator[Attempt]:
    """Those that are on record, without any that an earlier job of the same name has left."""
    index = state.index.jobs[run.job]
    for kept in (index.live, index.lingering, index.ended):
        tasks = (state.attempts[task] for task, key in kept.items() if key_matches(key, run.number))
        yield from (t for t in tasks if t.launched_at >= run.started_at and t.rank < run.size)


def failed_ranks(state: Records, run: Run) -> Iterator[int]:
    """Lowest first, reading no more blocks than are asked for."""
    for block in _blocks(run) if run.failed else ():
        positions = members(_read(state, run, block).failed)
        yield from (block * RANKS_PER_BLOCK + position for position in positions)


def store(state: State, run: Run, ranks: Unfinished) -> None:
    """Changes `run`, which the caller stores: from now on, only its pending ranks are opened."""
    for block in _blocks(run):
        parts = (each >> block * RANKS_PER_BLOCK & _WHOLE_BLOCK for each in ranks)
        _write(state, run, block, Unfinished(*parts))
    run.listed, run.opened = True, next(members(ranks.pending), run.size)
    del run.adopted[:]


def add(state: State, run: Run, rank: int, *, has_failed: bool) -> None:
    """For a rank whose record goes without a success."""
    block, position = divmod(rank, RANKS_PER_BLOCK)
    (failed, pending), bit = _read(state, run, block), 1 << position
    changed = Unfinished(failed | bit, pending) if has_failed else Unfinished(failed, pending | bit)
    _write(state, run, block, changed)


def take(state: State, run: Run, rank: int) -> bool:
    """Takes a rank of a listed run out of its turn. False if the rank is not pending."""
    block, position = divmod(rank, RANKS_PER_BLOCK)
    (failed, pending), bit = _read(state, run, block), 1 << position
    _write(state, run, block, Unfinished(failed, pending & ~bit))
    return bool(pending & bit)


def take_next(state: State, run: Run, most: int) -> list[int]:
    """The next pending ranks of a listed run. Changes `run`, which the caller stores."""
    taken: list[int] = []
    for block in _blocks(run)[run.opened // RANKS_PER_BLOCK :]:
        failed, pending = _read(state, run, block)
        if positions := list(islice(members(pending), most - len(taken))):
            past = positions[-1] + 1
            _write(state, run, block, Unfinished(failed, pending >> past << past))
            taken += (block * RANKS_PER_BLOCK + position for position in positions)
        if len(taken) == most:
            run.opened = taken[-1] + 1
            return taken
    run.opened = run.size
    return taken


def clear(state: State, run: Run) -> None:
    for block in _blocks(run):
        _write(state, run, block, Unfinished())


def delete_run(state: State, run: Run) -> None:
    clear(state, run)
    state.runs.delete(key_of(run.job, run.number))


def _blocks(run: Run) -> range:
    return range(-(-run.size // RANKS_PER_BLOCK))


def _stored(state: Records, run: Run) -> Unfinished:
    failed = pending = 0
    for block in _blocks(run):
        if (found := _read(state, run, block)).ranks:
            failed |= found.failed << block * RANKS_PER_BLOCK
            pending |= found.pending << block * RANKS_PER_BLOCK
    return Unfinished(failed, pending)


def _read(state: Records, run: Run, block: int) -> Unfinished:
    found = state.rank_blocks.get(rank_key(run.job, run.number, block))
    if found is None or found.run_started_at != run.started_at:
        return Unfinished()
    return Unfinished(_decode(found.failed), _decode(found.pending))


def _write(state: State, run: Run, block: int, ranks: Unfinished) -> None:
    key, (failed, pending) = rank_key(run.job, run.number, block), map(_encode, ranks)
    record = RankBlock(failed=failed, pending=pending, run_started_at=run.started_at)
    if ranks.ranks and record != state.rank_blocks.get(key):
        state.rank_blocks.put(key, record)
    elif not ranks.ranks and key in state.rank_blocks:
        state.rank_blocks.delete(key)


def _encode(ranks: int) -> bytes:
    return ranks.to_bytes(-(-ranks.bit_length() // 8), "little")


def _decode(bits: bytes | bytearray) -> int:
    return int.from_bytes(bits, "little")
