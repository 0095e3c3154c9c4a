"""What each of a Chronos job's fields becomes."""

from datetime import UTC, datetime

import pytest

from tests.imports.chronos.importing import NOW, chronos, imported


def instants(job, count, after=NOW):
    found = []
    while len(found) < count and (after := job.schedule.next_after(after)) < float("inf"):
        found.append(f"{datetime.fromtimestamp(after, UTC):%m-%d %H:%M}")
    return found


def child(name, *parents, **fields):
    return {"name": name, "command": "./step", "parents": parents} | fields


def test_chronoss_defaults_are_spelt_out():
    outcome = chronos()
    job = outcome.job
    assert (outcome.lost, outcome.noted) == ([], [])
    assert (job.kind, job.resources) == ("batch", {"cpus": 0.1, "mem": 128, "disk": 256})
    assert (job.retries, job.backoff.delay_after(0), job.backoff.delay_after(1)) == (2, 60, 60)
    assert job.env["CHRONOS_JOB_NAME"] == "report"


def test_what_the_api_fills_in_is_no_loss():
    texts = "executor executorFlags taskInfoData owner ownerName description scheduleTimeZone"
    flags = "disabled softError dataProcessingJobType highPriority concurrent async"
    lists = "fetch uris environmentVariables arguments constraints"
    outcome = chronos(
        **dict.fromkeys(texts.split(), ""),
        **dict.fromkeys(flags.split(), False),
        **{key: [] for key in lists.split()},
        successCount=7,
        lastSuccess="2027-01-14T02:00:09.000Z",
        cpus="0.1",
        disk=0,
        shell=True,
        container=None,
    )
    assert (outcome.job, outcome.lost) == (chronos().job, [])


@pytest.mark.parametrize(
    ("schedule", "zone", "expected"),
    [
        ("R/2020-01-01T00:20:00.000Z/PT90M", "", ["01-15 09:20", "01-15 10:50", "01-15 12:20"]),
        ("R/2020-01-01T02:00:00+05:30/P1D", "", ["01-15 20:30", "01-16 20:30", "01-17 20:30"]),
        ("R/2027-03-27T06:00Z/P1D", "Europe/Berlin", ["03-27 05:00", "03-28 04:00", "03-29 04:00"]),
        ("R/2027-03-27T06:00Z/PT24H", "CET", ["03-27 05:00", "03-28 05:00", "03-29 05:00"]),
        ("R/2020-01-05T06:00:00Z/P1M", "PST", ["02-05 14:00", "03-05 14:00", "04-05 13:00"]),
        ("R2/2027-02-01T06:00:00Z/P1W", "GMT+2", ["02-01 04:00", "02-08 04:00"]),
        ("R1/2027-02-01T06:00:00Z/PT24H", "", ["02-01 06:00"]),
        ("R10/2018-06-13T13:15:00Z/PT1M", "", []),
        ("R3//PT10M", "", ["01-15 08:10", "01-15 08:20"]),
    ],
)
def test_schedules(schedule, zone, expected):
    outcome = chronos(schedule=schedule, scheduleTimeZone=zone)
    assert (instants(outcome.job, 3), outcome.lost) == (expected, [])


@pytest.mark.parametrize(
    ("fields", "overlap", "deadline"),
    [
        ({"epsilon": "PT15M"}, "skip", 900),
        ({"epsilon": "PT15M", "concurrent": False}, "queue", 86_400),
        ({"concurrent": True}, "allow", None),
    ],
)
def test_a_late_run_is_treated_as_that_release_of_chronos_did(fields, overlap, deadline):
    schedule = chronos(**fields).job.schedule
    assert (schedule.overlap, schedule.start_deadline) == (overlap, deadline)


@pytest.mark.parametrize(
    ("fields", "lost"),
    [
        ({"disabled": True}, []),
        ({"disabled": True, "schedule": "R1//PT24H"}, []),
        ({"disabled": True, "parents": ["load"]}, []),
        ({"schedule": "R0/2030-01-01T12:00:00Z/PT1H"}, []),
        ({"parents": []}, []),
        ({"parents": ["report"]}, ["parents"]),
        ({"schedule": "0 2 * * *"}, ["schedule"]),
        ({"schedule": "R/tomorrow/P1D"}, ["schedule"]),
        ({"schedule": "R/1066-01-01T00:00:00Z/P1D"}, ["schedule"]),
        ({"schedule": "R/2020-01-01T00:00:00Z/PT0S"}, ["schedule"]),
        ({"schedule": "R/2020-01-01T00:00:00Z/PT0.5S"}, ["schedule"]),
        ({"schedule": ["R1//PT24H"]}, ["schedule", "schedule"]),
    ],
)
def test_a_job_with_nothing_to_start_it_does_not_run_when_it_is_applied(fields, lost):
    outcome = chronos(**fields)
    job = outcome.job
    assert (job.runs_on_apply, job.schedule, job.after, outcome.lost) == (False, None, (), lost)


