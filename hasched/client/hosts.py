"""The client's methods for agents, their volumes and their drains."""

from hasched import documents
from hasched.client.connection import Connection, path_of


class HostCalls(Connection):
    def agents(self, *, q: str | None = None) -> documents.AgentPage:
        """All the agents that match `q`, as one page. Look at its `mesos_error` too."""
        whole, *rest = self._pages(path_of("agents"), documents.AgentPage, q=q)
        for page in rest:
            whole.agents += page.agents
            whole.mesos_error = whole.mesos_error or page.mesos_error
        whole.next, whole.total = None, len(whole.agents)
        return whole

    def volumes(self, job: str | None = None) -> list[documents.VolumeStatus]:
        """All persistent volumes, or those of one job, which may have been deleted."""
        pages = self._pages(path_of("volumes"), documents.VolumePage, **self._selection(job))
        return [volume for page in pages for volume in page.volumes]

    def purge_volume(
        self, volume_id: str, *, idempotency_key: str | None = None
    ) -> documents.VolumeStatus:
        """Destroys a volume that no task uses, and its data."""
        path = path_of("volumes", volume_id, "purge")
        return self._post(path, documents.VolumeStatus, idempotency_key)

    def drain(
        self, host: str, *, force: bool = False, idempotency_key: str | None = None
    ) -> documents.DrainStatus:
        """Moves services off a host, and starts nothing new there. Tasks with volumes stay.

        A task stays until it has somewhere to go, unless `force` stops it at once.
        """
        path, given = path_of("cluster", "drain"), {"force": True} if force else {}
        return self._post(path, documents.DrainStatus, idempotency_key, host=host, **given)

    def undrain(self, host: str, *, idempotency_key: str | None = None) -> documents.DrainStatus:
        path = path_of("cluster", "undrain")
        return self._post(path, documents.DrainStatus, idempotency_key, host=host)

    def drains(self) -> list[documents.DrainStatus]:
        """The drained hosts, and what is left on each."""
        pages = self._pages(path_of("cluster", "drains"), documents.DrainPage)
        return [drain for page in pages for drain in page.drains]
