"""A job raises the stored format exactly when release 0.1 could not read it."""

import json
from pathlib import Path

from hasched.spec.format_1 import newer_key
from hasched.spec.job import parse_job

GOLDEN = Path(__file__).parents[1] / "golden"


def specs(format):
    golden = json.loads((GOLDEN / f"records-format-{format}.json").read_bytes())
    return [parse_job(spec) for spec in golden["specs"]]


def test_every_job_that_the_release_stored_still_fits_its_format():
    from_file = json.loads((GOLDEN / "job-file-format-1.json").read_bytes())
    assert {newer_key(job) for job in [*specs(1), *map(parse_job, from_file)]} == {None}


def test_every_job_of_the_next_format_has_a_newer_key():
    assert None not in map(newer_key, specs(2))


def test_the_key_is_named():
    job = {"name": "web", "kind": "service", "command": "true"}
    assert newer_key(parse_job(job | {"preemptible": False})) is None
    assert newer_key(parse_job(job | {"preemptible": True})) == "preemptible"
