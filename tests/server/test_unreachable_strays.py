import asyncio

import structlog

from hasched.ha.mesos.interface import NoStream
from hasched.ha.tasks.reconciliation import END_MARKER
from hasched.ha.tasks.status import Report, Update
from hasched.server.unreachable_strays import MAX_TRIES, UnreachableStrays

END = Update(END_MARKER, "", Report.UNREACHABLE)
OTHER = Update("web.0.0.store-1-1", "agent-1", Report.RUNNING)


class Master:
    def __init__(self, failures):
        self._failures = failures

    async def unreachable_tasks(self, framework_id):
        if (failures := self._failures) > 0:
            self._failures = failures - 1
            raise NoStream("403")
        return {"db.0.0.store-1-2": "agent-2"}


def rounds(master, count):
    strays = UnreachableStrays(master, structlog.wrap_logger(structlog.ReturnLogger()))
    answers = (asyncio.run(strays.add_to([OTHER, END], "framework")) for _ in range(count))
    return [[update.task_id for update in answer] for answer in answers]


def test_reconciliation_ends_only_after_the_unreachable_tasks():
    assert rounds(Master(failures=1), 2) == [
        [OTHER.task_id],
        [OTHER.task_id, "db.0.0.store-1-2", END_MARKER],
    ]


def test_a_master_that_never_lists_them_holds_up_launches_only_for_a_few_rounds():
    *withheld, last = rounds(Master(failures=MAX_TRIES), MAX_TRIES)
    assert withheld == [[OTHER.task_id]] * (MAX_TRIES - 1)
    assert last == [OTHER.task_id, END_MARKER]
