"""Any valid job is stored, launched, failed, updated and deleted, with failovers on the way.

The driver fails a step that sets a job aside, or after which the leader's loop would spin.
"""

import json
from functools import cached_property
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings

from hasched import InvalidJob, Job, load_jobs, views
from hasched.ha.tasks.calls import Acknowledge, Kill, ShutDownExecutor
from hasched.ha.tasks.status import Report
from hasched.local.mesos.model.master.validation import call_problem
from hasched.proto.scheduler_pb2 import Call
from hasched.scheduler.mesos.outgoing import Framework
from hasched.scheduler.model import inputs, requests
from hasched.scheduler.model.inputs import OperationResult
from hasched.scheduler.model.lifecycle import stop_delay_s
from hasched.scheduler.model.lookup import find_task_or_member
from hasched.spec.job import parse_job
from hasched.spec.namespace import Namespace
from hasched.views.why.explanation import explain
from tests.scheduler.driver import Cluster, service
from tests.scheduler.mesos.launches import translate
from tests.scheduler.mesos.test_any_job import Agent, just_enough, launched_by
from tests.spec.extremes import EXTREMES, extreme_job
from tests.spec.strategies import extreme_job_data

EVERY_KEY = load_jobs(Path(__file__).parents[2] / "golden" / "job-file-format-1.yaml")
# Together with others, these take seconds. Each is tested alone.
SLOW = {"largest gang", "most needs", "most constraints", "most data", "most ports"}
ROOM_FOR_RANKS = 3
# In two quiet minutes. A timer that a job had made too short would take thousands.
MOST_STEPS = 600
# Above this, launching a few hundred tasks in a step would take the leader's memory.
MOST_TASK_BYTES = 1024 * 1024

pytestmark = pytest.mark.usefixtures("any_job_is_admitted")


