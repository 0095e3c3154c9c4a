"""A scheduler to be steered by hand, over HTTP."""

import os
from pathlib import Path

import psutil
import requests

from hasched.ha.mesos import recordio
from hasched.local.processes import wait_for
from hasched.proto.scheduler_pb2 import Event
from tests.local import calls

PROTOBUF = "application/x-protobuf"
BIN_DIR = Path(folder) if (folder := os.environ.get("HASCHED_TEST_MESOS_BIN")) else None


class Subscriber:
    def __init__(self, master, **framework_info):
        self.url = f"{master}/api/v1/scheduler"
        self.http = requests.Session()
        self.http.trust_env = False
        self.http.headers.update({"Content-Type": PROTOBUF, "Accept": PROTOBUF})
        body = calls.subscribe(**framework_info).SerializeToString()
        self._response = self.http.post(self.url, body, stream=True, timeout=60)
        self.stream_id = self._response.headers["Mesos-Stream-Id"]
        decoder, chunks = recordio.Decoder(), self._response.iter_content(None)
        self._events = (Event.FromString(r) for chunk in chunks for r in decoder.feed(chunk))
        self._passed_over = []
        self.master_id = self.next(Event.SUBSCRIBED).subscribed.master_info.id
        self.offer = None

    def send(self, call):
        headers = {"Mesos-Stream-Id": self.stream_id}
        response = self.http.post(self.url, call.SerializeToString(), headers=headers, timeout=60)
        assert response.status_code == 202, response.text

    def next(self, kind):
        while not (found := [event for event in self._passed_over if event.type == kind]):
            self._passed_over.append(next(self._events))
        self._passed_over.remove(found[0])
        return found[0]

    def launch(self, task_id, line, **overrides):
        self.send(calls.call("REVIVE"))
        self.offer = self.next(Event.OFFERS).offers.offers[0]
        self.send(calls.launch(self.offer, task_id, line, **overrides))

    def accept(self, *operations):
        self.send(calls.call("REVIVE"))
        self.offer = self.next(Event.OFFERS).offers.offers[0]
        self.send(calls.accept(self.offer, *operations))

    def feedback(self):
        status = self.next(Event.UPDATE_OPERATION_STATUS).update_operation_status.status
        if status.HasField("uuid"):
            self.send(calls.acknowledge_operation(status))
        return calls.operation_gist(status)

    def until(self, state):
        """Acknowledges updates up to the first with this state, and returns that one."""
        while True:
            status = self.next(Event.UPDATE).update.status
            if status.uuid:
                self.send(calls.acknowledge(status))
            if calls.gist(status).split()[0] == state:
                return status

    def launch_sleeper(self, task_id, folder: Path):
        """Runs a task that ignores SIGTERM, and returns a process that it has in the background."""
        note = folder / f"{task_id}.pid"
        line = f"trap '' TERM; sleep 600 & echo $! > {note}; wait"
        self.launch(task_id, line, kill_policy={"grace_period": {"nanoseconds": 10**8}})
        self.until("RUNNING")
        return psutil.Process(int(wait_for(lambda: note.exists() and note.read_text(), "its PID")))

    def read(self, task_id, name, **query):
        path = f"/frameworks/{calls.FRAMEWORK}/executors/{task_id}/runs/latest/{name}"
        url = f"http://127.0.0.1:{self.offer.url.address.port}/files/read"
        return self.http.get(url, params={"path": path, **query}, timeout=60)
