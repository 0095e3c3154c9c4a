"""What Mesos is sent for a task with init steps and sidecars, where no agent here can show it."""

from hasched.ha.tasks.status import Report
from hasched.proto import mesos_pb2 as mesos
from hasched.scheduler.mesos.offers import read_offer
from hasched.scheduler.mesos.outgoing import Translator
from hasched.scheduler.model import inputs, requests
from hasched.scheduler.model.effects import Accept
from tests.scheduler.driver import Cluster, batch, service
from tests.scheduler.mesos.launches import FRAMEWORK, SECRETS, variables
from tests.scheduler.mesos.offers import offer, ports, scalar

FOR_ROLE = [{"type": "STATIC", "role": "hasched"}]
PROXY = {"name": "proxy", "container": {"image": "envoy:1", "mounts": ["run:/run", "/a:/a:ro"]}}


class TranslatingCluster(Cluster):
    def prepare(self, offered, action):
        self.translator.prepare(offered, action)

    def groups_on(self, *resources, executors=()):
        self.translator = Translator(FRAMEWORK, None)
        self.translator.begin(SECRETS)
        running = [{"value": each} for each in executors]
        role = {"role": "hasched"}
        self.feed(read_offer(offer(*resources, allocation_info=role, executor_ids=running)))
        [accept] = self.take(Accept)
        call = self.translator.finish(accept, "framework")
        assert call.IsInitialized()
        return [operation.launch_group for operation in call.accept.operations]


def room(**more):
    amounts = {"cpus": 8, "mem": 8192, "disk": 100}
    return [*(scalar(name, n, **more) for name, n in amounts.items()), ports((31000, 31009))]


def test_members_with_images_share_the_executors_sandbox_and_network():
    cluster = TranslatingCluster()
    container = {"image": "web:1", "runtime": "mesos", "network": "overlay", "ports": {"http": 80}}
    cluster.apply(service(container=container, sidecars=[PROXY], user="shop", fetch=["/app.tgz"]))
    main, beside = cluster.groups_on(*room())

    assert main.executor == beside.executor
    assert [network.name for network in main.executor.container.network_infos] == ["overlay"]
    assert (main.executor.command.user, len(main.executor.command.uris)) == ("shop", 1)
    [web], [proxy] = main.task_group.tasks, beside.task_group.tasks
    assert not any([web.container.network_infos, proxy.container.network_infos, web.command.uris])
    assert (proxy.container.mesos.image.docker.name, proxy.command.value) == ("envoy:1", "")
    parent = mesos.Volume.Source.SandboxPath.PARENT
    assert [
        (each.source.sandbox_path.type == parent, each.host_path or each.source.sandbox_path.path)
        for each in proxy.container.volumes
    ] == [(True, "."), (True, "run"), (False, "/a")]
    assert not any(task.container.linux_info.share_cgroups for task in (web, proxy))


def test_a_restart_repeats_the_executor_and_the_variables_and_stores_no_secret():
    cluster = TranslatingCluster()
    cluster.feed(inputs.SecretsListed(frozenset(SECRETS)))
    keys = {"files": {"key": {"secret": "db-main"}}, "ports": ["a"], "gang": True, "instances": 2}
    sidecar = {"name": "s", "command": "x"}
    cluster.apply(batch(sidecars=[sidecar], params={"WHO": "me"}, **keys))
    cluster.do(requests.Trigger("work"))
    _, first, *_ = cluster.groups_on(*room(reservations=FOR_ROLE))
    task_id, [before] = first.executor.executor_id.value, first.task_group.tasks
    assert b"hunter2" not in cluster.state.attempts.rows[task_id]

    cluster.report(Report.FAILED, before.task_id.value)
    cluster.wait(1)
    [again] = cluster.groups_on(*room(), executors=[task_id])

    assert again.executor == first.executor
    [after] = again.task_group.tasks
    assert after.task_id != before.task_id
    assert variables(after.command) == variables(before.command)
    assert {"WHO", "HASCHED_PEERS", "PORT_A"} <= variables(after.command).keys()
