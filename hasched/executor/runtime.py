"""Runs an executor's threads, from its subscription to its exit.

One thread follows the agent's events, one runs each task, one runs the hook for plain messages,
and the caller of `serve` sends the calls. One lock guards the state of all tasks, and is never held
during I/O or the user's code.
"""

import inspect
import math
import os
import queue
import sys
import threading
import time
import traceback
import uuid
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, NoReturn

from hasched.envelope import unwrap
from hasched.executor.agent import Agent
from hasched.executor.reporter import TaskReporter
from hasched.executor.task import Task
from hasched.ha.executor.connection import log
from hasched.ha.executor.settings import TOKEN_VARIABLE, Settings, read_settings
from hasched.proto.executor_pb2 import Call, Event
from hasched.proto.mesos_pb2 import FrameworkInfo, KillPolicy, TaskInfo, TaskStatus

MAX_REMEMBERED_TASKS = 10_000
MAX_UNREAD_PLAIN_MESSAGES = 64


def serve(
    run: Callable[[Task], object],
    *,
    on_message: Callable[[bytes], object] | None = None,
    on_shutdown: Callable[[], object] | None = None,
) -> None:
    """Runs each task as `run(task)` on a thread of its own, until the executor's work is over.

    Returning finishes the task, and raising fails it. `on_message` gets plain Mesos messages,
    which belong to no task. `on_shutdown` is called once, as the executor starts to wind down.

    Raises Unavailable, after stopping the tasks, if the agent is lost for good. Ends the whole
    process if that is the only way left to stop a killed task.
    """
    settings = read_settings(os.environ)
    # Or tasks would hand it to their child processes, which could then act as this executor.
    os.environ.pop(TOKEN_VARIABLE, None)
    _Runtime(settings, run, on_message, on_shutdown).serve()


class _Entry(NamedTuple):
    reporter: TaskReporter
    task: Task
    changed: threading.Condition


