"""A scheduler to be steered by hand, on the model's virtual clock."""

from hasched.local.mesos import model
from hasched.proto.executor_pb2 import Call as ExecutorCall
from hasched.proto.scheduler_pb2 import Event
from tests.local import calls

TIMINGS = model.Timings(unreachable_after=4, master_session=2)


class Scenario:
    def __init__(self, agents=1, masters=1, resources="cpus:4;mem:4096", attributes="", **settings):
        self.mesos = model.Datacenter(
            [model.AgentSpec(model.Resources.parse(resources), attributes=attributes)] * agents,
            master_ports=range(5050, 5050 + masters),
            **{"timings": TIMINGS, "pretend": True, **settings},
        )
        self.host = self.mesos.hosts[0]
        self.agent_id = self.host.agent_id
        self.acknowledges = True
        self.master = 0
        self.stream = None
        self.outputs = []
        self.offers = {}
        self.statuses = []
        self.inverse_offers = []
        self._seen = []
        self.wait(1)

    def send(self, call):
        """Returns the answer, if one comes at once."""
        stream = None if call.type == call.SUBSCRIBE else self.stream
        request = object()
        self.mesos.submit(self.master, call, stream, request=request)
        start = len(self.outputs)
        self._collect()
        answers = [o for o in self.outputs[start:] if isinstance(o, model.Answered)]
        return next((o.answer for o in answers if o.request is request), None)

    def subscribe(self, master=0, **options):
        self.master = master
        self.offers.clear()
        return self.send(calls.subscribe(**options))

    def launch(self, task_id="t", line="sleep 1000", **overrides):
        if not self.offers:
            self.send(calls.call("REVIVE"))
        self.send(calls.launch(self.offers.popitem()[1], task_id, line, **overrides))

    def whole_offer(self):
        """All that is free, in one offer."""
        self.decline_all()
        self.send(calls.call("REVIVE"))
        return self.offers.popitem()[1]

    def accept(self, *operations):
        self.send(calls.accept(self.whole_offer(), *operations))

    def decline_all(self):
        offer_ids, self.offers = [{"value": offer_id} for offer_id in self.offers], {}
        self.send(calls.call("DECLINE", offer_ids=offer_ids, filters={"refuse_seconds": 0}))

    def reconcile(self, *task):
        self.seen()
        self.send(calls.call("RECONCILE", tasks=[calls.about(*task)] if task else []))
        return self.seen()

    def kill(self, task_id="t"):
        self.send(calls.call("KILL", **calls.about(task_id, self.agent_id)))

    def fail_master(self):
        """Of a single master. Subscribes to the next one."""
        self.mesos.masters[0].kill()
        self.mesos.masters[0].start()
        self.wait(TIMINGS.master_session + 0.5)
        self.subscribe()

    def wait(self, seconds):
        end = self.mesos.now + seconds
        self._collect()
        while (deadline := self.mesos.next_deadline()) is not None and deadline <= end:
            self.mesos.advance(deadline)
            self._collect()
        self.mesos.advance(end)

    def orders(self, kind):
        """The model's outputs of this class, so far."""
        self._collect()
        return [output for output in self.outputs if isinstance(output, kind)]

    def seen(self):
        """What has come since the last look, but for offers and the routine of a stream."""
        self._collect()
        seen, self._seen = self._seen, []
        return seen

    def _collect(self):
        while outputs := self.mesos.drain():
            self.outputs += outputs
            for output in outputs:
                match output:
                    case model.Answered(_, answer) if (
                        answer and answer.stream_id and not isinstance(output.request, ExecutorCall)
                    ):
                        self.stream = answer.stream_id
                    case model.StreamEvent(_, event):
                        self._receive(event)

    def _receive(self, event):
        match event.type:
            case Event.OFFERS:
                self.offers |= {offer.id.value: offer for offer in event.offers.offers}
            case Event.UPDATE:
                status = event.update.status
                self.statuses.append(status)
                self._seen.append(calls.gist(status))
                if status.uuid and self.acknowledges:
                    self.mesos.submit(self.master, calls.acknowledge(status), self.stream)
            case Event.UPDATE_OPERATION_STATUS:
                status = event.update_operation_status.status
                self.statuses.append(status)
                self._seen.append(calls.operation_gist(status))
                if status.HasField("uuid") and self.acknowledges:
                    self.mesos.submit(self.master, calls.acknowledge_operation(status), self.stream)
            case Event.INVERSE_OFFERS:
                self.inverse_offers += event.inverse_offers.inverse_offers
                self._seen.append("INVERSE_OFFERS")
            case Event.RESCIND_INVERSE_OFFER:
                self._seen.append("RESCIND_INVERSE_OFFER")
            case Event.RESCIND:
                self.offers.pop(event.rescind.offer_id.value, None)
                self._seen.append("RESCIND")
            case Event.FAILURE:
                failure = event.failure
                who = f" {failure.executor_id.value} {failure.status}"
                self._seen.append("FAILURE" + who * failure.HasField("executor_id"))
            case Event.MESSAGE:
                self._seen.append(event.message.data)
            case Event.ERROR:
                self._seen.append(event.error.message)


def with_running_task(**settings):
    """Subscribed, with task "t" running and the rest of its agent on offer."""
    scenario = Scenario(**settings)
    scenario.subscribe()
    scenario.launch()
    scenario.wait(1)
    assert scenario.seen() == ["STARTING executor", "RUNNING executor"]
    return scenario
