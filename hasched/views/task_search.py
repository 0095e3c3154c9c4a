"""Finds some of a job's tasks, among as many as 100,000, while decoding few of them."""

from collections.abc import Iterator
from dataclasses import dataclass

from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.model.job_index import JobIndex
from hasched.scheduler.model.lifecycle import shown_state
from hasched.scheduler.model.state import Records
from hasched.scheduler.model.task_ids import sort_key
from hasched.spec.values import MAX_INSTANCES

RECORDS_PER_SLICE = 2_000

_LIVE_STATES = ("launching", "running", "stopping", "unreachable")

# Tasks by ID, with the `sort_key` of each.
SortKeys = dict[str, int]


@dataclass(frozen=True)
class TaskFilter:
    run: int | None = None
    rank: int | None = None
    live: bool = False
    state: str | None = None
    host: str | None = None
    text: str = ""  # in the ID or the host, whatever the case

    def passes(self, attempt: Attempt) -> bool:
        """Only the tests that a task's sort key does not settle."""
        text = self.text.lower()
        return (
            (self.state is None or self.state == shown_state(attempt))
            and (self.host is None or self.host == attempt.host)
            and (not text or text in attempt.id or text in attempt.host.lower())
        )


class TaskSearch:
    """Copies what it needs when it is made, so the state may change while it goes on.

    The indexes settle most live tasks. `found` is complete once `slices` is exhausted.
    """

    def __init__(self, state: Records, job: str, wanted: TaskFilter) -> None:
        index, self._wanted = state.index.jobs[job], wanted
        self.found: SortKeys = {}
        self._doubtful: SortKeys = {}
        if wanted.state in (None, *_LIVE_STATES):
            self._search_live(state, index)
        if not wanted.live and wanted.state not in _LIVE_STATES:
            is_settled = wanted.state is None and wanted.host is None and not wanted.text
            kept = self.found if is_settled else self._doubtful
            kept.update(_at(index.lingering | index.ended, wanted))
        rows = state.attempt_rows
        # Copying a whole dict is several times quicker, for each row, than picking from it.
        if len(self.found) + len(self._doubtful) > len(rows) // 8:
            self._rows = dict(rows)
        else:
            self._rows = {task: rows[task] for task in (*self.found, *self._doubtful)}

    def slices(self) -> Iterator[None]:
        """Reads the records that the indexes left in doubt, with a break every few milliseconds."""
        for count, (task, at) in enumerate(self._doubtful.items()):
            if not count % RECORDS_PER_SLICE:
                yield
            if self._wanted.passes(self.attempt(task)):
                self.found[task] = at

    def attempt(self, task_id: str) -> Attempt:
        return Attempt.FromString(self._rows[task_id])

    def _search_live(self, state: Records, index: JobIndex) -> None:
        wanted, live = self._wanted, index.live
        present = {shown for run in index.by_run.values() for shown in run.live_states}
        if wanted.state is not None and wanted.state not in present:
            return
        if wanted.host is not None:
            live = _on_hosts(state, [wanted.host], live)
        live = _at(live, wanted)
        if text := wanted.text.lower():
            hosts = [host for host in state.index.agents_of_host if text in host.lower()]
            if len(hosts) < len(state.index.agents_of_host):
                named = {task: at for task, at in live.items() if text in task}
                live = named | _on_hosts(state, hosts, live)
        unsettled = state.index.unsettled
        if wanted.state is None or present == {wanted.state}:
            self.found = live.copy()
        elif wanted.state == "running":
            self.found = live.copy()
            for task in _among(live, unsettled):
                del self.found[task]
        else:
            self._doubtful = _among(live, unsettled)


def _among(keys: SortKeys, tasks: dict[str, None]) -> SortKeys:
    if len(tasks) < len(keys) // 2:
        return {task: keys[task] for task in tasks if task in keys}
    return {task: at for task, at in keys.items() if task in tasks}


def _on_hosts(state: Records, hosts: list[str], live: SortKeys) -> SortKeys:
    index = state.index
    return {
        task: live[task]
        for host in hosts
        for agent in index.agents_of_host.get(host, ())
        for task in index.on_agent[agent]
        if task in live
    }


def _at(keys: SortKeys, wanted: TaskFilter) -> SortKeys:
    if (rank := wanted.rank) is not None:
        keys = {task: at for task, at in keys.items() if at % MAX_INSTANCES == rank}
    if wanted.run is not None:
        first, end = sort_key(wanted.run, 0), sort_key(wanted.run + 1, 0)
        keys = {task: at for task, at in keys.items() if first <= at < end}
    return keys
