"""The document for a backfill."""

from typing import Literal

from hasched import documents
from hasched.ha.log.table import edit
from hasched.proto.records_pb2 import Backfill
from hasched.scheduler.batch.backfills import is_active, note_mended
from hasched.scheduler.model import params
from hasched.scheduler.model.lookup import timezone_of
from hasched.scheduler.model.state import Records
from hasched.spec.names import namespace_of, short_name
from hasched.views.words import moment


def backfill_status(state: Records, job: str, backfill: Backfill) -> documents.BackfillStatus:
    note_mended(state, job, backfill := edit(backfill))
    word: Literal["running", "succeeded", "failed", "cancelled"]
    if is_active(backfill):
        word = "running"
    else:
        word = "cancelled" if backfill.waiting else "failed" if backfill.failed else "succeeded"
    spec = state.current_spec(job)
    return documents.BackfillStatus(
        job=short_name(job),
        namespace=namespace_of(job),
        number=backfill.number,
        state=word,
        cancelled=backfill.cancelled,
        timezone=str(timezone_of(state, spec)) if spec else "UTC",
        parallelism=backfill.parallelism,
        params=params.as_dict(backfill.params),
        waiting=list(map(moment, backfill.waiting)),
        running=list(map(moment, sorted(backfill.running))),
        succeeded=list(map(moment, sorted(backfill.succeeded))),
        failed=list(map(moment, sorted(backfill.failed))),
    )
