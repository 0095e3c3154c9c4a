"""Bugs in parameters, retries, marks and backfills, with the features and rules to catch them."""

from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from chaos.sim.patching import Bug, around
from hasched.proto.records_pb2 import Run
from hasched.scheduler.batch import backfills, retries, runs
from hasched.scheduler.model import rank_blocks
from hasched.scheduler.transaction import Transaction


def a_retry_of_every_rank() -> AbstractContextManager[object]:
    return patch.object(retries, "_starts_over", lambda _: True)


def a_chain_that_does_not_hear_of_a_retry() -> AbstractContextManager[object]:
    return around(runs, "tell_followers", lambda real, txn, run: run.retry_count or real(txn, run))


def a_mark_that_is_not_remembered() -> AbstractContextManager[object]:
    def count(real: Any, txn: Transaction, run: Run, unfinished: Any, ranks: int) -> None:
        rank_blocks.store(txn.state, run, unfinished)
        retries.settle(txn, run)

    return around(retries, "count_successes", count)


def a_backfill_that_does_not_wait_for_its_chain() -> AbstractContextManager[object]:
    return patch.object(backfills, "descendants_of", lambda *_: {})


TARGETS: dict[Bug, tuple[str, str]] = {
    a_retry_of_every_rank: ("retries", "No double start"),
    a_chain_that_does_not_hear_of_a_retry: ("retries", "Chains follow once"),
    a_mark_that_is_not_remembered: ("retries", "Marked ranks do not run"),
    a_backfill_that_does_not_wait_for_its_chain: ("backfills", "Backfills keep their pace"),
}
