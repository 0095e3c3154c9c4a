"""A way to make "job" wait for each reason. Each returns words that must then be said."""

from hasched.ha.mesos.session_events import FrameworkRemoved, Unsubscribed
from hasched.ha.tasks.status import Report
from hasched.scheduler import restoration
from hasched.scheduler.model import inputs, requests
from hasched.scheduler.model.effects import Accept
from hasched.scheduler.model.inputs import OperationResult
from tests.scheduler.driver import batch, from_snapshot, service

WEB = {"ports": ["http"], "health": {"http": "/up", "port": "http"}, "stop_delay": 0}
PORTS = [(31000, 31009)]


def fail(cluster, *tasks, code=1):
    cluster.report(Report.FAILED, *tasks, exit_code=code)


def quota(cluster):
    cluster.define("default", limit={"cpus": 3})
    cluster.start(service("other", resources={"cpus": 2}))
    cluster.apply(service("job", resources={"cpus": 2}))
    return "uses 2 of its limit of 3 cpus, and a task needs 2 more", "most is used by other 2"


def fair_share(cluster):
    cluster.define("lab")
    cluster.apply(batch(namespace="lab"))
    cluster.apply(batch("job"))
    return "gets only idle room, in turn with 1 other waiting namespace"


def _outrank(cluster, victim, claimant, cpus=1):
    """Fills the one agent, and asks for more at a higher priority. Returns the victim's task."""
    cluster.apply(batch(victim, resources={"cpus": 1}, preemptible=True))
    cluster.report(Report.RUNNING, *(tasks := cluster.offer(cpus=1)))
    cluster.apply(service(claimant, resources={"cpus": cpus}, priority=1))
    cluster.wait(2)
    return tasks[0]


def preempted(cluster):
    cluster.report(Report.KILLED, _outrank(cluster, "job", "other"))
    return "rank 0 was preempted by other, which outranks it", "no retry used"


def preempting(cluster):
    _outrank(cluster, "other", "job")
    return "claimed on agent-1.test, by evicting 1 task of other (rank 0 on agent-1.test)"


def claim_lapsed(cluster):
    cluster.report(Report.KILLED, _outrank(cluster, "other", "job"))
    cluster.wait(20)
    return "Mesos did not offer it the room that was freed", "nothing more is evicted for it for 1"


def no_victims(cluster):
    _outrank(cluster, "other", "job", cpus=2)
    return "nothing is evicted for it, since a task could not start even without"


def paused(cluster):
    cluster.do(requests.SetPaused(True))
    cluster.apply(service("job"))
    return "`hasched resume`"


def halted(cluster):
    cluster.start(service("job"))
    cluster.feed(FrameworkRemoved())
    return "`hasched framework reset`"


def no_mesos(cluster):
    cluster.feed(Unsubscribed())
    cluster.apply(service("job"))
    return "--master"


def set_aside(cluster):
    cluster.expects_faults, cluster.untranslatable = True, {"job"}
    cluster.apply(service("job"))
    cluster.offer()
    return "ValueError: no form for Mesos"


def role(cluster):
    cluster.apply(service("job", role="other"))
    return "the leader has hasched"


def secret(cluster):
    cluster.apply(service("job", secrets={"KEY": "db-main"}))
    return "'db-main'"


def needs(cluster):
    cluster.apply(service("job", needs=["api"]))
    cluster.apply(service("api", needs=["db"]))
    fail(cluster, *cluster.start(service("db")), code=127)
    return "api is waiting: it needs 'db'", "In db, rank 0", "127", "`hasched why api`"


def after(cluster):
    cluster.apply(batch("job", after=["nothing"]))
    return "does not exist", "Create 'nothing'"


def queued(cluster):
    cluster.start(batch("job", schedule={"cron": "0 0 1 1 *", "overlap": "queue"}))
    cluster.do(requests.Trigger("job"))
    cluster.offer()
    cluster.do(requests.Trigger("job"))
    return "`hasched stop job --run 1`"


def backoff(cluster):
    fail(cluster, *cluster.start(service("job")))
    cluster.wait(1)
    fail(cluster, *cluster.offer())
    return "failed 2 times in a row, and is tried again in 1s"


def no_offers(cluster):
    cluster.apply(batch("job"))
    return "nothing to the role 'hasched'"


