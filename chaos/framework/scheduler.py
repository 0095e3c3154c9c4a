"""The framework under test. It runs each rank of a `Plan` until that succeeds, and then stops.

It is written as a user would write it, and notes what it sees and does. Its records are in a dict
that each epoch starts afresh, or in `driver.state`:

    "ranks"      for each rank: its latest try, and whether it is "waiting", "launched" or "done"
    "task/ID"    the updates that the task has had, and whether it was killed in a callback
"""

from collections.abc import Callable, MutableMapping
from functools import partial
from typing import Any, Protocol

from chaos.framework import facts
from chaos.framework.plan import Plan, rank_and_try
from hasched.ha import Scheduler, SchedulerDriver, decode_data
from hasched.ha.dicts import Message

IN_DOUBT = ("TASK_UNREACHABLE", "TASK_UNKNOWN")
NOT_TERMINAL = ("TASK_STAGING", "TASK_STARTING", "TASK_RUNNING", "TASK_KILLING", *IN_DOUBT)
NEVER_STARTED = "The task never started"
# A callback that is about to raise writes this key and kills this task ID. Neither may show.
UNDONE = "undone"
GIVE_UP_AFTER_HEARTBEATS = 3


class PlannedFailure(Exception):
    pass


class UnknownTask(KeyError):
    """An update came about a task that this scheduler object has not launched."""


class Runtime(Protocol):
    """What differs between the simulator and a real process."""

    def record(self, kind: Callable[..., facts.SchedulerFact], *details: object) -> None: ...

    def later(self, action: Callable[[], None]) -> None:
        """Runs it soon, outside any callback."""

    def end_callback(self, driver: SchedulerDriver) -> None:
        """May take long, stop the driver or raise PlannedFailure."""

    def may_stop(self) -> bool: ...


