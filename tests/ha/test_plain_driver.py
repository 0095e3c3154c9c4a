"""The scheduler driver without `zk=`, against a scripted master: pymesos's API, minus its traps."""

import signal
import subprocess
import sys
import threading

import addict
import pytest

from hasched.errors import InvalidInput, Unavailable
from hasched.ha import MesosSchedulerDriver, Scheduler, decode_data, encode_data
from hasched.local.processes import wait_for
from tests.ha.json_master import JsonMaster
from tests.ha.recorder import Recorder

A, B = {"value": "a"}, {"value": "b"}
UUID = encode_data(bytes(range(16)))
FILTERS = {"refuse_seconds": 1}
# Mesos ignores fields that it does not know, and takes one value for a list.
TASK = {"name": "é", "task_id": A, "agent_id": B, "new": 2**63 - 1, "resources": {"name": "cpus"}}
LAUNCH = {"type": "LAUNCH", "launch": {"task_infos": [TASK]}}
STATUS = {"task_id": A, "agent_id": B, "state": "TASK_RUNNING", "uuid": UUID, "new": [{"x": 1}]}
OPERATION = {"operation_id": A, "agent_id": B}
OPERATION_STATUS = OPERATION | {"state": "OPERATION_FINISHED", "uuid": {"value": UUID}}

# A method and its arguments, and the type and body of the call that it sends.
CALLS = [
    ("launchTasks", (A, [TASK]), "ACCEPT", {"offer_ids": [A], "operations": [LAUNCH]}),
    ("launchTasks", ([A, B], [], FILTERS), "DECLINE", {"offer_ids": [A, B], "filters": FILTERS}),
    (
        "acceptOffers",
        ([A], [{"type": "NEW"}, LAUNCH], FILTERS),
        "ACCEPT",
        {"offer_ids": [A], "operations": [{"type": "NEW"}, LAUNCH], "filters": FILTERS},
    ),
    ("acceptOffers", (A, []), "DECLINE", {"offer_ids": [A]}),
    ("declineOffer", (addict.Dict(A),), "DECLINE", {"offer_ids": [A]}),
    ("acceptInverseOffers", (A,), "ACCEPT_INVERSE_OFFERS", {"inverse_offer_ids": [A]}),
    (
        "declineInverseOffer",
        ([A, B], FILTERS),
        "DECLINE_INVERSE_OFFERS",
        {"inverse_offer_ids": [A, B], "filters": FILTERS},
    ),
    ("reviveOffers", (), "REVIVE", {}),
    ("reviveOffers", ({"r"},), "REVIVE", {"roles": ["r"]}),
    ("suppressOffers", (), "SUPPRESS", {}),
    ("suppressOffers", (["r", "s"],), "SUPPRESS", {"roles": ["r", "s"]}),
    ("killTask", (A,), "KILL", {"task_id": A}),
    ("reconcileTasks", ([],), "RECONCILE", {"tasks": []}),
    ("reconcileTasks", ([{"task_id": A}],), "RECONCILE", {"tasks": [{"task_id": A}]}),
    ("reconcileTasks", ([STATUS],), "RECONCILE", {"tasks": [{"task_id": A, "agent_id": B}]}),
    (
        "reconcileOperations",
        ([OPERATION_STATUS],),
        "RECONCILE_OPERATIONS",
        {"operations": [OPERATION]},
    ),
    (
        "acknowledgeStatusUpdate",
        (STATUS,),
        "ACKNOWLEDGE",
        {"task_id": A, "agent_id": B, "uuid": UUID},
    ),
    (
        "acknowledgeOperationStatusUpdate",
        (OPERATION_STATUS,),
        "ACKNOWLEDGE_OPERATION_STATUS",
        OPERATION | {"uuid": UUID},
    ),
    (
        "sendFrameworkMessage",
        (A, B, "aGk="),
        "MESSAGE",
        {"executor_id": A, "agent_id": B, "data": "aGk="},
    ),
    ("requestResources", ([{"agent_id": B}],), "REQUEST", {"requests": [{"agent_id": B}]}),
]

# An event's type and body, and the callback and arguments that it causes.
EVENTS = [
    ("HEARTBEAT", None, "processHeartBeat", []),
    ("OFFERS", {"offers": [{"id": A, "new": 1}]}, "resourceOffers", [[{"id": A, "new": 1}]]),
    ("RESCIND", {"offer_id": A}, "offerRescinded", [A]),
    ("INVERSE_OFFERS", {"inverse_offers": [{"id": A}]}, "inverseOffers", [[{"id": A}]]),
    ("RESCIND_INVERSE_OFFER", {"inverse_offer_id": A}, "inverseOfferRescinded", [A]),
    ("UPDATE", {"status": STATUS}, "statusUpdate", [STATUS]),
    (
        "UPDATE_OPERATION_STATUS",
        {"status": OPERATION_STATUS},
        "operationStatusUpdate",
        [OPERATION_STATUS],
    ),
    (
        "MESSAGE",
        {"executor_id": A, "agent_id": B, "data": "aGk="},
        "frameworkMessage",
        [A, B, "aGk="],
    ),
    ("FAILURE", {"agent_id": B}, "slaveLost", [B]),
    ("FAILURE", {"executor_id": A, "agent_id": B, "status": 9}, "executorLost", [A, B, 9]),
    ("ERROR", {"message": "oops"}, "error", ["oops"]),
]


