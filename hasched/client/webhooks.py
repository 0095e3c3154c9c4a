"""The client's methods for webhooks. None returns a URL or a signing secret."""

from collections.abc import Sequence

from hasched import documents
from hasched.client.connection import Connection, path_of
from hasched.client.transport import Request, idempotency_header
from hasched.errors import InvalidInput
from hasched.spec.names import one_namespace
from hasched.spec.webhook import checked_name


class WebhookCalls(Connection):
    def webhooks(self) -> list[documents.WebhookStatus]:
        """All of the cluster's, whatever the client's namespace."""
        return self._get(path_of("webhooks"), documents.WebhookPage).webhooks

    def webhook(self, name: str) -> documents.WebhookStatus:
        return self._get(_path(name), documents.WebhookStatus)

    def add_webhook(
        self,
        name: str,
        url: str,
        *,
        secret: str | None = None,
        kinds: Sequence[str] = (),
        jobs: Sequence[str] = (),
        idempotency_key: str | None = None,
    ) -> documents.ChangedWebhook:
        """Sends events to `url` from now on: those of the client's namespace, or with none, all.

        A webhook of that name gets the new definition, and goes on from where it was.
        """
        if isinstance(kinds, str) or isinstance(jobs, str):
            raise InvalidInput('`kinds` and `jobs` are lists, as in kinds=["run.failed"]')
        filters = {"kinds": [*kinds], "namespace": one_namespace(self.namespace), "jobs": [*jobs]}
        body, headers = (
            {"url": url, "secret": secret, **filters},
            idempotency_header(idempotency_key),
        )
        request = Request("PUT", _path(name), body=body, headers=headers)
        return self._transport.send(request, documents.ChangedWebhook, self._timeout)

    def test_webhook(
        self, name: str, *, idempotency_key: str | None = None
    ) -> documents.WebhookTest:
        """Has the leader send one message. If the receiver does not accept it, `error` says why."""
        return self._post(_path(name, "test"), documents.WebhookTest, idempotency_key)

    def remove_webhook(
        self, name: str, *, idempotency_key: str | None = None
    ) -> documents.ChangedWebhook:
        request = Request("DELETE", _path(name), headers=idempotency_header(idempotency_key))
        return self._transport.send(request, documents.ChangedWebhook, self._timeout)


def _path(name: str, *steps: str) -> str:
    return path_of("webhooks", checked_name(str(name)), *steps)