class _Runtime:
    def __init__(
        self,
        settings: Settings,
        run: Callable[[Task], object],
        on_message: Callable[[bytes], object] | None,
        on_shutdown: Callable[[], object] | None,
    ) -> None:
        self._settings = settings
        self._is_shared = os.environ.get("HASCHED_EXECUTOR_SHARED") != "0"
        self._agent = Agent(settings)
        self._run = run
        self._on_message = on_message
        self._on_shutdown = on_shutdown
        self._plain: queue.Queue[bytes] = queue.Queue(MAX_UNREAD_PLAIN_MESSAGES)
        self._calls_due = threading.Event()
        self._lock = threading.RLock()
        self._entries: dict[str, _Entry] = {}
        self._settled_ids: OrderedDict[str, None] = OrderedDict()
        self._subscribed = False
        self._announces_kills = False
        self._shutdown_ends = math.inf
        self._shutdown_hook: threading.Thread | None = None
        self._failure: Exception | None = None

    def serve(self) -> None:
        _start("agent events", self._follow_agent)
        if self._on_message:
            _start("plain messages", self._pass_on_plain_messages, self._on_message)
        while True:
            self._calls_due.clear()
            with self._lock:
                now = time.monotonic()
                if self._is_over(now):
                    stuck = [name for name, each in self._entries.items() if each.reporter.running]
                    self._shut_down()
                    break
                reporters = self._reporters() if self._subscribed else []
                due = [(reporter, call) for reporter in reporters for call in reporter.due(now)]
                wake_at = min((reporter.next_due for reporter in reporters), default=math.inf)
                wake_at = min(wake_at, self._next_deadline(now))
            self._send(due)
            self._calls_due.wait(min(wake_at - time.monotonic(), threading.TIMEOUT_MAX))
        if self._shutdown_hook:
            self._shutdown_hook.join(self._shutdown_ends - time.monotonic())
        if stuck:
            _end_process(f"Exiting to stop tasks that outlasted their grace: {', '.join(stuck)}")
        if self._failure:
            raise self._failure

    def _send(self, due: list[tuple[TaskReporter, Call]]) -> None:
        for reporter, call in due:
            if not self._agent.send(call):
                return  # The other calls would fail too. All of them are retried later.
            if call.type == Call.UPDATE:
                with self._lock:
                    reporter.accepted(call.update.status.uuid)
                    self._forget_if_settled(reporter)

    def _reporters(self) -> list[TaskReporter]:
        return [entry.reporter for entry in self._entries.values()]

    def _is_over(self, now: float) -> bool:
        reporters = self._reporters()
        if not reporters:
            had_its_task = not self._is_shared and bool(self._settled_ids)
            return had_its_task or self._shutdown_ends < math.inf
        if self._failure and not any(reporter.running for reporter in reporters):
            return True
        # A thread cannot be stopped from outside. Exiting does it, but must harm no other task.
        only_stuck = all(reporter.running and now >= reporter.grace_ends for reporter in reporters)
        return only_stuck or now >= self._shutdown_ends

    def _next_deadline(self, now: float) -> float:
        graces = (
            reporter.grace_ends for reporter in self._reporters() if reporter.grace_ends > now
        )
        return min([self._shutdown_ends, *graces])

    def _forget_if_settled(self, reporter: TaskReporter) -> None:
        task_id = reporter.info.task_id.value
        if reporter.settled and task_id in self._entries:
            del self._entries[task_id]
            self._settled_ids[task_id] = None
            if len(self._settled_ids) > MAX_REMEMBERED_TASKS:
                self._settled_ids.popitem(last=False)
            self._calls_due.set()

    # The agent's events

    def _follow_agent(self) -> None:
        try:
            self._agent.follow(self._subscription, self._handle)
        except Exception as error:
            with self._lock:
                self._subscribed = False
                # After SHUTDOWN, losing the agent is expected.
                if self._shutdown_ends == math.inf:
                    self._failure = error
                self._shut_down()
            self._calls_due.set()

    def _subscription(self) -> Call.Subscribe:
        with self._lock:
            self._subscribed = False
            reporters = self._reporters()
            return Call.Subscribe(
                unacknowledged_tasks=[a.info for a in reporters if not a.known_to_agent],
                unacknowledged_updates=[
                    Call.Update(status=a.unacknowledged) for a in reporters if a.unacknowledged
                ],
            )

    def _handle(self, event: Event) -> None:
        with self._lock:
            match event.type:
                case Event.SUBSCRIBED:
                    self._resume(event.subscribed.framework_info)
                case Event.LAUNCH:
                    self._launch(event.launch.task)
                case Event.KILL if entry := self._entries.get(event.kill.task_id.value):
                    self._kill(entry, self._grace_s(event.kill.kill_policy, entry.reporter.info))
                case Event.ACKNOWLEDGED:
                    if entry := self._entries.get(event.acknowledged.task_id.value):
                        entry.reporter.acknowledged(event.acknowledged.uuid)
                        self._forget_if_settled(entry.reporter)
                case Event.MESSAGE:
                    self._deliver(event.message.data)
                case Event.SHUTDOWN:
                    self._shut_down()
        self._calls_due.set()

    def _resume(self, framework: FrameworkInfo) -> None:
        self._subscribed = True
        capabilities = [capability.type for capability in framework.capabilities]
        self._announces_kills = FrameworkInfo.Capability.TASK_KILLING_STATE in capabilities
        for reporter in self._reporters():
            reporter.resubscribed()

    def _launch(self, info: TaskInfo) -> None:
        task_id = info.task_id.value
        if task_id in self._entries or task_id in self._settled_ids:
            log.warning("Ignoring a second launch of task %s.", task_id)
            return
        reporter, changed = TaskReporter(info, _stamp), threading.Condition(self._lock)
        entry = _Entry(reporter, Task(reporter, changed, self._calls_due), changed)
        self._entries[task_id] = entry
        if self._shutdown_ends < math.inf:
            self._kill(entry, 0)
            reporter.end("Not started: the executor is shutting down")
            return
        try:
            _start(task_id, self._run_task, entry)
        except RuntimeError as error:
            reporter.end(f"Not started: {error}")

    def _grace_s(self, override: KillPolicy, info: TaskInfo) -> float:
        for policy in (override, info.kill_policy):
            if policy.HasField("grace_period"):
                return policy.grace_period.nanoseconds / 1e9
        return self._settings.shutdown_grace_s

    def _kill(self, entry: _Entry, grace_s: float) -> None:
        entry.reporter.kill(time.monotonic() + grace_s, announce=self._announces_kills)
        entry.task.killed.set()
        entry.changed.notify_all()

    def _deliver(self, raw: bytes) -> None:
        if (envelope := unwrap(raw)) is None:
            with suppress(queue.Full):  # Plain messages are unreliable anyway.
                self._plain.put_nowait(raw)
        elif entry := self._entries.get(envelope.task_id):
            entry.reporter.channel.arrive(envelope)
            entry.changed.notify_all()

    def _shut_down(self) -> None:
        if self._shutdown_ends < math.inf:
            return
        self._shutdown_ends = time.monotonic() + self._settings.shutdown_grace_s
        for entry in self._entries.values():
            self._kill(entry, self._settings.shutdown_grace_s)
        if self._on_shutdown:
            self._shutdown_hook = _start("shutdown", _failure_of, self._on_shutdown)

    # The user's code

    def _run_task(self, entry: _Entry) -> None:
        failure = _failure_of(self._run, entry.task)
        with self._lock:
            entry.reporter.end(failure)
            entry.changed.notify_all()
        self._calls_due.set()

    def _pass_on_plain_messages(self, hook: Callable[[bytes], object]) -> None:
        while True:
            _failure_of(hook, self._plain.get())


def _failure_of(function: Callable[..., object], *arguments: object) -> str | None:
    """Calls the user's code, and says in a line what went wrong, if anything did."""
    try:
        result = function(*arguments)
        if inspect.isawaitable(result) or inspect.isgenerator(result) or inspect.isasyncgen(result):
            raise TypeError("serve() needs plain functions, not async ones or generators")
    except BaseException as error:
        if isinstance(error, SystemExit) and error.code in (None, 0):
            return None
        log.exception("Error in %s:", threading.current_thread().name)
        return "".join(traceback.format_exception_only(error)).strip()
    return None


def _start(name: str, target: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, name=name, daemon=True)
    thread.start()
    return thread


def _stamp(status: TaskStatus) -> None:
    status.uuid = uuid.uuid4().bytes
    status.timestamp = time.time()


def _end_process(why: str) -> NoReturn:
    """An ordinary exit would wait for any threads that the stuck task has started."""
    try:
        log.error("%s", why)
        sys.stdout.flush()
    finally:
        os._exit(1)
