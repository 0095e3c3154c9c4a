"""The jobs that stored format 1 can hold, which are those that release 0.1 reads.

The table describes a past release's normal form, so it never changes.
"""

import re
from collections.abc import Mapping

from hasched.spec.job import Job

# A mapping lists the keys that are known, where "*" is any name. A pattern is for a plain value.
# A list's shape is that of each item.
_Shape = Mapping[str, "_Shape"] | re.Pattern[str]
_PLAIN = re.compile(".*", re.DOTALL)
_NAMES: _Shape = {"*": _PLAIN}


def _plain(keys: str) -> dict[str, _Shape]:
    return dict.fromkeys(keys.split(), _PLAIN)


_JOB: _Shape = {
    **_plain("name kind instances command parallelism retries timeout replace_after stop_grace"),
    **_plain("user role workdir constraints placement priority after"),
    **_plain("data data_base64 data_per_rank"),
    **dict.fromkeys(("resources", "env", "labels", "secrets"), _NAMES),
    "ports": {"*": re.compile(r"any|\d+")},
    "executor": {**_plain("command shared"), "resources": _NAMES},
    "container": {
        **_plain("image runtime args mounts privileged pull"),
        "network": re.compile("host|bridge"),
        "ports": {"*": re.compile(r"\d+/(tcp|udp)")},
    },
    "fetch": _plain("uri extract executable cache output_file"),
    "needs": _plain("job restart"),
    "health": {
        **_plain("http tcp command interval timeout grace failures"),
        "port": re.compile(r"\D.*"),
    },
    "volumes": _plain("path size"),
    "update": _plain("max_unavailable max_surge canary deadline rollback min_ready"),
    "gang": _plain("ends_with"),
    "schedule": _plain("cron timezone overlap missed"),
}


def newer_key(job: Job) -> str | None:
    """The first of the job's keys that format 1 lacks, or whose value it lacks."""
    if job.container and job.container.maps_ports and not job.uses_docker:
        return "container.network"
    path = _first_misfit(job.normal_form(), _JOB)
    return None if path is None else ".".join(path)


def _first_misfit(value: object, shape: _Shape) -> tuple[str, ...] | None:
    if isinstance(value, list):
        misfits = (_first_misfit(item, shape) for item in value)
        return next((path for path in misfits if path is not None), None)
    if isinstance(shape, re.Pattern):
        return None if not isinstance(value, dict) and shape.fullmatch(str(value)) else ()
    if not isinstance(value, dict):
        return None  # a flag, such as `gang: true`
    for key, item in value.items():
        known = shape.get(key) or shape.get("*")
        if (path := _first_misfit(item, known) if known else ()) is not None:
            return (key, *path)
    return None
