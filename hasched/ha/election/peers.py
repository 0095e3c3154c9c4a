"""The status that replicas send one another, and the interface for receiving it."""

from collections.abc import AsyncGenerator
from typing import Protocol

from pydantic import BaseModel

from hasched.proto.store_pb2 import Candidate


class PeerStatus(BaseModel):
    """What a replica reports about itself, once a second."""

    start_id: str
    lag: int = 0  # log entries that it has yet to read
    reaches_mesos: bool = False  # checked only while the leader has no subscription
    cut_off: bool = False  # from ZooKeeper, so that `lag` is unknown
    key_ids: list[str] = []  # see `Application.key_ids`


class Peers(Protocol):
    def listen_to(self, peer: Candidate) -> AsyncGenerator[PeerStatus]:
        """Yields the peer's statuses from one connection, until that fails or is closed."""
