"""The scheduler against the stand-in's model of Mesos, on one virtual clock and with no process.

Unlike in `driver.py`, offers and updates are Mesos's own, and Mesos validates every call.
"""

import signal

from hasched.local.mesos import model
from hasched.scheduler.mesos import incoming
from hasched.scheduler.mesos.outgoing import Framework, subscribe_call
from tests.scheduler.driver import Cluster
from tests.scheduler.mesos.launches import translate, variables

FRAMEWORK = Framework("someone")
AGENT = "cpus:4;mem:4096;disk:1000;ports:[31000-31019]"
TICK_S = 0.25


class ClusterOnMesos(Cluster):
    framework = FRAMEWORK

    def __init__(self, *resources):
        """`resources` has those of each agent. Their hosts are a, b, c and so on."""
        hosts = zip(resources, "abcdef", strict=False)
        specs = [model.AgentSpec(model.Resources.parse(each), host) for each, host in hosts]
        self.mesos = model.Datacenter(specs, master_ports=[5050])
        self.processes = {}  # the variables of each
        self.started = []  # those of every task that has run, in order
        self.reserved = {}  # by host, as its agent has recorded it
        self.is_healthy = lambda env: True
        self.tamper = lambda call: call  # it may return None, to lose the call
        self.mesos.advance(1)
        self._stream_id = None
        super().__init__(compare_each_step=False)

    def subscribe(self, master="master-1"):
        self.mesos.submit(
            0, subscribe_call(self.framework, "framework-1"), None, request="subscribe"
        )
        super().subscribe(master)
        self._stream_id = None

    def run_for(self, seconds):
        for _ in range(round(seconds / TICK_S)):
            self._exchange()
            self.wait(TICK_S)
            self.mesos.advance(self.mesos.now + TICK_S)
        self._exchange()

    def run_until(self, condition, seconds=120):
        end = self.now + seconds
        while not condition():
            assert self.now < end, [self.waits(name) for name in self.state.jobs]
            self.run_for(TICK_S)

    def settle(self, name):
        def is_settled():
            status = self.job(name)
            is_complete = status.state == "running" and status.rollout.state == "complete"
            return is_complete and not status.counts.stopping

        self.run_until(is_settled)

    def members(self, name):
        """The variables of the job's running tasks, by rank."""
        ours = (env for env in self.processes.values() if env["HASCHED_JOB"] == name)
        return dict(sorted((int(env["HASCHED_RANK"]), env) for env in ours))

    def _exchange(self):
        while True:
            if self.wants_new_stream:
                self.subscribe()
            outputs = self.mesos.drain()
            for output in outputs:
                self._carry_out(output)
            decided, self.calls = self.calls, []
            for call in filter(
                None, map(self.tamper, translate(decided, self.framework, "framework-1", {}))
            ):
                self.mesos.submit(0, call, self._stream_id, request="call")
            if not (outputs or decided):
                return

    def _carry_out(self, output):
        match output:
            case model.Answered("subscribe", answer):
                self._stream_id = answer.stream_id
            case model.StreamEvent(stream_id, event) if stream_id == self._stream_id:
                self.feed(*incoming.translate(event))
            case model.StartProcess(process, _, _, task):
                self.processes[process] = variables(task.command)
                self.started.append(self.processes[process])
            case model.SignalProcess(process) if self.processes.pop(process, None):
                self.mesos.process_exited(process, -signal.SIGTERM)
            case model.ResourcesCheckpointed(host, checkpointed):
                self.reserved[host] = checkpointed.reserved.to_proto()
            case model.Probe(probe, process) if process in self.processes:
                self.mesos.probe_finished(probe, self.is_healthy(self.processes[process]))
