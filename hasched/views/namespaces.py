"""The document of a namespace."""

from hasched import documents
from hasched.proto.records_pb2 import Namespace
from hasched.scheduler.model.state import Records
from hasched.scheduler.model.usage import Amounts, amounts_of, beyond


def namespace_status(state: Records, namespace: Namespace) -> documents.NamespaceStatus:
    usage, guarantee = state.index.totals.of(namespace.name), amounts_of(namespace.guarantee)
    borrowed = {name: n for name, n in beyond(usage.used, guarantee).items() if name in guarantee}
    return documents.NamespaceStatus(
        name=namespace.name,
        guarantee=_shown(guarantee),
        limit=_shown(amounts_of(namespace.limit)),
        weight=namespace.weight,
        users=list(namespace.users),
        roles=list(namespace.roles),
        host_access=namespace.host_access,
        used=_shown(usage.used),
        preemptible=_shown(beyond(usage.used, usage.protected)),
        borrowed=_shown(borrowed),
    )


def _shown(amounts: Amounts) -> dict[str, float]:
    return {name: amount / 1000 for name, amount in sorted(amounts.items())}
