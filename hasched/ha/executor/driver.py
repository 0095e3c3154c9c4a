"""A drop-in for pymesos's executor driver: turns the session's events into callbacks."""

# ruff: noqa: N802

import os
import signal
import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hasched.ha.dicts import Message, message_type
from hasched.ha.executor.connection import CALL_TIMEOUT_S, log
from hasched.ha.executor.interface import Executor
from hasched.ha.executor.session import Disconnected, Session
from hasched.ha.executor.settings import read_settings

DAY_S = 86_400


class MesosExecutorDriver:
    """Connects an `Executor` to the agent that started this process.

    The agent's environment variables give its address, the TLS settings and the token.
    `timeout` limits the wait for a restarting agent further than the agent's own recovery timeout
    does, and `http_timeout` limits one call. Both are in seconds.

    After `shutdown` or an exception in a callback, the process has the agent's grace period to
    exit. The driver then kills its process group, so that no task outlives its executor.
    """

    def __init__(
        self,
        executor: Executor,
        use_addict: bool = False,
        timeout: float = DAY_S,
        http_timeout: float = CALL_TIMEOUT_S,
    ) -> None:
        settings = read_settings(os.environ)
        self.executor = executor
        self.master = settings.agent_endpoint
        self.framework_id = {"value": settings.framework_id}
        self.executor_id = {"value": settings.executor_id}
        self.checkpoint = settings.checkpoint
        self.grace_shutdown_period = settings.shutdown_grace_s
        # Mesos sets this where the executor shares its process with the agent.
        self.local = bool(os.environ.get("MESOS_LOCAL"))
        self.framework_info: Message | None = None
        self.executor_info: Message | None = None
        self.aborted = True  # whenever the driver is not running, as in pymesos
        self._convert = message_type(use_addict)
        self._http_timeout_s = http_timeout
        recovery_timeout_s = min(timeout, settings.recovery_timeout_s)
        self._settings = replace(settings, recovery_timeout_s=recovery_timeout_s)
        self._session = Session(self._settings, http_timeout)
        self._session.close()
        self._thread: threading.Thread | None = None
        self._kill_timer: threading.Timer | None = None
        self._failure: BaseException | None = None

    @property
    def connected(self) -> bool:
        return self._session.connected

    @property
    def tasks(self) -> dict[str, Message]:
        """The tasks of which the agent has acknowledged no update, by ID."""
        return self._session.unacknowledged_tasks

    @property
    def updates(self) -> dict[bytes, Message]:
        """The updates that the agent has not acknowledged, by UUID."""
        return self._session.unacknowledged_updates

    def start(self) -> None:
        """Subscribes in the background. Does nothing if the driver is running."""
        if not self.aborted:
            return
        if self._thread:
            self._thread.join()
        if self._kill_timer:
            self._kill_timer.cancel()
        self.aborted, self._failure, self._kill_timer = False, None, None
        self._session = Session(self._settings, self._http_timeout_s)
        self._thread = threading.Thread(target=self._run_callbacks, name="executor", daemon=True)
        self._session.start()
        self._thread.start()

    def stop(self) -> None:
        """Starts no further callback. The agent learns of the end only when the process exits."""
        self.aborted = True
        self._session.waits_for_agent = False
        self._session.events.put(None)

    def abort(self) -> None:
        self.stop()

    def join(self) -> None:
        """Waits until the driver has stopped.

        Raises what a callback raised, or Unavailable if the driver could never subscribe.
        """
        if self._thread:
            self._thread.join()
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def run(self) -> None:
        self.start()
        self.join()

    def sendStatusUpdate(self, status: Mapping[str, Any]) -> None:
        """Blocks until the agent has the update, if need be through a restart of the agent.

        Fills in `uuid`, `timestamp` and `source` where they are missing, and leaves `status` as it
        is. Raises RuntimeError if the agent finds the update invalid, or the driver has stopped.
        """
        self._session.send_update(status)

    def sendFrameworkMessage(self, data: str) -> None:
        """Sends base64 text to the scheduler. Like Mesos, it loses the message during a fault."""
        if not self._session.send_message(data):
            log.warning("Dropped a message to the scheduler, since the agent is not available.")

    def on_event(self, event: Message) -> None:
        """Runs the callback for one event. A program may wrap this method to see every event."""
        executor, convert = self.executor, self._convert
        match event:
            case {"type": "SUBSCRIBED", "subscribed": body} if self.executor_info is None:
                self.executor_info = body["executor_info"]
                self.framework_info = body["framework_info"]
                infos = (self.executor_info, self.framework_info, body["agent_info"])
                executor.registered(self, *map(convert, infos))
            case {"type": "SUBSCRIBED", "subscribed": body}:
                executor.reregistered(self, convert(body["agent_info"]))
            case {"type": "LAUNCH", "launch": body}:
                executor.launchTask(self, convert(body["task"]))
            case {"type": "LAUNCH_GROUP", "launch_group": body}:
                executor.launchTaskGroup(self, list(map(convert, body["task_group"]["tasks"])))
            case {"type": "KILL", "kill": body}:
                executor.killTask(self, convert(body["task_id"]))
            case {"type": "MESSAGE", "message": body}:
                executor.frameworkMessage(self, body["data"])
            case {"type": "ERROR", "error": body}:
                executor.error(self, body["message"])
            case {"type": "SHUTDOWN"}:
                self._shut_down()

    def _run_callbacks(self) -> None:
        try:
            while (item := self._session.events.get()) is not None and not self.aborted:
                if isinstance(item, Disconnected):
                    self.executor.disconnected(self)
                elif not isinstance(item, Exception):
                    self.on_event(item)
                elif self.executor_info is None:
                    raise item
                else:
                    log.error("Shutting down: %s", item)
                    self._shut_down()
        except BaseException as error:
            log.error("The executor driver stops: %r", error)
            self._failure = error
            self._kill_after_grace()
        finally:
            self.aborted = True
            self._session.close(self._http_timeout_s)

    def _shut_down(self) -> None:
        self._kill_after_grace()
        self.stop()
        self.executor.shutdown(self)

    def _kill_after_grace(self) -> None:
        # Once an agent has greeted this process, its process group is known to be the executor's.
        if self.executor_info and not self.local and self._kill_timer is None:
            timer = threading.Timer(self.grace_shutdown_period, os.killpg, (0, signal.SIGKILL))
            timer.daemon, self._kill_timer = True, timer
            timer.start()


# pymesos's name for the driver's interface, which programs use in annotations and mocks.
ExecutorDriver = MesosExecutorDriver
