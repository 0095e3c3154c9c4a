import pytest

from hasched.errors import InvalidInput
from hasched.ha.zookeeper.address import ZooKeeperAddress


@pytest.mark.parametrize(
    ("url", "hosts", "path"),
    [
        ("zk://zk1:2181/hasched", "zk1:2181", "/hasched"),
        ("zk://zk1/hasched/", "zk1:2181", "/hasched"),
        ("zk://a:1, b.test:65535,c_d/x/y.z", "a:1,b.test:65535,c_d:2181", "/x/y.z"),
        ("zk://zk.example.test./x", "zk.example.test.:2181", "/x"),
        ("zk://[::1]:2182,127.0.0.1/x", "[::1]:2182,127.0.0.1:2181", "/x"),
        ("zk://a/x/zookeeper", "a:2181", "/x/zookeeper"),
    ],
)
def test_an_address_is_read_and_written_back(url, hosts, path):
    address = ZooKeeperAddress.parse(url)
    assert (address.hosts, address.path) == (hosts, path)
    assert ZooKeeperAddress.parse(str(address)) == address


@pytest.mark.parametrize(
    ("url", "problem"),
    [
        ("", "does not start with zk://"),
        ("zk1:2181/hasched", "does not start with zk://"),
        ("zk:///hasched", "bad host"),
        ("zk://a,/hasched", "bad host"),
        ("zk://a:0/hasched", "bad host or port"),
        ("zk://a:65536/hasched", "bad host or port"),
        ("zk://a:port/hasched", "bad host or port"),
        ("zk://a", "has no path"),
        ("zk://a//", "has no path"),
        ("zk://a/x//y", "bad path"),
        ("zk://a/x/..", "bad path"),
        ("zk://a/x y", "bad path"),
        ("zk://a/zookeeper/x", "keeps for itself"),
    ],
)
def test_a_wrong_address_names_the_problem_and_shows_a_right_one(url, problem):
    with pytest.raises(InvalidInput, match=f"{problem}.*it looks like zk://"):
        ZooKeeperAddress.parse(url)


@pytest.mark.parametrize("host", ["zk1..test", "z" * 64])
def test_a_name_on_which_the_resolver_would_raise_is_refused(host):
    with pytest.raises(UnicodeError):
        host.encode("idna")
    with pytest.raises(InvalidInput, match="bad host"):
        ZooKeeperAddress.parse(f"zk://{host}/hasched")


def test_a_password_is_refused_and_not_echoed():
    with pytest.raises(InvalidInput, match="credentials") as refusal:
        ZooKeeperAddress.parse("zk://user:secret@a/hasched")
    assert "secret" not in str(refusal.value)
