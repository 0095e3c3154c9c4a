"""Every table, field, enum value and job key that has been stored keeps its meaning."""

import base64
import json
from pathlib import Path

import pytest
from google.protobuf import descriptor_pool, json_format

from hasched.ha.log.table import Table
from hasched.proto import records_pb2, secrets_pb2, webhooks_pb2
from hasched.proto.store_pb2 import Batch, Change
from hasched.scheduler.model.state import State
from hasched.spec.job import Job, parse_job

FILES = sorted((Path(__file__).parents[1] / "golden").glob("records-format-*.json"))
FORMATS = [json.loads(file.read_bytes()) for file in FILES]
ROWS, SPECS = ([each for golden in FORMATS for each in golden[key]] for key in ("rows", "specs"))
ENUMS = [each for golden in FORMATS for each in golden["enums"].items()]
MESSAGES = {
    name: getattr(module, name)
    for module in (records_pb2, secrets_pb2, webhooks_pb2)
    for name in module.DESCRIPTOR.message_types_by_name
}


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["kind"])
def test_a_row_opens_with_every_field_as_it_was_written(row):
    state = State()
    change = Change(table=row["table"], key="key", record=base64.b64decode(row["bytes"]))
    state.apply(Batch(changes=[change]))
    [record] = [t["key"] for t in vars(state).values() if isinstance(t, Table) and t]
    assert json_format.MessageToDict(record, preserving_proto_field_name=True) == row["fields"]


@pytest.mark.parametrize(("name", "stored"), ENUMS)
def test_no_enum_value_has_moved(name, stored):
    values = descriptor_pool.Default().FindEnumTypeByName(name).values
    assert {value.name: value.number for value in values}.items() >= stored.items()


def test_stored_specs_keep_their_normal_form_and_cover_every_key():
    assert [parse_job(spec).normal_form() for spec in SPECS] == SPECS
    assert {key for spec in SPECS for key in spec} == set(Job.model_fields)


def test_every_field_of_every_record_is_in_some_row():
    def names(message):
        for field, value in message.ListFields():
            yield field.full_name
            if field.message_type:
                for each in value if field.is_repeated else [value]:
                    yield from names(each)

    def declared(descriptors):
        for descriptor in descriptors:
            yield from (field.full_name for field in descriptor.fields)
            yield from declared(descriptor.nested_types)

    rows = [MESSAGES[row["kind"]].FromString(base64.b64decode(row["bytes"])) for row in ROWS]
    everything = declared(message.DESCRIPTOR for message in MESSAGES.values())
    assert set(everything) - {name for row in rows for name in names(row)} == set()


def test_every_table_has_a_row():
    assert {row["table"] for row in ROWS} == set(State().by_number)
