"""The client's method for a backup."""

import os
from pathlib import Path

from hasched.client.connection import Connection
from hasched.client.transport import READ_TIMEOUT_SECONDS
from hasched.documents.backups import BackupSummary


class BackupCalls(Connection):
    def backup(self, path: str | os.PathLike[str]) -> BackupSummary:
        """Saves the memory of the replica that is furthest on. It needs no leader or ZooKeeper.

        Each replica is asked once: the client's own, and those that they name. If it fails, an
        earlier file at `path` stays as it was.
        """
        # These load the store's code, which no other method needs.
        from hasched.backup.description import summary
        from hasched.backup.file import require_place, write_backup
        from hasched.client.replica_backups import furthest_copy

        require_place(Path(path))
        backup, doubts = furthest_copy(self._transport, min(self._timeout, READ_TIMEOUT_SECONDS))
        write_backup(Path(path), backup)
        return summary(backup).model_copy(update={"doubts": doubts})
