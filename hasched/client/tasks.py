"""The client's methods for tasks, their output and their messages."""

import base64
from collections.abc import Iterable
from typing import Literal

from hasched import documents
from hasched.client.connection import PAGE_SIZE, Connection, path_of
from hasched.errors import InvalidInput


class TaskCalls(Connection):
    def tasks(
        self,
        job: str,
        *,
        run: int | None = None,
        rank: int | None = None,
        live: bool = False,
        state: documents.TaskState | None = None,
        host: str | None = None,
        q: str | None = None,
    ) -> list[documents.TaskStatus]:
        """A job's tasks by run, rank and attempt. Those that ended long ago may be forgotten.

        `q` keeps those whose ID or host holds that text.
        """
        pages = self._pages(
            self._job_path(job, "tasks"),
            documents.TaskPage,
            run=run,
            rank=rank,
            live="true" if live else None,
            state=state,
            host=host,
            q=q,
        )
        return [task for page in pages for task in page.tasks]

    def task(self, task_id: str) -> documents.TaskStatus:
        return self._get(self._task_path(task_id), documents.TaskStatus)

    def kill(self, task_id: str, *, idempotency_key: str | None = None) -> documents.TaskStatus:
        """Stops a task. Its rank is placed again, with no retry used."""
        return self._post(self._task_path(task_id, "kill"), documents.TaskStatus, idempotency_key)

    def abandon(self, task_id: str, *, idempotency_key: str | None = None) -> documents.TaskStatus:
        """Declares an unreachable task lost, although it may still be running."""
        return self._post(
            self._task_path(task_id, "abandon"), documents.TaskStatus, idempotency_key
        )

    def output(
        self,
        task_id: str,
        *,
        stream: Literal["stdout", "stderr"] = "stdout",
        offset: int = 0,
        tail: int | None = None,
    ) -> documents.Output:
        """A piece of what a task has printed. Pass its `next_offset` to get the next.

        It begins at `offset`, or else `tail` bytes before the end.
        """
        path = self._task_path(task_id, "output")
        start = offset if tail is None else offset or None
        return self._get(path, documents.Output, stream=stream, offset=start, tail=tail)

    def send(
        self,
        task_id: str,
        data: str | bytes,
        *,
        plain: bool = False,
        idempotency_key: str | None = None,
    ) -> documents.Message:
        """Stores a message for a task's custom executor, and waits while it has a backlog.

        A `plain` one is for an executor that does not use hasched's library. Mesos may drop it.
        """
        if not isinstance(data, str | bytes):
            raise InvalidInput(f"a message is str or bytes, not a {type(data).__name__}")
        return self._post(
            self._task_path(task_id, "messages"),
            documents.Message,
            idempotency_key,
            text=data if isinstance(data, str) else None,
            data_base64=base64.b64encode(data).decode() if isinstance(data, bytes) else None,
            plain=plain or None,
        )

    def messages(
        self, task_id: str, *, after: int = 0, direction: documents.Direction | None = None
    ) -> list[documents.Message]:
        """A task's messages, oldest first. To follow them, pass the last one's `id` as `after`."""
        path = self._task_path(task_id, "messages")
        pages = self._pages(path, documents.MessagePage, after=after or None, direction=direction)
        return [message for page in pages for message in page.messages]

    def strays(self) -> list[documents.Stray]:
        """Live tasks of this framework that hasched has no record of."""
        pages = self._pages(path_of("strays"), documents.StrayPage, namespace=self.namespace)
        return [stray for page in pages for stray in page.strays]

    def adopt_strays(
        self, task_ids: Iterable[str], *, idempotency_key: str | None = None
    ) -> documents.StrayResult:
        """Makes each the task of its rank. The answer says why any were refused."""
        return self._act_on_strays("adopt", task_ids, idempotency_key)

    def kill_strays(
        self, task_ids: Iterable[str], *, idempotency_key: str | None = None
    ) -> documents.StrayResult:
        return self._act_on_strays("kill", task_ids, idempotency_key)

    def _act_on_strays(
        self, verb: str, task_ids: Iterable[str], key: str | None
    ) -> documents.StrayResult:
        if isinstance(task_ids, str):
            raise InvalidInput("expected a list of task IDs, not one text")
        named, whole = list(dict.fromkeys(task_ids)), documents.StrayResult(done=[], refused={})
        for start in range(0, len(named), PAGE_SIZE):
            part_key = f"{key}-{start}" if key and start else key
            tasks = named[start : start + PAGE_SIZE]
            part = self._post(path_of("strays", verb), documents.StrayResult, part_key, tasks=tasks)
            whole.done += part.done
            whole.refused |= part.refused
            whole.held = sorted({*whole.held, *part.held})
        return whole
