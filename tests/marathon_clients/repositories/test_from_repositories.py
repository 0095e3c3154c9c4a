"""Marathon's clients that come only from a repository, unmodified.

`make test-marathon-repositories` runs these. MARATHON_LB names a checkout of
mesosphere/marathon-lb at 9e669ec, and MARATHON_PYTHON one of thefactory/marathon-python at 1850734.
"""

import os
from pathlib import Path

import pytest

from tests.deploy.tools import run, tool
from tests.e2e.clusters import running_cluster, settle
from tests.marathon_clients.web_site import free_port, running

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

# marathon-lb's own has paths inside its image, and listens on every address.
HAPROXY_HEAD = """
global
  stats socket {socket} expose-fd listeners
defaults
  timeout connect 3s
  timeout client 30s
  timeout server 30s
  retries 0
  option http-server-close
  option idle-close-on-response
"""


def checkout(variable):
    assert os.environ.get(variable), f"set {variable} to the folder of its checkout"
    return Path(os.environ[variable]).absolute()


@pytest.fixture(scope="module")
def bin_dir(bin_dir):
    requirements = Path(__file__).parent / "requirements.txt"
    run(bin_dir / "pip", "install", "--quiet", "--no-deps", "--requirement", requirements)
    return bin_dir


def test_marathon_lb_loses_no_request_in_rollouts_with_leader_kills(site, bin_dir, tmp_path):
    """marathon-lb keeps a copy of its last configuration as /tmp/hap_cfg.1."""
    program, config = checkout("MARATHON_LB") / "marathon_lb.py", tmp_path / "haproxy.cfg"
    (credentials := tmp_path / "credentials").write_text(f"anyone:{site.token}")
    with free_port() as port, free_port() as port_by_app_id:
        site.put_web(port)
        site.wait_for_deployments()
        by_app_id = f"\nfrontend by_app_id\n  bind 127.0.0.1:{port_by_app_id}\n  mode http\n"
        head = HAPROXY_HEAD.format(socket=tmp_path / "socket")
        config.write_text(head + by_app_id)
        environment = {
            "HAPROXY_HEAD": head,
            "HAPROXY_HTTP_FRONTEND_APPID_HEAD": by_app_id,
            "PATH": f"{Path(tool('haproxy')).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        with running("haproxy", [tool("haproxy"), "-W", "-f", config], tmp_path) as haproxy:
            haproxy.wait_for(lambda: "Loading success" in haproxy.log_path.read_text(), "start")
            command = [
                *(bin_dir / "python", program, "--sse", "--group", "external"),
                *("--marathon", *site.urls(), "--marathon-auth-credential-file", credentials),
                *("--haproxy-config", config, "--command", f"sh -c 'kill -USR2 {haproxy.pid}'"),
                *("--dont-bind-http-https", "--syslog-socket", "/dev/null"),
                *("--archive-versions", "1", "--max-backoff", "2"),
            ]
            with running("marathon-lb", command, tmp_path, environment):
                site.assert_no_request_is_lost(port, ["TASK_STARTING", "TASK_KILLING"], port)


def test_the_python_clients_own_integration_tests(bin_dir, tmp_path):
    """They delete every app, and know only localhost:18080.

    One of their apps would fetch root's Docker login if it ran, so no agent has room for it.
    """
    folder = checkout("MARATHON_PYTHON")
    shape = {"port": 18080, "replicas": 1, "agents": 3, "cpus": 0.2}
    with running_cluster(tmp_path / "cluster", **shape) as cluster:
        settle(cluster)
        token = cluster.token_file.read_text().strip()
        (netrc := tmp_path / "netrc").write_text(f"machine localhost login any password {token}")
        settings = {"NETRC": str(netrc), "PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": "1"}
        options = {"cwd": folder / "itests", "env": os.environ | settings, "timeout": 600}
        printed = run(bin_dir / "behave", "--no-color", ".", **options)
    print(printed[-300:])
    assert "8 scenarios passed, 0 failed, 0 skipped" in printed
