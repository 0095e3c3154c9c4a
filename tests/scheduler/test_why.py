"""Each cause is named in plain words, with a next step whose commands exist."""

import re
import shlex
from typing import get_args

import click
import pytest

from hasched.cli import main
from hasched.documents import Wait, WaitReason
from hasched.ha.tasks.status import Report
from hasched.proto import records_pb2 as records
from hasched.scheduler.model import requests
from hasched.views import words
from hasched.views.agent_list import Agent, AgentList
from hasched.views.why import capacity, failures, no_room
from hasched.views.why.explanation import explain
from tests.scheduler import waiting_jobs
from tests.scheduler.driver import batch, service
from tests.scheduler.waiting_jobs import PORTS, WEB, fail


def commands_in(text):
    """Parses each as the command line would, and so fails for one that it would refuse."""
    found = [shlex.split(quoted) for quoted in re.findall(r"`hasched ([^`]*)`", text)]
    for arguments in found:
        command, context = main, click.Context(main)
        while isinstance(command, click.Group):
            _, command, arguments = command.resolve_command(context, arguments)
        command.make_context(command.name, list(arguments), parent=context)
    return found


def why(cluster, name="job"):
    cluster.feed()  # A leader steps at each heartbeat, which keeps the scheduler's time up to date.
    explanation = explain(cluster.view, cluster.state.jobs[name])
    steps = [each.next_step for each in (*explanation.waiting, *explanation.failures)]
    assert all(steps)
    assert explanation.verdict == "fine" or steps or explanation.next_step
    commands_in(text_of(explanation))
    return explanation


def text_of(explanation):
    parts = [explanation.summary, *explanation.notes, explanation.next_step or ""]
    for each in (*explanation.waiting, *explanation.failures):
        parts += [each.detail, each.next_step, *getattr(each, "findings", ())]
    return "\n".join(parts)


def start_web(cluster, **keys):
    cluster.apply(service("job", **WEB, **keys))
    tasks = cluster.offer(ports=PORTS)
    cluster.report(Report.RUNNING, *tasks, healthy=True)
    cluster.wait(2)
    return tasks


@pytest.mark.parametrize("reason", get_args(WaitReason))
def test_every_reason_is_explained_with_a_command_to_run(cluster, reason):
    expected = getattr(waiting_jobs, reason)(cluster)
    explanation = why(cluster)
    wait = next(wait for wait in explanation.waiting if wait.reason == reason)
    assert commands_in(wait.next_step)
    assert explanation.verdict != "fine"
    for phrase in [expected] if isinstance(expected, str) else expected:
        assert phrase in text_of(explanation)


@pytest.mark.parametrize("text", ["`hasched mend web`", "`hasched why web --now`", "`hasched why`"])
def test_a_command_that_does_not_exist_is_caught(text):
    with pytest.raises(click.UsageError):
        commands_in(text)


@pytest.mark.parametrize("host", ["a b; $(reboot)'", "--wait"])
def test_a_hosts_name_is_one_word_to_a_shell_and_to_the_command(cluster, host):
    cluster.do(requests.SetDrained(f"{host}.test", True))
    cluster.apply(service("job"))
    cluster.offer(host)
    [arguments] = commands_in(why(cluster).waiting[0].next_step)
    assert (arguments[0], arguments[-1]) == ("undrain", f"{host}.test")


def test_ranks_that_failed_alike_are_told_once(cluster):
    tasks = cluster.start(batch("job", instances=12))
    fail(cluster, *tasks[:4], tasks[6], code=127)
    fail(cluster, *tasks[7:9], code=137)
    for code, task in enumerate(tasks[9:], 1):
        fail(cluster, task, code=code)
    cluster.report(Report.FINISHED, *tasks[4:6])
    explanation = why(cluster)
    assert explanation.summary == "Run 1 of job failed: 2 of 12 succeeded, 10 failed."
    assert [failure.ranks for failure in explanation.failures] == [[0, 1, 2, 3, 6], [7, 8], [11]]
    assert explanation.more_failures == 2
    first, second, _ = explanation.failures
    assert "ranks 0-3, 6 failed" in first.detail
    assert "exit code 127 (the command was not found)" in first.detail
    assert "resources.mem" in second.next_step


