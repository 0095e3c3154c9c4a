"""Keeps a leader subscribed to Mesos.

The fence does not reach Mesos, where the latest SUBSCRIBE wins whoever sends it. So a fenced
write comes before each SUBSCRIBE, and another after SUBSCRIBED, and the subscriber hears of a
stream only once that second write has passed. A deposed leader can still take the stream away for a
moment, but it can never use it.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, Protocol

from structlog.typing import FilteringBoundLogger
from tenacity import AsyncRetrying, retry_if_exception_type, stop_never

from hasched.ha.mesos import session_events as events
from hasched.ha.mesos.interface import Masters, NoStream, Redirected, Rejected, Stream
from hasched.ha.mesos.messages import AnyCall, E
from hasched.ha.mesos.text import text
from hasched.ha.signals import Wakeup
from hasched.ha.transaction import Effects
from hasched.proto.mesos_pb2 import MasterInfo
from hasched.proto.scheduler_pb2 import Call, Event

MAX_REDIRECTS = 3
STEADY_AFTER_S = 5.0  # a stream that ends sooner counts as a failure, and is backed off from
# A frozen master keeps its streams open, so it pays to ask who leads, and not only to listen.
CHECK_MASTER_EVERY_S = 3.0
# The pause between tries is a third of all the pauses so far, within these limits.
MIN_PAUSE_S = 0.01
MAX_PAUSE_S = 5.0
MAX_LOGGED_CAUSES = 100
PROBE_MASTER_EVERY_S = 0.5
HALTED_POLL_S = 0.1
FRAMEWORK_REMOVED = "Framework has been removed"


class Subscriber(Protocol[E]):
    """Whoever reads the stream. While one of its coroutines waits, no more is read."""

    event_type: type[E]

    def subscribe_call(self, framework_id: str) -> AnyCall: ...

    async def session_changed(self, event: events.SessionEvent) -> None: ...

    async def receive(self, received: Sequence[E]) -> None:
        """Every event of the stream, from its SUBSCRIBED on."""


class Subscription(Generic[E]):
    def __init__(
        self,
        masters: Masters,
        subscriber: Subscriber[E],
        logger: FilteringBoundLogger,
        *,
        fence: Callable[[], Awaitable[None]],
        framework_id: Callable[[], Awaitable[str | None]],
    ) -> None:
        """`framework_id` gives the committed ID, or None while the cluster is halted."""
        self._masters = masters
        self._subscriber = subscriber
        self._logger = logger
        self._fence = fence
        self._committed_framework_id = framework_id
        self._loop = asyncio.get_running_loop()
        self._framework_id = ""
        self._removed_id: str | None = None
        self._expects_removal = False
        self._deposed_url = ""
        self._stream: Stream[E] | None = None
        self._number = 0
        self._ticket = 0
        self._ticket_issued = Wakeup()
        self.error = ""
        self._logged_causes: set[str] = set()
        self._cut_off_since: float | None = self._loop.time()
        self._is_master_busy = False
        self._pauses_s = 0.0

    @property
    def cut_off_since(self) -> float | None:
        """Since when no master has been reached. None while one is, even if it rejects us."""
        return None if self._is_master_busy else self._cut_off_since

    @property
    def subscribed(self) -> bool:
        return self._stream is not None

    async def run(self) -> None:
        while True:
            self._pauses_s = 0.0
            await AsyncRetrying(
                retry=retry_if_exception_type(NoStream),
                wait=lambda _: self._next_pause_s(),
                stop=stop_never,
                sleep=self._pause,
                reraise=True,
            )(self._subscribe_anywhere)

    def carry_out(self, effects: Effects[AnyCall]) -> None:
        if (stream := self._stream) is None or effects.stream != self._number:
            return
        stream.send(effects.calls)
        if effects.calls and effects.calls[-1].type == Call.TEARDOWN:
            self._expects_removal = True
        if effects.confirm_master:
            self._ticket = effects.confirm_master
            self._ticket_issued.set()
        if effects.resubscribe:
            stream.close("the master does not know a task that was launched on this stream")

    async def drain(self) -> None:
        if self._stream:
            await self._stream.drain()

    def _next_pause_s(self) -> float:
        pause_s = min(max(self._pauses_s / 3, MIN_PAUSE_S), MAX_PAUSE_S)
        self._pauses_s += pause_s
        return pause_s

    async def _pause(self, seconds: float) -> None:
        """A long one ends early if a master that was out of reach has returned."""
        if seconds <= PROBE_MASTER_EVERY_S:
            await asyncio.sleep(seconds)
            return
        was_away = False
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while (is_away := not await self._masters.reachable()) or not was_away:
                    was_away = is_away
                    await asyncio.sleep(PROBE_MASTER_EVERY_S)

    async def _subscribe_anywhere(self) -> None:
        """Returns after a stream that was steady; raises NoStream if there was none."""
        while (chosen := await self._committed_framework_id()) in (None, self._removed_id):
            self._cut_off_since = None
            await asyncio.sleep(HALTED_POLL_S)
        self._framework_id = chosen or ""
        try:
            # A deposed master goes on taking subscribers until it finds out, so it comes last.
            urls = sorted(
                await self._masters.candidates(), key=lambda url: url == self._deposed_url
            )
        except NoStream as error:
            self._failed(str(error), error)
            raise
        tried: list[str] = []
        most = len(urls) + MAX_REDIRECTS
        while urls and len(tried) < most:
            tried.append(url := urls.pop(0))
            began_at, number = self._loop.time(), self._number
            try:
                await self._subscribe(url)
            except Redirected as redirect:
                if redirect.url not in tried:
                    urls = [redirect.url, *(other for other in urls if other != redirect.url)]
            except NoStream as error:
                self._failed(f"{url}: {error}", error)
                if isinstance(error, Rejected) and self._framework_id != self._removed_id:
                    await self._subscriber.session_changed(events.SubscribeRefused(str(error)))
                if self._number > number and self._loop.time() - began_at > STEADY_AFTER_S:
                    return
                if self._number > number or isinstance(error, Rejected):
                    raise
        self.error = self.error or f"the masters at {', '.join(tried)} only redirect"
        raise NoStream(self.error)

    async def _subscribe(self, url: str) -> None:
        """Ends only by raising."""
        await self._fence()
        call = self._subscriber.subscribe_call(self._framework_id)
        stream, read = await self._open(url, call)
        first = read[0]
        try:
            if first.type != Event.SUBSCRIBED:
                raise Rejected(await self._take_error(first))
            await self._fence()
            await self._serve(stream, url, first.subscribed.master_info, read)
        finally:
            self._stream = None
            stream.close("closed")

    async def _open(self, url: str, call: AnyCall) -> tuple[Stream[E], list[E]]:
        """Sends SUBSCRIBE, and waits for the first events."""
        watch = asyncio.create_task(self._watch_slow_master())
        try:
            stream = await self._masters.subscribe(url, call, self._subscriber.event_type)
            try:
                return stream, await stream.read()
            except BaseException:
                stream.close("closed")
                raise
        finally:
            watch.cancel()
            self._is_master_busy = False

    async def _watch_slow_master(self) -> None:
        """A standby would wait as long for a master that we reach, so we do not resign."""
        while True:
            await asyncio.sleep(PROBE_MASTER_EVERY_S)
            self._is_master_busy = await self._masters.reachable()

    async def _serve(self, stream: Stream[E], url: str, master: MasterInfo, read: list[E]) -> None:
        self._number += 1
        self._stream, self._ticket, self.error, self._cut_off_since = stream, 0, "", None
        self._logged_causes.clear()
        self._expects_removal = False
        self._logger.info("subscribed to Mesos", master=url, framework_id=self._framework_id)
        region = text(master.domain.fault_domain.region.name)
        checks = asyncio.create_task(self._check_master(stream, url, master))
        try:
            await self._subscriber.session_changed(
                events.Subscribed(self._number, text(master.id), region)
            )
            while True:
                await self._subscriber.receive(read)
                if read and read[-1].type == Event.ERROR:
                    raise NoStream(await self._take_error(read[-1]))
                read = await stream.read()
        except NoStream:
            self._stream = None
            await self._subscriber.session_changed(events.Unsubscribed())
            raise
        finally:
            checks.cancel()

    async def _check_master(self, stream: Stream[E], url: str, master: MasterInfo) -> None:
        while True:
            await self._ticket_issued.wait(CHECK_MASTER_EVERY_S)
            # Taken before asking, so that the verdict is newer than the answers it vouches for.
            ticket, self._ticket = self._ticket, 0
            leads = await self._masters.leads(url, master)
            if leads is False:
                self._deposed_url = url
                stream.close("another master leads now")
                return
            if leads and ticket:
                await self._subscriber.session_changed(events.MasterConfirmed(ticket))

    async def _take_error(self, event: E) -> str:
        message = text(event.error.message)
        if FRAMEWORK_REMOVED in message:
            self._removed_id = self._framework_id
            await self._subscriber.session_changed(events.FrameworkRemoved())
        return message or "the stream did not begin with SUBSCRIBED"

    def _failed(self, description: str, error: NoStream) -> None:
        # Each listed master fails in words of its own, so the last cause alone would not do.
        if description not in self._logged_causes and len(self._logged_causes) < MAX_LOGGED_CAUSES:
            self._logged_causes.add(description)
            if not self._expects_removal:
                self._logger.warning("no subscription to Mesos", cause=description)
        self.error = description
        if isinstance(error, Rejected):
            self._cut_off_since = None
            # A follower can reject us too, and must not hide for ever a master that leads again.
            self._deposed_url = ""
        elif self._cut_off_since is None:
            self._cut_off_since = self._loop.time()
