"""Runs in the clients' environment. Any field or event that the client does not know raises."""

import sys

from marathon import MarathonApp, MarathonClient

token, *urls = sys.argv[1:]
client = MarathonClient(urls, username="anyone", password=token, timeout=60)


def deploying():
    """Yields each event until the deployment has succeeded."""
    for event in events:
        yield event.event_type
        if event.event_type == "deployment_success":
            return


assert client.ping() == b'"pong"'  # it asks for JSON
assert client.get_info().leader == client.get_leader()["leader"]
events = client.event_stream()
assert next(events).event_type == "event_stream_attached"

check = {"protocol": "COMMAND", "command": "true", "intervalSeconds": 1}
app = MarathonApp(cmd="sleep 900", cpus=0.1, instances=3, health_checks=[check])
app.port_definitions = []
client.create_app("/python/app", app)
assert {"api_post_event", "status_update_event", "health_status_changed_event"} <= {*deploying()}
app = client.get_app("/python/app", embed_task_stats=True, embed_readiness=True)
assert app.tasks_healthy == app.task_stats.total_summary.stats.counts.healthy == 3
first, *others = client.list_tasks("/python/app")
assert first.health_check_results[0].alive

leader = client.get_leader()
client.delete_leader()  # the stream goes on
assert client.get_leader() != leader

client.kill_task("/python/app", first.id, scale=True)
list(deploying())
assert {task.id for task in client.list_tasks("/python/app")} == {task.id for task in others}
assert len(client.list_versions("/python/app")) == 2
assert client.get_group("/python").apps[0].instances == 2

client.update_app("/python/app", MarathonApp(mem=1e6))
[deployment] = client.list_deployments()
[queued] = client.list_queue(embed_last_unused_offers=True)
assert deployment.affected_apps == [queued.app.id] == ["/python/app"]

client.delete_app("/python/app", force=True)
assert {"deployment_failed", "instance_changed_event"} <= {*deploying()}
assert next(events).event_type == "app_terminated_event"
print("done")