@pytest.fixture
def master():
    master = JsonMaster()
    yield master
    master.close()


@pytest.fixture
def make_driver(master):
    drivers = []

    def make_driver(scheduler, framework=(), **options):
        framework = {"name": "n", "user": "u", **dict(framework)}
        drivers.append(MesosSchedulerDriver(scheduler, framework, master.address, **options))
        return drivers[-1]

    yield make_driver
    for driver in drivers:
        driver.abort()


@pytest.fixture
def start(make_driver):
    def start(hooks=(), **options):
        driver = make_driver(scheduler := Recorder(Scheduler, **dict(hooks)), **options)
        driver.start()
        scheduler.next("registered")
        return driver, scheduler

    return start


def test_each_method_sends_its_call_untouched(master, start):
    driver, _ = start()
    for method, arguments, _, _ in CALLS:
        getattr(driver, method)(*arguments)
    master.call("REQUEST")
    assert master.calls[1:] == [
        {"type": kind, "framework_id": {"value": "new"}, kind.lower(): body}
        for _, _, kind, body in CALLS
    ]


@pytest.mark.parametrize("use_addict", [False, True])
def test_each_event_reaches_its_callback_untouched(master, start, use_addict):
    _, scheduler = start(use_addict=use_addict)
    master.emit("FROM_A_LATER_RELEASE", {})
    for kind, body, callback, arguments in EVENTS:
        master.emit(kind, body)
        received = scheduler.next(callback)
        assert received == arguments
        messages = received[0] if callback.endswith("Offers") else received
        kinds = {type(message) for message in messages if isinstance(message, dict)}
        assert kinds <= {addict.Dict if use_addict else dict}


def test_attributes_follow_the_subscription(master, make_driver):
    framework = addict.Dict(name="n", user="u", roles="r", new=1)
    scheduler = Recorder(Scheduler)
    # task_processing passes these by name.
    driver = MesosSchedulerDriver(
        sched=scheduler,
        framework=framework,
        master_uri=master.address,
        use_addict=True,
        implicit_acknowledgements=False,
        principal="p",
        secret=None,
        failover=True,
    )
    assert (driver.aborted, driver.connected) == (True, False)
    assert not any([driver.framework_id, driver.master, driver.version])
    driver.start()
    framework_id, info = scheduler.next("registered")
    assert (framework_id.value, info.hostname, info.port) == ("new", "127.0.0.1", master.port)
    assert (driver.aborted, driver.connected, driver.framework_id) == (False, True, "new")
    assert (driver.master, driver.version) == (master.address, "1.11.0")
    sent = master.call("SUBSCRIBE")["subscribe"]["framework_info"]
    assert driver.framework == sent | {"id": {"value": "new"}}
    assert (sent["roles"], sent["new"]) == ("r", 1)
    assert sent["capabilities"] == [{"type": "GPU_RESOURCES"}]
    driver.stop(failover=True)
    assert driver.join() is None
    assert (driver.aborted, driver.connected, driver.framework_id) == (True, False, "new")


def test_bytes_are_base64_text():
    assert encode_data(b"\xff" * 100) == "/" * 133 + "w=="
    assert decode_data("aGk=") == b"hi"


def test_the_implicit_acknowledgement_follows_the_callback(master, start):
    def status_update(driver, status):
        driver.killTask(status.pop("task_id"))  # A callback may change what it is given.

    start({"statusUpdate": status_update})
    master.emit("UPDATE", {"status": {"task_id": B, "state": "TASK_LOST"}})  # needs none
    master.emit("UPDATE", {"status": STATUS})
    master.emit("UPDATE_OPERATION_STATUS", {"status": OPERATION_STATUS})
    master.call("ACKNOWLEDGE_OPERATION_STATUS")
    assert master.types()[1:-1] == ["KILL", "KILL", "ACKNOWLEDGE"]
    assert master.call("ACKNOWLEDGE")["acknowledge"]["task_id"] == A


