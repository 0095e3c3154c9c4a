"""Hypothesis strategies for valid jobs: `job_data()` as written, and `jobs()` as parsed.

Both take a kind, to make only services or only batch jobs. `extreme_job_data()` also goes to the
limits.
"""

import base64
import contextlib

from hypothesis import strategies as st

from hasched import InvalidJob
from hasched.spec.job import parse_job
from tests.spec.extremes import EXTREMES

text = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=20)
names = st.text("abc", min_size=1, max_size=5)
other_jobs = st.text("xyz", min_size=1, max_size=3)
amounts = st.integers(1, 10**12).map(lambda thousandths: thousandths / 1000)
duration_keys = st.floats(0.001, 3e9) | st.sampled_from(["500ms", "1m30s"])
flags = st.sampled_from([True, False, "true", "False", "yes"])
commands = names | st.tuples(names, text)
resources = st.dictionaries(names | st.sampled_from(["cpus", "mem", "disk"]), amounts, max_size=3)
crons = st.sampled_from(
    [
        "@hourly",
        "@yearly",
        "*/20 * * * *",
        "30 1,2 * * *",
        "*/15 2 * * *",
        "0 0 L * *",
        "5 4 29 2 *",
    ]
)
zones = st.sampled_from(["UTC", "America/New_York", "Australia/Lord_Howe", "America/Santiago"])
constraints = st.builds(
    "{} {}".format,
    st.sampled_from(["rack", "hostname"]),
    st.sampled_from(
        [
            "in a,b",
            "not in a",
            "= 2.5",
            "!= a",
            "like a*",
            "not like ?",
            "exists",
            "unique",
            "max 2",
        ]
    ),
)


def _mapping(required=None, **optional):
    return st.fixed_dictionaries(required or {}, optional=optional)


_uris = names.map("https://example.org/{}.tar.gz".format)
_fetches = _uris | _mapping(
    {"uri": _uris}, extract=flags, executable=flags, cache=flags, output_file=names
)
_needs = other_jobs.flatmap(
    lambda job: st.just(job) | _mapping({"job": st.just(job)}, restart=flags)
)
_ANY_JOB = _mapping(
    {"name": names},
    resources=resources,
    ports=st.lists(names, unique=True, max_size=3)
    | st.dictionaries(names, st.integers(1, 65535), max_size=1),
    env=st.dictionaries(names, text, max_size=3),
    labels=st.dictionaries(names, text, max_size=3),
    secrets=st.dictionaries(names.map(str.upper), names, max_size=3),
    user=names,
    role=st.sampled_from(["public", "shop/web"]),
    fetch=st.lists(_fetches, max_size=2),
    constraints=st.lists(constraints, max_size=3),
    placement=st.sampled_from(["spread", "pack", "spread by rack"]),
    priority=st.integers(-1_000_000, 1_000_000),
    needs=st.lists(_needs, max_size=3, unique_by=lambda n: n if isinstance(n, str) else n["job"]),
    stop_grace=duration_keys | st.just(0),
)


def jobs(kind=None):
    return job_data(kind).map(parse_job)


@st.composite
def job_data(draw, kind=None):
    job = draw(_ANY_JOB) | {"kind": kind or draw(st.sampled_from(["service", "batch"]))}
    job |= draw(_mapping(instances=st.integers(1, 5) | st.integers(1, 1_000_000)))
    job |= draw(_what_runs(job))
    if "executor" not in job and draw(st.booleans()):
        job["health"] = draw(_health(job))
    job |= draw(_service_keys(job) if job["kind"] == "service" else _batch_keys(job))
    if "volumes" not in job:
        job |= draw(_mapping(replace_after=duration_keys | st.sampled_from(["never", 0])))
    return job


@st.composite
def extreme_job_data(draw, extremes=tuple(EXTREMES)):
    """Takes on each of a few extremes that goes with the job so far."""
    job = draw(job_data())
    for name in draw(st.lists(st.sampled_from(extremes), max_size=6)):
        with contextlib.suppress(InvalidJob):
            parse_job(bolder := job | EXTREMES[name])
            job = bolder
    return job


