"""doctor on a cluster with all security on, which each test leaves worse than the last."""

import asyncio
import os
from datetime import UTC, datetime, timedelta

import pytest
import trustme
from click.testing import CliRunner

from chaos.certificates import Authority
from chaos.secured import SecuredCluster, write_config
from hasched.cli import main
from hasched.ha.log.creation import create_store
from hasched.ha.zookeeper.address import ZooKeeperAddress
from hasched.local.processes import wait_for
from tests.doctor.visit import Visit, run


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("doctor")
    with SecuredCluster(directory, agents=1, serve_args=["--takeover-after", "10s"]) as cluster:
        yield cluster


def visit(cluster, *arguments):
    """With a token that can only read, and the address of one replica."""
    env = {"HASCHED_TOKEN": cluster.keyring.read_token, "HASCHED_URL": cluster.urls[0]}
    seen = Visit(*arguments, env=cluster.environment() | env)
    keys = cluster.keyring
    for secret in (keys.admin_token, keys.read_token, keys.zk_password, keys.mesos_secret, "s3cr"):
        assert secret not in seen.text
    return seen


def until(cluster, condition, what, *arguments):
    return wait_for(lambda: condition(seen := visit(cluster, *arguments)) and seen, what)


def from_host(cluster, tmp_path, **changes):
    changed = {key.replace("_", "-"): value for key, value in changes.items()}
    settings = cluster.replicas[0].settings | {"listen": "127.0.0.1:0"} | changed
    given = {key: value for key, value in settings.items() if value is not None}
    return visit(cluster, "--config", write_config(tmp_path / "hasched.toml", given))


def restart(replica, **environment):
    replica.terminate(grace_seconds=60)
    replica.save()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        replica.start()
    replica.wait_until_ready()


def test_only_the_lone_zookeeper_is_worth_a_word(cluster, tmp_path):
    seen = until(cluster, lambda v: v.passed and "replicas.count" not in v.names("warning"), "rest")
    assert (seen.names("warning"), seen.names("skipped")) == ({"zookeeper.quorum"}, set())
    [quorum] = [check for check in seen.checks if check["name"] == "zookeeper.quorum"]
    assert quorum["seen_by"] == ["replica-1", "replica-2", "replica-3"]

    here = from_host(cluster, tmp_path)
    assert (here.passed, here.names("skipped")) == (True, set())
    assert here.names("warning") == {"zookeeper.quorum"}


def test_a_caller_with_no_token_is_told_so(cluster):
    result = run(env=cluster.environment() | {"HASCHED_TOKEN": None})
    assert result.exit_code == 1
    assert "HASCHED_TOKEN" in result.stdout


def test_a_bare_store_is_checked_with_its_flags_and_no_token(cluster):
    settings, no_token = cluster.replicas[0].settings, {"HASCHED_TOKEN_FILE": "/nowhere"}
    plain = Visit("--zk", settings["zk"], env=no_token)
    assert "--zk-tls-ca" in plain.said("zookeeper.servers", "failed")
    flags = [f"--{key}={value}" for key, value in settings.items() if key.startswith("zk")]
    assert "store.readable" in Visit(*flags, env=no_token).names("ok")


def test_a_drill_that_is_denied_says_only_that(cluster):
    env = cluster.environment() | {"HASCHED_TOKEN": cluster.keyring.read_token}
    result = CliRunner().invoke(main, ["drill"], env=env)
    assert (result.exit_code, "may only read" in result.stderr) == (1, True)
    assert "may be left" not in result.stderr


def test_wrong_passwords(cluster, tmp_path):
    (tmp_path / "zk").write_text("hasched:s3cr3t\n")
    (tmp_path / "mesos").write_text("hasched s3cr3t\n")
    (tmp_path / "tokens").touch()
    files = {"zk_auth_file": "zk", "mesos_credentials_file": "mesos", "tokens_file": "tokens"}

    seen = from_host(cluster, tmp_path, **{key: tmp_path / name for key, name in files.items()})

    assert seen.names("failed") == {"store.readable", "mesos.master", "api.access"}
    assert "--zk-auth-file" in seen.said("store.readable", "failed")
    assert "--mesos-credentials-file" in seen.said("mesos.master", "failed")


def test_a_wrong_authority(cluster, tmp_path):
    other = Authority(tmp_path).path

    seen = from_host(cluster, tmp_path, mesos_ca=other, tls_ca=other)
    assert "certificate" in seen.said("mesos.master", "failed")
    assert seen.said("replicas.addresses", "failed").count("is not trusted") == 3

    seen = from_host(cluster, tmp_path, zk_tls_ca=other)
    assert "--zk-tls-ca" in seen.said("zookeeper.servers", "failed")


def test_each_unusable_file_is_named(cluster, tmp_path):
    gone = tmp_path / "gone"

    seen = from_host(cluster, tmp_path, tls_key=gone, zk_auth_file=gone, mesos_ca=gone)

    said = seen.said("host.files", "failed")
    assert all(f"`{key}` in " in said for key in ("tls-key", "zk-auth-file", "mesos-ca"))
    assert seen.names("ok") == {"host.listen", "settings.unsafe"}