def test_explicit_acknowledgements_are_left_to_the_framework(master, start):
    driver, scheduler = start(implicit_acknowledgements=False)
    master.emit("UPDATE", {"status": STATUS})
    master.emit("HEARTBEAT")
    scheduler.first("processHeartBeat")
    driver.reviveOffers()
    master.call("REVIVE")
    assert master.types() == ["SUBSCRIBE", "REVIVE"]


def test_calls_from_many_threads_all_arrive_in_each_threads_order(master, start):
    driver, _ = start()

    def kill_many(name):
        for number in range(100):
            driver.killTask({"value": name, "number": number})

    for name in "abcd":
        threading.Thread(target=kill_many, args=[name]).start()
    master.call("KILL", 400)
    ids = [call["kill"]["task_id"] for call in master.calls[1:]]
    for name in "abcd":
        assert [each["number"] for each in ids if each["value"] == name] == list(range(100))


def test_a_call_that_is_not_json_raises_in_the_caller(start):
    driver, _ = start()
    with pytest.raises(TypeError, match="bytes"):
        driver.sendFrameworkMessage(A, B, b"not encoded")


def test_launches_that_were_under_way_are_reconciled_until_mesos_answers(master, start):
    driver, scheduler = start()
    driver.launchTasks(A, [TASK | {"task_id": {"value": name}} for name in ("heard", "arrived")])
    master.emit("UPDATE", {"status": STATUS | {"task_id": {"value": "heard"}}})
    master.call("ACKNOWLEDGE")
    scheduler.next("statusUpdate")
    driver.launchTasks(A, [TASK, TASK | {"task_id": {"value": 7}}])
    master.call("ACCEPT", 2)
    master.end_stream()
    scheduler.first("reregistered")
    master.emit("HEARTBEAT")
    asked = master.call("RECONCILE")["reconcile"]["tasks"]
    assert asked == [{"task_id": {"value": name}, "agent_id": B} for name in ("arrived", "a")]

    answer = {"reason": "REASON_RECONCILIATION", "message": "Reconciliation"}
    master.emit("UPDATE", {"status": answer | asked[0] | {"state": "TASK_FINISHED"}})
    master.emit("HEARTBEAT")
    assert master.call("RECONCILE", 2)["reconcile"]["tasks"] == asked[1:]
    master.emit("UPDATE", {"status": answer | asked[1] | {"state": "TASK_LOST"}})
    # The task that arrived gets its real update later, and must not seem to finish twice.
    [status] = scheduler.first("statusUpdate")
    assert (status["task_id"], status["state"]) == (A, "TASK_LOST")
    assert "The launch's subscription ended" in status["message"]


def test_a_launch_that_mesos_cannot_read_ends_its_tasks_and_frees_its_offer(master, start):
    driver, scheduler = start()
    master.refused_types.add("ACCEPT")
    driver.launchTasks(B, [TASK])
    [status] = scheduler.next("statusUpdate")
    assert (status["task_id"], status["state"]) == (A, "TASK_ERROR")
    assert "ACCEPT was answered 400: Not a valid call" in status["message"]
    assert master.call("DECLINE")["decline"] == {"offer_ids": [B]}
    assert master.types().count("SUBSCRIBE") == 1


@pytest.mark.parametrize("sched", [None, "Render", lambda needed: None])
def test_what_is_no_scheduler_is_refused_at_once(sched):
    with pytest.raises(InvalidInput, match="sched must be a scheduler"):
        MesosSchedulerDriver(sched, {}, "127.0.0.1:1")


def test_a_launch_without_a_subscription_is_reported_as_lost(master, start):
    driver, scheduler = start()
    master.refused_types.add("SUBSCRIBE")
    master.end_stream()
    scheduler.next("disconnected")
    driver.launchTasks(A, [TASK])
    [status] = scheduler.first("statusUpdate")
    assert (status["task_id"], status["state"]) == (A, "TASK_LOST")


def test_a_heartbeat_callback_may_lack_the_driver(master, make_driver):
    beat = threading.Event()

    class LikeDpark(Scheduler):
        def processHeartBeat(self):  # noqa: N802
            beat.set()

    make_driver(LikeDpark()).start()
    master.call("SUBSCRIBE")
    master.emit("HEARTBEAT")
    assert beat.wait(60)


@pytest.mark.parametrize("uri", ["", "host:port", "ftp://host", "user:secret@host"])
def test_a_bad_master_is_refused_at_once(uri):
    with pytest.raises(InvalidInput, match="master_uri"):
        MesosSchedulerDriver(Scheduler(), {}, uri)


def test_run_raises_when_no_subscription_comes_in_time(master, make_driver):
    master.refused_types.add("SUBSCRIBE")
    with pytest.raises(Unavailable, match=r"no subscription to Mesos in 0\.5 s"):
        make_driver(Scheduler(), timeout=0.5).run()


# Stopping


