"""Reads the start and the end of an app's part in a deployment off the changes to its job."""

from collections.abc import Iterator

from hasched.proto.records_pb2 import Deployment, Event, Job
from hasched.scheduler.model.app_index import AppIndex


def deployment_events(index: AppIndex, old: Job | None, new: Job | None) -> Iterator[Event]:
    """`index` is as of the end of the step. A deletion ends with the job's record."""
    if (job := new or old) is None or not job.app.id:
        return
    was, now = old.app.deployment if old else Deployment(), job.app.deployment
    if now.id != was.id:
        event = Event(kind=Event.DEPLOYMENT_STARTED, version=job.version)
    elif now.id and not was.ended and (now.ended or new is None):
        kind = Event.DEPLOYMENT_CANCELLED if now.cancelled else Event.DEPLOYMENT_ENDED
        event = Event(kind=kind, count=len(index.deploying.of(now.id)))
    else:
        return
    event.job, event.app, event.pod, event.deployment = job.name, job.app.id, job.app.pod, now.id
    yield event
