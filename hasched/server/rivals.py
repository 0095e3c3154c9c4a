"""Finds out, before each SUBSCRIBE of a migrated cluster, whether a Marathon holds the framework.

Mesos gives the framework to whoever subscribes last, so two schedulers that each take it back would
fight for ever. Losing the stream proves nothing, since a deposed replica can cause that too. But
the master shows the FrameworkInfo of the present subscriber, and only ours has `OWN_LABEL`.
"""

import asyncio
from collections.abc import Sequence

from google.protobuf.message import DecodeError

from hasched.ha.mesos.interface import Masters, NoStream
from hasched.ha.mesos.text import text
from hasched.proto import operator_pb2 as operator
from hasched.proto.scheduler_pb2 import Event
from hasched.scheduler.mesos.outgoing import OWN_LABEL

ASK_TIMEOUT_S = 2.0
FAILED_OVER = "Framework failed over"
# For a master that does not say who is subscribed. A deposed replica takes the stream only once.
MAX_EVICTIONS = 3
FORGET_EVICTION_AFTER_S = 3600.0
MAX_DESCRIPTION_CHARS = 200


class Rivals:
    """For one epoch."""

    def __init__(self, masters: Masters) -> None:
        self._masters = masters
        self._loop = asyncio.get_running_loop()
        self._evicted_at: list[float] = []  # only those that the master has not explained

    def observe(self, received: Sequence[Event]) -> None:
        if received and FAILED_OVER in text(received[-1].error.message):
            since = self._loop.time() - FORGET_EVICTION_AFTER_S
            self._evicted_at = [*(at for at in self._evicted_at if at > since), self._loop.time()]

    async def find(self, framework_id: str) -> str | None:
        """Describes the other scheduler, if one is subscribed."""
        if (framework := await self._ask(framework_id)) is None:
            if len(self._evicted_at) < MAX_EVICTIONS:
                return None
            self._evicted_at.clear()
            return "a scheduler that the master does not name"
        self._evicted_at.clear()
        info = framework.framework_info
        if not framework.connected or any(label.key == OWN_LABEL for label in info.labels.labels):
            return None
        where = text(info.webui_url) or text(info.hostname)
        named = repr(text(info.name)) + (f" at {where!r}" if where else "")
        return named[:MAX_DESCRIPTION_CHARS]

    async def _ask(self, framework_id: str) -> operator.Framework | None:
        call = operator.Call(type=operator.Call.GET_FRAMEWORKS)
        try:
            async with asyncio.timeout(ASK_TIMEOUT_S):
                answer = operator.Response.FromString(await self._masters.operator_call(call))
        except (NoStream, TimeoutError, DecodeError):
            return None
        listed = answer.get_frameworks.frameworks
        return next((f for f in listed if f.framework_info.id.value == framework_id), None)
