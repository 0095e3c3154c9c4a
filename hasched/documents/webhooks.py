"""Webhooks, and what their receivers get. No document holds a URL or a signing secret."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from hasched.documents.base import Document


class WebhookStatus(Document):
    name: str
    kinds: list[str] = Field(description="If there are none, it gets the milestones.")
    namespace: str | None = Field(description="Null for all of them, and the cluster's own events.")
    jobs: list[str] = Field(description="Names within the namespace. If there are none, all.")
    signed: bool
    host: str | None = Field(default=None, description="Its URL's. Only a GET by admin has it.")
    updated_at: datetime
    by: str | None = Field(description="The name of the token that defined it.")
    state: Literal["ok", "failing"]
    lag_seconds: float = Field(description="The age of the event that is being sent, or 0.")
    delivered: int = Field(description="Messages that the receiver has accepted.")
    delivered_at: datetime | None
    failing_since: datetime | None
    last_error: str | None = Field(description="It stays after the receiver has recovered.")
    last_error_at: datetime | None
    lost_at: datetime | None = Field(
        description="When it was last found that events were dropped before their delivery."
    )


class ChangedWebhook(WebhookStatus):
    change: Literal["created", "updated", "unchanged", "deleted"]


class WebhookPage(Document):
    webhooks: list[WebhookStatus]


class WebhookTest(Document):
    name: str
    error: str | None = Field(description="Null if the receiver accepted the message.")
