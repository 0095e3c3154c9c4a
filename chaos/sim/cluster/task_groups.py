"""Simulates the shell that starts each member of a task group, and the steps and sidecars.

It reads from the launch's own script which mark the shell waits for, and which it leaves.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from chaos.history import History, MemberEnded, MemberStarted
from chaos.sim.cluster.kernel import Kernel
from chaos.sim.cluster.tasks import Ending
from hasched.local.mesos.model import StartProcess

_WAITS_FOR = re.compile(r"until \[ -e (\S+) \]")
_LEAVES = re.compile(r": >(\S+)")


@dataclass(eq=False)
class Nested:
    order: StartProcess
    env: dict[str, str]
    on_end: Callable[[Ending], None]
    waits_for: str
    start_main: Callable[[], None]
    signalled: bool = False
    sick_until: float = 0.0

    @property
    def id(self) -> str:
        return self.order.task.task_id.value

    @property
    def task_id(self) -> str:
        return self.env["HASCHED_TASK_ID"]

    @property
    def name(self) -> str:
        """Empty for the main task."""
        return self.env.get("CHAOS_MEMBER", "")


class TaskGroups:
    def __init__(self, kernel: Kernel, history: History) -> None:
        # By process: the steps and sidecars, and the main tasks that still wait for their steps.
        self.nested: dict[int, Nested] = {}
        self._kernel = kernel
        self._history = history
        self._marks: set[tuple[object, str]] = set()  # with the executor that has it

    @property
    def sidecars(self) -> list[Nested]:
        running = (each for each in self.nested.values() if each.name and not each.waits_for)
        return [each for each in running if "CHAOS_STEP_SECONDS" not in each.env]

    def start(
        self, order: StartProcess, on_end: Callable[[Ending], None], start_main: Callable[[], None]
    ) -> None:
        env = {each.name: each.value for each in order.task.command.environment.variables}
        mark = _mark(_WAITS_FOR, order)
        self.nested[order.process] = nested = Nested(order, env, on_end, mark, start_main)
        if not mark or (_executor(order), mark) in self._marks:
            self._begin(nested)

    def signal(self, nested: Nested, *, at_once: bool) -> None:
        delay_s = 0 if at_once or nested.waits_for else float(nested.env["CHAOS_STOP_SECONDS"])
        nested.signalled = True
        self._kernel.after(delay_s, self.end, nested, "signalled")

    def probe(self, nested: Nested) -> bool:
        return not nested.waits_for and self._kernel.now >= nested.sick_until

    def end(self, nested: Nested, how: Ending) -> None:
        if self.nested.pop(nested.order.process, None) is None:
            return
        if not nested.waits_for:
            self._history.add(MemberEnded(self._kernel.now, nested.id, how))
        if how == "succeeded" and (mark := _mark(_LEAVES, nested.order)):
            self._marks.add(key := (_executor(nested.order), mark))
            for other in list(self.nested.values()):
                if (_executor(other.order), other.waits_for) == key and not other.signalled:
                    self._begin(other)
        nested.on_end(how)

    def _begin(self, nested: Nested) -> None:
        nested.waits_for, env = "", nested.env
        if not nested.name:
            del self.nested[nested.order.process]
            nested.start_main()
            return
        self._history.add(MemberStarted(self._kernel.now, nested.id, nested.task_id, nested.name))
        if (seconds := float(env.get("CHAOS_STEP_SECONDS", math.inf))) < math.inf:
            fails = int(env["HASCHED_ATTEMPT"]) <= int(env.get("CHAOS_STEP_FAILURES", 0))
            self._kernel.after(
                seconds, partial(self._exit, nested, "failed" if fails else "succeeded")
            )

    def _exit(self, nested: Nested, how: Ending) -> None:
        if not nested.signalled:
            self.end(nested, how)


def _mark(pattern: re.Pattern[str], order: StartProcess) -> str:
    found = pattern.search(order.task.command.arguments[2])
    return found[1] if found else ""


def _executor(order: StartProcess) -> object:
    return order.parent and order.parent.process