def test_stop_sends_the_last_calls_and_then_removes_the_framework(master, start):
    def finish(driver):
        driver.killTask(A)
        driver.stop()

    driver, _ = start({"processHeartBeat": finish})
    master.emit("HEARTBEAT")
    driver.join()
    assert master.types() == ["SUBSCRIBE", "KILL", "TEARDOWN"]
    assert driver.framework_id is None


def test_the_update_that_stops_a_framework_is_still_acknowledged(master, start):
    driver, _ = start({"statusUpdate": lambda driver, _: driver.stop(failover=True)})
    master.emit("UPDATE", {"status": STATUS})
    driver.join()
    assert master.types() == ["SUBSCRIBE", "ACKNOWLEDGE"]


def test_a_driver_can_run_again_under_its_id(master, start):
    driver, _ = start()
    driver.abort()
    driver.join()
    driver.start()
    assert master.call("SUBSCRIBE", 2)["framework_id"] == {"value": "new"}
    assert master.types() == ["SUBSCRIBE"] * 2


def test_a_framework_that_another_program_took_over_is_left_to_it(master, start):
    driver, scheduler = start()
    master.emit("ERROR", {"message": "Framework failed over"})
    assert scheduler.next("error") == ["Framework failed over"]
    driver.join()
    assert master.types() == ["SUBSCRIBE"]


# pymesos's traps


def test_an_exception_in_a_callback_neither_acknowledges_nor_tears_down(master, start):
    driver, _ = start({"statusUpdate": lambda *_: 1 / 0})
    master.emit("UPDATE", {"status": STATUS})
    with pytest.raises(ZeroDivisionError):
        driver.join()
    assert master.types() == ["SUBSCRIBE"]


def test_a_preset_id_gets_registered(master, start):
    driver, _ = start(framework={"id": A})
    subscribe = master.call("SUBSCRIBE")
    assert subscribe["framework_id"] == subscribe["subscribe"]["framework_info"]["id"] == A
    assert driver.framework_id == "a"


def test_tasks_outlive_a_long_absence_unless_the_framework_says_otherwise(make_driver):
    assert make_driver(Scheduler()).framework["failover_timeout"] >= 24 * 3600
    assert make_driver(Scheduler(), {"failover_timeout": 0}).framework["failover_timeout"] == 0


def test_a_silent_connection_is_replaced(master, start):
    master.heartbeat_s = 0.1
    driver, scheduler = start()
    master.heartbeat_s = 600
    scheduler.next("disconnected")
    scheduler.next("reregistered")
    wait_for(lambda: driver.connected, "the new subscription")
    assert master.call("SUBSCRIBE", 2)["framework_id"] == {"value": "new"}


PROGRAM = """
import atexit, signal, sys, threading
from hasched.ha import MesosSchedulerDriver, Scheduler
subscribed = threading.Event()
class Framework(Scheduler):
    def registered(self, *_):
        subscribed.set()
driver = MesosSchedulerDriver(Framework(), dict(name="n", user="u"), sys.argv[1])
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may have ignored it
handlers = list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM)))
driver.start()
subscribed.wait()
assert handlers == list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM)))
"""
ENDINGS = {
    "an exit right after stop": ("driver.stop()", 0, True),
    "Ctrl-C": (
        "try: signal.raise_signal(signal.SIGINT)\nfinally: driver.stop(); driver.join()",
        -signal.SIGINT,
        False,
    ),
    "stop in a signal handler": (
        "signal.signal(15, lambda *_: driver.stop()); signal.raise_signal(15); driver.join()",
        0,
        False,
    ),
    "stop in a handler that first resets itself": (
        "def handle(number, frame): signal.signal(15, signal.SIG_DFL); driver.stop()\n"
        "signal.signal(15, handle); signal.raise_signal(15); driver.join()",
        0,
        False,
    ),
    "teardown after Ctrl-C": (
        "interrupt = threading.Timer(0.1, signal.pthread_kill, (threading.get_ident(), 2))\n"
        "try: interrupt.start(); driver.run()\nexcept KeyboardInterrupt: driver.teardown()",
        0,
        True,
    ),
    "teardown at exit": ("atexit.register(driver.teardown)", 0, True),
    "a crash with stop at exit": ("atexit.register(driver.stop); 1 / 0", 1, False),
}


@pytest.mark.parametrize(("ending", "status", "tears_down"), ENDINGS.values(), ids=ENDINGS)
def test_only_a_deliberate_stop_tears_the_framework_down(master, ending, status, tears_down):
    command = [sys.executable, "-c", PROGRAM + ending, master.address]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == status, result.stderr
    assert "AssertionError" not in result.stderr
    assert master.types() == ["SUBSCRIBE", *["TEARDOWN"] * tears_down]
