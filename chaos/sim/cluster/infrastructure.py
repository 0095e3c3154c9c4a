"""What the replicas of a simulated run depend on: a clock, a network, ZooKeeper and Mesos."""

import random
from collections import Counter
from collections.abc import Callable
from typing import Any

from chaos.history import ClockSet, FaultLanded
from chaos.recorder import Recorder
from chaos.sim.cluster.ensemble import Ensemble, Znode
from chaos.sim.cluster.kernel import Kernel
from chaos.sim.cluster.masters import Interference
from chaos.sim.cluster.mesos import SimulatedMesos
from chaos.sim.cluster.network import Network
from hasched.ha.log.log import FRAGMENT_BYTES
from hasched.ha.tuning import Tuning
from hasched.ha.zookeeper.interface import Create, Operation, Put
from hasched.local.mesos.model import Timings

ROOT = "/hasched"
A_WHOLE_MINUTE = 1_800_000_000

Trace = Callable[[str], None]


class Infrastructure:
    """Its timings are drawn from the seed. The order of the draws is part of what a seed means."""

    def __init__(
        self, seed: int, recorder: Recorder, trace: Trace | None = None, attributes: str = ""
    ) -> None:
        self.rng = rng = random.Random(seed)
        self.kernel = Kernel()
        self.recorder = recorder
        self.history = recorder.history
        self.logged: Counter[str] = Counter()
        self.interference = Interference()
        self.commits = 0
        self.network = Network(self.kernel, rng, rng.choice([0.0005, 0.002, 0.01]))
        self.ensemble = Ensemble(self.kernel)
        self.ensemble.observers.append(self._observe)
        self.draw_settings()
        self.tuning = _tuning(rng)
        self.mesos = SimulatedMesos(
            self.kernel,
            self.history,
            recorder,
            seed=seed,
            agents=rng.randint(2, 4),
            timings=_timings(rng),
            attributes=attributes,
        )
        self._trace = trace
        self._clock_offset = 0.0
        self.advance_clocks(A_WHOLE_MINUTE + 50)

    def draw_settings(self) -> None:
        """A subclass draws its application's settings here."""

    @property
    def wall_clock(self) -> float:
        return self.kernel.now + self._clock_offset

    def advance_clocks(self, seconds: float) -> None:
        """To the next leader, it is as if an outage had lasted so long."""
        self._clock_offset += seconds
        self.history.add(ClockSet(self.kernel.now, self._clock_offset))

    def landed(self, fault: str, target: object = "", lasts_s: float = 0) -> None:
        self.history.add(FaultLanded(self.kernel.now, fault, str(target), lasts_s))
        self.note("fault", fault, {"target": target, "lasts_s": round(lasts_s, 2)})

    def note(self, who: str, what: str, details: dict[str, Any]) -> None:
        self.logged[what] += 1
        for key in ("reason", "cause"):
            if key in details:
                # A cause may begin with the URL of a master, which here is a digit.
                self.logged[f"{what}: {str(details[key]).lstrip('012: ')}"] += 1
        if self._trace:
            pairs = " ".join(f"{key}={value}" for key, value in details.items())
            self._trace(f"{self.kernel.now:9.4f} {who:<7} {what} {pairs}")

    def _observe(self, operation: Operation, node: Znode | None) -> None:
        now, zxid = self.kernel.now, self.ensemble.zxid
        if isinstance(operation, Create) and operation.path.startswith(f"{ROOT}/log/"):
            self.commits += 1
            self.recorder.entry(now, zxid, operation.data)
            self.logged["commit of several entries"] += len(operation.data) > FRAGMENT_BYTES
        elif isinstance(operation, Put) and operation.path == f"{ROOT}/epoch" and node:
            self.recorder.epoch(now, zxid, node.version, operation.data)


def _tuning(rng: random.Random) -> Tuning:
    return Tuning(
        takeover_after_s=rng.choice([1.0, 1.0, 3.0]),
        mesos_timeout_s=rng.choice([3.0, 8.0]),
        compact_after_bytes=rng.choice([10_000, 10_000, 100_000, 4_000_000]),
        spare_entries=rng.choice([0, 0, 4]),
    )


def _timings(rng: random.Random) -> Timings:
    return Timings(
        heartbeat_interval=3,
        update_resend=rng.choice([1, 10]),
        update_resend_limit=10,
        unreachable_after=rng.choice([2, 4]),
        agent_return_timeout=8,
        master_session=rng.choice([0.5, 3]),
        deposed_master_lingers=rng.choice([3, 10]),
        agent_registration=rng.choice([0.05, 2]),
        executor_start=rng.choice([0.01, 0.3]),
        link_latency=rng.choice([0.001, 0.02]),
    )
