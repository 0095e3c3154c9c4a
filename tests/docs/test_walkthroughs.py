"""Each command of the tutorials and the guides runs, and prints what the page shows."""

import re

import pytest

from hasched import Client
from tests.docs.reader import Reader
from tests.docs.transcript import DOCS, GUIDES, TUTORIALS, Command


@pytest.fixture
def reader(tmp_path):
    with Reader(tmp_path) as reader:
        yield reader


def test_each_tutorial_has_a_test():
    assert TUTORIALS
    assert [page for page in TUTORIALS if f"test_{page.stem}_tutorial" not in globals()] == []


def test_output_may_differ_in_ids_and_ages_but_not_in_counts():
    command = Command("hasched jobs", "...\nweb.0.1.b13611aa-1-5  2/2 running  4s\n")
    assert not command.missing_from("ID\nweb.0.1.00c0ffee-2-9 2/2 running 1m3s")
    assert command.missing_from("web.0.1.b13611aa-1-5  1/2 running  4s")


@pytest.mark.long
def test_failover_tutorial(reader):
    def fill_in(line):
        if line.startswith("export HASCHED_URL="):
            return f"export HASCHED_URL={reader.urls}"
        if line.startswith("kill -9 "):
            leader = re.match(r"Leader += (\S+)", reader.printed["hasched cluster"][-1])[1]
            [pid] = [each["pid"] for each in reader.cluster["replicas"] if each["name"] == leader]
            return f"kill -9 {pid}"
        return line

    reader.follow(DOCS / "tutorials/failover.md", fill_in)

    before, after = (re.findall(r"web\.0\.\S+", s) for s in reader.printed["hasched status web"])
    assert before == after
    with Client(reader.urls) as client:
        epochs = [task.id.split("-")[-2] for task in client.tasks("count")]
    assert len(epochs) == 6
    assert set(epochs) == {"1", "2"}


@pytest.mark.long
def test_library_tutorial(reader, tmp_path):
    def fill_in(line):
        if line.startswith("export ZK="):
            zk, master = reader.cluster["zk"].removesuffix("/hasched"), reader.cluster["master"]
            return f"export ZK={zk} MESOS={master}"
        return line

    reader.follow(DOCS / "tutorials/library.md", fill_in)

    each_once = "".join(f"{number} squared is {number**2}\n" for number in range(6))
    assert reader.printed["cat squares.txt"] == [each_once]
    assert (tmp_path / "squares.txt").read_text() == each_once
    assert "1 of 6" not in reader.printed["python durable.py"][0]


@pytest.mark.long
@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_guide(reader, page):
    reader.start_dev()
    reader.shell.set(HASCHED_URL=reader.urls)
    reader.follow(page)
    assert reader.printed
