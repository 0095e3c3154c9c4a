"""The smallest application of `hasched.ha`: it stores a task's ID, and then has the task killed."""

import asyncio
import math

from hasched.ha.application import Application
from hasched.ha.log.table import Table
from hasched.ha.log.tables import Tables
from hasched.ha.mesos.session_events import Subscribed
from hasched.ha.metrics import ReplicaMetrics
from hasched.ha.transaction import Effects
from hasched.proto.mesos_pb2 import TaskID
from hasched.proto.records_pb2 import Cluster
from hasched.proto.scheduler_pb2 import Call, Event

POISON = "poison"  # a step raises after it has handled this ID
NEWER = "newer"  # this ID needs format 2


class Kills(Tables):
    def __init__(self):
        super().__init__()
        self.kills = Table(1000, TaskID, self.journal)


class Killer(Application):
    def __init__(self):
        self.metrics = ReplicaMetrics()

    def new_state(self):
        return Kills()

    def lead(self, leadership):
        return KillController(leadership)


class KillController:
    event_type, next_deadline, stray_count = Event, math.inf, 0

    def __init__(self, leadership):
        self._leadership, self._requests, self.stream = leadership, [], 0

    def kill(self, *task_ids):
        self._requests += task_ids
        self._leadership.wake()

    async def step(self, now):
        effects, requests, self._requests = Effects(self.stream), self._requests, []
        for task_id in (TaskID(value=request) for request in requests):
            self._leadership.state.kills.put(task_id.value, task_id)
            effects.calls.append(Call(type=Call.KILL, kill=Call.Kill(task_id=task_id)))
        if NEWER in requests:
            self._leadership.state.put_cluster(Cluster(format=2))
        if POISON in requests:
            raise ValueError(POISON)
        return effects

    async def may_subscribe(self, framework_id):
        return True

    def subscribe_call(self, framework_id):
        return Call(type=Call.SUBSCRIBE, framework_id={"value": framework_id})

    async def session_changed(self, event):
        if isinstance(event, Subscribed):
            self.stream = event.stream

    async def receive(self, received): ...

    def begin(self, now): ...

    def step_committed(self): ...

    def end_epoch(self): ...


class RecordingMaster:
    """Serves as `Masters` and as their one `Stream`. It accepts a subscriber, and notes kills."""

    def __init__(self):
        self.killed, self._events = [], asyncio.Queue()

    async def candidates(self):
        return ["master"]

    async def subscribe(self, url, call, event_type):
        subscribed = Event.Subscribed(framework_id=call.framework_id)
        self._events.put_nowait(Event(type=Event.SUBSCRIBED, subscribed=subscribed))
        return self

    async def read(self):
        return [await self._events.get()]

    def send(self, calls):
        self.killed += [call.kill.task_id.value for call in calls]

    async def leads(self, url, master):
        return True

    async def reachable(self):
        return True

    async def drain(self): ...

    def close(self, why): ...
