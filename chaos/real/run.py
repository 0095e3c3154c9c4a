"""One run from start to verdict: work and faults, healing, the saved history, and the judge."""

import random
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from chaos.framework import promises
from chaos.framework.program import PLAN_FILE
from chaos.history import Asked, FaultLanded, History, TaskStarted
from chaos.judge import Judgement, judge
from chaos.real.catalogue import Scenario
from chaos.real.clients import Clients
from chaos.real.cluster import Cluster
from chaos.real.driver.cluster import FrameworkCluster
from chaos.real.driver.stage import FrameworkStage, plan_in_waves
from chaos.real.ending import Ending
from chaos.real.reporting.report import render_report
from chaos.real.stage import Stage
from chaos.real.task_log import TaskLog
from chaos.workload import Client, Mix
from hasched.errors import HaschedError, InvalidInput

_MEAN_PAUSE_S = 0.4
# Real Mesos starts an executor for each task, which costs a hundred times what the task does.
_MEAN_PAUSE_ON_REAL_MESOS_S = 2.0


@dataclass(frozen=True)
class Outcome:
    history: History
    judgement: Judgement
    report: Path


class Run:
    def __init__(
        self,
        scenario: Scenario,
        directory: Path,
        *,
        seed: int,
        mesos_bin: Path | None = None,
        show: Callable[[str], None] = print,
    ) -> None:
        self._scenario = scenario
        self._directory = directory.absolute()
        self._seed = seed
        self._mesos_bin = mesos_bin
        self._show = show
        self._history = History()
        self._shortcomings: list[str] = []
        self._began_at = time.time()

    def carry_out(self) -> Outcome:
        try:
            self._directory.mkdir(0o700, parents=True)
        except OSError as error:
            raise InvalidInput(f"Cannot create {self._directory}: {error.strerror}.") from None
        saved = self._directory / "history.jsonl"
        try:
            self._record()
        finally:
            self._history.save(saved)
        history = History.load(saved)
        judgement = (judge if self._scenario.uses_state is None else promises.judge)(history)
        judgement = replace(judgement, shortcomings=[*self._shortcomings, *judgement.shortcomings])
        mesos = "real Mesos" if self._mesos_bin else "the stand-in for Mesos"
        setting = f"{self._scenario.summary} Seed {self._seed}, on {mesos}."
        report = self._directory / "report.html"
        page = render_report(self._scenario.name, setting, history, judgement, self._began_at)
        report.write_text(page, "utf-8")
        return Outcome(history, judgement, report)

    def _record(self) -> None:
        self._progress("starting ZooKeeper, Mesos and the replicas")
        history, has_driver = self._history, self._scenario.uses_state is not None
        cluster = (FrameworkCluster if has_driver else Cluster)(
            self._directory,
            history,
            mesos_bin=self._mesos_bin,
            takeover_after_s=self._scenario.takeover_after_s,
        )
        task_log = TaskLog(self._directory / "tasks.log", history)
        if isinstance(cluster, FrameworkCluster):
            self._run_framework(cluster, task_log)
        else:
            self._run_jobs(cluster, task_log)
        self._shortcomings += dict.fromkeys(cluster.network.errors)
        if (since := cluster.observer.overtaken_at) is not None:
            # Without the entries, everything after them would look as if it was never stored.
            self._history = History(fact for fact in history.facts if fact.at < since)
            self._shortcomings.append("compaction overtook the observer, so the history ends early")

    def _run_jobs(self, cluster: Cluster, task_log: TaskLog) -> None:
        history, rng = self._history, random.Random(self._seed)
        with (
            cluster,
            task_log,
            Clients([r.url for r in cluster.replicas], history, rng.getrandbits(64)) as clients,
        ):
            pause_s = _MEAN_PAUSE_ON_REAL_MESOS_S if self._mesos_bin else _MEAN_PAUSE_S
            for number in range(self._scenario.clients):
                own, mix = random.Random(rng.getrandbits(64)), Mix(task_log.command)
                clients.start(Client(f"c{number}", own, mix, task_log.live_tasks), pause_s)
            stage = Stage(cluster, clients, task_log, rng.getrandbits(64), self._announce)
            with self._noting("the scenario did not reach its end"):
                if self._scenario.clients:
                    stage.until(lambda: history.of(TaskStarted), "the first task")
                self._scenario.script(stage)
            with self._noting("the cluster did not recover"):
                self._progress("healing")
                cluster.heal()
                self._progress("waiting for the jobs to settle, then restarting every replica")
                Ending(cluster, clients, task_log).settle()
            with self._noting("the scenario's own work was not taken"):
                stage.confirm_requests()

    def _run_framework(self, cluster: FrameworkCluster, task_log: TaskLog) -> None:
        folder, history = self._directory, self._history
        plan = plan_in_waves(folder, task_log.command, uses_state=bool(self._scenario.uses_state))
        (folder / PLAN_FILE).write_text(plan.to_json())
        history.add(plan.fact(time.time()))
        with task_log, cluster:
            stage = FrameworkStage(cluster, task_log, self._seed, self._announce)
            with self._noting("the scenario did not reach its end"):
                stage.wait_for_wave()
                self._scenario.script(stage)
            with self._noting("the cluster did not recover"):
                self._progress("healing")
                cluster.heal()
                self._progress("waiting for the framework to finish")
                stage.finish()
        for fact in cluster.frameworks_own_facts().facts:
            history.add(fact)

    @contextmanager
    def _noting(self, shortcoming: str) -> Iterator[None]:
        """What was recorded up to a failure is still worth judging."""
        try:
            yield
        except Exception as error:
            if not isinstance(error, HaschedError):
                self._show(traceback.format_exc())
            self._shortcomings.append(f"{shortcoming}: {error}")
            self._progress(self._shortcomings[-1])

    def _announce(self, fault: FaultLanded) -> None:
        lasted = f" for {fault.lasts_s:.1f} s" if fault.lasts_s else ""
        # A lasting fault is announced at its end, but dated from its start, as in the report.
        self._progress(f"{fault.name}: {fault.target}{lasted}", fault.at)

    def _progress(self, text: str, at: float | None = None) -> None:
        requests, tasks = (len(self._history.of(kind)) for kind in (Asked, TaskStarted))
        elapsed = (time.time() if at is None else at) - self._began_at
        self._show(f"{elapsed:7.1f} s {requests:5} requests {tasks:5} tasks   {text}")
