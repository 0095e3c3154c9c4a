"""Requests about hosts, volumes and the cluster as a whole."""

from http import HTTPStatus
from typing import assert_never

from hasched import documents, views
from hasched.errors import Conflict, NotFound
from hasched.ha.log.table import edit
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Cluster, Drain
from hasched.scheduler.commands.outcome import Outcome
from hasched.scheduler.context import Context
from hasched.scheduler.jobs.jobs import Jobs
from hasched.scheduler.jobs.task_owner import JobTasks
from hasched.scheduler.memory.launch_queue import LaunchQueue
from hasched.scheduler.model import requests
from hasched.scheduler.tasks.volumes import Volumes


class ClusterCommands:
    def __init__(
        self,
        context: Context,
        jobs: Jobs,
        tasks: JobTasks,
        volumes: Volumes,
        launch_queue: LaunchQueue,
    ) -> None:
        self._context = context
        self._state = context.state
        self._jobs = jobs
        self._tasks = tasks
        self._volumes = volumes
        self._launch_queue = launch_queue

    def carry_out(self, command: requests.ClusterCommand) -> Outcome:
        cluster = edit(self._state.cluster)
        match command:
            case requests.PurgeVolume(volume_id):
                return self._purge(volume_id)
            case requests.SetDrained(host, drained, force):
                return self._set_drained(host, drained, force)
            case requests.HandOver():
                return self._hand_over(command)
            case requests.SetPaused(paused):
                self._set_paused(cluster, paused)
            case requests.TearDown():
                self._tear_down(cluster)
            case requests.ResetFramework(framework_id):
                self._reset_framework(cluster, framework_id)
            case _:
                assert_never(command)
        if cluster != self._state.cluster:
            self._state.put_cluster(cluster)
            self._jobs.reconsider_all()
            self._tasks.renew(list(self._state.index.unsettled))
        return HTTPStatus.OK, documents.Mode(
            paused=cluster.paused,
            framework_id=self._context.framework_id,
            tearing_down=cluster.tearing_down,
        )

    def _purge(self, volume_id: str) -> Outcome:
        volume = views.find_volume(self._state, volume_id)
        if task_id := next(iter(self._state.index.on_volume.of(volume_id)), None):
            raise Conflict(
                f"the task {task_id} uses this volume; stop the job or scale it down first, "
                "or abandon the task if its agent is gone"
            )
        self._volumes.purge(volume, "requested")
        return HTTPStatus.ACCEPTED, views.volume_status(self._state, self._state.volumes[volume_id])

    def _set_drained(self, host: str, drained: bool, force: bool) -> Outcome:
        drains = self._state.drains
        drain = edit(drains.get(host) or Drain(host=host, drained_at=self._context.now))
        if drained != (host in drains) or (force and not drain.forced):
            if not drained:
                drains.delete(host)
                self._launch_queue.capacity_freed()
            elif len(drains) >= (limit := self._context.limits.drains) and host not in drains:
                raise Conflict(f"at most {limit:,} hosts can be drained; undrain some first")
            else:
                drain.forced = force
                drains.put(host, drain)
            what = "host drained" if drained else "host undrained"
            self._context.note(what, host=host, reason="requested")
            for agent_id in self._state.index.agents_of_host.get(host, ()):
                self._jobs.review_those_on(agent_id)
        return HTTPStatus.OK, views.drain_status(self._context, host)

    def _set_paused(self, cluster: Cluster, paused: bool) -> None:
        if cluster.paused == paused:
            return
        if cluster.tearing_down:
            raise Conflict(
                "the framework has been told to tear down; once it has, "
                "`hasched framework reset` starts afresh"
            )
        cluster.paused = paused
        if not paused:
            cluster.resumed_at = self._context.now
        self._context.note("paused" if paused else "resumed", reason="requested")

    def _tear_down(self, cluster: Cluster) -> None:
        if cluster.tearing_down:
            return
        cluster.tearing_down = cluster.paused = True
        for name in self._state.jobs:
            self._jobs.runs.stop_all(name, records.TEARDOWN)
        self._context.note("tearing down", alarming=True, reason="requested")

    def _reset_framework(self, cluster: Cluster, framework_id: str) -> None:
        if not cluster.halted:
            raise Conflict("Mesos has not removed the framework; a new ID would orphan its tasks")
        cluster.halted = cluster.tearing_down = False
        cluster.paused = True
        cluster.generation += 1
        cluster.framework_id = framework_id
        self._context.note(
            "framework reset", alarming=True, framework_id=framework_id, reason="requested"
        )

    def _hand_over(self, command: requests.HandOver) -> Outcome:
        if command.to not in (None, command.leader, *command.standbys):
            known = ", ".join(command.standbys) or "none"
            raise NotFound(f"there is no standby named {command.to!r} (standbys: {known})")
        if command.to is None and not command.standbys:
            raise Conflict("there is no standby to hand over to")
        name = command.leader
        return HTTPStatus.OK, documents.Handover(
            previous=name, leader=name, epoch=self._context.epoch
        )
