"""Commands that add and remove webhooks. A URL arrives encrypted, and is never decrypted here."""

from hasched.errors import Conflict, NotFound
from hasched.ha.log.table import edit
from hasched.proto.webhooks_pb2 import Webhook, WebhookProgress
from hasched.scheduler.commands import stored_format
from hasched.scheduler.model import requests
from hasched.scheduler.model.requests import WebhookChanged, WebhookTested
from hasched.scheduler.model.state import Records
from hasched.scheduler.transaction import Transaction
from hasched.spec.names import DEFAULT_NAMESPACE


def carry_out(
    txn: Transaction, command: requests.WebhookCommand, by: str
) -> WebhookChanged | WebhookTested:
    if isinstance(command, requests.TestWebhook):
        return WebhookTested(command.webhook, command.error)
    if isinstance(command, requests.AddWebhook):
        result = _add(txn, command.definition, by)
    else:
        result = _remove(txn, command.webhook)
    if result.change != "unchanged":
        txn.note(f"webhook {result.change}", webhook=command.webhook, reason="requested")
    return result


def webhook_named(state: Records, name: str) -> Webhook:
    if (webhook := state.webhooks.get(name)) is None:
        raise NotFound(f"there is no webhook named {name!r}")
    return webhook


def _add(txn: Transaction, given: Webhook, by: str) -> WebhookChanged:
    """A webhook that exists keeps its progress, so a wrong URL can be corrected with no loss."""
    state, name, limit = txn.state, given.name, txn.view.limits.webhooks
    if given.namespace not in ("", DEFAULT_NAMESPACE, *state.namespaces):
        raise NotFound(f"there is no namespace named {given.namespace!r}")
    if (old := state.webhooks.get(name)) is None:
        if len(state.webhooks) >= limit:
            raise Conflict(f"a cluster holds at most {limit} webhooks; remove one first")
        stored_format.require_format_2(txn, "a webhook")
        last_id, store_id = state.events.last_id, txn.view.identity.store_id
        progress = WebhookProgress(webhook=name, position=last_id, store_id=store_id)
        state.webhook_progress.put(name, progress)
    new = edit(old) if old else Webhook(name=name, starts_after=state.events.last_id)
    new.target.CopyFrom(given.target)
    new.kinds[:], new.jobs[:] = given.kinds, given.jobs
    new.namespace, new.signed = given.namespace, given.signed
    if new == old:
        return WebhookChanged(new, state.webhook_progress[name], "unchanged")
    new.version, new.updated_at, new.by = new.version + 1, txn.now, by
    state.webhooks.put(name, new)
    return WebhookChanged(new, state.webhook_progress[name], "updated" if old else "created")


def _remove(txn: Transaction, name: str) -> WebhookChanged:
    state = txn.state
    removed = WebhookChanged(webhook_named(state, name), state.webhook_progress[name], "deleted")
    state.webhooks.delete(name)
    state.webhook_progress.delete(name)
    return removed