@pytest.mark.parametrize(("days", "result"), [(3, "warning"), (-1, "failed")])
def test_a_certificate_near_or_past_its_end(cluster, tmp_path, days, result):
    end, pem = datetime.now(UTC) + timedelta(days), tmp_path / "both.pem"
    issued = trustme.CA().issue_cert("127.0.0.1", not_after=end)
    issued.private_key_and_cert_chain_pem.write_to_path(pem)

    seen = from_host(cluster, tmp_path, tls_cert=pem, tls_key=pem, zk=None)

    assert f"{end:%Y-%m-%d}" in seen.said("api.certificate", result)


def test_a_port_that_is_taken(cluster, tmp_path):
    taken = cluster.replicas[0].settings["listen"]
    seen = from_host(cluster, tmp_path, listen=taken, zk=None)
    assert seen.said("host.listen", "warning") == f"{taken} is in use"


def test_a_replica_that_is_unlike_the_others(cluster, tmp_path):
    site, secrets = tmp_path / "site", tmp_path / "secrets"
    (site / "hasched-99.0.dist-info").mkdir(parents=True)
    (site / "hasched-99.0.dist-info/METADATA").write_text("Name: hasched\nVersion: 99.0\n")
    fast_clock = "import time; real = time.time; time.time = lambda: real() + 3600"
    (site / "sitecustomize.py").write_text(fast_clock)
    secrets.mkdir()
    (secrets / "db-main").write_text("s3cr3t")
    (tmp_path / "mesos").write_text("another s3cr3t\n")
    (tokens := tmp_path / "tokens").write_text(cluster.keyring.tokens_file.read_text())
    odd = cluster.replicas[2]
    odd.settings |= {
        "roles": "other",
        "default-user": "daemon",
        "framework-name": "renamed",
        "secrets-dir": secrets,
        "mesos-credentials-file": tmp_path / "mesos",
        "tokens-file": tokens,
        "advertise": cluster.urls[1],
    }

    restart(odd, PYTHONPATH=os.fspath(site))
    tokens.write_text("s3cr3t\n")

    def is_noticed(seen):
        misled = f"another replica answers for replica-3 at {cluster.urls[1]}"
        return "host.files" in seen.names("failed") and misled in seen.text

    seen = until(cluster, is_noticed, "doctor to notice", "--url", ",".join(cluster.urls))
    assert "99.0 on replica-3" in seen.said("replicas.versions", "warning")
    assert "the clock of replica-3 is 3," in seen.said("replicas.clocks", "warning")
    assert seen.said("replicas.settings", "failed").splitlines()[1:] == [
        "--framework-name differs: hasched on replica-1, replica-2; renamed on replica-3",
        "the principal in --mesos-credentials-file differs: "
        "hasched on replica-1, replica-2; another on replica-3",
        "--roles differs: hasched on replica-1, replica-2; other on replica-3",
        "--secrets-dir on replica-1, replica-2 lacks db-main",
    ]
    assert "daemon on replica-3" in seen.said("replicas.settings", "failed")
    text = run(env=cluster.environment()).stdout
    assert "(seen by replica-3)" in text
    assert "\nok " not in text
    assert "cannot ask replica-3" in visit(cluster).said("replicas.answering", "skipped")


def test_a_replica_on_the_wrong_store_and_then_one_loss_after_another(cluster):
    *others, odd = cluster.replicas
    with cluster.keyring.client(others[0].url) as client:
        client.apply({"name": "web", "kind": "service", "command": "sleep 600"})
        client.wait("web", timeout=60)
        framework_id = client.cluster().framework_id
    wrong = ZooKeeperAddress.parse(f"{cluster.zk_url}-other")
    asyncio.run(create_store(wrong, framework_id, cluster.keyring.zk_access()))
    odd.settings = others[0].settings | {key: odd.settings[key] for key in ("name", "listen")}
    odd.settings["zk"] = str(wrong)

    restart(odd)
    both = ("--url", f"{others[0].url},{odd.url}")
    until(cluster, lambda v: "one cluster" in v.said("replicas.answering", "failed"), "it", *both)

    def shows(name, result):
        return until(cluster, lambda v: name in v.names(result), name, "--url", odd.url)

    # A standby, since a takeover would strike a dead leader off the list at once.
    others.sort(key=lambda replica: replica.view()["role"] != "leader")
    others[1].kill()
    pair = ("--url", ",".join(replica.url for replica in others))
    gone = f"cannot reach {others[1].name} at {others[1].url}: Connection refused"
    seen = until(cluster, lambda v: gone in v.said("replicas.addresses", "failed"), gone, *pair)
    assert seen.said("replicas.answering", "failed") == f"{others[1].url}: Connection refused"
    assert "no standby" in seen.said("replicas.count", "warning")
    assert {"replicas.settings", "replicas.clocks"} <= seen.names("skipped")
    drill = CliRunner().invoke(main, ["drill", *pair], env=cluster.environment())
    assert (drill.exit_code, "There is no standby" in drill.stderr) == (1, True)

    others[0].kill()
    assert shows("scheduling.strays", "warning").said("scheduling.strays", "warning").endswith("1")

    for daemon in cluster.mesos.daemons():
        daemon.kill()
    shows("mesos.subscription", "failed")

    cluster.zookeeper.process.freeze()
    seen = shows("zookeeper.quorum", "failed")
    assert seen.names("failed") == {"zookeeper.quorum", "zookeeper.servers", "mesos.master"}
    assert {"store.readable", "replicas.leader", "mesos.subscription"} <= seen.names("skipped")
