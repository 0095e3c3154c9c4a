"""Simulates the tasks, whichever executor runs them, and the volumes that they write."""

import math
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from chaos.history import History, TaskEnded, TaskStarted, VolumeDestroyed
from chaos.sim.cluster.kernel import Kernel
from hasched.local.mesos.model.agent.containerizer import address_on_network
from hasched.proto.mesos_pb2 import TaskInfo
from hasched.spec.names import DEFAULT_NAMESPACE, full_name

Ending = Literal["succeeded", "failed", "signalled", "destroyed"]

WARM_UP_S = 0.3
_ENV_LABEL = "env:"
# How the shell that starts a task writes a file from a variable.
_WRITTEN = re.compile(r'put \d+ "\$MESOS_SANDBOX"/(\S+) "\$(\w+)"')


def host_name(host: int) -> str:
    return f"agent-{host}"


def rack_of(host: int) -> str:
    return "ab"[host % 2]


@dataclass
class RunningTask:
    started: TaskStarted
    host: int
    env: dict[str, str]
    on_end: Callable[[Ending], None]
    sick_until: float
    failed_check_at: float = -math.inf
    signalled: bool = False

    @property
    def gang_try(self) -> tuple[str, int, str]:
        return self.started.job, self.started.run, self.env["HASCHED_ATTEMPT"]


class Tasks:
    def __init__(self, kernel: Kernel, history: History) -> None:
        self.running: dict[str, RunningTask] = {}
        self.broken_hosts: list[int] = []
        self.fetched: dict[str, dict[str, str]] = {}  # by task ID and path
        self._kernel = kernel
        self._history = history
        self._arrived: Counter[tuple[str, int, str]] = Counter()
        self._last_writers: dict[tuple[int, str], str] = {}  # by host and volume

    def start(self, info: TaskInfo, host: int, on_end: Callable[[Ending], None]) -> RunningTask:
        command = info.command if info.HasField("command") else info.executor.command
        env = {v.name: v.value for v in command.environment.variables}
        env |= {label.key.removeprefix(_ENV_LABEL): label.value for label in info.labels.labels}
        passed = (each.value for each in info.container.docker.parameters if each.key == "env")
        env |= dict(pair.split("=", 1) for pair in passed)
        started, flaw = self._start_fact(info, host, env), env.get("CHAOS_FLAW", "")
        self._history.add(started)
        sick_until = math.inf if flaw in ("crash", "sick") else started.at + WARM_UP_S
        task = self.running[started.task_id] = RunningTask(started, host, env, on_end, sick_until)
        is_even = started.rank % 2 == 0
        is_due_to_fail = int(env["HASCHED_ATTEMPT"]) <= int(env["CHAOS_FAILURES"])
        if host in self.broken_hosts or flaw == "crash" or (is_due_to_fail and is_even):
            self._kernel.after(min(_seconds(task), 0.2), self._exit, task, "failed")
        elif flaw.startswith("crash after"):
            self._kernel.after(float(flaw.split()[-1]), self._exit, task, "failed")
        elif not started.gang_hosts:
            self._work(task)
        if started.gang_hosts:
            self._join(task)
        return task

    def signal(self, task: RunningTask, *, at_once: bool = False) -> None:
        # Mesos ends a task at the very check that was one failure too many.
        how: Ending = "failed" if task.failed_check_at == self._kernel.now else "signalled"
        delay_s = 0 if at_once or how == "failed" else float(task.env["CHAOS_STOP_SECONDS"])
        task.signalled = True
        self._kernel.after(delay_s, self.end, task, how)

    def probe(self, task: RunningTask) -> bool:
        if self._kernel.now < task.sick_until:
            task.failed_check_at = self._kernel.now
        return self._kernel.now >= task.sick_until

    def end(self, task: RunningTask, how: Ending) -> None:
        if self.running.get(task_id := task.started.task_id) is task:
            del self.running[task_id]
            self._history.add(TaskEnded(self._kernel.now, task_id, how))
            task.on_end(how)

    def keep_volumes(self, host: int, volumes: list[str]) -> None:
        for key in [key for key in self._last_writers if key[0] == host and key[1] not in volumes]:
            del self._last_writers[key]
            self._history.add(VolumeDestroyed(self._kernel.now, host_name(host), key[1]))

    def _start_fact(self, info: TaskInfo, host: int, env: dict[str, str]) -> TaskStarted:
        task_id, found = env["HASCHED_TASK_ID"], ""
        resources = (*info.resources, *info.executor.resources)
        if volume := next(filter(None, (r.disk.persistence.id for r in resources)), ""):
            found = self._last_writers.get((host, volume), "")
            self._last_writers[host, volume] = task_id
        scheduled_at = env.get("HASCHED_SCHEDULED_AT")
        needed = [text for name, text in env.items() if name.startswith("HASCHED_SERVICE_")]
        reached_at = address_on_network(info) or host_name(host)
        written = _WRITTEN.findall(" ".join(info.command.arguments))
        return TaskStarted(
            self._kernel.now,
            task_id,
            full_name(env.get("HASCHED_NAMESPACE", DEFAULT_NAMESPACE), env["HASCHED_JOB"]),
            int(env["HASCHED_RUN"]),
            int(env["HASCHED_RANK"]),
            int(env["CHAOS_REVISION"]),
            host=host_name(host),
            rack=rack_of(host),
            address=f"{reached_at}:{env['PORT_MAIN']}" if "PORT_MAIN" in env else "",
            scheduled_at=datetime.fromisoformat(scheduled_at).timestamp() if scheduled_at else 0.0,
            needed=[address for text in needed for address in text.split(",")],
            gang_hosts=[] if volume else _listed(env, "HASCHED_HOSTS"),
            peers=_listed(env, "HASCHED_PEERS") if volume else [],
            volume_size=sum(r.scalar.value for r in resources if r.disk.persistence.id),
            volume=volume,
            found=found,
            param=env.get("CHAOS_PARAM", ""),
            files={path: env[name] for path, name in written} | self.fetched.pop(task_id, {}),
            takes=sorted({"reserved" if r.reservations else "unreserved" for r in resources}),
        )

    def _join(self, task: RunningTask) -> None:
        """A gang's members wait for each other, so those of a partial try run until killed."""
        self._arrived[task.gang_try] += 1
        members = [each for each in self.running.values() if each.gang_try == task.gang_try]
        if self._arrived[task.gang_try] == len(members) == len(task.started.gang_hosts):
            for member in members:
                if member.env.get("CHAOS_LEADER") in (None, str(member.started.rank)):
                    self._work(member)

    def _work(self, task: RunningTask) -> None:
        if _seconds(task) < math.inf:
            self._kernel.after(_seconds(task), self._exit, task, "succeeded")

    def _exit(self, task: RunningTask, how: Ending) -> None:
        if not task.signalled:
            self.end(task, how)


def _listed(env: dict[str, str], name: str) -> list[str]:
    return env[name].split(",") if name in env else []


def _seconds(task: RunningTask) -> float:
    return float(task.env.get("CHAOS_SECONDS", math.inf))
