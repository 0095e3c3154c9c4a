"""The drill of a migration from Marathon, and of the way back."""

import re
from contextlib import contextmanager

from hasched.local.processes import wait_for
from tests.migrate.marathon import Marathon, app
from tests.migrate.test_takeover import answers
from tests.runbooks.runbook import drill
from tests.runbooks.services import Unit
from tests.runbooks.site import MASTER


@contextmanager
def before_the_first_start(site, shell):
    """The site as step 6 of the first deployment leaves it. Its own store comes back after."""
    settings = site.desk / "files/hasched.toml"
    own = settings.read_text()

    def use(text):
        for replica in site.replicas.values():
            replica.kill()
        settings.write_text(text)
        assert not shell.paste("push hasched.toml").failed

    use(re.sub(r'^(zk = .*)"', r'\1-migrated"', own, flags=re.M))
    yield
    use(own)
    for replica in site.replicas.values():
        replica.start()


@drill("migrate-from-marathon")
def test_a_site_moves_to_hasched_and_back(runbook, site, shell):
    principal, secret = (site.desk / "files/mesos-credentials").read_text().split()
    ca = next((site.desk / "files").glob("mesos-ca.pem"), None)
    with (
        before_the_first_start(site, shell),
        Marathon(site.mesos.url, principal=principal, secret=secret, ca=ca) as marathon,
    ):
        site.add_unit(MASTER, "marathon", Unit(marathon.start, marathon.stop, marathon.alive))
        marathon.deploy(app("/shop/web", 2, check="HTTP"))
        marathon.deploy(app("/shop/db", port=10_001, volume=True))
        marathon.await_running()
        before = answers(marathon)

        places = {"MARATHON": marathon.url, "MARATHON_HOSTS": MASTER}
        runbook.run("1. Check", **places, shows=["Nothing stands in the way"])
        runbook.run("2. Begin", shows=["Waiting for Marathon to stop"])
        runbook.run("3. Stop Marathon")
        runbook.run("4. Wait for the store", shows=["Made a store"])
        runbook.run("5. Start the replicas")
        site.settle()
        assert "shop_db" in runbook.await_success("Confirm", shows=["no strays"])
        assert answers(marathon) == before

        with site.client() as client:
            [adopted] = client.tasks("shop_db")
            client.kill(adopted.id)

            def replacement():
                return [t for t in client.tasks("shop_db", state="running") if t.id != adopted.id]

            [own] = wait_for(replacement, "hasched to replace the task")
        assert own.id in runbook.run("1. Stop the tasks that hasched started")
        runbook.run("2. Stop the replicas")
        runbook.run("3. Start Marathon")

        wait_for(lambda: adopted.id not in marathon.instances[-1].states, "a third task")
        marathon.await_running()
        after = answers(marathon)
        _, data = before.pop(adopted.id)
        assert before.items() < after.items()
        assert [held for task, (_, held) in after.items() if task not in before] == [data]
        marathon.driver.teardown()