@st.composite
def _what_runs(draw, job):
    runs = draw(st.sampled_from(["command", "executor", "entrypoint"]))
    keys = {}
    if runs == "command":
        keys["command"] = draw(commands)
    if runs == "executor":
        keys["executor"] = draw(
            _mapping({"command": commands}, shared=st.booleans(), resources=resources)
        )
        encoded = st.binary(max_size=20).map(lambda data: base64.b64encode(data).decode())
        keys |= draw(_mapping(data=text) | _mapping(data_base64=encoded))
        size = job.get("instances", 3)
        if len(keys) == 1 and size <= 5 and draw(st.booleans()):
            keys["data_per_rank"] = draw(st.lists(text, min_size=size, max_size=size))
    if runs == "entrypoint" or draw(st.booleans()):
        shared = keys.get("executor", {}).get("shared")
        keys["container"] = draw(_container(runs == "entrypoint", may_map_ports=not shared))
    if runs != "entrypoint" or keys["container"].get("runtime") != "mesos":
        keys |= draw(_mapping(workdir=names.map("/srv/{}".format)))
    return keys


def _container(has_args, may_map_ports):
    image = {"image": st.sampled_from(["nginx:1.27", "example.org:5000/shop/web"])}
    either = {
        "mounts": st.lists(st.sampled_from(["/a:/a", "/a:/b:ro", "data:/c:rw"]), unique=True),
        "pull": st.sampled_from(["always", "if-missing"]),
    }
    if has_args:
        either["args"] = st.lists(text, max_size=3)
    docker = {"privileged": flags, "network": st.just("bridge")}
    if may_map_ports:
        docker["ports"] = st.fixed_dictionaries(
            {}, optional={"http": st.integers(1, 65535), "dns": st.just("53/udp")}
        )
    on_mesos = _mapping(image | {"runtime": st.just("mesos")}, **either)
    return _mapping(image, **either, **docker) | on_mesos


@st.composite
def _health(draw, job):
    kinds = [{"command": "true"}]
    if ports := list(job.get("ports", ())):
        port = draw(st.sampled_from(ports))
        kinds += [{"http": "/"}, {"http": "/up", "port": port}, {"tcp": True}, {"tcp": port}]
    timing = _mapping(
        interval=duration_keys,
        timeout=duration_keys,
        grace=duration_keys,
        failures=st.integers(1, 9),
    )
    return draw(st.sampled_from(kinds)) | draw(timing)


@st.composite
def _service_keys(draw, job):
    executor, container = job.get("executor"), job.get("container")
    on_docker = container and container.get("runtime") != "mesos"
    keys = {}
    if not (executor and (executor.get("shared") or on_docker)):
        volume = _mapping({"path": names, "size": st.integers(1, 10**6) | st.just("1.5GiB")})
        keys = draw(_mapping(volumes=st.lists(volume, max_size=2, unique_by=lambda v: v["path"])))
    limits = _mapping(max_unavailable=st.integers(1, 5))
    if not keys:
        limits |= _mapping(max_unavailable=st.integers(0, 5), max_surge=st.integers(1, 5))
    rest = _mapping(
        canary=st.integers(0, 5),
        deadline=duration_keys,
        rollback=flags,
        min_ready=st.sampled_from([0, "1ms", 1]),
    )
    return keys | draw(_mapping(update=st.builds(dict.__or__, limits, rest)))


@st.composite
def _batch_keys(draw, job):
    size = job.get("instances", len(job.get("data_per_rank", "1")))
    keys = draw(_mapping(retries=st.integers(0, 1_000_000), timeout=duration_keys))
    if size <= 1_000 and draw(st.booleans()):
        keys["gang"] = draw(flags | _mapping(ends_with=st.integers(0, size - 1)))
    else:
        keys |= draw(_mapping(parallelism=st.integers(1, 1_000_000)))
    schedule = crons | _mapping(
        {"cron": crons},
        timezone=zones,
        overlap=st.sampled_from(["skip", "allow", "queue", "replace"]),
        missed=st.sampled_from(["run-once", "skip", "run-all"]),
    )
    after = st.lists(other_jobs, unique=True, max_size=3)
    return keys | draw(_mapping(schedule=schedule) | _mapping(after=after))
