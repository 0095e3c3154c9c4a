"""The baseline: a straightforward highly available scheduler, with nothing added to slow it.

kazoo's Election picks the leader. A job is a znode, and each of its tasks is a child of that.
Every change is one blocking write, made before Mesos hears of it. Run it as
`python -m bench.programs.textbook NAME ZOOKEEPER MASTER FRAMEWORK_ID [--no-revive]`.
"""

import argparse
import getpass
import http.client
import json
import os
import threading
import uuid
from collections import deque
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from kazoo.client import KazooClient, KazooState

from hasched.ha.mesos import recordio
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.scheduler_pb2 import Call, Event

JOBS = "/textbook/jobs"
ELECTION = "/textbook/election"
SESSION_S = 10.0

_ROUTE = "/api/v1/scheduler"
_PROTOBUF = "application/x-protobuf"
_LIVE = (mesos.TASK_STAGING, mesos.TASK_STARTING, mesos.TASK_RUNNING)
_TASKS_PER_RECONCILE = 1_000
# Mesos would offer freed resources only once a second, which must not be what limits the rate.
_REVIVE_AFTER_TASKS = 100


class Task(NamedTuple):
    id: str
    agent_id: str
    state: int

    def encode(self) -> bytes:
        return json.dumps(self).encode()


class Scheduler:
    """One term as leader. With `no_revive`, it waits for Mesos's next allocation."""

    def __init__(self, zk: KazooClient, master: str, framework_id: str, no_revive: bool) -> None:
        self._zk = zk
        self._master = urlsplit(master).netloc
        self._framework_id = mesos.FrameworkID(value=framework_id)
        self._no_revive = no_revive
        self._connection = http.client.HTTPConnection(self._master)
        self._headers = {"Content-Type": _PROTOBUF, "Accept": _PROTOBUF}
        self._lock = threading.Lock()  # new jobs arrive on kazoo's thread
        self._jobs: dict[str, dict[str, Any]] = {}
        self._waiting: deque[tuple[str, int]] = deque()
        self._live: dict[str, tuple[str, Task]] = {}  # by task ID, with its znode's path
        self._ended = 0

    def run(self) -> None:
        self._load(self._zk.get_children(JOBS))
        stream = self._subscribe()
        self._zk.ChildrenWatch(JOBS, self._jobs_changed)
        with self._lock:
            self._reconcile()
        decoder = recordio.Decoder()
        while chunk := stream.read1(65536):
            for record in decoder.feed(chunk):
                with self._lock:
                    self._handle(Event.FromString(record))
        raise ConnectionError("Mesos ended the subscription")

    def _load(self, names: list[str]) -> None:
        for name in sorted(set(names) - self._jobs.keys()):
            job = self._jobs[name] = json.loads(self._zk.get(f"{JOBS}/{name}")[0])
            ranks = set(map(int, self._zk.get_children(f"{JOBS}/{name}")))
            self._waiting += [(name, rank) for rank in range(job["tasks"]) if rank not in ranks]
            paths = [f"{JOBS}/{name}/{rank}" for rank in ranks]
            for path, reply in [(path, self._zk.get_async(path)) for path in paths]:
                task = Task(*json.loads(reply.get()[0]))
                if task.state in _LIVE:
                    self._live[task.id] = path, task

    def _jobs_changed(self, names: list[str]) -> None:
        with self._lock:
            if len(names) > len(self._jobs):
                self._load(names)
                self._revive()

    def _subscribe(self) -> http.client.HTTPResponse:
        info = mesos.FrameworkInfo(
            id=self._framework_id,
            user=getpass.getuser(),
            name="textbook",
            checkpoint=True,
            failover_timeout=1e9,
        )
        call = Call(type=Call.SUBSCRIBE, framework_id=self._framework_id)
        call.subscribe.framework_info.CopyFrom(info)
        connection = http.client.HTTPConnection(self._master)
        connection.request("POST", _ROUTE, call.SerializeToString(), self._headers)
        stream = connection.getresponse()
        self._headers["Mesos-Stream-Id"] = stream.headers["Mesos-Stream-Id"]
        return stream

    def _reconcile(self) -> None:
        tasks = [task for _, task in self._live.values()]
        for start in range(0, len(tasks), _TASKS_PER_RECONCILE):
            call = Call(type=Call.RECONCILE)
            for task in tasks[start : start + _TASKS_PER_RECONCILE]:
                question = call.reconcile.tasks.add()
                question.task_id.value, question.agent_id.value = task.id, task.agent_id
            self._send(call)

    def _handle(self, event: Event) -> None:
        if event.type == Event.UPDATE:
            self._update(event.update.status)
        elif event.type == Event.OFFERS:
            unused = [offer.id for offer in event.offers.offers if not self._launch_on(offer)]
            if unused:
                decline = Call.Decline(offer_ids=unused, filters=self._filters())
                self._send(Call(type=Call.DECLINE, decline=decline))
        elif event.type == Event.ERROR:
            raise ConnectionError(event.error.message)

    def _launch_on(self, offer: mesos.Offer) -> bool:
        left = {resource.name: resource.scalar.value for resource in offer.resources}
        launch = mesos.Offer.Operation(type=mesos.Offer.Operation.LAUNCH)
        while self._waiting:
            name, rank = self._waiting[0]
            job = self._jobs[name]
            if any(left.get(kind, 0) < amount for kind, amount in job["resources"].items()):
                break
            self._waiting.popleft()
            task = Task(f"{name}.{rank}.{uuid.uuid4()}", offer.agent_id.value, mesos.TASK_STAGING)
            self._live[task.id] = self._zk.create(f"{JOBS}/{name}/{rank}", task.encode()), task
            info = launch.launch.task_infos.add(name=name, agent_id=offer.agent_id)
            info.task_id.value, info.command.value = task.id, job["command"]
            for kind, amount in job["resources"].items():
                info.resources.add(name=kind, type=mesos.Value.SCALAR).scalar.value = amount
                left[kind] -= amount
        if launch.launch.task_infos:
            accept = Call.Accept(offer_ids=[offer.id], operations=[launch], filters=self._filters())
            self._send(Call(type=Call.ACCEPT, accept=accept))
        return bool(launch.launch.task_infos)

    def _update(self, status: mesos.TaskStatus) -> None:
        if known := self._live.get(status.task_id.value):
            self._record(*known, status.state)
        if status.uuid:
            acknowledge = Call.Acknowledge(
                agent_id=status.agent_id, task_id=status.task_id, uuid=status.uuid
            )
            self._send(Call(type=Call.ACKNOWLEDGE, acknowledge=acknowledge))

    def _record(self, path: str, task: Task, state: int) -> None:
        if state == task.state:
            return
        task = task._replace(state=state)
        self._zk.set(path, task.encode())
        if state in _LIVE:
            self._live[task.id] = path, task
            return
        del self._live[task.id]
        self._ended += 1
        if self._ended % _REVIVE_AFTER_TASKS == 0:
            self._revive()

    def _revive(self) -> None:
        if self._waiting and not self._no_revive:
            self._send(Call(type=Call.REVIVE))

    def _filters(self) -> mesos.Filters:
        return mesos.Filters(refuse_seconds=0 if self._no_revive or self._waiting else 120)

    def _send(self, call: Call) -> None:
        call.framework_id.CopyFrom(self._framework_id)
        self._connection.request("POST", _ROUTE, call.SerializeToString(), self._headers)
        response = self._connection.getresponse()
        body = response.read()
        if response.status != 202:
            raise ConnectionError(f"Mesos answered {response.status}: {body.decode()}")


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("name", "zookeeper", "master", "framework_id"):
        parser.add_argument(name)
    parser.add_argument("--no-revive", action="store_true")
    options = parser.parse_args()
    zk = KazooClient(options.zookeeper, timeout=SESSION_S)
    zk.start()
    # Election does not report a lost lead, so the process ends with its session.
    zk.add_listener(lambda state: os._exit(1) if state == KazooState.LOST else None)
    zk.ensure_path(JOBS)
    scheduler = Scheduler(zk, options.master, options.framework_id, options.no_revive)
    zk.Election(ELECTION, options.name).run(scheduler.run)


if __name__ == "__main__":
    main()
