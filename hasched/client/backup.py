"""The client's method for a backup."""

from hasched.client.connection import Connection


class BackupCalls(Connection):
    pass
