"""Runs one replica of a framework, and routes the driver's calls to the epoch that it leads."""

import asyncio
import contextlib
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version

from structlog.typing import FilteringBoundLogger

from hasched import web
from hasched.errors import HaschedError
from hasched.ha.application import NotLeading
from hasched.ha.dicts import Message
from hasched.ha.driver.background_loop import BackgroundLoop
from hasched.ha.driver.callbacks import Callbacks
from hasched.ha.driver.calls import Link
from hasched.ha.driver.replicated import peer_server
from hasched.ha.driver.replicated.controller import (
    FrameworkApplication,
    FrameworkController,
    this_thread,
)
from hasched.ha.driver.replicated.state import FrameworkState, StateChanges
from hasched.ha.driver.replicated.tables import FrameworkTables
from hasched.ha.driver.settings import Settings
from hasched.ha.election.http_peers import HttpPeers
from hasched.ha.log.layout import Store
from hasched.ha.replica.dependencies import Dependencies
from hasched.ha.replica.replica import Replica
from hasched.ha.tuning import FAILOVER_TIMEOUT_S, Tuning
from hasched.ha.zookeeper.access import ZooKeeperAccess
from hasched.ha.zookeeper.address import ZooKeeperAddress
from hasched.ha.zookeeper.kazoo_client import KazooZooKeeper
from hasched.ha.zookeeper.retrying import until_answered
from hasched.proto.store_pb2 import Candidate

START_TIMEOUT_S = 15.0
RETIRE_TIMEOUT_S = 2.0
CHECK_EVERY_S = 0.25
# After its callback has failed, a replica stays out of the election for a pause that doubles.
FIRST_PAUSE_S = 0.25
LONGEST_PAUSE_S = 30.0

FrameworkReplica = Replica[FrameworkTables, FrameworkController]


@dataclass(frozen=True)
class ReplicaSettings:
    zk: ZooKeeperAddress
    zk_access: ZooKeeperAccess
    name: str | None
    listen: str | None
    advertise: str | None
    takeover_after_s: float
    callback_timeout_s: float
    has_factory: bool


