"""Everything outside itself that a replica uses. The simulator replaces all of it."""

from collections.abc import Callable
from dataclasses import dataclass

from structlog.typing import FilteringBoundLogger

from hasched.ha.election.peers import Peers
from hasched.ha.log.layout import Store
from hasched.ha.mesos.interface import Masters
from hasched.ha.tuning import Tuning
from hasched.proto.store_pb2 import Candidate


@dataclass(frozen=True)
class Dependencies:
    me: Candidate
    store: Store
    masters: Masters
    peers: Peers
    tuning: Tuning
    wall_clock: Callable[[], float]
    logger: FilteringBoundLogger
