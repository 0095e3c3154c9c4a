"""What a framework has stored keeps its meaning, the digests of its tasks' work included."""

import base64
import json
from pathlib import Path

from hasched.ha.driver.replicated.tables import FrameworkTables
from hasched.proto import driver_pb2
from hasched.proto.store_pb2 import Batch, Change
from tests.ha.driver.replicated.scripted import Recorder, Scripted

GOLDEN = json.loads((Path(__file__).parents[3] / "golden/framework-format-1.json").read_bytes())


def stored_tables():
    rows = [Change(table=t, key=k, record=base64.b64decode(row)) for t, k, row in GOLDEN["rows"]]
    tables = FrameworkTables()
    tables.apply(Batch(changes=rows))
    return tables


def test_a_new_leader_goes_on_from_the_stored_rows():
    framework = Scripted(Recorder(), implicit=False)
    framework.tables = stored_tables()
    framework.fail_over(Recorder())
    tasks = GOLDEN["tasks"]
    framework.do(lambda driver: driver.launchTasks({"value": "offer"}, tasks))
    assert framework.epoch.failure is None
    assert framework.launched == ["lost"]
    assert sorted(framework.scheduler.told) == [("finished", "FINISHED"), ("waiting", "FAILED")]
    assert dict(framework.state) == {"größe": {"done": [1, 2.5, None, "x"]}}


def test_every_field_is_in_some_row():
    tables = stored_tables()
    records = [*tables.frameworks.values(), *tables.launches.values(), *tables.items.values()]
    stored = {field.full_name for record in records for field, _ in record.ListFields()}
    messages = driver_pb2.DESCRIPTOR.message_types_by_name.values()
    assert stored == {field.full_name for message in messages for field in message.fields}
