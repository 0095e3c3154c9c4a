"""`retry` and `mark-succeeded`: which ranks run again, and what becomes of the chain."""

import random

import pytest

from hasched.ha.tasks.status import Report
from hasched.proto.records_pb2 import Run
from hasched.scheduler.model import rank_blocks, requests
from hasched.scheduler.model.requests import MarkSucceeded, Retry, Trigger
from hasched.views.followers import followers
from hasched.views.why.explanation import explain
from tests.scheduler.driver import Cluster, batch, from_snapshot, service
from tests.scheduler.test_recovery import adopt, restore, resume, stray
from tests.scheduler.test_reruns import OTHER_TIME, TIME, YEARLY, start_diamond, states, times, work


@pytest.fixture
def cluster():
    """The replicas are compared at each failover, and at the end."""
    yield (cluster := Cluster(compare_each_step=False))
    cluster.compare_replicas()


def run_ranks(cluster, failing=()):
    """Runs all that can run, and returns the ranks in the order of their launches."""
    ran = []
    while tasks := cluster.offer():
        ranks = [cluster.task(task).rank for task in tasks]
        ends = (Report.FAILED if rank in failing else Report.FINISHED for rank in ranks)
        cluster.feed(*map(cluster.update, tasks, ends))
        ran += ranks
    return ran


def refusal(cluster, command):
    status, problem = cluster.send(command)
    assert status in (400, 409), problem
    return problem["detail"]


def as_the_release_left_it(cluster):
    for key in list(cluster.standby.rank_blocks):
        for state in (cluster.state, cluster.standby):
            state.rank_blocks.delete(key)
            state.mark_committed()


def test_only_the_failed_ranks_run_again_even_once_their_records_have_gone():
    cluster = Cluster(ended_attempts_per_batch_job=0)
    cluster.apply(batch(instances=6, parallelism=2))
    run_ranks(cluster, failing={1, 3, 4})
    assert (cluster.run("work", 1).failed_ranks, len(cluster.state.attempts)) == ([1, 3, 4], 0)
    cluster.do(Retry("work"))
    cluster.fail_over()
    first = cluster.offer()
    assert [(cluster.task(t).rank, cluster.task(t).attempt) for t in first] == [(1, 2), (3, 2)]
    assert "being retried already" in refusal(cluster, Retry("work"))
    cluster.report(Report.FINISHED, *first)
    assert run_ranks(cluster, failing={4}) == [4]
    cluster.do(Retry("work"))
    assert run_ranks(cluster) == [4]
    run = cluster.run("work", 1)
    assert (run.state, run.counts.succeeded, run.retried) == ("succeeded", 6, 2)
    assert not cluster.state.rank_blocks
    assert "has succeeded" in refusal(cluster, Retry("work"))


def test_the_failed_ranks_of_the_largest_run_are_kept_exactly_and_compactly(cluster):
    cluster.apply(batch(instances=1_000_000, params={}))
    state, rng = cluster.state, random.Random(1)
    failed = sorted({0, 8_191, 8_192, 999_999, *rng.sample(range(1_000_000), 2_000)})
    run = Run(job="work", number=1, version=1, size=1_000_000, opened=1_000_000, launched=True)
    run.failed, run.succeeded, run.ended_at = len(failed), run.size - len(failed), 1
    for rank in failed:
        rank_blocks.add(state, run, rank, has_failed=True)
    state.put_run(run)
    assert sum(map(len, state.rank_blocks.rows.values())) < 130_000
    cluster.step()
    assert cluster.run("work", 1).failed_ranks == failed[:100]
    cluster.do(Retry("work"))
    assert len(state.ranks) == 1_000
    assert state.index.jobs["work"].of_run(1).unopened(state.runs["work/1"]) == len(failed) - 1_000
    opened = sorted(rank.index for rank in state.ranks.values())
    rest = rank_blocks.take_next(state, Run.FromString(state.runs.rows["work/1"]), 5_000)
    state.roll_back()
    assert opened + rest == failed


def test_a_stopped_run_goes_on_with_all_that_it_had_not_done(cluster):
    cluster.apply(batch(instances=6, parallelism=3))
    done, failed, _ = cluster.offer()
    cluster.feed(cluster.update(done, Report.FINISHED), cluster.update(failed, Report.FAILED))
    for _ in range(2):
        cluster.do(requests.Stop("work"))
        cluster.report(Report.KILLED, *cluster.running("work"))
        assert "is stopped" in refusal(cluster, Retry("work"))
        cluster.do(requests.Start("work"))
        cluster.do(Retry("work"))
    assert run_ranks(cluster) == [1, 2, 3, 4, 5]
    assert states(cluster, "work") == ["succeeded"]


