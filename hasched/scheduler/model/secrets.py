"""The index of the stored secrets, and of the jobs that name a secret. Names are full names."""

from dataclasses import dataclass, field

from hasched.proto.secrets_pb2 import Secret
from hasched.proto.webhooks_pb2 import Webhook
from hasched.scheduler.model.groups import Groups, add
from hasched.spec.job import Job as Spec
from hasched.spec.names import namespace_of


@dataclass
class SecretIndex:
    of_key: Groups[str, str] = field(default_factory=Groups)  # by key ID, with webhooks' targets
    of_namespace: Groups[str, str] = field(default_factory=Groups)
    bytes_of_namespace: dict[str, int] = field(default_factory=dict)
    # The jobs and versions that name each secret, be it stored, in the folder or missing.
    named_by: Groups[str, tuple[str, int]] = field(default_factory=Groups)

    def changed(self, old: Secret | None, new: Secret | None) -> None:
        for secret, present in ((old, False), (new, True)):
            if secret is not None:
                namespace, size = namespace_of(secret.name), len(secret.ciphertext)
                self.of_key.include(secret.key_id, secret.name, present)
                self.of_namespace.include(namespace, secret.name, present)
                if size:
                    add(self.bytes_of_namespace, namespace, size if present else -size)

    def webhook_changed(self, old: Webhook | None, new: Webhook | None) -> None:
        for webhook, present in ((old, False), (new, True)):
            if webhook is not None:
                self.of_key.include(webhook.target.key_id, webhook.target.name, present)

    def count_version(self, job: str, version: int, spec: Spec, present: bool) -> None:
        for name in spec.secret_names:
            self.named_by.include(name, (job, version), present)