class PlanScheduler(Scheduler):
    def __init__(self, plan: Plan, runtime: Runtime) -> None:
        self._plan = plan
        self._runtime = runtime
        self._memory: dict[str, Any] = {}
        self._offers: dict[str, Message] = {}
        self._heartbeats_in_doubt: dict[str, int] = {}

    def registered(self, driver: SchedulerDriver, frameworkId: Any, masterInfo: Any) -> None:
        self._runtime.record(facts.Registered)
        records = self._records(driver)
        records.setdefault("ranks", [{"try": 1, "is": "waiting"} for _ in self._plan.ranks])
        for number, rank in enumerate(records["ranks"]):
            if rank["is"] == "launched":
                task_id = f"{number}-try-{rank['try']}"
                if updates := records[f"task/{task_id}"]["updates"]:
                    self._follow(driver, task_id, updates[-1]["state"])
        self.reregistered(driver, masterInfo)

    def reregistered(self, driver: SchedulerDriver, masterInfo: Any) -> None:
        if self._plan.reconciles:
            driver.reconcileTasks([])
        self._end_callback(driver)

    def disconnected(self, driver: SchedulerDriver) -> None:
        self._offers.clear()

    def resourceOffers(self, driver: SchedulerDriver, offers: list[Message]) -> None:
        self._offers |= {offer["id"]["value"]: offer for offer in offers}
        self._use_offers(driver)
        self._end_callback(driver)

    def offerRescinded(self, driver: SchedulerDriver, offerId: Message) -> None:
        self._offers.pop(offerId["value"], None)
        self._end_callback(driver)

    def statusUpdate(self, driver: SchedulerDriver, status: Message) -> None:
        task_id, state = status["task_id"]["value"], status["state"]
        uuid = decode_data(status.get("uuid", "")).hex()
        is_answer = status.get("source") == "SOURCE_MASTER"
        identity = "" if is_answer else f"{state} at {status.get('timestamp')}"
        to_acknowledge = "" if self._plan.acknowledges == "implicitly" else uuid
        self._runtime.record(facts.UpdateDelivered, task_id, state, identity, to_acknowledge)
        if (task := self._records(driver).get(f"task/{task_id}")) is not None:
            task["updates"].append({"state": state, "identity": identity, "uuid": uuid})
            self._apply(driver, task_id, status)
        elif not self._plan.is_partition_aware:
            # One that replaces unreachable tasks cannot tell which IDs its predecessor used.
            raise UnknownTask(task_id)
        if to_acknowledge and self._plan.acknowledges == "from outside":
            self._runtime.later(partial(self._acknowledge, driver, status, uuid))
        elif to_acknowledge:
            self._acknowledge(driver, status, uuid)
        self._end_callback(driver)

    def processHeartBeat(self, driver: SchedulerDriver) -> None:
        for task_id, count in list(self._heartbeats_in_doubt.items()):
            self._heartbeats_in_doubt[task_id] = count + 1
            if count + 1 == GIVE_UP_AFTER_HEARTBEATS:
                self._kill(driver, task_id, gives_up=True)
                self._retry(driver, task_id, same_id=False)
        self._seek_offers(driver)  # Mesos can lose a REVIVE
        self._end_callback(driver)

    def _records(self, driver: SchedulerDriver) -> MutableMapping[str, Any]:
        return driver.state if self._plan.uses_state else self._memory

    def _end_callback(self, driver: SchedulerDriver) -> None:
        try:
            self._runtime.end_callback(driver)
        except PlannedFailure:
            self._records(driver)[UNDONE] = True
            driver.killTask({"value": UNDONE})
            raise
        is_done = all(rank["is"] == "done" for rank in self._records(driver)["ranks"])
        if is_done and self._runtime.may_stop():
            self._runtime.record(facts.WorkFinished)
            driver.stop()

    # Updates.

    def _apply(self, driver: SchedulerDriver, task_id: str, status: Message) -> None:
        number, attempt = rank_and_try(task_id)
        rank = self._records(driver)["ranks"][number]
        if rank != {"try": attempt, "is": "launched"}:
            return  # it was given up
        self._heartbeats_in_doubt.pop(task_id, None)
        if status["state"] in NOT_TERMINAL:
            self._follow(driver, task_id, status["state"])
            return
        if status["state"] == "TASK_FINISHED":
            rank["is"] = "done"
        else:
            was_dropped = status.get("message", "").startswith(NEVER_STARTED)
            was_dropped |= status.get("reason") == "REASON_INVALID_OFFERS"
            self._retry(driver, task_id, same_id=was_dropped and self._plan.reuses_dropped_ids)
        self._seek_offers(driver)

    def _follow(self, driver: SchedulerDriver, task_id: str, state: str) -> None:
        """For a task that has not ended."""
        if state in IN_DOUBT:
            self._heartbeats_in_doubt[task_id] = 0
        if (kill := self._kill_time(task_id)) == "from outside":
            self._runtime.later(partial(self._kill, driver, task_id))
        elif kill == "on update":
            self._kill_once(driver, task_id)

    def _retry(self, driver: SchedulerDriver, task_id: str, *, same_id: bool) -> None:
        number, attempt = rank_and_try(task_id)
        self._heartbeats_in_doubt.pop(task_id, None)
        self._records(driver)["ranks"][number] = {"try": attempt + (not same_id), "is": "waiting"}

    def _acknowledge(self, driver: SchedulerDriver, status: Message, uuid: str) -> None:
        self._runtime.record(facts.AcknowledgementRequested, uuid)
        driver.acknowledgeStatusUpdate(status)

    # Kills.

    def _kill_time(self, task_id: str) -> str | None:
        number, attempt = rank_and_try(task_id)
        return self._plan.ranks[number].kill if attempt == 1 else None

    def _kill_once(self, driver: SchedulerDriver, task_id: str) -> None:
        """Repeating the kill is left to the driver."""
        if not (task := self._records(driver)[f"task/{task_id}"])["killed"]:
            task["killed"] = True
            self._kill(driver, task_id)

    def _kill(self, driver: SchedulerDriver, task_id: str, *, gives_up: bool = False) -> None:
        self._runtime.record(facts.KillRequested, task_id, gives_up)
        driver.killTask({"value": task_id})

    # Offers.

    def _ranks_to_launch(self, driver: SchedulerDriver) -> list[int]:
        states = [rank["is"] for rank in self._records(driver)["ranks"]]
        waiting = [number for number, state in enumerate(states) if state == "waiting"]
        return waiting[: self._plan.at_once - states.count("launched")]

    def _seek_offers(self, driver: SchedulerDriver) -> None:
        self._use_offers(driver)
        if self._ranks_to_launch(driver):
            driver.reviveOffers()

    def _use_offers(self, driver: SchedulerDriver) -> None:
        if self._plan.launches_from_outside:
            self._runtime.later(partial(self._answer_offers, driver))
        else:
            self._answer_offers(driver)

    def _answer_offers(self, driver: SchedulerDriver) -> None:
        plan = self._plan
        for offer_id, offer in list(self._offers.items()):
            wanted = self._ranks_to_launch(driver)
            if not wanted and plan.spare_offers == "hold":
                return
            del self._offers[offer_id]
            cpus = sum(r["scalar"]["value"] for r in offer["resources"] if r["name"] == "cpus")
            if numbers := wanted[: int(cpus / plan.cpus)]:
                self._launch(driver, offer, numbers)
                continue
            is_for_long = plan.spare_offers == "decline for long"
            driver.declineOffer(offer["id"], {"refuse_seconds": 3600 if is_for_long else 2})
            if not wanted and plan.spare_offers == "suppress":
                driver.suppressOffers()

    def _launch(self, driver: SchedulerDriver, offer: Message, numbers: list[int]) -> None:
        records, tasks = self._records(driver), {}
        for number in numbers:
            (rank := records["ranks"][number])["is"] = "launched"
            info = self._plan.task_info(number, rank["try"], offer["agent_id"])
            tasks[task_id := info["task_id"]["value"]] = info
            records[f"task/{task_id}"] = {"updates": [], "killed": False}
            self._runtime.record(facts.LaunchRequested, task_id)
        driver.launchTasks(offer["id"], list(tasks.values()), {"refuse_seconds": 0})
        for task_id in tasks:
            if self._kill_time(task_id) == "at launch":
                self._kill_once(driver, task_id)
