"""Steps the scheduler on a virtual clock, with a standby that follows its commits.

The test plays Mesos and the users. After each step the driver checks what must always hold.
"""

import itertools
import json
from functools import partial

from hasched import views
from hasched.api.routes.answers import V1
from hasched.ha.log.layout import Identity
from hasched.ha.mesos.session_events import Subscribed, Unsubscribed
from hasched.ha.tasks.calls import Kill, Reconcile, ShutDownExecutor
from hasched.ha.tasks.reconciliation import END_MARKER
from hasched.ha.tasks.status import Report, Update
from hasched.proto import records_pb2 as records
from hasched.proto.store_pb2 import Batch
from hasched.scheduler.commands.dispatch import Submission
from hasched.scheduler.memory.prerequisites import Policy
from hasched.scheduler.model import inputs, requests
from hasched.scheduler.model.effects import Accept, ChangeVolume, Launch, MakeVolume
from hasched.scheduler.model.limits import Limits
from hasched.scheduler.model.lookup import (
    attempt_of_member,
    find_attempt,
    find_job,
    find_run,
    find_task_or_member,
)
from hasched.scheduler.model.requests import Request
from hasched.scheduler.model.resources import Resources, thousandths
from hasched.scheduler.model.state import State
from hasched.scheduler.model.usage import Usage
from hasched.scheduler.scheduler import Scheduler
from hasched.spec.job import parse_job
from hasched.spec.namespace import parse_namespace
from hasched.views.plan import plan

MOST_STEPS_AT_ONE_INSTANT = 200

USUAL_REASONS = {
    Report.UNREACHABLE: records.AGENT_UNREACHABLE,
    Report.NOT_FOUND: records.UNKNOWN_TO_MASTER,
    Report.FINISHED: records.EXITED,
    Report.FAILED: records.EXITED,
    Report.KILLED: records.KILLED_BY_MESOS,
    Report.DROPPED: records.AGENT_LOST,
    Report.LOST: records.AGENT_LOST,
}
ONLY_FROM_THE_MASTER = {Report.STAGING, Report.UNREACHABLE, Report.NOT_FOUND, Report.DROPPED}


def service(name="web", **keys):
    return parse_job({"name": name, "kind": "service", "command": "serve", **keys})


def batch(name="work", **keys):
    return parse_job({"name": name, "kind": "batch", "command": "compute", **keys})


