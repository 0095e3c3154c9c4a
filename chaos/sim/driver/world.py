"""A simulated cluster whose replicas run a framework on the production `FrameworkApplication`."""

import math
import traceback
from collections.abc import Callable
from itertools import count

from chaos.framework.facts import SchedulerFact
from chaos.framework.plan import Plan
from chaos.framework.recorder import FrameworkRecorder
from chaos.framework.scheduler import PlannedFailure, PlanScheduler, UnknownTask
from chaos.history import History, ReplicaBroke
from chaos.sim.cluster.infrastructure import Trace
from chaos.sim.cluster.machine import AnyReplica, Machine
from chaos.sim.cluster.world import World
from chaos.sim.driver.worker import SimulatedWorker
from hasched.ha import SchedulerDriver
from hasched.ha.driver.callbacks import Callbacks
from hasched.ha.driver.calls import Link
from hasched.ha.driver.replicated.controller import (
    CallbackStuck,
    FrameworkApplication,
    FrameworkController,
)
from hasched.ha.replica.dependencies import Dependencies
from hasched.ha.tuning import FAILOVER_TIMEOUT_S

CALLBACK_TIMEOUT_S = 5.0  # above every `takeover_after`, so a slow callback can outlast that
SIT_OUT_S = 0.5
RESTART_AFTER_S = 2.5

_CALLBACK_FAULTS = ("slow callback", "callback raises", "stuck callback", "callback aborts")


class FrameworkWorld(World):
    def __init__(self, seed: int, trace: Trace | None = None) -> None:
        super().__init__(seed, FrameworkRecorder(History()), trace)
        rng = self.rng
        self.plan = Plan.draw(rng)
        self.history.add(self.plan.fact(self.kernel.now))
        self.note("user", "plan", {k: v for k, v in vars(self.plan).items() if k != "ranks"})
        self.callback_faults = rng.sample(_CALLBACK_FAULTS, rng.choice([0, 0, 1, 2, 4]))
        self.callback_fault_chance = rng.choice([0.01, 0.04])
        self.early_commits = rng.choice([0, 0, 0.3])
        # One that is on `state` waits, so that the judge sees whether its kills take effect.
        self.may_stop = not self.plan.uses_state
        self.object_numbers = count(1)

    def new_application(self, machine: Machine, dependencies: Dependencies) -> FrameworkApplication:
        host = _Host(self, machine)
        return FrameworkApplication(
            self.plan.framework_info("chaos") | {"failover_timeout": FAILOVER_TIMEOUT_S},
            host.new_callbacks,
            host,
            dependencies.logger,
            self.plan.acknowledges == "implicitly",
            CALLBACK_TIMEOUT_S,
            host.new_worker,
        )

    def replica_loaded(self, machine: Machine, replica: AnyReplica) -> None:
        """Nothing reads from a framework's replica."""


class _Host:
    """Stands in for `ReplicatedBackend` in one process, and for the service manager around it."""

    def __init__(self, world: FrameworkWorld, machine: Machine) -> None:
        self._world = world
        self._machine = machine
        self._process = machine.process
        self._is_stopping = False

    def new_worker(self) -> SimulatedWorker:
        self._worker = SimulatedWorker(self._process, self._world.rng, self._world.early_commits)
        return self._worker

    def new_callbacks(self, link: Link) -> Callbacks:
        runtime = _Runtime(self._world, self._machine, self._worker)
        scheduler = PlanScheduler(self._world.plan, runtime)
        return Callbacks(scheduler, SchedulerDriver(link), use_addict=False)

    def call_soon(self, callback: Callable[[], object]) -> None:
        self._process.call_soon(callback)

    def stop_replica(self) -> None:
        if self._process.alive and not self._is_stopping:
            self._is_stopping = True
            self._machine.terminate()
            self._world.kernel.after(RESTART_AFTER_S, self._machine.start)

    def epoch_ended(self, controller: FrameworkController) -> None:
        failure, replica = controller.failure, self._machine.replica
        if failure is None or replica is None or not self._process.alive:
            return
        replica.sit_out(SIT_OUT_S)
        if not isinstance(failure, PlannedFailure | CallbackStuck | UnknownTask):
            cause = "".join(traceback.format_exception(failure))
            self._world.history.add(ReplicaBroke(self._process.time(), self._machine.name, cause))


class _Runtime:
    """One scheduler object's."""

    def __init__(self, world: FrameworkWorld, machine: Machine, worker: SimulatedWorker) -> None:
        self._world = world
        self._process = machine.process
        self._worker = worker
        self._name = f"object {next(world.object_numbers)}"

    def record(self, kind: Callable[..., SchedulerFact], *details: object) -> None:
        if self._process.alive:
            fact = kind(self._process.time(), self._name, self._process.name, *details)
            self._world.history.add(fact)
            self._world.note(self._process.name, type(fact).__name__, {self._name: details})

    def later(self, action: Callable[[], None]) -> None:
        def act() -> None:
            if self._process.alive:
                action()

        self._process.call_later(self._world.rng.choice([0, 0.001, 0.05, 0.5]), act)

    def end_callback(self, driver: SchedulerDriver) -> None:
        world, rng = self._world, self._world.rng
        if not world.callback_faults or rng.random() >= world.callback_fault_chance:
            return
        world.landed(fault := rng.choice(world.callback_faults), self._process.name)
        match fault:
            case "slow callback":
                self._worker.spend(rng.choice([0.1, 1, CALLBACK_TIMEOUT_S - 1]))
            case "stuck callback":
                self._worker.spend(math.inf)
            case "callback raises":
                raise PlannedFailure
            case "callback aborts":
                driver.abort()

    def may_stop(self) -> bool:
        return self._world.may_stop
