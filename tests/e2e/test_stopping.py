"""A task that is stopped gets its job's present `stop_grace`, and ends when its program does."""

from hasched.local.processes import wait_for

# After SIGTERM it takes longer than a shell does to die, and than the grace that it starts with.
PROGRAM = """#!/bin/sh
trap 'sleep 1.5; : > "$FOLDER/$HASCHED_JOB.finished"; exit 0' TERM
: > "$FOLDER/$HASCHED_JOB.started"
while :; do sleep 0.1; done
"""


def start(client, folder, jobs):
    """Starts each job with a short grace, and then gives it a long one."""
    for name, text in (("program", PROGRAM), ("script", '#!/bin/sh\n"$FOLDER/program"\ntrue\n')):
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    base = {"kind": "batch", "command": "cd $FOLDER && ./program", "env": {"FOLDER": str(folder)}}
    for grace in ("100ms", "60s"):
        for name, keys in jobs.items():
            client.apply(base | {"name": name, "stop_grace": grace} | keys)
            wait_for(lambda name=name: client.tasks(name), "a launch")
    for name in jobs:
        wait_for((folder / f"{name}.started").exists, f"{name} to start")


def finished_before_their_tasks_ended(client, folder, names):
    finished = {}

    def all_have_ended():
        for name in names - finished.keys():
            if not client.tasks(name, live=True):
                finished[name] = (folder / f"{name}.finished").exists()
        return len(finished) == len(names)

    wait_for(all_have_ended, "the tasks to end", timeout=50)
    return finished


def test_a_program_gets_its_whole_grace_however_it_was_started(client, tmp_path):
    jobs = {
        "chain": {"kind": "service", "volumes": [{"path": "data", "size": 1}]},
        "pipeline": {"command": "$FOLDER/program | cat"},
        "background": {"command": "$FOLDER/program & wait"},
        "own-group": {"command": "(timeout 600 $FOLDER/script &); sleep 600"},
        "workdir": {"command": "./program; true", "workdir": str(tmp_path)},
        "list": {"command": [str(tmp_path / "script")]},
    }
    start(client, tmp_path, jobs)
    for name in jobs:
        client.stop(name)

    finished = finished_before_their_tasks_ended(client, tmp_path, jobs.keys())
    assert finished == dict.fromkeys(jobs, True)


def test_a_timeout_and_a_failed_check_give_the_grace_too(client, tmp_path):
    check = {"command": "test ! -e $FOLDER/ill", "interval": "100ms", "timeout": "30s"}
    jobs = {"ill": {"health": check | {"grace": "1ms"}}, "overdue": {"timeout": "3s"}}
    start(client, tmp_path, jobs)
    (tmp_path / "ill").touch()

    finished = finished_before_their_tasks_ended(client, tmp_path, jobs.keys())
    assert finished == {"ill": True, "overdue": True}
    assert [client.tasks(name)[0].reason for name in jobs] == ["unhealthy", "timed_out"]
    assert [client.run(name, 1).state for name in jobs] == ["failed", "failed"]