@pytest.mark.parametrize(
    ("reason", "phrase"),
    [
        (records.TIMED_OUT, "its timeout of 1h"),
        (records.OVER_LIMIT, "more than it had asked for"),
        (records.LAUNCH_FAILED, "could not be started (Mesos says: oh dear)"),
        (records.EXECUTOR_LOST, "its executor ended"),
        (records.KILLED_BY_MESOS, "not by hasched"),
        (records.AGENT_LOST, "its agent was lost"),
        (records.EXITED, "no exit code"),
        (99, "reason 99"),
    ],
)
def test_each_kind_of_failure_has_its_words(cluster, reason, phrase):
    update = cluster.update(*cluster.start(batch("job", timeout="1h")), Report.FAILED)
    update.reason, update.message = reason, "oh dear"
    cluster.feed(update)
    [failure] = why(cluster).failures
    assert phrase in failure.detail
    assert commands_in(failure.next_step)


def test_only_the_latest_of_very_many_failures_are_read(cluster, monkeypatch):
    monkeypatch.setattr(failures, "MAX_FAILED_RANKS_READ", 2)
    fail(cluster, *cluster.start(batch("job", instances=5)))
    assert why(cluster).failures[0].ranks == [3, 4]
    assert "Left out here: 3 ranks" in why(cluster).notes[0]


def test_a_rank_that_succeeded_on_a_retry_has_not_failed(cluster):
    fail(cluster, cluster.start(batch("job", instances=2, retries=1))[0])
    cluster.wait(1)
    [retry] = cluster.offer()
    assert len(why(cluster).failures) == 1
    cluster.report(Report.FINISHED, retry)
    assert (why(cluster).verdict, why(cluster).failures) == ("fine", [])


def test_only_the_member_that_broke_a_gang_is_blamed(cluster):
    tasks = cluster.start(batch("job", instances=3, gang=True))
    fail(cluster, tasks[1])
    cluster.report(Report.KILLED, *cluster.kills())
    assert [failure.ranks for failure in why(cluster).failures] == [[1]]
    assert "Left out" not in text_of(why(cluster))


def test_a_service_that_exits_cleanly_has_failed(cluster):
    cluster.report(Report.FINISHED, *cluster.start(service("job")))
    assert "meant to keep running" in why(cluster).failures[0].detail


def test_a_services_failure_fades(cluster):
    fail(cluster, *cluster.start(service("job")))
    cluster.wait(1)
    cluster.report(Report.RUNNING, *cluster.offer())
    assert why(cluster).verdict == "failing"
    cluster.wait(61)
    assert (why(cluster).verdict, why(cluster).failures) == ("fine", [])
    assert "got over 1 failure" in why(cluster).notes[0]
    cluster.now += 3600
    assert why(cluster).notes == []
    cluster.do(requests.Restart("job"))
    assert why(cluster).failures == []
    cluster.report(Report.KILLED, *cluster.kills())
    assert why(cluster).failures == []


def test_a_mended_service_is_not_blamed_for_its_old_version(cluster):
    fail(cluster, *cluster.start(service("job")))
    cluster.apply(service("job", command="mended"))
    assert ([wait.reason for wait in why(cluster).waiting], why(cluster).failures) == (
        ["no_room"],
        [],
    )


@pytest.mark.parametrize(
    ("fate", "phrase"),
    [("crash", "exit code 126"), ("hang", "health check, GET /up"), ("no room", "found no room")],
)
def test_a_finished_rollback_still_says_what_was_wrong(cluster, fate, phrase):
    update = {"deadline": "20s", "rollback": True}
    start_web(cluster, update=update)
    cluster.apply(service("job", **WEB, command="bad", update=update))
    cluster.report(Report.KILLED, *cluster.kills())
    if fate != "no room":
        cluster.report(Report.RUNNING, *(tasks := cluster.offer(ports=PORTS)))
    if fate == "crash":
        fail(cluster, *tasks, code=126)
        assert "`hasched rollback job`" in why(cluster).next_step
    cluster.wait(31)
    cluster.report(Report.KILLED, *set(cluster.kills()))
    cluster.report(Report.RUNNING, *cluster.offer(ports=PORTS), healthy=True)
    cluster.wait(5)
    cluster.now += 7200
    cluster.fail_over()
    explanation = why(cluster)
    assert explanation.verdict == "fine"
    assert "Version 2 made no progress by its deadline" in explanation.notes[0]
    assert "had changed `command`" in explanation.notes[0]
    assert phrase in text_of(explanation)
    assert all(failure.rolled_back for failure in explanation.failures)


def test_an_overdue_rollout_says_how_to_go_back(cluster):
    start_web(cluster)
    cluster.apply(service("job", **WEB, command="bad"))
    cluster.wait(700)
    assert "overdue" in why(cluster).notes[0]
    assert "version 1: `hasched rollback job`" in why(cluster).next_step


