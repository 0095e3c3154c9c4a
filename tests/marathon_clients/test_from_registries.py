"""Marathon's clients that install from a registry, unmodified, on one cluster.

`make test-marathon-clients` runs these.
"""

import json
import os
from pathlib import Path

import pytest

from hasched.local.loopback import document_at
from hasched.local.processes import wait_for
from tests.deploy.tools import run, tool
from tests.marathon_clients.web_site import free_port, running

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]

HERE = Path(__file__).parent
OLD_PYTHON = {"PYTHONPATH": str(HERE / "old_python")}


@pytest.fixture(scope="module")
def web(shared_site):
    shared_site.put_web()
    shared_site.wait_for_deployments()


def test_the_python_client(site, bin_dir):
    program = HERE / "use_python_client.py"
    command = (bin_dir / "python", program, site.token, *reversed(site.urls()))
    assert run(*command, env=os.environ | OLD_PYTHON) == "done\n"


def test_the_dcos_cli(site, bin_dir, tmp_path):
    url = site.urls()[-1]
    settings = {"DCOS_URL": url, "DCOS_MARATHON_URL": url, "DCOS_ACS_TOKEN": site.token}
    environment = os.environ | OLD_PYTHON | settings | {"DCOS_DIR": str(tmp_path)}

    def dcos(words, given=None):
        command = (bin_dir / "dcos", "marathon", *words.split())
        return run(*command, env=environment, input=json.dumps(given))

    assert json.loads(dcos("about"))["elected"]
    app = {"id": "/cli", "cmd": "sleep 900", "cpus": 0.1, "instances": 2, "portDefinitions": []}
    assert "Created deployment" in dcos("app add", app)
    site.wait_for_deployments()
    assert "2/2" in dcos("app list")
    first, second = (task["id"] for task in json.loads(dcos("task list --json /cli")))
    assert "Created deployment" in dcos(f"task kill --scale {first}")
    site.wait_for_deployments()
    assert [task["id"] for task in json.loads(dcos("app show /cli"))["tasks"]] == [second]

    dcos("app update /cli mem=1000000")
    assert "/cli" in dcos("deployment list")
    wait_for(
        lambda: site.do("GET /v2/queue")["queue"][0]["processedOffersSummary"]["unusedOffersCount"],
        "an offer",
    )
    assert "0 / 1" in dcos("debug summary /cli")
    dcos("app remove /cli")
    site.wait_for_deployments()
    assert site.do("GET /v2/apps?id=cli") == {"apps": []}


def test_prometheus_discovers_and_scrapes_each_task(site, web, tmp_path):
    discovery = {"servers": site.urls(), "auth_token": site.token, "refresh_interval": "1s"}
    scrape = {"job_name": "apps", "scrape_interval": "1s", "marathon_sd_configs": [discovery]}
    (config := tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
    expected = {f"{task['host']}:{task['ports'][0]}": str(site.release) for task in site.tasks()}

    def scraped():
        series = document_at(f"http://127.0.0.1:{port}/api/v1/query?query=release")
        found = series.get("data", {}).get("result", ())
        return {each["metric"]["instance"]: each["value"][1] for each in found}

    with free_port() as port:
        flags = [f"--config.file={config}", f"--storage.tsdb.path={tmp_path / 'data'}"]
        command = [tool("prometheus"), *flags, f"--web.listen-address=127.0.0.1:{port}"]
        with running("prometheus", command, tmp_path) as prometheus:
            prometheus.wait_for(lambda: len(scraped()) == 2, "scrape both tasks")
            assert scraped() == expected


def test_traefik_loses_no_request_in_a_rollout_with_a_leader_kill(site, web, tmp_path):
    with free_port() as port:
        command = [
            tool("traefik"),
            "--global.checknewversion=false",
            "--global.sendanonymoususage=false",
            f"--entrypoints.web.address=127.0.0.1:{port}",
            f"--providers.marathon.endpoint={','.join(site.urls()).replace(',http://', ',')}",
            "--providers.marathon.basic.httpbasicauthuser=anyone",
            f"--providers.marathon.basic.httpbasicpassword={site.token}",
            "--providers.marathon.exposedbydefault=false",
        ]
        with running("traefik", command, tmp_path):
            site.assert_no_request_is_lost(port, ["TASK_STARTING"])
