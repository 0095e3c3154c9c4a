"""What a task finds as it starts: its secrets, its files, its folder and its arguments."""

import json
import sys
import tarfile
import zlib

import pytest

from hasched import Client
from hasched.local.mesos_cluster import StandInMesos
from hasched.local.processes import wait_for
from tests.e2e.clusters import running_cluster, settle

PASSWORD = "c0rrect 'horse' $battery\nstäple"
DESCRIBE_SELF = (
    "import json, os, sys; "
    "print('found', json.dumps({'cwd': os.getcwd(), 'args': sys.argv[1:], 'env': {**os.environ}}))"
)


@pytest.fixture(scope="module")
def secrets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secrets")
    (folder / "db-main").write_text(PASSWORD + "\n")
    return folder


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, secrets):
    shape = {"agents": 1, "replicas": 2, "serve_args": ["--secrets-dir", str(secrets)]}
    with running_cluster(tmp_path_factory.mktemp("cluster"), **shape) as cluster:
        settle(cluster)
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster.urls, timeout=60) as client:
        yield client


def start(client, name, **keys):
    client.apply({"name": name, "kind": "batch", **keys})


def ended(client, name):
    client.wait(name, timeout=90)
    [task] = client.tasks(name)
    return task


def found_by(client, name):
    task = ended(client, name)
    assert task.state == "succeeded", task.message
    lines = client.output(task.id).text.splitlines()
    [found] = [line.removeprefix("found ") for line in lines if line.startswith("found ")]
    return json.loads(found)


def describing(*arguments):
    return [sys.executable, "-c", DESCRIBE_SELF, *arguments]


def test_a_secret_reaches_its_task_and_nothing_that_hasched_keeps(cluster, client):
    client.handover()
    start(client, "keeper", command=describing("$(PASSWORD)"), secrets={"PASSWORD": "db-main"})

    found = found_by(client, "keeper")
    assert (found["env"]["PASSWORD"], found["args"]) == (PASSWORD, ["$(PASSWORD)"])
    homes = [cluster.directory / "zookeeper", *cluster.directory.glob("replica-*")]
    kept = [path.read_bytes() for home in homes for path in home.rglob("*") if path.is_file()]
    assert any(b"db-main" in data for data in kept)
    assert not any(b"c0rrect" in data for data in kept)


def test_a_task_waits_for_its_secret(client, secrets):
    start(client, "patient", command=describing(), secrets={"TOKEN": "late"})
    wait_for(lambda: "'late'" in client.job("patient").model_dump_json(), "the lack to be shown")
    assert client.tasks("patient") == []

    (secrets / ".late").write_text("at last")
    (secrets / ".late").rename(secrets / "late")
    assert found_by(client, "patient")["env"]["TOKEN"] == "at last"


