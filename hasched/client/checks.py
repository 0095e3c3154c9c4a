"""The client's method for a replica's checks."""

from hasched import documents
from hasched.client.connection import Connection, path_of


class CheckCalls(Connection):
    def checks(self) -> documents.CheckPage:
        """What the answering replica finds when it tries ZooKeeper, Mesos and the others."""
        return self._get(path_of("cluster", "checks"), documents.CheckPage)
