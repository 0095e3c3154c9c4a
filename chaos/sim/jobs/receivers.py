"""The webhooks' receivers, which record what they accept, and now and then fail."""

import asyncio
import json
from datetime import datetime

from chaos.history import WebhookReceived
from chaos.sim.cluster.infrastructure import Infrastructure
from hasched.server.webhooks.backlog import EVENTS_LOST, Message
from hasched.server.webhooks.sender import NotDelivered, Target

LATE_BY_S = 2.0


class Receivers:
    def __init__(self, world: Infrastructure) -> None:
        self._world = world
        self.down_until = 0.0
        self.loses_answers_until = 0.0

    async def send(self, target: Target, message: Message, timeout_s: float) -> None:
        """Runs in the replica's process. What has been sent arrives even if that dies."""
        kernel, rng = self._world.kernel, self._world.rng
        delay_s = rng.choice([0.001, 0.02])
        if kernel.now < self.down_until:
            await asyncio.sleep(delay_s)
            raise NotDelivered("answered 503")
        if kernel.now < self.loses_answers_until and rng.random() < 0.3:
            kernel.after(rng.choice([delay_s, LATE_BY_S]), self._accept, target, message)
            raise NotDelivered("the connection broke")
        kernel.after(delay_s, self._accept, target, message)
        await asyncio.sleep(2 * delay_s)

    def _accept(self, target: Target, message: Message) -> None:
        now, body = self._world.kernel.now, json.loads(message.body)
        if body["kind"] == EVENTS_LOST:
            fact = WebhookReceived(
                now, target.host, message.id, body["first_id"], "", body["last_id"]
            )
        else:
            text = f"{datetime.fromisoformat(body['at'])} {body['epoch']} {body['summary']}"
            fact = WebhookReceived(now, target.host, message.id, body["id"], text)
        self._world.history.add(fact)