def test_an_unreachable_task_is_replaced_when_it_was_said_to_be(cluster):
    cluster.report(Report.UNREACHABLE, *cluster.start(service("job")))
    cluster.wait(298)
    assert "given up in 2s" in text_of(why(cluster))
    assert cluster.offer("other") == []
    cluster.wait(2)
    assert [wait.reason for wait in why(cluster).waiting] == ["unreachable", "no_offers"]
    cluster.report(Report.RUNNING, *cluster.offer("other"))
    assert why(cluster).verdict == "fine"
    assert "1 unreachable task is given up" in why(cluster).notes[0]


def test_an_unreachable_batch_task_with_no_retry_waits_for_a_person(cluster):
    cluster.report(Report.UNREACHABLE, *cluster.start(batch("job")))
    assert "no retry left" in why(cluster).waiting[0].detail


def test_a_job_between_runs_says_what_starts_the_next(cluster):
    cluster.apply(batch("job", schedule={"cron": "0 0 1 1 *"}))
    assert "2028-01-01 00:00 UTC" in why(cluster).notes[0]
    cluster.apply(batch("next", after=["first"]))
    [task] = cluster.start(batch("first"))
    assert "Run 1 of first is running" in text_of(why(cluster, "next"))
    fail(cluster, task, code=3)
    skipped = why(cluster, "next")
    assert "upstream failed" in skipped.notes[0]
    assert "exit code 3" in text_of(skipped)
    assert "`hasched why first`" in skipped.next_step


def test_a_costly_explanation_says_that_it_is_of_a_sample(cluster, monkeypatch):
    monkeypatch.setattr(no_room, "MAX_WORK", 10)
    cluster.apply(service("job", constraints=["hostname like x*"]))
    cluster.feed(*(cluster.make_offer(f"agent-{number}") for number in range(6)))
    assert "a sample of 2 of the 6 agents" in why(cluster).waiting[0].detail


def test_a_large_explanation_is_reused_for_a_moment_and_only_for_its_version(cluster, monkeypatch):
    monkeypatch.setattr(no_room, "REUSED_FROM_AGENTS", 1)
    cluster.apply(batch("job", resources={"cpus": 99}))
    cluster.apply(service(resources={"cpus": 99}))
    cluster.offer("a")
    first = why(cluster)
    assert why(cluster, "web").waiting[0].agents == 1
    cluster.offer("b")
    assert why(cluster) == first
    cluster.apply(service(resources={"cpus": 98}))
    assert why(cluster, "web").waiting[0].agents == 2
    cluster.wait(no_room.REUSED_FOR_S)
    assert why(cluster).waiting[0].agents == 2


def agent_list(*, state="active", allocated=0, offered=0, reserved=None):
    taken = AgentList()
    agent = Agent("host", state, {}, {"cpus": 4, "mem": 4096}, {"cpus": allocated})
    taken.add("agent", agent, {"cpus": offered})
    taken.reserved_cpus.update(reserved)
    return taken


@pytest.mark.parametrize(
    ("taken", "phrase"),
    [
        (AgentList(), "No agent is registered"),
        (agent_list(state="inactive"), "None of the master's 1 agent"),
        (agent_list(allocated=4), "1 used by hasched's tasks, and 3 by other frameworks"),
        (agent_list(offered=4), "4 are out on offer"),
        (agent_list(reserved={"spark": 4000}), "reserved for spark"),
        (agent_list(reserved={"hasched": 4000}), "with 4 cpus free."),
    ],
)
def test_the_master_tells_why_no_offers_come(taken, phrase):
    wait = Wait(reason="no_offers", detail="", agents=0)
    capacity.add_findings(wait, taken, {"cpus": 1}, "hasched")
    assert phrase in wait.findings[0]
    assert commands_in(wait.next_step)


@pytest.mark.parametrize(
    ("resources", "phrase"),
    [({"cpus": 3}, "Room may come"), ({"cpus": 5}, "will not help"), ({"gpus": 1}, "has any gpus")],
)
def test_the_master_tells_whether_waiting_can_help(cluster, resources, phrase):
    cluster.apply(service("job", resources=resources))
    cluster.offer(cpus=1)
    [wait] = why(cluster).waiting
    capacity.add_findings(wait, agent_list(), {}, "hasched")
    assert phrase in wait.findings[0]


def test_amounts_that_differ_never_read_the_same():
    assert words.amounts_apart("mem", 4096, 4095) == ("4096MiB", "4095MiB")
    assert words.amounts_apart("mem", 4096, 512) == ("4GiB", "512MiB")
    assert words.ranks(range(0, 20, 2)) == "ranks 0, 2, 4, 6, 8 and 5 more"
