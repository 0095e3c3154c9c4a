"""A Toil workflow: four jobs count primes, and a fifth adds their files up."""

import json
import math
import os
import sys
from pathlib import Path

import pymesos
from toil.common import Toil
from toil.job import Job

SIZE = {"cores": 1, "memory": "200M", "disk": "10M"}


def split(job, marker):
    starts = range(0, 10_000, 2_500)
    parts = [job.addChildJobFn(count, start, marker, **SIZE).rv() for start in starts]
    return job.addFollowOnJobFn(add, parts, **SIZE).rv()


def count(job, start, marker):
    if start == 0 and not marker.exists():
        marker.touch()
        raise RuntimeError("The first try fails on purpose.")
    numbers = range(max(start, 2), start + 2_500)
    primes = sum(all(n % d for d in range(2, math.isqrt(n) + 1)) for n in numbers)
    with job.fileStore.writeGlobalFileStream(encoding="ascii") as (file, file_id):
        json.dump([primes, "MESOS_SANDBOX" in os.environ], file)
    return file_id


def add(job, parts):
    rows = [json.loads(Path(job.fileStore.readGlobalFile(part)).read_text()) for part in parts]
    primes, in_sandbox = map(sum, zip(*rows, strict=True))
    return {"primes": primes, "jobs_in_a_mesos_sandbox": in_sandbox}


if __name__ == "__main__":
    flags = ["--batchSystem=mesos", f"--mesosEndpoint={sys.argv[1]}", "--retryCount=1"]
    flags += ["--realTimeLogging=false", "--disableProgress", f"--workDir={Path.cwd()}"]
    with Toil(Job.Runner.getDefaultArgumentParser().parse_args(["job-store", *flags])) as toil:
        result = toil.start(Job.wrapJobFn(split, Path("failed-once").absolute(), **SIZE))
    print(json.dumps(result | {"driver": pymesos.MesosSchedulerDriver.__module__}))
