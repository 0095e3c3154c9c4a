"""Converts one pod into a job's keys: one container is the task, and the others its sidecars."""

import posixpath
import re

from hasched.imports import docker, environment
from hasched.imports.fields import Fields
from hasched.imports.marathon import apps, containers, scheduling
from hasched.imports.marathon.checks import read_container_health
from hasched.imports.marathon.placement import add_constraints, add_role
from hasched.imports.marathon.ports import MAX_PORT, Network, Port, add_ports, read_port_labels
from hasched.imports.results import Keys
from hasched.imports.secrets import Secrets
from hasched.imports.task import read_fetch, read_labels, read_resources
from hasched.spec.units import format_duration
from hasched.spec.values import MAX_INSTANCES

_OF_CONTAINERS = "command container resources limits ports discovery fetch health stop_grace"
SOURCES = {key: field for key, field in apps.SOURCES.items() if "." not in key} | {
    **dict.fromkeys((*_OF_CONTAINERS.split(), "sidecars"), "containers"),
    **dict.fromkeys(("constraints", "placement", "resources_from"), "scheduling.placement"),
    **dict.fromkeys(("update", "backoff", "replace_after"), "scheduling"),
    **dict.fromkeys(("files", "volumes"), "volumes"),
    **dict.fromkeys(("env", "secrets"), "environment"),
    "instances": "scaling",
    "container.network": "networks",
}
_EXECUTOR_RESOURCES = {"cpus": 0.1, "mem": 32.0, "disk": 10.0}


def job_keys(pod: Fields, pod_id: str, secrets: Secrets) -> Keys:
    # The job's own container has the network, and a sidecar with no image would share its image.
    parts = sorted(pod.sections("containers"), key=lambda each: "image" not in each)
    if not parts:
        return {}
    members = [_member(pod, part, secrets) for part in parts]
    job, scaling = members[0], pod.section("scaling")
    scaling.skip("kind", "maxInstances")
    job["instances"] = scaling.whole("instances", 1, MAX_INSTANCES)
    job["labels"] = apps.read_service_labels(pod)
    job["fetch"] = read_fetch(each for part in parts for each in part.sections("artifacts"))
    ports = [_endpoint(each) for part in parts for each in part.sections("endpoints")]
    network = Network(docker.read_networks(pod), ports)
    _add_volumes(pod, list(zip(parts, members, strict=True)), secrets)
    add_ports(job, pod, network, {name for member in members for name in _variables(member)})
    _add_shared_keys(job, pod, parts)
    _add_scheduling(job, pod)
    for part, member in zip(parts, members, strict=True):
        member["health"] = read_container_health(part, network)
        _add_marathon_variables(member, pod, pod_id, part, job["labels"], network)
    job["sidecars"] = [
        _sidecar(job, part, member) for part, member in zip(parts[1:], members[1:], strict=True)
    ]
    if job["sidecars"]:
        pod.note("containers", "they share one sandbox, and a sidecar that ends is restarted alone")
    if read_resources(pod.section("executorResources"), _EXECUTOR_RESOURCES) != _EXECUTOR_RESOURCES:
        pod.lose("executorResources", "the executor has 0.1 cpus, 32 MiB and 10 MiB of disk")
    pod.lose_if_set("linuxInfo", containers.NO_LINUX_INFO)
    pod.lose_if_set("legacySharedCgroups", "each container keeps to its own resources")
    return job


def _member(pod: Fields, part: Fields, secrets: Secrets) -> Keys:
    member: Keys = {"resources": read_resources(part.section("resources"), apps.DEFAULT_RESOURCES)}
    member["limits"] = containers.read_limits(part)
    if image := part.section("image"):
        image.word("kind", ("DOCKER",))
        image.skip("labels")  # Only an appc image is found by them.
        image.lose_if_set("pullConfig", containers.NO_PULL_SECRET)
        pull = image.flag("forcePull")
        docker.add_image(member, image.text("id"), by_mesos=True, always_pull=pull)
    start = part.section("exec")
    command, is_program = start.section("command"), start.flag("overrideEntrypoint")
    if script := command.text("shell"):
        member["command"] = script
    elif (words := command.texts("argv")) and image and not is_program:
        member["container"]["args"] = words
    elif words:
        member["command"] = words
    for owner in (pod, part):
        environment.add_own_variables(member, owner.section("environment"), secrets)
    part.lose_if_set("linuxInfo", containers.NO_LINUX_INFO)
    part.lose_if_set("tty", "only a docker container can have a terminal")
    return member


def _sidecar(job: Keys, part: Fields, member: Keys) -> Keys:
    if "container" in job and "container" not in member:
        part.lose("image", "a sidecar with no image runs in the job's, and not on the agent")
    elif "container" not in member and (extra := sorted(_variables(job) - _variables(member))):
        part.lose("environment", f"it also gets the first container's {', '.join(extra)}")
    order = ("command", "container", "resources", "limits", "health", "secrets", "env")
    return {"name": part.text("name")} | {key: member[key] for key in order if key in member}


