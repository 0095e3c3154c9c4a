"""The stand-in as a running server: it gives the model its inputs, and carries out its outputs."""

import asyncio
import json
import os
import secrets
import ssl
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path

from hasched.errors import InvalidInput
from hasched.ha.zookeeper.kazoo_client import KazooZooKeeper
from hasched.local.directory import replace_text
from hasched.local.mesos import ADDRESSES_FILE, agent_hostname, model
from hasched.local.mesos.model import AgentSpec, Datacenter, ProcessState, Resources, Timings
from hasched.local.mesos.reachable import reachable_by_tasks
from hasched.local.mesos.server.publisher import Publisher
from hasched.local.mesos.server.routes import control_routes
from hasched.local.mesos.server.routes.agent_routes import AgentRoutes
from hasched.local.mesos.server.routes.master_routes import MasterRoutes
from hasched.local.mesos.server.tally import TallyObserver
from hasched.local.mesos.server.tasks.agent_disk import AgentDisk
from hasched.local.mesos.server.tasks.runner import Runner
from hasched.local.mesos.server.tasks.users import can_run_as
from hasched.local.mesos.server.wire.authentication import Authenticator
from hasched.local.mesos.server.wire.http import Connection, Listener, Request, Response, text
from hasched.local.mesos.server.wire.streams import Streams
from hasched.local.ports import LOOPBACK, PortLease, lease_remembered_port


@dataclass(frozen=True, kw_only=True)
class Settings:
    directory: Path
    agents: int
    # These two have one entry for each agent.
    resources: Sequence[Resources]
    attributes: Sequence[str]
    masters: int = 1
    # The first master's port; 0 picks one.
    port: int = 0
    zookeeper: str | None = None
    pretend: bool = False
    credentials_file: Path | None = None  # the masters'
    agent_credentials_file: Path | None = None
    tls: ssl.SSLContext | None = None
    timings: Timings = field(default_factory=Timings)