class ReplicatedBackend:
    def __init__(
        self,
        settings: Settings,
        own: ReplicaSettings,
        new_callbacks: Callable[[Link], Callbacks],
        logger: FilteringBoundLogger,
    ) -> None:
        self.thread = BackgroundLoop(self._main, logger)
        self.state = FrameworkState(self._state_changes, self._committed_items)
        self.is_stopping = False  # it has been asked to stop, or has stopped
        self.is_scheduler_stale = False
        self._settings = settings
        self._own = own
        self._new_callbacks = new_callbacks
        self._logger = logger
        self._replica: FrameworkReplica | None = None
        self._has_tried_to_load = threading.Event()
        self._stop_asked = asyncio.Event()
        self._error: BaseException | None = None
        self._must_tear_down = False  # asked for outside a callback, so no later object will ask
        self._pause_s = 0.0
        self._failed_at = 0.0

    # On any thread: the `Link` of the driver that the program made.

    @property
    def framework_id(self) -> str | None:
        if (replica := self._replica) is None:
            return None
        return replica.log.state.cluster.framework_id or replica.log.identity.framework_id

    @property
    def master_info(self) -> Message | None:
        return controller.master_info if (controller := self._controller) else None

    @property
    def leads(self) -> bool:
        return self._controller is not None

    def send(self, call: Message) -> None:
        if controller := self._controller:
            controller.send(call)
        elif call["type"] in ("ACCEPT", "KILL"):
            self._logger.warning(
                "a call is dropped, as this replica does not lead", call=call["type"]
            )

    def forget(self, task_id: str) -> None:
        if controller := self._controller:
            controller.forget(task_id)

    def transaction(self) -> contextlib.AbstractContextManager[None]:
        if (controller := self._controller) is None:
            raise NotLeading("this replica does not lead")
        return controller.transaction()

    def stop(self, *, teardown: bool) -> None:
        """A leader stops after the calls that came before. A standby can stop only itself."""
        if (controller := self._controller) is None:
            if teardown and self.thread.has_started and not self.is_stopping:
                self._logger.warning("this replica does not lead, so it alone stops")
            self.stop_replica()
            return
        is_outside_callback = this_thread.controller is None
        if is_outside_callback:
            self._must_tear_down |= teardown and not self.is_stopping
            self.is_stopping = True
        controller.stop(teardown=teardown)
        if is_outside_callback:
            self.thread.finish_before_exit()

    @property
    def _controller(self) -> FrameworkController | None:
        """A callback that outlives its epoch stays with that epoch, and so can change nothing."""
        leader = self._replica.leader if self._replica else None
        return this_thread.controller or (leader.controller if leader else None)

    def _state_changes(self) -> StateChanges | None:
        return this_thread.controller.state_changes() if this_thread.controller else None

    def _committed_items(self) -> dict[str, str]:
        if self.thread.has_started:
            self._has_tried_to_load.wait()
        if self._replica is None:
            raise HaschedError("driver.state can be read only once the driver has read its store")
        return self._replica.log.state.committed_items

    # The `ReplicaControl` of each epoch.

    def call_soon(self, callback: Callable[[], object]) -> None:
        self.thread.call_soon(callback)

    def stop_replica(self) -> None:
        if self.thread.has_started:
            self.is_stopping = True
            self.thread.call_soon(self._stop_asked.set)
            self.thread.finish_before_exit()

    def epoch_ended(self, controller: FrameworkController) -> None:
        assert self._replica is not None
        is_finished = self._replica.log.state.cluster.tearing_down
        self.is_scheduler_stale = not self._own.has_factory and controller.callbacks is not None
        if controller.exit:
            self._error = controller.exit
        elif self._must_tear_down and not is_finished:
            self._error = NotLeading(
                "this replica lost the leadership as it stopped, so the framework may still exist"
            )
        elif self.is_stopping and not is_finished:
            self._error = self._error or controller.failure
        elif self.is_scheduler_stale and not is_finished:
            self._error = controller.failure or NotLeading(
                "this replica no longer leads, so its scheduler object's memory is stale. Start "
                "the program again, or give the driver a class in place of an object"
            )
        if self._error or (self.is_stopping and not is_finished):
            self._replica.sit_out(LONGEST_PAUSE_S)
            self.stop_replica()
        elif controller.failure:
            now = time.monotonic()
            is_again = now - self._failed_at < 4 * LONGEST_PAUSE_S
            self._pause_s = min(self._pause_s * 2, LONGEST_PAUSE_S) if is_again else 0
            self._pause_s, self._failed_at = max(self._pause_s, FIRST_PAUSE_S), now
            self._replica.sit_out(self._pause_s)

    # On the event loop.

    async def _main(self) -> None:
        try:
            async with contextlib.AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
                living = tasks.create_task(self._live(stack))
                await self._stop_asked.wait()
                if self._replica:
                    # If this takes too long, the others see a crash, which is as safe.
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(self._replica.retire(), RETIRE_TIMEOUT_S)
                living.cancel()
        finally:
            self.is_stopping = True
            self._has_tried_to_load.set()
        if self._error:
            raise self._error

    async def _live(self, stack: contextlib.AsyncExitStack) -> None:
        own = self._own
        listener = stack.enter_context(peer_server.bind(own.listen, own.zk.hosts))
        dependencies = await self._connect(stack, listener)
        application = FrameworkApplication(
            # With a stored ID, there is always a leader to come back.
            self._settings.framework_info(FAILOVER_TIMEOUT_S),
            self._new_callbacks,
            self,
            self._logger,
            self._settings.implicit_acknowledgements,
            own.callback_timeout_s,
        )
        replica: FrameworkReplica = await until_answered(
            lambda: Replica.load(dependencies, application), own.zk, START_TIMEOUT_S
        )
        self._replica = replica
        self._has_tried_to_load.set()
        self._logger.info("replica started", name=dependencies.me.name, pid=os.getpid())
        if (given := self._settings.framework_id) not in (None, self.framework_id):
            raise HaschedError(
                f"the framework's `id` is {given!r}, but the store at {own.zk} has "
                f"{self.framework_id!r}. Leave `id` out, or use `hasched init --framework-id`"
            )
        await stack.enter_async_context(peer_server.serving(listener, lambda: replica.presence))
        async with asyncio.TaskGroup() as tasks:
            if not replica.log.state.cluster.halted:
                tasks.create_task(replica.run())
            await self._stop_once_removed(replica)

    async def _connect(
        self, stack: contextlib.AsyncExitStack, listener: socket.socket
    ) -> Dependencies:
        own = self._own
        zk = await stack.enter_async_context(KazooZooKeeper(own.zk.hosts, own.zk_access))
        return Dependencies(
            me=Candidate(
                start_id=uuid.uuid4().hex,
                name=own.name or f"{socket.gethostname()}:{listener.getsockname()[1]}",
                url=peer_server.url_of(listener, own.advertise),
                version=version("hasched"),
            ),
            store=Store(zk, own.zk.path),
            masters=await self._settings.connect_masters(stack, (own.zk.hosts, zk)),
            peers=HttpPeers(cache(lambda: web.trusting(None)), self._logger),
            tuning=Tuning(takeover_after_s=own.takeover_after_s),
            wall_clock=time.time,
            logger=self._logger,
        )

    async def _stop_once_removed(self, replica: FrameworkReplica) -> None:
        """Every replica stops once Mesos has removed the framework, and so does any later one."""
        while not (cluster := replica.log.state.committed_cluster).halted:
            await asyncio.sleep(CHECK_EVERY_S)
        store = self._own.zk
        if not cluster.tearing_down:
            self._error = HaschedError(
                f"Mesos has removed the framework at {store}, and killed its tasks. To run it "
                "again, make a new store with `hasched init`"
            )
        elif not replica.epoch:
            self._logger.warning(
                "this framework has finished; a new run needs a new store", zk=str(store)
            )
        else:
            self._logger.info("the framework has finished")
        self.stop_replica()
