"""The calls that Mesos gets, and above all each task's part of an offer."""

import pytest

from hasched.ha.tasks.calls import Acknowledge, Kill, Reconcile, ShutDownExecutor
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.scheduler_pb2 import Call
from hasched.scheduler.mesos.offers import original_of, read_offer
from hasched.scheduler.mesos.outgoing import subscribe_call
from hasched.scheduler.model import effects
from tests.scheduler.mesos.launches import (
    FRAMEWORK,
    ROOMY,
    launch,
    share,
    tasks_from,
    translate,
    variables,
)
from tests.scheduler.mesos.offers import RESERVED, offer, ports, scalar


def test_tasks_share_split_resources_and_use_up_the_reserved_ones_first():
    offered = offer(
        scalar("cpus", 9, revocable={}),
        scalar("cpus", 1),
        scalar("cpus", 0.3, reservations=RESERVED),
        scalar("mem", 1024),
    )
    tasks = tasks_from(offered, *(launch(rank, resources={"cpus": 0.2}) for rank in range(3)))

    assert [share(task, "cpus") for task in tasks] == [
        [scalar("cpus", 0.2, reservations=RESERVED)],
        [scalar("cpus", 0.1, reservations=RESERVED), scalar("cpus", 0.1)],
        [scalar("cpus", 0.2)],
    ]


def test_each_port_is_taken_from_the_piece_that_offered_it():
    offered = offer(
        *ROOMY.resources[:2],
        ports((31000, 31000), (31007, 31009)),
        ports((80, 81), reservations=RESERVED),
    )
    [task] = tasks_from(offered, launch(assigned={"admin": 31008, "http": 80, "peer": 31000}))

    assert share(task, "ports") == [
        ports((80, 80), reservations=RESERVED),
        ports((31000, 31000), (31008, 31008)),
    ]
    announced = {port.name: port.number for port in task.discovery.ports.ports}
    assert announced == {"admin": 31008, "http": 80, "peer": 31000}


def merged(*parts):
    """Offers of one agent that came one after another, as they are held for a claim."""
    held = None
    for number, part in enumerate(parts):
        part.id.value = f"offer-{number}"
        latest = read_offer(part)
        if held:
            latest.merge(held)
        held = latest
    return held


def test_merged_offers_add_up_only_scalars_that_are_alike():
    whole_disk = scalar("disk", 50, disk={"source": {"type": "MOUNT", "mount": {"root": "/a"}}})
    first = offer(scalar("cpus", 1), scalar("cpus", 2, reservations=RESERVED), ports((80, 80)))
    second = offer(scalar("cpus", 0.5), whole_disk, ports((81, 81), reservations=RESERVED))
    third = offer(scalar("cpus", 4, reservations=RESERVED), scalar("cpus", 8, revocable={}))

    assert list(original_of(merged(first, second, third)).resources) == [
        scalar("cpus", 6, reservations=RESERVED),
        scalar("cpus", 8, revocable={}),
        scalar("cpus", 1.5),
        whole_disk,
        ports((81, 81), reservations=RESERVED),
        ports((80, 80)),
    ]
    assert first.resources[0] == scalar("cpus", 1)


def test_one_accept_names_all_merged_offers_and_a_task_takes_from_each():
    held = merged(
        offer(scalar("cpus", 0.1), scalar("mem", 64), ports((80, 80), reservations=RESERVED)),
        offer(scalar("cpus", 0.2), ports((31000, 31000))),
        offer(scalar("cpus", 1, reservations=RESERVED), scalar("mem", 64), ports((31001, 31001))),
    )
    wanted = launch(assigned={"a": 80, "b": 31000, "c": 31001}, resources={"cpus": 1.3, "mem": 128})
    [call] = translate([effects.Accept(held, [wanted])], FRAMEWORK, "framework", {})

    [task] = call.accept.operations[0].launch.task_infos
    assert sorted(each.value for each in call.accept.offer_ids) == ["offer-0", "offer-1", "offer-2"]
    assert share(task, "cpus") == [scalar("cpus", 1, reservations=RESERVED), scalar("cpus", 0.3)]
    assert share(task, "mem") == [scalar("mem", 128)]
    assert share(task, "ports") == [
        ports((80, 80), reservations=RESERVED),
        ports((31001, 31001)),
        ports((31000, 31000)),
    ]


def test_a_task_is_told_who_it_is():
    [task] = tasks_from(ROOMY, launch(3, {"admin-ui": 31001}, env={"MODE": "größer"}))

    assert variables(task.command) == {
        "MESOS_HTTP_COMMAND_EXECUTOR": "1",
        "MESOS_SUBSCRIPTION_BACKOFF_MAX": "250ms",
        "MODE": "größer",
        "HASCHED_JOB": "render",
        "HASCHED_RUN": "4",
        "HASCHED_RANK": "3",
        "HASCHED_SIZE": "10",
        "HASCHED_ATTEMPT": "2",
        "HASCHED_TASK_ID": "task-3",
        "HASCHED_HOST": "node-1",
        "PORT_ADMIN_UI": "31001",
    }
    assert task.command.user == "someone"


