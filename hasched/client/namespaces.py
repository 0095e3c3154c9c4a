"""The client's methods for namespaces."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from hasched import documents
from hasched.client.connection import Connection, checked_namespace, path_of
from hasched.client.transport import Request, idempotency_header
from hasched.errors import InvalidInput

if TYPE_CHECKING:
    from hasched.spec.namespace import Namespace


class NamespaceCalls(Connection):
    def namespaces(self) -> list[documents.NamespaceStatus]:
        """All that the token may read, by name, each with its use against its quota."""
        return self._all_namespaces().namespaces

    def _all_namespaces(self) -> documents.NamespacePage:
        whole, *rest = self._pages(path_of("namespaces"), documents.NamespacePage)
        whole.namespaces += [namespace for page in rest for namespace in page.namespaces]
        return whole

    def namespace_status(self, name: str) -> documents.NamespaceStatus:
        return self._get(path_of("namespaces", checked_namespace(name)), documents.NamespaceStatus)

    def apply_namespace(
        self,
        namespace: "Namespace | Mapping[str, Any]",
        *,
        force: bool = False,
        idempotency_key: str | None = None,
    ) -> documents.AppliedNamespace:
        """Defines the namespace, or makes it match. A lower quota stops no task by itself.

        Without `force`, Conflict is raised if an unfinished job would no longer be allowed.
        """
        spec, query = _as_namespace(namespace), {"force": "true" if force else None}
        path, headers = path_of("namespaces", spec.name), idempotency_header(idempotency_key)
        request = Request("PUT", path, query, spec.normal_form(), headers)
        return self._transport.send(request, documents.AppliedNamespace, self._timeout)

    def plan_namespace(
        self, namespace: "Namespace | Mapping[str, Any]", *, force: bool = False
    ) -> documents.NamespacePlan:
        """What `apply_namespace` would do. It changes nothing."""
        spec, query = _as_namespace(namespace), {"force": "true" if force else None}
        path = path_of("namespaces", spec.name, "plan")
        request = Request("POST", path, query, spec.normal_form())
        return self._transport.send(request, documents.NamespacePlan, self._timeout)

    def delete_namespace(
        self, name: str, *, idempotency_key: str | None = None
    ) -> documents.AppliedNamespace:
        """Raises Conflict unless the namespace is empty. `default` loses only its definition."""
        path = path_of("namespaces", checked_namespace(name))
        request = Request("DELETE", path, headers=idempotency_header(idempotency_key))
        return self._transport.send(request, documents.AppliedNamespace, self._timeout)


def _as_namespace(given: "Namespace | Mapping[str, Any]") -> "Namespace":
    from hasched.spec.namespace import Namespace, parse_namespace

    if not isinstance(given, Namespace | Mapping):
        raise InvalidInput(f"expected one Namespace or mapping, not a {type(given).__name__}")
    return given if isinstance(given, Namespace) else parse_namespace(dict(given))