def test_a_gang_runs_again_as_a_whole_with_its_retries(cluster):
    cluster.apply(batch(instances=3, gang=True, retries=1))
    for _ in range(2):
        for _ in range(2):
            assert run_ranks(cluster, failing={2}) == [0, 1, 2]
            cluster.wait(5)
        assert states(cluster, "work") == ["failed"]
        cluster.do(Retry("work"))
    assert (run_ranks(cluster), states(cluster, "work")) == ([0, 1, 2], ["succeeded"])


def test_a_run_of_the_release_is_retried_only_while_its_tasks_tell_which_ranks_failed():
    for kept in (100, 2):
        cluster = Cluster(ended_attempts_per_batch_job=kept)
        cluster.apply(batch(instances=5))
        run_ranks(cluster, failing={0, 4})
        as_the_release_left_it(cluster)
        if kept == 2:
            assert "no longer known" in refusal(cluster, Retry("work"))
            assert "no longer known" in refusal(cluster, MarkSucceeded("work", (0,)))
            assert "trigger work" in explain(cluster.view, cluster.state.jobs["work"]).next_step
        else:
            assert cluster.state.format == 1
            cluster.do(Retry("work"))
            assert (run_ranks(cluster), cluster.state.format) == ([0, 4], 2)


def test_a_retry_has_the_corrected_version_and_the_size_that_its_ranks_were_told(cluster):
    cluster.apply(batch(instances=3))
    run_ranks(cluster, failing={2})
    step = explain(cluster.view, cluster.state.jobs["work"]).next_step
    assert step == "To run only the 1 rank that did not succeed again, as the job is: " + (
        "`hasched retry work --run 1`."
    )
    cluster.apply(batch(instances=2, gang=True))
    assert "in another way" in refusal(cluster, Retry("work"))
    cluster.apply(batch(instances=2, command="mended"))
    cluster.do(Retry("work"))
    assert run_ranks(cluster) == [2]
    last = cluster.launches()[-1]
    assert (last.spec.command, last.size) == ("mended", 3)


def test_a_retry_waits_its_turn_and_keeps_its_time(cluster):
    cluster.apply(batch(schedule=YEARLY))
    for time in (TIME, OTHER_TIME):
        cluster.do(Trigger("work", time))
        work(cluster, failing=["work"])
    cluster.do(Trigger("work", TIME + 1))
    cluster.do(Retry("work", 2))
    cluster.do(Retry("work", 1))
    cluster.do(Trigger("work", TIME + 2))
    assert cluster.waits("work")["queued"].detail == "it waits for run 3 to end"
    cluster.launches()
    for _ in range(4):
        [task] = cluster.offer()
        cluster.report(Report.FINISHED, task)
    order = [launch.scheduled_at for launch in cluster.launches()]
    assert order == [TIME + 1, OTHER_TIME, TIME, TIME + 2]


@pytest.mark.parametrize("time", [None, TIME])
def test_work_that_a_trigger_has_done_again_is_not_retried(cluster, time):
    cluster.apply(batch(instances=2, params={}))
    cluster.do(Trigger("work", time))
    run_ranks(cluster, failing={1})
    cluster.do(Trigger("work", time))
    run_ranks(cluster)
    assert "run 2 has been started for the same work" in refusal(cluster, Retry("work", 1))


def test_a_failure_that_outlives_the_runs_after_it_is_not_retried():
    cluster = Cluster(ended_runs_per_job=3)
    cluster.apply(batch(schedule=YEARLY))
    for time, failing in ((OTHER_TIME, {0}), *((TIME + n, ()) for n in range(4))):
        cluster.do(Trigger("work", time))
        run_ranks(cluster, failing)
    assert "left the history" in refusal(cluster, Retry("work", 1))


def test_no_block_outlives_its_run():
    cluster = Cluster(ended_runs_per_job=2)
    cluster.apply(batch(params={}))
    for _ in range(4):
        cluster.do(Trigger("work"))
        run_ranks(cluster, failing={0})
    assert len(cluster.state.rank_blocks) == 2
    cluster.do(requests.Delete("work"))
    assert not cluster.state.rank_blocks


def timed_out_unseen(cluster):
    cluster.apply(batch("load", after=["work"]))
    done, unseen = cluster.start(batch(instances=2, timeout="1m"))
    cluster.report(Report.FINISHED, done)
    cluster.report(Report.UNREACHABLE, unseen)
    cluster.wait(120)
    cluster.do(Retry("work"))
    cluster.wait(3_600)
    assert cluster.offer("agent-2") == []
    return unseen


def test_a_rank_that_is_still_unreachable_waits_until_it_is_abandoned(cluster):
    cluster.do(requests.AbandonTask(timed_out_unseen(cluster)))
    assert [cluster.task(task).rank for task in cluster.offer("agent-2")] == [1]


def test_a_rank_whose_success_comes_late_is_not_run_by_the_retry(cluster):
    cluster.report(Report.FINISHED, timed_out_unseen(cluster))
    assert [cluster.task(task).job for task in cluster.offer()] == ["load"]
    assert states(cluster, "work") == ["succeeded"]


