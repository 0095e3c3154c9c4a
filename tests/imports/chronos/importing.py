from datetime import UTC, datetime
from functools import partial

from hasched.imports.chronos.conversion import import_jobs
from tests.imports.marathon import importing

NOW = datetime(2027, 1, 15, 8, tzinfo=UTC).timestamp()


def imported(data, now=NOW):
    return importing.imported(data, partial(import_jobs, now=now))


def chronos(**fields):
    usual = {"name": "report", "command": "./report", "schedule": "R/2020-01-01T02:00:00Z/PT24H"}
    return imported(usual | fields)


def metronome(run=(), **fields):
    return imported({"id": "shop.report", "run": {"cmd": "./report"} | dict(run)} | fields)
