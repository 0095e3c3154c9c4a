"""Holds what a replica's launches tell their agents to download, until each has been fetched.

Nothing here is stored. A launch whose replica dies before the download fails on its agent, and the
next leader launches the rank again with no retry used.
"""

import hmac
import os
from collections import OrderedDict
from collections.abc import Mapping
from typing import NamedTuple

from hasched.proto.records_pb2 import Attempt

PATH = "/downloads"
# The mesos runtime pulls a task's image first.
KEPT_FOR_S = 30 * 60.0


class Offered(NamedTuple):
    task_id: str
    content: str
    until: float


class Downloads:
    def __init__(self, replica_url: str) -> None:
        self._url = replica_url + PATH
        self._key = os.urandom(32)
        self._offered: OrderedDict[str, Offered] = OrderedDict()  # by ticket, oldest first

    def offer(self, attempt: Attempt, number: int, content: str) -> str:
        """Tasks that share an executor get the same URL, since Mesos compares their executors."""
        now = attempt.launched_at
        while self._offered and next(iter(self._offered.values())).until < now:
            self._offered.popitem(last=False)
        subject = f"{attempt.executor_id or attempt.id}/{number}"
        ticket = hmac.new(self._key, subject.encode(), "sha256").hexdigest()
        if not attempt.joined_executor:  # which has logged the URL, and used it up
            self._offered[ticket] = Offered(attempt.id, content, now + KEPT_FOR_S)
        return f"{self._url}/{ticket}"

    def take(self, ticket: str, now: float, attempts: Mapping[str, Attempt]) -> str | None:
        """The content, once. A task that has failed to fetch shows its unused URLs to readers."""
        offered = self._offered.pop(ticket, None)
        if offered is None or now > offered.until:
            return None
        task = attempts.get(offered.task_id)
        return offered.content if task and not task.ended_at else None
