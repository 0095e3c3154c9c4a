"""One epoch after another of a framework, with Mesos's events written by the test."""

import itertools
import json

from hasched.ha import Scheduler, SchedulerDriver, encode_data
from hasched.ha.driver.callbacks import Callbacks
from hasched.ha.driver.replicated.epoch import FrameworkEpoch, Turn
from hasched.ha.driver.replicated.state import FrameworkState
from hasched.ha.driver.replicated.tables import FrameworkTables
from hasched.ha.driver.replicated.transaction import UserTransaction
from hasched.ha.mesos.messages import JsonCall, JsonEvent
from hasched.ha.mesos.session_events import Subscribed
from hasched.ha.tasks.calls import Acknowledge

_numbers = itertools.count()


def resources(cpus):
    return [
        {"name": "cpus", "type": "SCALAR", "scalar": {"value": cpus}},
        {"name": "mem", "type": "SCALAR", "scalar": {"value": cpus * 100}},
    ]


def task(task_id, offer, command="work", cpus=1):
    return {
        "name": "task",
        "task_id": {"value": task_id},
        "agent_id": offer["agent_id"],
        "command": {"value": command},
        "resources": resources(cpus),
    }


class Recorder(Scheduler):
    """Launches the IDs in `to_launch`, one an offer, and lists what it is told."""

    def __init__(self, *to_launch):
        self.to_launch = list(to_launch)
        self.offers = []
        self.rescinded = []
        self.statuses = []
        self.errors = []

    @property
    def told(self):
        return [(s["task_id"]["value"], s["state"].removeprefix("TASK_")) for s in self.statuses]

    def resourceOffers(self, driver, offers):
        self.offers += offers
        for offer in offers[: len(self.to_launch)]:
            driver.launchTasks(offer["id"], [task(self.to_launch.pop(0), offer)])

    def offerRescinded(self, driver, offerId):
        self.rescinded.append(offerId["value"])

    def statusUpdate(self, driver, status):
        self.statuses.append(status)

    def error(self, driver, message):
        self.errors.append(message)


class Tallying(Recorder):
    def statusUpdate(self, driver, status):
        super().statusUpdate(driver, status)
        driver.state[status["state"]] = driver.state.get(status["state"], 0) + 1


class Scripted:
    framework_id = "framework"
    master_info = None

    def __init__(self, scheduler, *, aware=False, implicit=True):
        self.tables = FrameworkTables()
        self.now = 1000.0
        self.calls = []  # of the present epoch
        self._options = {"is_partition_aware": aware, "implicit_acknowledgements": implicit}
        self._number = 0
        self._transaction = None
        self.state = FrameworkState(
            lambda: self._transaction and self._transaction.state,
            lambda: self.tables.committed_items,
        )
        self.fail_over(scheduler)

    def fail_over(self, scheduler, master="master-1"):
        """The next leader has only what a snapshot would give it."""
        stored, self.tables = self.tables, FrameworkTables()
        batch = self.tables.uncommitted()
        batch.changes.extend(stored.export())
        self.tables.apply(batch)
        self._number += 1
        self.calls, self.scheduler = [], scheduler
        self._callbacks = Callbacks(scheduler, SchedulerDriver(self), use_addict=False)
        self.epoch = FrameworkEpoch(
            self.tables, self._number, self.framework_id, self, **self._options
        )
        self.epoch.begin(self.now)
        subscribed = {"type": "SUBSCRIBED", "subscribed": {"framework_id": {"value": "framework"}}}
        self.give(Subscribed(1, master), subscribed)
        return scheduler

    def give(self, *events):
        self.epoch.inbox += [
            JsonEvent.FromString(json.dumps(e).encode()) if isinstance(e, dict) else e
            for e in events
        ]
        self.wait(0)

    def wait(self, seconds):
        until = self.now + seconds
        for _ in range(10_000):
            if (due := self.epoch.next_deadline) > until:
                self.now = until
                return
            self.now = max(self.now, due)
            self.effects = self.epoch.step(self.now)
            self.calls += self.effects.calls
            self.tables.mark_committed()
        raise AssertionError("the epoch never comes to rest")

    def offer(self, agent="agent-1", cpus=1):
        offer = {
            "id": {"value": f"offer-{next(_numbers)}"},
            "agent_id": {"value": agent},
            "resources": resources(cpus),
        }
        self.give({"type": "OFFERS", "offers": {"offers": [offer]}})
        return offer

    def update(self, task_id, state, uuid=None, **fields):
        """From the agent. Returns its UUID."""
        uuid = uuid or f"uuid-{next(_numbers)}".encode()
        self._status(task_id, state, uuid=encode_data(uuid), source="SOURCE_EXECUTOR", **fields)
        return uuid

    def answer(self, task_id, state, reason="REASON_RECONCILIATION"):
        """From the master."""
        self._status(task_id, state, source="SOURCE_MASTER", reason=reason)

    def deny_twice(self, task_id):
        self.answer(task_id, "GONE")
        self.wait(2)
        self.answer(task_id, "GONE")

    def do(self, action):
        """As in `with driver.transaction():`."""
        self.give(Turn(lambda: self.run(lambda callbacks: action(callbacks.driver))))

    def sent(self, kind):
        bodies = [json.loads(call.data) for call in self.calls if isinstance(call, JsonCall)]
        return [body[kind] for body in bodies if kind in body]

    @property
    def launched(self):
        operations = [op for accept in self.sent("accept") for op in accept["operations"]]
        launches = [op["launch"]["task_infos"] for op in operations if "launch" in op]
        return [info["task_id"]["value"] for infos in launches for info in infos]

    @property
    def acknowledged(self):
        return [call.uuid for call in self.calls if isinstance(call, Acknowledge)]

    def _status(self, task_id, state, **fields):
        ids = {"task_id": {"value": task_id}, "agent_id": {"value": "agent-1"}}
        status = ids | {"state": f"TASK_{state}", **fields}
        self.give({"type": "UPDATE", "update": {"status": status}})

    # What an epoch and a driver need of a controller.

    def run(self, work):
        self._transaction = transaction = UserTransaction(self.tables)
        try:
            work(self._callbacks)
        finally:
            self._transaction = None
        transaction.finish()
        return transaction

    def is_step_overdue(self):
        return False

    def send(self, call):
        self._transaction.send(call)

    def transaction(self):
        return self._transaction.nested()

    def forget(self, task_id):
        self._transaction.forgotten.append(task_id)
