"""What verifying and restoring mean for the store of a framework that uses the driver."""

import json
from collections.abc import Iterator

from hasched.ha.driver.replicated.tables import FrameworkTables
from hasched.ha.log.table import edit


def contradictions(tables: FrameworkTables) -> Iterator[str]:
    """Yields a sentence for each broken invariant."""
    for key in sorted(tables.tasks.keys() - tables.launches.keys()):
        yield f"tasks {key!r} refers to launches {key!r}, which is missing"
    for key in sorted(tables.launches.keys() - tables.tasks.keys()):
        yield f"launches {key!r} refers to tasks {key!r}, which is missing"
    for key, item in tables.items.items():
        try:
            json.loads(item.json)
        except (ValueError, RecursionError):
            yield f"items {key!r} is not JSON"


def prepare(tables: FrameworkTables, now: float) -> None:
    """Makes the records safe to lead from, although work may have gone on since the backup.

    The framework gets no offers until reconciliation has found the live tasks that the backup
    lacks. No stored launch is sent again, since it may have run and ended meanwhile.
    """
    cluster = edit(tables.cluster)
    cluster.restored_at, cluster.expects_strays = now, True
    tables.put_cluster(cluster)
    for task_id in list(tables.live):
        task = edit(tables.tasks[task_id])
        task.may_have_started = True
        tables.tasks.put(task_id, task)
        if task_id in tables.launches:
            tables.change_launch(task_id, awaits_offer=False)
    tables.mark_committed()