def _variables(member: Keys) -> set[str]:
    return {*member["env"], *member["secrets"]}


def _endpoint(endpoint: Fields) -> Port:
    protocols = {protocol.lower() for protocol in endpoint.texts("protocol")}
    endpoint.skip("networkNames")  # A second network is reported itself.
    return Port(
        endpoint.text("name"),
        host=endpoint.whole("hostPort", None, MAX_PORT),
        inside=endpoint.whole("containerPort", 0, MAX_PORT),
        protocol="tcp" if "udp" not in protocols else "tcp+udp" if len(protocols) > 1 else "udp",
        labels=read_port_labels(endpoint),
    )


def _add_volumes(pod: Fields, members: list[tuple[Fields, Keys]], secrets: Secrets) -> None:
    job = members[0][1]
    mounts = [(each, member) for part, member in members for each in part.sections("volumeMounts")]
    volumes = {volume.text("name"): volume for volume in pod.sections("volumes")}
    # Any volume but the host's is a folder in the sandbox, which the members share. It goes where
    # the first of them expects it there.
    folders = {name: name for name in volumes}
    for mount, _ in reversed(mounts):
        if not (path := mount.text("mountPath")).startswith("/"):
            folders[mount.text("name")] = posixpath.normpath(path)
    for name, volume in volumes.items():
        volume.skip("host", "secret")
        if "persistent" in volume:
            containers.add_persistent_volume(job, volume, folders[name])
    for mount, member in mounts:
        name, path = mount.text("name"), mount.text("mountPath")
        mode = "ro" if mount.flag("readOnly") else "rw"
        if (found := volumes.get(name)) is None:
            mount.lose("name", "the pod has no such volume")
        elif "secret" in found:
            secrets.add_file(job, member, mount, found.text("secret"), path)
        elif "container" in member and path.startswith("/"):
            source = found.text("host", folders[name])
            member["container"]["mounts"].append(f"{source}:{path}:{mode}")
        elif "host" in found or posixpath.normpath(path) != folders[name]:
            where = found.text("host", f"the sandbox's folder {folders[name]}")
            mount.lose("mountPath", f"only an image has mounts, at absolute paths; use {where}")
        elif mode == "ro":
            mount.lose("readOnly", "a folder in the sandbox is writable")
        elif "persistent" not in found:
            job.setdefault("files", {})[f"{folders[name]}/.keep"] = ""  # which makes the folder


def _add_shared_keys(job: Keys, pod: Fields, parts: list[Fields]) -> None:
    """What each container has for itself, and a job has once."""
    users = [part.text("user", pod.text("user")) for part in parts]
    if users[0]:
        job["user"] = users[0]
    for part, user in zip(parts, users, strict=True):
        if user != users[0]:
            part.lose("user", "a sidecar runs as the job's user")
    lifecycles = filter(None, (part.section("lifecycle") for part in parts))
    if graces := [each.number("killGracePeriodSeconds", 0) for each in lifecycles]:
        job["stop_grace"] = format_duration(max(graces))
    if len(set(graces)) > 1:
        pod.lose("containers", "all have the longest killGracePeriodSeconds as their 'stop_grace'")


def _add_scheduling(job: Keys, pod: Fields) -> None:
    policy = pod.section("scheduling")
    placement = policy.section("placement")
    add_constraints(job, placement)
    add_role(job, pod, placement)
    job["update"] = scheduling.read_update(job, policy.section("upgrade"))
    job["backoff"] = scheduling.read_backoff(policy.section("backoff"), "backoff", "maxLaunchDelay")
    scheduling.add_recovery(job, policy)


def _add_marathon_variables(
    member: Keys, pod: Fields, pod_id: str, part: Fields, labels: dict[str, str], network: Network
) -> None:
    given = environment.OF_THE_TASK | apps.identity_variables(pod, pod_id)
    given["MARATHON_CONTAINER_ID"] = part.text("name")
    given |= environment.resource_variables(member, "MARATHON_CONTAINER")
    given |= environment.label_variables(labels | read_labels(part.section("labels")), part)
    for port in network.ports:
        name = re.sub("[^A-Z0-9_]+", "_", port.written_name.upper())
        given[f"ENDPOINT_{name}"] = str(port.inside or port.on_host)
        if port.host is not None:
            given[f"EP_HOST_{name}"] = port.on_host
        if port.inside:
            given[f"EP_CONTAINER_{name}"] = str(port.inside)
    for name in given.keys() & member["env"].keys():  # Unlike an app's, a pod's own do not win.
        del member["env"][name]
    environment.add_given_variables(member, part, given, "MARATHON_")