def test_a_task_is_told_of_its_time_its_services_and_its_gang():
    members = [launch(rank, {"peer": 31000 + rank, "ui": 31005 + rank}) for rank in range(2)]
    members[1].attempt.host = "::1"
    for member in members:
        member.gang = [member.attempt for member in members]
        member.scheduled_at, member.services = 1_800_000_000, {"HASCHED_SERVICE_DB__SQL": "db:1"}
    told = {
        "HASCHED_HOSTS": "node-1,::1",
        "HASCHED_PEERS": "node-1:31000,[::1]:31001",
        "HASCHED_SCHEDULED_AT": "2027-01-15T08:00:00Z",
        "HASCHED_SERVICE_DB__SQL": "db:1",
    }

    first, second = tasks_from(ROOMY, *members)
    assert told.items() <= variables(first.command).items() & variables(second.command).items()


def test_a_jobs_user_replaces_the_default():
    assert [task.command.user for task in tasks_from(ROOMY, launch(user="www"))] == ["www"]


def test_text_is_left_to_the_shell_and_a_list_has_its_known_names_expanded():
    words = ["serve", "--port=$(PORT_HTTP)", "$(date)", "$PORT_HTTP"]
    text, listed = tasks_from(
        ROOMY,
        launch(0, {"http": 31000}, command="echo $(PORT_HTTP)"),
        launch(1, {"http": 31001}, command=words),
    )

    assert text.command.arguments[4:] == ["/bin/sh", "-c", "echo $(PORT_HTTP)", "sh"]
    assert listed.command.arguments[4:] == ["serve", "--port=31001", "$(date)", "$PORT_HTTP"]


def test_env_can_rename_a_tasks_own_variables_and_nothing_else():
    env = {"AT": "$(HASCHED_HOST):$(PORT_HTTP)", "KEPT": "$(AT) $(PORT_X) $PORT_HTTP $(date)"}
    [task] = tasks_from(ROOMY, launch(assigned={"http": 31000}, ports=["http"], env=env))
    assert (env | {"AT": "node-1:31000"}).items() <= variables(task.command).items()


def test_mesos_ends_an_overdue_task_only_after_the_leader_could_have_given_it_its_grace():
    plain, limited = tasks_from(ROOMY, launch(0), launch(1, timeout="90s", stop_grace="1500ms"))

    assert not plain.HasField("max_completion_time")
    assert limited.max_completion_time.nanoseconds == (90 + 1.5 + 5) * 10**9
    assert limited.kill_policy.grace_period.nanoseconds == 1_500_000_000


def test_the_framework_subscribes_so_that_its_tasks_outlive_it():
    call = subscribe_call(FRAMEWORK, "framework")
    info = call.subscribe.framework_info

    assert call.framework_id.value == info.id.value == "framework"
    assert info.checkpoint
    assert info.failover_timeout >= 100 * 365 * 24 * 3600
    assert mesos.FrameworkInfo.Capability(type="PARTITION_AWARE") in info.capabilities


TASK, AGENT = {"value": "task"}, {"value": "agent"}
IDS = {"task_id": TASK, "agent_id": AGENT}
OPERATION = {"operation_id": {"value": "operation"}, "agent_id": AGENT}
ANSWER = {"inverse_offer_ids": [{"value": "offer"}], "filters": {"refuse_seconds": 60}}


@pytest.mark.parametrize(
    ("effect", "kind", "body"),
    [
        (Acknowledge("task", "agent", b"uuid"), "acknowledge", {**IDS, "uuid": b"uuid"}),
        (effects.Revive(["public"]), "revive", {"roles": ["public"]}),
        (effects.Suppress(["public"]), "suppress", {"roles": ["public"]}),
        (effects.AnswerInverseOffer("offer", True, 60), "accept_inverse_offers", ANSWER),
        (effects.AnswerInverseOffer("offer", False, 60), "decline_inverse_offers", ANSWER),
        (
            effects.SendMessage("task", "agent", b""),
            "message",
            {"executor_id": TASK, "agent_id": AGENT, "data": b""},
        ),
        (
            effects.AcknowledgeOperation("operation", "agent", b"uuid"),
            "acknowledge_operation_status",
            {**OPERATION, "uuid": b"uuid"},
        ),
        (
            effects.ReconcileOperation("operation", "agent"),
            "reconcile_operations",
            {"operations": [OPERATION]},
        ),
        (Kill("task", "agent"), "kill", IDS),
        (
            ShutDownExecutor("task", "agent"),
            "shutdown",
            {"executor_id": TASK, "agent_id": AGENT},
        ),
        (Reconcile([("task", "agent")]), "reconcile", {"tasks": [IDS]}),
        # Mesos refuses a RECONCILE with no body, even though an empty one is what is meant.
        (Reconcile([]), "reconcile", {}),
        (
            effects.Decline(["offer"], 120),
            "decline",
            {"offer_ids": [{"value": "offer"}], "filters": {"refuse_seconds": 120}},
        ),
    ],
)
def test_other_calls(effect, kind, body):
    expected = Call(type=kind.upper(), framework_id={"value": "framework"}, **{kind: body})
    assert translate([effect], FRAMEWORK, "framework", {}) == [expected]