def test_a_disabled_job_keeps_its_schedule_in_the_file():
    text = chronos(disabled=True).text.replace("params: {}\n", "").replace("\nx-", "\n")
    assert text.partition("name:")[2] == chronos().text.partition("name:")[2]


@pytest.mark.parametrize("schedule", ["R1//PT24H", None])
def test_a_job_that_chronos_would_run_at_once_does_so(schedule):
    outcome = chronos(schedule=schedule)
    assert (outcome.job.runs_on_apply, outcome.lost, outcome.noted) == (True, [], ["schedule"])


def test_parents_keep_apart_names_that_differ_only_in_case():
    outcome = imported([child("Load", "x"), child("load", "x"), child("Sum up", "Load", "load")])
    upper, lower, last = outcome.jobs.values()
    assert (lower.name, last.name, last.after) == ("load", "sum-up", (upper.name, "load"))
    assert outcome.lost == []
    assert "'x' is not among these jobs" in outcome.text


def test_a_child_that_is_half_way_through_its_parents_is_noted():
    days = {"a": "2027-01-15", "b": "2027-01-13"}
    jobs = [child(name, lastSuccess=day) for name, day in days.items()]
    outcome = imported([*jobs, child("c", "a", "b", lastSuccess="2027-01-14")])
    assert outcome.noted == ["parents"]
    assert "the latest run of a;" in outcome.text


@pytest.mark.parametrize(
    ("fields", "command", "args"),
    [
        ({"shell": False, "arguments": ["report", "-v"]}, ("./report", "-v"), None),
        (
            {"shell": False, "arguments": ["-v"], "container": {"image": "a"}},
            None,
            ("./report", "-v"),
        ),
        ({"command": "", "arguments": ["-v"], "container": {"image": "a"}}, None, ("-v",)),
        ({"arguments": ["-v"], "container": {"image": "a"}}, "./report", ()),
        ({"command": "https://h/a b.sh"}, "'./a b.sh'", None),
        ({"command": "https://h/a", "shell": False, "container": {"image": "a"}}, "./a", ()),
        (
            {
                "shell": False,
                "container": {"image": "a", "parameters": [{"key": "entrypoint", "value": "sh"}]},
            },
            ("sh", "./report"),
            (),
        ),
    ],
)
def test_the_command_is_what_mesos_made_of_chronoss(fields, command, args):
    job = chronos(**fields).job
    assert (job.command, job.container and job.container.args) == (command, args)


def test_the_other_fields():
    outcome = chronos(
        container={
            "image": "shop/report",
            "network": "BRIDGE",
            "volumes": [{"hostPath": "/logs", "containerPath": "/var/log", "mode": "RO"}],
            "parameters": [{"key": "dns", "value": "10.0.0.2"}],
        },
        runAsUser="root",
        constraints=[["rack", "EQUALS", "a"], ["row", "UNLIKE", "r[12]"]],
        environmentVariables=[{"name": "A", "value": 1}, {"name": "HOST", "value": "mine"}],
        maxCompletionTime=90,
        highPriority=True,
        owner="ops@example.org",
    )
    job, container = outcome.job, outcome.job.container
    assert (container.network, str(container.mounts[0])) == ("bridge", "/logs:/var/log:ro")
    assert (container.options, job.user) == ({"dns": ("10.0.0.2",)}, None)
    assert list(map(str, job.constraints)) == ["rack = a", "row not like r[12]", "row exists"]
    assert (job.env["A"], job.env["HOST"]) == ("1", "$(HASCHED_HOST)")
    assert (job.timeout, job.priority, job.labels) == (90, 1, {"owner": "ops@example.org"})
    assert outcome.lost == []


def test_a_custom_executor_gets_the_data_that_chronos_gave_it():
    job = chronos(executor="/opt/run", executorFlags="-v").job
    assert (job.executor.command, job.command, job.data) == ("/opt/run", None, "-v|./report")


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"async": True}, "async"),
        ({"softError": True}, "softError"),
        ({"retry": 3}, "retry"),
        ({"command": "./report $CHRONOS_JOB_RUN_TIME"}, "$CHRONOS_JOB_RUN_TIME"),
        ({"scheduleTimeZone": "Mars/Base"}, "scheduleTimeZone"),
        ({"schedule": "R/2020-01-31T00:00:00Z/P1M"}, "schedule"),
        ({"constraints": [["hostname", "UNIQUE"]]}, "constraints[0]"),
    ],
)
def test_a_loss_is_named_and_the_job_is_still_valid(fields, field):
    outcome = chronos(**fields)
    assert (outcome.lost, outcome.job.name) == ([field], "report")