class StandIn:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._loop = asyncio.get_running_loop()
        # The model's clock reads as Unix time, but never jumps.
        self._epoch = time.time() - self._loop.time()
        self._cleanup = AsyncExitStack()
        self._disks: list[AgentDisk] = []
        self._agents: list[Listener] = []
        self._streams = Streams()
        file = settings.credentials_file
        self._authenticators = [
            Authenticator(file) if file else None for _ in range(settings.masters)
        ]
        # The tally remembers every task ID, so only benchmarks, which pretend, have one.
        self._tally_observer = TallyObserver() if settings.pretend else None
        self._publisher: Publisher | None = None
        self._wake = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    async def run(self) -> None:
        """Serve until cancelled. To the tasks and their scheduler, that is a power cut."""
        async with self._cleanup:
            await self._start()
            async with asyncio.TaskGroup() as background:
                if self._publisher:
                    background.create_task(self._publisher.run())
                while True:
                    await self._wake.wait()
                    await self._step()

    # Start-up

    async def _start(self) -> None:
        settings = self._settings
        ports = [
            self._lease(f"master-{index}", settings.port if index == 0 else 0)
            for index in range(settings.masters)
        ]
        self._model = Datacenter(
            await (self._pretend_agents() if settings.pretend else self._real_agents()),
            now=self._now(),
            seed=secrets.randbits(64),
            master_ports=ports,
            timings=settings.timings,
            pretend=settings.pretend,
            checkpoints=not settings.pretend,
            observer=self._tally_observer,
        )
        self._save_agent_ids()
        self._runner = Runner(self._current_model, agents_speak_tls=settings.tls is not None)
        self._cleanup.push_async_callback(self._runner.close)
        self._masters = [
            Listener(
                master_host.port,
                MasterRoutes(master_host, self._current_model, self._streams, authenticator).handle,
                settings.tls,
                any_user=settings.pretend,
            )
            for master_host, authenticator in zip(
                self._model.masters, self._authenticators, strict=True
            )
        ]
        for listener in self._agents:
            await self._listen(listener)
        for listener in self._masters:
            self._cleanup.callback(listener.close)
        if settings.zookeeper:
            client = await self._cleanup.enter_async_context(KazooZooKeeper(settings.zookeeper))
            self._publisher = Publisher(client)
        await self._step()
        if self._publisher:
            await self._publisher.connect()
        await self._write_addresses()

    async def _real_agents(self) -> list[AgentSpec]:
        specs = []
        file = self._settings.agent_credentials_file
        for index, share in enumerate(self._settings.resources):
            home = reachable_by_tasks(self._settings.directory / f"agent-{index}")
            disk = AgentDisk(self._cleanup.enter_context(home))
            self._disks.append(disk)
            port = self._lease(f"agent-{index}")
            routes = AgentRoutes(
                index,
                disk,
                self._current_model,
                self._streams,
                Authenticator(file) if file else None,
            )
            # Over TLS, an agent is reached by its host name.
            alias = agent_hostname(index) if self._settings.tls else LOOPBACK
            self._agents.append(Listener(port, routes.handle, self._settings.tls, alias=alias))
            agent_id = disk.load_id()
            tasks = disk.load_tasks() if agent_id else []
            hostname, attributes = agent_hostname(index), self._settings.attributes[index]
            checkpointed = disk.load_resources()
            if checkpointed.reserved.configured() not in share:
                raise InvalidInput(
                    f"Agent {index} has reserved {checkpointed.reserved}, which is not within "
                    f"{share}. Give it its earlier resources, or use another directory."
                )
            specs.append(
                AgentSpec(
                    share, hostname, port, attributes, agent_id, tasks, checkpointed, can_run_as
                )
            )
        return specs

    async def _pretend_agents(self) -> list[AgentSpec]:
        """Pretended agents may number thousands, so they share one port and use no disk."""
        port = self._lease("agents")
        await self._listen(Listener(port, lambda *_: text(404, "Pretended tasks have no files")))
        resources = self._settings.resources
        return [
            AgentSpec(resources[index], f"agent-{index}", port, attributes)
            for index, attributes in enumerate(self._settings.attributes)
        ]

    async def _write_addresses(self) -> None:
        control = Listener(
            self._lease("control"), self._serve_control, any_user=self._settings.pretend
        )
        await self._listen(control)
        masters = [master.url for master in self._masters]
        addresses = {"masters": masters, "control": control.url, "pid": os.getpid()}
        path = self._settings.directory / ADDRESSES_FILE
        replace_text(path, json.dumps(addresses) + "\n")
        self._cleanup.callback(path.unlink, missing_ok=True)
        print(f"Masters: {' '.join(masters)}\nFaults:  {control.url}", flush=True)

    def _lease(self, owner: str, port: int = 0) -> int:
        note = self._settings.directory / owner / "port"
        lease = PortLease(port) if port else lease_remembered_port(note)
        self._cleanup.callback(lease.release)
        return lease.port

    async def _listen(self, listener: Listener) -> None:
        await listener.open()
        self._cleanup.callback(listener.close)

    # Inputs

    def _now(self) -> float:
        return self._epoch + self._loop.time()

    def _current_model(self) -> Datacenter:
        """Advances the model to the present for an input, and schedules a step."""
        if not self._wake.is_set():
            self._wake.set()
            self._model.advance(self._now())
        return self._model

    def _serve_control(self, request: Request, _: Connection) -> Response:
        tally = self._tally_observer.tally if self._tally_observer else None
        response = control_routes.handle(self._current_model(), tally, request)
        # At once, or a request that is already on its way could reach a master that is down.
        for master_host, listener in zip(self._model.masters, self._masters, strict=True):
            listener.stalled |= master_host.state is not ProcessState.RUNNING
        self._save_agent_ids()
        return response

    # Outputs

    async def _step(self) -> None:
        self._wake.clear()
        self._model.advance(self._now())
        changed_masters = []
        for output in self._model.drain():
            if isinstance(output, model.MasterChanged):
                changed_masters.append(output.master)
            else:
                self._carry_out(output)
        self._streams.flush()
        if self._timer:
            self._timer.cancel()
        if (deadline := self._model.next_deadline()) is not None:
            self._timer = self._loop.call_at(deadline - self._epoch, self._current_model)
        for index in changed_masters:
            await self._update_listener(index)

    def _carry_out(self, output: model.Output) -> None:
        match output:
            case model.StreamEvent(stream_id, event):
                self._streams.send(stream_id, event)
            case model.ExecutorEvent(process, stream_id, event):
                for task in (event.launch.task, *event.launch_group.task_group.tasks):
                    self._runner.link_volumes(process, task)
                self._streams.send(stream_id, event)
            case model.StreamEnded(stream_id) | model.ExecutorStreamEnded(_, stream_id):
                self._streams.end(stream_id)
            case model.StartProcess():
                self._runner.start_task(output, self._disks[output.host])
            case model.StartExecutor():
                self._runner.start_executor(output, self._disks[output.host])
            case model.Fetch():
                self._runner.fetch(output, self._disks[output.host])
            case model.SignalProcess(process, signal):
                self._runner.signal(process, signal)
            case model.Probe():
                self._runner.probe(output)
            case model.Checkpoint():
                self._disks[output.host].apply(output)
            case model.ResourcesCheckpointed(host, checkpointed) if self._disks:
                self._disks[host].save_resources(checkpointed)
            case model.LeaderChanged(_, info) if self._publisher:
                self._publisher.announce(info)

    async def _update_listener(self, index: int) -> None:
        listener, state = self._masters[index], self._model.masters[index].state
        if state is ProcessState.DEAD:
            listener.close()
        elif state is ProcessState.RUNNING:
            if (authenticator := self._authenticators[index]) and not listener.is_open:
                authenticator.read()
            listener.resume()
            await listener.open()

    def _save_agent_ids(self) -> None:
        for disk, host in zip(self._disks, self._model.hosts, strict=False):
            disk.save_id(host.agent_id)
