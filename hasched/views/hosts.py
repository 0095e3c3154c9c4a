"""The documents for volumes and drained hosts."""

from typing import Literal

from hasched import documents
from hasched.proto.records_pb2 import Volume
from hasched.scheduler.memory.subjects import JobSubject
from hasched.scheduler.model.state import Records
from hasched.scheduler.view import View
from hasched.spec.names import namespace_of, short_name
from hasched.views.visibility import MayRead
from hasched.views.why.waits import waits
from hasched.views.words import moment


def volume_status(state: Records, volume: Volume) -> documents.VolumeStatus:
    shown: Literal["creating", "in_use", "idle", "releasing"]
    if volume.purged_at:
        shown = "releasing"
    elif not volume.ready:
        shown = "creating"
    else:
        shown = "in_use" if state.index.on_volume.of(volume.id) else "idle"
    return documents.VolumeStatus(
        id=volume.id,
        job=short_name(volume.job),
        namespace=namespace_of(volume.job),
        rank=volume.rank,
        state=shown,
        host=volume.host,
        agent_id=volume.agent_id,
        role=volume.role,
        sizes={disk.path: disk.size for disk in volume.disks},
        ports={port.name: port.number for port in volume.ports},
        created_at=moment(volume.requested_at),
    )


def drain_status(view: View, host: str, may_list: MayRead) -> documents.DrainStatus:
    """It has only the tasks of the namespaces that the caller may list."""
    state = view.state
    agents = state.index.agents_of_host.get(host, ())
    attempts = [attempt for agent in agents for attempt in state.attempts_on(agent)]
    attempts = [attempt for attempt in attempts if may_list(namespace_of(attempt.job))]
    moving = [attempt for attempt in attempts if not attempt.run and not attempt.volume_id]
    drain, waiting = state.drains.get(host), {a.job for a in moving if not a.stop_reason}
    blocked = {job: _why_not_leaving(view, job) for job in sorted(waiting)} if drain else {}
    return documents.DrainStatus(
        host=host,
        drained=drain is not None,
        forced=bool(drain and drain.forced),
        blocked={job: why for job, why in blocked.items() if why},
        moving=len(moving),
        finishing=sum(bool(attempt.run) for attempt in attempts),
        staying=sorted(attempt.id for attempt in attempts if attempt.volume_id),
    )


def _why_not_leaving(view: View, name: str) -> str:
    """Empty until the service has been reviewed, which follows the request that drains."""
    job = view.state.jobs.get(name)
    if job is None or view.is_due_for_review(JobSubject(name)):
        return ""
    return "; ".join(wait.detail for wait in waits(view, job))
