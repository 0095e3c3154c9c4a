"""The routes and metrics of webhooks. A URL is encrypted here, and no route gives it back."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Iterator

from fastapi import APIRouter, Depends, Request, Response
from prometheus_client.core import GaugeMetricFamily, Metric
from pydantic import Field

from hasched import documents
from hasched.api.routes.replica import (
    Arguments,
    arguments,
    caller_of,
    documented,
    json_body,
    leader_of,
    reading,
    refuse_unknown_query,
    replica_of,
    submit,
)
from hasched.errors import InvalidInput
from hasched.proto.webhooks_pb2 import Webhook
from hasched.scheduler.commands.webhook_commands import webhook_named
from hasched.scheduler.model import requests
from hasched.scheduler.view import View
from hasched.server.secret_keys import shared_key
from hasched.server.webhooks.backlog import Message, check_kinds, notice
from hasched.server.webhooks.delivery import Webhooks
from hasched.server.webhooks.sender import NotDelivered, Target
from hasched.spec import values
from hasched.spec.names import DEFAULT_NAMESPACE, full_name
from hasched.spec.webhook import MAX_JOBS, MAX_KINDS, checked_name, checked_url, signing_key
from hasched.views.webhooks import webhook_status

# Shorter than a delivery's, since a client waits only 7 s for an answer.
TEST_TIMEOUT_S = 5.0

router = APIRouter(prefix="/v1", tags=["webhooks"], dependencies=[Depends(refuse_unknown_query)])


class WebhookDefinition(Arguments):
    url: str = Field(repr=False, description="Where to post. It is stored encrypted.")
    secret: str | None = Field(
        default=None, repr=False, description="Signs each message: `whsec_` and a key in base64."
    )
    kinds: list[str] = Field(
        default=[],
        max_length=MAX_KINDS,
        description="As in `run.failed`, `task.*` or `*`. Left out, it gets the milestones.",
    )
    namespace: str | None = Field(
        default=None, description="Left out, it gets every namespace's events, and the cluster's."
    )
    jobs: list[str] = Field(
        default=[],
        max_length=MAX_JOBS,
        description="Only these jobs of `namespace`, which is then `default` if it is left out.",
    )


@router.get("/webhooks")
async def list_webhooks(request: Request) -> documents.WebhookPage:
    """All of them, by name."""
    async with reading(request) as view:
        found = [_status(request, view, name) for name in sorted(view.state.webhooks)]
        return documents.WebhookPage(webhooks=found)


@router.get("/webhooks/{name}")
async def get_webhook(request: Request, name: str) -> documents.WebhookStatus:
    async with reading(request) as view:
        return _status(request, view, checked_name(name))


@router.put(
    "/webhooks/{name}",
    response_model=documents.ChangedWebhook,
    response_description="The webhook existed, and goes on from where it was.",
    responses={201: {"model": documents.ChangedWebhook, "description": "It is new."}},
    openapi_extra=documented(WebhookDefinition, required=True),
)
async def add_webhook(request: Request, name: str) -> Response:
    """A new webhook gets the events from now on. For one that exists, every key is replaced."""
    checked_name(name)
    body, keys = json_body(request), WebhookDefinition.model_fields
    if isinstance(body, dict) and body.keys() - keys.keys():
        # The usual message would quote a URL that was sent as a key.
        raise InvalidInput(f"the body's keys are {', '.join(keys)}")
    given = arguments(request, WebhookDefinition)
    target, webhook = Target(checked_url(given.url), given.secret), _filters(name, given)
    if given.secret is not None:
        webhook.signed = bool(signing_key(given.secret))
    webhook.target.CopyFrom(target.encrypt(name, shared_key(replica_of(request))))
    # The fingerprint is stored, and a hash of the body would let a URL be guessed.
    identified = dataclasses.replace(request.scope["identified"], body=webhook.SerializeToString())
    command = requests.AddWebhook(name, webhook)
    return await submit(request, command, fingerprint=identified.fingerprint)


@router.delete("/webhooks/{name}", response_model=documents.ChangedWebhook)
async def remove_webhook(request: Request, name: str) -> Response:
    """Events that it has yet to get are not sent."""
    return await submit(request, requests.RemoveWebhook(checked_name(name)))


@router.post("/webhooks/{name}/test", response_model=documents.WebhookTest)
async def test_webhook(request: Request, name: str) -> Response:
    """Sends one message at once, with no retry. A repeat of the request has the same message ID."""
    arguments(request, Arguments)
    async with reading(request) as view:
        stored = webhook_named(view.state, checked_name(name)).target
    webhooks, error = leader_of(request).controller.webhooks, None
    key = request.scope["identified"].key.encode()
    message_id = f"test-{hashlib.blake2b(key, digest_size=12).hexdigest()}"
    body = notice(name, message_id, "webhook.test", f"a test of the webhook {name}", alarming=False)
    try:
        target = Target.decrypt(stored, webhooks.keyring())
        await webhooks.new_sender().send(target, Message(message_id, body), TEST_TIMEOUT_S)
    except NotDelivered as failure:
        error = str(failure)
    return await submit(request, requests.TestWebhook(name, error))


def metric_families(view: View, webhooks: Webhooks) -> Iterator[Metric]:
    now = webhooks.now
    gauges = [
        GaugeMetricFamily(f"hasched_webhook_{name}", meaning, labels=["webhook"])
        for name, meaning in (
            ("failing", "1 if its last try failed."),
            ("lag_seconds", "The age of the event that is being sent, or 0."),
            ("lost_timestamp_seconds", "When it last lost events, or 0."),
        )
    ]
    for name in view.state.webhooks:
        progress = webhooks.progress_of(name)
        lag_s = webhook_status(view.state.webhooks[name], progress, now).lag_seconds
        for gauge, value in zip(
            gauges, (bool(progress.failing_since), lag_s, progress.lost_at), strict=True
        ):
            gauge.add_metric([name], value)
    yield from gauges


def _filters(name: str, given: WebhookDefinition) -> Webhook:
    check_kinds(given.kinds)
    namespace = DEFAULT_NAMESPACE if given.jobs else ""
    try:
        if given.namespace is not None:
            namespace = values.namespace_name(given.namespace)
        jobs = {full_name(namespace, values.job_name(job)) for job in given.jobs}
    except ValueError as error:
        raise InvalidInput(str(error)) from None
    return Webhook(
        name=name, kinds=sorted(set(given.kinds)), namespace=namespace, jobs=sorted(jobs)
    )


def _status(request: Request, view: View, name: str) -> documents.WebhookStatus:
    webhook, webhooks = webhook_named(view.state, name), leader_of(request).controller.webhooks
    status = webhook_status(webhook, webhooks.progress_of(name), webhooks.now)
    if caller_of(request).rights.scope == "admin":
        with contextlib.suppress(NotDelivered):
            status.host = Target.decrypt(webhook.target, webhooks.keyring()).host
    return status
