"""Sends each webhook its events, at least once and in order, while one replica leads.

- Only committed events are sent, and the next only once the receiver has accepted the last.
- A webhook's position moves in memory, and is stored a little later. The next leader starts from
  the stored one, so it may repeat messages, and never skips one.
- Each webhook has a task of its own, and neither a step nor a failover waits for it.
"""

import asyncio
import math
import traceback
from collections.abc import Callable

from structlog.typing import FilteringBoundLogger
from tenacity import AsyncRetrying, retry_if_exception_type, stop_never, wait_exponential

from hasched.ha.application import Leadership, NotLeading
from hasched.ha.log.table import edit
from hasched.ha.signals import Wakeup
from hasched.proto.webhooks_pb2 import Webhook, WebhookProgress
from hasched.scheduler.model.state import State
from hasched.server.secrets.keyring import Keyring
from hasched.server.webhooks.backlog import Backlog, BacklogReader, Message
from hasched.server.webhooks.sender import NotDelivered, Sender, Target

TIMEOUT_S = 10.0
FIRST_RETRY_S, MAX_RETRY_S = 0.5, 60.0
STORE_EVERY_S = 1.0
# A request costs the leader's core a millisecond or two. All webhooks share this rate.
MESSAGES_PER_S = 100
# So that a busy leader does not wake every webhook for every commit.
READ_EVERY_S = 0.05


class Webhooks:
    """The deliveries of one epoch. The controller calls it at each step."""

    def __init__(
        self,
        leadership: Leadership[State],
        keyring: Callable[[], Keyring],
        new_sender: Callable[[], Sender],
        logger: FilteringBoundLogger,
    ) -> None:
        self.leadership = leadership
        self.keyring = keyring
        self.new_sender = new_sender
        self.logger = logger
        self._loop = asyncio.get_running_loop()
        self._clock_offset = 0.0
        self._deliveries: dict[str, Delivery] = {}
        self._definitions: dict[str, bytes] = {}  # the rows that those were started for
        self._stored_at = self._next_turn_at = -math.inf
        self._last_event_id = 0

    @property
    def now(self) -> float:
        return self._loop.time() + self._clock_offset

    def progress_of(self, name: str) -> WebhookProgress:
        """It may be ahead of what is stored."""
        delivery = self._deliveries.get(name)
        return delivery.progress if delivery else self.leadership.state.webhook_progress[name]

    def begin(self, now: float) -> None:
        self._clock_offset = now - self._loop.time()
        table = self.leadership.state.webhook_progress
        for progress in [edit(each) for each in table.values() if not each.store_id]:
            progress.store_id = self.leadership.identity.store_id
            table.put(progress.webhook, progress)

    def store_progress(self, now: float) -> None:
        """Adds to the commit of the step. Only news is worth a commit of its own."""
        state = self.leadership.state
        is_due = now >= self._stored_at + STORE_EVERY_S
        if not is_due and state.webhooks.rows == self._definitions:
            return
        for name, delivery in self._deliveries.items():
            webhook, progress = state.webhooks.get(name), delivery.progress
            if webhook is None or webhook.starts_after != delivery.webhook.starts_after:
                continue
            stored = state.webhook_progress[name]
            if progress != stored and (state.savepoint() or _news(progress) != _news(stored)):
                state.webhook_progress.put(name, edit(progress))
                self._stored_at = now

    def step_committed(self) -> None:
        state = self.leadership.state
        if state.webhooks.rows != self._definitions:
            for name in list(self._deliveries):
                if state.webhooks.rows.get(name) != self._definitions[name]:
                    self._deliveries.pop(name).stop()
            for name in sorted(state.webhooks.keys() - self._deliveries.keys()):
                progress = edit(state.webhook_progress[name])
                self._deliveries[name] = Delivery(self, state.webhooks[name], progress)
            self._definitions = state.webhooks.rows.copy()
        if state.committed_event_id != self._last_event_id:
            self._last_event_id = state.committed_event_id
            for delivery in self._deliveries.values():
                delivery.new_events.set()

    def stop(self) -> None:
        for delivery in self._deliveries.values():
            delivery.stop()

    async def take_turn(self) -> None:
        """Turns are given in the order of asking, so a busy webhook cannot starve another."""
        now = self._loop.time()
        turn_at = max(now, self._next_turn_at)
        self._next_turn_at = turn_at + 1 / MESSAGES_PER_S
        await asyncio.sleep(turn_at - now)


def _news(progress: WebhookProgress) -> tuple[object, ...]:
    return progress.delivered, progress.failing_since, progress.lost_at


class Delivery:
    """Serves one definition of one webhook, until it is stopped."""

    def __init__(self, webhooks: Webhooks, webhook: Webhook, progress: WebhookProgress) -> None:
        self.webhook = webhook
        self.progress = progress
        self.new_events = Wakeup()
        self._webhooks = webhooks
        self._logger = webhooks.logger.bind(webhook=webhook.name)
        self._sender = webhooks.new_sender()
        self._reader = BacklogReader(webhook)
        self._task = asyncio.create_task(self._run())

    def stop(self) -> None:
        self._task.cancel()

    async def _run(self) -> None:
        state = self._webhooks.leadership.state
        while True:
            try:
                async with self._webhooks.leadership.committed():
                    backlog = self._reader.read(state, self.progress.position)
                await self._deliver(backlog)
            except NotLeading:  # the leader may only be late with a heartbeat
                await asyncio.sleep(FIRST_RETRY_S)
            except Exception as error:
                self._logger.warning("webhook delivery broke", trace=traceback.format_exc())
                self._failed(f"an error in hasched: {type(error).__name__}")
                await asyncio.sleep(MAX_RETRY_S)
            if self.progress.position >= state.committed_event_id:
                self.progress.waiting_since = self.progress.failing_since = 0
                await asyncio.sleep(READ_EVERY_S)
                await self.new_events.wait()

    async def _deliver(self, backlog: Backlog) -> None:
        progress = self.progress
        if not backlog.is_complete:
            progress.lost_at = self._webhooks.now
            first, last = backlog.after + 1, backlog.through
            self._logger.warning("webhook may have lost events", first_id=first, last_id=last)
        for message in self._reader.messages(backlog, progress, self._webhooks.now):
            progress.waiting_since = message.at
            await AsyncRetrying(
                sleep=asyncio.sleep,
                retry=retry_if_exception_type(NotDelivered),
                wait=wait_exponential(FIRST_RETRY_S, MAX_RETRY_S),
                stop=stop_never,
                reraise=True,
            )(self._send, message)
            if progress.failing_since:
                self._logger.info("webhook recovered")
            progress.position, progress.failing_since = message.position, 0
            progress.delivered, progress.delivered_at = progress.delivered + 1, self._webhooks.now
        progress.position, progress.waiting_since = backlog.through, 0
        while progress.origins and progress.origins[0].through <= progress.position:
            del progress.origins[0]
        await asyncio.sleep(0)

    async def _send(self, message: Message) -> None:
        await self._webhooks.take_turn()
        try:
            target = Target.decrypt(self.webhook.target, self._webhooks.keyring())
            await self._sender.send(target, message, TIMEOUT_S)
        except NotDelivered as failure:
            self._failed(str(failure))
            raise

    def _failed(self, cause: str) -> None:
        progress, now = self.progress, self._webhooks.now
        if not progress.failing_since or cause != progress.last_error:
            self._logger.warning("webhook is failing", cause=cause)
        progress.failing_since = progress.failing_since or now
        progress.last_error, progress.last_error_at = cause, now