def test_a_task_starts_among_its_fetched_files(client, tmp_path):
    (tmp_path / "page").write_text("fetched")
    with tarfile.open(tmp_path / "site.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "page", "my site/index.html")
    (tmp_path / "tool").write_text('#!/bin/sh\ntest "$(cat "$1")" = fetched\n')
    tool = {"uri": str(tmp_path / "tool"), "executable": True, "output_file": "bin/check"}
    fetch = [f"file://{tmp_path}/site.tar.gz", tool]
    start(client, "fetcher", command="../bin/check index.html", fetch=fetch, workdir="my site")

    assert ended(client, "fetcher").state == "succeeded"


def test_a_file_that_cannot_be_fetched_fails_the_launch(client, tmp_path):
    start(client, "empty-handed", command="true", fetch=[str(tmp_path / "absent")])

    task = ended(client, "empty-handed")
    assert (task.state, task.reason) == ("failed", "launch_failed")
    assert "fetch" in task.message.lower()


@pytest.mark.parametrize("form", ["text", "list"])
def test_a_workdir_is_a_name_and_never_code(client, tmp_path, form):
    folder = tmp_path / 'it\'s $(exit 3); `a` "folder" *'
    folder.mkdir()
    text = f'{sys.executable} -c "{DESCRIBE_SELF}" & wait'
    command = text if form == "text" else describing()
    start(client, f"at-home-{form}", command=command, workdir=str(folder))

    assert found_by(client, f"at-home-{form}")["cwd"] == str(folder)


def test_nothing_runs_if_the_workdir_is_missing(client, tmp_path):
    command = f"true; touch {tmp_path}/ran"
    start(client, "homeless", command=command, workdir=str(tmp_path / "absent"))

    task = ended(client, "homeless")
    assert task.state == "failed"
    assert "absent" in client.output(task.id, stream="stderr").text
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("workdir", [None, "/"], ids=["sandbox", "workdir"])
def test_a_list_reaches_its_program_word_for_word(client, workdir):
    name = "wordy-elsewhere" if workdir else "wordy"
    words = ["two words", "", "*", "$HOME", "; exit 3", "$(UNSET)"]
    command = describing(*words, "$(MODE)/$(HASCHED_RANK)")
    start(client, name, command=command, env={"MODE": "a b"}, workdir=workdir)

    assert found_by(client, name)["args"] == [*words, "a b/0"]


ODD_TEXT = "$(touch ran) `id` $HOME %s \\n '\"\r\n\t\x01\x7f\x81 é\U0001f3a8\u2028\n\n"
FILES = {
    "-n/it's $(odd) é": ODD_TEXT,
    "empty": "",
    "a/b/key": {"secret": "db-main"},
    "run": {"text": "-e", "executable": True},
}
READ_FILES = (
    "import json, os, zlib; os.chdir(os.environ['MESOS_SANDBOX']); "
    "read = lambda p: [zlib.crc32(open(p, 'rb').read()), os.stat(p).st_mode & 0o777]; "
    "found = {p: read(p) for p in json.loads(os.environ['PATHS'])}; "
    "print('found', json.dumps([found, [v for v in os.environ if '_FILE_' in v]]), flush=True)"
)
# So much does not fit in variables, and takes another way.
LARGE = {"large": "0123456789" * 10_000}
READER = [sys.executable, "-c", READ_FILES]
EXECUTOR = [sys.executable, "-c", f"{READ_FILES}; import hasched.executor as e; e.serve(id)"]


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("reader", {"command": READER, "workdir": "a/b", "files": FILES | LARGE}),
        ("reading-executor", {"executor": {"command": EXECUTOR}, "files": FILES}),
    ],
)
def test_files_arrive_byte_for_byte(client, name, keys):
    start(client, name, env={"PATHS": json.dumps(list(keys["files"])), "PATH": "/none"}, **keys)

    wanted = {path: (text, 0o644) for path, text in keys["files"].items()}
    wanted |= {"a/b/key": (PASSWORD, 0o600), "run": ("-e", 0o755)}
    found, variables_left = found_by(client, name)
    assert found == {p: [zlib.crc32(text.encode()), mode] for p, (text, mode) in wanted.items()}
    assert variables_left == []


def test_a_health_check_sees_what_its_task_sees(client, tmp_path):
    (tmp_path / "well").touch()
    check = 'test -f well && test "$MODE.$HASCHED_RANK" = on.0 && test -n "$PASSWORD"'
    keys = {"env": {"MODE": "on"}, "secrets": {"PASSWORD": "db-main"}, "workdir": str(tmp_path)}
    health = {"command": check, "interval": "200ms", "timeout": "20s", "failures": 1}
    start(client, "checked", command="sleep 600", health=health, **keys)
    wait_for(lambda: [task.healthy for task in client.tasks("checked")] == [True], "it to pass")

    (tmp_path / "well").unlink()
    assert ended(client, "checked").reason == "unhealthy"


def test_a_shared_executor_has_the_secrets_and_its_output_is_its_tasks(client):
    program = (
        "import json; from hasched.executor import serve; "
        "serve(lambda task: print('found', json.dumps(task.env), flush=True))"
    )
    executor = {"command": [sys.executable, "-c", program], "shared": True}
    start(client, "hosted", executor=executor, secrets={"PASSWORD": "db-main"})

    found = found_by(client, "hosted")
    assert (found["PASSWORD"], found["HASCHED_RANK"]) == (PASSWORD, "0")


@pytest.mark.parametrize("runtime", ["docker", "mesos"])
def test_a_container_that_cannot_start_fails_and_says_why(cluster, client, tmp_path, runtime):
    container = {"image": "registry.invalid/absent", "runtime": runtime}
    start(client, f"boxed-{runtime}", command=f"touch {tmp_path}/ran", container=container)

    task = ended(client, f"boxed-{runtime}")
    assert task.state == "failed"
    assert not (tmp_path / "ran").exists()
    if isinstance(cluster.mesos, StandInMesos):
        assert task.reason == "launch_failed"
        assert "Containers need real Mesos" in task.message
    else:
        assert "container" in task.message