class Life:
    def __init__(self, job):
        self.job, role = job, job.role or "hasched"
        # Fewer ranks wait than on a real leader, which makes a million instances quick.
        self.cluster = Cluster(
            roles=tuple({"hasched": 0, role: 0}), compare_each_step=False, vacant_ranks_per_run=20
        )
        ranks = job.instances if job.gang else min(job.instances, ROOM_FOR_RANKS)
        if len(job.ports) > 100:  # the agent's books are slow, with a line for each port
            ranks = 1
        self.agent = Agent(role, just_enough(job, role, 0, ranks))
        self.secrets = dict.fromkeys(job.secret_names, "secret")
        self.steps = {step.name for step in job.init}
        self.tasks, self.launches, self.offers = {}, 0, 0

    def live(self):
        job, cluster = self.job, self.cluster
        if job.namespace != "default":
            may_use = {"users": [job.user or "someone", "another"], "roles": cluster.policy.roles}
            cluster.do(
                requests.ApplyNamespace(
                    job.namespace, Namespace(name=job.namespace, host_access=True, **may_use)
                )
            )
        self.start_what_it_needs()
        cluster.apply(job)
        if job.volumes and job.ports and job.instances:  # members start only if all have room
            cluster.do(requests.Scale(job.full_name, 1))
        if job.schedule or job.after or job.params is not None:
            cluster.do(requests.Trigger(job.full_name))
        self.fail_over()
        self.play()
        self.end(Report.FAILED, list(self.tasks)[:1], message="Command exited with status 1")
        self.play()
        steps = cluster.steps
        cluster.wait(130)
        assert cluster.steps - steps < MOST_STEPS
        self.play()
        cluster.apply(self.changed, rerun=job.kind == "batch")
        self.play()
        self.fail_over()
        cluster.wait(5)
        self.play()
        cluster.do(requests.Delete(job.full_name, purge=True))
        cluster.wait(stop_delay_s(job))
        for _ in range(3):
            self.play()
        assert job.full_name not in cluster.state.jobs
        assert not self.tasks
        assert not cluster.state.volumes

    def start_what_it_needs(self):
        cluster = self.cluster
        for need in self.job.needs:
            cluster.apply(service(need.job, namespace=self.job.namespace, ports=["sql"]))
        cluster.report(Report.RUNNING, *cluster.offer("other", ports=[(1, 100)]))
        cluster.calls.clear()

    @cached_property
    def changed(self):
        try:
            return parse_job(self.job.normal_form() | {"user": "another"})
        except InvalidJob:  # it was within bytes of the limit
            return self.job

    def fail_over(self):
        cluster = self.cluster
        cluster.fail_over()
        cluster.feed(inputs.SecretsListed(frozenset(self.secrets)))
        cluster.report(Report.RUNNING, *self.tasks, from_master=True)
        stored = cluster.standby.index.jobs[self.job.full_name].specs.values()
        assert all(isinstance(spec, Job) for spec in stored)

    def play(self):
        """Mesos offers and obeys. The first offer may go on volumes, the second on a kill."""
        for _ in range(2):
            self.obey()
            self.offers += 1
            self.cluster.feed(self.agent.offer(self.offers))
            self.cluster.wait(1)  # an offer may be held for a moment
            self.obey()
        self.look()

    def obey(self):
        cluster = self.cluster
        cluster.take(Acknowledge)  # the driver's UUIDs are not real ones
        decided, cluster.calls = cluster.calls, []
        started = []
        for built in translate(decided, Framework("someone"), "framework", self.secrets):
            call = Call.FromString(built.SerializeToString())
            assert call_problem(call) is None
            for operation in call.accept.operations:
                self.agent.apply(operation)
                started += launched_by(operation)
                if operation.HasField("id"):
                    cluster.feed(
                        inputs.OperationUpdate(operation.id.value, "agent", OperationResult.DONE)
                    )
        assert all(task.ByteSize() < MOST_TASK_BYTES for task in started)
        self.tasks |= {task.task_id.value: task for task in started}
        self.launches += len(started)
        healthy = {"healthy": True} if self.job.health else {}
        cluster.report(Report.RUNNING, *(task.task_id.value for task in started), **healthy)
        steps = {
            task.task_id.value for task in started if task.name.partition(".")[2] in self.steps
        }
        self.end(Report.FINISHED, steps)
        self.end(Report.KILLED, {call.task_id for call in decided if isinstance(call, Kill)})
        for call in decided:
            if isinstance(call, ShutDownExecutor):
                self.agent.end_executor(call.executor_id)

    def end(self, report, task_ids, **details):
        task_ids = sorted(self.tasks.keys() & task_ids)
        for task in map(self.tasks.pop, task_ids):
            self.agent.end_task(task)
            is_last = all(other.executor != task.executor for other in self.tasks.values())
            if (self.job.members and is_last) or (
                self.job.executor and not self.job.executor.shared
            ):
                self.agent.end_executor(task.executor.executor_id.value)
        self.cluster.report(report, *task_ids, **details)

    def look(self):
        view, state, name = self.cluster.view, self.cluster.state, self.job.full_name
        assert not view.faults
        if (job := state.jobs.get(name)) is None:
            return
        shown = [views.job_status(view, job), *views.waits(view, job)]
        shown += [explain(view, job)]
        if not job.deleting:
            shown += [self.cluster.plan(self.changed)]
        shown += [views.run_status(state, run) for run in state.runs.values()]
        shown += [views.task_status(find_task_or_member(state, t)) for t in list(self.tasks)[:3]]
        shown += [views.volume_status(state, volume) for volume in state.volumes.values()]
        for document in shown:
            assert json.loads(document.model_dump_json())


@pytest.mark.slow
@pytest.mark.parametrize("name", EXTREMES)
def test_a_job_at_a_limit_lives_a_whole_life(name):
    life = Life(parse_job(extreme_job(name)))
    life.live()
    assert life.launches > 1 or name == "no instances"


@pytest.mark.parametrize("job", EVERY_KEY, ids=lambda job: job.name)
def test_the_jobs_with_every_key_live_a_whole_life(job):
    life = Life(job)
    life.live()
    assert life.launches


def test_each_key_is_taken_to_an_extreme():
    assert {key for keys in EXTREMES.values() for key in keys} == Job.model_fields.keys() - {"kind"}


@pytest.mark.slow
@settings(max_examples=40, deadline=None, suppress_health_check=list(HealthCheck))
@given(extreme_job_data(sorted(EXTREMES.keys() - SLOW)))
def test_any_job_lives_a_whole_life(data):
    Life(parse_job(data)).live()
