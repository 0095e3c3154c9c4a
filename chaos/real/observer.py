"""Follows the store over a ZooKeeper session of its own, and records what is written."""

import logging
import threading
from contextlib import suppress
from typing import Any, Self

from kazoo.client import KazooClient
from kazoo.exceptions import KazooException, NoNodeError
from kazoo.handlers.threading import KazooTimeoutError
from kazoo.retry import KazooRetry

from chaos.recorder import Recorder
from hasched.errors import HaschedError

_LOOK_EVERY_S = 0.2  # when no watch fires
_ANSWER_S = 5.0
_TIMEOUT_S = 60.0
_NO_ANSWER = (KazooException, KazooTimeoutError)

logging.getLogger("kazoo").addHandler(logging.NullHandler())


class Observer:
    def __init__(self, hosts: str, root: str, recorder: Recorder) -> None:
        # If compaction deleted an entry before it was read: when the last one read was written.
        self.overtaken_at: float | None = None
        self._hosts = hosts
        self._root = root
        self._recorder = recorder
        retry = KazooRetry(max_tries=-1, delay=0.05, max_delay=0.1)
        self._zk = KazooClient(hosts, connection_retry=retry)
        self._epoch = 0
        self._position = 0
        self._written_at = 0.0
        self._changed = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._follow, name="observer", daemon=True)

    def __enter__(self) -> Self:
        self._zk.start_async()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping = True
        self._changed.set()
        self._thread.join()
        self._zk.stop()
        self._zk.close()

    def raise_epoch(self) -> None:
        """Writes the epoch again as it is, so that only its version changes."""
        path = f"{self._root}/epoch"
        try:
            data, stat = self._zk.get_async(path).get(timeout=_TIMEOUT_S)
            self._zk.set_async(path, data, stat.version).get(timeout=_TIMEOUT_S)
        except _NO_ANSWER as error:
            raise HaschedError(f"Could not raise the epoch: {error!r}.") from None

    def end_session(self, session: tuple[int, bytes]) -> None:
        """Takes a session over and closes it. To its owner, it has then expired."""
        twin = KazooClient(self._hosts, client_id=session)
        try:
            twin.start(_TIMEOUT_S)
        except _NO_ANSWER as error:
            raise HaschedError(f"Could not end a session: {error!r}.") from None
        twin.stop()
        twin.close()

    def _follow(self) -> None:
        last_look = False
        while not last_look:
            self._changed.wait(_LOOK_EVERY_S)
            self._changed.clear()
            last_look = self._stopping
            with suppress(*_NO_ANSWER):
                if last_look:
                    self._zk.sync_async(self._root).get(timeout=_ANSWER_S)
                while self._zk.connected and self._read_next():
                    pass

    def _read_next(self) -> bool:
        data, stat = self._zk.get_async(f"{self._root}/epoch", self._wake).get(timeout=_ANSWER_S)
        if stat.version > self._epoch:
            self._epoch = stat.version
            self._recorder.epoch(stat.mtime / 1000, stat.mzxid, stat.version, data)
        if self.overtaken_at is not None:
            return False
        own, following = (f"{self._root}/log/{self._position + step}" for step in (0, 1))
        try:
            data, stat = self._zk.get_async(following).get(timeout=_ANSWER_S)
        except NoNodeError:
            if self._zk.exists_async(following, self._wake).get(timeout=_ANSWER_S):
                return True
            if not self._zk.exists_async(own).get(timeout=_ANSWER_S):
                self.overtaken_at = self._written_at
            return False
        self._position += 1
        self._written_at = stat.ctime / 1000
        self._recorder.entry(self._written_at, stat.czxid, data)
        return True

    def _wake(self, _event: Any) -> None:
        self._changed.set()
