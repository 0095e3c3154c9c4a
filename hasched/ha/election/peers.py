"""What replicas tell one another, and the interface through which they listen."""

from collections.abc import AsyncGenerator
from typing import Protocol

from pydantic import BaseModel

from hasched.proto.store_pb2 import Candidate


class PeerStatus(BaseModel):
    """What a replica keeps telling each of the others."""

    start_id: str
    lag: int = 0
    reaches_mesos: bool = False  # found out only while the leader has no subscription
    cut_off: bool = False  # from ZooKeeper, so that `lag` is unknown


class Peers(Protocol):
    def listen_to(self, peer: Candidate) -> AsyncGenerator[PeerStatus]:
        """Holds one connection to `peer`'s URL, and ends when that fails or is closed."""
