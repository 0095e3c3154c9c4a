"""One of Marathon's volumes is grown and purged. HASCHED_TEST_MESOS_BIN gives real Mesos."""

import os
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from hasched import Client
from hasched.local.cluster import Replica
from hasched.local.mesos_cluster import local_mesos
from hasched.local.processes import wait_for
from tests.migrate.marathon import Marathon, app
from tests.migrate.test_takeover import Command, answers, leased_ports, read_until
from tests.migrate.traffic import ask


@pytest.mark.long
@pytest.mark.timeout(600)
def test_an_adopted_volume_grows_with_its_data_and_is_purged(tmp_path, address):
    with ExitStack() as stack:
        [port, own_port], real = leased_ports(stack, 2), os.environ.get("HASCHED_TEST_MESOS_BIN")
        resources = f"cpus:2;mem:1024;ports:[{port}-{port}]"
        mesos = local_mesos(
            tmp_path / "m", bin_dir=real and Path(real), agents=1, resources=resources
        )
        marathon = stack.enter_context(Marathon(stack.enter_context(mesos).url))
        marathon.deploy(app("/db", volume=True, check="HTTP"))
        marathon.await_running()
        [(task_id, (pid, data))], [instance] = answers(marathon).items(), marathon.instances
        places = ["--zk", str(address), "--master", mesos.url, "--insecure-open-store"]
        migrate = Command(stack, ["migrate", "marathon", marathon.url, *places, "--yes"]).start()
        read_until(migrate, "Waiting for Marathon")
        marathon.stop()
        read_until(migrate, None)
        assert migrate.wait() == 0
        serve = [*places, "--insecure-no-auth", "--allow-root"]
        replica = Replica("replica", own_port, serve, tmp_path / "log")
        stack.callback(replica.kill)
        replica.start()
        replica.wait_until_ready()
        client = stack.enter_context(Client(replica.url, timeout=60))
        assert client.task(task_id).job == "db"

        client.apply(client.job("db").spec | {"volumes": [{"path": "data", "size": 16}]})

        def data_of_a_new_task():
            with suppress(OSError):
                new_pid, found = ask((instance.host, port))
                return new_pid != pid and found

        assert wait_for(data_of_a_new_task, "the next task", 120) == data
        assert [each.amount for each in mesos.reservations() if each.volume_id] == [16]
        client.delete("db", purge=True, force=True)
        wait_for(lambda: not mesos.reservations(), "the purge", 120)
