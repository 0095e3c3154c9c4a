"""Commands that set and delete secrets. A value arrives encrypted, and is never decrypted here."""

from collections.abc import Callable

from hasched.errors import Conflict, NotFound
from hasched.ha.log.table import edit
from hasched.proto.secrets_pb2 import Secret
from hasched.scheduler.commands import stored_format
from hasched.scheduler.jobs import jobs
from hasched.scheduler.model import requests
from hasched.scheduler.model.lookup import users_of_secret
from hasched.scheduler.model.requests import Rekeyed, SecretChanged
from hasched.scheduler.transaction import Transaction
from hasched.scheduler.view import View
from hasched.spec.names import DEFAULT_NAMESPACE, namespace_of

MAX_JOBS_NAMED = 5


def carry_out(
    txn: Transaction,
    command: requests.SecretCommand,
    by: str,
    carry_out_other: Callable[[requests.Restart, str], object],
) -> SecretChanged | Rekeyed:
    if isinstance(command, requests.RekeySecrets):
        return _rekey(txn, command)
    if isinstance(command, requests.DeleteSecret):
        result = _delete(txn, command.secret, command.force)
    else:
        result = _set(txn, command, by)
    if result.change != "unchanged":
        txn.note(f"secret {result.change}", secret=command.secret, reason="requested")
        jobs.secrets_changed(txn, [command.secret])
    # In the value's own commit, so no failover can lose the restarts or repeat them.
    for service in result.restarted:
        carry_out_other(requests.Restart(service), by)
    return result


def _set(txn: Transaction, command: requests.SetSecret, by: str) -> SecretChanged:
    state, name, namespace = txn.state, command.secret, namespace_of(command.secret)
    if namespace != DEFAULT_NAMESPACE and namespace not in state.namespaces:
        raise NotFound(
            f"there is no namespace named {namespace!r}; `hasched namespace apply` defines one"
        )
    old = state.secrets.get(name)
    if command.rotate and not old and name not in txn.view.prerequisites.secrets.in_folder:
        raise NotFound(f"there is no secret named {name!r}; `hasched secret set` makes one")
    restarted = _running_services(txn.view, name) if command.rotate else []
    if old and old.ciphertext == command.ciphertext:
        return SecretChanged(old, "unchanged", restarted)
    _check_limits(txn.view, command, old)
    stored_format.require_format_2(txn, "a stored secret")
    new = edit(old) if old else Secret(name=name)
    new.version += 1
    new.key_id, new.ciphertext = command.key_id, command.ciphertext
    new.updated_at, new.by = txn.now, by
    state.secrets.put(name, new)
    return SecretChanged(new, "updated" if old else "created", restarted)


def _running_services(view: View, name: str) -> list[str]:
    """The services that have a task which was given the secret, and is meant to stay."""
    index = view.state.index
    return sorted(
        {
            job
            for job, version in index.secrets.named_by.of(name)
            if any(revision.version == version for revision in index.jobs[job].wanted)
            and not view.state.jobs[job].deleting
        }
    )


def _check_limits(view: View, command: requests.SetSecret, old: Secret | None) -> None:
    index, limits, namespace = view.state.index.secrets, view.limits, namespace_of(command.secret)
    growth = len(command.ciphertext) - (len(old.ciphertext) if old else 0)
    here = f"namespace {namespace!r}"
    if not old and len(index.of_namespace.of(namespace)) >= limits.secrets_per_namespace:
        limit = f"{here} holds at most {limits.secrets_per_namespace:,} secrets"
    elif not old and len(view.state.secrets) >= limits.secrets:
        limit = f"a cluster holds at most {limits.secrets:,} secrets"
    elif growth <= 0:
        return
    elif index.bytes_of_namespace.get(namespace, 0) + growth > limits.secret_bytes_per_namespace:
        limit = f"{here} holds at most {limits.secret_bytes_per_namespace:,} bytes of secrets"
    elif sum(index.bytes_of_namespace.values()) + growth > limits.secret_bytes:
        limit = f"a cluster holds at most {limits.secret_bytes:,} bytes of secrets"
    else:
        return
    raise Conflict(f"{limit}; delete some first")


def _delete(txn: Transaction, name: str, force: bool) -> SecretChanged:
    if (secret := txn.state.secrets.get(name)) is None:
        if name in txn.view.prerequisites.secrets.in_folder:
            raise Conflict(f"secret {name!r} is a file in --secrets-dir; remove it on each replica")
        raise NotFound(f"there is no secret named {name!r}")
    if not force and (users := users_of_secret(txn.state, name)):
        more = f" and {len(users) - MAX_JOBS_NAMED:,} more" if len(users) > MAX_JOBS_NAMED else ""
        raise Conflict(
            f"secret {name!r} is used by {', '.join(map(repr, users[:MAX_JOBS_NAMED]))}{more}; "
            f"change or delete {'that job' if len(users) == 1 else 'those jobs'} first, "
            "or use --force"
        )
    txn.state.secrets.delete(name)
    return SecretChanged(secret, "deleted", [])


def _rekey(txn: Transaction, command: requests.RekeySecrets) -> Rekeyed:
    for name, before, after in command.ciphertexts:
        # A value that has been set since it was read must not be put back.
        if (secret := txn.state.encrypted(name)) and secret.ciphertext == before:
            secret = edit(secret)
            secret.key_id, secret.ciphertext = command.key_id, after
            if name in txn.state.secrets:
                txn.state.secrets.put(name, secret)
            else:
                webhook = edit(txn.state.webhooks[name.partition("/")[2]])
                webhook.target.CopyFrom(secret)
                txn.state.webhooks.put(webhook.name, webhook)
    return Rekeyed(command.key_id)
