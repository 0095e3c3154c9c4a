"""A bare executor that speaks protobuf: it echoes messages, and exits with 3 when told to kill."""

import os
import sys
import time
import uuid
from contextlib import suppress

import requests

from hasched.ha.mesos import recordio
from hasched.proto.executor_pb2 import Call, Event

URL = f"http://{os.environ['MESOS_AGENT_ENDPOINT']}/api/v1/executor"
HEADERS = {"Content-Type": "application/x-protobuf", "Accept": "application/x-protobuf"}


def send(kind, **body):
    call = Call(type=kind, **{kind.lower(): body})
    call.framework_id.value = os.environ["MESOS_FRAMEWORK_ID"]
    call.executor_id.value = os.environ["MESOS_EXECUTOR_ID"]
    return requests.post(URL, call.SerializeToString(), headers=HEADERS, stream=True, timeout=60)


def handle(event):
    if event.type == Event.LAUNCH:
        status = {"task_id": event.launch.task.task_id, "uuid": uuid.uuid4().bytes}
        send("UPDATE", status=status | {"state": "TASK_RUNNING", "source": "SOURCE_EXECUTOR"})
    elif event.type == Event.MESSAGE:
        send("MESSAGE", data=b"echo " + event.message.data)
    elif event.type in (Event.KILL, Event.SHUTDOWN):
        sys.exit(3)


for _ in range(600):
    with suppress(requests.RequestException), send("SUBSCRIBE") as response:
        decoder = recordio.Decoder()
        for chunk in response.iter_content(None) if response.ok else ():
            for record in decoder.feed(chunk):
                handle(Event.FromString(record))
    time.sleep(0.1)