def no_room(cluster):
    cluster.apply(batch("job", resources={"mem": "8GiB"}))
    cluster.offer(mem=3584)
    return "needs 8GiB, best 3.5GiB", "Lower `resources.mem`"


def gang(cluster):
    cluster.apply(batch("job", instances=4, gang=True, resources={"cpus": 1}))
    cluster.offer(cpus=3)
    return "room for 3 of the gang's 4"


def claimed(cluster):
    cluster.apply(batch("small", resources={"cpus": 1}))
    cluster.offer(cpus=2)
    cluster.apply(batch("gang", instances=2, gang=True, resources={"cpus": 1}))
    cluster.offer(cpus=1)
    cluster.wait(8)
    cluster.apply(batch("job"))
    return "`hasched why gang`"


def volume(cluster):
    cluster.apply(service("job", volumes=[{"path": "data", "size": 10}]))
    cluster.offer(disk=100)
    return "made on agent-1.test", "`hasched volumes purge "


def unreachable(cluster):
    tasks = cluster.start(service("job", instances=3))
    cluster.report(Report.UNREACHABLE, *tasks[1:])
    cluster.wait(60)
    return "ranks 1-2 on agent-1.test", "1m ago", "in 4m", f"`hasched abandon {tasks[1]}`"


def launching(cluster):
    cluster.apply(service("job", container={"image": "nginx:1.27"}))
    cluster.offer()
    assert not cluster.waits("job")
    cluster.wait(45)
    return "launched 45s ago", "pulling nginx:1.27"


def init(cluster):
    cluster.apply(service("job", init=[{"name": "migrate", "command": "migrate"}]))
    [task] = cluster.offer(disk=10)
    cluster.report(Report.RUNNING, task, cluster.task(task).init[0].id)
    return "waiting for the init step 'migrate'", "--init migrate"


def stopping(cluster):
    cluster.start(service("job"))
    cluster.do(requests.Stop("job"))
    return "job is stopped", "stop_grace", "`hasched start job`"


def unready(cluster):
    cluster.apply(service("job", **WEB))
    cluster.report(Report.RUNNING, *cluster.offer(ports=PORTS))
    cluster.wait(10)
    return "GET /up on port http (127.0.0.1:31000 on agent-1.test)", "20s of grace left"


def promotion(cluster):
    cluster.start(service("job", instances=2))
    cluster.wait(2)
    cluster.apply(service("job", instances=2, command="new", update={"canary": 1}))
    cluster.report(Report.KILLED, *cluster.kills())
    cluster.report(Report.RUNNING, *cluster.offer())
    cluster.wait(10)
    return "`hasched promote job`", "in `command`, `update`"


def update_limits(cluster):
    cluster.start(service("job", instances=2))
    cluster.wait(2)
    cluster.apply(service("job", instances=2, command="new"))
    return "1 must stay ready and 1 count as ready", "counts as overdue in 10m"


def held(cluster):
    cluster.apply(batch("job"))
    restoration.prepare(cluster.standby, cluster.now, is_latest=False)
    cluster.state = from_snapshot(cluster.standby)
    cluster.fail_over()
    return "may have run already", "`hasched start job`"


def stray(cluster):
    cluster.apply(service("job"))
    cluster.report(Report.RUNNING, "job.0.0.old-1-1", from_master=True)
    return "`hasched strays adopt`"


def root(cluster):
    cluster.allow_root()
    cluster.apply(service("job", user="root"))
    cluster.fail_over()
    return "--allow-root"


def namespace(cluster):
    cluster.apply(service("job", user="www"))
    cluster.define("default", users=["shop"])
    return "add 'www' to 'users'"


def stopped_rank(cluster):
    cluster.start(service("job", instances=2))
    cluster.wait(2)
    cluster.do(requests.Stop("job", rank=1))
    return "rank 1 is stopped", "`hasched start job --rank 1`"


def peers(cluster):
    member = {"volumes": [{"path": "data", "size": 10}], "constraints": ["hostname unique"]}
    cluster.apply(service("job", instances=2, ports=["peer"], **member))
    cluster.offer("a", disk=100, ports=PORTS)
    [making] = [operation for accept in cluster.take(Accept) for operation in accept.operations]
    cluster.feed(inputs.OperationUpdate(making.create_id, "a", OperationResult.DONE, b"uuid", ""))
    return "rank 0 will start once there are volumes for rank 1"
