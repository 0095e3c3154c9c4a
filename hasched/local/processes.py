"""Child processes: starting, signalling and waiting for them, and leaving none behind."""

import os
import signal
import stat
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import psutil

from hasched.errors import HaschedError
from hasched.local.directory import open_private

T = TypeVar("T")

_POLL_SECONDS = 0.02
_LOG_TAIL_LINES = 10

_KILL_AT_END_OF_INPUT = """
$1 == "watch" { groups[$2] = 1 }
$1 == "forget" { delete groups[$2] }
END { for (group in groups) system("kill -s KILL -- -" group) }
"""


def wait_for(condition: Callable[[], T | None], what: str, timeout: float = 60) -> T:
    """Poll until `condition` gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise HaschedError(f"Waited {timeout:g} s in vain for {what}.")
        time.sleep(_POLL_SECONDS)
    return result


def task_search_path(*, for_other_user: bool = False) -> str:
    """The PATH of tasks, on which `python3` has hasched, be its environment activated or not."""
    folders = os.get_exec_path()
    if for_other_user:
        # With a closed folder on the PATH, a shell calls a missing program "not executable".
        folders = [folder for folder in folders if _is_open_to_all(Path(folder))]
    return os.pathsep.join([os.path.dirname(sys.executable), *folders])


def _is_open_to_all(folder: Path) -> bool:
    return folder.is_dir() and all(
        p.stat().st_mode & stat.S_IXOTH for p in (folder, *folder.parents)
    )


def descendants(pid: int) -> list[psutil.Process]:
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.NoSuchProcess:
        return []


def signal_group(group: int, number: int) -> None:
    # macOS answers "not permitted" for a group that holds only zombies.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def kill_trees(roots: Iterable[psutil.Process]) -> None:
    """Kill these processes and all below them, and wait until they are dead."""
    victims = []
    unvisited = list(roots)
    while unvisited:
        process = unvisited.pop()
        with suppress(psutil.NoSuchProcess):
            process.suspend()  # So that it cannot fork once its children are listed.
            victims.append(process)
            unvisited += process.children()
    for process in victims:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    wait_for(lambda: not any(map(is_running, victims)), "killed processes to end")


def kill_own_children() -> None:
    kill_trees(psutil.Process().children())


def is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Lifeline:
    """Kills the process groups it watches once this process is gone, even by SIGKILL.

    A small watcher reads a pipe of which only this process holds the other end.
    """

    def __init__(self) -> None:
        reading, self._pipe = os.pipe()
        self._watcher = subprocess.Popen(
            ["awk", _KILL_AT_END_OF_INPUT],
            stdin=reading,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        os.close(reading)

    def watch(self, group: int) -> None:
        self._tell(b"watch %d\n" % group)

    def forget(self, group: int) -> None:
        self._tell(b"forget %d\n" % group)

    def close(self) -> None:
        os.close(self._pipe)
        self._watcher.wait()

    def _tell(self, line: bytes) -> None:
        with suppress(BrokenPipeError):
            os.write(self._pipe, line)


class Daemon:
    """A server process that can be stopped and started again, with its output in a file.

    It gets a session of its own, so that Ctrl-C reaches only its owner, who stops things in order.
    """

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        log_path: Path,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self.command = list(command)
        self.log_path = log_path
        self._environment = dict(environment or {})
        self._process: subprocess.Popen[bytes] | None = None
        self._lifeline: Lifeline | None = None
        self._log_start = 0

    @property
    def pid(self) -> int:
        """The process ID of the latest start."""
        if self._process is None:
            raise HaschedError(f"{self.name} has not been started.")
        return self._process.pid

    @property
    def returncode(self) -> int | None:
        return self._process.poll() if self._process else None

    def alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def frozen(self) -> bool:
        with suppress(psutil.NoSuchProcess):
            return self.alive() and psutil.Process(self.pid).status() == psutil.STATUS_STOPPED
        return False

    def start(self) -> None:
        """Start the process, unless it is running."""
        if self.alive():
            return
        self._close_lifeline()
        self.log_path.parent.mkdir(parents=True, exist_ok=True)
        self._lifeline = Lifeline()
        with open(self.log_path, "ab", opener=open_private) as log:
            self._log_start = log.tell()
            try:
                self._process = subprocess.Popen(
                    self.command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=os.environ | self._environment,
                    start_new_session=True,
                )
            except OSError as error:
                self._close_lifeline()
                raise HaschedError(f"Cannot run {self.command[0]}: {error.strerror}.") from None
        self._lifeline.watch(self.pid)

    def terminate(self, grace_seconds: float = 15) -> None:
        """Ask the process to end, and kill it if it does not."""
        if self._process is not None:
            self._process.terminate()
            self.thaw()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(grace_seconds)
        self.kill()

    def kill(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()
        self._close_lifeline()

    def freeze(self) -> None:
        if self._process is not None:
            self._process.send_signal(signal.SIGSTOP)
            self.wait_for(self.frozen, "stop")

    def thaw(self) -> None:
        if self._process is not None:
            self._process.send_signal(signal.SIGCONT)

    def wait_for(self, condition: Callable[[], T | None], verb: str, timeout: float = 60) -> T:
        """Like `wait_for`, but fail at once, quoting the log, if the process ends."""

        def while_alive() -> T | None:
            self.require_alive()
            return condition()

        return wait_for(while_alive, f"{self.name} to {verb} (see {self.log_path})", timeout)

    def require_alive(self) -> None:
        if not self.alive():
            raise HaschedError(f"{self.name} {self.fate()}. From {self.log_path}:\n{self._tail()}")

    def fate(self) -> str:
        """How the process ended, worded to follow its name: "exited with status 1"."""
        code = self.returncode or 0
        return f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"

    def _tail(self) -> str:
        with self.log_path.open("rb") as log:
            log.seek(self._log_start)
            lines = log.read().decode(errors="replace").splitlines()
        return "\n".join(f"  {line}" for line in lines[-_LOG_TAIL_LINES:])

    def _close_lifeline(self) -> None:
        lifeline, self._lifeline = self._lifeline, None
        if lifeline is not None:
            if self._process is not None:
                lifeline.forget(self._process.pid)  # By now the number may be another's.
            lifeline.close()
