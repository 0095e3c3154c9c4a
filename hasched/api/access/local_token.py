"""The token of a replica on loopback that has no tokens file."""

from hasched.api.access.credentials import Credentials
from hasched.local_access import Publication, cluster_token
from hasched.server.application import JobReplica

POLL_INTERVAL_S = 1.0


class LocalToken:
    """A token derived from the store's ID, so that all replicas of a cluster accept the same."""

    def __init__(
        self, key: bytes, replica: JobReplica, credentials: Credentials, publication: Publication
    ) -> None:
        self._key = key
        self._replica = replica
        self._credentials = credentials
        self._publication = publication
        self._token = ""
        self._is_withdrawn = False
        self._refresh()

    async def follow(self) -> None:
        """Adds a new token when the store's ID changes, as it does after a restore."""
        while not self._is_withdrawn:
            self._refresh()
            await self._replica.changed(POLL_INTERVAL_S)

    def withdraw(self) -> None:
        """Call this before closing the port, so that its next owner is not sent the token."""
        self._is_withdrawn = True
        self._publication.withdraw()

    def _refresh(self) -> None:
        token = cluster_token(self._key, self._replica.log.identity.store_id)
        if token != self._token:
            self._token = token
            self._credentials.accept_local_token(token)
            self._publication.publish(token)