class Cluster:
    def __init__(self, *, compare_each_step=True, roles=("hasched",), **limits):
        """Comparing the replicas reads every record, so large tests do it only at a failover."""
        self.now = 1_800_000_000.0
        self.limits, self.policy = Limits(**limits), Policy(roles)
        self.state, self.standby = State(), State()
        self.calls, self.notes = [], []
        self.launched = []  # the ID of every task that was ever sent to Mesos
        self.commits = self.steps = self.epoch = self.ticket = 0
        self.wants_new_stream = self.expects_faults = False
        self._compare_each_step = compare_each_step
        self._serial = itertools.count(1)
        self._answers = {}
        self.untranslatable = set()  # jobs
        self._lead("master-1")

    @property
    def view(self):
        return self.scheduler.view

    def prepare(self, offer, action):
        """Stands for the translation of a launch or an operation for Mesos."""
        job = action.attempt.job if isinstance(action, Launch) else action.volume.job
        if job in self.untranslatable:
            raise ValueError("no form for Mesos")

    # Time and leadership

    def step(self, *inbox):
        inbox = [Submission(each, V1) if isinstance(each, Request) else each for each in inbox]
        effects = self.scheduler.step(self.now, inbox)
        self.steps += 1
        if (changes := self.state.uncommitted()).changes:
            self.standby.apply(Batch.FromString(changes.SerializeToString()))
            self.commits += 1
        self.state.mark_committed()
        if self._compare_each_step and changes.changes:
            self.compare_replicas()
        for call in effects.calls:
            assert effects.stream == self.stream
            self._check_justified(call, changes)
        self.calls += effects.calls
        self.notes += [note.what for note in effects.notes]
        traces = [note.details["trace"] for note in effects.notes if "trace" in note.details]
        assert self.expects_faults or not traces, traces[0]
        self.ticket = effects.confirm_master or self.ticket
        self.wants_new_stream |= effects.resubscribe
        self._answers.update(effects.answers)

    def feed(self, *inbox):
        """Steps until nothing more is due at this instant."""
        self.step(*inbox)
        for _ in range(MOST_STEPS_AT_ONE_INSTANT):
            if self.scheduler.next_deadline > self.now:
                return
            self.step()
        raise AssertionError("next_deadline never moves on, so the leader's loop would spin")

    def wait(self, seconds):
        """Steps only when the scheduler asks for it, so a forgotten timer shows."""
        end = self.now + seconds
        while (deadline := self.scheduler.next_deadline) <= end:
            self.now = max(self.now, deadline)
            self.feed()
        self.now = end

    def subscribe(self, master="master-1"):
        self.stream += 1
        self.wants_new_stream = False
        self.feed(Unsubscribed(), Subscribed(self.stream, master))

    def fail_over(self, master="master-1"):
        """The standby leads, and a new one loads a snapshot. Calls not yet taken are lost."""
        self.compare_replicas()
        self.state, self.standby = self.standby, from_snapshot(self.standby)
        self.calls.clear()
        self._lead(master)

    def compare_replicas(self):
        assert contents(self.standby) == contents(self.state)
        assert contents(from_snapshot(self.state, order=reversed)) == contents(self.state)

    # Users

    def send(self, command, key=None, by=""):
        """The answer's status and document."""
        key = key or f"key-{next(self._serial)}"
        request = requests.Request(command, key, repr(command).encode(), by)
        self.feed(request)
        answer = self._answers.pop(request)
        return answer.status, json.loads(answer.body)

    def do(self, command):
        status, document = self.send(command)
        assert status < 300, document
        return document

    def apply(self, spec, **options):
        return self.do(requests.Apply(spec.full_name, spec, **options))

    def define(self, name, **keys):
        spec = parse_namespace({"name": name, **keys})
        return self.do(requests.ApplyNamespace(name, spec, force=True))

    def plan(self, spec, **options):
        return plan(self.state, partial(self.scheduler.dry_run, self.now), spec, **options)

    def allow_root(self):
        """Until the next failover."""
        self.scheduler._prerequisites.policy = self.policy._replace(allow_root=True)

    def job(self, name):
        return views.job_status(self.view, find_job(self.standby, name))

    def waits(self, name):
        """By reason."""
        return {w.reason: w for w in views.waits(self.view, find_job(self.state, name))}

    def run(self, name, number):
        return views.run_status(self.standby, find_run(self.standby, name, number))

    def task(self, task_id):
        return views.task_status(find_attempt(self.standby, task_id))

    # Mesos

    def make_offer(self, agent="agent-1", *, ports=(), role="hasched", **scalars):
        keys = ("attributes", "volume_resources", "executor_ids", "window")
        described = {key: scalars.pop(key) for key in keys if key in scalars}
        amounts = {"cpus": 64, "mem": 65536, **scalars}
        resources = Resources({k: thousandths(v) for k, v in amounts.items()}, list(ports))
        return inputs.Offer(
            f"offer-{next(self._serial)}",
            agent,
            f"{agent}.test",
            "",
            resources,
            role=role,
            **described,
        )

    def offer(self, agent="agent-1", **resources):
        """The IDs of the tasks that are launched on the offer."""
        before = len(self.launched)
        self.feed(self.make_offer(agent, **resources))
        return self.launched[before:]

    def update(self, task_id, report, *, from_master=False, **details):
        attempt = self.state.attempts.get(task_id)
        from_master |= report in ONLY_FROM_THE_MASTER
        return Update(
            task_id,
            attempt.agent_id if attempt else "agent-1",
            report,
            uuid=b"" if from_master else b"uuid-%d" % next(self._serial),
            reason=USUAL_REASONS.get(report, records.NO_REASON),
            **details,
        )

    def report(self, report, *task_ids, **details):
        self.feed(*[self.update(task_id, report, **details) for task_id in task_ids])

    def start(self, spec, agent="agent-1"):
        """Applies a job and brings it to running. Returns the IDs of its tasks."""
        self.apply(spec)
        tasks = self.offer(agent)
        self.report(Report.RUNNING, *tasks)
        return tasks

    def running(self, name):
        """The IDs of a job's live tasks, by rank."""
        live = self.standby.index.of_job(name).live
        return sorted(live, key=live.get)

    def launches(self):
        return [launch for accept in self.take(Accept) for launch in accept.launches]

    def take(self, kind):
        """The calls of one kind that were sent since they were last taken."""
        taken = [call for call in self.calls if isinstance(call, kind)]
        self.calls = [call for call in self.calls if not isinstance(call, kind)]
        return taken

    def kills(self):
        return [call.task_id for call in self.take(Kill)]

    def questions(self):
        return [task_id for call in self.take(Reconcile) for task_id, _ in call.tasks]

    def _lead(self, master):
        self.epoch += 1
        self.stream = self.ticket = 0
        identity = Identity("store", "framework-1")
        self.scheduler = Scheduler(
            self.state, identity, self.epoch, self.limits, self.policy, self.prepare
        )
        self.subscribe(master)

    def _check_justified(self, call, changes):
        stored = self.standby.attempts
        match call:
            case Accept():
                for launch in call.launches:
                    assert self.standby.rank_held_by(stored[launch.attempt.id])
                    self.launched.append(launch.attempt.id)
                for operation in call.operations:
                    is_purged = bool(self.standby.volumes[operation.volume.id].purged_at)
                    assert is_purged != isinstance(operation, MakeVolume | ChangeVolume)
            case ShutDownExecutor(executor_id) if executor_id in self.standby.executors:
                tasks = self.standby.index.on_executor.of(executor_id)
                assert all(stored[task_id].stop_reason for task_id in tasks)
            case ShutDownExecutor(executor_id) if ".executor." in executor_id:
                assert any(a.stop_reason and a.executor_id == executor_id for a in stored.values())
            case Kill(task_id) if attempt_of_member(self.standby, task_id):
                assert find_task_or_member(self.standby, task_id).stop_reason
            case ShutDownExecutor(task_id) if task_id in stored and stored[task_id].members:
                assert any(each.stop_reason for each in (stored[task_id], *stored[task_id].members))
            case Kill(task_id) | ShutDownExecutor(task_id) if task_id in stored:
                assert stored[task_id].stop_reason
            case Kill(task_id) | ShutDownExecutor(task_id):  # it ended, and went, in this very step
                assert task_id in [change.key for change in changes.changes]
            case Reconcile():
                assert all(agent_id or task_id == END_MARKER for task_id, agent_id in call.tasks)


def from_snapshot(state, order=iter):
    copy = State()
    copy.apply(Batch(changes=order(list(state.export()))))
    return copy


def contents(state):
    """The records and indexes, in a form that can be compared."""
    return {
        "rows": {(row.table, row.key): row.record for row in state.export()},
        **vars(state.index),
        "jobs": {name: _job_contents(job) for name, job in state.index.jobs.items()},
        "volumes": vars(state.index.volumes),
        "messages": vars(state.index.messages),
        "usage": vars(state.index.usage),
        "totals": {n: u for n, u in state.index.totals.by_namespace().items() if u != Usage()},
        "receipt_bytes": state.receipt_bytes,
    }


def _job_contents(job):
    return {
        **vars(job),
        "specs": {number: repr(spec) for number, spec in job.specs.items()},
        "by_run": {n: (run.ranks, run.vacant, run.live_states) for n, run in job.by_run.items()},
        "readiness_changes": None,
        "results": job.results,
    }