def test_the_success_of_a_task_that_was_given_up_counts_in_a_retry(cluster):
    [task] = cluster.start(batch(replace_after="1m"))
    cluster.report(Report.UNREACHABLE, task)
    cluster.wait(60)
    cluster.report(Report.FINISHED, task)
    cluster.do(Retry("work"))
    assert (cluster.offer(), states(cluster, "work")) == ([], ["succeeded"])


@pytest.mark.parametrize("broken", [["head"], ["left"], ["left", "right"], ["join"]], ids=str)
def test_the_rest_of_a_diamond_follows_once(cluster, broken):
    start_diamond(cluster)
    work(cluster, failing=broken)
    assert f"`hasched retry {broken[0]} --run 1`" in refusal(cluster, Retry("last")).replace(
        "right", "left"
    )
    for name in broken:
        cluster.do(Retry(name))
    later = followers(cluster.state, cluster.state.runs[f"{broken[0]}/1"])
    assert {follower.state for follower in later} == {"waiting"}
    cluster.fail_over()
    work(cluster)
    for name in ("head", "left", "right", "join", "last"):
        assert [state for state in states(cluster, name) if state != "skipped"] == ["succeeded"]
        assert set(times(cluster, name)) == {TIME}
    assert len(cluster.launched) == 5 + len(broken)
    assert not any(job.outcomes for job in cluster.state.jobs.values())


def test_a_join_waits_for_the_longer_branch_of_a_retried_head(cluster):
    for name, after in (("join", ["b", "c"]), ("b", ["a"]), ("a", ["head"]), ("c", ["head"])):
        cluster.apply(batch(name, after=after))
    cluster.apply(batch("head"))
    work(cluster, failing=["head"])
    cluster.do(Retry("head"))
    cluster.report(Report.FINISHED, *cluster.offer())
    a, c = sorted(cluster.offer())
    cluster.report(Report.FINISHED, c)
    assert {f.job: f.state for f in followers(cluster.state, cluster.state.runs["head/1"])} == {
        "a": "running",
        "b": "waiting",
        "c": "succeeded",
        "join": "waiting",
    }
    cluster.report(Report.FINISHED, a)
    work(cluster)
    assert states(cluster, "join") == ["skipped", "succeeded"]


def test_a_refusal_names_the_command_that_helps(cluster):
    start_diamond(cluster)
    work(cluster, failing=["right"])
    assert "`hasched retry right --run 1`" in refusal(cluster, Retry("head"))
    cluster.apply(service())
    assert "is a service" in refusal(cluster, Retry("web"))


def test_finished_ranks_are_marked_after_a_restore_and_only_the_others_run(cluster):
    cluster.apply(batch("load", after=["work"]))
    first, second = cluster.start(batch(instances=6, parallelism=2))
    restore(cluster, from_snapshot(cluster.state))
    assert "which is running" in refusal(cluster, MarkSucceeded("work", (0,)))
    assert "`mark-succeeded`" in cluster.waits("work")["held"].next_step
    cluster.report(Report.NOT_FOUND, first, second)
    running = stray(cluster, "work.1.4.store-9-9")
    assert "as the stray" in refusal(cluster, MarkSucceeded("work", (4,)))
    for _ in range(2):
        marked = cluster.do(MarkSucceeded("work", (0, 1, 3)))
    assert (marked["marked"], marked["counts"]["succeeded"], marked["held"]) == (3, 3, True)
    spec = batch(instances=6, parallelism=2)
    assert adopt(cluster, spec, running)["done"] == [running]
    assert adopt(cluster, spec, stray(cluster, "work.1.3.store-9-8"))["done"] == []
    resume(cluster)
    cluster.do(requests.Start("work"))
    cluster.report(Report.FINISHED, running)
    assert run_ranks(cluster) == [2, 5, 0]
    assert states(cluster, "work") == states(cluster, "load") == ["succeeded"]


@pytest.mark.parametrize("keys", [{}, {"gang": True}], ids=["plain", "gang"])
def test_marking_the_last_failed_rank_lets_the_chain_go_on_once(cluster, keys):
    cluster.apply(batch("load", after=["work"]))
    cluster.apply(batch(instances=2, **keys))
    run_ranks(cluster, failing={0, 1})
    assert "no rank 2" in refusal(cluster, MarkSucceeded("work", (2,)))
    if keys:
        assert "as a whole" in refusal(cluster, MarkSucceeded("work", (0,)))
    else:
        assert cluster.do(MarkSucceeded("work", (0,)))["failed_ranks"] == [1]
    for _ in range(2):
        cluster.do(MarkSucceeded("work", (0, 1)))
    work(cluster)
    assert states(cluster, "work") == ["succeeded"]
    assert states(cluster, "load") == ["skipped", "succeeded"]
