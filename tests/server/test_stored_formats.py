"""Stores written by earlier releases still open, and what later ones add is kept."""

import base64
import json
from pathlib import Path

from hasched.api.routes.answers import V1
from hasched.ha.election.election import Election
from hasched.ha.log.layout import Identity, Store
from hasched.ha.log.log import Log
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Cluster, Job, Rank, Receipt, Run
from hasched.proto.store_pb2 import Batch, Candidate, Change, Heartbeat, Signal, Term
from hasched.scheduler.commands.dispatch import Submission
from hasched.scheduler.memory.prerequisites import Policy
from hasched.scheduler.model import requests
from hasched.scheduler.model.limits import Limits
from hasched.scheduler.model.state import State
from hasched.scheduler.scheduler import Scheduler
from tests.ha.log.writer import Writer
from tests.scheduler.driver import service

GOLDEN = Path(__file__).parents[1] / "golden"
FUTURE_FIELD = b"\xa0\x06\x07"  # field 100, with the value 7
FUTURE_TABLE = 99


def restore_golden(operator, zk, root, format=1):
    """In format 1, entries 3 to 5 hold one commit, and 6 begins one that was never finished."""
    for path, node in json.loads((GOLDEN / f"store-format-{format}.json").read_text()).items():
        data = base64.b64decode(node["data"])
        operator.create(root + path, data, makepath=True)
        for _ in range(node["version"]):
            operator.set(root + path, data)
    return Store(zk, root)


async def test_format_1_opens_with_every_record_as_it_was_written(operator, zk, address):
    log = await Log.load(restore_golden(operator, zk, address.path), State())
    state = log.state
    assert (log.identity, log.position) == (Identity("5ca1ab1e", "framework-2"), 7)
    assert state.cluster == Cluster(
        paused=True, halted=True, generation=1, framework_id="framework-2"
    )
    assert state.jobs == {
        "web": Job(
            name="web",
            version=3,
            instances=2,
            stopped=True,
            deleting=True,
            created_at=10.5,
            updated_at=11.5,
        ),
        "work": Job(
            name="work",
            batch=True,
            version=1,
            instances=9,
            runs=4,
            created_at=20.5,
            updated_at=21.5,
        ),
    }
    assert state.runs == {
        "work/4": Run(
            job="work",
            number=4,
            version=1,
            size=9,
            opened=6,
            succeeded=3,
            failed=2,
            stop_reason=records.RUN_STOPPED,
            launched=True,
            started_at=30.5,
            ended_at=31.5,
        )
    }
    assert state.ranks == {
        "work/4/5": Rank(
            job="work",
            run=4,
            index=5,
            holder="work.4.5.5ca1ab1e-1-7",
            attempts=3,
            failures=2,
            failed_version=1,
            not_before=40.5,
        )
    }
    assert state.attempts == {
        "work.4.5.5ca1ab1e-1-7": Attempt(
            id="work.4.5.5ca1ab1e-1-7",
            job="work",
            run=4,
            rank=5,
            number=3,
            version=1,
            agent_id="agent-1",
            host="host-1",
            agent_url="http://127.0.0.1:5051",
            ports=[Attempt.Port(name="http", number=31000)],
            master_id="master-1",
            epoch=1,
            stream=2,
            generation=1,
            stop_reason=records.RETURNED,
            state=Attempt.FAILED,
            reason=records.TIMED_OUT,
            message="zu spät",
            exit_code=-9,
            may_have_started=True,
            lingering=True,
            update_uuids=[b"\x00\x01", b"\xff"],
            launched_at=50.5,
            started_at=51.5,
            unreachable_at=52.5,
            ended_at=53.5,
        )
    }
    assert state.receipts == {"key-1": Receipt(fingerprint=b"\x01", status=201, body=b"{}")}
    assert sorted(state.versions) == ["web/3", "work/1"]
    assert state.index.jobs["web"].spec(3).command == "serve"
    assert (
        dict(state.index.jobs["work"].spec(1)).items()
        >= {
            "name": "work",
            "kind": "batch",
            "instances": 9,
            "command": ("compute", "$(PORT_HTTP)"),
            "resources": {"cpus": 0.5, "mem": 1024, "watts": 40},
            "ports": {"http": None, "admin": 31005},
            "env": {"A": "1"},
            "labels": {"team": "a"},
            "parallelism": 3,
            "retries": 2,
            "timeout": 90,
            "replace_after": "never",
            "stop_grace": 5,
        }.items()
    )


async def test_format_1_shows_its_election_and_takes_a_new_leader(operator, zk, address):
    store = restore_golden(operator, zk, address.path)
    election_state = await Election(store, Candidate()).election_state(lambda: None)
    leader = Candidate(start_id="start-b", name="b", url="http://127.0.0.1:8002", version="0.1.0")
    assert (election_state.epoch, election_state.leader) == (2, leader)
    assert election_state.term == Term(
        store_id="5ca1ab1e",
        leader=leader,
        leader_node="c-0000000001",
        signal=Signal.SILENCE,
        deposed_start_id="start-a",
        needless_crashes=1,
        needless_silences=2,
    )
    assert election_state.heartbeat == Heartbeat(
        epoch=2,
        position=7,
        subscribed=True,
        mesos_error="none",
        strays=3,
        successor_start_id="start-c",
    )

    writer = await Writer.take_over(store)
    await writer.commit(later=b"1")
    assert await writer.compact()
    assert list((await Log.load(store, State())).state.export()) == list(writer.log.state.export())


async def test_unknown_fields_and_tables_survive_an_edit_and_a_snapshot(store):
    newer = await Writer.take_over(store)
    scheduler = Scheduler(newer.log.state, newer.log.identity, 1, Limits(), Policy())
    scheduler.step(
        1.0, [Submission(requests.Request(requests.Apply("web", service()), "key-1"), V1)]
    )
    batch = newer.log.state.uncommitted()
    for change in batch.changes:
        change.record += FUTURE_FIELD
    kept = Change(table=FUTURE_TABLE, key="kept", record=b"\xffnot even protobuf")
    batch.changes.extend([kept, Change(table=FUTURE_TABLE, key="deleted", record=b"")])
    await newer.log.append(newer.fence, batch)
    await newer.log.append(newer.fence, Batch(changes=[Change(table=FUTURE_TABLE, key="deleted")]))

    older = await Writer.take_over(store)
    scheduler = Scheduler(older.log.state, older.log.identity, 2, Limits(), Policy())
    scheduler.step(2.0, [Submission(requests.Request(requests.Scale("web", 5), "key-2"), V1)])
    await older.commit()
    assert await older.compact()

    state = (await Log.load(store, State())).state
    assert state.jobs["web"].instances == 5
    assert state.jobs["web"].SerializeToString().endswith(FUTURE_FIELD)
    assert [row for row in state.export() if row.table == FUTURE_TABLE] == [kept]
