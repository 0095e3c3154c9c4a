"""A webhook's definition and progress, as a document."""

from hasched import documents
from hasched.proto.webhooks_pb2 import Webhook, WebhookProgress
from hasched.spec.names import short_name
from hasched.views.words import moment


def webhook_status(
    webhook: Webhook, progress: WebhookProgress, now: float
) -> documents.WebhookStatus:
    return documents.WebhookStatus(
        name=webhook.name,
        kinds=list(webhook.kinds),
        namespace=webhook.namespace or None,
        jobs=[short_name(job) for job in webhook.jobs],
        signed=webhook.signed,
        updated_at=moment(webhook.updated_at),
        by=webhook.by or None,
        state="failing" if progress.failing_since else "ok",
        lag_seconds=round(max(now - (progress.waiting_since or now), 0), 3),
        delivered=progress.delivered,
        delivered_at=moment(progress.delivered_at) if progress.delivered_at else None,
        failing_since=moment(progress.failing_since) if progress.failing_since else None,
        last_error=progress.last_error or None,
        last_error_at=moment(progress.last_error_at) if progress.last_error_at else None,
        lost_at=moment(progress.lost_at) if progress.lost_at else None,
    )
