"""Commands that define and delete namespaces. Neither stops a task."""

from collections.abc import Mapping

from hasched.errors import Conflict, NotFound
from hasched.ha.log.table import edit
from hasched.proto.records_pb2 import Namespace, Volume
from hasched.scheduler.commands import stored_format
from hasched.scheduler.commands.admission import MAX_JOBS_NAMED, barred_jobs
from hasched.scheduler.jobs import jobs
from hasched.scheduler.model import requests
from hasched.scheduler.model.requests import NamespaceChanged
from hasched.scheduler.model.resources import thousandths
from hasched.scheduler.transaction import Transaction
from hasched.scheduler.view import View
from hasched.spec.names import DEFAULT_NAMESPACE, namespace_of
from hasched.spec.namespace import Namespace as NamespaceSpec


def carry_out(txn: Transaction, command: requests.NamespaceCommand) -> NamespaceChanged:
    if isinstance(command, requests.ApplyNamespace):
        barred_before = barred_jobs(txn.view, command.namespace)
        result = _apply(txn, command.spec)
        if not command.force:
            _refuse_barring(txn.view, command.namespace, barred_before)
    else:
        result = _delete(txn, command.namespace)
    if result.change != "unchanged":
        txn.note(f"namespace {result.change}", namespace=command.namespace, reason="requested")
        for job in txn.state.jobs:
            if namespace_of(job) == command.namespace:
                jobs.goal_changed(txn, job)
    return result


def _apply(txn: Transaction, spec: NamespaceSpec) -> NamespaceChanged:
    namespaces, limit = txn.state.namespaces, txn.view.limits.namespaces
    old = namespaces.get(spec.name)
    if old is None and len(namespaces) >= limit:
        raise Conflict(f"a cluster holds at most {limit:,} namespaces; delete some first")
    stored_format.require_format_2(txn, "a namespace")
    new = edit(old) if old else Namespace(name=spec.name, created_at=txn.now)
    del new.guarantee[:], new.limit[:]
    new.guarantee.extend(_stored(spec.guarantee))
    new.limit.extend(_stored(spec.limit))
    new.users[:], new.roles[:] = spec.users, spec.roles
    new.weight, new.host_access = spec.weight, spec.host_access
    if new == old:
        return NamespaceChanged(new, "unchanged")
    new.updated_at = txn.now
    namespaces.put(new.name, new)
    return NamespaceChanged(new, "updated" if old else "created")


def _refuse_barring(view: View, namespace: str, barred_before: Mapping[str, str]) -> None:
    """Such a job looks healthy until a task ends, which may be long after the change."""
    barred = barred_jobs(view, namespace)
    if names := sorted(barred.keys() - barred_before.keys()):
        causes = "; ".join(f"{name} ({barred[name]})" for name in names[:MAX_JOBS_NAMED])
        more = f"; and {len(names) - MAX_JOBS_NAMED:,} more" if len(names) > MAX_JOBS_NAMED else ""
        raise Conflict(
            f"with this definition, these jobs could start no task: {causes}{more}. "
            "A key that is left out goes back to its default. Keep the `users`, `roles` and "
            "`host_access` that they need, change the jobs first, or use --force"
        )


def _delete(txn: Transaction, name: str) -> NamespaceChanged:
    """Deleting `default` removes only its definition."""
    state = txn.state
    if (namespace := state.namespaces.get(name)) is None:
        raise NotFound(f"no namespace named {name!r} has been defined")
    contents = {"jobs": state.jobs, "volumes": state.index.volumes.of_job, "secrets": state.secrets}
    for what, names in contents.items() if name != DEFAULT_NAMESPACE else ():
        if left := sum(namespace_of(each) == name for each in names):
            raise Conflict(f"namespace {name!r} still has {what} ({left:,}); delete those first")
    # Or the next team of that name would have its events sent to this one's receiver.
    watching = [each.name for each in state.webhooks.values() if each.namespace == name]
    if watching and name != DEFAULT_NAMESPACE:
        raise Conflict(f"namespace {name!r} still has the webhook {watching[0]!r}; remove it first")
    state.namespaces.delete(name)
    for job in [job for job in state.expired_jobs if job.endswith(f"@{name}")]:
        state.expired_jobs.delete(job)  # or the next team of that name would inherit its runs
    return NamespaceChanged(namespace, "deleted")


def _stored(amounts: Mapping[str, float]) -> list[Volume.Amount]:
    return [Volume.Amount(name=name, thousandths=thousandths(n)) for name, n in amounts.items()]
