import re
import shutil

import pytest

from hasched.local.loopback import ask, document_at
from hasched.local.processes import wait_for
from tests.deploy.queries import ALERTS, DOCS, PANELS, expressions, selectors
from tests.deploy.tools import DEPLOY, ROOT, read_yaml, run, tool

SERVE_A_METRIC = "echo 'up_to 1' > metrics && python3 -m http.server --bind 127.0.0.1 $PORT_METRICS"


def test_the_alerts_fire_and_stay_quiet():
    run(tool("promtool"), "check", "rules", "--lint-fatal", DEPLOY / "prometheus/alerts.yml")
    run(tool("promtool"), "test", "rules", DEPLOY / "prometheus/alerts_test.yml")


def test_each_alert_is_tested_both_ways():
    tests = read_yaml(DEPLOY / "prometheus/alerts_test.yml")["tests"]
    cases = [case for test in tests for case in test.get("alert_rule_test", ())]
    tested = {(case["alertname"], bool(case.get("exp_alerts"))) for case in cases}
    assert tested == {(alert["alert"], fires) for alert in ALERTS for fires in (True, False)}


def test_each_alert_links_to_a_runbook_and_is_in_the_docs():
    links = {alert["annotations"]["runbook_url"] for alert in ALERTS}
    assert not [link for link in links if not (ROOT / link).is_file()]
    listed = re.findall(r"^\| \[(Hasched\w+)\]\((\S+)\) \| (\w+) \|", DOCS, re.MULTILINE)
    assert [(name, f"docs/{link}", severity) for name, link, severity in listed] == [
        (a["alert"], a["annotations"]["runbook_url"], a["labels"]["severity"]) for a in ALERTS
    ]


def test_the_dashboard_has_no_panel_on_top_of_another():
    places = [panel["gridPos"] for panel in PANELS]
    cells = [
        (x, y)
        for place in places
        for x in range(place["x"], place["x"] + place["w"])
        for y in range(place["y"], place["y"] + place["h"])
    ]
    assert len(cells) == len(set(cells))
    assert max(x for x, _ in cells) < 24
    assert len({panel["id"] for panel in PANELS}) == len(PANELS)


def test_selectors_are_found_in_an_expression():
    expression = 'max by (job) (a{b="c"} + rate(d[1m:30s])) > 5e6 and on (job) (e) or f'
    assert selectors(expression) == {'a{b="c"}', "d", "e", "f"}


@pytest.fixture
def prometheus(deployment):
    """Its URL."""
    deployment.settle()
    with deployment.balancer() as balancer:
        changes = {"https://hasched.example.com": balancer, "interval: 15s": "interval: 1s"}
        config = deployment.install("prometheus", "prometheus/prometheus.yml", "main.yml", changes)
        shutil.copy(DEPLOY / "prometheus/alerts.yml", config.parent)
        shutil.copy(deployment.ca, config.with_name("hasched-ca.pem"))
        config.with_name("hasched-token").write_text(deployment.read_token + "\n")
        run(tool("promtool"), "check", "config", config)
        address = deployment.local("prometheus")
        flags = [f"--config.file={config}", f"--web.listen-address={address}"]
        flags.append(f"--storage.tsdb.path={config.with_name('data')}")
        server = deployment.start("prometheus", [tool("prometheus"), *flags])
        server.wait_for(lambda: document_at(f"http://{address}/api/v1/rules"), "start")
        yield f"http://{address}"
        server.kill()


def test_prometheus_finds_all_that_is_asked_for(deployment, prometheus):
    def query(expression):
        answer = ask("POST", f"{prometheus}/api/v1/query", {"query": expression}).json()
        assert answer["status"] == "success", f"{expression}: {answer}"
        return answer["data"]["result"]

    with deployment.client() as client:
        client.apply_namespace({"name": "shop", "guarantee": {"cpus": 1}, "limit": {"cpus": 2}})
        client.add_webhook("silent", prometheus, kinds=["cluster.halted"])
        client.apply({"name": "once", "kind": "batch", "command": "true"})
        client.apply({"name": "yearly", "kind": "batch", "command": "true", "schedule": "@yearly"})
        service = {"kind": "service", "command": SERVE_A_METRIC, "ports": ["metrics"]}
        service["stop_delay"] = 0
        client.apply({"name": "exporter", **service})
        wait_for(lambda: query('count(up{job="hasched"} == 1) == 3'), "all replicas' scrapes")
        wait_for(lambda: query("hasched_tasks_ended_total"), "a task's end to be scraped")
        discovered = 'up_to{job="services", job_name="exporter", namespace="default", rank="0"}'
        wait_for(lambda: query(discovered), "the service to be discovered and scraped")

        for expression in expressions():
            query(expression)
        wanted = set().union(*map(selectors, expressions()))
        assert not [selector for selector in wanted if not query(selector)]

        served = {series["metric"]["__name__"] for series in query('{__name__=~"hasched_.+"}')}
        served = {re.sub("_seconds_(bucket|count|sum)$", "_seconds", name) for name in served}
        assert set(re.findall(r"`(hasched_\w+)`", DOCS)) == served

        def all_is_quiet():
            groups = document_at(f"{prometheus}/api/v1/rules")["data"]["groups"]
            states = [(rule["health"], rule["state"]) for g in groups for rule in g["rules"]]
            return states == [("ok", "inactive")] * len(ALERTS)

        wait_for(all_is_quiet, f"every rule to run, and no alert to be pending at {prometheus}")
        client.delete("exporter")
        client.remove_webhook("silent")
        client.delete_namespace("shop")
