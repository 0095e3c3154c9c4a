"""A simulated cluster whose replicas run the job scheduler."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any, cast

from chaos.history import History
from chaos.recorder import Recorder
from chaos.sim.cluster.infrastructure import Trace
from chaos.sim.cluster.machine import AnyReplica, Machine
from chaos.sim.cluster.world import World
from chaos.sim.jobs.clients import Clients
from chaos.sim.jobs.probes import Probes
from chaos.sim.jobs.reader import Reader
from chaos.sim.jobs.receivers import Receivers
from chaos.workload import LOGIN
from hasched.ha.replica.dependencies import Dependencies
from hasched.scheduler.mesos.outgoing import Framework
from hasched.scheduler.model.limits import Limits
from hasched.scheduler.view import View
from hasched.server.application import JobApplication, JobLeader, JobReplica
from hasched.server.secrets.keyring import KEY_BYTES, Key, Keyring

SECRETS_KEY = Key(bytes(KEY_BYTES))
FOLDER_SECRETS = {"login": LOGIN}


@dataclass(frozen=True)
class Contest:
    """Jobs that want more than there is, so they cannot all reach their goals before it ends."""

    jobs: set[str]
    end: Callable[[], Awaitable[None]]


class JobWorld(World):
    def __init__(self, seed: int, *, trace: Trace | None = None, attributes: str = "") -> None:
        super().__init__(seed, Recorder(History()), trace, attributes)
        self.clients = Clients(self)
        self.probes = Probes(self.kernel, self.history, self.rng, self.mesos.running)
        self.mesos.download = self._download
        self.receivers = Receivers(self)
        self.users: list[asyncio.Task[None]] = []  # the run does not end before they do
        self.users_injecting_faults = 0  # the healing waits for them
        self.ends_with_teardown = False
        self.contest: Contest | None = None
        self.roles: tuple[str, ...] = ("hasched",)

    def _download(self, url: str) -> str | None:
        name, _, ticket = url.split("/")
        machine = self.machine(name)
        if (replica := cast(JobReplica | None, machine.replica)) is None:
            return None
        attempts = replica.log.state.attempts
        return replica.application.downloads.take(ticket, machine.wall_clock(), attempts)

    def draw_settings(self) -> None:
        self.limits = _limits(self.rng)

    def new_application(self, machine: Machine, dependencies: Dependencies) -> JobApplication:
        framework = Framework(user="chaos", roles=self.roles, url=machine.name)
        keyring = Keyring([SECRETS_KEY])
        return JobApplication(
            machine.masters,
            framework,
            self.limits,
            FOLDER_SECRETS,
            dependencies.logger,
            lambda: keyring,
            lambda: self.receivers,
            probe=self.probes,
        )

    def replica_loaded(self, machine: Machine, replica: AnyReplica) -> None:
        reader = Reader(cast(JobReplica, replica), self.history, self.kernel)
        # A commit that is on its way is the one that must not show yet.
        machine.zookeeper.before_write = reader.read
        machine.process.create_task(reader.follow())

    @property
    def committed(self) -> View | None:
        """The leader's state, unless it is in the middle of a commit."""
        leader: JobLeader | None = self.leading.leader if self.leading else None
        return leader.controller.scheduler.view if leader and not leader.state.savepoint() else None

    def restart_with(self, **limits: Any) -> None:
        self.limits = replace(self.limits, **limits)
        for machine in self.machines:
            machine.kill()
            machine.start()


def _limits(rng: random.Random) -> Limits:
    """Limits are often tiny, so that slicing, eviction and compaction happen all the time."""
    limits = Limits(
        reviews_per_step=rng.choice([2, 10, 1_000]),
        offers_per_step=rng.choice([1, 200]),
        launches_per_step=rng.choice([1, 3, 500]),
        evictions_per_step=rng.choice([1, 1_000]),
        tasks_per_reconcile=rng.choice([2, 1_000]),
        vacant_ranks_per_run=rng.choice([1, 1_000]),
        versions_per_job=rng.choice([1, 10]),
        instants_per_review=rng.choice([1, 20]),
    )
    if limits.versions_per_job == 1:
        limits = replace(limits, events=30, milestones=5, epochs=2)
    if rng.random() < 0.3:
        limits = replace(
            limits,
            ended_attempts_per_service=1,
            ended_attempts_per_batch_job=3,
            ended_attempts=rng.choice([2, 8]),
            receipts=2,
        )
    return limits
