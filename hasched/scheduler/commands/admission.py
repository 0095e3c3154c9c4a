"""Refuses a spec, or the deletion of a job, that does not fit the rest of the cluster."""

from collections.abc import Iterable, Iterator

from hasched.errors import Conflict, NotFound
from hasched.proto.records_pb2 import Job, Volume
from hasched.scheduler.model.lookup import followers_of
from hasched.scheduler.model.state import Records
from hasched.scheduler.namespaces import quota
from hasched.scheduler.view import View
from hasched.spec.dependencies import find_cycle
from hasched.spec.job import Job as Spec
from hasched.spec.names import DEFAULT_NAMESPACE, namespace_of
from hasched.spec.privileges import exposed_secrets, root_access

MAX_JOBS_NAMED = 5


def check_spec(view: View, spec: Spec, *, confined: bool) -> None:
    if spec.namespace != DEFAULT_NAMESPACE and spec.namespace not in view.state.namespaces:
        raise NotFound(
            f"there is no namespace named {spec.namespace!r}; `hasched namespace apply` defines one"
        )
    if found := view.prerequisites.violation(spec, confined=confined):
        raise Conflict(f"job {spec.full_name!r}: {found.detail}; {found.way_out}")
    _refuse_unsafe(view, spec)
    if cause := quota.why_never_fits(view.state, spec):
        raise Conflict(f"job {spec.full_name!r} could never start: {cause}")

    def edges(name: str) -> Iterable[str]:
        each = spec if name == spec.full_name else view.state.current_spec(name)
        return [*each.predecessors, *each.needed] if each else []

    if cycle := find_cycle(spec.full_name, edges):
        raise Conflict(f"these jobs would wait for each other: {' -> '.join(cycle)}")
    if spec.volumes and (volume_ids := view.state.index.volumes.of_job.of(spec.full_name)):
        _refuse_other_volumes(view, spec, view.state.volumes[next(iter(volume_ids))])


def check_volume_sizes(state: Records, spec: Spec) -> bool:
    """Returns whether a volume is to grow. A growth that some rank lacks may be taken back."""
    name, present = spec.full_name, state.current_spec(spec.full_name)
    volumes = [state.volumes[each] for each in state.index.volumes.of_job.of(name)]
    asked_before = {disk.path: disk.size for disk in present.volumes} if present else {}
    grows = False
    for wanted in spec.volumes:
        disks = [(v, disk) for v in volumes for disk in v.disks if disk.path == wanted.path]
        smallest = min((disk.size for _, disk in disks), default=wanted.size)
        if wanted.size == asked_before.get(wanted.path):
            continue
        if wanted.size < min(smallest, asked_before.get(wanted.path, smallest)):
            raise Conflict(
                f"job {name!r}: the volume {wanted.path} has {smallest:.15g} MiB, and cannot "
                f"shrink to {wanted.size:.15g}; keep its size, or destroy it and its data with "
                f"`hasched delete --purge {name}`"
            )
        for volume, disk in disks:
            if volume.rank < spec.instances and 0 < disk.mount_size < wanted.size:
                raise Conflict(
                    f"job {name!r}: the volume {disk.path} of rank {volume.rank} has a whole MOUNT "
                    f"disk of {disk.mount_size:.15g} MiB on {volume.host}, and cannot outgrow it"
                )
        grows |= wanted.size > smallest
    return grows


def check_deletion(state: Records, job: Job) -> None:
    names = list(followers_of(state, job.name) if job.batch else _needing(state, job.name))
    if names and not job.deleting:
        relation = "is named in `after` by" if job.batch else "is needed by"
        more = f" and {len(names) - MAX_JOBS_NAMED:,} more" if len(names) > MAX_JOBS_NAMED else ""
        raise Conflict(
            f"job {job.name!r} {relation} {', '.join(map(repr, names[:MAX_JOBS_NAMED]))}{more}; "
            f"change or delete {'that job' if len(names) == 1 else 'those jobs'} first, "
            "or use --force"
        )


def check_has_runs(job: Job) -> None:
    if not job.batch:
        raise Conflict(f"{job.name!r} is a service, and only a batch job has runs")


def check_not_stopped(view: View, job: Job) -> None:
    if job.deleting:
        raise Conflict(f"job {job.name!r} is being deleted; that ends when its tasks have stopped")
    if job.stopped:
        raise Conflict(f"job {job.name!r} is stopped; `hasched start {job.name}` allows runs")
    if view.state.cluster.tearing_down:
        raise Conflict("the framework has been told to tear down, so no run can start")


def check_may_run(view: View, job: Job) -> None:
    check_not_stopped(view, job)
    if len(view.state.index.jobs[job.name].open_runs) >= (limit := view.limits.open_runs_per_job):
        raise Conflict(f"job {job.name!r} has {limit} unfinished runs, which is the limit")


def barred_jobs(view: View, namespace: str) -> dict[str, str]:
    """The unfinished jobs that their namespace does not allow, each with the cause."""
    return {
        spec.full_name: found.detail
        for spec in unfinished_specs(view.state, namespace)
        if (found := view.prerequisites.violation(spec))
    }


def unfinished_specs(state: Records, namespace: str) -> Iterator[Spec]:
    for name, job in state.jobs.items():
        if namespace_of(name) == namespace:
            yield from _specs_in_use(state, job)


def _refuse_unsafe(view: View, spec: Spec) -> None:
    if not view.prerequisites.policy.allow_root and (cause := root_access(spec)):
        raise Conflict(
            f"job {spec.full_name!r}: {cause}, and tasks may have root only if the replicas run "
            "with --allow-root"
        )
    if cause := exposed_secrets(spec):
        raise Conflict(f"job {spec.full_name!r}: {cause}")


def _refuse_other_volumes(view: View, spec: Spec, volume: Volume) -> None:
    sizes, role = {disk.path: disk.size for disk in volume.disks}, view.prerequisites.role_of(spec)
    if sizes.keys() != {disk.path for disk in spec.volumes} or role != volume.role:
        kept = ", ".join(f"{path} ({size:.15g} MiB)" for path, size in sizes.items())
        raise Conflict(
            f"job {spec.full_name!r} has the volumes {kept} in the role {volume.role!r}, and "
            f"their paths and role cannot change; `hasched delete --purge {spec.full_name}` "
            "destroys them and their data"
        )


def _needing(state: Records, service: str) -> Iterator[str]:
    """The jobs that need the service and may launch another task."""
    for job in filter(None, map(state.jobs.get, sorted(state.index.dependents_of(service)))):
        if any(service in spec.needed for spec in _specs_in_use(state, job)):
            yield job.name


def _specs_in_use(state: Records, job: Job) -> Iterator[Spec]:
    """The versions of which the job may launch another task."""
    if job.deleting:
        return
    index, present = state.index.jobs[job.name], state.current_spec(job.name)
    versions = [index.runs[number].version for number in index.open_runs]
    versions += [revision.version for revision in index.wanted]
    if present and not present.runs_on_apply:
        versions.append(job.version)
    yield from filter(None, map(index.readable, dict.fromkeys(versions)))
