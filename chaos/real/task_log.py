"""The file in which tasks write their own start and end, and the facts that follow from it."""

import shlex
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, cast

import psutil

from chaos.history import CallSent, History, TaskEnded, TaskStarted
from hasched.local.processes import is_running

_SCRIPT = Path(__file__).with_name("task.sh")
_READ_EVERY_S = 0.1


@dataclass
class _Live:
    start: TaskStarted
    process: psutil.Process | None
    seen_at: float


class TaskLog:
    def __init__(self, path: Path, history: History) -> None:
        self.command = shlex.join(["exec", "sh", str(_SCRIPT), str(path)])
        self.lost_agents: set[str] = set()
        self.lines = 0
        self._path = path
        self._history = history
        self._live: dict[str, _Live] = {}
        self._unread = b""
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="task log", daemon=True)

    def __enter__(self) -> Self:
        self._path.touch()
        self._file = self._path.open("rb")
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        self._file.close()

    def live_tasks(self, job: str) -> list[str]:
        return [task_id for task_id, live in self._live.copy().items() if live.start.job == job]

    def agent_of(self, task_id: str) -> str | None:
        return next((c.agent_id for c in self._history.of(CallSent) if c.task_id == task_id), None)

    def _follow(self) -> None:
        while not self._stopping.wait(_READ_EVERY_S):
            self._look()
        self._look()

    def _look(self) -> None:
        # Processes first: whatever a dead one wrote is then in the file.
        now, dead = time.time(), []
        for task_id, live in self._live.items():
            if live.process and is_running(live.process):
                live.seen_at = now
            else:
                dead.append(task_id)
        *lines, self._unread = (self._unread + self._file.read()).split(b"\n")
        for line in lines:
            self._take(*line.decode().split())
        self.lines += len(lines)
        for task_id in filter(self._live.__contains__, dead):
            # SIGKILL leaves no time for a last line.
            destroyed = self.agent_of(task_id) in self.lost_agents
            self._end(
                self._live[task_id].seen_at, task_id, "destroyed" if destroyed else "signalled"
            )

    def _take(self, at: str, task_id: str, what: str, *details: str) -> None:
        if what != "started":
            self._end(float(at), task_id, what)
            return
        pid, job, run, rank, revision = details
        start = TaskStarted(float(at), task_id, job, int(run), int(rank), int(revision))
        live = _Live(start, None, start.at)
        with suppress(psutil.NoSuchProcess):
            live.process = psutil.Process(int(pid))
        self._history.add(start)
        self._live[task_id] = live

    def _end(self, at: float, task_id: str, how: str) -> None:
        self._history.add(TaskEnded(at, task_id, cast(Any, how)))
        self._live.pop(task_id, None)
