"""What is known of agents, with and without the master's word."""

from collections import Counter

from hasched.api.access.rights import ADMIN
from hasched.ha.tasks.status import Report
from hasched.scheduler.model import inputs, requests
from hasched.scheduler.model.inputs import MaintenanceWindow
from hasched.views import agents
from hasched.views.agent_list import Agent, AgentList, rounded
from tests.scheduler.driver import batch, service


def listed(cluster, agent_list):
    hosts = agents.known_hosts(cluster.view, agent_list)
    return {
        a: agents.agent_status(cluster.view, agent_list, a, host, ADMIN.may_read)
        for a, host in hosts.items()
    }


def test_the_records_fill_in_for_the_master_and_add_to_it(cluster):
    cluster.start(service(instances=3), "busy")
    cluster.report(Report.UNREACHABLE, *cluster.start(batch(), "lost"))
    cluster.apply(batch("huge", resources={"cpus": 99}))
    cluster.offer("idle", attributes={"rack": "a"})
    cluster.do(requests.SetDrained("idle.test", True))

    alone = listed(cluster, None)
    states = {name: agent.state for name, agent in alone.items()}
    assert states == {"busy": "active", "lost": "unreachable", "idle": "drained"}
    assert (alone["busy"].tasks, alone["busy"].used) == (3, {"cpus": 0.3, "mem": 384})
    assert (alone["idle"].attributes, alone["idle"].total) == ({"rack": "a"}, None)

    agent_list = AgentList()
    for name, state in {"busy": "active", "off": "inactive"}.items():
        agent_list.add(name, Agent(f"{name}.test", state, {}, {"cpus": 8}, {"cpus": 1}), {})
    cluster.feed(inputs.InverseOffer("id", "busy", MaintenanceWindow(0, 2e9)))
    told = listed(cluster, agent_list)
    states = {name: agent.state for name, agent in told.items()}
    assert states == {"busy": "maintenance", "lost": "unreachable", "off": "inactive"}
    assert (told["busy"].total, told["busy"].allocated) == ({"cpus": 8}, {"cpus": 1})


def test_each_task_counts_with_what_its_own_version_asked_for(cluster):
    cluster.start(service(instances=2, resources={"cpus": 1}))
    cluster.wait(2)
    cluster.apply(service(instances=2, resources={"cpus": 2}))
    cluster.offer()
    cluster.report(Report.KILLED, *cluster.kills())
    cluster.offer()
    cluster.report(Report.UNREACHABLE, cluster.start(batch(instances=2, resources={"cpus": 4}))[0])
    cluster.apply(batch(resources={"cpus": 32}))
    tasks, used = Counter(), {}
    for job in cluster.state.jobs.values():
        agents.add_use(cluster.view, job, tasks, used)
    assert tasks == {"running": 2, "launching": 1, "unreachable": 1}
    assert rounded(used)["cpus"] == 7
